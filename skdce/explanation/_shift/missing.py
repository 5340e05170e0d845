"""A change in how often a column is missing, apart from a change in its values."""

import numpy as np
import pandas as pd
from scipy import stats

from .._core.effects import Walks


def missing_parts(walks: Walks, gains: np.ndarray) -> np.ndarray:
    """Each variable's part of the steps' gains that comes from cells going missing, or being filled.

    Such a step counts from the mean value. The rest of it, at the variable's slope, is a change of value.
    """
    pairs, j = walks.pairs, walks.variable
    centre = pd.DataFrame(pairs.before.T, copy=False).mean().fillna(0).to_numpy()[j]
    old, new = (side[j, walks.row] for side in (pairs.before, pairs.after))
    moves = (np.where(np.isnan(new), centre, new) - np.where(np.isnan(old), centre, old)) * pairs.schema.mask(
        "number"
    )[j]
    products, squares = (walks.parts(walks.moves * own).sum(axis=1) for own in (gains, walks.moves))
    slopes = products / np.where(squares > 0, squares, 1.0)
    return walks.parts((gains - slopes[j] * moves) * (np.isnan(old) != np.isnan(new))).sum(axis=1)


def what_changed(before: np.ndarray, after: np.ndarray, unordered: bool, alpha: float) -> tuple[bool, bool]:
    """Whether a variable's known values differ between the tables, and whether its missing share does."""
    known = [side[~np.isnan(side)] for side in (before, after)]
    counts = [[len(own), len(side) - len(own)] for own, side in zip(known, (before, after))]
    gaps = bool(stats.fisher_exact(counts).pvalue <= alpha)
    if min(map(len, known)) < 2:
        return False, gaps
    if not unordered:
        return bool(stats.ks_2samp(*known, method="asymp").pvalue <= alpha), gaps
    table = stats.contingency.crosstab(np.repeat([0, 1], list(map(len, known))), np.concatenate(known)).count
    return bool(stats.chi2_contingency(table).pvalue <= alpha), gaps
