"""Whether two tables can be told apart: a permutation test, exact for independent rows."""

import math
from typing import NamedTuple

import numpy as np

from .coordinates import Coordinates, level_codes, normal_scores

LEAST_ALPHA = 1e-3

_MOST_ROWS = 50_000  # of each table
_MOST_PAIRS = 1_300  # all the pairs of 51 axes
_CUTS = np.array([-1.6, -0.7, 0.0, 0.7, 1.6], dtype=np.float32)[:, None]
_RARE_FLAGS = 512  # in all, for the levels that share an axis; beyond that, levels share a flag
_BLOCK = 2_048


class Verdict(NamedTuple):
    p_value: float
    p_data: float
    p_outputs: float
    p_variables: np.ndarray  # of each variable's own distribution, adjusted for looking at all


def permutation_test(
    matrix: np.ndarray,
    space: Coordinates,
    outputs: np.ndarray,
    n: int,
    alpha: float,
    rng: np.random.Generator,
) -> Verdict:
    """Compare the first n stacked rows with the rest: each variable, each pair of axes, and the outputs.

    Every statistic is computed alike for the true split and for random ones, so any way of combining
    them keeps false alarms within alpha.
    """
    first, second = (rng.permutation(part)[:_MOST_ROWS] for part in np.split(np.arange(len(outputs)), [n]))
    rows = np.concatenate([first, second])
    features = _Features(matrix[:, rows], space, outputs[rows], rows, rng)
    splits = np.tile(np.arange(len(rows)) < len(first), (max(400, math.ceil(5 / alpha)), 1))
    rng.permuted(splits[1:], axis=1, out=splits[1:])
    single, pairs, model = np.split(_squared_scores(features, splits), features.ends, axis=1)
    data = [
        family for part in (single, pairs) if part.size for family in (part.max(axis=1), part.sum(axis=1))
    ]
    largest = single.max(axis=1)
    own = [single[0, features.owner == j].max() for j in range(len(matrix))]
    return Verdict(
        _combined([*data, model.max(axis=1)]),
        _combined(data),
        _combined([model.max(axis=1)]),
        np.array([_share_reaching(largest, score) for score in own]),
    )


class _Features:
    """The numbers whose means are compared, made a block of rows at a time."""

    def __init__(
        self,
        matrix: np.ndarray,
        space: Coordinates,
        outputs: np.ndarray,
        rows: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._points = space.points[:, rows].astype(np.float32)
        ranked = [j for j, group in enumerate(space.groups) if group is None]
        self._ranked = [space.spans[j].start for j in ranked]
        axis_owner = np.repeat(np.arange(len(matrix)), [span.stop - span.start for span in space.spans])
        rare_owner, self._rare = _rare_levels(matrix, space)
        pairs = np.array(np.nonzero(axis_owner[:, None] < axis_owner))
        self._pairs = pairs[:, rng.permutation(pairs.shape[1])[:_MOST_PAIRS]]
        standard = (outputs - outputs.mean()) / (outputs.std() or 1.0)
        self._outputs = np.array([standard, normal_scores(outputs)], dtype=np.float32)
        self.owner = np.concatenate([axis_owner, np.tile(ranked, 1 + len(_CUTS)), rare_owner])
        self.ends = np.cumsum([len(self.owner), self._pairs.shape[1]])

    def block(self, part: slice) -> np.ndarray:
        points, outputs = self._points[:, part], self._outputs[:, part]
        products = points[self._pairs[0]] * points[self._pairs[1]]
        pieces = [
            points,
            *_shapes(points[self._ranked]),
            self._rare[:, part],
            products,
            outputs,
            *_shapes(outputs[1:]),
        ]
        return np.concatenate(pieces, dtype=np.float32)


def _rare_levels(matrix: np.ndarray, space: Coordinates) -> tuple[list[int], np.ndarray]:
    """A flag for each level of the variables that have more levels than axes, and the variable of each."""
    found = {
        j: np.unique(level_codes(matrix[j]), return_inverse=True)[1]
        for j, group in enumerate(space.groups)
        if group is not None
    }
    crowded = {
        j: codes for j, codes in found.items() if codes.max() >= space.spans[j].stop - space.spans[j].start
    }
    owner, flags = [], [np.empty((0, matrix.shape[1]), dtype=bool)]
    for j, codes in crowded.items():
        count = min(int(codes.max()) + 1, max(8, _RARE_FLAGS // len(crowded)))
        owner += [j] * count
        flags.append(codes % count == np.arange(count)[:, None])
    return owner, np.vstack(flags)


def _shapes(scores: np.ndarray) -> list[np.ndarray]:
    """What shows a change of spread or of one tail."""
    return [scores * scores, *(scores > cut for cut in _CUTS)]


def _squared_scores(features: _Features, splits: np.ndarray) -> np.ndarray:
    """For each split and feature, the squared z-score of the gap between the two means."""
    total, size = splits.shape[1], np.count_nonzero(splits[0])
    origin = features.block(slice(0, 1))  # taken off, so that a constant feature is exactly 0
    sums, whole, squares = np.zeros((len(splits), len(origin))), np.zeros(len(origin)), np.zeros(len(origin))
    for start in range(0, total, _BLOCK):
        part = slice(start, start + _BLOCK)
        block = features.block(part) - origin
        sums += splits[:, part].astype(np.float32) @ block.T
        whole += block.sum(axis=1, dtype=float)
        squares += (block * block).sum(axis=1, dtype=float)
    variance = (squares - whole**2 / total) * size * (total - size) / (total * (total - 1))
    return (sums - whole * size / total) ** 2 / np.where(variance > 1e-9, variance, np.inf)


def _combined(families: list[np.ndarray]) -> float:
    """The p-value of the family that stands out most from its own random splits."""
    scores = np.max([(family - family.mean()) / max(family.std(), 1e-2) for family in families], axis=0)
    return _share_reaching(scores, scores[0])


def _share_reaching(scores: np.ndarray, observed: float) -> float:
    """Scores that differ only by rounding count as ties, against a false alarm."""
    return float(np.mean(scores >= observed - 1e-3 * (1 + abs(observed))))
