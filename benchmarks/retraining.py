"""How much of the gain is left under models that the fit never saw.

python benchmarks/retraining.py [--task FOLDER] [--parts tables models]

FOLDER holds `retrain_task.py`. The judges are ten models with other seeds, on nine tenths of the rows.
"""

import argparse
import importlib
import sys
import time
import warnings
from itertools import combinations
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import mixed_pipeline, show
from joblib import Parallel, delayed
from real_tables import real_tables
from sklearn.ensemble import HistGradientBoostingClassifier

from skdce import DistributionalCounterfactual, refits
from skdce.targets import Mean, Quantile, Rate, Scale, Shift

TABLES = ["credit_data", "wa_churn"]
RULES = [Rate(at_most=Shift(-0.1)), Mean(at_most=Scale(0.7)), Quantile(0.8, at_most=Shift(-0.15))]
BOOK, SEEDS, MAIN = 500, 3, 3


def on_share(share: float, *arguments, **options):
    with mock.patch("skdce._refits._SHARE", share):
        return refits(*arguments, **options)


def setting(name: str):
    (table,) = real_tables(None, [name])
    order = np.random.default_rng(0).permutation(len(table.X))
    X, y = table.X.drop(columns="rownames", errors="ignore").iloc[order], table.y.iloc[order]
    return mixed_pipeline(X, HistGradientBoostingClassifier(max_iter=50)), X[BOOK:], y[BOOK:], X[:BOOK]


def main_moves(explanation) -> set[tuple[str, float]]:
    """The columns with the largest effects, each with the way that it mostly moves; 0 for levels."""
    before, after = explanation.factual, explanation.counterfactual
    numbers = before.select_dtypes("number").columns
    return {
        (name, np.sign((after[name] - before[name]).mean()) if name in numbers else 0)
        for name in explanation.summary().index[:MAIN]
    }


def table_rows(name: str) -> dict[str, dict[str, str]]:
    warnings.simplefilter("ignore")
    model, X, y, book = setting(name)
    judges, rows = on_share(0.9, model, X, y, 10, random_state=100), {}
    runs = [
        (on_share(0.9, model, X, y, 1, 50 + s)[0], refits(model, X, y, random_state=s)) for s in range(SEEDS)
    ]
    for rule in RULES:
        row = rows[f"{name}, `{rule!r}`"] = {}
        for label in ("one model", "16 refits"):
            kept, moves = [], []
            for fitted, others in runs:
                dce = DistributionalCounterfactual(
                    fitted, rule, robust_to=others * (label != "one model"), random_state=0
                )
                explanation = dce.fit(book).explain(book)
                found = explanation.robustness(judges).models[1:]
                asked = found.before.map(rule.at_most._of) - found.before
                kept.append(((found.after - found.before) / asked).mean())
                moves.append(main_moves(explanation))
            shared = np.mean([len(first & second) for first, second in combinations(moves, 2)])
            row |= {
                f"kept, {label}": f"{min(kept):.2f} to {max(kept):.2f}",
                f"agree, {label}": f"{shared:.1f}",
            }
    return rows


def tables(args) -> None:
    parts = Parallel(args.jobs)(map(delayed(table_rows), TABLES))
    show({name: row for part in parts for name, row in part.items()}, "table, target")


def models(args) -> None:
    (model, X, y, book), seconds = setting("credit_data"), {}
    fitted, *others = refits(model, X, y, 33, random_state=0)
    for count in (4, 4, 8, 16, 32):  # the first loads the compiled code
        start = time.process_time()
        DistributionalCounterfactual(fitted, RULES[0], robust_to=others[:count]).fit(book)
        seconds[f"{count} refits"] = f"{time.process_time() - start:.1f}"
    show({"credit_data": seconds}, "CPU s")


def task_row(folder: Path, name: str, share: float, seeds: int) -> dict[str, str]:
    sys.dont_write_bytecode, sys.path = True, [str(folder), *sys.path]
    warnings.simplefilter("ignore")
    module, runs = importlib.import_module("retrain_task"), []
    task = module.load(name)
    dce = DistributionalCounterfactual(task.model, Rate(at_least=Shift(0.15)), random_state=0)
    alone = module.score(task, dce.fit_transform(task.book))
    for seed in range(seeds):
        dce.set_params(
            robust_to=on_share(share, task.model, task.X, task.y, random_state=seed), random_state=seed
        )
        start, moved = time.process_time(), dce.fit_transform(task.book)
        runs.append({"CPU s": time.process_time() - start} | module.score(task, moved))
    ends = pd.DataFrame(runs).agg(["min", "max"])
    return {"kept, one model": f"{alone['kept']:.2f}", "cost, one model": f"{alone['cost']:.1f}"} | {
        key: " to ".join(dict.fromkeys(f"{value:.{digits}f}" for value in ends[key]))
        for key, digits in (("kept", 2), ("cost", 1), ("CPU s", 0))
    }


def main() -> None:
    parts = {"tables": tables, "models": models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--task", type=Path)
    parser.add_argument(
        "--share", type=float, default=0.8, help="of the training rows in a refit, on the task"
    )
    parser.add_argument("--seeds", type=int, default=SEEDS, help="on the task")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--parts", nargs="*", choices=parts, default=parts)
    args, names = parser.parse_args(), ["forest", "lightgbm", "network", "logistic"]
    if args.task:
        rows = Parallel(args.jobs)(
            delayed(task_row)(args.task, name, args.share, args.seeds) for name in names
        )
        show(dict(zip(names, rows)), "model")
    for name in args.parts:
        parts[name](args)


if __name__ == "__main__":
    main()
