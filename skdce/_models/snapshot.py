"""Record the Python objects that a callable can reach, and restore those that a call mutates.

A snapshot is shallow for each object: it holds references and copies no array. It covers attributes, slots,
lists, dicts, sets, deques, closure cells, and the globals and class attributes of the user's code.
"""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from operator import is_
from threading import RLock
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

# Instances from these packages hold data or process-wide resources. Only callable ones are traversed.
_OPAQUE_PACKAGES = sys.stdlib_module_names - {"argparse", "collections", "types"} | {
    "jax", "jaxlib", "narwhals", "numpy", "pandas", "polars", "pyarrow", "scipy",
}  # fmt: skip
# The globals and class attributes of these packages are no part of a model, and are not traversed.
_LIBRARY_PACKAGES = _OPAQUE_PACKAGES | sys.stdlib_module_names | {
    "catboost", "equinox", "flax", "joblib", "lightgbm", "numba", "optax", "skdce", "sklearn", "statsmodels",
    "torch", "xgboost",
}  # fmt: skip
_LEAF_TYPES = frozenset({type(None), bool, int, float, complex, str, bytes, np.ndarray, np.float64, np.int64})
_CACHED_FUNCTION_TYPE = type(lru_cache(len))
_UNSET = object()

# A snapshot taken during another thread's trace would record that trace's mutations, and later restore them.
_LOCK = RLock()


@contextmanager
def preserve_state(root: Any) -> Iterator[list[Any]]:
    """Yield the objects reachable from `root`. On exit, restore each of them to its state on entry."""
    with _LOCK:
        snapshot = _Snapshot(root)
        try:
            yield list(snapshot.objects.values())
        finally:
            for restore in snapshot.restore_callbacks:
                restore()


class _Snapshot:
    def __init__(self, root: Any) -> None:
        self.objects: dict[int, Any] = {}
        self.restore_callbacks: list[Callable[[], None]] = []
        self._pending = [root]
        self._attribute_names: set[str] = set()  # of all traversed user code
        self._modules: list[ModuleType] = []
        self._recorded_globals: set[tuple[int, str]] = set()
        while self._pending:
            while self._pending:
                value = self._pending.pop()
                if type(value) not in _LEAF_TYPES and id(value) not in self.objects:
                    self.objects[id(value)] = value
                    self._record_object(value)
            # A module's attributes are followed only if traversed code names them.
            for module in self._modules:
                self._record_globals(vars(module), self._attribute_names)

    def _record_object(self, value: Any) -> None:
        value_type = type(value)  # `isinstance` would run a proxy's `__class__` property
        if issubclass(value_type, ModuleType):
            if _get_package(vars(value).get("__name__")) not in _LIBRARY_PACKAGES:
                self._modules.append(value)
        elif issubclass(value_type, type):
            self._record_class(value)
        elif value_type is CellType:
            self._record_descriptor(value, vars(CellType)["cell_contents"])
        elif value_type is MethodType:
            self._pending += value.__self__, value.__func__
        elif value_type is FunctionType:
            self._record_function(value)
        elif value_type is property:
            self._pending.append(value.fget)
        elif value_type in (classmethod, staticmethod):
            self._pending.append(value.__func__)
        else:
            self._record_container(value)
            if callable(value) or _get_package(value_type.__module__) not in _OPAQUE_PACKAGES:
                self._record_instance(value)

    def _record_container(self, value: Any) -> None:
        value_type, items = type(value), []
        if issubclass(value_type, dict):
            entries = dict(dict.items(value))
            items = list(entries.values())
            self.restore_callbacks.append(partial(_restore_dict, value, entries))
        elif issubclass(value_type, list | set | deque):
            items = list(value)
            self.restore_callbacks.append(partial(_restore_collection, value, items))
        elif issubclass(value_type, tuple | frozenset):
            items = list(value)
        if not _LEAF_TYPES.issuperset(map(type, items)):
            self._pending += items

    def _record_instance(self, value: Any) -> None:
        value_type: type = type(value)
        self._pending.append(value_type)
        with suppress(AttributeError):
            self._pending.append(object.__getattribute__(value, "__dict__"))
        for descriptor in _find_slots(value_type):
            self._record_descriptor(value, descriptor)
        if value_type is _CACHED_FUNCTION_TYPE:
            self.restore_callbacks.append(partial(_clear_stale_cache, value, value.cache_info().misses))

    def _record_descriptor(self, owner: Any, descriptor: Any) -> None:
        saved = _read_descriptor(owner, descriptor)
        self._pending.append(saved)
        self.restore_callbacks.append(partial(_restore_descriptor, owner, descriptor, saved))

    def _record_function(self, function: FunctionType) -> None:
        self._pending += function.__closure__, function.__defaults__, function.__kwdefaults__, vars(function)
        if _get_package(function.__globals__.get("__name__")) not in _LIBRARY_PACKAGES:
            names = _find_names(function.__code__)
            self._attribute_names |= names
            self._record_globals(function.__globals__, names)

    def _record_globals(self, namespace: dict[str, Any], names: Iterable[str]) -> None:
        for name in names:
            if (id(namespace), name) not in self._recorded_globals:
                self._recorded_globals.add((id(namespace), name))
                self._pending.append(saved := namespace.get(name, _UNSET))
                self.restore_callbacks.append(partial(_restore_global, namespace, name, saved))

    def _record_class(self, class_: type) -> None:
        if _get_package(class_.__module__) not in _LIBRARY_PACKAGES:
            attributes = dict(vars(class_))
            self._pending += *attributes.values(), *class_.__bases__
            self.restore_callbacks.append(partial(_restore_class, class_, attributes))


