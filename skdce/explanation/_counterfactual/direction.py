"""One direction of change that all rows share, each going as far along it as it needs."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..._fitting.question import Question
from ..._table.words import counted, number, percent
from .._core.html import Printed, paragraph, table_html
from .._core.pairs import Pairs, some
from .actions import Actor, Attempt, amount_text, lead_of, strongest
from .success import Success, success_for

_LENGTHS = 2.0 ** (np.arange(-16, 17) / 4)
_VARIABLES = 64
_TRIAL_ROWS = 96
_CURVE_ROWS = 1_000
_RUN_CELLS = 2**22
_SHOWN = 5


class _Ray(NamedTuple):
    action: np.ndarray  # (k,) at length 1
    onset: np.ndarray  # (k,) the length from which a level is set

    def travel(self, actor: Actor, success: Success, rows: np.ndarray, lengths: np.ndarray) -> Attempt:
        """Every row at every length, as (..., lengths, rows). A row that must fall goes backwards."""
        signed = np.outer(lengths, _signs(success, rows)).ravel()
        action, onset, sets = self.action[:, None], self.onset[:, None], actor.sets[:, None]
        result = actor.attempt(
            lambda part, origin: np.where(
                sets,
                np.where(signed[part] >= onset, action, origin),
                origin + np.nan_to_num(action) * signed[part],
            ),
            np.tile(rows, len(lengths)),
        )
        return Attempt(*(v.reshape(*v.shape[:-1], len(lengths), len(rows)) for v in result))


@dataclass(frozen=True, eq=False, repr=False)
class Direction(Printed):
    """The shared direction, and how many rows it helps at what cost.

    Attributes
    ----------
    steps : DataFrame
        A row for each column that changes: the `action` in words, the `change` at length 1, and the
        length from which a level is set or a number makes its first step (`from_length`). Length 1 is
        enough for half of the rows that the direction helps.
    curve : DataFrame
        By `length`: the `coverage` if no row may go further, and the mean `cost` of the rows covered.
    success : str
        What counts as success for a row.
    rows : int
        The rows that fall short of it as they are. The curve is measured on at most 1,000 of them.
    coverage, cost : float
        The end of the curve; NaN if no row falls short.
    """

    steps: pd.DataFrame
    curve: pd.DataFrame
    success: str
    rows: int
    coverage: float
    cost: float
    _ray: _Ray
    _actor: Actor
    _threshold: float | None

    def apply(self, X: Any = None, *, max_length: float = math.inf) -> Any:
        """A copy of `X` (by default the explained table), each row moved as far as it needs.

        A row that no length up to `max_length` brings to success stays as it is.
        """
        if not max_length > 0:
            raise ValueError(f"`max_length` must be above 0, got {max_length!r}.")
        actor = self._actor if X is None else self._actor.on(X)
        success = success_for(
            actor.question, actor.outputs, self._threshold, actor.question.weights(actor.table)
        )
        lengths = _LENGTHS[max_length >= _LENGTHS] if max_length >= _LENGTHS[0] else np.array([max_length])
        rows = np.flatnonzero(success.needed)
        values = actor.factual(rows)
        size = max(1, _RUN_CELLS // (len(lengths) * max(1, len(values))))
        for start in range(0, len(rows) * bool(len(actor.variables)), size):
            part = rows[start : start + size]
            result = self._ray.travel(actor, success, part, lengths)
            met = success.met(result.outputs, part)
            best = np.where(met, success.gain(result.outputs, part), -np.inf).argmax(axis=0)
            helped = np.flatnonzero(met.sum(axis=0))
            values[:, start + helped] = result.values[:, best[helped], helped]
        return actor.write(values, rows)

    def _headline(self) -> str:
        if self.steps.empty:
            cause = "the counterfactual gives no lead" if self.rows else "no row falls short"
            return f"No direction: {cause}. Success: {self.success}."
        return (
            f"One direction for the {counted(self.rows, 'row')} short of success; "
            f"{percent(self.coverage)} of them succeed, at a mean cost of {number(self.cost)}. "
            f"Success: {self.success}."
        )

    def _lines(self) -> list[str]:
        now = self.steps["action"][~(self.steps["from_length"] > 1)].tolist()
        more, later = len(now) - _SHOWN, len(self.steps) - len(now)
        steps = ", ".join([*now[:_SHOWN], *[f"and {more} more"] * (more > 0)])
        beyond = f"; {counted(later, 'more column')} further on" * bool(later)
        return [self._headline()] + [f"Enough for half of those (length 1): {steps}{beyond}"] * bool(steps)

    def _html(self) -> str:
        half = " Length 1 is enough for half of those." * (not self.steps.empty)
        return paragraph(self._headline() + half) + (
            "" if self.steps.empty else table_html(self.steps[["action"]])
        )


def find_direction(question: Question, pairs: Pairs, width: int | None, threshold: float | None) -> Direction:
    success = success_for(question, pairs.outputs_before, threshold, question.weights(pairs.table))
    rng = pairs.rng()
    actor, needed = Actor.of(question, pairs, _VARIABLES), np.flatnonzero(success.needed)
    moved = some(rng, np.flatnonzero(success.needed & pairs.changed.any(axis=0)), _CURVE_ROWS)
    ray = _Ray(*np.full((2, len(actor.variables)), np.nan))
    curve = _curve(np.zeros((0, 1), dtype=bool), np.zeros((0, 1)), _LENGTHS[:0])
    coverage = cost = math.nan
    if len(moved):
        ray = _best_ray(
            actor, success, _rays(actor, pairs, success, moved, width), some(rng, needed, _TRIAL_ROWS)
        )
        ray = _at_half(actor, success, ray, some(rng, needed, 2 * _TRIAL_ROWS))
        rows = some(rng, needed, _CURVE_ROWS)
        result = ray.travel(actor, success, rows, _LENGTHS)
        curve = _curve(success.met(result.outputs, rows), result.costs, _LENGTHS)
        coverage, cost = map(float, curve.iloc[-1])
    elif len(needed):
        coverage = 0.0
    steps = _steps(actor, ray)
    return Direction(steps, curve, success.text, len(needed), coverage, cost, ray, actor, threshold)


def _signs(success: Success, rows: np.ndarray) -> np.ndarray:
    """1 for the rows that must go the way most rows go, and -1 for the others."""
    gaps = success.gap(success.start, slice(None))
    return np.sign(gaps[rows]) * (np.sign(np.sign(gaps).sum()) or 1.0)


def _rays(actor: Actor, pairs: Pairs, success: Success, rows: np.ndarray, width: int | None) -> list[_Ray]:
    """The counterfactual's mean move: whole, without its levels, and cut down to its strongest variables."""
    lead = lead_of(actor, pairs, rows, _signs(success, rows))
    most = int(min(width or math.inf, pairs.schema.max_changes or math.inf, actor.space.cells.sum()))
    strengths = [lead.strength * (lead.strength >= 0.02 * lead.strength.max()), lead.strength * ~actor.sets]
    actions = [strongest(actor, lead.action, s, most) for s in strengths[: 1 + actor.sets.any()]]
    actions += [strongest(actor, lead.action, lead.strength, few) for few in (8, 4, 2) if few < most]
    # A level is set at the length by which about half the rows would have taken it.
    onset = _LENGTHS[np.searchsorted(_LENGTHS[:-5], 1 / np.maximum(lead.strength, 1e-9))]
    return [_Ray(action, np.where(actor.sets, onset, np.nan)) for action in actions]


