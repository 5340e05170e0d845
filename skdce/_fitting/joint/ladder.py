"""Flows that each propose a move for every row, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..._certificate.limits.data.base import NO_CAP, Cap
from ..._models.evaluator import Evaluator
from ..._models.pooled import Pool, PooledEvaluator
from ..._optimization.replay import replay_map
from ..._optimization.transport_map import TransportMap
from ..._solver.selection import TIE_BREAK, Moves
from ..._table.rows import row_keys
from ..._table.schema import Table
from ..question import Question
from .choice import Answers, Choice, Proposals
from .demands import Demand

if TYPE_CHECKING:
    from ..._models.trees.forest import Forest


class Committee(NamedTuple):
    """All the models of one rule."""

    question: Question
    demand: Demand
    forest: "Forest | None"  # of them all

    def pooled(self, table: Table, factual: np.ndarray, pool: Pool | None) -> tuple[Evaluator, np.ndarray]:
        """For a table with these (m, n) factual outputs: the evaluator, and its own factual outputs."""
        question, members = self.question, tuple(member.evaluator(table) for member in self.question.members)
        if pool is None:
            return members[0], factual[0]
        evaluator = PooledEvaluator(
            question.response,
            table,
            question.valid,
            forest=self.forest,
            members=members,
            margins=(margins := self.demand.margins(factual)),
            pool=pool,
        )
        return evaluator, pool(margins(factual, np.arange(len(table))))

    def outputs(self, table: Table, factual: np.ndarray, values: np.ndarray, moved: np.ndarray) -> np.ndarray:
        """The real models' (m, n) answers, where the `moved` rows hold these values."""
        answers, width = factual.copy(), len(table.schema.names)
        for row, member in zip(answers, self.question.members):
            row[moved] = member.response.on_each(
                len(moved), width, lambda at: table.write(values[:, moved[at]], moved[at])
            )
        return answers

    def answers(self, table: Table, outputs: np.ndarray, *, plain: bool) -> Answers:
        """For the (m, c, n) outputs of all proposals. If it is `plain`, only the goals count."""
        weights, demand, factual = self.question.weights(table), self.demand, outputs[:, 0]
        counts = 1.0 if weights is None else weights
        credits = np.stack([demand.credits(factual, own) for own in outputs.swapaxes(0, 1)], axis=1)
        prospects = [demand.prospects(factual, own) for own in outputs.swapaxes(0, 1)]
        return Answers(
            outputs, counts * credits, None if plain or prospects[0] is None else counts * np.array(prospects)
        )


class Proposer(NamedTuple):
    """A rung that has been solved."""

    rule: int
    pool: Pool | None
    flow: TransportMap


class Proposal(NamedTuple):
    values: np.ndarray  # (d, n)
    costs: np.ndarray  # (n,)
    outputs: list[np.ndarray]  # (m, n) for each rule


def judged(
    committees: Sequence[Committee], table: Table, factual: np.ndarray, proposer: Proposer, moves: Moves
) -> Proposal:
    """For a table with these (rules, m, n) factual outputs. Each model is asked once."""
    values, moved = np.where(np.isnan(table.matrix), np.nan, moves.values), np.flatnonzero(moves.spent > 0)
    answers = {}
    for committee, outputs in zip(committees, factual):
        if committee.question.response not in answers:
            answers[committee.question.response] = committee.outputs(table, outputs, values, moved)
    known = ~np.isnan(np.vstack(list(answers.values()))).any(axis=0)
    costs = moves.spent * (
        1 + TIE_BREAK * row_keys(table, table.matrix, proposer.flow.objective.hash_weights)
    )
    found = [np.where(known, answers[c.question.response], y) for c, y in zip(committees, factual)]
    return Proposal(values, np.where(known, costs, np.inf), found)


def gathered(
    committees: Sequence[Committee],
    table: Table,
    factual: np.ndarray,
    proposers: Sequence[Proposer],
    found: Sequence[Proposal],
) -> Proposals:
    values, costs, outputs = zip(Proposal(table.matrix, np.zeros(len(table)), list(factual)), *found)
    # A pool in which every model must do is a last resort.
    plain = {proposer.rule for proposer in proposers if proposer.pool and proposer.pool.every}
    answers = [
        committee.answers(table, np.stack(own, axis=1), plain=rule in plain)
        for rule, (committee, own) in enumerate(zip(committees, zip(*outputs)))
    ]
    return Proposals(values, np.array(costs), answers)


@dataclass(frozen=True, eq=False)
class Ladder:
    """It takes the place of a single flow."""

    committees: tuple[Committee, ...]  # one for each rule
    proposers: tuple[Proposer, ...]
    choice: Choice
    cap: Cap = NO_CAP

    def moved(self, table: Table, factual: np.ndarray, n_jobs: int | None, verbose: bool) -> np.ndarray:
        """The (d, n) counterfactual of a table with these (rules, m, n) factual outputs."""
        geometry, found = self.committees[0].question.terms.geometry, []
        for proposer in self.proposers:
            committee = self.committees[proposer.rule]
            pooled = committee.pooled(table, factual[proposer.rule], proposer.pool)
            moves = replay_map(
                proposer.flow, *pooled, committee.question.weights(table), geometry, n_jobs, verbose
            )
            found.append(judged(self.committees, table, factual, proposer, moves))
        proposals = gathered(self.committees, table, factual, self.proposers, found)
        if self.cap.enforced:
            for costs, values in zip(proposals.costs, proposals.values):
                costs[geometry.row_costs(table.matrix, values) > self.cap.size] = np.inf
        return proposals.rows(self.choice.picks(proposals))
