"""Find blocks of one-hot columns, each of which moves as one variable."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from .chance import least_evidence, log_chance_of_subset
from .frames import Frame
from .variables import Variable, read_numbers

# What encoders put between a column's name and its level: colour_blue, colour[T.blue], colour=blue.
_SEPARATOR = re.compile(r"[\W_]")

Switch = tuple[float, float]  # what a column holds when it is off, and on


def declared_block(frame: Frame, positions: Sequence[int]) -> Variable:
    columns = [read_numbers(frame, position) for position in positions]
    switches = [_switch(column) for column in columns]
    lit = np.array([column == switch[1] for column, switch in zip(columns, switches) if switch])
    if len(lit) < len(columns) or (lit.sum(axis=0) > 1).any():
        names = [frame.names[position] for position in positions]
        raise ValueError(
            f"Columns {names} are declared one-hot, but one has more than two values, or a row has two on."
        )
    lit = lit[:, ~np.isnan(columns).any(axis=0)]
    levels: list[int | None] = [position for position, column in zip(positions, lit) if column.any()]
    if not lit.any(axis=0).all() or not levels:
        levels.append(None)
    name = _stem([str(frame.names[position]) for position in positions])
    return Variable(name, tuple(positions), "onehot", tuple(levels), switches=tuple(filter(None, switches)))


def find_blocks(
    frame: Frame, numbers: Mapping[int, np.ndarray], ranked: Collection[int]
) -> Iterator[Variable]:
    """Blocks among these numeric columns, of which no row has two on.

    A block shares a prefix, or has exactly one on in each row, or stands side by side and is too
    exclusive for chance. A scaled dummy is 0 or less when off, and is not `ranked` by a constraint.
    """
    switches = {
        position: switch
        for position, values in numbers.items()
        if (switch := _switch(values))
        and (switch == (0, 1) or (switch[0] <= 0 < switch[1] and position not in ranked))
    }
    positions = list(switches)
    if len(positions) < 2:
        return
    flags = np.array([numbers[position] == on for position, (_, on) in switches.items()], dtype=np.float32)
    known = np.array([np.count_nonzero(~np.isnan(numbers[position])) for position in positions])
    apart, lit = flags @ flags.T == 0, np.count_nonzero(flags, axis=1)
    free = np.ones(len(positions), dtype=bool)

    def take(members: list[int]) -> Variable:
        free[members] = False
        return declared_block(frame, [positions[member] for member in members])

    for members in _by_prefix([frame.names[position] for position in positions]):
        exclusive = (apart[np.ix_(members, members)] | np.eye(len(members), dtype=bool)).all()
        if exclusive and free[members].all() and lit[members].any():
            yield take(members)
    for first in np.flatnonzero(lit):
        members, open_ = [int(first)], apart[first] & free & (lit > 0) & free[first]
        open_[:first] = False
        while open_.any():
            members.append(int(open_.argmax()))
            open_ &= apart[members[-1]]
        if len(members) > 1 and lit[members].sum() == known[first]:
            yield take(members)
            continue
        run = [member for at, member in enumerate(members) if positions[member] == positions[first] + at]
        room = known[first] - np.cumsum(lit[run])[:-1]  # the rows in which those before are all off
        if -log_chance_of_subset(lit[run[1:]], room, known[first]).sum() > least_evidence(len(positions)):
            yield take(run)


def _switch(values: np.ndarray) -> Switch | None:
    """None for a column with more than two values. A standardised dummy is on at its higher one."""
    for part in (values[:64], values):
        off, on = float(np.fmin.reduce(part)), float(np.fmax.reduce(part))
        if ((off < part) & (part < on)).any():
            return None
    if off < on:
        return off, on
    return (0.0, 1.0) if math.isnan(on) or on in (0, 1) else (on, on + 1)


def _by_prefix(names: Sequence[object]) -> list[list[int]]:
    """Groups of names that agree up to a separator, largest first."""
    groups = defaultdict(list)
    for index, name in enumerate(map(str, names)):
        for separator in _SEPARATOR.finditer(name, 1):
            groups[name[: separator.end()]].append(index)
    return sorted((group for group in groups.values() if len(group) > 1), key=len, reverse=True)


def _stem(names: list[str]) -> str:
    """What the names share before a separator, or else all of them."""
    shared = "".join(same[0] for same in takewhile(lambda letters: len(set(letters)) == 1, zip(*names)))
    stem = re.match(r"(.+?)(\[T\.[^\W_]*|[\W_][^\W_]*)$", shared)
    return stem[1] if stem else " / ".join(names)


def level_name(block: str, column: str) -> str:
    """The level that a block's column stands for: blue for colour_blue, and for colour[T.blue]."""
    found = re.fullmatch(re.escape(block) + r"(?:\[(?:T\.)?(.+)\]|[\W_](.+))", column)
    return found[1] or found[2] if found else column
