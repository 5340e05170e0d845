import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import stats
from sklearn.exceptions import NotFittedError

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, Mean, Rate

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def many():
    return np.random.default_rng(2).normal(size=(30_000, 4)) @ (np.eye(4) + 0.2)


@pytest.mark.parametrize(
    ("target", "holds"),
    [
        (Rate(at_least=0.8), lambda outputs: 0.8 <= np.mean(outputs > 0.5) < 0.803),
        (Mean(at_least=0.6), lambda outputs: 0.6 <= outputs.mean() < 0.603),
        (AtLeast(0.3), lambda outputs: outputs.min() >= 0.3),
        (0.8, lambda outputs: np.mean((outputs - 0.8) ** 2) < 2e-4),
    ],
    ids=lambda value: "" if callable(value) else repr(value),
)
def test_a_large_table_is_fitted_on_a_sample_and_meets_the_target(many, logistic, target, holds):
    dce = DCE(logistic, target, random_state=0)
    Z = dce.fit_transform(many)
    assert holds(logistic.predict_proba(Z)[:, 1])
    assert dce.certificate_.reached and not dce.certificate_.held_out and dce.certificate_.n_samples == 30_000
    np.testing.assert_array_equal(dce.transform(many[-500:]), Z[-500:])


def test_a_sample_that_falls_short_is_refitted_and_claims_no_held_out_rows(many, logistic):
    dce = DCE(logistic, stats.beta(0.3, 0.3), tol=3e-4, random_state=0).fit(many[:6000])
    assert dce.certificate_.reached and not dce.certificate_.held_out and dce.certificate_.n_samples == 6000


@pytest.mark.parametrize("surrogate", ["auto", None])
def test_workers_and_threads_give_the_same_rows(many, logistic, surrogate, monkeypatch):
    monkeypatch.setattr("skdce._optimization.replay._CHUNK_CELLS", 1)
    dce = DCE(logistic, 0.8, surrogate=surrogate, n_jobs=1, random_state=0).fit(many[:200])
    expected = dce.transform(many[:4000])
    np.testing.assert_array_equal(dce.set_params(n_jobs=2).transform(many[:4000]), expected)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(
            np.vstack(list(pool.map(dce.transform, np.split(many[:4000], 4)))), expected
        )


def test_an_interrupt_leaves_the_estimator_as_it_was(many):
    calls = []

    def model(rows):
        calls.append(1)
        if len(calls) == 20:
            raise KeyboardInterrupt
        return np.asarray(rows).sum(axis=1)

    dce = DCE(model, 1.0, random_state=0)
    with pytest.raises(KeyboardInterrupt):
        dce.fit(many[:100])
    with pytest.raises(NotFittedError):
        dce.transform(many[:100])
    before = dict(vars(dce.fit(many[:100])))
    calls.clear()
    with pytest.raises(KeyboardInterrupt):
        dce.fit(many[:100, :2])
    assert all(vars(dce)[name] is value for name, value in before.items())


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_one_core_does_not_hang_and_ctrl_c_stops_a_replay():
    script = """
import os, signal, threading
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
signal.signal(signal.SIGINT, signal.default_int_handler)
import numpy as np, skdce
X = np.random.default_rng(0).normal(size=(3_000_000, 3))
dce = skdce.DistributionalCounterfactual(lambda rows: rows.sum(axis=1), 1.0, n_jobs=2).fit(X[:600])
threading.Timer(1.5, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    dce.transform(X)
except KeyboardInterrupt:
    print("stopped", dce.transform(X[:5]).shape)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=200, check=True
    )
    assert done.stdout == "stopped (5, 3)\n"


def test_rare_rows_that_no_sample_holds_are_moved_too():
    X = np.random.default_rng(0).random((100_000, 1))
    X[77] = -1
    Z = DCE(lambda rows: rows[:, 0], AtLeast(-0.5), surrogate=None, random_state=0).fit_transform(X)
    assert Z.min() >= -0.5 and (Z != X).sum() == 1
