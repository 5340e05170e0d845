"""The partial dependence of the output on each feature, as levels or as intervals of constant output.

The best value of a cell in a tree model is adjacent to a split. A scan of a few rows locates the largest
splits from the model's outputs alone.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._goals.losses import rounded
from ..._models.evaluator import Evaluator
from ..._table.cost import Cost
from ..._table.rows import Rows
from ..._table.space import Box, snap
from ..._transport.kernels import take_rows
from ..link import Link

_ROW_COUNT = 12  # evenly spaced by output: only a row that satisfies a conjunction reveals its splits
_QUANTILE_COUNT = 12  # in the initial grid
_RANGE_SHARES = (0.25, 0.5, 0.75)  # also in the initial grid: a skewed feature has few quantiles there
_OUTER_OFFSETS = (1, 3)  # in units outside the range, where the bounds allow
_TIE_DIGITS = 5  # priorities that are equal to so many digits are tied, so that rounding does not order them
_BISECTION_COUNT = 6  # locates a split to about 1/200 of a unit
_GAP_COUNT = 10  # bisected per feature and round: a few large splits carry most of a feature's effect
_MIN_STEP = 0.01  # of a feature's total variation: the minimum distance to a neighbor
_LEVEL_VARIATION = 0.25  # all levels cost the same, so their steps are longer and often reach the best one
_FEATURE_STRIDE = 4  # between the features in a concatenated array: no step reaches the next feature
_MAX_EXTENT = 1e6  # an upper bound on a feature's range in units, and on its number of levels

Scan = tuple[np.ndarray, np.ndarray]  # (m,) ascending values, and the (m, n_rows) outputs at them


class PartialDependence(NamedTuple):
    """The intervals of all features, concatenated. A level is one interval; levels are sorted by effect."""

    link: Link  # from the output to the score
    low: np.ndarray
    high: np.ndarray
    effect: np.ndarray  # the mean score, up to a constant for each feature
    variance: np.ndarray  # ascending: the cumulative variance, among the scanned rows, of the steps in score
    keys: np.ndarray  # ascending: the lower ends, as `_compute_keys` encodes them
    key_intervals: np.ndarray  # the interval of each key
    feature: np.ndarray  # of each interval
    variation: np.ndarray  # ascending: the cumulative share of the feature's total variation

    def find_intervals(self, cells: np.ndarray) -> np.ndarray:
        """Return the interval of each of the (n_features, n_rows) `cells`, which are in units."""
        keys = _compute_keys(np.arange(len(cells))[:, None], cells)
        return self.key_intervals.take(np.searchsorted(self.keys, keys, side="right") - 1)

    def contains_values(self, intervals: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return False for a value in the unscanned gap above its interval."""
        return (self.low.take(intervals) <= values) & (values <= self.high.take(intervals))

    def predict_effects(self, starts: np.ndarray, ends: np.ndarray, deviations: np.ndarray) -> np.ndarray:
        """Return the mean score change between intervals, plus so many standard `deviations`."""
        spread = np.sqrt(abs(self.variance.take(ends) - self.variance.take(starts)))
        return self.effect.take(ends) - self.effect.take(starts) + deviations * spread

    def draw_neighbors(self, intervals: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """Stack `intervals` and k neighbors on each side, for (2, k, n_features) uniform `draws`.

        A step covers a random share of the feature's total variation, so it tends to cross a large split.
        """
        shares = _MIN_STEP ** ((np.arange(draws.shape[1])[:, None] + draws) / draws.shape[1])
        down, up = shares.take(self.feature, axis=-1)
        ends = (np.searchsorted(self.feature, self.feature, side=side) for side in ("left", "right"))
        lower = np.searchsorted(self.variation, self.variation - down, side="right") - 1
        higher = np.searchsorted(self.variation, self.variation + up)
        table = np.vstack(
            [
                np.arange(len(self.variation)),
                np.maximum(lower, next(ends)),
                np.minimum(higher, next(ends) - 1),
            ]
        )
        return table.take(intervals, axis=1)


def scan_partial_dependence(
    evaluator: Evaluator, cost: Cost, rows: Rows, feature_indices: np.ndarray, resolution: float
) -> PartialDependence:
    """Evaluate a few rows on a grid of each feature, then bisect the gaps in which the output changes."""
    order = np.argsort(rounded(rows.outputs, resolution), kind="stable")
    scanned = take_rows(rows, order[np.linspace(0, len(order) - 1, _ROW_COUNT).astype(int)])
    variables = [evaluator.table.schema.variables[index] for index in feature_indices]
    space, cost = evaluator.table.space.of(feature_indices), cost.only(feature_indices)
    low, high = rows.box.low[feature_indices], rows.box.high[feature_indices]
    union_box = Box(np.nan, low.min(axis=1, keepdims=True), high.max(axis=1, keepdims=True), None, None)

    def predict_outputs(features: np.ndarray, values: np.ndarray) -> np.ndarray:
        indices, cells = (
            feature_indices[features],
            np.broadcast_to(values[:, None], (len(values), _ROW_COUNT)),
        )
        varied = evaluator.vary(
            scanned, scanned.box.origin, indices, cells, ~scanned.missing[indices], valid=False
        )
        return rounded(np.where(np.isnan(varied.outputs), scanned.outputs, varied.outputs), resolution)

    grid = snap(space, union_box, _build_grid(rows.box.origin[feature_indices], cost.unit))
    values = [
        np.arange(float(len(variable.levels))) if variable.levels else points
        for variable, points in zip(variables, grid)
    ]
    scans = _extend_scans([(np.empty(0), np.empty((0, _ROW_COUNT)))] * len(values), values, predict_outputs)
    for _ in range(_BISECTION_COUNT):
        midpoints = np.array(list(map(_find_midpoints, scans, cost.centre, cost.unit)))
        scans = _extend_scans(scans, list(snap(space, union_box, midpoints)), predict_outputs)
    intervals = [_find_flat_intervals(scan, variable.unordered) for scan, variable in zip(scans, variables)]
    return _join_intervals(intervals, _choose_link(scans, resolution), cost)


def _build_grid(factual: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return the initial values of each feature, for (n_features, n_rows) `factual` cells."""
    quantiles = np.quantile(factual, np.linspace(0, 1, _QUANTILE_COUNT), axis=1).T
    low, high, offsets = quantiles[:, :1], quantiles[:, -1:], unit * _OUTER_OFFSETS
    return np.hstack([quantiles, low - offsets, high + offsets, low + (high - low) * _RANGE_SHARES])


def _extend_scans(
    scans: list[Scan], new_values: list[np.ndarray], predict_outputs: Callable[..., np.ndarray]
) -> list[Scan]:
    """Add `new_values` to the scans, with one call of `predict_outputs`."""
    new_values = [np.setdiff1d(values[~np.isnan(values)], scan[0]) for values, scan in zip(new_values, scans)]
    counts = [len(values) for values in new_values]
    if not any(counts):
        return scans

    def merge_scan(scan: Scan, values: np.ndarray, outputs: np.ndarray) -> Scan:
        order = np.argsort(values := np.append(scan[0], values))
        return values[order], np.vstack([scan[1], outputs])[order]

    outputs = predict_outputs(np.repeat(np.arange(len(counts)), counts), np.concatenate(new_values))
    return list(map(merge_scan, scans, new_values, np.split(outputs, np.cumsum(counts))))


def _find_midpoints(scan: Scan, center: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return the midpoints of the wide gaps with large output changes near `center`, padded with NaN."""
    values, outputs = scan
    midpoints, widths = (values[1:] + values[:-1]) / 2, np.diff(values) / unit
    priority = (
        abs(np.diff(outputs, axis=0)).sum(axis=1) * widths / (1 + ((midpoints - center) / unit / 2) ** 2)
    )
    keys = (priority / (priority.max(initial=0) or 1)).round(_TIE_DIGITS)
    gap_indices = np.argsort(-keys, kind="stable")[:_GAP_COUNT]
    gap_indices = gap_indices[priority[gap_indices] > 0]
    return np.append(midpoints[gap_indices], [np.nan] * (_GAP_COUNT - len(gap_indices)))


def _find_flat_intervals(scan: Scan, is_unordered: bool) -> np.ndarray:
    """Return a column for each interval: its lower end, its upper end, and the scanned rows' outputs."""
    values, outputs = scan
    if not len(values):
        return np.zeros((2 + _ROW_COUNT, 1))
    is_split = np.diff(outputs, axis=0).any(axis=1) | is_unordered
    is_first, is_last = np.append(True, is_split), np.append(is_split, True)
    return np.vstack([values[is_first], values[is_last], outputs[is_first].T])


def _choose_link(scans: list[Scan], resolution: float) -> Link:
    """Return the link under which the scanned rows respond most alike to a change of one feature.

    That is usually the logit for a boosted classifier, and the identity for a forest.
    """
    curves = [outputs for _, outputs in scans if len(outputs)]
    if not curves or not all(outputs.min() >= 0 and outputs.max() <= 1 for outputs in curves):
        return Link()

    def compute_explained_share(link: Link) -> float:
        centered = np.vstack([scores - scores.mean(axis=0) for scores in map(link.compute_scores, curves)])
        return round(np.mean(centered.mean(axis=1) ** 2) / (np.mean(centered**2) or 1.0), _TIE_DIGITS)

    return max(Link(), Link(resolution), key=compute_explained_share)


def _join_intervals(intervals: list[np.ndarray], link: Link, cost: Cost) -> PartialDependence:
    counts = [columns.shape[1] for columns in intervals]
    starts, feature = np.cumsum(counts) - counts, np.repeat(np.arange(len(counts)), counts)
    (low, high), outputs = np.split(np.hstack(intervals), [2])
    scores, is_ordered = link.compute_scores(outputs), cost.stiffness[feature, 0] > 0
    scores = scores - scores[:, starts[feature]]
    positions = (low - cost.centre[feature, 0]) / cost.unit[feature, 0]
    positions[starts] = -np.inf
    order = np.lexsort((scores.mean(axis=0) * ~is_ordered, feature))
    effect, variance = scores.mean(axis=0)[order], np.diff(scores[:, order], prepend=0).var(axis=0).cumsum()
    totals = [np.append(0, abs(np.diff(effects)).cumsum()) for effects in np.split(effect, starts[1:])]
    shares = np.concatenate([total / (total[-1] or 1.0) for total in totals])
    variation = _FEATURE_STRIDE * feature + shares * np.where(is_ordered, 1.0, _LEVEL_VARIATION)
    keys = _compute_keys(feature, positions)
    return PartialDependence(
        link, low[order], high[order], effect, variance, keys, np.argsort(order), feature, variation
    )


def _compute_keys(feature: np.ndarray, positions: np.ndarray) -> np.ndarray:
    return _FEATURE_STRIDE * _MAX_EXTENT * feature + np.clip(positions, -_MAX_EXTENT, _MAX_EXTENT)
