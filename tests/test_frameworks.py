"""JAX and PyTorch models run as their owners run them, and nothing leaks between threads."""

import multiprocessing
import subprocess
import sys
import threading
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from skdce import DistributionalCounterfactual as DCE
from skdce import explain_shift
from skdce._models.tracing import trace
from skdce._optimization.workers import run_in_threads
from skdce._support.quiet import quiet
from skdce._support.settings import callers_settings, own_settings
from skdce.targets import AtLeast, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(120, 4))


def keyed(rows):
    """Its weights come from a key, which gives others with 64 bits."""
    return jax.nn.sigmoid(jnp.tanh(rows @ jax.random.normal(jax.random.key(0), (4, 8))).sum(axis=1))


@pytest.mark.parametrize("x64", [False, True])
def test_the_model_runs_under_its_owners_settings(x64):
    with jax.enable_x64(x64):
        dce = DCE(keyed, Rate(at_least=0.9), random_state=0)
        Z = dce.fit_transform(X)
        assert np.mean(np.asarray(keyed(Z)) > 0.5) == dce.certificate_.rate == 0.9
        np.testing.assert_allclose(dce.explain(X).factual_outputs, keyed(X), atol=2e-3)
    assert dce.gradient_source_ == "jax"


def convolved(rows):
    return jax.lax.conv(jnp.asarray(rows)[:, None, :], jnp.ones((1, 1, 2)), (1,), "VALID").sum(axis=(1, 2))


def iterated(rows):
    square = 1 + jnp.sum(jnp.asarray(rows) ** 2, axis=1)
    return jax.lax.while_loop(
        lambda root: jnp.max(abs(root * root / square - 1)) > 1e-6,
        lambda root: (root + square / root) / 2,
        square,
    )


@pytest.mark.parametrize(("model", "source"), [(convolved, "jax"), (iterated, "finite_difference")])
def test_float32_weights_and_while_loops(model, source):
    dce = DCE(model, Shift(0.3), tol=0.05, bounds=None, max_iter=8, random_state=0)
    rows = X[:40].astype(np.float32)
    assert np.mean(model(dce.fit_transform(rows)) - model(rows)) == pytest.approx(0.3, abs=0.08)
    assert dce.gradient_source_ == source


def test_a_float32_model_too_coarse_to_stand_in_still_gives_slopes():
    dce = DCE(lambda rows: jnp.exp(jnp.asarray(rows) / 300).sum(axis=1) * 7, Shift(0.02), tol=0.05)
    assert dce.set_params(random_state=0).fit(X).gradient_source_ == "jax"


def test_functions_that_differ_only_in_their_gradient_share_no_program():
    slopes = jax.jit(lambda program, rows: jax.grad(lambda cells: program(cells).sum())(rows))
    functions = (
        lambda rows: jax.lax.stop_gradient(rows[:, 0]) + rows[:, 1],
        lambda rows: rows[:, 0] + rows[:, 1],
    )
    with own_settings():
        found = [slopes(trace(function, (4, 2)), np.ones((4, 2)))[0].tolist() for function in functions]
    assert found == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    "setting",
    [(jax.numpy_rank_promotion, "raise"), (jax.numpy_dtype_promotion, "strict"), (jax.debug_nans, True)],
    ids=["rank", "dtype", "nans"],
)
def test_strict_settings_bind_the_model_and_not_skdce(setting):
    (state, value), model, seen = setting, Ridge().fit(X, X.sum(axis=1)), set()
    with state(value):
        expected = state.value
        dce = DCE(model, 0.5, valid=lambda rows: seen.add(state.value) or rows[:, 0] < 9, random_state=0)
        assert dce.fit(X).certificate_.reached and dce.set_params(valid=None).fit(X).certificate_.reached
    assert seen == {expected}


def test_worker_threads_inherit_the_callers_device_and_settings():
    seen = []

    def work(job, stop):
        with callers_settings():
            seen.append((jax.default_device.value, jax.enable_x64.value, jax.numpy_rank_promotion.value))

    device = jax.devices("cpu")[0]
    with jax.default_device(device), jax.numpy_rank_promotion("warn"), own_settings():
        list(run_in_threads(work, [0, 1], 2))
    assert seen == [(device, False, "warn")] * 2


