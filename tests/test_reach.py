"""Targets that can be reached are, at near the least cost and with no idle change."""

import gc
import itertools
import warnings
import weakref

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression

from skdce import DistributionalCounterfactual as DCE
from skdce import metrics
from skdce._models import compiled
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift

pytestmark = pytest.mark.filterwarnings(
    "error::sklearn.exceptions.ConvergenceWarning", "error::RuntimeWarning"
)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def cost(X, Z):
    return (((Z - X) / X.std(axis=0)) ** 2).sum()


def staircase(rows):
    return np.floor(4 * np.asarray(rows)).sum(axis=1) / 4


@pytest.mark.parametrize("target", [Shift(1.0), Scale(1.1), AtLeast(Shift(1.0))], ids=repr)
def test_a_shift_fitted_on_low_scorers_lifts_high_scorers_too(target):
    X = normal(900, 4) + 2.5
    low, high = X[staircase(X) < 8][:150], X[staircase(X) > 11][:80]
    moved = DCE(staircase, target, bounds=None, tol=0.02, random_state=0).fit(low).transform(high)
    change = staircase(moved) - staircase(high)
    assert change.min() >= 0 and 0.8 < change.mean() < 1.4


def test_rows_make_up_for_a_few_that_cannot_shift():
    X = np.random.default_rng(0).random((200, 2))
    X[np.argsort(X[:, 0])[[60, 100, 140]], 1] = np.nan

    def model(rows):
        return rows[:, 0] + np.nan_to_num(rows[:, 1] - 0.5) / 10

    Z = DCE(model, Shift(0.05), immutable=[0], bounds=None, random_state=0).fit_transform(X)
    assert np.mean((np.sort(model(Z)) - np.sort(model(X)) - 0.05) ** 2) <= 1e-3 * 0.05**2
    assert abs(model(Z) - model(X) - 0.05)[~np.isnan(X[:, 1])].max() <= 0.0251


@pytest.mark.parametrize("surrogate", ["auto", None])
@pytest.mark.parametrize(
    "target", [AtMost(0), Rate(at_most=0.1, threshold=0), Quantile(0.9, at_most=0)], ids=repr
)
def test_a_floor_of_the_model_is_within_reach(target, surrogate):
    X = normal(200, 3)
    Z = DCE(
        lambda rows: rows.sum(axis=1).clip(0), target, row_weight=1, surrogate=surrogate, random_state=0
    ).fit_transform(X)
    moved = (Z != X).any(axis=1)
    assert cost(X, Z) < 1.05 * (X[moved].sum(axis=1) ** 2).sum() / X.var(axis=0).sum()


def test_rows_that_already_meet_their_quantiles_stay_though_they_nearly_tie():
    X = normal(80, 2)

    def model(rows):
        return np.exp(-((rows[:, 0] - 2) ** 2) * 6) + 1

    wanted = np.sort(model(X))
    wanted[-6:] = np.maximum(wanted[-6:], 1.9)
    Z = DCE(model, AtLeast(wanted), bounds=None, random_state=0).fit_transform(X)
    assert (Z != X).any(axis=1).sum() == (wanted > np.sort(model(X))).sum()


def test_whole_scores_land_on_the_bound():
    X = np.random.default_rng(1).integers(0, 6, (300, 4))
    Z = DCE(lambda rows: rows.sum(axis=1), AtLeast(12), random_state=0).fit_transform(X)
    np.testing.assert_array_equal(Z.sum(axis=1), np.maximum(X.sum(axis=1), 12))


def test_a_bound_that_only_rounding_would_meet_is_cleared():
    X = np.random.default_rng(1).integers(0, 30, (300, 4)) / 10
    model = LinearRegression().fit(X, X.sum(axis=1))
    assert model.predict(DCE(model, AtLeast(7.3), random_state=0).fit_transform(X)).min() >= 7.3


def test_every_row_clears_a_bound_on_a_staircase():
    X = normal(1500, 3)
    assert staircase(DCE(staircase, AtLeast(1.0), random_state=0).fit_transform(X)).min() == 1


