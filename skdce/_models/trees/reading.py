"""Find the trees inside a model, with the steps before and after them.

Models are found by exact type, because a subclass may override anything.
"""

import copy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import Pipeline

from ..adapters import Booster
from ..introspection import unwrap
from .ensemble import Ensemble, Link, UnreadableError, answering
from .from_catboost import catboost
from .from_lightgbm import lightgbm
from .from_sklearn import READERS
from .from_xgboost import xgboost


def read_trees(model: Any, method: str | None) -> Ensemble:
    """The ensemble whose link gives the answer of the model's method."""
    kind = type(model := unwrap(model))
    if kind is Pipeline:
        ensemble = read_trees(model[-1], method)
        return ensemble.after(model[:-1].transform) if len(model) > 1 else ensemble
    if kind in (FixedThresholdClassifier, TunedThresholdClassifierCV) and method != "predict":
        return read_trees(getattr(model, "estimator_", model.estimator), method)
    if kind is CalibratedClassifierCV and method == "predict_proba":
        return Ensemble.together([_calibrated(fold) for fold in model.calibrated_classifiers_], _mean)
    if kind is TransformedTargetRegressor:
        return read_trees(model.regressor_, method).then(partial(_transformed_back, model.transformer_))
    if method is None or (method == "predict" and hasattr(model, "classes_") and len(model.classes_)):
        raise UnreadableError("The answer is no sum of leaves.")
    return answering(_family(model), method)


def _family(model: Any) -> Ensemble:
    if type(model) in READERS:
        return READERS[type(model)](model)
    native = model.booster if isinstance(model, Booster) else model
    library, name = type(native).__module__.partition(".")[0], type(native).__name__
    if library == "lightgbm":
        return lightgbm(native if name == "Booster" else native.booster_)
    if library == "xgboost" and name == "Booster":
        return xgboost(native)
    if library == "xgboost":  # unlike a Booster, it stops at its best round
        return xgboost(native.get_booster(), getattr(native, "best_iteration", -1) + 1, native.missing)
    if library == "catboost":
        return catboost(native)
    raise UnreadableError(f"{name} is no known ensemble of trees.")


class _Probabilities(ClassifierMixin, BaseEstimator):
    """Answers for raw scores as a model does for rows, so that its calibrator can be called on them."""

    links: dict[str, Link]  # by method

    def predict_proba(self, scores: np.ndarray) -> np.ndarray:
        return self.links["predict_proba"](scores)


class _Scores(_Probabilities):
    def decision_function(self, scores: np.ndarray) -> np.ndarray:
        return self.links["decision_function"](scores)


def _calibrated(fold: Any) -> Ensemble:
    """The calibrator is offered the same methods as by its model, and chooses among them itself."""
    model, calibrator = fold.estimator, copy.copy(fold)
    methods = [name for name in ("decision_function", "predict_proba") if hasattr(model, name)]
    ensembles = {name: read_trees(model, name) for name in methods}
    calibrator.estimator = _Scores() if "decision_function" in methods else _Probabilities()
    calibrator.estimator.classes_ = model.classes_
    calibrator.estimator.links = {name: ensemble.link for name, ensemble in ensembles.items()}
    return replace(ensembles[methods[0]], link=calibrator.predict_proba)


def _mean(answers: list[np.ndarray]) -> np.ndarray:
    return sum(answers[1:], answers[0]) / len(answers)


def _transformed_back(transformer: Any, answer: np.ndarray) -> np.ndarray:
    return np.reshape(transformer.inverse_transform(answer.reshape(len(answer), -1)), answer.shape)
