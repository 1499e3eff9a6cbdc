"""One conversation's records as a spec runs: the start, shared and never changed, under the edits made since."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from steerworld.core.types import Json, Task
from steerworld.core.values import ABSENT, JsonPath, key_of, part_at
from steerworld.toolspec.model import SESSION, STATE, RecordType, ToolSpec
from steerworld.toolspec.selectors import Name, State
from steerworld.toolspec.tables import Table
from steerworld.toolspec.trees import SPREAD
from steerworld.toolspec.unknown import UNKNOWN, Unknown, Unshown, has_unknown

SINGLETONS: dict[str, Name] = {STATE: (STATE, ""), SESSION: (SESSION, "")}
VALUE = "value"
"""The one field of a record that stands for an entry of a map which is not an object."""
_NUMBER = re.compile(r"\d{1,15}(?=\D*$)")


class Edit(NamedTuple):
    """A change to one record. An empty path is the whole record, and the value ABSENT removes what is there."""

    name: Name
    path: JsonPath
    value: Json


def key_text(value: Json) -> str | None:
    """Return a value as a table's key, or None if it cannot be one. 7.0 is the key 7."""
    return key_of(int(value) if isinstance(value, float) and value.is_integer() else value)


def _indexed(value: Json) -> str:
    return (key_text(value) or str(value)).lower()


def _top(keys: Iterable[str]) -> int:
    return max((int(found[0]) for key in keys if (found := _NUMBER.search(key))), default=0)


def _placed(value: Json, place: JsonPath) -> Json:
    """Return the value with each unknown part standing for its own place, so that a result can settle it."""
    if isinstance(value, Unknown) or (isinstance(value, dict) and isinstance(value.get(SPREAD), Unknown)):
        return Unshown(place) if isinstance(value, Unshown) else Unknown(place)
    if isinstance(value, dict):
        return {key: _placed(part, (*place, key)) for key, part in value.items()}
    return [_placed(part, (*place, n)) for n, part in enumerate(value)] if isinstance(value, list) else value


def _with_value(value: Json, path: JsonPath, part: Json) -> Json:
    """Return a copy with that part set or removed. Maps that are missing on the way are made."""
    if not path or isinstance(value, Unknown):
        return value if path else part
    key, rest = path[0], path[1:]
    if isinstance(value, list):
        if not str(key).isdigit() or int(key) >= len(value):
            return value
        inner = _with_value(value[int(key)], rest, part)
        return [*value[: int(key)], *([] if inner is ABSENT else [inner]), *value[int(key) + 1 :]]
    members = dict(value) if isinstance(value, dict) else {}
    if part is ABSENT and key not in members:
        return value
    members[key] = _with_value(members.get(key), rest, part)
    if members[key] is ABSENT:
        del members[key]
    return members


