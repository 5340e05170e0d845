import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdce import DistributionalCounterfactual as DCE
from skdce import metrics
from skdce.targets import Rate, Shift

WEIGHTS = np.array([1.0, -2.0, 0.5, 1.5])
pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def linear(X):
    return X @ WEIGHTS


@pytest.mark.parametrize("surrogate", ["auto", None])
@pytest.mark.parametrize("row_weight", [0.0, 0.2, 1.0])
def test_a_linear_model_gets_the_known_optimum(gaussian, surrogate, row_weight):
    X = gaussian[0][:300]
    dce = DCE(
        linear,
        Shift(2.0),
        scale=None,
        bounds=None,
        tol=0.01,
        row_weight=row_weight,
        surrogate=surrogate,
        random_state=0,
    )
    moves = dce.fit_transform(X) - X
    # A tenth of the shift may remain, and no map beats the translation that gives the rest.
    best = 1.8 * WEIGHTS / (WEIGHTS @ WEIGHTS)
    np.testing.assert_allclose(moves.mean(axis=0), best, atol=0.02)
    assert best @ best / 4 <= dce.certificate_.sw2 <= 1.03 * best @ best / 4
    assert 0.009 < dce.certificate_.remaining <= 0.01


def test_a_rate_moves_the_nearest_rows_just_past_the_threshold(gaussian):
    X = gaussian[0][:300]
    Z = DCE(
        linear, Rate(at_least=0.8, threshold=0), scale=None, bounds=None, row_weight=1.0, random_state=0
    ).fit_transform(X)
    nearest = np.sort(-linear(X)[linear(X) <= 0])[: 240 - (linear(X) > 0).sum()]
    assert (linear(Z) > 0).sum() == 240
    assert ((Z - X) ** 2).sum() < 1.6 * (nearest**2).sum() / (WEIGHTS @ WEIGHTS)


def test_the_sliced_term_makes_the_data_closer_than_row_moves_alone(gaussian, logistic):
    sliced, own = (
        DCE(logistic, 0.5, row_weight=w, random_state=0).fit(gaussian[0]).certificate_ for w in (0.1, 1)
    )
    assert sliced.sw2 < 0.9 * own.sw2


def test_rows_leave_the_flat_part_of_a_model():
    X = np.random.default_rng(0).normal(size=(200, 4))

    def rectified(rows):
        return jnp.maximum(rows[:, 0] + rows[:, 1] - 1, 0)

    dce = DCE(rectified, 1.0, random_state=0).fit(X)
    assert (rectified(X) == 0).mean() > 0.7
    assert rectified(dce.transform(X[::-1] * 0.9)).min() > 0.8


@pytest.mark.parametrize("surrogate", ["auto", None, "distill"])
@pytest.mark.parametrize("target", [stats.beta(5, 2), Rate(at_least=0.8)], ids=["beta", "rate"])
def test_transform_replays_the_fit_on_each_row_alone(gaussian, logistic, surrogate, target):
    X = gaussian[0][:300]
    dce = DCE(logistic, target, surrogate=surrogate, tol=0.01, random_state=0)
    Z, order = dce.fit_transform(X), np.random.default_rng(0).permutation(300)
    assert (Z != X).any()
    np.testing.assert_array_equal(dce.transform(X[order]), Z[order])
    for row in np.flatnonzero((Z != X).any(axis=1))[:3]:
        np.testing.assert_array_equal(dce.transform(X[[row]]), Z[[row]])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dce)).transform(X[:50]), Z[:50])


@pytest.mark.parametrize(
    "model", [LogisticRegression(), RandomForestClassifier(5, random_state=0)], ids=["twin", "trees"]
)
@pytest.mark.parametrize("surrogate", ["auto", None])
def test_transform_replays_a_wider_table_on_each_row_alone(model, surrogate):
    X = np.random.default_rng(0).normal(size=(150, 20))
    dce = DCE(model.fit(X, X[:, :5].sum(axis=1) > 0), Rate(at_least=0.9), surrogate=surrogate, random_state=0)
    Z, some = dce.fit_transform(X), np.random.default_rng(0).permutation(150)[:37]
    np.testing.assert_array_equal(dce.transform(X[some]), Z[some])


def test_the_map_carries_over_to_new_rows(gaussian, logistic):
    dce = DCE(logistic, 0.9, tol=0.02, bounds=None, random_state=0).fit(gaussian[0][:300])
    assert dce.certify(gaussian[0][300:]).w2 < 1.5 * dce.certificate_.w2


