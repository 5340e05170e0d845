"""Find the levels that fix another column in the fitted rows."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..chance import allowed_strays, least_evidence, log_chance_of_subset, log_choices
from ..tally import Tally
from .implications import Implications, Lookup

_MISSING, _OTHER = -1, -2
_FIRST_ROWS = 4  # of each level, which are compared in all columns
_BLOCK_CELLS = 2**20
_FEW_VALUES = 12  # a number with no more is read as levels
_MIN_SAMPLED_ROWS = 4  # a level with fewer rows in the sample is screened on all of its rows


class Levels(NamedTuple):
    tally: Tally
    telling: np.ndarray  # those that can have a rule on their own


class Coded(NamedTuple):
    """The variables that have levels, and those of all in one run."""

    variables: np.ndarray  # (k,)
    cells: np.ndarray  # (k, n) each cell's level, or _MISSING, or _OTHER for a value that is no level
    owner: np.ndarray  # (levels,) place among the variables
    values: np.ndarray  # (levels,)
    counts: np.ndarray  # (levels,)
    telling: np.ndarray  # (levels,)
    members: np.ndarray  # the sampled rows of each level, end to end
    starts: np.ndarray  # (levels,) where those begin
    member_counts: np.ndarray  # (levels,)


class Rules(NamedTuple):
    """Arrays have an entry a rule."""

    level: np.ndarray
    implied: np.ndarray
    rows: np.ndarray  # of the level, in which the effect is known
    strays: np.ndarray

    def part(self, which: np.ndarray) -> "Rules":
        return Rules(*(field[which] for field in self))


def find_implications(
    matrix: np.ndarray,
    sample_indices: np.ndarray,
    levels: Sequence[Levels | None],
    excluded: np.ndarray,
    pinned: np.ndarray,
) -> Implications:
    """In a (d, n) matrix, for variables with these `levels`, but for `excluded` pairs.

    Rules are screened on the rows at `sample_indices`, which are in random order, and verified on all rows.
    """
    d, flags = len(matrix), _missing_flags(matrix)
    columns = {j: (matrix[j], *found) for j, found in enumerate(levels) if found is not None}
    columns |= {d + j: (flag, Tally.of(flag), np.ones(2, dtype=bool)) for j, flag in flags.items()}
    pairs: dict[tuple[int, int], tuple[Rules, bool]] = {}
    pinned = np.append(pinned, np.ones(d, dtype=bool))
    if len(columns) > 1:
        coded = _coded(columns, sample_indices)
        own = coded.variables % d
        skipped = excluded[np.ix_(own, own)] & np.outer(coded.variables < d, coded.variables < d)
        flagged = coded.variables >= d
        pairs = dict(_significant(coded, skipped | (own[:, None] == own) | np.outer(flagged, flagged)))
    rules = [(coded.values[found.level], coded.values[found.implied]) for found, _ in pairs.values()]
    exits, is_sampled = [], np.zeros(matrix.shape[1], dtype=bool)
    is_sampled[sample_indices] = True
    for (cause_index, effect_index), rule in zip(pairs, rules):
        # One row of each level joins the sample, so that a rare level has an entry too.
        is_member = np.isin(coded.variables, (cause_index, effect_index))[coded.owner]
        first_members = coded.members[coded.starts[is_member]]
        indices = np.append(sample_indices, first_members[~is_sampled[first_members]])
        exits.append(_exits(columns[cause_index][0][indices], columns[effect_index][0][indices], *rule))
    cause, effect = np.array(list(pairs), dtype=np.intp).reshape(-1, 2).T
    exceptions = np.array([found.strays.sum() for found, _ in pairs.values()])
    complete = np.array([whole for _, whole in pairs.values()])
    return Implications(d, cause, effect, exceptions, complete, _lookup(rules), _lookup(exits), pinned)


def levels_of(tally: Tally, coded: bool) -> Levels | None:
    """The levels of a variable that is `coded` as such, or of a number."""
    values = tally.values
    if len(values) < 2:
        return None
    if coded or (len(values) <= _FEW_VALUES and tally.is_complete()):
        return Levels(tally, np.ones(len(values), dtype=bool))
    # Rows that share some other value of a quantity are mostly rows of one group, and no rule.
    telling = (values == 0) | tally.spikes()
    if tally.is_complete():
        return Levels(tally, telling)
    return Levels(tally.part(telling), telling[telling]) if telling.any() else None


def _missing_flags(matrix: np.ndarray) -> dict[int, np.ndarray]:
    """Each pattern of missing cells, under the first variable that has it."""
    patterns: dict[bytes, tuple[int, np.ndarray]] = {}
    for j, missing in enumerate(map(np.isnan, matrix)):
        if 0 < np.count_nonzero(missing) < len(missing):
            patterns.setdefault(np.packbits(missing).tobytes(), (j, missing))
    return {j: missing.astype(float) for j, missing in patterns.values()}


def _coded(columns: dict[int, tuple[np.ndarray, Tally, np.ndarray]], sample_indices: np.ndarray) -> Coded:
    sizes = [len(tally.values) for _, tally, _ in columns.values()]
    dtype = np.int16 if sum(sizes) < 2**15 else np.int32
    codes = np.empty((len(columns), len(next(iter(columns.values()))[0])), dtype=dtype)
    members, member_counts = [], []
    for own_codes, (cells, tally, _), first in zip(codes, columns.values(), np.cumsum([0, *sizes]).tolist()):
        own_codes[:] = _encode_levels(cells, tally.values, first)
        indices = sample_indices[own_codes[sample_indices] >= 0]
        sampled_counts = np.bincount(own_codes[indices] - first, minlength=len(tally.values))
        is_rare = np.zeros(sum(sizes) - _OTHER, dtype=bool)  # negative codes index the last entries
        is_rare[first : first + len(tally.values)] = sampled_counts < np.minimum(
            tally.counts, _MIN_SAMPLED_ROWS
        )
        if is_rare.any():
            indices = np.append(
                indices[~is_rare[own_codes[indices]]], np.flatnonzero(is_rare.take(own_codes))
            )
        members.append(indices[np.argsort(own_codes[indices], kind="stable")])
        member_counts.append(
            np.where(is_rare[first : first + len(tally.values)], tally.counts, sampled_counts)
        )
    values, counts = (np.concatenate(part) for part in zip(*(tally for _, tally, _ in columns.values())))
    owner, lengths = np.repeat(np.arange(len(sizes)), sizes), np.concatenate(member_counts)
    telling = np.concatenate([telling for _, _, telling in columns.values()])
    variables, starts = np.array(list(columns)), np.cumsum(lengths) - lengths
    return Coded(variables, codes, owner, values, counts, telling, np.concatenate(members), starts, lengths)


def _encode_levels(cells: np.ndarray, values: np.ndarray, first_code: int) -> np.ndarray:
    """Return `first_code` plus each cell's index in `values`, or _MISSING, or _OTHER."""
    codes, distinct = pd.factorize(cells)  # hashing all cells is faster than a binary search for each
    indices = np.minimum(np.searchsorted(values, distinct), len(values) - 1)
    return np.append(np.where(values[indices] == distinct, first_code + indices, _OTHER), _MISSING).take(
        codes
    )


