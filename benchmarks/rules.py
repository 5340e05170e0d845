"""What rules deliver on new rows of real tables, as a share of the gain that was asked.

python benchmarks/rules.py [--only mlc_churn ames] [--seeds 0 1]

Each table is split in three: to train the model, to explain, and to try the rules on.
"""

import argparse
import time
import warnings

import numpy as np
from common import mixed_pipeline, show
from real_tables import real_tables
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from skdce import DistributionalCounterfactual
from skdce.targets import Mean, Rate, Shift

TABLES = ["mlc_churn", "credit_data", "wa_churn", "lending_club", "ames"]
MODELS = {"logistic": LogisticRegression(), "boosting": HistGradientBoostingClassifier(random_state=0)}
GAIN = 0.1
TARGETS = {
    "rate": (Rate(at_least=Shift(GAIN)), lambda outputs: np.mean(outputs > 0.5)),
    "mean": (Mean(at_least=Shift(GAIN)), np.mean),
}


def measure(table, model: str, target: str, seed: int) -> dict[str, float]:
    X, (rule, statistic) = table.X.drop(columns="rownames"), TARGETS[target]
    known, book, new = np.array_split(np.random.default_rng(seed).permutation(len(X)), 3)
    fitted = mixed_pipeline(X, MODELS[model]).fit(X.iloc[known], table.y.iloc[known])
    explanation = (
        DistributionalCounterfactual(fitted, rule, random_state=seed).fit(X.iloc[book]).explain(X.iloc[book])
    )
    start, rules = time.perf_counter(), explanation.rules()
    seconds = time.perf_counter() - start
    before, after = (
        statistic(fitted.predict_proba(rows)[:, 1]) for rows in (X.iloc[new], rules.apply(X.iloc[new]))
    )
    return {
        "rules": len(rules),
        "held out": rules.delivered,
        "new rows": (after - before) / GAIN,
        "said to be enough": rules.enough,
        "cost over the counterfactual's": rules.relative_cost,
        "s": seconds,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=TABLES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args, rows = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    for table in real_tables(None, args.only):
        for model, target in ((model, target) for model in MODELS for target in TARGETS):
            runs = [measure(table, model, target, seed) for seed in args.seeds]
            rows[f"{table.name}, {model}, {target}"] = {
                key: ", ".join(f"{run[key]:.{2 if key in ('held out', 'new rows') else 0}f}" for run in runs)
                for key in runs[0]
            }
    show(rows, "table, model, target")


if __name__ == "__main__":
    main()
