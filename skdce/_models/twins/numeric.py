"""Transformers from numbers to numbers: scalers, PCA and polynomial features."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .stage import Stage, affine, floats, indices, number_columns, take


def standard_scaler(scaler: Any) -> Stage:
    centre = scaler.mean_ if scaler.with_mean else 0.0
    return _scaler(scaler, rescale(1 / floats(scaler.scale_ if scaler.with_std else 1), centre=centre))


def robust_scaler(scaler: Any) -> Stage:
    centre = scaler.center_ if scaler.with_centering else 0.0
    return _scaler(scaler, rescale(1 / floats(scaler.scale_ if scaler.with_scaling else 1), centre=centre))


def min_max_scaler(scaler: Any) -> Stage:
    return _scaler(scaler, rescale(scaler.scale_, shift=scaler.min_), scaler.feature_range)


def max_abs_scaler(scaler: Any) -> Stage:
    return _scaler(scaler, rescale(1 / floats(scaler.scale_)), (-1, 1))


def _scaler(scaler: Any, function: Partial, limits: Any = None) -> Stage:
    clipping = (Partial(_clip, *map(floats, limits)),) if getattr(scaler, "clip", False) else ()
    return Stage((function, *clipping), number_columns(scaler.n_features_in_))


def rescale(factor: Any, centre: Any = 0.0, shift: Any = 0.0) -> Partial:
    """``(x - centre) * factor + shift``, each a number or of shape (n_columns,)."""
    return Partial(_rescale, floats(factor), floats(centre), floats(shift))


def _rescale(factor: Array, centre: Array, shift: Array, x: Array) -> Array:
    return (x - centre) * factor + shift


def _clip(low: Array, high: Array, x: Array) -> Array:
    """Unlike ``jnp.clip``, this keeps the whole slope for a cell that is exactly at a limit."""
    return jnp.where(x < low, low, jnp.where(x > high, high, x))


def pca(model: Any) -> Stage:
    weights = floats(model.components_).T
    if model.whiten:
        spread = np.sqrt(model.explained_variance_)
        weights = weights / np.maximum(spread, np.finfo(spread.dtype).eps)
    return Stage((affine(weights, -model.mean_ @ weights),), number_columns(weights.shape[1]))


def polynomial_features(model: Any) -> Stage:
    ends = np.cumsum(model.powers_, axis=1)
    # A monomial's k-th factor is the first column at which its powers add up to more than k.
    factors = [np.sum(ends <= k, axis=1) for k in range(max(ends.max(), 1))]
    return Stage((Partial(_monomials, tuple(map(indices, factors))),), number_columns(len(ends)))


def _monomials(factors: tuple[Array, ...], x: Array) -> Array:
    """Each of ``factors`` (n_monomials,) holds positions in ``x``; the one past its end stands for 1."""
    padded = jnp.pad(x, ((0, 0), (0, 1)), constant_values=1)
    product = take(factors[0], padded)
    for positions in factors[1:]:
        product = product * take(positions, padded)
    return product
