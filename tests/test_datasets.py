"""The synthetic data are what their docstring says."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

from skdce.datasets import make_revenue


@pytest.mark.parametrize("days", [1, 500])
def test_each_day_has_plausible_drivers_and_a_revenue(days):
    X, y = make_revenue(days, random_state=0)
    assert X.shape == (days, 2) and X.index.equals(y.index)
    assert (X["advertising"] > 0).all() and X["discount"].between(0, 100).all() and (y > 0).all()


def test_the_seed_decides_the_data():
    first, again, other = (pd.concat(make_revenue(50, random_state=seed), axis=1) for seed in (0, 0, 1))
    assert first.equals(again)
    assert (first != other).all(axis=None)


def test_both_drivers_raise_revenue_and_advertising_has_diminishing_returns():
    X, y = make_revenue(5_000, random_state=0)
    logs, log_revenue = np.log(X), np.log(y)
    fit = LinearRegression().fit(logs, log_revenue)
    assert 0 < fit.coef_[1] < fit.coef_[0] < 1
    assert np.std(log_revenue - fit.predict(logs)) == pytest.approx(0.03, abs=0.005)
    assert X["advertising"].corr(X["discount"]) > 0.2


@pytest.mark.parametrize("days", [0, -1, 2.5, "ten", None])
def test_a_bad_number_of_days_is_refused_by_name(days):
    with pytest.raises(ValueError, match="n_samples"):
        make_revenue(days)
