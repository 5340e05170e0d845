"""Replay a whole map on a chunk of rows in one compiled program, on a CPU or on an accelerator."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .._row_solvers.evaluators import HostEvaluator, TracedEvaluator
from .._row_solvers.gauss_newton.solver import GaussNewtonSolver
from .._support.settings import get_host_device, on_accelerator
from .._table.rows import Rows
from .._transport.arrays import Array
from .objective import Objective
from .transport_map import Iteration, RowState, TransportMap, finish_rows, init_state, run_iteration

# Rows in a block, and blocks in a chunk. A CPU works on a block in its cache; a GPU needs a wide one.
_CPU_SHAPE, _ACCELERATOR_SHAPE = (512, 8), (32_768, 1)
_MAX_BLOCK_CELLS = 2**22
_STACK_MULTIPLE = 32  # the iterations are padded to a multiple of this, so that their count seldom recompiles
_MAX_OFFSET_RATIOS = (
    2**9,
    2**6,
)  # of a feature's mean to its unit, and of an output to their scale, in float32
_PROGRAM_CACHE_SIZE = 8


class Constants(NamedTuple):
    """What all chunks share. It stays on the device."""

    objective: Objective
    evaluator: TracedEvaluator
    solver: GaussNewtonSolver
    iterations: Iteration  # stacked on a leading axis, with the solver's parameters in place of the solver
    iteration_count: Array
    max_failures: Array


class CompiledReplay:
    def __init__(self, transport_map: TransportMap, evaluator: HostEvaluator) -> None:
        objective, table, solver = (
            transport_map.objective,
            evaluator.model.table,
            transport_map.iterations[0].solver,
        )
        assert isinstance(solver, GaussNewtonSolver) and evaluator.model.build_function is not None
        is_accelerated = transport_map.backend == "accelerator" and on_accelerator()
        self._device = jax.default_device.value if is_accelerated else get_host_device()
        self._block_size, block_count = _ACCELERATOR_SHAPE if is_accelerated else _CPU_SHAPE
        self._block_size = min(self._block_size, 2 ** int(np.log2(_MAX_BLOCK_CELLS / len(table.matrix))))
        self.chunk_size = self._block_size * block_count

        offset_ratios = (
            abs(objective.cost.centre / objective.cost.unit).max(),
            objective.precision.offset_ratio,
        )
        self._dtype = np.float32 if all(np.less(offset_ratios, _MAX_OFFSET_RATIOS)) else np.float64
        is_integer = np.array(
            [[domain.grid.step >= 1 and domain.grid.per == 1] for domain in table.schema.domains]
        )
        traced_evaluator = TracedEvaluator(
            evaluator.model.build_function(self._block_size, self._dtype),
            evaluator.cost,
            evaluator.feasible_set,
            evaluator.relations,
            objective.precision.scale,
            is_integer if is_integer.any() else None,
        )
        iterations = transport_map.iterations
        constants = Constants(
            objective,
            traced_evaluator,
            solver,
            _stack_iterations(iterations),
            len(iterations),
            transport_map.max_failures,
        )
        leaves, structure = jax.tree.flatten(constants)
        self._leaves = jax.device_put(leaves, self._device)
        self._program = _get_program(structure, tuple(map(np.shape, leaves)), self._block_size)

    def replay_chunk(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return the displacements and the predicted outputs of at most `chunk_size` rows."""
        row_count, factual = len(rows.outputs), rows.box.as_given(rows.box.origin).astype(self._dtype)
        padding = self.chunk_size - row_count  # these rows have no weight, and so are skipped
        chunk = (rows._replace(box=None, index=None), factual)  # type: ignore[arg-type]
        if padding:
            chunk = jax.tree.map(
                lambda array: np.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, padding)]), chunk
            )
        arguments = jax.device_put((chunk, np.int32(-(-row_count // self._block_size))), self._device)
        displacement, outputs = jax.device_get(self._program(self._leaves, *arguments))
        return displacement[:, :row_count], outputs[:row_count]


def _stack_iterations(iterations: tuple[Iteration, ...]) -> Iteration:
    def stack_arrays(*arrays: Any) -> np.ndarray:
        """An output plan may have fewer knots than the others. Repeating the last one changes nothing."""
        size = max(map(np.size, arrays))
        stack = np.array(
            [
                np.pad(array, (0, size - len(array)), "edge") if np.size(array) < size else array
                for array in arrays
            ]
        )
        return stack.take(np.arange(len(stack) + -len(stack) % _STACK_MULTIPLE), axis=0, mode="clip")

    records = [iteration._replace(solver=iteration.solver.parameters) for iteration in iterations]  # type: ignore[attr-defined]
    return jax.tree.map(stack_arrays, *records)


@lru_cache(maxsize=_PROGRAM_CACHE_SIZE)
def _get_program(
    structure: Any, shapes: tuple[tuple[int, ...], ...], block_size: int
) -> Callable[..., Array]:
    """JAX keeps compiled code as long as its function lives, so each structure gets a function of its own."""
    return jax.jit(partial(_replay_blocks, structure, block_size))


def _replay_blocks(
    structure: Any, block_size: int, leaves: list[Array], chunk: tuple[Rows, Array], block_count: Array
) -> tuple[Array, Array]:
    constants = structure.unflatten(leaves)

    def replay_next_block(index: Array, results: tuple[Array, Array]) -> tuple[Array, Array]:
        start = index * block_size
        block = jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, block_size, -1), chunk)
        write_block = partial(jax.lax.dynamic_update_slice_in_dim, start_index=start, axis=-1)
        return jax.tree.map(write_block, results, _replay_block(constants, *block))

    empty = jnp.zeros_like(chunk[0].positions), jnp.zeros_like(chunk[0].outputs)
    return jax.lax.fori_loop(0, block_count, replay_next_block, empty)


def _replay_block(constants: Constants, rows: Rows, factual: Array) -> tuple[Array, Array]:
    objective, evaluator = constants.objective, constants.evaluator._replace(factual=factual)

    def get_iteration(index: Array) -> Iteration:
        record = jax.tree.map(
            lambda stack: jax.lax.dynamic_index_in_dim(stack, index, keepdims=False), constants.iterations
        )
        return record._replace(solver=replace(constants.solver, parameters=record.solver))

    def run_next_iteration(index: Array, state: RowState) -> RowState:
        return run_iteration(objective, evaluator, get_iteration(index), rows, state)

    state = jax.lax.fori_loop(
        0, constants.iteration_count, run_next_iteration, init_state(constants.solver, rows)
    )
    last_iteration = get_iteration(constants.iteration_count - 1)
    point = finish_rows(objective, evaluator, last_iteration, rows, state, constants.max_failures)
    return point.displacement, point.outputs
