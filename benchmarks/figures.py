"""The headline figures: closeness, generalisation and speed on the fixed HELOC task, and real tables.

python benchmarks/figures.py FOLDER [--seeds 10] [--only task speed tables opaque million]

FOLDER holds heloc_task.py. The data files are read from `data`, next to it.
"""

import argparse
import resource
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from common import Meter, best_time, load_task_module, mixed_pipeline, show, task_explainer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skdce import DistributionalCounterfactual, metrics
from skdce._table import frames, inference, schema
from skdce.targets import Rate

PAPER_SECONDS = 279  # the paper's code on the dnn, measured on the same kind of machine


def spread(rows: list[dict[str, float]]) -> dict[str, str]:
    ends = pd.DataFrame(rows).agg(["min", "max"]).map(lambda v: f"{v:,.0f}" if v >= 100 else f"{v:.3g}")
    return {name: " to ".join(dict.fromkeys(ends[name])) for name in ends}


def task(folder: Path, seeds: int) -> None:
    module, table, carried = load_task_module(folder), {}, {}
    runs = [(name, "auto") for name in ("dnn", "rbf", "svm", "lightgbm")] + [
        ("lightgbm", None),
        ("dnn", "distill"),
        ("lightgbm", "distill"),
    ]
    for name, surrogate in runs:
        problem, rows, others = module.load(name), [], []
        opaque = surrogate != "auto"
        for seed in range(seeds):
            meter = Meter(problem.predict)
            options = {"surrogate": surrogate, "random_state": seed} | (
                {"estimator": meter} if opaque else {}
            )
            dce = task_explainer(problem, name, problem.factual).set_params(**options)
            scores = module.score(problem, dce.fit_transform(problem.factual))
            rows.append({key: scores[key] for key in ("w2_y", "coverage", "sw2", "row_cost")})
            rows[-1] |= {
                "certificate's sw2 / scorer's": dce.certificate_.sw2 / scores["sw2"],
                "model rows a row": meter.rows / len(problem.factual),
            }
            if surrogate == "auto":
                default = dce.certificate_.ucl_x
                dkw = dce.set_params(confidence="dkw").fit(problem.factual).certificate_.ucl_x
                some, new = np.split(np.random.default_rng(seed).permutation(problem.refused)[:1300], [300])
                dce = task_explainer(problem, name, some).set_params(random_state=seed).fit(some)
                outputs = problem.predict(dce.transform(new))
                ratio = np.mean((outputs - 1) ** 2) / dce.certificate_.w2
                others.append(
                    {
                        "coverage, new rows": np.mean(outputs > 0.5),
                        "W² new / fit": ratio,
                        "DKW limit / default limit": dkw / default,
                    }
                )
        table[name + {"auto": "", "distill": ", distilled", None: ", probed"}[surrogate]] = spread(rows) | (
            {} if opaque else {"model rows a row": "-"}
        )
        if others:
            carried[name] = spread(others)
    show(table, "model")
    show(carried, "model")


def speed(folder: Path, seeds: int) -> None:
    X, Z = np.random.default_rng(0).normal(size=(2, 30_000, 23))
    ours = best_time(lambda: metrics.sliced_wasserstein_squared(X, Z, n_projections=64, random_state=0), 5)
    print(f"sliced W², 30,000 x 23 on 64 directions: {ours:.3f} s")
    with suppress(ModuleNotFoundError):  # POT has no wheel for Python 3.15
        import ot

        pot = best_time(lambda: ot.sliced_wasserstein_distance(X, Z, n_projections=64, seed=0))
        print(f"{pot / ours:.0f}x faster than POT")

    problem = load_task_module(folder).load("dnn")
    dce = task_explainer(problem, "dnn", problem.factual)
    cold = best_time(lambda: dce.fit(problem.factual), 1)
    warm = np.median(
        [best_time(lambda s=s: dce.set_params(random_state=s).fit(problem.factual), 1) for s in range(seeds)]
    )
    print(
        f"dnn fit: {cold:.2f} s with compilation, {warm:.3f} s warm "
        f"({PAPER_SECONDS / warm:,.0f}x the paper's code)"
    )

    rows = pd.read_csv(folder.parent / "data/heloc.csv")
    labels = rows.pop("RiskPerformance")
    model = make_pipeline(StandardScaler(), LogisticRegression()).fit(rows, labels)
    grid = {"U_x": [0.5, 1, 2], "U_y": [0.005, 0.02, 0.08], "alpha": [0.05, 0.1]}
    search = GridSearchCV(DistributionalCounterfactual(model, 0.8, random_state=0), grid, cv=3)
    with warnings.catch_warnings(action="ignore"):  # some of the grid's budgets cannot be met
        seconds = best_time(lambda: search.fit(rows.sample(2000, random_state=0)), 1)
    print(f"3 x 3 x 2 grid, 3 folds, 2,000 HELOC rows: {seconds:.1f} s with compilation")


