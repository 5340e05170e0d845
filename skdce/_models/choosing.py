"""Choose the output that the user means, and check it on the factual rows. What is ambiguous is an error."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._support.parameters import METHODS
from .._table.schema import Table
from .adapters import adapted
from .calling import askable, check_repeatable
from .decisions import decided, final_step, predictions, with_cutoffs
from .fitted import tags_of
from .response import Response

_SAMPLED_ROWS = 1_000
_ROUNDING = 1e-6  # by which a probability may leave [0, 1]
_ARGMAX_SHARE = 0.9  # of the rows, in which the largest class score must be the predicted class's
_FEWEST_ROWS = 5  # on each side of a decision, for their scores to be compared


class AmbiguousOutputError(ValueError):
    """A method's answer cannot be read as the wanted output."""


class _Sample(NamedTuple):
    table: Table
    rows: np.ndarray
    classes: tuple[Any, ...]  # empty for a model that has none
    predicted: np.ndarray | None  # labels, or a column of flags for each; None if `predict` gives neither


def read_model(
    model: Any, table: Table, method: str = "auto", target_class: Any = None, *, own_decisions: bool = False
) -> tuple[Response, np.ndarray]:
    """The response, and the table's outputs.

    With `own_decisions`, a classifier's outputs are above the response's cut-off just where it predicts the
    class. If none of its scores can be made to say that, its predictions themselves are explained.
    """
    inner, bound = adapted(model)
    classes = _classes(inner)
    if bound == "predict" and target_class is None and classes not in ((), (0, 1)):
        inner, bound, classes = model, None, ()  # the labels are the quantity, as grades are
    first, *others = _methods(inner, method, bound)
    plain = askable(Response(inner, first), table)
    # Not all of the rows, and backwards, so that a model shows it if it looks at a row's neighbours.
    rows = np.linspace(len(table) - 1, 0, min(_SAMPLED_ROWS, -(-len(table) // 2))).astype(int)
    answer = plain.answer(table.rows(rows))
    classes = classes or _numbered_classes(plain, answer)
    sample = _Sample(table, rows, classes, predictions(plain, table.rows(rows), classes) if classes else None)

    response = _reading(plain, answer, sample, target_class, own_decisions)
    outputs = response.on(table, table.matrix)
    check_repeatable(response, table, rows, response.read(answer), outputs)
    response = _checked(response, answer, sample)
    if not own_decisions or response.decides or sample.predicted is None:
        return response, outputs
    for name in others:
        with suppress(AmbiguousOutputError):
            answer = (plain := replace(plain, method=name)).answer(table.rows(rows))
            found = _checked(_reading(plain, answer, sample, target_class, True), answer, sample)
            if found.decides:
                return found, found.on(table, table.matrix)
    raise unclear_decisions(response)


def unclear_decisions(response: Response) -> ValueError:
    return ValueError(
        f"The model's `predict` does not follow a cut-off on its {response.method}, so its own rate cannot "
        "be read from that. Give `Rate` a `threshold`, or set response_method to 'auto' or 'predict'."
    )


def _methods(model: Any, method: str, bound: str | None) -> list[str | None]:
    """The method to explain, and then those that may stand in for it."""
    offered = [name for name in METHODS if hasattr(model, name)]
    if not offered:
        if not callable(model):
            raise TypeError(f"`estimator` must have one of {list(METHODS)} or be callable, got {model!r}.")
        if method != "auto":
            raise ValueError(f"response_method={method!r} needs a model with that method, not a callable.")
        return [None]
    if method == "auto":
        return list(dict.fromkeys([bound or offered[0], *offered]))
    if method not in offered:
        raise ValueError(f"The model has no {method}. Set response_method to one of {offered}.")
    if bound not in (None, method):
        raise ValueError(f"`estimator` is a model's {bound}, but response_method is {method!r}.")
    return [method]


def _classes(model: Any) -> tuple[Any, ...]:
    classes, tags = getattr(model, "classes_", None), tags_of(model)
    if classes is None or not len(classes):
        if tags is not None and tags.estimator_type == "classifier":
            raise ValueError(
                "The classifier has no `classes_`. Pass a callable that returns the wanted output."
            )
        return ()
    if np.ndim(classes[0]):
        raise ValueError(
            f"The model has {len(classes)} outputs, {list(range(len(classes)))}. Pass a callable that "
            "picks one, such as lambda X: model.predict_proba(X)[0][:, 1]."
        )
    return tuple(classes.tolist() if hasattr(classes, "tolist") else classes)


def _numbered_classes(response: Response, answer: np.ndarray) -> tuple[Any, ...]:
    """The clusters or components of a model without `classes_`. Their numbers are no quantity."""
    if response.method == "predict_proba" and answer.ndim == 2:
        return tuple(range(answer.shape[1]))
    is_clusterer = getattr(tags_of(response.model), "estimator_type", None) == "clusterer"
    if response.method == "predict" and (is_clusterer or hasattr(response.model, "predict_proba")):
        return tuple(np.union1d(answer, getattr(final_step(response.model), "labels_", answer)).tolist())
    return ()


def _reading(
    response: Response, answer: np.ndarray, sample: _Sample, target_class: Any, own_decisions: bool
) -> Response:
    """The response with the part of the `answer` that stands for the wanted class or output."""
    method, classes, predicted = response.method, sample.classes, sample.predicted
    if answer.ndim > 2:
        raise ValueError(
            f"The model gives {answer.shape[1:]} outputs a row. Pass a callable that returns one."
        )
    if method == "predict_proba" and (abs(answer - 0.5) > 0.5 + _ROUNDING).any():
        raise _ambiguous(
            response, f"gives values from {answer.min():.3g} to {answer.max():.3g}, not probabilities"
        )
    response = replace(response, cutoff=0.0 if method == "decision_function" else 0.5)
    if not classes:
        return replace(response, column=_output_number(answer, target_class))

    several_labels = predicted is not None and predicted.ndim == 2
    has_default = len(classes) <= 2 and not several_labels and hasattr(response.model, "classes_")
    column = _class_number(classes, classes[-1] if target_class is None and has_default else target_class)
    response = replace(response, label=classes[column])
    if answer.ndim == 2:
        if answer.shape[1] != len(classes):
            raise _ambiguous(response, f"gives {answer.shape[1]} columns for {len(classes)} classes")
        rivals = len(classes) > 2 or method == "decision_function"
        leads = own_decisions and rivals and not several_labels
        return replace(response, column=column, reading="lead" if leads else "column")
    if method == "predict":
        if predicted is None:
            raise _ambiguous(response, f"gives other values than the classes {list(classes)}")
        return replace(response, reading="label")
    if len(classes) > 2 or (
        method == "predict_proba" and predicted is None and hasattr(response.model, "predict")
    ):
        raise _ambiguous(response, f"gives one column for {len(classes)} classes")
    return replace(response, reading="column" if column == len(classes) - 1 else "mirror")


def _checked(response: Response, answer: np.ndarray, sample: _Sample) -> Response:
    """The response with its model's own cut-off if it has one. Its scores must agree with `predict`."""
    predicted = sample.predicted
    if predicted is None:
        return replace(response, cutoff=0.0) if response.reading == "lead" else response
    if response.method == "decision_function" and answer.ndim == 2 and predicted.ndim == 1:
        pairwise = getattr(final_step(response.model), "decision_function_shape", None) == "ovo"
        if pairwise or np.mean(np.array(sample.classes)[answer.argmax(axis=1)] == predicted) < _ARGMAX_SHARE:
            raise _ambiguous(
                response, "has columns that are not scores of the classes, such as those of pairs"
            )
    scores, chosen = response.read(answer), decided(response, predicted)
    if min(chosen.sum(), (~chosen).sum()) >= _FEWEST_ROWS and scores[chosen].mean() < scores[~chosen].mean():
        raise _ambiguous(response, f"is lower where `predict` gives {response.label!r} than elsewhere")
    if len(sample.classes) > 2 and predicted.ndim == 1 and response.reading == "column":
        return response  # no cut-off on one of several classes' scores gives the decision
    agreeing = (
        found
        for found in with_cutoffs(response, predicted.ndim == 2)
        if ((scores > found.cutoff) == chosen).all()
    )
    return next((replace(found, decides=True) for found in agreeing), response)


def _class_number(classes: tuple[Any, ...], target_class: Any) -> int:
    if target_class not in classes:
        problem = (
            f"The model has {len(classes)} classes"
            if target_class is None
            else f"No class is {target_class!r}"
        )
        raise ValueError(f"{problem}. Set target_class to one of {list(classes)}.")
    return classes.index(target_class)


def _output_number(answer: np.ndarray, target_class: Any) -> int | None:
    if answer.ndim == 1:
        if target_class is not None:
            raise ValueError(
                f"The model gives one number a row and has no classes, so target_class={target_class!r} "
                "chooses nothing. Leave it out, or pass the classifier itself."
            )
        return None
    options = list(range(answer.shape[1]))
    if not isinstance(target_class, int | np.integer) or target_class not in options:
        raise ValueError(
            f"The model has {len(options)} outputs. Choose one with target_class, among {options}."
        )
    return int(target_class)


def _ambiguous(response: Response, problem: str) -> AmbiguousOutputError:
    others = [name for name in METHODS if name != response.method and hasattr(response.model, name)]
    choice = f"Set response_method to one of {others}, or pass" if others else "Pass"
    return AmbiguousOutputError(
        f"The model's {response.method} {problem}. {choice} a callable that returns the wanted output."
    )
