"""A model, its refused rows and a scorer: from the fixed task's folder, or from the HELOC file alone."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import load_task_module, task_model
from heloc_models import read_heloc, train, training_size

from skdce import metrics

MODELS = ("dnn", "rbf", "svm", "lightgbm")
BANDS = ("pct_0_15", "pct_15_30", "pct_30_70", "pct_70_85", "pct_85_100")

Figures = dict[str, float]


@dataclass(frozen=True)
class Case:
    name: str
    predict: Callable[[Any], Any]  # on NumPy rows
    model: Callable[[Any], Any]  # the same function, traceable where it can be
    training_rows: np.ndarray
    factual: np.ndarray
    scorer: Callable[[np.ndarray], Figures]

    def score(self, counterfactual: np.ndarray) -> Figures:
        return self.scorer(counterfactual) | {"cost": metrics.bin_width_cost(self.factual, counterfactual)}


def fixed_cases(folder: Path) -> Iterator[Case]:
    """The stored models, judged by the task's own scorer."""
    module = load_task_module(folder)
    rows = module.standardised_rows()
    for name in MODELS:
        task = module.load(name)
        model = task_model(task, name)
        scorer = partial(module.score, task)
        yield Case(name, task.predict, model, rows[: training_size(rows)], task.factual, scorer)


def trained_cases(file: Path) -> Iterator[Case]:
    """Newly trained models, each with the rows that it refuses among the same 100 test rows."""
    rows, good = read_heloc(file)
    cut = training_size(rows)
    applicants = np.random.default_rng(0).choice(rows[cut:], 100, replace=False)
    for name in MODELS:
        predict = train(name, rows[:cut], good[:cut])
        factual = applicants[predict(applicants) <= 0.5]
        yield Case(name, predict, predict, rows[:cut], factual, partial(measure, predict, factual))


def measure(predict: Callable[[Any], Any], factual: np.ndarray, counterfactual: np.ndarray) -> Figures:
    """The fixed task's columns, from `skdce.metrics`."""
    outputs = predict(counterfactual)
    sliced = partial(
        metrics.sliced_wasserstein_squared, factual, counterfactual, n_projections=5_000, random_state=12345
    )
    return {
        "coverage": metrics.coverage(outputs),
        "w2_y": metrics.wasserstein_squared(outputs, [1.0]),
        "sw2": sliced(),
        "paper_ot": sliced(trim=0.1) / 0.8,  # the fixed task divides the trimmed mean by the share kept
        "mmd": metrics.mmd(factual, counterfactual),
        "row_cost": float(np.sum((counterfactual - factual) ** 2) / len(factual)),
        **dict(zip(BANDS, metrics.percentile_difference(factual, counterfactual))),
    }
