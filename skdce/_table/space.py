"""Which values a cell may take, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .._transport.arrays import Array, only_where
from .domains import Domain
from .grids import Grid
from .listing import Listing
from .prices import UNLISTED, Changes
from .ranges import Range

_LARGEST = 1e150  # stands for no bound, and can be squared
_SAME = 1e-3  # of a grain: nearer values differ only by how a float was stored


@dataclass(frozen=True, eq=False)
class Space:
    """Arrays are (d, 1). A rule that no variable needs is None or empty, and costs nothing."""

    centre: Array  # stands in for a missing cell
    low: Array
    high: Array
    fall: Array  # a cell may fall by this share of its size,
    fall_slack: Array  # plus this amount: 0 or infinity
    rise: Array
    rise_slack: Array
    grain: Array  # the usual least change; 0 where values are continuous
    cells: Array  # how many of the user's cells a change rewrites,
    counted: Array  # and with those that follow it
    discrete: Array  # marks the variables that may not take every value within their range
    grid: Grid | None
    listing: Listing | None
    gap: Array | None  # no value lies between 0 and this
    codes: tuple[Array, ...]  # special codes that lie within the range, or NaN
    single: Array | None  # held as float32
    half: Array | None  # held as float16
    max_changes: Array | None
    changes: Changes | None  # a level may change only in these ways

    def of(self, which: Array) -> "Space":
        """The same for some of the variables."""

        def part(field: Any) -> Any:
            if isinstance(field, tuple):
                return getattr(field, "_make", tuple)(map(part, field))
            return field.take(which, axis=0) if field is not None and field.ndim == 2 else field

        return Space(*(part(getattr(self, name)) for name in self.__dataclass_fields__))

    @cached_property
    def discrete_part(self) -> tuple[np.ndarray, "Space"]:
        """The `discrete` variables, and their space."""
        which = np.flatnonzero(self.discrete)
        return which, self if len(which) == len(self.discrete) else self.of(which)

    def step(self, variable: int) -> float:
        return 0.0 if self.grid is None else float(self.grid.step[variable, 0])

    def precision(self, variable: int) -> float:
        """The relative error with which its column holds a number."""
        held = ((self.half, np.float16), (self.single, np.float32))
        return float(
            np.finfo(next((t for mask, t in held if mask is not None and mask[variable, 0]), float)).eps
        )


class Box(NamedTuple):
    """For each (d, n) cell, its factual value and the range that it may move to."""

    origin: Array
    low: Array
    high: Array
    missing: Array  # or a special code
    given: Array  # what the model is shown for such a cell

    def as_given(self, values: Array) -> Array:
        return np.where(self.missing, self.given, values) if self.missing.any() else values


def build_space(
    ranges: Range,
    domains: Sequence[Domain],
    types: Sequence[np.dtype],
    cells: np.ndarray,
    counted: np.ndarray,
    max_changes: int | None,
    changes: Changes | None,
) -> Space:
    """The fitted ranges and domains, narrowed to what columns of these `types` can hold."""
    least, most = np.array([capacity(dtype) for dtype in types]).T[:, :, None]
    low, high = np.maximum(ranges.low, least), np.minimum(ranges.high, most)
    single, half = (np.array([[dtype == narrow] for dtype in types]) for narrow in (np.float32, np.float16))
    grid = Grid(*np.array([domain.grid for domain in domains], dtype=float).T[:, :, None])
    lists = [_with_gaps(domain, dtype) for domain, dtype in zip(domains, types)]
    usual = [
        [np.median(np.diff(values)) if values is not None and len(values) > 1 else 0.0] for values in lists
    ]
    ends = np.nan_to_num(np.hstack([low, high]), posinf=_LARGEST, neginf=-_LARGEST).tolist()
    for j, domain in enumerate(domains):
        if domain.values is not None:
            values = domain.values if len(domain.values) else [_LARGEST, -_LARGEST]
            ends[j] = max(ends[j][0], values[0]), min(ends[j][1], values[-1])
    low, high = np.array(ends).T[:, :, None]
    gap = np.array([[domain.gap * (domain.gap > domain.grid.step)] for domain in domains])
    inner = [
        [code for code in domain.codes if first <= code <= last]
        for domain, (first, last) in zip(domains, ends)
    ]
    return Space(
        centre=ranges.centre,
        low=low,
        high=high,
        fall=np.nan_to_num(ranges.fall, posinf=0.0),
        fall_slack=np.where(np.isinf(ranges.fall), np.inf, 0.0),
        rise=np.nan_to_num(ranges.rise, posinf=0.0),
        rise_slack=np.where(np.isinf(ranges.rise), np.inf, 0.0),
        grain=np.maximum(grid.step, usual),
        cells=cells,
        counted=counted,
        discrete=(grid.spacing + gap > 0)
        | single
        | half
        | [[values is not None or bool(codes)] for values, codes in zip(lists, inner)],
        grid=grid if grid.spacing.any() else None,
        listing=Listing.of(lists) if any(values is not None for values in lists) else None,
        gap=gap if gap.any() else None,
        codes=tuple(
            np.array([codes[k : k + 1] or [np.nan] for codes in inner]) for k in range(max(map(len, inner)))
        ),
        single=single if single.any() else None,
        half=half if half.any() else None,
        max_changes=None if max_changes is None else np.float64(max_changes),
        changes=changes,
    )


def capacity(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0.0, 1.0
    if dtype.kind == "f":
        most = float(np.finfo(dtype).max) if dtype.itemsize < 8 else np.inf
        return -most, most
    return float(np.iinfo(dtype).min), float(np.floor(np.nextafter(np.iinfo(dtype).max + 1.0, 0)))


def _with_gaps(domain: Domain, dtype: np.dtype) -> np.ndarray | None:
    """The domain's list of values, unless its grid and range say as much."""
    if domain.values is None or not len(domain.values):
        return None
    grid, held = domain.grid, dtype if dtype.kind == "f" else float
    values = np.unique(domain.values.astype(held)).astype(float)
    if grid.spacing and round((values[-1] - values[0]) / grid.step) == len(values) - 1:
        return None if (grid.nearest(values).astype(held) == values).all() else values
    return values


