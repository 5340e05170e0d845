"""Each column keeps what its fitted rows show: a grid, a list of values, special codes and a tame range."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, AtMost, Mean, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))


def read(values, **options):
    """How one column is read. The target is met already, so nothing is solved."""
    X = pd.DataFrame({"c": values})
    dce = DCE(lambda rows: np.zeros(len(rows)), AtMost(1), surrogate=None, **options)
    return dce.fit(X).columns_.loc["c"]


def linear(X, weights):
    """A model with a twin, which reads missing cells as the mean."""
    filled = SimpleImputer().fit_transform(X)
    return make_pipeline(SimpleImputer(), LinearRegression()).fit(X, filled @ weights)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@given(
    st.integers(0, 2**16),
    st.sampled_from([(1, 100), (5, 10), (25, 1), (125, 1000), (1, 1), (500, 1)]),
    st.sampled_from([(), (-9,), (-9, -8), (-999,), (999_999_999,)]),
    st.sampled_from(["float64", "float32"]),
    st.sampled_from([Shift(1.0), Mean(at_most=-0.6), Rate(at_least=0.9, threshold=0.3)]),
    st.booleans(),
)
@settings(SEEDED, max_examples=30)
def test_planted_grids_values_and_codes_are_kept(seed, grid, codes, dtype, target, stepwise):
    rng, n, (spacing, per) = np.random.default_rng(seed), 120, grid
    terms = rng.choice(np.arange(1, 100), 4, replace=False)
    clean = pd.DataFrame(
        {
            "amount": rng.integers(1, 900, n) * spacing / per,
            "term": rng.choice(terms, n),
            "months": rng.integers(0, 300, n),
        }
    )
    coded = (rng.random(n) < 0.2) & bool(codes)
    X = clean.assign(months=clean.months.mask(coded, rng.choice(codes or [0], n))).astype(dtype)
    weights = rng.normal(size=3)

    def model(rows):
        outputs = ((rows.clip(upper=1e6) - clean.mean()) / clean.std()).clip(-4, 4).to_numpy() @ weights
        return np.floor(4 * outputs) / 4 if stepwise else outputs

    dce = DCE(model, target, max_iter=6, random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        Z = dce.fit_transform(X)
    assert dce.columns_.step["amount"] == spacing / per
    assert Z.amount.equals((np.rint(Z.amount.astype(float) * per / spacing) * spacing / per).astype(dtype))
    assert set(Z.term) <= set(terms)
    assert Z.months[coded].equals(X.months[coded])
    assert Z.months[~coded].between(X.months[~coded].min(), X.months[~coded].max()).all()
    assert dce.columns_.scale["months"] == pytest.approx(X.months[~coded].std(ddof=0), rel=1e-5)


@pytest.mark.parametrize("surrogate", ["auto", None])
def test_the_model_judges_the_value_on_the_grid(rng, surrogate):
    X = pd.DataFrame({"fee": rng.uniform(1, 9, 200).round(2), "stars": rng.integers(2, 11, 200) / 2})
    model = LinearRegression().fit(X, X.stars - X.fee)
    Z = DCE(model, Rate(at_least=0.8, threshold=0.001), surrogate=surrogate, random_state=0).fit_transform(X)
    assert Z.fee.equals(Z.fee.round(2)) and set(Z.stars) <= set(X.stars)
    assert (Z.stars - Z.fee > 0.001).mean() == 0.8


@pytest.mark.parametrize(
    ("make", "step"),
    [
        (lambda rng: rng.normal(size=200), np.nan),
        (lambda rng: rng.normal(size=200).astype("float32"), np.nan),
        (lambda rng: 1e-9 * rng.normal(size=200), np.nan),
        (lambda rng: rng.uniform(0, 500, 200).round(2).astype("float32").astype(float), 0.01),
        (lambda rng: rng.uniform(0, 500, 200).round(2) - rng.uniform(0, 500, 200).round(2), 0.01),
        (lambda rng: rng.integers(1, 500, 200) - 0.01, 1),
        (lambda rng: np.append(rng.integers(18, 900, 150), [31.2846153] * 50), 1),
        (lambda rng: (rng.random(2000) < 0.02) * rng.uniform(1, 90, 2000).round(2), 0.01),
    ],
    ids=["floats", "float32", "tiny", "cast", "differences", "x.99", "filled", "mostly zeros"],
)
def test_the_grid_that_is_read(rng, make, step):
    np.testing.assert_equal(read(make(rng)).step, step)


def test_prices_keep_their_ending(rng):
    X = pd.DataFrame({"price": (rng.integers(5, 500, 100) - 0.01).round(2)})
    Z = DCE(lambda rows: rows.price, AtLeast(200), random_state=0).fit_transform(X)
    assert Z.price.map("{:.2f}".format).str.endswith(".99").all()
    assert (Z.price != X.price).any()


def test_an_amount_that_is_none_or_sizeable_never_becomes_tiny(rng):
    X = pd.DataFrame(
        {"porch": (rng.random(300) < 0.4) * rng.integers(40, 900, 300), "x": rng.normal(size=300)}
    )
    dce = DCE(linear(X, [0.02, 0.1]), AtLeast(0.1), random_state=0)
    Z = dce.fit_transform(X)
    least = X.porch[X.porch > 0].min()
    assert dce.columns_.gap["porch"] == least and (Z.porch != X.porch).any()
    assert not Z.porch.between(1, least - 1).any()


@pytest.fixture(scope="module")
def branches():
    rng = np.random.default_rng(3)
    X = pd.DataFrame({"branch": rng.choice([101, 205, 330, 412], 200), "x": rng.normal(size=200)})
    y = X.x + X.branch.map({101: -3, 205: 2, 330: -3, 412: 1}) + rng.logistic(size=200) / 2 > 0
    coder = make_column_transformer((OneHotEncoder(), ["branch"]), remainder="passthrough")
    return X, make_pipeline(FunctionTransformer(pd.DataFrame.copy), coder, LogisticRegression()).fit(X, y)


def test_repeated_values_stay_seen_values_whatever_the_model(branches):
    X, model = branches
    dce = DCE(lambda rows: model.predict_proba(rows)[:, 1], Rate(at_least=0.8), random_state=0)
    Z = dce.fit_transform(X)
    assert set(Z.branch) <= set(X.branch) and (Z.branch != X.branch).any()
    assert dce.columns_.loc["branch", "values"] == (101, 205, 330, 412)


def test_a_model_that_raises_on_a_made_up_row_gets_an_error_that_shows_it(branches):
    X, model = branches
    dce = DCE(lambda rows: model.predict_proba(rows)[:, 1], Rate(at_least=0.8), bounds=None, random_state=0)
    with pytest.raises(
        ValueError, match=r"(?s)skdce made.*'branch' from \d+ to.*`categorical`.*'x': "
    ) as caught:
        dce.fit(X)
    assert "unknown categories" in str(caught.value.__cause__)
    assert dce.set_params(categorical=["branch"]).fit(X).certificate_.reached


def test_a_failure_that_no_row_causes_is_raised_as_it_is(rng):
    def model(rows):
        if len(rows) > 60:
            raise MemoryError("too many rows")
        return np.asarray(rows).sum(axis=1)

    with pytest.raises(MemoryError, match="too many rows"):
        DCE(model, 1.0, surrogate=None).fit(rng.normal(size=(50, 3)))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {9.99}),
        ({"bounds": {"price": "60%"}}, {9.99}),
        ({"bounds": {"price": (5, 20)}}, {10.99, 9.99}),
        ({"bounds": None}, {10.99, 9.99}),
        ({"step": {"price": 0.5}}, {10.99, 9.99}),
        ({"step": {"price": [7, 10.5, 12]}}, {10.5, 9.99}),
    ],
    ids=str,
)
def test_bounds_or_a_step_make_two_prices_a_quantity(options, expected):
    X = pd.DataFrame({"price": [9.99, 14.99] * 20})
    Z = DCE(lambda rows: rows.price, AtMost(11.2), random_state=0, **options).fit_transform(X)
    assert sorted(set(Z.price)) == pytest.approx(sorted(expected), abs=0.21)


def test_lifted_bounds_leave_a_flag_and_encoded_codes_alone(rng):
    X = pd.DataFrame(
        {"flag": rng.integers(2, size=90), "code": rng.choice([1, 5, 9], 90), "x": rng.random(90)}
    )
    coder = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    model = make_pipeline(coder, LinearRegression()).fit(X, 5 * X.flag + (X.code == 5) + X.x)
    Z = DCE(model, AtLeast(7.5), bounds=None, surrogate=None, random_state=0).fit_transform(X)
    assert set(Z.flag) == {1} and set(Z.code) <= {1, 5, 9} and Z.x.max() > 1


def test_a_step_sets_the_grid_or_the_levels_and_none_lifts_it(rng):
    X = pd.DataFrame(
        {"term": rng.integers(6, 90, 60), "fee": rng.uniform(1, 9, 60).round(1), "plan": list("abc") * 20}
    )
    step = {"term": 6, "fee": None, "plan": ["a", "b"]}

    def model(rows):
        return rows.term / 20 + rows.fee / 2 + rows.plan.map({"a": 0, "b": 2, "c": 9})

    Z = DCE(model, AtLeast(8), step=step, random_state=0).fit_transform(X)
    moved = Z != X
    assert set(Z.term[moved.term] % 6) == {0} and set(Z.plan[moved.plan]) == {"b"}
    assert (Z.fee != Z.fee.round(4)).any()


@pytest.mark.parametrize(
    ("make", "codes"),
    [
        (lambda rng: np.append(rng.integers(0, 60, 200), [-9, -8, -8, -7]), (-9, -8, -7)),
        (lambda rng: np.append(rng.normal(0, 20, 200), [-999] * 5), (-999,)),
        (lambda rng: np.append(rng.lognormal(10, 1, 200), 999_999_999), (999_999_999,)),
        (lambda rng: np.append(rng.integers(0, 9, 200), [96, 98, 98]), (96, 98)),
        (lambda rng: np.append(rng.integers(0, 27, 20), [999] * 200), (999,)),
        (lambda rng: np.append(rng.integers(-17000, 0, 200), [365_243] * 40), (365_243,)),
        (lambda rng: np.append(rng.integers(1, 800, 200), [-1] * 90), (-1,)),
        (lambda rng: np.append(rng.integers(0, 2, 200), [-9] * 9), (-9,)),
        (lambda rng: np.append(rng.integers(1900, 2011, 200), [0] * 9), (0,)),
        (lambda rng: rng.integers(-2, 9, 200), ()),
        (lambda rng: rng.integers(-9, 100, 2000), ()),
        (lambda rng: rng.choice([-1, 1], 200), ()),
        (lambda rng: rng.choice([9.99, 19.99, 29.99, 99.99], 200), ()),
        (lambda rng: np.append(rng.integers(5, 2000, 200), [-463, -80, -54]), ()),
        (lambda rng: (rng.random(200) < 0.3) * rng.integers(500, 9000, 200), ()),
    ],
)
def test_the_codes_that_are_read(rng, make, codes):
    assert read(make(rng)).special == codes


def test_special_replaces_what_is_inferred(rng):
    values = np.append(rng.integers(0, 60, 200), [-9] * 9)
    assert read(values, special=[]).low == read(values, special={"c": [5]}).low == -9
    assert read(values, special=[-9, 59]).high == 58


@pytest.mark.parametrize("container", [pd.DataFrame, np.asarray], ids=["frame", "array"])
@pytest.mark.parametrize("surrogate", ["auto", None])
def test_a_model_sees_the_codes_and_an_inner_one_is_never_created(rng, surrogate, container):
    X = container(np.column_stack([rng.integers(0, 12, 150), rng.normal(size=150)]))
    model, cells = LinearRegression().fit(X, np.asarray(X) @ [1, 0.3]), np.asarray(X)[:, 0]
    dce = DCE(model, AtLeast(4.9), special={0: [5, 9]}, surrogate=surrogate, tol=0.1, random_state=0)
    with pytest.warns(ConvergenceWarning):  # a 5 stays, and some of those rows fall short
        Z = np.asarray(dce.set_params(immutable=[1]).fit_transform(X))
    assert (dce.gradient_source_ == "jax") == (surrogate == "auto")
    assert ((Z[:, 0] == 5) == (cells == 5)).all() and Z[cells < 5, 0].min() == 6


def test_a_models_own_marker_is_a_code(rng):
    xgboost = pytest.importorskip("xgboost")
    X = pd.DataFrame({"debt": rng.integers(-1, 12, 200).astype(float), "x": rng.normal(size=200)})
    y = (X.debt == -1) | (X.x - X.debt / 6 > 0)
    imputed = make_pipeline(SimpleImputer(missing_values=-1, add_indicator=True), LogisticRegression())
    for model in (imputed, xgboost.XGBClassifier(missing=-1, n_estimators=8, n_jobs=1)):
        dce = DCE(model.fit(X, y), Rate(at_least=0.7), random_state=0)
        Z = dce.fit_transform(X)
        assert (Z.debt == -1).equals(X.debt == -1) and dce.columns_.special["debt"] == (-1,)


def test_a_code_of_the_same_family_stays_at_transform(rng):
    X = pd.DataFrame(rng.integers(0, 500, (100, 2)), columns=["a", "b"])
    X.loc[:9, "a"], X.loc[10:19, "b"] = -9, -7
    dce = DCE(lambda rows: rows.a + rows.b, AtLeast(300), random_state=0).fit(X)
    assert dce.transform(pd.DataFrame({"a": [-7], "b": [5]})).a[0] == -7


@pytest.fixture(scope="module")
def incomes():
    rng = np.random.default_rng(5)
    X = pd.DataFrame(
        {"income": rng.lognormal(10.5, 0.4, 400).round(), "debt": rng.uniform(0, 3e4, 400).round()}
    )
    return X, LinearRegression().fit(X, X.income / 2e4 - X.debt / 1e4)


@pytest.mark.parametrize("wild", [999_999_999, 48_213_007, -7_300_000])
@pytest.mark.parametrize("target", [2.0, Shift(0.5), AtLeast(1.0)], ids=repr)
def test_wild_cells_do_not_change_the_other_rows(incomes, target, wild):
    X, model = incomes
    dirty = pd.concat([X, X[:1].assign(income=wild)], ignore_index=True)
    clean, dce = (DCE(model, target, tol=0.02, random_state=0) for _ in range(2))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        expected, moves = clean.fit_transform(X) - X, dce.fit_transform(dirty)[:-1] - X
    pd.testing.assert_frame_equal(
        dce.columns_[["low", "high", "scale"]], clean.columns_[["low", "high", "scale"]], rtol=0.01
    )
    np.testing.assert_allclose(moves.abs().mean(), expected.abs().mean(), rtol=0.1)


def test_a_wild_row_that_misses_is_not_hidden(incomes):
    X, model = incomes
    dirty = X.assign(income=X.income.mask(X.index == 7, 999_999_999))
    with pytest.warns(ConvergenceWarning, match=r"met without the 1 row with a wild cell.*'income'"):
        assert not DCE(model, 2.0, random_state=0).fit(dirty).certificate_.reached


def test_a_wild_row_moves_where_the_rule_needs_it(incomes):
    X, model = incomes
    dirty = X.assign(debt=X.debt.mask(X.index == 7, 8_120_040))
    assert model.predict(DCE(model, AtLeast(0.0), random_state=0).fit_transform(dirty)).min() >= 0


def test_the_robust_scale_is_the_deviation_unless_cells_are_wild(rng):
    for values in (
        rng.normal(size=300),
        rng.lognormal(0, 1, 5000),
        (rng.random(900) < 0.01) * rng.random(900),
    ):
        assert read(values).scale == pytest.approx(values.std())
    dirty = np.append(values := rng.normal(120, 15, 300).round(), [11_500, 14_020])
    assert read(dirty).scale == pytest.approx(values.std()) and read(dirty).wild == 2
    assert read(np.append(rng.normal(size=300), -400)).wild == 1
    assert read(dirty, scale="std").scale == pytest.approx(dirty.std())


@pytest.mark.parametrize("spelling", ["c[T.{}]", "c={}", "c.{}", "C(c)[{}]", "c{}", None])
@pytest.mark.parametrize("standardised", [False, True])
def test_drop_first_dummies_keep_at_most_one_level_on(rng, spelling, standardised):
    block = pd.get_dummies(rng.choice(["amber", "blue", "green"], 150), dtype=float).iloc[:, 1:]
    X = ((block - block.mean()) / block.std() if standardised else block).assign(x=rng.normal(size=150))
    X = X.rename(columns={name: spelling.format(name) for name in block}) if spelling else X.to_numpy()
    model = LinearRegression().fit(X, block @ [2, 3] + np.asarray(X)[:, 2])
    dce = DCE(model, Rate(at_least=0.8, threshold=3.5), bounds=None, relations=None, surrogate=None)
    Z, given = np.asarray(dce.set_params(random_state=0).fit_transform(X))[:, :2], np.asarray(X)[:, :2]
    assert {*map(tuple, Z)} <= {*map(tuple, given)} and (given != Z).any()


def test_mutable_names_the_only_columns_that_change(loans, loan_pipeline):
    X, model = loans[0][:150], loan_pipeline(HistGradientBoostingClassifier(max_iter=15))
    dce = DCE(model, Rate(at_least=0.75), mutable=["months", "savings"], random_state=0)
    Z = dce.fit_transform(X)
    pd.testing.assert_frame_equal(
        Z.drop(columns=["months", "savings"]), X.drop(columns=["months", "savings"])
    )
    assert list(dce.columns_.query("moves != 'never'").index) == ["months", "savings"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mutable": []}, "names no column"),
        ({"mutable": ["agee"]}, "`mutable` names column 'agee'.*'age'"),
        ({"mutable": ["age"], "immutable": ["age"]}, "both `immutable` and `mutable`"),
        ({"mutable": ["day"]}, "'day' passes through.*`mutable`"),
        ({"mutable": ["job_a"]}, "all of them or none"),
        ({"step": {"age": 0}}, "`step` for column 'age' must be a spacing above 0"),
        ({"step": {"age": 0.5}}, "'age' has a dtype of whole numbers"),
        ({"step": {"age": ["old"]}}, "`step` for column 'age' must list numbers"),
        ({"step": {"sex": ["x"]}}, r"must list levels among \['f', 'm'\]"),
        ({"step": {"sex": 2}}, "'sex' holds levels"),
        ({"step": {"age": [20, 30]}, "bounds": {"age": (40, 50)}}, "none of the values"),
        ({"step": {"age": 10}, "bounds": {"age": (41, 49)}}, "numbers 10 apart"),
        ({"step": 6}, "must be a dict"),
        ({"special": [np.nan]}, "`special` for all columns must list finite"),
        ({"special": {"agee": [-9]}}, "`special` names column 'agee'"),
        ({"relations": "all"}, "`relations` must be"),
    ],
)
def test_bad_settings(loans, options, message):
    X = loans[0].assign(day=pd.Timestamp("2020"), job_a=np.arange(600) % 2, job_b=1 - np.arange(600) % 2)
    with pytest.raises((ValueError, TypeError), match=message):
        DCE(lambda rows: rows.age, 60, **options).fit(X)


@pytest.mark.parametrize("count", [400, 700, 1000])
def test_consecutive_whole_numbers_have_a_step_of_one(count):
    X = pd.DataFrame({"amount": np.arange(100.0, 100 + count)})
    assert DCE(lambda rows: rows.amount, 300, max_iter=1, tol=0.9).fit(X).columns_.step.tolist() == [1]
