"""Which of its proposed moves each row takes: that of least cost − Σ λ · credit, with a λ for each rule."""

import bisect
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from ..._certificate.assessment import Assessment, Baseline
from ..._goals.losses import rounded
from ..._solver.budgets import Budgets

_TRIES = 50  # of the models' weights; fewer for a table with more rows than the next
_TRIED_ROWS = 2_000
_SWEEPS = 8  # over the rules, at the least; after as many again in which no λ may fall, they are unmet
_RATE = 2.0  # at which a model's weight answers to the share of its goal that it lacks
_SETTLING = 15  # tries, after which it answers half as much
_WARINESS = 2.0  # the weight of a move's prospects against its credits, so that lucky moves are not favoured
_WORTH = 2.0**-36  # a credit's resolution
_SETTLED = 1e-3  # of the cost: a sweep that saves less is the last


class Answers(NamedTuple):
    """What m models make of the proposals, under one rule."""

    outputs: np.ndarray  # (m, c, n)
    credits: np.ndarray  # what those add to each model's goal
    prospects: np.ndarray | None  # (c, n) as in Demand


class Proposals(NamedTuple):
    """For each of n rows, c moves. The first is to stay."""

    values: Sequence[np.ndarray]  # each (d, n)
    costs: np.ndarray  # (c, n); infinite for one that is not allowed
    answers: Sequence[Answers]  # for each rule

    def rows(self, picks: np.ndarray) -> np.ndarray:
        rows = self.values[0].copy()
        for at, values in enumerate(self.values[1:], 1):
            np.copyto(rows, values, where=picks == at)
        return rows

    def regrets(self, weights: np.ndarray) -> np.ndarray:
        """(rules, c, n): how much less a move is worth than its row's best.

        With the worth itself, a large λ would leave nothing of the costs.
        """
        found = np.array([_worth(*pair) for pair in zip(self.answers, weights)]) * np.isfinite(self.costs)
        return found.max(axis=1, keepdims=True) - found


class Choice(NamedTuple):
    weights: np.ndarray  # (rules, m), each rule's with a mean of 1
    multipliers: np.ndarray  # (rules,) λ

    def picks(self, proposals: Proposals) -> np.ndarray:
        return _totals(proposals.costs, proposals.regrets(self.weights), self.multipliers).argmin(axis=0)

    def scaled(self, factor: float) -> "Choice":
        return self._replace(multipliers=factor * self.multipliers)


class Outcome(NamedTuple):
    choice: Choice
    picks: np.ndarray
    met: np.ndarray  # (rules,) by every model, but for a budget on the distance or the spend
    lacking: np.ndarray  # (rules, m) mean credit
    cost: float

    @property
    def rank(self) -> tuple[int, float]:
        """Lower is better."""
        return int((~self.met).sum()), self.cost if self.met.all() else self.lacking.max()


