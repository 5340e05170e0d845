"""Kernel machines: libsvm's models and kernel ridge."""

import copy
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from . import links
from .stage import NoTwinError, Stage, affine, floats, number_columns


def support_vector_machine(model: Any, method: str) -> Stage:
    """The decision function of a binary SVC or NuSVC, or the prediction of an SVR or NuSVR."""
    if method == "predict_proba":
        raise NoTwinError("libsvm finds its probabilities by an iteration that it stops early.")
    if len(getattr(model, "classes_", ())) > 2:
        raise NoTwinError("The scores of several classes are counts of votes.")
    if model.kernel not in ("linear", "poly", "rbf", "sigmoid"):
        raise NoTwinError("The kernel is the user's own.")
    points, dual = floats(model.support_vectors_), floats(model.dual_coef_).T
    gamma = _fitted_gamma(model, method, dual.T @ points) if model.kernel != "linear" else 1.0
    return _expansion(model, gamma, points, dual, model.intercept_)


def kernel_ridge(model: Any, method: str) -> Stage:
    """The prediction of a KernelRidge."""
    points = floats(model.X_fit_)
    gamma = 1 / points.shape[1] if model.gamma is None else model.gamma
    return _expansion(model, gamma, points, floats(model.dual_coef_).reshape(len(points), -1), 0.0)


def _fitted_gamma(model: Any, method: str, normal: np.ndarray) -> float:
    """The number that ``gamma="scale"`` or ``"auto"`` came to, which no public attribute holds.

    With a polynomial kernel of degree one, a copy of the model answers ``gamma * normal @ x + intercept``,
    where ``normal`` (1, n_features) is the weighted sum of the support vectors.
    """
    if not isinstance(model.gamma, str):
        return model.gamma
    length = np.linalg.norm(normal)
    if length == 0:
        raise NoTwinError("The support vectors cancel, so the model does not show its gamma.")
    probe = copy.copy(model)
    probe.kernel, probe.degree, probe.coef0 = "poly", 1, 0.0
    vars(probe).pop("feature_names_in_", None)
    far = 1e60  # So far out that the intercept is lost in rounding.
    return getattr(probe, method)(normal * (far / length))[0] / (far * length)


def _expansion(model: Any, gamma: float, points: np.ndarray, dual: np.ndarray, bias: Any) -> Stage:
    """``kernel(x, points) @ dual + bias``, for points (n_points, n_features) and dual (n_points, n_out)."""
    columns = number_columns(dual.shape[1])
    if model.kernel == "linear":
        return Stage((affine(points.T @ dual, bias),), columns)
    return Stage((*_kernel(model, gamma, points), affine(dual, bias)), columns)


def _kernel(model: Any, gamma: float, points: np.ndarray) -> tuple[Partial, ...]:
    """The functions from rows to their kernel values, (n_rows, n_points)."""
    if model.kernel == "rbf":
        # Centring keeps the expanded square accurate on data far from the origin.
        centre = points.sum(axis=0) / max(len(points), 1)
        centred = points - centre
        cross_terms = affine(2 * gamma * centred.T, -gamma * np.sum(centred**2, axis=1))
        return (Partial(_rbf, floats(gamma), centre, cross_terms),)
    if model.kernel == "sigmoid":
        return affine(gamma * points.T, model.coef0), Partial(links.tanh)
    if model.kernel in ("poly", "polynomial") and model.degree == int(model.degree):
        return affine(gamma * points.T, model.coef0), Partial(_power, np.zeros(int(model.degree)))
    raise NoTwinError(f"No twin for the kernel {model.kernel!r}.")


def _rbf(gamma: Array, centre: Array, cross_terms: Partial, x: Array) -> Array:
    x = x - centre
    return jnp.exp(cross_terms(x) - gamma * jnp.sum(x**2, axis=1, keepdims=True))


def _power(degree: Array, z: Array) -> Array:
    """The exponent is the length of ``degree``: a shape is static, so XLA multiplies and calls no ``pow``."""
    return z ** len(degree)
