"""The verdict on a counterfactual."""

import textwrap
from dataclasses import dataclass, field, fields

from .._table.words import percent

_wrapped = textwrap.TextWrapper(100, "  ", "    ", break_on_hyphens=False).fill


@dataclass(frozen=True, repr=False, eq=False)
class Certificate:
    """What holds for a counterfactual, at what confidence, and if not, why.

    Attributes
    ----------
    sw2, w2 : float
        Untrimmed estimates of the squared distances: of the rows from the factual rows, and of the
        outputs from the target.
    distance : float
        The root of `sw2`, in standard deviations of an average column.
    ucl_x, ucl_y : float
        Upper limits on those distances, each at confidence 1 - alpha / 2: the population's if the rows
        are `held_out`, and in-sample otherwise. `inf` where there is no finite limit.
    floor_x, floor_y : float
        What the limits would be for rows that did not move, and for outputs exactly on target.
    trim_x, trim_y : float
        The share of extreme rows that each limit leaves out.
    U_x, U_y : float or None
        The budgets.
    alpha : float
    confidence, confidence_y : str
        The kind of limit that `ucl_x` is, and that `ucl_y` is.
    n_samples : int
        The rows behind `sw2` and the limits.
    held_out : bool
        Whether the map was fitted without those rows.
    reached : bool
        Whether the target is met by all the returned rows, untrimmed. Held-out rows may fall short of
        it by sampling error, if the fitted rows met it.
    certified : bool or None
        Whether the target is reached, and each stated budget holds for its limit. None where no budget
        is stated.
    reason : str
        Why the target or a budget is missed, or a limit is infinite. Empty otherwise.
    spend : float or None
        With `prices`: what the changes to these rows cost in all.
    w2_start : float
        `w2` of the factual rows.
    statistic, statistic_start, statistic_limit : float or None
        For a `Rate`, `Quantile` or `Mean`: its value, that of the factual rows, and a limit on the
        population's (lower for `at_least`, upper for `at_most`). Without `held_out` rows there is no such
        limit, and it is NaN; or, under `U_y=0`, the in-sample one that the fit aimed by.
    rate, rate_limit : float or None
        `statistic` and `statistic_limit`, for a `Rate` only.
    threshold : float or None
        For a `Rate`: the output above which a row counts.
    worst_model, worst_w2, worst_statistic : int, float, float or None
        With `robust_to`: the place in that list of the model that does worst, and its `w2` and `statistic`.
        All else is about the estimator, but `reached` needs every model.
    rules : tuple of Certificate
        For a list of rules, one for each; their limits hold together. The list's own figures on the outputs
        are the largest of theirs, and it has no `statistic`.
    """

    sw2: float
    w2: float
    distance: float
    ucl_x: float
    ucl_y: float
    floor_x: float
    floor_y: float
    trim_x: float
    trim_y: float
    U_x: float | None
    U_y: float | None
    alpha: float
    confidence: str
    confidence_y: str
    n_samples: int
    held_out: bool
    reached: bool
    certified: bool | None
    reason: str
    spend: float | None
    w2_start: float
    statistic: float | None
    statistic_start: float | None
    statistic_limit: float | None
    rate: float | None
    rate_limit: float | None
    threshold: float | None
    worst_model: int | None
    worst_w2: float | None
    worst_statistic: float | None
    rules: tuple["Certificate", ...] = ()
    _sentences: tuple[tuple[str, str], ...] = field(default=(), compare=False)  # each with its heading

    @property
    def remaining(self) -> float:
        """The share of the starting W² that is left."""
        return self.w2 / self.w2_start if self.w2_start else float(self.w2 > 0)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Certificate) and self._figures() == other._figures()

    def __hash__(self) -> int:
        return hash(self._figures())

    def _figures(self) -> tuple[object, ...]:
        """With a word for NaN, which is not equal to itself."""
        values = (getattr(self, own.name) for own in fields(self) if own.compare)
        return tuple(value if value == value else "NaN" for value in values)

    def __repr__(self) -> str:
        return "\n".join([self._verdict(), *map(_wrapped, self._lines()), "", self._limits()])

    def _lines(self) -> list[str]:
        return [f"{heading}: {text}" for heading, text in self._sentences]

    def _limits(self) -> str:
        lines = (
            f"  {label:<10}" + "".join(f"{cell:>10}" for cell in cells) + f"  {method}"
            for label, *cells, method in self._table()
        )
        return "\n".join([_wrapped(self._caption()), *lines])

    def _verdict(self) -> str:
        unstated = "no budget stated" if self.spend is None else "no U_x or U_y stated"
        verdict = {None: unstated, True: "certified", False: "not certified"}[self.certified]
        return f"Certificate: target {'reached' if self.reached else 'not reached'}, {verdict}"

    def _caption(self) -> str:
        kind, rows = ("Limits", "held-out rows") if self.held_out else ("In-sample limits", "rows")
        each = "for the data and for all rules together" if self.rules else "each"
        return f"{kind} from {self.n_samples:,} {rows}, {each} at {100 - 50 * self.alpha:.6g}% confidence:"

    def _table(self) -> list[list[str]]:
        """With a heading."""
        outputs = {f"rule {k} W2": rule for k, rule in enumerate(self.rules, 1)} or {"output W2": self}
        rows = [
            ("data SW2", self.sw2, self.ucl_x, self.floor_x, percent(self.trim_x), self.U_x, self.confidence)
        ]
        rows += [
            (name, own.w2, own.ucl_y, own.floor_y, percent(own.trim_y), own.U_y, own.confidence_y)
            for name, own in outputs.items()
        ]
        return [
            ["", "estimate", "limit", "floor", "trim", "budget", "method"],
            *([*map(_cell, r)] for r in rows),
        ]


def _cell(value: float | str | None) -> str:
    return "-" if value is None else value if isinstance(value, str) else f"{value:.3g}"
