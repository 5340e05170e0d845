"""Ignore warnings in one thread. `warnings.catch_warnings` swaps the filters of all threads."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

_is_quiet = ContextVar("quiet", default=False)


class _MatchesIfQuiet(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_quiet.get()


class _Noise(Warning, metaclass=_MatchesIfQuiet):
    """A filter for this category matches every warning of a quiet thread, and none of any other."""


@contextmanager
def quiet(message: str = "") -> Iterator[None]:
    """Ignore this thread's warnings whose start matches the regular expression."""
    filters: list = warnings.filters  # type: ignore[assignment]
    rule, token = ("ignore", re.compile(message), _Noise, None, 0), _is_quiet.set(True)
    filters.insert(0, rule)
    try:
        yield
    finally:
        _is_quiet.reset(token)
        with suppress(ValueError):  # someone reset the filters meanwhile
            filters.remove(rule)
