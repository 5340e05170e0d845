"""The statistic in which effects are given."""

from typing import NamedTuple

from ..._table.words import number, percent


class Measure(NamedTuple):
    name: str = "the mean output"
    is_share: bool = False

    def value(self, value: float) -> str:
        return percent(value) if self.is_share else number(value, 4)

    def change(self, change: float, digits: int = 3) -> str:
        if not self.is_share:
            return number(change, digits, signed=True)
        points = number(100 * change, digits, signed=True)
        return f"{points} point{'s' * (points[1:] != '1')}"
