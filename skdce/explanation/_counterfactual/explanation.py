"""The explanation of a counterfactual."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ..._certificate.certificate import Certificate
from ..._fitting.mapping import Counterfactual, CounterfactualMap
from ..._goals.mean import MeanGoal
from ..._goals.threshold import QuantileGoal
from ..._support.settings import own_settings
from ..._table.constraints import as_list
from ..._table.frames import as_frame
from ..._transport.quantiles import quantile
from .._core.comparison import MAIN_CHANGES, Comparison, check_count, read_only
from .._core.effects import mean_moves, walk
from .._core.html import paragraph, table_html
from .._core.measure import Measure
from .._core.pairs import KeptTable, Pairs
from .._core.tables import row_index
from .._plots.progress import ConvergenceDisplay, CoverageDisplay, FrontierDisplay
from .._plots.robustness import RobustnessDisplay
from .._report import Report
from .direction import Direction, find_direction
from .glossary import certificate_html, terms_html
from .robustness import Robustness, robustness
from .rules.finding import Options, find_rules
from .rules.rules import Rules
from .story import Story, opening
from .yardsticks import Yardstick

_EFFECT_CELLS = 2**21
_REPORTED_CHANGES = 30


class Explanation(Comparison):
    """What a counterfactual changes, in the table's own names and units.

    It comes from `DistributionalCounterfactual.explain`, and holds its own copy of the table.

    Attributes
    ----------
    factual, counterfactual : table
        In the container that was given.
    factual_outputs, counterfactual_outputs : ndarray
        The real model's answers.
    certificate : Certificate
        For these rows.
    spend : Series or None
        With `prices`: what each row's changes cost, under the table's own index.
    history : DataFrame
        The estimator's `history_`.
    """

    _SIDES = ("factual", "counterfactual")
    _PROPOSED = True

    def __init__(
        self,
        result: Counterfactual,
        fitted: CounterfactualMap,
        history: pd.DataFrame,
        settings: dict[str, Any],
    ) -> None:
        question, given = result.question, result.table
        table = KeptTable(given.schema, as_frame(given.write(given.matrix)), given.given)
        self._result, self._map = replace(result, table=table), fitted
        self._question, self._settings, self.history = question, dict(settings), history.copy()
        self._yardsticks = Yardstick.all_of(self._result)
        # Of several rules, effects are given for the one that is met most narrowly.
        main = self._main = min((rule[0] for rule in self._yardsticks), key=lambda own: own.surplus)
        before, outputs = main.before, main.after
        self.factual_outputs = read_only(before)
        self.counterfactual_outputs = read_only(outputs)
        after = np.where(np.isnan(table.matrix), np.nan, result.matrix)
        terms = question.terms
        self._pairs = Pairs(table, after, before, outputs, main.question.response, terms.geometry, terms.seed)

    @cached_property
    def factual(self) -> Any:
        return self._pairs.table.write(self._pairs.before)

    @cached_property
    def counterfactual(self) -> Any:
        return self._pairs.counterparts()

    @cached_property
    def certificate(self) -> Certificate:
        with own_settings():
            return self._map.certify(self._result)

    @property
    def spend(self) -> pd.Series | None:
        pairs = self._pairs
        return (
            None if pairs.spend is None else pd.Series(pairs.costs, row_index(pairs), name="spend", copy=True)
        )

    def rules(
        self,
        *,
        max_rules: int = 8,
        max_columns: int = 4,
        coverage: float | None = None,
        threshold: float | None = None,
        blind_to: Any = None,
    ) -> Rules:
        """Rules such as "if Duration > 24: cap Amount at 5,000", tuned to the target on the real model.

        They are chosen on three rows in four, and their gain is measured on the others.

        Parameters
        ----------
        max_rules : int, default=8
        max_columns : int, default=4
            The most columns that one rule changes.
        coverage : float in (0, 1], optional
            Instead of meeting the target, bring this share of the rows short of the threshold over it.
        threshold : float, optional
            Count a row as a success once its output passes this value, whatever the target.
        blind_to : list of columns, optional
            No condition tests these, such as sex or race. The model's output may still depend on them.
        """
        check_count(max_rules, "max_rules")
        check_count(max_columns, "max_columns")
        if coverage is not None and not (isinstance(coverage, Real) and 0 < coverage <= 1):
            raise ValueError(f"`coverage` must be None or a number in (0, 1], got {coverage!r}.")
        unseen = [self._pairs.variable(column, "blind_to") for column in as_list(blind_to)]
        options = Options(max_rules, max_columns, coverage, threshold, unseen)
        return find_rules(self._pairs, self._yardsticks, self._main, options)

    def direction(self, *, max_columns: int | None = None, threshold: float | None = None) -> Direction:
        """The one direction of change that all rows share, with its coverage against cost.

        The parameters are as in `rules`.
        """
        if max_columns is not None:
            check_count(max_columns, "max_columns")
        return find_direction(self._main.question, self._pairs, max_columns, threshold)

    def robustness(self, models: Any) -> Robustness:
        """How much of the gain these fitted models see, and whether each column's effect keeps its sign.

        Models that took no part in the fit, such as more from `skdce.refits`, show what retraining leaves.
        """
        with own_settings():
            return robustness(
                self._main.question,
                self._result.before.reshape(-1, len(self._pairs)),
                self._pairs,
                self._settings,
                models,
                lambda own: _effects(own).sum(axis=1),
            )

    def to_html(
        self,
        path: str | os.PathLike[str],
        *,
        by: Any = None,
        frontier: pd.DataFrame | None = None,
        models: Any = None,
        rules: Rules | None = None,
    ) -> None:
        """Write one self-contained page with the tables, the plots, the settings and the versions.

        Parameters
        ----------
        path : path
        by : column or array, optional
            As in `segments`. By default the `immutable` columns, or else columns with few levels.
        frontier : DataFrame, optional
            From `skdce.frontier`, to be plotted too.
        models : list of fitted models, optional
            For the section on robustness. By default those of `robust_to`.
        rules : Rules, optional
            From this explanation's `rules`, in place of the default ones.
        """
        if not isinstance(rules, Rules | None):
            raise TypeError(f"`rules` must come from this explanation's `rules()`, got {rules!r}.")
        report, found = Report(self, "Counterfactual explanation", path), None
        rules = self.rules() if rules is None else rules
        if models is not None or self._question.others:
            found = self.robustness(self._settings["robust_to"] if models is None else models)
        report.open_with(opening(self._story, rules, found))
        report.add_columns(self._story.table())
        note = "An action stops at a column's bounds, and ends on the nearest value that the column can hold."
        report.add("Rules", rules._html(), paragraph(note) if rules else "")
        report.add("The certificate", self._evidence_html())
        if found is not None:
            report.add(
                "Other models", found._html(), report.figure(RobustnessDisplay(found.models, found.columns))
            )
        report.add_comparison(by)
        direction = self.direction()
        curve = report.figure(CoverageDisplay(direction.curve)) if len(direction.curve) else ""
        report.add("One shared direction", direction._html(), curve)
        cells = table_html(self.changes().drop(columns="row"), _REPORTED_CHANGES)
        report.add("Changed cells", cells if self._pairs.changed.any() else paragraph("No cell changes."))
        report.add_reading(self._question.schema, self._question.terms.geometry.scale[:, 0])
        report.add("The fit", report.figure(ConvergenceDisplay._of(self)))
        if frontier is not None:
            report.add("The frontier", report.figure(FrontierDisplay(frontier)))
        report.add("Terms", terms_html())
        report.write()

    @property
    def _measure(self) -> Measure:
        return self._main.measure

    @cached_property
    def _effects(self) -> np.ndarray:
        return _effects(self._pairs, self._main.factors())

    @property
    def _threshold(self) -> float | None:
        threshold = self._main.success.threshold
        return super()._threshold if threshold is None else threshold

    @property
    def _story(self) -> Story:
        return Story(self._pairs, self._main, self._changes, self.certificate)

    def _target_curve(self, levels: np.ndarray) -> tuple[np.ndarray, str]:
        goal = self._main.goal
        side = ("", " (at least)", " (at most)")[goal.side]
        if isinstance(goal, MeanGoal):
            return np.full(len(levels), goal.value), f"target for the mean{side}"
        if isinstance(goal, QuantileGoal):
            return np.where(goal.side * (levels - goal.level) >= -0.005, goal.value, np.nan), f"target{side}"
        return quantile(goal.aim(np.sort(self._pairs.outputs_before)), levels), f"target{side}"

    def _facts(self) -> list[str]:
        return self._story.facts(self._outputs_fact())

    def _main_changes(self) -> Iterator[str]:
        return map(self._story.change, self._changes[:MAIN_CHANGES])

    def _remarks(self) -> list[str]:
        return [self._story.other_models()]

    def _evidence(self) -> str:
        certificate = self.certificate
        return "\n".join(filter(None, [certificate._verdict(), certificate._limits(), certificate.reason]))

    def _evidence_html(self) -> str:
        return certificate_html(self.certificate)


def _effects(pairs: Pairs, factors: np.ndarray | None = None) -> np.ndarray:
    """The (d, WAYS) parts of the change in the mean of the outputs, each times its row's factor."""
    factors = np.ones(len(pairs)) if factors is None else factors
    # About one order a row keeps this well under the cost of the flow, whatever the table's size.
    cells = min(_EFFECT_CELLS, max(_EFFECT_CELLS // 16, len(pairs) * pairs.width**2))
    parts = walk(pairs, cells).mean_parts(mean_moves(pairs, factors), factors)
    # Parts from a sample of the rows miss the known total by a little, which is shared out.
    missed = (factors * (pairs.outputs_after - pairs.outputs_before)).mean() - parts.sum()
    return parts + missed * abs(parts) / (abs(parts).sum() or 1.0)