def box_for(space: Space, matrix: np.ndarray, given: np.ndarray | None) -> Box:
    """`given` is the matrix with its special codes in place of NaN."""
    missing = np.isnan(matrix)
    origin = np.where(missing, space.centre, matrix)
    size = abs(origin)
    low = np.maximum(np.minimum(space.low, origin), origin - (space.fall * size + space.fall_slack))
    high = np.minimum(np.maximum(space.high, origin), origin + (space.rise * size + space.rise_slack))
    low, high = next_allowed(space, low, 1), next_allowed(space, high, -1)
    stuck = missing | ~(low <= high)
    return Box(origin, np.where(stuck, origin, low), np.where(stuck, origin, high), missing, given)


def next_allowed(space: Space, values: np.ndarray, side: int) -> np.ndarray:
    """The first allowed (d, n) values at or above these, or for a side of -1 below; NaN for none."""
    if space.gap is not None:
        values = np.where((values > 0) & (values < space.gap), _stored(space, space.gap) * (side > 0), values)
    found = _stored(space, values if space.grid is None else space.grid.nearest(values))
    if space.grid is not None:
        further = _stored(space, space.grid.nearest(found + side * space.grid.step))
        found = np.where(side * (found - values) < 0, further, found)
    for narrow, dtype in ((space.single, np.float32), (space.half, np.float16)):
        if narrow is not None:
            short = narrow & (side * (found - values) < 0)
            found[short] = np.nextafter(found[short].astype(dtype), side * np.finfo(dtype).max)
    if (listing := space.listing) is None:
        return found

    def next_listed(cells: np.ndarray, *fields: np.ndarray) -> np.ndarray:
        at = listing.place(cells, *fields)
        return listing.values[at + side * (side * (listing.values[at] - cells) < 0)]

    return only_where(
        np.broadcast_to(listing.listed, values.shape), next_listed, (values, *listing.fields), found
    )


def snap(space: Space, box: Box, values: np.ndarray) -> np.ndarray:
    """The nearest valid (d, n) values."""
    inside = np.maximum(values, box.low)
    inside = np.minimum(inside, box.high, out=inside)
    which, part = space.discrete_part
    if len(which) == len(inside):
        return _on_lattice(space, box.origin, values, inside)
    if len(which):
        inside[which] = _on_lattice(
            part, *(np.broadcast_to(cells, inside.shape)[which] for cells in (box.origin, values, inside))
        )
    return inside


def _on_lattice(space: Space, origin: np.ndarray, values: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """The valid values nearest to `values`, which are `inside` once they are clipped to their ranges."""
    keep = inside == origin
    if space.gap is not None:
        inside = np.where((inside > 0) & (inside < space.gap), space.gap * (2 * inside > space.gap), inside)
    valid = _stored(space, inside if space.grid is None else space.grid.nearest(inside))
    if (listing := space.listing) is not None:
        valid = only_where(
            listing.listed & ~keep,
            lambda *fields: listing.values.take(listing.place(*fields), mode="clip"),
            (inside, *listing.fields),
            valid,
        )
    if any(rule is not None for rule in (space.grid, listing, space.gap)):  # the factual value may break it
        keep |= abs(valid - origin) <= _SAME * space.grain
        keep |= abs(values - origin) < abs(values - valid)
    for code in space.codes:
        keep |= valid == code
    if space.changes is not None:
        keep |= space.changes.fees(valid, origin) == UNLISTED
    return np.where(keep, origin, valid)


def _stored(space: Space, values: Array) -> Array:
    """The values as their columns' dtypes hold them."""
    for narrow, dtype in ((space.single, np.float32), (space.half, np.float16)):
        if narrow is not None:
            most = float(np.finfo(dtype).max)
            values = np.where(narrow, np.clip(values, -most, most).astype(dtype), values)
    return values


def within_changes(space: Space, box: Box, values: Array, priority: Array) -> Array:
    """Undo the changes of least priority in each row that has more than `max_changes`."""
    if space.max_changes is None:
        return values
    changed = values != box.origin
    order = np.argsort(np.where(changed, -priority, np.inf), axis=-2, stable=True)
    used = np.cumsum(np.take_along_axis(changed * space.counted, order, axis=-2), axis=-2)
    allowed = np.take_along_axis(used, np.argsort(order, axis=-2), axis=-2) <= space.max_changes
    return np.where(allowed, values, box.origin)
