"""WSDDN (Bilen and Vedaldi, 2016), as section 3 of the OPG paper states it.

Axes: B images, P proposals (padded, with `valid` marking the real ones), C classes.
Tags are 1 for present, 0 for absent and -1 for unknown.
"""

import torch
from torch import Tensor

CLAMP = 1e-6


def proposal_scores(class_logits: Tensor, detection_logits: Tensor, valid: Tensor) -> Tensor:
    """A softmax over classes times a softmax over proposals: (B, P, C), (B, P, C), (B, P) -> (B, P, C) float32.

    `class_logits` may have one more column, for background. One class needs it, or its softmax is constant.
    """
    over_classes = class_logits.float().softmax(2)[..., : detection_logits.shape[2]]
    over_proposals = detection_logits.float().masked_fill(~valid[..., None], torch.finfo(torch.float32).min)
    return over_classes * over_proposals.softmax(1) * valid[..., None]  # all zero in an image without proposals


def image_loss(scores: Tensor, tags: Tensor) -> Tensor:
    """Eq. 1, with its bracket put right, averaged over images and classes: (B, P, C), (B, C) -> scalar.

    Unknown tags cost nothing.
    """
    image_scores = scores.sum(1).clamp(CLAMP, 1 - CLAMP)
    return -((tags == 1) * image_scores.log() + (tags == 0) * (1 - image_scores).log()).mean()
