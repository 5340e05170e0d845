"""What a row pays for its output in one step. Fields are (n,), and outputs are (..., n)."""

from typing import NamedTuple

import numpy as np

from .._transport.arrays import Array, namespace

_RESOLUTION = 2.0**-24  # far above float64's rounding, and far below any tolerance
_TIE = 4  # resolutions: a prediction adds up several rounded outputs
_NO_GAIN = 1e-150  # stands for none, and can be divided by
_ERROR = 2.0**-17  # above what a model loses that computes in float32


class Precision(NamedTuple):
    """How far the outputs of candidates can be trusted."""

    scale: float  # their spread, or the way to the goal if that is more
    resolution: float  # below this, a model's answer depends on the other rows of the call
    error: float  # an inequality is cleared by so much, since the real model may differ from its twin
    ties: bool  # whether an output exactly on an inequality's bound counts all the same
    offset_ratio: float = 0.0  # the size of a typical output over `scale`

    @classmethod
    def of(cls, scale: float, room: float = np.inf, ties: bool = True) -> "Precision":
        """Outputs can go at most `room` beyond the goal's bound. Powers of two keep whole scores exact."""
        power = 2.0 ** np.floor(np.log2(min(scale, room)))
        return cls(scale, power * _RESOLUTION, power * _ERROR, ties)


def rounded(outputs: Array, resolution: Array) -> Array:
    """Outputs that do not depend on their batch."""
    return namespace(outputs).rint(outputs / resolution) * resolution


def by_row(outputs: Array, *fields: Array) -> list[Array]:
    """Numbers and (n,) arrays, all in the shape and the namespace of the (n,) `outputs`."""
    zeros = namespace(outputs).zeros(outputs.shape)
    return [zeros + field for field in fields]


class SquaredLoss(NamedTuple):
    """λ·(|target − output| + penalty)², and 0 on the good side of a one-sided target."""

    target: Array
    multiplier: Array  # λ
    side: Array  # 1: higher outputs cost nothing; -1: lower ones; 0: both count
    penalty: Array  # for falling short at all, where the target is an inequality
    tie: Array  # the one output short of the target that also counts; NaN for none
    resolution: Array

    def __call__(self, outputs: Array) -> Array:
        met = (self.side * (outputs - self.target) > 0) | (outputs == self.tie)
        shortfall = abs(self.target - rounded(outputs, self.resolution)) + self.penalty
        return namespace(met).where(met, 0.0, self.multiplier * shortfall**2)

    def expected(self, outputs: Array) -> Array:
        """The loss of predicted outputs, which are a tie if they come within rounding of one."""
        tied = abs(outputs - self.tie) <= _TIE * self.resolution
        return self(np.where(tied, self.tie, outputs))

    @property
    def least(self) -> float:
        return 0.0

    @property
    def aim(self) -> Array:
        """The nearest output at which the loss is least."""
        return np.where(np.isnan(self.tie), self.target, self.tie - self.side * self.resolution)

    def wary(self, outputs: Array) -> "SquaredLoss":
        """Without the tie in rows whose outputs come within rounding of it, and yet fall short."""
        return self._replace(tie=np.where(self(outputs) > self.expected(outputs), np.nan, self.tie))

    def price(self, outputs: Array, gain: Array) -> Array:
        """The best price for rows with these outputs.

        The model is taken to be linear: at a price p, a row spends p²·gain on a change of p·gain.
        """
        xp, gap = namespace(outputs), self.target - outputs
        balanced = self.multiplier * (gap + self.side * self.penalty) / (1 + self.multiplier * gain)
        enough = gap / (gain + _NO_GAIN)
        one_sided = self.side * xp.maximum(xp.minimum(self.side * balanced, self.side * enough), 0.0)
        return xp.where(self.side == 0, balanced, one_sided)


class LinearLoss(NamedTuple):
    """A reward of `value` for each unit by which the output exceeds the factual one."""

    value: Array
    factual: Array
    resolution: Array

    def __call__(self, outputs: Array) -> Array:
        return self.value * (self.factual - rounded(outputs, self.resolution))

    def expected(self, outputs: Array) -> Array:
        return self(outputs)

    @property
    def least(self) -> float:
        return -np.inf

    @property
    def side(self) -> Array:
        return namespace(self.value).sign(self.value)

    @property
    def aim(self) -> Array:
        return np.copysign(np.inf, self.value)

    def wary(self, outputs: Array) -> "LinearLoss":
        return self

    def price(self, outputs: Array, gain: Array) -> Array:
        return self.value / 2


Loss = SquaredLoss | LinearLoss
