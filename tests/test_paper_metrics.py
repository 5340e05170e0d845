import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from skdce.metrics import bin_width_cost, coverage, mmd, percentile_difference

X, NOISE = np.random.default_rng(0).normal(size=(2, 1_200, 3))
Z = X + 0.5 + 0.1 * NOISE


def test_coverage_counts_outputs_strictly_above():
    assert coverage([0.2, 0.5, 0.7, 0.9]) == 0.5
    assert coverage(pd.Series([1, 2, 3, 4]), threshold=1) == 0.75


@pytest.mark.parametrize("bandwidth", [1.0, 3.0])
def test_mmd_agrees_with_the_full_kernel_matrices(bandwidth):
    def kernel(a, b):
        return rbf_kernel(a, b, gamma=0.5 / bandwidth**2).mean()

    short = Z[:700]
    expected = kernel(X, X) + kernel(short, short) - 2 * kernel(X, short)
    assert mmd(X, short, bandwidth=bandwidth) == pytest.approx(expected)


def test_mmd_samples_paired_rows_together():
    assert mmd(X, X, max_rows=100) == 0
    assert mmd(X, Z, max_rows=400) == pytest.approx(mmd(X, Z), rel=0.15)


def test_cost_is_the_norm_of_changes_in_bin_widths():
    before, after = [[0.0, 5.0], [10.0, 5.0]], [[3.0, 5.0], [10.0, 9.0]]
    assert bin_width_cost(before, after) == 5
    assert bin_width_cost(before, after, bins=20) == pytest.approx(np.hypot(6, 4))
    assert bin_width_cost(before, after, widths=[3, 4]) == pytest.approx(np.sqrt(2))


def test_percentile_difference_follows_the_paper():
    was, now = (np.percentile(table, np.arange(15, 30)) for table in (X, Z))
    differences = percentile_difference(X, Z)
    assert list(differences.index) == ["0-15", "15-30", "30-70", "70-85", "85-100"]
    assert differences["15-30"] == pytest.approx(np.mean(100 * abs(now - was) / abs(was)))


def test_percentiles_at_zero_are_left_out():
    values = np.repeat([0.0, 2.0], 101)[:, None]
    differences = percentile_difference(values, 1.5 * values, bands=[(0, 40), (0, 100)])
    np.testing.assert_allclose(differences, [np.nan, 50])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: coverage([0.1, np.nan]), "NaN"),
        (lambda: mmd(X, Z[:, :2]), "same columns"),
        (lambda: mmd(X, Z, bandwidth=0), "bandwidth"),
        (lambda: mmd(*[pd.DataFrame({"job": ["a", "b"]})] * 2), "'job'"),
        (lambda: bin_width_cost(X, Z[:5]), "row by row"),
        (lambda: bin_width_cost(X, Z, widths=[1, 0, 1]), "widths"),
        (lambda: percentile_difference(X, Z, bands=[(50, 20)]), "band"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
