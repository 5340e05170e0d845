"""A limit, with what it leaves out."""

from typing import NamedTuple

import numpy as np

from ..._transport.binomial import share_limit
from ..._transport.means import betting_limit


class Limit(NamedTuple):
    value: float
    floor: float  # what it would be for rows that did not move, or for outputs exactly on target
    trim: float  # the share of rows at an end that it says nothing of
    method: str


def capped_mean(values: np.ndarray, cap: float, failure: float, n: int, *, sure: bool) -> tuple[float, float]:
    """An upper limit on the mean of values of 0 or more, and one on the share of them that exceed the cap.

    Unless it is `sure` that none does, the limit cannot speak for those. The ones at hand count in full.
    """
    excess = np.maximum(values - cap, 0.0)
    beyond = 0.0 if sure else float(share_limit(np.mean(excess > 0) * n, n, failure))
    return betting_limit(values, cap, failure, n) + float(excess.mean()), beyond
