"""How often each limit of `certify` falls below the truth, and how far above it the limit usually lies.

python benchmarks/limit_coverage.py [--maps 10] [--draws 20] [--jobs 2] [--cells 0 3]

A population is a finite table, and samples are drawn from it with replacement. So the truth is exact: the
fitted map is applied to the whole table, and the distances are computed here with NumPy alone. The model
and the map are fitted on other rows of the same kind.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import mixed_pipeline, show
from joblib import Parallel, delayed
from scipy import stats
from sklearn.base import clone
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.tree import DecisionTreeClassifier

from skdce import DistributionalCounterfactual
from skdce._fitting.mapping import Counterfactual
from skdce._table.frames import as_frame
from skdce.targets import AtLeast, Mean, Quantile, Rate, Scale, Shift

ALPHA = 0.1
CONFIDENCES = ("auto", "dkw", "paired", "bootstrap")
BETA = stats.beta(5, 2)


def short(gaps: np.ndarray) -> np.ndarray:
    return np.maximum(gaps, 0)


# Each target; the gaps that it leaves, from the sorted outputs y, the sorted factual ones and their levels u;
# and its statistic, if it is a rule. All rules are lower bounds.
TARGETS = {
    "number": (0.8, lambda y, factual, u: y - 0.8, None),
    "far number": (6.0, lambda y, factual, u: y - 6, None),
    "distribution": (BETA, lambda y, factual, u: y - BETA.ppf(u), None),
    "at least": (AtLeast(0.6), lambda y, factual, u: short(0.6 - y), None),
    "shift": (Shift(1.0), lambda y, factual, u: y - factual - 1, None),
    "far shift": (Shift(5.0), lambda y, factual, u: y - factual - 5, None),
    "scale": (Scale(0.7), lambda y, factual, u: y - 0.7 * factual, None),
    "rate": (
        Rate(at_least=0.8),
        lambda y, factual, u: short(0.5 - y) * (u > 0.2),
        lambda y: np.mean(y > 0.5),
    ),
    "rare rate": (
        Rate(at_least=0.03, threshold=4),
        lambda y, factual, u: short(4 - y) * (u > 0.97),
        lambda y: np.mean(y > 4),
    ),
    "quantile": (
        Quantile(0.25, at_least=0.5),
        lambda y, factual, u: short(0.5 - y) * (u > 0.25),
        lambda y: np.quantile(y, 0.25),
    ),
    "mean": (Mean(at_least=0.7), lambda y, factual, u: short(0.7 - y.mean()) + 0 * u, np.mean),
}
# The same rules by a column of weights. A weight is a whole number, so a row counts as so many rows would.
TARGETS |= {
    f"weighted {name}": (replace(TARGETS[name][0], weight="amount"), *TARGETS[name][1:])
    for name in ("rate", "quantile", "mean")
}
NUMBERS = ("number", "far number", "at least")
MODELS = {
    "linear": Ridge(),
    "logistic": LogisticRegression(),
    "tree": DecisionTreeClassifier(max_depth=5, random_state=0),
    "boosting": GradientBoostingClassifier(n_estimators=20, learning_rate=0.3, random_state=0),
}


class Cell(NamedTuple):
    population: str
    model: str
    target: str
    rows: int  # to fit on, and to certify
    budget: tuple[str, float] | tuple[()] = ()  # one that binds


CELLS = [
    Cell("normal", "logistic", "number", 50),
    Cell("normal", "logistic", "number", 300, ("U_y", 0.02)),
    Cell("normal", "logistic", "distribution", 300),
    Cell("normal", "logistic", "rate", 300),
    Cell("normal", "logistic", "rate", 300, ("U_x", 0.01)),
    Cell("normal", "logistic", "mean", 300),
    Cell("normal", "linear", "far shift", 1000, ("U_y", 4.0)),
    Cell("normal", "linear", "far number", 1000, ("U_x", 2.0)),
    Cell("normal", "linear", "rare rate", 500),
    Cell("normal", "linear", "far shift", 8000),
    Cell("heavy tails", "linear", "shift", 300),
    Cell("heavy tails", "linear", "scale", 300),
    Cell("heavy tails", "linear", "mean", 300),
    Cell("heavy tails", "linear", "quantile", 300),
    Cell("heavy tails", "logistic", "at least", 100),
    Cell("ties", "logistic", "distribution", 300),
    Cell("ties", "tree", "rate", 50),
    Cell("normal", "boosting", "number", 100),
    Cell("levels", "boosting", "mean", 200),
    Cell("rare levels", "logistic", "rate", 300),
    Cell("amounts", "logistic", "weighted rate", 300),
    Cell("amounts", "logistic", "weighted rate", 6000),
    Cell("amounts", "boosting", "weighted mean", 300),
    Cell("amounts", "linear", "weighted mean", 1000),
    Cell("amounts", "linear", "weighted quantile", 300),
]
ASSURED = [Cell("normal", "logistic", target, 400, ("U_y", 0)) for target in ("rate", "quantile", "mean")]
ASSURED.append(Cell("amounts", "logistic", "weighted rate", 400, ("U_y", 0)))


def draw(kind: str, n: int, rng: np.random.Generator) -> tuple[object, np.ndarray]:
    """Rows, and a noisy score for each."""
    X = rng.standard_t(2.5, (n, 4)) if kind == "heavy tails" else rng.normal(size=(n, 4))
    X = np.round(1.5 * X) if kind == "ties" else X
    scores = X @ [1, -1, 0.5, 0.2] + rng.normal(size=n)
    if kind == "amounts":  # heavy rows do worse
        amount = np.ceil(3 * np.exp(0.6 * rng.normal(size=n) - 0.5 * X[:, 0]))
        return pd.DataFrame(X).add_prefix("x").assign(amount=amount), scores
    if "levels" not in kind:
        return X, scores
    shops = np.minimum(rng.zipf(1.3, n), 400) if kind == "rare levels" else rng.integers(6, size=n)
    return pd.DataFrame(X).add_prefix("x").assign(shop=[f"s{k}" for k in shops]), scores + 2 * np.sin(shops)


def setting(cell: Cell):
    """The explainer, the population, and the model as a function."""
    rng = np.random.default_rng(0)
    (X, scores), model = draw(cell.population, 3000, rng), clone(MODELS[cell.model])
    model = mixed_pipeline(X, model) if "levels" in cell.population else model
    model.fit(X, scores if cell.model == "linear" else scores > 0)
    dce = DistributionalCounterfactual(model, TARGETS[cell.target][0], alpha=ALPHA)
    predict = model.predict if cell.model == "linear" else lambda rows: model.predict_proba(rows)[:, 1]
    population = draw(cell.population, max(2000, 4 * cell.rows), rng)[0]
    return dce.set_params(**dict([cell.budget] if cell.budget else [])), population, predict


def trimmed_mean(squares: np.ndarray, trim: float) -> float:
    """Over levels from `trim` to 1 - `trim`, of values that each hold for an equal band of levels."""
    edges = np.clip(np.linspace(0, 1, len(squares) + 1), trim, 1 - trim)
    return float(squares @ np.diff(edges) / (1 - 2 * trim))


def points(rows, sample) -> np.ndarray:
    """The rows in the certificate's space, with an axis for each level of the fitted sample."""
    rows, sample = pd.DataFrame(rows), pd.DataFrame(sample)
    levels = np.unique(sample["shop"]) if "shop" in sample else []
    numbers = rows.drop(columns="shop", errors="ignore").fillna(0).to_numpy(float)
    return np.column_stack([numbers, *(rows["shop"].to_numpy() == level for level in levels)])