def _get_package(module_name: Any) -> str:
    return str(module_name).partition(".")[0]


@lru_cache(maxsize=1024)
def _find_names(code: CodeType) -> frozenset[str]:
    """Return the global and attribute names in `code` and in its nested functions."""
    nested_names = (_find_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*nested_names)


@lru_cache(maxsize=256)
def _find_slots(class_: type) -> list[MemberDescriptorType]:
    """Return the descriptors of `__slots__` and of built-in members such as `partial.args`."""
    attributes = (attribute for base in class_.__mro__ for attribute in vars(base).values())
    return [
        attribute
        for attribute in attributes
        if type(attribute) is MemberDescriptorType and attribute.__name__ != "__weakref__"
    ]


def _read_descriptor(owner: Any, descriptor: Any) -> Any:
    try:
        return descriptor.__get__(owner)
    except (AttributeError, ValueError):  # an empty slot or cell
        return _UNSET


def _restore_descriptor(owner: Any, descriptor: Any, saved: Any) -> None:
    if _read_descriptor(owner, descriptor) is saved:
        return
    with suppress(AttributeError):  # a read-only member that creates a new object on each access
        if saved is _UNSET:
            descriptor.__delete__(owner)
        else:
            descriptor.__set__(owner, saved)


def _are_identical(current: Any, saved: Any) -> bool:
    return len(current) == len(saved) and all(map(is_, current, saved))


def _restore_dict(mapping: dict[Any, Any], saved: dict[Any, Any]) -> None:
    if not (
        _are_identical(dict.keys(mapping), saved) and _are_identical(dict.values(mapping), saved.values())
    ):
        mapping.clear()
        mapping.update(saved)


def _restore_collection(collection: list[Any] | set[Any] | deque[Any], saved: list[Any]) -> None:
    if not _are_identical(list(collection), saved):
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(saved)


def _restore_global(namespace: dict[str, Any], name: str, saved: Any) -> None:
    if saved is _UNSET:
        if not isinstance(namespace.get(name), ModuleType):  # an import binds a submodule only once
            namespace.pop(name, None)
    else:
        namespace[name] = saved


def _restore_class(class_: type, saved: dict[str, Any]) -> None:
    for name in vars(class_).keys() - saved.keys():
        type.__delattr__(class_, name)
    for name, value in saved.items():
        if vars(class_).get(name, _UNSET) is not value:
            type.__setattr__(class_, name, value)


def _clear_stale_cache(function: Any, saved_miss_count: int) -> None:
    """Clear a `functools.lru_cache` that gained an entry, since it cannot evict a single one."""
    if function.cache_info().misses != saved_miss_count:
        function.cache_clear()
