"""OneHotEncoder and OrdinalEncoder."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial

from .levels import Recoding, recode
from .stage import Column, NoTwinError, OneHot, Stage, indices, number_columns

# NaN is not equal to itself, so it needs a stand-in as a dictionary key.
_NAN = object()


class _Encoding(NamedTuple):
    """The number for each category of one column, and the number for any other value."""

    known: dict[Any, float]
    unknown: float


def one_hot_encoder(encoder: Any, columns: Sequence[Column]) -> Stage:
    """Recode each cell as the position of the output column that it switches on, or -1 for none."""
    encodings = []
    owners: list[int] = []
    for position, (categories, infrequent) in enumerate(_categories(encoder)):
        groups = _groups(categories, infrequent)
        drop = None if encoder.drop_idx_ is None else encoder.drop_idx_[position]
        dropped = None if drop is None else groups[categories[drop]]
        kept = sorted(set(groups.values()) - {dropped})
        outputs = {group: len(owners) + rank for rank, group in enumerate(kept)}
        known: dict[Hashable, float] = {category: outputs.get(g, -1) for category, g in groups.items()}
        pooled = infrequent and encoder.handle_unknown in ("infrequent_if_exist", "warn")
        encodings.append(_Encoding(known, known[next(iter(infrequent))] if pooled else -1))
        owners += [position] * len(kept)
    functions = (*_encode(encodings, columns), Partial(_switch_on, indices(owners)))
    return Stage(functions, number_columns(len(owners)))


def _switch_on(owners: Array, x: Array) -> OneHot:
    return OneHot(x, owners)


def ordinal_encoder(encoder: Any, columns: Sequence[Column]) -> Stage:
    """Recode each cell as the rank of its category."""
    unknown = encoder.unknown_value if encoder.handle_unknown == "use_encoded_value" else 0
    encodings = []
    for categories, infrequent in _categories(encoder):
        known: dict[Hashable, float] = {**_groups([c for c in categories if c is not _NAN], infrequent)}
        if _NAN in categories:
            known[_NAN] = encoder.encoded_missing_value
        encodings.append(_Encoding(known, unknown))
    return Stage(_encode(encodings, columns), number_columns(len(columns)))


def _categories(encoder: Any) -> Iterator[tuple[list[Hashable], set[Hashable]]]:
    """For each column, its categories in order and the infrequent ones among them."""
    infrequent = getattr(encoder, "infrequent_categories_", [None] * len(encoder.categories_))
    for categories, rare in zip(encoder.categories_, infrequent):
        yield _keys(categories), set() if rare is None else set(_keys(rare))


def _keys(categories: np.ndarray) -> list[Hashable]:
    return [category if category == category else _NAN for category in categories.tolist()]


def _groups(categories: list[Hashable], infrequent: set[Hashable]) -> dict[Hashable, int]:
    """Each frequent category's rank. The infrequent ones share the rank after the last."""
    frequent = [category for category in categories if category not in infrequent]
    ranks = {category: rank for rank, category in enumerate(frequent)}
    return ranks | dict.fromkeys(infrequent, len(frequent))


def _encode(encodings: list[_Encoding], columns: Sequence[Column]) -> tuple[Partial, ...]:
    """The functions that replace each cell by its category's number."""
    recodings, searched = [], {}
    for position, ((known, unknown), column) in enumerate(zip(encodings, columns)):
        if _NAN in known and None in known:
            raise NoTwinError("The encoder tells None from NaN, and the matrix does not.")
        missing = known.get(_NAN, known.get(None, unknown))
        if column.levels is None:
            searched[position] = sorted(float(c) for c in known if c is not _NAN and c is not None)
            recodings.append(Recoding(missing, unknown, [known[value] for value in searched[position]]))
        else:
            recodings.append(Recoding(missing, 0, [known.get(level, unknown) for level in column.levels]))
    return (*_search(searched, len(columns)), recode(recodings))


def _search(values: dict[int, list[float]], n_columns: int) -> tuple[Partial, ...]:
    """The functions that turn columns of numbers into codes, given each one's sorted ``values``."""
    if not values:
        return ()
    table = np.full((n_columns, 1 + max(map(len, values.values()))), np.inf)
    for position, row in values.items():
        table[position, : len(row)] = row
    return (Partial(_find_codes, table, np.isin(np.arange(n_columns), list(values))),)


def _find_codes(table: Array, searched: Array, x: Array) -> Array:
    """``table`` (n_columns, n_values) is sorted and padded with infinity; ``searched`` is (n_columns,)."""
    codes = jax.vmap(_find, in_axes=(0, 1), out_axes=1)(table, x)
    return jnp.where(searched & ~jnp.isnan(x), codes, x)


def _find(values: Array, cells: Array) -> Array:
    places = jnp.searchsorted(values, cells)
    return jnp.where(values[places] == cells, places, -1)
