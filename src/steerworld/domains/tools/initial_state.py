"""Applies directives that change a task's initial state, using only the spec and the task's reference actions.

The goal changes with the state: a request that can no longer be met must be declined.
"""

import random
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain

from rapidfuzz import fuzz

from steerworld.core.directives import parse_path
from steerworld.core.errors import require, unknown
from steerworld.core.ledger import Objection
from steerworld.core.types import Directive, Json, Task, toolbox_of
from steerworld.core.values import ABSENT, JsonPath, is_number, leaves, name_of, part_at, with_part
from steerworld.domains.tools.formats import open_tracker
from steerworld.domains.tools.reference_run import (
    blocked_calls,
    changed_answer,
    meets_condition,
    named_records,
    reference_steps,
    references,
)
from steerworld.toolspec.cel.parser import parse
from steerworld.toolspec.database import SINGLETONS
from steerworld.toolspec.model import STATE, ToolEntry
from steerworld.toolspec.selectors import Name, Record, State

_TRIED, _DONORS = 12, 400
Changes = dict[str, dict[str, Json]]


class _NotApplicable(Exception):
    """The error for a task to which the directive cannot be applied."""


def _newly_blocked(task: Task, changes: Changes) -> int | None:
    """Return the index of the first reference call that the changes keep from succeeding, or None."""
    return min(blocked_calls(_with_changes(task, changes)) - blocked_calls(task), default=None)


def _with_changes(task: Task, changes: Changes) -> Task:
    old = task.changes or {}
    return replace(task, changes={table: old.get(table, {}) | changes.get(table, {}) for table in old | changes})


def _decline(task: Task) -> Json:
    """Return the goal of a request that must be declined."""
    return {"actions": [], "answers": []} | (toolbox_of(task).spec.decline or {})


def _with_changes_and_goal(task: Task, changes: Changes) -> Task:
    """Return the task with the changes applied.

    If they block a reference call, the goal becomes the calls before that one, followed by declining. Its
    answers and its condition were about the request, so they go.
    """
    changed = _with_changes(task, changes)
    if (stop := _newly_blocked(task, changes)) is None:
        return changed
    decline = _decline(task)
    actions, kept = (
        [*references(task)[:stop], *decline["actions"]],
        {k: v for k, v in task.goal.items() if k != "condition"},
    )
    return replace(changed, goal=kept | decline | {"actions": actions})


def _writes(task: Task, state: State) -> list[tuple[int, ToolEntry, list[Name]]]:
    """Return each reference write that can succeed: its index, its tool, and the records of the start that it names."""
    calls, declining = references(task), _decline(task)["actions"]
    if declining and calls[-len(declining) :] == declining:
        raise _NotApplicable("the task is to be declined already")
    if not calls and (task.goal or {}).get("condition"):
        raise _NotApplicable("the task has a condition and no reference calls, so nothing says which record to change")
    return [
        (number, call.tool, [name for name in named_records(task, call) if state.get(*name) is not None])
        for number, (call, blocked, _) in enumerate(reference_steps(task))
        if call.tool.kind == "write" and not blocked
    ]


def _target(task: Task, state: State) -> tuple[int, list[Name]]:
    """Return the index of the last reference write whose arguments name records, and those records."""
    if not (found := [(number, names) for number, _, names in _writes(task, state) if names]):
        raise _NotApplicable("no reference write of the task names a record")
    return found[-1]


def _missing(task: Task, state: State) -> Task:
    """Remove a record that the target write needs."""
    number, names = _target(task, state)
    for table, key in names:
        if _newly_blocked(task, changes := {table: {key: None}}) == number:
            return _with_changes_and_goal(task, changes)
    raise _NotApplicable("the spec lets the reference succeed without its records")


def _key_fields(task: Task, table: str) -> set[str]:
    """Return the fields that hold keys, which must not be changed."""
    records = toolbox_of(task).spec.records
    return {records[table].key, *(field for kind in records.values() for field in kind.named_by)}


def _donors(state: State, table: str, rng: random.Random) -> list[Record]:
    """Return a random sample of the table's records, to take values from."""
    rows = [record for _, record in state.rows(table)]
    return rng.sample(rows, min(len(rows), _DONORS))


def _borrowed_values(task: Task, state: State, names: list[Name], rng: random.Random) -> Iterator[Changes]:
    """Yield each change that gives one field of one of these records its value in another record."""
    for table, key in rng.sample(names, len(names)):
        record, donors = state.get(table, key) or {}, _donors(state, table, rng)
        fields = [field for field in record if field not in _key_fields(task, table)]
        for field in rng.sample(fields, len(fields)):
            others = {repr(one[field]): one[field] for one in donors if one.get(field, record[field]) != record[field]}
            yield from ({table: {key: record | {field: value}}} for value in list(others.values())[:_TRIED])


