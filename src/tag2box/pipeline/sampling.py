"""Which images each step sees."""

import numpy as np

from tag2box.data.tagged import PRESENT, TaggedPhotos
from tag2box.pipeline.settings import Schedule

MOST_REPEATS = 8
MOST_EMPTY = 0.5  # images without objects, per image with some
FAVOURED_SHARE = 0.25  # of all that is seen
SORTED_BATCHES = 8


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


def balanced_sample(kinds: np.ndarray, count: int, rng: np.random.Generator, keep: np.ndarray) -> np.ndarray:
    """The indices of `count` images, to which the `kinds` (N, K) contribute in turn. Those to `keep` (N,) go first."""
    order = rng.permutation(len(kinds))
    turns = np.where(kinds[order], kinds[order].cumsum(0, np.int32), len(kinds) + 1).min(1)
    return np.sort(order[np.argsort(turns * ~keep[order], kind="stable")[:count]])
