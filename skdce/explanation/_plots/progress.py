"""Plots of a search: the steps of a fit, and what more effect costs."""

from typing import Any, Protocol, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..._table.words import number
from .display import AFTER, BEFORE, INK, Display, as_percent


class Explained(Protocol):
    """What these plots read from an `Explanation`."""

    history: pd.DataFrame
    _settings: dict[str, Any]

    def direction(self) -> Any: ...


def _checked(table: Any, name: str, columns: list[str]) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(
            f"`{name}` must be a DataFrame with the columns {columns}, got {type(table).__name__}."
        )
    if absent := [column for column in columns if column not in table]:
        raise ValueError(f"`{name}` has no column {absent[0]!r}.")
    return table


def _finite(values: pd.Series) -> pd.Series:
    return values[np.isfinite(values.to_numpy(dtype=float))]


class ConvergenceDisplay(Display):
    """Both distances and their limits at each step of the fit, against the budgets, with η.

    Parameters
    ----------
    history : DataFrame
        An estimator's `history_`.
    U_x, U_y : float, optional
        The budgets.
    """

    def __init__(self, history: pd.DataFrame, *, U_x: float | None = None, U_y: float | None = None) -> None:
        self.history = _checked(history, "history", ["sw2", "w2", "ucl_x", "ucl_y", "eta", "kept"])
        self.U_x, self.U_y = U_x, U_y

    @classmethod
    def from_explanation(cls, explanation: Explained, *, ax: Any = None) -> Self:
        """Plot the fit behind an `Explanation`."""
        if not hasattr(explanation, "history"):
            raise TypeError(
                f"Only an Explanation has the history of a fit; got {type(explanation).__name__}."
            )
        return cls._of(explanation).plot(ax)

    @classmethod
    def from_estimator(cls, estimator: Any, *, ax: Any = None) -> Self:
        """Plot the fit of a `DistributionalCounterfactual`."""
        check_is_fitted(estimator)
        return cls(estimator.history_, U_x=estimator.U_x, U_y=estimator.U_y).plot(ax)

    @classmethod
    def _of(cls, explanation: Explained) -> Self:
        return cls(explanation.history, U_x=explanation._settings["U_x"], U_y=explanation._settings["U_y"])

    def _grid(self) -> tuple[int, int]:
        return 3, 1

    def _size(self) -> tuple[float, float]:
        return 7.5, 6.0

    def _draw(self, data: Any, outputs: Any, weight: Any) -> None:
        history = self.history
        self._distance(data, "sw2", "ucl_x", self.U_x, "Data: SW²")
        self._distance(outputs, "w2", "ucl_y", self.U_y, "Outputs: W²")
        weight.plot(_finite(history["eta"]), color=INK, marker=".", markersize=3, label="η")
        weight.set(ylim=(-0.05, 1.05), xlabel="Step", ylabel="Weight of the outputs")
        for ax in (data, outputs, weight):
            for step in history.index[history["kept"].astype(bool)][-1:]:
                ax.axvline(
                    step, color="0.6", linewidth=1, linestyle=":", label="step kept" if ax is weight else None
                )
            ax.set_xlim(0, len(history) + 1)
            ax.locator_params(axis="x", integer=True)
            ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
        data.set_title("Convergence of the fit")

    def _distance(self, ax: Any, estimate: str, limit: str, budget: float | None, name: str) -> None:
        estimates, limits = _finite(self.history[estimate]), _finite(self.history[limit])
        ax.plot(estimates, color=BEFORE, marker=".", markersize=3, label="estimate")
        absent = " (infinite)" if np.isinf(self.history[limit].to_numpy(float)).any() else " (not computed)"
        ax.plot(limits, color=AFTER, marker=".", markersize=3, label="upper limit" + absent * limits.empty)
        if budget is not None:
            ax.axhline(budget, color=INK, linestyle="--", linewidth=1, label=f"budget {number(budget)}")
        shown = np.concatenate([estimates, limits, [] if budget is None else [budget]])
        if len(shown) and 0 < 30 * shown.min() < shown.max():
            ax.set_yscale("log")
        else:
            ax.set_ylim(bottom=0)
        ax.set_ylabel(name)


class FrontierDisplay(Display):
    """The target's statistic, against how far the data move or what that costs.

    Parameters
    ----------
    frontier : DataFrame
        From `skdce.frontier`.
    """

    def __init__(self, frontier: pd.DataFrame) -> None:
        self.frontier = _checked(frontier, "frontier", ["sw2", "w2", "ucl_x", "ucl_y"])

    @classmethod
    def from_frontier(cls, frontier: pd.DataFrame, *, ax: Any = None) -> Self:
        """Plot the table that `skdce.frontier` returns."""
        return cls(frontier).plot(ax)

    def _limits(self) -> pd.DataFrame:
        limits = self.frontier[["ucl_x", "ucl_y"]].astype(float)
        return limits[np.isfinite(limits).all(axis=1)]

    def _grid(self) -> tuple[int, int]:
        """A limit's floor can dwarf the estimates, so the limits get a panel of their own."""
        return (1, 1) if self._limits().empty else (2, 2)

    def _size(self) -> tuple[float, float]:
        return 4.8 * self._grid()[0], 3.8

    def _draw(self, estimates: Any, limits: Any = None) -> None:
        points = self.frontier
        x, name = ("spend", "Spend") if "spend" in points else ("sw2", "Distance of the data: SW²")
        columns = [column for column in points if column.startswith("statistic")] or ["w2"]
        for column in columns:
            estimates.plot(
                points[x],
                points[column],
                marker="o",
                markersize=4,
                label=column.replace("statistic_", "rule "),
            )
        what = "Distance to the target: W²" if columns == ["w2"] else "The target's statistic"
        estimates.set(xlabel=name, ylabel=what, title="The frontier")
        if len(columns) > 1:
            estimates.legend(frameon=False, fontsize="small")
        estimates.locator_params(axis="x", nbins=5)
        if limits is not None:
            limits.plot(
                *self._limits().to_numpy().T, "o" if x == "spend" else "o-", color=AFTER, markersize=4
            )
            limits.set(xlabel="Upper limit on SW²", ylabel="Upper limit on W²", title="What can be certified")
            limits.locator_params(axis="x", nbins=5)


class CoverageDisplay(Display):
    """The share of rows that the shared direction brings to success, against their mean cost.

    Parameters
    ----------
    curve : DataFrame
        A `Direction`'s `curve`.
    """

    def __init__(self, curve: pd.DataFrame) -> None:
        self.curve = _checked(curve, "curve", ["coverage", "cost"])

    @classmethod
    def from_explanation(cls, explanation: Explained, *, ax: Any = None) -> Self:
        """Plot the curve of `explanation.direction()`."""
        return cls(explanation.direction().curve).plot(ax)

    def _draw(self, ax: Any) -> None:
        ax.plot(
            self.curve["cost"], self.curve["coverage"], color=BEFORE, marker="o", markersize=4, clip_on=False
        )
        ax.set(xlim=(0, None), ylim=(0, 1.03), title="Coverage against cost")
        ax.set(xlabel="Mean cost of the rows that succeed", ylabel="Rows brought to success")
        as_percent(ax.yaxis)
