import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils import estimator_checks as checks

from skdce import DistributionalCounterfactual as DCE
from skdce import scorers
from skdce.targets import Mean, Rate, Shift

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TWIN = DCE(Ridge(), Shift(0.5), max_iter=4)
OPAQUE = DCE(DecisionTreeRegressor(max_depth=3, random_state=0), Shift(0.5), max_iter=4)


@checks.parametrize_with_checks([TWIN, OPAQUE])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (does not have valid|has) feature names")
@pytest.mark.parametrize("estimator", [TWIN, OPAQUE], ids=["twin", "opaque"])
@pytest.mark.parametrize(
    "check",
    [
        checks.check_dataframe_column_names_consistency,
        checks.check_transformer_get_feature_names_out,
        checks.check_transformer_get_feature_names_out_pandas,
        checks.check_get_feature_names_out_error,
        checks.check_set_output_transform,
        checks.check_set_output_transform_pandas,
        checks.check_global_output_transform_pandas,
        checks.check_set_output_transform_polars,
        checks.check_global_set_output_transform_polars,
    ],
)
def test_the_checks_that_it_leaves_out(estimator, check):
    check(type(estimator).__name__, estimator)


def test_set_output_keeps_dtypes_and_survives_clone(loans):
    dce = DCE(lambda rows: rows.age, Mean(at_least=50), random_state=0)
    assert dce.set_output(transform="pandas").fit_transform(loans[0]).dtypes.equals(loans[0].dtypes)
    assert isinstance(clone(dce.set_output(transform="polars")).fit_transform(loans[0]), pl.DataFrame)


def test_last_and_middle_step_of_a_pipeline(gaussian, logistic):
    X, y = gaussian
    model, rule = logistic[-1], Rate(at_least=0.9)
    last = make_pipeline(StandardScaler(), DCE(model, rule, random_state=0))
    assert model.predict(last.fit_transform(X)).mean() == 0.9
    assert scorers.effect(last, X) == 1 and 0 < last.score(X) < 1
    middle = make_pipeline(StandardScaler(), DCE(model, rule, random_state=0), FrozenEstimator(model))
    assert clone(middle).fit(X, y).predict(X).mean() == 0.9


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_grid_search_needs_no_y_and_no_wrapper(gaussian, logistic, n_jobs):
    weights = logistic[-1].coef_.copy()
    grid = {"U_x": [0.01, 5], "U_y": [0.01, 0.1], "alpha": [0.05]}
    search = GridSearchCV(DCE(logistic, 0.8, random_state=0), grid, cv=2, n_jobs=n_jobs, error_score="raise")
    search.fit(gaussian[0])
    assert search.best_params_ == {"U_x": 5, "U_y": 0.01, "alpha": 0.05}
    assert search.best_estimator_.estimator_ is logistic and (logistic[-1].coef_ == weights).all()
    assert search.transform(gaussian[0][:3]).shape == (3, 4)


def test_searching_the_models_parameters(gaussian, logistic):
    grid = {"estimator__logisticregression__alpha": [100.0, 1.0]}
    with pytest.raises(ValueError, match="already fitted"):
        GridSearchCV(DCE(logistic, 0.8), grid, cv=2).fit(*gaussian)
    unfitted = clone(logistic)
    search = GridSearchCV(DCE(unfitted, 0.8, random_state=0), grid, cv=2).fit(*gaussian)
    assert len(set(search.cv_results_["mean_test_score"])) == 2
    assert not hasattr(unfitted[-1], "coef_")


def test_other_searches_and_scorers(gaussian, logistic):
    X, dce = gaussian[0], DCE(logistic, 0.8, U_y=0.05, random_state=0)
    options = {"target": [Mean(at_least=0.7), Rate(at_least=0.8)]}
    search = RandomizedSearchCV(dce, options, n_iter=2, cv=2, scoring=scorers.all_scores, refit="score").fit(
        X
    )
    assert (search.cv_results_["mean_test_closeness"] < 0).all()
    scoring = {name: getattr(scorers, name) for name in ("effect", "closeness", "certification")}
    results = cross_validate(dce.set_params(U_y=None), X, scoring=scoring, cv=2)
    assert (results["test_effect"] > 0.99).all() and (results["test_certification"] == 0).all()


def test_score_ranks_certified_first_then_effect_and_closeness(gaussian, logistic):
    X = gaussian[0][:600]

    def score(**options):
        return DCE(logistic, 0.8, random_state=0, **options).fit(X).score(X)

    assert score(U_y=0.01) > score(U_y=0.1) > score(U_y=100) > 1
    assert score(U_y=100) == score(U_y=1e6)
    assert score(U_y=100) > score(U_x=1e-3, U_y=0.01) > 0
    assert score() > score(costs={0: 100, 1: 100})


def test_data_frames_with_whole_number_names():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=[1, 0])
    Z = DCE(lambda rows: rows.sum(axis=1), 1.0, immutable=[0], bounds=None, random_state=0).fit_transform(X)
    assert Z[0].equals(X[0]) and not Z[1].equals(X[1])


@pytest.mark.parametrize(
    "options",
    [
        {"U_x": 0},
        {"U_y": "small"},
        {"alpha": 1},
        {"tol": -1},
        {"scale": "minmax"},
        {"row_weight": 2},
        {"trim": 0.5},
        {"confidence": "exact"},
        {"surrogate": "tree"},
        {"max_iter": 0},
        {"n_projections": 1.5},
        {"max_changes": 0},
        {"valid": 3},
        {"n_jobs": 0},
        {"random_state": "x"},
        {"response_method": "transform"},
    ],
    ids=str,
)
def test_bad_parameters_are_named(gaussian, options):
    with pytest.raises(ValueError, match=f"`{next(iter(options))}` must be"):
        DCE(LogisticRegression(), 0.5, **options).fit(*gaussian)


def test_a_pipeline_scores_with_metadata_routing_on(gaussian, logistic):
    pipeline = make_pipeline(StandardScaler(), DCE(logistic[-1], 0.8, random_state=0))
    expected = pipeline.fit(gaussian[0][:100]).score(gaussian[0][100:200])
    with config_context(enable_metadata_routing=True):
        assert pipeline.fit(gaussian[0][:100]).score(gaussian[0][100:200]) == expected
