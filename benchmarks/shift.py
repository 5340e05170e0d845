"""`explain_shift` on shifts planted in the HELOC rows: what it finds, its false alarms, and its time.

python benchmarks/shift.py FOLDER [--trials 200] [--rows 50000]
"""

import argparse
import time
from functools import partial

import jax
import numpy as np
import pandas as pd
from common import load_task_module

from skdce import explain_shift

RISK, OLDEST, AVERAGE_AGE, IGNORED = 0, 1, 3, 22  # positions of columns


def halves(rows: np.ndarray, rng: np.random.Generator, size: int) -> list[np.ndarray]:
    return np.split(rng.permutation(rows)[: 2 * size], 2)


def planted(rows: np.ndarray, network, linear) -> pd.DataFrame:
    """A row for each kind of shift, between two halves of the data."""
    rng = np.random.default_rng(0)
    before, after = halves(rows, rng, len(rows) // 2)
    step, keep = np.eye(rows.shape[1]), np.arange(rows.shape[1]) != IGNORED
    shuffled = after.copy()
    shuffled[:, AVERAGE_AGE] = rng.permutation(after[:, AVERAGE_AGE])
    cases = {
        "none": (network, after, [RISK]),
        "a column that matters": (network, after - 0.5 * step[RISK], [RISK]),
        "a column that is ignored": (lambda x: network(x * keep), after + 3 * step[IGNORED], [IGNORED]),
        "correlation": (
            lambda x: linear(x) + 0.2 * x[:, OLDEST] * x[:, AVERAGE_AGE],
            shuffled,
            [OLDEST, AVERAGE_AGE],
        ),
    }
    results = {}
    for name, (model, later, columns) in cases.items():
        shift = explain_shift(model, before, later, random_state=0)
        table = shift.contributions()
        parts = table["output_change"]
        results[name] = {
            "p_value": shift.p_value,
            **table.attrs,
            "planted columns": parts.loc[columns].sum(),
            "largest other": parts.drop(columns).abs().max(),
        }
    return pd.DataFrame(results).T


def linear_error(rows: np.ndarray, linear) -> float:
    """The largest gap between a part and coefficient x change of mean, for tables of unequal size."""
    before, after = rows[:3_000], rows[3_000:] + np.linspace(-0.5, 0.5, rows.shape[1])
    coefficients = linear(np.eye(rows.shape[1])) - linear(np.zeros((1, rows.shape[1])))
    parts = explain_shift(linear, before, after, random_state=0).contributions()["output_change"]
    return float(abs(parts.sort_index() - coefficients * (after.mean(axis=0) - before.mean(axis=0))).max())


def false_alarms(rows: np.ndarray, model, trials: int) -> pd.Series:
    """With no shift: how often the tables differ, a relation has changed, and an interval leaves out 0."""
    rng, found = np.random.default_rng(0), []
    for _ in range(trials):
        shift = explain_shift(model, *halves(rows, rng, 200), random_state=rng)
        mean, rate = (
            (t.lower * t.upper > 0).mean()
            for t in (shift.contributions(), shift.contributions(threshold=0.5))
        )
        found.append(
            {
                "tables": shift.distinguishable,
                "relations": len(shift.relations()) > 0,
                "mean": mean,
                "rate": rate,
            }
        )
    return pd.DataFrame(found).mean()


def seconds(rows: np.ndarray, model, size: int) -> float:
    """From the two tables to the contributions and the limits."""
    rng = np.random.default_rng(0)
    before, after = rng.choice(rows, (2, size)) + rng.normal(0, 0.05, (2, size, rows.shape[1]))
    after[:, RISK] -= 0.3
    start = time.perf_counter()
    shift = explain_shift(model, before, after, random_state=0)
    shift.contributions(), shift.distances()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder with heloc_task.py")
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--rows", type=int, default=50_000, help="of each table that is timed")
    arguments = parser.parse_args()
    module = load_task_module(arguments.folder)
    rows, network, linear = module.standardised_rows(), module.load("dnn").predict, module.load("svm").predict
    print(planted(rows, network, linear).round(4).to_string())
    print(f"linear model, largest error of a part: {linear_error(rows, linear):.1e}")
    print(
        f"false alarms at alpha = 0.05:\n{false_alarms(rows, network, arguments.trials).round(3).to_string()}"
    )
    for size in (500, 5_000, arguments.rows):
        taken = seconds(rows, partial(network, xp=jax.numpy), size)
        print(f"two tables of {size:,} x {rows.shape[1]}: {taken:.1f} s")


if __name__ == "__main__":
    main()
