"""Which images each step sees, and which are held out."""

import math

import numpy as np

from tag2box.data.tagged import PRESENT, TaggedPhotos
from tag2box.pipeline.settings import Schedule

MOST_REPEATS = 8
MOST_EMPTY = 0.5  # images without objects, per image with some
FAVOURED_SHARE = 0.25  # of all that is seen
SORTED_BATCHES = 8
MOST_HELD_OUT = 300


def image_weights(tags: np.ndarray) -> np.ndarray:
    """How often each image is seen in an epoch: (N, C) -> (N,). Rare classes are repeated, empty images thinned."""
    present = tags == PRESENT
    tagged = present.any(1)
    counts = present.sum(0).clip(min=1)
    rare = counts.sum() / max(len(counts), 4) / 2  # half of an average class's images, or an eighth of all
    repeats = np.sqrt(rare / counts).clip(1, MOST_REPEATS)
    weights = (present * repeats).max(1)
    weights[~tagged] = min(1, MOST_EMPTY * weights.sum() / max(1, (~tagged).sum()))
    return weights


def plan_batches(
    data: TaggedPhotos,
    schedule: Schedule,
    rng: np.random.Generator,
    balance: bool = True,
    favoured: np.ndarray | None = None,
) -> np.ndarray:
    """Image indices (steps, batch). A batch holds images of like shape, so that little of it is padding.

    The `favoured` (N,) images are those with drawn boxes among many without.
    """
    weights = image_weights(data.tags) if balance else np.ones(len(data))
    if favoured is not None and favoured.any():
        wanted = FAVOURED_SHARE / (1 - FAVOURED_SHARE) * weights[~favoured].sum()
        weights[favoured] *= np.clip(wanted / weights[favoured].sum(), 1, MOST_REPEATS)
    steps = schedule.count_steps(weights.sum())
    needed = steps * schedule.batch
    epochs: list[np.ndarray] = []
    while sum(map(len, epochs)) < needed:
        repeats = np.floor(weights + rng.random(len(weights))).astype(int)
        epochs.append(rng.permutation(np.repeat(np.arange(len(weights)), repeats)))
    order = np.concatenate(epochs)[:needed]
    aspects = np.array([photo.size[0] / photo.size[1] for photo in data.photos])
    window = schedule.batch * min(SORTED_BATCHES, max(1, int(weights.sum()) // schedule.batch))
    batches = []
    for part in np.split(order, range(window, needed, window)):
        batches.append(rng.permutation(part[np.argsort(aspects[part], kind="stable")].reshape(-1, schedule.batch)))
    return np.concatenate(batches)


def hold_out(data: TaggedPhotos, share: float, rng: np.random.Generator, keep: np.ndarray) -> np.ndarray:
    """A mask (N,) with about `share` of every class and of the empty images, and none of `keep`.

    Identical files stay on one side.
    """
    share = min(share, MOST_HELD_OUT / len(data))
    groups = np.column_stack([data.tags == PRESENT, (data.tags == 0).all(1)])
    _, first, copies = np.unique([photo.digest for photo in data.photos], return_index=True, return_inverse=True)
    distinct = groups[first]
    held = np.zeros(len(first), bool)
    order = rng.permutation(np.setdiff1d(np.arange(len(first)), copies[keep]))
    spare = distinct.sum(0) // 2  # no class gives up more than half of its images
    for group in np.argsort(distinct.sum(0), kind="stable"):
        wanted = math.floor(share * distinct[:, group].sum() + 0.5) - (held & distinct[:, group]).sum()
        for image in order[distinct[order, group] & ~held[order]]:
            if wanted > 0 and (spare[distinct[image]] > 0).all():
                held[image], wanted = True, wanted - 1
                spare -= distinct[image]
    return held[copies]
