"""The table and model that the tests of explanations, rules, plots and the report share."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

from skdce import DistributionalCounterfactual
from skdce.targets import Rate

ODD_NAME, ODD_LEVEL = "<b>$x$</b> 収入", "<script>document.title='ran'</script>$\\bad{$"


def loans(n=240, seed=0):
    """Every kind of column, with missing cells and a duplicate index."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "loan_id": np.arange(n) + 1_000,
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 900, n), unit="D"),
            "months": rng.integers(6, 60, n),
            "income": rng.lognormal(1, 0.4, n),
            "savings": np.where(rng.random(n) < 0.15, np.nan, rng.gamma(2, 1, n)),
            "housing": rng.choice(["own", "rent", "free"], n),
            "grade": pd.Categorical(rng.choice(["c", "b", "a"], n), categories=["c", "b", "a"], ordered=True),
            "insured": rng.random(n) < 0.4,
            "sex": rng.choice(["f", "m"], n),
        }
    )
    return table.set_axis([f"k{i // 2}" for i in range(n)])


def approval(table):
    def cells(name):
        return table[name].to_numpy()

    score = 0.8 * cells("income") - 0.07 * cells("months") + 0.3 * np.nan_to_num(cells("savings")) - 1.6
    score += 0.9 * (cells("housing") == "own") + 0.6 * (cells("grade") == "a") + 0.5 * cells("insured")
    return 1 / (1 + np.exp(-score))


def fitted(model, target, table, **settings):
    """A short fit: an explanation must be right whether or not the target is reached."""
    settings = {"surrogate": None, "random_state": 0, "max_iter": 15} | settings
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=UserWarning)
        return DistributionalCounterfactual(model, target, **settings).fit(table)


@cache
def loan_explainer():
    return fitted(approval, Rate(at_least=0.95, threshold=0.5), loans(), immutable=["sex"], max_iter=40)


@cache
def odd_explanation():
    """Names and levels that HTML or matplotlib would read as markup."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({ODD_NAME: rng.normal(size=60), "_plan\x00": rng.choice([ODD_LEVEL, "Премиум"], 60)})

    def model(rows):
        return rows[ODD_NAME].to_numpy() + 2.0 * (rows["_plan\x00"] == ODD_LEVEL).to_numpy()

    return fitted(model, Rate(at_least=0.95, threshold=1.5), table, U_x=50.0).explain(table)


def test_the_shared_case_has_rows_on_both_sides():
    assert 0.2 < np.mean(approval(loans()) > 0.5) < 0.7
