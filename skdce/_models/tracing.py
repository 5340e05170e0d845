"""Convert a user's JAX function to a pytree, so that other weights or a new closure compile nothing."""

import sys
from collections.abc import Callable, Hashable
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal, Primitive, jaxpr_as_fun, jaxprs_in_params
from jax.tree_util import Partial

from .._support.settings import callers_settings
from .._transport.arrays import Array
from .._transport.kernels import multiply_weights
from .snapshot import preserve_state


@dataclass(frozen=True)
class _Program:
    """A traced computation without its weights. Equal programs lower to the same value and gradient."""

    text: str
    run: Callable[[list[Array], Array], Array] = field(compare=False)

    def __call__(self, weights: list[Array], rows: Array) -> Array:
        return self.run(weights, rows)


@dataclass(frozen=True)
class _Trace:
    """An entry of the lowering cache. Traces with equal keys have the same value and gradient."""

    key: Hashable
    owner: Any = field(compare=False)  # a strong reference, because `key` may contain `id(owner)`
    lower: Callable[[], _Program] = field(compare=False)


class _WeightProduct(Primitive):
    """Takes the place of `dot_general` in a jaxpr that is only evaluated."""

    def bind(self, inputs: Array, weights: Array, **params: Any) -> Array:
        return multiply_weights(inputs, weights)


_WEIGHT_PRODUCT = _WeightProduct("weight_product")


def trace(
    function: Callable[[Any], Any], shape: tuple[int, int], *, as_called: bool = True, owner: Any = None
) -> Partial:
    """Return `function` for float64 rows of `shape`. If JAX cannot differentiate it, the error propagates.

    With `as_called`, it is traced under the caller's JAX settings: in float32 unless they enable 64 bits.
    `owner` is the user's object, if `function` only wraps it. Whether or not tracing succeeds, every
    mutation of the objects that `function` references is undone.
    """
    owner = function if owner is None else owner
    with preserve_state(function) as reachable_objects:

        def call_function(rows: Array) -> Array:
            _adopt_flax_objects(reachable_objects)
            return function(rows)

        # With jit disabled, the weights of inner jitted functions become constants of the outer jaxpr.
        with callers_settings() if as_called else nullcontext(), jax.disable_jit():
            dtype = jax.dtypes.canonicalize_dtype(np.float64)
            with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):  # not TF32
                closed = jax.make_jaxpr(call_function)(jax.ShapeDtypeStruct(shape, dtype))
        jaxpr = closed.jaxpr
        weights = [weight if _is_key(weight) else np.asarray(weight) for weight in closed.consts]

        def run(weights: list[Array], rows: Array) -> Array:
            equations = [_replace_product(equation, shape[0]) for equation in jaxpr.eqns]
            return jaxpr_as_fun(ClosedJaxpr(jaxpr.replace(eqns=equations), weights))(rows.astype(dtype))[
                0
            ].astype(np.float64)

        def lower() -> _Program:
            with_gradient = jax.value_and_grad(lambda weights, rows: run(weights, rows).sum(), argnums=1)
            lowered = jax.jit(with_gradient).lower(weights, jax.ShapeDtypeStruct(shape, np.float64))
            return _Program(lowered.as_text(), run)

        # Lowering runs the user's custom derivative rules, which may also mutate the model.
        return Partial(_lower_trace(_Trace(_build_cache_key(jaxpr, owner), owner, lower)), weights)


def _replace_product(equation: JaxprEqn, row_count: int) -> JaxprEqn:
    """Route a plain product of (row_count, k) inputs and a matrix through `multiply_weights`."""
    if equation.primitive is not jax.lax.dot_general_p:
        return equation
    avals: list[Any] = [atom.aval for atom in (*equation.invars, *equation.outvars)]
    is_plain = equation.params["dimension_numbers"] == (((1,), (0,)), ((), ()))
    is_plain &= all(aval.ndim == 2 and aval.dtype == avals[0].dtype for aval in avals)
    return (
        equation.replace(primitive=_WEIGHT_PRODUCT)
        if is_plain and avals[0].shape[0] == row_count
        else equation
    )


def _adopt_flax_objects(objects: list[Any]) -> None:
    """Mark the Flax NNX modules and variables among `objects` as created in the current JAX trace.

    An NNX transform such as `nnx.jit` writes state back by clearing a module and assigning each attribute
    again. Flax rejects that assignment if the module belongs to another trace, which leaves it empty.
    """
    state_type = getattr(sys.modules.get("flax.nnx.tracers"), "TraceState", None)
    for value in objects if state_type else ():
        if type(value) is state_type:
            value.__init__()


def _build_cache_key(jaxpr: Jaxpr, owner: Any) -> Hashable:
    """Return a key that is equal only for traces with the same value and gradient.

    A custom derivative rule cannot be compared, so the key of a jaxpr with nested jaxprs includes `owner`.
    """
    if any(True for equation in jaxpr.eqns for _ in jaxprs_in_params(equation.params)):
        return id(owner), str(jaxpr)
    variable_indices: dict[Any, int] = {}

    def encode_atoms(*atoms: Any) -> Hashable:
        return tuple(
            (atom.aval, np.asarray(atom.val).tobytes())
            if isinstance(atom, Literal)
            else (atom.aval, variable_indices.setdefault(atom, len(variable_indices)))
            for atom in atoms
        )

    signature = encode_atoms(*jaxpr.constvars), encode_atoms(*jaxpr.invars), encode_atoms(*jaxpr.outvars)
    return signature, *(
        (equation.primitive, encode_atoms(*equation.invars, *equation.outvars), *equation.params.items())
        for equation in jaxpr.eqns
    )


@lru_cache(maxsize=2)
def _lower_trace(traced: _Trace) -> _Program:
    return traced.lower()


def _is_key(weight: Array) -> bool:
    """Return whether `weight` is a PRNG key array, which cannot be converted to NumPy."""
    return isinstance(weight, jax.Array) and jax.dtypes.issubdtype(weight.dtype, jax.dtypes.prng_key)
