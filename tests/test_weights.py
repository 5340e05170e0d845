"""Rules by amount."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression

from skdce import DistributionalCounterfactual as DCE
from skdce._transport.bands import UNBOUNDED
from skdce.targets import AtLeast, Mean, Quantile, Rate, Shift, resolve

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
MONEY = Rate(at_least=Shift(0.1), weight="amount")
FREE = {"scale": None, "bounds": None, "row_weight": 1, "random_state": 0}


def book(n, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(rng.normal(size=(n, 2)), columns=["a", "b"]).assign(amount=rng.lognormal(0, 0.8, n))


@pytest.fixture(scope="module")
def models():
    X = book(1500, 9)
    y = X.a - X.b - X.amount / 2 + np.random.default_rng(0).logistic(size=len(X)) > 0
    return LogisticRegression().fit(X, y), HistGradientBoostingClassifier(max_iter=30).fit(X, y)


def linear(X):
    return LinearRegression().fit(X, 0.6 * X.a - 0.8 * X.b)


@pytest.mark.parametrize("which, surrogate", [(0, "auto"), (0, None), (1, "auto"), (1, None)])
def test_each_rule_holds_under_the_factual_weights(models, which, surrogate):
    X, model = book(300), models[which]
    before = model.predict_proba(X)[:, 1]
    for target, statistic, side in [
        (MONEY, lambda y: np.average(y > 0.5, weights=X.amount), 1),
        (Mean(at_most=Shift(-0.1), weight=2), lambda y: np.average(y, weights=X.amount), -1),
        (
            Quantile(0.3, at_least=Shift(0.1), weight="amount"),
            lambda y: np.quantile(y, 0.3, weights=X.amount, method="inverted_cdf"),
            1,
        ),
    ]:
        dce = DCE(model, target, surrogate=surrogate, random_state=0)
        found = statistic(model.predict_proba(Z := dce.fit_transform(X))[:, 1])
        assert 0.1 - 1e-9 <= side * (found - statistic(before)) < 0.11 and (Z.amount != X.amount).any()
        assert dce.certificate_.statistic == pytest.approx(found)
        assert pickle.loads(pickle.dumps(dce)).transform(X[::-1]).equals(Z[::-1])


def test_rows_are_chosen_as_in_the_knapsack():
    X = book(150)
    y = linear(X).predict(X)
    Z = DCE(linear(X), Rate(at_least=Shift(0.15), threshold=0, weight="amount"), **FREE).fit_transform(X)
    enough = optimize.LinearConstraint(X.amount[y <= 0], 0.15 * X.amount.sum())
    least = optimize.milp(y[y <= 0] ** 2, constraints=enough, integrality=1, bounds=optimize.Bounds(0, 1)).fun
    assert ((Z - X) ** 2).sum().sum() == pytest.approx(least, rel=0.01)


@pytest.mark.parametrize("n", [300, 12_000])
def test_under_a_mean_each_row_moves_in_proportion_to_its_weight(n):
    X = book(n)
    dce = DCE(linear(X), Mean(at_least=Shift(0.3), weight="amount"), immutable=["amount"], **FREE)
    least = (0.3 * X.amount.sum()) ** 2 / (X.amount**2).sum()
    assert least <= ((dce.fit_transform(X) - X) ** 2).sum().sum() <= 1.06 * least


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.floats(0.05, 0.95), st.sampled_from(["at_least", "at_most"]))
def test_a_whole_weight_counts_as_so_many_rows(seed, share, way):
    rng = np.random.default_rng(seed)
    outputs, weights = rng.normal(size=30), rng.integers(0, 4, 30) + np.eye(30, dtype=int)[0]
    repeated = np.sort(np.repeat(outputs, weights))
    for rule in (
        Rate(**{way: share}, threshold=0.2),
        Quantile(share, **{way: 0.2}),
        Mean(**{way: share - 0.5}),
    ):
        goal = resolve(rule, outputs, UNBOUNDED)
        assert goal.distance(outputs, 1.0 * weights) == pytest.approx(goal.w2(repeated), abs=1e-12)


def test_the_unit_of_the_weights_and_the_kind_of_frame_do_not_matter():
    X = book(200)
    dce = DCE(lambda rows: np.asarray(rows["a"] - rows["b"]), MONEY, immutable=["amount"], random_state=0)
    Z = dce.fit_transform(X)[["a", "b"]]
    assert dce.fit_transform(X.assign(amount=X.amount * 2**20))[["a", "b"]].equals(Z)
    np.testing.assert_array_equal(dce.fit_transform(pl.from_pandas(X)).to_numpy()[:, :2], Z)


def test_new_rows_bring_their_own_weights_and_one_with_none_stays(models):
    dce, new = DCE(models[0], MONEY, random_state=0).fit(book(1000)), book(4000, 1)
    new.loc[::2, "amount"] = 0.0
    Z, result = dce.transform(new), dce.certify(new)
    assert Z[::2].equals(new[::2]) and dce.transform(new[:1]).equals(new[:1])
    assert result.rate == pytest.approx(np.average(models[0].predict(Z), weights=new.amount))
    assert 0 < result.rate - result.rate_limit < 0.1 and "counting each amount up to" in " ".join(
        repr(result).split()
    )


@pytest.mark.parametrize("confidence", ["dkw", "bootstrap"])
def test_no_limit_for_equal_weights_is_used(models, confidence):
    dce = DCE(models[0], AtLeast(MONEY), confidence=confidence, random_state=0).fit(book(100))
    assert dce.certificate_.confidence_y == "weighted mean"


@pytest.mark.parametrize(
    "amount, message",
    [
        (lambda X: X.amount - 1, "'amount' is negative"),
        (lambda X: X.amount.where(X.index != 7), "'amount' is missing in the row at position 7"),
        (0.0, "'amount' is 0 in every row"),
        (lambda X: np.where(X.a > 0, "large", "small"), "'amount' must hold finite numbers"),
    ],
)
def test_bad_weights_are_refused(amount, message):
    dce, bad = DCE(lambda rows: rows.a, MONEY, random_state=0), book(60).assign(amount=amount)
    with pytest.raises(ValueError, match=message):
        dce.fit(bad)
    with pytest.raises(ValueError, match="'amount'"):
        dce.fit(book(60)).certify(bad)


def test_a_weight_is_a_column():
    with pytest.raises(TypeError, match="names a column of X"):
        Mean(at_least=1, weight=np.ones(5))
    with pytest.raises(ValueError, match="Did you mean 'amount'"):
        DCE(lambda rows: rows.a, Mean(at_least=1, weight="Amount")).fit(book(20))


def test_equal_weights_give_about_the_limit_on_w2_that_counts_give():
    table = book(4000).assign(amount=3.0)
    plain, weighted = (
        DCE(lambda rows: rows.a, Rate(at_least=0.7, threshold=0, weight=weight), **FREE)
        .fit(table[:2000])
        .certify(table[2000:].assign(a=table.a - 1))
        for weight in (None, "amount")
    )
    assert 0 < weighted.w2 < plain.ucl_y <= weighted.ucl_y < 1.5 * plain.ucl_y
