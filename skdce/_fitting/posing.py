"""From the estimator's parameters and a table to a checked question."""

from collections import ChainMap
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .._certificate.assessment import Baseline
from .._certificate.terms import Terms
from .._models.evaluator import Evaluator
from .._models.introspection import INSPECTION_ERRORS, model_inputs
from .._models.source import Source, autograd_slopes, forest_of
from .._support.parameters import trims
from .._support.random import generator
from .._table.constraints import parse_constraints
from .._table.frames import Frame
from .._table.geometry import Geometry
from .._table.inference import ModelInputs, fit_table
from .._table.schema import Table
from .._table.weights import Weighing
from .._transport.directions import default_count, frames
from ..targets import check_target, counts_decisions, rules_of, weight_of, with_threshold
from .asking import about, ask, check_alike, checked_models
from .contradictions import check_compatible
from .question import Question

_MEASURED_ROWS = 200_000  # of a larger table, a fit's SW² and limits come from a random so many
_CHECKED_ROWS = 5_000
_CONSTRAINTS = (
    "immutable", "mutable", "bounds", "direction", "categorical", "costs", "max_changes", "step", "special",
    "derived", "relations", "scale", "prices",
)  # fmt: skip


class Posed(NamedTuple):
    model: Any  # fitted, as the user gave it
    question: Question
    table: Table
    outputs: np.ndarray  # factual
    baseline: Baseline
    evaluator: Evaluator
    rng: np.random.Generator
    others: tuple["Posed", ...] = ()  # the same, for each model in `robust_to`
    further: tuple["Posed", ...] = ()  # and for each further rule in a list

    @property
    def members(self) -> tuple["Posed", ...]:
        return self, *self.others

    @property
    def rules(self) -> tuple["Posed", ...]:
        return self, *self.further


def pose(settings: dict[str, Any], model: Any, frame: Frame, *, by_predictions: bool = False) -> Posed:
    """`by_predictions` explains a classifier's `predict`, whichever method the settings name."""
    rng, direction_rng, check_rng = generator(settings["random_state"]).spawn(3)
    targets = rules_of(settings["target"])
    constraints = parse_constraints(frame.names, **{name: settings[name] for name in _CONSTRAINTS})
    others = checked_models(() if settings["robust_to"] is None else settings["robust_to"], "robust_to")
    table = fit_table(frame, constraints, _inputs([model, *others], frame))
    terms = _terms(direction_rng, settings, table, len(targets))
    many = len(table) > _MEASURED_ROWS
    sample = np.sort(rng.spawn(1)[0].choice(len(table), _MEASURED_ROWS, replace=False)) if many else None
    models, asked = [model, *others], dict[tuple[int, bool], Posed]()

    def posed(place: int, target: Any, weighing: Weighing | None) -> Posed:
        """Rules that read a model alike share its answers, and its twin or its trees."""
        if first := asked.get(reading := (place, counts_decisions(target))):
            question, outputs = replace(first.question, target=target), first.outputs
        else:
            question, outputs = ask(
                settings, models[place], target, table, terms, by_predictions=by_predictions
            )
        question = replace(question, terms=replace(question.terms, weighing=weighing))
        target, weights = with_threshold(target, question.response.cutoff), question.weights(table)
        check_target(target, outputs, question.terms.support, weights)
        if not first:
            given = settings["surrogate"]
            question = replace(question, source=Source.of("auto" if place and callable(given) else given))
            if question.source.kind == "twin":
                question = _with_best_source(check_rng, question, table, outputs)
        baseline, evaluator = question.baseline(table, outputs, sample), question.evaluator(table)
        own = Posed(models[place], question, table, outputs, baseline, evaluator, rng)
        asked.setdefault(reading, own)
        return own

    def with_others(target: Any) -> Posed:
        weighing = None if weight_of(target) is None else Weighing.fitted(frame, weight_of(target))
        own, members = posed(0, target, weighing), []
        for place in range(len(others)):
            with about(f"robust_to[{place}]"):
                members.append(posed(1 + place, target, weighing))
                check_alike(own.question, members[-1].question)
        question = replace(own.question, others=tuple(member.question for member in members))
        return own._replace(question=question, others=tuple(members))

    first, *further = rules = list(map(with_others, targets))
    if terms.assured and not all(rule.baseline.goal.selective for rule in rules):
        raise ValueError(
            "`U_y=0` asks that a `Rate`, `Quantile` or `Mean` hold with confidence. Any other target needs a "
            "`U_y` above 0, or None."
        )
    check_compatible(targets, [rule.baseline for rule in rules])
    question = replace(first.question, further=tuple(rule.question for rule in further))
    return first._replace(question=question, further=tuple(further))


