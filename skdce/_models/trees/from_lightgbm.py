"""LightGBM's trees, from its text format, which ends at the best iteration as `predict` does."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from .ensemble import LEAF, Encoder, Ensemble, Link, Nodes, UnreadableError, logistic, softmax, with_codes

_CATEGORICAL, _DEFAULT_LEFT = 1, 2  # bits of a node's decision type; the next two say what is missing:
_NOTHING, _ZERO = 0, 1  # or else NaN


def lightgbm(booster: Any) -> Ensemble:
    header, *trees = map(_fields, booster.model_to_string().split("end of trees")[0].split("\nTree="))
    if any(tree.get("is_linear") == "1" for tree in trees):
        raise UnreadableError("Its leaves hold linear models.")
    scores = int(header["num_tree_per_iteration"])
    weight = scores / len(trees) if "average_output" in header else 1.0
    zeros = any((_array(tree, "decision_type", int) >> 2 == _ZERO).any() for tree in trees)
    encoder = Encoder(partial(_encoded, booster.pandas_categorical, zeros), booster.num_feature())
    link = _link(*header.get("objective", "custom").split())
    return Ensemble.of([_tree(tree, weight) for tree in trees], np.zeros(scores), encoder, link)


def _fields(block: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in block.splitlines())


def _array(tree: dict[str, str], name: str, dtype: Any = float) -> np.ndarray:
    return np.array(tree[name].split(), dtype=dtype)


def _tree(tree: dict[str, str], weight: float) -> Nodes:
    """Leaves follow the splits. A child of -k - 1 is leaf k."""
    kind = _array(tree, "decision_type", int)
    threshold = _array(tree, "threshold")
    leaves = _array(tree, "leaf_value")
    children = np.column_stack([_array(tree, f"{side}_child", int) for side in ("left", "right")])
    # Where nothing counts as missing, NaN is read as 0. It is in no list of categories.
    missing_first = np.where(kind >> 2 == _NOTHING, threshold >= 0, kind & _DEFAULT_LEFT > 0)
    listed = {}
    if categorical := np.flatnonzero(kind & _CATEGORICAL).tolist():
        bits = np.unpackbits(_array(tree, "cat_threshold", "<u4").view(np.uint8), bitorder="little")
        lists = np.split(bits, 32 * _array(tree, "cat_boundaries", int)[1:])
        listed = {
            node: frozenset(np.flatnonzero(lists[int(threshold[node])]).tolist()) for node in categorical
        }
        missing_first[categorical] = False
    none = np.zeros(len(leaves), dtype=int)
    return Nodes(
        np.append(_array(tree, "split_feature", int), none + LEAF),
        np.append(threshold, none),
        np.append(missing_first, none),
        np.vstack([np.where(children < 0, len(kind) + ~children, children), np.column_stack([none, none])]),
        np.append(np.zeros(len(kind)), weight * leaves)[:, None],
        listed,
    )


def _encoded(categories: Any, zero_is_missing: bool, rows: Any) -> Any:
    matrix = with_codes(rows, categories)
    if not zero_is_missing:
        return matrix
    matrix = matrix.toarray() if sparse.issparse(matrix) else matrix
    return np.where(matrix == 0, np.nan, matrix)


def _link(objective: str, *options: str) -> Link:
    if "sqrt" in options:
        return _signed_square
    if objective in ("binary", "multiclassova"):
        return partial(logistic, steepness=float(options[-1].removeprefix("sigmoid:")))
    links: dict[str, Link] = {"multiclass": softmax, "cross_entropy": logistic}
    links |= dict.fromkeys(("poisson", "gamma", "tweedie"), np.exp)
    return (links | {"cross_entropy_lambda": partial(np.logaddexp, 0)}).get(objective, np.positive)


def _signed_square(scores: np.ndarray) -> np.ndarray:
    return scores * abs(scores)
