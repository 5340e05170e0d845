"""Answers that hold for several models, and survive retraining."""

import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import optimize, stats
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from skdce import DistributionalCounterfactual as DCE
from skdce import frontier, refits
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")
MORE = Rate(at_least=Shift(0.15))
FREE = {"scale": None, "bounds": None, "row_weight": 1, "random_state": 0}


@pytest.fixture(scope="module")
def book():
    return np.random.default_rng(5).normal(size=(200, 4))


@pytest.fixture(scope="module")
def committees(gaussian, logistic):
    boosted = HistGradientBoostingClassifier(max_iter=25).fit(*gaussian)
    forest = RandomForestClassifier(8, min_samples_leaf=10, random_state=0).fit(*gaussian)
    return {
        "twins": [logistic, *refits(logistic, *gaussian, n=4, random_state=0)],
        "trees": [boosted, *refits(boosted, *gaussian, n=4, random_state=0)],
        "mixed": [logistic, forest, KNeighborsClassifier(40).fit(*gaussian)],
    }


def linear(*weights):
    return LinearRegression().fit(np.eye(5, 4), np.eye(5, 4) @ weights)


def outputs(model, rows):
    return model.predict_proba(rows)[:, 1]


CHECKS = {
    MORE: lambda before, after: np.mean(after > 0.5) >= np.mean(before > 0.5) + 0.15 - 1e-12,
    Rate(at_most=0.3): lambda before, after: np.mean(after > 0.5) <= 0.3,
    Mean(at_most=Scale(0.8)): lambda before, after: after.mean() <= 0.8 * before.mean() + 1e-12,
    Quantile(0.3, at_least=Shift(0.2)): lambda y, z: np.quantile(z, 0.3) >= np.quantile(y, 0.3) + 0.2,
    AtLeast(0.55): lambda before, after: after.min() >= 0.55,
    AtMost(Scale(0.9)): lambda before, after: (np.sort(after) <= 0.9 * np.sort(before)).all(),
    0.6: lambda before, after: np.mean((after - 0.6) ** 2) <= 0.2 * np.mean((before - 0.6) ** 2),
}


@pytest.mark.parametrize("kind", ["twins", "trees", "mixed"])
@pytest.mark.parametrize("target", CHECKS, ids=repr)
def test_the_target_holds_for_each_model(committees, book, kind, target):
    (model, *others), X = committees[kind], book[:80]
    dce = DCE(model, target, robust_to=others, tol=0.2, random_state=0)
    if isinstance(target, AtMost):  # the lowest outputs cannot fall
        X = book[outputs(model, book) > 0.35][:80]
    Z = dce.fit_transform(X)
    assert all(CHECKS[target](outputs(own, X), outputs(own, Z)) for own in (model, *others))
    assert dce.gradient_source_ == {"twins": "jax", "trees": "trees", "mixed": "finite_difference"}[kind]
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(dce)).transform(X[::-3]), Z[::-3])


@pytest.mark.parametrize("target", [stats.norm(1, 1), Shift(1.0), AtLeast(stats.norm(0.5, 1))], ids=range(3))
def test_two_linear_models_both_follow_a_distribution(book, target):
    dce = DCE(linear(1, 0, 0, 0), target, robust_to=[linear(0.6, 0.8, 0, 0)], tol=0.01, **FREE).fit(book)
    assert dce.certificate_.reached and dce.certificate_.worst_w2 < 0.02


def test_two_means_cost_about_the_least(book):
    slopes, gains = np.array([[1, 0, 0, 0], [0.3, 0.4, 0, 0]]), np.ones(2)
    first, second = (linear(*own) for own in slopes)
    Z = DCE(first, Mean(at_least=Shift(1)), robust_to=[second], **FREE).fit_transform(book)
    least = optimize.minimize(
        lambda move: move @ move, np.ones(4), constraints=optimize.LinearConstraint(slopes, gains)
    )
    assert 0.999 * least.fun <= ((Z - book) ** 2).sum(axis=1).mean() <= 1.15 * least.fun


def test_two_rates_cost_about_the_least(book):
    """The models read a column each, so each has its own cheapest rows."""
    rule = Rate(at_least=Shift(0.2), threshold=0)
    Z = DCE(linear(1, 0, 0, 0), rule, robust_to=[linear(0, 1, 0, 0)], **FREE).fit_transform(book)
    least = sum((np.sort(-cells[cells <= 0])[:40] ** 2).sum() for cells in book.T[:2])
    assert least <= ((Z - book) ** 2).sum() <= 1.1 * least


