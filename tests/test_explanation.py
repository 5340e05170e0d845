import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from test_explanation_cases import approval, fitted, loan_explainer, loans

from skdce import DistributionalCounterfactual
from skdce.explanation._core.effects import walk
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift

WEIGHTS = np.array([2.0, -1.0, 0.0, 0.5])


def linear(rows):
    return np.asarray(rows, dtype=float) @ WEIGHTS


def points(n=120):
    return np.random.default_rng(0).normal(size=(n, 4))


@pytest.fixture(scope="module")
def explanation():
    return loan_explainer().explain(loans())


def differing(a, b):
    return (a.to_numpy() != b.to_numpy()) & ~(a.isna().to_numpy() & b.isna().to_numpy())


def test_holds_both_tables_their_outputs_and_the_certificate(explanation):
    pd.testing.assert_frame_equal(explanation.factual, loans())
    pd.testing.assert_frame_equal(explanation.counterfactual, loan_explainer().transform(loans()))
    np.testing.assert_allclose(explanation.counterfactual_outputs, approval(explanation.counterfactual))
    assert explanation.certificate == loan_explainer().certify(loans())


def test_prints_in_a_few_lines(explanation):
    text = repr(explanation)
    assert len(text.splitlines()) <= 15
    assert f"{differing(loans(), explanation.counterfactual).any(axis=1).sum()} of 240 rows" in text
    for words in ("reached", "Mean output", "Certificate", explanation.summary().index[0]):
        assert words in text
        assert words in explanation._repr_html_()


def test_summary_agrees_with_the_two_tables(explanation):
    before, after, summary = loans(), explanation.counterfactual, explanation.summary()
    assert sorted(summary.index) == sorted(before.columns)
    np.testing.assert_allclose(summary["changed"][before.columns], differing(before, after).mean(axis=0))
    moves = after["months"].to_numpy() - before["months"].to_numpy()
    months = summary.loc["months"]
    assert months["cut_rows"] == (moves < 0).sum() and months["raise_rows"] == (moves > 0).sum()
    assert (
        months["typical_change"] == -months["cut_size"] == pytest.approx(np.median(moves[moves < 0]), abs=0.5)
    )
    assert months["shift_75"] == pytest.approx(
        after["months"].quantile(0.75) - before["months"].quantile(0.75)
    )
    assert (summary.loc[["sex", "opened", "loan_id"], "effect"] == 0).all()


def test_summary_names_the_moves_between_levels():
    table = pd.DataFrame({"plan": ["basic"] * 30 + ["plus"] * 10})
    summary = fitted(lambda t: 1.0 * (t["plan"] == "plus"), 1.0, table).explain(table).summary()
    assert summary.loc["plan", "moves"] == "basic → plus (75%)"
    assert summary.loc["plan", "effect"] == pytest.approx(0.75)


def test_effects_of_a_linear_model_are_exact_even_from_a_sample(monkeypatch):
    monkeypatch.setattr("skdce.explanation._counterfactual.explanation._EFFECT_CELLS", 1)
    X = points(400)
    explanation = fitted(linear, Shift(1.0), X).explain(X)
    expected = WEIGHTS * (explanation.counterfactual - X).mean(axis=0)
    np.testing.assert_allclose(explanation.summary()["effect"].sort_index(), expected, atol=1e-12)


def test_an_interaction_is_split_as_shapley_would():
    X = 1 + np.random.default_rng(0).random((80, 2))
    explanation = fitted(lambda x: x[:, 0] * x[:, 1], Scale(1.2), X, bounds=None).explain(X)
    Z = explanation.counterfactual
    expected = ((Z - X) * (Z + X)[:, ::-1] / 2).mean(axis=0)
    np.testing.assert_allclose(explanation.summary()["effect"].sort_index(), expected)


