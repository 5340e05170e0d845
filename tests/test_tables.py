import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, Mean, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

FLAVOURS = {
    "pandas": lambda X: X,
    "objects": lambda X: X.astype({"sex": object, "savings": object, "age": object}),
    "categories": lambda X: X.astype({"sex": "category", "savings": "category"}),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "polars": pl.from_pandas,
    "polars categories": lambda X: pl.from_pandas(X).cast({"savings": pl.Categorical, "age": pl.UInt8}),
}


def plain(X):
    X = X.to_pandas() if isinstance(X, pl.DataFrame) else X
    words = {name: X[name].astype(object).where(X[name].notna(), "?") for name in ("sex", "savings")}
    return X.drop(columns=list(words)).astype(float).assign(**words)


def merit(X):
    X = plain(X)
    return (
        X.age / 30 + X.income.fillna(22_000) / 12_000 - X.months / 20 + 3 * (X.savings == "rich") + X.owner
    ).to_numpy()


@pytest.fixture(scope="module")
def expected(loans):
    return plain(DCE(merit, AtLeast(4.5), random_state=0).fit_transform(loans[0][:80]))


@pytest.mark.parametrize("flavour", FLAVOURS)
def test_every_container_gives_the_same_valid_rows(loans, expected, flavour):
    X = FLAVOURS[flavour](loans[0][:80])

    def model(rows):
        assert (
            type(rows) is type(X)
            and list(rows.columns) == list(X.columns)
            and list(rows.dtypes) == list(X.dtypes)
        )
        return merit(rows)

    Z = DCE(model, AtLeast(4.5), random_state=0).fit_transform(X)
    assert type(Z) is type(X) and list(Z.dtypes) == list(X.dtypes)
    pd.testing.assert_frame_equal(plain(Z), expected)
    assert (expected.savings != plain(X).savings).any() and (expected.months % 1 == 0).all()
    assert (expected.savings == "?").equals(plain(X).savings == "?")
    assert expected.income.isna().equals(plain(X).income.isna())


