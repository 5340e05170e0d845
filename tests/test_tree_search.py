"""The search on trees, against mixed-integer programming and brute force."""

import importlib
import io
import itertools
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skdce import DistributionalCounterfactual as DCE
from skdce._row_solvers.tree_search import descent
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
RAW_UNITS = {"scale": None, "bounds": None, "row_weight": 1, "random_state": 0}


@pytest.fixture
def exact_solver(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    return importlib.import_module("exact_trees").ExactSolver


@pytest.fixture(scope="module")
def boosting_model(gaussian):
    return HistGradientBoostingClassifier(max_iter=30).fit(*gaussian)


def test_the_exact_solver_agrees_with_exhaustive_search(gaussian, exact_solver):
    X, y = np.rint(gaussian[0]), gaussian[1]
    model, grid = (
        GradientBoostingClassifier(n_estimators=15).fit(X, y),
        np.array([*itertools.product(range(-5, 6), repeat=4)]),
    )
    approved, solver = grid[model.predict(grid) == 1], exact_solver(model)
    for row in X[model.predict(X) == 0][:8]:
        assert solver.least(row, whole=True) == pytest.approx(
            ((approved - row) ** 2).sum(axis=1).min(), abs=1e-3
        )


@pytest.mark.parametrize("is_integer", [False, True])
@pytest.mark.parametrize(
    ("model", "max_ratio"),
    [
        (DecisionTreeClassifier(max_depth=7, random_state=0), 1.001),
        (RandomForestClassifier(6, max_depth=5, random_state=0), 1.15),
        (LGBMClassifier(n_estimators=12, num_leaves=12, verbose=-1), 1.15),
    ],
    ids=lambda value: type(value).__name__,
)
def test_cost_is_near_the_optimum(gaussian, exact_solver, model, max_ratio, is_integer):
    X = np.rint(2 * gaussian[0]) if is_integer else gaussian[0]
    model = clone(model).fit(X, gaussian[1])
    rows, solver = X[model.predict(X) == 0][:20], exact_solver(model)
    Z = DCE(model, Rate(at_least=1.0), **RAW_UNITS).fit_transform(rows)
    min_cost = sum(solver.least(row, whole=is_integer) for row in rows)
    assert model.predict(Z).all() and 0.999 * min_cost <= ((Z - rows) ** 2).sum() <= max_ratio * min_cost


@pytest.mark.parametrize(
    "target",
    [
        0.6,
        stats.beta(4, 2),
        Shift(0.03),
        AtLeast(0.6),
        AtMost(0.4),
        Mean(at_least=0.7),
        Quantile(0.3, at_least=0.6),
    ],
    ids=lambda target: type(target).__name__,
)
def test_every_target_is_reached_as_closely_as_by_coordinate_search(gaussian, boosting_model, target):
    read, probed = (
        DCE(boosting_model, target, tol=0.1, surrogate=surrogate, random_state=0).fit(gaussian[0][:200])
        for surrogate in ("auto", None)
    )
    assert (read.gradient_source_, probed.gradient_source_) == ("trees", "finite_difference")
    assert read.certificate_.reached and read.certificate_.sw2 < 1.1 * probed.certificate_.sw2


@pytest.mark.parametrize(
    "model", [XGBClassifier(n_estimators=20), HistGradientBoostingClassifier(max_iter=20)]
)
@pytest.mark.parametrize("decimals", [1, 15])
def test_a_changed_cell_is_adjacent_to_its_split_and_survives_csv_and_float32(gaussian, model, decimals):
    X = pd.DataFrame(1000 + gaussian[0].round(decimals), columns=list("abcd")).round(decimals)
    model = clone(model).fit(X, gaussian[1])
    Z = DCE(model, Rate(at_least=1.0), **RAW_UNITS).fit_transform(X[:300])
    for rows in (
        Z,
        Z.where(X[:300] == Z, Z.astype("float32")),
        pd.read_csv(io.StringIO(Z.to_csv(index=False))),
    ):
        assert model.predict(rows)[Z.ne(X[:300]).any(axis=1)].all()
    for name in X:
        shortened = Z.assign(
            **{name: (Z[name] + np.sign(X[name] - Z[name]) * max(0.1**decimals, 1e-3)).round(9)}
        )
        moved = Z[name] != X[name][:300]
        assert (model.predict_proba(shortened)[moved] != model.predict_proba(Z)[moved]).all()


def test_constraints_hold(loans, loan_pipeline):
    model, X = loan_pipeline(HistGradientBoostingClassifier(max_iter=30)), loans[0]
    constraints = {
        "immutable": ["sex"],
        "direction": {"age": "increase"},
        "bounds": {"income": "20%"},
        "max_changes": 2,
    }
    dce = DCE(model, Rate(at_least=0.85), target_class="good", random_state=0, **constraints)
    Z = dce.fit_transform(X)
    assert dce.gradient_source_ == "trees" and (model.predict(Z) == "good").mean() == 0.85
    assert Z.sex.equals(X.sex) and (Z.age >= X.age).all() and (Z.months % 6 == 0).all()
    assert (Z.ne(X) & X.notna()).sum(axis=1).max() == 2 and (
        Z.income / X.income - 1
    ).abs().max() <= 0.2 + 1e-12
    assert Z.isna().equals(X.isna())


def test_valid_holds(gaussian, boosting_model):
    X = gaussian[0][:150]
    dce = DCE(boosting_model, Rate(at_least=0.8), valid=lambda rows: rows[:, 0] < rows[:, 2], random_state=0)
    Z = dce.fit_transform(X)
    moved = (Z != X).any(axis=1)
    assert dce.gradient_source_ == "trees" and (Z[moved, 0] < Z[moved, 2]).all()


def test_a_model_that_reads_only_a_derived_column_is_moved_through_its_sources():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"debt": rng.uniform(1, 9, 800), "income": rng.uniform(5, 9, 800)}).eval(
        "ratio = debt / income"
    )
    model = DecisionTreeClassifier().fit(X, X.ratio < 0.5)
    dce = DCE(
        model, Rate(at_least=0.8), derived={"ratio": lambda rows: rows.debt / rows.income}, random_state=0
    )
    Z, probed = dce.fit_transform(X), clone(dce).set_params(surrogate=None).fit(X)
    np.testing.assert_allclose(Z.ratio, Z.debt / Z.income)
    assert dce.gradient_source_ == "trees" and dce.certificate_.sw2 < 1.25 * probed.certificate_.sw2


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_transform_is_independent_of_batch_and_order(gaussian, classes):
    X = np.where(np.random.default_rng(0).random((1200, 4)) < 0.05, np.nan, gaussian[0])
    score = np.nansum(X, axis=1)
    if classes:
        model = HistGradientBoostingClassifier(max_iter=20).fit(X, np.digitize(score, [0, 1][: classes - 1]))
        dce = DCE(model, Rate(at_least=0.7), target_class=1, random_state=0)
    else:
        dce = DCE(HistGradientBoostingRegressor(max_iter=20).fit(X, score), 1.0, tol=0.05, random_state=0)
    np.testing.assert_array_equal(dce.fit_transform(X[:300]), dce.transform(X[:300]))
    Z = dce.transform(X)
    np.testing.assert_array_equal(dce.transform(X[::-7]), Z[::-7])
    np.testing.assert_array_equal(np.vstack([dce.transform(X[k : k + 1]) for k in range(20)]), Z[:20])


