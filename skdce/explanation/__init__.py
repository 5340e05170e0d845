"""Summaries, rules, plots and the report. Reads results, never the solver's insides."""

from ._counterfactual.direction import Direction
from ._counterfactual.explanation import Explanation
from ._counterfactual.robustness import Robustness
from ._counterfactual.rules.rules import Rule, Rules
from ._plots.columns import ColumnShiftDisplay, EffectsDisplay
from ._plots.outputs import OutputsDisplay
from ._plots.progress import ConvergenceDisplay, CoverageDisplay, FrontierDisplay
from ._plots.robustness import RobustnessDisplay
from ._plots.rows import MovesDisplay, TransportPlanDisplay

__all__ = [
    "ColumnShiftDisplay",
    "ConvergenceDisplay",
    "CoverageDisplay",
    "Direction",
    "EffectsDisplay",
    "Explanation",
    "FrontierDisplay",
    "MovesDisplay",
    "OutputsDisplay",
    "Robustness",
    "RobustnessDisplay",
    "Rule",
    "Rules",
    "TransportPlanDisplay",
]
