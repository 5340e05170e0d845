"""The actions that rules choose among: what the counterfactual suggests, and variations of the best."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from ...._table.space import next_allowed
from ...._table.words import number
from ..._core.pairs import Pairs
from ..actions import Actor, amount_text, lead_of, strongest

_SIZES = (0.25, 0.5, 0.75, 0.92)  # quantiles of the counterfactual's moves
_BEYOND = (2.0, 4.0)  # times the last of those: a rule cannot fit its amount to each row
_ENDS = (0.1, 0.3, 0.5, 0.7, 0.9)  # quantiles of where its moves end
_LEAST_SHARE = 0.15  # of a variable's moves, for their way to be tried
_LENGTHS = (0.5, 1.0, 1.6, 2.5, 4.0, 7.0)  # of the mean move
_STRETCHES = (0.6, 0.8, 1.25, 1.7)
_NEWCOMERS = 6  # steps that are added to an action in a round


class Step(NamedTuple):
    """What an action does to one of the actor's variables."""

    variable: int
    verb: Literal["by", "up to", "down to", "set"]
    value: float


Action = tuple[Step, ...]  # ascending


def limits(actions: list[Action], count: int) -> np.ndarray:
    """(3, count, actions): a cell becomes itself plus the first, but within the other two."""
    found = np.zeros((3, count, len(actions))) + np.array([0, -np.inf, np.inf])[:, None, None]
    for at, action in enumerate(actions):
        for k, verb, value in action:
            found[{"by": [0], "up to": [1], "down to": [2], "set": [1, 2]}[verb], k, at] = value
    return found


def step_text(actor: Actor, step: Step, moves: np.ndarray) -> str:
    """`moves` are the sizes of the changes that it makes."""
    wording = actor.wordings[step.variable]
    if step.verb == "by":
        return amount_text(wording, step.value, moves)
    value = (
        wording.label(int(wording.codes(np.array(step.value)))) if wording.labels else number(step.value, 12)
    )
    words = {"up to": "raise {} to {}", "down to": "cap {} at {}", "set": "set {} to {}"}
    return words[step.verb].format(wording.name, value)


@dataclass(frozen=True, eq=False)
class Catalogue:
    actor: Actor
    pairs: Pairs
    rows: np.ndarray  # that the counterfactual moves
    width: int  # the most cells that an action changes

    def first(self) -> list[Action]:
        """Each step alone, and the mean move in its strongest variables at several lengths."""
        actor, lead = self.actor, lead_of(self.actor, self.pairs, self.rows)
        actions: list[Action] = [(step,) for step in self._steps]
        for width in range(2, 1 + min(self.width, len(actor.variables))):
            for strength in (lead.strength, lead.strength * ~actor.sets):
                values = strongest(actor, lead.action, strength, width)
                mean = [
                    Step(k, "set" if actor.sets[k] else "by", values[k])
                    for k in np.flatnonzero(~np.isnan(values)).tolist()
                ]
                actions += [
                    self._readable([self._stretched(step, length) for step in mean]) for length in _LENGTHS
                ]
        return self._allowed(actions)

    def around(self, action: Action, rng: np.random.Generator) -> list[Action]:
        """The action longer or shorter, in all or in part, and with a step dropped, swapped or added."""
        found = [[self._stretched(step, length) for step in action] for length in _STRETCHES]
        for step in action:
            rest = [other for other in action if other != step]
            alike = [other for other in self._steps if other.variable == step.variable]
            found += [rest, *([*rest, self._stretched(step, length)] for length in _STRETCHES[1:3])]
            found += [[*rest, alike[k]] for k in rng.permutation(len(alike))[:2]]
        others = [step for step in self._steps if step.variable not in {own.variable for own in action}]
        # The actor's variables come in order of their moves, so the first are drawn most.
        for k in np.argsort(rng.exponential(size=len(others)) * [1 + own.variable for own in others])[
            :_NEWCOMERS
        ]:
            found.append([*(self._stretched(step, 0.8) for step in action), others[k]])
        return self._allowed(list(map(self._readable, found)))

    @cached_property
    def _steps(self) -> list[Step]:
        found = (self._readable([step]) for steps in self._suggestions for step in steps)
        return [step for action in dict.fromkeys(found) for step in action]

    @cached_property
    def _suggestions(self) -> list[list[Step]]:
        """For each variable, before rounding."""
        return [list(self._suggested(k)) for k in range(len(self.actor.variables))]

    def _suggested(self, k: int) -> Iterator[Step]:
        j = self.actor.variables[k]
        rows = self.rows[self.pairs.changed[j, self.rows]]
        ends, moves = self.pairs.after[j, rows], self.pairs.after[j, rows] - self.pairs.before[j, rows]
        if self.actor.sets[k]:
            yield from (
                Step(k, "set", value) for value in lead_of(self.actor, self.pairs, self.rows).options[k]
            )
            return
        for way in (1, -1):
            if (these := way * moves > 0).sum() >= max(_LEAST_SHARE * len(rows), 1):
                sizes = np.quantile(way * moves[these], _SIZES)
                yield from (Step(k, "by", way * size) for size in (*sizes, *sizes[-1] * np.array(_BEYOND)))
                values = np.quantile(ends[these], _ENDS, method="nearest")
                yield from (Step(k, "up to" if way > 0 else "down to", value) for value in values)

    def _stretched(self, step: Step, length: float) -> Step:
        """A bound goes on by that share of a long move of the counterfactual's."""
        if step.verb in ("by", "set"):
            return step._replace(value=step.value * (length if step.verb == "by" else 1))
        sizes = [abs(own.value) for own in self._steps if own[:2] == (step.variable, "by")]
        return step._replace(
            value=step.value + (1 if step.verb == "up to" else -1) * (length - 1) * max(sizes, default=0) / 2
        )

    def _readable(self, steps: list[Step]) -> Action:
        """With amounts of two digits, and with bounds that are round and that their columns can hold."""
        actor, found = self.actor, []
        for k, verb, value in sorted(steps):
            space, side = actor.space.of(np.array([k])), 1 if verb == "up to" else -1
            if verb == "by":
                value = actor.rounded(np.full(len(actor.variables), value))[k]
            elif verb != "set":
                unit = max(
                    min(abs(own.value) for own in self._suggestions[k] if own.verb == "by") / 2,
                    1e-9 * actor.scale[k],
                )
                digits = -int(np.floor(np.log10(unit)))
                value = np.clip(
                    side * np.ceil(side * value * 10.0**digits - 1e-6) / 10.0**digits, space.low, space.high
                )
                value = next_allowed(space, np.round(value, max(digits, 0) + 6), side).item()
            found += [Step(k, verb, float(value))] * bool(np.isfinite(value))
        return tuple(found)

    def _allowed(self, actions: list[Action]) -> list[Action]:
        cells = self.actor.space.cells[:, 0]
        return [
            own
            for own in dict.fromkeys(actions)
            if 0 < sum(cells[step.variable] for step in own) <= max(self.width, 2 * (len(own) == 1))
        ]
