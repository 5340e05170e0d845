"""What the benchmarks share."""

import importlib.util
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import jax
import lightgbm
import numpy as np
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skdce import DistributionalCounterfactual


def load_task_module(folder: str | Path) -> ModuleType:
    """The fixed HELOC task and its scorer: `heloc_task.py` in the given folder."""
    sys.dont_write_bytecode = True
    spec = importlib.util.spec_from_file_location("heloc_task", Path(folder) / "heloc_task.py")
    module = sys.modules["heloc_task"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def best_time(function: Callable[[], object], repeats: int = 3) -> float:
    """The least of several wall times, in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def task_model(task, name: str):
    """As skdce can best read it: LightGBM's own booster, or a function that JAX can trace."""
    if name == "lightgbm":
        return lightgbm.Booster(model_file=Path(sys.modules["heloc_task"].__file__).with_name("lightgbm.txt"))
    return partial(task.predict, xp=jax.numpy)


def task_explainer(task, name: str, X: np.ndarray) -> DistributionalCounterfactual:
    """The fixed task's settings, with `tol` set to leave the task's W² on these rows."""
    model = task_model(task, name)
    tol = (0.015 if name == "rbf" else 0.01) / np.mean((task.predict(X) - 1) ** 2)
    return DistributionalCounterfactual(model, 1.0, scale=None, bounds=None, tol=tol, random_state=0)


def mixed_pipeline(X, model, impute: bool = True) -> Pipeline:
    """The model behind a ColumnTransformer: strings one-hot, numbers imputed and scaled, no `id`."""
    numbers = [name for name in X.columns if X[name].to_numpy().dtype.kind in "if" and name != "id"]
    strings = [name for name in X.columns if name not in (*numbers, "id")]
    columns = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore", sparse_output=False), strings),
        (make_pipeline(SimpleImputer(), StandardScaler()) if impute else "passthrough", numbers),
    )
    return make_pipeline(columns, clone(model))


class Meter:
    """A function that counts its time and, when called as a model, its rows."""

    def __init__(self, function: Callable) -> None:
        self.function, self.seconds, self.rows = function, 0.0, 0

    def call(self, *arguments):
        start = time.perf_counter()
        result = self.function(*arguments)
        self.seconds += time.perf_counter() - start
        return result

    def __call__(self, rows):
        outputs = self.call(rows)
        self.rows += len(rows)
        return outputs


def show(rows: dict[str, dict[str, object]], corner: str) -> None:
    """Print a Markdown table."""
    header = [corner, *next(iter(rows.values()))]
    for cells in (header, ["---"] * len(header), *([name, *row.values()] for name, row in rows.items())):
        print("| " + " | ".join(map(str, cells)) + " |")
    print(flush=True)
