"""Give each row of `before` a counterpart, so that the counterparts are distributed as `after`."""

import numpy as np

from ..._transport.plans import draw_frame
from ..._transport.tables import pull, sliced_plan
from .coordinates import Coordinates, level_codes

_ROUNDS = (12, 6, 6)  # steps of the flow; after each round the points go back to valid cells
_PLAN_ROWS = 6_000
_MOMENT_ROWS = 50_000
_PRODUCT_ROWS = 256
_BLOCK_CELLS = 2**15


def match(matrix: np.ndarray, space: Coordinates, n: int, rng: np.random.Generator) -> np.ndarray:
    """For the first n rows of the stacked `matrix`, the (d, n) rows that give each counterpart its cells."""
    points, reference = space.points[:, :n].copy(), space.points[:, n:]
    quotas = [n + _evenly(np.argsort(cells[n:], kind="stable"), n) for cells in matrix]
    sources = np.empty((len(matrix), n), dtype=np.intp)
    for steps in _ROUNDS:
        _flow(points, reference, steps, rng)
        for j, (cells, span, group, quota) in enumerate(zip(matrix, space.spans, space.groups, quotas)):
            if group is None:
                sources[j] = _by_rank(points[span], cells, quota)
            else:
                sources[j] = _by_level(points[span], level_codes(cells), group, quota)
            points[span] = space.points[span].take(sources[j], axis=1)
    return sources


def _evenly(ordered: np.ndarray, n: int) -> np.ndarray:
    return ordered[(2 * np.arange(n) + 1) * len(ordered) // (2 * n)]


def _flow(points: np.ndarray, reference: np.ndarray, steps: int, rng: np.random.Generator) -> None:
    """Move the points, in place. Each step is planned on a fresh sample and read by all rows.

    A random frame mends about 2 / d of a changed correlation. So every other step slices along the
    axes in which the two covariances differ, which mends most of it at once.
    """
    axes, size = np.ones(len(points), dtype=bool), max(128, _BLOCK_CELLS // len(points))
    for step in range(steps):
        frame = draw_frame(rng, axes)
        if step % 2:
            here, there = map(_covariance, _samples(points, reference, _MOMENT_ROWS, rng))
            gaps, directions = np.linalg.eigh(there - here)
            frame = directions.T[np.argsort(-abs(gaps))[: len(frame)]]
        plan = sliced_plan(frame, *_samples(points, reference, _PLAN_ROWS, rng))
        for start in range(0, points.shape[1], size):
            points[:, start : start + size] += pull(plan, points[:, start : start + size])


def _covariance(points: np.ndarray) -> np.ndarray:
    """In small products: on one long, thin product, BLAS's threads can wait on each other for seconds."""
    centred = points - points.mean(axis=1, keepdims=True)
    blocks = np.array_split(centred, -(-points.shape[1] // _PRODUCT_ROWS), axis=1)
    return sum(block @ block.T.copy() for block in blocks) / points.shape[1]


def _samples(a: np.ndarray, b: np.ndarray, most: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Equally long tables give the same rows, so that a table does not drift from its own copy."""
    picks = {
        n: np.sort(rng.choice(n, most, replace=False)) for n in sorted({a.shape[1], b.shape[1]}) if n > most
    }
    return [p.take(picks[p.shape[1]], axis=1) if p.shape[1] > most else p for p in (a, b)]


def _by_rank(points: np.ndarray, cells: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """The rows furthest along the axis of missingness get the missing cells, and the rest go by rank."""
    known = np.count_nonzero(~np.isnan(cells[quota]))
    order = np.argsort(points[-1])
    if len(points) > 1:
        order[:known] = order[:known][np.argsort(points[0, order[:known]])]
    sources = np.empty_like(quota)
    sources[order] = quota
    return sources


def _by_level(points: np.ndarray, codes: np.ndarray, group: np.ndarray, quota: np.ndarray) -> np.ndarray:
    """From the rarest level up, each takes its quota of the rows that lean to it most."""
    sources, free = np.empty_like(quota), np.arange(len(quota))
    for axis in reversed(range(len(points))):
        offered = quota[group[quota] == axis]
        leaning = points[axis, free] - (points[:axis, free].max(axis=0) if axis else 0.0)
        rows, free = np.split(free[np.argsort(-leaning)], [len(offered)])
        sources[rows] = (
            offered[_own_first(codes[rows], codes[offered])] if axis == len(points) - 1 else offered
        )
    return sources


def _own_first(held: np.ndarray, offered: np.ndarray) -> np.ndarray:
    """Which offer each row takes. Among levels that share an axis, rows keep their own while it lasts."""

    def numbered(codes: np.ndarray) -> np.ndarray:
        order, keys = np.argsort(codes, kind="stable"), codes * len(codes)
        keys[order] += np.arange(len(codes)) - np.searchsorted(codes[order], codes[order])
        return keys

    _, keeps, kept = np.intersect1d(
        numbered(held), numbered(offered), assume_unique=True, return_indices=True
    )
    takes = np.full(len(held), -1)
    takes[keeps] = kept
    takes[takes < 0] = np.setdiff1d(np.arange(len(held)), kept)
    return takes
