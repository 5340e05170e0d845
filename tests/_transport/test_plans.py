import numpy as np
import pytest

from skdce._transport.plans import compute_plan, draw_frame


def draw_rows(feature_count, row_count):
    return np.random.default_rng(0).normal(size=(feature_count, row_count)).astype(np.float32)


def test_a_plan_undoes_a_translation_and_a_stretch():
    rows, shift = draw_rows(5, 4000), np.arange(5, dtype=np.float32)[:, None]
    directions, sample = draw_frame(np.random.default_rng(0), np.ones(5, dtype=bool)), rows[:, :50]
    translation, stretch = (compute_plan(directions, source, rows) for source in (rows + shift, 2 * rows))
    np.testing.assert_allclose(
        translation.compute_displacement(sample + shift), -shift + 0 * sample, atol=1e-3
    )
    np.testing.assert_allclose(stretch.compute_displacement(2 * sample), -sample, atol=0.15, rtol=0.1)


def test_an_outlier_gets_a_bounded_displacement():
    rows = draw_rows(3, 500)
    plan = compute_plan(draw_frame(np.random.default_rng(0), np.ones(3, dtype=bool)), 2 * rows, rows)
    assert np.linalg.norm(plan.compute_displacement(1e9 * rows), axis=0).max() < 30


@pytest.mark.parametrize("feature_count", [1, 5, 12, 23, 64, 257])
def test_a_rows_displacement_does_not_depend_on_its_batch(feature_count):
    rng, rows = np.random.default_rng(0), draw_rows(feature_count, 300)
    plan = compute_plan(draw_frame(rng, np.ones(feature_count, dtype=bool)), 1.3 * rows + 0.1, rows)
    indices = rng.permutation(300)[:23]
    expected = plan.compute_displacement(rows)[:, indices]
    np.testing.assert_array_equal(plan.compute_displacement(rows.take(indices, axis=1)), expected)
