"""What each column is: a number, a set of levels, part of a one-hot block, or something to leave alone."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from .blocks import split_rows
from .constraints import Constraints
from .frames import ArrayFrame, Frame

MAX_COLUMNS = 2_000
MAX_LEVELS = 20_000

Kind = Literal["number", "identifier", "ordered", "nominal", "onehot"]

_SAMPLED_LEVELS = 200
_SWITCH_ERROR = 1e-3  # a standardised dummy may have been through float32 or a CSV file
_NUMBERS = {"integer", "floating", "mixed-integer-float", "boolean"}
_LEVELS = {"string", "bytes", "mixed", "mixed-integer"}
_IDENTIFIER = re.compile(
    r"(?i:(^|[\W_])(id|uuid|key)$|^id[\W_]|^index$|^row[ _.]?names?$|^unnamed: 0(\.\d+)*$)|[a-z](Id|ID)$"
)
_NUMERAL = re.compile(r" *[-+]?[$€£]?(\d+|\d{1,3}([,. ]\d{3})+)([.,]\d+)?([eE][-+]?\d+)? ?%? *")
_FRACTION = re.compile(r"\d[.,]\d")
_DECIMAL_COMMA = re.compile(r",\d\d?\D*$")
_DATE = re.compile(r"\d{4}[-/]\d\d[-/]\d\d([ T]\d.*)?|\d\d?[./]\d\d?[./]\d{4}")


@dataclass(frozen=True)
class Variable:
    """One row of the matrix. A number is held as itself, a level as its index in `levels`.

    An identifier is a number that a model may read, but that never moves and counts in no distance.
    The levels of a one-hot block are the positions of its columns, and None for a row with all off.
    """

    name: Hashable
    positions: tuple[int, ...]
    kind: Kind
    levels: tuple[Any, ...] = ()
    categories: tuple[Any, ...] = ()  # of a categorical dtype, used or not
    switches: tuple[tuple[float, float], ...] = ()  # what each column of a block holds when off, and on

    @property
    def unordered(self) -> bool:
        return self.kind in ("nominal", "onehot")

    @property
    def has_numeric_levels(self) -> bool:
        return self.kind in ("ordered", "nominal") and all(type(v) in (int, float) for v in self.levels)

    def read(self, frame: Frame) -> np.ndarray:
        """The (n,) values. A level that was not seen at fit reads as missing, so it stays as it is."""
        if self.kind == "onehot":
            off, on = np.array(self.switches).T[:, :, None]
            block = (np.array([read_numbers(frame, position) for position in self.positions]) - off) / (
                on - off
            )
            lit = abs(block - 1) < _SWITCH_ERROR
            clear = (lit | (abs(block) < _SWITCH_ERROR)).all(axis=0) & (lit.sum(axis=0) <= 1)
            known = {level: code for code, level in enumerate(self.levels)}
            codes = np.array([known.get(level, np.nan) for level in (*self.positions, None)])
            return np.where(clear, codes[np.where(lit.any(axis=0), lit.argmax(axis=0), -1)], np.nan)
        if not self.levels:
            return read_numbers(frame, self.positions[0])
        return self.codes_of(frame.column(self.positions[0]))

    def codes_of(self, column: pd.Series) -> np.ndarray:
        codes, found = pd.factorize(column)
        known = {level: code for code, level in enumerate(self.levels)}
        return np.array([*(known.get(level, np.nan) for level in found.tolist()), np.nan])[codes]


def read_variables(frame: Frame, variables: Sequence[Variable]) -> np.ndarray:
    """Return the (d, n) matrix of `variables`. A numeric array is transposed in one pass."""
    matrix, is_read = np.empty((len(variables), len(frame))), np.zeros(len(variables), dtype=bool)
    if isinstance(frame, ArrayFrame) and frame.native.dtype.kind in "biuf":
        positions = [variable.positions[0] for variable in variables]
        columns = slice(None) if positions == list(range(len(frame.names))) else positions
        is_read[:] = [not variable.levels for variable in variables]
        for block in split_rows(len(frame), len(frame.names)):
            matrix[:, block] = frame.native[block, columns].T
            is_read &= ~np.isinf(matrix[:, block]).any(axis=1)  # `Variable.read` raises the error
    for index in np.flatnonzero(~is_read).tolist():
        matrix[index] = variables[index].read(frame)
    return matrix


def read_numbers(frame: Frame, position: int) -> np.ndarray:
    column, name = frame.column(position), frame.names[position]
    try:
        values = column.to_numpy(dtype=float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"Column {name!r} held numbers at fit, and now it does not: {error}") from None
    if np.isinf(values).any():
        raise ValueError(f"Column {name!r} contains infinity. Replace it with a number, or with NaN.")
    return values


def infer_variable(frame: Frame, position: int, constraints: Constraints, encoded: bool) -> Variable | None:
    """The variable for one column, which the model may have `encoded`; None if it passes through."""
    column, name = frame.column(position), frame.names[position]
    declared, frozen = position in constraints.categorical, position in constraints.immutable
    ranked = position in constraints.ranked
    content = pd.api.types.infer_dtype(column, skipna=True)
    named = isinstance(name, str) and _IDENTIFIER.search(name) and not constraints.moving(position)
    if content == "complex":
        raise ValueError(f"Complex data not supported: column {name!r}.")
    if content == "decimal" and not frozen:
        raise TypeError(f"Column {name!r} holds decimals. Cast it to float, or list it in `immutable`.")
    if content in _NUMBERS and not (declared or encoded):
        return Variable(name, (position,), "identifier" if named and _identifies(column) else "number")
    if content not in _NUMBERS | _LEVELS | {"categorical"}:
        return None
    try:
        distinct = column.unique()
        levels = distinct[~pd.isna(distinct)].tolist()
    except TypeError:  # lists, dicts and the like
        return None
    categories = tuple(column.cat.categories.tolist()) if content == "categorical" else ()
    if categories and column.cat.ordered:
        seen = set(levels)
        levels = [level for level in categories if level in seen]
        return Variable(name, (position,), "ordered", tuple(levels), categories) if levels else None
    text = content in _LEVELS and not declared and _is_text(levels, column.count())
    # A model may well encode postcodes. Amounts that hardly repeat were meant as numbers even so.
    amounts = text and any(_FRACTION.search(str(level)) for level in levels[:_SAMPLED_LEVELS])
    if content in _LEVELS and not (declared or frozen or named) and (amounts or not encoded):
        _refuse_numbers_as_text(name, levels)
    if text or not levels:
        return None
    numeric = all(isinstance(level, int | float) for level in levels)
    levels.sort(key=None if numeric else str)
    kind: Kind = "ordered" if numeric and ranked else "nominal"
    return Variable(name, (position,), kind, tuple(levels), categories)


def _identifies(column: pd.Series) -> bool:
    """Whether a numeric column with an identifier's name holds whole numbers that seldom repeat."""
    values = column.dropna().astype(float)
    return bool((values % 1 == 0).all() and 2 * values.nunique() > len(values))


