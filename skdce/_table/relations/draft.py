"""Candidate rows while their relations are being mended."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..space import Box, Space, next_allowed, snap


class Cells(NamedTuple):
    """Cells of a (d, m) matrix of candidates, as an index into it."""

    variables: np.ndarray
    candidates: np.ndarray


class Draft:
    """(d, m) `values`, changed in place. Candidate i is for row `owners[i]` of the `box`.

    `previous` has a valid version of each row, from which the candidates were made. `write` turns
    (d, k) values for k of the box's rows into the user's container.
    """

    def __init__(
        self,
        space: Space,
        box: Box,
        previous: np.ndarray,
        values: np.ndarray,
        owners: np.ndarray,
        write: Callable[[np.ndarray, np.ndarray], Any],
    ) -> None:
        self.space, self.box, self.values, self.owners, self.write = space, box, values, owners, write
        self._previous = previous
        self._written: list[Cells] = []

    def now(self, variables: Any, candidates: np.ndarray) -> np.ndarray:
        return self.values[variables, candidates]

    def before(self, variables: Any, candidates: np.ndarray) -> np.ndarray:
        return self._previous[variables, self.owners[candidates]]

    def factual(self, variables: Any, candidates: np.ndarray) -> np.ndarray:
        return self.box.origin[variables, self.owners[candidates]]

    def missing(self, variables: Any, candidates: np.ndarray) -> np.ndarray:
        return self.box.missing[variables, self.owners[candidates]]

    def put(self, variables: np.ndarray, candidates: np.ndarray, wanted: np.ndarray, side: int = 0) -> None:
        """Give cells the valid values nearest to those `wanted`, or the first on one `side` of them."""
        if not len(candidates):
            return
        space, wanted = self.space.of(variables), wanted[:, None]
        box = Box(*(part[variables, self.owners[candidates], None] for part in self.box))
        wanted = np.minimum(np.maximum(wanted, box.low), box.high) if side else wanted
        valid = snap(space, box, wanted)
        if (short := side * (valid - wanted) < 0).any():
            valid = np.where(short, snap(space, box, np.nan_to_num(next_allowed(space, wanted, side))), valid)
        self._set(variables, candidates, valid[:, 0])

    def undo(self, variables: np.ndarray, candidates: np.ndarray) -> None:
        self._set(variables, candidates, self.before(variables, candidates))

    def take_written(self) -> Cells:
        """The cells that changed since the last call, each once."""
        variables, candidates = np.hstack([np.empty((2, 0), dtype=np.intp), *self._written])
        self._written, width = [], max(self.values.shape[1], 1)
        places = np.sort(np.append(variables * width + candidates, -1))  # np.unique would hash them too
        return Cells(*np.divmod(places[1:][places[1:] != places[:-1]], width))

    def _set(self, variables: np.ndarray, candidates: np.ndarray, values: np.ndarray) -> None:
        new = values != self.values[variables, candidates]
        self._written.append(Cells(variables[new], candidates[new]))
        self.values[self._written[-1]] = values[new]
