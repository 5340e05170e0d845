"""The search that reads trees: against proven optima, against probes and against treecf, on one thread.

OMP_NUM_THREADS=1 python benchmarks/trees.py [DATA] [--parts optima families]

DATA holds the three public files, for `families`. `--task FOLDER` adds the fixed task of `tree_task.py`.
"""

import argparse
import importlib
import subprocess
import sys
import tempfile
import warnings
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import treecf
from common import best_time, show
from exact_trees import ExactSolver
from lightgbm import LGBMClassifier
from real_tables import real_tables
from sklearn import ensemble
from sklearn.base import clone
from sklearn.tree import DecisionTreeClassifier
from xgboost import XGBClassifier

from skdce import DistributionalCounterfactual
from skdce.targets import Rate

CATBOOST = {"verbose": 0, "thread_count": 1, "allow_writing_files": False}
SMALL = {  # the exact solver takes about a second a row on these
    "tree": DecisionTreeClassifier(max_depth=8, random_state=0),
    "forest": ensemble.RandomForestClassifier(10, max_depth=5, random_state=0),
    "boosting": ensemble.GradientBoostingClassifier(n_estimators=50, random_state=0),
    "XGBoost": XGBClassifier(n_estimators=25, max_depth=4, n_jobs=1),
}
TABLES = ["concrete", "wage1", "Computers", "College", "attrition"]
FAMILIES = {
    "tree": DecisionTreeClassifier(max_depth=8, random_state=0),
    "random forest": ensemble.RandomForestClassifier(60, min_samples_leaf=3, random_state=0),
    "extra trees": ensemble.ExtraTreesClassifier(40, min_samples_leaf=5, random_state=0),
    "GradientBoosting": ensemble.GradientBoostingClassifier(random_state=0),
    "HistGradientBoosting": ensemble.HistGradientBoostingClassifier(random_state=0),
    "LightGBM": LGBMClassifier(verbose=-1, n_jobs=1),
    "XGBoost": XGBClassifier(n_jobs=1),
}
with suppress(ModuleNotFoundError):  # CatBoost has no wheel for Python 3.15
    from catboost import CatBoostClassifier

    FAMILIES["CatBoost"] = CatBoostClassifier(200, **CATBOOST)
FIRST_CALL = """
import time, numpy, sklearn.ensemble, skdce
X = numpy.random.default_rng(0).normal(size=(200, 4))
model = sklearn.ensemble.GradientBoostingRegressor().fit(X, X[:, 0])
dce = skdce.DistributionalCounterfactual(model, 0, tol=0.1)
times = [time.perf_counter(), *(dce.fit(X) and time.perf_counter() for _ in range(2))]
print(f"{2 * times[1] - times[0] - times[2]:.2f}")
"""


def crossing(model, **options) -> DistributionalCounterfactual:
    """Takes every row over the threshold, in the units that it comes in."""
    settings = {"scale": None, "bounds": None, "n_jobs": 1, "random_state": 0} | options
    return DistributionalCounterfactual(model, Rate(at_least=1.0), **settings)


def numeric_cases():
    """Each table's numbers, standardised; and those rounded to whole numbers, which leaves a few values."""
    for table in real_tables(None, TABLES):
        X = table.X.select_dtypes("number").drop(columns="rownames", errors="ignore").to_numpy(float)
        X = (X - X.mean(axis=0)) / X.std(axis=0)
        yield table.name, X, table.y.to_numpy(int), False
        yield f"{table.name}, rounded", np.rint(1.5 * X), table.y.to_numpy(int), True


