"""Which step to keep, and when the rows have settled."""

from .budgets import MET, Rank

_AS_GOOD = 0.003  # a later step that is within this of the best is preferred: new rows get more steps
_NO_NEARER = 1e-4  # but a step that gets no nearer to a goal out of reach is not worth replaying
_BALANCED = 0.05  # a smaller signal leaves λ about where it is
_PERSISTENCE = 4  # times the patience: how long to go on while λ moves, or the last step is not the best


class Progress:
    def __init__(self, start: Rank, patience: int, tolerance: float) -> None:
        """A fall of less than `tolerance` in a rank's value is no progress."""
        self._tolerance = tolerance
        self._best = self._kept = self._mark = start  # the mark is the last rank that was progress
        self._patience, self._idle, self._at_rest = patience, 0, False
        self._far_enough = False  # whether λ has been high enough for the goal, or for a budget to bind

    def keeps(self, rank: Rank, signal: float) -> bool:
        """Record a step, and say whether it is the one to return so far."""
        self._idle, self._best = self._idle + 1, min(self._best, rank)
        if rank < Rank(self._mark.status, self._mark.value - self._tolerance):
            self._mark, self._idle = rank, 0
        good = rank <= Rank(self._best.status, self._best.value + _AS_GOOD * (rank.status == MET))
        # On a grid, rows may stand still just short of the goal until λ has risen well beyond the signal.
        self._far_enough |= rank.status == MET or signal <= 0
        self._at_rest = good and self._far_enough and abs(signal) < _BALANCED
        keep = good and (rank.status == MET or rank < Rank(self._kept.status, self._kept.value - _NO_NEARER))
        self._kept = rank if keep else self._kept
        return keep

    @property
    def settled(self) -> bool:
        return self._idle >= self._patience * (1 if self._at_rest else _PERSISTENCE)
