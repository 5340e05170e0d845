"""Synthetic data for examples."""

from typing import Any

import numpy as np
import pandas as pd

from ._support.parameters import check_parameters
from ._support.random import generator

__all__ = ["make_revenue"]


def make_revenue(n_samples: int = 1_000, *, random_state: Any = None) -> tuple[pd.DataFrame, pd.Series]:
    """Synthetic trading days of a shop whose revenue has two drivers. No real business is behind them.

    Advertising brings visitors, with diminishing returns. A discount sells more, and earns less on each sale.

    Parameters
    ----------
    n_samples : int, default=1000
        The number of days.
    random_state : int, RandomState or Generator, optional

    Returns
    -------
    X : DataFrame
        `advertising`, in thousands a day, and `discount`, in percent. They tend to be high together.
    y : Series
        `revenue`, in thousands a day, with 3% of noise.

    Examples
    --------
    >>> X, y = make_revenue(200, random_state=0)
    >>> X.shape, list(X.columns), y.name
    ((200, 2), ['advertising', 'discount'], 'revenue')
    """
    if n_samples is None:
        raise ValueError("`n_samples` must be a whole number, got None.")
    check_parameters({"n_samples": n_samples, "random_state": random_state})
    campaign, own, noise = generator(random_state).normal(size=(3, n_samples))
    advertising = 8 * np.exp(0.35 * campaign)
    discount = 30 / (1 + np.exp(0.6 - 0.25 * campaign - 0.55 * own))
    at_list_price = 30 * advertising**0.5 * (1 + 0.035 * discount)
    revenue = at_list_price * (1 - discount / 100) * np.exp(0.03 * noise)
    drivers = pd.DataFrame({"advertising": advertising, "discount": discount})
    return drivers, pd.Series(revenue, name="revenue")
