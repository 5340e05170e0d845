"""Which variable each feature comes from, and where along it the trees cut.

The steps before the trees are only asked, never read. So any will do that work column by column.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._table.grids import Grid
from ..._table.schema import Table
from .ensemble import UnreadableError

NOBODY = -1  # the owner of a feature that no movable cell changes, such as a flag for missing ones

_QUANTILES = 128
_SAMPLED_ROWS = 5_000
_BEYOND = 4.0 ** np.arange(-1, 8)  # standard deviations outside the range: the model may have seen wider data
_PRECISION = 2.0**-44  # of a variable's size: how closely a cut is found
_MISSING = -1e300  # stands for a feature that is missing, as one left out of a sparse matrix may be
_MOST_ROUNDS = 40  # each leaves a quarter of a bracket at most

Ask = Callable[[np.ndarray], np.ndarray]  # from a (d, m) matrix to its (m, features)


class Axis(NamedTuple):
    """The bins of one variable."""

    edges: np.ndarray  # where each begins; for levels, their codes
    features: np.ndarray  # the positions of those that come from it,
    values: np.ndarray  # and their (features, bins) values


class _Brackets(NamedTuple):
    """Stretches in which a feature passes a threshold."""

    variable: np.ndarray
    feature: np.ndarray
    threshold: np.ndarray
    ends: np.ndarray  # (2, n)
    heights: np.ndarray  # (2, n) the feature there


def scan(table: Table, ask: Ask, thresholds: Sequence[np.ndarray]) -> list[Axis]:
    """For each variable. `thresholds` has each feature's, in ascending order."""
    try:
        found = ask(points := _points(table, _BEYOND))
    except ValueError:  # such as a power transform's, below 0
        found = ask(points := _points(table, np.zeros(1)))
    owners, variables = _owners(ask, points, found), table.schema.variables
    numbers = np.append([not variable.levels for variable in variables], False)[owners]
    plain = numbers & ((found == points[owners].T) | np.isnan(found)).all(axis=0)
    edges = [[np.arange(float(len(v.levels))) if v.levels else np.array([-np.inf])] for v in variables]
    brackets = []
    for feature in np.flatnonzero(numbers).tolist():
        j, heights = owners[feature], found[:, feature]
        if plain[feature]:  # but a library may take one value, such as 0, for a missing one
            gaps = points[j, np.isnan(heights)]
            edges[j] += [gaps, np.nextafter(np.append(gaps, thresholds[feature]), np.inf)]
        else:
            brackets.append(_brackets(j, feature, points[j], heights, thresholds[feature]))
    if brackets:
        cuts = _narrowed(
            table, ask, points, _Brackets(*(np.concatenate(part, axis=-1) for part in zip(*brackets)))
        )
        for j in np.unique(cuts.variable):
            edges[j].append(cuts.ends[1, cuts.variable == j])
    return _tabulated(
        table, ask, points, [np.unique(np.concatenate(own)) for own in edges], owners, plain, found
    )


