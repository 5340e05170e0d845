"""The records of the Gauss-Newton solver: for a table, for an iteration, and for a row."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jax.tree_util import register_static

from ..._transport.arrays import Array
from ..base import Point
from ..link import Link
from .levels import LevelTable


@register_static
@dataclass(frozen=True)
class Options:
    """Each combination is compiled separately."""

    is_discrete: bool  # levels, coarse grids, prices or `max_changes` make the problem a knapsack
    octave_count: int  # the range of the bisection for the dual variable,
    bisection_count: int  # and its steps
    cell_change_count: int  # single-cell changes that make up for rounding
    has_l0_penalty: bool
    allows_adverse_moves: bool
    is_linear: bool  # a row keeps its gradient for as long as that predicts its outputs


class Config(NamedTuple):
    """Arrays are (n_features, 1)."""

    options: Options
    link: Link
    output_scale: Array
    is_smooth: Array  # these features follow the gradient
    is_retained: Array | None  # another solver moves these
    is_dependent: Array | None  # an equation gives these
    may_reverse: Array  # these may move against the gradient
    quadratic_weight: Array  # each with that of its dependent features
    unit_prices: tuple[Array, Array] | None  # likewise
    levels: LevelTable | None


class Parameters(NamedTuple):
    """What differs between iterations, so that successive steps propose different discrete choices."""

    rounds_up: Array = np.True_  # whether to start from the choice just above the optimal gain, or below it
    extrapolation: Array = 1.0  # as in `linearize_loss`
    allows_dependents: Array = np.False_  # as in `restrict_bounds`
    gain_factors: Array = np.float32(1)  # (n_features, 1): they perturb the gradient in the discrete choice
    is_blocked: Array = np.False_  # (n_features, 1): a random half, which an obstructed row leaves alone


class State(NamedTuple):
    direction: Array  # (n_features, n_rows): an average of recent gradients, of length 1
    steepness: Array  # the length of the last gradient of the score; 0 before the first
    damping: Array  # in (0, 1]: the share of the way to the linear model's optimum that a step takes
    dual: Array
    has_failed: Array  # whether the last step was rejected,
    trial: Point  # and where it ended
    is_stale: Array  # whether the gradient mispredicted the last step
    is_obstructed: Array  # whether a step has ended where the model is undefined, or `valid` rejects the row
