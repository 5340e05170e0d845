"""The plot of a counterfactual under other models."""

from typing import Any, Self

import numpy as np
import pandas as pd

from .display import AFTER, BEFORE, INK, Display, as_percent, name_axis, name_ticks

_COLUMNS = 10


class RobustnessDisplay(Display):
    """The share of the gain that each model keeps, and the range of each column's effect.

    Parameters
    ----------
    models, columns : DataFrame
        As in `Robustness`.
    """

    def __init__(self, models: pd.DataFrame, columns: pd.DataFrame) -> None:
        self.models, self.columns = models, columns

    @classmethod
    def from_robustness(cls, robustness: Any, *, ax: Any = None) -> Self:
        """Plot the result of `Explanation.robustness`."""
        return cls(robustness.models, robustness.columns).plot(ax)

    def _size(self) -> tuple[float, float]:
        return 9.6, 3.8

    def _grid(self) -> tuple[int, int]:
        return 2, 2

    def _draw(self, gains: Any, effects: Any) -> None:
        others = self.models.iloc[1:]
        for in_fit, color, label in (
            (False, BEFORE, "new to the fit"),
            (True, AFTER, "took part in the fit"),
        ):
            if len(own := others[others["in_fit"] == in_fit]):
                gains.bar(own.index.to_numpy(int), own["kept"], color=color, label=label)
        gains.axhline(1, color=INK, linestyle="--", linewidth=1, label="the estimator")
        gains.set(xlabel="Model", ylabel="Share of the gain that is kept")
        gains.locator_params(axis="x", integer=True, min_n_ticks=1)
        gains.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, fontsize="small")
        as_percent(gains.yaxis)

        columns = self.columns.iloc[:_COLUMNS]
        places = np.arange(len(columns))
        effects.hlines(
            places, columns["lowest"], columns["highest"], color=BEFORE, linewidth=5, label="other models"
        )
        effects.plot(columns["effect"], places, "o", color=INK, label="the estimator")
        effects.axvline(0, color=INK, linewidth=0.8)
        name_ticks(effects.yaxis, list(columns.index))
        name_axis(effects.xaxis, "Effect on the mean output")
        effects.locator_params(axis="x", nbins=5)
        effects.invert_yaxis()
        effects.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False, fontsize="small")
