"""What every explanation offers, whether the change is proposed or has happened."""

import math
from collections.abc import Iterator
from functools import cached_property
from html import escape
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from ..._table.words import cutoff_text, number, percent
from . import segments, tables
from .changes import Change, changes_of
from .html import Printed, bullets, paragraph, text
from .measure import Measure
from .pairs import Pairs

MAIN_CHANGES = 3


class Comparison(Printed):
    """Rows beside their counterparts. Tables are worked out when first asked for."""

    _SIDES: ClassVar[tuple[str, str]]  # what the rows and their counterparts are called
    _PROPOSED: ClassVar[bool]  # whether each row's own move means something
    _pairs: Pairs
    _settings: dict[str, Any]

    def summary(self) -> pd.DataFrame:
        """A row for each column, the largest effect first.

        `changed` is the share of rows that change. `mean_change` and `shift_10` to `shift_90` are the
        changes of the mean and of those percentiles. `moves` names the main moves between levels.
        `effect` is the column's part of the change in a rule's statistic, or else in the mean output, by
        the real model. `effect_share` is that as a share of all parts.

        Raises have their own count, median size and effect, in `raise_rows`, `raise_size` and
        `raise_effect`, and so have cuts. `typical_change` is the size of the way with more effect, with
        its sign. With prices, there is also the `spend`.
        """
        return self._summary.copy()

    def changes(self) -> pd.DataFrame:
        """A row for each changed cell, under the table's own index.

        The columns are `row` (the position), `column`, `before`, `after` and, for numbers, `change`.
        With prices, there is also the `spend`.
        """
        return tables.changes(self._pairs)

    def segments(self, by: Any, *, bins: int = 4) -> pd.DataFrame:
        """Outcome, share changed and cost for each group of rows.

        Parameters
        ----------
        by : column, or array with a label for each row
            Numbers and dates with more than ten distinct values are cut into `bins` groups of about
            equal size; an array of whole numbers is not. Missing labels form a group.
        bins : int, default=4
        """
        check_count(bins, "bins")
        return segments.segments(self._pairs, by, bins, self._threshold)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return tables.summary(self._pairs, self._changes)

    @property
    def _measure(self) -> Measure:
        return Measure()

    @property
    def _effects(self) -> np.ndarray:
        """(d, WAYS): the parts of the change in the measure."""
        raise NotImplementedError

    @cached_property
    def _changes(self) -> list[Change]:
        return changes_of(self._pairs, self._effects)

    def _parts(self) -> tuple[list[tuple[str, float]], float]:
        """Named parts of the change in the measure, the largest first, and what they leave of it."""
        return [(change.name(self._pairs), change.effect) for change in self._changes], 0.0

    @property
    def _threshold(self) -> float | None:
        """The output above which a row counts towards a rate, if there is one."""
        response = self._pairs.response
        return response.cutoff if response.decides or response.method == "predict_proba" else None

    @property
    def _samples(self) -> tuple[np.ndarray, np.ndarray]:
        """The outputs on both sides."""
        return self._pairs.outputs_before, self._pairs.outputs_after

    def _target_curve(self, levels: np.ndarray) -> tuple[np.ndarray | None, str]:
        """What the target asks for at these levels, NaN where it asks for nothing, and its name."""
        return None, ""

    def _facts(self) -> list[str]:
        """A headline, then what a reader must know, a sentence each."""
        raise NotImplementedError

    def _outputs_fact(self) -> str:
        before, after = self._samples
        fact = f"Mean output: {number(before.mean(), 4)} → {number(after.mean(), 4)}"
        if (threshold := self._threshold) is not None:
            rates = " → ".join(percent(float(np.mean(side > threshold))) for side in (before, after))
            fact += f"; share above {cutoff_text(threshold)}: {rates}"
        return fact

    def _ranking(self) -> np.ndarray:
        """The variables, from the largest effect to the least."""
        order = np.lexsort((-self._pairs.changed.mean(axis=1), -abs(self._effects.sum(axis=1))))
        return order[~self._pairs.schema.mask("identifier")[order]]

    def _main_changes(self) -> Iterator[str]:
        raise NotImplementedError

    def _remarks(self) -> list[str]:
        """What follows the main changes."""
        return []

    def _evidence(self) -> str:
        """The statistical statement, as lines of plain text."""
        raise NotImplementedError

    def _lines(self) -> list[str]:
        return [
            *self._facts(),
            *(f"- {line}" for line in self._main_changes()),
            *self._remarks(),
            *self._evidence().splitlines(),
        ]

    def _html(self) -> str:
        headline, *facts = self._facts()
        return (
            f"<p><strong>{text(headline)}</strong></p>"
            + "".join(map(paragraph, facts))
            + bullets(self._main_changes())
            + "".join(map(paragraph, self._remarks()))
            + self._evidence_html()
        )

    def _evidence_html(self) -> str:
        return f"<pre>{escape(self._evidence())}</pre>"


def check_threshold(threshold: object) -> None:
    if not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise ValueError(f"`threshold` must be None or a finite number, got {threshold!r}.")


def check_count(value: Any, name: str) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 1:
        raise ValueError(f"`{name}` must be a whole number of 1 or more, got {value!r}.")


def read_only(values: np.ndarray) -> np.ndarray:
    view = values.view()
    view.flags.writeable = False
    return view
