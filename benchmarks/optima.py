"""The cost of skdce's answers over the least possible, on problems whose optimum is known.

python benchmarks/optima.py [--seeds 20 21 22]

Each seed draws new tables and models. A linear model is solved through its twin, and by finite differences.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from common import show
from known_optima import Linear, problems, question

from skdce import DistributionalCounterfactual


def cases(seed: int) -> Iterator[tuple[dict[str, str], DistributionalCounterfactual, np.ndarray, float]]:
    """Each reachable problem's labels, its explainer, its table and its least cost."""
    for name, (model, kinds) in problems(seed).items():
        for kind in kinds:
            target, options, least = question(model, kind)
            options = (
                {"row_weight": 1, "scale": "std", "relations": None, "random_state": seed}
                | model.options
                | options
            )
            for surrogate in ("auto", None) if isinstance(model, Linear) else (None,):
                if 0 < least < 1e9:
                    dce = DistributionalCounterfactual(model.__call__, target, surrogate=surrogate, **options)
                    yield {"problem": name, "target": kind}, dce, model.X, least


def measure(dce: DistributionalCounterfactual, X: np.ndarray, least: float) -> dict[str, float]:
    cost = (((dce.fit_transform(X) - X) / X.std(axis=0)) ** 2).sum()
    return {"reached": dce.certificate_.reached, "ratio": cost / least, "steps": dce.n_iter_}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[20, 21, 22])
    warnings.simplefilter("ignore")
    runs = pd.DataFrame(
        labels | measure(*case) for seed in parser.parse_args().seeds for labels, *case in cases(seed)
    )
    worst = runs.pivot_table("ratio", "problem", "target", "max", sort=False)
    show(worst.map(lambda ratio: "" if np.isnan(ratio) else f"{ratio:.2f}").to_dict("index"), "worst ratio")
    print(
        f"{worst.notna().sum().sum()} problems, {len(runs)} runs, {runs.reached.sum()} reached; "
        f"median {runs.ratio.median():.3f}, worst {runs.ratio.max():.2f}"
    )


if __name__ == "__main__":
    main()
