"""Choose rules on part of the rows, and report them on the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._core.pairs import Pairs
from ..actions import Actor, Attempt
from ..success import Success, success_for
from ..yardsticks import Yardstick
from .catalogue import step_text
from .conditions import group_text
from .report import ENOUGH, Report
from .rules import Rule, Rules, subject_rows
from .search import Aim, Program, Search, credited

_VARIABLES = 10  # that the rules choose among
_MOST_COVERAGE = 0.9  # by default; the last rows cost a rule far more than they cost the counterfactual
_HELD_OUT = 4  # one row in so many
_FEWEST_HELD = 15  # rows that rules may change; fewer would say nothing
_SEVERAL = 3
_OVER = 1.04  # times the asked gain: rules do a little worse on rows that they were not chosen on


class Options(NamedTuple):
    most: int
    width: int
    coverage: float | None
    threshold: float | None
    unseen: list[int]  # variables that no condition may test


def find_rules(
    pairs: Pairs, yardsticks: Sequence[Sequence[Yardstick]], main: Yardstick, options: Options
) -> Rules:
    """`yardsticks` are by rule and model. The figures are in the statistic of the `main` one."""
    question, every = main.question, [own for rule in yardsticks for own in rule]
    success = success_for(question, main.before, options.threshold, main.weights)
    # A class, or a bound on every output, has no statistic but the share of rows that cross.
    crosses = len(every) == 1 and success.threshold is not None
    by_rows = (
        options.threshold is not None or options.coverage is not None or (crosses and not main.goal.selective)
    )
    aims = [Aim(own.question.response, own.credits, own.need) for own in every]
    aims = [_coverage_aim(main, success, options.coverage)] if by_rows else aims
    aims = [aim for aim in aims if aim.wanted > 0]

    actor, spares = Actor.of(question, pairs, _VARIABLES), by_rows or crosses
    subject = subject_rows(actor, success if spares else None)
    held = _held_out(pairs, len(subject))
    over = _OVER if held.any() and main.goal.selective and not by_rows else 1.0
    program, chosen = _chosen(actor, pairs, aims, subject, held, options, over)
    program = _proven(actor, aims, program, subject[held[subject]])

    rows, rule, result = program.run(actor, subject)
    outputs, shown = main.before.copy(), np.flatnonzero(held if held.any() else ~held)
    credits = np.zeros((len(aims), len(pairs)))
    outputs[rows], credits[:, rows] = result.outputs, credited(actor, aims, result, rows)
    shares = credits[:, shown] / np.array([aim.wanted for aim in aims])[:, None]
    report = Report(pairs, main, success if by_rows else None, shown, outputs, shares)
    rules = [
        _rule(actor, program, index, rows[mine], Attempt(*(f[..., mine] for f in result)), success, report)
        for index in range(len(program.groups))
        if (mine := rule == index).any()
    ]
    sentences = [report.verdict(len(rules), chosen, options.most, options.width)]
    if rules:
        sentences += [report.gain(), report.cost(len(rows), float(result.costs.sum()))]
        sentences += [f"They leave a row alone if {success.text} already."] * spares
        sentences += ["A row takes the first rule that changes it."] * (len(rules) > 1)
    short, needed = int(success.needed.sum()), success.needed[rows]
    return Rules(
        delivered=report.delivered,
        held_out=int(held.sum()),
        enough=not aims or min(report.delivered, chosen) >= ENOUGH,
        relative_cost=float(result.costs.sum()) / (float(pairs.costs.sum()) or math.nan),
        success=success.text,
        rows=short,
        coverage=int(success.met(result.outputs, rows).sum()) / (short or math.nan),
        cost=float(result.costs[needed].sum()) / (short or math.nan),
        _rules=tuple(rules),
        _sentences=tuple(sentences),
        _measure=report.measure,
        _program=program,
        _actor=actor,
        _threshold=options.threshold,
        _spares=spares,
    )


def _chosen(
    actor: Actor,
    pairs: Pairs,
    aims: list[Aim],
    subject: np.ndarray,
    held: np.ndarray,
    options: Options,
    over: float,
) -> tuple[Program, float]:
    """Rules for `over` times what is wanted, and the share of that which they gain on their own rows."""
    if not (aims and len(actor.variables) and len(rows := subject[~held[subject]])):
        return Program(), 0.0
    higher = [aim._replace(wanted=over * aim.wanted) for aim in aims]
    budget = (actor.question.terms.budget or math.inf) / len(pairs)
    search = Search(actor, pairs, higher, rows, int((~held).sum()), options.most, budget, options.unseen)
    program, progress = search.program(min(options.width, pairs.schema.max_changes or options.width))
    return program, over * progress


def _proven(actor: Actor, aims: list[Aim], program: Program, held: np.ndarray) -> Program:
    """Without the rules that change several held-out rows and gain nothing there."""
    if not program.groups:
        return program
    rows, rule, result = program.run(actor, held)
    gains = credited(actor, aims, result, rows).sum(axis=0)
    kept = [
        k for k in range(len(program.groups)) if (rule == k).sum() < _SEVERAL or gains[rule == k].sum() > 0
    ]
    return Program([program.groups[k] for k in kept], [program.actions[k] for k in kept])


def _coverage_aim(main: Yardstick, success: Success, coverage: float | None) -> Aim:
    """To bring a share of the rows over a threshold: by default about what the counterfactual does."""
    if success.threshold is None:
        raise ValueError("`coverage` needs a threshold, and this target has none. Pass `threshold` too.")
    rows = np.flatnonzero(success.needed)
    if coverage is None and len(rows):
        coverage = min(success.met(main.after[rows], rows).mean() or 1.0, _MOST_COVERAGE)
    return Aim(main.question.response, success.gain, (coverage or 0.0) * len(rows) / len(main.before))


def _held_out(pairs: Pairs, subject: int) -> np.ndarray:
    """Marks rows that are evenly spaced in their outputs, so that both parts have as much to gain."""
    held = np.zeros(len(pairs), dtype=bool)
    if subject >= _HELD_OUT * _FEWEST_HELD:
        held[np.argsort(pairs.outputs_before, kind="stable")[_HELD_OUT // 2 :: _HELD_OUT]] = True
    return held


def _rule(
    actor: Actor,
    program: Program,
    index: int,
    rows: np.ndarray,
    result: Attempt,
    success: Success,
    report: Report,
) -> Rule:
    pairs = report.pairs
    moves, names = abs(result.values - actor.factual(rows)), [own.name for own in pairs.schema.variables]
    steps = [step for step in program.actions[index] if (moves[step.variable] > 0).any()]
    own = [actor.variables[step.variable] for step in steps]
    return Rule(
        group_text(pairs, program.groups[index]),
        ", ".join(step_text(actor, step, moves[step.variable]) for step in steps),
        tuple(names[j] for j in own),
        len(rows),
        float(success.met(result.outputs, rows).mean()),
        float(result.costs.mean()),
        report.effect(rows),
        tuple(names[j] for j in np.setdiff1d(actor.reach[(moves > 0).any(axis=1)], own)),
    )
