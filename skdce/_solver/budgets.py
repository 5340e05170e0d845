"""Weigh effect against distance: which result is better, and which way λ should go."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._certificate.assessment import Assessment, Baseline

_AIM = 0.98  # λ steers a little inside a budget, so that most steps near the end are within it
_SAFE = 0.999  # room for the rounding between a twin's outputs and the model's
_CLOSENESS = 0.003  # the most that distance counts for, in log W², among results of about equal effect
_SPEND_GAP, _SPEND_SHARE = 0.005, 0.1  # λ aims so far from a budget on spend, plus this share of the spare
_TINY = 1e-9  # a load of nothing, which has a logarithm

MET, SHORT, OVER_BUDGET = range(3)


class Rank(NamedTuple):
    """Lower is better."""

    status: int
    value: float  # the logarithm of what is to be lowered in that status


@dataclass(frozen=True)
class Budgets:
    """A load is the share of its allowance that a result uses: up to 1 is within it.

    A budget below its floor cannot be certified, so it is applied to the estimate instead. A `U_y` of
    0 is no budget here, but part of the rule.
    """

    baseline: Baseline
    U_x: float | None
    U_y: float | None
    spend: float | None  # the most money
    spare: float = 0.0  # the share of each allowance to leave unused

    @classmethod
    def of(cls, baseline: Baseline, spare: float = 0.0) -> "Budgets":
        return cls(baseline, baseline.terms.U_x, baseline.terms.U_y or None, baseline.terms.budget, spare)

    @property
    def both(self) -> bool:
        return self.U_x is not None and self.U_y is not None

    @property
    def limited(self) -> bool:
        """Whether anything holds the rows back."""
        return self.U_x is not None or self.spend is not None

    def on_effect(self) -> "Budgets":
        """Without the budget on the distance, which takes long to measure."""
        return replace(self, U_x=None)

    def unlimited(self) -> "Budgets":
        return replace(self, U_x=None, spend=None)

    def load_x(self, result: Assessment) -> float:
        """Of the distance or of the spend. Money only has to suffice: it takes no part in a relative gap."""
        spend = self.load_spend(result)
        return max(self._load_distance(result), spend * (spend > 1 or not self.both))

    def load_spend(self, result: Assessment) -> float:
        return _TINY if self.spend is None or not result.spend else result.spend / self.spend

    def _load_distance(self, result: Assessment) -> float:
        if self.U_x is None:
            return _TINY
        floor = self.baseline.limits.x.floor
        return (
            self._load(result.ucl_x, floor, self.U_x)
            if floor < self.U_x
            else self._load(result.sw2, 0.0, self.U_x)
        )

    def load_y(self, result: Assessment) -> float:
        baseline, U_y = self.baseline, self.U_y
        if U_y is None and baseline.goal.strict:
            return _TINY
        if U_y is None or U_y <= baseline.least:
            return self._load(result.w2, baseline.least, baseline.tolerated)
        load, floor = self._load(result.w2, baseline.least, U_y), baseline.limits.y.floor
        return max(load, self._load(result.ucl_y, floor, U_y)) if floor < U_y else load

    def is_met(self, result: Assessment) -> bool:
        return self.rank(result, 0.0).status == MET

    def wants_more(self, result: Assessment) -> bool:
        """Whether more effect, at more distance, would be better."""
        if self._breach(result):
            return self.load_x(result) < 1
        load_y = self.load_y(result)
        return load_y > self.load_x(result) if self.both else load_y > 1 > self.load_x(result)

    def signal(self, kept: Assessment, every: Assessment) -> float:
        """By about how much log λ should rise. `every` has all moves, and `kept` those up to the cut."""
        baseline = self.baseline
        effect = math.log(self.load_y(every))
        distance = math.log(self._load_distance(kept))
        signal = effect - distance if self.both else effect - math.log(_AIM)
        if baseline.goal.strict:
            signal = max(signal, every.shortfall(self.spare))
        if self.spend is not None and not baseline.goal.all_or_nothing:
            # A cut can undo what a rule spends too much.
            leeway = (_SPEND_GAP + _SPEND_SHARE * self.spare) * (1 if baseline.goal.selective else -1)
            signal = min(signal, leeway - math.log(self.load_spend(every)))
        return signal if self.both and not self._breach(every) else min(signal, math.log(_AIM) - distance)

    def rank(self, result: Assessment, cost: float) -> Rank:
        """`cost` is the distance part of the objective, in squared units a row."""
        load_x, load_y, closeness = self.load_x(result), self.load_y(result), _CLOSENESS * cost / (1 + cost)
        load = max(load_x, load_y) if self.both else load_x
        if load > 1:
            return Rank(OVER_BUDGET, math.log(load) + closeness)
        if self.spend is not None and self._breach(result) and not result.reached:
            return Rank(SHORT, math.log(load_y + 1) - math.log(max(result.progress, _TINY)) + closeness)
        if load_y > 1 or self._breach(result):
            w2 = result.w2
            if self.baseline.terms.assured:  # with too few rows the limit never falls, but the rule can hold
                w2 = min(result.ucl_y, 1 / _TINY) * (2 - min(max(result.progress, 0.0), 1.0))
            remaining = w2 / (self.baseline.start or 1.0) * self._breach(result)
            return Rank(SHORT, math.log(load_y + remaining) + closeness)
        return Rank(MET, math.log(load) + closeness if self.both else math.log(cost + _TINY))

    def _breach(self, result: Assessment) -> bool:
        return self.baseline.goal.strict and not (result.reached and result.assured)

    def _load(self, value: float, floor: float, budget: float) -> float:
        """With both budgets, 1 less the relative gap. With one, only what is above the floor counts."""
        if self.both:
            return max(value / budget / _SAFE, _TINY)
        if budget <= floor:
            return _TINY if value <= budget else 1 / _TINY
        return max((value - floor) / (budget - floor) / (_SAFE - self.spare), _TINY)
