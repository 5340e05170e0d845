"""Add problems to a ladder until their moves can meet every rule under every model."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..._certificate.assessment import Assessment
from ..._models.source import forest_of
from ..._solver.solve import Solution
from ..._transport.bands import UNBOUNDED
from ..posing import Posed
from ..sampling import first_sample, solved
from .choice import Chooser, Outcome
from .demands import Demand, Means, Rung
from .ladder import Committee, Ladder, Proposal, Proposer, gathered, judged

_MORE_RUNGS = 5  # for each rule, after the first ones
_BETTER = 0.97  # of the cost so far: once every goal is met, a rung that gets no lower is the last
_LEAST_LACK = 0.02  # of the largest need: a limit or a rank may miss what the credits meet
_POINTS = 40  # of a frontier
_INSIDE = (0.005, 0.05, 0.2)  # in spreads of the outputs: where rows aim that must not pass a bound


class Climb(NamedTuple):
    ladder: Ladder
    chooser: Chooser
    first: Solution  # of the first rung
    met: bool  # but for a budget on the distance or the spend

    def points(self) -> Iterator[list[Assessment]]:
        """Of the estimator under each rule, from no change up to the ladder's own choice."""
        choice, chooser = self.ladder.choice, self.chooser
        for factor in np.unique(np.quantile(chooser.factors(choice), np.linspace(0, 1, _POINTS + 1))):
            picks = choice.scaled(factor).picks(chooser.proposals)
            yield [chooser.assessed(picks, rule, 0) for rule in range(len(chooser.baselines))]


class Solved(NamedTuple):
    rung: Rung
    proposer: Proposer
    solution: Solution
    proposal: Proposal
    kept: np.ndarray  # marks the rows that the rung would move on its own


def climb(posed: Posed, settings: dict[str, Any]) -> Climb:
    climber = _Climber(posed, settings)
    weights, cost = np.ones(climber.factual.shape[:2]), np.inf
    for turn in range(1 + _MORE_RUNGS):
        outcome, weights = (chooser := climber.chooser()).cheapest(weights)
        met = bool(outcome.met.all())
        if turn == _MORE_RUNGS or (met and not 0 < outcome.cost < _BETTER * cost):
            break
        if not climber.extended(outcome, weights, turn):
            break
        cost = outcome.cost if met else cost
    proposers = tuple(own.proposer for own in climber.found)
    ladder = Ladder(climber.committees, proposers, chooser.affordable(outcome.choice))
    return Climb(ladder, chooser, climber.found[0].solution, met)


class _Climber:
    """Holds the rungs that are solved so far."""

    def __init__(self, posed: Posed, settings: dict[str, Any]) -> None:
        self._rules, self._settings, self._table = posed.rules, settings, posed.table
        self._baselines = [[own.baseline for own in rule.members] for rule in posed.rules]
        self.factual = np.array([[own.outputs for own in rule.members] for rule in posed.rules])
        self.committees = tuple(map(self._committee, posed.rules, self._baselines))
        self.found: list[Solved] = []
        # A mean comes last, since it needs only what the moves for the other rules leave.
        for rule in np.argsort([isinstance(own.demand, Means) for own in self.committees], kind="stable"):
            for rung in self.committees[rule].demand.first_rungs(self._supplied(rule)):
                self._solve(rule, rung)
        self._approach(0)

    def chooser(self) -> Chooser:
        proposers, found = [own.proposer for own in self.found], [own.proposal for own in self.found]
        proposals = gathered(self.committees, self._table, self.factual, proposers, found)
        return Chooser(proposals, self._baselines, np.array([own.demand.needs for own in self.committees]))

    def extended(self, outcome: Outcome, weights: np.ndarray, turn: int) -> bool:
        """Solve the next rung of each rule that has one. Returns whether any has."""
        count = len(self.found)
        for rule, (committee, met) in enumerate(zip(self.committees, outcome.met)):
            last = [own for own in self.found if own.proposer.rule == rule and not own.rung.approach][-1]
            least = _LEAST_LACK * abs(committee.demand.needs).max()
            lacking = 0.0 if met else float(max(outcome.lacking[rule].max(), least))
            stuck = not met and not last.solution.met and (turn > 0 or self._settings["budget"] is not None)
            if not stuck and (rung := committee.demand.next_rung(last.rung, weights[rule], lacking)):
                self._solve(rule, rung)
        if not outcome.met.all():
            self._approach(turn + 1)
        return len(self.found) > count

    def _committee(self, rule: Posed, baselines: list[Any]) -> Committee:
        read = rule.others and all(own.question.source.forest for own in rule.members)
        forest = forest_of([own.question.response for own in rule.members], self._table) if read else None
        return Committee(rule.question, Demand.of(baselines), forest)

    def _supplied(self, rule: int) -> np.ndarray:
        """The (n,) credit to the rule, from the first rung of each rule so far."""
        demand, supplied = self.committees[rule].demand, np.zeros(len(self._table))
        for own in {own.proposer.rule: own for own in reversed(self.found)}.values():
            credits = own.kept * demand.credits(self.factual[rule], own.proposal.outputs[rule]).mean(axis=0)
            supplied = np.where(abs(credits) > abs(supplied), credits, supplied)
        return supplied

    def _approach(self, turn: int) -> None:
        """Where other rules drive rows towards a rule's bound, let them go up to just inside it.

        At first only a mean does. The others overshoot only on a model with steps.
        """
        demands = [own.demand for own in self.committees]
        drivers = {own.side for own in demands if turn or isinstance(own, Means)}
        for rule, demand in enumerate(demands):
            if turn < len(_INSIDE) and -demand.side in drivers and (rung := demand.approach(_INSIDE[turn])):
                self._solve(rule, rung)

    def _solve(self, rule: int, rung: Rung) -> None:
        """As the problem of a single model with no budget on the distance."""
        posed = self._rules[rule]
        evaluator, outputs = self.committees[rule].pooled(self._table, self.factual[rule], rung.pool)
        terms = replace(posed.question.terms, U_x=None)
        if rung.pool or rung.approach:
            terms = replace(terms, U_y=rung.U_y, confidence="auto", support=UNBOUNDED, trim_y=None)
        if rung.approach or posed.baseline.goal.all_or_nothing:  # the spend only says how many rows cross
            terms = replace(terms, weighing=None if rung.approach else terms.weighing, budget=None)
        target = posed.question.target if rung.target is None else rung.target
        question = replace(posed.question, target=target, terms=terms, others=(), further=())
        baseline = question.baseline(self._table, outputs, posed.baseline.sample)
        posed = posed._replace(question=question, outputs=outputs, baseline=baseline, evaluator=evaluator)
        sample = first_sample(posed)._replace(ties=rung.pool is None)
        if rung.again:  # as `fit` does for a single rule
            last = next(own for own in self.found if own.proposer.rule == rule).proposal.outputs[rule][0]
            sample = sample.enlarged(posed, last, with_wild=True)._replace(ties=False)
        solution, moves = solved(posed, sample, self._settings)
        proposer = Proposer(rule, rung.pool, solution.flow)
        proposal = judged(self.committees, self._table, self.factual, proposer, moves)
        self.found.append(Solved(rung, proposer, solution, proposal, moves.keeps(solution.flow.cut)))
