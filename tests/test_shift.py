"""Shifts planted in the breast cancer and diabetes tables, and every kind of column."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_explanation_cases import approval, fitted, loans

from skdce import explain_shift
from skdce._table.constraints import parse_constraints
from skdce._table.frames import as_frame
from skdce._table.inference import ModelInputs, fit_table
from skdce.explanation import EffectsDisplay, OutputsDisplay
from skdce.explanation._shift.coordinates import _MOST_LEVELS, coordinates
from skdce.explanation._shift.permutation import permutation_test
from skdce.metrics import wasserstein_squared

DIABETES, PROGRESSION = load_diabetes(return_X_y=True, as_frame=True)
LINEAR = LinearRegression().fit(DIABETES, PROGRESSION)
CANCER, BENIGN = load_breast_cancer(return_X_y=True, as_frame=True)
CANCER = CANCER.iloc[:, :8]
CLASSIFIER = make_pipeline(StandardScaler(), LogisticRegression()).fit(CANCER, BENIGN)


def halves(table, seed=0):
    shuffled = table.sample(frac=1, random_state=seed)
    return shuffled.iloc[: len(table) // 2], shuffled.iloc[len(table) // 2 :]


@pytest.fixture(scope="module")
def rougher():
    before, after = halves(CANCER)
    return explain_shift(
        CLASSIFIER, before, after.assign(**{"mean texture": after["mean texture"] + 8}), random_state=0
    )


def test_a_column_that_matters(rougher):
    table = rougher.contributions()
    observed = (
        CLASSIFIER.predict_proba(rougher.after)[:, 1].mean()
        - CLASSIFIER.predict_proba(rougher.before)[:, 1].mean()
    )
    assert rougher.distinguishable
    assert sorted(table.index) == sorted(CANCER.columns)
    assert table.index[0] == "mean texture"
    assert table["distance"].idxmax() == table["p_value"].idxmin() == "mean texture"
    assert table["output_change"].sum() + rougher.residual() == pytest.approx(observed)
    assert table.attrs == pytest.approx({"observed": observed, "residual": rougher.residual()})
    assert abs(rougher.residual()) < 0.05 * abs(observed)
    assert all(words in repr(rougher) for words in ("differ", "residual", "mean texture", "confidence"))


@pytest.mark.parametrize(
    ("option", "statistic"),
    [({"threshold": 0.5}, lambda y: np.mean(y > 0.5)), ({"quantile": 0.5}, np.median)],
    ids=["rate", "quantile"],
)
def test_the_same_for_a_rate_and_a_quantile(rougher, option, statistic):
    parts = rougher.contributions(**option)["output_change"]
    observed = statistic(rougher.outputs_after) - statistic(rougher.outputs_before)
    assert parts.index[0] == "mean texture"
    assert parts.sum() + rougher.residual(**option) == pytest.approx(observed)
    assert parts.sum() == pytest.approx(
        statistic(rougher.counterpart_outputs) - statistic(rougher.outputs_before)
    )
    assert abs(rougher.residual(**option)) < 0.25 * abs(observed)


def test_a_column_that_the_model_ignores():
    before, after = halves(DIABETES)
    model = LinearRegression().fit(DIABETES.drop(columns="s6").to_numpy(), PROGRESSION)
    shift = explain_shift(
        lambda t: model.predict(t.to_numpy()[:, :-1]), before, after.eval("s6 = s6 + 1"), random_state=0
    )
    table = shift.contributions()
    assert shift.distinguishable
    assert table["distance"].idxmax() == "s6"
    assert table.loc["s6", "output_change"] == pytest.approx(0, abs=1e-9)
    assert shift.distances().loc["outputs", "p_value"] > 0.05


def test_a_changed_mix_of_levels():
    rng = np.random.default_rng(0)
    before, after = (
        part.assign(clinic=rng.choice(["north", "south", "new"], len(part), p=shares))
        for part, shares in zip(halves(DIABETES), ([0.7, 0.3, 0], [0.2, 0.5, 0.3]))
    )
    premium = {"north": 0.0, "south": 20.0, "new": 60.0}
    shift = explain_shift(
        lambda t: LINEAR.predict(t.iloc[:, :-1]) + t["clinic"].map(premium), before, after, random_state=0
    )
    expected = after["clinic"].map(premium).mean() - before["clinic"].map(premium).mean()
    assert shift.distinguishable
    assert shift.contributions()["output_change"]["clinic"] == pytest.approx(expected)
    assert shift.counterparts["clinic"].value_counts().to_dict() == after["clinic"].value_counts().to_dict()
    assert "north → " in shift.summary().loc["clinic", "moves"]


def test_a_changed_correlation_with_equal_marginals():
    after = DIABETES.assign(s2=np.random.default_rng(0).permutation(DIABETES["s2"]))
    shift = explain_shift(
        lambda t: LINEAR.predict(t) + 1e4 * t["s1"] * t["s2"], DIABETES, after, random_state=0
    )
    table = shift.contributions()
    assert shift.distinguishable
    assert shift.distances().loc["data", "p_value"] <= 0.05
    assert not table["distance"].any()
    assert table["moved"].idxmax() == "s2"
    assert table["output_change"][["s1", "s2"]].sum() == pytest.approx(table.attrs["observed"], rel=0.1)


def test_no_shift_is_said_plainly():
    shift = explain_shift(LINEAR, *halves(DIABETES), random_state=0)
    assert not shift.distinguishable
    assert "cannot be told apart" in repr(shift)
    assert "effect" not in repr(shift)
    assert not shift.distances()["lower"].any()


def test_false_alarms_stay_within_alpha():
    rng, alarms = np.random.default_rng(0), 0
    for seed in range(200):
        rows = DIABETES.sample(80, random_state=seed)
        table = fit_table(as_frame(rows), parse_constraints(list(rows), relations=None), ModelInputs((), {}))
        verdict = permutation_test(table.matrix, coordinates(table), LINEAR.predict(rows), 30, 0.1, rng)
        alarms += verdict.p_value <= 0.1
    assert 8 <= alarms <= 32  # 20 are expected; these ends hold 99.5% of a binomial


def test_a_table_does_not_move_onto_itself():
    shift = explain_shift(approval, loans(), loans(), random_state=0)
    assert shift.p_value == 1
    assert shift.changes().empty
    pd.testing.assert_frame_equal(shift.counterparts, loans())


@pytest.mark.parametrize("size", [40, 221, 400])
def test_linear_parts_are_coefficient_times_change_of_mean(size, monkeypatch):
    monkeypatch.setattr("skdce.explanation._shift.explanation._EFFECT_CELLS", 1)  # as if the table were huge
    before, after = DIABETES.iloc[:size], 1.3 * DIABETES.iloc[size:] + 0.01
    shift = explain_shift(LINEAR, before, after, random_state=0)
    expected = LINEAR.coef_ * (after.mean() - before.mean())
    np.testing.assert_allclose(shift.contributions()["output_change"][DIABETES.columns], expected, atol=1e-9)
    assert shift.residual() == pytest.approx(0, abs=1e-9)


def test_limits_hold_the_true_distances():
    before, after = np.random.default_rng(0).normal(size=(2, 8_000, 2))
    shift = explain_shift(
        lambda x: x[:, 0], before, after[:7_000] + np.array([1, 0]), scale=None, random_state=0
    )
    distances = shift.distances()
    assert (distances["lower"] > 0).all()
    assert (distances["lower"] < [0.5, 1]).all()
    assert (distances["upper"] > [0.5, 1]).all()
    assert distances["estimate"]["outputs"] == pytest.approx(
        wasserstein_squared(before[:, 0], after[:7_000, 0] + 1)
    )
    np.testing.assert_allclose((shift.counterparts - before).std(axis=0), 0, atol=0.15)  # a translation


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_missing_cells_shift_too(container):
    before, after = loans(400), loans(300, seed=1)
    after["savings"] = after["savings"].mask(np.arange(300) % 2 == 0)
    after["housing"] = after["housing"].mask(np.arange(300) % 5 == 0)
    tables = (container(table.astype({"grade": str})) for table in (before, after))
    shift = explain_shift(approval, *tables, random_state=0)
    moved = shift.counterparts if container is pd.DataFrame else shift.counterparts.to_pandas()
    np.testing.assert_allclose(moved.isna().mean(), after.isna().mean(), atol=1 / 400)
    np.testing.assert_array_equal(moved[["loan_id", "opened"]], before[["loan_id", "opened"]])
    assert shift.contributions().index[0] == "savings"
    assert "missing" in repr(shift)
    assert shift.segments("sex")["rows"].sum() == 400


def test_dtypes_and_column_order_may_differ():
    before, after = loans().astype({"housing": "category", "months": "Int64"}), loans(seed=1)
    after = after.assign(housing=pd.Categorical(after["housing"].replace("free", "boat"))).iloc[:, ::-1]
    moved = explain_shift(
        lambda t: t["income"] + (t["housing"] == "boat"), before, after, random_state=0
    ).counterparts
    assert moved.index.equals(before.index)
    assert moved.dtypes.astype(str).equals(before.dtypes.astype(str))
    assert set(moved["housing"]) == {"own", "rent", "boat"}


def test_rare_levels_keep_their_rows_and_their_shift_is_seen():
    rng = np.random.default_rng(0)
    common = np.repeat(np.arange(20), 100)
    before, after = (np.concatenate([common, rng.integers(20, top, 600)])[:, None] for top in (60, 40))
    shift = explain_shift(lambda x: np.zeros(len(x)), before, after, categorical=[0], random_state=0)
    assert shift.distinguishable
    np.testing.assert_array_equal(np.sort(shift.counterparts, axis=0), np.sort(after, axis=0))
    assert np.mean(shift.counterparts != before) < 0.15


def test_one_hot_blocks_stay_valid():
    before, after = (pd.get_dummies(loans(seed=seed)[["income", "housing"]]) for seed in (0, 1))
    after = after[~after["housing_free"]]
    shift = explain_shift(lambda t: 2.0 * t["housing_own"], before, after, random_state=0)
    assert (shift.counterparts.iloc[:, 1:].sum(axis=1) == 1).all()
    assert shift.contributions()["output_change"].sum() == pytest.approx(
        shift.contributions().attrs["observed"], abs=0.01
    )


def test_what_stays_with_its_row_falls_in_the_residual():
    after = DIABETES.eval("bmi = bmi + 0.05")
    shift = explain_shift(LINEAR, DIABETES, after, immutable=["bmi"], random_state=0)
    assert shift.residual() == pytest.approx(0.05 * LINEAR.coef_[2])
    assert shift.distinguishable
    assert EffectsDisplay.from_explanation(shift, ax=Figure().add_subplot()).names[-1] == "(residual)"


def test_names_shared_by_both_tables_are_no_levels():
    before = DIABETES.assign(patient=[f"p{i}" for i in range(442)], visit_id=np.arange(442))
    shift = explain_shift(lambda t: t["bmi"], before, before.iloc[::-1], random_state=0)
    assert (shift.summary()["kind"][["patient", "visit_id"]] == "passes through").all()


def test_tiny_tables_have_no_limits():
    shift = explain_shift(LINEAR, DIABETES.iloc[:1], DIABETES.iloc[1:3], random_state=0)
    assert not shift.distinguishable
    assert "too few rows" in repr(shift)
    assert np.isinf(shift.distances()["upper"]).all()


def test_is_repeatable_and_leaves_the_tables_alone():
    before, after = (part.to_numpy(copy=True) for part in halves(DIABETES))
    first, second = (explain_shift(partial(np.prod, axis=1), before, after, random_state=3) for _ in "ab")
    np.testing.assert_array_equal(np.vstack([before, after]), pd.concat(halves(DIABETES)))
    expected = second.contributions()
    before[:] = after[:] = 0
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(first)).contributions(), expected)


def test_target_class_chooses_the_output(rougher):
    other = explain_shift(CLASSIFIER, rougher.before, rougher.after, target_class=0, random_state=0)
    np.testing.assert_allclose(
        other.contributions()["output_change"], -rougher.contributions()["output_change"]
    )


def test_shares_the_plots_and_the_report(rougher, tmp_path):
    lines = OutputsDisplay.from_explanation(rougher, ax=Figure().add_subplot()).ax_.lines
    assert [line.get_label() for line in lines] == ["before", "after"]
    rougher.to_html(tmp_path / "shift.html")
    page = (tmp_path / "shift.html").read_text(encoding="utf-8")
    assert all(words in page for words in ("Contributions", "residual", "not cause and effect", "<img"))


def test_the_way_back(rougher):
    restored = fitted(CLASSIFIER, rougher.outputs_before, rougher.after, max_iter=40).transform(rougher.after)
    gap = wasserstein_squared(CLASSIFIER.predict_proba(restored)[:, 1], rougher.outputs_before)
    assert gap < 0.05 * rougher.distances()["estimate"]["outputs"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"after": DIABETES.drop(columns="bp")}, "`after` has no column 'bp'"),
        ({"after": DIABETES.assign(extra=1)}, "`before` has no column 'extra'"),
        ({"after": DIABETES.assign(bp="high")}, "'bp' holds numbers in `before` and text"),
        ({"after": DIABETES.assign(bp=np.inf)}, "'bp' contains infinity"),
        ({"after": DIABETES.to_numpy()}, "same kind of table"),
        ({"after": DIABETES.iloc[:0]}, "`after`.*empty"),
        ({"model": LinearRegression()}, "not fitted"),
        ({"model": "linear"}, "`model` must"),
        ({"alpha": 1e-9}, "alpha"),
        ({"immutable": list(DIABETES)}, "No column is left"),
    ],
)
def test_bad_input_is_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        explain_shift(**{"model": LINEAR, "before": DIABETES, "after": DIABETES} | arguments)


@pytest.mark.parametrize(
    "options", [{"threshold": 0.5, "quantile": 0.5}, {"quantile": 2}, {"threshold": "x"}]
)
def test_a_bad_statistic_is_named(rougher, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        rougher.contributions(**options)


@pytest.mark.parametrize("back", ["float32", "float64"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_table_is_not_told_from_its_float32_copy(back, order):
    rng = np.random.default_rng(1)
    X = pd.DataFrame({"rate": rng.choice([0.037, 0.051, 0.093], 500), "fee": rng.choice([1.1, 2.3], 500)})
    tables = [X, X.astype("float32").astype(back)][::order]
    assert explain_shift(lambda rows: rows.rate * rows.fee, *tables, random_state=0).p_value > 0.9


def related(rng, n):
    """Price and amount go together."""
    price, noise, age, income = rng.normal(size=(4, n))
    return pd.DataFrame({"age": age, "amount": price + noise / 2, "income": income, "price": price})


def score(rows):
    return rows.amount - rows.price + rows.age / 2 + rows.income.fillna(-2)


def test_a_broken_join_is_named_on_one_line():
    rng = np.random.default_rng(0)
    before, after = related(rng, 800), related(rng, 800)
    shift = explain_shift(score, before, after.assign(price=rng.permutation(after.price)), random_state=0)
    (line,) = [line for line in repr(shift).splitlines() if any(name in line for name in before)]
    assert "relation between amount and price changed" in line
    (pair,) = shift.relations().itertuples()
    assert (pair.before, pair.after) == pytest.approx((1.25**-0.5, 0), abs=0.08)


def test_two_columns_that_both_moved_are_not_called_related():
    rng = np.random.default_rng(1)
    assert explain_shift(score, related(rng, 800), related(rng, 800) + 2, random_state=0).relations().empty


def test_missing_cells_are_told_apart_from_values():
    rng = np.random.default_rng(2)
    before, after = related(rng, 2_000), related(rng, 2_000)
    gappy = after.assign(income=after.income.mask(rng.random(2_000) < 0.25))
    assert "income: missing 0% → 2" in (text := repr(explain_shift(score, before, gappy, random_state=0)))
    assert "with no clear change in its values" in text
    shift = explain_shift(score, before, gappy.assign(income=gappy.income + 1), random_state=0)
    row = shift.contributions().loc["income"]
    assert (row.from_missing, row.output_change - row.from_missing) == pytest.approx((-0.5, 0.75), abs=0.1)
    assert "from missing cells" in repr(shift)


@pytest.mark.parametrize(
    "options, truth", [({}, 0.25), ({"quantile": 0.5}, 0.25), ({"threshold": 0}, 0.0809)], ids=str
)
def test_a_contributions_interval_covers_the_truth(options, truth):
    """The score is normal with a variance of 1.5, and only age moves."""
    rng, found = np.random.default_rng(3), []
    for _ in range(30):
        after = related(rng, 300).eval("age = age + 0.5")
        found.append(
            explain_shift(score, related(rng, 300), after, alpha=0.1, random_state=0)
            .contributions(**options)
            .loc["age"]
        )
    found = pd.DataFrame(found)
    assert np.mean((found.lower <= truth) & (truth <= found.upper)) >= 0.8
    assert (found.upper - found.lower).mean() < 2.5 * 3.3 * found.output_change.std()


def test_every_column_has_the_same_weight_among_the_coordinates():
    rng = np.random.default_rng(0)
    shops = rng.choice(list("abc"), 500, p=[0.9, 0.07, 0.03])
    frame = as_frame(pd.DataFrame({"x": rng.lognormal(size=500), "shop": shops}))
    space = coordinates(fit_table(frame, parse_constraints(frame.names), ModelInputs(set(), {})))
    assert [space.points[span].var(axis=1).sum() for span in space.spans] == pytest.approx([1, 1])


def test_a_change_in_rare_levels_is_found_wherever_their_column_stands():
    rng = np.random.default_rng(0)
    before, after = (
        pd.DataFrame(rng.normal(size=(3000, 12))).add_prefix("x").assign(shop=[f"s{k}" for k in codes])
        for codes in np.where(
            rng.random((2, 3000)) < 0.95, rng.integers(_MOST_LEVELS, size=(2, 3000)), [[900], [901]]
        )
    )
    assert explain_shift(lambda rows: rows.x0, before, after, random_state=0).p_value < 0.01


def test_cells_that_only_go_missing_are_seldom_taken_for_a_change_in_values():
    def model(rows):
        return rows.bmi.fillna(1.0)

    pairs = (halves(DIABETES, seed) for seed in range(20))
    printouts = [
        repr(explain_shift(model, was, now.assign(bmi=now.bmi.iloc[::2]), random_state=0))
        for was, now in pairs
    ]
    assert sum("no clear change in its values" in text for text in printouts) >= 19