def _refuse_numbers_as_text(name: Hashable, levels: list[Any]) -> None:
    """Numbers with a stray word or a thousands separator load as text. They could as well be codes."""
    some = levels[:_SAMPLED_LEVELS]
    words = [level for level in some if not _NUMERAL.fullmatch(str(level))]
    any_number = any(isinstance(level, float) for level in some)
    if any_number or (len(some) > 12 and len(words) <= len(some) / 5):
        found = (
            f"mixes numbers and text, such as {words[0]!r}"
            if words
            else f"holds numbers as text, such as {some[0]!r}"
        )
        commas = any(_DECIMAL_COMMA.search(str(level)) for level in some)
        hint = " (`read_csv` takes decimal=',')" if commas else ""
        raise ValueError(
            f"Column {name!r} {found}. Convert it to numbers{hint}, or list it in `categorical` or "
            "`immutable`."
        )


def _is_text(levels: list[Any], count: int) -> bool:
    """Whether strings are identifiers, free text or dates, and so are no levels to choose among."""
    mostly_distinct = len(levels) >= max(10, 0.9 * count)
    return mostly_distinct or all(isinstance(level, str) and _DATE.fullmatch(level) for level in levels)


def check_levels(variables: list[Variable]) -> None:
    total = sum(len(variable.levels) for variable in variables)
    if total > MAX_LEVELS:
        widest = max(variables, key=lambda variable: len(variable.levels))
        raise ValueError(
            f"X has {total:,} levels in all, and the limit is {MAX_LEVELS:,}. Column {widest.name!r} has "
            f"{len(widest.levels):,}: group its rare levels, or list it in `immutable`."
        )