def optima(args) -> None:
    rows = {}
    for name, X, y, whole in numeric_cases():
        rows[name] = {}
        for family, model in SMALL.items():
            model = clone(model).fit(X, y)
            refused = np.random.default_rng(0).permutation(X[model.predict(X) == 0])[:25]
            solver = ExactSolver(model)
            grids = dict.fromkeys(range(X.shape[1]), 1 if whole else None)
            dce = crossing(model, row_weight=1, step=grids, relations=None, special=[]).fit(
                X[model.predict(X) == 0][:200]
            )
            Z, least = dce.transform(refused), sum(solver.least(row, whole=whole) for row in refused)
            rows[name][family] = (
                f"{((Z - refused) ** 2).sum() / least:.2f}" if model.predict(Z).all() else "short"
            )
    show(rows, "cost over the least")


def families(args) -> None:
    (heloc,), rows = real_tables(args.data, ["heloc"]), {}
    X = heloc.X.where(heloc.X >= 0).dropna(how="all")
    X, y = ((X.fillna(X.median()) - X.mean()) / X.std()).to_numpy(), (~heloc.y[X.index]).to_numpy(int)
    for name, model in FAMILIES.items():
        model = clone(model).fit(X, y)
        refused, runs = X[model.predict(X) == 0][:5000], []
        crossing(model).fit(refused[:9])
        for surrogate in ("auto", None):
            dce, moved = crossing(model, surrogate=surrogate), []
            seconds = best_time(lambda: moved.append(dce.fit_transform(refused)), 1)  # noqa: B023
            runs.append([seconds, ((moved[0] - refused) ** 2).sum(), dce.certificate_.sw2])
        time, cost, sw2 = np.divide(*runs)
        rows[name] = {"rows": len(refused), "s": f"{runs[0][0]:.2f}", "times faster": f"{1 / time:.1f}"}
        rows[name] |= {"squared moves": f"{cost:.2f}", "sw2": f"{sw2:.2f}"}
    show(rows, "against `surrogate=None`")


def task(args) -> None:
    sys.dont_write_bytecode, sys.path = True, [str(args.task), *sys.path]
    module = importlib.import_module("tree_task")
    (booster, rows), many = module.load(), module.heloc_task.load("lightgbm").refused[:5000]
    for seed in range(5):
        print(module.score(crossing(booster, row_weight=1, random_state=seed).fit_transform(rows)))
    seconds = [
        best_time(lambda: crossing(booster).fit_transform(many)),
        best_time(lambda: booster.predict(many)),
    ]
    print(f"5,000 rows: {seconds[0]:.2f} s, {seconds[0] / seconds[1]:.0f} times `predict`")

    peer = treecf.Explainer(booster, normalizers=np.ones(rows.shape[1]))
    target = treecf.Target.probability(op=">=", value=0.5 + 1e-9)
    for X in (rows, many):  # treecf takes each row alone, so 500 rows tell its time
        some, theirs = X[:500], []
        slow = best_time(lambda: theirs.extend(peer.explain(row, target, seed=0).x_cf for row in some), 1)  # noqa: B023
        quick = best_time(partial(crossing(booster).fit_transform, X))
        own = crossing(booster).fit_transform(X)
        faster, l1 = slow / len(some) * len(X) / quick, abs(own[:500] - some).sum() / abs(theirs - some).sum()
        print(f"{len(X):,} rows: {faster:.0f} times faster than treecf, at {l1:.2f} of its L1 distance")


def first_call(args) -> None:
    with tempfile.TemporaryDirectory() as folder:
        code = f"import os; os.environ['NUMBA_CACHE_DIR'] = {folder!r}" + FIRST_CALL
        for name in ("fresh install", "later process"):
            print(name, subprocess.check_output([sys.executable, "-c", code], text=True).strip(), "s more")


PARTS = {"optima": optima, "families": families, "first-call": first_call}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--task", type=Path)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS)
    args = parser.parse_args()
    if "families" in args.parts and args.data is None:
        parser.error("`families` needs DATA")
    warnings.simplefilter("ignore")
    for part in [*map(PARTS.get, args.parts), *[task] * bool(args.task)]:
        part(args)


if __name__ == "__main__":
    main()
