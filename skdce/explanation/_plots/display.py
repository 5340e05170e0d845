"""What the plots share: axes, colours, and labels that stay plain text."""

import importlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Self

import numpy as np

from ..._table.words import Wording

INSTALL = 'Plots need matplotlib. Install it with: pip install "skdce[plot]"'
BEFORE, AFTER, INK = "#0072b2", "#d55e00", "#222222"  # told apart with any kind of colour vision

_LONGEST_LABEL = 30


def has_matplotlib() -> bool:
    try:
        importlib.import_module("matplotlib")
    except ImportError:
        return False
    return True


class Display:
    """The base of all plots.

    Attributes
    ----------
    figure_ : matplotlib Figure
    ax_ : matplotlib Axes
        The axes drawn on; the first panel if there are several.
    axes_ : list of Axes
        All the panels.
    """

    def plot(self, ax: Any = None) -> Self:
        """Draw on `ax`, or on a new figure. A plot with several panels divides `ax` among them."""
        if not has_matplotlib():
            raise ImportError(INSTALL)
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.figure(figsize=self._size(), layout="constrained").add_subplot()
        self.figure_, self.axes_ = ax.figure, _panels(ax, *self._grid())
        self.ax_ = self.axes_[0]
        for panel in self.axes_:
            panel.spines[["top", "right"]].set_visible(False)
        self._draw(*self.axes_)
        return self

    def _size(self) -> tuple[float, float]:
        return 5.4, 4.2

    def _grid(self) -> tuple[int, int]:
        """The number of panels, and how many stand in a row."""
        return 1, 1

    _draw: Any  # takes an Axes for each panel


def _panels(ax: Any, count: int, across: int) -> list[Any]:
    if count == 1:
        return [ax]
    figure, place = ax.figure, ax.get_subplotspec()
    if place is None:
        raise ValueError("This plot has several panels, so `ax` must be a subplot.")
    grid = place.subgridspec(-(-count // across), across, hspace=0.1)
    ax.remove()
    return [figure.add_subplot(grid[k // across, k % across]) for k in range(count)]


def short(label: str, most: int = _LONGEST_LABEL) -> str:
    """Long names often differ only at their ends, so the middle goes."""
    return label if len(label) <= most else f"{label[: most // 2]}…{label[1 - most // 2 :]}"


def plain(*labels: str) -> dict[str, Any]:
    """Text properties under which `$x$` stays as it is, and other scripts find an installed font."""
    from matplotlib import rcParams

    unusual = frozenset(c for label in labels for c in label if ord(c) > 0x24F)
    families = tuple(rcParams["font.family"])
    return {"parse_math": False, "usetex": False, "fontfamily": [*families, *_fallbacks(families, unusual)]}


@lru_cache(maxsize=256)
def _fallbacks(families: tuple[str, ...], characters: frozenset[str]) -> tuple[str, ...]:
    from matplotlib import font_manager

    def lacking(path: Any, wanted: frozenset[str]) -> frozenset[str]:
        font = font_manager.get_font(path)
        return frozenset(c for c in wanted if not font.get_char_index(ord(c)))

    left = lacking(font_manager.findfont(font_manager.FontProperties(family=list(families))), characters)
    regular = (f for f in font_manager.fontManager.ttflist if f.style == "normal" and f.weight == 400)
    found = []
    for font in sorted(regular, key=lambda f: ("Sans" not in f.name, "Mono" in f.name, f.name)):
        if left and "Last Resort" not in font.name and (rest := lacking(font.fname, left)) != left:
            found.append(font.name)
            left = rest
    return tuple(found)


def name_axis(axis: Any, label: str) -> None:
    axis.set_label_text(label, **plain(label))


def name_ticks(axis: Any, labels: Sequence[str], most: int = _LONGEST_LABEL) -> None:
    """A label at each of 0, 1, 2 and so on. Along the bottom, long ones slant."""
    labels = [short(label, most) for label in labels]
    slanted = axis.axis_name == "x" and len(labels) * max(map(len, labels), default=0) > 36
    style = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    axis.set_ticks(range(len(labels)), labels, **plain(*labels), **style)


def main_levels(
    wording: Wording, before: np.ndarray, after: np.ndarray, most: int
) -> tuple[np.ndarray, list[str]]:
    """(2, n) codes and their labels. Of too many levels, those that change least become one."""
    codes = wording.codes(np.array([before, after]))
    size = len(wording.labels) + 1
    counts = np.bincount(codes.ravel(), minlength=size)
    moves = np.bincount(codes[:, codes[0] != codes[1]].ravel(), minlength=size)
    shown = np.flatnonzero(counts)
    rest = []
    if len(shown) > most:
        rest = [f"({len(shown) - most + 1:,} others)"]
        shown = np.sort(np.lexsort((-counts, -moves))[: most - 1])
    place = np.full(size, len(shown))
    place[shown] = np.arange(len(shown))
    return place[codes], [*map(wording.label, shown), *rest]


def central_range(values: np.ndarray) -> tuple[float, float]:
    """The range of the values, less any far outliers that would flatten the rest."""
    known = values[~np.isnan(values)]
    if not len(known):
        return 0.0, 1.0
    least, low, high, most = np.quantile(known, [0, 0.02, 0.98, 1])
    if high > low:
        reach = (high - low) / 2
        inside = known[(known >= low - reach) & (known <= high + reach)]
        least, most = inside.min(), inside.max()
    margin = 0.0 if most > least else max(0.5, abs(most) / 100)
    return float(least - margin), float(most + margin)


def bin_edges(values: np.ndarray, bins: int) -> np.ndarray:
    """Edges over the central range. Whole numbers get bins that each hold equally many of them."""
    low, high = central_range(values)
    if high - low < 1e9 and (np.nan_to_num(values) % 1 == 0).all():
        width = np.ceil((high - low + 1) / bins)
        return np.floor(low) - 0.5 + width * np.arange(np.ceil((high - np.floor(low) + 1) / width) + 1)
    return np.linspace(low, high, bins + 1)


def as_percent(axis: Any) -> None:
    from matplotlib.ticker import FuncFormatter

    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:.3g}%"))
