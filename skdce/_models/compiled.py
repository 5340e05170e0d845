"""Call a JAX model on any number of rows from the host. It compiles once, for blocks of one size."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import jax
import numpy as np
from jax.tree_util import Partial

from .._support.settings import get_host_device
from .._transport.arrays import Array

BLOCK_SIZE = (
    128  # compiled code sees rows in blocks of this one size: it compiles once, and gives the same bits
)
_CALL_BLOCKS = 4  # blocks share a call to XLA, whose dispatch takes about as long as they do
_KEPT_PROGRAMS = 8  # the code of each takes a few MB


class CompiledModel:
    """A function from a (d, block) matrix to outputs, for eager solvers. It runs on the CPU,
    because they wait for every call.
    """

    def __init__(self, model: Partial) -> None:
        self._weights, form = jax.tree.flatten(jax.device_put(model, get_host_device()))
        self._run, self._size = _program(form, tuple(map(np.shape, self._weights))), BLOCK_SIZE

    def outputs(self, matrix: np.ndarray, index: np.ndarray | None = None) -> np.ndarray:
        """The (n,) outputs for a (d, n) matrix, whichever rows of a table it comes from."""
        return self._in_blocks(matrix, slopes=False)

    def slopes(self, matrix: np.ndarray) -> np.ndarray:
        """The (d, n) slopes for a (d, n) matrix."""
        return self._in_blocks(matrix, slopes=True)

    def _in_blocks(self, matrix: np.ndarray, slopes: bool) -> np.ndarray:
        """All calls start before the host waits for the first."""
        size, (d, n), calls = self._size, matrix.shape, []
        capacity = size * _CALL_BLOCKS
        for start in range(0, n, capacity):
            padded, count = _aligned((d, capacity)), min(capacity, n - start)
            padded[:, :count] = matrix[:, start : start + count]
            padded[:, count : count + -count % size] = matrix[:, -1:]
            calls.append((self._run(slopes, size, self._weights, padded, np.int32(-(-count // size))), count))
        return np.concatenate([np.asarray(result)[..., :count] for result, count in calls], axis=-1)


def _aligned(shape: tuple[int, int]) -> np.ndarray:
    """An empty array at a multiple of 64 bytes, which XLA reads on a CPU without a copy."""
    spare = np.empty(math.prod(shape) + 8)
    start = -spare.__array_interface__["data"][0] % 64 // 8
    return spare[start : start + math.prod(shape)].reshape(shape)


@lru_cache(maxsize=_KEPT_PROGRAMS)
def _program(form: Any, shapes: tuple[tuple[int, ...], ...]) -> Callable[..., Array]:
    """A function of its own for each form of model, since JAX keeps compiled code as long as that lives."""
    return jax.jit(partial(_on_first_blocks, form), static_argnums=(0, 1))


def _on_first_blocks(
    form: Any, slopes: bool, size: int, weights: list[Array], matrix: Array, count: Array
) -> Array:
    """The results for the first `count` blocks of the matrix, and then zeros."""
    model = form.unflatten(weights)
    function = jax.grad(lambda block: model(block).sum()) if slopes else model

    def fill(k: Array, results: Array) -> Array:
        block = jax.lax.dynamic_slice_in_dim(matrix, k * size, size, axis=1)
        return jax.lax.dynamic_update_slice_in_dim(results, function(block), k * size, axis=-1)

    return jax.lax.fori_loop(0, count, fill, jax.numpy.zeros(matrix.shape if slopes else matrix.shape[1:]))
