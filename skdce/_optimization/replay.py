"""Apply a fitted map to a table, and verify the moved rows with the real model."""

from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile
from threading import Event

import numpy as np
from joblib import cpu_count
from tqdm import tqdm

from .._models.evaluator import Evaluator
from .._row_solvers.evaluators import HostEvaluator
from .._solver.selection import Moves
from .._table.feasible_set import repair_rows
from .._table.geometry import Geometry
from .._table.rows import Rows
from .._table.weights import Weights
from .._transport.kernels import repeat_single_index
from .compiled_replay import CompiledReplay
from .transport_map import (
    TransportMap,
    compute_distances,
    find_active_rows,
    finish_rows,
    init_state,
    run_iteration,
)
from .workers import run_in_threads

_CHUNK_CELLS = 150_000  # of an eager chunk: NumPy then spends little time holding the GIL
_MIN_CHUNK_SIZE = 512  # rows, which spread the fixed cost of a call to the model
_EAGER_THREAD_COUNT, _COMPILED_THREAD_COUNT = 4, 16  # by default; more would wait for the GIL
_MAX_LOSS_ERROR = 0.1  # of a row's objective: a row whose real loss is higher by more is solved again
_CAP_SHARE = 0.97  # of the length that fits the cap, since grids round some cells up


def replay_map(
    transport_map: TransportMap,
    evaluator: Evaluator,
    outputs: np.ndarray,
    weights: Weights,
    geometry: Geometry,
    n_jobs: int | None,
    verbose: bool,
) -> Moves:
    """Move each row of the evaluator's table alone. `outputs` are the real model's factual ones.

    A row that the real model does not confirm is solved again: first eagerly, then with the real model.
    """
    table = evaluator.table
    if not transport_map.iterations:
        return Moves.none(table.matrix, outputs)
    replay = _Replay(transport_map, evaluator, outputs, weights, n_jobs, verbose)
    pending = replay.find_active_rows()
    if len(pending) and transport_map.backend != "eager":
        pending = replay.replay_compiled(pending)
    if len(pending) and evaluator.has_twin:
        pending = replay.replay_eagerly(pending, uses_twin=True)
    if len(pending):
        replay.replay_eagerly(pending, uses_twin=False)
    return replay.apply_cap(geometry) if transport_map.cap.enforced else replay.get_moves()


def find_unconfirmed_rows(
    transport_map: TransportMap, evaluator: Evaluator, rows: Rows, moves: Moves
) -> tuple[np.ndarray, np.ndarray]:
    """Return the real model's outputs for `moves`, and the mask of the rows where they are worse.

    An unmoved row is compared too: the twin may have predicted that it meets its target already.
    """
    outputs, is_moved = rows.outputs.copy(), moves.spent > 0
    outputs[is_moved] = evaluator.verify_outputs(moves.values, np.flatnonzero(is_moved), rows.index, outputs)
    last = transport_map.iterations[-1]
    loss = transport_map.objective.build_loss(last.output_plan, last.multiplier, rows, moves.outputs)
    predicted_loss = loss(moves.outputs)
    return outputs, ~(loss(outputs) - predicted_loss <= _MAX_LOSS_ERROR * (moves.spent + abs(predicted_loss)))


