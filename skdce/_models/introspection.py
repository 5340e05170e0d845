"""What a fitted model's public attributes say about how it reads its input columns."""

from collections.abc import Hashable, Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.ensemble import StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor
from sklearn.feature_selection import SelectorMixin
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, TargetEncoder

from .._table.inference import ModelInputs
from .adapters import Booster, adapted

#: What reading a model raises when it is unfitted, or was fitted on other columns.
INSPECTION_ERRORS = (AttributeError, LookupError, TypeError, ValueError)

_COMMITTEES = (StackingClassifier, StackingRegressor, VotingClassifier, VotingRegressor)


class Branch(NamedTuple):
    """One part of a fitted ColumnTransformer."""

    name: str
    transformer: Any
    positions: list[int]


def unwrap(estimator: Any) -> Any:
    """The model inside any number of FrozenEstimators and fitted scikit-learn searches.

    Subclasses of either are left alone, since they may answer differently from the model they hold.
    """
    kind = type(estimator)
    if kind is FrozenEstimator:
        return unwrap(estimator.estimator)
    # The halving searches cannot be imported without switching on an experimental flag.
    if kind.__module__.startswith("sklearn.model_selection.") and hasattr(estimator, "best_estimator_"):
        return unwrap(estimator.best_estimator_)
    return estimator


def is_identity(step: Any) -> bool:
    """Whether a step hands on its input with the same values and names."""
    if type(step) is FunctionTransformer:
        return step.func is None and not callable(step.feature_names_out)
    return step is None or (isinstance(step, str) and step == "passthrough")


def branches(transformer: ColumnTransformer, names: Sequence[Hashable]) -> list[Branch]:
    """The parts that contribute output, in order, each with the positions in ``names`` that it reads.

    As in ``ColumnTransformer.transform``, columns are found by name where both the fit and ``names``
    have strings, and by position otherwise.
    """
    fitted = list(getattr(transformer, "feature_names_in_", ()))
    by_name = bool(fitted) and all(isinstance(name, str) for name in names)
    if not by_name and len(names) != transformer.n_features_in_:
        raise ValueError(f"Expected {transformer.n_features_in_} columns, got {len(names)}.")
    given = {name: position for position, name in enumerate(names)}
    found = []
    for name, step, selector in transformer.transformers_:
        output = transformer.output_indices_[name]
        if output.stop > output.start:
            positions = _selected(selector, fitted, transformer.n_features_in_)
            found.append(Branch(name, step, [given[fitted[p]] for p in positions] if by_name else positions))
    return found


def _selected(selector: Any, names: list[str], n_columns: int) -> list[int]:
    """The positions that a selector picks. Fitting has already replaced a callable one by its result."""
    position = {name: index for index, name in enumerate(names)}
    if isinstance(selector, slice):
        # A slice of names includes its end.
        start = position[selector.start] if isinstance(selector.start, str) else selector.start
        stop = position[selector.stop] + 1 if isinstance(selector.stop, str) else selector.stop
        return list(range(n_columns)[start : stop : selector.step])
    keys: list[Any] = [selector] if np.isscalar(selector) else list(selector)
    if isinstance(keys[0], str):
        return [position[key] for key in keys]
    return np.arange(n_columns)[keys].tolist()


class _Source(NamedTuple):
    """A column inside a model, and the input column whose values it holds unchanged, if there is one."""

    name: Hashable
    origin: int | None


def model_inputs(estimator: Any, names: Sequence[Hashable]) -> ModelInputs:
    """Which of the columns with these names a fitted model treats as categories, and its missing markers."""
    found = _Found(set(), {})
    try:
        _trace(adapted(estimator)[0], [_Source(name, position) for position, name in enumerate(names)], found)
    except INSPECTION_ERRORS:
        return ModelInputs(set(), {})
    return ModelInputs(
        {origin for origin in found.encoded if origin is not None},
        {origin: marker for origin, marker in found.markers.items() if origin is not None},
    )


class _Found(NamedTuple):
    """By origin."""

    encoded: set[int | None]
    markers: dict[int | None, Any]


