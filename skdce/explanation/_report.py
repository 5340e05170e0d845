"""One self-contained HTML page."""

import base64
import io
import os
import platform
import sys
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from .._support.quiet import quiet
from .._table.describing import columns_frame, relations_frame
from .._table.schema import Schema
from .._table.words import title
from ._core.comparison import Comparison
from ._core.html import STYLE, bullets, paragraph, table_html, text
from ._plots.columns import ColumnShiftDisplay, EffectsDisplay
from ._plots.display import INSTALL, Display, has_matplotlib
from ._plots.outputs import OutputsDisplay
from ._plots.rows import MovesDisplay, TransportPlanDisplay

CAVEAT = (
    "This page describes the model, not cause and effect. It shows how the model's answers depend on its "
    "inputs, and not what would happen in the world if those inputs were changed."
)
_PACKAGES = ("skdce", "scikit-learn", "jax", "numpy", "scipy", "pandas")
_NESTING, _MOST_PARTS = 5, 50  # how far to look into a model for others
_GROUPINGS = 3
_FEW_LEVELS = 12
_LONGEST_SETTING = 400
_PAGE_STYLE = """
body{max-width:78em;margin:2em auto;padding:0 1em;color:#1d2430;background:#fff}
h2{margin-top:1.8em;border-bottom:1px solid #8886}
img{max-width:100%;height:auto;vertical-align:top;margin:.8em .8em .8em 0}
.caveat{padding:.6em 1em;border-left:4px solid #d55e00;background:#fdf3ec}
p,ul{max-width:52em}
.lead,.lead+ul{font-size:15px}
@page{margin:15mm}
@media print{
body{margin:0;padding:0}
.skdce .scroll{overflow:visible}
.skdce table{font-size:10.5px}
.skdce th,.skdce td{padding:.2em .45em;overflow-wrap:break-word}
h2,h2+p{break-after:avoid}
tr,img{break-inside:avoid}
img{max-height:19cm;zoom:.72}
}
"""
_DRAWING = Lock()  # matplotlib's settings are shared by all threads
_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


class Report:
    """Collects sections, then writes the page."""

    def __init__(self, subject: Comparison, heading: str, path: str | os.PathLike[str]) -> None:
        self._subject, self._heading, self._path = subject, heading, Path(path)
        if not self._path.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {str(path)!r}: its folder does not exist.")
        self._parts = [f"<h1>{text(heading)}</h1>"]

    def open_with(self, passages: Mapping[str, Sequence[str]]) -> None:
        """By heading, a paragraph and then any items of a list."""
        for heading, (words, *items) in passages.items():
            self._parts += [
                f'<p class="lead"><strong>{text(heading)}.</strong> {text(words)}</p>',
                bullets(items) * bool(items),
            ]
        self._parts.append(f'<p class="caveat">{CAVEAT}</p>')
        if not has_matplotlib():
            self._parts.append(paragraph(f"The plots are left out. {INSTALL}"))

    def add(self, heading: str, *pieces: str) -> None:
        if any(pieces):
            self._parts += [f"<h2>{text(heading)}</h2>", *pieces]

    def add_columns(self, *pieces: str) -> None:
        subject = self._subject
        if subject._pairs.changed.any():
            moves = self.figure(MovesDisplay._of(subject)) if len(subject._ranking()) > 1 else ""
            plots = (self.figure(kind._of(subject)) for kind in (EffectsDisplay, ColumnShiftDisplay))
            self.add("Columns", *pieces, *plots, moves)

    def add_comparison(self, by: Any) -> None:
        """The outputs, and the groups of rows."""
        subject, priced = self._subject, self._subject._pairs.spend is not None
        segments = [subject.segments(key) for key in (_groupings(subject) if by is None else [by])]
        self.add(
            "Outputs",
            self.figure(OutputsDisplay._of(subject)),
            self.figure(TransportPlanDisplay._of(subject)),
        )
        cost = "a row's spend" if priced else "a row's squared move, in the units of the distance"
        self.add(
            "Who bears the change",
            paragraph(f"The cost is {cost}, averaged over the group."),
            *(table_html(table.rename_axis(title(table.index.name)), 40) for table in segments),
        )

    def add_reading(self, schema: Schema, scale: np.ndarray) -> None:
        """What the rows were held to."""
        columns, relations = columns_frame(schema, scale), relations_frame(schema)
        listed = {name: columns[name].map(_listed) for name in ("values", "special")}
        self.add(
            "How the table was read",
            paragraph(
                "A changed number stays between low and high, on a grid of its step, out of the gap above 0 "
                "and, where values are listed, among those. Special codes stay as they are. Wild cells count "
                "in no range or robust scale."
            ),
            table_html(columns.assign(**listed).replace({"wild": {0: None}}).dropna(axis=1, how="all")),
            paragraph(
                "Every changed row keeps these relations." if len(relations) else "No relation is kept."
            ),
            table_html(relations.drop(columns="columns").set_index("kind")) if len(relations) else "",
        )

    def figure(self, display: Display) -> str:
        """The plot as an SVG image. Its text stays text, so the browser finds fonts for any script."""
        if not has_matplotlib():
            return ""
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        buffer = io.BytesIO()
        settings = rc_context({"svg.fonttype": "none", "svg.hashsalt": "skdce"})
        with _DRAWING, settings, quiet("Glyph .* missing from|Matplotlib currently does not support"):
            figure = Figure(figsize=display._size(), layout="constrained")
            display.plot(figure.add_subplot())
            figure.savefig(buffer, format="svg", dpi=150, metadata={"Date": None})
        source = base64.b64encode(buffer.getvalue()).decode()
        description = text((display.__doc__ or "plot").splitlines()[0])
        return f'<img alt="{description}" src="data:image/svg+xml;base64,{source}">'

    def write(self) -> None:
        settings = {
            name: _setting(value) for name, value in self._subject._settings.items() if value is not None
        }
        versions = {"Python": platform.python_version()} | {name: version(name) for name in _PACKAGES}
        versions |= _libraries(self._subject._pairs.response.model)
        seed = self._subject._settings["random_state"]
        repeatable = isinstance(seed, int | np.integer)
        note = f"The seed is {seed}." if repeatable else "No fixed seed was given, so another run may differ."
        self.add(
            "Settings",
            paragraph(f"{note} Settings that are None are left out."),
            table_html(_listing(settings, "setting", "value")),
        )
        self.add("Versions", table_html(_listing(versions, "package", "version")))
        page = (
            '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f"<title>{text(self._heading)}</title><style>{STYLE}{_PAGE_STYLE}</style></head>\n"
            '<body class="skdce">\n' + "\n".join(self._parts) + "\n</body></html>\n"
        )
        self._path.write_text(page, encoding="utf-8")


