"""Combine one-cell moves into candidate rows, assuming that their effects on the score are additive."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._models.evaluator import Evaluator
from ..._transport.arrays import either
from ..._transport.kernels import mark_minimum
from ..host import Candidate, HostProblem
from ..link import Link


class Moves(NamedTuple):
    """At most one new value for each searched cell. Arrays are (n_features, n_rows)."""

    values: np.ndarray
    effects: np.ndarray  # on the score; NaN where the cell has no move
    extra_cost: np.ndarray  # relative to the current row


class Probes(NamedTuple):
    """The moves that were drawn in this iteration. The effect of some is known from the cache."""

    feature_indices: np.ndarray  # (n_features,)
    moves: Moves
    outputs: np.ndarray  # NaN where the model was not called


def combine_moves(
    evaluator: Evaluator,
    problem: HostProblem,
    best: Candidate,
    probes: Probes,
    moves: Moves,
    link: Link,
    dual_variable: np.ndarray,
) -> Candidate:
    """Return the best of `best`, its single `probes`, and a few subsets of `moves` and of `probes`.

    `dual_variable` is each row's cost per unit of score, with the sign of the change that it needs.
    """
    incumbent = best.keep_better(_select_best_probe(evaluator, problem, best, probes))
    score, direction = link.compute_scores(problem.round_outputs(best.outputs)), np.sign(dual_variable)

    def predict_loss(score_changes: np.ndarray) -> np.ndarray:
        return problem.loss.expected(link.compute_outputs(score + score_changes))

    def build_values(moves: Moves, is_selected: np.ndarray) -> np.ndarray:
        feature_indices, values = probes.feature_indices, best.values.copy()
        values[feature_indices] = either(is_selected, moves.values, best.values[feature_indices])
        if problem.space.max_changes is not None:
            priority, effects = np.full_like(values, np.inf), np.nan_to_num(moves.effects)
            is_changed = (best.values != problem.box.origin)[feature_indices]
            priority[feature_indices] = direction * effects + is_changed * abs(effects).max(axis=0) / 2
            values = problem.limit_changes(values, priority)
        return evaluator.follow(problem.rows, best.values, values)

    subsets, objectives = _propose_subsets(predict_loss, moves, dual_variable, incumbent.loss)
    is_promising = objectives < incumbent.cost - best.cost
    proposals = [(moves, *pair) for pair in zip(subsets, is_promising)] + [
        (probes.moves, mask, mask.sum(axis=0) > 1) for mask in _propose_interactions(probes.moves, direction)
    ]
    values = [
        np.where(row_mask, build_values(source, is_selected), incumbent.values)
        for source, is_selected, row_mask in proposals
        if row_mask.any()
    ]
    if values:
        for candidate in map(Candidate, *problem.evaluate_candidates(evaluator, incumbent, np.stack(values))):
            incumbent = incumbent.keep_better(candidate)
    return incumbent


def _select_best_probe(
    evaluator: Evaluator, problem: HostProblem, best: Candidate, probes: Probes
) -> Candidate:
    (feature_indices, moves, outputs), space = probes, problem.space
    if space.max_changes is not None:
        is_changed = best.values != problem.box.origin
        change_counts = (is_changed * space.counted).sum(axis=0) + space.counted[feature_indices]
        outputs = np.where(
            is_changed[feature_indices] | (change_counts <= space.max_changes), outputs, np.nan
        )
    objectives = np.where(np.isnan(outputs), np.inf, moves.extra_cost + problem.loss(outputs))
    probe_indices, row_indices = objectives.argmin(axis=0), np.arange(len(best.outputs))
    values, outputs = best.values.copy(), outputs[probe_indices, row_indices]
    cells = feature_indices[probe_indices], row_indices
    values[cells] = np.where(np.isnan(outputs), values[cells], moves.values[probe_indices, row_indices])
    return problem.score_candidate(evaluator.follow(problem.rows, best.values, values), outputs)


def _propose_subsets(
    predict_loss: Callable[[np.ndarray], np.ndarray],
    moves: Moves,
    dual_variable: np.ndarray,
    base_loss: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of three subsets, and their extra cost plus their predicted loss over `base_loss`.

    A subset that repeats an earlier one gets an infinite objective.
    """
    is_known = ~np.isnan(moves.effects)
    effects, extra_cost = np.where(is_known, moves.effects, 0.0), is_known * moves.extra_cost

    def mark_lowest(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
        return mask & mark_minimum(np.where(mask, values, np.inf))

    def add_best_move(is_selected: np.ndarray) -> np.ndarray:
        losses = predict_loss((is_selected * effects).sum(axis=0) + effects)
        return is_selected | mark_lowest(extra_cost + losses, is_known & ~is_selected)

    greedy_set, partial_set = _solve_knapsack(predict_loss, effects, extra_cost, np.sign(dual_variable))
    # Effects are rarely additive, and the error is smallest for a pair.
    pair = add_best_move(mark_lowest(extra_cost - dual_variable * effects, is_known))
    subsets = np.stack([greedy_set, add_best_move(partial_set), pair])
    objectives = (subsets * extra_cost).sum(axis=1) + (
        predict_loss((subsets * effects).sum(axis=1)) - base_loss
    )
    for index in range(1, len(subsets)):
        objectives[index, (subsets[index] == subsets[:index]).all(axis=1).any(axis=0)] = np.inf
    return subsets, objectives


def _propose_interactions(moves: Moves, direction: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of two subsets that an additive model cannot predict.

    Moves without an effect of their own may satisfy a conjunction together. One of them may also replace
    a costlier change, which hid its effect.
    """
    _, effects, extra_cost = moves
    is_outward, max_saving = extra_cost > 0, -extra_cost.min(axis=0)
    is_substitute = is_outward & (effects == 0) & (extra_cost < max_saving)
    substitute = is_substitute & mark_minimum(-extra_cost * is_substitute)
    return is_outward & (direction * effects >= 0), substitute | mark_minimum(extra_cost)


def _solve_knapsack(
    predict_loss: Callable[[np.ndarray], np.ndarray],
    effects: np.ndarray,
    extra_cost: np.ndarray,
    direction: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Start from the moves that lower the cost, then toggle moves by ascending cost per unit of gain.

    Return the mask of the prefix with the lowest predicted objective, and of the prefix before it.
    """
    is_saving = extra_cost < 0
    gains = direction * effects * (1 - 2 * is_saving)
    ratios = np.divide(abs(extra_cost), gains, out=np.full_like(gains, np.inf), where=gains > 0)
    order = np.argsort(ratios, axis=0)
    total_gains, total_costs = (
        np.vstack([0 * direction, np.take_along_axis(terms * (gains > 0), order, axis=0).cumsum(axis=0)])
        for terms in (gains, abs(extra_cost))
    )
    losses = predict_loss((is_saving * effects).sum(axis=0) + direction * total_gains)
    count = (total_costs + losses).argmin(axis=0)
    rank = np.empty_like(order)
    np.put_along_axis(rank, order, np.arange(len(order))[:, None], axis=0)
    return is_saving ^ (rank < count), is_saving ^ (rank < count - 1)
