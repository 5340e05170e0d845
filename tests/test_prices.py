"""Levers with prices, and a budget."""

import importlib
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from skdce import DistributionalCounterfactual as DCE
from skdce import frontier, refits
from skdce.targets import AtLeast, Mean, Quantile, Rate, Scale, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
MORE = Rate(at_least=Shift(0.2), threshold=0.5)


@pytest.fixture(scope="module")
def exact():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
        return importlib.import_module("least_spend")


@pytest.fixture(scope="module")
def cases(exact):
    return {name: exact.on_grids(name, 0, rows=100) for name in ("logistic", "boosting")}


@pytest.mark.parametrize("seed", [5, 6])
def test_a_linear_model_spends_within_2_percent_of_the_linear_program(exact, seed):
    ratios = dict(exact.ratios("linear, continuous", seed))
    assert len(ratios) == 4 and all(0.9999 <= ratio <= 1.02 for ratio in ratios.values())


@pytest.mark.parametrize("model, most", [("logistic", 1.02), ("boosting", 1.15)])
def test_levers_with_steps_spend_about_what_the_integer_program_does(exact, cases, model, most):
    menu = list(exact.options(case := cases[model]))
    for name in ("rate", "weighted rate", "mean", "grades"):
        target = exact.TARGETS[name]
        assert (
            0.9999
            <= exact.spent(case.explainer(target), case.X) / exact.best_on_grids(case, menu, target)
            <= most
        )


def test_trees_with_many_levers_do_too(exact):
    assert 0.9999 <= exact.many_levers("boosting", 3, rows=6) <= 1.15


@pytest.mark.parametrize(
    "target", [MORE, Mean(at_least=Scale(1.2)), Quantile(0.3, at_least=0.4), AtLeast(Shift(0.01))], ids=repr
)
@pytest.mark.parametrize(
    "model, surrogate", [("logistic", "auto"), ("logistic", None), ("boosting", "auto"), ("boosting", None)]
)
def test_only_listed_changes_happen_and_the_spend_is_their_price(cases, target, model, surrogate):
    case = cases[model]
    X = case.X[case.X.fee > 10]
    dce = case.explainer(target, surrogate=surrogate)
    Z = dce.fit_transform(X)
    assert Z[["tenure", "amount"]].equals(X[["tenure", "amount"]]) and Z.dtypes.equals(X.dtypes)
    assert 0 < dce.certificate_.spend == pytest.approx(case.spend(X, Z).sum())
    assert pickle.loads(pickle.dumps(dce)).transform(X[::3]).equals(Z[::3])


