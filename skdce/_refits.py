"""Models as retraining might have made them."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing, check_consistent_length
from sklearn.utils.parallel import Parallel, delayed
from tqdm import tqdm

from ._models.fitted import tags_of
from ._models.introspection import model_inputs, unwrap
from ._support.parameters import check_parameters
from ._support.random import generator
from ._table.frames import Frame, as_frame

_SHARE = 0.8  # of the rows, drawn without replacement
_SEEDS = ("random_state", "random_seed", "seed")


class Refits(list):
    """A list of fitted models that `clone` shares, so that it can stand in a parameter grid."""

    def __sklearn_clone__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return f"<{len(self)} refitted models>"


def refits(
    model: Any,
    X: Any,
    y: Any,
    n: int = 16,
    random_state: Any = None,
    n_jobs: int | None = None,
    *,
    verbose: bool = False,
) -> list[Any]:
    """Clones of a model, each fitted with new seeds on a resample of its training rows.

    Use them as `robust_to`, or in `Explanation.robustness`. A resample has 80% of the rows, and at
    least one of each class and of each level, so that every clone can answer for the same tables.

    Parameters
    ----------
    model : scikit-learn style model or Pipeline
        Fitted or not; it is not changed. A search is run again.
    X, y : table and array
        The rows that it is trained on.
    n : int, default=16
    random_state : int, RandomState or Generator, optional
    n_jobs : int, optional
        As in joblib. The models are the same for any value.
    verbose : bool, default=False
        Show a progress bar.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> refits(Ridge(), *load_diabetes(return_X_y=True), n=4, random_state=0)
    <4 refitted models>
    """
    check_parameters({"n": n, "random_state": random_state, "n_jobs": n_jobs, "verbose": verbose})
    model = model.estimator if type(model).__name__ == "FrozenEstimator" else model
    if isinstance(model, type) or not (hasattr(model, "fit") and hasattr(model, "get_params")):
        raise TypeError(
            f"`model` must have scikit-learn's `fit` and `get_params`, got {type(model).__name__}. Train "
            "the others yourself, and pass them as a list."
        )
    if y is None:
        raise ValueError("`y` must hold the labels that the model is trained on, got None.")
    frame = as_frame(X)
    check_consistent_length(frame.native, y)
    groups = list(_groups(model, frame, y))
    jobs = (delayed(_refit)(model, frame.native, y, groups, rng) for rng in generator(random_state).spawn(n))
    fitted = Parallel(n_jobs, return_as="generator")(jobs)
    return Refits(tqdm(fitted, total=n, desc="refits", unit="model", disable=not verbose))


def _groups(model: Any, frame: Frame, y: Any) -> Iterator[np.ndarray]:
    """The codes of the classes, and of the levels in each column that has them."""
    classifies = is_classifier(model) if tags_of(model) else hasattr(model, "predict_proba")
    if classifies and np.ndim(y) == 1:
        yield pd.factorize(np.asarray(y), use_na_sentinel=False)[0]
    encoded = model_inputs(unwrap(model), frame.names).encoded
    for position in range(len(frame.names)):
        column = frame.column(position)
        if position in encoded or pd.api.types.infer_dtype(column) in ("string", "categorical", "mixed"):
            codes = pd.factorize(column.astype(str), use_na_sentinel=False)[0]
            if position in encoded or 2 * codes.max() < len(codes):  # not an identifier, or free text
                yield codes


def _refit(model: Any, X: Any, y: Any, groups: list[np.ndarray], rng: np.random.Generator) -> Any:
    order = rng.permutation(len(y))
    firsts = (order[np.unique(codes[order], return_index=True)[1]] for codes in groups)
    rows = np.unique(np.concatenate([order[: int(np.ceil(_SHARE * len(order)))], *firsts]))
    fresh = _reseeded(model, rng)
    fresh.fit(_safe_indexing(X, rows), _safe_indexing(y, rows))
    return fresh


def _reseeded(model: Any, rng: np.random.Generator) -> Any:
    fresh = clone(model)
    settings = fresh.get_params()
    names = [
        name
        for name, value in settings.items()
        if name.rpartition("__")[2] in _SEEDS and (value is not None or name.endswith("random_state"))
    ]
    # CatBoost lists only the parameters that were set.
    for prefix, part in [("", fresh), *((f"{name}__", part) for name, part in settings.items())]:
        if type(part).__module__.startswith("catboost") and not set(_SEEDS) & part.get_params().keys():
            names.append(f"{prefix}random_seed")
    fresh.set_params(**{name: int(rng.integers(2**31)) for name in names})
    return fresh
