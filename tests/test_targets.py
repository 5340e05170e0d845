import pickle

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import make_friedman1
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import Ridge

from skdce import DistributionalCounterfactual as DCE
from skdce import metrics
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift, resolve

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

RULES = [
    (Rate(at_least=0.9), lambda new, old: np.mean(new > 0.5) == 0.9),
    (Rate(at_most=0.1, threshold=0.7), lambda new, old: np.mean(new > 0.7) == 0.1),
    (Mean(at_least=0.7), lambda new, old: 0.7 <= new.mean() < 0.705),
    (Mean(at_most=0.4), lambda new, old: 0.395 < new.mean() <= 0.4),
    (Quantile(0.25, at_least=0.5), lambda new, old: np.quantile(new, 0.25) >= 0.5 > np.quantile(new, 0.23)),
    (Quantile(0.9, at_most=0.6), lambda new, old: np.quantile(new, 0.9) <= 0.6 < np.quantile(new, 0.92)),
    (AtLeast(0.4), lambda new, old: new.min() >= 0.4 and (new == old)[old >= 0.4].all()),
    (AtMost(Scale(0.9)), lambda new, old: (np.sort(new) <= 0.9 * np.sort(old)).all()),
    (AtLeast(stats.uniform(0.3, 0.4)), lambda new, old: (np.sort(new) > np.arange(200) / 500 + 0.3).all()),
]


@pytest.fixture(scope="module")
def forest(gaussian):
    return RandomForestClassifier(15, min_samples_leaf=3, random_state=0).fit(*gaussian)


@pytest.mark.parametrize(("rule", "holds"), RULES, ids=lambda value: "" if callable(value) else repr(value))
@pytest.mark.parametrize("name", ["logistic", "forest"])
def test_a_rule_holds_without_overshoot(gaussian, request, name, rule, holds):
    X, model = gaussian[0][:200], request.getfixturevalue(name)
    dce = DCE(model, rule, random_state=0)
    new, old = model.predict_proba(dce.fit_transform(X))[:, 1], model.predict_proba(X)[:, 1]
    assert dce.certificate_.reached and holds(new, old)


@pytest.mark.parametrize(
    "rule",
    [
        Rate(at_least=0.3),
        Mean(at_most=0.9),
        Quantile(0.5, at_least=0.1),
        AtLeast(Shift(-0.01)),
        Shift(0),
        Scale(1),
    ],
    ids=repr,
)
def test_data_that_meet_the_target_come_back_unchanged(gaussian, logistic, rule):
    X, dce = gaussian[0][:200], DCE(logistic, rule)
    np.testing.assert_array_equal(dce.fit_transform(X), X)
    np.testing.assert_array_equal(dce.transform(X + 1), X + 1)
    assert dce.certificate_.reached and dce.certificate_.sw2 == dce.certificate_.w2 == 0


@pytest.mark.parametrize("name", ["logistic", "forest"])
def test_the_papers_beta_is_reached(gaussian, request, name):
    X, model, target = gaussian[0][:400], request.getfixturevalue(name), stats.beta(0.1, 0.9)
    Z = DCE(model, target, bounds=None, random_state=0).fit_transform(X)
    quantiles = target.ppf((np.arange(100_000) + 0.5) / 100_000)
    left, start = (metrics.wasserstein_squared(model.predict_proba(rows)[:, 1], quantiles) for rows in (Z, X))
    assert left <= 1.001e-3 * start


@pytest.mark.parametrize(
    "model", [Ridge(), RandomForestRegressor(20, random_state=0)], ids=["ridge", "forest"]
)
def test_a_scaled_regression_is_reached(model):
    X, y = make_friedman1(1500, 5, random_state=0)
    model.fit(X, y)
    book = X[model.predict(X) < 20][:300]
    Z = DCE(model, Scale(1.1), random_state=0).fit_transform(book)
    wanted = 1.1 * model.predict(book)
    assert metrics.wasserstein_squared(model.predict(Z), wanted) <= 1e-3 * np.mean((wanted / 11) ** 2)


def test_scale_applies_to_each_new_row_even_past_the_fitted_range():
    X = np.random.default_rng(0).uniform(1, 2, size=(100, 4))
    dce = DCE(lambda rows: rows.sum(axis=1), Scale(1.1), bounds=None, random_state=0).fit(X)
    np.testing.assert_allclose(dce.transform(3 * X).sum(axis=1), 3.3 * X.sum(axis=1), rtol=0.01)


@pytest.mark.parametrize(
    "target", [[0.3, 0.6, 0.9], np.linspace(0.5, 0.9, 1001), stats.Normal(mu=0.7, sigma=0.05)]
)
def test_arrays_of_any_length_and_new_style_distributions(gaussian, logistic, target):
    X = gaussian[0][:300]
    outputs = logistic.predict_proba(DCE(logistic, target, random_state=0).fit_transform(X))[:, 1]
    values = target.icdf(np.linspace(0.001, 0.999, 999)) if hasattr(target, "icdf") else target
    assert metrics.wasserstein_squared(outputs, values) < 3e-4


def test_one_sided_distances_count_only_the_shortfall():
    outputs, unbounded = np.array([0.0, 1.0, 2.0, 3.0]), (-np.inf, np.inf)
    for rule, expected in [
        (AtLeast(2), (4 + 1) / 4),
        (AtMost(2), 1 / 4),
        (Mean(at_least=2), 0.25),
        (Rate(at_least=0.75, threshold=2.5), (1.5**2 + 0.5**2) / 4),
        (Quantile(0.5, at_most=0.5), 0.25 / 4),
    ]:
        assert resolve(rule, outputs, unbounded).w2(outputs) == pytest.approx(expected)


def test_rules_print_compare_and_pickle():
    rules = [Rate(at_most=0.2), Quantile(0.5, at_least=1), Mean(at_least=np.float64(1)), AtLeast(Shift(2))]
    assert list(map(repr, rules)) == [
        "Rate(at_most=0.2)",
        "Quantile(0.5, at_least=1)",
        "Mean(at_least=1.0)",
        "AtLeast(Shift(2))",
    ]
    assert repr(AtMost(stats.beta(2, b=3))) == "AtMost(beta(2, b=3))"
    assert pickle.loads(pickle.dumps(rules)) == rules


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Rate(), "exactly one"),
        (lambda: Mean(at_least=1, at_most=2), "exactly one"),
        (lambda: Rate(at_least=90), r"in \[0, 1\]"),
        (lambda: Shift(np.nan), "finite"),
        (lambda: 1.5, r"outside \[0, 1\]"),
        (lambda: stats.norm(0.5, 1), r"outside \[0, 1\]"),
        (lambda: Rate(at_least=0.5, threshold=50), r"outside \[0, 1\]"),
        (lambda: Mean(at_least=-1), r"outside \[0, 1\]"),
        (lambda: AtLeast(Shift(10)), r"outside \[0, 1\]"),
        (lambda: AtLeast(Rate(at_most=0.2)), "contradicts"),
        (lambda: [], "at least one value"),
        (lambda: [0.5, np.nan], "NaN"),
        (lambda: (0.2, 0.8), r"list \[0.2, 0.8\].*uniform\(0.2, 0.6\); AtLeast\(0.2\) and AtMost\(0.8\)"),
        (lambda: np.ones((2, 2)), "one dimension"),
        (lambda: "good", "target_class"),
        (lambda: stats.beta, "parameters set"),
    ],
)
def test_bad_targets(gaussian, logistic, make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DCE(logistic, make()).fit(gaussian[0])
