"""Whether a pattern in the rows is too regular for independent columns."""

import math

import numpy as np
from scipy.special import gammaln

_FALSE_FINDS = 1e-4  # the chance that one search finds anything in a table of independent columns
_ROWS_A_STRAY = 1_000


def least_evidence(tests: float) -> float:
    """What minus the logarithm of a chance must exceed, where so many patterns are looked for."""
    return math.log(max(tests, 1) / _FALSE_FINDS)


def allowed_strays(rows: np.ndarray | int) -> np.ndarray:
    """How many of so many rows may break a relation. A large table is never free of typing errors."""
    return np.asarray(rows) // _ROWS_A_STRAY


def log_choices(total: np.ndarray | int, chosen: np.ndarray | int) -> np.ndarray:
    return gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1)


def log_chance_of_subset(drawn: np.ndarray, marked: np.ndarray, total: np.ndarray | int) -> np.ndarray:
    """That `drawn` of `total` rows are all among the `marked` ones; 0 where they could not be."""
    drawn = np.where(drawn <= marked, drawn, 0)
    return log_choices(marked, drawn) - log_choices(total, drawn)
