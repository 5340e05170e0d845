import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import skdce
from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, Mean, Rate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
TARGETS = [0.8, Rate(at_least=0.9), Mean(at_least=0.8), AtLeast(0.7)]


@pytest.fixture(scope="module")
def certify(gaussian, logistic):
    return lambda target=0.8, **options: (
        DCE(logistic, target, random_state=0, **options).fit(gaussian[0]).certificate_
    )


@pytest.mark.parametrize("target", [0.8, AtLeast(0.7)], ids=repr)
def test_a_tighter_effect_budget_costs_distance(certify, target):
    budgets = [0.08, 0.02, 0.002]
    results = [certify(target, U_y=budget) for budget in budgets]
    assert all(
        result.certified and result.reached and result.ucl_y > 0.9 * U for result, U in zip(results, budgets)
    )
    assert results[0].w2 > results[1].w2 > results[2].w2 and results[0].sw2 < results[1].sw2 < results[2].sw2


def test_an_effect_budget_takes_a_rate_past_its_rule(certify):
    loose, tight = (certify(Rate(at_least=0.8), U_y=budget) for budget in (1.0, 1e-6))
    assert loose.rate == 0.8 < tight.rate and tight.certified


@pytest.mark.parametrize("target", TARGETS, ids=repr)
def test_a_tighter_distance_budget_costs_effect(certify, target):
    free = certify(target)
    budgets = [free.floor_x + share * (free.ucl_x - free.floor_x) for share in (0.3, 0.7, 2)]
    results = [certify(target, U_x=budget) for budget in budgets]
    assert all(result.ucl_x <= budget for result, budget in zip(results, budgets))
    assert [(result.reached, result.certified) for result in results] == [(met, met) for met in (0, 0, 1)]
    assert results[0].w2 > results[1].w2 > results[2].w2 and results[0].sw2 < results[1].sw2 < results[2].sw2
    assert results[0].ucl_x - free.floor_x > 0.8 * (budgets[0] - free.floor_x)
    assert "U_x allows no more" in results[0].reason


@pytest.mark.parametrize(("U_x", "U_y"), [(0.7, 0.05), (1.5, 0.05), (0.45, 0.01)])
def test_both_budgets_end_with_equal_relative_gaps(certify, U_x, U_y):
    result = certify(U_x=U_x, U_y=U_y, confidence="dkw")
    assert result.ucl_x / U_x == pytest.approx(result.ucl_y / U_y, abs=0.04)
    assert result.certified == (result.ucl_x <= U_x and result.ucl_y <= U_y)


def test_a_budget_below_the_floor_is_reported_before_solving(gaussian, logistic, monkeypatch):
    X, dce = gaussian[0][:100], DCE(logistic, 0.8, U_x=0.5, confidence="dkw", random_state=0)
    with pytest.warns(ConvergenceWarning, match="below the floor") as caught:
        dce.fit(X)
    result = dce.certificate_
    assert len(caught) == 1 and result.certified is False and result.sw2 <= 0.5
    for part in (f"{result.floor_x:.3g}", f"{skdce.rows_needed(dce, X):,} rows", "confidence='auto'"):
        assert part in result.reason
    monkeypatch.setattr("skdce._estimator.fit_map", None)
    with pytest.warns(ConvergenceWarning, match="below the floor"), pytest.raises(TypeError):
        dce.fit(X)


@pytest.mark.parametrize("budget", [{"U_x": 0.4}, {"U_y": 0.002}], ids=str)
def test_rows_needed_brings_the_floor_to_the_budget(budget):
    rng = np.random.default_rng(0)
    dce = DCE(
        lambda rows: rows[:, 0], np.linspace(0, 1, 500), max_iter=1, surrogate=None, random_state=0, **budget
    )
    rows = skdce.rows_needed(dce.set_params(confidence="dkw"), rng.normal(size=(400, 3)))
    result = dce.fit(rng.normal(size=(rows, 3))).certificate_
    ((name, wanted),) = budget.items()
    assert getattr(result, f"floor_{name[-1]}") == pytest.approx(wanted, rel=0.2)


def test_without_a_floor_the_rows_needed_depend_on_the_moves():
    rng = np.random.default_rng(0)
    dce = DCE(lambda rows: rows[:, 0], Rate(at_least=0.7, threshold=0), U_x=0.009, random_state=0)
    rows = skdce.rows_needed(dce, X := rng.normal(size=(4000, 3)))
    dce.set_params(U_x=1.0).fit(X)
    few, enough = (
        np.mean([dce.certify(rng.normal(size=(n, 3))).ucl_x for _ in range(20)]) for n in (rows // 3, rows)
    )
    assert enough == pytest.approx(0.009, rel=0.1) and few > 0.0105
    assert skdce.rows_needed(dce.set_params(U_x=1e-4), X) == np.inf


@pytest.mark.parametrize("target", TARGETS, ids=repr)
def test_the_frontier_runs_from_no_change_to_the_target(gaussian, logistic, target):
    dce = DCE(logistic, target, U_x=1e-3, random_state=0)
    table = skdce.frontier(dce, gaussian[0])
    assert not hasattr(dce, "certificate_") and len(table) >= 8
    assert table.sw2.is_monotonic_increasing and table.w2.is_monotonic_decreasing
    assert table.sw2.iloc[0] == 0 and table.remaining.iloc[0] == 1 and table.remaining.iloc[-1] <= 1e-3


def test_a_fit_at_a_frontier_point_lands_near_it(gaussian, logistic, certify):
    table = skdce.frontier(DCE(logistic, 0.8, random_state=0), gaussian[0])
    point = table[table.remaining < 0.2].iloc[0]
    assert certify(U_y=point.ucl_y).sw2 == pytest.approx(point.sw2, rel=0.2)
    banded = DCE(logistic, 0.8, confidence="dkw", random_state=0)
    whole, fold = (skdce.frontier(banded, gaussian[0], n_samples=rows) for rows in (None, 300))
    assert fold.ucl_x[0] > 2 * whole.ucl_x[0]