def test_changes_rebuild_the_counterfactual(explanation):
    changes, rebuilt = explanation.changes(), loans()
    assert len(changes) == differing(rebuilt, explanation.counterfactual).sum()
    assert list(changes.index) == list(rebuilt.index[changes["row"]])
    for cell in changes.itertuples():
        place = cell.row, rebuilt.columns.get_loc(cell.column)
        assert rebuilt.iloc[place] == cell.before
        rebuilt.iloc[place] = cell.after
    pd.testing.assert_frame_equal(rebuilt, explanation.counterfactual)


def test_segments_agree_with_a_groupby(explanation):
    table, segments = loans(), explanation.segments("sex")
    changed = differing(table, explanation.counterfactual).any(axis=1)
    groups = table.assign(changed=changed, approved=approval(explanation.counterfactual) > 0.5).groupby("sex")
    np.testing.assert_allclose(segments["changed"], groups["changed"].mean())
    np.testing.assert_allclose(segments["rate_after"], groups["approved"].mean())
    assert segments["cost_share"].sum() == pytest.approx(1)
    np.testing.assert_array_equal(segments, explanation.segments(table["sex"].to_numpy()))


@pytest.mark.parametrize(
    ("by", "groups"), [("income", 4), ("opened", 4), ("loan_id", 4), ("savings", 5), (6, 3)]
)
def test_segments_bin_numbers_and_dates(explanation, by, groups):
    segments = explanation.segments(by)
    assert len(segments) == groups
    assert segments["rows"].sum() == 240


def test_segments_align_a_series_on_the_index():
    table = pd.DataFrame(points(), index=np.arange(120)[::-1])
    explanation = fitted(linear, Shift(1.0), table).explain(table)
    labels = table[0] > 0
    pd.testing.assert_frame_equal(explanation.segments(labels.sort_index()), explanation.segments(labels))


@pytest.mark.parametrize(
    ("by", "message"),
    [("Sex", "Did you mean 'sex'"), ([1, 2], "each of the 240 rows"), (np.ones((240, 2)), "shape")],
)
def test_segments_refuse_a_bad_grouping(explanation, by, message):
    with pytest.raises(ValueError, match=message):
        explanation.segments(by)


@pytest.mark.parametrize("container", [np.array, pd.DataFrame])
def test_later_edits_change_nothing(container):
    X = container(points())
    explainer = fitted(linear, Shift(1.0), X)
    explanation, expected = explainer.explain(X), explainer.explain(X.copy())
    (X if container is np.array else X.iloc)[:, :] = 7.0
    summary = explanation.summary()
    summary["changed"] = -1.0
    np.testing.assert_array_equal(explanation.factual, points())
    pd.testing.assert_frame_equal(explanation.summary(), expected.summary())
    pd.testing.assert_frame_equal(explanation.segments(0), expected.segments(0))


def test_survives_pickling(explanation):
    copy = pickle.loads(pickle.dumps(explanation))
    pd.testing.assert_frame_equal(copy.changes(), explanation.changes())
    assert repr(copy.rules()) == repr(explanation.rules())


def test_polars_gives_what_pandas_gives():
    table = loans().astype({"grade": str}).reset_index(drop=True)
    target = Rate(at_least=0.9, threshold=0.5)
    theirs, ours = (fitted(approval, target, t).explain(t) for t in (pl.from_pandas(table), table))
    pd.testing.assert_frame_equal(theirs.summary(), ours.summary())
    pd.testing.assert_frame_equal(theirs.changes(), ours.changes())
    pd.testing.assert_frame_equal(theirs.segments(pl.from_pandas(table)["sex"]), ours.segments("sex"))
    assert theirs.rules().apply().equals(pl.from_pandas(ours.rules().apply()))


def test_a_one_hot_block_has_a_row_for_each_column():
    table = pd.get_dummies(loans()[["income", "housing"]], dtype=int)
    explanation = fitted(lambda t: 0.01 * t["income"] + t["housing_own"], AtLeast(1.0), table).explain(table)
    cells = differing(table, explanation.counterfactual)
    np.testing.assert_allclose(explanation.summary()["changed"][table.columns], cells.mean(axis=0))
    assert len(explanation.changes()) == cells.sum() > 0
    assert list(explanation.segments("housing").index) == ["free", "own", "rent"]
    assert "set housing to own" in repr(explanation.rules())


