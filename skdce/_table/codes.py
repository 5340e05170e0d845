"""Special codes: numbers such as -9 and 9999 that say "no record", and are no quantity."""

import re
from collections.abc import Collection

import numpy as np

from .tally import Tally

_MOST_CODES = 9  # at one end of a column
_NEIGHBOURS = 5  # values of the body that show how it would go on
_EMPTY_CELLS = 10  # a gap where this many cells would be expected is no accident
_SPIKE = 3  # cells on one value, in a column whose values do not repeat
_FAR = 10  # widths of the body, beyond which a repeated value of any look is a code
_NINES = re.compile(r"-?(9+[6-8]?|9{3,}\d)(\.9+|\.25)?")


def find_codes(tally: Tally, known: Collection[float] = ()) -> np.ndarray:
    """The codes at both ends of a column. `known` are those of other columns, which need less evidence."""
    flipped = Tally(-tally.values[::-1], tally.counts[::-1])
    high = _count_below(flipped, -1, known)
    low = _count_below(tally.part(slice(len(tally.values) - high)), 1, known)
    if low and not high:  # a low code may have hidden how far the high ones are
        high = _count_below(flipped.part(slice(len(tally.values) - low)), -1, known)
    return np.concatenate([tally.values[:low], tally.values[len(tally.values) - high :]])


def _count_below(tally: Tally, sign: int, known: Collection[float]) -> int:
    """How many of the lowest values are codes. Times `sign`, the values are the column's own."""
    head, last = tally.values[: _MOST_CODES + 1].tolist(), tally.values[-1:].tolist()
    for count in range(min(_MOST_CODES, len(tally.values) - 2), 0, -1):
        gap, width = head[count] - head[count - 1], last[0] - head[count]
        negative = (
            sign > 0 and head[count - 1] < 0 <= head[count] and (head[0] % 1 == 0 or _is_nines(head[0]))
        )
        far = gap >= _FAR * width or (2 * gap >= width and _is_nines(sign * head[0]))
        if (negative or far) and _are_codes(tally, count, sign, negative, known):
            return count
    return 0


def _are_codes(tally: Tally, count: int, sign: int, negative: bool, known: Collection[float]) -> bool:
    """Whether the `count` lowest values, which lie below zero or far below the rest, are codes."""
    values, counts = tally
    codes, body = sign * values[:count], tally.part(slice(count, count + _NEIGHBOURS))
    gap, width = values[count] - values[count - 1], values[-1] - values[count]
    spacing = float(np.median(np.diff(body.values)))
    usual, repeats = float(np.median(body.counts)), counts[:count].sum() / count
    # Prices end in 9 too, but then so do their neighbours.
    priced = 2 * sum(f"{value:.15g}".endswith("9") for value in body.values) > len(body.values)
    nines = all(map(_is_nines, codes)) and not priced
    apart, empty = gap > 1.5 * spacing, gap / spacing - 1  # the places in the gap, if the body went on
    scattered = len(values) > 2 * _NEIGHBOURS and np.median(counts) == usual == 1
    spike = scattered and repeats >= _SPIKE and gap != body.values[1] - body.values[0]

    if negative and (nines or all(code in known for code in codes)):
        return bool(apart or spike)
    if negative and (codes % 1 == 0).all() and (codes[0] > -10 or (count == 1 and repeats > 1)):
        return bool((apart and empty * usual >= _EMPTY_CELLS and max(repeats, usual) > 1) or spike)
    if nines and 2 * gap >= width:
        missed = empty * min(repeats, usual) >= _EMPTY_CELLS
        return bool(apart and (spike or missed or (gap > 2 * width and abs(codes).min() > 90)))
    lone = count == 1 and len(body.values) == _NEIGHBOURS
    return bool(lone and repeats >= _SPIKE and gap >= _FAR * width)


def _is_nines(value: float) -> bool:
    """Whether a value reads like 9, 98, -999.25 or 999,999,999, which float32 holds as 10⁹."""
    return bool(_NINES.fullmatch(f"{value:.15g}") or (abs(value) >= 1e8 and np.log10(abs(value)) % 1 == 0))
