"""Activations, and links from scores of shape (n_rows, n_scores) to responses."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Below this score SciPy's expit is exactly zero.
_UNDERFLOW = -float(np.log(np.finfo(np.float64).max))


def identity(z: Array) -> Array:
    return z


def exp(z: Array) -> Array:
    return jnp.exp(z)


def tanh(z: Array) -> Array:
    return jnp.tanh(z)


def relu(z: Array) -> Array:
    return jax.nn.relu(z)


def logistic(z: Array) -> Array:
    return jax.nn.sigmoid(z)


def softmax(z: Array) -> Array:
    return jax.nn.softmax(z, axis=1)


def both_classes(z: Array) -> Array:
    """From the second class's score (n_rows, 1) to a score for each of the two (n_rows, 2)."""
    return z * np.array([-1.0, 1.0], z.dtype)


def one_versus_rest(z: Array) -> Array:
    """Each class's logistic over their sum, and equal shares where all of them underflow."""
    return softmax(jnp.where(z < _UNDERFLOW, 3 * _UNDERFLOW, jax.nn.log_sigmoid(z)))


def modified_huber(z: Array) -> Array:
    """Each class's clipped margin over their sum, and equal shares where all of them are zero."""
    shares = jnp.clip(z, -1, 1) + 1
    shares = jnp.where(shares.sum(axis=1, keepdims=True) == 0, 1, shares)
    return shares / shares.sum(axis=1, keepdims=True)
