"""Proposals from the features alone: adjacent cells are merged greedily, and each merge gives a region."""

from dataclasses import dataclass

import numba
import numpy as np

from tag2box.proposals.masks import Masks

WARD, CENTROID, AVERAGE = LINKAGES = range(3)
MOST_REGIONS = 640
LEAST_CONTRAST = 0.01  # also of the whole image, which has no outline


@dataclass(frozen=True, eq=False)
class Regions:
    """Largest first. Each linkage orders the cells so that every one of its regions is a run of them."""

    boxes: np.ndarray  # (R, 4) float32, as fractions of the image's width and height
    runs: np.ndarray  # (R, 3) int32: the linkage, the first rank, and the rank past the last
    ranks: np.ndarray  # (linkages, rows * columns) int32

    def masks(self, features: np.ndarray) -> Masks:
        """Firmness is how much the `features` (rows, columns, D) differ across a region's outline."""
        ranks = self.ranks[self.runs[:, 0]]
        inside = (ranks >= self.runs[:, 1:2]) & (ranks < self.runs[:, 2:3])
        cells, left, right = _neighbours(features)
        outline = (inside[:, left] != inside[:, right]).astype(np.float32)
        contrast = outline @ (1 - np.einsum("nd,nd->n", cells[left], cells[right])) / (outline.sum(1) + 1)
        return Masks(self.boxes, inside.view(np.uint8) * np.uint8(255), contrast.clip(LEAST_CONTRAST, 1))


def _neighbours(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The cells as unit vectors (N, D), and the two indices of each pair that shares an edge."""
    rows, columns, _ = features.shape
    cells = features.reshape(rows * columns, -1)
    index = np.arange(rows * columns, dtype=np.int32).reshape(rows, columns)
    left = np.concatenate([index[:, :-1].ravel(), index[:-1].ravel()])
    right = np.concatenate([index[:, 1:].ravel(), index[1:].ravel()])
    return cells / np.maximum(np.linalg.norm(cells, axis=1, keepdims=True), 1e-6), left, right


def merge_regions(features: np.ndarray) -> Regions:
    """`features` is (rows, columns, D) float32."""
    rows, columns, _ = features.shape
    cells, left, right = _neighbours(features)
    y, x = np.divmod(np.arange(rows * columns, dtype=np.int32), columns)
    edges = np.stack([x, y, x + 1, y + 1], 1)
    boxes, runs, ranks = [], [], []
    for linkage in LINKAGES:
        merged, first, size, rank = _agglomerate(cells.copy(), edges.copy(), left.copy(), right.copy(), linkage)
        boxes.append(merged)
        runs.append(np.stack([np.full_like(size, linkage), rank[first], rank[first] + size], 1))
        ranks.append(rank)
    # A late merge joins unlike things, so its parts were stable regions: keep the latest, once per box.
    all_boxes, all_runs = np.stack(boxes, 1)[::-1].reshape(-1, 4), np.stack(runs, 1)[::-1].reshape(-1, 3)
    keys = np.ravel_multi_index(tuple(all_boxes.T), (columns + 1, rows + 1) * 2)
    keep = np.sort(np.unique(keys, return_index=True)[1])[:MOST_REGIONS]
    fractions = (all_boxes[keep] / np.array([columns, rows] * 2)).astype(np.float32)
    return Regions(fractions, all_runs[keep], np.stack(ranks))


@numba.njit(cache=True, nogil=True, fastmath=True)
def _distance(sums: np.ndarray, squares: np.ndarray, sizes: np.ndarray, a: int, b: int, linkage: int) -> float:
    dot = np.float32(0)
    for channel in range(sums.shape[1]):
        dot += sums[a, channel] * sums[b, channel]
    m, n = float(sizes[a]), float(sizes[b])
    if linkage == WARD:
        return (squares[a] / m**2 + squares[b] / n**2 - 2 * dot / (m * n)) * m * n / (m + n)
    if linkage == CENTROID:  # damped by size, so that one region does not swallow its neighbours cell by cell
        return (1 - dot / np.sqrt(squares[a] * squares[b] + 1e-12)) * min(m, n) ** 0.25
    return 1 - float(dot) / (m * n)


@numba.njit(cache=True, nogil=True, fastmath=True)
def _agglomerate(
    sums: np.ndarray, extents: np.ndarray, left: np.ndarray, right: np.ndarray, linkage: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Merge along the edges `left`-`right` until one region is left, overwriting the inputs.

    Returns the box, first cell and size of the two regions that each merge joins, and the rank of each cell.
    """
    count, live = len(sums), len(left)
    sizes, squares = np.ones(count, np.int32), (sums * sums).sum(1)
    following, last, seen = np.full(count, -1, np.int32), np.arange(count), np.full(count, -1)
    costs = np.array([_distance(sums, squares, sizes, left[e], right[e], linkage) for e in range(live)])
    boxes = np.empty((2 * count - 1, 4), np.int32)
    firsts, areas = np.empty(2 * count - 1, np.int32), np.empty(2 * count - 1, np.int32)
    a = 0
    for step in range(count - 1):
        best = np.argmin(costs[:live])
        a, b = left[best], right[best]
        boxes[2 * step], firsts[2 * step], areas[2 * step] = extents[a], a, sizes[a]
        boxes[2 * step + 1], firsts[2 * step + 1], areas[2 * step + 1] = extents[b], b, sizes[b]
        sums[a] += sums[b]
        squares[a], sizes[a] = (sums[a] * sums[a]).sum(), sizes[a] + sizes[b]
        for side in range(2):
            extents[a, side] = min(extents[a, side], extents[b, side])
            extents[a, side + 2] = max(extents[a, side + 2], extents[b, side + 2])
        following[last[a]], last[a] = b, last[b]
        seen[a] = seen[b] = step
        for edge in range(live - 1, -1, -1):
            u, v = left[edge], right[edge]
            if u != a and u != b and v != a and v != b:
                continue
            other = v if u == a or u == b else u  # noqa: SIM109
            if seen[other] == step:  # now inside the region, or a second edge to the same neighbour
                live -= 1
                left[edge], right[edge], costs[edge] = left[live], right[live], costs[live]
            else:
                seen[other], left[edge], right[edge] = step, a, other
                costs[edge] = _distance(sums, squares, sizes, a, other, linkage)
    boxes[-1], firsts[-1], areas[-1] = extents[a], a, count
    ranks = np.empty(count, np.int32)
    for rank in range(count):
        ranks[a], a = rank, following[a]
    return boxes, firsts, areas, ranks
