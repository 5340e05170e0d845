"""Convert a loss on the model's output to a loss on a weighted sum of its raw scores, which is additive."""

from typing import NamedTuple

import numpy as np

from ..._goals.losses import Loss
from ..._models.trees.forest import TreeModel

_BISECTION_COUNT = 32  # of the scores' range: locates the target well within the outputs' resolution
_DIFFERENCE_STEP = 0.02  # of the scores' range, for the gradient of the output with respect to the scores
_KNOT_OFFSETS = 2.0 ** -np.arange(1.0, 8.0, 0.7)  # the knots are densest around the progress -1 and 0
KNOTS = np.unique([-3, -1.5, -1, *(_KNOT_OFFSETS - 1), *-_KNOT_OFFSETS, -1e-9, 0, *_KNOT_OFFSETS, 1, 3])


class LossTable(NamedTuple):
    """The fields of `SearchInputs` that define the progress and the loss."""

    weights: np.ndarray
    offset: np.ndarray
    losses: np.ndarray
    min_loss: np.ndarray  # subtracted from `losses`


def compute_ascent_direction(model: TreeModel) -> np.ndarray:
    """Return the range of each of the (n_scores,) raw scores, with the sign of its effect on the output."""
    trees, width = model.trees, model.trees.values.shape[1]
    spans = np.zeros(len(trees.base) + width)
    extremes = (reduce.reduceat(trees.values, trees.roots) for reduce in (np.maximum, np.minimum))
    np.add.at(spans, trees.scores[:, None] + np.arange(width), np.subtract(*extremes))
    steps = np.diag(spans := spans[: len(trees.base)])
    high, low = (
        model.link((trees.base + direction * steps)[:, None], model.index[:1])[:, 0] for direction in (1, -1)
    )
    signs = np.sign(high - low)
    return spans * signs if signs.any() else spans


def tabulate_losses(
    model: TreeModel,
    ascent_direction: np.ndarray,
    loss: Loss,
    scores: np.ndarray,
    factual: np.ndarray,
    row_indices: np.ndarray,
) -> LossTable:
    """Tabulate the losses of rows with (n_rows, n_scores) raw `scores`. For one score this is exact.

    Several scores are weighted by the output's gradient at the point where the line from `scores` along
    `ascent_direction` reaches the target output.
    """

    def compute_outputs(distance: np.ndarray) -> np.ndarray:
        return model.link(scores + distance[..., None] * ascent_direction, row_indices)

    target, distance = loss.aim, np.zeros(len(scores))
    direction = np.where(model.link(factual, row_indices) < target, 1.0, -1.0)
    for exponent in range(1, _BISECTION_COUNT + 1):
        distance += (
            np.where(direction * (compute_outputs(distance) - target) < 0, direction, -direction)
            * 0.5**exponent
        )
    distance += direction * 0.5**_BISECTION_COUNT

    gradient = np.broadcast_to(ascent_direction / (ascent_direction @ ascent_direction), scores.shape)
    if len(ascent_direction) > 1:
        target_scores = scores + (distance * (abs(distance) < 1))[:, None] * ascent_direction
        steps = _DIFFERENCE_STEP * np.diag(ascent_direction)[:, None]
        shares = np.maximum(
            model.link(target_scores + steps, row_indices) - model.link(target_scores - steps, row_indices), 0
        ).T
        total = shares.sum(axis=1, keepdims=True)
        gradient = np.where(
            total > 0,
            shares / (total + (total == 0)) / (ascent_direction + (ascent_direction == 0)),
            gradient,
        )
    span = distance + ((scores - factual) * gradient).sum(axis=1)
    span = direction * np.maximum(direction * span, 0.5**_BISECTION_COUNT)
    losses = loss.expected(compute_outputs(distance + KNOTS[:, None] * span))
    weights = np.pad(gradient / span[:, None], ((0, 0), (0, model.trees.values.shape[1])))
    min_loss = losses.min(axis=0)
    offset = (((model.trees.base - scores) * gradient).sum(axis=1) - distance) / span
    return LossTable(weights, offset, np.ascontiguousarray((losses - min_loss).T), min_loss)
