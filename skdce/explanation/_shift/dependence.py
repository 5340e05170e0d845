"""Which pairs of columns depend on each other differently in two tables."""

import numpy as np
import pandas as pd
from scipy import special

from .._core.pairs import some
from .coordinates import coordinates, normal_scores
from .pairs import BorrowedPairs

_PRODUCTS = 2**31  # of cells, in each table: a wide one is read on fewer rows
_MOST_ROWS = 50_000
_FEWEST = 10  # rows, of which a level needs so many for its correlations to be near normal


def changed_relations(pairs: BorrowedPairs, alpha: float) -> pd.DataFrame:
    """Each table is ranked on its own, so that two columns which both moved do not look related.

    The `first` of a pair is the column that takes part in more of them, as one from a broken join does.
    """
    space, n, rng = coordinates(pairs.both), len(pairs), pairs.rng()
    owner = np.repeat(np.arange(len(space.spans)), [span.stop - span.start for span in space.spans])
    most = min(_MOST_ROWS, _PRODUCTS // len(owner) ** 2)
    (before, first), (after, second) = (
        _correlations(space.points[:, some(rng, rows, most)])
        for rows in np.split(np.arange(len(pairs.both)), [n])
    )
    a, b = np.nonzero(owner[:, None] < owner)
    scores = abs(after - before)[a, b] / np.sqrt((first + second)[a, b] + 1e-12)
    p_values = np.minimum(2 * special.ndtr(-scores) * len(scores), 1.0)
    clear = np.flatnonzero(p_values <= alpha)
    clear = clear[np.argsort(-scores[clear], kind="stable")]
    clear = clear[np.sort(np.unique(owner[a[clear]] * len(owner) + owner[b[clear]], return_index=True)[1])]
    a, b = a[clear], b[clear]
    counts = np.bincount(owner[np.append(a, b)], minlength=len(space.spans))
    a, b = np.where(counts[owner[a]] >= counts[owner[b]], [a, b], [b, a])
    names = pd.Index(
        [variable.name for variable in pairs.schema.variables], dtype=object, tupleize_cols=False
    )
    columns = {
        "first": names[owner[a]],
        "second": names[owner[b]],
        "before": before[a, b],
        "after": after[a, b],
    }
    return pd.DataFrame(columns | {"p_value": p_values[clear]})


def _correlations(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the (k, n) axes' normal scores, and their variances by the delta method."""
    n, scores = points.shape[1], np.array(list(map(normal_scores, points)))
    spread = scores.std(axis=1, keepdims=True)
    x = (scores / np.where(spread > 0, spread, 1.0)).astype(np.float32)
    squares = x * x
    r = x @ x.T / n
    both = squares @ squares.T / n
    cubed = (squares * x) @ x.T / n
    fourth = (squares**2).mean(axis=1)
    variance = both - r * (cubed + cubed.T) + r**2 / 4 * (fourth[:, None] + fourth + 2 * both)
    # A sample understates it where few rows have both of two rare values, so normal data set its least.
    variance = np.maximum(variance, (1 - r**2) ** 2) / max(n - 3, 1)
    # A flag that k rows have has a kurtosis of about n / k.
    unsure = (spread[:, 0] == 0) | (fourth > n / _FEWEST)
    return r.astype(float), np.where(unsure[:, None] | unsure, np.inf, variance)
