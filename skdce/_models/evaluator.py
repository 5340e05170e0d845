"""The outputs and slopes of candidate rows, from the model or from its exact twin."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._table.relations.draft import Cells
from .._table.rows import Rows
from .._table.schema import Table
from .._table.validity import allowed
from .._transport.arrays import Array
from .compiled import CompiledModel
from .response import Response, calls, finite
from .source import autograd_slopes

if TYPE_CHECKING:  # numba is loaded only for trees
    from .trees.forest import Forest, TreeModel

_TWIN_ERROR = 1e-5  # of the outputs' scale: what a model that computes in float32 needs


class Varied(NamedTuple):
    """Rows with one cell changed. Arrays are (p, n), for p variables."""

    outputs: np.ndarray  # NaN where there is none
    followers: list[tuple[np.ndarray, ...]]  # of other cells that changed: probes, rows, variables, values


@dataclass(frozen=True, eq=False)
class Evaluator:
    """For rows of `table`. An output is NaN if it is unwanted or not finite, or `valid` refuses."""

    response: Response
    table: Table
    valid: Callable[[Any], Any] | None = None
    twin: "CompiledModel | TreeModel | None" = None  # answers in the model's place
    surrogate: CompiledModel | None = None  # a source of slopes
    autograd: bool = False  # the model gives its own slopes
    forest: "Forest | None" = None  # the model's trees,
    trees: "TreeModel | None" = None  # and those for the rows at hand
    build_function: Callable[[int, type], Any] | None = None  # the model in JAX, for a block size and a dtype

    def for_rows(self, index: np.ndarray) -> "Evaluator":
        """For the table's rows at `index` alone, which trees have to be prepared for."""
        if self.forest is None:
            return self
        trees = self.forest.for_rows(self.read, self.table, index)
        return replace(self, twin=trees, trees=trees)

    @property
    def has_slopes(self) -> bool:
        return self.surrogate is not None or self.autograd

    @property
    def has_twin(self) -> bool:
        return self.twin is not None or self.forest is not None

    def without_twin(self) -> "Evaluator":
        return replace(self, twin=None)

    def read(self, answer: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The outputs from the forest's answer, for the rows at `index` once or several times over."""
        return self.response.pick(answer)

    def answers(self, matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The outputs of the rows at `index`, holding the (d, n) matrix with their special codes."""
        if self.twin is None:
            return self.response.on_candidates(self.table, matrix, index)
        return finite(self.twin.outputs(matrix, index))

    def agrees(self, matrix: np.ndarray, index: np.ndarray, outputs: np.ndarray, scale: float) -> np.ndarray:
        """For the rows at `index` holding the matrix, whether the twin gives these outputs of this scale."""
        if not self.has_twin:
            return np.ones(len(outputs), dtype=bool)
        return abs(self.answers(matrix, index) - outputs) <= _TWIN_ERROR * scale

    def verify_outputs(
        self, values: np.ndarray, columns: np.ndarray, row_indices: np.ndarray, outputs: np.ndarray
    ) -> np.ndarray:
        """Return the real model's outputs for `columns` of `values`, which holds the rows `row_indices`."""
        rows = row_indices[columns]
        return self.response.on_each(
            len(rows),
            len(values),
            lambda part: self.table.write(values.take(columns[part], axis=1), rows[part]),
        )

    def follow(self, rows: Rows, previous: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The (d, n) `values`, which were made from the valid `previous` rows, with their relations kept."""
        if not self.table.schema.relations:
            return values
        values, n = values.copy(), values.shape[1]
        changed = Cells(*np.divmod(np.flatnonzero(values != previous), n))
        self.table.follow(rows.box, rows.index, previous, values, np.arange(n), changed)
        return values

    def outputs(self, rows: Rows, values: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """The (..., n) outputs of (..., d, n) candidates."""
        if (
            isinstance(self.twin, CompiledModel)
            and self.valid is None
            and values.ndim == 2
            and 2 * wanted.sum() > wanted.size
        ):
            # Picking the wanted rows out would cost more than a twin takes for the others.
            return np.where(wanted, self.answers(rows.box.as_given(values), rows.index), np.nan)
        answers, stacked = np.full(wanted.shape, np.nan), values.reshape(-1, *values.shape[-2:])
        for which, row in self._in_calls(wanted.reshape(len(stacked), -1)):
            answers.reshape(len(stacked), -1)[which, row] = self._ask(
                rows, stacked[which, :, row], row, self.valid
            )
        return answers

    def vary(
        self,
        rows: Rows,
        base: np.ndarray,
        which: np.ndarray,
        values: np.ndarray,
        wanted: np.ndarray,
        *,
        valid: bool,
    ) -> Varied:
        """The (d, n) `base` with each of the variables `which` in turn set to its (p, n) `values`.

        Other cells follow as the relations ask. The user's rule filters the rows only if `valid`.
        """
        varied, by_row = Varied(np.full(wanted.shape, np.nan), []), np.ascontiguousarray(base.T)
        for probe, row in self._in_calls(wanted):
            block, changed = by_row.take(row, axis=0), Cells(which[probe], np.arange(len(row)))
            block.T[changed] = values[probe, row]
            if self.table.schema.relations:
                written = self.table.follow(rows.box, rows.index, base, block.T, row, changed)
                variable, at = np.divmod(
                    np.unique(written.variables * len(row) + written.candidates), len(row)
                )
                varied.followers.append((probe[at], row[at], variable, block[at, variable]))
                moved = block.T[changed] != base[which[probe], row]
                probe, row, block = probe[moved], row[moved], block[moved]
            varied.outputs[probe, row] = self._ask(rows, block, row, self.valid if valid else None)
        return varied

    def slopes(self, rows: Rows, values: np.ndarray) -> np.ndarray:
        """The (d, n) slopes, with those of recomputed cells passed on to their sources."""
        given, surrogate = rows.box.as_given(values), self.surrogate
        slopes: Array = (
            surrogate.slopes(given)
            if surrogate
            else autograd_slopes(self.response, self.table, given, rows.index)
        )
        slopes = np.where(rows.box.missing, 0.0, slopes) if rows.box.missing.any() else slopes
        return self.table.pulled_back(slopes, values, rows.index)

    def _in_calls(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The places of the wanted (c, n) candidates, as many at a time as go into one call."""
        # A row's candidates stay together, since they take like branches in a tree.
        row, which = np.divmod(np.flatnonzero(wanted.T), len(wanted))
        return ((which[part], row[part]) for part in calls(len(row), len(self.table.schema.names)))

    def _ask(
        self, rows: Rows, block: np.ndarray, row: np.ndarray, valid: Callable[[Any], Any] | None
    ) -> np.ndarray:
        """The outputs of the (m, d) candidates for these rows."""
        answers, fine, index = np.full(len(row), np.nan), np.ones(len(row), dtype=bool), rows.index[row]
        if rows.box.missing.any():
            block = np.where(rows.box.missing.T[row], rows.box.given.T[row], block)
        if valid is not None and len(row):
            fine = allowed(valid, self.table.write(block.T, index))
            block, index = block[fine], index[fine]
        if len(index):
            answers[fine] = self.answers(block.T, index)
        return answers