def test_the_gain_survives_retraining_only_with_refits(gaussian, book):
    model = HistGradientBoostingClassifier(max_iter=20).fit(*gaussian)
    book = book[:120]
    others, fresh = (refits(model, *gaussian, n=n, random_state=seed) for n, seed in ((10, 0), (6, 1)))
    alone, robust = (DCE(model, MORE, robust_to=own, random_state=0).fit(book) for own in (None, others))
    fragile, sturdy = (dce.explain(book).robustness(fresh) for dce in (alone, robust))
    Z = robust.transform(book)
    gains = [(own.predict(Z) - own.predict(book)).mean() for own in (model, *fresh)]
    np.testing.assert_allclose(sturdy.models.kept, np.divide(gains, gains[0]))
    assert fragile.kept < 0.6 and np.mean(gains[1:]) > 0.85 * 0.15
    assert sturdy.columns.keeps_sign.iloc[:2].all() and "took part" not in repr(sturdy)
    assert "These models took part in the fit" in repr(robust.explain(book).robustness(others))
    assert "this fit of the model, and" in repr(alone.explain(book))
    assert "robust_to[" in repr(robust.explain(book)) and "this fit" not in repr(robust.explain(book))


def test_a_columns_sign_is_compared_across_models(book, tmp_path):
    X = pd.DataFrame(book, columns=["<b>", "b", "c", "d"])
    explanation = DCE(lambda r: r["<b>"] + r.b, Mean(at_least=1), random_state=0).fit(X).explain(X)
    models = [lambda r: r["<b>"] + 3 * r.b, lambda r: r["<b>"] - r.b]
    found = explanation.robustness(models)
    assert found.columns.same_sign.to_dict() == {"<b>": 1, "b": 0.5} and "sign for b." in repr(found)
    np.testing.assert_allclose(found.models.kept, [1, 2, 0], atol=0.1)
    assert [bar.get_height() for bar in found.plot().ax_.patches] == found.models.kept[1:].tolist()
    explanation.to_html(tmp_path / "report.html", models=models)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>Other models</h2>" in page and "<b>" not in page


def test_constraints_and_budgets_hold(loans, loan_pipeline):
    model, X = loan_pipeline(LogisticRegression()), loans[0][:300]
    others = [
        loan_pipeline(HistGradientBoostingClassifier(max_iter=20)),
        *refits(model, *loans, n=3, random_state=0),
    ]
    dce = DCE(
        model, MORE, robust_to=others, target_class="good", immutable=["sex"], max_changes=2, random_state=0
    )
    Z = dce.fit_transform(X)
    assert Z.sex.equals(X.sex) and Z.dtypes.equals(X.dtypes) and (Z.ne(X) & X.notna()).sum(axis=1).max() <= 2
    result, worst = dce.certificate_, others[dce.certificate_.worst_model]
    assert (
        result.worst_statistic == np.mean(worst.predict(Z) == "good") and dce.certify(loans[0][300:]).reached
    )
    with pytest.warns(ConvergenceWarning, match="U_x allows no more"):
        assert dce.set_params(U_x=result.ucl_x / 3).fit(X).certificate_.ucl_x <= result.ucl_x / 3


def test_a_large_table_with_confidence(committees):
    (model, *others), X = committees["twins"], np.random.default_rng(1).normal(size=(6000, 4))
    dce = DCE(model, Rate(at_least=0.6), robust_to=others, U_y=0, random_state=0)
    Z = dce.fit_transform(X)
    least = min(own.predict(Z).sum() for own in (model, *others))
    assert dce.certificate_.certified and 0.001 < stats.binomtest(least, 6000, 0.6, "greater").pvalue <= 0.025


def test_the_reason_names_the_model_that_cannot_follow(gaussian, logistic, book):
    others = [clone(logistic).fit(*gaussian), DummyClassifier().fit(*gaussian)]
    with pytest.warns(ConvergenceWarning, match=r"not reached under robust_to\[1\]"):
        dce = DCE(logistic, Rate(at_most=0.3, threshold=0.4), robust_to=others, U_x=9, random_state=0).fit(
            book
        )
    assert (
        dce.certificate_.certified is False
        and dce.certificate_.rate <= 0.3
        and dce.certificate_.worst_model == 1
    )


def test_searches_share_the_models_and_never_change_them(gaussian, committees, book):
    model, *others = committees["twins"]
    before, dce = joblib.hash(others), DCE(model, MORE, robust_to=others, random_state=0)
    assert clone(dce).robust_to is others
    grid = {"distributionalcounterfactual__robust_to": [None, refits(model, *gaussian, n=2), []]}
    search = GridSearchCV(make_pipeline(dce), grid, cv=2, error_score="raise").fit(book)
    assert (search.cv_results_["mean_test_score"] > 0.5).all() and joblib.hash(others) == before
    points = frontier(dce, book)
    assert (
        points.sw2.iloc[0] == 0
        and points.sw2.iloc[-1] > frontier(DCE(model, MORE), book).query("w2 > 0").sw2.max()
    )


