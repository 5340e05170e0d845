"""A certificate's findings in the target's own units."""

import math
from collections.abc import Sequence

import numpy as np

from .._goals.distribution import DistributionGoal, PairedGoal
from .._goals.goal import Goal, Rule
from .._goals.threshold import QuantileGoal, RateGoal
from .._table.words import counted, cutoff_text, number, percent, title
from .assessment import Assessment

BOUNDS = {1: "at least", -1: "at most"}
_BY_CHANCE = " The shortfall is within sampling error."


def of_outputs(result: Assessment, *, held_out: bool, by_chance: bool) -> dict[str, str]:
    """Sentences by their headings. The target may be missed `by_chance` alone."""
    goal, terms = result.baseline.goal, result.baseline.terms
    found = _found(result) + _BY_CHANCE * by_chance
    if terms.assured and not held_out and isinstance(goal, Rule):
        found += f" Its in-sample limit is {statistic_text(goal, result.statistic_limit)}."
    return {
        "Asked": "that " + asked(goal, terms.counted) + ", with confidence" * terms.assured + ".",
        _these(result): found,
        "Beyond them": _beyond(result, _claim(result) if held_out else None),
    }


def of_rules(
    results: Sequence[Assessment], words: Sequence[dict[str, str]], *, held_out: bool
) -> dict[str, str]:
    """For a list of rules, from the `words` on each."""
    lines = {
        "Asked": f"that {len(results)} rules all hold, on these {counted(len(results[0].outputs), 'row')}."
    }
    for k, (result, own) in enumerate(zip(results, words), 1):
        parts = own[_these(result)], own.get("Other models", "")
        lines[f"Rule {k}"] = " ".join([own["Asked"], *(part[0].upper() + part[1:] for part in parts if part)])
    claims = (f"under rule {k} {_claim(result)}" for k, result in enumerate(results, 1))
    return lines | {"Beyond these rows": _beyond(results[0], "; ".join(claims) if held_out else None)}


def of_data(result: Assessment, *, held_out: bool) -> dict[str, str]:
    words, budget = {"The data": _moved(result, held_out)}, result.baseline.terms.budget
    if result.spend is not None:
        limit = "" if budget is None else f", where the fitted rows had a budget of {number(budget, 6)}"
        words["Spend"] = f"{number(result.spend, 4)} in all{limit}."
    return words


def of_others(worst: Assessment, place: int, count: int, *, by_chance: bool) -> str:
    """For the worst of so many other models."""
    goal = worst.baseline.goal
    which = f"the worst of {count}, robust_to[{place}]," if count > 1 else "robust_to[0]"
    wanted = (
        f" It was to be {BOUNDS[goal.side]} {statistic_text(goal, goal.bound)}."
        if isinstance(goal, Rule)
        else ""
    )
    return f"under {which} {_found(worst)}{wanted}{_BY_CHANCE * by_chance}"


def asked(goal: Goal, cutoff: str = "") -> str:
    """`cutoff` says what a rate's threshold means."""
    if isinstance(goal, Rule):
        margin = goal.margin if isinstance(goal, QuantileGoal) else 0
        landing = f", with each moved row {number(margin)} or more past the threshold" * (margin > 0)
        return f"{subject(goal, cutoff)} be {BOUNDS[goal.side]} {statistic_text(goal, goal.bound)}{landing}"
    assert isinstance(goal, DistributionGoal)
    bound = f"{BOUNDS[goal.side]} " if goal.side else ""
    if isinstance(goal, PairedGoal) and goal.slope != 1:
        return f"each quantile of the outputs be {bound}{number(goal.slope, 6)} times what it was"
    if isinstance(goal, PairedGoal):
        way, side = ("fall", -goal.side) if goal.offset < 0 else ("rise", goal.side)
        amount = f"{BOUNDS[side]} " if side else ""
        return f"each quantile of the outputs {way} by {amount}{number(abs(goal.offset), 6)}"
    if len(goal.values) == 1:
        return f"each output be {bound}{number(goal.values[0], 6)}"
    quartiles = "{}, {} and {}".format(*map(number, np.quantile(goal.values, [0.25, 0.5, 0.75])))
    return f"each quantile of the outputs be {bound}that of the target, whose quartiles are {quartiles}"


