"""Find how a model can be asked, and check that it answers for each row alone and alike each time."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import jax
import numpy as np

from .._table.frames import ArrayFrame
from .._table.schema import Table
from .response import Response

_MOST_LEVELS = 200
_NOISE = 1e-3  # of the outputs' spread: what summing in another order may change
_TIPPED = 0.05  # the share of rows that this may tip over a step, such as a tie between neighbours


def askable(response: Response, table: Table) -> Response:
    """The response, set up so that the model takes any batch of the table's rows, even a single one."""
    for way in _ways(response, table):
        with suppress(Exception):  # a model may raise anything
            raw = way.raw(table.rows(np.arange(1)))
            return replace(way, in_jax=isinstance(raw, jax.Array))
    return response  # it will raise its own error for the table


def _ways(response: Response, table: Table) -> Iterator[Response]:
    yield response
    yield replace(response, company=table.rows(_varied_rows(table)))
    if response.method is None and not isinstance(table.frame, ArrayFrame):  # such as a Flax module
        yield replace(response, takes_matrix=True)


def _varied_rows(table: Table) -> np.ndarray:
    """A few rows in which no number is constant and no level is absent, unless it is in the table."""
    rows = [0]
    for variable, cells in zip(table.schema.variables, table.given):
        if variable.levels:
            rows += np.unique(cells, return_index=True)[1][:_MOST_LEVELS].tolist()
        elif not (abs(cells[rows] - cells[0]) > 0).any():
            rows.append(int((cells != cells[0]).argmax()))
    return np.unique(rows)


def check_repeatable(
    response: Response, table: Table, rows: np.ndarray, some: np.ndarray, outputs: np.ndarray
) -> None:
    """The table's `outputs` must agree with `some` that the model gave for just these rows."""
    spread = np.subtract(*np.quantile(outputs, [0.95, 0.05]))

    def differ(first: np.ndarray, second: np.ndarray) -> bool:
        same = np.isclose(first, second, rtol=_NOISE / 100, atol=_NOISE * spread)
        return bool(same.mean() < 1 - _TIPPED)

    if not differ(outputs[rows], some):
        return
    if differ(some, response(table.rows(rows))):
        raise ValueError(
            "The model answers differently each time that it is asked about the same rows. Switch off "
            "dropout or other noise (`model.eval()` in PyTorch), or fix its seed."
        )
    raise ValueError(
        "The model's answer for a row depends on the other rows of the call, as it does if the model scales "
        "or ranks them together. It must answer for each row alone."
    )