def _significant(coded: Coded, skipped: np.ndarray) -> Iterator[tuple[tuple[int, int], tuple[Rules, bool]]]:
    """For each cause and effect: the rules that are too regular for chance, and whether all levels have one.

    Rare levels say little alone. They count together where the cause determines the effect throughout.
    """
    k, known = len(coded.variables), np.array([np.count_nonzero(cells != _MISSING) for cells in coded.cells])
    sizes, needed = np.bincount(coded.owner), least_evidence(len(coded.owner) * len(coded.variables))
    surprise, firsts = -np.log(coded.counts / known[coded.owner]), np.cumsum(sizes) - sizes
    commonest, row_count = np.maximum.reduceat(coded.counts, firsts), coded.cells.shape[1]

    def judged(rules: Rules, pair: np.ndarray, counts: Any, most: Any, total: Any) -> tuple[np.ndarray, ...]:
        """Which rules to keep, and whether all of their `pair` are. The rest describes each rule's effect."""
        chance = log_chance_of_subset(rules.rows - rules.strays, counts, total)
        alone = -chance - log_choices(rules.rows, rules.strays) > needed
        together = np.bincount(pair, (rules.rows - 1) * np.log(total / most))[pair] > needed
        levels = sizes[coded.owner[rules.level]]
        complete = together & (np.bincount(pair)[pair] == levels) & (levels > 1)
        return complete | (alone & coded.telling[rules.level] & coded.telling[rules.implied]), complete

    blocks = np.cumsum(sizes) * k * _FIRST_ROWS // _BLOCK_CELLS
    for block in np.unique(blocks):
        levels = np.flatnonzero(blocks[coded.owner] == block)
        rules = _recount_rules(
            coded, _verified(coded, *_candidates(coded, levels, skipped, surprise, needed))
        )
        effects = coded.owner[rules.implied]
        pairs, pair = np.unique(coded.owner[rules.level] * k + effects, return_inverse=True)
        kept, complete = judged(rules, pair, coded.counts[rules.implied], commonest[effects], known[effects])
        for number in np.unique(pair[kept]):
            (cause, effect), mine = divmod(pairs[number], k), np.flatnonzero(pair == number)
            own, keep, whole = rules.part(mine), kept[mine], complete[mine]
            if known[cause] < row_count:  # only rows in which the cause is known could have broken it
                cells = coded.cells[effect][coded.cells[cause] != _MISSING]
                counts = np.bincount(cells[cells >= 0] - firsts[effect], minlength=sizes[effect])
                total = np.count_nonzero(cells != _MISSING)
                keep, whole = judged(own, 0 * mine, counts[own.implied - firsts[effect]], counts.max(), total)
            if keep.any():
                yield tuple(coded.variables[[cause, effect]].tolist()), (own.part(keep), bool(whole[0]))


