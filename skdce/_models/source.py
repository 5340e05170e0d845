"""Find the JAX function, if any, that stands for a model on the matrix."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from jax.tree_util import Partial

from .._support.quiet import quiet
from .._support.settings import callers
from .._table.decoding import column_levels, decoder, is_numeric
from .._table.schema import Schema, Table
from .._transport.arrays import Array
from .adapters import TorchModule
from .compiled import BLOCK_SIZE, CompiledModel
from .introspection import INSPECTION_ERRORS
from .response import Response
from .tracing import trace
from .trees.ensemble import Ensemble
from .trees.reading import read_trees
from .twins import Column, build_twin

if TYPE_CHECKING:
    from .trees.forest import Forest


class Source:
    """Where slopes come from. Its JAX function is built once, and is not pickled.

    `kind` is "twin"; "slopes", for a twin that gives just those; "given", for the user's `surrogate`;
    "autograd"; "distill"; "trees", for a model that is read as this `forest` instead; or "differences".
    """

    def __init__(
        self, kind: str, surrogate: Callable[[Any], Any] | None = None, forest: "Forest | None" = None
    ) -> None:
        self.kind, self._surrogate, self.forest = kind, surrogate, forest
        self._functions: dict[str, CompiledModel | None] = {}
        self._twins: dict[tuple[str, int, type], Partial | None] = {}

    @classmethod
    def of(cls, surrogate: Any) -> "Source":
        """For a value of the `surrogate` parameter."""
        if callable(surrogate):
            return cls("given", surrogate)
        return cls({"auto": "twin", "distill": "distill", None: "differences"}[surrogate])

    @property
    def name(self) -> str:
        """As `gradient_source_`."""
        names = {"autograd": "torch", "distill": "distilled", "differences": "finite_difference"}
        return (names | {"trees": "trees"}).get(self.kind, "jax")

    def function(self, response: Response, schema: Schema) -> CompiledModel | None:
        """A trace holds only under the settings that it was made with."""
        if self.name != "jax":
            return None
        if (settings := repr(callers())) not in self._functions:
            built = surrogate_of(self._surrogate, schema) if self._surrogate else twin_of(response, schema)
            self._functions[settings] = None if built is None else CompiledModel(built)
        return self._functions[settings]

    def build_twin(self, response: Response, schema: Schema, block_size: int, dtype: type) -> Partial | None:
        """Return the twin for blocks of `block_size` rows in `dtype`, to be traced into a larger program."""
        if (key := (repr(callers()), block_size, dtype)) not in self._twins:
            self._twins[key] = twin_of(response, schema, block_size, dtype)
        return self._twins[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self._surrogate, self.forest)


def twin_of(
    response: Response, schema: Schema, block_size: int = BLOCK_SIZE, dtype: type = np.float64
) -> Partial | None:
    """The model as a JAX function from a (d, block) matrix to outputs, not yet checked against it."""
    if isinstance(response.model, TorchModule):
        return None
    if response.method is None:
        try:
            with quiet():  # what a NumPy callable says to a tracer is noise
                return surrogate_of(
                    lambda rows: response.pick(response.model(rows)),
                    schema,
                    response.in_jax,
                    response.model,
                    block_size,
                )
        except Exception:  # a callable written for NumPy or pandas may raise anything at a tracer
            return None
    columns = [
        Column(name, levels or None, levels is not None)
        for name, levels in zip(schema.names, column_levels(schema))
    ]
    twin = build_twin(
        response.model, columns, response.method, response.column, lead=response.reading == "lead"
    )
    sign = -1.0 if response.reading == "mirror" else 1.0
    function = twin and Partial(_on_matrix, twin, decoder(schema, level_values=False), np.float64(sign))
    return jax.tree.map(lambda leaf: leaf.astype(dtype) if leaf.dtype == np.float64 else leaf, function)


def forest_of(responses: Sequence[Response], table: Table) -> "Forest | None":
    """The trees on the table's variables, not yet checked. Those of several models give an output each."""
    try:
        ensemble, *others = read = [read_trees(response.model, response.method) for response in responses]
        if others:
            picked = [own.then(response.pick) for own, response in zip(read, responses)]
            ensemble = Ensemble.together(picked, np.column_stack)
        from .trees.forest import Forest  # loading numba takes a while

        return Forest.of(ensemble, table)
    except INSPECTION_ERRORS:
        return None


def surrogate_of(
    function: Callable[[Any], Any],
    schema: Schema,
    in_jax: bool = True,
    owner: Any = None,
    block_size: int = BLOCK_SIZE,
) -> Partial:
    """A user's function of (n, columns) rows as one of the matrix. One not `in_jax` computes in float64."""
    if not is_numeric(schema):
        raise TypeError("A JAX function takes numbers only, but X has columns of strings, dates or the like.")
    traced = trace(
        lambda rows: function(rows).reshape(len(rows)),
        (block_size, len(schema.names)),
        as_called=in_jax,
        owner=function if owner is None else owner,
    )
    return Partial(_on_matrix, traced, decoder(schema, level_values=True), 1.0)


def autograd_slopes(
    response: Response, table: Table, values: np.ndarray, rows: np.ndarray
) -> np.ndarray | None:
    """The (d, m) slopes of a PyTorch module at the table's `rows` holding `values`; None if it has none."""
    if not isinstance(response.model, TorchModule):
        return None
    slopes = response.model.slopes(table.for_model(values, rows), response.pick)
    return (
        None if slopes is None else slopes.T[[variable.positions[0] for variable in table.schema.variables]]
    )


def _on_matrix(function: Partial, decode: Partial, sign: Array, matrix: Array) -> Array:
    return sign * function(decode(matrix))
