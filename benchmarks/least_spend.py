"""The spend under `prices`, over the least that linear or mixed-integer programming proves.

python benchmarks/least_spend.py [--seeds 3]

Where the levers are on grids, every combination is put to the model, and `milp` gives each row one.
For a linear model with continuous levers, `linprog` solves the problem as it stands.
"""

import argparse
import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from common import mixed_pipeline, show
from exact_trees import ExactSolver
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, linprog, milp
from sklearn.base import is_classifier
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neural_network import MLPClassifier

from skdce import DistributionalCounterfactual
from skdce.targets import Mean, Rate, Shift

MODELS = {
    "linear": LinearRegression(),
    "logistic": LogisticRegression(),
    "network": MLPClassifier((16,), max_iter=300, random_state=0),
    "boosting": GradientBoostingClassifier(n_estimators=40, random_state=0),
    "forest": RandomForestClassifier(15, max_depth=6, random_state=0),
}
# Each asks for more, so a row's options matter only by their spend and their output.
TARGETS = {
    "rate": Rate(at_least=Shift(0.2), threshold=0.5),
    "weighted rate": Rate(at_least=Shift(0.2), threshold=0.5, weight="amount"),
    "mean": Mean(at_least=Shift(0.12)),
    "weighted mean": Mean(at_least=Shift(0.12), weight="amount"),
    "grades": [Rate(at_least=Shift(0.1), threshold=0.7), Rate(at_least=Shift(0.2), threshold=0.4)],
    "mean and rate": [Mean(at_least=Shift(0.1)), Rate(at_least=Shift(0.15), threshold=0.5)],
}
GRIDS = {"fee": np.arange(41.0), "calls": np.arange(7), "plan": ["basic", "plus", "top"], "paper": [0, 1]}


