import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from skdce import metrics
from skdce._support.random import generator
from skdce._support.settings import own_settings
from skdce._transport.arrays import sort
from skdce._transport.directions import frames
from skdce._transport.means import betting_limit

samples = st.lists(st.floats(-1e3, 1e3), min_size=1, max_size=30).map(np.array)


@given(samples, samples)
@settings(derandomize=True, deadline=None, max_examples=60)
def test_w2_matches_pot_for_any_sizes(a, b):
    ot = pytest.importorskip("ot")
    assert metrics.wasserstein_squared(a, b) == pytest.approx(
        ot.wasserstein_1d(a, b, p=2), rel=1e-9, abs=1e-7
    )


def test_sliced_matches_pot_on_the_same_directions():
    ot = pytest.importorskip("ot")
    rng = np.random.default_rng(0)
    X, Z = rng.normal(size=(70, 5)), rng.exponential(size=(45, 5))
    expected = ot.sliced_wasserstein_distance(X, Z, projections=frames(generator(3), 12, 5).T) ** 2
    assert metrics.sliced_wasserstein_squared(X, Z, n_projections=12, random_state=3) == pytest.approx(
        expected
    )


def test_closed_forms_for_gaussians():
    z = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)
    assert metrics.wasserstein_squared(z, 2 + 3 * z[::-1]) == pytest.approx(2**2 + 2**2, rel=1e-3)
    X, Z = np.random.default_rng(0).normal(size=(2, 20_000, 3))
    shift = np.array([1.0, 2.0, 0.0])
    expected = shift @ shift / 3 + (2 - 1) ** 2
    assert metrics.sliced_wasserstein_squared(X, 2 * Z + shift, random_state=0) == pytest.approx(
        expected, rel=0.03
    )


def test_frames_are_orthonormal_and_uniform():
    directions = frames(np.random.default_rng(0), 3000, 3)
    np.testing.assert_allclose(directions[3:6] @ directions[3:6].T, np.eye(3), atol=1e-12)
    assert stats.kstest(directions[::3, 0], stats.uniform(-1, 2).cdf).pvalue > 0.01  # Archimedes


def test_both_sorts_agree():
    values = np.random.default_rng(0).integers(20, size=(7, 101)) / 3
    with own_settings():
        on_device = sort(jnp.asarray(values))
        assert isinstance(on_device, jax.Array)
        np.testing.assert_array_equal(on_device, sort(values))


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (metrics.wasserstein_squared, [(9,), (14,)]),
        (metrics.wasserstein_ucl, [(40,), (14,)]),
        (lambda X, Z: metrics.sliced_wasserstein_squared(X, Z, random_state=0), [(9, 3), (14, 3)]),
        (
            lambda X, Z: metrics.sliced_wasserstein_ucl(X, Z, n_projections=3, random_state=0),
            [(40, 3), (50, 3)],
        ),
    ],
)
def test_jit_agrees_and_grad_matches_finite_differences(function, shapes):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape) for shape in shapes)
    step = 1e-6 * rng.normal(size=a.shape)
    with own_settings():
        value, gradient = jax.device_get(jax.jit(jax.value_and_grad(function))(a, b))
    assert value == pytest.approx(function(a, b))
    assert (gradient * step).sum() == pytest.approx(
        (function(a + step, b) - function(a - step, b)) / 2, rel=1e-4
    )


def riemann_band(sample, levels, epsilon):
    return (
        np.quantile(sample, np.clip(levels + sign * epsilon, 0, 1), method="inverted_cdf") for sign in (-1, 1)
    )


def test_limits_match_a_fine_riemann_sum():
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=80), rng.exponential(size=131)
    middles = (np.arange(200_000) + 0.5) / 200_000

    epsilon = np.sqrt(np.log(2 / 0.05) / 160)
    levels = epsilon + middles * (1 - 2 * epsilon)
    low, high = riemann_band(a, levels, epsilon)
    exact = np.quantile(b, levels, method="inverted_cdf")
    expected = np.mean(np.maximum(high - exact, exact - low) ** 2)
    assert metrics.wasserstein_ucl(a, b, alpha=0.1) == pytest.approx(expected, rel=1e-3)

    wide, narrow = (np.sqrt(np.log(2 / 0.025) / (2 * n)) for n in (80, 131))
    levels = wide + middles * (1 - 2 * wide)
    (low, high), (other_low, other_high) = riemann_band(a, levels, wide), riemann_band(b, levels, narrow)
    expected = np.mean(np.maximum(high - other_low, other_high - low) ** 2)
    assert metrics.sliced_wasserstein_ucl(a[:, None], b[:, None], alpha=0.1) == pytest.approx(
        expected, rel=1e-3
    )


def test_no_finite_limit_is_infinite():
    sample = np.linspace(0.2, 0.8, 50)
    assert metrics.wasserstein_ucl(sample[:5], 1.0) == np.inf
    assert metrics.wasserstein_ucl(sample, 1.0, trim=0) == np.inf
    assert 0.25 < metrics.wasserstein_ucl(sample, 1.0, trim=0, support=(0, 1)) < 1


def test_the_band_covers_as_often_as_promised():
    rng, levels = np.random.default_rng(0), np.linspace(0.001, 0.999, 999)
    bands = (metrics.dkw_band(rng.random(60), levels, alpha=0.2) for _ in range(500))
    assert 0.08 < np.mean([((levels < low) | (levels > high)).any() for low, high in bands]) < 0.2


def test_the_betting_limit_covers_a_skewed_mean():
    rng = np.random.default_rng(0)
    limits = np.array([betting_limit(2.0 * (rng.random(60) < 0.05), 2.0, 0.1, 60) for _ in range(400)])
    assert np.mean(limits < 0.1) <= 0.1
    assert np.median(limits) < 0.1 + 2 * np.sqrt(np.log(10) / 120)  # Hoeffding's


@pytest.mark.parametrize(
    ("X", "Z", "message"),
    [
        ([[np.nan]], [[1.0]], "`X` contains NaN"),
        ([[1.0]], np.empty((0, 1)), "`Z` must be 2-dimensional and not empty"),
        ([[1.0]], [[1.0, 2.0]], "`X` has 1 columns"),
        (pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [2], "a": [1]}), "same order"),
    ],
)
def test_bad_samples(X, Z, message):
    with pytest.raises(ValueError, match=message):
        metrics.sliced_wasserstein_squared(X, Z)


@pytest.mark.parametrize("dtype", [np.int32, np.uint8, np.float16, bool])
def test_narrow_numbers_do_not_overflow_under_jit(dtype):
    a, b = (np.array(values).astype(dtype) for values in ([0, 10], [60_000, 250]))
    assert jax.jit(metrics.wasserstein_squared)(a, b) == pytest.approx(metrics.wasserstein_squared(a, b))
