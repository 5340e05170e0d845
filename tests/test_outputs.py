"""The explained output is the one that the user means, and a rate is that of the model's own decisions."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.ensemble import IsolationForest, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.mixture import GaussianMixture
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, TunedThresholdClassifierCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC

from skdce import DistributionalCounterfactual as DCE
from skdce import frontier
from skdce.targets import AtLeast, Mean, Rate, Shift

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
TWO = np.where(X[:, 0] + X[:, 1] + RNG.logistic(size=200) / 2 > 0, "yes", "no")
THREE = np.array(["low", "mid", "top"])[np.digitize(X[:, 0] + RNG.normal(size=200), [-0.6, 0.6])]
MOST = Rate(at_least=0.9)


class Cautious(LogisticRegression):
    """Its cut-off is in no attribute."""

    cutoff = 0.75

    def predict(self, rows):
        return self.classes_[1 * (self.predict_proba(rows)[:, 1] > self.cutoff)]


DECIDERS = {
    "plain": LogisticRegression(),
    "fixed": FixedThresholdClassifier(LogisticRegression(), threshold=0.8),
    "fixed on the first class": FixedThresholdClassifier(LogisticRegression(), threshold=0.3, pos_label="no"),
    "fixed on the decision function": FixedThresholdClassifier(
        LogisticRegression(), threshold=1.5, response_method="decision_function"
    ),
    "fixed, with ties": FixedThresholdClassifier(RandomForestClassifier(5, random_state=0), threshold=0.8),
    "ties at a half": RandomForestClassifier(4, random_state=0),
    "tuned, last in a pipeline": make_pipeline(
        StandardScaler(), TunedThresholdClassifierCV(LogisticRegression(), cv=2)
    ),
    "decision function": LinearSVC(),
    "hidden cut-off": Cautious(),
}


@pytest.mark.parametrize("name", DECIDERS)
@pytest.mark.parametrize(
    ("label", "rule", "rate"),
    [("yes", MOST, 0.9), ("no", MOST, 0.9), ("yes", Rate(at_most=0.1), 0.1)],
    ids=repr,
)
def test_a_rate_counts_the_models_own_decisions(name, label, rule, rate):
    model = clone(DECIDERS[name]).fit(X, TWO)
    dce = DCE(FrozenEstimator(model), rule, target_class=label, random_state=0)
    assert (model.predict(dce.fit_transform(X)) == label).mean() == dce.certificate_.rate == rate


def test_the_cutoff_is_printed_and_a_given_threshold_prevails():
    model = clone(DECIDERS["fixed"]).fit(X, TWO)
    dce = DCE(model, MOST, random_state=0).fit(X)
    assert "above 0.8 (where the model predicts 'yes')" in repr(dce.certificate_)
    assert "share above 0.8" in repr(dce.explain(X)) and dce.certificate_.threshold == pytest.approx(0.8)
    Z = dce.set_params(target=Rate(at_least=0.9, threshold=0.5)).fit_transform(X)
    assert (model.predict_proba(Z)[:, 1] > 0.5).mean() == 0.9 > (model.predict(Z) == "yes").mean()


def test_a_cutoff_that_fits_the_factual_rows_by_luck_is_caught():
    model = Cautious().fit(X, TWO)
    scores = model.predict_proba(X)[:, 1]
    book = X[(scores < 0.45) | (scores > 0.8)]
    assert (model.predict(DCE(model, MOST, random_state=0).fit_transform(book)) == "yes").mean() >= 0.9
    for rows in (book, X):
        with pytest.raises(ValueError, match=r"does not follow a cut-off.*`threshold`"):
            DCE(model, MOST, response_method="predict_proba").fit(rows)


def test_catboosts_own_threshold_and_its_list_of_categories():
    catboost = pytest.importorskip("catboost")
    frame = (
        pd.DataFrame(X, columns=list("abc")).assign(kind=np.where(X[:, 2] > 0, "p", "q")).drop(columns="c")
    )
    options = {"iterations": 15, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
    unfitted = catboost.CatBoostClassifier(cat_features=["kind"], **options)
    model = clone(DCE(unfitted, MOST, random_state=0)).fit(frame, TWO).estimator_
    model.set_probability_threshold(0.7)
    assert (model.predict(DCE(model, MOST, random_state=0).fit_transform(frame)) == "yes").mean() == 0.9
    assert not unfitted.is_fitted()


@pytest.mark.parametrize("surrogate", ["auto", None])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), RidgeClassifier(), RandomForestClassifier(6, random_state=0)], ids=repr
)
def test_among_three_classes_the_leading_one_is_the_decision(model, surrogate):
    dce = DCE(model.fit(X, THREE), MOST, target_class="mid", surrogate=surrogate, random_state=0)
    assert (model.predict(dce.fit_transform(X)) == "mid").mean() == 0.9
    assert (dce.gradient_source_ == "jax") == (surrogate == "auto" and hasattr(model, "coef_"))
    assert "the lead of class 'mid'" in repr(dce.certificate_)


@pytest.mark.parametrize("inner", [LinearSVC(), LogisticRegression()], ids=repr)
@pytest.mark.parametrize("label", [0, 1])
def test_each_of_two_labels_has_its_own_column(inner, label):
    model = OneVsRestClassifier(inner).fit(X, (X[:, :2] > 0).astype(int))
    assert (
        model.predict(DCE(model, MOST, target_class=label, random_state=0).fit_transform(X))[:, label].mean()
        == 0.9
    )
    with pytest.raises(ValueError, match=r"target_class to one of \[0, 1\]"):
        DCE(model, MOST).fit(X)


@pytest.mark.parametrize("model", [KMeans(3, random_state=0), GaussianMixture(3, random_state=0)], ids=repr)
@pytest.mark.parametrize("method", ["auto", "predict"])
def test_cluster_numbers_are_classes(model, method):
    dce = DCE(model.fit(X), Rate(at_least=0.7), target_class=1, response_method=method, random_state=0)
    assert (model.predict(dce.fit_transform(X)) == 1).mean() == 0.7
    with pytest.raises(ValueError, match=r"target_class to one of \[0, 1, 2\]"):
        dce.set_params(target_class=None).fit(X)


def test_an_outlier_detector_counts_at_zero():
    model = IsolationForest(n_estimators=10, contamination=0.3, random_state=0).fit(X)
    assert (model.predict(DCE(model, MOST, random_state=0).fit_transform(X)) == 1).mean() >= 0.9


class Backwards(LogisticRegression):
    def predict_proba(self, rows):
        return super().predict_proba(rows)[:, ::-1]


class RawScores(LogisticRegression):
    def predict_proba(self, rows):
        return self.decision_function(rows)


class OneColumn(LogisticRegression):
    def predict_proba(self, rows):
        return expit(self.decision_function(rows))


@pytest.mark.parametrize(
    ("model", "y", "label", "message"),
    [
        (SVC(decision_function_shape="ovo"), THREE, "low", r"those of pairs.*\['predict'\]"),
        (Backwards(), TWO, "yes", r"lower where `predict` gives 'yes'.*\['decision_function', 'predict'\]"),
        (RawScores(), TWO, "no", "not probabilities"),
        (Ridge(), X[:, 0], 1, "target_class=1 chooses nothing"),
        (Ridge(), X[:, 0], 0, "target_class=0 chooses nothing"),
        (Ridge(), X[:, :2], 2, r"among \[0, 1\]"),
    ],
    ids=["pairs", "backwards", "raw", "one output", "first of one", "third of two"],
)
def test_what_is_ambiguous_gets_an_error_with_the_choices(model, y, label, message):
    with pytest.raises(ValueError, match=message):
        DCE(model.fit(X, y), Mean(at_least=0.7), target_class=label).fit(X)


def test_one_column_of_probabilities_speaks_for_the_second_class():
    model = OneColumn().fit(X, TWO)
    Z = DCE(model, Mean(at_least=0.7), target_class="no", random_state=0).fit_transform(X)
    assert 1 - model.predict_proba(Z).mean() == pytest.approx(0.7, abs=0.01)


def test_a_bound_method_is_read_as_its_estimator():
    model = LogisticRegression().fit(X, TWO)
    expected = DCE(model, MOST, target_class="no", random_state=0).fit_transform(X)
    dce = clone(DCE(model.predict_proba, MOST, target_class="no", random_state=0))
    np.testing.assert_array_equal(dce.fit_transform(X), expected)
    assert dce.gradient_source_ == "jax" and dce.estimator_ == model.predict_proba
    grades = LogisticRegression().fit(X, np.digitize(X[:, 0], [-0.5, 0.5]))
    assert (
        grades.predict(DCE(grades.predict, Mean(at_least=1.3), random_state=0).fit_transform(X)).mean() >= 1.3
    )


@pytest.mark.parametrize(
    ("library", "objective"),
    [
        ("lightgbm", "binary"),
        ("lightgbm", "multiclass"),
        ("lightgbm", "regression"),
        ("xgboost", "binary:logistic"),
        ("xgboost", "binary:logitraw"),
        ("xgboost", "multi:softmax"),
        ("xgboost", "reg:squarederror"),
    ],
)
def test_native_boosters(library, objective):
    package, frame = pytest.importorskip(library), pd.DataFrame(X, columns=list("abc"))
    many, regression = objective.startswith("multi"), objective.startswith("reg")
    y = np.unique(THREE if many else TWO, return_inverse=True)[1]
    settings = {"objective": objective, "nthread": 1} | ({"num_class": 3} if many else {})
    if library == "lightgbm":
        booster = package.train(settings | {"verbose": -1}, package.Dataset(frame, y), 12)
    else:
        booster = package.train(settings, package.DMatrix(frame, y), 8)
    dce = DCE(booster, Rate(at_least=0.8), target_class=None if regression else 0, random_state=0)
    Z = pickle.loads(pickle.dumps(clone(dce).fit(frame))).transform(frame)
    raw = booster.predict(Z if library == "lightgbm" else package.DMatrix(Z))
    labels = raw.argmax(axis=1) if raw.ndim > 1 else raw if many else raw > 0.5 * ("raw" not in objective)
    assert (labels == int(regression)).mean() == 0.8


def test_a_boosters_categories_are_levels_whatever_the_bounds():
    lightgbm = pytest.importorskip("lightgbm")
    frame = pd.DataFrame({"job": np.array([10, 20, 30, 40])[np.arange(200) % 4], "x": X[:, 0]})
    data = lightgbm.Dataset(frame, (frame.job != 10) & (frame.x > -1), categorical_feature=["job"])
    booster = lightgbm.train({"objective": "binary", "verbose": -1, "min_data_per_group": 5}, data, 15)
    dce = DCE(booster, MOST, bounds=None, random_state=0)
    assert set(dce.fit_transform(frame).job) <= set(frame.job) and dce.columns_.kind["job"] == "levels"


def test_a_callable_that_fails_on_one_row_or_a_constant_column():
    sm = pytest.importorskip("statsmodels.api")
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "rare": 1.0 + (np.arange(200) == 150)})
    result = sm.OLS(X[:, 0] + X[:, 1], sm.add_constant(frame)).fit()
    dce = DCE(lambda rows: result.predict(sm.add_constant(rows)), AtLeast(0.5), random_state=0)
    Z = dce.fit_transform(frame)
    assert result.predict(sm.add_constant(Z)).min() >= 0.5
    row = [int(frame.x.argmin())]
    pd.testing.assert_frame_equal(dce.transform(frame.iloc[row]), Z.iloc[row])
    assert len(dce.explain(frame.iloc[row]).summary()) == 3


def test_a_callable_that_needs_every_level_in_each_call():
    frame = pd.DataFrame({"x": X[:, 0], "kind": THREE})
    dce = DCE(lambda rows: pd.get_dummies(rows, dtype=float) @ [1.0, 0, 1, 2], AtLeast(2.5), random_state=0)
    Z = dce.fit_transform(frame)
    pd.testing.assert_frame_equal(dce.transform(frame[:1]), Z[:1])


class Untagged:
    def __init__(self, strength=1.0):
        self.strength, self.weights = strength, None

    def get_params(self, deep=True):
        return {"strength": self.strength}

    def fit(self, rows, y):
        self.weights = np.linalg.lstsq(rows, y)[0]

    def predict(self, rows):
        return self.strength * rows @ self.weights


def test_a_model_without_tags_is_used_or_fitted():
    fresh = Untagged()
    fitted = clone(DCE(fresh, Shift(0.2), bounds=None, random_state=0)).fit(X, X[:, 0]).estimator_
    assert fresh.weights is None and clone(DCE(fitted, Shift(0.2), bounds=None)).fit(X).estimator_ is fitted


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (
            lambda rows: rows[:, 0] * (np.random.default_rng().random(len(rows)) > 0.3),
            "differently each time",
        ),
        (lambda rows: stats.rankdata(rows[:, 0]), "depends on the other rows"),
    ],
)
def test_a_model_must_answer_alike_and_for_each_row_alone(model, message):
    with pytest.raises(ValueError, match=message):
        DCE(model, 0.5).fit(X)


@pytest.mark.parametrize(
    "make",
    [
        lambda: stats.Normal(mu=3.0, sigma=0.5),
        lambda: AtLeast(stats.truncate(stats.Normal(mu=3.0, sigma=0.5), 1, 5)),
        lambda: 2 * stats.Normal(mu=1.5, sigma=0.25),
    ],
    ids=["normal", "truncated", "scaled"],
)
def test_a_target_means_the_same_after_any_copy(make):
    def explainer(target):
        return DCE(np.ravel, target, bounds=None, surrogate=None, tol=0.01, random_state=0)

    rows = X[:60, :1]
    start = explainer(make()).fit(rows).certificate_.w2_start
    search = GridSearchCV(explainer(0.0), {"target": [make()]}, cv=2).fit(rows).best_estimator_
    copies = (clone, copy.deepcopy, lambda dce: pickle.loads(pickle.dumps(dce)))
    for dce in (search, *(copied(explainer(make())).fit(rows) for copied in copies)):
        assert dce.certify(rows).w2_start == start > 5
    assert frontier(explainer(make()), rows).w2[0] == pytest.approx(start)


def test_a_distribution_that_changes_when_copied_is_refused():
    class Forgetful:
        mean = 3.0

        def ppf(self, levels):
            return stats.norm.ppf(levels, self.mean)

        def __reduce__(self):
            return stats.norm, ()

    with pytest.raises(ValueError, match="changes when it is copied"):
        DCE(np.ravel, Forgetful()).fit(X[:, :1])
