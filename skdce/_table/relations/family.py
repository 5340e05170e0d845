"""The interface of each kind of relation."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..words import Wording
from .draft import Cells, Draft


class Statement(NamedTuple):
    """A relation for a reader."""

    words: str
    kind: str
    variables: tuple[int, ...]
    follower: int | None  # the variable that is always recomputed, if there is one
    exceptions: int  # fitted rows that break it


class Lists(NamedTuple):
    """Lists of whole numbers, end to end."""

    starts: np.ndarray  # one more than there are lists
    items: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, items: np.ndarray, count: int) -> "Lists":
        """List k holds the items whose key is k."""
        starts = np.append(0, np.cumsum(np.bincount(keys, minlength=count)))
        return cls(starts, items[np.argsort(keys, kind="stable")])

    def expand(self, keys: np.ndarray, tags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The items of each key's list, each beside that key's tag."""
        first = self.starts[keys]
        sizes = self.starts[keys + 1] - first
        places = np.arange(sizes.sum()) + np.repeat(first - np.cumsum(sizes) + sizes, sizes)
        return self.items[places], np.repeat(tags, sizes)


@dataclass(frozen=True, eq=False)
class Family:
    """All the relations of one kind among `dimension` variables.

    Methods take pairs: relation `which[i]` in candidate `at[i]`.
    """

    dimension: int

    def __len__(self) -> int:
        return len(self.members())

    def members(self) -> Sequence[Sequence[int]]:
        """The variables of each relation."""
        raise NotImplementedError

    def triggers(self) -> Sequence[Sequence[int]]:
        """The variables whose change has each relation looked at."""
        return self.members()

    def broken(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Where a relation is further from holding than in the factual row."""
        raise NotImplementedError

    def mend(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        """Move the cells that should follow, and say where that was not enough."""
        raise NotImplementedError

    def statements(self, wordings: Sequence[Wording]) -> Iterator[Statement]:
        raise NotImplementedError

    def settle(self, draft: Draft, changed: Cells, mending: bool) -> None:
        """Mend the relations of the changed cells. One that stays broken gets its cells back."""
        which, at = self._watchers.expand(*changed)
        if len(which) and (lost := (self.mend if mending else self.broken)(draft, which, at)).any():
            draft.undo(*self._members.expand(which[lost], at[lost]))

    @cached_property
    def _members(self) -> Lists:
        return Lists.of(*_flattened(self.members()), len(self))

    @cached_property
    def _watchers(self) -> Lists:
        return Lists.of(*_flattened(self.triggers())[::-1], self.dimension)


class Pairwise(Family):
    """Relations between two variables, which ask for nothing while they hold."""

    def reconcile(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> None:
        """Move one cell of each broken pair, or both."""
        raise NotImplementedError

    def mend(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        lost = self.broken(draft, which, at)
        if lost.any():
            which, at = which[lost], at[lost]
            self.reconcile(draft, which, at)
            lost[lost] = self.broken(draft, which, at)
        return lost


def _flattened(lists: Sequence[Sequence[int]]) -> tuple[np.ndarray, np.ndarray]:
    keys = np.repeat(np.arange(len(lists)), [len(items) for items in lists])
    return keys, np.concatenate(lists).astype(np.intp)
