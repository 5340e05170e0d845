"""The Gauss-Newton step, against SciPy's optimisers and brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
from fit_problems import build_fit_problem, draw_normal
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import expit

from skdce import DistributionalCounterfactual
from skdce._optimization.transport_map import Iteration, init_state, run_iteration
from skdce._row_solvers.link import Link
from skdce._row_solvers.sensitivity import estimate_level_effects, estimate_sensitivity
from skdce._support.settings import own_settings
from skdce._table.space import next_allowed, snap
from skdce.targets import AtLeast


def run_iterations(problem, multiplier, count):
    objective, rows, solver = problem.objective, problem.rows, problem.config.solver
    plan = objective.goal.plan(objective.build_row_outputs(rows, rows.outputs), 0.0, False)
    state = init_state(solver, rows)
    for _ in range(count):
        iteration = Iteration(None, plan, multiplier, 1.0, np.inf, solver, None)
        with own_settings():
            state = run_iteration(objective, problem.row_evaluator, iteration, rows, state)
    return state.point.values.T


@pytest.mark.parametrize("seed", range(3))
def test_steps_solve_a_linear_model_within_its_bounds(seed):
    X, weights, multiplier = draw_normal(12, 5, seed=seed), draw_normal(5, seed=seed + 9), 3.0
    problem = build_fit_problem(lambda rows: rows @ weights, X, 9.0, bounds=(-3.0, 3.0))
    unit = problem.objective.cost.unit[:, 0]
    for row, found in zip(X, run_iterations(problem, multiplier, 3)):
        expected = minimize(
            lambda z, x=row: (((z - x) / unit) ** 2).sum() + multiplier * (z @ weights - 9) ** 2,
            row,
            bounds=[(-3, 3)] * 5,
            tol=1e-12,
        )
        np.testing.assert_allclose(found, expected.x, atol=1e-3)


def test_one_step_crosses_a_logistic_threshold_from_its_saturated_tail():
    X, weights = draw_normal(60, 3), np.array([3.0, -2.0, 1.0])
    problem = build_fit_problem(
        lambda rows: expit(rows @ weights - 3),
        X,
        AtLeast(0.9),
        bounds=None,
        scale=None,
        surrogate="auto",
        step={0: None},
    )
    Z = run_iterations(problem, 1e30, 1)
    expected = np.maximum(3 + np.log(9) - X @ weights, 0)[:, None] * weights / (weights @ weights)
    assert expit(X @ weights - 3).min() < 1e-4 and expit(Z @ weights - 3).min() >= 0.9
    np.testing.assert_allclose(Z - X, expected, atol=0.02)


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 10**6))
def test_levels_and_grids_cost_about_the_least_of_all_combinations(seed):
    rng, values = (
        np.random.default_rng(seed),
        {"a": range(9), "b": [0, 1, 5, 12], "c": list("xyz"), "d": [0, 1]},
    )
    X = pd.DataFrame({name: rng.choice(options, 120) for name, options in values.items()})
    weights, effects = rng.uniform(0.2, 1, 3) * [1, 0.5, 3], dict(zip("xyz", rng.uniform(0, 5, 3)))

    def predict_scores(rows):
        return rows[["a", "b", "d"]].to_numpy() @ weights + rows.c.map(effects).to_numpy(float)

    def compute_costs(before, after):
        numbers = (after[["a", "b", "d"]].to_numpy() - before[["a", "b", "d"]].to_numpy()) / X[
            ["a", "b", "d"]
        ].std(ddof=0).to_numpy()
        level_cost = 2 / (1 - (X.c.value_counts(normalize=True) ** 2).sum())
        return (numbers**2).sum(axis=1) + level_cost * (after.c.to_numpy() != before.c.to_numpy())

    bound = np.quantile(predict_scores(X), 0.7) + 1e-3
    Z = DistributionalCounterfactual(
        predict_scores, AtLeast(bound), row_weight=1, relations=None, random_state=0
    ).fit_transform(X)
    feasible = pd.DataFrame(itertools.product(*values.values()), columns=list(values))
    feasible = feasible[predict_scores(feasible) >= bound]
    least = sum(compute_costs(X.iloc[[row]], feasible).min() for row in range(len(X)))
    assert predict_scores(Z).min() >= bound and least - 1e-6 <= compute_costs(X, Z).sum() < 1.08 * least


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([None, -1, 1]))
def test_float32_rounding_agrees_with_the_exact_grids(seed, direction):
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.integers(1990, 2020, 200),
            rng.normal(50, 5, 200).round(1),
            rng.choice([0.5, 2, 7, 30], 200),
            (rng.random(200) < 0.5) * rng.integers(40, 400, 200),
            rng.normal(size=200),
        ]
    )
    problem = build_fit_problem(lambda rows: rows.sum(axis=1), X, 2100.0)
    rows, evaluator, space = problem.rows, problem.row_evaluator, problem.evaluator.table.space
    displacement = np.clip(np.float32(rng.normal(size=X.T.shape)), 0.999 * rows.lower, 0.999 * rows.upper)
    values = evaluator.decode_displacement(rows, displacement)
    expected = snap(space, rows.box, values) if direction is None else next_allowed(space, values, direction)
    directions = None if direction is None else np.full_like(displacement, direction)
    rounded = evaluator.feasible_set.round_cells(rows, displacement, directions)
    assert np.mean(abs(rounded - evaluator.encode_values(rows, expected)) < 1e-5) > 0.995


def test_the_sensitivity_tells_slopes_from_steps_and_from_no_effect():
    X = draw_normal(300, 3)
    problem = build_fit_problem(lambda rows: 3 * rows[:, 0] + np.floor(2 * rows[:, 1]), X, bounds=None)
    found = estimate_sensitivity(
        np.random.default_rng(0), problem.evaluator, problem.objective.cost, problem.rows, 1.0, [Link()]
    )
    assert found.is_stepped.ravel().tolist() == [False, True, False] and not found.is_linear
    np.testing.assert_allclose(found.strength.ravel(), [3, 2, 0] * X.std(axis=0), rtol=0.1)


def test_level_effects_tell_additive_levels_from_an_interaction():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"first": rng.choice(list("ab"), 200), "second": rng.choice(list("ab"), 200)})
    models = (
        lambda rows: 2.0 * (rows["first"] == "b") + (rows.second == "b"),
        lambda rows: 1.0 * (rows["first"] == rows.second),
    )
    additive, interacting = (
        estimate_level_effects(
            problem.evaluator, problem.rows, np.ones((2, 1), bool), Link(), problem.objective.precision
        )
        for problem in (build_fit_problem(model, X) for model in models)
    )
    np.testing.assert_allclose(additive.effects, [[-1, 1], [-0.5, 0.5]])
    assert additive.interaction == pytest.approx(0) and interacting.interaction > 0.5