def work_in_a_daemon(queue):
    with warnings.catch_warnings(record=True, action="always") as caught:
        queue.put([*run_in_threads(lambda job, stop: None, ["done"], -1), *(str(w.message) for w in caught)])


def test_a_daemon_process_gets_no_warning_about_workers():
    context = multiprocessing.get_context("spawn")
    queue = context.Queue()
    context.Process(target=work_in_a_daemon, args=(queue,), daemon=True).start()
    assert queue.get(timeout=120) == ["done"]


def test_a_quiet_thread_silences_no_other_and_leaves_the_filters():
    inside, done = threading.Barrier(2), threading.Event()

    def hush():
        with quiet():
            warnings.warn("noise", stacklevel=1)
            inside.wait()
            done.wait()

    with warnings.catch_warnings(record=True, action="always") as caught:
        filters, thread = list(warnings.filters), threading.Thread(target=hush)
        thread.start()
        inside.wait()
        warnings.warn("heard", stacklevel=1)
        with quiet():  # entered after the other and left before it
            pass
        done.set()
        thread.join()
        assert warnings.filters == filters
    assert [str(warning.message) for warning in caught] == ["heard"]


def test_tracing_a_wrapped_estimator_makes_no_noise():
    frame = pd.DataFrame(X, columns=list("abcd"))
    model = Ridge().fit(frame, X.sum(axis=1))
    with warnings.catch_warnings(action="error"):
        assert DCE(lambda rows: model.predict(rows), 0.5, random_state=0).fit(frame).certificate_.reached


@pytest.fixture
def torch():
    package = pytest.importorskip("torch")
    package.manual_seed(0)
    return package


@pytest.mark.parametrize("container", ["tensor", "array", "frame"])
def test_a_torch_module_gives_its_own_slopes_and_is_left_alone(torch, container):
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2)).eval()
    rows = {"tensor": torch.tensor(X).float(), "array": X, "frame": pd.DataFrame(X, columns=list("abcd"))}[
        container
    ]
    weights = [parameter.clone() for parameter in net.parameters()]
    dce = DCE(net, Shift(0.1), target_class=1, bounds=None, random_state=0)
    with torch.no_grad():
        Z = dce.fit_transform(rows)
        before, after = (net(torch.tensor(np.asarray(table)).float())[:, 1] for table in (rows, Z))
    assert type(Z) is type(rows) and dce.gradient_source_ == "torch"
    assert float((after - before).mean()) == pytest.approx(0.1, abs=0.005)
    assert all(p.grad is None and torch.equal(p, old) for p, old in zip(net.parameters(), weights))
    assert not explain_shift(net, rows, rows, target_class=1, random_state=0).distinguishable


def test_a_torch_module_without_slopes_is_probed(torch):
    class Counter(torch.nn.Module):
        def forward(self, rows):
            return (rows > 0).sum(dim=1)

    dce = DCE(Counter(), AtLeast(1.5), random_state=0)
    assert (dce.fit_transform(X) > 0).sum(axis=1).min() == 2 and dce.gradient_source_ == "finite_difference"


@pytest.mark.parametrize("layer", ["Dropout", "BatchNorm1d"])
def test_a_module_in_training_mode_is_refused_unchanged(torch, layer):
    noisy = torch.nn.Dropout(0.2) if layer == "Dropout" else torch.nn.BatchNorm1d(8)
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), noisy, torch.nn.Linear(8, 1))
    state = {name: value.clone() for name, value in net.state_dict().items()}
    with pytest.raises(ValueError, match=r"differently each time.*eval"):
        DCE(net, 0.5).fit(X)
    assert net.training and all(torch.equal(value, state[name]) for name, value in net.state_dict().items())


def test_a_fit_imports_no_library_that_the_user_has_not():
    script = (
        "import sys, numpy as np, skdce\n"
        "skdce.DistributionalCounterfactual(np.ravel, 0.5, surrogate=None).fit(np.arange(9.0)[:, None])\n"
        "assert not {'torch', 'xgboost', 'lightgbm', 'catboost', 'dask'} & set(sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
