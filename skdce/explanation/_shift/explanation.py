"""The explanation of a shift that really happened."""

import math
import os
from collections.abc import Iterator
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._table.stacking import take_rows
from ..._table.words import counted, number, percent, title
from .._core.changes import CUT, RAISE
from .._core.comparison import MAIN_CHANGES, Comparison, check_threshold, read_only
from .._core.effects import Walks, mean_moves, walk
from .._core.html import paragraph, table_html
from .._core.pairs import squared_moves
from .._core.tables import by_column, main_moves, ranked_table, shared_out
from .._report import Report
from .dependence import changed_relations
from .distances import data_distance, output_distance, variable_distances
from .errors import SamplingErrors
from .missing import missing_parts, what_changed
from .pairs import BorrowedPairs
from .permutation import Verdict

_EFFECT_CELLS = 2**24  # a wide table gets up to 8 times as many, or it would walk very few rows


class ShiftExplanation(Comparison):
    """What moved between two tables, and what that did to the model's output.

    It comes from `explain_shift`, and holds its own copy of the tables. `summary`, `changes` and
    `segments` follow the rows of `before` to their counterparts.

    Attributes
    ----------
    distinguishable : bool
        Whether the tables can be told apart. If both are independent draws from one population, this
        is true with probability at most alpha.
    p_value : float
        Of that test.
    before, after : table
    counterparts : table
        A row for each row of `before`, under its index. Together they are distributed as `after`.
    outputs_before, outputs_after, counterpart_outputs : ndarray
        The real model's answers.
    """

    _SIDES = ("before", "after")
    _PROPOSED = False
    _pairs: BorrowedPairs

    def __init__(
        self, pairs: BorrowedPairs, outputs_after: np.ndarray, verdict: Verdict, settings: dict[str, Any]
    ) -> None:
        self._pairs, self._verdict, self._settings = pairs, verdict, settings
        self._later = pairs.both.matrix[:, len(pairs) :]
        self.outputs_before, self.outputs_after = read_only(pairs.outputs_before), read_only(outputs_after)
        self.counterpart_outputs = read_only(pairs.outputs_after)
        self.p_value, self.distinguishable = verdict.p_value, bool(verdict.p_value <= settings["alpha"])

    @cached_property
    def before(self) -> Any:
        return take_rows(self._pairs.table.frame, np.arange(len(self._pairs)))

    @cached_property
    def after(self) -> Any:
        return take_rows(self._pairs.both.frame, np.arange(len(self._pairs), len(self._pairs.both)))

    @cached_property
    def counterparts(self) -> Any:
        return self._pairs.counterparts()

    def contributions(self, *, threshold: float | None = None, quantile: float | None = None) -> pd.DataFrame:
        """A row for each column, the largest part first.

        `distance` is how far the column's own distribution moved, and `moved` how far its cells travel
        to their counterparts, which includes changed dependence. `mean_change` is in the column's
        units. `p_value` tests its own distribution, adjusted for the number of columns.
        `output_change` is its part of the change in the mean output, by the real model, and `lower` and
        `upper` are an approximate interval for that at confidence 1 - alpha. `missing_change` is the change
        in its share of missing cells, and `from_missing` is how much of its part comes from those. The
        table's `attrs` hold the `observed` change, and the `residual` that the parts leave of it.

        Parameters
        ----------
        threshold : float, optional
            Split the change in the share of outputs above this value, and not in the mean.
        quantile : float in [0, 1], optional
            Split the change in this quantile of the outputs.
        """
        pairs, (observed, parts) = self._pairs, self._split(threshold, quantile)
        columns = {
            name: np.array(by_column(pairs, values, np.nan)) for name, values in self._movement.items()
        }
        gaps, (parts, gappy) = self._errors.half_widths(threshold, quantile), parts
        for name, values in (
            ("output_change", parts),
            ("lower", parts - gaps),
            ("upper", parts + gaps),
            ("from_missing", gappy),
        ):
            columns[name] = shared_out(pairs, values)
        order = np.lexsort((-np.nan_to_num(columns["distance"]), -abs(columns["output_change"])))
        table = ranked_table(pairs, columns, order)
        table.attrs = {"observed": observed, "residual": observed - float(parts.sum())}
        return table

    def residual(self, *, threshold: float | None = None, quantile: float | None = None) -> float:
        """The observed change less the sum of the parts. The parameters are as in `contributions`."""
        observed, (parts, _) = self._split(threshold, quantile)
        return observed - float(parts.sum())

    def relations(self) -> pd.DataFrame:
        """A row for each pair of columns whose dependence has clearly changed, the clearest first.

        `before` and `after` are their rank correlations; for levels, those of the level that changed most.
        `p_value` is adjusted for the number of pairs.
        """
        return self._relations.copy()

    def distances(self) -> pd.DataFrame:
        """SW² between the tables and W² between their outputs, a row each.

        `estimate` is untrimmed. `lower` and `upper` are DKW limits on the populations' distance without
        a share `trim` of each tail, and `trimmed` estimates that. `p_value` is of the permutation test.
        """
        return self._distances.copy()

    def to_html(self, path: str | os.PathLike[str], *, by: Any = None) -> None:
        """Write one self-contained page. `by` is as in `segments`; by default, columns with few levels."""
        report = Report(self, "Explanation of a shift", path)
        note = (
            "Distance is how far a column's own distribution moved, and moved is how far its cells travel. "
            "The p-value is adjusted for the number of columns. Output change is the column's part of the "
            f"change in the mean output, between lower and upper; the residual is {self._residual_text()}."
        )
        headline, *facts = self._facts()
        items, table = [*self._main_changes(), *self._remarks()], self.contributions()
        report.open_with({headline: [". ".join(facts) + ".", *items]})
        table = (
            table if table["missing_change"].any() else table.drop(columns=["missing_change", "from_missing"])
        )
        report.add("Contributions", paragraph(note), table_html(table))
        if len(self._relations):
            report.add(
                "Relations that changed",
                table_html(self._relations.set_index("first").round({"before": 2, "after": 2}), 20),
            )
        report.add("Distances", table_html(self.distances()))
        report.add_columns()
        report.add_comparison(by)
        report.write()

    def _split(self, threshold: float | None, quantile: float | None) -> tuple[float, np.ndarray]:
        """A statistic's observed change; and (2, d), each variable's part and that of its missing cells."""
        (before, after), walks = self._samples, self._walks
        if threshold is not None and quantile is not None:
            raise ValueError("Pass `threshold` for a rate or `quantile` for a quantile, not both.")
        if threshold is not None:
            check_threshold(threshold)
            gains = walks.crossings(threshold)
            parts = [walks.parts(gains).sum(axis=1), missing_parts(walks, gains)]
            return float(np.mean(after > threshold) - np.mean(before > threshold)), np.array(parts)
        whole, gaps = self._effects.sum(axis=1), missing_parts(walks, walks.end - walks.start)
        if quantile is None:
            return float(after.mean() - before.mean()), np.array([whole, gaps])
        if not isinstance(quantile, Real) or not 0 <= quantile <= 1:
            raise ValueError(f"`quantile` must be None or a number in [0, 1], got {quantile!r}.")
        statistic = partial(np.quantile, q=quantile)
        parts = [walks.statistic_parts(statistic), np.where(gaps == 0, 0.0, np.nan)]
        return float(statistic(after) - statistic(before)), np.array(parts)

    @cached_property
    def _walks(self) -> Walks:
        return walk(self._pairs, _EFFECT_CELLS * min(8, 1 + self._pairs.width // 25))

    @cached_property
    def _effects(self) -> np.ndarray:
        """The counterparts miss the later mean by a little, which goes to the way that they mostly take."""
        pairs, moves = self._pairs, mean_moves(self._pairs)
        missed = self._later.mean(axis=1) - pairs.after.mean(axis=1)
        way = np.where(moves[:, RAISE] > -moves[:, CUT], RAISE, CUT)
        moves[np.arange(len(way)), way] += np.nan_to_num(missed)
        return self._walks.mean_parts(moves)

    def _parts(self) -> tuple[list[tuple[str, float]], float]:
        """A counterpart is not the same row later, so its raises and cuts are only told net."""
        parts, residual = self._effects.sum(axis=1), self.residual()
        named = [(self._pairs.wordings[j].name, float(parts[j])) for j in self._ranking()]
        return named, residual * bool(abs(residual) > 1e-9 * abs(self.outputs_before).mean())

    @cached_property
    def _errors(self) -> SamplingErrors:
        return SamplingErrors.of(self._pairs, self._walks, self.outputs_after, self._settings["alpha"])

    @cached_property
    def _relations(self) -> pd.DataFrame:
        return changed_relations(self._pairs, self._settings["alpha"])

    @property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        return self.outputs_before, self.outputs_after

    @cached_property
    def _movement(self) -> dict[str, np.ndarray]:
        pairs = self._pairs
        was, now = (
            pd.DataFrame(side.T, copy=False).mean().to_numpy() for side in (pairs.before, self._later)
        )
        return {
            "distance": variable_distances(pairs.schema, pairs.geometry, pairs.before, self._later),
            "moved": np.sqrt(squared_moves(pairs.geometry, pairs.before, pairs.after).mean(axis=1)),
            "mean_change": np.where(pairs.schema.mask("number"), now - was, np.nan),
            "missing_change": np.isnan(self._later).mean(axis=1) - np.isnan(pairs.before).mean(axis=1),
            "p_value": self._verdict.p_variables,
        }

    @cached_property
    def _distances(self) -> pd.DataFrame:
        pairs, alpha = self._pairs, self._settings["alpha"]
        rows = [
            data_distance(pairs.geometry, pairs.before, self._later, alpha, pairs.rng()),
            output_distance(*self._samples, alpha),
        ]
        table = pd.DataFrame(rows, index=pd.Index(["data", "outputs"], name="distance"))
        return table.assign(p_value=[self._verdict.p_data, self._verdict.p_outputs])

    def _facts(self) -> list[str]:
        verdict = "differ" if self.distinguishable else "cannot be told apart"
        sizes = " and ".join(f"{len(side):,}" for side in self._samples)
        observed, (parts, _) = self._split(None, None)
        explained = (
            f"Observed change {number(observed, signed=True)} = parts {number(parts.sum(), signed=True)} "
            f"+ residual {self._residual_text()}"
        )
        return [
            f"Shift: the two tables {verdict} (p = {number(self.p_value, 2)}; {sizes} rows)",
            self._outputs_fact(),
            explained
            if self.distinguishable
            else "Sampling alone could cause this, so no column is singled out",
        ]

    def _residual_text(self) -> str:
        residual = self.residual()
        is_rounding = abs(residual) < 1e-12 * abs(self.outputs_before).mean()
        return number(0.0 if is_rounding else residual, 2, signed=True)

    def _main_changes(self) -> Iterator[str]:
        """Of the columns whose own distribution has clearly changed."""
        clear = (self._verdict.p_variables <= self._settings["alpha"]) & self.distinguishable
        chosen = [j for j in self._ranking() if clear[j]][:MAIN_CHANGES]
        if chosen:
            (parts, gappy), widths = self._split(None, None)[1], self._errors.half_widths(None, None)
        for j in chosen:
            words, both = self._change_text(j)
            effect = f"effect {number(parts[j], signed=True)} ± {number(widths[j], 2)}"
            yield (
                f"{self._pairs.wordings[j].name}: {words}; {effect}"
                + f", of which {number(gappy[j], signed=True)} from missing cells" * both
            )

    def _change_text(self, j: int) -> tuple[str, bool]:
        """Also whether both its values and its share of missing cells have changed."""
        pairs, sides = self._pairs, (self._pairs.before[j], self._later[j])
        values, gaps = what_changed(
            *sides, pairs.schema.variables[j].unordered, self._settings["alpha"] / len(pairs.before)
        )
        own = main_moves(pairs, j, 1) or f"mean {number(self._movement['mean_change'][j], signed=True)}"
        missing = "missing " + " → ".join(percent(np.isnan(side).mean()) for side in sides)
        if not gaps:
            return own, False
        return (
            (f"{own}, and {missing}", True)
            if values
            else (f"{missing}, with no clear change in its values", False)
        )

    def _remarks(self) -> list[str]:
        if not self.distinguishable:
            return []
        if self._relations.empty:
            singled = (self._verdict.p_variables <= self._settings["alpha"]).any()
            return ["No one column, and no one pair, has clearly changed"] * (not singled)
        first, second, before, after, _ = self._relations.iloc[0]
        pair = f"{title(first)} and {title(second)}"
        words = f"The relation between {pair} changed: correlation {before:.2f} → {after:.2f}"
        rest = self._relations.iloc[1:]
        if len(rest):
            shared = int((rest[["first", "second"]].map(title) == title(first)).any(axis=1).sum())
            words += f"; so did {counted(len(rest), 'more pair')}, {shared:,} with {title(first)}"
        return [words]

    def _evidence(self) -> str:
        level = f"{100 - 50 * self._settings['alpha']:.4g}%"
        return "\n".join(
            f"{name} {number(row.estimate)}; "
            + (
                f"trimmed, between {number(row.lower)} and {number(row.upper)} at {level} confidence"
                if math.isfinite(row.upper)
                else "too few rows for limits"
            )
            for name, row in zip(("Data SW²", "Output W²"), self._distances.itertuples())
        )
