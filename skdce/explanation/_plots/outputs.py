"""The outputs before and after, beside the target."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from ..._transport.bands import UNBOUNDED, band, half_width
from ..._transport.quantiles import quantile
from .._core.comparison import Comparison
from .display import AFTER, BEFORE, INK, Display, as_percent

LEVELS = (np.arange(500) + 0.5) / 500


class OutputsDisplay(Display):
    """The quantiles of the model's outputs, with their DKW bands, and the target.

    Parameters
    ----------
    outputs : dict
        Two samples, by name.
    target : array, optional
        The target's quantiles at evenly spaced levels, with NaN where it asks for nothing.
    target_name : str, default="target"
    alpha : float, default=0.05
        Each band holds all of its population's quantiles with probability 1 - alpha / 2.
    support : (float, float), optional
        The range of possible outputs.
    """

    def __init__(
        self,
        outputs: Mapping[str, np.ndarray],
        *,
        target: np.ndarray | None = None,
        target_name: str = "target",
        alpha: float = 0.05,
        support: tuple[float, float] = UNBOUNDED,
    ) -> None:
        self.outputs, self.target, self.target_name = outputs, target, target_name
        self.alpha, self.support = alpha, support

    @classmethod
    def from_explanation(cls, explanation: Comparison, *, ax: Any = None) -> Self:
        """Plot the outputs of an `Explanation` or a `ShiftExplanation`."""
        return cls._of(explanation).plot(ax)

    @classmethod
    def _of(cls, explanation: Comparison) -> Self:
        target, name = explanation._target_curve(LEVELS)
        return cls(
            dict(zip(explanation._SIDES, explanation._samples)),
            target=target,
            target_name=name,
            alpha=explanation._settings["alpha"],
            support=explanation._pairs.response.support,
        )

    def _draw(self, ax: Any) -> None:
        samples = {name: np.sort(sample) for name, sample in self.outputs.items()}
        curves = {name: quantile(ordered, LEVELS) for name, ordered in samples.items()}
        shown = np.concatenate([*curves.values(), [] if self.target is None else self.target])
        low, high = np.nanmin(shown), np.nanmax(shown)
        margin = 0.05 * (high - low) or 0.5
        ends = (low - margin, high + margin)
        for (name, ordered), colour, width in zip(samples.items(), (BEFORE, AFTER), (2.6, 1.6)):
            edges = band(ordered, LEVELS, half_width(len(ordered), self.alpha / 2), self.support)
            ax.fill_between(LEVELS, *np.clip(edges, *ends), color=colour, alpha=0.16, linewidth=0)
            ax.plot(LEVELS, curves[name], color=colour, linewidth=width, label=name)
        if self.target is not None:
            levels = (np.arange(len(self.target)) + 0.5) / len(self.target)
            ax.plot(levels, self.target, color=INK, linestyle="--", linewidth=1.3, label=self.target_name)
        ax.set(
            xlim=(0, 1),
            ylim=ends,
            xlabel="Rows, from the lowest output to the highest",
            ylabel="Model output",
        )
        ax.set_title(f"Outputs, with {100 - 50 * self.alpha:.4g}% confidence bands")
        as_percent(ax.xaxis)
        ax.legend(loc="best", framealpha=0.85, edgecolor="none")