@pytest.mark.parametrize("threshold", [1e-9, 2e-4, 0.9999, 1 - 1e-7])
def test_a_threshold_far_in_a_tail_costs_what_its_logit_does(threshold):
    X, weights, side = normal(200, 3), np.array([2.0, -1.0, 1.5]), 1 if threshold > 0.5 else -1
    rule = Rate(**{"at_least" if side > 0 else "at_most": 0.5}, threshold=threshold)
    Z = DCE(
        lambda rows: expit(rows @ weights), rule, bounds=None, row_weight=1, random_state=0
    ).fit_transform(X)
    ways = np.sort(np.maximum(side * (np.log(threshold / (1 - threshold)) - X @ weights), 0))[:100]
    assert cost(X, Z) == pytest.approx((ways**2).sum() / (weights**2 @ X.var(axis=0)), rel=0.03)


@pytest.mark.parametrize(("factor", "offset"), [(1e-25, 0), (1e25, 0), (1, 1e7)])
@pytest.mark.parametrize("model", [lambda rows: rows.sum(axis=1), staircase], ids=["smooth", "steps"])
@pytest.mark.parametrize(
    "kind", [float, AtLeast, lambda value: Mean(at_least=value)], ids=["number", "bound", "mean"]
)
def test_the_units_of_the_output_do_not_matter(model, kind, factor, offset):
    X = normal(100, 3)
    plain, scaled = (
        DCE(
            lambda rows, a=a, b=b: a * model(rows) + b,
            kind(a * 0.9 + b),
            tol=0.02,
            surrogate=None,
            row_weight=1,
            random_state=0,
        ).fit_transform(X)
        for a, b in ((1, 0), (factor, offset))
    )
    assert cost(X, scaled) == pytest.approx(cost(X, plain), rel=0.12)


@pytest.mark.parametrize("seed", range(3))
def test_few_changes_go_to_the_columns_with_room(seed):
    rng = np.random.default_rng(seed)
    X, weights = (
        np.hstack([rng.random((200, 4)), rng.exponential(size=(200, 3)) ** 2]),
        np.array([5, 4, -4, 3, 0.3, 0.2, -0.3]),
    )
    room = np.maximum((X.max(axis=0) - X) * weights, (X.min(axis=0) - X) * weights)
    threshold = np.quantile(X @ weights + np.sort(room)[:, -2:].sum(axis=1), 0.15)
    bounds = dict(enumerate(zip(X.min(axis=0), X.max(axis=0))))
    Z = DCE(
        lambda rows: rows @ weights,
        Rate(at_least=0.8, threshold=threshold),
        max_changes=2,
        bounds=bounds,
        random_state=seed,
    ).fit_transform(X)
    assert (Z != X).sum(axis=1).max() == 2 and np.mean(Z @ weights > threshold) == 0.8


@pytest.mark.parametrize("row_weight", [0.05, 0.2, 0.5])
def test_sparsity_at_most_doubles_a_move(row_weight):
    X, weights = normal(120, 300), normal(300, seed=1)
    Z = DCE(
        lambda rows: rows @ weights, AtLeast(0), bounds=None, row_weight=row_weight, random_state=0
    ).fit_transform(X)
    moved = (Z != X).any(axis=1)
    assert cost(X, Z) < 2 * ((X[moved] @ weights) ** 2).sum() / (weights**2 @ X.var(axis=0))
    assert (Z != X)[moved].mean() < 0.8


@pytest.mark.parametrize("target", [Scale(0.8), Rate(at_least=0.8)], ids=repr)
@pytest.mark.parametrize("surrogate", ["auto", None])
def test_no_changed_cell_can_be_put_back_for_nothing(gaussian, target, surrogate):
    model, X = HistGradientBoostingClassifier(max_iter=30).fit(*gaussian), gaussian[0][:150]
    Z = DCE(model, target, tol=0.02, surrogate=surrogate, random_state=0).fit_transform(X)
    outputs = model.predict_proba(Z)[:, 1]
    same = np.transpose(
        [model.predict_proba(np.where(np.arange(4) == j, X, Z))[:, 1] == outputs for j in range(4)]
    )
    assert (Z != X).sum() > 50 and same[Z != X].mean() < 0.01


def test_one_winning_level_among_many_is_found():
    X = pd.DataFrame({"shop": [f"s{number % 800}" for number in range(2400)], "x": normal(2400)})
    dce = DCE(lambda rows: (rows.shop == "s413") + rows.x / 100, Rate(at_least=0.5), random_state=0)
    assert (dce.fit_transform(X).shop == "s413").sum() == 1200