def frame_share(dce: DistributionalCounterfactual, X: pd.DataFrame) -> float:
    """The share of a warm fit that goes into reading and writing frames."""
    write, fit_table, as_frame = Meter(schema.Table.write), Meter(inference.fit_table), Meter(frames.as_frame)
    with (
        mock.patch.object(schema.Table, "write", lambda *args: write.call(*args)),
        mock.patch("skdce._fitting.posing.fit_table", fit_table.call),
        mock.patch("skdce._estimator.as_frame", as_frame.call),
    ):
        seconds = best_time(lambda: dce.fit_transform(X), 1)
    return (write.seconds + fit_table.seconds + as_frame.seconds) / seconds


def tables(folder: Path, seeds: int) -> None:
    boosting, table = HistGradientBoostingClassifier(random_state=0), {}
    credit = pd.read_csv(folder.parent / "data/german_credit.csv")
    risk, book = credit.pop("Risk"), credit[800:]
    model, rows = mixed_pipeline(credit, boosting, impute=False).fit(credit[:800], risk[:800]), []
    for seed in range(seeds):
        dce = DistributionalCounterfactual(
            model, Rate(at_least=0.9), immutable=["Sex"], direction={"Age": "increase"}, random_state=seed
        )
        moved = dce.fit_transform(book)
        cells = moved.ne(book) & book.notna()
        approval = {
            name: np.mean(model.predict(frame) == "good")
            for name, frame in (("before", book), ("after", moved))
        }
        rows.append(
            approval | {"rows changed": cells.any(axis=1).sum(), "cells changed": cells.to_numpy().sum()}
        )
    show({"German credit": spread(rows)}, "approval")

    for file, separator, label, rule in [
        ("german_credit", ",", "Risk", Rate(at_least=0.9)),
        ("heloc", ",", "RiskPerformance", Rate(at_least=0.7)),
        ("cardio", ";", "cardio", Rate(at_most=0.3)),
    ]:
        X = pd.read_csv(folder.parent / f"data/{file}.csv", sep=separator)
        y = X.pop(label)
        for name, final in (("logistic", LogisticRegression()), ("boosting", boosting)):
            dce = DistributionalCounterfactual(mixed_pipeline(X, final).fit(X, y), rule, random_state=0)
            seconds = best_time(lambda dce=dce, X=X: dce.fit_transform(X), 1)
            share = f"{frame_share(dce, X):.0%}" if len(X) < 20_000 else ""
            table[f"{file}, {name}"] = {
                "rows": len(X),
                "target": rule,
                "reached": dce.certificate_.reached,
                "first call, s": f"{seconds:.1f}",
                "frames' share": share,
            }
    show(table, "table")


def jittered(problem, n: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    X = problem.refused[rng.integers(len(problem.refused), size=n)]
    for block in np.array_split(X, 50):
        block += rng.normal(scale=0.05, size=block.shape)
    return X


def opaque(folder: Path, seeds: int) -> None:
    problem = load_task_module(folder).load("lightgbm")
    X, meter = jittered(problem, 10_000), Meter(problem.predict)
    dce = task_explainer(problem, "lightgbm", X).set_params(estimator=meter)
    seconds = best_time(lambda: dce.fit_transform(X), 1)
    print(
        f"lightgbm, 10,000 rows: {seconds:.1f} s, {meter.rows / len(X):.0f} model rows a row, "
        f"own time {seconds / meter.seconds - 1:.0%} on top"
    )


def million(folder: Path, seeds: int) -> None:
    problem = load_task_module(folder).load("dnn")
    for n in (1_000_000, 100_000):  # the first also compiles
        X = jittered(problem, n)
        dce, start = task_explainer(problem, "dnn", X[:10_000]), time.perf_counter()
        dce.fit_transform(X)
        seconds = time.perf_counter() - start
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        result = dce.certificate_
        print(f"dnn, {n:,} rows: {seconds:.1f} s, peak so far {peak:.2f} GiB, reached={result.reached}")


def main() -> None:
    parts = {part.__name__: part for part in (task, speed, tables, opaque, million)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    args = parser.parse_args()
    if len(args.only) == 1:
        parts[args.only[0]](args.folder.resolve(), args.seeds)
        return
    for name in args.only:  # a process each, so that compilation and memory are counted afresh
        subprocess.run(
            [sys.executable, __file__, args.folder, f"--seeds={args.seeds}", "--only", name], check=True
        )


if __name__ == "__main__":
    main()
