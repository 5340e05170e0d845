"""What the user asked to have certified."""

from dataclasses import dataclass

import numpy as np

from .._table.geometry import Geometry
from .._table.prices import Prices
from .._table.weights import Weighing
from .._transport.bands import UNBOUNDED


@dataclass(frozen=True, eq=False)
class Terms:
    geometry: Geometry
    directions: np.ndarray  # (k, dimension); no step moves along them
    U_x: float | None
    U_y: float | None
    alpha: float
    tol: float
    confidence: str
    trim_x: float | None  # None: the band's ε
    trim_y: float | None
    seed: int  # of the limits that draw random numbers
    support: tuple[float, float] = UNBOUNDED  # of the model's output
    extent: tuple[float, float] = UNBOUNDED  # of the fitted rows' factual outputs, without wild ones
    counted: str = ""  # what a rate's threshold means, where it is the model's own
    weighing: Weighing | None = None
    rules: int = 1  # in the target's list. Their limits share the chance to fail
    prices: Prices | None = None
    budget: float | None = None  # on the spend of the fitted rows

    @property
    def failure(self) -> float:
        """The chance that the limit on the data may fail, and that any on the outputs may."""
        return self.alpha / 2

    @property
    def assured(self) -> bool:
        """Whether a rule's confidence limit must itself meet the rule."""
        return bool(self.U_y == 0)