def _guarded_values(task: Task, state: State, tool: ToolEntry, names: list[Name]) -> Iterator[Changes]:
    """Yield changes to the fields that a tool's guards read, for a start whose other records have no value that fits.

    The values are the guards' own constants, zero, and the opposite of a flag or null. The nested state counts too.
    """
    read = set(re.findall(r"\w+", " ".join([*(rule.holds for rule in tool.requires), str(tool.values)])))
    constants = [node.value for rule in tool.requires for node in parse(rule.holds).walk() if node.kind == "literal"]
    for table, key in (*names, SINGLETONS[STATE]):
        record, fixed = state.get(table, key) or {}, _key_fields(task, table) if table != STATE else set()
        for path, old in ((path, old) for path, old in leaves(record) if path[-1] in read - fixed):
            options = (not old, 0, type(old)() if is_number(old) else None, *constants)
            fitting = (new for new in options if new != old and (type(new) is type(old) or new is None))
            yield from (
                {table: {key: with_part(record, path, new)}} for new in fitting if new is not None or None in constants
            )


def _infeasible(task: Task, state: State, rng: random.Random) -> Task:
    """Change one field, such that a rule forbids the target write. A write that names no record is tried last."""
    writes, runs = _writes(task, state), toolbox_of(task).runs
    named = [one for one in writes if one[2]][-1:]
    if not (targets := [*named, *(one for one in writes[-1:] if runs and not one[2])]):
        raise _NotApplicable("no reference write of the task names a record")
    for number, tool, names in targets:
        guarded = _guarded_values(task, state, tool, names) if runs else ()
        for changes in chain(_borrowed_values(task, state, names, rng), guarded):
            if _newly_blocked(task, changes) == number:
                return _with_changes_and_goal(task, changes)
    raise _NotApplicable("no value of one field breaks a rule of the reference's last write")


def _nearby_key(key: str, taken: State, table: str, rng: random.Random) -> str:
    """Return an unused key that differs from this one in one digit."""
    variants = [
        key[:at] + digit + key[at + 1 :] for at in range(len(key)) if key[at].isdigit() for digit in "123456789"
    ]
    if free := [one for one in variants if taken.get(table, one) is None and (table, one) not in taken.changed]:
        return rng.choice(free)
    raise _NotApplicable("there is no unused key near the record's")


def _with_key(record: Record, field: str, key: str) -> Record:
    return record | {field: int(key) if is_number(record[field]) else key} if field in record else record


def _with_same_goal(task: Task, changes: Changes) -> Task:
    """Return the task with changes that must leave its reference a right way to its goal."""
    changed = _with_changes(task, changes)
    if _newly_blocked(task, changes) is not None or (meets_condition(task) and not meets_condition(changed)):
        raise _NotApplicable("a look-alike would keep the reference from its goal")
    if answer := changed_answer(task, changed):
        raise _NotApplicable(f"a look-alike could change the answer {answer:.60}")
    return changed


def _near_miss(task: Task, state: State, rng: random.Random) -> Task:
    """Add a look-alike of the target record, listed beside it but differing in a field that the customer mentions."""
    spec, told = toolbox_of(task).spec, "\n".join((task.opening, task.customer, task.spec.task)).casefold()

    def mentioned(value: Json) -> bool:
        is_text = isinstance(value, str) and bool(value.strip())
        return is_text and re.search(rf"(?<!\w){re.escape(value.casefold())}(?!\w)", told) is not None

    for table, key in _target(task, state)[1]:
        record, searches = state.get(table, key) or {}, (one for t in spec.tools.values() for one in t.select.values())
        lists = [one for one in searches if one.table == table and not one.key]
        fields = [field for field, one in record.items() if field not in _key_fields(task, table) and mentioned(one)]
        field = fields[-1] if fields else ""
        donors = [
            one for one in _donors(state, table, rng) if isinstance(one.get(field), str) and not mentioned(one[field])
        ]
        # A customer who gives only the key gets a twin of the record, which a slip in that key would change.
        donors = donors or ([record] if toolbox_of(task).runs and not fields and mentioned(key) else [])
        if not lists or not donors:
            continue
        donor = max(donors, key=lambda one: fuzz.ratio(one.get(field, ""), record.get(field, "")))
        new = _nearby_key(key, state, table, rng)
        # Copy the fields that listings and rules read, so that it is listed with the record and can be written instead.
        ruled = re.findall(r"\.(\w+)", " ".join(rule.holds for tool in spec.tools.values() for rule in tool.requires))
        tested = re.findall(r"\brow\.(\w+)", " ".join(one.test for one in lists))
        read = (*ruled, *tested, *(name for one in lists for name in one.where))
        kept = {name: record[name] for name in read if name in record and name != field}
        rows = {table: donor | kept} | {one.join.table: state.get(one.join.table, key) for one in lists if one.join}
        keyed = ((name, row, spec.records[name].key) for name, row in rows.items() if row)
        changes = {name: {new: _with_key(row, own, new)} for name, row, own in keyed}
        return _with_same_goal(task, changes)
    raise _NotApplicable("the customer describes no listed record that the reference writes")