def _trace(step: Any, sources: list[_Source], found: _Found) -> list[_Source]:
    """Add to ``found`` how ``step`` reads its sources; return its output, empty if unknown."""
    step = unwrap(step)
    if is_identity(step) or not sources:
        return sources
    if isinstance(step, Pipeline):
        for _, inner in step.steps:
            sources = _trace(inner, sources, found)
        return sources
    if isinstance(step, ColumnTransformer):
        origins = list(_trace_branches(step, sources, found))
    else:
        for member in _members(step):
            _trace(member, sources, found)
        found.encoded.update(sources[position].origin for position in _read_as_categories(step))
        if (marker := _missing_marker(step)) is not None:
            found.markers.update(dict.fromkeys((source.origin for source in sources), marker))
        origins = _kept_origins(step, sources)
    return [_Source(position, origin) for position, origin in enumerate(origins)]


def _trace_branches(
    transformer: ColumnTransformer, sources: list[_Source], found: _Found
) -> Iterator[int | None]:
    """The origin of each of a ColumnTransformer's output columns."""
    for branch in branches(transformer, [source.name for source in sources]):
        outputs = _trace(branch.transformer, [sources[position] for position in branch.positions], found)
        span = transformer.output_indices_[branch.name]
        yield from [output.origin for output in outputs] or [None] * (span.stop - span.start)


def _kept_origins(step: Any, sources: list[_Source]) -> list[int | None]:
    """The origins of the output of an imputer or a feature selector; empty for any other step."""
    if not (hasattr(step, "indicator_") or isinstance(step, SelectorMixin)):
        return []
    names = getattr(step, "feature_names_in_", [f"x{position}" for position in range(len(sources))])
    origin = {name: source.origin for name, source in zip(names, sources)}
    return [origin.get(name) for name in step.get_feature_names_out(names)]


def _members(step: Any) -> list[Any]:
    """The fitted models to which a wrapper hands its whole input."""
    if isinstance(step, CalibratedClassifierCV):
        return [calibrated.estimator for calibrated in step.calibrated_classifiers_]
    if isinstance(step, _COMMITTEES):
        return step.estimators_
    if isinstance(step, FeatureUnion):
        return [member for _, member in step.transformer_list]
    if isinstance(step, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return [getattr(step, "estimator_", step.estimator)]
    if isinstance(step, TransformedTargetRegressor):
        return [step.regressor_]
    return [step.best_estimator_] if hasattr(step, "best_estimator_") else []


def _read_as_categories(step: Any) -> Sequence[int]:
    """The positions, in its own input, that an encoder or a boosted model reads as categories."""
    if isinstance(step, OneHotEncoder | OrdinalEncoder | TargetEncoder):
        return range(len(step.categories_))
    if getattr(step, "is_categorical_", None) is not None:  # HistGradientBoosting
        return np.flatnonzero(step.is_categorical_).tolist()
    if hasattr(step, "get_cat_feature_indices"):  # CatBoost
        return step.get_cat_feature_indices() if step.is_fitted() else []
    booster = _native_booster(step)
    if hasattr(booster, "feature_types"):  # XGBoost
        return [index for index, kind in enumerate(booster.feature_types or ()) if kind == "c"]
    if hasattr(booster, "dump_model"):  # LightGBM lists the values of its categorical features
        header = booster.dump_model(num_iteration=1)
        infos = header["feature_infos"]
        return [
            index for index, name in enumerate(header["feature_names"]) if infos.get(name, {}).get("values")
        ]
    return []


def _native_booster(step: Any) -> Any:
    if isinstance(step, Booster):
        return step.booster
    return step.get_booster() if hasattr(step, "get_booster") else getattr(step, "booster_", None)


def _missing_marker(step: Any) -> Any:
    """The value other than NaN that an imputer or a boosted model takes for a missing cell, or None."""
    if getattr(_native_booster(step), "params", {}).get("zero_as_missing"):  # LightGBM
        return 0
    marker = getattr(step, "missing" if hasattr(step, "get_booster") else "missing_values", None)
    return marker if isinstance(marker, Real | str) and marker == marker else None