def counted(outputs: np.ndarray, X) -> np.ndarray:
    """Each output as many times as its factual row weighs."""
    return np.repeat(outputs, X["amount"].astype(int)) if "amount" in getattr(X, "columns", ()) else outputs


def true_squares(cell: Cell, dce, X, Z, sample, predict) -> tuple[np.ndarray, np.ndarray]:
    """The squared gaps at each level: of the data, averaged over the directions, and of the outputs."""
    terms = dce._map.question.terms
    directions = terms.directions / np.repeat(
        terms.geometry.scale[:, 0], np.maximum(terms.geometry.levels, 1)
    )
    before, after = (np.sort(directions @ points(rows, sample).T) for rows in (X, Z))
    moved, factual = (np.sort(counted(predict(rows), X)) for rows in (Z, X))
    gaps = TARGETS[cell.target][1](moved, factual, (np.arange(len(moved)) + 0.5) / len(moved))
    return ((after - before) ** 2).mean(axis=0), gaps**2


def certificates(dce, whole: Counterfactual, X, rows: int, draws: int, rng: np.random.Generator):
    """As from `certify`. Each row is moved alone, so the population's moves serve every sample."""
    for picks in rng.integers(len(X), size=(draws, rows)):
        table = whole.question.schema.read(as_frame(X.iloc[picks] if hasattr(X, "iloc") else X[picks]))
        yield dce._map.certify(
            Counterfactual(whole.question, table, whole.before[..., picks], whole.matrix[:, picks], whole.cap)
        )


