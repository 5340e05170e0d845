"""A fitted counterfactual map, and what it gives for a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._certificate.assessment import Assessment, Baseline
from .._certificate.certificate import Certificate
from .._certificate.issuing import issue
from .._certificate.limits.data.base import Cap
from .._certificate.overlap import SeenRows
from .._models.decisions import follows_decisions
from .._optimization.replay import replay_map
from .._optimization.transport_map import TransportMap
from .._table.frames import Frame
from .._table.schema import Table
from ..targets import counts_decisions
from .joint.ladder import Ladder
from .question import Question


@dataclass(frozen=True, eq=False)
class Counterfactual:
    """A table's counterfactual rows, as a (d, n) matrix."""

    question: Question
    table: Table
    before: np.ndarray  # the (rules, models, n) factual outputs
    matrix: np.ndarray
    cap: Cap

    def frame(self) -> Any:
        return self.table.frame.returned(self.table.write(self.matrix))

    @cached_property
    def after(self) -> np.ndarray:
        """The real models' answers for the rows as they are returned."""
        return self.question.outputs(self.table, self.matrix, self.before)

    def counts_as_asked(self) -> bool:
        """False if a rate is of the model's own decisions, and its cut-off misses one among these rows."""
        asked = zip(self.question.rules, self.after[:, 0])
        counting = {rule.response: outputs for rule, outputs in asked if counts_decisions(rule.target)}
        return all(
            follows_decisions(response, self.table, self.matrix, outputs)
            for response, outputs in counting.items()
            if response.decides and response.method != "predict"
        )

    def assessments(self, baselines: Sequence[Sequence[Baseline]] = ()) -> list[list[Assessment]]:
        """By rule, under each model."""
        baselines = baselines or [
            [own.baseline(self.table, outputs) for own, outputs in zip(rule.members, factual)]
            for rule, factual in zip(self.question.rules, self.before)
        ]
        return [
            [Assessment(baseline, lambda: self.matrix, outputs, self.cap) for baseline, outputs in zip(*rule)]
            for rule in zip(baselines, self.after)
        ]


@dataclass(frozen=True, eq=False)
class CounterfactualMap:
    question: Question
    flow: TransportMap | Ladder
    seen: SeenRows
    reached: bool  # by the fitted rows

    def apply(self, frame: Frame, n_jobs: int | None, verbose: bool) -> Counterfactual:
        question, flow, table = self.question, self.flow, self.question.schema.read(frame)
        factual = question.outputs(table, table.matrix)
        if isinstance(flow, Ladder):
            matrix = flow.moved(table, factual, n_jobs, verbose)
        else:
            evaluator, weights = question.evaluator(table), question.weights(table)
            moves = replay_map(
                flow, evaluator, factual[0, 0], weights, question.terms.geometry, n_jobs, verbose
            )
            matrix = moves.kept(table.matrix, flow.cut)
        return Counterfactual(question, table, factual, matrix, flow.cap)

    def certify(self, result: Counterfactual) -> Certificate:
        new = self.seen.are_new(result.table)
        return issue(result.assessments(), held_out=new, met_by=self.seen.n * (new and self.reached))