def test_nothing_to_change(tmp_path):
    explanation = fitted(approval, Rate(at_least=0.1, threshold=0.5), loans()).explain(loans())
    assert "0 of 240 rows" in repr(explanation)
    assert explanation.changes().empty
    assert not explanation.summary()[["changed", "effect"]].to_numpy().any()
    assert not explanation.segments("sex")["cost"].any()
    for found in (explanation.rules(), explanation.direction()):
        assert repr(found).startswith("No ")
        pd.testing.assert_frame_equal(found.apply(), loans())
    explanation.to_html(tmp_path / "page.html")
    assert "No cell changes" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_a_single_row():
    row = loans()[approval(loans()) < 0.4].iloc[:1]
    explanation = loan_explainer().explain(row)
    assert "of 1 row " in repr(explanation)
    assert len(explanation.rules()) <= 1
    assert explanation.direction().rows == 1


@pytest.mark.parametrize(
    "target",
    [
        1.5,
        np.linspace(0, 3, 7),
        stats.norm(1, 2),
        Shift(-1.0),
        AtMost(Shift(-1.0)),
        AtMost(-1.0),
        Mean(at_most=-1.0),
        Quantile(0.2, at_least=0.0),
        Rate(at_most=0.1, threshold=0.0),
    ],
    ids=lambda target: type(target).__name__,
)
def test_rules_and_direction_approach_every_kind_of_target(target):
    X = points()
    explainer = fitted(linear, target, X, bounds=None, max_iter=30)
    explanation = explainer.explain(X)
    goal = explanation._main.goal
    start = goal.w2(np.sort(linear(X)))
    assert "target" in repr(explanation)
    for found in (explanation.rules(), explanation.direction()):
        assert found.coverage > 0.5
        assert goal.w2(np.sort(linear(found.apply()))) < 0.75 * start


