"""Fit a map: on all rows of a small table, and on a sample of a large one."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from .._certificate.assessment import Assessment
from .._certificate.certificate import Certificate
from .._certificate.issuing import issue
from .._certificate.overlap import SeenRows
from .._goals.distribution import DistributionGoal
from .._optimization.transport_map import TransportMap
from .._solver.budgets import Budgets
from .._solver.exchange import final_cut
from .._solver.selection import KEEP_ALL
from .._solver.solve import HISTORY, Solution
from .._table.describing import obstacles
from .._table.rows import row_keys
from .._table.schema import Table
from .._table.words import counted
from .joint.climbing import climb
from .joint.ladder import Ladder
from .mapping import Counterfactual, CounterfactualMap
from .posing import Posed
from .sampling import Sample, first_sample, solved

_BINDING = 0.8  # of U_x or the budget: with more of it used, it is what stops the rows
_LUMP = 0.02  # of the rows: a smaller block of identical ones hardly shows in W²


class Fit(NamedTuple):
    map: CounterfactualMap
    result: Counterfactual
    certificate: Certificate
    history: pd.DataFrame


class Attempt(NamedTuple):
    solution: Solution  # for the sample
    result: Counterfactual  # for the whole table,
    assessment: Assessment  # and so is this

    @property
    def misses(self) -> bool:
        return not self.assessment.reached or not Budgets.of(self.assessment.baseline).is_met(self.assessment)

    @property
    def misses_by_rounding(self) -> bool:
        """Whether rows that landed exactly on a bound are a last bit short in the final answer."""
        return (
            not self.assessment.reached
            and self.assessment.w2 <= self.solution.flow.objective.precision.resolution**2
        )

    @property
    def only_wild_rows_miss(self) -> bool:
        return bool(self.assessment.ordinary_reached) and not self.assessment.reached


def fit_map(posed: Posed, settings: dict[str, Any]) -> Fit:
    if posed.others or posed.further:
        return _fit_jointly(posed, settings)
    sample = first_sample(posed)
    attempt = _attempt(posed, sample, settings)
    if attempt.solution.met and attempt.misses_by_rounding:
        attempt = _attempt(posed, sample := sample._replace(ties=False), settings)
    if attempt.solution.met and sample.spare and attempt.misses and not attempt.only_wild_rows_miss:
        attempt = _attempt(
            posed, sample.enlarged(posed, attempt.assessment.outputs, with_wild=False), settings
        )
    if attempt.solution.met and attempt.only_wild_rows_miss:
        last = _attempt(posed, sample.enlarged(posed, attempt.assessment.outputs, with_wild=True), settings)
        attempt = last if last.assessment.reached else attempt
    solution, result, assessment = attempt
    certificate = issue([[assessment]], cause="" if assessment.reached else _cause(posed, attempt, settings))
    return _fit(posed, solution.flow, solution, result, certificate)


def _fit_jointly(posed: Posed, settings: dict[str, Any]) -> Fit:
    (ladder, chooser, solution, met), baseline = climb(posed, settings), posed.baseline
    matrix = chooser.proposals.rows(ladder.choice.picks(chooser.proposals))
    ladder = replace(ladder, cap=baseline.limits.x.cap(baseline.factual, matrix, selected=False))
    factual = np.array([[own.outputs for own in rule] for rule in chooser.baselines])
    result = Counterfactual(posed.question, posed.table, factual, matrix, ladder.cap)
    results = result.assessments(chooser.baselines)
    budgets = Budgets.of(baseline)
    stopped = budgets.limited and (met or budgets.load_x(results[0][0]) > _BINDING)
    cause = _exhausted(results[0][0]) if stopped else _out_of_reach(posed.table)
    return _fit(posed, ladder, solution, result, issue(results, cause=cause))


def _fit(
    posed: Posed,
    flow: TransportMap | Ladder,
    solution: Solution,
    result: Counterfactual,
    certificate: Certificate,
) -> Fit:
    steps = pd.RangeIndex(1, len(solution.history) + 1, name="step")
    fitted = CounterfactualMap(posed.question, flow, SeenRows.of(posed.table), certificate.reached)
    return Fit(fitted, result, certificate, pd.DataFrame(solution.history, columns=HISTORY, index=steps))


def _attempt(posed: Posed, sample: Sample, settings: dict[str, Any]) -> Attempt:
    (solution, moves), table, baseline = solved(posed, sample, settings), posed.table, posed.baseline
    cut = final_cut(baseline, moves, solution.flow.cut if moves is solution.moves else None)
    matrix = moves.kept(table.matrix, cut)
    cap = baseline.limits.x.cap(baseline.factual, matrix, selected=bool(np.min(cut) < KEEP_ALL))
    result = Counterfactual(posed.question, table, posed.outputs[None, None], matrix, cap)
    solution = solution._replace(flow=replace(solution.flow, cut=cut, cap=cap))
    return Attempt(solution, result, result.assessments([[baseline]])[0][0])


def _cause(posed: Posed, attempt: Attempt, settings: dict[str, Any]) -> str:
    """Why the target is missed."""
    table = posed.table
    if attempt.only_wild_rows_miss:
        outlying = table.outlying(posed.outputs)
        count = len(np.unique(np.concatenate(list(outlying.values()))))
        names = [table.schema.variables[j].name for j in outlying]
        return f"It is met without the {counted(count, 'row')} with a wild cell or a special code in {names}."
    if Budgets.of(posed.baseline).load_x(attempt.assessment) > _BINDING:
        return _exhausted(attempt.assessment)
    if not attempt.solution.settled:
        return f"The rows had not settled after max_iter={settings['max_iter']} steps."
    if attempt.solution.met:
        return "The map met it on the rows that it was fitted on, but not on all."
    return _out_of_reach(table) + _lumps(posed, attempt.solution.flow)


def _lumps(posed: Posed, flow: TransportMap) -> str:
    """A sentence, if blocks of identical rows may be what keeps the outputs from a distribution."""
    goal, table = posed.baseline.goal, posed.table
    if type(goal) is not DistributionGoal or goal.side or len(goal.values) == 1:
        return ""
    largest = np.unique(row_keys(table, table.matrix, flow.objective.hash_weights), return_counts=True)[
        1
    ].max()
    if largest <= max(_LUMP * len(table), 1):
        return ""
    return f" Identical rows, up to {largest:,} here, move alike and cannot be spread over a distribution."


def _exhausted(result: Assessment) -> str:
    """Which of `U_x` and the budget stops the rows."""
    budgets = Budgets.of(result.baseline)
    if budgets.load_spend(result) >= budgets.load_x(result):
        return "The budget allows no more spend."
    return "U_x allows no more distance."


def _out_of_reach(table: Table) -> str:
    return " ".join(
        [
            "The search found it out of reach: the constraints (see `columns_` and `relations_`) or the "
            "values that the model can give stop the rows.",
            *obstacles(table),
        ]
    )
