"""Assemble a twin: find each step's family, and join the steps as Pipelines and ColumnTransformers do.

Families are found by exact type, because a subclass may override anything.
"""

from collections.abc import Callable, Sequence
from typing import Any

from jax import Array
from jax.tree_util import Partial
from sklearn import preprocessing, svm
from sklearn.base import is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.pipeline import Pipeline

from ..._transport import arrays
from ..introspection import INSPECTION_ERRORS, Branch, branches, is_identity, unwrap
from . import encoders, imputer, kernel, linear, network, numeric
from .levels import as_numbers
from .stage import (
    Column,
    NoTwinError,
    SideBySide,
    Stage,
    by_position,
    chain,
    indices,
    select,
    take,
)

_MODELS: dict[type, Callable[[Any, str], Stage]] = {
    **dict.fromkeys(linear.LINEAR_MODELS, linear.linear),
    **dict.fromkeys([MLPClassifier, MLPRegressor], network.network),
    **dict.fromkeys([svm.SVC, svm.NuSVC, svm.SVR, svm.NuSVR], kernel.support_vector_machine),
    KernelRidge: kernel.kernel_ridge,
}
_NUMBER_TRANSFORMERS: dict[type, Callable[[Any], Stage]] = {
    preprocessing.MaxAbsScaler: numeric.max_abs_scaler,
    preprocessing.MinMaxScaler: numeric.min_max_scaler,
    preprocessing.PolynomialFeatures: numeric.polynomial_features,
    preprocessing.RobustScaler: numeric.robust_scaler,
    preprocessing.StandardScaler: numeric.standard_scaler,
    PCA: numeric.pca,
}
_LEVEL_TRANSFORMERS: dict[type, Callable[[Any, Sequence[Column]], Stage]] = {
    preprocessing.OneHotEncoder: encoders.one_hot_encoder,
    preprocessing.OrdinalEncoder: encoders.ordinal_encoder,
    SimpleImputer: imputer.simple_imputer,
}


def build_twin(
    estimator: Any, columns: Sequence[Column], method: str, class_index: int | None, *, lead: bool = False
) -> Partial | None:
    """A JAX function equal to one of a fitted model's responses, or ``None`` if there is none.

    Parameters
    ----------
    estimator
        Any object. It is only read.
    columns
        What each column of the twin's input matrix holds.
    method
        ``"predict_proba"``, ``"decision_function"``, or a regressor's ``"predict"``.
    class_index
        The column to take from a response that has several.
    lead
        Take that column less the largest of the others.

    Returns
    -------
    A function from a float64 matrix (n_rows, n_columns) to (n_rows,), to be called with 64-bit JAX.
    """
    try:
        response = _response(estimator, columns, method)
    except INSPECTION_ERRORS:
        return None
    index = 0 if len(response.columns) == 1 else class_index
    if index is None or not 0 <= index < len(response.columns):
        return None
    return Partial(chain, (*response.functions, Partial(_lead if lead else take, indices(index))))


def _lead(index: Array, scores: Array) -> Array:
    return arrays.lead(scores, index)


def _response(model: Any, columns: Sequence[Column], method: str) -> Stage:
    """The stage from ``columns`` to all the columns of the model's response."""
    model = unwrap(model)
    if type(model) is Pipeline:
        features = _in_sequence(model.steps[:-1], columns)
        return _after(features.functions, _response(model.steps[-1][1], features.columns, method))
    if type(model) not in _MODELS or not hasattr(model, method):
        raise NoTwinError(f"No twin for {type(model).__name__}.{method}.")
    if method not in (("predict_proba", "decision_function") if is_classifier(model) else ("predict",)):
        raise NoTwinError(f"{method} is not a continuous response.")
    _check_input(model, columns)
    return _after(as_numbers(columns), _MODELS[type(model)](model, method))


def _transform(step: Any, columns: Sequence[Column]) -> Stage:
    """The stage from ``columns`` to a transformer's output."""
    step = unwrap(step)
    kind = type(step)
    if is_identity(step):
        return Stage((), columns)
    if kind is Pipeline:
        return _in_sequence(step.steps, columns)
    if kind is ColumnTransformer:
        return _side_by_side(step, columns)
    if kind not in _LEVEL_TRANSFORMERS and kind not in _NUMBER_TRANSFORMERS:
        raise NoTwinError(f"No twin for {kind.__name__}.")
    _check_input(step, columns)
    if kind in _LEVEL_TRANSFORMERS:
        return _LEVEL_TRANSFORMERS[kind](step, columns)
    return _after(as_numbers(columns), _NUMBER_TRANSFORMERS[kind](step))


def _check_input(step: Any, columns: Sequence[Column]) -> None:
    if len(columns) != step.n_features_in_:
        raise NoTwinError(f"{type(step).__name__} was fitted on other columns.")
    if not all(column.readable for column in columns):
        raise NoTwinError(f"{type(step).__name__} reads a column that the matrix does not hold.")


def _after(functions: tuple[Partial, ...], stage: Stage) -> Stage:
    return Stage((*functions, *stage.functions), stage.columns)


def _in_sequence(steps: Sequence[tuple[str, Any]], columns: Sequence[Column]) -> Stage:
    stage = Stage((), columns)
    for _, step in steps:
        stage = _after(stage.functions, _transform(step, stage.columns))
    return stage


def _side_by_side(transformer: ColumnTransformer, columns: Sequence[Column]) -> Stage:
    weights = transformer.transformer_weights or {}
    parts = branches(transformer, [column.name for column in columns])
    stages = [_branch(part, weights.get(part.name), columns) for part in parts]
    function = Partial(_concatenate, tuple(stage.functions for stage in stages))
    return Stage((function,), by_position(column for stage in stages for column in stage.columns))


def _branch(part: Branch, weight: float | None, columns: Sequence[Column]) -> Stage:
    stage = _transform(part.transformer, [columns[position] for position in part.positions])
    stage = _after(select(part.positions, len(columns)), stage)
    if weight is None:
        return stage
    functions = (*stage.functions, *as_numbers(stage.columns), numeric.rescale(weight))
    return Stage(functions, [column._replace(levels=None) for column in stage.columns])


def _concatenate(parts: tuple[tuple[Partial, ...], ...], x: Array) -> SideBySide:
    return SideBySide(tuple(chain(functions, x) for functions in parts))