def _libraries(model: Any, depth: int = _NESTING) -> dict[str, str]:
    """The versions of the packages that a model comes from, with those of the models inside it."""
    package = sys.modules.get(str(getattr(model, "__module__", "")).partition(".")[0])
    name, own = getattr(package, "__name__", ""), getattr(package, "__version__", None)
    found = {name: str(own)} if own and name not in (*sys.stdlib_module_names, "sklearn") else {}
    inner = model if isinstance(model, list | tuple) else getattr(model, "__dict__", {}).values()
    for part in islice(inner, _MOST_PARTS * bool(depth)):
        found |= _libraries(part, depth - 1)
    return found


def _groupings(subject: Comparison) -> list[Any]:
    """Columns that are frozen, then those with few levels; failing these, the one that matters most."""
    pairs, ranges = subject._pairs, subject._pairs.schema.ranges
    frozen = np.ravel(ranges.frozen)
    ranking, sizes = subject._ranking(), [len(wording.labels) for wording in pairs.wordings]
    chosen = [j for j in ranking if frozen[j] and sizes[j] <= _FEW_LEVELS]
    chosen.sort(key=lambda j: not sizes[j])  # named groups come before ranges
    chosen = chosen or [j for j in ranking if 1 < sizes[j] <= _FEW_LEVELS] or list(ranking[:1])
    return [pairs.schema.variables[j].name for j in chosen[:_GROUPINGS]]


def _listed(values: tuple[Any, ...] | None) -> str | None:
    if not values:
        return None
    return ", ".join(map(str, values)) if len(values) <= _FEW_LEVELS else f"{len(values):,} values"


def _setting(value: Any) -> str:
    """A function goes by its name: the repr of a partial would print the data bound to it."""
    if isinstance(value, dict) and any(map(callable, value.values())):
        return ", ".join(f"{key!r}: {_setting(entry)}" for key, entry in value.items())
    function = getattr(value, "func", value)
    if callable(value) and hasattr(function, "__qualname__"):
        return f"function {function.__qualname__}"
    with np.printoptions(threshold=8):
        words = " ".join(repr(value).split())
    return words if len(words) <= _LONGEST_SETTING else words[:_LONGEST_SETTING] + "…"


def _listing(entries: dict[str, str], key: str, value: str) -> pd.DataFrame:
    return pd.Series(entries, name=value).rename_axis(key).to_frame()
