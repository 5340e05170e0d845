"""JAX's settings: skdce's own for its code, and the caller's for theirs. Nothing global changes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import jax

Settings = dict[str, Any]  # by the name of JAX's context manager

# NaN marks a missing cell or an unwanted answer here, and arrays of several ranks and types meet.
_OWN: Settings = {
    "enable_x64": True,
    "default_matmul_precision": "highest",
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "debug_nans": False,
    "debug_infs": False,
    "transfer_guard_host_to_device": "allow",
    "transfer_guard_device_to_host": "allow",
}
_SHARED = ("default_device", "default_prng_impl", "threefry_partitionable")

_outside: ContextVar[Settings | None] = ContextVar("outside", default=None)


def callers() -> Settings:
    """The settings of whoever called skdce in this thread. Other threads do not see them."""
    return _outside.get() or {name: getattr(jax, name).value for name in (*_OWN, *_SHARED)}


@contextmanager
def own_settings(inherited: Settings | None = None) -> Iterator[None]:
    """For skdce's code, which computes in float64. A worker thread is given its caller's settings."""
    outside = inherited or callers()
    with _applied(outside | _OWN, outside):
        yield


@contextmanager
def callers_settings() -> Iterator[None]:
    """For the user's functions. With 64 bits, a JAX model may draw other numbers from the same key."""
    with _applied(callers(), None):
        yield


def get_host_device() -> Any:
    """Return the CPU device, or None for the default one if `jax_platforms` leaves the CPU out."""
    platforms = jax.config.values["jax_platforms"]
    return jax.local_devices(backend="cpu")[0] if not platforms or "cpu" in platforms else None


def on_accelerator() -> bool:
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) != "cpu"


@contextmanager
def _applied(settings: Settings, outside: Settings | None) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(_outside.reset, _outside.set(outside))
        for name, value in settings.items():
            if getattr(jax, name).value != value:
                stack.enter_context(getattr(jax, name)(value))
        yield
