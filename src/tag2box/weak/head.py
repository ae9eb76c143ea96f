"""WSDDN, the OICR branches and OPG put together (figure 7 of the paper), over any proposal features."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from tag2box.weak import oicr, opg, wsddn


@dataclass(frozen=True)
class Refinement:
    """The defaults are the paper's."""

    branches: int = 3  # 0 leaves WSDDN alone
    teacher: Literal["wsddn", "masks", "both"] = "wsddn"  # of the first branch
    # `ignore` leaves out the risk set throughout. `ratio` draws `min_active` proposals at random, as Fast R-CNN does.
    sampling: Literal["opg", "all", "ignore", "ratio"] = "opg"
    alpha: float = opg.ALPHA
    beta: float = opg.BETA
    omega: float = opg.OMEGA
    min_active: int = 256  # N_min, which the paper does not give
    positive_share: float = opg.POSITIVE_SHARE
    per_tag: int = 1
    regress: bool = False
    tag_loss: bool = True  # whether WSDDN is trained


@dataclass(frozen=True)
class WeakOutput:
    proposals: Tensor  # (B, P, 4)
    valid: Tensor  # (B, P) bool
    wsddn: Tensor  # (B, P, C)
    logits: list[Tensor]  # per branch (B, P, C + 1)
    boxes: list[Tensor]  # per branch (B, P, 4): the proposals, regressed if that is on

    def detections(self) -> tuple[Tensor, Tensor]:
        """Boxes (B, P, 4) and scores (B, P, C): the average of the branches, or WSDDN's where there are none."""
        if not self.logits:
            return self.proposals, self.wsddn
        scores = torch.stack(self.logits).float().softmax(-1).mean(0)[..., :-1]
        return torch.stack(self.boxes).mean(0), scores * self.valid[..., None]


class WeakHead(nn.Module):
    def __init__(self, channels: int, classes: int, refinement: Refinement, wsddn_channels: int | None = None) -> None:
        """`wsddn_channels` is for when WSDDN reads other features than the branches do."""
        super().__init__()
        self.refinement = refinement
        self.classify = nn.Linear(wsddn_channels or channels, classes + (classes == 1))
        self.detect = nn.Linear(wsddn_channels or channels, classes)
        outputs = classes + 1 + 4 * refinement.regress
        self.branches = nn.ModuleList(nn.Linear(channels, outputs) for _ in range(refinement.branches))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=0.01)
                nn.init.zeros_(layer.bias)

    def forward(
        self, features: Tensor, proposals: Tensor, valid: Tensor, for_wsddn: Tensor | None = None
    ) -> WeakOutput:
        """`features` is (B, P, D), `proposals` (B, P, 4) and `valid` (B, P)."""
        read = features if for_wsddn is None else for_wsddn
        scores = wsddn.proposal_scores(self.classify(read), self.detect(read), valid)
        outputs, split = [branch(features) for branch in self.branches], scores.shape[2] + 1
        boxes = [oicr.shift_boxes(proposals, o[..., split:]) if self.refinement.regress else proposals for o in outputs]
        return WeakOutput(proposals, valid, scores, [output[..., :split] for output in outputs], boxes)


def choose_active(overlap: Tensor, valid: Tensor, theta: float, noise: Tensor | None, how: Refinement) -> Tensor:
    """The proposals (B, P) that enter a branch's loss."""
    if how.sampling == "all":
        return valid
    if how.sampling == "ignore":
        return valid & ~opg.partition(overlap, valid)[2]
    if how.sampling == "ratio":
        return opg.ratio_set(overlap, valid, opg.active_count(valid, 0, how.min_active), noise, how.positive_share)
    count = opg.active_count(valid, opg.kept_share(theta, how.alpha, how.beta, how.omega), how.min_active)
    return opg.active_set(overlap, valid, count, noise, how.positive_share)


def weak_loss(
    output: WeakOutput,
    tags: Tensor,
    theta: float,
    how: Refinement,
    masks: oicr.PseudoTruth | None = None,
    noise: Tensor | None = None,
    certain: Tensor | None = None,
) -> dict[str, Tensor]:
    """The terms of Eq. 9, and without a gradient the mean numbers of "active" and "positive" proposals.

    `masks` are the boxes of the chosen masks, for when they teach. `noise` is (branches, B, P), for OPG's draws.
    In the `certain` (B,) images a person drew those boxes, so they also replace all that is mined.
    """
    terms = {"wsddn": wsddn.image_loss(output.wsddn, tags)} if how.tag_loss else {}
    scores, sizes = output.wsddn, []
    for branch, (logits, boxes) in enumerate(zip(output.logits, output.boxes, strict=True)):
        teachers = [] if branch or how.teacher == "wsddn" else [masks]
        if branch or how.teacher != "masks":
            mined = oicr.mine(scores, output.proposals, output.valid, tags, how.per_tag)
            teachers.append(mined if masks is None or certain is None else mined.overruled(masks, certain))
        losses = []
        for truth in teachers:
            if truth is None:
                raise ValueError(f"teacher={how.teacher!r} needs `masks`")
            labels = oicr.label(output.proposals, truth, background=tags.shape[1])
            active = choose_active(labels.overlap, output.valid, theta, None if noise is None else noise[branch], how)
            loss = oicr.branch_loss(logits, labels, active)
            losses.append(loss + oicr.regression_loss(boxes, labels, active) if how.regress else loss)
            sizes.append(torch.stack([active, active & (labels.overlap >= opg.POSITIVE_IOU)]).sum(2).float().mean(1))
        terms[f"branch {branch + 1}"] = torch.stack(losses).mean()
        scores = logits.detach().float().softmax(2)[..., :-1]
    return terms | (dict(zip(("active", "positive"), torch.stack(sizes).mean(0), strict=True)) if sizes else {})
