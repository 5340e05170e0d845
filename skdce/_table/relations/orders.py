"""One column is never above another: a house is not remodelled before it is built."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..chance import allowed_strays, least_evidence, log_choices
from ..words import Wording
from .draft import Draft
from .family import Pairwise, Statement

_COMPARISONS = 2**25  # of cells, in the first look at all pairs
_FIRST_ROWS = 16  # rule out nearly all pairs
_SCREENED_ROWS = (128, 4_096)
_SHUFFLED_BREAKS = 4  # a pair that breaks less often when shuffled is ordered by its ranges alone


@dataclass(frozen=True, eq=False)
class Orders(Pairwise):
    """lower ≤ upper, or < where `gap` is above 0. Arrays have an entry a relation."""

    lower: np.ndarray
    upper: np.ndarray
    gap: np.ndarray
    exceptions: np.ndarray
    stiffness: np.ndarray  # (d,) the price of a squared move; infinite where an order may not push

    def members(self) -> Sequence[Sequence[int]]:
        return np.column_stack([self.lower, self.upper]).tolist()

    def broken(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        lower, upper = self.lower[which], self.upper[which]
        spread = draft.now(lower, at) - draft.now(upper, at)
        broken = spread > -self.gap[which]
        if not broken.any():
            return broken
        which, at, lower, upper = which[broken], at[broken], lower[broken], upper[broken]
        known = ~(draft.missing(lower, at) | draft.missing(upper, at))
        broken[broken] = known & (spread[broken] > self._allowed(draft, which, at))
        return broken

    def reconcile(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> None:
        """The cell that moved pushes the other. If both did, they meet where that costs least."""
        lower, upper, allowed = self.lower[which], self.upper[which], self._allowed(draft, which, at)
        low, high = draft.now(lower, at), draft.now(upper, at)
        rose, fell = low > draft.before(lower, at), high < draft.before(upper, at)
        give = 1 / self.stiffness[[lower, upper]]
        share = np.where(
            (rose == fell) | (give == 0).any(axis=0), give[1] / (give.sum(axis=0) + 1e-300), rose
        )

        def push(variables: np.ndarray, wanted: np.ndarray, side: int) -> None:
            needed = (side * (wanted - draft.now(variables, at)) > 0) & np.isfinite(self.stiffness[variables])
            needed = np.flatnonzero(needed)
            needed = needed[np.argsort(side * wanted[needed], kind="stable")]  # the furthest push is last
            draft.put(variables[needed], at[needed], wanted[needed], side)

        push(upper, high + share * (low - allowed - high), 1)
        push(lower, draft.now(upper, at) + allowed, -1)
        push(upper, draft.now(lower, at) - allowed, 1)

    def statements(self, wordings: Sequence[Wording]) -> Iterator[Statement]:
        for lower, upper, gap, count in zip(
            *(p.tolist() for p in (self.lower, self.upper, self.gap, self.exceptions))
        ):
            words = f"{wordings[upper].name} {'>' if gap > 0 else '≥'} {wordings[lower].name}"
            yield Statement(words, "order", (upper, lower), None, count)

    def _allowed(self, draft: Draft, which: np.ndarray, at: np.ndarray) -> np.ndarray:
        """How far lower may exceed upper: as far as it does in a factual row that breaks the order."""
        factual = draft.factual(self.lower[which], at) - draft.factual(self.upper[which], at)
        return np.maximum(factual, -self.gap[which])


def find_orders(
    matrix: np.ndarray,
    sample: np.ndarray,
    numeric: np.ndarray,
    excluded: np.ndarray,
    steps: np.ndarray,
    stiffness: np.ndarray,
) -> Orders:
    """Among the `numeric` variables of a (d, n) matrix, but for `excluded` (d, d) pairs.

    They are proposed on `sample`, whose rows are in random order, and verified on `matrix`.
    """
    held = _screened(sample, matrix.shape[1], numeric, ~excluded[np.ix_(numeric, numeric)])
    complete, needed = ~np.isnan(matrix).any(axis=1)[numeric], least_evidence(len(numeric) ** 2)
    found: dict[tuple[int, int], tuple[float, int]] = {}
    # Only orders that no two others imply are kept. Dropping one may uncover more.
    while untested := [pair for pair in _direct(held, complete) if pair not in found]:
        for a, b in untested:
            first, second = numeric[a], numeric[b]
            strays = int(np.count_nonzero(matrix[first] > matrix[second]))
            is_valid = strays <= allowed_strays(int(np.count_nonzero(matrix[first] <= matrix[second])))
            # The evidence needs a sort, so all rows are used only where the sample has too little.
            tables = (sample, matrix) if sample.shape != matrix.shape else (sample,)
            if is_valid and any(_compute_evidence(rows[first], rows[second]) > needed for rows in tables):
                ties = (matrix[first] == matrix[second]).any()
                # Half a step keeps cells on a grid apart.
                step = steps[numeric[[a, b]]].min()
                found[a, b] = (0.0 if ties else step / 2, strays)
            else:
                held[a, b] = False
    lower, upper = numeric[np.array(list(found), dtype=np.intp).reshape(-1, 2).T]
    gaps, exceptions = np.array(list(found.values())).reshape(-1, 2).T
    return Orders(len(matrix), lower, upper, gaps, exceptions.astype(int), stiffness)


def _screened(sample: np.ndarray, row_count: int, numeric: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """For each `allowed` pair, whether the first rows keep the order, and would not once shuffled."""
    count = int(np.clip(_COMPARISONS // max(len(numeric), 1) ** 2, *_SCREENED_ROWS))
    cells = sample[numeric, :count]
    shuffled, strays = np.roll(cells, 1, axis=1), min(int(allowed_strays(row_count)), 1 + count // 256)
    breaks = np.zeros((len(cells), len(cells)), dtype=np.uint8)
    for values in cells.T[:_FIRST_ROWS]:
        breaks += values[:, None] > values
    held = allowed & (breaks <= strays)
    np.fill_diagonal(held, False)
    for a in np.flatnonzero(held.any(axis=1)):
        others = np.flatnonzero(held[a])
        held[a, others] = False
        others = others[(cells[a] > cells[others]).sum(axis=1) <= strays]
        held[a, others] = (cells[a] > shuffled[others]).sum(axis=1) >= _SHUFFLED_BREAKS
    return held


def _direct(held: np.ndarray, complete: np.ndarray) -> list[tuple[int, int]]:
    """The pairs with no variable between them. One with missing cells cannot stand between."""
    between = np.flatnonzero(complete & held.any(axis=0) & held.any(axis=1))
    one_way = (held & ~held.T).astype(np.float32)
    return [(a, b) for a, b in np.argwhere(held & (one_way[:, between] @ one_way[between] == 0)).tolist()]


def _compute_evidence(lower: np.ndarray, upper: np.ndarray) -> float:
    """Return minus the log probability that independent columns keep lower ≤ upper as often.

    The chance that a random pairing keeps the order is exact: the upper cells, from the least up, each
    draw one of the lower cells that are left. Rows where upper is at its least do not count: all that they
    show is a level that implies another, as no garage has no area.
    """
    holds, strays = lower <= upper, int(np.count_nonzero(lower > upper))
    if not holds.any():
        return 0.0
    telling = holds & (upper > upper.compress(holds).min())
    low, high = np.sort(lower.compress(telling)), np.sort(upper.compress(telling))
    drawn = np.arange(len(low))
    chances = (np.searchsorted(low, high, side="right") - drawn) / (len(low) - drawn)
    evidence = -np.log(chances).sum() - log_choices(len(low) + strays, strays)
    return float(evidence)
