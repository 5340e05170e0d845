"""What is read from fitted models: the model inside a wrapper, and the columns it takes as categories."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.feature_selection import VarianceThreshold
from sklearn.frozen import FrozenEstimator
from sklearn.impute import KNNImputer, SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    KBinsDiscretizer,
    OneHotEncoder,
    OrdinalEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.tree import DecisionTreeClassifier

from skdce._models.introspection import model_inputs, unwrap

RNG = np.random.default_rng(0)
NAMES = ["income", "job", "age", "town"]
BOOK = pd.DataFrame(RNG.integers(4, size=(80, 4)), columns=NAMES)
Y = np.arange(80) % 2


def categorical_inputs(model, names):
    return model_inputs(model, names).encoded


def encoding(*names, encoder=None, final=None):
    table = make_column_transformer((encoder or OneHotEncoder(), list(names)), remainder=StandardScaler())
    return make_pipeline(table, final or DecisionTreeClassifier(max_depth=2))


def test_unwrap_reaches_the_innermost_model():
    search = GridSearchCV(Ridge(), {"alpha": [1, 2]}, cv=2)
    assert unwrap(search) is search
    assert unwrap(FrozenEstimator(FrozenEstimator(search.fit(BOOK, Y)))) is search.best_estimator_
    assert unwrap(np.sum) is np.sum


def test_unwrap_leaves_subclasses_alone():
    class OwnSearch(GridSearchCV):
        pass

    search = OwnSearch(encoding("job"), {}, cv=2).fit(BOOK, Y)
    assert unwrap(search) is search
    assert categorical_inputs(search, NAMES) == {1}


@pytest.mark.parametrize(
    "encoder",
    [
        OneHotEncoder(),
        OrdinalEncoder(),
        TargetEncoder(),
        make_pipeline(SimpleImputer(), OneHotEncoder()),
        make_pipeline(KNNImputer(), "passthrough", OrdinalEncoder()),
        make_union(PCA(1), OneHotEncoder()),
    ],
    ids=str,
)
def test_columns_that_reach_an_encoder(encoder):
    model = encoding("town", "job", encoder=encoder).fit(BOOK, Y)
    assert categorical_inputs(model, NAMES) == {1, 3}
    assert categorical_inputs(model, NAMES[::-1]) == {0, 2}


def test_columns_binned_before_an_encoder_are_numbers():
    binned = make_pipeline(KBinsDiscretizer(2, encode="ordinal", strategy="uniform"), OneHotEncoder())
    assert categorical_inputs(encoding("age", encoder=binned).fit(BOOK, Y), NAMES) == set()


@pytest.mark.filterwarnings("ignore:Skipping features")
@pytest.mark.parametrize(
    ("step", "first"), [(SimpleImputer(add_indicator=True), np.nan), (VarianceThreshold(), 1)]
)
def test_positions_follow_dropped_columns(step, first):
    model = make_pipeline(step, encoding(0)).fit(BOOK.assign(income=first).to_numpy(), Y)
    assert categorical_inputs(model, range(4)) == {1}


def test_positions_follow_a_column_transformer_into_a_booster():
    table = make_column_transformer((PCA(1), ["income", "age"]), remainder="passthrough")
    model = make_pipeline(table, HistGradientBoostingClassifier(categorical_features=[2], max_iter=1))
    assert categorical_inputs(model.fit(BOOK, Y), NAMES) == {3}


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (CalibratedClassifierCV(encoding("job"), cv=2), {1}),
        (FixedThresholdClassifier(encoding("job")), {1}),
        (TransformedTargetRegressor(encoding("job", final=Ridge())), {1}),
        (VotingClassifier([("a", encoding("job")), ("b", encoding("age")), ("c", "drop")]), {1, 2}),
        (StackingClassifier([("a", encoding("town")), ("b", LogisticRegression())], cv=2), {3}),
        (HistGradientBoostingClassifier(categorical_features=["town"], max_iter=1), {3}),
        (HistGradientBoostingClassifier(max_iter=1), set()),
        (LogisticRegression(), set()),
    ],
)
def test_wrappers_and_plain_models(model, expected):
    assert categorical_inputs(model, NAMES) == set()
    assert categorical_inputs(FrozenEstimator(clone(model).fit(BOOK, Y)), NAMES) == expected


def test_callables_and_other_columns_give_nothing():
    assert categorical_inputs(lambda rows: rows["age"], NAMES) == set()
    assert categorical_inputs(encoding("job").fit(BOOK, Y), ["a", "b"]) == set()


def test_catboost():
    model = pytest.importorskip("catboost").CatBoostClassifier(
        iterations=1, cat_features=["job"], verbose=0, allow_writing_files=False, thread_count=1
    )
    assert categorical_inputs(model, NAMES) == set()
    assert categorical_inputs(model.fit(BOOK, Y), NAMES) == {1}


def test_lightgbm():
    model = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=1, verbose=-1, n_jobs=1)
    assert categorical_inputs(model, NAMES) == set()
    assert categorical_inputs(model.fit(BOOK, Y), NAMES) == set()
    assert categorical_inputs(model.fit(BOOK, Y, categorical_feature=["town", "job"]), NAMES) == {1, 3}
    assert categorical_inputs(model.fit(BOOK.astype({"age": "category"}), Y), NAMES) == {2}


def test_xgboost():
    model = pytest.importorskip("xgboost").XGBClassifier(n_estimators=1, enable_categorical=True, n_jobs=1)
    assert categorical_inputs(model, NAMES) == set()
    assert categorical_inputs(model.fit(BOOK.to_numpy(), Y), NAMES) == set()
    assert categorical_inputs(model.fit(BOOK.astype({"age": "category"}), Y), NAMES) == {2}
