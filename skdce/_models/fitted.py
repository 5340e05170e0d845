"""Use a fitted model as it is, and fit a copy of one that is not."""

import copy
from typing import Any

from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, get_tags
from sklearn.utils.validation import check_is_fitted

from .._support.settings import callers_settings


def tags_of(model: Any) -> Tags | None:
    """None for a model that does not inherit scikit-learn's tags."""
    try:
        return get_tags(model) if hasattr(model, "__sklearn_tags__") else None
    except (AttributeError, TypeError):
        return None


def is_fitted(model: Any) -> bool:
    """Callables, and models that scikit-learn could not clone, count as fitted."""
    if not (hasattr(model, "fit") and hasattr(model, "get_params")) or isinstance(model, type):
        return True
    if callable(getattr(model, "is_fitted", None)):  # CatBoost
        return bool(model.is_fitted())
    if tags_of(model) is None:  # it need not follow the convention of trailing underscores either
        learned = vars(model).keys() - model.get_params().keys()
        return any(vars(model)[name] is not None and vars(model)[name] is not False for name in learned)
    try:
        check_is_fitted(model)
    except NotFittedError:
        return False
    return True


def unfitted_copy(model: Any) -> Any:
    """Of a model that is not fitted."""
    try:
        return clone(model)
    except RuntimeError:  # its constructor copies a parameter, as CatBoost's does a list
        return copy.deepcopy(model)


def fitted_model(model: Any, X: Any, y: Any) -> Any:
    if isinstance(model, type):
        raise TypeError(f"`estimator` must be an instance, such as {model.__name__}(), not the class.")
    if is_fitted(model):
        return model
    if y is None:
        raise ValueError(
            "`estimator` is not fitted, so fit requires y to be passed, but the target y is None. Fit the "
            "model first, or pass y. In a parameter grid, wrap a fitted model in FrozenEstimator."
        )
    fresh = unfitted_copy(model)
    with callers_settings():
        fresh.fit(X, y)
    return fresh