def _candidates(
    coded: Coded, levels: np.ndarray, skipped: np.ndarray, surprise: np.ndarray, needed: float
) -> tuple[np.ndarray, np.ndarray]:
    """Those of the levels whose first rows agree on a level of another variable, each with that level."""
    counts, owner = coded.counts[levels, None], coded.owner[levels]
    offsets = np.minimum(np.arange(_FIRST_ROWS), coded.member_counts[levels, None] - 1)
    first = coded.cells.T[coded.members[coded.starts[levels, None] + offsets]]
    implied = first.max(axis=1)
    agree = ((first == implied[:, None]) | (first == _MISSING)).all(axis=1) & (implied >= 0) & ~skipped[owner]
    begins = np.flatnonzero(np.diff(owner, prepend=-1))
    throughout = np.logical_and.reduceat(agree, begins)[owner - owner[0]]
    # Drawing without replacement at most doubles the evidence, unless the level is most of its effect.
    room = coded.counts[implied]
    promising = (counts * (2 * surprise[implied] + (2 * counts > room)) > needed) & (counts < 1.01 * room)
    promising &= coded.telling[levels, None] & coded.telling[implied]
    at, effect = np.nonzero(agree & (promising | throughout))
    return levels[at], implied[at, effect]


def _verified(coded: Coded, level: np.ndarray, implied: np.ndarray) -> Rules:
    """The candidates that hold in the sample. Rows are read in growing runs, since most fail early."""
    rules = Rules(level, implied, np.zeros(len(level), dtype=int), np.zeros(len(level), dtype=int))
    start, length = 0, 4 * _FIRST_ROWS
    # A rule with the allowed share of exceptions exceeds the second limit with a probability below 1e-3.
    max_strays = allowed_strays(coded.counts)
    sample_limit = np.minimum(max_strays, 5 + allowed_strays(3 * coded.member_counts))
    max_strays = np.where(coded.member_counts < coded.counts, sample_limit, max_strays)
    while len(busy := np.flatnonzero(coded.member_counts[rules.level] > start)):
        places = np.arange(start, min(start + length, coded.member_counts[rules.level].max()))
        for part in np.array_split(busy, -(-len(busy) * len(places) // _BLOCK_CELLS)):
            level, implied = rules.level[part, None], rules.implied[part, None]
            rows = coded.members.take(coded.starts[level] + places, mode="clip")
            cells = coded.cells.take(coded.owner[implied] * coded.cells.shape[1] + rows)
            known = (places < coded.member_counts[level]) & (cells != _MISSING)
            rules.rows[part] += known.sum(axis=1)
            rules.strays[part] += (known & (cells != implied)).sum(axis=1)
        holding = rules.strays <= max_strays[rules.level]
        rules, start, length = rules.part(holding), start + length, 4 * length
    return rules


def _recount_rules(coded: Coded, rules: Rules) -> Rules:
    """Return the `rules` that hold in the whole table, with their rows and exceptions counted there."""
    level_count, variable_count = len(coded.owner), len(coded.variables)
    pairs = coded.owner[rules.level] * variable_count + coded.owner[rules.implied]
    for pair in np.unique(pairs[coded.member_counts[rules.level] < coded.counts[rules.level]]):
        causes, effects = (coded.cells[index] for index in divmod(pair, variable_count))
        indices = np.flatnonzero(pairs == pair)
        levels = rules.level[indices]
        lookup = np.full(level_count - _OTHER, _MISSING, dtype=causes.dtype)  # negative codes index the end
        lookup[levels] = rules.implied[indices]
        expected = lookup.take(causes)
        differing = np.flatnonzero((expected != _MISSING) & (expected != effects))
        is_missing = effects[differing] == _MISSING
        missing_counts, stray_counts = (
            np.bincount(causes[differing[mask]], minlength=level_count)[levels]
            for mask in (is_missing, ~is_missing)
        )
        rules.rows[indices], rules.strays[indices] = coded.counts[levels] - missing_counts, stray_counts
    return rules.part(rules.strays <= allowed_strays(coded.counts[rules.level]))


def _exits(
    causes: np.ndarray, effects: np.ndarray, levels: np.ndarray, implied: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each value of the effect, and the median cause among the rows that have it and keep the rules."""
    at = np.minimum(np.searchsorted(levels, causes), len(levels) - 1)
    usable = ~np.isnan(causes + effects) & ((levels[at] != causes) | (implied[at] == effects))
    pairs = np.sort(effects[usable] + 1j * causes[usable])
    values, counts = Tally.of(pairs.real)
    return values, pairs.imag[np.cumsum(counts) - (counts + 1) // 2]


def _lookup(tables: Sequence[tuple[np.ndarray, np.ndarray]]) -> Lookup:
    keys = [number + 1j * cells for number, (cells, _) in enumerate(tables)]
    values = np.concatenate([[], *(values for _, values in tables)])
    return Lookup(np.concatenate([[], *keys]), values, np.cumsum([0, *map(len, keys)]))
