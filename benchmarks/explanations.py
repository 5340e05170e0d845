"""Rules and the shared direction on the fixed HELOC task, and the cost of explaining beside `transform`.

python benchmarks/explanations.py FOLDER [--models dnn svm] [--seeds 3] [--rows 100000]
"""

import argparse
import time

import numpy as np
import pandas as pd
from common import best_time, load_task_module, task_explainer


def quality(module, task, explainer) -> dict[str, dict[str, float]]:
    """The scorer's verdict on rules and direction, on the task's rows and on every refused row."""
    explanation = explainer.explain(task.factual)
    results = {}
    for name, found in (("rules", explanation.rules()), ("direction", explanation.direction())):
        scores = module.score(task, found.apply())
        results[name] = {key: scores[key] for key in ("coverage", "sw2", "row_cost")}
        results[name]["all_refused"] = np.mean(task.predict(found.apply(task.refused)) > 0.5)
    results["rules"]["count"] = len(explanation.rules())
    return results


def timings(explainer, X: np.ndarray) -> dict[str, float]:
    """Seconds, after a warm-up. The tables are timed on a new explanation each time."""
    steps = {
        "explain": lambda _: None,
        "summary": lambda explanation: explanation.summary(),
        "changes": lambda explanation: explanation.changes(),
        "segments": lambda explanation: explanation.segments(0),
        "rules": lambda explanation: explanation.rules(),
        "direction": lambda explanation: explanation.direction(),
    }
    repeats = 5 if len(X) < 1_000 else 2
    best = dict.fromkeys(steps, np.inf)
    for _ in range(repeats):
        start = time.perf_counter()
        explanation = explainer.explain(X)
        for name, step in steps.items():
            step(explanation)
            best[name], start = min(best[name], time.perf_counter() - start), time.perf_counter()
    transform = best_time(lambda: explainer.transform(X), repeats)
    tables = sum(best[name] for name in ("explain", "summary", "changes", "segments"))
    return {
        "transform": transform,
        **best,
        "tables/transform": tables / transform,
        "all/transform": sum(best.values()) / transform,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="the folder with heloc_task.py")
    parser.add_argument("--models", nargs="+", default=["dnn"], choices=["dnn", "rbf", "svm", "lightgbm"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--rows", type=int, default=20_000, help="of the largest table that is timed")
    arguments = parser.parse_args()
    module = load_task_module(arguments.folder)
    for name in arguments.models:
        task = module.load(name)
        explainers = [
            task_explainer(task, name, task.factual).set_params(random_state=seed).fit(task.factual)
            for seed in range(arguments.seeds)
        ]
        scores = {
            (kind, seed): figures
            for seed, explainer in enumerate(explainers)
            for kind, figures in quality(module, task, explainer).items()
        }
        print(f"\n{name}\n{pd.DataFrame(scores).T.sort_index().round(3).to_string()}")
        large = np.random.default_rng(0).choice(task.refused, arguments.rows)
        times = {len(X): timings(explainers[0], X) for X in (task.factual, task.refused, large)}
        print(pd.DataFrame(times).T.rename_axis("rows").round(3).to_string())


if __name__ == "__main__":
    main()
