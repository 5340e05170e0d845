"""Walks through trees on bins, compiled by numba."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.extending import register_jitable

from .ensemble import LEAF

END = np.iinfo(np.int32).max
# Bins from `cut` on go to the second child. A cut of -k - 1 stands for the ascending bins from `flips[k]` up
# to END, at each of which the child changes.
NODE = np.dtype([("variable", "i4"), ("cut", "i4"), ("first", "u4"), ("second", "u4")])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_parts: set[str] = set()  # the files of those that kernels call

Record = Any  # an entry of a structured array, whose fields compiled code reads as attributes
Index = Any  # unsigned where it can be, which spares the test for a negative one


class Trees(NamedTuple):
    nodes: np.ndarray
    tests: np.ndarray  # each node's number among its variable's tests
    flips: np.ndarray
    sides: np.ndarray  # a fixed cell with a code of -k - 1 takes the second child where `sides[k + test]`
    values: np.ndarray  # as in Nodes
    roots: np.ndarray
    scores: np.ndarray  # as in Ensemble
    base: np.ndarray
    single: bool


def kernel(function: Callable[..., Any]) -> Any:
    """Free of the GIL, and cached on disk. It may create no array, which spares the counting of references.

    numba would take stale code for fresh after a change in a part's file, so the name has their checksum.
    """
    files = sorted({*_parts, function.__code__.co_filename})
    function.__qualname__ += f"_{zlib.crc32(b''.join(Path(file).read_bytes() for file in files)):x}"
    compiled = numba.njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # no folder can be written to, not even the user's own cache
        compiled.enable_caching()
    return compiled


def inner[Function: Callable[..., Any]](function: Function) -> Function:
    """Lets kernels call a plain function."""
    _parts.add(function.__code__.co_filename)
    return register_jitable(no_cfunc_wrapper=True, **_OPTIONS)(function)


@inner
def branch(trees: Trees, at: Index, cell: int) -> tuple[int, int, int]:
    """The child that a bin takes, and the run of bins around it that take the same."""
    node = trees.nodes[at]
    if cell | node.cut >= 0:
        return (node.second, node.cut, END) if cell >= node.cut else (node.first, -END, node.cut)
    if cell < 0:
        return node.second if trees.sides[trees.tests[at] - 1 - cell] else node.first, -END, END
    second, begin, k = False, -END, -1 - node.cut
    while trees.flips[k] <= cell:
        second, begin, k = not second, trees.flips[k], k + 1
    return node.second if second else node.first, begin, trees.flips[k]


@inner
def leaf(trees: Trees, tree: int, bins: np.ndarray) -> int:
    at = trees.roots[tree]
    while trees.nodes[at].variable != LEAF:
        at = branch(trees, at, bins[np.uint32(trees.nodes[at].variable)])[0]
    return at


@inner
def worth(trees: Trees, tree: int, at: Index, weights: np.ndarray) -> float:
    """What a leaf adds to the weighted sum of the scores."""
    total = 0.0
    for k in range(trees.values.shape[1]):
        total += trees.values[at, k] * weights[np.uint32(trees.scores[tree] + k)]
    return total


@kernel
def add_leaves(trees: Trees, bins: np.ndarray, scores: np.ndarray) -> None:
    """To the (n, k + width) scores of the rows with these (n, slots) bins."""
    for start in range(0, len(bins), 256):  # a tree stays in the cache for so many rows
        for tree in range(len(trees.roots)):
            for row in range(start, min(start + 256, len(bins))):
                at = leaf(trees, tree, bins[row])
                for k in range(trees.values.shape[1]):
                    total = scores[row, trees.scores[tree] + k] + trees.values[at, k]
                    scores[row, trees.scores[tree] + k] = np.float32(total) if trees.single else total