def _best_ray(actor: Actor, success: Success, rays: list[_Ray], rows: np.ndarray) -> _Ray:
    """The ray with the most area under its curve of coverage against the logarithm of cost."""

    def least_costs(ray: _Ray) -> np.ndarray:
        result = ray.travel(actor, success, rows, _LENGTHS[::2])
        return np.where(success.met(result.outputs, rows), result.costs, np.inf).min(axis=0)

    costs = np.array([least_costs(ray) for ray in rays])
    dearest = costs[np.isfinite(costs)].max(initial=1e-300)
    return rays[int(np.log(np.clip(costs, 1e-300, 30 * dearest)).sum(axis=1).argmin())]


def _at_half(actor: Actor, success: Success, ray: _Ray, rows: np.ndarray) -> _Ray:
    """Scaled so that length 1 is enough for half of the rows that it can help."""
    met = success.met(ray.travel(actor, success, rows, _LENGTHS).outputs, rows)
    if not met.any():
        return ray
    length = np.quantile(_LENGTHS[met.argmax(axis=0)[met.any(axis=0)]], 0.5, method="higher")
    return _Ray(np.where(actor.sets, ray.action, ray.action * length), ray.onset / length * (1 - 1e-9))


def _curve(met: np.ndarray, costs: np.ndarray, lengths: np.ndarray) -> pd.DataFrame:
    """From (lengths, rows) results. It ends where the last row that can succeed has."""
    covered = np.logical_or.accumulate(met, axis=0)
    paid = (costs * (covered & (np.cumsum(covered, axis=0) == 1))).sum(axis=1).cumsum()
    counts = covered.sum(axis=1)
    columns = {"coverage": counts / met.shape[1], "cost": paid / np.maximum(counts, 1)}
    end = counts.argmax() + 1 if len(counts) else 0
    return pd.DataFrame(columns, index=pd.Index(lengths, name="length")).iloc[:end]


def _steps(actor: Actor, ray: _Ray) -> pd.DataFrame:
    """A number that does not get to its next value at length 1 begins to change later, as a level does."""
    grain, amounts = actor.space.grain[:, 0], actor.rounded(ray.action)
    onset = np.where(
        actor.sets,
        ray.onset,
        np.where(np.isnan(amounts), grain / 2 / np.maximum(abs(ray.action), 1e-300), np.nan),
    )
    amounts = np.where(np.isnan(amounts), np.copysign(grain, ray.action), amounts)
    size = np.where(onset > 1, -onset, np.where(actor.sets, 1 / ray.onset, abs(ray.action) / actor.scale))
    order = [k for k in np.argsort(-size, kind="stable") if not np.isnan(ray.action[k])]
    words = [
        (
            f"set {wording.name} to {wording.label(int(wording.codes(amounts[k])))}"
            if actor.sets[k]
            else amount_text(wording, amounts[k])
        )
        + f" from length {number(onset[k], 2)}" * bool(onset[k] > 1)
        for k in order
        for wording in [actor.wordings[k]]
    ]
    names = [actor.question.schema.variables[actor.variables[k]].name for k in order]
    return pd.DataFrame(
        {
            "action": words,
            "change": np.where(actor.sets, np.nan, ray.action)[order],
            "from_length": onset[order],
        },
        index=pd.Index(names, name="column", tupleize_cols=False),
    )
