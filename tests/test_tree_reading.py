"""Trees as they are read, against each library's own predictions."""

import pickle

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn import ensemble, preprocessing, tree
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV
from sklearn.pipeline import make_pipeline
from xgboost import XGBClassifier, XGBRegressor

from skdce import DistributionalCounterfactual as DCE
from skdce._table.frames import as_frame
from skdce.targets import AtLeast, Mean, Rate

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.normal(size=(900, 2)), RNG.integers(-3, 6, 900), RNG.lognormal(size=900).round(1)])
SCORE = X[:, 0] - X[:, 1] * (X[:, 2] > 0) + np.log1p(X[:, 3]) + 0.5 * RNG.normal(size=900)
GAPS = np.where(RNG.random(X.shape) < 0.1 + 0.1 * (SCORE[:, None] > 1), np.nan, X)
LABELS = {2: 1 * (SCORE > 0.7), 3: np.digitize(SCORE, [0, 1.5]), 0: np.exp(SCORE / 3)}

LGB = {"n_estimators": 15, "verbose": -1, "n_jobs": 1}
XGB = {"n_estimators": 15, "max_depth": 4, "n_jobs": 1}
CAT = {"iterations": 15, "depth": 4, "verbose": 0, "thread_count": 1, "allow_writing_files": False}
HIST = {"max_iter": 15}
CLASSIFIERS = [
    tree.DecisionTreeClassifier(max_depth=6),
    ensemble.RandomForestClassifier(8, class_weight="balanced"),
    ensemble.ExtraTreesClassifier(8, min_samples_leaf=3),
    ensemble.GradientBoostingClassifier(n_estimators=15),
    ensemble.HistGradientBoostingClassifier(**HIST, early_stopping=True),
    LGBMClassifier(**LGB),
    LGBMClassifier(**LGB, boosting_type="rf", subsample=0.7, subsample_freq=1),
    LGBMClassifier(**LGB, boosting_type="dart", sigmoid=0.6, zero_as_missing=True),
    XGBClassifier(**XGB),
    XGBClassifier(**XGB, booster="dart", rate_drop=0.3),
    XGBClassifier(**XGB, num_parallel_tree=2, subsample=0.7, missing=-3),
]
REGRESSORS = [
    tree.ExtraTreeRegressor(max_depth=6),
    ensemble.RandomForestRegressor(8),
    ensemble.GradientBoostingRegressor(n_estimators=15, loss="huber"),
    *(ensemble.HistGradientBoostingRegressor(loss, **HIST) for loss in ("squared_error", "poisson", "gamma")),
    *(LGBMRegressor(**LGB, objective=name) for name in ("l2", "l1", "poisson", "tweedie")),
    LGBMRegressor(**LGB, reg_sqrt=True),
    *(XGBRegressor(**XGB, objective=name) for name in ("reg:squarederror", "count:poisson", "reg:gamma")),
    TransformedTargetRegressor(LGBMRegressor(**LGB), func=np.log, inverse_func=np.exp),
]


def name(model):
    return type(model).__name__


def takes_gaps(model):
    return not name(model).startswith("GradientBoosting")