def test_index_and_pass_through_columns_are_kept():
    rng, n = np.random.default_rng(0), 40
    X = pd.DataFrame(
        {
            "customer_id": 2**53 + 1 + 2 * np.arange(n) * 10**6,
            "note": [f"called on day {day}" for day in range(n)],
            "opened": pd.date_range("2020-01-01", periods=n, tz="UTC"),
            "closed": ["2021-03-01", "2021-04-01"] * (n // 2),
            "born": [datetime.date(1990, 1, 1 + day % 3) for day in range(n)],
            "tags": [[day] for day in range(n)],
            "empty": np.nan,
            "constant": 7.0,
            "x": rng.normal(size=n),
        },
    ).set_axis(pd.Index(["a", "b"] * (n // 2), name="branch"))

    def model(rows):
        return rows.x + (rows.customer_id - 2**53) / 1e8 + (rows.closed == "2021-04-01") + rows.constant

    Z = DCE(model, Mean(at_least=8.5), random_state=0).fit_transform(X)
    pd.testing.assert_frame_equal(Z.drop(columns="x"), X.drop(columns="x"))
    assert model(Z).mean() >= 8.5 > model(X).mean()


def test_unchanged_cells_keep_their_bits():
    X = pd.DataFrame({"big": 2**53 + 1 + 2**50 * np.arange(30), "zero": -0.0, "x": np.sin(np.arange(30))})
    Z = DCE(lambda rows: rows.big / 2**50, AtLeast(20), random_state=0).fit_transform(X)
    assert (Z.big[12:] == X.big[12:]).all() and Z.big.min() >= 20 * 2**50
    assert np.signbit(Z.zero).all() and Z.x.equals(X.x)


@pytest.mark.parametrize("surrogate", ["auto", None])
def test_units_do_not_change_the_answer(gaussian, surrogate):
    X, units, weights = gaussian[0][:100], np.array([1e-12, 1, 1e3, 1e18]), np.array([1, -1, 0.5, 2])
    plain, scaled = (
        DCE(
            lambda rows, unit=unit: rows @ (weights / unit), 1.0, surrogate=surrogate, random_state=0
        ).fit_transform(X * unit)
        / unit
        for unit in (1, units)
    )
    np.testing.assert_allclose(scaled, plain, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8, np.uint16, bool, object])
def test_arrays_keep_their_dtype_and_do_not_wrap_round(dtype):
    X = np.random.default_rng(0).uniform(0, 120, size=(60, 3)).round(2)
    X = (X > 60) if dtype is bool else X.astype(dtype)
    goal = 2 if dtype is bool else 375
    Z = DCE(
        lambda rows: rows.astype(float).sum(axis=1),
        AtLeast(goal),
        bounds=None,
        surrogate=None,
        random_state=0,
    ).fit_transform(X)
    assert Z.dtype == X.dtype and Z.astype(float).sum(axis=1).min() >= goal


@pytest.mark.parametrize("form", ["named", "shuffled", "array", "drop_first"])
def test_one_hot_blocks_stay_one_hot(form):
    rng = np.random.default_rng(0)
    X = pd.get_dummies(pd.DataFrame({"job": rng.choice(list("abcd"), 80), "x": rng.random(80)}), dtype=float)
    effect = pd.Series({"x": 0.1, "job_a": 0.0, "job_b": 1.0, "job_c": 2.0, "job_d": 3.0})
    X = {"shuffled": X.iloc[:, [3, 0, 1, 4, 2]], "drop_first": X.drop(columns="job_a")}.get(form, X)
    weights = effect[X.columns].to_numpy()
    dce = DCE(lambda rows: np.asarray(rows) @ weights, AtLeast(2.5), surrogate=None, random_state=0)
    Z = pd.DataFrame(dce.fit_transform(X.to_numpy() if form == "array" else X), columns=X.columns)
    assert (Z.job_d == 1).all() and (Z.filter(like="job").sum(axis=1) == 1).all()


def test_two_valued_columns_keep_their_two_values():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([-0.3, 1.7], 60), rng.choice([10, 50], 60), rng.random(60)])
    Z = DCE(lambda rows: rows @ [1, 0.05, 0.1], Mean(at_least=3.5), random_state=0).fit_transform(X)
    assert set(Z[:, 0]) <= {-0.3, 1.7} and set(Z[:, 1]) <= {10, 50} and (Z[:, :2] != X[:, :2]).any()


def test_values_stay_in_range_and_outliers_are_not_pushed_further():
    X = np.linspace(0, 1, 50)[:, None] ** 2
    dce = DCE(lambda rows: rows[:, 0], Shift(0.2), tol=0.3, surrogate=None, random_state=0)
    assert dce.fit_transform(X).max() == 1
    np.testing.assert_allclose(dce.transform(np.array([[3.0], [-2.0]])), [[3.0], [-1.9]], atol=0.1)
    assert dce.transform(np.array([[3.0]])) == 3


def test_only_categories_with_hundreds_of_levels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"town": [f"t{code}" for code in rng.integers(300, size=900)], "kind": rng.choice(list("xyz"), 900)}
    )
    model = make_pipeline(OneHotEncoder(), LogisticRegression(alpha=0.01)).fit(
        X, X.town.str[1:].astype(int) < 10
    )
    dce = DCE(model, Rate(at_least=0.9), random_state=0)
    Z = dce.fit_transform(X)
    assert dce.gradient_source_ == "jax" and 0.9 <= model.predict(Z).mean() < 0.91
    assert set(Z.town) <= set(X.town) and (Z.kind == X.kind).mean() > 0.98


def test_levels_first_seen_at_transform_stay_and_the_real_model_judges(loans, loan_pipeline):
    X, model = loans[0], loan_pipeline(LogisticRegression())
    dce = DCE(model, AtLeast(0.7), random_state=0).fit(X[X.savings != "rich"])
    new = X[X.savings == "rich"]
    Z = dce.transform(new)
    assert (Z.savings == "rich").all() and model.predict_proba(Z)[:, 1].min() >= 0.7
    fine = model.predict_proba(new)[:, 1] >= 0.7
    pd.testing.assert_frame_equal(Z[fine], new[fine])


def test_a_category_that_a_new_batch_lacks_is_added(loans):
    X = loans[0][:80].astype({"savings": "category"})
    dce = DCE(merit, AtLeast(4.5), random_state=0)
    Z, poor = dce.fit_transform(X), (X.savings == "little").to_numpy()
    batch = X[poor].assign(savings=lambda rows: rows.savings.cat.remove_unused_categories())
    pd.testing.assert_frame_equal(plain(dce.transform(batch)), plain(Z[poor]))