def test_numba_is_loaded_only_for_trees_and_needs_no_writable_directory():
    code = """
import sys, numpy as np, skdce
from sklearn.tree import DecisionTreeRegressor
X = np.random.default_rng(0).normal(size=(50, 2))
skdce.DistributionalCounterfactual(lambda rows: rows[:, 0], 0.0).fit(X)
assert "numba" not in sys.modules
import tempfile
def raise_permission_error(*arguments, **options): raise PermissionError
tempfile.TemporaryFile = raise_permission_error  # numba calls it to test a directory
dce = skdce.DistributionalCounterfactual(DecisionTreeRegressor().fit(X, X[:, 0]), 0.0, tol=0.1).fit(X)
from skdce._row_solvers.tree_search.descent import search_rows
assert dce.gradient_source_ == "trees" and dce.certificate_.reached
assert search_rows.stats.cache_path is None
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def to_records(value):
    """Compiled code reads fields as attributes. Plain Python needs record arrays for that."""
    if isinstance(value, tuple):
        return type(value)(*map(to_records, value))
    return value.view(np.recarray) if isinstance(value, np.ndarray) and value.dtype.names else value


@pytest.mark.parametrize("target", [Rate(at_least=1.0, threshold=1.0), 0.3])
def test_no_descent_cycles(monkeypatch, target):
    X = np.random.default_rng(0).normal(size=(600, 5))
    model = ExtraTreesRegressor(12, min_samples_leaf=8, random_state=0).fit(
        X, X[:, 0] * X[:, 1] + X[:, 2:].sum(axis=1) / 2
    )
    search_rows, run_descent = descent.search_rows.py_func, descent._run_descent
    accumulate_steps, traversal_counts = descent.accumulate_steps, []

    def count_descent(*arguments):
        traversal_counts.append(0)
        return run_descent(*arguments)

    def count_traversal(*arguments):
        traversal_counts[-1] += 1
        return accumulate_steps(*arguments)

    monkeypatch.setattr(descent, "search_rows", lambda *arguments: search_rows(*map(to_records, arguments)))
    monkeypatch.setattr(descent, "_run_descent", count_descent)
    monkeypatch.setattr(descent, "accumulate_steps", count_traversal)
    with warnings.catch_warnings(action="ignore"):
        DCE(model, target, max_iter=1, random_state=0).fit(X[:25])
    assert 1 < max(traversal_counts) < descent._MAX_TRAVERSALS / 2
