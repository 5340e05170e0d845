"""Put the question to a model, and check that several models answer the same one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from .._certificate.terms import Terms
from .._models.adapters import adapted
from .._models.choosing import read_model
from .._models.fitted import is_fitted
from .._models.source import Source
from .._table.schema import Table
from .._table.wild import wild_mask
from ..targets import counts_decisions
from .question import Question

MOST_MODELS = 200


def ask(
    settings: dict[str, Any],
    model: Any,
    target: Any,
    table: Table,
    terms: Terms,
    *,
    by_predictions: bool = False,
) -> tuple[Question, np.ndarray]:
    """The question, with what the terms need to know of this model; and the table's factual outputs."""
    own_decisions = counts_decisions(target)
    asked, method = (
        (adapted(model)[0], "predict")
        if by_predictions and own_decisions
        else (model, settings["response_method"])
    )
    response, outputs = read_model(
        asked, table, method, settings["target_class"], own_decisions=own_decisions
    )
    tame = outputs[~wild_mask(outputs)]
    terms = replace(
        terms,
        support=response.support,
        extent=(float(tame.min()), float(tame.max())),
        counted=response.describe_cutoff() if own_decisions else "",
    )
    return Question(table.schema, response, target, terms, settings["valid"], Source.of(None)), outputs


def checked_models(models: Any, parameter: str) -> list[Any]:
    if not isinstance(models, list | tuple):
        raise TypeError(f"`{parameter}` must be a list of fitted models, got {type(models).__name__}.")
    if len(models) > MOST_MODELS:
        raise ValueError(f"`{parameter}` has {len(models):,} models, and the limit is {MOST_MODELS}.")
    for place, model in enumerate(models):
        if isinstance(model, type) or not is_fitted(model):
            raise ValueError(
                f"{parameter}[{place}] is not fitted, and is never fitted here. See `skdce.refits`. In a "
                "parameter grid, wrap each model of your own list in FrozenEstimator."
            )
    return list(models)


def check_alike(first: Question, other: Question) -> None:
    ours, theirs = first.response, other.response
    if None not in (ours.label, theirs.label) and ours.label != theirs.label:
        raise ValueError(
            f"Its class is {theirs.label!r}, but the estimator's is {ours.label!r}. Set `target_class`."
        )
    methods = {ours.method, theirs.method}
    if methods == {"predict_proba", "decision_function"} and not counts_decisions(first.target):
        raise ValueError(
            f"It answers by {theirs.method}, but the estimator by {ours.method}, so the target would mean "
            "something else. Set `response_method`, or ask for a `Rate` with no threshold."
        )


@contextmanager
def about(name: str) -> Iterator[None]:
    """Says which model an error is about."""
    try:
        yield
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{name}: {error}") from error
