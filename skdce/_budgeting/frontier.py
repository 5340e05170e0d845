"""Help in choosing budgets: what they buy, and how many rows they need."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from .._certificate.assessment import Assessment, Baseline
from .._certificate.floors import fewest, pilot, rows_for
from .._estimator import DistributionalCounterfactual
from .._fitting.fit import fit_map
from .._fitting.joint.climbing import climb
from .._fitting.posing import Posed
from .._fitting.sampling import first_sample
from .._solver.sweep import sweep
from .._support.parameters import check_parameters
from .._support.settings import own_settings


def frontier(
    explainer: DistributionalCounterfactual, X: Any, y: Any = None, *, n_samples: int | None = None
) -> pd.DataFrame:
    """Effect against distance, from no change to the best that can be reached, for the cost of a few fits.

    Parameters
    ----------
    explainer : DistributionalCounterfactual
        Fitted or not; it is not changed, and its budgets are ignored.
    X : table
    y : array, optional
        Only for an unfitted model.
    n_samples : int, optional
        Give the limits that this many rows would have, such as a test fold's. By default, those of
        `explainer.fit(X).certificate_`.

    Returns
    -------
    DataFrame
        A row a point, by rising `sw2`, or by rising `spend` if there are prices. `statistic` is the rate,
        quantile or mean of a rule, and for any other target the gap, which is the root of W². A list of
        rules has `statistic_1`, `statistic_2` and so on. Then come the distances `sw2` and `w2`, their limits
        `ucl_x` and `ucl_y`, the share of W² `remaining`, and the share of rows `changed`. The limits are
        values to try for `U_x` and `U_y`, and `spend` for `budget`.
    """
    check_parameters({"n_samples": n_samples})
    free = _ready(explainer).set_params(U_x=None, U_y=None, budget=None)
    with own_settings():
        posed = free._pose(X, y)
        points = [_figures(point) for point in _points(posed, free.get_params(deep=False), n_samples)]
    table = pd.DataFrame(points).sort_values(
        ["sw2" if explainer.prices is None else "spend", "w2"], ignore_index=True
    )
    best = table[["_short", "ucl_y"]].cummin().shift()
    gains = (table["_short"] < best["_short"]) | ((table["w2"] == 0) & (table["ucl_y"] < best["ucl_y"]))
    return table[gains | (table.index == 0)].drop(columns="_short").reset_index(drop=True)


def _figures(rules: Sequence[Assessment]) -> dict[str, float]:
    """Of a point, with how far it is `_short` of the target."""
    first, w2 = rules[0], max(rule.w2 for rule in rules)
    names = ["statistic"] if len(rules) == 1 else [f"statistic_{k}" for k in range(1, len(rules) + 1)]
    return (
        ({} if first.spend is None else {"spend": first.spend})
        | {name: rule.statistic for name, rule in zip(names, rules)}
        | {"sw2": first.sw2, "w2": w2, "ucl_x": first.ucl_x, "ucl_y": max(rule.ucl_y for rule in rules)}
        | {"remaining": w2 / (max(rule.baseline.start for rule in rules) or np.inf), "changed": first.changed}
        | {"_short": sum(1 - np.clip(rule.progress, 0, 1) for rule in rules)}
    )


def _points(posed: Posed, settings: dict[str, Any], n: int | None) -> Iterator[Sequence[Assessment]]:
    """Each has an assessment for each rule."""
    if not (posed.others or posed.further):
        yield from (
            [point]
            for point in sweep(
                posed.rng, first_sample(posed, evenly=True).problem(posed, settings["row_weight"], n)
            )
        )
        return
    owns = (rule.baseline for rule in posed.rules)
    baselines = [
        Baseline(b.terms, b.goal, b.factual, b.outputs, b.weights, sample=b.sample, n=n) for b in owns
    ]
    for point in climb(posed, settings).points():
        yield [
            Assessment(own, partial(getattr, point[0], "rows"), at.outputs)
            for own, at in zip(baselines, point)
        ]


def rows_needed(explainer: DistributionalCounterfactual, X: Any, y: Any = None) -> float:
    """About how many rows like `X` it takes to certify the explainer's `U_x` and `U_y`.

    These are the rows that bring the limits' floors down to the budgets. At the floor no row may move,
    so a real counterfactual needs more. A limit on the data that has no floor, like the default one,
    depends on the moves instead: the explainer is then fitted once, without `U_x`.

    The result is a whole number, or `inf` if no number of rows will do.
    """
    if explainer.U_x is None and explainer.U_y is None:
        raise ValueError("The explainer states no budget. Set `U_x`, `U_y` or both.")
    with own_settings():
        posed, budgets = _ready(explainer)._pose(X, y), {"x": explainer.U_x, "y": explainer.U_y}
        rows = [
            rows_for(rule.baseline, side, U)
            for rule in posed.rules
            for side, U in budgets.items()
            if U is not None
        ]
        if explainer.U_x is not None and not posed.baseline.limits.x.floor:
            rows.append(
                _rows_for_moves(_ready(explainer).set_params(estimator=posed.model), X, explainer.U_x)
            )
    return max(rows)


def _rows_for_moves(explainer: DistributionalCounterfactual, X: Any, U_x: float) -> float:
    """At which the limit of the closest counterfactual comes down to `U_x`. It may use up `U_y`."""
    posed = explainer.set_params(U_x=None)._pose(X, None)
    result, rows = fit_map(posed, explainer.get_params(deep=False)).result, pilot(len(posed.table))

    def limit(n: int) -> float:
        baseline = posed.baseline.part(rows, posed.baseline.goal, n)
        return Assessment(
            baseline, lambda: result.matrix[:, rows], result.after[0, 0, rows], result.cap
        ).ucl_x

    return fewest(lambda n: limit(n) <= U_x)


def _ready(explainer: DistributionalCounterfactual) -> DistributionalCounterfactual:
    """A clone, with the fitted model if the explainer has fitted one."""
    if not isinstance(explainer, DistributionalCounterfactual):
        raise TypeError(
            f"`explainer` must be a DistributionalCounterfactual, got {type(explainer).__name__}."
        )
    return clone(explainer).set_params(estimator=getattr(explainer, "estimator_", explainer.estimator))