def _inputs(models: list[Any], frame: Frame) -> ModelInputs:
    """The columns that any of the models reads as categories, and the first one's missing markers."""
    inputs = [model_inputs(model, frame.names) for model in models]
    markers = dict(ChainMap(*(dict(own.markers) for own in inputs)))
    return ModelInputs(set().union(*(own.encoded for own in inputs)), markers)


def _terms(rng: np.random.Generator, settings: dict[str, Any], table: Table, rules: int) -> Terms:
    geometry = Geometry.of(table.schema, standardise=settings["scale"] is not None)
    count = settings["n_projections"] or default_count(geometry.dimension)
    trim_x, trim_y = trims(settings["trim"])
    return Terms(
        geometry=geometry,
        directions=frames(rng, count, geometry.dimension),
        trim_x=trim_x,
        trim_y=trim_y,
        seed=int(rng.integers(2**32)),
        prices=table.schema.prices,
        rules=rules,
        **{name: settings[name] for name in ("U_x", "U_y", "alpha", "tol", "confidence", "budget")},
    )


def _with_best_source(
    rng: np.random.Generator, question: Question, table: Table, outputs: np.ndarray
) -> Question:
    """Trees or a twin, if they agree with the model."""
    forest = forest_of([question.response], table)
    read = replace(question, source=Source("trees", forest=forest)) if forest else question
    if _is_exact(rng, read, read.evaluator(table), outputs):
        return read
    return replace(question, source=_next_best(question.evaluator(table)))


def _next_best(evaluator: Evaluator) -> Source:
    """For a model that has no exact twin."""
    table, response = evaluator.table, evaluator.response
    if evaluator.twin is not None and response.in_jax:  # it is the same function, but for rounding
        return Source("slopes")
    rows = np.arange(min(2, len(table)))
    return Source(
        "differences" if autograd_slopes(response, table, table.matrix[:, rows], rows) is None else "autograd"
    )


def _is_exact(
    rng: np.random.Generator, question: Question, evaluator: Evaluator, outputs: np.ndarray
) -> bool:
    """Whether the twin agrees with the real model, on the factual rows and on mixtures of them."""
    if not evaluator.has_twin:
        return False
    table = evaluator.table
    rows = rng.permutation(len(table))[:_CHECKED_ROWS]
    factual, ordered = table.matrix[:, rows], np.sort(outputs[rows])
    scale = max(ordered.std(), np.sqrt(question.goal(ordered).distance(ordered)), 1e-9 * abs(ordered).max())
    some = factual[:, :128]
    mixed = rng.permuted(some, axis=1)
    mixed = np.where(np.isnan(mixed + some), some, mixed)
    answers = question.response(table.write(mixed, rows[:128]))
    known = np.isfinite(answers)
    index, expected = np.append(rows, rows[:128][known]), np.append(outputs[rows], answers[known])
    tried = table.as_given(np.hstack([factual, mixed[:, known]]), index)
    try:
        return bool(evaluator.for_rows(rows).agrees(tried, index, expected, scale).all())
    except INSPECTION_ERRORS:  # a library has changed what was read of it
        return False
