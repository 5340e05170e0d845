"""One column as a function of others: a weighted sum, a product, or the user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from ..._support.settings import callers_settings
from ..variables import Variable
from ..words import number

Write = Callable[[np.ndarray], Any]  # from a formula's cells to rows in the user's container

_SUPERSCRIPTS = {1: "", 2: "²", 3: "³"}
_DIFFERENCE = 1e-2  # of a cell's size, or its grain if that is more


@dataclass(frozen=True, eq=False)
class Formula:
    """Cells are (len(reads), m) arrays."""

    target: int
    sources: np.ndarray

    @property
    def reads(self) -> np.ndarray:
        return self.sources

    @property
    def members(self) -> list[int]:
        return [self.target, *self.sources.tolist()]

    def compute(self, cells: np.ndarray, write: Write | None = None) -> np.ndarray:
        raise NotImplementedError

    def partials(self, cells: np.ndarray, grain: np.ndarray, write: Write | None = None) -> np.ndarray:
        """The (sources, m) slopes. Differences need each variable's (d, 1) `grain`: NaN for levels."""
        raise NotImplementedError

    def words(self, names: Sequence[str]) -> str:
        """The right-hand side."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Fitted(Formula):
    """A formula that was read from the rows. Its sources ascend."""

    weights: np.ndarray
    constant: float

    def solved_for(self, variable: int) -> Self:
        if variable == self.target:
            return self
        weight = float(self.weights[self.sources == variable][0])
        sources = np.where(self.sources == variable, self.target, self.sources)
        weights, order = np.where(self.sources == variable, 1.0, -self.weights) / weight, np.argsort(sources)
        return type(self)(variable, sources[order], weights[order], self._inverse_constant(weight))

    def _inverse_constant(self, weight: float) -> float:
        raise NotImplementedError


class Sum(Fitted):
    """constant + Σ weight · source"""

    def compute(self, cells: np.ndarray, write: Write | None = None) -> np.ndarray:
        # Term by term: a matrix product's last bit depends on the other rows.
        return sum(map(np.multiply, self.weights, cells), np.array(self.constant))

    def partials(self, cells: np.ndarray, grain: np.ndarray, write: Write | None = None) -> np.ndarray:
        return np.broadcast_to(self.weights[:, None], cells.shape)

    def words(self, names: Sequence[str]) -> str:
        terms = [(weight, _times(abs(weight), names[j])) for weight, j in zip(self.weights, self.sources)]
        terms.sort(key=lambda term: term[0] < 0)
        if self.constant:  # first, if it is all that is added
            terms.insert(len(terms) * bool(terms[0][0] > 0), (self.constant, number(abs(self.constant), 6)))
        return " ".join(f"{'−' if sign < 0 else '+'} {term}" for sign, term in terms).removeprefix("+ ")

    def _inverse_constant(self, weight: float) -> float:
        return -self.constant / weight


class Product(Fitted):
    """constant · Π source ^ weight"""

    def compute(self, cells: np.ndarray, write: Write | None = None) -> np.ndarray:
        above, below = np.full(cells.shape[1], self.constant), np.ones(cells.shape[1])
        with np.errstate(all="ignore"):
            for power, values in zip(self.weights.tolist(), cells):
                side = above if power > 0 else below
                side *= values ** abs(power)
            return above / below

    def partials(self, cells: np.ndarray, grain: np.ndarray, write: Write | None = None) -> np.ndarray:
        lowered = (replace(self, weights=self.weights - unit) for unit in np.eye(len(cells)))
        slopes = self.weights[:, None] * np.array([formula.compute(cells) for formula in lowered])
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def words(self, names: Sequence[str]) -> str:
        powers = [
            (power, names[j] + _SUPERSCRIPTS.get(abs(power), f"^{abs(power):g}"))
            for power, j in zip(self.weights.tolist(), self.sources)
        ]
        above = " × ".join(name for power, name in powers if power > 0)
        first = _times(self.constant, above) if above else number(self.constant, 6)
        return " / ".join([first, *(name for power, name in powers if power < 0)])

    def _inverse_constant(self, weight: float) -> float:
        return float(np.copysign(abs(self.constant) ** (-1 / weight), self.constant))


@dataclass(frozen=True, eq=False)
class Derived(Formula):
    """The user's function. It gets whole rows, whichever `sources` it was seen to read."""

    function: Callable[[Any], Any]
    variable: Variable
    dimension: int

    @property
    def reads(self) -> np.ndarray:
        return np.arange(self.dimension)

    def compute(self, cells: np.ndarray, write: Write | None = None) -> np.ndarray:
        assert write is not None
        with callers_settings():
            answer, name = self.function(write(cells)), self.variable.name
        if np.shape(answer) != (cells.shape[1],):
            raise ValueError(
                f"`derived` for column {name!r} must return one value a row. For {cells.shape[1]} rows it "
                f"gave shape {np.shape(answer)}."
            )
        column = answer if isinstance(answer, pd.Series) else pd.Series(np.asarray(answer))
        if self.variable.levels:
            return self.variable.codes_of(column)
        try:
            return column.to_numpy(dtype=float, na_value=np.nan)
        except (TypeError, ValueError):
            raise ValueError(
                f"`derived` for column {name!r} must return numbers, as the column holds."
            ) from None

    def partials(self, cells: np.ndarray, grain: np.ndarray, write: Write | None = None) -> np.ndarray:
        here, slopes = self.compute(cells, write), np.zeros((len(self.sources), cells.shape[1]))
        for slope, source in zip(slopes, self.sources):
            if not np.isnan(least := grain[source, 0]):
                nearby, step = cells.copy(), _DIFFERENCE * abs(cells[source])
                step = np.ceil(step / least + 1e-9) * least if least else step + (step == 0) * _DIFFERENCE
                nearby[source] += step
                with np.errstate(invalid="ignore"):
                    slope[:] = (self.compute(nearby, write) - here) / step
        return np.where(np.isfinite(slopes), slopes, 0.0)

    def words(self, names: Sequence[str]) -> str:
        return f"the given function of {', '.join(names[j] for j in self.sources) or 'the row'}"


def _times(factor: float, term: str) -> str:
    written = number(factor, 6)
    return term if written == "1" else f"{written} × {term}"