def run(cell: Cell, maps: int, draws: int, confidences=CONFIDENCES) -> dict[tuple[str, str], np.ndarray]:
    """By confidence and side, the (trials, 4) limits, truths, floors and estimates.

    A rule's statistic is a side too. It is negated, so that all limits are upper ones.
    """
    (dce, X, predict), statistic, found = setting(cell), TARGETS[cell.target][2], defaultdict(list)
    for seed, confidence in ((seed, name) for seed in range(maps) for name in confidences):
        rng = np.random.default_rng([1, seed])
        sample = draw(cell.population, cell.rows, rng)[0]
        with warnings.catch_warnings(action="ignore"):  # a missed target is part of what is simulated
            whole = dce.set_params(confidence=confidence, random_state=seed).fit(sample)._apply(X)
        on_data, on_outputs = true_squares(cell, dce, X, whole.frame(), sample, predict)
        for c in certificates(dce, whole, X, cell.rows, draws, rng):
            # A limit from a capped mean leaves out rows beyond its cap. It is held to all rows here.
            trim_x = c.trim_x * (c.confidence == "dkw")
            trim_y = c.trim_y * (not c.confidence_y.endswith("mean") or cell.target in NUMBERS)
            found[confidence, "x"].append((c.ucl_x, trimmed_mean(on_data, trim_x), c.floor_x, c.sw2))
            found[confidence, "y"].append((c.ucl_y, trimmed_mean(on_outputs, trim_y), c.floor_y, c.w2))
            if statistic and c.held_out:
                truth = statistic(counted(whole.after[0, 0], X))
                found[confidence, "rule"].append((-c.statistic_limit, -truth, np.nan, -c.statistic))
    return {key: np.array(trials) for key, trials in found.items()}


def misses(trials: np.ndarray, broken: str = "") -> float:
    """The share of trials with a limit below the truth. A `broken` one is its "floor" or "estimate"."""
    limits, truths = trials[:, {"": 0, "floor": 2, "estimate": 3}[broken]], trials[:, 1]
    return float(np.mean(limits < truths - 1e-9 * abs(truths)))


def assured(cell: Cell, fits: int) -> np.ndarray:
    """The population's statistic under each of so many maps, fitted with `U_y=0`."""
    dce, _, predict = setting(cell)
    rng = np.random.default_rng(2)
    X, samples = draw(cell.population, 10_000, rng)[0], draw(cell.population, fits * cell.rows, rng)[0]
    maps = (
        dce.set_params(random_state=k).fit(part)
        for k, part in enumerate(samples[k : k + cell.rows] for k in range(0, len(samples), cell.rows))
    )
    return np.array([TARGETS[cell.target][2](counted(predict(fitted.transform(X)), X)) for fitted in maps])


def label(cell: Cell) -> str:
    return f"{cell.population}, {cell.model}, {cell.target}, {cell.rows:,}" + (
        ", {}={:g}".format(*cell.budget) if cell.budget else ""
    )


def summary(found: dict[tuple[str, str], np.ndarray]) -> dict[str, str]:
    def cell(confidence: str, side: str) -> str:
        if (trials := found.get((confidence, side))) is None:
            return ""
        limit, truth = trials[:, :2].mean(axis=0)
        tightness = f" ({limit / truth:,.{int(limit < 10 * truth)}f})" if truth > 0 and side != "rule" else ""
        return f"{100 * misses(trials):.2g}{tightness}"

    shown = [("auto", "x"), ("auto", "y"), ("auto", "rule"), ("paired", "x")]
    shown += [(confidence, side) for confidence in ("dkw", "bootstrap") for side in "xy"]
    broken = {
        f"{kind} for dkw x": f"{100 * misses(found['dkw', 'x'], kind):.0f}" for kind in ("floor", "estimate")
    }
    return {" ".join(key): cell(*key) for key in shown} | broken


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--maps", type=int, default=10)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--fits", type=int, default=200)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--cells", type=int, nargs="*", default=range(len(CELLS)))
    args = parser.parse_args()
    parallel, cells = Parallel(args.jobs), [CELLS[number] for number in args.cells]
    # Resampling thousands of rows takes long, so large cells get fewer draws.
    results = parallel(
        delayed(run)(cell, args.maps, -(-args.draws // (1 + cell.rows // 2000))) for cell in cells
    )
    print(f"Misses in percent, of {50 * ALPHA:g} allowed; in brackets, the mean limit over the mean truth.\n")
    show(
        {label(cell): summary(found) for cell, found in zip(cells, results)},
        "population, model, target, rows",
    )
    rows = {}
    for cell, values in zip(ASSURED, parallel(delayed(assured)(cell, args.fits) for cell in ASSURED)):
        rule = TARGETS[cell.target][0]
        rows[repr(rule)] = {
            "mean": f"{values.mean():.3f}",
            "short, %": f"{100 * np.mean(values < rule.at_least):g}",
        }
    show(rows, f"U_y=0, {args.fits} fits")


if __name__ == "__main__":
    main()
