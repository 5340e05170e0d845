"""Tracing leaves the user's model unchanged, whether it succeeds or fails."""

import functools
from collections import OrderedDict, deque
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType, SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx

from skdce import DistributionalCounterfactual
from skdce._models.tracing import trace
from skdce._support.settings import own_settings
from skdce.targets import Mean, Shift

X = np.random.default_rng(0).normal(size=(60, 4))
global_network = None


class Network(nnx.Module):
    def __init__(self, seed=0):
        rngs = nnx.Rngs(seed)
        self.hidden = nnx.Linear(4, 6, rngs=rngs)
        self.normalization = nnx.BatchNorm(6, rngs=rngs)
        self.dropout = nnx.Dropout(0.3, rngs=rngs)
        self.output = nnx.Linear(6, 1, rngs=rngs)

    def __call__(self, rows):
        return self.output(self.dropout(jnp.tanh(self.normalization(self.hidden(rows)))))[:, 0]

    @nnx.jit
    def compute_scores(self, rows):
        return self(rows)


class JittedNetwork(Network):
    @nnx.jit
    def __call__(self, rows):
        return super().__call__(rows)


@nnx.jit
def apply_network(network, rows):
    return network(rows)


def apply_global_network(rows):
    return apply_network(global_network, rows)


class GlobalNetworkClient:
    def compute_scores(self, rows):
        return apply_global_network(rows)


def wrap_in_module(network):
    module = ModuleType("user_models")
    module.network = network
    return lambda rows: apply_network(module.network, rows)


WRAPPERS = {
    "closure": lambda network: lambda rows: apply_network(network, rows),
    "default": lambda network: lambda rows, network=network: apply_network(network, rows),
    "partial": lambda network: functools.partial(apply_network, network),
    "jitted_method": lambda network: network.compute_scores,
    "global": lambda network: apply_global_network,
    "bound_method": lambda network: GlobalNetworkClient().compute_scores,
    "module_attribute": wrap_in_module,
    "vmap": lambda network: (
        lambda rows: nnx.vmap(lambda module, row: module(row[None])[0], in_axes=(None, 0))(network, rows)
    ),
    "direct": lambda network: network,
}


def trace_rows(function):
    with own_settings():
        return trace(function, X.shape)


def read_state(network):
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(nnx.state(network, nnx.Not(nnx.RngKey)))]


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_fit_differentiates_through_nnx_transforms(wrapper, monkeypatch):
    network = JittedNetwork() if wrapper == "direct" else Network()
    network.eval()
    monkeypatch.setitem(globals(), "global_network", network)
    expected_state, factual_outputs = read_state(network), network(X)
    explainer = DistributionalCounterfactual(
        WRAPPERS[wrapper](network), Mean(at_least=Shift(0.1)), random_state=0
    )
    counterfactual = explainer.fit_transform(X)
    assert explainer.gradient_source_ == "jax"
    assert np.mean(network(counterfactual) - factual_outputs) == pytest.approx(0.1, abs=0.02)
    assert read_state(network) == expected_state
    network.train()  # Flax raises here if the module still belongs to the finished trace
    network(X)


@pytest.mark.parametrize("wrapper", ["direct", "closure", "jitted_method"])
def test_tracing_updates_no_batch_statistics_or_rng_counters(wrapper):
    network, untraced_network = Network(), Network()
    variable = network.normalization.mean
    trace_rows(WRAPPERS[wrapper](network))
    assert read_state(network) == read_state(untraced_network) and network.normalization.mean is variable
    np.testing.assert_array_equal(network(X), untraced_network(X))


def test_a_failed_trace_restores_the_module():
    network = Network()
    expected_state = read_state(network)
    with pytest.raises(jax.errors.TracerArrayConversionError):
        trace_rows(lambda rows: np.asarray(apply_network(network, rows)))
    assert read_state(network) == expected_state


def test_threads_trace_one_module_concurrently():
    network = Network()
    expected_state = read_state(network)
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(trace_rows, [network.compute_scores] * 8))
    assert read_state(network) == expected_state


def test_refits_through_nnx_jit_compile_nothing(compilations):
    for seed in range(2):
        network = Network(seed)
        network.eval()
        compilations.clear()
        DistributionalCounterfactual(network.compute_scores, Mean(at_least=Shift(0.1)), random_state=0).fit(X)
    assert not compilations


class CachingModel:
    __slots__ = ("__dict__", "last_rows")
    call_count = 0

    def __init__(self):
        self.history = SimpleNamespace(rows=[], recent=deque(maxlen=2), sizes=set(), by_size=OrderedDict())

    @functools.cached_property
    def weights(self):
        return jnp.arange(4.0)

    def __call__(self, rows):
        type(self).call_count += 1
        self.last_rows = self.history.by_size[len(rows)] = rows
        self.history.rows.append(rows)
        self.history.recent.append(rows)
        self.history.sizes.add(len(rows))
        return rows @ self.weights


def test_a_callable_keeps_no_cached_input_or_lazy_weights():
    model = CachingModel()
    traced = trace_rows(model.__call__)
    assert vars(model) == vars(CachingModel()) and not hasattr(model, "last_rows") and model.call_count == 0
    with own_settings():
        np.testing.assert_allclose(traced(X), model(X), atol=1e-5)


def test_closure_cells_globals_and_function_caches_keep_no_tracer():
    last_rows = None

    @functools.cache
    def build_weights(row_count):
        return jnp.ones(4) / row_count

    def predict(rows):
        global leaked_rows
        nonlocal last_rows
        last_rows = leaked_rows = rows
        return rows @ build_weights(len(rows))

    trace_rows(predict)
    assert last_rows is None and "leaked_rows" not in globals()
    np.testing.assert_allclose(build_weights(len(X)), 1 / len(X))


def test_a_custom_derivative_rule_keeps_no_tracer():
    tangents = []

    @jax.custom_jvp
    def sum_rows(rows):
        return rows.sum(axis=1)

    @sum_rows.defjvp
    def differentiate_sum(primals, tangent):
        tangents.append(tangent)
        return sum_rows(*primals), tangent[0].sum(axis=1)

    trace_rows(sum_rows)
    assert not tangents


def test_functions_with_different_derivative_rules_share_no_program():
    def build_function(factor):
        function = jax.custom_jvp(lambda rows: rows.sum(axis=1))
        function.defjvp(lambda primals, tangents: (function(*primals), factor * tangents[0].sum(axis=1)))
        return function

    for factor in (1.0, 2.0):
        traced = trace_rows(build_function(factor))
        with own_settings():
            np.testing.assert_array_equal(jax.grad(lambda rows, f=traced: f(rows).sum())(X), factor)
