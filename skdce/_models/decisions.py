"""A classifier's own decisions, and the cut-offs on its scores at which it may make them."""

from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline

from .._table.schema import Table
from .._transport.arrays import TIE
from .introspection import unwrap
from .response import Response, calls

_BOUNDARY_ROWS = 1_000  # checked on each side of the cut-off, where `predict` is monotone in the score


def final_step(model: Any) -> Any:
    model = unwrap(model)
    return final_step(model[-1]) if isinstance(model, Pipeline) else model


def predictions(response: Response, rows: Any, classes: tuple[Any, ...] | None = None) -> np.ndarray | None:
    """The (n,) labels from `predict`, or its (n, k) flags. None if it gives other than `classes`."""
    if not hasattr(response.model, "predict"):
        return None
    predicted = replace(response, method="predict").answer(rows)
    allowed = classes if predicted.ndim == 1 else (0, 1)
    return predicted if allowed is None or set(predicted.ravel().tolist()) <= set(allowed) else None


def decided(response: Response, predicted: np.ndarray) -> np.ndarray:
    """In which rows the model predicts the response's class."""
    return predicted == response.label if predicted.ndim == 1 else predicted[:, response.column] == 1


def follows_decisions(response: Response, table: Table, matrix: np.ndarray, outputs: np.ndarray) -> bool:
    """Whether the (d, n) `matrix` has `outputs` above the cut-off just where the model predicts the class."""
    is_above, indices = outputs > response.cutoff, np.arange(len(table))
    if len(table) > 2 * _BOUNDARY_ROWS and _has_monotone_decisions(response.model):
        below_count = len(table) - int(is_above.sum())
        start, stop = max(below_count - _BOUNDARY_ROWS, 0), min(below_count + _BOUNDARY_ROWS, len(table))
        indices = np.sort(np.argpartition(outputs, [start, stop - 1])[start:stop])
    for batch in calls(len(indices), len(table.schema.names)):
        predicted = predictions(response, table.copy_rows(matrix, rows := indices[batch]))
        if predicted is None or (is_above[rows] != decided(response, predicted)).any():
            return False
    return True


def _has_monotone_decisions(model: Any) -> bool:
    """Whether `predict` is known to threshold the model's scores. A subclass may decide otherwise."""
    if type(model) is Pipeline:
        return _has_monotone_decisions(model[-1])
    return type(model) in (LogisticRegression, MLPClassifier) and "predict" not in vars(model)


def with_cutoffs(response: Response, several_labels: bool) -> Iterator[Response]:
    """The response for a class with each cut-off that its model is likely to use, the likeliest first.

    A stated threshold is on the score of one class, and no public attribute need say which, nor which side
    a tie falls on. So the caller checks each against `predict`.
    """
    if response.method == "predict" or response.reading == "lead":
        yield replace(response, cutoff=0.5 * (response.method == "predict"))
        return
    final = final_step(response.model)
    middle, stated = 0.5 * (response.method == "predict_proba"), _threshold(final)
    first_class = response.reading == "mirror" or (response.column == 0 and not several_labels)
    thresholds = [middle]
    if stated is not None:
        thresholds = [stated, round(2 * middle - stated, 15)][:: -1 if first_class else 1] + thresholds
    # A tie goes to the second class under scikit-learn's thresholds, and otherwise to the first.
    to_second = isinstance(final, FixedThresholdClassifier | TunedThresholdClassifierCV)
    ties = (False, True) if first_class == to_second else (True, False)
    for threshold in thresholds:
        for tie_counts in ties:
            nudge = -TIE if tie_counts else TIE * (threshold != middle)
            if response.support[0] <= threshold + nudge <= response.support[1]:
                yield replace(response, cutoff=threshold + nudge * max(1, abs(threshold)))


def _threshold(model: Any) -> float | None:
    if hasattr(model, "get_probability_threshold"):  # CatBoost
        return float(model.get_probability_threshold())
    stated = getattr(model, "best_threshold_", getattr(model, "threshold", None))
    return float(stated) if isinstance(stated, Real) else None
