"""What rules achieve, in figures and in sentences."""

import math
from typing import NamedTuple

import numpy as np

from ...._certificate.sentences import BOUNDS
from ...._goals.goal import Rule as Inequality
from ...._table.words import counted, number, percent
from ..._core.measure import Measure
from ..._core.pairs import Pairs
from ..success import Success
from ..yardsticks import Yardstick

ENOUGH = 0.85  # of the asked gain


class Report(NamedTuple):
    """Sentences and figures on the rows that are `shown`."""

    pairs: Pairs
    main: Yardstick
    success: Success | None  # if rules were chosen for that, and not for the target's statistic
    shown: np.ndarray
    outputs: np.ndarray  # of all rows, under the rules
    credits: np.ndarray  # (aims, shown rows), as multiples of the mean that each aim wants

    @property
    def delivered(self) -> float:
        return float(min(self.credits.mean(axis=1), default=math.nan))

    @property
    def measure(self) -> Measure:
        return self.main.measure if self.success is None else Measure("the share of rows that succeed", True)

    def statistic(self, outputs: np.ndarray) -> float:
        if self.success is None:
            return self.main.statistic(outputs[self.shown], self.shown)
        return float(np.mean(self.success.gap(outputs[self.shown], self.shown) == 0))

    def effect(self, rows: np.ndarray) -> float:
        """Of the rule that changes these rows. For a quantile, the whole change is shared by credit."""
        before, own = self.main.before, np.isin(self.shown, rows)
        whole = self.statistic(self.outputs) - self.statistic(before)
        if self.success is None and self.main.goal.all_or_nothing and not self.measure.is_share:
            credits = self.main.credits(self.outputs[self.shown], self.shown)
            return whole * float(credits @ own) / (float(credits.sum()) or math.inf)
        return self.statistic(
            np.where(np.isin(np.arange(len(before)), rows), self.outputs, before)
        ) - self.statistic(before)

    def verdict(self, count: int, chosen: float, most: int, width: int) -> str:
        """For so many rules, which gain this share of what is wanted where they were `chosen`."""
        if not len(self.credits):
            return "No rules: there is nothing to gain."
        if min(chosen, self.delivered) >= ENOUGH:
            return f"{counted(count, 'rule')} deliver{'s' * (count == 1)} roughly what was asked."
        if chosen >= ENOUGH:
            return "No few rules were shown to meet the target: the best fall short on held-out rows."
        size = f"{counted(most, 'rule')} of {counted(width, 'column')} each"
        budget = " and the budget" * (self.main.question.terms.budget is not None)
        return f"No few rules can meet the target, within {size}{budget}." + " These come nearest." * bool(
            count
        )

    def gain(self) -> str:
        measure, goal, count = self.measure, self.main.goal, len(self.shown)
        before, after = map(self.statistic, (self.main.before, self.outputs))
        rows = f"the {counted(count, 'row')} held out from choosing them"
        if count == len(self.pairs):
            rows = f"the {counted(count, 'row')} that they were chosen on (too few to hold any out)"
        asked = "what they were chosen for" if self.success else "the counterfactual's gain in W2"
        if isinstance(goal, Inequality) and self.success is None:
            start = self.main.statistic(self.main.before, np.arange(len(self.pairs)))
            end = f"{BOUNDS[goal.side]} {measure.value(goal.bound)}"
            asked = f"the asked gain: {measure.change(goal.bound - start)}, to {end}"
        error = self.credits[self.credits.mean(axis=1).argmin()].std() / math.sqrt(count)
        sampled, share = count < len(self.pairs) and error >= 0.005, percent(round(self.delivered, 2))
        share += f" (give or take {percent(round(error, 2))})" * bool(sampled)
        judged = f"That is {share} of {asked}."
        if len(self.credits) > 1:
            judged = f"Where the target is hardest to meet, they bring {share} of the gain that is needed."
        change = f"from {measure.value(before)} to {measure.value(after)}"
        caution = " On other rows they may do much worse." * (count == len(self.pairs))
        return f"On {rows}, {measure.name} goes {change}. {judged}{caution}"

    def cost(self, rows: int, cost: float) -> str:
        pairs = self.pairs
        moved, own = int(pairs.changed.any(axis=0).sum()), float(pairs.costs.sum())
        kind = "cost (squared moves)" if pairs.spend is None else "spend"
        return (
            f"On all {counted(len(pairs), 'row')}, they change {rows:,} for a {kind} of {number(cost)}. The "
            f"counterfactual changes {moved:,} for {number(own)}."
        )
