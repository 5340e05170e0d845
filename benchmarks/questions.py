"""The time of weighted rules, lists of rules and prices, as a multiple of a plain `Rate` on the same table.

python benchmarks/questions.py [--rows 1000 100000] [--models logistic boosting]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from common import best_time, mixed_pipeline, show
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from skdce import DistributionalCounterfactual
from skdce.targets import AtLeast, AtMost, Mean, Quantile, Rate, Scale, Shift

MODELS = {"logistic": LogisticRegression(), "boosting": HistGradientBoostingClassifier(random_state=0)}
PRICES = {
    "x0": 40,
    "x1": (10, 25),
    "x2": 30,
    "calls": 12,
    "plan": {("a", "b"): 20, ("a", "c"): 35, ("b", "c"): 20},
}
PLAIN = Rate(at_least=Shift(0.1))
GRADES = [Rate(at_least=Shift(0.1), threshold=threshold) for threshold in (0.9, 0.75, 0.5)]


def questions(rows: int) -> dict[str, tuple[object, dict]]:
    return {
        "by amount": (Rate(at_least=Shift(0.1), weight="amount"), {}),
        "mean by amount": (Mean(at_least=Shift(0.1), weight="amount"), {}),
        "three grades": (GRADES, {}),
        "mean and quantile": ([Mean(at_least=Shift(0.05)), Quantile(0.25, at_least=Shift(0.1))], {}),
        "range": ([AtLeast(0.05), AtMost(0.95)], {}),
        "prices": (PLAIN, {"prices": PRICES}),
        "prices, mean": (Mean(at_least=Scale(1.2)), {"prices": PRICES}),
        "prices, mean, budget": (Mean(at_least=Scale(1.2)), {"prices": PRICES, "budget": 3 * rows}),
    }


def table(rows: int, seed: int) -> tuple[pd.DataFrame, pd.Series]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 16)).round(2)).add_prefix("x")
    X = X.assign(calls=rng.poisson(2, rows), amount=rng.lognormal(8, 0.8, rows).round())
    X = X.assign(plan=rng.choice(list("abc"), rows), region=rng.choice(list("nesw"), rows))
    score = X.iloc[:, :16] @ 0.8 ** np.arange(16) - X.calls / 2 + X.plan.map({"a": 0, "b": 1, "c": 2})
    return X, score + X.x0 * X.x3 / 2 + rng.logistic(size=rows) > 0


def seconds(model, X: pd.DataFrame, target, options: dict, repeats: int) -> float:
    dce = DistributionalCounterfactual(model, target, random_state=0, **options)
    with warnings.catch_warnings(action="ignore" if "budget" in options else "error"):
        return best_time(lambda: dce.fit_transform(X), repeats)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 100_000])
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    args, (known, labels), found = parser.parse_args(), table(5_000, 0), {}
    for name in args.models:
        model = mixed_pipeline(known, MODELS[name]).fit(known, labels)
        for rows in args.rows:
            X, repeats = table(rows, 1)[0], 5 if rows < 10_000 else 1
            plain = seconds(model, X, PLAIN, {}, 1 + repeats)
            times = {key: seconds(model, X, *asked, repeats) for key, asked in questions(rows).items()}
            found[f"{name}, {rows:,}"] = {"plain, s": f"{plain:.2g}"} | {
                k: f"{t / plain:.1f}" for k, t in times.items()
            }
    show(found, "model, rows")


if __name__ == "__main__":
    main()
