"""Numbers, names and levels as a reader expects to see them."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._transport.arrays import TIE

MISSING = "(missing)"


def number(value: float, digits: int = 3, *, signed: bool = False) -> str:
    """`digits` significant digits, but every digit of the whole part, and no exponent at everyday sizes."""
    if math.isnan(value):
        return "-"
    sign = "+" if signed and value else ""
    if value == 0 or not 1e-4 <= abs(value) < 1e15:
        return f"{value + 0.0:{sign}.{digits}g}"
    text = f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def cutoff_text(value: float) -> str:
    """A threshold, without the nudge that decides on which side a tie falls."""
    return number(0.0 if abs(value) == TIE else value, 6)


def percent(share: float) -> str:
    """A share that is neither 0 nor 1 never reads as 0% or 100%."""
    if math.isnan(share):
        return "-"
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{round(share, 3) + 0.0:.1%}".replace(".0%", "%")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(value: Any) -> str:
    """The value on one line, with no control character."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "\ufffd" for c in str(value))


def title(name: Hashable) -> str:
    return f"column {name}" if isinstance(name, int | np.integer) else printable(name)


@dataclass(frozen=True)
class Wording:
    """How one variable reads. `labels` name its `values`, if it has levels or only two values."""

    name: str
    values: tuple[float, ...] = ()
    labels: tuple[str, ...] = ()
    ranked: bool = True  # whether it moves by an amount, and is not set to a value
    absence: str = "missing"  # what a cell is that holds no value

    def codes(self, cells: np.ndarray) -> np.ndarray:
        """Each cell's place among the labels; one past the last for a missing cell."""
        return np.searchsorted(self.values, cells)

    def label(self, code: int | np.integer) -> str:
        return self.labels[code] if code < len(self.labels) else MISSING
