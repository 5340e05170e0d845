import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from skdce import DistributionalCounterfactual as DCE
from skdce import metrics
from skdce.targets import AtLeast, Mean, Rate, Shift

GRADES = pd.CategoricalDtype(["c", "b", "a"], ordered=True)
KINDS = {
    "float": lambda rng, n: rng.normal(size=n) * 10.0 ** rng.integers(-9, 9),
    "float32": lambda rng, n: rng.normal(5, size=n).astype("float32"),
    "whole": lambda rng, n: rng.integers(-5, 30, n).astype(float),
    "int": lambda rng, n: rng.integers(0, 100, n).astype("uint8"),
    "nullable": lambda rng, n: pd.array(rng.integers(1, 9, n), dtype="Int64"),
    "pair": lambda rng, n: rng.choice([0.5, 3.25], n),
    "bool": lambda rng, n: rng.random(n) < 0.5,
    "constant": lambda rng, n: np.full(n, 2.5),
    "grade": lambda rng, n: pd.Categorical.from_codes(rng.integers(3, size=n), dtype=GRADES),
    "word": lambda rng, n: rng.choice(["x", "y", "z"], n),
}


def changed(X, Z):
    return (X.ne(Z).fillna(False) & X.notna()).astype(bool)


def as_numbers(X):
    words = {"x": 0, "y": 2, "z": 1, "c": 0, "b": 1, "a": 2}
    return pd.DataFrame(
        {
            name: (X[name].astype(object).map(words) if name[1:] in ("grade", "word") else X[name]).astype(
                float
            )
            for name in X
        }
    )


