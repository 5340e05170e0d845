"""A counterfactual in sentences: for the printout, and for the opening of the report."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..._certificate.certificate import Certificate
from ..._table.words import counted, number, percent
from .._core.changes import OTHER, Change
from .._core.html import paragraph, table_html
from .._core.pairs import Pairs
from .._core.tables import column_shares, main_moves
from .robustness import Robustness, caveat
from .rules.rules import Rules
from .yardsticks import Yardstick

_TOLD = 0.8  # of the effects' sizes: the report opens with the changes that make up so much,
_MOST_TOLD = 5  # but with no more than these
_TABLE_ROWS = 25


class Story(NamedTuple):
    pairs: Pairs
    main: Yardstick
    changes: list[Change]
    certificate: Certificate

    def facts(self, outputs: str) -> list[str]:
        """`outputs` tells the mean output, and the plain rate if there is one."""
        main, verdict = self.main, "reached" if self.certificate.reached else "not reached"
        plain = main.weights is None and (main.measure.is_share or not main.goal.all_or_nothing)
        return [
            f"Explanation: target {' '.join(self._target_text().split())} {verdict}",
            outputs if plain else f"{outputs.partition(';')[0]}; {self._outcome()}",
            f"Changed: {self._extent()}" + f". Effects are on {main.measure.name}" * bool(self.changes),
        ]

    def change(self, change: Change) -> str:
        spend = self.pairs.spend
        paid = (
            "" if spend is None else f", for a spend of {number(spend[change.variable, change.rows].sum())}"
        )
        return f"{change.text(self.pairs)}{paid}; effect {self.main.measure.change(change.effect)}"

    def table(self) -> str:
        """As HTML, with a row for each way in which a column changes."""
        pairs, measure, rows = self.pairs, self.main.measure, {}
        for change in self.changes:
            j = change.variable
            typical = (
                main_moves(pairs, j, 2) if change.way == OTHER else number(change.typical(pairs), signed=True)
            )
            row = {
                "rows": len(change.rows),
                "typical change": typical,
                "effect": measure.change(change.effect, 2),
            }
            spend = {} if pairs.spend is None else {"spend": pairs.spend[j, change.rows].sum()}
            rows[change.name(pairs) + " (follows)" * (not pairs.schema.movable[j, 0])] = row | spend
        note = paragraph(f"The typical change is the median. The effect is that on {measure.name}.")
        return note + table_html(
            pd.DataFrame.from_dict(rows, orient="index").rename_axis("column"), _TABLE_ROWS
        )

    def other_models(self) -> str:
        words = (
            dict(own._sentences).get("Other models") for own in (self.certificate, *self.certificate.rules)
        )
        found = next(filter(None, words), None)
        return caveat(self.main.goal, self.pairs) if found is None else f"Other models: {found}"

    def _outcome(self) -> str:
        main, rows = self.main, np.arange(len(self.pairs))
        before, after = (main.measure.value(main.statistic(y, rows)) for y in (main.before, main.after))
        return f"{main.measure.name}: {before} → {after}"

    def _extent(self) -> str:
        pairs, spend = self.pairs, self.certificate.spend
        rows, cells = int(pairs.changed.any(axis=0).sum()), round(column_shares(pairs).sum() * len(pairs))
        paid = "" if spend is None else f", for a spend of {number(spend, 4)}"
        share = f"{rows:,} of {counted(len(pairs), 'row')} ({percent(rows / len(pairs))})"
        return f"{share}, {counted(cells, 'cell')}{paid}"

    def _target_text(self) -> str:
        if self.certificate.rules:
            return f"of {counted(len(self.certificate.rules), 'rule')}"
        if np.ndim(target := self.main.question.target):
            return f"of {counted(np.size(target), 'value')}"
        return f"{target.dist.name} distribution" if hasattr(target, "dist") else str(target)


def opening(story: Story, rules: Rules, others: Robustness | None) -> dict[str, list[str]]:
    """By heading, a paragraph and then any items of a list."""
    certificate = story.certificate
    asked, found = zip(
        *([text for _, text in own._sentences[:2]] for own in certificate.rules or [certificate])
    )
    least = "least change to" if certificate.spend is None else "least spend on"
    question = f"What is the {least} these {counted(len(story.pairs), 'row')} that meets the target?"
    verdict = f"The target is {'reached' if certificate.reached else 'not reached'}."
    if len(asked) == 1:
        asking, answer = [f"{question} The target is {asked[0]}"], [f"{verdict} {_sentence(found[0])}"]
    else:
        asking = [f"{question} All of these must hold:", *(_sentence(own) for own in asked)]
        answer = [verdict, *(f"Rule {k}: {own}" for k, own in enumerate(found, 1))]
    return {
        "The question": asking,
        "The answer": [f"{answer[0]} {certificate.reason}".strip(), *answer[1:]],
        "What to change": _what_to_change(story),
        "What it costs": [_costs(story, rules)],
        "How sure we are": [_sureness(story, others)],
    }


def _what_to_change(story: Story) -> list[str]:
    if not story.changes:
        return ["Nothing."]
    sizes, measure = np.array([abs(change.effect) for change in story.changes]), story.main.measure
    count = min(int((sizes.cumsum() < _TOLD * sizes.sum()).sum()) + 1, _MOST_TOLD)
    items = [_sentence(story.change(change)) for change in story.changes[:count]]
    if rest := [change.effect for change in story.changes[count:] if change.effect]:
        items.append(f"{counted(len(rest), 'smaller change')}; effect {measure.change(sum(rest))}")
    return [f"Each row gets its own change. These matter most, with their effects on {measure.name}:", *items]


def _costs(story: Story, rules: Rules) -> str:
    certificate = story.certificate
    words = (
        f"It changes {story._extent()}. That moves the data's distribution by "
        f"{number(certificate.distance, 2)} standard deviations."
    )
    if not rules:
        return words
    kind, share = "cost" if certificate.spend is None else "spend", percent(round(rules.delivered, 2))
    return (
        f"{words} In its place, {counted(len(rules), 'if-then rule')} would bring {share} of the asked gain, "
        f"at {number(rules.relative_cost, 2)} times the {kind}."
    )


def _sureness(story: Story, others: Robustness | None) -> str:
    rows = "The fit has seen some or all of these rows, so nothing is certified for other rows."
    if story.certificate.held_out:
        words = dict(story.certificate._sentences)
        rows = _sentence(words.get("Beyond them") or words["Beyond these rows"])
    if others is None:
        return f"{rows} {story.other_models().partition(': see')[0]}. No retrained model was tried."
    headline, _, signs, *remarks = others._lines()
    return " ".join([rows, _sentence(headline.removeprefix("Robustness: ")) + ".", signs, *remarks])


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
