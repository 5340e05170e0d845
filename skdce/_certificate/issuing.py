"""From a counterfactual's measurements to its certificate."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from .._goals.goal import Rule
from .._goals.threshold import RateGoal
from .._table.words import counted
from .assessment import Assessment
from .certificate import Certificate
from .floors import floor_reasons
from .sentences import BOUNDS, of_data, of_others, of_outputs, of_rules, statistic_text, subject

_OF_ONE_RULE = (
    "statistic",
    "statistic_start",
    "statistic_limit",
    "rate",
    "rate_limit",
    "threshold",
    "worst_statistic",
)


def issue(
    results: Sequence[Sequence[Assessment]], *, held_out: bool = False, met_by: int = 0, cause: str = ""
) -> Certificate:
    """For the assessments of each rule under each model, the estimator first.

    Held-out rows may miss by chance a target that was `met_by` so many fitted rows. `cause` is what the
    solver knows about a missed target.
    """
    data = results[0][0]
    if len(results) == 1:
        return _of_rule(results[0], data, held_out, met_by, cause)
    rules = tuple(_of_rule(own, data, held_out, met_by, "") for own in results)
    reached = all(rule.reached for rule in rules)
    reasons = [f"Rule {k}: {rule.reason}" for k, rule in enumerate(rules, 1) if rule.reason]
    reason = " ".join(reasons + [cause] * bool(cause and not reached))
    words = of_rules(
        [own[0] for own in results], [dict(rule._sentences) for rule in rules], held_out=held_out
    )
    words |= of_data(data, held_out=held_out) | ({"Note": reason} if reason else {})
    return replace(
        max(rules, key=lambda rule: (not rule.reached, rule.ucl_y)),
        **{
            name: max(getattr(rule, name) for rule in rules)
            for name in ("w2", "w2_start", "ucl_y", "floor_y")
        },
        **dict.fromkeys(_OF_ONE_RULE, cast(Any, None)),
        reached=reached,
        certified=rules[0].certified and all(rule.certified for rule in rules),
        reason=reason,
        rules=rules,
        _sentences=tuple(words.items()),
    )


def _of_rule(
    results: Sequence[Assessment], data: Assessment, held_out: bool, met_by: int, cause: str
) -> Certificate:
    """All rules share the rows, which are measured once, in `data`."""
    result, *others = results
    baseline, terms, goal = result.baseline, result.baseline.terms, result.baseline.goal
    meets, (missed, reasons) = [_meets(own, met_by) for own in results], _budgets(result, data)
    order = sorted(range(len(others)), key=lambda k: (meets[k + 1], others[k].reached, others[k].progress))
    short = [k for k in order if not meets[k + 1]]
    failures = [] if meets[0] else [f"The target is not reached: {_shortfall(result)}"]
    if short:
        failures.append(
            f"The target is not reached under robust_to[{short[0]}]: {_shortfall(others[short[0]])}"
        )
        failures += [f"Nor is it under {counted(len(short) - 1, 'more model')}."] * (len(short) > 1)
    reached, reason = not failures, " ".join(filter(None, [*failures, cause * bool(failures), *reasons]))
    words = of_outputs(result, held_out=held_out, by_chance=meets[0] and not result.reached)
    words |= of_data(data, held_out=held_out)
    worst = others[order[0]] if others else None
    if worst:
        words["Other models"] = of_others(
            worst, order[0], len(others), by_chance=not (short or worst.reached)
        )
    words |= {"Note": reason} if reason else {}
    rule, rate = goal if isinstance(goal, Rule) else None, goal if isinstance(goal, RateGoal) else None
    x, y = data.on_data, result.on_outputs
    limit = result.statistic_limit if rule and (held_out or terms.assured) else math.nan
    return Certificate(
        sw2=data.sw2,
        w2=result.w2,
        distance=math.sqrt(data.sw2 / terms.geometry.variance),
        ucl_x=x.value,
        ucl_y=y.value,
        floor_x=x.floor,
        floor_y=y.floor,
        trim_x=x.trim,
        trim_y=y.trim,
        U_x=terms.U_x,
        U_y=terms.U_y,
        alpha=terms.alpha,
        confidence=x.method,
        confidence_y=y.method,
        n_samples=baseline.n,
        held_out=held_out,
        reached=reached,
        certified=None if terms.U_x is None and terms.U_y is None else reached and not missed,
        reason=reason,
        spend=data.spend,
        w2_start=baseline.start,
        statistic=result.statistic if rule else None,
        statistic_start=baseline.statistic if rule else None,
        statistic_limit=limit if rule else None,
        rate=result.statistic if rate else None,
        rate_limit=limit if rate else None,
        threshold=rate.value if rate else None,
        worst_model=order[0] if worst else None,
        worst_w2=worst.w2 if worst else None,
        worst_statistic=worst.statistic if worst and rule else None,
        _sentences=tuple(words.items()),
    )


def _meets(result: Assessment, met_by: int) -> bool:
    own = result.baseline.limits.own
    return result.reached or bool(
        met_by and own.may_hold(result.sampled_outputs, result.baseline.allowed, met_by)
    )


def _budgets(result: Assessment, data: Assessment) -> tuple[bool, list[str]]:
    """Whether a budget is missed, and the reasons for that or for an infinite limit."""
    baseline, terms, goal = result.baseline, result.baseline.terms, result.baseline.goal
    sides = {"U_x": (terms.U_x, data.ucl_x), "U_y": (terms.U_y, result.ucl_y)}
    missed = {
        name: f"The limit {limit:.3g} is over {name}={budget:.3g}."
        for name, (budget, limit) in sides.items()
        if budget and not limit <= budget
    }
    if isinstance(goal, Rule) and not result.assured:
        limit = statistic_text(goal, result.statistic_limit)
        missed["U_y"] = (
            f"The rule does not hold with confidence: its limit from {baseline.n:,} rows is {limit}."
        )
    floors = floor_reasons(baseline) if missed else {}
    infinite = {
        name: f"ucl_{name[-1]} is infinite: {baseline.n:,} rows cannot bound a tail that it does not trim."
        for name, (_, limit) in sides.items()
        if math.isinf(limit)
    }
    return bool(missed), list(
        (infinite | {name: floors.get(name, why) for name, why in missed.items()}).values()
    )


def _shortfall(result: Assessment) -> str:
    baseline, goal = result.baseline, result.baseline.goal
    progress = f"W2 went from {baseline.start:.3g} to {result.w2:.3g}"
    if isinstance(goal, Rule):
        found, bound = (statistic_text(goal, value) for value in (result.statistic, goal.bound))
        return f"{subject(goal)} is {found}, not {BOUNDS[goal.side]} {bound}."
    if goal.strict:
        return f"its inequality does not hold ({progress})."
    if baseline.is_met(result.outputs, result.w2):
        return f"{progress}, but only the rows with wild cells made that possible."
    return f"{progress}, and {'tol' if baseline.terms.U_y is None else 'U_y'} allows {baseline.allowed:.3g}."
