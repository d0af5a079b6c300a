"""Which steps lead to a table, and which tables their functions read.

Functions reach a table by its name, which is no edge of the graph. So this looks at the names that
they use. What it cannot see, such as a table in an attribute, is refused when it is read.
"""

import dis
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from streamlet._api.errors import is_user_code
from streamlet._api.handles import Scope, feeds_itself
from streamlet._api.steps import SourceStep, Step, TableStep
from streamlet._plan.plan import Plan


def steps_feeding(table: TableStep) -> list[Step]:
    """The table itself, and all that is upstream of it."""
    steps: list[Step] = [table]
    for step in steps:
        steps += dict.fromkeys(edge.step for edge in step.inputs if edge.step not in steps)
    return steps


def scopes_of(plan: Plan, values: Mapping[int, Any]) -> dict[str, Scope]:
    """What each step's functions see, given one worker's tables and resources."""
    feeders = {id(table.handle): steps_feeding(table) for table in plan.of(TableStep)}
    return {
        step.name: Scope(values, frozenset(t for t in feeders if step in feeders[t]))
        for step in plan.steps
    }


def tables_read_for(table: TableStep, plan: Plan) -> dict[TableStep, Step]:
    """The tables that are read on the way to this one, each with a step that reads it."""
    tables = {id(other.handle): other for other in plan.of(TableStep)}
    return {
        tables[used]: step
        for step in steps_feeding(table)
        for used in _ids_used_by(_functions_of(step))
        if used in tables
    }


def check_no_table_feeds_itself(plan: Plan) -> None:
    reads = {table: tables_read_for(table, plan) for table in plan.of(TableStep)}
    for table in reads:
        needed = [table]
        for other in needed:
            if reader := reads[other].get(table):
                subject = f'table "{table.name}" ({table.where})'
                raise feeds_itself(subject, f'"{reader.name}" ({reader.where})')
            needed += [next_one for next_one in reads[other] if next_one not in needed]


def _functions_of(step: Step) -> list[object]:
    if isinstance(step, SourceStep):
        return []  # It may hold the function of an `event_time` on another branch.
    return [field for field in vars(step).values() if callable(field)]


def _ids_used_by(functions: list[object]) -> dict[int, object]:
    """Everything that they name, also through the user's other functions."""
    used: dict[int, object] = {}
    to_visit = [part for function in functions for part in _parts_of(function)]
    while to_visit:
        if id(value := to_visit.pop()) not in used:
            used[id(value)] = value
            if type(value) is not FunctionType or is_user_code(value.__code__.co_filename):
                to_visit += _parts_of(value)
    return used


def _parts_of(value: object) -> Iterable[object]:
    if type(value) is partial:
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) is MethodType:
        return [value.__func__, value.__self__]
    if type(value) is not FunctionType:
        return []
    parts = [value.__globals__.get(name) for name in _global_names(value.__code__)]
    for cell in value.__closure__ or ():
        with suppress(ValueError):  # A variable that was never assigned.
            parts.append(cell.cell_contents)
    return [*parts, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]


def _global_names(code: CodeType) -> Iterator[str]:
    """Unlike `co_names`, without the attributes, one of which may be named as a table is."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "LOAD_GLOBAL":
            yield instruction.argval
        elif isinstance(instruction.argval, CodeType):
            yield from _global_names(instruction.argval)
