"""Builders that the tests of the optimizer and of the row solvers share."""

import numpy as np

from skdce import DistributionalCounterfactual
from skdce._fitting.sampling import first_sample
from skdce._support.settings import own_settings


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def build_fit_problem(model, X, target=1.0, **options):
    """Return the solver's problem. It is in the units of `X` if each column has a variance of about 1."""
    options = {"surrogate": None, "relations": None, "random_state": 0} | options
    with own_settings():
        posed = DistributionalCounterfactual(model, target, **options)._pose(X, None)
        return first_sample(posed).problem(posed, 1.0)
