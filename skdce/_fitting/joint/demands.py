"""What each kind of goal asks of several models at once, and which problems propose moves for it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy import special
from scipy.optimize import brentq

from ..._certificate.assessment import Baseline
from ..._goals.distribution import DistributionGoal, PairedGoal
from ..._goals.losses import Precision, rounded
from ..._goals.mean import MeanGoal
from ..._goals.threshold import QuantileGoal, RateGoal
from ..._models.pooled import Margins, Pool
from ...targets import AtLeast, Mean, Rate

_DEPTHS = (0.0, 0.35, 0.7, 1.05, 1.4, 1.8, 2.3)  # of the models' mean, in spreads: half to nearly all cross
_FEW = 3  # of so few models, each gets a pool to itself
_SPARE_ROWS = 0.25  # of those that must cross: so many more are solved, since few cross under every model
_PUSH = 1.5  # times what the last model lacks: the next pooled problem asks for so much more
_SPARE_GAIN = 1.05  # times what other rules seem to leave of a mean, since rows do not all gain alike
_MOST_PUSH = 10.0  # times a mean's need, where other rules work against it
_SHORT = 1e-4  # in squared spreads: what falling short at all counts for
_TIGHT = 0.9  # of the allowance, for the models on average


class Rung(NamedTuple):
    """A problem for the solver."""

    pool: Pool | None  # whose output it is about; None for that of a lone model
    target: Any = None  # None: the rule's own
    U_y: float | None = None
    approach: bool = False  # whether it takes rows up to the rule's bound, for another rule's sake
    again: bool = False  # whether it is for the rows that the first one left short


@dataclass(frozen=True, eq=False)
class Demand:
    """Arrays are (m,), for the estimator and then the other models."""

    goals: tuple[Any, ...]
    scales: np.ndarray  # as in Margins
    needs: np.ndarray  # the mean weighted credit that meets each goal on the fitted rows

    @staticmethod
    def of(baselines: Sequence[Baseline]) -> "Demand":
        goal = baselines[0].goal
        kind = Crossings if isinstance(goal, QuantileGoal) else Means if isinstance(goal, MeanGoal) else Gaps
        return kind.fitted(baselines)

    @property
    def side(self) -> int:
        return int(self.goals[0].side)

    def margins(self, factual: np.ndarray) -> Margins:
        """For a table with these (m, n) factual outputs."""
        aims = np.array([goal.landing for goal in self.goals])[:, None]
        return Margins(np.broadcast_to(aims, factual.shape), self.scales)

    def credits(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """What each row adds under each model by going from its `factual` outputs to these, unweighted."""
        raise NotImplementedError

    def prospects(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
        """The (n,) credit to expect under one more such model, if these may owe theirs to luck."""
        return None

    def first_rungs(self, supplied: np.ndarray) -> list[Rung]:
        """The moves for other rules have `supplied` each row with so much credit."""
        raise NotImplementedError

    def approach(self, inside: float) -> Rung | None:
        """To bring every row so many spreads inside the bound, from either side."""
        if (bound := self._bound) is None:
            return None
        if self._alone:
            return Rung(None, bound + inside * self.scales[0], approach=True)
        return Rung(Pool(self._even, every=True), inside, approach=True)

    def next_rung(self, last: Rung, weights: np.ndarray, lacking: float) -> Rung | None:
        """With these weights of the models, where the last of them is `lacking` so much mean credit."""
        raise NotImplementedError

    @property
    def _bound(self) -> float | None:
        """The estimator's output that a row should not pass the wrong way, if that is one for all rows."""
        return None

    @property
    def _alone(self) -> bool:
        return len(self.goals) == 1

    @property
    def _even(self) -> np.ndarray:
        return np.ones(len(self.goals))

    def _change(self, factual: np.ndarray, outputs: np.ndarray) -> list[np.ndarray]:
        """The margins before and after, rounded so that they do not depend on the batch."""
        margins, resolution = self.margins(factual), Precision.of(1.0).resolution
        return [rounded(margins(own, np.arange(own.shape[1])), resolution) for own in (factual, outputs)]


