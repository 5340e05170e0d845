"""What a fitted map holds, and which cells it changes."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import Ridge
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skdce import DistributionalCounterfactual
from skdce._solver import problem
from skdce.targets import AtLeast, Mean, Shift

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def predict_steps(rows):
    return np.floor(np.asarray(rows)[:, :2].sum(axis=1))


def predict_rectified(rows):
    return jax.nn.relu(rows[:, 0] + rows[:, 1] - 1)


@pytest.mark.parametrize("surrogate", ["auto", "distill"])
@pytest.mark.parametrize("model", [predict_steps, predict_rectified])
def test_the_map_holds_no_fitted_row(model, surrogate):
    X = np.random.default_rng(0).normal(size=(200, 4))
    dce = DistributionalCounterfactual(
        model, 2.0, immutable=[3], surrogate=surrogate, max_iter=12, random_state=0
    ).fit(X)
    restarts = [iteration.restart for iteration in dce._map.flow.iterations]
    stored = pickle.dumps(dce)
    # The least and the greatest value of a column are its range.
    assert sum(cell.tobytes() in stored for cell in X.ravel()) <= 2 * X.shape[1]
    positions = (X - X.mean(axis=0)) / X.std(axis=0)
    assert any(restart.is_enabled for restart in restarts)
    for restart in restarts:
        assert (
            restart.offset[3] == 0 and abs(positions[:, :2] - restart.offset[:2].T).max(axis=1).min() > 1e-4
        )


@pytest.mark.parametrize(
    ("model", "surrogate", "is_compiled"),
    [
        (MLPRegressor(hidden_layer_sizes=(16, 8), learning_rate_init=0.02, random_state=0), "auto", False),
        (MLPRegressor(hidden_layer_sizes=(16, 8), learning_rate_init=0.02, random_state=0), "auto", True),
        (MLPRegressor(hidden_layer_sizes=(16, 8), learning_rate_init=0.02, random_state=0), None, False),
        (HistGradientBoostingRegressor(max_iter=20), "auto", False),
        (HistGradientBoostingRegressor(max_iter=20), None, False),
    ],
    ids=["gradient", "compiled", "differences", "trees", "coordinates"],
)
def test_every_changed_cell_is_needed_to_clear_a_bound(monkeypatch, model, surrogate, is_compiled):
    monkeypatch.setattr(problem, "_COMPILED_ROWS", 0 if is_compiled else np.inf)
    X = np.random.default_rng(1).normal(size=(150, 6)) @ (np.eye(6) + 0.3)
    model.fit(X, np.sin(X[:, 0]) + X[:, 1] * X[:, 2] / 3 + X[:, 3] - X[:, 4] / 2)
    Z = DistributionalCounterfactual(model, AtLeast(0.5), surrogate=surrogate, random_state=0).fit_transform(
        X
    )
    outputs = np.minimum(model.predict(Z), 0.5)
    restored = np.transpose([model.predict(np.where(np.arange(6) == column, X, Z)) for column in range(6)])
    # An output within the rounding margin of the bound does not count as clearing it.
    is_unneeded = (restored >= outputs[:, None] + 1e-5) | (restored == model.predict(Z)[:, None])
    assert (Z != X).sum() > 80 and not is_unneeded[Z != X].any()


@pytest.mark.parametrize("target", [AtLeast(Shift(5)), Shift(5), Mean(at_least=Shift(5))], ids=repr)
def test_a_column_never_moves_against_a_one_sided_target_to_offset_a_level(target):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"age": rng.integers(18, 70, 400), "degree": rng.choice(list("abc"), 400)})
    encoder = make_column_transformer((OneHotEncoder(), ["degree"]), remainder="passthrough")
    model = make_pipeline(encoder, Ridge()).fit(X, 0.5 * X.age + X.degree.map({"a": 0, "b": 15, "c": 40}))
    Z = DistributionalCounterfactual(model, target, tol=0.02, random_state=0).fit_transform(X)
    is_younger = Z.age < X.age
    assert (Z.age > X.age).sum() > 200
    # Under a two-sided target, age may make up for a level that overshoots.
    assert not (is_younger & (Z.degree == X.degree) if isinstance(target, Shift) else is_younger).any()


def test_a_row_weight_of_zero_lets_cells_move_that_only_lower_the_sliced_distance():
    X = np.random.default_rng(0).normal(size=(300, 3)) @ (np.eye(3) + 0.5)
    free, default = (
        DistributionalCounterfactual(
            lambda rows: rows[:, 0], AtLeast(0.5), row_weight=weight, random_state=0
        ).fit_transform(X)
        for weight in (0, 0.2)
    )
    assert (free != X)[:, 1:].mean() > 0.3 and not (default != X)[:, 1:].any()
