"""One number a row from any model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from scipy import sparse

from .._support.settings import callers_settings
from .._table.blocks import find_changed_rows
from .._table.frames import as_frame, without_tensor
from .._table.schema import Table
from .._table.stacking import stack
from .._transport.arrays import Array, lead
from .._transport.bands import UNBOUNDED
from .refusals import explain_refusal

CALL_CELLS = 2**21  # the model gets about this many cells a call
# Up to this many rows are evaluated together, as the user would: a model's last bit can depend on the batch.
_MAX_REEVALUATED_ROWS = 5_000

# How the explained number comes from the model's answer: one of its columns; the other class's score or
# probability, mirrored; a column's lead over the best of the others; or 1 where it gives the class's label.
Reading = Literal["column", "mirror", "lead", "label"]


@dataclass(frozen=True, eq=False)
class Response:
    """Which of a model's outputs is explained, and how the model is asked."""

    model: Any
    method: str | None  # None: the model is called
    reading: Reading = "column"
    column: int | None = None  # of an answer that has one for each class or output
    label: Any = None  # the class, if there is one
    cutoff: float = 0.5  # a rate counts outputs above this, unless it has a threshold of its own
    decides: bool = False  # whether the model's `predict` gives the class just there
    in_jax: bool = False  # it compiles for each new shape, so it gets rows in blocks of two sizes
    takes_matrix: bool = False  # it takes no frame
    company: Any = None  # rows added to each call, for a model that fails on a batch without variety

    @property
    def support(self) -> tuple[float, float]:
        return (0.0, 1.0) if self.method == "predict_proba" and self.reading != "lead" else UNBOUNDED

    def describe_cutoff(self) -> str:
        """What passing the cut-off means; empty if it is only a default."""
        if self.reading == "lead":
            return f"the lead of class {self.label!r} over the others"
        return f"where the model predicts {self.label!r}" if self.decides else ""

    def __call__(self, rows: Any) -> np.ndarray:
        """The (n,) outputs for rows in the user's own container."""
        return self.read(self.answer(rows))

    def raw(self, rows: Any) -> Any:
        """What the model returns for the rows and their company, under its owner's JAX settings."""
        if self.company is not None:
            rows = stack(as_frame(rows), as_frame(self.company)).native
        if self.takes_matrix:
            rows = np.asarray(rows.to_numpy(), dtype=float)
        with callers_settings():
            return (self.model if self.method is None else getattr(self.model, self.method))(rows)

    def answer(self, rows: Any) -> np.ndarray:
        """The model's (n,) or (n, k) answer."""
        if not self.in_jax:
            return self._answer(rows)
        n, take = len(rows), as_frame(rows).writer({})
        size = 256 if n <= 2048 else 4096
        blocks = np.minimum(np.arange(n + -n % size), n - 1).reshape(-1, size)
        return np.concatenate([self._answer(take(block, ())) for block in blocks])[:n]

    def _answer(self, rows: Any) -> np.ndarray:
        n, raw = len(rows), self.raw(rows)
        asked = n if self.company is None else n + len(self.company)
        raw = np.asarray(raw.toarray() if sparse.issparse(raw) else without_tensor(raw))
        if asked == 1 and raw.shape[:1] != (1,):  # a model that squeezes its output
            raw = raw[None]
        if raw.ndim == 0 or len(raw) != asked:
            raise ValueError(
                f"The model must give one output a row. For {asked} rows it gave shape {raw.shape}."
            )
        return raw[:n, 0] if raw.shape[1:] == (1,) else raw[:n]

    def read(self, answer: np.ndarray) -> np.ndarray:
        if self.reading == "label":
            return (answer == self.label).astype(float)
        try:
            return self.pick(answer.astype(float))
        except (TypeError, ValueError):
            raise TypeError(
                f"The model must return numbers, but it returned {answer.ravel()[0]!r}."
            ) from None

    def pick(self, answer: Array) -> Array:
        """The explained number from an (n,) or (n, k) answer of numbers, in any array library."""
        if self.reading == "lead":
            return lead(answer, self.column)
        chosen = answer.reshape(-1) if self.column is None else answer[:, self.column]
        return (self.method == "predict_proba") - chosen if self.reading == "mirror" else chosen

    def on_each(self, count: int, width: int, build: Callable[[np.ndarray], Any]) -> np.ndarray:
        """The outputs for `count` rows of `width` cells, which `build` makes from their numbers."""
        return finite(np.concatenate([np.empty(0), *(self(build(part)) for part in calls(count, width))]))

    def on_candidates(self, table: Table, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The outputs for the table's `rows` holding (d, m) `values`, with NaN for any that is not finite."""
        try:
            outputs = self(table.for_model(values, rows))
        except Exception as error:
            if refusal := explain_refusal(self, table, values, rows, error):
                raise refusal from error
            raise
        return finite(outputs)

    def on(self, table: Table, matrix: np.ndarray, factual_outputs: np.ndarray | None = None) -> np.ndarray:
        """The outputs for the table's rows holding the (d, n) `matrix`, all of which must be finite.

        Given `factual_outputs`, the model is not called again on the unchanged rows of a large table.
        """
        outputs, indices = np.empty(len(table)), np.arange(len(table))
        if factual_outputs is not None and len(table) > _MAX_REEVALUATED_ROWS:
            outputs[:], indices = factual_outputs, indices[find_changed_rows(table.matrix, matrix)]
        for batch in calls(len(indices), len(table.schema.names)):
            rows = indices[batch]
            outputs[rows] = self(table.copy_rows(matrix, rows))
        if len(bad := np.flatnonzero(~np.isfinite(outputs))):
            cells = zip(table.schema.variables, table.given[:, bad[0]])
            gaps = [variable.name for variable, cell in cells if np.isnan(cell)]
            raise ValueError(
                f"The model returned NaN or infinity for {len(bad)} of {len(outputs)} rows, first for row "
                f"{bad[0]}" + (f", where column {gaps[0]!r} is missing." if gaps else ".")
            )
        return outputs


def finite(outputs: np.ndarray) -> np.ndarray:
    """With NaN for any that is not."""
    return np.where(np.isfinite(outputs), outputs, np.nan)


def calls(count: int, width: int) -> list[np.ndarray]:
    """The numbers up to `count`, as many at a time as rows of `width` cells go into one call."""
    size = max(1, CALL_CELLS // width)
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]
