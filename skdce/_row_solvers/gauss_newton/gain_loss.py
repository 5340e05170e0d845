"""A row's loss as a quadratic function of its gain.

The gain of a displacement u is `gradient · u`, for a gradient of length 1 that points towards the target.
"""

from typing import NamedTuple

import numpy as np

from ..._goals.losses import LinearLoss, Loss
from ..._transport.arrays import Array, either, namespace
from ..._transport.kernels import clip_values, materialize_rows
from ..link import Link

MAX_GAIN = 1e6  # with `_MAX_WEIGHT`, it keeps every product within the range of float32
_MAX_WEIGHT = 1e12
_REACHABLE_SHARE = 0.9  # of the distance to a probability of 0 or 1, which has no logit
_MIN_CURVATURE = 0.3  # of a probability's slope: at the inflection point a Newton step would be unbounded


class Tangent(NamedTuple):
    """The linear model `score = link(outputs) + side * steepness * (g - gain)` of the gain g."""

    outputs: Array  # (n_rows,) float64, as are the others
    gain: Array
    side: Array  # 1 where the output should rise, and -1 where it should fall
    steepness: Array

    def convert_scores(self, link: Link, scores: Array) -> Array:
        """Return the gains at which the linear model has these `scores`."""
        return self.gain + self.side * (scores - link.compute_scores(self.outputs)) / self.steepness


class GainLoss(NamedTuple):
    """`weight * min(target - g, max_deficit)² - 2 * reward * g`, and 0 from `sufficient` on.

    A step keeps g between `lower` and `upper`. Arrays are (n_rows,) float32.
    """

    target: Array
    weight: Array
    reward: Array
    max_deficit: Array
    sufficient: Array
    lower: Array
    upper: Array

    @property
    def required_gain(self) -> Array:
        """More gain is of no use to the row in this step."""
        return namespace(self.upper).minimum(
            self.upper, either(self.max_deficit > 0, self.target, self.upper)
        )

    def compute_loss(self, gain: Array) -> Array:
        xp = namespace(gain)
        gain = xp.minimum(gain, xp.maximum(self.upper, self.target * (self.max_deficit > 0)))
        deficit = xp.minimum(self.target - gain, self.max_deficit)
        return (self.weight * deficit * deficit - 2 * self.reward * gain) * (gain < self.sufficient)

    def compute_dual(self, gain: Array) -> Array:
        """Return half the marginal value of more gain."""
        return self.reward + self.weight * namespace(gain).minimum(self.target - gain, self.max_deficit)

    def is_below_optimum(self, gain: Array, dual: Array) -> Array:
        return (gain < self.lower) | ((gain < self.upper) & (dual < self.compute_dual(gain)))

    def compute_dual_step(self, gain: Array, dual: Array, slope: Array) -> Array:
        """Return the Newton step of `dual`, if the gain rises by `slope` for each unit of it."""
        step = (self.reward + self.weight * (self.target - gain) - dual) / (1 + self.weight * slope)
        step = namespace(gain).minimum(step, self.reward + self.weight * self.max_deficit - dual)
        return clip_values(step, (self.lower - gain) / slope, (self.upper - gain) / slope)


def linearize_loss(
    loss: Loss, link: Link, tangent: Tangent, extrapolation: Array, margin: Array, radius: Array
) -> GainLoss:
    """Return the Gauss-Newton model of `loss` under `tangent`, trusted within `radius` of its gain.

    The link is linearised at the share `extrapolation` of the way to where the row is expected to end.
    An inequality is cleared by the gain `margin`.
    """
    outputs, gain, side, steepness = tangent
    xp, scores = namespace(outputs), link.compute_scores(outputs)

    def convert_scores(new_scores: Array) -> Array:
        return gain + side * (new_scores - scores) / steepness

    reference, zeros = outputs, xp.zeros_like(outputs)
    if link.is_logit:
        if not isinstance(loss, LinearLoss):  # a row that is past its target, or must reach it, ends there
            is_at_target = (side * (outputs - loss.target) > 0) | (
                loss.multiplier * steepness**2 > _MAX_WEIGHT
            )
            extrapolation = xp.maximum(extrapolation, is_at_target)
        end = link.compute_scores(_predict_final_outputs(loss, outputs, side))
        reference = xp.where(
            extrapolation > 0, link.compute_outputs(scores + extrapolation * (end - scores)), outputs
        )
    slope, reference_gain = (
        link.compute_slopes(reference) * steepness,
        convert_scores(link.compute_scores(reference)),
    )
    if isinstance(loss, LinearLoss):
        target, reward, max_deficit, required = (
            reference_gain,
            abs(loss.value) * slope / 2,
            zeros,
            zeros + np.inf,
        )
        curvature = xp.maximum(abs(1 - 2 * reference), _MIN_CURVATURE) * steepness if link.is_logit else 0.0
        weight = reward * curvature
    else:
        target = reference_gain + (side * (loss.target - reference) + loss.penalty) / slope
        weight, reward, max_deficit = loss.multiplier * slope * slope, zeros, zeros + MAX_GAIN
        bound = xp.where((margin < 0) & (loss.tie == loss.tie), loss.tie, loss.target)
        margin = xp.where(loss.tie == loss.tie, margin, abs(margin))
        required = xp.where(loss.side == 0, np.inf, convert_scores(link.compute_scores(bound)) + margin)
        target += abs(margin * loss.side)
    lower, upper = gain - radius, gain + radius
    gains = target, max_deficit, required - abs(margin) / 2, lower, clip_values(required, lower, upper)
    target, max_deficit, sufficient, lower, upper = (
        clip_values(field, -MAX_GAIN, MAX_GAIN).astype(np.float32) for field in gains
    )
    weight, reward = (xp.minimum(field, _MAX_WEIGHT).astype(np.float32) for field in (weight, reward))
    return materialize_rows(GainLoss(target, weight, reward, max_deficit, sufficient, lower, upper))


def _predict_final_outputs(loss: Loss, outputs: Array, side: Array) -> Array:
    xp = namespace(outputs)
    if isinstance(loss, LinearLoss):  # a row that gains at all passes the steepest point of the link
        return 0.5 + side * xp.maximum(side * (outputs - 0.5), 0)
    is_interior = (loss.target > 0) & (loss.target < 1)
    return xp.where(is_interior, loss.target, outputs + _REACHABLE_SHARE * ((side > 0) - outputs))
