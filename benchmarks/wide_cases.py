"""Many kinds of model, table and target, under default settings."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd
from common import mixed_pipeline
from scipy import stats
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, make_classification, make_friedman1
from sklearn.ensemble import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.svm import SVC

from skdce import DistributionalCounterfactual
from skdce.targets import AtLeast, Mean, Rate, Shift

ROWS = 200


def loans(rng: np.random.Generator, n: int = 2000) -> tuple[pd.DataFrame, np.ndarray]:
    """Whole numbers, a skewed column, a short list of values, flags and levels."""
    X = pd.DataFrame(
        {
            "age": rng.integers(19, 75, n),
            "income": rng.lognormal(10, 0.5, n).round(-1),
            "months": rng.choice([6, 12, 24, 36, 60], n),
            "children": rng.poisson(1, n),
            "owner": rng.random(n) < 0.4,
            "savings": rng.choice(["little", "some", "rich"], n, p=[0.5, 0.3, 0.2]),
            "region": rng.choice(list("abcdefghijkl"), n),
        }
    )
    regions = X.region.map(dict(zip("abcdefghijkl", rng.normal(size=12))))
    merit = (
        X.age / 30
        + np.log(X.income)
        - X.months / 40
        - X.children / 3
        + X.owner
        + 2 * (X.savings == "rich")
        + regions
    )
    return X, merit + rng.normal(size=n) > merit.median()


def models() -> Iterator[tuple[str, object, pd.DataFrame | np.ndarray, dict]]:
    rng = np.random.default_rng(0)
    cancer = load_breast_cancer(return_X_y=True, as_frame=True)
    diabetes = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    clusters = make_classification(2000, 12, n_informative=8, random_state=0)
    friedman = make_friedman1(2000, 8, random_state=0)
    mixed = loans(rng)
    network = MLPClassifier((32, 16), max_iter=60, random_state=0)
    boosting = HistGradientBoostingClassifier(max_iter=40)
    forest = RandomForestClassifier(15, min_samples_leaf=5, random_state=0)
    probed = {"surrogate": None}
    for name, model, (X, y), options in [
        ("network, clusters", network, clusters, {}),
        ("network, cancer", network, cancer, {}),
        ("network, loans", network, mixed, {}),
        ("network, 3 changes", network, clusters, {"max_changes": 3}),
        (
            "network by differences",
            MLPRegressor(hidden_layer_sizes=(32,), learning_rate_init=0.02, random_state=0),
            friedman,
            probed,
        ),
        ("kernel, clusters", SVC(), (clusters[0][:500], clusters[1][:500]), {}),
        ("logistic, loans", LogisticRegression(), mixed, {}),
        ("boosting, clusters", boosting, clusters, probed),
        ("boosting, loans", boosting, mixed, probed),
        ("boosting, diabetes", HistGradientBoostingRegressor(max_iter=40), diabetes, probed),
        ("boosting, 3 changes", boosting, clusters, probed | {"max_changes": 3}),
        ("forest, clusters", forest, clusters, probed),
        ("boosting read, loans", boosting, mixed, {}),
        ("forest read, clusters", forest, clusters, {}),
    ]:
        if isinstance(X, np.ndarray):
            yield name, clone(model).fit(X, y), X[:ROWS], options
        else:
            yield (
                name,
                mixed_pipeline(X.astype({"owner": int} if "owner" in X else {}), model, impute=True).fit(
                    X, y
                ),
                X[:ROWS],
                options,
            )
    normal = rng.normal(size=(ROWS, 6))
    yield "flat part", lambda rows: jax.nn.relu(rows[:, :3].sum(axis=1) - 1), normal, {}
    yield (
        "slopes and steps",
        lambda rows: rows[:, 0] + np.tanh(rows[:, 1]) + np.floor(rows[:, 2:4]) @ [1, 0.6],
        normal,
        {},
    )


def cases() -> Iterator[tuple[tuple[str, str], DistributionalCounterfactual, pd.DataFrame | np.ndarray]]:
    for name, model, X, options in models():
        method = next(
            (m for m in ("predict_proba", "decision_function", "predict") if hasattr(model, m)), "__call__"
        )
        outputs = np.asarray(getattr(model, method)(X)).reshape(len(X), -1)[:, -1]
        low, high = (
            (0.2, 0.8)
            if method == "predict_proba"
            else outputs.mean() + outputs.std() * np.array([-0.3, 0.8])
        )
        middle = (low + high) / 2
        for kind, target in {
            "rate": Rate(at_least=(np.mean(outputs > middle) + 1) / 2, threshold=middle),
            "at least": AtLeast(middle),
            "mean": Mean(at_least=outputs.mean() + outputs.std() / 2),
            "number": high,
            "shift": Shift(outputs.std() / 4),
            "distribution": stats.uniform(middle, high - middle),
        }.items():
            yield (name, kind), DistributionalCounterfactual(model, target, tol=0.02, **options), X
