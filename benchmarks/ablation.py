"""Switch each of the solver's heuristics off in turn, and see what is lost.

python benchmarks/ablation.py FOLDER [--only jumps ...]

FOLDER holds heloc_task.py. Each line compares with the whole solver: on the cases of wide_cases.py
(geometric means, over the cases that both reach), on the known optima, on the task's dnn and
lightgbm, and for a rate under a logistic model of the HELOC file, whose columns have many orders.
"""

import argparse
import warnings
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import optima
import pandas as pd
import wide_cases
from common import load_task_module, mixed_pipeline, show, task_explainer
from joblib import Parallel, delayed
from sklearn.linear_model import LogisticRegression

from skdce import DistributionalCounterfactual
from skdce._row_solvers import factory
from skdce.targets import Rate, Shift


def replace_options(**changes):
    names = "GRADIENT_OPTIONS", "COORDINATE_OPTIONS", "TREE_OPTIONS"
    return {f"_row_solvers.factory.{name}": getattr(factory, name)._replace(**changes) for name in names}


GAUSS_NEWTON = "_row_solvers.gauss_newton"
SWITCHES = {
    "nothing, other seeds": {},
    "center momentum": replace_options(center_momentum=0.0),
    "averaging over frames": {"_solver.plan._FULL_STEP_COUNT": np.inf},
    "damping": {f"{GAUSS_NEWTON}.solver._SHRINK_FACTOR": 1.0},
    "gradient averaging": {f"{GAUSS_NEWTON}.solver._DIRECTION_INERTIA": 0.0},
    "logit link": {"_row_solvers.sensitivity._LINK_PREFERENCE": np.inf},
    "single-cell changes": {
        f"{GAUSS_NEWTON}.linearized.LinearizedProblem.apply_best_change": lambda *arguments: arguments[3]
    },
    "perturbed gains": {f"{GAUSS_NEWTON}.solver._MAX_LOG_PERTURBATION": 0.0},
    "restarts": {"_solver.plan._should_search_restart": lambda previous: False},
    "random probes": {
        "_row_solvers.coordinate_search.solver._RANDOM_PROBABILITY": 0.0,
        "_row_solvers.coordinate_search.solver._RANDOM_PROBE_COUNTS": (0.0, 0.0),
    },
    "extra rounds in trees": {"_row_solvers.tree_search.solver._MAX_EXTRA_ROUNDS": 0},
    "λ's adaptive gain": {"_solver.multiplier._GROW": 1.0, "_solver.multiplier._SHRINK": 1.0},
    "restoration": {"_optimization.transport_map.restore_cells": lambda evaluator, problem, point, *_: point},
    "skipping costly rows": replace_options(pruning_factor=np.inf),
}


def measure(dce, X, seed: int) -> dict[str, float]:
    explanation = dce.set_params(random_state=seed).fit(X).explain(X)
    pairs, result = explanation._pairs, dce.certificate_
    distance = (
        dce.row_weight * pairs.costs.mean() + (1 - dce.row_weight) * result.sw2 * pairs.geometry.dimension
    )
    return {
        "reached": result.reached,
        "distance": distance,
        "cells": pairs.changed.sum(),
        "steps": dce.n_iter_,
    }


def run(folder: Path, name: str | None) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    warnings.simplefilter("ignore")
    module, seed, heloc = load_task_module(folder), int(name is not None and not SWITCHES[name]), {}
    with ExitStack() as stack:
        for path, value in SWITCHES.get(name, {}).items():
            stack.enter_context(mock.patch(f"skdce.{path}", value))
        wide = pd.DataFrame(measure(dce, X, seed) for _, dce, X in wide_cases.cases())
        known = pd.DataFrame(
            optima.measure(dce.set_params(random_state=seed), *case) for _, dce, *case in optima.cases(10)
        )
        for label, model, surrogate in (
            ("dnn", "dnn", "auto"),
            ("lightgbm", "lightgbm", "auto"),
            ("probed", "lightgbm", None),
        ):
            task = module.load(model)
            explainer = task_explainer(task, model, task.factual).set_params(surrogate=surrogate).set_params
            seeds = range(10 * seed, 10 * seed + (10 if surrogate else 4))
            fits = (explainer(random_state=own).fit(task.factual) for own in seeds)
            sw2, steps = np.mean([(dce.certificate_.sw2, dce.n_iter_) for dce in fits], axis=0)
            heloc[f"{label} sw2"] = sw2
        heloc["probed steps"] = steps
        X = pd.read_csv(folder.parent / "data/heloc.csv")
        y = X.pop("RiskPerformance")
        dce = DistributionalCounterfactual(
            mixed_pipeline(X, LogisticRegression()).fit(X, y), Rate(at_least=Shift(0.15))
        )
        return wide, known, pd.Series(heloc | {"HELOC rate": measure(dce, X[:600], seed)["distance"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=SWITCHES, default=list(SWITCHES))
    args = parser.parse_args()
    (whole, optimal, base), *results = Parallel(-1)(
        delayed(run)(args.folder.resolve(), name) for name in (None, *args.only)
    )
    table = {}
    for name, (wide, known, heloc) in zip(args.only, results):
        ratios = (wide / whole.astype(float))[wide.reached & whole.reached].astype(float)
        table[name] = (
            {key: f"{np.exp(np.log(ratios[key]).mean()):.2f}" for key in ("distance", "cells", "steps")}
            | {
                "targets lost": whole.reached.sum()
                + optimal.reached.sum()
                - wide.reached.sum()
                - known.reached.sum(),
                "worst over optimum": f"{known.ratio.max():.2f}",
            }
            | (heloc / base).map("{:.2f}".format).to_dict()
        )
    show(table, "without")
    print(f"with all: {whole.reached.sum()} of {len(whole)} reached, worst {optimal.ratio.max():.2f}")


if __name__ == "__main__":
    main()
