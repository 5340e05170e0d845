"""Models that do not speak scikit-learn's language: native boosters, bound methods and PyTorch modules.

None of their libraries is imported here. A user who holds such a model has imported it.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from .._support.parameters import METHODS


def adapted(model: Any) -> tuple[Any, str | None]:
    """The model with scikit-learn's methods if it can have them, and the method that it came bound to."""
    owner, name = getattr(model, "__self__", None), getattr(model, "__name__", None)
    if name in METHODS and owner is not None and _is_own_method(owner, name, model):
        inner, _ = adapted(owner)
        # A booster's `predict` gives probabilities.
        return inner, name if inner is owner else None
    if _is_instance(model, "lightgbm", "Booster"):
        return _lightgbm(model), None
    if _is_instance(model, "xgboost", "Booster"):
        return _xgboost(model), None
    if _is_instance(model, "torch.nn", "Module") and not any(hasattr(model, name) for name in METHODS):
        return TorchModule(model), None
    return model, None


def _is_own_method(owner: Any, name: str, method: Any) -> bool:
    return getattr(getattr(owner, name, None), "__func__", None) is getattr(method, "__func__", ())


def _is_instance(model: Any, module: str, name: str) -> bool:
    return isinstance(model, getattr(sys.modules.get(module), name, ()))


@dataclass(frozen=True, eq=False)
class Booster:
    """A native booster as a regressor."""

    booster: Any
    answer: Callable[[Any, Any], np.ndarray]

    def predict(self, rows: Any) -> np.ndarray:
        return self.answer(self.booster, rows)


@dataclass(frozen=True, eq=False)
class _BoostedClassifier(Booster):
    classes_: tuple[int, ...]


class _ProbabilityBooster(_BoostedClassifier):
    def predict_proba(self, rows: Any) -> np.ndarray:
        shares = self.answer(self.booster, rows)
        return shares if shares.ndim > 1 else np.column_stack([1 - shares, shares])

    def predict(self, rows: Any) -> np.ndarray:
        return self.predict_proba(rows).argmax(axis=1)


class _ScoreBooster(_BoostedClassifier):
    def decision_function(self, rows: Any) -> np.ndarray:
        return self.answer(self.booster, rows)

    def predict(self, rows: Any) -> np.ndarray:
        return (self.decision_function(rows) > 0).astype(int)


def _lightgbm(booster: Any) -> Booster:
    header = booster.dump_model(num_iteration=1)
    if header.get("objective", "").startswith(("binary", "multiclass")):
        return _ProbabilityBooster(booster, _lightgbm_answer, tuple(range(max(2, header["num_class"]))))
    return Booster(booster, _lightgbm_answer)


def _lightgbm_answer(booster: Any, rows: Any) -> np.ndarray:
    return booster.predict(rows)


def _xgboost(booster: Any) -> Booster:
    learner = json.loads(booster.save_config())["learner"]
    objective, sizes = learner["objective"]["name"], learner["learner_model_param"]
    classes = tuple(range(max(2, int(sizes["num_class"]))))
    if objective.startswith("multi:"):
        return _ProbabilityBooster(booster, _xgboost_softmax, classes)
    if objective.startswith("binary:") and int(sizes["num_target"]) == 1:
        if objective == "binary:logistic":
            return _ProbabilityBooster(booster, _xgboost_answer, classes)
        return _ScoreBooster(booster, _xgboost_margin, classes)
    return Booster(booster, _xgboost_answer)


def _xgboost_answer(booster: Any, rows: Any, margin: bool = False) -> np.ndarray:
    matrix = sys.modules["xgboost"].DMatrix(rows, enable_categorical=True)
    return booster.predict(matrix, output_margin=margin)


def _xgboost_margin(booster: Any, rows: Any) -> np.ndarray:
    return _xgboost_answer(booster, rows, margin=True)


def _xgboost_softmax(booster: Any, rows: Any) -> np.ndarray:
    return softmax(_xgboost_margin(booster, rows).astype(float), axis=1)


@dataclass(frozen=True, eq=False)
class TorchModule:
    """Called with a tensor of its own dtype, on its own device. Its weights and gradients are left alone."""

    module: Any

    def __post_init__(self) -> None:
        # Asking such a layer would change it, so this cannot wait for the check on its answers.
        for layer in self.module.modules():
            if layer.training and getattr(layer, "track_running_stats", False):
                raise ValueError(
                    f"The model's {type(layer).__name__} is in training mode, where it answers differently "
                    "each time. Call `model.eval()` first."
                )

    def __call__(self, rows: Any) -> np.ndarray:
        with sys.modules["torch"].no_grad():
            return self.module(self._tensor(rows)).cpu().double().numpy()

    def slopes(self, rows: Any, pick: Callable[[Any], Any]) -> np.ndarray | None:
        """The (n, columns) slopes of the output that `pick` takes; None if autograd has none."""
        torch = sys.modules["torch"]
        with torch.inference_mode(False), torch.enable_grad():
            inputs = self._tensor(rows).requires_grad_()
            total = pick(self.module(inputs)).sum()
            (slopes,) = (
                torch.autograd.grad(total, inputs, allow_unused=True) if total.requires_grad else [None]
            )
        return None if slopes is None else slopes.cpu().double().numpy()

    def _tensor(self, rows: Any) -> Any:
        values = np.array(rows.to_numpy() if hasattr(rows, "to_numpy") else rows, dtype=float, order="C")
        return sys.modules["torch"].from_numpy(values).to(self._like)

    @property
    def _like(self) -> Any:
        """A tensor with the module's dtype and device."""
        tensors = (*self.module.parameters(), *self.module.buffers(), sys.modules["torch"].zeros(()))
        return next(tensor for tensor in tensors if tensor.is_floating_point())
