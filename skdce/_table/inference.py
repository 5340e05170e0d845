"""Work out a table's schema from its rows, the user's constraints and what the model says of its inputs."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .constraints import Constraints
from .domains import domain_of, special_codes, stored_codes
from .frames import Frame
from .onehot import declared_block, find_blocks
from .pricing import fit_prices
from .ranges import Range, range_of
from .relations.equations import Equations
from .relations.finding import find_relations
from .relations.following import Relations
from .schema import Schema, Table
from .tally import Tally
from .variables import MAX_COLUMNS, MAX_LEVELS, Variable, check_levels, infer_variable, read_variables


class ModelInputs(NamedTuple):
    """How a model reads the table's columns, by position, as far as that can be seen."""

    encoded: Collection[int]  # as levels
    markers: Mapping[int, Any]  # the value that it takes for a missing cell


def fit_table(frame: Frame, constraints: Constraints, inputs: ModelInputs) -> Table:
    variables, given = _with_blocks(frame, _variables(frame, constraints, inputs.encoded), constraints)
    tallies = [Tally.of(cells) for cells in given]
    codes = special_codes(variables, tallies, constraints, inputs.markers)
    beside_blocks = any(variable.kind == "onehot" for variable in variables)
    domains, ranges = [], []
    for j, (variable, tally, own) in enumerate(zip(variables, tallies, codes)):
        if own:
            held = own if variable.levels else stored_codes(own, frame.number_type(variable.positions[0]))
            tally = tally.part(~np.isin(tally.values, held))
        domain, tallies[j] = domain_of(variable, tally, own, constraints)
        domains.append(domain)
        ranges.append(
            range_of(
                variable, domain, tallies[j] if constraints.robust else tally, constraints, beside_blocks
            )
        )
    stacked, prices = Range(*np.array(ranges, dtype=float).T[:, :, None]), None
    if constraints.prices is not None:
        prices, stacked = fit_prices(variables, stacked, constraints.prices, frame.names)
    none = Relations(Equations(len(variables), ()))
    schema = Schema(
        tuple(frame.names), tuple(variables), tuple(domains), stacked, none, constraints.max_changes, prices
    )
    table = Table(schema, frame, given)
    unpriced = np.zeros(len(variables), dtype=bool) if prices is None else ~prices.priced[:, 0]
    relations = find_relations(
        variables, domains, tallies, stacked, constraints, table.matrix, table.write, unpriced
    )
    if unpriced.any():
        moves = relations.moved_by(~unpriced)[:, None]
        stacked = stacked._replace(
            fall=np.where(moves, stacked.fall, 0.0), rise=np.where(moves, stacked.rise, 0.0)
        )
    table.schema = replace(schema, relations=relations, ranges=stacked)
    return table


def _variables(frame: Frame, constraints: Constraints, encoded: Collection[int]) -> list[Variable]:
    if len(frame.names) > MAX_COLUMNS:
        raise ValueError(f"X has {len(frame.names):,} columns, and the limit is {MAX_COLUMNS:,}.")
    variables = [declared_block(frame, block) for block in constraints.blocks]
    in_blocks = {position for block in constraints.blocks for position in block}
    for j in sorted(set(range(len(frame.names))) - in_blocks):
        variable = infer_variable(frame, j, constraints, j in encoded)
        if variable is not None and not (
            j in constraints.immutable and len(variable.levels) > MAX_LEVELS // 10
        ):
            variables.append(variable)
        elif parameter := constraints.moving(j):
            raise ValueError(
                f"Column {frame.names[j]!r} passes through unchanged (dates, identifiers or free text), "
                f"so it takes no `{parameter}`."
            )
    check_levels(variables)
    if not any(variable.kind != "identifier" for variable in variables):
        raise ValueError("X has no column of numbers or levels to change. Declare levels with `categorical`.")
    for variable in variables:
        _check_step(variable, frame, constraints)
    return variables


def _with_blocks(
    frame: Frame, variables: list[Variable], constraints: Constraints
) -> tuple[list[Variable], np.ndarray]:
    """The variables with each one-hot block as one, in the order of the table, and their (d, n) matrix."""
    matrix, initial_variables = read_variables(frame, variables), variables
    values = {variable.positions: cells for variable, cells in zip(variables, matrix)}
    own_rules = constraints.step.keys() | constraints.derived.keys()
    numbers = {
        v.positions[0]: values[v.positions]
        for v in variables
        if v.kind == "number" and v.positions[0] not in own_rules
    }
    blocks = list(find_blocks(frame, numbers, constraints.ranked))
    values |= {block.positions: block.read(frame) for block in blocks}
    absorbed = {position for block in blocks for position in block.positions}
    variables = [variable for variable in variables if variable.positions[0] not in absorbed] + blocks
    variables.sort(key=lambda variable: variable.positions[0])
    for j, variable in enumerate(variables):
        _check_block(variable, frame, constraints)
        if variable.kind == "number" and isinstance(
            (constraints.prices or {}).get(variable.positions[0]), dict
        ):
            # Numbers with listed changes are levels.
            variables[j] = infer_variable(frame, variable.positions[0], constraints, encoded=True) or variable
            values[variable.positions] = variables[j].read(frame)
    if variables == initial_variables:
        return variables, matrix
    return variables, np.array([values[variable.positions] for variable in variables])


def _check_step(variable: Variable, frame: Frame, constraints: Constraints) -> None:
    step = constraints.step.get(variable.positions[0])
    if (
        variable.kind == "number"
        and step is not None
        and frame.number_type(variable.positions[0]).kind != "f"
    ):
        values = step if isinstance(step, tuple) else [step]
        if any(isinstance(value, float | np.floating) and value % 1 for value in values):
            raise ValueError(
                f"Column {variable.name!r} has a dtype of whole numbers, which cannot hold its `step`. "
                "Cast it to float."
            )


def _check_block(variable: Variable, frame: Frame, constraints: Constraints) -> None:
    if variable.kind != "onehot":
        return
    names, positions = [frame.names[position] for position in variable.positions], set(variable.positions)
    if positions & constraints.mutable and not positions <= constraints.mutable:
        raise ValueError(f"Columns {names} form a one-hot block, so `mutable` must name all of them or none.")
    if positions & (constraints.step.keys() | constraints.derived.keys()):
        raise ValueError(f"Columns {names} are declared one-hot, so they take no `step` or `derived`.")