def test_codes_that_the_model_encodes_stay_existing_codes():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"code": rng.choice([1, 5, 40], 200), "x": rng.normal(size=200)})
    columns = make_column_transformer((OneHotEncoder(), ["code"]), remainder="passthrough")
    model = make_pipeline(columns, LogisticRegression()).fit(X, X.code == 5)
    Z = DCE(model, Rate(at_least=0.8), surrogate=None, random_state=0).fit_transform(X)
    assert set(Z.code) == {1, 5, 40} and (Z.code == 5).mean() == 0.8


@pytest.mark.parametrize(
    "levels",
    [pd.interval_range(0, 3), pd.date_range("2020", periods=3), [10, 5, 7], [(1, 2), (0, 1), (3, 3)]],
)
@pytest.mark.parametrize("ordered", [False, True])
def test_levels_of_any_type(levels, ordered):
    kind = pd.CategoricalDtype(pd.Index(levels, tupleize_cols=False), ordered=ordered)
    X = pd.DataFrame({"level": pd.Categorical.from_codes(np.arange(30) % 3, dtype=kind)})
    Z = DCE(lambda rows: rows.level.cat.codes, AtLeast(0.5), random_state=0).fit_transform(X)
    assert Z.level.dtype == kind and Z.level.cat.codes.min() == 1


def test_polars_enums_are_ordered_and_other_columns_pass_through():
    X = pl.DataFrame(
        {
            "grade": pl.Series(["low", "mid", "high", None] * 8, dtype=pl.Enum(["low", "mid", "high"])),
            "day": [datetime.date(2020, 1, 1)] * 32,
            "tags": [[1, 2]] * 32,
            "count": pl.Series([1, None, 2**53 + 1, 4] * 8, dtype=pl.Int64),
            "flag": [True, None, False, True] * 8,
        }
    )
    dce = DCE(
        lambda rows: rows["grade"].to_physical().fill_null(1),
        AtLeast(0.5),
        direction={"grade": "increase"},
        relations=None,
        random_state=0,
    )
    Z = dce.fit_transform(X)
    assert Z["grade"].to_list() == ["mid", "mid", "high", None] * 8
    assert Z.drop("grade").equals(X.drop("grade")) and Z.schema == X.schema


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 4)), "X is empty"),
        (np.ones(4), "Reshape your data"),
        (pd.DataFrame({"a": [1.0, 2.0], "b": [1.0, np.inf]}), "Column 'b' contains infinity"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), "two columns named 'a'"),
        (pd.DataFrame({"price": [decimal.Decimal(1)]}), "Column 'price' holds decimals"),
        (pd.DataFrame({"day": pd.date_range("2020", periods=3)}), "no column of numbers or levels"),
        (pd.DataFrame({"a": [1.5, "n/a", 2.5, 4.0]}), "Column 'a' mixes numbers and text, such as 'n/a'"),
        (pl.LazyFrame({"a": [1.0]}), "lazy"),
        (np.zeros((2, 2001)), "the limit is 2,000"),
        (pd.DataFrame({"a": pd.Categorical(np.arange(20_001))}), "the limit is 20,000. Column 'a'"),
    ],
)
def test_bad_tables(X, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DCE(lambda rows: np.zeros(len(rows)), 1.0).fit(X)


def test_bad_tables_at_transform(loans):
    X = loans[0][:40]
    dce = DCE(merit, AtLeast(1), random_state=0).fit(X)
    with pytest.raises(ValueError, match="owner"):
        dce.transform(X.drop(columns="owner"))
    with pytest.raises(ValueError, match="Column 'age' held numbers at fit"):
        dce.transform(X.assign(age="old"))


def test_arrow_dictionaries_and_booleans_with_gaps_keep_their_kind():
    words = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))
    X = pd.DataFrame({"word": pd.Series(["a", "b"] * 6).astype(words), "flag": [True, False, None] * 4})

    def model(rows):
        return 1.0 * (rows.word.astype(object) == "b") + rows.flag.astype(float).fillna(1)

    Z = DCE(model, 2.0, random_state=0).fit_transform(X)
    assert Z.dtypes.equals(X.dtypes) and set(Z.word) == {"b"}
    assert list(map(repr, Z.flag[:3])) == ["True", "True", "None"]


def test_a_batch_may_have_a_column_with_nothing_in_it(loans):
    X = loans[0][:80]
    dce = DCE(merit, AtLeast(4.5), random_state=0)
    Z, gaps = dce.fit_transform(X), X.savings.isna()
    pd.testing.assert_frame_equal(
        dce.transform(X[gaps].assign(savings=np.nan)), Z[gaps].assign(savings=np.nan)
    )


