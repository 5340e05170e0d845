"""Linear models and generalised linear models."""

from typing import Any

import numpy as np
from jax.tree_util import Partial
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.svm import LinearSVC, LinearSVR

from . import links
from .stage import Stage, affine, floats, number_columns

_NAMES = (
    "ARDRegression", "BayesianRidge", "ElasticNet", "ElasticNetCV", "GammaRegressor", "HuberRegressor",
    "Lars", "LarsCV", "Lasso", "LassoCV", "LassoLars", "LassoLarsCV", "LassoLarsIC", "LinearRegression",
    "LogisticRegression", "LogisticRegressionCV", "MultiTaskElasticNet", "MultiTaskElasticNetCV",
    "MultiTaskLasso", "MultiTaskLassoCV", "OrthogonalMatchingPursuit", "OrthogonalMatchingPursuitCV",
    "Perceptron", "PoissonRegressor", "QuantileRegressor", "Ridge", "RidgeCV", "RidgeClassifier",
    "RidgeClassifierCV", "SGDClassifier", "SGDRegressor", "TheilSenRegressor", "TweedieRegressor",
)  # fmt: skip

LINEAR_MODELS = (
    *(getattr(linear_model, name) for name in _NAMES),
    LinearDiscriminantAnalysis,
    LinearSVC,
    LinearSVR,
)


def linear(model: Any, method: str) -> Stage:
    """The response of a model with ``coef_`` and ``intercept_``."""
    weights = np.atleast_2d(floats(model.coef_)).T
    scores, n_scores = affine(weights, model.intercept_), weights.shape[1]
    if method != "predict_proba":
        link = links.exp if _has_log_link(model) else links.identity
        return Stage((scores, Partial(link)), number_columns(n_scores))
    link_functions = _binary_link(model) if n_scores == 1 else (_multiclass_link(model),)
    return Stage((scores, *map(Partial, link_functions)), number_columns(len(model.classes_)))


def _has_log_link(model: Any) -> bool:
    if isinstance(model, linear_model.TweedieRegressor):
        return model.link == "log" or (model.link == "auto" and model.power > 0)
    return isinstance(model, linear_model.PoissonRegressor | linear_model.GammaRegressor)


def _binary_link(model: Any) -> tuple[Any, Any]:
    if getattr(model, "loss", None) == "modified_huber":
        return links.both_classes, links.modified_huber
    return links.both_classes, links.logistic


def _multiclass_link(model: Any) -> Any:
    if isinstance(model, linear_model.SGDClassifier):
        return links.modified_huber if model.loss == "modified_huber" else links.one_versus_rest
    return links.softmax
