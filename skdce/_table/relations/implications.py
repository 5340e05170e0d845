"""A level of one column that fixes another: no plan, so no messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..words import Wording, number
from .draft import Draft
from .family import Pairwise, Statement

_NAMED_LEVELS = 4


class Lookup(NamedTuple):
    """From a relation and a cell's value to another value."""

    keys: np.ndarray  # relation + value · i, ascending: NumPy orders complex numbers part by part
    values: np.ndarray
    starts: np.ndarray  # of each relation's entries, and their end

    def exact(self, which: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """NaN for a value that has no entry. A cell may have been through float32."""
        noise = _noise(cells)
        at = np.minimum(np.searchsorted(self.keys, which + 1j * (cells - noise)), len(self.keys) - 1)
        keys = self.keys[at]
        return np.where((keys.real == which) & (abs(keys.imag - cells) <= noise), self.values[at], np.nan)

    def next(self, which: np.ndarray, cells: np.ndarray, side: np.ndarray) -> np.ndarray:
        """The entry at the cell's value, or else the first on that `side` of it, or else the last."""
        at = np.searchsorted(self.keys, which + 1j * (cells - side * _noise(cells)))
        at -= (side < 0) & (self.keys.take(at, mode="clip") != which + 1j * cells)
        return self.values[np.clip(at, self.starts[which], self.starts[which + 1] - 1)]


@dataclass(frozen=True, eq=False)
class Implications(Pairwise):
    """Some values of a `cause` each fix an `effect`. Arrays have an entry for each such pair.

    Variable d + j is 1 where variable j is missing, and 0 elsewhere.
    """

    cause: np.ndarray
    effect: np.ndarray
    exceptions: np.ndarray
    complete: np.ndarray  # whether every value of the cause has a rule
    rules: Lookup  # by the cause's value, the effect's
    exits: Lookup  # by the effect's value, one of the cause that was seen with it
    pinned: np.ndarray  # (2d,) variables that no rule may set

    def members(self) -> Sequence[Sequence[int]]:
        pairs = np.column_stack([self.cause, self.effect]).tolist()
        return [[j for j in pair if j < self.dimension] for pair in pairs]

    def broken(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        levels, (least, most) = self._read(draft, self.cause[which], at), self._spans
        broken = (least[which] <= levels) & (levels <= most[which])  # spares most of the search
        which, at, levels = which[broken], at[broken], levels[broken]
        cause, effect = self.cause[which], self.effect[which]
        cells = self._read(draft, effect, at)
        wrong = abs(cells - self.rules.exact(which, levels)) > _noise(cells)
        at, cause, effect = at[wrong], cause[wrong], effect[wrong]
        wrong[wrong] = self._is_changed(draft, cause, at) | self._is_changed(draft, effect, at)
        broken[broken] = wrong
        return broken

    def reconcile(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> None:
        """A cause that moved sets its effect. An effect that moved takes the cause off its value."""
        cause, effect = self.cause[which], self.effect[which]
        levels, cells = self._read(draft, cause, at), self._read(draft, effect, at)
        implied, own = self.rules.exact(which, levels), cause % self.dimension
        leads = (cause == own) & (levels != draft.before(own, at))
        sets, leaves = leads & ~self.pinned[effect], ~leads & ~self.pinned[cause]
        draft.put(effect[sets], at[sets], implied[sets])

        factual = draft.factual(own, at)
        barred = abs(cells - self.rules.exact(which, factual)) > _noise(cells)
        exits = np.where(barred, self.exits.next(which, cells, np.sign(cells - implied)), factual)
        draft.put(cause[leaves], at[leaves], exits[leaves])

    def statements(self, wordings: Sequence[Wording]) -> Iterator[Statement]:
        ends = self.rules.starts
        for k, (cause, effect) in enumerate(zip(self.cause.tolist(), self.effect.tolist())):
            levels, implied = (
                part[ends[k] : ends[k + 1]] for part in (self.rules.keys.imag, self.rules.values)
            )
            members = cause % self.dimension, effect % self.dimension
            if self.complete[k] and len(levels) > _NAMED_LEVELS and effect < self.dimension:
                words = f"{wordings[cause].name} determines {wordings[effect].name}"
            else:
                words = "; ".join(
                    f"if {self._words(wordings, cause, levels[implied == value])}, "
                    f"then {self._words(wordings, effect, np.array([value]))}"
                    for value in np.unique(implied)
                )
            yield Statement(words, "implication", members, None, int(self.exceptions[k]))

    @cached_property
    def _spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most value of each cause that has a rule."""
        least, most = self.rules.keys.imag[[self.rules.starts[:-1], self.rules.starts[1:] - 1]]
        return least - _noise(least), most + _noise(most)

    def _read(self, draft: Draft, variables: np.ndarray, at: np.ndarray) -> np.ndarray:
        """NaN for a missing cell, which neither sets off a rule nor breaks one."""
        own = variables % self.dimension
        missing = draft.missing(own, at)
        return np.where(own == variables, np.where(missing, np.nan, draft.now(own, at)), missing)

    def _is_changed(self, draft: Draft, variables: np.ndarray, at: np.ndarray) -> np.ndarray:
        own = variables % self.dimension
        return (own == variables) & (draft.now(own, at) != draft.factual(own, at))

    def _words(self, wordings: Sequence[Wording], variable: int, values: np.ndarray) -> str:
        wording = wordings[variable % self.dimension]
        if variable >= self.dimension:
            return f"{wording.name} is {wording.absence if values[0] else 'known'}"
        named = values[:_NAMED_LEVELS]
        labels = (
            map(wording.label, wording.codes(named)) if wording.labels else (number(v, 12) for v in named)
        )
        more = len(values) - len(named)
        return f"{wording.name} is {' or '.join(labels)}" + f" or one of {more:,} more" * bool(more)


def _noise(cells: np.ndarray) -> np.ndarray:
    return np.minimum(1e-7 * abs(cells), 0.25)
