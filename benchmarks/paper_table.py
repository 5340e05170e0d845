"""skdce beside other methods on the paper's HELOC task: the same model, the same rows and the same effect.

python benchmarks/paper_table.py HELOC_FILE [FOLDER] [--seeds 5] [--into docs/paper.md]

From the public file, the models are trained and DiCE is run. FOLDER holds the fixed task, for which the other
methods' figures are quoted.
"""

import argparse
import math
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from heloc_cases import Case, Figures, fixed_cases, trained_cases
from paper_markdown import replace_section, table, title
from peers import Peer, dice, measured
from sklearn.exceptions import ConvergenceWarning

from skdce import DistributionalCounterfactual
from skdce.targets import AtLeast, Rate

WAYS = ("w2_y", "coverage", "both")
COLUMNS = (
    "data",
    "model",
    "peer",
    "coverage",
    "w2_y",
    "sw2",
    *(f"at its {way}" for way in WAYS),
    "times faster",
    "skdce loses in",
)
AIM_FOR_COVERAGE = ("DiCE", "GLOBE-CE")
ROUNDING = 0.0005  # coverage and w2_y are quoted to three decimals

Row = dict[str, Any]


def over_seeds(case: Case, method: Callable[[int], np.ndarray], seeds: int) -> pd.DataFrame:
    """A row of figures for each seed. `time` is in CPU seconds."""
    runs = []
    for seed in range(seeds):
        start = time.process_time()
        counterfactual = method(seed)
        runs.append({"time": time.process_time() - start} | case.score(counterfactual))
    return pd.DataFrame(runs)


def solve(case: Case, aim: dict[str, Any], seed: int) -> np.ndarray:
    explainer = DistributionalCounterfactual(case.model, scale=None, bounds=None, random_state=seed, **aim)
    return explainer.fit_transform(case.factual)


def at_coverage(coverage: float) -> dict[str, Any]:
    return {"target": Rate(at_least=coverage, threshold=0.5)}


def at_w2(case: Case, w2_y: float) -> dict[str, Any]:
    start = np.mean((1 - case.predict(case.factual)) ** 2)
    return {"target": 1.0, "tol": min(w2_y / start, 0.999999)}


def at_both(case: Case, covered: int, w2_y: float) -> dict[str, Any]:
    """Lift the best `covered` outputs over 0.5, then more of them, then all further, until W² is `w2_y`."""
    gaps = np.sort(1 - case.predict(case.factual)) + 1e-9  # rounding must not force a row to move
    for lifted in range(covered, len(gaps) + 1):
        gaps[:lifted] = 0.5 - 1e-6
        if np.mean(gaps**2) <= w2_y:
            break
    return {"target": AtLeast(1 - gaps * min(1, math.sqrt(w2_y / np.mean(gaps**2))))}


def aims(case: Case, peer: Peer) -> dict[str, dict[str, Any]]:
    """The ways to match a peer's effect."""
    size, w2_y = len(case.factual), peer.figures["w2_y"]
    covered = math.ceil((peer.figures["coverage"] - ROUNDING) * size)
    ways = {"w2_y": at_w2(case, w2_y)}
    if peer.method in AIM_FOR_COVERAGE:
        ways |= {"coverage": at_coverage(covered / size), "both": at_both(case, covered, w2_y)}
    return ways


def losses(ours: Figures, peer: Peer) -> str:
    """The figures in which the peer is better."""
    theirs = peer.figures | {"first_fit": peer.figures["time"]}
    worse = {name: ours[name] - value for name, value in theirs.items()}
    worse["coverage"], worse["w2_y"] = -worse["coverage"] - ROUNDING, worse["w2_y"] - ROUNDING
    return ", ".join(title(name) for name, excess in worse.items() if excess > 0)


def compared(case: Case, seeds: int, fixed: bool) -> Iterator[Row]:
    jax.clear_caches()
    first_fit = over_seeds(case, partial(solve, case, at_coverage(1.0)), 1)["time"].item()
    peers = (
        measured(case.name)
        if fixed
        else [Peer("DiCE", over_seeds(case, partial(dice, case), seeds).mean().to_dict(), "run")]
    )
    for peer in peers:
        row = {"data": "fixed" if fixed else "public", "model": case.name, "peer": peer, **peer.figures}
        for way, aim in aims(case, peer).items():
            ours = over_seeds(case, partial(solve, case, aim), seeds).mean().to_dict()
            row[f"at its {way}"] = float(f"{ours['sw2'] / peer.figures['sw2']:.2g}")
        # The last way matches most of the peer's effect.
        faster = float(f"{peer.figures['time'] / ours['time']:.2g}")
        yield row | {"times faster": faster, "skdce loses in": losses(ours | {"first_fit": first_fit}, peer)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--into", type=Path, help="a page in which to replace the table")
    args = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)  # a missed target shows in the table, as a loss
    rows = [row for case in trained_cases(args.file) for row in compared(case, args.seeds, False)]
    if args.folder:
        rows += [row for case in fixed_cases(args.folder) for row in compared(case, args.seeds, True)]
    print(text := table(rows, COLUMNS))
    if args.into:
        replace_section(args.into, "table", text)


if __name__ == "__main__":
    main()