class _Replay:
    """The results for one table. Threads write disjoint rows of them."""

    def __init__(
        self,
        transport_map: TransportMap,
        evaluator: Evaluator,
        outputs: np.ndarray,
        weights: Weights,
        n_jobs: int | None,
        verbose: bool,
    ) -> None:
        objective, row_count = transport_map.objective, len(outputs)
        self._map, self._table, self._weights = transport_map, evaluator.table, weights
        self._n_jobs, self._verbose = n_jobs, verbose
        self._evaluator = HostEvaluator.from_model(
            evaluator, objective.cost, objective.precision, transport_map.difference_steps
        )
        self._rows = Rows.from_outputs(outputs, weights)
        self._moves = Moves(
            self._table.matrix.copy(), outputs.copy(), np.zeros(row_count), np.zeros(row_count)
        )

    def find_active_rows(self) -> np.ndarray:
        """Return the indices of the rows that may move. A target that depends on the rank may move any."""
        first, rows = self._map.iterations[0], self._rows
        if not self._map.objective.goal.has_fixed_targets:
            return rows.index
        loss = self._map.objective.build_loss(first.output_plan, first.multiplier, rows, rows.outputs)
        is_active = find_active_rows(first, rows, 0.0, loss)
        return np.flatnonzero(is_active & (compute_distances(rows, loss) <= self._map.max_distance))

    def replay_compiled(self, row_indices: np.ndarray) -> np.ndarray:
        """Return the indices of the rows to solve again."""
        program, predicted = CompiledReplay(self._map, self._evaluator), self._rows.outputs.copy()

        def replay_chunk(chunk: np.ndarray, stop: Event) -> None:
            rows = self._load_rows(chunk)
            displacement, outputs = program.replay_chunk(rows)
            values = repair_rows(self._table, rows, self._evaluator.decode_displacement(rows, displacement))
            self._store_rows(rows, values, outputs)
            predicted[rows.index] = outputs

        chunks = np.split(row_indices, range(program.chunk_size, len(row_indices), program.chunk_size))
        self._run_chunks(replay_chunk, chunks, _COMPILED_THREAD_COUNT)
        self._moves.outputs[:], is_unconfirmed = self._verify_rows(row_indices, predicted)
        return np.flatnonzero(is_unconfirmed)

    def replay_eagerly(self, row_indices: np.ndarray, *, uses_twin: bool) -> np.ndarray:
        """Return the indices of the rows for which the twin disagrees with the real model."""
        transport_map, objective, model = self._map, self._map.objective, self._evaluator.model
        disagrees = np.zeros(len(self._table), dtype=bool)

        def replay_chunk(chunk: np.ndarray, stop: Event) -> None:
            chunk_model = model.for_rows(chunk)
            if uses_twin:  # the twin may not know a level that is new here
                factual = self._table.given[:, chunk], chunk, self._rows.outputs[chunk]
                disagrees[chunk] = ~chunk_model.agrees(*factual, objective.precision.scale)
                if not len(chunk := chunk[~disagrees[chunk]]):
                    return
            evaluator = replace(
                self._evaluator, model=chunk_model if uses_twin else chunk_model.without_twin()
            )
            rows = self._load_rows(chunk)
            state = init_state(transport_map.iterations[0].solver, rows)
            for iteration in takewhile(lambda _: not stop.is_set(), transport_map.iterations):
                state = run_iteration(objective, evaluator, iteration, rows, state)
            point = finish_rows(
                objective, evaluator, transport_map.iterations[-1], rows, state, transport_map.max_failures
            )
            self._store_rows(rows, point.values, point.outputs)

        chunk_size = max(_MIN_CHUNK_SIZE, _CHUNK_CELLS // len(self._table.matrix))
        # A twin may be called from several threads. The user's functions may not be safe to.
        is_thread_safe = uses_twin and model.valid is None and not self._table.schema.relations.calls_user
        chunks = np.array_split(row_indices, -(-len(row_indices) // chunk_size))
        self._run_chunks(replay_chunk, chunks, _EAGER_THREAD_COUNT if is_thread_safe else 1)
        if uses_twin:
            disagrees |= self._verify_rows(row_indices[~disagrees[row_indices]], self._moves.outputs)[1]
        return np.flatnonzero(disagrees)

    def get_moves(self) -> Moves:
        return Moves.from_costs(self._map.objective, self._rows, *self._moves[:3])

    def apply_cap(self, geometry: Geometry) -> Moves:
        """Shorten the selected moves that are longer than the cap, and revert those that cannot be."""
        moves, cap = self.get_moves(), self._map.cap.size
        is_selected = moves.keeps(self._map.cut)
        selected = np.flatnonzero(is_selected & (moves.spent > 0))
        costs = geometry.row_costs(
            *(cells.take(selected, axis=1) for cells in (self._table.matrix, moves.values))
        )
        if len(row_indices := selected[costs > cap]):
            rows = self._load_rows(row_indices)
            origin, model = rows.box.origin, self._evaluator.model.without_twin()
            shares = geometry.ordered[:, None] * _CAP_SHARE * np.sqrt(cap / costs[costs > cap])
            values = repair_rows(self._table, rows, origin + shares * (moves.values[:, rows.index] - origin))
            outputs = model.outputs(rows, values, geometry.row_costs(origin, values) <= cap)
            is_reverted = np.isnan(outputs)
            self._store_rows(
                rows, np.where(is_reverted, origin, values), np.where(is_reverted, rows.outputs, outputs)
            )
            moves = self.get_moves()
        return moves._replace(price=np.where(is_selected, moves.price, np.inf))

    def _load_rows(self, row_indices: np.ndarray) -> Rows:
        objective, row_indices = self._map.objective, repeat_single_index(row_indices)
        return Rows.from_table(
            self._table,
            self._rows.outputs,
            self._weights,
            row_indices,
            objective.cost,
            objective.hash_weights,
        )

    def _store_rows(self, rows: Rows, values: np.ndarray | None, outputs: np.ndarray) -> None:
        assert values is not None
        costs = self._map.objective.compute_move_costs(rows, values)
        first, last = rows.index[[0, -1]]
        columns = slice(first, last + 1) if last + 1 - first == len(rows.index) else rows.index
        self._moves.values[:, columns], self._moves.spent[columns] = values, costs
        self._moves.outputs[columns], self._rows.key[columns] = (
            np.where(costs > 0, outputs, rows.outputs),
            rows.key,
        )

    def _verify_rows(self, row_indices: np.ndarray, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Verify the `predicted` outputs at `row_indices`, and treat every other row as unmoved."""
        costs, outputs = np.zeros_like(self._moves.spent), self._rows.outputs.copy()
        costs[row_indices], outputs[row_indices] = self._moves.spent[row_indices], predicted[row_indices]
        return find_unconfirmed_rows(
            self._map, self._evaluator.model, self._rows, self._moves._replace(spent=costs, outputs=outputs)
        )

    def _run_chunks(
        self,
        replay_chunk: Callable[[np.ndarray, Event], None],
        chunks: list[np.ndarray],
        max_thread_count: int,
    ) -> None:
        n_jobs = min(cpu_count(), max_thread_count) if self._n_jobs is None else self._n_jobs
        with tqdm(
            total=sum(map(len, chunks)),
            desc="transform",
            unit="row",
            unit_scale=True,
            disable=not self._verbose,
        ) as bar:
            for chunk in run_in_threads(replay_chunk, chunks, n_jobs):
                bar.update(len(chunk))