@pytest.mark.parametrize(
    "target",
    [
        MORE,
        Mean(at_least=Scale(1.3), weight="amount"),
        AtLeast(0.4),
        Shift(0.05),
        [MORE, Mean(at_least=Scale(1.2))],
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [100, 6000])
def test_a_budget_is_used_and_never_exceeded(cases, target, rows):
    case = cases["logistic"]
    X = case.X.sample(rows, replace=rows > 100, random_state=0, ignore_index=True)
    X = X.assign(tenure=X.tenure + np.linspace(0, 0.2, rows))
    with pytest.warns(ConvergenceWarning, match="budget allows no more spend"):
        Z = case.explainer(target, budget=0.5 * rows).fit_transform(X)
    assert 0.8 <= case.spend(X, Z).sum() / (0.5 * rows) <= 1


def test_a_budget_buys_the_best_effect_and_a_large_one_only_the_target(exact, cases):
    case, target = cases["logistic"], exact.TARGETS["weighted rate"]
    with pytest.warns(ConvergenceWarning):
        found = case.explainer(target, budget=60).fit(case.X).certificate_
    best = exact.best_on_grids(case, list(exact.options(case)), target, 60)
    assert found.statistic - found.statistic_start == pytest.approx(best, rel=0.02)
    free, ample = (case.explainer(target, budget=most).fit(case.X).certificate_ for most in (None, 1e9))
    assert ample.reached and ample.spend == pytest.approx(free.spend)


def test_U_x_still_binds(cases):
    case = cases["logistic"]
    U_x = case.explainer(MORE).fit(case.X).certificate_.ucl_x / 2
    with pytest.warns(ConvergenceWarning, match="U_x allows no more"):
        assert 0 < case.explainer(MORE, U_x=U_x).fit(case.X).certificate_.ucl_x <= U_x


@pytest.mark.parametrize("name", ["rate", "mean", "grades"])
def test_the_frontier_gives_spend_against_the_statistic(exact, cases, name):
    case, target = cases["logistic"], exact.TARGETS[name]
    points, whole = (
        frontier(case.explainer(target, budget=1), case.X),
        case.explainer(target).fit(case.X).certificate_,
    )
    assert len(points) > 15 and points.spend[0] == 0
    assert points.spend[points.remaining < 1e-20].min() == pytest.approx(whole.spend, rel=0.05)
    if name != "grades":
        middle = points.iloc[len(points) // 2]
        best = exact.best_on_grids(case, list(exact.options(case)), target, middle.spend)
        assert points.statistic.is_monotonic_increasing
        assert middle.statistic - points.statistic[0] == pytest.approx(best, rel=0.06)


@pytest.mark.parametrize("model", [LinearRegression(), HistGradientBoostingRegressor(max_iter=30)], ids=repr)
def test_columns_that_depend_on_a_lever_follow_for_nothing(model):
    rng, n = np.random.default_rng(0), 400
    X = pd.DataFrame(
        {
            "minutes": rng.integers(500, 3000, n) / 10,
            "mail": rng.integers(2, size=n),
            "age": rng.normal(size=n),
        }
    )
    X = X.assign(
        charge=(0.17 * X.minutes).round(2),
        messages=X.mail * rng.integers(5, 40, n),
        load=lambda own: own.charge**2,
    )
    model.fit(X, X.age - X.charge / 10 - X.load / 900 - X.messages / 10)
    prices, derived = {"charge": 1.0, "mail": {(1, 0): 9}}, {"load": lambda rows: rows.charge**2}
    dce = DCE(model, Mean(at_least=Shift(1.5)), prices=prices, derived=derived, random_state=0)
    Z = dce.fit_transform(X)
    assert Z.age.equals(X.age) and (Z.mail < X.mail).any() and (Z.charge < X.charge).any()
    assert Z.messages.equals(X.messages * Z.mail) and np.allclose(Z.load, Z.charge**2, atol=0.01)
    assert abs(0.17 * Z.minutes - Z.charge).max() < 0.015
    assert dce.certificate_.spend == pytest.approx(
        abs(Z.charge - X.charge).sum() + 9 * (X.mail - Z.mail).sum()
    )
    assert dce.columns_.moves.tolist() == ["follows", "as listed", "never", "freely", "follows", "follows"]


@pytest.mark.parametrize("model", [LinearRegression(), HistGradientBoostingRegressor(max_iter=40)], ids=repr)
def test_every_kind_of_column_takes_a_price(model):
    rng, n = np.random.default_rng(1), 500
    X = pd.get_dummies(pd.DataFrame({"plan": rng.choice(list("abc"), n)}), dtype=int)
    X = X.assign(
        flag=rng.random(n) < 0.5, term=rng.choice([12, 24, 36], n), x=rng.normal(size=n), gift=rng.random(n)
    )
    model.fit(X, X.plan_b + 2 * X.plan_c + X.flag - X.term / 12 + X.x + X.gift)
    prices = {
        "plan_a": 0,
        "plan_c": (None, 3),
        "flag": {(False, True): 1},
        "term": {(36, 12): 2, (24, 36): 0},
        "x": (None, 9),
        "gift": 0,
    }
    dce = DCE(model, Mean(at_least=Shift(2.5)), prices=prices, random_state=0)
    Z = dce.fit_transform(X)
    changes = {name: set(zip(X[name][Z[name] != X[name]], Z[name][Z[name] != X[name]])) for name in X}
    assert [changes[name] for name in X.columns[:5]] == [
        {(1, 0)},
        set(),
        {(0, 1)},
        {(False, True)},
        {(36, 12)},
    ]
    spend = 3 * (Z.plan_c - X.plan_c) + (Z.flag != X.flag) + 2 * (Z.term != X.term) + 9 * (Z.x - X.x)
    assert dce.certificate_.spend == pytest.approx(spend.sum()) and (Z.x >= X.x).all() and Z.gift.mean() > 0.8


def test_levels_with_one_price_constraints_and_other_frames(cases):
    case = cases["logistic"]
    X = case.X.assign(plan=pd.Categorical(case.X.plan, ["basic", "plus", "top"], ordered=True))
    options = {
        "max_changes": 1,
        "direction": {"calls": "decrease"},
        "valid": lambda rows: np.asarray(rows["fee"] != 7),
        "random_state": 0,
    }
    dce = DCE(case.model, MORE, prices={"plan": 5, "fee": 1, "calls": 8}, **options)
    Z = dce.fit_transform(X)
    moved = (Z != X).sum(axis=1)
    assert moved.max() == 1 and (Z.calls <= X.calls).all() and not (Z.fee[moved > 0] == 7).any()
    assert (
        dce.certificate_.spend
        == 5 * (Z.plan != X.plan).sum() + abs(Z.fee - X.fee).sum() + 8 * (X.calls - Z.calls).sum()
    )
    other = case.explainer(MORE).fit_transform(pl.from_pandas(case.X)).to_pandas()
    np.testing.assert_array_equal(other, case.explainer(MORE).fit_transform(case.X))


@pytest.mark.parametrize("model", ["logistic", "boosting"])
def test_all_of_it_works_together_in_a_search(exact, cases, model):
    case, known = cases[model], exact.on_grids(model, 0, rows=2000).X
    others = refits(
        case.model, known, case.outputs(known) > np.random.default_rng(0).random(2000), n=4, random_state=0
    )
    rules = [Rate(at_least=Shift(0.15), weight="amount"), Mean(at_least=Shift(0.08))]
    search = GridSearchCV(case.explainer(rules, robust_to=others), {"budget": [2000, 4000]}, cv=2)
    Z = search.fit(case.X).transform(case.X)
    assert case.spend(case.X, Z).sum() <= search.best_params_["budget"]
    for own in (case.model, *others):
        before, after = (own.predict_proba(rows)[:, 1] for rows in (case.X, Z))
        assert np.average(1.0 * (after > 0.5) - (before > 0.5), weights=case.X.amount) >= 0.15
        assert after.mean() - before.mean() >= 0.08


@pytest.mark.parametrize(
    "options, message",
    [
        ({"prices": {}}, "names no column"),
        ({"prices": {"Fee": 1}}, "Did you mean 'fee'"),
        ({"prices": {"fee": -1}}, "'fee' must be finite numbers of 0 or more"),
        ({"prices": {"fee": (1, np.nan)}}, "'fee' must be finite"),
        ({"prices": {"fee": (None, None)}}, "neither down nor up"),
        ({"prices": {"plan": {"top": 3}}}, r"'plan' must list changes as \{\(from, to\)"),
        ({"prices": {"plan": {("basic", "gold"): 3}}}, "'gold', which no fitted row holds"),
        ({"prices": {"plan": (1, 2)}}, "'plan' holds levels"),
        ({"prices": {"fee": 1}, "immutable": ["fee"]}, "'fee' has a price"),
        ({"prices": {"fee": 1}, "mutable": ["calls"]}, "'fee' has a price"),
        ({"prices": {"fee": 1}, "costs": {"fee": 2}}, "Give one of them"),
        ({"prices": {"fee": 1}, "budget": -5}, "`budget` must be"),
        ({"budget": 5}, "needs `prices`"),
    ],
)
def test_bad_prices_are_refused(cases, options, message):
    with pytest.raises(ValueError, match=message):
        DCE(cases["logistic"].model, MORE, **options).fit(cases["logistic"].X)
