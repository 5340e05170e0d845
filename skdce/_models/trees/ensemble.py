"""Trees as arrays, with the way from a table to their features, and from their leaves to an answer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

LEAF = -1

Link = Callable[[np.ndarray], np.ndarray]  # from (n, k) raw scores to the (n,) or (n, classes) answer


class UnreadableError(ValueError):
    """The model does something that its trees alone do not tell."""


class Nodes(NamedTuple):
    """Of one tree or of many. A value goes to the first child if it is at most the threshold, or listed."""

    feature: np.ndarray  # LEAF for a leaf
    threshold: np.ndarray  # in float64
    missing_first: np.ndarray
    children: np.ndarray  # (n, 2)
    values: np.ndarray  # (n, width) what a leaf adds to so many consecutive scores
    listed: dict[int, frozenset[int]]  # by node, for those that test categories


class Encoder(NamedTuple):
    function: Callable[[Any], Any]  # from rows in the user's container to a dense or sparse matrix
    width: int


@dataclass(frozen=True, eq=False)
class Ensemble:
    nodes: Nodes
    roots: np.ndarray
    scores: np.ndarray  # the first that each tree adds to
    base: np.ndarray  # (k,) the raw scores before any tree
    encoders: tuple[Encoder, ...]  # their features lie side by side
    link: Link
    single: bool = False  # whether the library adds leaves up in float32

    @classmethod
    def of(cls, trees: Sequence[Nodes], base: Any, encoder: Encoder, link: Link, scores: Any = None) -> Self:
        """By default the trees take turns at the scores."""
        base, (nodes, roots) = np.array(base, dtype=float).ravel(), _joined(trees, [0] * len(trees))
        turns = np.arange(len(trees)) % (len(base) // nodes.values.shape[1])
        return cls(nodes, roots, turns if scores is None else np.array(scores), base, (encoder,), link)

    @classmethod
    def together(
        cls, members: Sequence["Ensemble"], combine: Callable[[list[np.ndarray]], np.ndarray]
    ) -> Self:
        """Each member keeps scores of its own, and their answers are combined."""
        widths = [sum(encoder.width for encoder in member.encoders) for member in members]
        nodes, starts = _joined([member.nodes for member in members], np.cumsum([0, *widths[:-1]]))
        firsts = np.cumsum([0, *(len(member.base) for member in members)])
        return cls(
            nodes,
            np.concatenate([member.roots + start for member, start in zip(members, starts)]),
            np.concatenate([member.scores + first for member, first in zip(members, firsts)]),
            np.concatenate([member.base for member in members]),
            tuple(encoder for member in members for encoder in member.encoders),
            partial(_combined, combine, [member.link for member in members], firsts[1:-1]),
            all(member.single for member in members),
        )

    def after(self, transform: Callable[[Any], Any]) -> Self:
        """For rows that go through this step first."""
        encoders = (Encoder(partial(composed, own, transform), width) for own, width in self.encoders)
        return replace(self, encoders=tuple(encoders))

    def then(self, function: Link) -> Self:
        """With this applied to its answer."""
        return replace(self, link=partial(composed, function, self.link))


def composed(outer: Callable[[Any], Any], inner: Callable[[Any], Any], value: Any) -> Any:
    return outer(inner(value))


def features(encoders: Sequence[Encoder], rows: Any, used: np.ndarray) -> np.ndarray:
    """The (n, len(used)) features at these ascending positions."""
    parts, start = [], 0
    for function, width in encoders:
        own, start = used[(start <= used) & (used < start + width)] - start, start + width
        matrix = function(rows)
        if matrix.shape[1] != width:
            raise UnreadableError("The model was fitted on other columns.")
        parts.append(matrix.tocsc()[:, own].toarray() if sparse.issparse(matrix) else matrix[:, own])
    return np.hstack(parts, dtype=float)


def as_numbers(rows: Any) -> Any:
    if isinstance(rows, pd.DataFrame):
        return rows.to_numpy(dtype=float, na_value=np.nan)
    return rows if sparse.issparse(rows) else np.asarray(rows, dtype=float)


def with_codes(rows: Any, categories: Sequence[Sequence[Any]] | None = None) -> Any:
    """As numbers, with each categorical column's codes: among the `categories` of its turn, or its own."""
    if isinstance(rows, pd.DataFrame):
        coded = [j for j, dtype in enumerate(rows.dtypes) if isinstance(dtype, pd.CategoricalDtype)]
        rows = rows.copy(deep=False)
        for turn, j in enumerate(coded):
            column = rows.iloc[:, j]
            codes = (column.cat.set_categories(categories[turn]) if categories else column).cat.codes
            rows.isetitem(j, np.where(codes < 0, np.nan, codes))
    return as_numbers(rows)


def rounding_to(last: np.ndarray) -> np.ndarray:
    """For libraries that compare in float32: the largest float64 that rounds to no more than each value."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = last.astype(np.float32)
        single = np.where(single > last, np.nextafter(single, np.float32(-np.inf)), single)
        middle = (single.astype(float) + np.nextafter(single, np.float32(np.inf))) / 2
        return np.where(middle.astype(np.float32) > single, np.nextafter(middle, -np.inf), middle)


def raw(scores: np.ndarray) -> np.ndarray:
    return scores[:, 0] if scores.shape[1] == 1 else scores


def both_classes(second: np.ndarray) -> np.ndarray:
    """From the (n, 1) probabilities of the second class. Those of several classes stay as they are."""
    return np.hstack([1 - second, second]) if second.shape[1] == 1 else second


def logistic(scores: np.ndarray, steepness: float = 1.0) -> np.ndarray:
    return special.expit(steepness * scores)


def softmax(scores: np.ndarray) -> np.ndarray:
    return special.softmax(scores, axis=1)


def answering(ensemble: Ensemble, method: str) -> Ensemble:
    """From an ensemble whose link gives (n, k) means or probabilities, the answer of a model's method."""
    if method == "decision_function":
        return replace(ensemble, link=raw)
    return ensemble.then(both_classes if method == "predict_proba" else raw)


def _joined(parts: Sequence[Nodes], first_features: Any) -> tuple[Nodes, np.ndarray]:
    """And where each part starts."""
    starts = np.cumsum([0, *(len(part.feature) for part in parts)])[:-1]
    width = max(part.values.shape[1] for part in parts)
    values = np.zeros((starts[-1] + len(parts[-1].feature), width))
    for part, start in zip(parts, starts):
        values[start : start + len(part.values), : part.values.shape[1]] = part.values
    return Nodes(
        np.concatenate([np.where(p.feature < 0, LEAF, p.feature + f) for p, f in zip(parts, first_features)]),
        np.concatenate([part.threshold for part in parts]),
        np.concatenate([part.missing_first for part in parts]).astype(bool),
        np.concatenate([part.children + start for part, start in zip(parts, starts)]),
        values,
        {start + node: listed for p, start in zip(parts, starts) for node, listed in p.listed.items()},
    ), starts


def _combined(combine: Any, links: Sequence[Link], splits: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return combine([link(own) for link, own in zip(links, np.split(scores, splits, axis=1))])