def _fitted(value: Json, usual: Json, where: str) -> Json:
    """Return the value, checked against its field's usual type.

    A number given for a text field becomes text, since a directive's line cannot tell the PIN "1234" from the number.
    """
    if isinstance(usual, str) and is_number(value):
        return str(value)
    fits = usual is None or type(value) is type(usual) or (is_number(value) and is_number(usual))
    require(fits, f"{where:.100} holds values like {usual!r:.40}, not {value!r:.40}; correct it.")
    return value


def _with_fields(record: Record, patch: Record, usual: Record, table: str) -> Record:
    """Return a record with a patch's values. A field with dots is a path into the record."""
    for field, value in patch.items():
        path: JsonPath = (field,) if field in usual or not usual else parse_path(field)
        if usual and part_at(usual, path) is ABSENT:
            raise unknown(f"field of {table}", field, [*usual, *(name_of(p) for p, _ in leaves(usual) if p[1:])])
        require(len(path) == 1 or part_at(record, path) is not ABSENT, f"Give the whole of {table}.{path[0]:.60}.")
        old = part_at(usual, path) if usual else None
        record = with_part(record, path, _fitted(value, old, f"{table}.{field}"))
    return record


def _patched_state(state: State, members: dict[str, Json]) -> Record:
    """Return a task's nested state with patches to its members. The empty key stands for the state itself."""
    record = state.get(*SINGLETONS[STATE]) or {}
    if not record:
        raise _NotApplicable("the task has no state apart from its tables")
    for member, patch in members.items():
        require(patch is not None, f"The state's {member:.60} cannot be removed; give its fields other values.")
        fields = {f"{member}.{field}".removeprefix("."): value for field, value in patch.items()}
        record = _with_fields(record, fields, record, STATE)
    return record


def _patched(task: Task, state: State, tables: dict[str, Json]) -> Changes:
    """Validate the patches of a `state` directive, and return them as whole records. None removes a record."""
    changes: Changes = {}
    spec = toolbox_of(task).spec
    known = spec.records
    for table, rows in tables.items():
        if table == STATE and table not in known and spec.task_state:
            changes[STATE] = {"": _patched_state(state, rows)}
            continue
        if table not in known:
            raise unknown("table", table, [*known, *[STATE] * spec.task_state])
        for key, patch in rows.items():
            old, usual = state.get(table, key), next(state.rows(table), ("", {}))[1]
            usual = usual or dict.fromkeys(known[table].fields)
            new = None if patch is None else _with_fields(old or {}, patch, old or usual, table)
            own = (new or {}).get(known[table].key, key) if known[table].key in (patch or {}) else key
            require(str(own) == key, f"A record's key cannot change; remove {key:.60}, and add {own!s:.60}.")
            if old is None and not (new and new.keys() >= usual.keys()):
                absent = f"There is no {key:.60} among the {table}"
                require(
                    (table not in toolbox_of(task).tables and spec.version > 1) or bool(task.setup),
                    f"{absent}; to add it, give every field.",
                )
                raise _NotApplicable(f"this task has no {key:.60} among the {table}")
            changes.setdefault(table, {})[key] = new
    return changes


def _with_state(task: Task, state: State, value: dict[str, Json]) -> Task:
    """Apply a `state` directive. One that would leave the task with a wrong answer must bring its own goal."""
    changes = _patched(task, state, {name: rows for name, rows in value.items() if name != "goal"})
    changed = _with_changes_and_goal(task, changes)
    if "goal" in value:
        return replace(changed, goal=value["goal"])
    if changed.goal == task.goal and (answer := changed_answer(task, changed)):
        raise _NotApplicable(f"it could change the answer {answer:.60}, so it needs a goal of its own")
    return changed


def changed_start(task: Task, directive: Directive, rng: random.Random) -> Task | Objection:
    """Apply a directive to the task's initial state, or return an objection if it does not fit this task.

    A directive that could fit no task raises an error.
    """
    state = open_tracker(task).known.state
    try:
        if directive.kind == "state":
            return _with_state(task, state, directive.value)
        if directive.kind == "missing":
            return _missing(task, state)
        return (_infeasible if directive.kind == "infeasible" else _near_miss)(task, state, rng)
    except _NotApplicable as reason:
        return Objection(str(reason))