class Chooser:
    """For the fitted rows. By rule, it has each model's baseline and the mean credit that it `needs`."""

    def __init__(
        self, proposals: Proposals, baselines: Sequence[Sequence[Baseline]], needs: np.ndarray
    ) -> None:
        self.proposals, self.baselines, self.needs = proposals, baselines, needs
        self._rows = np.arange(proposals.costs.shape[1])

    def cheapest(self, weights: np.ndarray) -> tuple[Outcome, np.ndarray]:
        """Give each rule in turn the least λ that meets it, and shift weight to the models that lag.

        It starts from these weights, and also returns the last ones.
        """
        rules, models = weights.shape
        tries = int(np.clip(_TRIES * _TRIED_ROWS // len(self._rows), 2, _TRIES)) if models > 1 else 1
        tries = max(tries, _SWEEPS) if rules > 1 else tries
        best = last = self._sweep(Choice(weights, np.zeros(rules)), may_fall=True)
        for turn in range(tries - 1 + _SWEEPS * (rules > 1)):
            lag = last.lacking - last.lacking.max(axis=1, keepdims=True)
            lag /= np.maximum(self.needs.max(axis=1, keepdims=True), _WORTH)
            weights = weights * np.exp(_RATE * np.maximum(lag, -0.5) / (1 + turn / _SETTLING))
            weights /= weights.mean(axis=1, keepdims=True)
            if turn >= tries - 1 and best.met.all():
                break
            before, last = last, self._sweep(last.choice._replace(weights=weights), may_fall=turn < tries - 1)
            best = min(best, last, key=lambda outcome: outcome.rank)
            settled = models == 1 and abs(last.cost - before.cost) <= _SETTLED * last.cost
            if (rules == 1 and not last.met.all()) or (settled and last.met.all()):
                break
            if models == 1 and (last.picks == before.picks).all():
                break
        return best, weights

    def affordable(self, choice: Choice) -> Choice:
        """With every λ lowered alike, if they have to be, until `U_x` and the `budget` hold."""
        budgets = Budgets.of(self.baselines[0][0])

        def too_far(factor: float) -> bool:
            return budgets.load_x(self.assessed(choice.scaled(factor).picks(self.proposals), 0, 0)) > 1

        if not (budgets.limited and too_far(1.0)):
            return choice
        factors = self.factors(choice)
        return choice.scaled(factors[max(bisect.bisect_left(factors, True, key=too_far) - 1, 0)])

    def factors(self, choice: Choice) -> np.ndarray:
        """From 0 to 1: one factor on all λ for each set of picks on the way to the choice."""
        regrets = _totals(0.0, self.proposals.regrets(choice.weights), choice.multipliers)
        factors = _between(_switches(self.proposals.costs, regrets).multipliers)
        return np.append(factors[factors < 1], 1.0)

    def assessed(self, picks: np.ndarray, rule: int, model: int) -> Assessment:
        outputs = self.proposals.answers[rule].outputs[model, picks, self._rows]
        return Assessment(self.baselines[rule][model], lambda: self.proposals.rows(picks), outputs)

    def _sweep(self, choice: Choice, *, may_fall: bool) -> Outcome:
        proposals, multipliers = self.proposals, choice.multipliers.copy()
        regrets, rules = proposals.regrets(choice.weights), range(len(multipliers))
        for rule in rules:
            least, multipliers[rule] = multipliers[rule] * (not may_fall), 0.0
            costs = _totals(proposals.costs, regrets, multipliers)
            multipliers[rule] = max(self._enough(rule, costs, regrets[rule]), least)
        picks = _totals(proposals.costs, regrets, multipliers).argmin(axis=0)
        return Outcome(
            choice._replace(multipliers=multipliers),
            picks,
            np.array([self._is_met(picks, rule) for rule in rules]),
            self.needs - [own.credits[:, picks, self._rows].mean(axis=1) for own in proposals.answers],
            float(proposals.costs[picks, self._rows].sum()),
        )

    def _enough(self, rule: int, costs: np.ndarray, regrets: np.ndarray) -> float:
        """The least λ that meets the rule, or else one that takes every gain. The credits give a guess."""
        credits = self.proposals.answers[rule].credits
        multipliers, row, old, new = _switches(costs, regrets)
        lacking = self.needs[rule] * len(self._rows) - credits[:, costs.argmin(axis=0), self._rows].sum(
            axis=1
        )
        gained = (credits[:, new, row] - credits[:, old, row]).cumsum(axis=1)
        enough = np.append((gained >= lacking[:, None] - _WORTH).all(axis=0), True).argmax()
        options = _between(multipliers)
        guess = np.searchsorted(options, np.append(multipliers, np.inf)[enough]) * (lacking > _WORTH).any()

        def is_met(at: int) -> bool:
            return self._is_met((costs + options[at] * regrets).argmin(axis=0), rule)

        return float(options[_first(cache(is_met), min(int(guess), len(options) - 1), len(options) - 1)])

    def _is_met(self, picks: np.ndarray, rule: int) -> bool:
        results = (self.assessed(picks, rule, model) for model in range(len(self.baselines[rule])))
        return not any(Budgets.of(own.baseline).unlimited().wants_more(own) for own in results)


class Switches(NamedTuple):
    """Where rows change their picks as λ rises, in that order."""

    multipliers: np.ndarray
    rows: np.ndarray
    old: np.ndarray
    new: np.ndarray


def _switches(costs: np.ndarray, regrets: np.ndarray) -> Switches:
    """Along each row's lower envelope of the (c, n) lines cost + λ · regret."""
    rows, picks, found = np.arange(costs.shape[1]), costs.argmin(axis=0), list[tuple[np.ndarray, ...]]()
    while len(rows) or not found:
        open_ = regrets[picks, rows] > 0
        rows, picks = rows[open_], picks[open_]
        gains = regrets[picks, rows] - regrets.take(rows, axis=1)
        extra = costs.take(rows, axis=1) - costs[picks, rows]
        meets = np.divide(extra, gains, out=np.full_like(gains, np.inf), where=gains > 0)
        multipliers, better = meets.min(axis=0), meets.argmin(axis=0)
        real = multipliers < np.inf
        found.append((multipliers[real], rows[real], picks[real], better[real]))
        rows, picks = rows[real], better[real]
    fields = [np.concatenate(field) for field in zip(*found)]
    order = np.argsort(fields[0])
    return Switches(*(field[order] for field in fields))


def _between(multipliers: np.ndarray) -> np.ndarray:
    """0, a value between each two of these ascending ones that differ, and one beyond the last."""
    distinct = multipliers[np.diff(multipliers, prepend=0.0) > 0]
    return np.concatenate([[0.0], (distinct[1:] + distinct[:-1]) / 2, 2 * distinct[-1:]])


def _first(holds: Callable[[int], bool], guess: int, last: int) -> int:
    """The first place up to `last` with a property that lasts, or else `last`. It looks near the guess."""
    low, high, stride = guess, guess, 1
    while low > 0 and holds(low - 1) and holds(guess):
        low, stride = max(low - stride, 0), 4 * stride
    while high < last and not holds(high):
        low, high, stride = high + 1, min(high + stride, last), 4 * stride
    return bisect.bisect_left(range(last), True, low, high, key=holds)


def _worth(answers: Answers, weights: np.ndarray) -> np.ndarray:
    worth = np.tensordot(weights, answers.credits, axes=1)
    if answers.prospects is not None:
        worth += _WARINESS * len(weights) * answers.prospects
    return rounded(worth, _WORTH)


def _totals(costs: np.ndarray | float, regrets: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    return sum(map(np.multiply, multipliers, regrets), np.asarray(costs))
