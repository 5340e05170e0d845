"""A small network trained on the model's outputs, for gradients where differences cost too much."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

from .._models.compiled import CompiledModel
from .._support.settings import get_host_device
from .._table.cost import Cost
from .._table.feasible_set import repair_rows
from .._transport.arrays import Array
from .._transport.kernels import take_rows
from .base import Point, Population, RowProblem, RowSolver
from .evaluators import HostEvaluator

_WIDTH = 32  # of both hidden layers: only the direction of the gradient matters
_BUFFER_SIZE = 4096  # older examples give way to those near the rows' current positions
_UPDATE_COUNT, _BATCH_SIZE = 400, 128  # of one training run: about a dozen passes over the examples
_TRAINING_ITERATIONS = (0, 1, 2, 4, 7, 11, 16, 24, 36, 54)  # rarer as the rows converge
_FIRST_EXAMPLE_COUNT, _EXAMPLE_COUNT = 1024, 256  # a later run also has the earlier examples
_LEARNING_RATE, _MOMENTUM, _DECAY, _EPSILON = 0.01, 0.9, 0.99, 1e-8  # Adam's, for a short run
_NOISE = 0.6  # in units: wide enough to cross splits

Layers = list[tuple[Array, Array]]


class Trainer:
    """Holds the training examples during `fit`. The fitted map does not keep it."""

    def __init__(self, cost: Cost) -> None:
        self._cost, self._layers = cost, Layers()
        self._examples = np.empty((len(cost.unit) + 1, 0))  # the inputs, and below them the output
        self.network: Any = None

    def train_network(
        self, rng: np.random.Generator, evaluator: HostEvaluator, population: Population
    ) -> None:
        self._add_examples(
            rng, evaluator, population, _EXAMPLE_COUNT if self._layers else _FIRST_EXAMPLE_COUNT
        )
        cost, space = self._cost, evaluator.model.table.space
        if not self._layers:
            self._layers = [
                (
                    rng.standard_normal((output_size, input_size)) / np.sqrt(input_size),
                    np.zeros((output_size, 1)),
                )
                for input_size, output_size in pairwise([len(cost.unit), _WIDTH, _WIDTH, 1])
            ]
        input_scale = np.where(cost.stiffness > 0, 1 / cost.unit, (cost.switch > 0) / (space.high + 1))
        examples = self._examples[:, np.arange(_BUFFER_SIZE) % self._examples.shape[1]]
        inputs, output_scale = (examples[:-1] - cost.centre) * input_scale, examples[-1].std() or 1.0
        labels = (examples[-1] - population.rows.outputs.mean()) / output_scale
        batches = rng.integers(_BUFFER_SIZE, size=(_UPDATE_COUNT, _BATCH_SIZE))
        with jax.default_device(get_host_device()):
            self._layers = jax.device_get(_run_adam(self._layers, inputs, labels, batches))
        self.network = Partial(
            _predict_outputs, self._layers, cost.centre, input_scale, np.float64(output_scale)
        )

    def _add_examples(
        self, rng: np.random.Generator, evaluator: HostEvaluator, population: Population, count: int
    ) -> None:
        row_count, point = len(population.move_costs), population.point
        rows, values, outputs = take_rows(
            (population.rows, point.values, point.outputs), rng.integers(row_count, size=count)
        )
        assert values is not None
        noise = _NOISE * self._cost.unit * (self._cost.stiffness > 0) * rng.standard_normal(values.shape)
        nearby = repair_rows(evaluator.model.table, rows, values + noise)
        nearby_outputs = evaluator.model.outputs(rows, nearby, np.ones(count, dtype=bool))
        examples = np.hstack(
            [np.vstack([nearby, nearby_outputs]), np.vstack([values, outputs])[:, :row_count]]
        )
        self._examples = np.hstack([self._examples, examples[:, ~np.isnan(examples[-1])]])[:, -_BUFFER_SIZE:]


@dataclass(frozen=True, eq=False)
class DistilledSolver(RowSolver):
    """Runs `solver` on the gradients of `network`, and on the outputs of the real model."""

    solver: RowSolver
    trainer: Trainer | None
    network: Any = None  # a JAX function from values to outputs

    @classmethod
    def from_solver(cls, solver: RowSolver, cost: Cost) -> Self:
        return cls(solver, Trainer(cost))

    def init_state(self, rows: Any) -> Any:
        return self.solver.init_state(rows)

    def prepare_iteration(
        self, rng: np.random.Generator, evaluator: HostEvaluator, population: Population, state: Any
    ) -> RowSolver:
        assert self.trainer is not None
        if population.iteration_index in _TRAINING_ITERATIONS:
            self.trainer.train_network(rng, evaluator, population)
        return DistilledSolver(
            self.solver.prepare_iteration(rng, evaluator, population, state), None, self.trainer.network
        )

    def solve_rows(
        self, evaluator: HostEvaluator, problem: RowProblem, point: Point, state: Any
    ) -> tuple[Point, Any]:
        return self.solver.solve_rows(self._attach_network(evaluator), problem, point, state)

    def restart_rows(
        self, evaluator: HostEvaluator, problem: RowProblem, point: Point, state: Any, start: Array
    ) -> tuple[Point, Any]:
        return self.solver.restart_rows(self._attach_network(evaluator), problem, point, state, start)

    def _attach_network(self, evaluator: HostEvaluator) -> HostEvaluator:
        assert self.network is not None
        return replace(evaluator, model=replace(evaluator.model, surrogate=CompiledModel(self.network)))


def _apply_layers(layers: Layers, inputs: Array) -> Array:
    for weights, bias in layers[:-1]:
        inputs = weights @ inputs + bias
        inputs = inputs * (1 + inputs / (1 + abs(inputs))) / 2  # a smooth ramp that needs no exponential
    return (layers[-1][0] @ inputs + layers[-1][1])[0]


def _predict_outputs(
    layers: Layers, center: Array, input_scale: Array, output_scale: Array, matrix: Array
) -> Array:
    return output_scale * _apply_layers(
        layers, jnp.where(jnp.isnan(matrix), 0.0, matrix - center) * input_scale
    )


@jax.jit
def _run_adam(layers: Layers, inputs: Array, labels: Array, batches: Array) -> Layers:
    """Minimise the squared error, at a learning rate that falls to 0."""

    def update_layers(carry: Array, numbered_batch: Array) -> Array:
        (layers, mean, square), (count, batch) = carry, numbered_batch
        gradient = jax.grad(
            lambda trial: ((_apply_layers(trial, inputs[:, batch]) - labels[batch]) ** 2).mean()
        )(layers)
        mean = jax.tree.map(lambda old, new: old + (1 - _MOMENTUM) * (new - old), mean, gradient)
        square = jax.tree.map(lambda old, new: old + (1 - _DECAY) * (new**2 - old), square, gradient)
        rate = (
            _LEARNING_RATE
            * (1 - count / _UPDATE_COUNT)
            * jnp.sqrt(1 - _DECAY**count)
            / (1 - _MOMENTUM**count)
        )
        layers = jax.tree.map(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + _EPSILON), layers, mean, square)
        return (layers, mean, square), None

    zeros = jax.tree.map(jnp.zeros_like, layers)
    return jax.lax.scan(update_layers, (layers, zeros, zeros), (jnp.arange(1.0, _UPDATE_COUNT + 1), batches))[
        0
    ][0]
