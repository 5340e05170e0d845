"""Several rules that must all hold."""

import pickle

import numpy as np
import pytest
from scipy import optimize, sparse, stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV

from skdce import DistributionalCounterfactual as DCE
from skdce import frontier, refits
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
FREE = {"scale": None, "bounds": None, "row_weight": 1, "random_state": 0}
GRADES = [Rate(at_least=share, threshold=edge) for share, edge in ((0.3, 0.9), (0.7, 0.75), (0.9, 0.5))]
LISTS = {
    "grades": (
        GRADES,
        lambda y: np.mean(y > 0.9) >= 0.3 and np.mean(y > 0.75) >= 0.7 and np.mean(y > 0.5) >= 0.9,
    ),
    "mean and quantile": (
        [Mean(at_least=0.65), Quantile(0.1, at_least=0.3)],
        lambda y: y.mean() >= 0.65 and np.quantile(y, 0.1) >= 0.3,
    ),
    "range": ([AtLeast(0.3), AtMost(0.7)], lambda y: 0.3 <= y.min() <= y.max() <= 0.7),
    "opposed": ([Mean(at_least=0.62), AtMost(0.8)], lambda y: y.mean() >= 0.62 and y.max() <= 0.8),
}
X = np.random.default_rng(3).normal(size=(200, 4))
SUM = LinearRegression().fit(X, X.sum(axis=1) / 2)  # a row's squared move is that of its output


def cost(Z):
    return ((Z - X) ** 2).sum()


@pytest.fixture(scope="module")
def boosted(gaussian):
    return HistGradientBoostingClassifier(max_iter=30).fit(*gaussian)


@pytest.mark.parametrize("name", LISTS)
@pytest.mark.parametrize("search", ["slopes", "trees", "probes"])
def test_every_rule_holds_and_rows_move_alone(logistic, boosted, name, search):
    model, (rules, holds) = logistic if search == "slopes" else boosted, LISTS[name]
    dce = DCE(model, rules, surrogate=None if search == "probes" else "auto", random_state=0)
    Z = dce.fit_transform(X[:100])
    assert holds(model.predict_proba(Z)[:, 1]) and [rule.reached for rule in dce.certificate_.rules] == [
        True
    ] * len(rules)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dce)).transform(X[:100:7]), Z[::7])


@pytest.mark.parametrize("name", ["grades", "mean and quantile", "range"])
def test_it_costs_no_more_than_one_rule_after_another(logistic, name):
    rules, options = LISTS[name][0], FREE
    together = cost(DCE(logistic, rules, **options).fit_transform(X))
    for order in (rules, rules[::-1]):
        Z = X
        for rule in order:
            Z = DCE(logistic, rule, **options).fit_transform(Z)
        assert together <= 1.005 * cost(Z)


def test_a_grade_mix_is_the_cheapest_assignment():
    edges, shares = np.array([1.5, 0.5, -0.5]), np.array([0.3, 0.7, 0.9])
    Z = DCE(SUM, [Rate(at_least=s, threshold=t) for s, t in zip(shares, edges)], **FREE).fit_transform(X)
    ends = np.maximum(np.append(edges + 1e-9, -np.inf)[:, None], y := SUM.predict(X))
    counts = -1.0 * (ends.ravel() > edges[:, None])
    least = optimize.linprog(
        ((ends - y) ** 2).ravel(), counts, -200 * shares, sparse.hstack([sparse.eye(200)] * 4), np.ones(200)
    )
    assert cost(Z) == pytest.approx(least.fun, rel=0.01)


def test_a_mean_under_a_ceiling_is_near_its_closed_form():
    Z, y = DCE(SUM, [Mean(at_least=0.6), AtMost(1.0)], **FREE).fit_transform(X), SUM.predict(X)
    shift = optimize.brentq(lambda s: np.minimum(y + s, 1).mean() - 0.6, 0, 9)
    assert 1 <= cost(Z) / ((np.minimum(y + shift, 1) - y) ** 2).sum() < 1.08


