"""Pieces of HTML. Everything that comes from the user passes through `text`."""

from collections.abc import Iterable
from html import escape
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from ..._table.words import number, percent, printable

_MOST_ROWS = 200
_CELLS = {"before", "after", "low", "high", "step", "gap"}  # columns that show the table's own values
_SHARES = {"changed", "effect_share", "cost_share", "rate_before", "rate_after", "success", "share", "trim"}
_SHARES |= {"kept", "same_sign", "missing_change"}

STYLE = """
.skdce{font:14px/1.5 system-ui,sans-serif}
.skdce .scroll{overflow-x:auto;margin:.6em 0}
.skdce table{border-collapse:collapse;font-size:13px;font-variant-numeric:tabular-nums}
.skdce th,.skdce td{padding:.25em .6em;border-bottom:1px solid #8884;text-align:left;vertical-align:top}
.skdce thead th{vertical-align:bottom;border-bottom:2px solid #8888}
.skdce .n{text-align:right}
.skdce td.n,.skdce .short{white-space:nowrap}
.skdce .long{min-width:16em;overflow-wrap:anywhere}
.skdce pre{white-space:pre-wrap;font-size:13px}
"""


class Printed:
    """An object that prints as a few lines, and as HTML in a notebook."""

    def _lines(self) -> list[str]:
        raise NotImplementedError

    def _html(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n  ".join(self._lines())

    def _repr_html_(self) -> str:
        return f'<style>{STYLE}</style><div class="skdce">{self._html()}</div>'


def text(value: Any) -> str:
    return escape(printable(value))


def paragraph(words: str) -> str:
    return f"<p>{text(words)}</p>"


def bullets(lines: Iterable[str]) -> str:
    return "<ul>" + "".join(f"<li>{text(line)}</li>" for line in lines) + "</ul>"


def table_html(frame: pd.DataFrame, most: int = _MOST_ROWS) -> str:
    """The first `most` rows, and a note if there are more."""
    shown = frame.iloc[:most]
    numeric = [dtype.kind in "iuf" for dtype in frame.dtypes]
    head = "".join(
        f"<th{' class=n' * flag}>{text(str(name).replace('_', ' '))}</th>"
        for name, flag in zip(frame, numeric)
    )
    body = "".join(
        f"<tr>{_cell('th', label, '', False)}"
        + "".join(_cell("td", *cell) for cell in zip(row, frame.columns, numeric))
        + "</tr>"
        for label, row in zip(map(str, shown.index), shown.itertuples(index=False, name=None))
    )
    corner = "" if frame.index.name is None else text(frame.index.name)
    note = paragraph(f"The first {most:,} of {len(frame):,} rows.") if len(frame) > most else ""
    return (
        f'<div class="scroll"><table><thead><tr><th>{corner}</th>{head}</tr></thead>'
        f"<tbody>{body}</tbody></table></div>{note}"
    )


def _cell(tag: str, value: Any, column: str, numeric: bool) -> str:
    if isinstance(value, bool | np.bool_) or not isinstance(value, Real):
        words = "-" if value is None or value is pd.NA else str(value)
    elif column in _SHARES:
        words = percent(float(value))
    else:
        words = (
            f"{int(value):,}"
            if isinstance(value, Integral)
            else number(float(value), 7 if column in _CELLS else 3)
        )
    style = (
        " class=n" if numeric else " class=long" if len(words) > 40 else " class=short" * (len(words) < 16)
    )
    return f"<{tag}{style}>{text(words)}</{tag}>"
