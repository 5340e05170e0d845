"""Scorers for searches over a `DistributionalCounterfactual`, alone or as the last step of a Pipeline.

Each measures the rows that it is given, and higher is better.
"""

from typing import Any

from sklearn.pipeline import Pipeline

from ._certificate.certificate import Certificate
from ._estimator import DistributionalCounterfactual

__all__ = ["all_scores", "certification", "closeness", "effect"]


def effect(estimator: Any, X: Any, y: Any = None) -> float:
    """The share of the starting W² that is gone: 1 on target, 0 for no change."""
    return all_scores(estimator, X)["effect"]


def closeness(estimator: Any, X: Any, y: Any = None) -> float:
    """Minus SW² between the counterfactual and the factual rows."""
    return all_scores(estimator, X)["closeness"]


def certification(estimator: Any, X: Any, y: Any = None) -> float:
    """1 if the target is reached and each stated budget holds for its limit, else 0.

    With no budget stated it is 0.
    """
    return all_scores(estimator, X)["certification"]


def all_scores(estimator: Any, X: Any, y: Any = None) -> dict[str, float]:
    """The three scores and the estimator's own `"score"`, from one pass over the rows.

    Use it as `GridSearchCV(..., scoring=all_scores, refit="score")`.
    """
    explainer, certificate = _certify(estimator, X)
    return {
        "effect": 1 - certificate.remaining,
        "closeness": -certificate.sw2,
        "certification": float(bool(certificate.certified)),
        "score": explainer._score(certificate),
    }


def _certify(estimator: Any, X: Any) -> tuple[DistributionalCounterfactual, Certificate]:
    while isinstance(estimator, Pipeline):
        X, estimator = estimator[:-1].transform(X) if len(estimator) > 1 else X, estimator[-1]
    if not isinstance(estimator, DistributionalCounterfactual):
        raise TypeError(
            f"These scorers need a DistributionalCounterfactual as the last step, got {estimator!r}."
        )
    return estimator, estimator.certify(X)
