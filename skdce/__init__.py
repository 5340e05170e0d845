"""Distributional counterfactual explanations with a statistical certificate."""

from importlib.metadata import version

from . import metrics, scorers, targets
from ._budgeting.frontier import frontier, rows_needed
from ._certificate.certificate import Certificate
from ._estimator import DistributionalCounterfactual
from ._refits import refits
from .explanation import Explanation
from .explanation._shift.explain import explain_shift
from .explanation._shift.explanation import ShiftExplanation

__version__ = version("skdce")
__all__ = [
    "Certificate",
    "DistributionalCounterfactual",
    "Explanation",
    "ShiftExplanation",
    "explain_shift",
    "frontier",
    "metrics",
    "refits",
    "rows_needed",
    "scorers",
    "targets",
]