@st.composite
def cases(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, kinds = draw(st.integers(1, 40)), draw(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=5))
    X = pd.DataFrame({f"{at}{kind}": KINDS[kind](rng, n) for at, kind in enumerate(kinds)})
    options = {"immutable": [], "bounds": {}, "direction": {}, "costs": {}}
    for name, kind in zip(X, kinds):
        if kind not in ("int", "bool") and draw(st.booleans()):
            X[name] = X[name].mask((rng.random(n) < 0.2) & (np.arange(n) > 0))
        rule = draw(st.sampled_from([None, "immutable", "direction", "bounds", "costs"]))
        if rule == "immutable":
            options[rule].append(name)
        elif rule == "costs":
            options[rule][name] = 5
        elif rule == "direction" and kind != "word":
            options[rule][name] = draw(st.sampled_from(["increase", "decrease"]))
        elif rule == "bounds" and kind not in ("word", "grade"):
            options[rule][name] = draw(
                st.sampled_from(["20%", (float(as_numbers(X)[name].median() // 1), None)])
            )
    options["max_changes"] = draw(st.sampled_from([None, 1, 2]))
    return X.set_axis(rng.integers(5, size=n)), options, rng.normal(size=len(kinds))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@given(
    cases(),
    st.sampled_from([Shift(1.0), Mean(at_most=-0.5), Rate(at_least=0.9, threshold=0.3), 2.0]),
    st.booleans(),
    st.booleans(),
)
@settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
def test_no_constraint_is_ever_violated(case, target, stepwise, ruled):
    X, options, weights = case
    untouched, before = X.copy(deep=True), as_numbers(X)
    centre, spread = before.mean().to_numpy(), before.std(ddof=0).replace(0, 1).to_numpy()

    def model(rows):
        outputs = np.nan_to_num((as_numbers(rows).to_numpy() - centre) / spread) @ weights
        return np.floor(3 * outputs) / 3 if stepwise else outputs

    def valid(rows):
        return np.abs(model(rows) - 1) > 0.2

    dce = DCE(model, target, valid=valid if ruled else None, max_iter=5, random_state=0, **options)
    Z = dce.fit_transform(X)
    pd.testing.assert_frame_equal(X, untouched)
    pd.testing.assert_frame_equal(dce.transform(X), Z)
    assert Z.dtypes.equals(X.dtypes) and Z.index.equals(X.index) and Z.isna().equals(X.isna())
    after, cells = as_numbers(Z), changed(X, Z)
    moves = (after - before).fillna(0)
    observed = [name for name in X if not isinstance(options["bounds"].get(name), tuple)]
    assert not ((after < before.min()) | (after > before.max()))[observed].to_numpy().any()
    assert not cells[options["immutable"]].to_numpy().any()
    assert cells.sum(axis=1).max() <= (options["max_changes"] or 5)
    assert not ruled or valid(Z)[cells.any(axis=1)].all()
    for name in X:
        assert name[1:] != "whole" or (after[name].dropna() % 1 == 0).all()
        assert name[1:] not in ("pair", "word", "grade") or set(Z[name].dropna()) <= set(X[name].dropna())
    for name, way in options["direction"].items():
        assert (moves[name] * (1 if way == "increase" else -1) >= 0).all()
    for name, bound in options["bounds"].items():
        if bound == "20%":
            assert not (moves[name].abs() > 0.2 * before[name].abs() * (1 + 1e-12)).any()
        else:
            assert not (after[name] < np.minimum(before[name], bound[0])).any()
    if target == 2.0:
        assert dce.certificate_.w2 == pytest.approx(metrics.wasserstein_squared(model(Z), 2.0))


@pytest.mark.parametrize(
    "model", [LogisticRegression(), HistGradientBoostingClassifier(max_iter=20)], ids=["linear", "trees"]
)
@pytest.mark.parametrize("surrogate", ["auto", None])
def test_constraints_bind_every_kind_of_model(loans, loan_pipeline, model, surrogate):
    X, pipeline = loans[0][:150], loan_pipeline(model)
    dce = DCE(
        pipeline,
        Rate(at_least=0.8),
        surrogate=surrogate,
        immutable=["sex", -1],
        direction={"age": "increase"},
        bounds={"income": "20%", "months": (24, None)},
        max_changes=2,
        random_state=0,
    )
    Z = dce.fit_transform(X)
    cells = changed(X, Z)
    assert (pipeline.predict(Z) == "good").mean() == 0.8 > (pipeline.predict(X) == "good").mean() + 0.1
    assert not cells[["sex", "owner"]].to_numpy().any() and cells.sum(axis=1).max() == 2
    assert (Z.age >= X.age).all() and (Z.months >= np.minimum(X.months, 24)).all()
    assert (Z.income / X.income).dropna().between(0.8, 1.2 + 1e-12).all()
    assert cells.any(axis=1).equals(pd.Series(pipeline.predict(Z) != pipeline.predict(X)))
    slight = cells.income & ((Z.income - X.income).abs() < 0.01 * X.income.std())
    assert (pipeline.predict(Z.assign(income=X.income))[slight] == "bad").all()


def test_costs_set_the_share_of_each_column(gaussian):
    X = gaussian[0][:200]
    dce = DCE(
        lambda rows: rows[:, 0] + rows[:, 1], Shift(2), costs={0: 3}, scale=None, bounds=None, random_state=0
    )
    moves = dce.fit_transform(X) - X
    assert moves[:, 1].mean() / moves[:, 0].mean() == pytest.approx(3, rel=0.1)
    assert not moves[:, 2:].any()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_valid_ties_columns_together(frame):
    rng = np.random.default_rng(0)
    X = frame({"used": rng.random(80), "limit": 1 + rng.random(80)})
    dce = DCE(
        lambda rows: rows["used"],
        AtLeast(1.8),
        bounds=None,
        valid=lambda rows: rows["used"] <= rows["limit"],
        random_state=0,
    )
    Z = dce.fit_transform(X)
    assert (Z["used"] <= Z["limit"]).all() and dce.certificate_.reached


def test_ordered_levels_take_bounds_and_declared_codes_stay_codes():
    X = pd.DataFrame({"grade": pd.Categorical(list("cb") * 10 + ["a"], dtype=GRADES), "code": [1, 4, 9] * 7})
    dce = DCE(
        lambda rows: rows.grade.cat.codes - (rows.code - 5.0) ** 2,
        2.0,
        bounds={"grade": (None, "b")},
        categorical=["code"],
        tol=0.1,
        random_state=0,
    )
    Z = dce.fit_transform(X)
    assert (Z.grade[:20] <= "b").all() and (Z.code[:20] == 4).all()


def test_a_declared_block_may_have_a_row_of_zeros():
    X = np.tile([[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]], (8, 1))
    Z = DCE(
        lambda rows: rows @ [1.0, 2.0], 3.0, categorical=[[0, 1]], tol=0.3, surrogate=None, random_state=0
    ).fit_transform(X)
    assert (Z == [0, 1]).all()


def test_empty_constraints_are_fine(gaussian, logistic):
    empty = {"immutable": [], "bounds": {}, "direction": [], "categorical": [], "costs": {}}
    plain, given = (
        DCE(logistic, 0.7, random_state=0, **options).fit_transform(gaussian[0][:50])
        for options in ({}, empty)
    )
    np.testing.assert_array_equal(plain, given)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"immutable": ["Agee"]}, "Did you mean 'age'"),
        ({"costs": {"incme": 2}}, "`costs` names column 'incme'.*'income'"),
        ({"immutable": [17]}, "X has 6 columns"),
        ({"immutable": [True, False]}, "not a boolean mask"),
        (
            {"immutable": ["age"], "direction": {"age": "increase"}},
            "both `immutable` and given a `direction`",
        ),
        ({"bounds": {"age": (50, 30)}}, "column 'age' are empty"),
        ({"bounds": {"age": (30.2, 30.7)}}, "whole numbers"),
        ({"bounds": {"age": (90, 99)}, "direction": {"age": "decrease"}}, "points away"),
        ({"bounds": {"age": (90, 99)}, "immutable": "age"}, "it is `immutable`"),
        ({"bounds": {"age": ("+5%", "+9%")}}, "exclude each row's own value"),
        ({"bounds": {"age": ("young", 40)}}, "numbers or percentages"),
        ({"bounds": {"age": 5}}, r"must be \(low, high\)"),
        ({"bounds": "any"}, r"must be \(low, high\)"),
        ({"direction": {"sex": "increase"}}, "column 'sex' have none"),
        ({"direction": {"age": "older"}}, "'increase' or 'decrease'"),
        ({"direction": ["age"]}, "must be a dict"),
        ({"costs": {"age": 0}}, "above 0"),
        ({"categorical": [["age", "owner"]]}, "declared one-hot"),
        ({"valid": lambda rows: True}, "one boolean a row"),
    ],
)
def test_bad_constraints(loans, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DCE(lambda rows: rows.age, 60, **options).fit(loans[0])


@pytest.mark.parametrize("cost", [1e-4, 1e4])
def test_a_cost_of_any_size_does_not_stop_a_needed_change(cost):
    X = pd.DataFrame({"flag": np.arange(100) == 0, "x": np.linspace(0, 1, 100)})
    dce = DCE(lambda rows: rows.flag + rows.x, 1.5, costs={"flag": cost}, random_state=0).fit(X)
    assert dce.certificate_.reached