@pytest.mark.parametrize("weight", [None, "amount"])
def test_effects_are_in_the_targets_statistic(weight):
    """Each row has one cell that it can change, so it is plain which column a crossing is due to."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(300, 2)), columns=["a", "b"]).assign(amount=rng.lognormal(size=300))
    X.loc[::2, "a"], X.loc[1::2, "b"] = np.nan, np.nan

    def model(rows):
        return rows.a.fillna(0) - 2 * rows.b.fillna(0)

    explanation = fitted(model, Rate(at_least=Shift(0.2), threshold=0, weight=weight), X).explain(X)
    crossed, weights = (
        (model(explanation.counterfactual) > 0) & (model(X) <= 0),
        X.get(weight, 1.0 + 0 * X.amount),
    )
    expected = [weights[crossed & X[name].notna()].sum() / weights.sum() for name in "ab"]
    np.testing.assert_allclose(explanation.summary().effect[["a", "b"]], expected)
    assert f"effect +{100 * expected[1]:.3g} points" in repr(explanation)


def test_a_quantiles_effects_are_shared_as_the_outputs_changes_are():
    X = points(300)
    explanation = fitted(linear, Quantile(0.3, at_least=0.5), X).explain(X)
    parts = WEIGHTS * (explanation.counterfactual - X).mean(axis=0)
    change = np.quantile(linear(explanation.counterfactual), 0.3) - np.quantile(linear(X), 0.3)
    np.testing.assert_allclose(
        explanation.summary().effect.sort_index(), change * parts / parts.sum(), atol=1e-9
    )


def test_raises_and_cuts_each_have_their_own_count_size_and_effect():
    X = pd.DataFrame({"a": np.r_[np.linspace(-3, -1, 60), np.linspace(1, 3, 40)]})
    explanation = fitted(lambda rows: -(rows.a**2), Shift(0.5), X, step={"a": None}, bounds=None).explain(X)
    row, gains = explanation.summary().loc["a"], X.a**2 - explanation.counterfactual.a**2
    assert (row.raise_rows, row.cut_rows) == (60, 40) and row.typical_change == row.raise_size > 0
    assert (row.raise_effect, row.cut_effect) == pytest.approx(
        (gains[:60].sum() / 100, gains[60:].sum() / 100)
    )
    assert "raise a in 60 rows" in repr(explanation) and "cut a in 40 rows" in repr(explanation)


@pytest.mark.parametrize(
    "target", [AtLeast(Shift(0.3)), Mean(at_most=Shift(-0.5)), Rate(at_least=Shift(0.2))], ids=repr
)
def test_a_printed_change_moves_its_rows_the_printed_way(target):
    rng = np.random.default_rng(1)
    X = pd.DataFrame(rng.integers(0, 40, (1500, 4)), columns=list("abcd"))
    model = HistGradientBoostingRegressor(max_iter=40).fit(
        X, X.a / 10 - abs(X.b - 20) / 5 + rng.normal(size=1500)
    )
    X = X[:300]
    explanation = DistributionalCounterfactual(model, target, random_state=0).fit(X).explain(X)
    pattern = r"(raise|cut) (\w) in (\d+) rows, typically by (\d+); effect ([-+])"
    printed = re.findall(pattern, repr(explanation))
    assert len(printed) == 3
    for verb, name, count, size, sign in printed:
        way = 1 if verb == "raise" else -1
        rows = X[way * (explanation.counterfactual[name] - X[name]) > 0]
        change = model.predict(rows.assign(**{name: rows[name] + way * int(size)})) - model.predict(rows)
        assert len(rows) == int(count) and np.sign(change.mean()) == int(f"{sign}1")


def test_spend_is_shown_by_column_segment_row_and_cell():
    X, prices = loans(), {"months": 2.0, "income": (None, 30), "housing": {("rent", "own"): 25}}
    explanation = fitted(approval, Mean(at_least=Shift(0.2)), X, prices=prices).explain(X)
    Z = explanation.counterfactual
    cells = pd.DataFrame(
        {
            "months": 2.0 * (X.months - Z.months),
            "income": 30 * (Z.income - X.income),
            "housing": 25.0 * (Z.housing != X.housing),
        }
    )
    assert cells.sum().all()
    np.testing.assert_allclose(explanation.summary().spend[cells.columns], cells.sum())
    np.testing.assert_allclose(
        explanation.segments("sex").spend, cells.sum(axis=1).groupby(X.sex.to_numpy()).sum()
    )
    pd.testing.assert_series_equal(explanation.spend, cells.sum(axis=1).rename("spend"))
    np.testing.assert_allclose(
        explanation.changes().groupby("column").spend.sum()[cells.columns], cells.sum()
    )
    assert loan_explainer().explain(X).spend is None


def test_the_summary_has_each_columns_change_of_mean_and_percentiles(explanation):
    summary, was, now = explanation.summary(), loans().income, explanation.counterfactual.income
    assert summary.mean_change["income"] == pytest.approx(now.mean() - was.mean()) != 0
    for level in (10, 25, 50, 75, 90):
        shift = now.quantile(level / 100) - was.quantile(level / 100)
        assert summary[f"shift_{level}"]["income"] == pytest.approx(shift)


def test_a_sample_of_the_moved_rows_gives_a_quantile_about_its_whole_change():
    table = points(20_000)
    pairs = fitted(linear, Quantile(0.5, at_least=1.0, margin=2), table).explain(table)._pairs
    walks = walk(pairs, cells=1)
    assert len(np.unique(walks.row)) < pairs.changed.any(axis=0).sum() / 2
    change = np.quantile(pairs.outputs_after, 0.75) - np.quantile(pairs.outputs_before, 0.75)
    assert walks.statistic_parts(lambda y: np.quantile(y, 0.75)).sum() == pytest.approx(change, rel=0.15)
    mean = np.mean(pairs.outputs_after - pairs.outputs_before)
    assert walks.statistic_parts(np.mean).sum() == pytest.approx(mean, rel=0.1)
