"""Estimate from a few rows how the model depends on each feature."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._goals.losses import Precision, rounded
from .._models.evaluator import Evaluator
from .._table.cost import Cost
from .._table.rows import Rows
from .._table.space import Space, next_allowed, snap
from .._transport.kernels import take_rows
from .link import Link

_ROW_COUNT = 48  # enough to detect a feature that matters in a tenth of the rows
_LEVEL_ROW_COUNT = 12
_MAX_VALUE_COUNT = 16  # a number without a gradient is treated as levels if it has no more values
_WIDTHS = (0.5, 2.5)  # in units: long enough to cross a split
_DIFFERENCE_STEP = 0.01  # in units
_NOISE = 1e-6  # of the strongest feature's effect: a smaller one is rounding
_AGREEMENT = 0.4  # a feature is smooth if two slopes agree within this share, in this share of the rows
_LINK_PREFERENCE = (
    0.25  # saturation hides nonlinearity, so the identity link must be clearly better than the logit
)
_MIN_SLOPE = 0.25  # of the distance to the target, for a unit: a flat region says nothing of the rest


class Sensitivity(NamedTuple):
    """Arrays are (n_features, 1)."""

    strength: np.ndarray  # the root mean square change of output for a move of one unit
    is_stepped: np.ndarray  # marks the numbers in which the output is piecewise constant
    squared_slope: float  # of a linear model that is about as steep
    link: Link  # under which the model is nearest to linear
    nonlinearity: float  # under that link, the variance of the numbers' slopes over their mean square

    @property
    def is_linear(self) -> bool:
        return self.nonlinearity < _NOISE

    @property
    def is_relevant(self) -> np.ndarray:
        return self.strength > 0


class LevelEffects(NamedTuple):
    mask: np.ndarray  # (n_features, 1): the k features that are tabulated
    values: list[np.ndarray]  # of each, ascending
    effects: list[np.ndarray]  # of those values on the score, on average
    interaction: float  # the share of the effects' variance that the averages do not explain


def estimate_sensitivity(
    rng: np.random.Generator, evaluator: Evaluator, cost: Cost, rows: Rows, distance: float, links: list[Link]
) -> Sensitivity:
    """Change one cell at a time in a few `rows`, whose outputs are about `distance` from the target."""
    table, rows = evaluator.table, take_rows(rows, rng.permutation(len(rows.index))[:_ROW_COUNT])
    space, origin, is_unordered = table.space, rows.box.origin, cost.stiffness == 0

    def predict_outputs(values: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Also return the mask of the changes that no relation altered or extended."""
        varied = evaluator.vary(rows, origin, np.arange(len(origin)), values, mask, valid=False)
        is_plain = ~np.isnan(varied.outputs)
        for features, row_indices, *_ in varied.followers:
            is_plain[features, row_indices] = False
        return np.where(np.isnan(varied.outputs), rows.outputs, varied.outputs), is_plain

    widths = np.maximum(cost.unit * rng.uniform(*_WIDTHS, origin.shape), space.grain)
    widths *= rng.choice([-1, 1], origin.shape)
    widths = np.where(snap(space, rows.box, origin + widths) == origin, -widths, widths)
    moved = snap(space, rows.box, np.where(is_unordered, rng.permuted(origin, axis=1), origin + widths))
    is_moved, moves = moved != origin, (moved - origin) / cost.unit
    outputs, is_plain = predict_outputs(moved, is_moved)
    slopes = (outputs - rows.outputs) / np.where(is_unordered, 1.0, np.maximum(abs(moves), _WIDTHS[0]))
    slopes *= abs(slopes) > _NOISE * abs(slopes).max()
    strength = np.sqrt((slopes**2).sum(axis=1) / np.maximum(is_moved.sum(axis=1), 1))[:, None]

    is_number = table.schema.mask("number")[:, None]
    is_affected = is_number & (slopes != 0)
    if evaluator.has_slopes:
        is_smooth = evaluator.slopes(rows, origin) != 0
    else:
        steps = is_affected * np.copysign(compute_difference_steps(space, cost), widths)
        is_smooth = _has_constant_slope(space, rows, steps, predict_outputs)
    is_stepped = (is_smooth & is_affected).sum(axis=1) < _AGREEMENT * is_affected.sum(axis=1)
    squared_slope = max(float((strength**2 / table.schema.ranges.cost).sum()), (_MIN_SLOPE * distance) ** 2)
    if cost.prices is not None:  # the slope at which the distance costs the price of the best priced feature
        prices = cost.prices.typical(cost.unit)
        squared_slope = (
            2 * distance * (float((strength[prices > 0] / prices[prices > 0]).max(initial=0)) or distance)
        )

    links = [link for link in links if not link.is_logit or (outputs.min() >= 0 and outputs.max() <= 1)]
    nonlinearities = [
        _measure_nonlinearity(
            link.compute_scores(outputs) - link.compute_scores(rows.outputs), moves, is_number & is_plain
        )
        for link in links
    ]
    best = len(links) - 1 if nonlinearities[0] > _LINK_PREFERENCE * nonlinearities[-1] else 0
    return Sensitivity(strength, is_stepped[:, None], squared_slope, links[best], nonlinearities[best])


