"""Plots by column: how each shifts, and what that does to the output."""

import textwrap
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from ..._table.words import Wording, counted, number, percent
from .._core.comparison import Comparison, check_count
from .._core.measure import Measure
from .._core.pairs import Pairs, some
from .display import (
    AFTER,
    BEFORE,
    Display,
    as_percent,
    bin_edges,
    main_levels,
    name_axis,
    name_ticks,
    plain,
    short,
)

_ACROSS = 3
_LEVELS = 8
_VISIBLE = 0.1  # of the rows must change their bin, for two histograms to look different
_POINTS = 600


class Panel(NamedTuple):
    """One column's (2, b) shares of rows: between `edges` for a number, and by label for levels.

    A number's `labels` are notes to print under it. Where the two would look alike, `moved` has the
    (2, m) values and changes of the rows that move, or `shares` counts their few kinds of move.
    """

    name: str
    shares: np.ndarray
    edges: np.ndarray | None
    labels: list[str]
    moved: np.ndarray | None = None


class ColumnShiftDisplay(Display):
    """The distribution of each column before and after, a panel for each.

    Where a counterfactual hardly changes it, the panel shows the rows that move, and their moves.

    Parameters
    ----------
    panels : list of (name, shares, edges, labels)
    sides : (str, str)
        The names of the two tables.
    """

    def __init__(self, panels: Sequence[Panel], sides: tuple[str, str]) -> None:
        self.panels, self.sides = panels, sides

    @classmethod
    def from_explanation(
        cls, explanation: Comparison, columns: Any = None, *, max_columns: int = 9, ax: Any = None
    ) -> Self:
        """Plot the given `columns`, or else the `max_columns` changed ones with the largest effects."""
        check_count(max_columns, "max_columns")
        return cls._of(explanation, columns, max_columns).plot(ax)

    @classmethod
    def _of(cls, explanation: Comparison, columns: Any = None, most: int = 9) -> Self:
        pairs = explanation._pairs
        if columns is None:
            ranking, moves = explanation._ranking(), pairs.changed.any(axis=1) & ~pairs.schema.implied
            chosen = ([j for j in ranking if moves[j] and not pairs.schema.followers[j]] or list(ranking))[
                :most
            ]
        else:
            names = [columns] if np.ndim(columns) == 0 else columns
            chosen = list(dict.fromkeys(pairs.variable(name, "columns") for name in names))
        if not chosen:
            raise ValueError("`columns` is empty.")
        return cls([_panel(pairs, j, explanation._PROPOSED) for j in chosen], explanation._SIDES)

    def _grid(self) -> tuple[int, int]:
        count = len(self.panels)
        return count, 2 if count == 4 else min(count, _ACROSS if count <= 12 else 5)

    def _size(self) -> tuple[float, float]:
        count, across = self._grid()
        return max(5.0, 3.6 * across), 0.4 + 2.8 * -(-count // across)

    def _draw(self, *axes: Any) -> None:
        for ax, panel in zip(axes, self.panels):
            kinds = (_bars, _counts) if panel.edges is None else (_histograms, _moves)
            kinds[panel.moved is not None](ax, panel, self.sides)
            ax.set_title(short(panel.name), fontsize="medium", **plain(panel.name))
            ax.tick_params(labelsize="small")
        for ax, panel in [pair for pair in zip(axes, self.panels) if pair[0].get_legend_handles_labels()[0]][
            :1
        ]:
            if panel.edges is None:
                ax.set_xlim(right=1.45 * ax.get_xlim()[1])
            else:
                ax.set_ylim(top=1.3 * ax.get_ylim()[1])
            ax.legend(loc="best", fontsize="small", frameon=False)


def _panel(pairs: Pairs, j: int, proposed: bool) -> Panel:
    wording, values = pairs.wordings[j], np.array([pairs.before[j], pairs.after[j]])
    panel = _whole(wording, values, pairs.changed[j].mean())
    moved = values[:, pairs.changed[j]]
    if not (proposed and moved.size and abs(panel.shares[1] - panel.shares[0]).sum() / 2 < _VISIBLE):
        return panel
    moves, counts = np.unique(moved[0] + 1j * moved[1], return_counts=True)  # far quicker than along an axis
    if wording.labels or len(counts) <= _LEVELS:
        order = np.argsort(-counts, kind="stable")[:_LEVELS]
        named = (
            (lambda v: wording.label(int(wording.codes(v)))) if wording.labels else partial(number, digits=6)
        )
        labels = [" → ".join(short(named(end), 14) for end in (z.real, z.imag)) for z in moves[order]]
        return Panel(wording.name, counts[None, order], None, labels, moved)
    old, new = moved[:, some(pairs.rng(), np.arange(moved.shape[1]), _POINTS)]
    note = f"Factual value, in the {counted(moved.shape[1], 'row')} that change"
    return panel._replace(labels=[note], moved=np.array([old, new - old]))


def _whole(wording: Wording, values: np.ndarray, changed: float) -> Panel:
    """For the (2, n) values, of which this share has changed."""
    if wording.labels:
        codes, labels = main_levels(wording, values[0], values[1], _LEVELS)
        counts = [np.bincount(side, minlength=len(labels)) for side in codes]
        return Panel(wording.name, np.array(counts) / values.shape[1], None, labels)
    edges = bin_edges(values, int(np.clip(1.5 * np.sqrt(values.shape[1]), 6, 30)))
    shares = np.array([np.histogram(side[~np.isnan(side)], edges)[0] for side in values]) / values.shape[1]
    missing = np.isnan(values).mean(axis=1)
    hidden = {"missing": missing, "off the scale": (1 - missing - shares.sum(axis=1)).round(9)}
    notes = [f"{percent(changed)} of rows change"] + [
        f"{' → '.join(dict.fromkeys(map(percent, share)))} {name}"
        for name, share in hidden.items()
        if share.max() >= 0.001
    ]
    return Panel(wording.name, shares, edges, notes)


def _counts(ax: Any, panel: Panel, sides: tuple[str, str]) -> None:
    assert panel.moved is not None
    ax.barh(range(len(panel.labels)), panel.shares[0], 0.6, color=AFTER)
    name_ticks(ax.yaxis, panel.labels, 32)
    ax.set_ylim(max(len(panel.labels), 3) - 0.5, -0.5)
    ax.set_xlabel(f"Rows, of the {panel.moved.shape[1]:,} that change", fontsize="small")
    ax.locator_params(axis="x", nbins=4, integer=True)


def _moves(ax: Any, panel: Panel, sides: tuple[str, str]) -> None:
    assert panel.moved is not None
    values, moves = panel.moved
    colours = np.where(moves > 0, AFTER, BEFORE)
    ax.vlines(values, 0, moves, colors=colours, linewidth=0.6, alpha=0.25)
    ax.scatter(values, moves, s=11, c=colours, alpha=0.7, linewidths=0)
    ax.axhline(0, color="0.3", linewidth=0.8)
    ax.set_xlabel(panel.labels[0], fontsize="small")
    ax.set_ylabel("Change", fontsize="small")
    ax.locator_params(nbins=5)


def _histograms(ax: Any, panel: Panel, sides: tuple[str, str]) -> None:
    ax.stairs(panel.shares[0], panel.edges, fill=True, color=BEFORE, alpha=0.35, label=sides[0])
    ax.stairs(panel.shares[1], panel.edges, color=AFTER, linewidth=1.6, label=sides[1])
    ax.set_xlabel("\n".join(panel.labels), fontsize="small")
    ax.set_ylabel("Share of rows", fontsize="small")
    ax.locator_params(nbins=5)
    as_percent(ax.yaxis)


def _bars(ax: Any, panel: Panel, sides: tuple[str, str]) -> None:
    places = np.arange(len(panel.labels))
    ax.barh(places - 0.2, panel.shares[0], 0.4, color=BEFORE, alpha=0.45, label=sides[0])
    ax.barh(places + 0.2, panel.shares[1], 0.4, color=AFTER, label=sides[1])
    name_ticks(ax.yaxis, panel.labels, 20)
    ax.invert_yaxis()
    ax.set_xlabel("Share of rows", fontsize="small")
    ax.locator_params(axis="x", nbins=4)
    as_percent(ax.xaxis)


class EffectsDisplay(Display):
    """Each column's part of the change in the target's statistic, with raises and cuts apart.

    Parameters
    ----------
    names : list of str
    effects : list of float
    measure : (name, is_share), optional
        The statistic; by default the mean output.
    """

    def __init__(
        self, names: Sequence[str], effects: Sequence[float], measure: Measure | None = None
    ) -> None:
        self.names, self.effects, self.measure = names, effects, measure or Measure()

    @classmethod
    def from_explanation(cls, explanation: Comparison, *, max_columns: int = 12, ax: Any = None) -> Self:
        """Plot the `max_columns` largest parts, the sum of the others, and a shift's residual."""
        check_count(max_columns, "max_columns")
        return cls._of(explanation, max_columns).plot(ax)

    @classmethod
    def _of(cls, explanation: Comparison, most: int = 12) -> Self:
        parts, residual = explanation._parts()
        parts = [part for part in parts if part[1]] or [
            (explanation._pairs.wordings[j].name, 0.0) for j in explanation._ranking()
        ]
        shown = most if len(parts) > most + 1 else len(parts)
        bars, rest = parts[:shown], parts[shown:]
        bars += [(f"({len(rest):,} others)", sum(effect for _, effect in rest))] * bool(rest)
        bars += [("(residual)", residual)] * bool(residual)
        return cls([name for name, _ in bars], [float(part) for _, part in bars], explanation._measure)

    def _size(self) -> tuple[float, float]:
        return 7.0, 1.3 + 0.28 * len(self.names)

    def _draw(self, ax: Any) -> None:
        colours = [AFTER if effect > 0 else BEFORE for effect in self.effects]
        bars = ax.barh(range(len(self.names)), self.effects, color=colours)
        ax.bar_label(
            bars, [self.measure.change(effect, 2) for effect in self.effects], padding=3, fontsize="small"
        )
        name_ticks(ax.yaxis, self.names, 40)
        ax.axvline(0, color="0.3", linewidth=0.8)
        low, high = min(0, *self.effects), max(0, *self.effects)
        room = 0.3 * (high - low) or 1.0
        ax.set(xlim=(low - room * (low < 0), high + room), ylim=(len(self.names) - 0.4, -0.6))
        ax.locator_params(axis="x", nbins=5)
        ax.set_title("Effect of each change")
        name_axis(ax.xaxis, textwrap.fill(f"Part of the change in {self.measure.name}", 56))
        if self.measure.is_share:
            as_percent(ax.xaxis)
