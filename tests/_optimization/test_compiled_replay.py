"""The compiled replay gives valid rows that are as good as the eager ones, whatever their batch."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdce import DistributionalCounterfactual
from skdce._optimization import compiled_replay, replay
from skdce._solver import problem
from skdce.targets import AtLeast, Mean, Quantile, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
WEIGHTS = np.array([1.0, -2.0, 0.5, 1.5])


@pytest.fixture
def eager_rows(monkeypatch):
    """Compile for tables of any size. The list collects the rows that fall back to the eager replay."""
    row_indices, replay_eagerly = [], replay._Replay.replay_eagerly

    def record_rows(self, pending, **options):
        row_indices.extend(pending)
        return replay_eagerly(self, pending, **options)

    monkeypatch.setattr(problem, "_COMPILED_ROWS", 0)
    monkeypatch.setattr(replay._Replay, "replay_eagerly", record_rows)
    return row_indices


def predict_network(rows):
    hidden = jnp.tanh(rows @ np.random.default_rng(0).normal(size=(4, 6)) / 2)
    return jax.nn.sigmoid(hidden.sum(axis=1) / 2 + rows @ WEIGHTS / 2)


def draw_rows(row_count, seed=0):
    return np.random.default_rng(seed).normal(size=(row_count, 4))


def build_accounts(row_count=1500):
    """Return a table with grids, listed values, gaps, levels, an order, a sum and an implication."""
    rng = np.random.default_rng(0)
    has_mail, opened = rng.random(row_count) < 0.5, rng.integers(1990, 2015, row_count)
    X = pd.DataFrame(
        {
            "day": rng.normal(30, 8, row_count).round(2),
            "night": rng.normal(20, 5, row_count).round(2),
            "opened": opened,
            "renewed": opened + rng.integers(0, 6, row_count),
            "term": rng.choice([6, 12, 36, 60], row_count),
            "income": np.where(rng.random(row_count) < 0.1, np.nan, rng.lognormal(3, 0.4, row_count)),
            "mail": np.where(has_mail, "yes", "no"),
            "messages": has_mail * rng.integers(5, 40, row_count),
            "region": rng.choice(list("abcde"), row_count),
        }
    )
    X["total"] = (X.day + X.night).round(2)
    scores = (
        X.opened / 6
        - X.total / 9
        + X.term / 40
        + X.income.fillna(20) / 12
        - X.messages / 15
        + 2 * (X.region == "c")
    )
    encoder = make_column_transformer(
        (OneHotEncoder(), ["mail", "region"]), remainder=make_pipeline(SimpleImputer(), StandardScaler())
    )
    labels = scores + rng.logistic(size=row_count) > scores.median()
    return X, make_pipeline(encoder, LogisticRegression()).fit(X, labels)


def compute_cost(X, Z):
    numbers = X.select_dtypes("number").columns
    level_changes = (X.drop(columns=numbers) != Z.drop(columns=numbers)).to_numpy().sum()
    return np.nansum(((Z[numbers] - X[numbers]) / X[numbers].std()) ** 2) + 3 * level_changes


def test_a_large_table_is_compiled_by_default_and_gets_the_known_optimum():
    X = draw_rows(problem._COMPILED_ROWS)
    model = LinearRegression().fit(X, X @ WEIGHTS)
    dce = DistributionalCounterfactual(
        model, AtLeast(0.0), scale=None, bounds=None, row_weight=1, random_state=0
    )
    Z = dce.fit_transform(X)
    assert dce._map.flow.backend != "eager" and model.predict(Z).min() >= 0
    expected = np.maximum(-X @ WEIGHTS, 0)[:, None] * WEIGHTS / (WEIGHTS @ WEIGHTS)
    np.testing.assert_allclose(Z - X, expected, rtol=3e-3, atol=1e-4)


@pytest.mark.parametrize("target", [stats.beta(5, 2), Mean(at_least=0.7)], ids=["distribution", "mean"])
def test_rows_do_not_depend_on_their_batch_their_order_or_a_pickle(eager_rows, target):
    X = draw_rows(1300)
    dce = DistributionalCounterfactual(predict_network, target, tol=0.02, random_state=0)
    Z, order = dce.fit_transform(X), np.random.default_rng(0).permutation(len(X))
    assert (Z != X).any(axis=1).mean() > 0.5 and len(eager_rows) < 0.02 * len(X)
    np.testing.assert_array_equal(dce.transform(X[order]), Z[order])
    for row in np.flatnonzero((Z != X).any(axis=1))[:3]:
        np.testing.assert_array_equal(dce.transform(X[[row]]), Z[[row]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dce)).transform(X[:50]), Z[:50])


@pytest.mark.parametrize(
    ("target", "options"),
    [
        (Rate(at_least=Shift(0.25)), {}),
        (Shift(0.1), {"max_changes": 3, "tol": 0.05}),
        (
            Quantile(0.3, at_least=0.5),
            {"prices": {"day": 1, "term": 2, "region": 12, "mail": {("yes", "no"): 6}}},
        ),
    ],
    ids=["rate", "max_changes", "prices"],
)
def test_a_mixed_table_keeps_its_constraints_at_the_eager_cost(eager_rows, monkeypatch, target, options):
    X, model = build_accounts()
    dce = DistributionalCounterfactual(model, target, random_state=0, **options)
    Z, spend = dce.fit_transform(X), dce.certificate_.spend
    # With prices, both columns of the order are immutable.
    assert set(dce.relations_.kind) == {"sum", "implication"} | (set() if "prices" in options else {"order"})
    assert dce._map.flow.backend != "eager" and len(eager_rows) < 0.05 * len(X)
    assert Z.dtypes.equals(X.dtypes) and Z.income.isna().equals(X.income.isna())
    assert set(Z.term) <= set(X.term) and Z.day.equals(Z.day.round(2))
    assert (Z.day + Z.night - Z.total).abs().max() < 0.0051 and (Z.opened <= Z.renewed).all()
    assert (Z.messages == 0).equals(Z.mail == "no")
    assert (Z.ne(X) & X.notna()).sum(axis=1).max() <= options.get("max_changes", X.shape[1])
    assert dce.transform(X[::7]).equals(Z[::7])

    monkeypatch.setattr(problem, "_COMPILED_ROWS", np.inf)
    eager = dce.fit_transform(X)
    if spend is None:
        assert compute_cost(X, Z) < 1.05 * compute_cost(X, eager)
    else:
        assert spend < 1.05 * dce.certificate_.spend


def test_a_chunk_goes_to_the_device_once_and_comes_back_once(eager_rows, monkeypatch, compilations):
    X = draw_rows(400)
    dce = DistributionalCounterfactual(
        LinearRegression().fit(X, X @ WEIGHTS), 1.0, n_jobs=1, random_state=0
    ).fit(X)
    transfers = []

    def count_transfers(name):
        function = getattr(jax, name)

        def transfer(*arguments):
            transfers.append(name)
            with jax.transfer_guard("allow"):
                return function(*arguments)

        monkeypatch.setattr(jax, name, transfer)

    count_transfers("device_put")
    count_transfers("device_get")
    replay_chunk, chunk_sizes = compiled_replay.CompiledReplay.replay_chunk, []

    def forbid_other_transfers(self, rows):
        chunk_sizes.append(len(rows.outputs))
        with jax.transfer_guard("disallow_explicit"):
            return replay_chunk(self, rows)

    monkeypatch.setattr(compiled_replay.CompiledReplay, "replay_chunk", forbid_other_transfers)
    compilations.clear()
    dce.transform(draw_rows(70_000, seed=1))
    assert sum(chunk_sizes) == 70_000 and len(chunk_sizes) > 1 and not eager_rows and not compilations
    # The first transfer is that of the map itself.
    assert transfers == ["device_put", *["device_put", "device_get"] * len(chunk_sizes)]


def test_every_matrix_product_has_full_precision(eager_rows, monkeypatch):
    get_program, texts = compiled_replay._get_program, []

    def record_program(*key):
        def run_program(*arguments):
            texts.append(get_program(*key).lower(*arguments).as_text())
            raise InterruptedError

        return run_program

    monkeypatch.setattr(compiled_replay, "_get_program", record_program)
    with pytest.raises(InterruptedError):
        DistributionalCounterfactual(predict_network, 0.7, tol=0.02, random_state=0).fit(draw_rows(200))
    products = [line for line in texts[0].splitlines() if "stablehlo.dot_general" in line]
    assert len(products) > 10 and all("[HIGHEST, HIGHEST]" in line for line in products)


def test_the_real_model_solves_again_the_rows_that_its_jax_form_gets_wrong(eager_rows):
    def predict_scores(rows):
        """Beyond the fitted range, the traced function and the real one differ."""
        penalty = 0.5 * (rows[:, 3] > 8) if isinstance(rows, np.ndarray) else 0.0
        return rows[:, :3] @ WEIGHTS[:3] - penalty

    X = draw_rows(300)
    dce = DistributionalCounterfactual(predict_scores, AtLeast(1.0), bounds=None, random_state=0).fit(X)
    assert dce.gradient_source_ == "jax" and not eager_rows
    X[::2, 3] = 9
    assert predict_scores(dce.transform(X)).min() >= 1
    assert eager_rows and all(index % 2 == 0 for index in eager_rows)


def test_columns_and_outputs_far_from_zero_keep_their_precision(eager_rows):
    X = 1e8 + draw_rows(300)
    model = LinearRegression().fit(X, X @ WEIGHTS)
    dce = DistributionalCounterfactual(
        model, AtLeast(Shift(0.5)), scale=None, bounds=None, row_weight=1, random_state=0
    )
    Z = dce.fit_transform(X)
    assert not eager_rows and ((Z - X) ** 2).sum(axis=1).mean() == pytest.approx(
        0.25 / (WEIGHTS @ WEIGHTS), rel=0.05
    )
