"""The entry point: from a model and two tables to a `ShiftExplanation`."""

from typing import Any

import numpy as np

from ..._models.choosing import read_model
from ..._models.fitted import is_fitted
from ..._support.parameters import METHODS, check_parameters
from ..._support.random import generator
from ..._table.frames import Frame, as_frame
from ..._table.geometry import Geometry
from ..._table.stacking import take_rows
from .._core.pairs import KeptTable
from .coordinates import coordinates
from .explanation import ShiftExplanation
from .matching import match
from .pairs import BorrowedPairs
from .permutation import LEAST_ALPHA, permutation_test
from .reading import read_both, with_ties


def explain_shift(
    model: Any,
    before: Any,
    after: Any,
    *,
    target_class: Any = None,
    response_method: str = "auto",
    categorical: Any = None,
    immutable: Any = None,
    scale: str | None = "std",
    alpha: float = 0.05,
    random_state: Any = None,
) -> ShiftExplanation:
    """What moved between two tables, and which part of that changed the model's output.

    Parameters
    ----------
    model : fitted model, Pipeline or callable
    before, after : tables
        Unpaired, of any lengths, of the same kind and with the same columns.
    target_class, response_method, categorical, scale, random_state
        As in `DistributionalCounterfactual`. Scales are those of both tables together, and "std" is
        the default, since wild cells may be the very shift.
    immutable : list of columns, optional
        Columns that stay with their rows, as dates, identifiers and free text do. They count in no
        distance, and what the model makes of their shift falls in the residual.
    alpha : float, default=0.05
        The chance of a false alarm, at least 0.001. The limits on each distance hold with
        probability 1 - alpha / 2.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = Ridge(alpha=0.1).fit(X, y)
    >>> shift = explain_shift(model, X[::2], X[1::2].eval("bmi = bmi + 0.05"), random_state=0)
    >>> shift.distinguishable, shift.contributions().index[0]
    (True, 'bmi')
    """
    settings = {
        "target_class": target_class,
        "response_method": response_method,
        "categorical": categorical,
        "immutable": immutable,
        "scale": scale,
        "alpha": alpha,
        "random_state": random_state,
    }
    _check(model, settings)
    first = _frame(before, "before")
    whole, both, narrowed = read_both(model, first, _frame(after, "after"), immutable, categorical, scale)
    response, outputs = read_model(model, whole, response_method, target_class)

    n, space = len(first), coordinates(both)
    match_rng, test_rng, rng = generator(random_state).spawn(3)
    pairs = BorrowedPairs.of(
        KeptTable(both.schema, as_frame(take_rows(both.frame, np.arange(n))), both.matrix[:, :n].copy()),
        KeptTable(both.schema, both.frame, both.matrix),
        match(both.matrix, space, n, match_rng),
        outputs[:n],
        response,
        Geometry.of(both.schema, standardise=scale is not None),
        int(rng.integers(2**32)),
    )
    verdict = permutation_test(
        both.matrix, space, with_ties(outputs) if narrowed else outputs, n, alpha, test_rng
    )
    return ShiftExplanation(pairs, outputs[n:], verdict, {"model": model, **settings})


def _check(model: Any, settings: dict[str, Any]) -> None:
    check_parameters(settings)
    if settings["alpha"] < LEAST_ALPHA:
        raise ValueError(f"`alpha` must be at least {LEAST_ALPHA}, got {settings['alpha']!r}.")
    if isinstance(model, type) or not is_fitted(model):
        raise ValueError("`model` is not fitted. Pass the fitted model whose outputs changed.")
    if not callable(model) and not any(hasattr(model, method) for method in METHODS):
        raise TypeError(
            f"`model` must have one of {list(METHODS)} or be callable, got {type(model).__name__}."
        )


def _frame(table: Any, name: str) -> Frame:
    try:
        return as_frame(table)
    except (TypeError, ValueError) as error:
        raise type(error)(f"`{name}` cannot be read as a table X. {error}") from None
