"""The parts of the coordinate search, against closed forms and exhaustive search."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.special import expit

from skdce import DistributionalCounterfactual
from skdce._fitting.sampling import first_sample
from skdce._goals.goal import RowOutputs
from skdce._goals.losses import Precision
from skdce._row_solvers.coordinate_search.combination import Moves, Probes, combine_moves
from skdce._row_solvers.coordinate_search.partial_dependence import scan_partial_dependence
from skdce._row_solvers.coordinate_search.score_cache import ScoreCache
from skdce._row_solvers.host import HostProblem, RowRandom
from skdce._row_solvers.link import Link
from skdce._support.settings import own_settings
from skdce.targets import resolve


def draw_normal(*shape):
    return np.random.default_rng(0).normal(size=shape)


def build_problem(model, X, **settings):
    explainer = DistributionalCounterfactual(
        model, 1.0, surrogate=None, relations=None, random_state=0, **settings
    )
    with own_settings():
        inputs = explainer._pose(X, None)
        return first_sample(inputs).problem(inputs, 1.0)


def build_host_problem(problem, target, multiplier):
    """Return the problem of the factual rows, without a sliced term and without an L0 penalty."""
    rows, space = problem.rows, problem.evaluator.table.space
    goal = resolve(target, rows.outputs, (-np.inf, np.inf))
    outputs = RowOutputs(rows.outputs, rows.outputs, np.full_like(rows.outputs, 0.5))
    loss = goal.loss(goal.plan(outputs, 0.0, False), outputs, multiplier, Precision.of(1.0))
    max_cost, l0_penalty = rows.affordable(np.inf), np.zeros_like(rows.outputs)
    return HostProblem(space, problem.objective.cost, rows, max_cost, rows.box.origin, l0_penalty, loss)


def test_combined_probes_are_near_the_best_subset():
    X, rng = draw_normal(60, 6), np.random.default_rng(1)
    problem = build_problem(lambda rows: rows.sum(axis=1), X, bounds=None)
    host_problem = build_host_problem(problem, 5.0, 2.0)
    values = X.T + rng.exponential(size=(6, 60)) * rng.choice([-0.2, 1, 1], (6, 60))
    start = host_problem.score_candidate(host_problem.box.origin, host_problem.rows.outputs)
    moves = Moves(values, values - X.T, host_problem.compute_cell_costs(values))
    probes = Probes(np.arange(6), moves, start.outputs + moves.effects)
    result = combine_moves(
        problem.evaluator, host_problem, start, probes, moves, Link(), np.sign(5 - start.outputs)
    )
    subsets = [np.where(np.array(mask)[:, None], values, X.T) for mask in itertools.product([0, 1], repeat=6)]
    optimum = np.min(
        [sum(host_problem.score_candidate(rows, rows.sum(axis=0))[2:]) for rows in subsets], axis=0
    )
    np.testing.assert_allclose(result.outputs, result.values.sum(axis=0), atol=1e-9)
    assert optimum.sum() - 1e-6 <= (result.cost + result.loss).sum() < 1.03 * optimum.sum()


def test_a_probe_without_an_effect_can_replace_a_costlier_change():
    X = np.random.default_rng(0).uniform(-1, 0, (40, 2))
    problem = build_problem(lambda rows: 1.0 * (rows.max(axis=1) > 0.5), X, bounds=None)
    host_problem, ones = build_host_problem(problem, 1.0, 1e4), np.ones(len(X))
    start = host_problem.score_candidate(np.array([5 * ones, X[:, 1]]), ones)
    values, outputs = np.array([X[:, 0], ones]), np.array([0 * ones, ones])
    extra_cost = host_problem.compute_cell_costs(values) - host_problem.compute_cell_costs(start.values)
    probes = Probes(np.arange(2), moves := Moves(values, outputs - 1, extra_cost), outputs)
    result = combine_moves(problem.evaluator, host_problem, start, probes, moves, Link(), ones)
    np.testing.assert_array_equal(result.values, values)


def test_a_scan_finds_the_splits_and_their_effects():
    splits, effects = np.array([-1.1, 0.3, 1.7]), np.array([1.0, -3.0, 0.5])
    problem = build_problem(lambda rows: (rows[:, :1] > splits) @ effects, draw_normal(300, 2))
    dependence = scan_partial_dependence(
        problem.evaluator, problem.objective.cost, problem.rows, np.array([0]), 1e-9
    )
    assert (dependence.high[:-1] <= splits).all() and (splits < dependence.low[1:]).all()
    np.testing.assert_allclose(dependence.low[1:], splits, atol=0.015)
    np.testing.assert_allclose(np.diff(dependence.effect), effects)


def sum_steps(rows):
    return np.floor(2 * np.clip(rows, -2, 2)).sum(axis=1)


def scan_features(model, X):
    problem = build_problem(model, X)
    feature_indices = np.arange(X.shape[1])
    return scan_partial_dependence(
        problem.evaluator, problem.objective.cost, problem.rows, feature_indices, 1e-9
    )


@pytest.mark.parametrize(
    ("inverse_link", "is_logit"),
    [(expit, True), (lambda scores: 0.5 + scores / 32, False), (lambda scores: scores, False)],
    ids=["logistic", "linear probability", "regression"],
)
def test_a_scan_chooses_the_link_under_which_the_model_is_additive(inverse_link, is_logit):
    dependence = scan_features(lambda rows: inverse_link(sum_steps(rows)), draw_normal(100, 3))
    assert dependence.link.is_logit == is_logit


def test_cached_effects_are_relative_to_the_current_cell():
    dependence = scan_features(sum_steps, draw_normal(100, 1))
    first, second, third = (np.full((1, 2), interval) for interval in (1, 3, 5))
    cache = ScoreCache.from_shape(len(dependence.low), 1, 2).set_cells(
        dependence, dependence.low[first], first
    )
    cache.store_effects(second, np.array([[7.0, np.nan]]))
    moves = Moves(dependence.low[third], np.array([[10.0, 20.0]]), np.zeros((1, 2)))
    cache = cache.apply_moves(moves.values, moves).set_cells(dependence, moves.values, third)
    effects = cache.get_effects(np.stack([first, second, third]))[:, 0]
    np.testing.assert_allclose(effects, [[-10, -20], [-3, np.nan], [0, 0]])


def test_the_cache_saves_model_rows(monkeypatch):
    X = draw_normal(300, 5)

    def count_model_rows():
        row_counts = []

        def predict_outputs(rows):
            row_counts.append(len(rows))
            return sum_steps(rows)

        explainer = DistributionalCounterfactual(
            predict_outputs, 3.0, surrogate=None, tol=0.05, random_state=0
        ).fit(X)
        assert explainer.certificate_.reached
        return sum(row_counts) / explainer.n_iter_

    cached_count = count_model_rows()
    monkeypatch.setattr("skdce._row_solvers.coordinate_search.solver._REFRESH_PROBABILITY", 1.0)
    assert cached_count < 0.85 * count_model_rows()


def test_transform_is_independent_of_batch_and_order():
    X = draw_normal(120, 9)
    explainer = DistributionalCounterfactual(
        lambda rows: expit(sum_steps(rows) / 4), 0.7, surrogate=None, tol=0.1, random_state=0
    )
    expected = explainer.fit_transform(X)
    np.testing.assert_array_equal(explainer.transform(X[::-7]), expected[::-7])
    np.testing.assert_array_equal(
        np.vstack([explainer.transform(X[[row]]) for row in range(5)]), expected[:5]
    )


def test_row_random_numbers_are_uniform_and_independent_of_the_batch():
    rows = SimpleNamespace(key=np.random.default_rng(0).integers(2**20, size=4000) / 2**20)
    draws = RowRandom(7, rows).draw_uniform(6)
    np.testing.assert_array_equal(
        RowRandom(7, SimpleNamespace(key=rows.key[::-9])).draw_uniform(6), draws[:, ::-9]
    )
    np.testing.assert_allclose(np.sort(draws), np.linspace(0, 1, 4000) + 0 * draws, atol=0.04)
    assert abs(np.corrcoef(draws) - np.eye(6)).max() < 0.08