def test_one_seed_fixes_everything(gaussian, logistic):
    first, again, other = (DCE(logistic, 0.8, random_state=seed).fit(gaussian[0][:100]) for seed in (0, 0, 1))
    assert first.certificate_ == again.certificate_ != other.certificate_
    assert first.history_.equals(again.history_)


def test_the_certificate_is_that_of_the_returned_rows(gaussian, logistic):
    X = gaussian[0][:300] * [1, 10, 100, 0.1]
    dce = DCE(linear, 5.0, random_state=0)
    Z = dce.fit_transform(X)
    assert dce.certificate_.w2 == pytest.approx(np.mean((linear(Z) - 5) ** 2))
    independent = metrics.sliced_wasserstein_squared(
        X / X.std(0), Z / X.std(0), n_projections=2000, random_state=1
    )
    assert dce.certificate_.sw2 == pytest.approx(independent, rel=0.2)
    assert dce.certify(X) == dce.certificate_


def test_history_and_progress(gaussian, logistic, capsys):
    dce = DCE(logistic, 0.8, verbose=True, random_state=0).fit(gaussian[0][:100])
    assert len(dce.history_) == dce.n_iter_ < dce.max_iter
    assert dce.history_.loc[dce.history_.kept, "w2"].item() == pytest.approx(dce.certificate_.w2, rel=1e-4)
    assert dce.history_.eta.between(0, 1).all()
    assert f"{dce.n_iter_}/{dce.n_iter_}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "cause"), [({"max_iter": 1}, "max_iter=1"), ({"immutable": [0, 1]}, "out of reach")]
)
def test_a_missed_target_gives_the_best_result_and_one_warning(gaussian, logistic, options, cause):
    dce = DCE(logistic, 1.0, random_state=0, **options)
    with pytest.warns(ConvergenceWarning, match=cause) as caught:
        dce.fit(gaussian[0][:200])
    assert len(caught) == 1
    assert not dce.certificate_.reached and cause in dce.certificate_.reason
    assert dce.certificate_.remaining < 0.9


def test_refits_compile_nothing(gaussian, logistic, compilations):
    X, y = gaussian
    other = make_pipeline(StandardScaler(), LogisticRegression(alpha=100)).fit(X, y)

    def network(seed):
        weights = np.random.default_rng(seed).normal(size=4) + 2
        return lambda rows: jax.nn.sigmoid(rows @ jnp.asarray(weights))

    for model in (logistic, network(0)):
        DCE(model, 0.8, random_state=0).fit(X[:300]).score(X[:200])
    assert compilations
    compilations.clear()
    for model in (other, network(1)):
        DCE(model, 0.7, U_x=5, U_y=0.05, alpha=0.2, random_state=1).fit(X[:700]).score(X[:77])
    assert not compilations


def test_functions_that_differ_in_a_constant_share_no_program(gaussian):
    X = gaussian[0][:100]
    for slope in (1.0, -1.0):
        dce = DCE(lambda rows, slope=slope: slope * jnp.sum(rows, axis=1), 2.0, random_state=0)
        assert slope * dce.fit_transform(X).sum(axis=1).mean() == pytest.approx(2, abs=0.2)
        assert dce.gradient_source_ == "jax"


def test_tied_outputs_spread_to_a_target(gaussian):
    X, y = gaussian
    forest = RandomForestClassifier(10, max_depth=4, random_state=0).fit(X, y)
    tied = X[0] + 1e-4 * X[:200]
    assert np.ptp(forest.predict_proba(tied)[:, 1]) == 0
    dce = DCE(forest, stats.uniform(0.2, 0.6), scale=None, bounds=None, tol=0.02, random_state=0)
    dce.fit(np.vstack([tied, X[:20]]))
    assert dce.certificate_.reached


def test_a_forest_claims_no_device():
    script = (
        "import jax, numpy as np, skdce\n"
        "from sklearn.ensemble import RandomForestRegressor\n"
        "X = np.random.default_rng(0).random((60, 3))\n"
        "forest = RandomForestRegressor(5, random_state=0).fit(X, X[:, 0])\n"
        "skdce.DistributionalCounterfactual(forest, 0.5, tol=0.1).fit(X).explain(X).summary()\n"
        "jax.config.update('jax_num_cpu_devices', 2)  # an error once a device is claimed"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


def test_importing_and_fitting_change_no_jax_setting():
    script = (
        "import jax; before = dict(jax.config.values)\n"
        "import skdce, numpy as np\n"
        "dce = skdce.DistributionalCounterfactual(lambda X: X[:, 0], 0.5, surrogate=None)\n"
        "dce.fit(np.linspace(0, 1, 9)[:, None])\n"
        "assert {name: jax.config.values[name] for name in before} == before\n"
        "import sys; assert 'matplotlib' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