@pytest.mark.parametrize(
    ("others", "message"),
    [
        (lambda X, y: LogisticRegression().fit(X, y), "must be a list"),
        (lambda X, y: [LogisticRegression()], r"robust_to\[0\] is not fitted"),
        (lambda X, y: [LogisticRegression().fit(X[:, :2], y)], r"robust_to\[0\]: X has 4 features"),
        (lambda X, y: [LogisticRegression().fit(X, y + 1)], r"robust_to\[0\]: Its class is 2"),
        (lambda X, y: [LinearSVC().fit(X, y)], "would mean something else"),
        (lambda X, y: 201 * [LogisticRegression().fit(X, y)], "the limit is 200"),
    ],
)
def test_bad_models_are_named(gaussian, logistic, others, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DCE(logistic, Mean(at_least=0.7), robust_to=others(*gaussian)).fit(gaussian[0])


def test_models_with_other_cutoffs_count_their_own_decisions(gaussian, logistic, book):
    other = LinearSVC().fit(*gaussian)
    Z = DCE(logistic, Rate(at_least=0.8), robust_to=[other], random_state=0).fit_transform(book)
    assert min(logistic.predict(Z).mean(), other.predict(Z).mean()) == 0.8


@pytest.mark.parametrize("rows", [200, 6000])
@pytest.mark.parametrize(
    ("rule", "statistic", "bound"),
    [
        (Rate(at_most=Scale(0.5), threshold=0), lambda y: np.mean(y > 0), lambda factual: factual / 2),
        (Mean(at_least=Shift(0.3)), np.mean, lambda factual: factual + 0.3),
        (Quantile(0.9, at_most=Scale(0.7)), lambda y: np.quantile(y, 0.9), lambda factual: 0.7 * factual),
    ],
    ids=["rate", "mean", "quantile"],
)
def test_a_bound_may_be_relative(rule, statistic, bound, rows):
    X = np.random.default_rng(0).normal(size=(rows, 4))
    Z = DCE(linear(1, 0, 0, 0), rule, random_state=0).fit_transform(X)
    assert statistic(Z[:, 0]) == pytest.approx(bound(statistic(X[:, 0])), abs=0.006)


def test_a_relative_rate_asks_for_no_row_too_many_and_for_nothing_impossible(logistic, book):
    for points in (5, 10, 15, 35):
        Z = DCE(logistic, Rate(at_least=Shift(points / 100)), random_state=0).fit_transform(book)
        assert (book != Z).any(axis=1).sum() == 2 * points
    with pytest.raises(ValueError, match="asks for 1"):
        DCE(logistic, Rate(at_least=Shift(0.9))).fit(book)
    assert repr(Rate(at_least=Shift(0.1), margin=0.05)) == "Rate(at_least=Shift(0.1), margin=0.05)"


@pytest.mark.parametrize("kind", ["twins", "trees"])
@pytest.mark.parametrize(
    ("rule", "landing"),
    [(Rate(at_least=0.7, margin=0.1), 0.6), (Quantile(0.7, at_most=0.5, margin=0.2), 0.3)],
)
def test_a_moved_row_lands_past_the_margin_and_no_other_moves(committees, book, kind, rule, landing):
    model, side = committees[kind][0], np.sign(landing - 0.5)
    Z = DCE(model, rule, random_state=0).fit_transform(book)
    before, after = (outputs(model, rows)[(book != Z).any(axis=1)] for rows in (book, Z))
    assert (side * (before - 0.5) <= 0).all() and 0 <= (side * (after - landing)).min() < 0.01
    with pytest.raises(ValueError, match="margin"):
        DCE(model, Rate(at_least=0.7, margin=0.6)).fit(book)


def test_refits_have_new_seeds_and_rows_and_leave_the_model_alone(gaussian, capsys):
    model = make_pipeline(GridSearchCV(RandomForestClassifier(3, random_state=0), {}, cv=2))
    before = joblib.hash(model)
    first, again = (refits(model, *gaussian, n=3, random_state=1, n_jobs=jobs) for jobs in (None, 2))
    assert len({own[0].estimator.random_state for own in first}) == 3 and joblib.hash(model) == before
    assert first[0][0].best_estimator_.estimators_[0].tree_.weighted_n_node_samples[0] == 960
    np.testing.assert_array_equal(
        *([outputs(own, gaussian[0]) for own in models] for models in (first, again))
    )
    with pytest.raises(TypeError, match="must have scikit-learn's"):
        refits(np.sum, *gaussian)


def test_refits_reseed_catboost_and_report_progress(gaussian, capsys):
    model = pytest.importorskip("catboost").CatBoostRegressor(2, verbose=0, allow_writing_files=False)
    first, second = refits(model, *gaussian, n=2, verbose=True)
    assert first.random_seed_ != second.random_seed_ and "2/2" in capsys.readouterr().err


@pytest.mark.parametrize(("container", "label"), [(pd.DataFrame, int), (pl.DataFrame, float)])
def test_every_refit_knows_every_level_and_class(container, label):
    X = container({"shop": [f"s{min(k, 9)}" for k in range(60)], "x": np.arange(60.0)})
    model = make_pipeline(make_column_transformer((OneHotEncoder(), ["shop"])), LogisticRegression())
    for own in refits(model, X, np.array([0, 1] * 29 + [2, 3], dtype=label), n=8, random_state=0):
        assert own.predict_proba(X).shape == (60, 4)
