import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from test_explanation_cases import ODD_NAME, approval, fitted, loan_explainer, loans, odd_explanation

from skdce.explanation import (
    ColumnShiftDisplay,
    ConvergenceDisplay,
    CoverageDisplay,
    EffectsDisplay,
    FrontierDisplay,
    MovesDisplay,
    OutputsDisplay,
    TransportPlanDisplay,
)
from skdce.metrics import dkw_band
from skdce.targets import Rate, Shift

matplotlib.use("Agg")
pytestmark = pytest.mark.filterwarnings("ignore:Glyph .* missing")  # where no font has the script
DISPLAYS = [
    OutputsDisplay,
    ColumnShiftDisplay,
    EffectsDisplay,
    MovesDisplay,
    TransportPlanDisplay,
    ConvergenceDisplay,
    CoverageDisplay,
]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


@pytest.fixture(scope="module")
def explanation():
    return loan_explainer().explain(loans())


def texts(display):
    display.figure_.canvas.draw()
    return [text for text in display.figure_.findobj(matplotlib.text.Text) if text.get_text()]


@pytest.mark.parametrize("kind", DISPLAYS)
def test_draws_within_the_given_axes(explanation, kind):
    figure, (left, right) = pyplot.subplots(1, 2)
    display = kind.from_explanation(explanation, ax=right)
    assert display.figure_ is figure
    assert not left.has_data()
    assert all(ax.has_data() and ax.get_position().x0 > 0.5 for ax in display.axes_)


@pytest.mark.parametrize("kind", [ColumnShiftDisplay, EffectsDisplay, MovesDisplay])
def test_names_stay_text(kind):
    shown = texts(kind.from_explanation(odd_explanation()))
    assert any(ODD_NAME in text.get_text() for text in shown)
    assert not any(text.get_parse_math() for text in shown if "$" in text.get_text())


def test_outputs_show_the_quantiles_and_their_band(explanation):
    ax = OutputsDisplay.from_explanation(explanation).ax_
    assert [line.get_label() for line in ax.lines] == ["factual", "counterfactual", "target (at least)"]
    levels, values = ax.lines[0].get_data()
    np.testing.assert_allclose(values, np.quantile(explanation.factual_outputs, levels), atol=0.02)
    outline = ax.collections[0].get_paths()[0].vertices
    expected = dkw_band(explanation.factual_outputs, levels[250:251], alpha=0.025)
    np.testing.assert_allclose(np.sort(outline[outline[:, 0] == levels[250], 1]), np.ravel(expected))


def test_column_panels_cover_numbers_and_levels():
    # With two mutable columns, both shift enough to get histograms instead of scatter plots.
    target, table = Rate(at_least=0.7, threshold=0.5), loans()
    explanation = fitted(approval, target, table, mutable=["savings", "housing"]).explain(table)
    display = ColumnShiftDisplay.from_explanation(explanation, ["savings", "housing"])
    savings, housing = display.panels
    assert "missing" in display.axes_[0].get_xlabel()
    assert savings.shares.sum(axis=1).max() < 0.9
    np.testing.assert_allclose(
        housing.shares[0], loans()["housing"].value_counts(normalize=True)[housing.labels]
    )
    with pytest.raises(ValueError, match=r"'opened'.*passes through"):
        ColumnShiftDisplay.from_explanation(explanation, ["opened"])


def test_arrows_join_each_row_to_its_counterfactual(explanation):
    ax = MovesDisplay.from_explanation(explanation, "months", "income", max_arrows=20).ax_
    (arrows,) = ax.findobj(matplotlib.quiver.Quiver)
    both = np.hstack([table[["months", "income"]] for table in (loans(), explanation.counterfactual)])
    drawn = np.column_stack([arrows.X, arrows.Y, arrows.X + arrows.U, arrows.Y + arrows.V])
    assert len(drawn) == 20
    assert np.isclose(drawn[:, None], both).all(axis=2).any(axis=1).all()


def test_the_plan_of_a_frozen_column_is_diagonal(explanation):
    shares = (
        TransportPlanDisplay.from_explanation(explanation, "sex").ax_.collections[0].get_array().filled(0)
    )
    np.testing.assert_allclose(shares, np.diag(loans()["sex"].value_counts(normalize=True).sort_index()))


def test_a_wide_table_stays_legible():
    X = np.random.default_rng(0).normal(size=(50, 50))
    explanation = fitted(lambda x: x.sum(axis=1), Shift(20.0), X, max_iter=4).explain(X)
    assert len(ColumnShiftDisplay.from_explanation(explanation).axes_) == 9
    effects = EffectsDisplay.from_explanation(explanation)
    assert len(effects.names) == 13
    assert sum(effects.effects) == pytest.approx(explanation.summary()["effect"].sum())


def test_convergence_says_when_a_limit_is_infinite():
    history = loan_explainer().history_.assign(ucl_x=np.inf, ucl_y=np.nan)
    shown = {text.get_text() for text in texts(ConvergenceDisplay(history, U_x=0.5).plot())}
    assert {"upper limit (infinite)", "upper limit (not computed)", "budget 0.5", "η"} <= shown
    assert len(ConvergenceDisplay.from_estimator(loan_explainer()).axes_) == 3


def test_frontier_leaves_out_infinite_limits():
    frontier = pd.DataFrame({"sw2": [0, 1.0], "w2": [2.0, 0], "ucl_x": [1, 3.0], "ucl_y": [3.0, 1]})
    assert len(FrontierDisplay.from_frontier(frontier).axes_) == 2
    display = FrontierDisplay.from_frontier(frontier.assign(ucl_x=np.inf))
    assert len(display.axes_) == 1
    np.testing.assert_array_equal(display.ax_.lines[0].get_xydata(), frontier[["sw2", "w2"]])
    with pytest.raises(ValueError, match="'w2'"):
        FrontierDisplay(frontier.drop(columns="w2"))


def test_without_matplotlib_the_error_gives_the_command(explanation, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(ImportError, match=r'pip install "skdce\[plot\]"'):
        OutputsDisplay.from_explanation(explanation)


def test_importing_skdce_does_not_import_matplotlib():
    check = "import sys, skdce.explanation; sys.exit('matplotlib' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0


def test_short_moves_of_few_rows_are_drawn_as_the_moves_themselves():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(1_000, 2)), columns=["a", "b"])
    explanation = fitted(lambda rows: rows.a - rows.b, Rate(at_least=Shift(0.04), threshold=0), X).explain(X)
    moves = (explanation.counterfactual - X).query("a != 0")
    points = ColumnShiftDisplay.from_explanation(explanation, "a").ax_.collections[-1].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([X.a[moves.index], moves.a]))
    ax = MovesDisplay.from_explanation(explanation, "a", "b").ax_
    assert ax.get_xlabel() == "Change in a" and np.ptp(ax.get_xlim()) < 1.5 * moves.a.max()