def assert_read(model, fitted, others, target_class=None, target=None, **options):
    """The trees give the model's own outputs on other rows, and on values at and beside every cut."""
    target = AtLeast(0.0) if target is None else target
    dce = DCE(model, target, target_class=target_class, max_iter=1, random_state=0, **options).fit(fitted)
    assert dce.gradient_source_ == "trees"
    question = pickle.loads(pickle.dumps(dce))._map.question
    table, forest, rng = (
        question.schema.read(as_frame(others)),
        question.source.forest,
        np.random.default_rng(0),
    )
    index = np.arange(len(table))
    trees, beside = question.evaluator(table).for_rows(index).trees, table.matrix.copy()
    for j in np.flatnonzero(question.schema.mask("number")):
        if len(cuts := forest.edges[forest.first[j] + 1 : forest.first[j + 1] - 1]):
            cuts = rng.choice(cuts, len(table))
            below = cuts - rng.integers(2, size=len(cuts)) * (1e-11 * (1 + abs(cuts)))
            beside[j] = np.where(
                np.isnan(beside[j])
                | np.isin(cuts.astype(np.float32), [0, -3])
                | (abs(cuts) < 1e-30)
                | (abs(cuts) > 1e30),
                beside[j],
                below,
            )
    for matrix in (table.matrix, table.held(np.nan_to_num(beside)) + 0 * beside):
        expected = question.response(table.write(matrix))
        assert expected.std() > 0
        np.testing.assert_allclose(trees.outputs(matrix, index), expected, rtol=2e-6, atol=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("model", CLASSIFIERS, ids=name)
def test_classifiers(model, classes):
    rows = GAPS if takes_gaps(model) else X
    model = clone(model).fit(rows, LABELS[classes])
    assert_read(model, X[:200], rows[200:], classes - 1)
    assert_read(model, rows[:200], rows[200:], 0, Rate(at_least=0.0))


@pytest.mark.parametrize("model", REGRESSORS, ids=name)
def test_regressors(model):
    rows = GAPS if takes_gaps(model) else X
    assert_read(clone(model).fit(rows, LABELS[0]), rows[:200], rows[200:])


@pytest.mark.parametrize("model", CLASSIFIERS[3:6] + CLASSIFIERS[8:9], ids=name)
def test_a_model_that_never_saw_a_gap_takes_its_own_way_at_one(model):
    assert_read(clone(model).fit(X, LABELS[2]), X[:200].astype(np.float32), GAPS if takes_gaps(model) else X)


def test_scores_and_other_objectives():
    assert_read(clone(CLASSIFIERS[3]).fit(X, LABELS[3]), X[:200], X, 1, response_method="decision_function")
    assert_read(ensemble.GradientBoostingClassifier(loss="exponential").fit(X, LABELS[2]), X[:200], X)
    assert_read(LGBMClassifier(**LGB, objective="multiclassova").fit(X, LABELS[3]), X[:200], X, 1)
    assert_read(ensemble.RandomForestRegressor(5).fit(X, np.c_[SCORE, -SCORE]), X[:200], X, 1)


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_native_boosters_and_early_stopping(classes):
    y, chosen = LABELS[classes], 1 if classes else None
    options = {"num_class": 3} if classes == 3 else {}
    light = lightgbm.train(
        {"objective": {0: "l2", 2: "binary", 3: "multiclass"}[classes], "verbose": -1, "eta": 0.7} | options,
        lightgbm.Dataset(GAPS[:600], y[:600]),
        valid_sets=[lightgbm.Dataset(GAPS[600:], y[600:])],
        callbacks=[lightgbm.early_stopping(5, verbose=False)],
        keep_training_booster=True,
    )
    assert light.best_iteration < light.current_iteration()
    kind = XGBClassifier if classes else XGBRegressor
    stopped = kind(early_stopping_rounds=5, learning_rate=0.7, n_jobs=1)
    stopped.fit(GAPS[:600], y[:600], eval_set=[(GAPS[600:], y[600:])], verbose=False)
    for model in (lightgbm.Booster(model_str=light.model_to_string()), stopped, stopped.get_booster()):
        assert_read(model, GAPS[:200], GAPS[200:], chosen)
    assert DCE(light, AtLeast(0.0), target_class=chosen).fit(GAPS).gradient_source_ == "trees"
    if classes == 2:
        raw = xgboost.train({"objective": "binary:logitraw"}, xgboost.DMatrix(X, y), 10)
        assert_read(raw, X[:200], X[200:])


@pytest.fixture
def catboost():
    return pytest.importorskip("catboost")


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("options", [{}, {"grow_policy": "Lossguide", "nan_mode": "Max"}], ids=str)
def test_catboost_classifiers(catboost, options, classes):
    test_classifiers(catboost.CatBoostClassifier(**CAT, **options), classes)


@pytest.mark.parametrize("loss_function", ["RMSE", "Poisson"])
def test_catboost_regressors(catboost, loss_function):
    test_regressors(catboost.CatBoostRegressor(**CAT, loss_function=loss_function))


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_catboost_early_stopping(catboost, classes):
    model_class = catboost.CatBoostClassifier if classes else catboost.CatBoostRegressor
    model, y = model_class(**CAT | {"iterations": 60}, learning_rate=1), LABELS[classes]
    model.fit(GAPS[:600], y[:600], eval_set=(GAPS[600:], y[600:]), early_stopping_rounds=5)
    assert_read(model, GAPS[:200], GAPS[200:], 1 if classes else None)


@pytest.fixture(scope="module")
def shops():
    """Some levels are missing, and some are not among the first 150 rows."""
    rng = np.random.default_rng(1)
    shop, size = np.minimum(rng.zipf(1.2, 900), 45), rng.choice(np.array(["s", "m", "l", None]), 900)
    frame = pd.DataFrame(GAPS[:, :2], columns=["a", "b"]).assign(
        count=X[:, 2].astype(int), price=X[:, 3], shop=[f"shop {k}" for k in shop], size=size
    )
    return frame, 1 * (SCORE + 2 * np.sin(shop) + (size == "m") > 1)


@pytest.mark.parametrize(
    "model",
    [
        ensemble.HistGradientBoostingClassifier(**HIST, min_samples_leaf=3),
        LGBMClassifier(**LGB, min_data_per_group=3, min_child_samples=3, cat_smooth=1),
        XGBClassifier(**XGB, enable_categorical=True),
    ],
    ids=name,
)
def test_native_categories(shops, model):
    frame, y = shops[0].astype({"shop": "category", "size": "category"}), shops[1]
    assert_read(clone(model).fit(frame, y), frame[:150], frame[150:])


@pytest.mark.parametrize(
    ("numbers", "levels"),
    [
        (preprocessing.StandardScaler(), preprocessing.OneHotEncoder(handle_unknown="ignore")),
        (preprocessing.MinMaxScaler(clip=True), preprocessing.OrdinalEncoder(encoded_missing_value=-1)),
        (preprocessing.QuantileTransformer(n_quantiles=50), preprocessing.TargetEncoder()),
        (preprocessing.KBinsDiscretizer(6, quantile_method="inverted_cdf"), preprocessing.OneHotEncoder()),
        (preprocessing.PowerTransformer(), preprocessing.OneHotEncoder(min_frequency=9, drop="first")),
        (preprocessing.FunctionTransformer(np.negative), "drop"),
        ("passthrough", preprocessing.OneHotEncoder()),
    ],
    ids=name,
)
@pytest.mark.parametrize("model", [CLASSIFIERS[1], CLASSIFIERS[5], CLASSIFIERS[8]], ids=name)
@pytest.mark.filterwarnings("ignore:X does not have valid feature names|Bins whose width")
def test_steps_that_act_column_by_column(shops, numbers, levels, model):
    columns = make_column_transformer(
        (
            make_pipeline(SimpleImputer(add_indicator=name(numbers) == "StandardScaler"), numbers),
            [0, 1, 2, 3],
        ),
        (levels, [4, 5]),
    )
    frame, y = shops
    assert_read(clone(make_pipeline(columns, model)).fit(frame, y), frame[:150], frame[150:])


def test_a_value_halfway_between_two_that_the_model_saw():
    """After scaling, it is within rounding of the threshold, on either side."""
    even, y = 2.0 * np.arange(200)[:, None] + 100, np.random.default_rng(0).normal(size=200)
    model = make_pipeline(
        preprocessing.StandardScaler(), ensemble.HistGradientBoostingRegressor(min_samples_leaf=1)
    )
    assert_read(model.fit(even, y), np.vstack([even, even + 1]), even + 1)


def test_polars_dummies_and_a_column_that_passes_through(shops):
    frame, y = shops
    dummies = pd.get_dummies(frame.drop(columns="shop"))
    assert_read(clone(CLASSIFIERS[4]).fit(dummies, y), dummies[:300], dummies[300:])
    polars = pl.from_pandas(dummies)
    assert_read(clone(CLASSIFIERS[4]).fit(polars, y), polars[:300], polars[300:])
    dated = frame[["a", "price"]].assign(day=pd.Timestamp("2020") + pd.to_timedelta(7 * y + X[:, 2], "D"))
    days = preprocessing.FunctionTransformer(lambda rows: rows.day.dt.day.to_frame())
    model = make_pipeline(make_column_transformer((days, ["day"]), remainder="passthrough"), CLASSIFIERS[4])
    dce = DCE(clone(model).fit(dated, y), Mean(at_least=0.55), random_state=0).fit(dated)
    assert dce.gradient_source_ == "trees" and dce.certificate_.reached


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("method", ["sigmoid", "isotonic"])
@pytest.mark.parametrize("model", [CLASSIFIERS[1], CLASSIFIERS[4]], ids=name)
def test_calibrated_models(model, method, classes):
    calibrated = CalibratedClassifierCV(
        make_pipeline(preprocessing.RobustScaler(), model), method=method, cv=2
    )
    assert_read(calibrated.fit(X, LABELS[classes]), X[:200], X[200:], 1)
    dce = DCE(calibrated, Rate(at_least=0.8), target_class=1, random_state=0)
    assert np.mean(calibrated.predict(dce.fit_transform(X[:100])) == 1) == 0.8


def test_thresholds_and_searches():
    model = GridSearchCV(FixedThresholdClassifier(CLASSIFIERS[4], threshold=0.7), {}, cv=2).fit(X, LABELS[2])
    dce = DCE(model, Rate(at_least=0.9), random_state=0)
    assert model.predict(dce.fit_transform(X[:200])).mean() == 0.9 and dce.gradient_source_ == "trees"


class Contrary(ensemble.RandomForestClassifier):
    def predict_proba(self, X):
        return super().predict_proba(-X)


@pytest.mark.parametrize(
    "model",
    [
        make_pipeline(PCA(), CLASSIFIERS[4]),
        make_pipeline(preprocessing.Normalizer(), CLASSIFIERS[4]),
        ensemble.GradientBoostingClassifier(n_estimators=5, init=LogisticRegression()),
        LGBMClassifier(**LGB, linear_tree=True),
        Contrary(5),
    ],
    ids=name,
)
def test_what_the_trees_do_not_tell_is_probed(model):
    model = clone(model).fit(X, LABELS[2])
    dce = DCE(model, Rate(at_least=0.8), random_state=0).fit(X[:60])
    assert dce.gradient_source_ == "finite_difference" and dce.certificate_.reached
