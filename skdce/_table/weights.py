"""A column that says how much each row counts."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from .constraints import find_column
from .frames import Frame
from .variables import read_numbers

Weights = np.ndarray | None  # (n,); None if all rows count alike


class Weighing(NamedTuple):
    """Weights are read as multiples of the fitted rows' mean."""

    name: Hashable
    position: int
    mean: float  # in the column's own units
    heaviest: float  # of the fitted weights,
    square: float  # and their mean square

    @classmethod
    def fitted(cls, frame: Frame, column: Any) -> "Weighing":
        position = find_column(frame.names, column, "weight")
        plain = cls(frame.names[position], position, 1.0, 1.0, 1.0)
        mean = plain.total(weights := plain.read(frame)) / len(weights)
        weights = weights / mean
        return plain._replace(mean=mean, heaviest=float(weights.max()), square=float(np.mean(weights**2)))

    def read(self, frame: Frame) -> np.ndarray:
        try:
            weights = read_numbers(frame, self.position)
        except ValueError:
            raise ValueError(f"The `weight` column {self.name!r} must hold finite numbers.") from None
        if not (fine := weights >= 0).all():
            row = int(fine.argmin())
            found = "missing" if np.isnan(weights[row]) else f"negative ({weights[row]:g})"
            raise ValueError(f"The `weight` column {self.name!r} is {found} in the row at position {row}.")
        return weights / self.mean

    def total(self, weights: np.ndarray) -> float:
        if not (total := float(weights.sum())):
            raise ValueError(f"The `weight` column {self.name!r} is 0 in every row.")
        return total


def weights_at(weights: Weights, picks: np.ndarray) -> Weights:
    return None if weights is None else weights[picks]
