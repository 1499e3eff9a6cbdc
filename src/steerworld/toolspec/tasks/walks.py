"""Walks a spec from a task's start, by calls that it is sure of."""

import copy
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from steerworld.core.types import Json, Task
from steerworld.core.values import ABSENT, leaves, part_at, same
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.database import SINGLETONS, key_text
from steerworld.toolspec.drawing.calls import Drawer, links_of, resolved
from steerworld.toolspec.drawing.pool import Pool
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.model import SESSION, STATE
from steerworld.toolspec.selectors import Name
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import PartialEncoding, has_unknown

_ROWS, _TRIES, _LONGEST_DESCRIPTION = 8, 12, 60


class Description(NamedTuple):
    """How a request names a record without giving its key: by a field, or as the one that was just made."""

    table: str
    field: str = ""
    value: str = ""


@dataclass
class Request:
    """One thing that a customer asks for, as the call that does it."""

    answer: Answer
    described: dict[str, Description] = field(default_factory=dict)
    """The arguments that the customer does not give outright."""
    lookup: Answer | None = None
    """The read by which an agent finds the described record."""

    @property
    def calls(self) -> list[tuple[str, Json]]:
        return [(one.tool, one.args) for one in (self.lookup, self.answer) if one]


def drawers_of(toolbox: Toolbox) -> dict[str, Drawer]:
    tools = ((name, tool) for name, tool in toolbox.spec.tools.items() if tool.kind != "unsupported")
    return {name: Drawer(name, tool.input, links_of(tool), toolbox.spec.samples.get(name, {})) for name, tool in tools}


def named_records(answer: Answer) -> Iterator[tuple[str, Name]]:
    """Yield each record that a call finds by one of its arguments, with that argument if it is at the top."""
    given = {key_text(leaf): str(path[0]) * (len(path) == 1) for path, leaf in leaves(answer.args)}
    names = dict.fromkeys(name for found in answer.sure.selections.values() for name in found.names)
    return ((given[name[1]], name) for name in names if name[0] and name[1] in given)


def only_logs_in(answer: Answer) -> bool:
    return bool(answer.sure.edits) and all(edit.name[0] == SESSION for edit in answer.sure.edits)


def unwrapped(value: Json) -> Json:
    """Return a result's value with any text that holds a value decoded, and without the envelope of MCP's content."""
    if isinstance(value, PartialEncoding):
        return unwrapped(value.value)
    if isinstance(value, dict) and (text := part_at(value, ("content", 0, "text"))) is not ABSENT:
        return unwrapped(text)
    return plain(decode(value)[0]) if isinstance(value, str) else value


def is_sure_read(answer: Answer) -> bool:
    return not (answer.is_guess or answer.refusal or answer.sure.edits)


