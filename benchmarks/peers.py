"""The other methods: figures that are quoted, and DiCE, which runs."""

import contextlib
import io
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from heloc_cases import Case, Figures

# Quoted from one run of each method on the fixed task: one seed, one thread of an AMD EPYC.
# The times of Discount on rbf and of DISCOVER are 100 steps times the time of one.
_MEASURED_COLUMNS = ("coverage", "w2_y", "sw2", "row_cost", "time")
_MEASURED = {
    "dnn": {
        "Discount": (0.778, 0.103, 0.090, 4.2, 279),
        "DiCE": (1.0, 0.142, 0.175, 13.1, 7.6),
        "GLOBE-CE": (1.0, 0.249, 0.183, 7.8, 0.18),
        "AReS": (0.111, 0.580, 0.001, 0.06, 25),
    },
    "rbf": {"Discount": (0.707, 0.174, 0.554, 15.9, 420), "GLOBE-CE": (0.121, 0.502, 0.005, 0.4, 0.21)},
    "svm": {"Discount": (0.982, 0.053, 0.530, 12.5, 258), "GLOBE-CE": (1.0, 0.250, 0.254, 7.5, 0.11)},
    "lightgbm": {
        "DISCOVER": (0.889, 0.187, 0.147, 54.5, 880),
        "DiCE": (1.0, 0.142, 0.274, 14.8, 9.7),
        "GLOBE-CE": (1.0, 0.211, 0.963, 40.8, 0.75),
    },
}


@dataclass(frozen=True)
class Peer:
    method: str
    figures: Figures
    source: str = "quoted"

    def __str__(self) -> str:
        return f"{self.method} ({self.source})"


def measured(model: str) -> list[Peer]:
    """The methods that were run once on the fixed task's model of this name."""
    return [Peer(method, dict(zip(_MEASURED_COLUMNS, values))) for method, values in _MEASURED[model].items()]


@dataclass(frozen=True)
class _Classifier:
    """A score, as the two-class model that DiCE expects."""

    score: Callable[[Any], Any]

    def predict_proba(self, rows: Any) -> np.ndarray:
        good = self.score(np.asarray(rows, dtype=float)).clip(0, 1)
        return np.column_stack([1 - good, good])

    def predict(self, rows: Any) -> np.ndarray:
        return self.predict_proba(rows).argmax(axis=1)


def dice(case: Case, seed: int) -> np.ndarray:
    """One counterfactual a row from DiCE's genetic search, with its default settings."""
    try:
        import dice_ml
    except ImportError:
        raise SystemExit('DiCE is missing: pip install ".[benchmark]".') from None
    random.seed(seed)  # DiCE draws from both global generators
    np.random.seed(seed)
    names, classifier = [f"x{i}" for i in range(case.factual.shape[1])], _Classifier(case.predict)
    known = pd.DataFrame(case.training_rows, columns=names).assign(good=classifier.predict)
    data = dice_ml.Data(dataframe=known, continuous_features=names, outcome_name="good")
    search = dice_ml.Dice(data, dice_ml.Model(model=classifier, backend="sklearn"), method="genetic")
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar has no switch
        found = search.generate_counterfactuals(pd.DataFrame(case.factual, columns=names), 1, desired_class=1)
    answers = [example.final_cfs_df for example in found.cf_examples_list]
    return np.array(
        [row if new is None or new.empty else new[names].iloc[0] for row, new in zip(case.factual, answers)],
        dtype=float,
    )