@pytest.mark.parametrize("target", [Mean(at_least=0.7), Rate(at_least=0.9), 0.8], ids=repr)
@pytest.mark.parametrize(
    "model", [LogisticRegression(), DecisionTreeClassifier(min_samples_leaf=20)], ids=["smooth", "tree"]
)
def test_columns_that_the_model_ignores_never_change(gaussian, model, target):
    X = pd.DataFrame(gaussian[0], columns=list("abcd")).assign(
        number=np.arange(1200), word=["x", "y", "z"] * 400
    )
    pipeline = make_pipeline(make_column_transformer(("passthrough", list("abcd"))), model).fit(
        X, gaussian[1]
    )
    Z = DCE(pipeline, target, tol=0.05, surrogate=None, random_state=0).fit_transform(X[:300])
    assert Z[["number", "word"]].equals(X[:300][["number", "word"]])


@pytest.mark.parametrize(
    ("fitted", "batch", "expected"),
    [("ABCD", "ABC", "ABCD"), ("CABD", "CAB", "CABD"), ("ABD", "BCA", "BDCA")],
)
def test_a_level_is_added_in_its_place_and_width(fitted, batch, expected):
    def table(order):
        codes = pd.Index([ord(level) for level in order], dtype="int32")
        return pd.DataFrame({"g": pd.Categorical(list(codes) * 6, codes)})

    dce = DCE(lambda rows: rows.g.astype(int), AtLeast(ord("D")), random_state=0).fit(table(fitted))
    categories = dce.transform(table(batch)).g.cat.categories
    assert "".join(map(chr, categories)) == expected and categories.dtype == "int32"


def test_polars_enums_gain_a_level_and_named_categories_stay():
    def model(rows):
        return 1.0 * (rows["g"].cast(pl.String) == "c")

    cells = pl.DataFrame({"g": list("abc") * 10})
    dce = DCE(model, 1.0, random_state=0).fit(cells.cast(pl.Enum(list("abc"))))
    assert dce.transform(cells[:2].cast(pl.Enum(list("ab")))).schema["g"] == pl.Enum(list("abc"))
    named = cells.cast(pl.Categorical(pl.Categories("marks", physical=pl.UInt8)))
    Z = dce.fit_transform(named)
    assert Z.schema == named.schema and set(Z["g"]) == {"c"}


def test_polars_time_zones_and_categories_of_digits_are_read_as_they_are():
    days = pd.date_range("2021-06-01", periods=2, tz="Australia/Sydney").repeat(20)
    postcodes = pd.Categorical([str(2000 + k % 20) for k in range(40)])
    X = pl.from_pandas(pd.DataFrame({"x": np.sin(np.arange(40)), "day": days, "postcode": postcodes}))
    dce = DCE(lambda rows: rows["x"], AtLeast(0.0), random_state=0).fit(X)
    assert list(dce.explain(X).segments("day").index) == list(days.unique())
    assert dce.columns_.kind["postcode"] == "levels"


@pytest.mark.parametrize("as_pandas", [False, True])
def test_an_ordered_arrow_dictionary_keeps_its_order(as_pandas):
    table = pa.table({"g": pa.array(pd.Categorical([*"mlh", None] * 6, list("lmh"), ordered=True))})
    X = table.to_pandas(types_mapper=pd.ArrowDtype) if as_pandas else table

    def model(rows):
        return np.array([level != "l" for level in pa.table(rows)["g"].to_pylist()], dtype=float)

    Z = pa.table(DCE(model, 1.0, direction={"g": "increase"}, random_state=0).fit_transform(X))
    assert Z["g"].type == table["g"].type and Z["g"].to_pylist() == [*"mmh", None] * 6


def test_saved_indexes_stay_and_decimal_commas_are_refused():
    X = pd.DataFrame({"Unnamed: 0.1": np.arange(40), "Unnamed: 0": np.arange(40), "x": np.sin(np.arange(40))})
    Z = DCE(lambda rows: rows.sum(axis=1), Shift(0.1), bounds=None, random_state=0).fit_transform(X)
    assert Z.drop(columns="x").equals(X.drop(columns="x"))
    text = X[["x"]].assign(income=[f"{2000 + 7 * k},{k:02}" for k in range(40)])
    model = make_pipeline(OneHotEncoder(handle_unknown="ignore"), LogisticRegression()).fit(text, X.x > 0)
    with pytest.raises(ValueError, match=r"'income' holds numbers as text.*decimal=','"):
        DCE(model, 0.9).fit(text)