class Walk:
    """A state, with the values that calls from it may use."""

    def __init__(self, toolbox: Toolbox, drawers: Mapping[str, Drawer], task: Task, rng: random.Random) -> None:
        self._toolbox, self._drawers, self._rng = toolbox, drawers, rng
        self.executor, self._pool, self._made_up = Executor(toolbox, task), Pool(), set[str]()
        self._shown_new: dict[Name, bool] = {}
        """The records that this walk has made, and whether a result gave a key that no call had."""
        database = self.executor.best
        self._pool.add(database.get(STATE, ""), "")
        for table in (one for one in dict.fromkeys([*toolbox.spec.records, *database.tables]) if one not in SINGLETONS):
            keys = list(database.keys(table))
            self._add_rows((table, key) for key in rng.sample(keys, min(len(keys), _ROWS)))

    def _add_rows(self, names: Iterator[Name]) -> None:
        for name in names:
            if isinstance(row := self.executor.best.get(*name), dict):
                self._pool.add_row(*name, row)

    def draws(self, tool: str, strays: float) -> Iterator[Answer]:
        """Yield the spec's answers to some valid calls of a tool, if it is sure whether they succeed."""
        schema = self._toolbox.inputs.get(tool)
        for number in range(_TRIES):
            is_new = number < _TRIES // 4 and self._toolbox.spec.tools[tool].kind == "write"
            args = self._drawers[tool].draw(self._pool, self._rng, strays=strays, is_new=is_new)
            is_foreseeable = self._made_up.isdisjoint(str(leaf) for _, leaf in leaves(args))
            if is_foreseeable and (answer := self.executor.answer(tool, args)).is_certain:
                yield from [] if schema and schema.fault(args) else [answer]

    def changes_surely(self, answer: Answer) -> bool:
        """Return whether a call succeeds and changes the state, in ways that are all known."""
        edits, now = answer.sure.edits, self.executor.sure
        is_change = any(not same(part_at(now.get(*edit.name), edit.path), edit.value) for edit in edits)
        return not answer.refusal and is_change and not has_unknown([edit.value for edit in edits])

    def take(self, answer: Answer) -> None:
        """Make a call, and offer later calls the records that it touched and those that refer to them."""
        before = copy.copy(self.executor)
        self.executor.commit(answer)
        self._made_up.update(answer.made_up)
        given, database = {key_text(leaf) for _, leaf in leaves(answer.args)}, self.executor.best
        for name in database.made[len(before.best.made) :]:
            self._shown_new[name] = name[1] not in given and name[1] in answer.text
        for table, key in (name for _, name in named_records(answer)):
            holders = self._toolbox.spec.records[table].named_by if table in self._toolbox.spec.records else ()
            for other, rows in ((one, rows) for one, rows in database.tables.items() if one != table):
                for holder in (one for one in holders if one in next(iter(rows.values()), ())):
                    if only_logs_in(answer):  # Whoever has logged in asks only about their own records.
                        self._pool.forget(other)
                    self._add_rows((other, one) for one in list(database.keys(other, holder, [key]))[:_ROWS])
        self._add_rows(edit.name for edit in answer.best.edits if edit.name[0] not in SINGLETONS)

    def request(self, answer: Answer, lookups: float) -> Request:
        """Return a call as a request, in which a record is described at a share `lookups` of the chances."""
        for argument, name in named_records(answer):
            is_only_new = [one for one in self._shown_new if one[0] == name[0]] == [name]
            if argument and is_only_new and self._shown_new[name]:
                return Request(answer, {argument: Description(name[0])})
            if argument and self._rng.random() < lookups and (found := self._described(name, answer)):
                return Request(answer, {argument: found[0]}, found[1])
        return Request(answer)

    def _described(self, name: Name, answer: Answer) -> tuple[Description, Answer] | None:
        """Return a field that only this record of its table has, and a read that shows it beside the key."""
        database, (table, key) = self.executor.sure, name
        row, given = database.find(name), [leaf for _, leaf in leaves(answer.args)]
        texts = [(one, value) for one, value in row.items() if isinstance(value, str)] if isinstance(row, dict) else []
        for one, value in self._rng.sample(texts, len(texts)):
            if value in (key, *given, *self._made_up) or not 1 < len(value) <= _LONGEST_DESCRIPTION:
                continue
            rivals = (database.find((table, other)) for other in database.keys(table, one, [value]) if other != key)
            if database.is_open(table) or any(str(part_at(row, (one,))).lower() == value.lower() for row in rivals):
                continue
            for read in self._reads_with(value):
                shown = {str(leaf) for _, leaf in leaves(unwrapped(read.best.value))}
                if is_sure_read(read) and {key, value} <= shown | {str(leaf) for _, leaf in leaves(read.args)}:
                    return Description(table, one, value), read
        return None

    def _reads_with(self, value: str) -> Iterator[Answer]:
        """Yield the answers to the reads that need nothing, or nothing but this value."""
        for tool, entry in self._toolbox.spec.tools.items():
            needed = resolved(entry.input, entry.input).get("required", ())
            args, schema = dict.fromkeys(needed, value), self._toolbox.inputs.get(tool)
            if entry.kind == "read" and len(needed) < 2 and not (schema and schema.fault(args)):
                yield self.executor.answer(tool, args)
