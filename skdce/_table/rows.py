"""Rows of a table, as the solver holds them."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._transport.arrays import Array, namespace
from .cost import Cost
from .schema import Table
from .space import Box
from .weights import Weights

KEYS = 2**20  # few enough that a cell's last bits do not change its row's key
UNBOUNDED = 1e15  # a displacement that can be squared in float32
_TURNS = (100, 200)  # of a key around [0, 1), for a standard deviation in one cell
_OUTWARDS = 1 + 1e-6  # more than float32's rounding, so that a cell can reach its bound exactly


class Rows(NamedTuple):
    """What stays fixed about n rows. Compiled code gets them without `box` and `index`."""

    box: Box
    positions: Array  # (d, n) float32: the factual values in the units of `Cost`
    lower: Array  # (d, n) float32 bounds on the displacements, rounded outwards
    upper: Array
    missing: Array  # (d, n)
    outputs: Array  # factual
    weight: Array  # 1 where the goal has no weights
    key: Array  # in [0, 1), a hash of the content: it breaks ties and seeds the row's random numbers
    index: np.ndarray  # type: ignore[assignment]  # positions in the table

    @classmethod
    def from_table(
        cls,
        table: Table,
        outputs: np.ndarray,
        weights: Weights,
        index: np.ndarray,
        cost: Cost,
        hashing: np.ndarray,
    ) -> Self:
        """The table's rows at `index`. `hashing` is from `hash_weights`."""
        box, scale = table.box(index), _OUTWARDS / cost.unit
        offsets = box.origin - cost.centre
        positions, lower, upper = (
            np.clip(cells, low, high, out=cells).astype(np.float32)
            for cells, low, high in (
                (offsets / cost.unit, -UNBOUNDED, UNBOUNDED),
                ((box.low - box.origin) * scale, -UNBOUNDED, 0),
                ((box.high - box.origin) * scale, 0, UNBOUNDED),
            )
        )
        weight = np.ones(len(index)) if weights is None else weights[index]
        key = _hash_offsets(offsets, hashing)
        return cls(box, positions, lower, upper, box.missing, outputs[index], weight, key, index)

    @classmethod
    def from_outputs(cls, outputs: np.ndarray, weights: Weights) -> Self:
        """All rows of a table without their cells, and with keys of 0. That is enough for their losses."""
        no_cells: list[Any] = [None] * 5
        weight = np.ones(len(outputs)) if weights is None else weights
        return cls._make([*no_cells, outputs, weight, np.zeros(len(outputs)), np.arange(len(outputs))])

    def affordable(self, price: Array) -> Array:
        """What each row may spend at this price for a unit of weight. One with no weight may not move."""
        has_weight = self.weight > 0
        return namespace(has_weight).where(has_weight, price * (self.weight + ~has_weight), -1.0)


def row_keys(table: Table, matrix: np.ndarray, hashing: np.ndarray) -> np.ndarray:
    """As in Rows, for a (d, n) matrix. A missing cell counts as one at the centre."""
    return _hash_offsets(np.nan_to_num(matrix - table.schema.ranges.centre, copy=False), hashing)


def _hash_offsets(offsets: np.ndarray, hashing: np.ndarray) -> np.ndarray:
    turns = np.floor(sum(map(np.multiply, offsets, hashing)) * KEYS) / KEYS
    return turns - np.floor(turns)


def hash_weights(rng: np.random.Generator, table: Table) -> np.ndarray:
    """(d, 1) weights under which rows that differ get unrelated keys. Identifiers do not count."""
    schema = table.schema
    ordered, unordered = schema.mask("number", "ordered")[:, None], schema.mask("nominal", "onehot")[:, None]
    return (
        rng.uniform(*_TURNS, ordered.shape)
        * (ordered | unordered)
        / np.where(ordered, schema.ranges.spread, 1)
    )
