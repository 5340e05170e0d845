"""Rules as the user sees them."""

import textwrap
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ...._table.words import counted, number, title
from ..._core.html import Printed, paragraph, table_html
from ..._core.measure import Measure
from ..actions import Actor
from ..success import Success, success_for
from .search import Program


@dataclass(frozen=True)
class Rule:
    """What to do for one group of rows. It prints as a sentence.

    Attributes
    ----------
    condition, action : str
    columns : tuple
        The columns that the action changes.
    rows : int
        The rows that it changes.
    success : float
        The share of them that succeed once the rule is applied, by the real model.
    cost : float
        Their mean squared move, or with `prices` their mean spend.
    effect : float
        Its part of the change in the target's statistic, on the rows that were held out.
    followers : tuple
        The other columns that change with the action, so that the table's relations still hold.
    """

    condition: str
    action: str
    columns: tuple[Hashable, ...]
    rows: int
    success: float
    cost: float
    effect: float
    followers: tuple[Hashable, ...] = ()

    def __str__(self) -> str:
        return f"{f'if {self.condition}' if self.condition else 'always'}: {self._full_action}"

    @property
    def _full_action(self) -> str:
        names, verb = ", ".join(map(title, self.followers)), "follow" + "s" * (len(self.followers) == 1)
        return f"{self.action} ({names} {verb})" if self.followers else self.action


@dataclass(frozen=True, eq=False, repr=False)
class Rules(Printed, Sequence[Rule]):
    """A sequence of `Rule`. A row takes the first one that changes it.

    Attributes
    ----------
    delivered : float
        The share of the asked gain that the rules bring on the rows that were held out, under the model and
        the rule that do worst. NaN if nothing is asked.
    held_out : int
        Those rows. It is 0 for a table that is too small to spare any; `delivered` is then for all rows.
    enough : bool
        False if no few rules were found that meet the target.
    relative_cost : float
        Their cost on the whole table, over the counterfactual's.
    success : str
        What counts as success for a row.
    rows : int
        The rows that fall short of it as they are.
    coverage : float
        The share of those that succeed by the rules alone; NaN if there are none.
    cost : float
        The mean squared move over those rows, or with `prices` the mean spend.
    """

    delivered: float
    held_out: int
    enough: bool
    relative_cost: float
    success: str
    rows: int
    coverage: float
    cost: float
    _rules: tuple[Rule, ...]
    _sentences: tuple[str, ...]
    _measure: Measure
    _program: Program
    _actor: Actor
    _threshold: float | None
    _spares: bool  # whether rows that succeed as they are stay so

    def __len__(self) -> int:
        return len(self._rules)

    def __getitem__(self, index: Any) -> Any:
        return self._rules[index]

    def apply(self, X: Any = None) -> Any:
        """A copy of `X` (by default the explained table) with the rules applied, within the constraints.

        Where one model's outputs are to cross one threshold, rows that already do are left alone.
        """
        actor = self._actor if X is None else self._actor.on(X)
        success = (
            success_for(actor.question, actor.outputs, self._threshold, actor.question.weights(actor.table))
            if self._spares
            else None
        )
        rows, _, result = self._program.run(actor, subject_rows(actor, success))
        return actor.write(result.values, rows)

    def to_frame(self) -> pd.DataFrame:
        """A row for each rule."""
        names = ["condition", "action", "rows", "success", "cost", "effect"]
        cells = [[getattr(rule, name) for name in names] for rule in self]
        return pd.DataFrame(cells, columns=names, index=pd.RangeIndex(1, len(self) + 1, name="rule"))

    def _lines(self) -> list[str]:
        return textwrap.wrap(" ".join(self._sentences), 100) + [
            f"{place}. {rule}  [{self._figures(rule)}]" for place, rule in enumerate(self, 1)
        ]

    def _figures(self, rule: Rule) -> str:
        spend = f", spend {number(rule.rows * rule.cost)}" * (self._actor.question.schema.prices is not None)
        return f"{counted(rule.rows, 'row')}{spend}; {self._measure.change(rule.effect, 2)}"

    def _html(self) -> str:
        table = self.to_frame().replace({"condition": {"": "always"}})
        table = table.assign(
            action=[r._full_action for r in self], effect=[self._measure.change(r.effect, 2) for r in self]
        )
        table = table.assign(spend=table.rows * table.cost) if self._actor.question.schema.prices else table
        shown = table.drop(columns=["cost", *["success"] * (not self._spares)])
        return paragraph(" ".join(self._sentences)) + (table_html(shown) if self._rules else "")


def subject_rows(actor: Actor, success: Success | None) -> np.ndarray:
    """The rows that rules may change: those short of this success, or else all."""
    return np.arange(len(actor.table)) if success is None else np.flatnonzero(success.needed)
