"""The fitted description of a table, and a table read through it."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from .blocks import find_changed_cells, split_rows
from .domains import Domain
from .frames import ArrayFrame, Coding, Frame, Patch
from .prices import Prices
from .ranges import Range
from .relations.draft import Cells, Draft
from .relations.equations import Equations
from .relations.following import Relations
from .space import Box, Space, box_for, build_space, capacity
from .variables import Variable, read_variables
from .wild import wild_mask


@dataclass(frozen=True)
class Schema:
    names: tuple[Hashable, ...]
    variables: tuple[Variable, ...]
    domains: tuple[Domain, ...]
    ranges: Range
    relations: Relations
    max_changes: int | None
    prices: Prices | None = None

    def mask(self, *kinds: str) -> np.ndarray:
        """Which (d,) variables are of one of these kinds."""
        return np.array([variable.kind in kinds for variable in self.variables])

    @cached_property
    def followers(self) -> np.ndarray:
        """Which (d,) variables are recomputed from others, and so never move on their own."""
        return self.relations.equations.followers

    @cached_property
    def movable(self) -> np.ndarray:
        """Which (d, 1) variables may move on their own."""
        free = ~(self.ranges.frozen | self.followers[:, None])
        return free if self.prices is None else free & self.prices.priced

    @cached_property
    def implied(self) -> np.ndarray:
        """Which (d,) variables have no price, and change only where an implication asks for that."""
        return ~(self.movable | self.ranges.frozen)[:, 0] & ~self.followers

    def wild(self, matrix: np.ndarray) -> np.ndarray:
        """Which cells of a (d, m) matrix of fitted rows are wild."""
        found = np.zeros(matrix.shape, dtype=bool)
        for flags, cells, domain in zip(found, matrix, self.domains):
            if domain.wild:
                flags[:] = domain.outside(cells)
        return found

    def only(self, kept: np.ndarray) -> "Schema":
        """The schema of the (d,) `kept` variables, without relations."""
        which = np.flatnonzero(kept)
        return replace(
            self,
            variables=tuple(self.variables[j] for j in which),
            domains=tuple(self.domains[j] for j in which),
            ranges=Range(*(field[which] for field in self.ranges)),
            relations=Relations(Equations(len(which), ())),
            prices=self.prices and self.prices.only(which),
        )

    def read(self, frame: Frame) -> "Table":
        return Table(self, frame, read_variables(frame, self.variables))


class Table:
    """A user's table with its (d, n) `matrix`, in which special codes are NaN. `given` still has them."""

    def __init__(self, schema: Schema, frame: Frame, given: np.ndarray) -> None:
        self.schema, self.frame, self.given = schema, frame, given
        self._types = [frame.number_type(position) for position in range(len(schema.names))]
        self._held = [np.dtype(float) if v.levels else self._types[v.positions[0]] for v in schema.variables]
        self._domains = [domain.held_as(dtype) for domain, dtype in zip(schema.domains, self._held)]
        self.matrix = given.copy() if any(domain.codes for domain in self._domains) else given
        for cells, domain in zip(self.matrix, self._domains):
            if domain.codes:
                cells[np.isin(cells, domain.codes)] = np.nan
        self._write = frame.writer(
            {
                v.positions[0]: Coding(v.levels, v.categories or v.levels)
                for v in schema.variables
                if v.kind in ("ordered", "nominal")
            }
        )
        self._is_matrix = (
            isinstance(frame, ArrayFrame)
            and frame.native.dtype == np.float64
            and schema.mask("number").sum() == len(schema.names)
        )

    def __len__(self) -> int:
        return self.matrix.shape[1]

    def write(self, values: np.ndarray, rows: np.ndarray | None = None) -> Any:
        """The given rows (all by default) in the user's own container, holding (d, m) `values`.

        A cell is copied, bit for bit, where its value is NaN or the factual one, or it is missing.
        """
        if self._is_matrix:
            return self._write_matrix(values, rows)
        factual = self.matrix if rows is None else (cells.take(rows) for cells in self.matrix)
        changed = map(find_changed_cells, factual, values)
        return self._write(np.arange(len(self)) if rows is None else rows, self._patches(values, changed))

    def _write_matrix(self, values: np.ndarray, rows: np.ndarray | None) -> np.ndarray:
        """`write` for a float64 array of numbers, whose cells `given` holds bit for bit."""
        result = np.empty(values.shape[::-1])
        for block in split_rows(*result.shape):
            given = self.given[:, block] if rows is None else self.given.take(rows[block], axis=1)
            factual = given
            if self.matrix is not self.given:
                factual = self.matrix[:, block] if rows is None else self.matrix.take(rows[block], axis=1)
            result[block] = np.where(find_changed_cells(factual, values[:, block]), values[:, block], given).T
        return result

    def rows(self, rows: np.ndarray) -> Any:
        """A copy of these factual rows, in the user's own container."""
        return self._write(rows, ())

    def copy_rows(self, matrix: np.ndarray, rows: np.ndarray) -> Any:
        """Return the ascending, distinct `rows` of a (d, n) `matrix`, in the user's own container."""
        if matrix is self.matrix:
            return self.rows(rows)
        is_contiguous = rows[-1] - rows[0] == len(rows) - 1
        return self.write(
            matrix[:, rows[0] : rows[-1] + 1] if is_contiguous else matrix.take(rows, axis=1), rows
        )

    def filled(self, values: np.ndarray) -> Any:
        """Copies of the first row that hold the (d, m) `values`, in its missing cells too."""
        rows = np.zeros(values.shape[1], dtype=np.intp)
        return self._write(rows, self._patches(values, np.ones(values.shape, dtype=bool)))

    def held(self, values: np.ndarray, *, up: bool = False) -> np.ndarray:
        """The nearest (d, m) values that the columns' dtypes can hold, or the next ones `up`."""
        held = np.empty_like(values)
        for row, cells, dtype in zip(held, values, self._held):
            cells = np.clip(cells, *capacity(dtype))
            row[:] = near = (cells if dtype.kind == "f" else np.rint(cells)).astype(dtype)
            if up:
                row[:] = np.where(
                    row >= cells, row, np.nextafter(near, np.inf) if dtype.kind == "f" else row + 1
                )
        return held

    def resolution(self, variables: np.ndarray, values: np.ndarray) -> np.ndarray:
        """How far apart the numbers are that these variables' dtypes can hold, around these values."""
        relative = np.array([np.finfo(dtype.name).eps if dtype.kind == "f" else 0.0 for dtype in self._held])[
            variables
        ]
        return np.where(
            relative > 0, relative * 2.0 ** np.floor(np.log2(abs(values) + np.finfo(float).tiny)), 1.0
        )

    def for_model(self, values: np.ndarray, rows: np.ndarray) -> Any:
        """As `write`, but a plain float array may share memory with `values`."""
        return self.as_given(values, rows).T if self._is_matrix else self.write(values, rows)

    def as_given(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The (d, m) `values` of these rows, with their special codes back in place of NaN."""
        if self.matrix is self.given:
            return values
        return np.where(np.isnan(values), self.given.take(rows, axis=1), values)

    def box(self, rows: np.ndarray) -> Box:
        matrix = self.matrix.take(rows, axis=1)
        return box_for(self.space, matrix, self.as_given(matrix, rows))

    def follow(
        self,
        box: Box,
        rows: np.ndarray,
        previous: np.ndarray,
        values: np.ndarray,
        owners: np.ndarray,
        changed: Cells,
    ) -> Cells:
        """Make the (d, m) candidates `values` keep the relations, in place, and return the cells written.

        Candidate i was made from the valid `previous[:, owners[i]]`, in the `box` of the table's `rows`,
        by the `changed` cells. It goes back to that if the cells that follow take it over `max_changes`.
        """
        # Implied cells start afresh, or one could stay changed for nothing once its cause is undone.
        if (implied := self.schema.implied).any():
            previous, values[implied] = box.origin, box.origin[implied][:, owners]
            changed = Cells(*np.nonzero(values != previous[:, owners]))
        draft = Draft(
            self.space, box, previous, values, owners, lambda cells, at: self.write(cells, rows[at])
        )
        written = self.schema.relations.follow(draft, changed)
        if self.schema.max_changes is not None:
            counts = (self.space.cells * (values != box.origin[:, owners])).sum(axis=0)
            over = np.flatnonzero(counts > self.schema.max_changes)
            values[:, over] = previous[:, owners[over]]
        return written

    def with_relations(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The (d, m) `values` of these rows, each changed from its factual row, with its relations kept."""
        if not self.schema.relations:
            return values
        distinct, owners = np.unique(rows, return_inverse=True)
        box, missing = self.box(distinct), np.isnan(values)
        mended = np.where(missing, self.space.centre, values)
        self.follow(
            box, distinct, box.origin, mended, owners, Cells(*np.nonzero(mended != box.origin[:, owners]))
        )
        return np.where(missing, np.nan, mended)

    def pulled_back(
        self, weights: np.ndarray, values: np.ndarray, rows: np.ndarray, power: int = 1
    ) -> np.ndarray:
        """(d, m) weights on the cells of these rows, with each follower's added to its sources' by slope."""
        grain = np.where(self.schema.mask("number")[:, None], self.space.grain, np.nan)
        equations = self.schema.relations.equations
        return equations.pulled_back(weights, values, grain, lambda cells: self.write(cells, rows), power)

    def _patches(self, values: np.ndarray, masks: Iterable[np.ndarray]) -> Iterator[Patch]:
        for variable, new, changed in zip(self.schema.variables, values, masks):
            if not changed.any():
                continue
            moved = new[changed]
            if variable.kind != "onehot":
                (j,) = variable.positions
                yield j, changed, moved.astype(np.intp if variable.levels else self._types[j])
            for j, (off, on) in zip(variable.positions, variable.switches):
                code = variable.levels.index(j) if j in variable.levels else -1
                yield j, changed, np.where(moved == code, on, off).astype(self._types[j])

    @cached_property
    def space(self) -> Space:
        schema = self.schema
        cells = 1.0 + schema.mask("onehot")[:, None]
        counted = schema.relations.equations.passed_to_sources(cells)
        return build_space(
            schema.ranges,
            self._domains,
            self._held,
            cells,
            counted,
            schema.max_changes,
            schema.prices and schema.prices.changes,
        )

    def outlying(self, outputs: np.ndarray) -> dict[int, np.ndarray]:
        """By variable, the rows whose output is wild, and whose cell is too or is a special code."""
        rows, found = np.flatnonzero(wild_mask(outputs)), {}
        for j in np.flatnonzero(self.schema.mask("number")).tolist() if len(rows) else ():
            cells, domain = self.matrix[j, rows], self._domains[j]
            odd = np.isnan(cells) & ~np.isnan(self.given[j, rows])
            if domain.outside(cells).any():
                odd |= wild_mask(self.matrix[j])[rows]
            if odd.any():
                found[j] = rows[odd]
        return found
