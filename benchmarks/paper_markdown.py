"""Figures as Markdown, and their place in a page."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np


def cell(value: object) -> str:
    """A number gets three significant digits, and keeps all those before the point."""
    if not isinstance(value, int | float):
        return "" if value is None else str(value)
    if value >= 100:
        return f"{value:.0f}"
    return np.format_float_positional(value, precision=3, fractional=False, trim="-")


def title(column: str) -> str:
    return re.sub(r"pct_(\d+)_(\d+)", r"\1–\2", column)


def table(rows: Iterable[dict[str, object]], columns: Sequence[str]) -> str:
    lines = [[title(name) for name in columns], ["---"] * len(columns)]
    lines += [[cell(row.get(name)) for name in columns] for row in rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def replace_section(page: Path, name: str, text: str) -> None:
    """Put `text` between the comments `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    head, _, rest = page.read_text(encoding="utf-8").partition(start)
    _, found, tail = rest.partition(end)
    if not found:
        raise SystemExit(f"{page} has no section between {start} and {end}.")
    page.write_text(f"{head}{start}\n{text}\n{end}{tail}", encoding="utf-8")