def _points(table: Table, beyond: np.ndarray) -> np.ndarray:
    """(d, m) ascending values of each variable: all its levels, or numbers across and beyond its range."""
    schema, rows = table.schema, []
    some = np.sort(table.matrix[:, :: -(-len(table) // _SAMPLED_ROWS)])
    for variable, domain, cells, spread in zip(schema.variables, schema.domains, some, schema.ranges.spread):
        if variable.levels:
            rows.append(np.arange(float(len(variable.levels))))
            continue
        seen = cells[np.linspace(0, np.isfinite(cells).sum() - 1, _QUANTILES).astype(int)]
        zero = [0.0] * bool(beyond.any() or domain.least <= 0 <= domain.most)
        outer = [domain.least - spread * beyond, domain.most + spread * beyond, domain.codes, zero]
        rows.append(np.unique(np.concatenate([seen[np.isfinite(seen)], *outer])))
    return table.held(_padded(rows))


def _padded(rows: Sequence[np.ndarray]) -> np.ndarray:
    longest = max(map(len, rows))
    return np.array([row.take(np.arange(longest), mode="clip") for row in rows])


def _owners(ask: Ask, points: np.ndarray, found: np.ndarray) -> np.ndarray:
    """Each bit of an owner's number comes from a row in which only the variables with that bit change."""

    def same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return (first == second) | (np.isnan(first) & np.isnan(second))

    differs, bits = ~same(found, found[0]), np.arange(max(len(points) - 1, 1).bit_length())
    rows, at = np.unique(differs.argmax(axis=0), return_inverse=True)
    chosen = (np.arange(len(points))[:, None] >> bits & 1 > 0)[:, :, None]
    mixed = np.where(chosen, points[:, None, rows], points[:, None, :1]).reshape(len(points), -1)
    answers = ask(mixed).reshape(len(bits), len(rows), -1)[:, at, np.arange(len(at))]
    changed = ~same(answers, found[0])
    owners = np.where(differs.any(axis=0), 2**bits @ changed, NOBODY)
    if owners.max() >= len(points) or (changed & ~same(answers, found[rows[at], np.arange(len(at))])).any():
        raise UnreadableError("A feature comes from several columns.")
    return owners


def _brackets(
    variable: int, feature: int, along: np.ndarray, heights: np.ndarray, thresholds: np.ndarray
) -> _Brackets:
    thresholds, heights = np.append(_MISSING / 2, thresholds), np.fmax(heights, _MISSING)
    passed = np.searchsorted(thresholds, heights)
    counts, first = abs(np.diff(passed)), np.minimum(passed[:-1], passed[1:])
    gap = np.repeat(np.arange(len(counts)), counts)
    which = first[gap] + np.arange(len(gap)) - (np.cumsum(counts) - counts)[gap]
    ends = np.array([gap, gap + 1])
    return _Brackets(0 * gap + variable, 0 * gap + feature, thresholds[which], along[ends], heights[ends])


def _narrowed(table: Table, ask: Ask, points: np.ndarray, brackets: _Brackets) -> _Brackets:
    """Until the ends are neighbours. A scaler's cuts take one round, at the secant's guess."""
    brackets = _Brackets(*(part[..., np.argsort(brackets.variable, kind="stable")] for part in brackets))
    ranges, wide = table.schema.ranges, np.arange(len(brackets.variable))
    close = np.maximum(
        _PRECISION * (abs(ranges.centre) + ranges.spread)[brackets.variable, 0],
        _PRECISION * abs(brackets.ends[0]),
    )
    grids = np.array([domain.grid for domain in table.schema.domains], dtype=float).T
    rise = abs(brackets.heights[1] - brackets.heights[0])
    for turn in range(_MOST_ROUNDS if len(wide) else 0):
        variable, feature, threshold, (low, high), (first, last) = (part[..., wide] for part in brackets)
        guess, width = low + (high - low) * np.nan_to_num((threshold - first) / (last - first)), high - low
        reach = np.maximum(close[wide] / 4, table.resolution(variable, guess) / 2)
        # A threshold halfway between two values of a grid may be within rounding of a third.
        tried = [guess - reach, Grid(*grids[:, variable]).nearest(guess), guess + reach]
        if turn:
            tried += [
                guess - width / 256,
                guess + width / 256,
                *(low + width * np.array([[0.25], [0.5], [0.75]])),
            ]
        # A row serves all variables at once, since each feature sees only its own.
        slot = np.arange(len(wide)) - np.searchsorted(variable, variable)
        matrix = np.tile(points[:, :1, None], (1, len(tried), slot.max() + 1))
        matrix[variable, :, slot] = np.sort(np.clip(tried, low, high), axis=0).T
        matrix = table.held(matrix.reshape(len(points), -1))
        along = np.vstack([low, matrix.reshape(len(points), len(tried), -1)[variable, :, slot].T, high])
        heights = np.vstack(
            [
                first,
                np.fmax(ask(matrix), _MISSING).reshape(len(tried), slot.max() + 1, -1)[:, slot, feature],
                last,
            ]
        )
        ends = ((heights <= threshold) != (first <= threshold)).argmax(axis=0) - np.array([[1], [0]])
        brackets.ends[:, wide], brackets.heights[:, wide] = (
            np.take_along_axis(part, ends, 0) for part in (along, heights)
        )
        (low, high), (first, last) = brackets.ends[:, wide], brackets.heights[:, wide]
        # Where a feature jumps, as a bin's number does, rows may well lie right on the cut.
        enough = close[wide] * (abs(last - first) < rise[wide] / 2)
        if not len(
            wide := wide[high - low > np.maximum(enough, table.resolution(variable, np.maximum(-low, high)))]
        ):
            break
    return brackets


def _tabulated(
    table: Table,
    ask: Ask,
    points: np.ndarray,
    edges: list[np.ndarray],
    owners: np.ndarray,
    plain: np.ndarray,
    found: np.ndarray,
) -> list[Axis]:
    """A `plain` feature is its variable itself. The others are asked at the start of each bin."""
    starts = [
        np.append(min(along[0], np.nextafter(own[1:2], -np.inf).min(initial=np.inf)), own[1:])
        for own, along in zip(edges, points)
    ]
    asked = [own if (~plain & (owners == j)).any() else points[j, :1] for j, own in enumerate(starts)]
    answers = ask(table.held(_padded(asked), up=True)) if (~plain).any() else found
    axes = []
    for j, own in enumerate(starts):
        values = [
            np.where(np.isin(own, points[j, np.isnan(found[:, feature])]), np.nan, own)
            if plain[feature]
            else answers[: len(own), feature]
            for feature in np.flatnonzero(owners == j)
        ]
        axes.append(Axis(edges[j], np.flatnonzero(owners == j), np.reshape(values, (-1, len(own)))))
    return axes