def _spreads(baselines: Sequence[Baseline]) -> np.ndarray:
    return np.array([(b.goal.side or 1) * (b.outputs.std() or b.goal.scale(b.outputs)) for b in baselines])


@dataclass(frozen=True, eq=False)
class Crossings(Demand):
    """Enough rows must cross each model's threshold, but no row need convince them all."""

    spread: float  # of a row's margins among the models, near the threshold
    share: float  # of the rows, to solve across the pooled threshold

    @classmethod
    def fitted(cls, baselines: Sequence[Baseline]) -> Demand:
        goals: list[Any] = [baseline.goal for baseline in baselines]
        shares = np.array([1 - goal.passed for goal in goals])
        needs = shares - [
            np.average(g.crossed(b.outputs), weights=b.weights) for g, b in zip(goals, baselines)
        ]
        share = (shares + _SPARE_ROWS * needs).max() if baselines[0].terms.U_y is None else 1.0
        margins = (
            np.array([b.outputs - g.landing for g, b in zip(goals, baselines)]) / _spreads(baselines)[:, None]
        )
        near = np.argsort(abs(margins.mean(axis=0)))[: 1 + margins.shape[1] // 4]
        return cls(
            tuple(goals),
            _spreads(baselines),
            needs,
            float(margins[:, near].std(axis=0).mean()),
            float(np.clip(share, 0, 1)),
        )

    def credits(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.array(
            [
                goal.gain(before, after, 0.0) - (goal.crossed(before) & ~goal.crossed(after))
                for goal, before, after in zip(self.goals, factual, outputs)
            ]
        )

    def prospects(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray | None:
        if len(self.goals) <= _FEW or not self.spread:
            return None
        before, after = (
            special.ndtr(sum(margins) / len(margins) / self.spread)
            for margins in self._change(factual, outputs)
        )
        return after - before

    def first_rungs(self, supplied: np.ndarray) -> list[Rung]:
        if self._alone:
            return [Rung(None)]
        weight = self.goals[0].weight
        if len(self.goals) <= _FEW:
            pools = [*map(Pool, np.diag(len(self.goals) * self._even)), Pool(self._even, every=True)]
            return [Rung(pool, Rate(at_least=self.share, threshold=0.0, weight=weight)) for pool in pools]
        depths = np.unique(self.spread * np.array(_DEPTHS))
        return [
            Rung(Pool(self._even), Rate(at_least=self.share, threshold=depth, weight=weight))
            for depth in depths
        ]

    def next_rung(self, last: Rung, weights: np.ndarray, lacking: float) -> Rung | None:
        """Every row across every threshold, as a last resort."""
        goal, share = self.goals[0], float(self.side > 0)
        rung = Rung(Pool(self._even, every=True), Rate(at_least=1.0, threshold=0.0, weight=goal.weight))
        if self._alone:
            whole = {"rate": share} if isinstance(goal, RateGoal) else {}
            rung = Rung(None, replace(goal, level=1 - share, **whole))
        done = last.target == rung.target and (last.pool is None or last.pool.every)
        return None if done or lacking == 0 else rung

    @property
    def _bound(self) -> float:
        return float(self.goals[0].value)


@dataclass(frozen=True, eq=False)
class Means(Demand):
    @classmethod
    def fitted(cls, baselines: Sequence[Baseline]) -> Demand:
        goals: list[Any] = [baseline.goal for baseline in baselines]
        gaps = [goal.value - baseline.statistic for goal, baseline in zip(goals, baselines)]
        return cls(tuple(goals), _spreads(baselines), gaps / _spreads(baselines))

    def credits(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        before, after = self._change(factual, outputs)
        return after - before

    def first_rungs(self, supplied: np.ndarray) -> list[Rung]:
        """All rows are taken to gain alike, but for those that another rule has moved further or back."""
        need = max(float(self.needs.mean()), 0.0)

        def surplus(gain: float) -> float:
            return float(np.where(supplied < 0, supplied, np.maximum(supplied, gain)).mean()) - need

        most = _MOST_PUSH * (need + abs(supplied).mean())
        if not supplied.any() or surplus(most) <= 0:
            return [self._rung(self._even, 0.0)]
        gain = brentq(surplus, 0.0, most) if surplus(0.0) < 0 else 0.0
        return [self._rung(self._even, _SPARE_GAIN * gain - float(self.needs.mean()))]

    def next_rung(self, last: Rung, weights: np.ndarray, lacking: float) -> Rung | None:
        if not self._alone:
            return self._rung(weights, last.target.at_least + _PUSH * lacking / 2)
        margin = (last.target.value - self.goals[0].value) / self.scales[0]
        return self._rung(weights, margin + _PUSH * lacking) if lacking else None

    def _rung(self, weights: np.ndarray, margin: float) -> Rung:
        goal = self.goals[0]
        if self._alone:
            return Rung(None, goal.rebased(margin * self.scales[0]))
        return Rung(Pool(weights), Mean(at_least=margin, weight=goal.weight))


@dataclass(frozen=True, eq=False)
class Gaps(Demand):
    """Each row has an aim under each model. Unless that is an inequality, the scale is the gap allowed."""

    ranks: np.ndarray  # (m, n) the fitted rows' sorted outputs, where a row's aim goes by its rank

    @classmethod
    def fitted(cls, baselines: Sequence[Baseline]) -> Demand:
        goals: list[Any] = [baseline.goal for baseline in baselines]
        strict, scales = all(goal.strict for goal in goals), _spreads(baselines)
        allowed = np.array([baseline.allowed * (not strict) for baseline in baselines])
        scales = np.where(allowed > 0, np.copysign(np.sqrt(allowed), scales), scales)
        ranked = len(goals[0].values) > 1 and not isinstance(goals[0], PairedGoal)
        ranks = np.array([np.sort(baseline.outputs) if ranked else [] for baseline in baselines])
        return cls(tuple(goals), scales, ([b.start for b in baselines] - allowed) / scales**2, ranks)

    def margins(self, factual: np.ndarray) -> Margins:
        def aims(goal: DistributionGoal, outputs: np.ndarray, ranks: np.ndarray) -> np.ndarray:
            if isinstance(goal, PairedGoal):
                return goal.own(outputs)
            if not len(ranks):
                return np.broadcast_to(goal.values, outputs.shape)
            # Tied rows share the aim that does for them all.
            low, high = (np.searchsorted(ranks, outputs, side) for side in ("left", "right"))
            rank = (low + high - 1 + goal.side * abs(high - low - 1)) // 2
            return goal.ideal(len(ranks)).take(rank, mode="clip")

        return Margins(np.array(list(map(aims, self.goals, factual, self.ranks))), self.scales)

    def credits(self, factual: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        margins = self._change(factual, outputs)
        before, after = (np.minimum(own, 0) for own in margins) if self.goals[0].side else margins
        if not self.goals[0].strict:
            return before**2 - after**2
        # An inequality fails by the least shortfall too, whose square would be lost in rounding.
        exact, rows = self.margins(factual), np.arange(factual.shape[1])
        return before**2 - after**2 + _SHORT * (1.0 * (exact(factual, rows) < 0) - (exact(outputs, rows) < 0))

    def first_rungs(self, supplied: np.ndarray) -> list[Rung]:
        if self._alone:
            return [Rung(None)]
        side, strict = self.goals[0].side, all(goal.strict for goal in self.goals)
        U_y = None if strict else _TIGHT * len(self.goals)
        return [Rung(Pool(self._even, every=True, two_sided=not side), AtLeast(0.0) if side else 0.0, U_y)]

    def next_rung(self, last: Rung, weights: np.ndarray, lacking: float) -> Rung | None:
        if self._alone and lacking and not last.again:
            return Rung(None, again=True)
        if last.U_y is None or not lacking:
            return None
        return last._replace(U_y=last.U_y / (1 + _PUSH * min(lacking, 2.0)))

    @property
    def _bound(self) -> float | None:
        goal = self.goals[0]
        return float(goal.values[0]) if goal.strict and len(goal.values) == 1 else None