def estimate_level_effects(
    evaluator: Evaluator, rows: Rows, feature_mask: np.ndarray, link: Link, precision: Precision
) -> LevelEffects | None:
    """Try every value of the features in `feature_mask` that have levels or only a few values."""
    values = _list_values(evaluator, feature_mask)
    if not values:
        return None
    order = np.argsort(rounded(rows.outputs, precision.resolution), kind="stable")
    rows = take_rows(rows, order[np.linspace(0, len(order) - 1, _LEVEL_ROW_COUNT).astype(int)])
    counts = list(map(len, values.values()))
    features, cells = np.repeat(list(values), counts), np.concatenate(list(values.values()))[:, None]
    cells, is_factual = np.broadcast_arrays(cells, cells == rows.box.origin[features])
    # A row's bounds do not matter to the effect of a level, so all cells are free here.
    space = evaluator.table.space
    free_box = rows.box._replace(
        low=np.minimum(rows.box.low, space.low), high=np.maximum(rows.box.high, space.high)
    )
    mask = ~(is_factual | rows.missing[features])
    varied = evaluator.vary(rows._replace(box=free_box), rows.box.origin, features, cells, mask, valid=False)
    outputs = rounded(
        np.where(is_factual & ~rows.missing[features], rows.outputs, varied.outputs), precision.resolution
    )

    effects, explained, total = [], 0.0, 0.0
    for scores in np.split(np.ma.masked_invalid(link.compute_scores(outputs)), np.cumsum(counts)[:-1]):
        centered = scores - scores.mean(axis=0)
        effects.append(centered.mean(axis=1).filled(0))
        explained += float(np.mean(effects[-1] ** 2))
        total += float(np.mean((centered**2).mean(axis=1).filled(0)))
    mask = np.isin(np.arange(len(feature_mask)), list(values))[:, None]
    return LevelEffects(mask, list(values.values()), effects, 1 - explained / total if total else 0.0)


def compute_difference_steps(space: Space, cost: Cost) -> np.ndarray:
    """Return the (n_features, 1) steps of finite differences."""
    return np.maximum(_DIFFERENCE_STEP * cost.unit, space.grain)


def _list_values(evaluator: Evaluator, feature_mask: np.ndarray) -> dict[int, np.ndarray]:
    """Return the allowed values of each feature in `feature_mask` that has levels or only a few values."""
    values = {}
    for index in np.flatnonzero(feature_mask).tolist():
        space, level_count = (
            evaluator.table.space.of([index]),
            len(evaluator.table.schema.variables[index].levels),
        )
        found = list(range(level_count))
        value = next_allowed(space, space.low, 1) if space.grain > 0 and not level_count else np.nan
        while value <= space.high and len(found) <= _MAX_VALUE_COUNT and value not in found:
            found.append(np.squeeze(value).item())
            value = next_allowed(space, value + space.grain / 1e3, 1)
        if len(found) > 1 and (level_count or len(found) <= _MAX_VALUE_COUNT):
            values[index] = np.array(found, dtype=float)
    return values


def _measure_nonlinearity(changes: np.ndarray, moves: np.ndarray, mask: np.ndarray) -> float:
    """Return the share of the squared score `changes` that one slope for each feature does not explain."""
    changes, moves = changes * mask, moves * mask
    if not (size := abs(changes).max()):
        return 1.0
    changes = changes / size
    slopes = (changes * moves).sum(axis=1) / np.maximum((moves * moves).sum(axis=1), np.finfo(float).tiny)
    return float(((changes - slopes[:, None] * moves) ** 2).sum() / (changes**2).sum())


def _has_constant_slope(
    space: Space, rows: Rows, steps: np.ndarray, predict_outputs: Callable[..., tuple[np.ndarray, np.ndarray]]
) -> np.ndarray:
    """Mark the cells in which a second small step finds about the slope of the first."""
    origin = rows.box.origin
    once, twice = (snap(space, rows.box, origin + count * steps) for count in (1, 2))
    mask = (once != origin) & (twice != once)
    first, both = (predict_outputs(values, mask)[0] - rows.outputs for values in (once, twice))
    expected = first * np.divide(twice - once, once - origin, out=np.ones_like(once), where=mask)
    return abs(both - first - expected) < _AGREEMENT * abs(expected)
