"""Plots that follow rows to their counterparts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from .._core.comparison import Comparison, check_count
from .._core.pairs import Pairs, some
from .display import (
    AFTER,
    BEFORE,
    Display,
    as_percent,
    bin_edges,
    central_range,
    main_levels,
    name_axis,
    name_ticks,
    short,
)

_LEVELS = 12
_BACKDROP = 1_500
_SHORTEST = 0.04  # of the plot's width: a typical arrow that can be seen


class Axis(NamedTuple):
    """One column's (2, n) values before and after. With `labels` they are codes."""

    name: str
    values: np.ndarray
    labels: Sequence[str] = ()


def _axis(pairs: Pairs, j: int) -> Axis:
    wording, before, after = pairs.wordings[j], pairs.before[j], pairs.after[j]
    if wording.labels:
        return Axis(wording.name, *main_levels(wording, before, after, _LEVELS))
    return Axis(wording.name, np.array([before, after]))


class MovesDisplay(Display):
    """Two columns, with an arrow from each row to its counterpart.

    Where the arrows would be too short to see, they all start at 0, and the axes show the changes.

    Parameters
    ----------
    x, y : (name, values, labels)
        The (2, n) values before and after. Levels are codes. They are jittered, like any few values.
    sides : (str, str)
        The names of the two tables.
    max_arrows : int, default=80
        With more rows that move, a random sample gets arrows.
    """

    def __init__(self, x: Axis, y: Axis, sides: tuple[str, str], *, max_arrows: int = 80) -> None:
        self.x, self.y, self.sides, self.max_arrows = x, y, sides, max_arrows

    @classmethod
    def from_explanation(
        cls, explanation: Comparison, x: Any = None, y: Any = None, *, max_arrows: int = 80, ax: Any = None
    ) -> Self:
        """Plot columns `x` and `y`, by default those with the largest effects."""
        check_count(max_arrows, "max_arrows")
        return cls._of(explanation, x, y, max_arrows).plot(ax)

    @classmethod
    def _of(cls, explanation: Comparison, x: Any = None, y: Any = None, max_arrows: int = 80) -> Self:
        pairs = explanation._pairs
        given = [None if key is None else pairs.variable(key, name) for name, key in (("x", x), ("y", y))]
        spare = [j for j in explanation._ranking() if j not in given] if None in given else []
        if len(spare) < given.count(None):
            raise ValueError("This plot needs two columns of numbers or levels, and the table has one.")
        first, second = (_axis(pairs, spare.pop(0) if j is None else j) for j in given)
        return cls(first, second, explanation._SIDES, max_arrows=max_arrows)

    def _size(self) -> tuple[float, float]:
        return 7.0, 5.0

    def _draw(self, ax: Any) -> None:
        rng = np.random.default_rng(0)
        axes = self._axes()
        x, y = (self._place(axis, side, rng) for axis, side in zip(axes, (ax.xaxis, ax.yaxis)))
        moves = (abs(x[1] - x[0]) > 0) | (abs(y[1] - y[0]) > 0)
        limits = [
            central_range(v) if own is given else (-np.inf, np.inf)
            for v, own, given in zip((x, y), axes, (self.x, self.y))
        ]
        inside = np.all([(v >= low) & (v <= high) for v, (low, high) in zip((x, y), limits)], axis=(0, 1))
        arrows = some(rng, np.flatnonzero(inside & moves), self.max_arrows)
        others = some(rng, np.setdiff1d(np.flatnonzero(inside), arrows, assume_unique=True), _BACKDROP)
        if len(others) and axes[0] is self.x and axes[1] is self.y:
            ax.scatter(x[0, others], y[0, others], s=9, color="0.78", linewidths=0, label="other rows")
        if len(arrows):
            ends = (
                x[0, arrows],
                y[0, arrows],
                np.diff(x[:, arrows], axis=0)[0],
                np.diff(y[:, arrows], axis=0)[0],
            )
            ax.quiver(
                *ends,
                angles="xy",
                scale_units="xy",
                scale=1,
                width=0.0025,
                headwidth=5,
                color="0.25",
                zorder=3,
            )
        for side, colour in enumerate((BEFORE, AFTER)):
            ax.scatter(
                x[side, arrows], y[side, arrows], s=20, color=colour, linewidths=0, label=self.sides[side]
            )
        sampled = f"; {len(arrows):,} are drawn" * bool(len(arrows) < moves.sum())
        ax.set_title(
            f"{moves.sum():,} of {len(moves):,} rows move in these columns{sampled}", fontsize="medium"
        )
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small", handletextpad=0.1)

    def _axes(self) -> list[Axis]:
        """With each number as its change, if a typical arrow would be too short."""
        axes = [self.x, self.y]
        lengths = np.hypot(
            *(
                np.nan_to_num(np.diff(a.values, axis=0)[0]) / np.ptp(central_range(1.0 * a.values))
                for a in axes
            )
        )
        if not lengths.any() or np.median(lengths[lengths > 0]) >= _SHORTEST:
            return axes
        return [
            a if a.labels else Axis(f"Change in {short(a.name, 40)}", a.values - a.values[0]) for a in axes
        ]

    @staticmethod
    def _place(axis: Axis, side: Any, rng: np.random.Generator) -> np.ndarray:
        name_axis(side, short(axis.name, 50))
        if not axis.labels:
            side.axes.locator_params(axis=side.axis_name, nbins=6)
            distinct = np.unique(axis.values[~np.isnan(axis.values)])
            if not 1 < len(distinct) <= _LEVELS:
                return axis.values
            return axis.values + np.diff(distinct).min() * rng.uniform(-0.2, 0.2, axis.values.shape[1])
        name_ticks(side, axis.labels, 24)
        return axis.values + rng.uniform(-0.25, 0.25, axis.values.shape[1])


