"""Distances between samples, their confidence limits, and the paper's measures of a counterfactual."""

from ._distances import (
    dkw_band,
    sliced_wasserstein_squared,
    sliced_wasserstein_ucl,
    wasserstein_squared,
    wasserstein_ucl,
)
from ._paper import bin_width_cost, coverage, mmd, percentile_difference

__all__ = [
    "bin_width_cost",
    "coverage",
    "dkw_band",
    "mmd",
    "percentile_difference",
    "sliced_wasserstein_squared",
    "sliced_wasserstein_ucl",
    "wasserstein_squared",
    "wasserstein_ucl",
]
