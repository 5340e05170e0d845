import copy
import pickle

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier, StackingClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from skdce import DistributionalCounterfactual as DCE
from skdce.targets import AtLeast, Mean, Rate, Shift

MOST = Rate(at_least=0.9)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
@pytest.mark.parametrize(
    ("model", "source"),
    [
        (LogisticRegression(), "jax"),
        (MLPClassifier((8,), max_iter=100, learning_rate_init=0.02, random_state=0), "jax"),
        (GridSearchCV(LogisticRegression(), {"alpha": [1, 0.5]}, cv=2), "jax"),
        (RandomForestClassifier(10, random_state=0), "trees"),
        (DecisionTreeClassifier(max_depth=3), "trees"),
        (HistGradientBoostingClassifier(max_iter=15), "trees"),
        (KNeighborsClassifier(), "finite_difference"),
        (CalibratedClassifierCV(LinearSVC(), method="isotonic", cv=2), "finite_difference"),
        (
            StackingClassifier(
                [("a", LogisticRegression()), ("b", DecisionTreeClassifier(max_depth=4))], cv=2
            ),
            "finite_difference",
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_scikit_learn_models_on_a_mixed_table(loans, loan_pipeline, model, source):
    X, pipeline = loans[0][:100], loan_pipeline(model)
    before = joblib.hash(pipeline[0]), pipeline.predict_proba(X)
    dce = DCE(FrozenEstimator(pipeline), MOST, target_class="good", random_state=0)
    assert (pipeline.predict(dce.fit_transform(X)) == "good").mean() == 0.9
    assert dce.gradient_source_ == source
    assert joblib.hash(pipeline[0]) == before[0] and (pipeline.predict_proba(X) == before[1]).all()


def booster(name):
    package = pytest.importorskip(name)
    if name == "xgboost":
        return package.XGBClassifier(n_estimators=15, enable_categorical=True, n_jobs=1)
    if name == "lightgbm":
        return package.LGBMClassifier(n_estimators=20, verbose=-1, n_jobs=1)
    return package.CatBoostClassifier(
        iterations=20, cat_features=("sex", "savings"), verbose=0, thread_count=1, allow_writing_files=False
    )


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "catboost"])
@pytest.mark.parametrize("prefit", [True, False])
def test_boosters_with_their_native_categories(loans, name, prefit):
    X, y = (
        loans[0].fillna({"savings": "none"}).astype({"sex": "category", "savings": "category"}),
        loans[1] == "good",
    )
    model = booster(name).fit(X, y.astype(int)) if prefit else booster(name)
    dce = DCE(
        model, Rate(at_least=0.63), immutable=["age", "income", "months", "owner"], max_iter=8, random_state=0
    )
    Z = dce.fit_transform(X, y.astype(int))
    assert (dce.estimator_ is model) == prefit and Z.dtypes.equals(X.dtypes)
    assert (dce.estimator_.predict_proba(Z)[:, 1] > 0.5).mean() >= 0.63 and (Z.savings != X.savings).any()


def test_a_twin_that_disagrees_is_dropped(gaussian):
    model = LinearRegression().fit(*gaussian)
    exact = model.predict
    model.predict = lambda rows: exact(rows) + np.tanh(rows[:, 3])
    dce = DCE(model, Shift(0.2), bounds=None, random_state=0).fit(gaussian[0][:100])
    assert dce.gradient_source_ == "finite_difference" and dce.certificate_.reached


@pytest.mark.parametrize(
    "container", [np.asarray, lambda X: pd.DataFrame(X, columns=list("abcd"))], ids=["array", "frame"]
)
def test_a_flax_network(gaussian, container):
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(nnx.Linear(4, 8, rngs=rngs), jnp.tanh, nnx.Linear(8, 1, rngs=rngs))
    X = gaussian[0][:100]
    dce = DCE(network, Shift(0.2), bounds=None, random_state=0)
    Z = np.asarray(dce.fit_transform(container(X)))
    assert dce.gradient_source_ == "jax"
    assert np.mean((network(Z) - network(X) - 0.2) ** 2) < 0.01**2


def test_surrogates_give_slopes_and_spare_the_model(gaussian):
    X, weights, asked = gaussian[0][:200], np.array([1, -1, 0.5, 0.2]), {}
    for source, surrogate in [
        ("finite_difference", None),
        ("distilled", "distill"),
        ("jax", lambda rows: jax.nn.sigmoid(rows @ weights * 1.2)),
    ]:
        sizes = []

        def model(rows, sizes=sizes):
            sizes.append(len(rows))
            return np.round(1 / (1 + np.exp(-rows @ weights)), 2)

        dce = DCE(model, 0.8, surrogate=surrogate, tol=0.01, random_state=0).fit(X)
        assert dce.gradient_source_ == source and dce.certificate_.reached
        asked[source] = sum(sizes)
    assert max(asked["distilled"], asked["jax"]) < asked["finite_difference"] / 2


@pytest.mark.parametrize("surrogate", ["auto", None])
def test_three_classes_with_labels_of_any_type(gaussian, surrogate):
    X = gaussian[0][:300]
    model = LogisticRegression().fit(X, np.array(["low", "mid", "top"])[np.digitize(X[:, 0], [-0.5, 0.5])])
    dce = DCE(
        model, Rate(at_least=0.9, threshold=0.5), target_class="mid", surrogate=surrogate, random_state=0
    )
    assert (model.predict_proba(dce.fit_transform(X))[:, 1] > 0.5).mean() == 0.9
    for target_class, message in [(None, "has 3 classes"), ("high", "No class is 'high'")]:
        with pytest.raises(ValueError, match=rf"{message}.*\['low', 'mid', 'top'\]"):
            DCE(model, MOST, target_class=target_class).fit(X)


@pytest.mark.parametrize(
    ("model", "method", "threshold"),
    [(LinearSVC(), "auto", 0.0), (SVC(), "decision_function", 0.0), (LogisticRegression(), "predict", 0.5)],
)
def test_response_methods_speak_for_the_chosen_class(gaussian, model, method, threshold):
    X, y = gaussian[0][:150], gaussian[1][:150] == 1
    dce = DCE(
        model.fit(X, y),
        Rate(at_least=0.9, threshold=threshold),
        target_class=False,
        response_method=method,
        random_state=0,
    )
    assert (~model.predict(dce.fit_transform(X))).mean() == 0.9


def test_several_outputs_need_a_choice(gaussian):
    X = gaussian[0][:100]
    model = LinearRegression().fit(X, X[:, :2])
    with pytest.raises(ValueError, match=r"2 outputs.*\[0, 1\]"):
        DCE(model, 1.0).fit(X)
    Z = DCE(model, Mean(at_least=1), target_class=1, random_state=0).fit_transform(X)
    assert Z[:, 1].mean() >= 1 > Z[:, 0].mean()
    with pytest.raises(ValueError, match="2 outputs"):
        DCE(DecisionTreeClassifier().fit(X, X[:, :2] > 0), 1.0).fit(X)


def test_a_model_that_writes_to_its_input_harms_nothing(gaussian):
    def careless(rows):
        rows *= 2
        return rows[:, 0]

    X = gaussian[0][:50].copy()
    Z = DCE(careless, AtLeast(0), surrogate=None, random_state=0).fit_transform(X)
    np.testing.assert_array_equal(X, gaussian[0][:50])
    assert 0 <= Z[:, 0].min() < 0.1 and (Z[:, 1:] == X[:, 1:]).all()


def test_rows_never_move_to_where_the_model_gives_nan(gaussian):
    X = np.abs(gaussian[0][:80, :2]) / 5
    dce = DCE(
        lambda rows: np.where(rows[:, 0] > 0.9, np.nan, rows.sum(axis=1)),
        AtLeast(3),
        bounds=None,
        random_state=0,
    )
    assert dce.fit_transform(X)[:, 0].max() <= 0.9 and dce.certificate_.reached


def test_the_fitted_model_is_left_as_it_was(gaussian, logistic):
    model = copy.deepcopy(logistic)
    before = pickle.dumps(model)
    DCE(model, 0.8).fit(gaussian[0][:50], 1 - gaussian[1][:50])
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (lambda rows: np.full(len(rows), np.nan), {}, "returned NaN or infinity for 20 of 20 rows"),
        (lambda rows: np.zeros(3), {}, "one output a row"),
        (lambda rows: np.full(len(rows), "yes"), {}, "must return numbers"),
        ("model.pkl", {}, "or be callable"),
        (LogisticRegression, {}, "must be an instance"),
        (LogisticRegression(), {}, "not fitted"),
        (
            LinearSVC().fit(np.eye(4), [0, 1, 0, 1]),
            {"response_method": "predict_proba"},
            "has no predict_proba",
        ),
        (LinearSVC().fit(np.eye(3), [0, 1, 0]), {}, "expecting 3 features"),
    ],
)
def test_bad_models(gaussian, model, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DCE(model, 0.5, **options).fit(gaussian[0][:20])