def test_whole_scores_stop_on_the_ends_of_a_range():
    scores = np.random.default_rng(0).integers(-4, 5, (150, 2))
    Z = DCE(lambda rows: rows.sum(axis=1), [AtLeast(0), AtMost(2)], random_state=0).fit_transform(scores)
    np.testing.assert_array_equal(Z.sum(axis=1), scores.sum(axis=1).clip(0, 2))


@pytest.mark.parametrize(
    "rules",
    [
        [AtLeast(0.7), AtMost(0.6)],
        [Rate(at_least=0.6), Rate(at_most=0.5)],
        [Rate(at_least=0.5, threshold=0.9), Rate(at_most=0.4, threshold=0.7)],
        [Mean(at_least=0.9), Quantile(0.5, at_most=0.7)],
        [Mean(at_least=Shift(0.1)), Mean(at_most=Shift(0.05))],
        [AtMost(0.5), Rate(at_least=0.1, weight=0)],
        [AtLeast(Shift(0.1)), Mean(at_most=Shift(0.01))],
        [Mean(at_most=0.5), Quantile(0.2, at_least=0.5), Rate(at_least=0.4, threshold=0.9)],
    ],
    ids=str,
)
def test_rules_that_contradict_each_other_are_refused(logistic, rules):
    with pytest.raises(ValueError, match="No outputs can meet") as error:
        DCE(logistic, rules).fit(abs(X))
    assert all(repr(rule) in str(error.value) for rule in rules)


def test_a_list_takes_only_inequalities(logistic):
    with pytest.raises(ValueError, match=r"Wrap Shift\(0.1\) in AtLeast"):
        DCE(logistic, [Shift(0.1), Mean(at_least=0.6)]).fit(X)
    with pytest.raises(ValueError, match="takes one target"):
        AtLeast(GRADES)
    alone, listed = (
        DCE(logistic, target, random_state=0).fit_transform(X) for target in (GRADES[0], GRADES[:1])
    )
    np.testing.assert_array_equal(alone, listed)


def test_the_certificate_has_a_line_for_each_rule_and_shares_alpha(gaussian, logistic):
    new = np.random.default_rng(4).normal(size=(3000, 4))
    result = DCE(logistic, GRADES, random_state=0).fit(X).certify(new)
    assert all(
        f"Rule {k}: that the share" in repr(result) and f"rule {k} W2" in repr(result) for k in (1, 2, 3)
    )
    assert result.ucl_y == max(rule.ucl_y for rule in result.rules) and result.statistic is None
    count = round(3000 * result.rules[1].rate)
    assert result.rules[1].rate_limit == pytest.approx(stats.beta.ppf(0.025 / 3, count, 3001 - count))


def test_the_reason_names_the_rule_and_what_stops_it(logistic):
    with pytest.warns(ConvergenceWarning, match="Rule 2: The target is not reached.*out of reach"):
        dce = DCE(logistic, [Mean(at_least=Shift(0.01)), AtLeast(0.9)], bounds="10%", random_state=0).fit(X)
    assert [rule.reached for rule in dce.certificate_.rules] == [True, False]
    with pytest.warns(ConvergenceWarning, match="U_x allows no more"):
        assert DCE(logistic, GRADES, U_x=0.02, random_state=0).fit(X).certificate_.ucl_x <= 0.02


def test_lists_work_with_other_models_with_confidence_and_on_a_large_table(gaussian, logistic):
    others, many = (
        refits(logistic, *gaussian, n=4, random_state=0),
        np.random.default_rng(1).normal(size=(6000, 4)),
    )
    dce = DCE(logistic, LISTS["mean and quantile"][0], robust_to=others, U_y=0, random_state=0)
    Z = dce.fit_transform(many)
    assert dce.certificate_.certified and all(
        LISTS["mean and quantile"][1](m.predict_proba(Z)[:, 1]) for m in others
    )


def test_the_frontier_and_a_search_take_lists(logistic):
    points = frontier(DCE(logistic, GRADES, random_state=0), X)
    assert points.filter(like="statistic").iloc[-1].tolist() == [0.3, 0.7, 0.9] and len(points) > 10
    search = GridSearchCV(DCE(logistic, 0.5, random_state=0), {"target": [GRADES, LISTS["range"][0]]}, cv=2)
    assert search.fit(X).best_estimator_.certificate_.reached
