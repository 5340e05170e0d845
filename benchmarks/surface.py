"""Time every public call beside its floor, in one run, on made-up tables.

python benchmarks/surface.py [--cases 0 4] [--calls fit transform]

Each cell is seconds and, in brackets, the multiple of the floor. For a model that is asked in Python
the floor is the time inside it. For a twin it is the bare NumPy work of the same steps: projections
and sorts for each step of a fit, and for each replayed step two projections and five model passes.
A certificate adds its own projections and sorts. Compilation is left out.
"""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
from common import Meter, best_time, mixed_pipeline, show
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import skdce
from skdce import DistributionalCounterfactual, metrics


class Case(NamedTuple):
    model: str
    container: str
    rows: int
    columns: int


CASES = [
    Case("twin", "array", 100, 5),
    Case("twin", "pandas", 2_000, 20),
    Case("twin", "polars", 50_000, 20),
    Case("twin", "array", 1_000, 500),
    Case("twin", "array", 1_000_000, 5),
    Case("tree", "array", 100, 5),
    Case("tree", "pandas", 1_000, 20),
    Case("tree", "polars", 3_000, 5),
    Case("callable", "array", 100, 5),
    Case("callable", "pandas", 2_000, 20),
    Case("callable", "array", 100, 500),
    Case("callable", "polars", 20_000, 5),
]
CALLS = ["fit", "transform", "certify", "score", "explain", "report", "frontier", "grid", "sliced W²", "W²"]
SEARCH_ROWS = 5_000  # a grid search runs on at most these


def table(case: Case):
    """Floats, and in a frame also whole numbers and, in every fifth column, strings."""
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(case.rows, case.columns))
    labels = (
        numbers @ rng.normal(size=case.columns) / case.columns**0.5 + 0.5 * rng.normal(size=case.rows) > 0
    )
    if case.container == "array":
        return numbers, numbers, labels
    X = pd.DataFrame(numbers).add_prefix("x")
    X[X.columns[1::5]] = (10 * X[X.columns[1::5]]).astype(int)
    for name in X.columns[4::5]:
        X[name] = np.array(list("abcd"))[np.digitize(X[name], [-1, 0, 1])]
    return pl.from_pandas(X) if case.container == "polars" else X, numbers, labels


def model_for(case: Case, X, labels) -> tuple[object, Meter | None]:
    final = (
        HistGradientBoostingClassifier(max_iter=30) if case.model == "tree" else LogisticRegression(alpha=10)
    )
    model = (final if case.container == "array" else mixed_pipeline(X, final)).fit(
        X[:20_000], labels[:20_000]
    )
    if case.model == "twin":
        return model, None
    meter = Meter(lambda rows: model.predict_proba(rows)[:, 1])
    return meter, meter


def bare_floors(numbers: np.ndarray, dce: DistributionalCounterfactual) -> dict[str, float]:
    d, steps = numbers.shape[1], dce.n_iter_
    frame, directions = np.ones((min(d, 256), d)) / d, np.random.default_rng(0).normal(size=(64, d))

    def slices(rows: np.ndarray, directions: np.ndarray) -> float:
        return 2 * best_time(lambda: [np.sort(some @ rows.T) for some in np.array_split(directions, 8)], 2)

    def replay(rows: np.ndarray) -> float:
        passes = best_time(lambda: 1 / (1 + np.exp(rows @ directions[0])))
        return steps * (best_time(lambda: frame.T @ (frame @ rows.T)) + 5 * passes)

    sample = numbers if len(numbers) <= 5000 else numbers[:2560]
    solve = steps * (
        slices(sample, np.resize(directions, frame.shape)) + slices(sample, directions)
    ) + replay(sample)
    transform, certificate = replay(numbers), slices(numbers, directions)
    return dict.fromkeys(("certify", "score", "explain", "report"), transform + certificate) | {
        "fit": solve + (transform + slices(numbers[:200_000], directions)) * (len(sample) < len(numbers)),
        "transform": transform,
        "frontier": solve,
        "grid": 3 * solve,
        "sliced W²": certificate,
        "W²": 2 * best_time(lambda: np.sort(numbers[:, 0])),
    }


class Workload(NamedTuple):
    calls: dict[str, Callable[[], object]]
    explainer: DistributionalCounterfactual
    numbers: np.ndarray
    meter: Meter | None


def build_workload(case: Case, page: Path) -> Workload:
    """Return the public calls on the table of `case`, after a warm-up. The report is written to `page`."""
    X, numbers, labels = table(case)
    model, meter = model_for(case, X, labels)
    dce = DistributionalCounterfactual(
        model, 0.7, tol=0.02, surrogate=None if meter else "auto", random_state=0
    )
    dce.fit(X[:5000]).explain(X[:100]).to_html(page)  # compiles, and imports
    calls = {
        "fit": lambda: dce.fit(X),
        "transform": lambda: dce.transform(X),
        "certify": lambda: dce.certify(X),
        "score": lambda: dce.score(X),
        "explain": lambda: (
            repr(explanation := dce.explain(X)),
            explanation.summary(),
            explanation.changes(),
        ),
        "report": lambda: dce.explain(X).to_html(page),
        "frontier": lambda: skdce.frontier(dce, X),
        "grid": lambda: GridSearchCV(dce, {"U_y": [0.01, 0.03]}, cv=2, refit=False).fit(X[:SEARCH_ROWS]),
        "sliced W²": lambda: metrics.sliced_wasserstein_squared(numbers, numbers, n_projections=64),
        "W²": lambda: metrics.wasserstein_squared(numbers[:, 0], numbers[:, 1]),
    }
    return Workload(calls, dce, numbers, meter)


def measure(case: Case, chosen: list[str], page: Path) -> dict[str, str]:
    calls, dce, numbers, meter = build_workload(case, page)
    cells, floors = {}, {}
    for name in chosen:
        inside = meter.seconds if meter else 0.0
        seconds = best_time(calls[name], 1)
        floors = floors or bare_floors(numbers, dce)
        floor = (meter.seconds - inside if meter else 0.0) or floors[name]
        cells[name] = (
            f"{seconds:.2g} ({seconds / floor:.1f})"
            if seconds < 10
            else f"{seconds:.0f} ({seconds / floor:.1f})"
        )
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)))
    parser.add_argument("--calls", nargs="+", choices=CALLS, default=CALLS)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        cases = [CASES[number] for number in args.cases]
        show(
            {
                "{}, {}, {:,} × {}".format(*case): measure(case, args.calls, Path(folder) / "report.html")
                for case in cases
            },
            "case",
        )


if __name__ == "__main__":
    main()
