"""Online active proposal set generation (OPG): section 4 of the paper.

Axes: B images, P proposals (padded, with `valid` marking the real ones).
"""

import math

import torch
from torch import Tensor

ALPHA, BETA, OMEGA = 10.0, 0.8, 1.36
POSITIVE_SHARE = 0.25
POSITIVE_IOU, NEGATIVE_IOU = 0.5, 0.1


def kept_share(theta: float, alpha: float = ALPHA, beta: float = BETA, omega: float = OMEGA) -> float:
    """Eq. 2. `theta` runs from 0 to 1 over training, by the global step."""
    return 1 / (1 + math.exp(min(alpha * (omega * theta - beta), 700)))


def active_count(valid: Tensor, share: float, minimum: int) -> Tensor:
    """The dynamic proposal constraint, Eq. 3, rounded up and capped at the number of proposals: (B, P) -> (B,)."""
    total = valid.sum(1)
    return (total * share).ceil().long().clamp(min=minimum).minimum(total)


def partition(overlap: Tensor, valid: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Eq. 5: the positive, negative and risk sets, as (B, P) masks. `overlap` is the highest IoU with a PGT (Eq. 4)."""
    positive, risk = valid & (overlap >= POSITIVE_IOU), valid & (overlap < NEGATIVE_IOU)
    return positive, valid & ~positive & ~risk, risk


def active_set(
    overlap: Tensor, valid: Tensor, count: Tensor, noise: Tensor | None = None, positive_share: float = POSITIVE_SHARE
) -> Tensor:
    """Algorithm 1: the top positives and negatives (Eq. 6 and 7), filled up to `count` at random from the risk set.

    Where the risk set runs out, the proposals left over fill the rest, so that the warm-up uses every proposal.
    `noise` (B, P), uniform in [0, 1), decides the random draws. Returns a (B, P) mask.
    """
    positive, negative, risk = partition(overlap, valid)
    # By falling overlap the positives come first and the negatives straight after, so one sort ranks both.
    rank = _rank(overlap.masked_fill(~valid, -1)) + 1
    quota = count[:, None] * positive_share
    chosen = positive & (rank <= quota)
    chosen |= negative & (rank - positive.sum(1, keepdim=True) <= count[:, None] - quota)
    noise = torch.rand_like(overlap) if noise is None else noise
    priority = (noise + 2 * risk + 4 * chosen).masked_fill(~valid, -1)
    return _rank(priority) < count[:, None]


def ratio_set(
    overlap: Tensor, valid: Tensor, count: Tensor, noise: Tensor | None = None, positive_share: float = POSITIVE_SHARE
) -> Tensor:
    """Section 3's sample: `count` proposals at random, with `positive_share` positives if there are that many."""
    positive, negative, _ = partition(overlap, valid)
    noise = torch.rand_like(overlap) if noise is None else noise
    chosen = positive & (_rank(noise.masked_fill(~positive, -1)) + 1 <= count[:, None] * positive_share)
    return _rank((noise + 2 * ~positive + 2 * negative + 6 * chosen).masked_fill(~valid, -1)) < count[:, None]


def _rank(values: Tensor) -> Tensor:
    """0 for the largest of each row. Ties go to the earlier column."""
    order = values.argsort(dim=1, descending=True, stable=True)
    return torch.empty_like(order).scatter_(
        1, order, torch.arange(order.shape[1], device=order.device).expand_as(order)
    )