class Case(NamedTuple):
    model: object
    X: pd.DataFrame
    prices: dict
    step: dict | None = None

    def outputs(self, rows: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(rows)[:, 1] if is_classifier(self.model) else self.model.predict(rows)

    def spend(self, before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
        """Of each row; infinite for a change that has no price."""
        spend = np.zeros(len(before))
        for name, price in self.prices.items():
            old, new = before[name].to_numpy(), after[name].to_numpy()
            if isinstance(price, dict):
                fees = np.select([(old == a) & (new == b) for a, b in price], list(price.values()), np.inf)
                spend += np.where(old == new, 0, fees)
            else:
                down, up = np.broadcast_to(price, 2)
                spend += np.where(new < old, down * (old - new), up * (new - old))
        return spend

    def explainer(self, target, **options) -> DistributionalCounterfactual:
        return DistributionalCounterfactual(
            self.model, target, prices=self.prices, step=self.step, random_state=0, **options
        )


def on_grids(model: str, seed: int, rows: int = 120) -> Case:
    rng, n = np.random.default_rng(seed), 2_000
    X = pd.DataFrame({name: rng.choice(values, n) for name, values in GRIDS.items()})
    X = X.assign(tenure=rng.normal(size=n), amount=rng.lognormal(5, 0.7, n).round())
    score = 3 - X.fee / 12 - X.calls**2 / 9 + 1.2 * X.tenure + X.plan.map({"basic": -1, "plus": 0, "top": 1})
    y = score - 0.8 * X.paper + rng.logistic(size=n) > 0
    fee, calls, *levels = (np.array([1, 9, 10, 22, 9, 7]) * rng.lognormal(0, 0.3, 6)).round(2)
    changes = dict(zip([("basic", "plus"), ("basic", "top"), ("plus", "top")], levels))
    prices = {"fee": (fee, 3 * fee), "calls": calls, "plan": changes, "paper": {(1, 0): levels[3]}}
    with warnings.catch_warnings(action="ignore"):
        fitted = mixed_pipeline(X, MODELS[model]).fit(X, 1.0 * y if model == "linear" else y)
    return Case(fitted, X[:rows], prices, {name: list(GRIDS[name]) for name in ("fee", "calls")})


def options(case: Case) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each row, the spends and outputs of the combinations that no cheaper one beats."""
    combinations = pd.DataFrame(itertools.product(*GRIDS.values()), columns=list(GRIDS))
    for row in range(len(case.X)):
        before = case.X.iloc[[row] * len(combinations)].reset_index(drop=True)
        spend = case.spend(before, after := before.assign(**combinations))
        order = np.argsort(spend)[: np.isfinite(spend).sum()]
        outputs = case.outputs(after.iloc[order])
        best = outputs > np.maximum.accumulate(np.append(-np.inf, outputs[:-1]))
        yield row, spend[order][best], outputs[best]


def credits(rule, outputs: np.ndarray, weights: pd.Series) -> np.ndarray:
    counts = outputs if isinstance(rule, Mean) else outputs > rule.threshold
    return counts * weights.to_numpy()


def best_on_grids(case: Case, menu: list, target, budget: float | None = None) -> float:
    """The least spend that meets the target; or with a budget, the most that it gains for one rule.

    It is the bound that the solver proves, so a ratio to it is never too kind.
    """
    row = np.concatenate([np.full(len(spend), row) for row, spend, _ in menu])
    spend, outputs = (np.concatenate([own[k] for own in menu]) for k in (1, 2))
    rules = [LinearConstraint(sparse.csr_array((np.ones(len(row)), (row, np.arange(len(row))))), 1, 1)]
    for rule in target if isinstance(target, list) else [target]:
        weights = case.X[rule.weight] if rule.weight else pd.Series(np.ones(len(case.X)))
        weights = weights / weights.sum()
        start = credits(rule, case.outputs(case.X), weights).sum()
        gains = credits(rule, outputs, weights[row])
        enough = LinearConstraint(gains, start + rule.at_least.by - 1e-9)
        rules.append(enough if budget is None else LinearConstraint(spend, ub=budget))
    goal = spend if budget is None else -gains
    found = milp(
        goal,
        constraints=rules,
        integrality=1,
        bounds=Bounds(0, 1),
        options={"mip_rel_gap": 2e-3, "node_limit": 50},
    )
    return found.mip_dual_bound if budget is None else -found.mip_dual_bound - start


def continuous(seed: int, rows: int = 300, levers: int = 8) -> Case:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.uniform(size=(rows, levers))).add_prefix("x").assign(amount=rng.lognormal(size=rows))
    y = 0.4 + (X.iloc[:, :levers] - 0.5) @ rng.normal(0, 0.15, levers)
    prices = {name: tuple(rng.lognormal(3, 0.5, 2)) for name in X.columns[:levers]}
    return Case(LinearRegression().fit(X, y), X, prices)


def least_continuous(case: Case, rule) -> float:
    """A mean is one linear program. A rate is one for each row, and then a knapsack."""
    X, levers = case.X[list(case.prices)], len(case.prices)
    slopes, prices = case.model.coef_[:levers], np.array(list(case.prices.values())).T.ravel()
    gains, room = np.append(-slopes, slopes), np.hstack([X - X.min(), X.max() - X])
    weights = case.X[rule.weight].to_numpy() if rule.weight else np.ones(len(X))
    need = rule.at_least.by * weights.sum()
    if isinstance(rule, Mean):
        bounds = np.column_stack([0 * room.ravel(), room.ravel()])
        return linprog(
            np.tile(prices, len(X)), [-np.outer(weights, gains).ravel()], [-need], bounds=bounds
        ).fun
    gaps = rule.threshold - case.outputs(case.X)
    each = [
        linprog(prices, [-gains], [-gap], bounds=[(0, r) for r in own]).fun for gap, own in zip(gaps, room)
    ]
    able = [row for row, spend in enumerate(each) if spend is not None and gaps[row] >= 0]
    enough = LinearConstraint(weights[able], need - 1e-9)
    return milp([each[row] for row in able], constraints=enough, integrality=1, bounds=Bounds(0, 1)).fun


def many_levers(model: str, seed: int, rows: int = 15) -> float:
    """The ratio for a tree model with ten continuous levers, where every row must cross."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(1_500, 10))
    y = X @ rng.normal(size=10) + X[:, 0] * X[:, 1] + rng.logistic(size=len(X)) > 0
    fitted, prices = MODELS[model].fit(X, y), rng.lognormal(0, 0.7, (10, 2))
    X = X[~fitted.predict(X)][:rows]
    dce = Case(fitted, X, dict(enumerate(map(tuple, prices)))).explainer(Rate(at_least=1.0), bounds=None)
    solver = ExactSolver(fitted)
    return spent(dce, X) / sum(solver.least(row, prices=prices) for row in X)


def spent(dce: DistributionalCounterfactual, X) -> float:
    certificate = dce.fit(X).certificate_
    return certificate.spend if certificate.reached else np.inf


def ratios(model: str, seed: int) -> Iterator[tuple[str, float]]:
    if model == "linear, continuous":
        case = continuous(seed)
        for name, target in list(TARGETS.items())[:4]:
            yield name, spent(case.explainer(target), case.X) / least_continuous(case, target)
        return
    menu = list(options(case := on_grids(model, seed)))
    for name, target in TARGETS.items():
        yield name, spent(case.explainer(target), case.X) / (least := best_on_grids(case, menu, target))
        if name in ("weighted rate", "mean"):
            with warnings.catch_warnings(action="ignore"):
                found = case.explainer(target, budget=least / 2).fit(case.X).certificate_
            gain = found.statistic - found.statistic_start if found.spend <= least / 2 else 0.0
            yield f"{name}, budget", best_on_grids(case, menu, target, least / 2) / gain
    if model in ("boosting", "forest"):
        yield "ten levers", many_levers(model, seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--models", nargs="+", default=["linear, continuous", *MODELS])
    args = parser.parse_args()
    found = [(model, *pair) for model in args.models for seed in args.seeds for pair in ratios(model, seed)]
    worst = pd.DataFrame(found).pivot_table(2, 0, 1, "max", sort=False).map("{:.3f}".format)
    print("The spend over the least; under a budget of half that, the most gain over that found.\n")
    show(worst.replace("nan", "").to_dict("index"), "worst ratio")


if __name__ == "__main__":
    main()
