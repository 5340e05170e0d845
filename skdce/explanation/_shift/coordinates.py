"""Rows as points for the flow and the test, where no outlier and no unit outweighs the rest."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ..._table.schema import Table

_MOST_LEVELS = 16  # of one variable get an axis each; rarer ones share the last
_LEVEL_AXES = 512
_LEAST_SPREAD = 0.2  # so that a very rare level does not lie very far away


class Coordinates(NamedTuple):
    """A number has an axis for its rank and, if some are missing, one for that. A level has its own axis."""

    points: np.ndarray  # (axes, rows)
    spans: list[slice]  # the axes of each variable
    groups: list[np.ndarray | None]  # for unordered variables, each row's axis within the span


def coordinates(table: Table) -> Coordinates:
    unordered = table.schema.mask("nominal", "onehot")
    most = int(np.clip(_LEVEL_AXES // max(1, unordered.sum()), 2, _MOST_LEVELS))
    blocks, groups = [], []
    for cells, has_levels in zip(table.matrix, unordered):
        group = _grouped(cells, most) if has_levels else None
        if group is not None:
            blocks.append(_flags(group == np.arange(group.max() + 1)[:, None]))
        elif (missing := np.isnan(cells)).any():
            blocks.append(np.vstack([normal_scores(cells), _flags(missing[None])]))
        else:
            blocks.append(normal_scores(cells)[None])
        groups.append(group)
    ends = np.cumsum([len(block) for block in blocks])
    spans = [slice(end - len(block), end) for end, block in zip(ends, blocks)]
    return Coordinates(np.vstack(blocks), spans, groups)


def normal_scores(values: np.ndarray) -> np.ndarray:
    """The standardised normal quantile at each value's mid-rank; 0 for a missing one."""
    known, scores = ~np.isnan(values), np.zeros(len(values))
    _, place, counts = np.unique(values[known], return_inverse=True, return_counts=True)
    if len(counts) > 1:
        raw = ndtri((np.cumsum(counts) - counts / 2) / len(place))[place]
        scores[known] = (raw - raw.mean()) / max(raw.std(), _LEAST_SPREAD)
    return scores


def level_codes(cells: np.ndarray) -> np.ndarray:
    """Whole numbers from 0, among which missing is one more level."""
    return np.nan_to_num(cells, nan=-1).astype(np.int64) + 1


def _grouped(cells: np.ndarray, most: int) -> np.ndarray:
    codes = level_codes(cells)
    return np.minimum(np.argsort(np.argsort(-np.bincount(codes), kind="stable")), most - 1)[codes]


def _flags(flags: np.ndarray) -> np.ndarray:
    shares = flags.mean(axis=1, keepdims=True)
    return (flags - shares) / max(np.sqrt((shares * (1 - shares)).sum()), _LEAST_SPREAD)
