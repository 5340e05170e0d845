"""An ensemble restated on the table's variables: each node asks which bin one of them is in.

Bins are numbered across all variables. A cell that is missing, a special code or an unseen level has none.
It never moves, so the way that it takes at each node is looked up once, from the real features of its row.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, Self

import numpy as np

from ..._support.quiet import quiet
from ..._support.settings import callers_settings
from ..._table.schema import Table
from ..response import calls
from . import walking
from .ensemble import LEAF, Encoder, Ensemble, Link, Nodes, UnreadableError, features
from .scanning import Axis, scan
from .walking import END, NODE, Trees

_MOST_FIXED_TESTS = 2_000  # on a feature that no variable gives, such as a date's: each row needs them all
_ENDLESS = 1e38  # a threshold beyond this only parts the missing cells from the others
_ENCODING = Lock()  # the user's steps may not be safe to call from several threads

Read = Callable[[np.ndarray, np.ndarray], np.ndarray]  # as Evaluator.read


class Tests(NamedTuple):
    """The distinct questions that nodes ask of some features."""

    feature: np.ndarray  # a position among those features
    threshold: np.ndarray
    missing_first: np.ndarray
    listed: dict[int, frozenset[int]]

    def second(self, values: np.ndarray) -> np.ndarray:
        """Whether each test sends each of m rows to the second child, for their (features, m) values."""
        asked = values[self.feature]
        second = asked > self.threshold[:, None]
        for test, listed in self.listed.items():
            second[test] = ~np.isin(asked[test], list(listed))
        return np.where(np.isnan(asked), ~self.missing_first[:, None], second)

    def only(self, which: np.ndarray) -> "Tests":
        listed = (
            {at: self.listed[test] for at, test in enumerate(which.tolist()) if test in self.listed}
            if self.listed
            else {}
        )
        return Tests(self.feature[which], self.threshold[which], self.missing_first[which], listed)


class Slot(NamedTuple):
    """A variable, or after those a feature that comes from none."""

    features: np.ndarray  # positions among the used ones
    tests: Tests
    swapped: np.ndarray  # marks the tests whose nodes have their children in the other order


@dataclass(frozen=True, eq=False)
class Forest:
    trees: Trees
    edges: np.ndarray  # where each bin begins, or its level's code. A spare one follows each variable's
    first: np.ndarray  # (d + 1,) each variable's first bin
    places: list[np.ndarray | None]  # for a variable of levels, the bin of each
    slots: list[Slot]
    encoders: tuple[Encoder, ...]
    used: np.ndarray  # the features that any node tests
    link: Link

    @classmethod
    def of(cls, ensemble: Ensemble, table: Table) -> Self:
        splits = np.flatnonzero(ensemble.nodes.feature != LEAF)
        if not len(splits):
            raise UnreadableError("No tree has a split.")
        used, tests, test_of = _distinct(ensemble.nodes, splits)
        spans = np.split(
            np.arange(len(tests.feature)), np.searchsorted(tests.feature, np.arange(1, len(used)))
        )
        thresholds = [
            np.unique(own[abs(own) < _ENDLESS]) for own in (tests.threshold[span] for span in spans)
        ]
        axes = scan(table, partial(_asked, ensemble.encoders, used, table), thresholds)
        axes = [
            _by_first_feature(axis) if v.unordered else axis for axis, v in zip(axes, table.schema.variables)
        ]
        fixed = np.setdiff1d(np.arange(len(used)), np.concatenate([axis.features for axis in axes]))
        if any(len(spans[feature]) > _MOST_FIXED_TESTS for feature in fixed):
            raise UnreadableError("The trees split finely on a column that passes through.")

        first = np.cumsum([0, *(len(axis.edges) + 1 for axis in axes)])
        slots, flips, restated = _slots(table, axes, fixed, first, tests, spans)
        slot_of, numbers, cut, swapped = np.zeros((4, len(ensemble.nodes.feature)), dtype=np.int32)
        slot_of[:] = LEAF
        slot_of[splits], numbers[splits], cut[splits], swapped[splits] = restated[:, test_of]
        nodes, children = np.zeros(len(cut), NODE), ensemble.nodes.children.T * (slot_of != LEAF)
        nodes["variable"], nodes["cut"] = slot_of, cut
        nodes["first"], nodes["second"] = np.where(swapped, children[::-1], children)
        trees = Trees(
            nodes,
            numbers,
            np.array(flips, dtype=np.int32),
            np.zeros(0, dtype=bool),
            np.ascontiguousarray(ensemble.nodes.values),
            ensemble.roots.astype(np.uint32),
            ensemble.scores.astype(np.uint32),
            ensemble.base,
            ensemble.single,
        )
        places = [
            np.argsort(axis.edges) if v.levels else None for axis, v in zip(axes, table.schema.variables)
        ]
        edges = np.concatenate([np.append(axis.edges, np.inf) for axis in axes])
        return cls(trees, edges, first, places, slots, ensemble.encoders, used, ensemble.link)

    @property
    def tested(self) -> np.ndarray:
        """Which (d, 1) variables any tree depends on."""
        return np.array([[len(slot.features) > 0] for slot in self.slots[: len(self.places)]])

    def for_rows(self, read: Read, table: Table, index: np.ndarray) -> "TreeModel":
        return TreeModel.of(self, read, table, index)


@dataclass(frozen=True, eq=False)
class TreeModel:
    """A forest that answers in its model's place, for some rows of a table."""

    forest: Forest
    read: Read
    trees: Trees  # with the ways of these rows' fixed cells
    index: np.ndarray  # type: ignore[assignment]  # ascending positions in the table
    fixed: dict[int, np.ndarray]  # by slot, each row's code; 0 for a cell that has a bin

    @classmethod
    def of(cls, forest: Forest, read: Read, table: Table, index: np.ndarray) -> Self:
        index, d = np.unique(index), len(table.matrix)
        stuck = np.ones((len(forest.slots), len(index)), dtype=bool)
        stuck[:d] = np.isnan(table.matrix.take(index, axis=1))
        stuck[[not len(slot.features) for slot in forest.slots]] = False
        fixed, sides, some = {}, [forest.trees.sides], np.flatnonzero(stuck.any(axis=0))
        found = _features(
            forest.encoders, forest.used, table, len(some), lambda at: table.rows(index[some[at]])
        )
        for j in np.flatnonzero(stuck.any(axis=1)).tolist():
            slot = forest.slots[j]
            values = np.ascontiguousarray(found[np.ix_(stuck[j, some], slot.features)])
            _, examples, kind = np.unique(
                values.view(f"V{values.strides[0]}"), return_index=True, return_inverse=True
            )
            fixed[j] = np.zeros(len(index), dtype=np.int32)
            fixed[j][stuck[j]] = -1 - sum(map(len, sides)) - kind.ravel() * len(slot.swapped)
            sides.append((slot.tests.second(values[examples].T).T ^ slot.swapped).ravel())
        return cls(forest, read, forest.trees._replace(sides=np.concatenate(sides)), index, fixed)

    def bins(self, matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The (n, slots) bins of a (d, n) matrix for the table's rows at `index`."""
        forest, bins = self.forest, np.zeros((len(index), len(self.forest.slots)), dtype=np.int32)
        for j, (cells, places, start, end) in enumerate(
            zip(matrix, forest.places, forest.first, forest.first[1:])
        ):
            if places is None:
                bins[:, j] = start + np.searchsorted(forest.edges[start + 1 : end - 1], cells, side="right")
            else:
                bins[:, j] = start + places.take(np.fmax(cells, 0).astype(np.intp), mode="clip")
        at = np.searchsorted(self.index, index) if self.fixed else index
        for j, codes in self.fixed.items():
            np.copyto(bins[:, j], codes := codes.take(at), where=codes < 0)
        return bins

    def scores(self, bins: np.ndarray) -> np.ndarray:
        """The (n, k) raw ones."""
        scores = np.zeros((len(bins), len(self.trees.base) + self.trees.values.shape[1]))
        scores[:, : len(self.trees.base)] = self.trees.base
        walking.add_leaves(self.trees, bins, scores)
        return scores[:, : len(self.trees.base)]

    def link(self, scores: np.ndarray, index: np.ndarray) -> np.ndarray:
        """The (..., n) outputs for the (..., n, k) raw scores of the rows at `index`."""
        with np.errstate(over="ignore"):
            return self.read(self.forest.link(scores.reshape(-1, scores.shape[-1])), index).reshape(
                scores.shape[:-1]
            )

    def outputs(self, matrix: np.ndarray, index: np.ndarray) -> np.ndarray:
        return self.link(self.scores(self.bins(matrix, index)), index)


def _asked(encoders: tuple[Encoder, ...], used: np.ndarray, table: Table, matrix: np.ndarray) -> np.ndarray:
    with quiet(), np.errstate(all="ignore"):  # the points lie far outside the data too
        return _features(encoders, used, table, matrix.shape[1], lambda at: table.filled(matrix[:, at]))


def _features(
    encoders: tuple[Encoder, ...],
    used: np.ndarray,
    table: Table,
    count: int,
    build: Callable[[np.ndarray], Any],
) -> np.ndarray:
    """Of `count` rows, which `build` makes from their numbers."""
    width = max(len(table.schema.names), *(encoder.width for encoder in encoders))
    with _ENCODING, callers_settings():
        return np.vstack(
            [np.empty((0, len(used))), *(features(encoders, build(at), used) for at in calls(count, width))]
        )


def _distinct(nodes: Nodes, splits: np.ndarray) -> tuple[np.ndarray, Tests, np.ndarray]:
    """The features that the nodes at `splits` use, the tests in their order, and each node's test."""
    numbers: dict[frozenset[int], int] = {}
    lists = np.zeros(len(nodes.feature), dtype=int)
    lists[list(nodes.listed)] = [numbers.setdefault(own, len(numbers) + 1) for own in nodes.listed.values()]
    threshold = np.where(lists > 0, np.inf, nodes.threshold)[splits]
    keys = np.array([2 * lists[splits] + nodes.missing_first[splits], threshold, nodes.feature[splits]])
    order = np.lexsort(keys)
    new = np.append(True, (keys[:, order[1:]] != keys[:, order[:-1]]).any(axis=0))
    test_of, examples = np.empty_like(order), splits[order[new]]
    test_of[order] = np.cumsum(new) - 1
    used, feature = np.unique(nodes.feature[examples], return_inverse=True)
    listed = {test: nodes.listed[examples[test]] for test in np.flatnonzero(lists[examples]).tolist()}
    return used, Tests(feature, threshold[order[new]], nodes.missing_first[examples], listed), test_of


def _slots(
    table: Table,
    axes: list[Axis],
    fixed: np.ndarray,
    first: np.ndarray,
    tests: Tests,
    spans: list[np.ndarray],
) -> tuple[list[Slot], list[int], np.ndarray]:
    """The slots, the flips, and for each test its slot, its number there, its cut and whether it is swapped.

    `spans` has each feature's tests, and the `fixed` features come from no variable.
    """
    slots, flips = [], [END]
    slot_of, number, cut, swapped = restated = np.zeros((4, len(tests.feature)), dtype=np.int32)
    for j, axis in enumerate([*axes, *(Axis(np.zeros(1), own, np.zeros((1, 1))) for own in fixed[:, None])]):
        which = np.concatenate([np.empty(0, dtype=int), *(spans[feature] for feature in axis.features)])
        own = tests.only(which)._replace(feature=np.searchsorted(axis.features, tests.feature[which]))
        if own.listed and j < len(axes) and not table.schema.variables[j].levels:
            raise UnreadableError("The trees read a number as a category.")
        slot_of[which], number[which] = j, np.arange(len(which))
        cut[which], swapped[which] = _cuts(own, axis.values, first[min(j, len(axes))], flips)
        slots.append(Slot(axis.features, own, swapped[which] > 0))
    return slots, flips, restated


def _by_first_feature(axis: Axis) -> Axis:
    """Unordered levels in the order of an ordinal or target encoding, so that each test cuts them once."""
    order = np.argsort(axis.values[0], kind="stable") if len(axis.values) else np.arange(len(axis.edges))
    return Axis(axis.edges[order], axis.features, axis.values[:, order])


def _cuts(tests: Tests, values: np.ndarray, first: int, flips: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """Each test's cut, as `NODE` has it, and whether the first bin goes to its second child.

    The features have these (features, bins) `values`. Tests that flip more than once are added to `flips`.
    """
    cuts, rising = np.zeros(len(tests.feature), dtype=int), (values[:, 1:] >= values[:, :-1]).all(axis=1)
    simple = (rising & ~np.isnan(values[:, 0]))[tests.feature]
    simple[list(tests.listed)] = False
    for feature in np.unique(tests.feature[simple]):
        own = simple & (tests.feature == feature)
        cuts[own] = first + np.searchsorted(values[feature], tests.threshold[own], side="right")
    swapped, others = np.zeros(len(cuts), dtype=bool), np.flatnonzero(~simple)
    for test, second in zip(others, tests.only(others).second(values)):
        at = [*(first + 1 + np.flatnonzero(second[1:] != second[:-1])).tolist(), END]
        cuts[test], swapped[test] = at[0] if len(at) <= 2 else -1 - len(flips), second[0]
        flips += at * (len(at) > 2)
    return cuts, swapped
