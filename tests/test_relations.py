"""What holds between the columns of the fitted rows is found, kept, and not imagined."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, AtMost, Mean, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
SEEDED = settings(derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

INDEPENDENT = [
    lambda rng, n: rng.normal(2 * rng.normal(), rng.uniform(0.2, 3), n),
    lambda rng, n: rng.lognormal(3, 1, n).round(2),
    lambda rng, n: rng.integers(0, rng.integers(2, 60), n),
    lambda rng, n: rng.poisson(rng.uniform(0.1, 9), n),
    lambda rng, n: rng.random(n) < rng.uniform(0.03, 0.6),
    lambda rng, n: rng.choice(list("abcdef")[: rng.integers(2, 7)], n),
    lambda rng, n: (rng.random(n) < 0.2) * rng.exponential(100, n).round(),
    lambda rng, n: np.where(rng.random(n) < 0.2, np.nan, rng.uniform(0, 9, n).round(1)),
]
# How `y` is planted on the amounts a, b and c, how it prints, and by how much a row misses it.
PLANTED = {
    "sum": (lambda t: (t.a + t.b + t.c).round(2), ["y = a + b + c"], lambda t: abs(t.y - t.a - t.b - t.c)),
    "tariff": (lambda t: (0.17 * t.a).round(2), ["y = 0.17 × a"], lambda t: abs(t.y - 0.17 * t.a) - 0.005),
    "linear": (
        lambda t: (1.8 * t.a - 0.25 * t.b + 32).round(1),
        ["y = 1.8 × a − 0.25 × b + 32"],
        lambda t: abs(t.y - 1.8 * t.a + 0.25 * t.b - 32) - 0.05,
    ),
    "product": (lambda t: (t.a * t.b).round(2), ["y = a × b"], lambda t: abs(t.y - t.a * t.b) - 0.005),
    "ratio": (lambda t: t.a / t.b, ["y = a / b"], lambda t: abs(t.y - t.a / t.b)),
    "percent": (
        lambda t: (100 * t.a / t.b).round(1),
        ["y = 100 × a / b"],
        lambda t: abs(t.y - 100 * t.a / t.b) - 0.05,
    ),
    "remainder": (
        lambda t: (t.a + t.b + (t.index % 25 == 0) * (1 + t.index / 50)).round(2),
        ["y ≥ a + b"],
        lambda t: t.a + t.b - t.y,
    ),
    "order": (lambda t: np.maximum(t.a, t.b), ["y ≥ a", "y ≥ b"], lambda t: np.maximum(t.a, t.b) - t.y),
    "implication": (
        lambda t: t.a.sample(frac=1, random_state=0).to_numpy() * t.plan,
        ["if plan is 0, then y is 0", "if y is 0, then plan is 0"],
        lambda t: 1.0 * ((t.y == 0) != (t.plan == 0)),
    ),
}


def planted(kind, seed=0, n=100):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(10, 100, (n, 3)).round(2), columns=list("abc"))
    X["plan"] = rng.integers(2, size=n)
    return X.assign(y=PLANTED[kind][0](X))


def relations(X, **options):
    """The target is met already, so nothing is solved."""
    dce = DCE(lambda rows: np.zeros(len(rows)), AtMost(1), surrogate=None, n_projections=1, **options)
    return dce.fit(X).relations_


def scorer(X, weights):
    centre, spread = X.mean().to_numpy(), X.std().to_numpy()
    return lambda rows: np.nan_to_num((rows.to_numpy().astype(float) - centre) / spread) @ weights


@given(st.integers(0, 2**16), st.sampled_from([12, 30, 30, 200, 1200]), st.integers(2, 25))
@settings(SEEDED, max_examples=120)
def test_independent_columns_have_no_relation(seed, n, d):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({j: INDEPENDENT[kind](rng, n) for j, kind in enumerate(rng.integers(8, size=d))})
    assert relations(X).empty


@pytest.mark.parametrize("kind", PLANTED)
@pytest.mark.parametrize("flaw", ["none", "gaps", "float32", "codes", "wild"])
def test_a_planted_relation_is_found_and_printed(kind, flaw):
    X, rng = planted(kind, n=300), np.random.default_rng(1)
    X = {
        "none": X,
        "gaps": X.mask(rng.random(X.shape) < 0.05),
        "float32": X.astype("float32"),
        "codes": X.assign(a=X.a.mask(rng.random(300) < 0.1, -9)),
        "wild": X.assign(a=X.a.mask(X.index == 3, 7_654_321)),
    }[flaw]
    assert sorted(relations(X).relation) == PLANTED[kind][1]
    assert relations(X, relations=None).empty


@given(
    st.sampled_from(list(PLANTED)),
    st.integers(0, 2**16),
    st.sampled_from([Shift(0.7), Mean(at_most=-0.6), Rate(at_least=0.9, threshold=0.3)]),
    st.sampled_from(
        [
            {},
            {"immutable": ["y"]},
            {"immutable": ["a"]},
            {"direction": {"y": "increase"}},
            {"bounds": "10%"},
            {"bounds": None},
            {"max_changes": 2},
            {"row_weight": 0},
        ]
    ),
    st.booleans(),
)
@settings(SEEDED, max_examples=60)
def test_a_planted_relation_is_never_broken(kind, seed, target, options, stepwise):
    X = planted(kind, seed)
    score = scorer(X, np.random.default_rng(seed).normal(size=5))
    model = (lambda rows: np.floor(4 * score(rows)) / 4) if stepwise else score
    dce = DCE(model, target, max_iter=5, random_state=0, **options)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        Z = dce.fit_transform(X)
    assert PLANTED[kind][2](Z).max() < 1e-9
    assert Z[options.get("immutable", [])].equals(X[options.get("immutable", [])])
    assert (Z != X).sum(axis=1).max() <= options.get("max_changes", 5)
    assert "direction" not in options or (Z.y >= X.y).all()
    assert options.get("bounds") != "10%" or (abs(Z - X) <= 0.1 * X + 1e-9).all(axis=None)
    pd.testing.assert_frame_equal(dce.transform(X[::-3]), Z[::-3], check_exact=True)


@pytest.mark.parametrize("surrogate", ["auto", None])
@pytest.mark.parametrize(
    ("kind", "weights", "constraint", "frozen"),
    [
        ("sum", [0, 0, 0, 0, 1], ("eq", lambda x: x[:3].sum() - x[4]), []),
        ("sum", [1, -1, 0.5, 0, 0.1], ("eq", lambda x: x[:3].sum() - x[4]), ["y"]),
        ("ratio", [0, 0, 0.1, 0, -30], ("eq", lambda x: x[0] - x[4] * x[1]), []),
        ("order", [1, 0, 0.2, 0, 0], ("ineq", lambda x: x[4] - x[:2]), []),
    ],
    ids=["total", "frozen total", "ratio", "order"],
)
def test_the_search_moves_along_a_relation_at_near_the_least_cost(
    kind, weights, constraint, frozen, surrogate
):
    X, weights = planted(kind), np.array(weights, dtype=float)
    model = LinearRegression().fit(X, X @ weights)
    model.coef_, model.intercept_, threshold = weights, 0.0, np.quantile(X @ weights, 0.8)
    scale, free = X.std(ddof=0).to_numpy(), ~X.columns.isin([*frozen, "plan"])

    def least(row):
        bounds = np.transpose([X.min() - row, X.max() - row]) / scale[:, None] * free[:, None]
        constraints = [
            {"type": "ineq", "fun": lambda move: (row + move * scale) @ weights - threshold},
            {"type": constraint[0], "fun": lambda move: constraint[1](row + move * scale)},
        ]
        result = minimize(lambda move: move @ move, 0 * row, bounds=bounds, constraints=constraints)
        return result.fun if result.success else np.inf

    optimum = np.sort([least(row) for row in X[X @ weights <= threshold].to_numpy()])[:30].sum()
    rule = Rate(at_least=0.5, threshold=threshold)
    Z = DCE(model, rule, immutable=frozen, row_weight=1, surrogate=surrogate, random_state=0).fit_transform(X)
    assert 0.99 * optimum < (((Z - X) / scale) ** 2).to_numpy().sum() < 1.15 * optimum


@pytest.mark.parametrize("kind", ["sum", "tariff", "ratio", "order", "implication"])
def test_a_new_row_that_breaks_a_relation_is_not_made_worse(kind):
    X, new = planted(kind), planted(kind, seed=1)
    new["y"] = new.y.sample(frac=1, random_state=0).to_numpy()
    dce = DCE(scorer(X, np.array([1, 0.5, 0.3, 0, 0.5])), AtLeast(0.5), random_state=0).fit(X)
    Z, miss = dce.transform(new), PLANTED[kind][2]
    assert (miss(Z) <= np.maximum(miss(new), 0) + 1e-9).all()
    assert (new != Z).any(axis=1)[miss(new) > 1e-6].any()


def test_a_chain_of_totals_follows_and_so_do_levels():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(1, 200, (150, 3)), columns=["a", "b", "tax"]).eval("net = a + b")
    X = X.eval("gross = net + tax").assign(town=rng.choice(list("pqrstu"), 150))
    X["county"] = X.town.map(dict(zip("pqrstu", "KKLLMM")))
    dce = DCE(lambda rows: rows.gross / 100 + 3 * (rows.county == "M"), AtLeast(6.5), random_state=0)
    Z = dce.fit_transform(X)
    assert Z.net.equals(Z.a + Z.b) and Z.gross.equals(Z.net + Z.tax) and (Z.a != X.a).any()
    assert {*zip(Z.town, Z.county)} <= {*zip(X.town, X.county)} and (Z.county != X.county).any()
    assert "town determines county" in set(dce.relations_.relation)
    assert list(dce.columns_.query("moves == 'follows'").index) == ["net", "gross"]


def test_a_level_is_not_entered_without_the_cell_that_goes_with_it():
    rng = np.random.default_rng(0)
    joint = rng.random(120) < 0.4
    X = pd.DataFrame(
        {"joint": joint, "partner": np.where(joint, rng.random(120), np.nan), "x": rng.random(120)}
    )
    Z = DCE(lambda rows: 5 * rows.joint + rows.x, AtLeast(0.7), random_state=0).fit_transform(X)
    assert Z.joint.equals(X.joint)


def test_one_typing_error_in_a_thousand_rows_is_forgiven_and_counted():
    X = planted("order", n=1500)
    X.loc[5, ["a", "b", "y"]] = 90, 20, 50
    assert relations(X).set_index("relation").exceptions.to_dict() == {"y ≥ a": 1, "y ≥ b": 0}
    assert list(relations(X[:500]).relation) == ["y ≥ b"]


def test_a_sum_is_found_among_more_columns_than_rows():
    X = np.random.default_rng(0).normal(size=(60, 400))
    X[:, 250] = X[:, 3] + X[:, 170]
    assert list(relations(X).relation) == ["column 250 = column 3 + column 170"]


def test_a_frozen_follower_holds_its_source_and_the_reason_says_so():
    X = planted("tariff")
    dce = DCE(lambda rows: rows.a, AtLeast(50), mutable=["a", "b"], random_state=0)
    with pytest.warns(ConvergenceWarning, match="'a' cannot move, since a relation ties it to frozen"):
        assert dce.fit_transform(X).equals(X)
    assert dce.columns_.moves["a"] == "never"


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("twin", [False, True])
def test_derived_columns_are_recomputed_though_mutable_omits_them(frame, twin):
    X = planted("sum").assign(y=lambda t: np.log(t.a) * t.b, z=lambda t: np.sqrt(t.y))
    derived = {"z": lambda t: np.sqrt(t["y"]), "y": lambda t: np.log(t["a"]) * t["b"]}
    model = LinearRegression().fit(frame(X), X.z) if twin else lambda rows: rows["z"]
    dce = DCE(model, AtLeast(12), mutable=["a", "b"], derived=derived, random_state=0)
    Z = dce.fit_transform(frame(X))
    for name, function in derived.items():
        np.testing.assert_allclose(Z[name], function(Z), rtol=1e-12)
    assert set(dce.relations_.query("kind == 'derived'").follows) == {"y", "z"}


def test_a_derived_level_follows_and_a_frozen_derived_column_stays():
    X = planted("sum").assign(y=lambda t: np.where(t.a > 60, "high", "low"))
    derived = {"y": lambda t: np.where(t.a > 60, "high", "low")}
    dce = DCE(lambda rows: rows.a + rows.b, AtLeast(140), derived=derived, random_state=0)
    Z = dce.fit_transform(X)
    assert (Z.y == derived["y"](Z)).all() and (Z.y != X.y).any()
    Z = dce.set_params(immutable=["y"]).fit_transform(X)
    assert Z.y.equals(X.y) and (Z.y == derived["y"](Z)).all() and (Z.a != X.a).any()


@pytest.mark.parametrize(
    ("derived", "message"),
    [
        ({"y": 3}, "`derived` for column 'y' must be a function"),
        ({"y": lambda t: t.a - t.b}, "'y' disagrees with the column in most rows"),
        ({"y": lambda t: 1.0}, "one value a row"),
        ({"y": lambda t: t.a.astype(str) + "x"}, "must return numbers"),
        ({"y": lambda t: t.a + t.b + t.c, "a": lambda t: t.y - t.b - t.c}, "in a circle"),
    ],
)
def test_bad_derived_columns(derived, message):
    with pytest.raises((ValueError, TypeError), match=message):
        relations(planted("sum"), derived=derived)


@pytest.mark.parametrize("kind", ["sum", "tariff", "order", "implication"])
def test_rules_the_direction_and_the_effects_obey(kind, tmp_path):
    X, (_, printed, miss) = planted(kind, n=200), PLANTED[kind]
    score = scorer(X, np.array([1, 0.3, 0.2, 0.3, 0.6]))

    def strict(rows):
        assert miss(rows).max() < 1e-9
        return score(rows)

    explanation = DCE(strict, Rate(at_least=0.85, threshold=0), random_state=0).fit(X).explain(X)
    rules = explanation.rules()
    for Z in (rules.apply(X), explanation.direction().apply(X)):
        assert miss(Z).max() < 1e-9 and Z.round(2).equals(Z) and (score(Z) > 0).mean() > 0.75
    assert kind not in ("sum", "tariff") or all(
        "(y follows)" in str(rule) for rule in rules if "a" in rule.columns
    )
    explanation.to_html(tmp_path / "report.html")
    assert printed[0] in (tmp_path / "report.html").read_text("utf-8")


def test_a_fit_with_relations_pickles():
    X = planted("order").assign(total=lambda t: (t.a + t.c).round(2), fee=lambda t: 3 * t.plan)
    dce = DCE(LinearRegression().fit(X, X.total + X.fee), AtLeast(100), random_state=0)
    Z = dce.fit_transform(X)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(dce)).transform(X), Z)
