"""The losses, the selection, the multiplier and the stopping rule, against closed forms."""

import math

import numpy as np
import pytest
from fit_problems import build_fit_problem, draw_normal
from scipy.optimize import minimize_scalar

from skdce._goals.goal import RowOutputs
from skdce._goals.losses import Precision
from skdce._optimization.transport_map import Iteration, build_problem, init_state
from skdce._row_solvers.restoration import restore_cells
from skdce._solver.budgets import MET, OVER_BUDGET, SHORT, Budgets, Rank
from skdce._solver.multiplier import Multiplier
from skdce._solver.selection import Moves, choose_cut
from skdce._solver.stopping import Progress
from skdce._transport.kernels import take_rows
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Shift, resolve

UNBOUNDED = (-np.inf, np.inf)
PRECISION = Precision.of(1.0)


def build_loss(target, factual, multiplier=1.0):
    goal, outputs = resolve(target, factual, UNBOUNDED), RowOutputs(factual, factual, 0.5 + 0 * factual)
    return goal.loss(goal.plan(outputs, 0.0, False), outputs, multiplier, PRECISION)


def test_the_losses_of_a_distribution_add_up_to_its_transport_cost():
    ot = pytest.importorskip("ot")
    outputs, values = draw_normal(40), 2 + 3 * draw_normal(40, seed=1)
    assert build_loss(values, outputs)(outputs).mean() == pytest.approx(ot.emd2_1d(outputs, values))


@pytest.mark.parametrize("target", [2.0, AtLeast(2.0), AtMost(-1.0), Shift(0.5), Mean(at_most=-1)], ids=repr)
@pytest.mark.parametrize("multiplier", [0.3, 40.0])
def test_a_price_minimises_cost_plus_loss_under_a_linear_model(target, multiplier):
    factual, gain = draw_normal(8), 1.7
    loss = build_loss(target, factual, multiplier)
    for row, price in enumerate(loss.price(factual, gain) * (1 + 1e-9)):
        row_loss = take_rows(loss, np.array([row]))

        def compute_objective(price, row_loss=row_loss, start=factual[row]):
            return price**2 * gain + row_loss(np.array([start + price * gain]))[0]

        best = minimize_scalar(compute_objective, bounds=(-30, 30), method="bounded", options={"xatol": 1e-9})
        assert compute_objective(price) <= best.fun + 0.01 * abs(best.fun) + 1e-7


def test_a_bound_itself_counts_wherever_the_rule_says_so():
    factual, outputs = np.zeros(3), np.array([np.nextafter(1, 0), 1.0, 1.001])
    met = {
        AtLeast(1.0): [False, True, True],
        Quantile(0.5, at_least=1.0): [False, True, True],
        Rate(at_least=0.5, threshold=1.0): [False, False, True],
    }
    for target, expected in met.items():
        assert (build_loss(target, factual)(outputs) == 0).tolist() == expected


def test_a_row_costs_the_sum_of_its_cells():
    X = draw_normal(50, 4) * [1, 10, 100, 0.1]
    cost = build_fit_problem(lambda rows: rows[:, 0], X, costs={1: 3}).objective.cost
    moves, penalty = draw_normal(4, 50, seed=1) * (draw_normal(4, 50, seed=2) > 0), np.linspace(0, 1, 50)
    expected = [1, 3, 1, 1] @ ((moves / X.std(axis=0)[:, None]) ** 2 + penalty * (moves != 0))
    np.testing.assert_allclose(cost.of_rows(X.T + moves, X.T, toll=penalty), expected, rtol=1e-6)
    np.testing.assert_allclose(cost.of_cells(X.T + moves, X.T, X.T, penalty).sum(axis=0), expected)


def test_a_cut_keeps_the_cheapest_moves_that_meet_a_rate():
    problem = build_fit_problem(
        lambda rows: rows[:, 0], X := draw_normal(100, 2), Rate(at_least=0.8, threshold=0)
    )
    values = np.array([np.maximum(X[:, 0], 0.001), X[:, 1]])
    costs = problem.objective.compute_move_costs(problem.rows, values)
    moves = Moves.from_costs(problem.objective, problem.rows, values, values[0], costs)
    cut = choose_cut(
        Budgets.of(problem.baseline), moves.price, lambda cut: moves.assessed(problem.baseline, cut)
    )
    assert set(np.flatnonzero(moves.price > cut)) & set(np.flatnonzero(X[:, 0] <= 0)) == set(
        np.argsort(X[:, 0])[:20]
    )


@pytest.mark.parametrize("power", [0.1, 1, 2, 4])
def test_the_multiplier_finds_the_root_of_a_power_law(power):
    multiplier = Multiplier(1.0, most=1.7)
    for _ in range(25):
        multiplier = multiplier.balanced(power * math.log(500 / multiplier.value))
    assert multiplier.value == pytest.approx(500, rel=0.05)
    assert multiplier.eta == pytest.approx(500 / 501, abs=1e-3)


def test_the_loop_stops_once_a_balanced_step_brings_no_progress():
    def run_steps(ranks, signal=0.0):
        progress, kept = Progress(Rank(SHORT, 9.0), patience=2, tolerance=0.01), 0
        for step, rank in enumerate(ranks, 1):
            kept = step if progress.keeps(Rank(*rank), signal) else kept
            if progress.settled:
                return kept, step

    falling = [(SHORT, 1.0), (MET, 3.0), (MET, 2.0), *[(MET, 1.999)] * 20]
    assert run_steps(falling) == (5, 5)
    assert run_steps(falling, signal=1.0) == (11, 11)
    assert run_steps([(MET, 1.0), *[(OVER_BUDGET, 0.0)] * 20]) == (1, 9)
    assert run_steps([(SHORT, 1.0)] * 20, signal=-0.01) == (1, 3)
    assert run_steps([(SHORT, 1.0)] * 20, signal=0.01) == (1, 9)


def test_restoration_keeps_one_of_two_cells_that_substitute_for_each_other():
    X = np.random.default_rng(0).uniform(-1, 0, (40, 3))
    X[-1] = 5
    problem = build_fit_problem(lambda rows: 1.0 * (rows[:, :2].max(axis=1) > 0.5), X, bounds=None)
    rows, solver, evaluator = (
        take_rows(problem.rows, np.arange(5)),
        problem.config.solver,
        problem.row_evaluator,
    )
    moved, iteration = (
        np.array([[1.0], [4.0], [1.0]]) + np.zeros(5),
        Iteration(None, None, 1.0, 1.0, np.inf, solver, None),
    )
    row_problem = build_problem(
        problem.objective, iteration, rows, init_state(solver, rows), build_loss(1.0, rows.outputs)
    )
    point = evaluator.score_values(row_problem, moved, np.ones(5))
    restored = restore_cells(evaluator, row_problem, point, -abs(point.displacement), 3)
    np.testing.assert_array_equal(restored.values, [moved[0], X[:5, 1], X[:5, 2]])