def subject(goal: Rule, cutoff: str = "") -> str:
    weight = "" if goal.weight is None else title(goal.weight)
    if isinstance(goal, RateGoal):
        counts = f"{weight} in rows with outputs" if weight else "outputs"
        return f"the share of {counts} above {cutoff_text(goal.value)}" + f" ({cutoff})" * bool(cutoff)
    words = "the mean output"
    if isinstance(goal, QuantileGoal):
        words = (
            "the median output" if goal.level == 0.5 else f"the {100 * goal.level:g}% quantile of the outputs"
        )
    return words + f", weighted by {weight}," * bool(weight)


def statistic_text(goal: Rule, value: float) -> str:
    """With digits enough to tell it from the rule's bound."""
    scale, sign = (100, "%") if isinstance(goal, RateGoal) else (1, "")
    missed = not goal.accepts(value)
    told = (k for k in range(3, 9) if not missed or number(scale * value, k) != number(scale * goal.bound, k))
    if value != goal.bound:
        return number(scale * value, next(told, 9)) + sign
    is_round = float(f"{value:.6g}") == value  # and not a bound that is relative to the factual value
    return number(scale * value, 6 if is_round else 4) + sign


def _these(result: Assessment) -> str:
    return f"On these {counted(len(result.outputs), 'row')}"


def _beyond(result: Assessment, claim: str | None) -> str:
    if claim is None:
        return (
            "nothing is claimed, since the fit has seen some or all of these rows. The limits below are "
            "in-sample. For limits that hold for others, call `certify` on new rows."
        )
    return (
        f"in the population, with {100 - 100 * result.baseline.terms.failure:.6g}% confidence, {claim}. This "
        "assumes that the rows are independent draws, and that the model was not trained on them."
    )


def _found(result: Assessment) -> str:
    baseline, goal = result.baseline, result.baseline.goal
    if isinstance(goal, Rule):
        before, after = (statistic_text(goal, own.statistic) for own in (baseline, result))
        return f"the {_noun(goal)} {_change(before, after)}."
    before, after = (number(math.sqrt(w2)) for w2 in (baseline.start, result.w2))
    return f"the gap to the target (root mean square) {_change(before, after)}."


def _change(before: str, after: str) -> str:
    return f"stays at {after}" if before == after else f"goes from {before} to {after}"


def _noun(goal: Rule) -> str:
    return "share" if isinstance(goal, RateGoal) else "quantile" if isinstance(goal, QuantileGoal) else "mean"


def _claim(result: Assessment) -> str:
    goal, limit = result.baseline.goal, result.on_outputs
    if isinstance(goal, Rule):
        value, beyond = result.statistic_limit, result.baseline.limits.own(result.sampled_outputs).trim
        if math.isinf(value):
            return f"these rows are too few to bound the {_noun(goal)}"
        claim = f"the {_noun(goal)} is {BOUNDS[goal.side]} {statistic_text(goal, value)}{_apart(beyond)}"
        if weighing := result.baseline.terms.weighing:
            claim += (
                f", counting each {title(weighing.name)} up to {number(weighing.heaviest * weighing.mean)}"
            )
        return claim
    if math.isinf(limit.value):
        return "these rows are too few to bound the gap"
    return f"the gap is at most {number(math.sqrt(limit.value))}{_apart(limit.trim)}"


def _moved(result: Assessment, held_out: bool) -> str:
    if not result.changed:
        return "no row changed."
    variance, limit = result.baseline.terms.geometry.variance, result.on_data
    estimate, most = (number(math.sqrt(value / variance), 2) for value in (result.sw2, limit.value))
    beyond = f", and in the population by at most {most}{_apart(limit.trim)}"
    return (
        f"{percent(result.changed)} of the rows changed. Their distribution moved by {estimate} standard "
        f"deviations (the root of SW2){beyond * (held_out and math.isfinite(limit.value))}."
    )


def _apart(share: float) -> str:
    return f", apart from the most extreme {percent(share)} of rows" if share else ""
