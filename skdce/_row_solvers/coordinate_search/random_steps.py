"""Random one-cell steps, which find the splits of a row that the partial dependence does not show."""

import numpy as np

from ..._transport.arrays import either
from ..host import HostProblem, RowRandom

# Of the steps in a changed cell, a quarter revert the change, half shorten it, and a quarter go outward.
_REVERT_QUANTILE, _INWARD_QUANTILE = 0.25, 0.75
_MOVE_LENGTH_RANGE = (0.1, 10.0)  # in units: an unmoved row still explores, and a stalled one stays in range
_MAX_OUTWARD_STEP = 0.4  # of the length of the row's move


def draw_random_values(
    problem: HostProblem, current: np.ndarray, move_lengths: np.ndarray, random: RowRandom
) -> np.ndarray:
    """Return a new value for each `current` cell. Outward steps scale with the (n_rows,) `move_lengths`."""
    origin, grain = problem.box.origin, problem.space.grain
    is_changed, max_steps = current != origin, _MAX_OUTWARD_STEP * np.clip(move_lengths, *_MOVE_LENGTH_RANGE)
    kind_draws, size_draws, sign_draws = random.draw_uniform(3 * len(current)).reshape(3, *current.shape)
    outward = np.copysign(np.maximum(problem.cost.unit * max_steps * size_draws**2, grain), sign_draws - 0.5)
    offsets = either(sign_draws < 0.5, origin, problem.prox_center) - current
    inward = np.copysign(np.maximum(abs(offsets) * size_draws**2, grain), offsets)
    values = current + either(is_changed & (kind_draws < _INWARD_QUANTILE), inward, outward)
    unordered = np.flatnonzero(problem.cost.stiffness == 0)
    values[unordered] = np.floor(size_draws[unordered] * (problem.space.high[unordered] + 1))
    return either(is_changed & (kind_draws < _REVERT_QUANTILE), origin, values)
