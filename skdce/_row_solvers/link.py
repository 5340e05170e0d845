"""The scale on which the model is linearised: its output, or the logit of a probability."""

from typing import NamedTuple

from .._transport.arrays import Array, namespace
from .._transport.kernels import clip_values


class Link(NamedTuple):
    min_probability: Array = None  # also the least distance from 1; None for the identity link

    @property
    def is_logit(self) -> bool:
        return self.min_probability is not None

    def compute_scores(self, outputs: Array) -> Array:
        if not self.is_logit:
            return outputs
        probabilities = self._clip_outputs(outputs)
        return namespace(outputs).log(probabilities / (1 - probabilities))

    def compute_outputs(self, scores: Array) -> Array:
        return 1 / (1 + namespace(scores).exp(-scores)) if self.is_logit else scores

    def compute_slopes(self, outputs: Array) -> Array:
        """Return the derivative of the output with respect to the score."""
        if not self.is_logit:
            return 1.0
        probabilities = self._clip_outputs(outputs)
        return probabilities * (1 - probabilities)

    def _clip_outputs(self, outputs: Array) -> Array:
        return clip_values(outputs, self.min_probability, 1 - self.min_probability)
