"""Lists of allowed values, laid out so that the nearest is found with a few reads and no search loop."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._transport.arrays import Array, namespace
from .._transport.kernels import take_features

_BUCKETS = 1024  # of equal width, between a variable's first and last value


class Listing(NamedTuple):
    """The values of all listed variables, end to end. The first four arrays are (d, 1)."""

    listed: Array
    least: Array
    stretch: Array  # buckets for each unit
    first_bucket: Array
    starts: Array  # for each bucket, the first value that is nearest somewhere in it
    values: Array  # with NaN before and after each variable's
    edges: Array  # up to which each value is the nearest; NaN for a variable's last
    jumps: Array  # falling powers of two, enough to cross the fullest bucket

    @classmethod
    def of(cls, lists: Sequence[np.ndarray | None], dtype: Any = np.float64) -> "Listing":
        """From each variable's ascending values, or None, for cells of this `dtype`."""
        given = {j: own.astype(dtype) for j, own in enumerate(lists) if own is not None}
        listed, least, stretch, first_bucket = np.zeros((4, len(lists), 1), dtype)
        middles = [(own[1:] + own[:-1]) / 2 for own in given.values()]
        counts: list[np.ndarray] = []
        for (j, own), between in zip(given.items(), middles):
            listed[j], least[j], first_bucket[j] = 1, own[0], len(counts) * _BUCKETS
            stretch[j] = (_BUCKETS - 1) / (np.ptp(own) or 1.0)
            counts.append(np.bincount(((between - least[j]) * stretch[j]).astype(int), minlength=_BUCKETS))
        depth = int(np.max(counts)).bit_length()
        spacer = np.full(2**depth, np.nan)  # no jump gets over it into the next variable's values
        sizes = np.array([len(own) + len(spacer) for own in given.values()])
        starts = (np.cumsum(sizes) - sizes + 1)[:, None] + np.cumsum(counts, axis=1) - counts
        values = np.concatenate([[np.nan], *(np.append(own, spacer) for own in given.values())])
        edges = np.concatenate([[np.nan], *(np.append(between, [np.nan, *spacer]) for between in middles)])
        jumps = 2 ** np.arange(depth, dtype=np.int32)[::-1]
        tables = starts.ravel().astype(np.int32), values.astype(dtype), edges.astype(dtype)
        return cls(listed > 0, least, stretch, first_bucket, *tables, jumps)

    def get_values(self, feature_index: int) -> np.ndarray:
        values = self.values[self.starts[int(self.first_bucket[feature_index, 0])] :]
        return values[: np.isnan(values).argmax()]

    def align_values(self, payload: np.ndarray) -> np.ndarray:
        """Lay out `payload`, which has an entry for each listed value, as `values` is laid out."""
        aligned = np.zeros_like(self.values)
        aligned[~np.isnan(self.values)] = payload
        return aligned

    @property
    def fields(self) -> tuple[Array, Array, Array]:
        """What `place` needs to know of each cell's variable."""
        return self.least, self.stretch, self.first_bucket

    def place(self, cells: Array, least: Array, stretch: Array, first_bucket: Array) -> Array:
        """Where among `values` the nearest to each cell is."""
        xp = namespace(cells)
        bucket = xp.floor(xp.fmin(xp.fmax((cells - least) * stretch, 0), _BUCKETS - 1)) + first_bucket
        at = take_features(self.starts, bucket.astype(np.int32))
        for jump in self.jumps:
            at = at + jump * (take_features(self.edges, at + (jump - 1)) < cells)
        return at

    def round_values(self, cells: Array, direction: Array) -> Array:
        """Return the nearest listed values, or the next ones up or down where `direction` is 1 or -1.

        Every variable must be listed. A cell beyond the end of its list gets that end.
        """
        xp, indices = namespace(cells), self.place(cells, *self.fields)
        nearest = take_features(self.values, indices)
        offsets = (direction * (direction * (nearest - cells) < 0)).astype(np.int32)
        following = take_features(self.values, indices + offsets)
        return xp.where(xp.isnan(following), nearest, following)