class TransportPlanDisplay(Display):
    """The transport plan: the share of rows that goes from each value to each other.

    Parameters
    ----------
    axis : (name, values, labels)
        The (2, n) values before and after.
    sides : (str, str)
        The names of the two tables.
    """

    def __init__(self, axis: Axis, sides: tuple[str, str]) -> None:
        self.axis, self.sides = axis, sides

    @classmethod
    def from_explanation(cls, explanation: Comparison, column: Any = None, *, ax: Any = None) -> Self:
        """Plot the plan as one `column` sees it, or by default as the model's output does."""
        return cls._of(explanation, column).plot(ax)

    @classmethod
    def _of(cls, explanation: Comparison, column: Any = None) -> Self:
        pairs = explanation._pairs
        if column is None:
            return cls(
                Axis("Model output", np.array([pairs.outputs_before, pairs.outputs_after])),
                explanation._SIDES,
            )
        return cls(_axis(pairs, pairs.variable(column, "column")), explanation._SIDES)

    def _draw(self, ax: Any) -> None:
        from matplotlib import colormaps, colors, ticker

        name, values, labels = self.axis
        n = values.shape[1]
        edges = (
            np.arange(len(labels) + 1) - 0.5 if labels else bin_edges(values, int(np.clip(2 * n**0.5, 8, 40)))
        )
        known = values[:, ~np.isnan(values).any(axis=0)]
        shares = np.histogram2d(known[1], known[0], [edges, edges])[0] / n
        top = max(shares.max(), 2 / n)
        norm = colors.LogNorm(max(1 / n, top / 1_000), top)
        shades = colors.ListedColormap(colormaps["Blues"](np.linspace(0.2, 1, 128)))
        mesh = ax.pcolormesh(
            edges, edges, np.ma.masked_equal(shares, 0), norm=norm, cmap=shades, rasterized=True
        )
        ticks = ticker.LogLocator(subs=(1.0,) if top / norm.vmin > 100 else (1.0, 2.0, 5.0))
        bar = ax.figure.colorbar(mesh, ax=ax, label="Share of rows", ticks=ticks)
        bar.minorticks_off()
        as_percent(bar.ax.yaxis)
        ax.plot(edges[[0, -1]], edges[[0, -1]], color=AFTER, linewidth=0.9, linestyle="--")
        ax.set_title("Transport plan (dashed: no change)")
        for side, words in zip((ax.xaxis, ax.yaxis), self.sides):
            name_axis(side, f"{short(name)}, {words}")
            if labels:
                name_ticks(side, labels, 20)
