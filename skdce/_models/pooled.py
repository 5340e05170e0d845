"""Several models as one, whose output says how well a row does under all of them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._table.rows import Rows
from .evaluator import Evaluator

_TURN = 1e-4  # of a margin: the step that shows how much it counts


class Pool(NamedTuple):
    """How the (m, ...) margins of m models make one output. A margin above 0 is beyond the model's aim."""

    weights: np.ndarray  # (m,) with a mean of 1
    every: bool = False  # whether each model must do, and not just their mean
    two_sided: bool = False  # whether a margin above 0 is a miss too

    def __call__(self, margins: np.ndarray) -> np.ndarray:
        weights = self.weights.reshape(-1, *[1] * (margins.ndim - 1))
        mean = (weights * margins).mean(axis=0)
        if not self.every:
            return mean
        missed = np.sqrt((weights * (margins if self.two_sided else np.minimum(margins, 0)) ** 2).sum(axis=0))
        return np.copysign(missed, mean) if self.two_sided else np.maximum(margins.min(axis=0), 0) - missed


class Margins(NamedTuple):
    """From the outputs of m models for a table's rows to their margins."""

    aims: np.ndarray  # (m, n)
    scales: np.ndarray  # (m,) negative where lower outputs are wanted

    def __call__(self, outputs: np.ndarray, index: np.ndarray) -> np.ndarray:
        """For the (m, ..., k) outputs of the rows at the (k,) `index`."""
        between = [1] * (outputs.ndim - 2)
        aims = self.aims[:, index].reshape(len(outputs), *between, -1)
        return (outputs - aims) / self.scales.reshape(-1, *between, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class PooledEvaluator(Evaluator):
    """Its `forest`, if it has one, holds the trees of all the members."""

    members: tuple[Evaluator, ...]
    margins: Margins
    pool: Pool

    @property
    def has_slopes(self) -> bool:
        return self.surrogate is not None or all(member.has_slopes for member in self.members)

    @property
    def has_twin(self) -> bool:
        return all(member.has_twin for member in self.members)

    def for_rows(self, index: np.ndarray) -> Evaluator:
        if self.forest is not None:
            return super().for_rows(index)
        return replace(self, members=tuple(member.for_rows(index) for member in self.members))

    def without_twin(self) -> Evaluator:
        return replace(self, twin=None, members=tuple(member.without_twin() for member in self.members))

    def answers(self, matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
        if self.twin is not None:
            return super().answers(matrix, index)
        return self.pool(self._margins(matrix, index))

    def verify_outputs(
        self, values: np.ndarray, columns: np.ndarray, row_indices: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Return the predicted `outputs`: each real model scores the moves when they are combined."""
        return outputs[columns]

    def slopes(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        if self.surrogate:
            return super().slopes(rows, values)
        margins = self._margins(rows.box.as_given(values), rows.index)[:, None]
        turns = _TURN * np.eye(len(self.members))[:, :, None]
        shares = (self.pool(margins + turns) - self.pool(margins - turns)) / (2 * _TURN)
        parts = zip(self.members, shares / self.margins.scales[:, None])
        return sum((member.slopes(rows, values) * share for member, share in parts), np.zeros(()))

    def read(self, answer: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self.pool(self.margins(answer.T.reshape(len(self.members), -1, len(index)), index)).ravel()

    def _margins(self, matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self.margins(np.array([member.answers(matrix, index) for member in self.members]), index)
