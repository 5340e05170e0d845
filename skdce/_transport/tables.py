"""Sliced transport plans as small tables. Unlike those of `plans.py`, they can follow several modes."""

from typing import NamedTuple

import numpy as np

from .arrays import Array
from .kernels import multiply_rows
from .quantiles import quantile

KNOTS = 32
_PRIOR = 1e-3  # a knot with no row near it takes the direction's mean displacement


class SlicedPlan(NamedTuple):
    """For each of k directions, the displacement as a function of the projected value, in float32."""

    frame: Array  # (k, d)
    middle: Array  # (k, 1)
    spread: Array  # (k, 1)
    displacement: Array  # (k * KNOTS,)


def sliced_plan(frame: np.ndarray, rows: np.ndarray, reference: np.ndarray) -> SlicedPlan:
    """The one-dimensional optimal plans from (d, n) rows to (d, m) reference rows."""
    n = rows.shape[1]
    frame, rows, reference = (part.astype(np.float32) for part in (frame, rows, reference))
    here, there = np.sort(frame @ rows), np.sort(frame @ reference)
    gaps = (there if there.shape[1] == n else quantile(there, (np.arange(n) + 0.5) / n)) - here
    middle = here.mean(axis=1, keepdims=True)
    spread = 2 * here.std(axis=1, keepdims=True) + np.float32(1e-9)
    knot, share = _locate(here, middle, spread)

    def gathered(values: Array) -> Array:
        size, upper = len(frame) * KNOTS, values * share
        lower = np.bincount(knot.ravel(), (values - upper).ravel(), minlength=size)
        return lower + np.bincount(knot.ravel() + 1, upper.ravel(), minlength=size)

    prior = np.repeat(gaps.mean(axis=1), KNOTS)
    displacement = (gathered(gaps) + _PRIOR * prior) / (gathered(1.0) + _PRIOR)
    return SlicedPlan(frame, middle, spread, displacement.astype(np.float32))


def pull(plan: SlicedPlan, rows: np.ndarray) -> np.ndarray:
    """The (d, n) displacement that the plans ask of each row."""
    knot, share = _locate(multiply_rows(plan.frame, rows), plan.middle, plan.spread)
    share *= np.diff(plan.displacement).take(knot, mode="clip")
    share += plan.displacement.take(knot, mode="clip")
    return multiply_rows(plan.frame.T, share)


def _locate(projected: Array, middle: Array, spread: Array) -> tuple[Array, Array]:
    """The knot below each value and the share of the way to the next. Knots thin out in the tails."""
    offset = projected - middle
    place = (offset / (abs(offset) + spread) + 1) * ((KNOTS - 1) / 2 - 1e-4)
    below = np.floor(place)
    return below.astype(np.intp) + KNOTS * np.arange(len(projected))[:, None], place - below