@dataclass
class Database(State):
    """The records of one run. In the `sure` run, whatever the spec cannot be sure of is an `Unknown`."""

    spec: ToolSpec = field(default_factory=ToolSpec)
    sure: bool = False
    made: tuple[Name, ...] = ()
    """The records that this conversation has created, in order."""
    written: bool = False
    seen: frozenset[JsonPath] = frozenset()
    """The places of the volatile fields that a result has shown since the last write."""
    opened: frozenset[str] = frozenset()
    """The tables in which a call may have made records that this run does not know of."""
    shared: dict[Any, Any] = field(default_factory=dict)
    """What has been worked out from the start, for all the runs that have that start."""

    def copy(self) -> "Database":
        twin = copy.copy(self)
        twin.changed = dict(self.changed)
        return twin

    def is_open(self, table: str) -> bool:
        """Return whether the table may hold records that this run does not know of."""
        return self.sure and (table in self.opened or self.spec.records.get(table, _GIVEN).starts == "unknown")

    def find(self, name: Name) -> Json:
        """Return a record, None if there is none, or an `Unknown` if that is not known."""
        record = self._stored(name)
        if record is None:
            return Unknown(name) if name not in self.changed and self.is_open(name[0]) else None
        if isinstance(record, Unknown) or not (volatile := self.volatile(name[0])):
            return record
        places = ((*name, one) for one in volatile if one in record)
        return record | {place[2]: Unknown(place) for place in places if place not in self.seen}

    def volatile(self, table: str) -> tuple[str, ...]:
        """Return the fields of a table that may have changed unseen."""
        return self.spec.records.get(table, _GIVEN).volatile if self.sure and self.written else ()

    def _stored(self, name: Name) -> Json:
        """Return a record as it is kept. One that hindsight gave may lack fields, which are then unknown."""
        record, kind = self.get(*name), self.spec.records.get(name[0], _GIVEN)
        if record is None or not self.sure or kind.starts != "unknown" or name in self.changed:
            return record
        return record | {one: Unknown((*name, one)) for one in kind.fields if one not in record}

    def keys(self, table: str, field: str = "", values: Iterable[Json] = ()) -> Iterator[str]:
        """Yield the table's keys in order. With a `field`, only those whose text there may be in `values`."""
        rows, changed = self.tables.get(table, {}), [key for name, key in self.changed if name == table]
        if not field or field in self.volatile(table):
            return iter(dict.fromkeys([*rows, *changed]) if changed else rows)
        if (table, field) not in self.shared:
            index: dict[str | None, list[str]] = {}
            for key, record in rows.items():
                index.setdefault(_indexed(record[field]) if field in record else None, []).append(key)
            self.shared[table, field], self.shared[table] = index, {key: n for n, key in enumerate(rows)}
        index, positions = self.shared[table, field], self.shared[table]
        found = [key for value in (*map(_indexed, values), None) for key in index.get(value, ())]
        return iter(sorted(dict.fromkeys([*found, *changed]), key=lambda key: positions.get(key, len(positions))))

    def counts(self, table: str) -> dict[str, Json]:
        """Return what new keys are often made from: the table's size, its highest number, and how many were made."""
        rows, made = self.tables.get(table, {}), sum(name == table for name, _ in self.made)
        in_doubt = any(isinstance(record, Unknown) for (name, _), record in self.changed.items() if name == table)
        if self.is_open(table) or in_doubt:
            return {"size": UNKNOWN, "top": UNKNOWN, "made": made}
        if (table, 0) not in self.shared:
            self.shared[table, 0] = _top(rows)
        changed = {key: record for (name, key), record in self.changed.items() if name == table}
        size = len(rows) + sum((record is not None) - (key in rows) for key, record in changed.items())
        return {"size": size, "top": max(self.shared[table, 0], _top(changed)), "made": made}

    def apply(self, edit: Edit) -> None:
        """Make an edit. A whole record that is set to an `Unknown` may or may not exist."""
        name, path, value = edit
        if self.sure and has_unknown(value):
            value = _placed(value, (*name, *path))
        record = self._stored(name)
        if path and isinstance(record, Unknown):
            return  # It may not exist, and stays unknown until a result shows all of it.
        if path and record is None:
            may_exist = self.is_open(name[0]) or self.spec.records.get(name[0], _GIVEN).starts == "unknown"
            if name in self.changed or not may_exist:
                return
            record = self._unseen_record(name)
        if record is None:
            self.changed.pop(name, None)  # A record that is made again comes after the others.
        record = _with_value(record, path, value)
        self.changed[name] = None if record is ABSENT else record

    def _unseen_record(self, name: Name) -> Json:
        """Return a record that is known to exist, and of which nothing else is."""
        kind = self.spec.records.get(name[0], _GIVEN)
        example: Json = next(iter(self.tables.get(name[0], {}).values()), {})
        fields = kind.fields or example
        return {one: Unknown((*name, one)) if self.sure else None for one in fields}


_GIVEN = RecordType()


def _keyed(rows: Json, key: str) -> Table:
    """Return the records by key. In a list, one with no key or with that of an earlier one goes by its position."""
    if isinstance(rows, dict):
        return {name: row if isinstance(row, dict) else {VALUE: row} for name, row in rows.items()}
    table: Table = {}
    for number, row in enumerate(one for one in (rows if isinstance(rows, list) else ()) if isinstance(one, dict)):
        text = key_text(row.get(key))
        table[text if text and text not in table else f"#{number}"] = row
    return table


def _task_tables(spec: ToolSpec, state: Json) -> dict[str, Table]:
    """Return the tables in a task's own state. What is left of a nested state is the one record of `STATE`."""
    tables, rest = dict[str, Table](), state if isinstance(state, dict) and spec.task_state else {}
    for name, kind in spec.records.items():
        if kind.at:
            path = tuple(kind.at.split("."))
            tables[name], rest = _keyed(part_at(state, path), kind.key), _with_value(rest, path, ABSENT)
        elif kind.starts == "unknown":  # Hindsight puts what the logs went on to show here.
            tables[name] = _keyed(part_at(state, (name,)), kind.key)
    return tables | {STATE: {"": rest}, SESSION: {"": {}}}


def starting_database(spec: ToolSpec, tables: Mapping[str, Table], shared: dict[Any, Any], task: Task) -> Database:
    """Return the best-guess records at a task's start. `shared` is a cache that belongs to `tables`."""
    own = _task_tables(spec, spec.start if task.spec.state is None else task.spec.state)
    database = Database({**own, **tables}, spec=spec, shared=shared if len(own) == len(SINGLETONS) else {})
    return with_changes(database, task.changes)


def with_changes(database: Database, changes: Json) -> Database:
    """Return a copy with a task's `changes` to its records."""
    database = database.copy()
    for table, rows in (changes or {}).items():
        database.changed |= {(table, key): None if record is None else {**record} for key, record in rows.items()}
    return database
