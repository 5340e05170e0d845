"""Choose rules on some rows, for the target's own statistic under every model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...._models.response import Response
from ..._core.pairs import Pairs, some
from ..actions import Actor, Attempt
from .catalogue import Action, Catalogue, limits
from .conditions import Group, candidate_tests, conjoined, members
from .lists import Lister, Listing, Trials

_SEARCH_ROWS, _FINAL_ROWS = 500, 4_000  # on which all actions are tried, and then the best
_ROUNDS = 3  # of variations
_SURE = 2.0  # standard errors by which a test or a further rule must pay, if it is to hold for other rows
_PARENTS = 8  # actions that are varied in a round
_PRICES = (0.5, 3_000.0)  # times the counterfactual's cost for its gain: the range in which rules pay


class Aim(NamedTuple):
    """What rules are to gain under one model."""

    response: Response
    credits: Callable[[np.ndarray, np.ndarray], np.ndarray]  # of some outputs, for those rows
    wanted: float  # a mean over all rows


@dataclass(frozen=True, eq=False)
class Program:
    """The rules as they run. A row takes the first that changes it."""

    groups: Sequence[Group] = ()
    actions: Sequence[Action] = ()

    def run(self, actor: Actor, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, Attempt]:
        """Of these rows, those that a rule changes; which rule that is; and what comes of it."""
        matrix, rule = np.vstack([actor.table.matrix, actor.outputs]), np.full(len(rows), -1)
        result = Attempt(actor.factual(rows), actor.outputs[rows], np.zeros(len(rows)))
        for index, (group, action) in enumerate(zip(self.groups, self.actions)):
            places = np.flatnonzero((rule < 0) & members(group, matrix)[rows])
            tried = attempted(actor, [action], rows[places])
            for whole, part in zip(result, tried):
                whole[..., places] = part
            rule[places[tried.costs > 0]] = index
        return rows[rule >= 0], rule[rule >= 0], Attempt(*(field[..., rule >= 0] for field in result))


def attempted(actor: Actor, actions: list[Action], rows: np.ndarray) -> Attempt:
    """Each action in turn on all the rows."""
    ends, which = limits(actions, len(actor.variables)), np.repeat(np.arange(len(actions)), len(rows))

    def wanted(part: np.ndarray, origin: np.ndarray) -> np.ndarray:
        amount, low, high = ends.take(which[part], axis=-1)
        return np.clip(origin + amount, low, high)

    return actor.attempt(wanted, np.tile(rows, len(actions)))


def credited(actor: Actor, aims: Sequence[Aim], result: Attempt, rows: np.ndarray) -> np.ndarray:
    """(aims, m): what an attempt on these rows gains."""
    moved, gains = np.flatnonzero(result.costs > 0), np.zeros((len(aims), len(rows)))
    answers = {actor.question.response: result.outputs[moved]}
    for own, aim in zip(gains, aims):
        if aim.response not in answers:
            answers[aim.response] = actor.answers(aim.response, result.values[:, moved], rows[moved])
        own[moved] = np.nan_to_num(aim.credits(answers[aim.response], rows[moved]))
    return gains


@dataclass(frozen=True, eq=False)
class Search:
    actor: Actor
    pairs: Pairs
    aims: Sequence[Aim]
    rows: np.ndarray  # to choose on: all that rules may change, among
    count: int  # so many rows
    most: int
    budget: float  # for an average row
    unseen: Sequence[int]  # variables that no condition may test

    def program(self, width: int) -> tuple[Program, float]:
        """The rules, and the share of what is wanted that they gain on these rows."""
        rng, moved = self.pairs.rng(), self.pairs.changed.sum(axis=0) > 0
        lead = self.rows[moved[self.rows]] if moved[self.rows].any() else np.flatnonzero(moved)
        catalogue, sample = Catalogue(self.actor, self.pairs, lead, width), some(rng, self.rows, _SEARCH_ROWS)
        conditions = candidate_tests(self.pairs, self.rows, self.actor.variables, self.unseen)
        matrix = np.vstack([self.pairs.before, self.pairs.outputs_before])
        sure = _SURE if self.count < len(self.pairs) else 0.0  # with none held out, they describe these rows

        def listed(trials: Trials, rows: np.ndarray) -> tuple[Listing, list[int]]:
            """The best list, and the actions of those that were tried, its own first."""
            cells, share = matrix.take(rows, axis=1), self.count * len(rows) / len(self.rows)
            lister = Lister(trials, np.array([own.holds(cells) for own in conditions]), self.most, sure)
            price = share * float(self.pairs.costs.mean())
            best, tried = lister.cheapest((_PRICES[0] * price, _PRICES[1] * price), share * self.budget)
            return best, list(
                dict.fromkeys(entry.action for own in (best, *tried[::-1]) for entry in own.entries)
            )

        if not (actions := catalogue.first()):
            return Program(), 0.0
        best, good = listed(trials := self._trials(actions, sample), sample)
        for _ in range(_ROUNDS):
            varied = (own for k in good[:_PARENTS] for own in catalogue.around(actions[k], rng))
            if fresh := [own for own in dict.fromkeys(varied) if own not in actions]:
                actions, trials = actions + fresh, trials.joined(self._trials(fresh, sample))
                best, good = listed(trials, sample)
        if len(sample) < len(self.rows) and good:
            actions, rows = [actions[k] for k in good], some(rng, self.rows, _FINAL_ROWS)
            best, _ = listed(self._trials(actions, rows), rows)
        groups = [conjoined([conditions[test] for test in entry.tests]) for entry in best.entries]
        return Program(groups, [actions[entry.action] for entry in best.entries]), best.progress

    def _trials(self, actions: list[Action], rows: np.ndarray) -> Trials:
        result, share = attempted(self.actor, actions, rows), self.count * len(rows) / len(self.rows)
        gains = credited(self.actor, self.aims, result, np.tile(rows, len(actions)))
        gains /= share * np.array([[aim.wanted] for aim in self.aims])
        shape = len(actions), len(rows)
        return Trials(
            gains.reshape(-1, *shape).astype(np.float32), result.costs.reshape(shape).astype(np.float32)
        )
