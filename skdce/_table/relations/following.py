"""Make candidate rows keep every relation."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..words import Wording
from .draft import Cells, Draft
from .equations import Equations
from .family import Family, Statement
from .implications import Implications
from .orders import Orders

_MENDING_TURNS = 12  # how long a chain of cells that follow one another may be


@dataclass(frozen=True, eq=False)
class Relations:
    equations: Equations
    others: tuple[Family, ...] = ()

    def __bool__(self) -> bool:
        return bool(self._families)

    def follow(self, draft: Draft, changed: Cells) -> Cells:
        """Let other cells follow the `changed` ones, and return those that were written.

        Cells that cannot be reconciled go back to their previous values, which were valid. After some
        turns that is all that happens, so the loop ends.
        """
        written = [draft.take_written()]
        while len(changed.variables):
            for family in self._families:
                family.settle(draft, changed, mending=len(written) <= _MENDING_TURNS)
            written.append(changed := draft.take_written())
        return Cells(*np.hstack(written))

    def statements(self, wordings: Sequence[Wording]) -> list[Statement]:
        return [statement for family in self._families for statement in family.statements(wordings)]

    @cached_property
    def orders(self) -> Orders | None:
        return next((family for family in self._families if isinstance(family, Orders)), None)

    @cached_property
    def implications(self) -> Implications | None:
        return next((family for family in self._families if isinstance(family, Implications)), None)

    def moved_by(self, variables: np.ndarray) -> np.ndarray:
        """The (d,) marked variables, and all that an equation or an implication can change after them."""
        marked = variables.copy()
        for formula in (own.formula for own in self.equations.equations if own.follows):
            marked[formula.target] |= marked[formula.sources].any()
        pairs = [pair for own in self.others if isinstance(own, Implications) for pair in own.members()]
        marked[[j for pair in pairs if marked[list(pair)].any() for j in pair]] = True
        return marked if (marked == variables).all() else self.moved_by(marked)

    @property
    def calls_user(self) -> bool:
        return any(equation.is_derived for equation in self.equations.equations)

    @cached_property
    def variables(self) -> np.ndarray:
        """Those that take part in any relation."""
        members = {j for family in self._families for group in family.members() for j in group}
        return np.array(sorted(members), dtype=np.intp)

    @cached_property
    def _families(self) -> list[Family]:
        return [family for family in (self.equations, *self.others) if len(family)]
