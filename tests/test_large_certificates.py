"""The sliced distance and its DKW bound, against one-hot coding and a merged quantile grid in float64."""

import jax
import numpy as np
import pandas as pd
import pytest

from skdce import DistributionalCounterfactual as DCE
from skdce._certificate.limits.data import slices
from skdce._certificate.limits.data.base import Cap
from skdce._support.settings import own_settings
from skdce._transport import sliced
from skdce._transport.bands import band, band_steps, half_width, upper_limit
from skdce._transport.quantiles import merge


def build_baseline(row_count, offset=0.0, **parameters):
    """Two numbers, a column with 3 levels and one with 40. All but the first have missing cells."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "first": rng.normal(size=row_count) + offset,
            "second": rng.exponential(size=row_count),
            "few": rng.choice(list("abc"), row_count),
            "many": rng.choice([f"level {index}" for index in range(40)], row_count),
        }
    )
    X = X.mask(rng.random(X.shape) < [0, 0.05, 0.05, 0.05])
    dce = DCE(lambda rows: rows["first"] - offset, 1.0, surrogate=None, random_state=0, **parameters)
    with own_settings():
        return dce._pose(X, None).baseline


def move_rows(factual, share, step, *, switch_levels=True):
    rows, count = factual.copy(), int(share * factual.shape[1])
    rows[0, :count] += step
    if switch_levels:
        rows[2:, :count] *= 0
    return rows


def sort_projections(terms, matrix):
    geometry = terms.geometry
    axes = [np.nan_to_num((matrix[:2] - geometry.centre[:2]) / geometry.scale[:2])]
    axes += [(matrix[j] == np.arange(geometry.levels[j])[:, None]) / geometry.scale[j] for j in (2, 3)]
    return np.sort(terms.directions @ np.vstack(axes))


def compute_expected(baseline, rows, failure):
    """Return SW², the DKW bound and its floor."""
    terms, row_count = baseline.terms, rows.shape[1]
    before, after = (sort_projections(terms, matrix) for matrix in (baseline.factual, rows))
    epsilon = half_width(row_count, failure / (2 * len(before)))
    grid = merge(band_steps(row_count, epsilon), trim=terms.trim_x or epsilon)
    factual, moved = (band(ordered, grid.levels, epsilon) for ordered in (before, after))
    bound, floor = (upper_limit(edges, factual, grid).mean() for edges in (moved, factual))
    return np.mean((after - before) ** 2), bound, floor


@pytest.mark.parametrize(("row_count", "tolerance"), [(301, 1e-10), (6_000, 1e-5)])
@pytest.mark.parametrize(("share", "trim"), [(0.1, "auto"), (1.0, 0.3)])
@pytest.mark.parametrize("path", ["cached", "streamed", "device"])
def test_every_path_gives_the_dkw_bound(row_count, tolerance, share, trim, path, monkeypatch):
    if path == "streamed":
        monkeypatch.setattr(slices, "_KEPT_CELLS", 0)
        monkeypatch.setattr(slices, "_PROJECTED_CELLS", 0)
    if path == "device":
        monkeypatch.setattr(slices, "on_accelerator", lambda: True)
        monkeypatch.setattr(slices, "_DEVICE_CELLS", 0)
        monkeypatch.setattr(sliced, "_DEVICE_BATCH_CELLS", 4 * row_count)  # 11 directions need padding
    baseline = build_baseline(row_count, offset=1e9, confidence="dkw", trim=trim, n_projections=11)
    rows = move_rows(baseline.factual, share, 0.5)
    with own_settings():
        estimate, limit = baseline.limits.x(rows, Cap(np.inf, False))
    expected = compute_expected(baseline, rows, 0.025)
    assert (estimate, limit.value, limit.floor) == pytest.approx(expected, rel=tolerance, abs=0)


@pytest.mark.parametrize("step", [1e-9, 1e-4, 1e30])
def test_moves_outside_float32_precision_are_measured(step):
    baseline = build_baseline(6_000, n_projections=8)
    rows = move_rows(baseline.factual, 0.2, step, switch_levels=False)
    expected = compute_expected(baseline, rows, 0.025)[0]
    assert baseline.limits.x.slices.sw2(rows) == pytest.approx(expected, rel=1e-4, abs=0)


def test_the_default_limit_is_dkw_where_that_is_the_lesser():
    baseline = build_baseline(6_000, n_projections=16)
    rows, complete = baseline.factual.copy(), np.flatnonzero(~np.isnan(baseline.factual).any(axis=0))
    rows[:, complete] = rows[:, complete[::-1]]
    limit = baseline.limits.x(rows, baseline.limits.x.cap(baseline.factual, rows))[1]
    assert limit.method == "dkw"
    assert limit.value == pytest.approx(compute_expected(baseline, rows, 0.005)[1], rel=1e-5)


@pytest.mark.parametrize("confidence", ["auto", "dkw"])
def test_a_certificate_sorted_by_xla_agrees(gaussian, logistic, confidence, monkeypatch):
    X, device_calls = gaussian[0][:64], []
    dce = DCE(logistic, 0.8, tol=0.05, n_projections=4, surrogate=None, confidence=confidence, random_state=0)
    monkeypatch.setattr(slices, "on_accelerator", lambda: True)

    def record_call(*arguments):
        device_calls.append(arguments)
        with jax.transfer_guard("disallow"):
            return sliced.sum_distances_on_device(*arguments)

    monkeypatch.setattr(slices, "sum_distances_on_device", record_call)
    dce.fit(X)
    assert not device_calls  # a small certificate stays on the host
    monkeypatch.setattr(slices, "_DEVICE_CELLS", 1)
    result = dce.certify(X)
    assert (result.sw2, result.ucl_x) == pytest.approx((dce.certificate_.sw2, dce.certificate_.ucl_x))
    (arguments,) = device_calls
    assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(arguments))
    with own_settings(), jax.default_matmul_precision("tensorfloat32"):
        program = sliced.sum_distances_on_device.lower(*arguments).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