def test_a_level_changes_only_where_the_numbers_would_cost_more():
    X = pd.DataFrame({"plan": ["basic", "plus"] * 150, "x": normal(300)})
    dce = DCE(
        lambda rows: rows.x + 2.0 * (rows.plan == "plus"),
        AtLeast(2.0),
        bounds=None,
        row_weight=1,
        random_state=0,
    )
    Z, basic = dce.fit_transform(X), X.plan == "basic"
    # A change of level costs 2 / (1 - 1/2) = 4, so it pays below x = 0.
    assert (Z.plan[basic & (X.x < -0.5)] == "plus").all() and (Z.plan[basic & (X.x > 0.3)] == "basic").all()


def test_a_function_is_traced_once_for_all_transforms():
    trace_counter = itertools.count()  # tracing would undo an append to a list

    def model(rows):
        if not isinstance(rows, np.ndarray):
            next(trace_counter)
        return jnp.tanh(rows).sum(axis=1)

    dce = DCE(model, 1.0, random_state=0).fit(X := normal(50, 3))
    before = next(trace_counter)
    dce.transform(X), dce.score(X)
    assert next(trace_counter) - 1 == before > 0


def test_compiled_code_is_kept_for_a_few_models_only():
    X, programs = normal(20, 2), []
    for number in range(compiled._KEPT_PROGRAMS + 2):
        dce = DCE(lambda rows, offset=number / 100: rows.sum(axis=1) + offset, 1.0, random_state=0).fit(X)
        question = dce._map.question
        programs.extend(weakref.ref(model._run) for model in question.source._functions.values())
    gc.collect()
    assert [program() is None for program in programs] == [True] * 2 + [False] * compiled._KEPT_PROGRAMS


def test_too_many_projections_are_refused():
    with pytest.raises(ValueError, match=r"`n_projections` must be .* from 1 to 10,000"):
        DCE(staircase, 1.0, n_projections=10**9).fit(normal(20, 2))
    with pytest.raises(ValueError, match="`n_projections` may be at most 8,388 for 2,000 columns"):
        metrics.sliced_wasserstein_squared(normal(5, 2000), normal(5, 2000), n_projections=10_000)


def test_a_row_next_to_the_threshold_is_not_lost_to_the_tolls():
    """Its move is so short that no cell seems worth a toll which was set for a flatter model."""
    X, slopes = np.random.default_rng(0).normal(size=(2000, 3)), np.array([2.0, 2.3, 1.0])
    model = LogisticRegression().fit(X, X @ slopes + np.random.default_rng(1).logistic(size=2000) > 0)
    moved = (DCE(model, Rate(at_least=Shift(0.1)), random_state=0).fit_transform(X) != X).any(axis=1)
    scores = model.decision_function(X)
    assert moved[(scores < 0) & (scores > 0.8 * scores[moved].min())].all()


@pytest.mark.parametrize("gain", [3.5, 3.6, 6.5, 6.6, 6.7])
def test_a_mean_of_whole_scores_is_reached_where_the_rows_pause_just_short(gain):
    X = np.random.default_rng(0).integers(0, 8, (300, 4))
    dce = DCE(lambda rows: np.asarray(rows).sum(axis=1), Mean(at_least=Shift(gain)), row_weight=1)
    assert (dce.set_params(random_state=0).fit_transform(X) - X).sum() / 300 >= gain - 1e-9


def test_identical_rows_are_named_where_they_keep_a_distribution_out_of_reach():
    X = np.repeat([[0.0, 0.0], [1.3, 0.4], [0.7, 2.1]], [60, 20, 20], axis=0)
    dce = DCE(lambda rows: rows[:, 0] + rows[:, 1], np.linspace(0, 3, 100), tol=0.01, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Identical rows, up to 60 here"):
        dce.fit(X)
    with pytest.warns(ConvergenceWarning, match="stop the rows.$"):
        dce.set_params(target=50.0).fit(X)


@pytest.mark.parametrize("rule", [Rate, Mean])
def test_a_rule_is_still_met_where_the_rows_are_too_few_for_confidence(rule):
    X = pd.DataFrame({"x": normal(20), "amount": np.append(np.ones(19), 40.0)})
    dce = DCE(lambda rows: expit(rows.x), rule(at_least=0.7, weight="amount"), U_y=0, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of the floor
        outputs = expit(dce.fit_transform(X).x)
    assert np.average(outputs > 0.5 if rule is Rate else outputs, weights=X.amount) >= 0.7
    assert dce.certificate_.reached and not dce.certificate_.certified
    assert "20 rows" in dce.certificate_.reason
