"""Upper confidence limits on both distances, and which kind each setting and goal gets."""

import numpy as np

from ..._goals.distribution import DistributionGoal, PairedGoal
from ..._goals.goal import Goal
from ..._goals.mean import MeanGoal
from ..._goals.threshold import QuantileGoal, RateGoal
from ..terms import Terms
from .data import auto, bootstrap, dkw, paired
from .data.base import DataLimit
from .data.slices import Slices
from .outputs.base import OutputLimit
from .outputs.bootstrap import ResampledOutputs
from .outputs.dkw import OutputBands
from .outputs.mean import MeanLimit
from .outputs.number import NumberLimit
from .outputs.paired import PairedOutputs
from .outputs.threshold import QuantileLimit, RateLimit
from .outputs.weighted import WeightedMeanLimit, WeightedQuantileLimit, WeightedRateLimit

_ON_DATA: dict[str, type[DataLimit]] = {
    "auto": auto.LesserLimit,
    "dkw": dkw.SlicedBands,
    "paired": paired.PairedMoves,
    "bootstrap": bootstrap.ResampledRows,
}
_ON_OUTPUTS: dict[str, type[OutputLimit]] = {"dkw": OutputBands, "bootstrap": ResampledOutputs}
_ON_RULES: dict[type[Goal], tuple[type[OutputLimit], ...]] = {  # without weights, and with
    RateGoal: (RateLimit, WeightedRateLimit),
    QuantileGoal: (QuantileLimit, WeightedQuantileLimit),
    MeanGoal: (MeanLimit, WeightedMeanLimit),
}


class Limits:
    """For samples the size of the (d, m) `factual` rows, but as wide as `n` rows warrant.

    `x` is the limit on the data, and `y` that on the outputs. `own` is the one that suits the goal, which
    is `y` unless `confidence` names another.
    """

    def __init__(self, terms: Terms, goal: Goal, factual: np.ndarray, n: int) -> None:
        self.x = _ON_DATA[terms.confidence](Slices(terms, factual), n, terms.failure)
        self.own = _suited(terms, goal)(terms, goal, factual.shape[1], n)
        named = None if terms.assured or terms.weighing else _ON_OUTPUTS.get(terms.confidence)
        self.y = named(terms, goal, factual.shape[1], n) if named else self.own


def _suited(terms: Terms, goal: Goal) -> type[OutputLimit]:
    if not isinstance(goal, DistributionGoal):
        return _ON_RULES[type(goal)][terms.weighing is not None]
    if isinstance(goal, PairedGoal):
        return PairedOutputs if terms.trim_y is None else OutputBands
    return NumberLimit if len(goal.values) == 1 else OutputBands
