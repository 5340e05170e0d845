"""The paper's four models, trained on the public HELOC file."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.flatten_util import ravel_pytree

LABEL = "RiskPerformance"
STEPS, LEARNING_RATE, HIDDEN = 300, 0.01, 10

Weights = list[Any]


def training_size(rows: Any) -> int:
    """The first 80% of the rows train a model, and the rest test it."""
    return len(rows) * 4 // 5


def read_heloc(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Standardised rows, and 1 for a good credit line. A negative cell is a code for "no record"."""
    cells = pd.read_csv(path)
    good = cells.pop(LABEL).eq("Good")
    cells = cells.mask(cells < 0).dropna(how="all")
    rows = cells.fillna(cells.median()).to_numpy(float)
    seen = rows[: training_size(rows)]
    return (rows - seen.mean(axis=0)) / seen.std(axis=0, ddof=1), good[cells.index].to_numpy(float)


def train(name: str, rows: np.ndarray, good: np.ndarray) -> Callable[[Any], Any]:
    """A function from rows to scores. All but LightGBM take NumPy and JAX arrays alike."""
    if name == "lightgbm":
        import lightgbm

        settings = {"objective": "binary", "verbose": -1, "seed": 0}
        return lightgbm.train(settings, lightgbm.Dataset(rows, good)).predict
    rng, columns = np.random.default_rng(0), rows.shape[1]
    forward, start = {
        "dnn": (_network, _layers(rng, columns, HIDDEN, HIDDEN, 1)),
        "rbf": (_radial, [rng.choice(rows, columns), np.full(columns, 4.0), *_layers(rng, columns, 1)]),
        "svm": (_linear, _layers(rng, columns, 1)),
    }[name]
    return partial(forward, _adam(lambda weights: jnp.mean((forward(weights, rows) - good) ** 2), start))


def _layers(rng: np.random.Generator, *sizes: int) -> Weights:
    return [
        (rng.uniform(-1, 1, (inputs, outputs)) / inputs**0.5, np.zeros(outputs))
        for inputs, outputs in pairwise(sizes)
    ]


def _linear(weights: Weights, rows: Any) -> Any:
    matrix, bias = weights[-1]
    return (rows @ matrix + bias).ravel()


def _network(weights: Weights, rows: Any) -> Any:
    for matrix, bias in weights[:-1]:
        rows = (rows @ matrix + bias).clip(min=0)
    xp = rows.__array_namespace__()
    return xp.exp(-xp.logaddexp(0, -_linear(weights, rows)))


def _radial(weights: Weights, rows: Any) -> Any:
    centres, widths, _ = weights
    exponents = -0.5 * ((rows[:, None] - centres) ** 2).sum(axis=2) / widths**2
    return _linear(weights, exponents.__array_namespace__().exp(exponents))


def _adam(loss: Callable[[Weights], Any], weights: Weights) -> Weights:
    """Full-batch Adam, with its usual decay rates."""
    flat, unravel = ravel_pytree(weights)
    slope = jax.jit(jax.grad(lambda values: loss(unravel(values))))
    values, mean, square = np.asarray(flat), 0.0, 0.0
    for step in range(1, STEPS + 1):
        gradient = np.asarray(slope(values))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.999 * square + 0.001 * gradient**2
        spread = np.sqrt(square / (1 - 0.999**step)) + 1e-8
        values = values - LEARNING_RATE * mean / (1 - 0.9**step) / spread
    return jax.tree.map(partial(np.asarray, dtype=float), unravel(jnp.asarray(values)))
