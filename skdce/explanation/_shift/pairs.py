"""The rows of the earlier table beside their counterparts."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..._models.response import Response
from ..._table.describing import wordings
from ..._table.geometry import Geometry
from ..._table.schema import Table
from ..._table.stacking import take_cells
from ..._table.words import Wording
from .._core.pairs import Pairs
from .._core.tables import by_column


@dataclass(frozen=True, eq=False)
class BorrowedPairs(Pairs):
    """Counterparts made of real cells, so any dtype, a new level or a missing cell needs no writing."""

    both: Table  # the rows of `table`, then those of the later table
    sources: np.ndarray  # (columns, n): the row of `both` that each cell comes from
    owner: np.ndarray  # (columns,): the variable of each, or -1

    @classmethod
    def of(
        cls,
        table: Table,
        both: Table,
        sources: np.ndarray,
        outputs: np.ndarray,
        response: Response,
        geometry: Geometry,
        seed: int,
    ) -> Self:
        """From the (d, n) `sources` of the variables. The model is asked about the counterparts."""
        after = np.take_along_axis(both.matrix, sources, axis=1)
        plain = Pairs(table, after, outputs, outputs, response, geometry, seed)
        owner, own = np.array(by_column(plain, range(len(after)), -1)), np.arange(len(table))
        cells = np.vstack([np.where(plain.changed, sources, own), own])[owner]
        pairs = cls(table, after, outputs, outputs, response, geometry, seed, both, cells, owner)
        answers = response.on_each(
            len(table), plain.width, lambda rows: take_cells(both.frame, cells[:, rows], rows)
        )
        # A row whose counterpart the model cannot answer for keeps its output; the residual shows the loss.
        return replace(pairs, outputs_after=np.where(np.isnan(answers), outputs, answers))

    @cached_property
    def wordings(self) -> list[Wording]:
        return wordings(self.both.schema, self.both)

    def blend(self, switched: np.ndarray, rows: np.ndarray) -> Any:
        picks = np.where(switched[self.owner], self.sources.take(rows, axis=1), rows)
        return take_cells(self.both.frame, picks, rows)

    def counterparts(self) -> Any:
        return take_cells(self.both.frame, self.sources, np.arange(len(self)))
