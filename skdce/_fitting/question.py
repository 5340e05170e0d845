"""What is asked of a model."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._certificate.assessment import Baseline
from .._certificate.criterion import Criterion
from .._certificate.terms import Terms
from .._goals.goal import Goal
from .._models.evaluator import Evaluator
from .._models.response import Response
from .._models.source import Source
from .._table.schema import Schema, Table
from .._table.weights import Weights, weights_at
from ..targets import resolve, with_threshold


@dataclass(frozen=True, eq=False)
class Question:
    """A model, a target and the terms. It holds no rows."""

    schema: Schema
    response: Response
    target: Any
    terms: Terms
    valid: Callable[[Any], Any] | None
    source: Source
    others: tuple["Question", ...] = ()  # the same, of each model in `robust_to`
    further: tuple["Question", ...] = ()  # the same, of each further rule in a list, with its `others`

    @property
    def members(self) -> tuple["Question", ...]:
        return self, *self.others

    @property
    def rules(self) -> tuple["Question", ...]:
        return self, *self.further

    def outputs(
        self, table: Table, matrix: np.ndarray, factual_outputs: np.ndarray | None = None
    ) -> np.ndarray:
        """The real models' (rules, models, n) answers for the table's rows holding the matrix.

        Unchanged rows may reuse `factual_outputs`, which has the same shape.
        """
        outputs = np.empty((len(self.rules), len(self.members), len(table)))
        first_indices: dict[Response, tuple[int, int]] = {}
        for rule_index, rule in enumerate(self.rules):
            for model_index, member in enumerate(rule.members):
                index = rule_index, model_index
                if (first_index := first_indices.setdefault(member.response, index)) != index:
                    outputs[index] = outputs[first_index]
                else:
                    known = None if factual_outputs is None else factual_outputs[index]
                    outputs[index] = member.response.on(table, matrix, known)
        return outputs

    @property
    def source_name(self) -> str:
        """Models of several kinds are probed, unless they all have slopes."""
        names = {member.source.name for member in self.members}
        return self.source.name if len(names) == 1 or names == {"jax", "torch"} else "finite_difference"

    def weights(self, table: Table) -> Weights:
        return None if self.terms.weighing is None else self.terms.weighing.read(table.frame)

    def goal(self, outputs: np.ndarray, weights: Weights = None) -> Goal:
        if self.terms.weighing and weights is not None:
            self.terms.weighing.total(weights)
        return resolve(
            with_threshold(self.target, self.response.cutoff), outputs, self.terms.support, weights
        )

    def baseline(self, table: Table, outputs: np.ndarray, sample: np.ndarray | None = None) -> Baseline:
        """For a whole table with these factual outputs."""
        rows, weights, ordinary = np.ones(len(table), dtype=bool), self.weights(table), None
        for outlying in table.outlying(outputs).values():
            rows[outlying] = False
        counts = np.ones(len(rows)) if weights is None else weights
        if not rows.all() and counts[rows].sum() > counts.sum() / 2:
            theirs = outputs[rows], weights_at(weights, rows)
            ordinary = rows, Criterion(self.terms, self.goal(*theirs), *theirs)
        return Baseline(
            self.terms,
            self.goal(outputs, weights),
            table.matrix,
            outputs,
            weights,
            sample=sample,
            ordinary=ordinary,
        )

    def evaluator(self, table: Table) -> Evaluator:
        function, kind = self.source.function(self.response, self.schema), self.source.kind
        twin = function if kind == "twin" else None
        build_twin = partial(self.source.build_twin, self.response, self.schema)
        return Evaluator(
            self.response,
            table,
            self.valid,
            twin,
            function,
            kind == "autograd",
            self.source.forest,
            build_function=build_twin if kind in ("twin", "slopes") else None,
        )
