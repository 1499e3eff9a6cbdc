"""The parts of a spec file. docs/spec.md explains each key."""

from dataclasses import dataclass, field
from typing import Literal

from steerworld.core.calls import STOP
from steerworld.core.types import Json
from steerworld.data.redaction import Level

Expression = str
"""The source text of a CEL expression."""
Tree = Json
"""An expression, or a map or list of trees, which builds a value of that shape. See `trees.py`."""
STATE, SESSION = "state", "session"
"""The two tables of one record each: a task's own state apart from its tables, and what only the tools remember."""

FORMAT_ONE_CHECKS = (
    *("form", "supported", "input", "schema", "names", "new_ids", "agreement", "read_after_write"),
    *("echo", "copies", "selection", "pages", "repeated_read", "rules"),
)
CHECKS = (*FORMAT_ONE_CHECKS, "result", "outcome")

Kind = Literal["read", "write", "other", "unsupported"]


@dataclass(frozen=True, kw_only=True)
class RecordType:
    """The description of one table's records: their keys, and the fields that refer to them."""

    key: str = ""
    """The field that holds a record's key, if one does."""
    pattern: str = ""
    """A regular expression that every key matches."""
    named_by: tuple[str, ...] = ()
    """The fields, anywhere, that hold keys of this table."""
    aliases: dict[str, str] = field(default_factory=dict)
    """A map from a field's path in the table to its name in results."""
    at: str = ""
    """The path of the table in each task's own state, if it is there."""
    starts: Literal["given", "empty", "unknown"] = "given"
    """Whether a conversation starts with the records that are given, with none, or with some that are not known."""
    fields: tuple[str, ...] = ()
    """The fields of a record, for a table whose records are not given."""
    volatile: tuple[str, ...] = ()
    """The fields that change in ways that no rule explains, and so are unknown once anything has been written."""
    text: tuple[str, ...] = ()
    """The columns that are text although they look like numbers, such as postcodes."""
    nulls: tuple[str, ...] = ()
    """The columns in which an empty text stands for null, as it must in a CSV file."""


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A query for the rows of a table that meet some conditions, with the fields to keep and to add."""

    table: str = ""
    pick: dict[str, Expression] = field(default_factory=dict)
    """For each field that is a map, the key of the one entry that replaces it."""
    where: dict[str, Expression] = field(default_factory=dict)
    test: Expression = ""
    fields: tuple[str, ...] = ()
    adds: dict[str, Expression] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Selector(Filter):
    """A query for the records that a call touches. It is a lookup if it has a `key`, and otherwise a filter."""

    key: Expression = ""
    within: Expression = ""
    """A map to look the key up in, instead of a table."""
    each: Expression = ""
    optional: bool = False
    """Whether the call can succeed though the lookup finds nothing."""
    join: Filter | None = None
    order_by: str = ""
    limit: int = 100
    """The most rows that a filter of format 1 gives, and that a world is shown of any."""
    descending: bool = False
    ignore_case: bool = False
    """Whether `where` compares text without regard to case."""
    one: bool = False
    """Whether the value is the first row, or null, in place of the list of rows."""


@dataclass(frozen=True, kw_only=True)
class Shown:
    """A path in a tool's result that holds records of a table, and what the call does to them."""

    at: str = ""
    table: str
    key: Expression
    pick: dict[str, Expression] = field(default_factory=dict)
    whole: bool = False
    apart: tuple[str, ...] = ()
    """Extra fields in the result that are not part of the record."""
    among: str = ""
    complete: bool = False
    new: bool = False
    removed: bool = False
    changes: tuple[str, ...] = ()
    echoes: dict[str, Expression] = field(default_factory=dict)
    appends: tuple[str, ...] = ()

    @property
    def written(self) -> bool:
        """Whether the call creates, changes or removes these records."""
        return self.new or self.removed or bool(self.changes)


@dataclass(frozen=True, kw_only=True)
class Output:
    """The forms of a tool's result: a JSON Schema, templates for texts and errors, and whether it may be empty."""

    json: Json = None
    texts: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    empty: bool = False


@dataclass(frozen=True, kw_only=True)
class Paging:
    """How a tool divides a list into pages."""

    by: tuple[str, ...]
    """The arguments that choose a page of one listing."""
    more: str = ""
    """The part of a result that is empty or false on the last page."""


@dataclass(frozen=True, kw_only=True)
class Effect:
    """A change that a successful call makes: it sets or removes a field, or creates or deletes a record."""

    record: str = ""
    """The name of the lookup that finds the record."""
    each: Expression = ""
    when: Expression = ""
    set: str = ""
    create: str = ""
    """The table in which a record is made, under `key`."""
    key: Expression = ""
    to: Tree = ""
    remove: str = ""
    delete: bool = False
    after: int = 0
    """How many more calls must succeed before it is applied."""
    evidence: str = ""


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A named precondition or postcondition of a successful call."""

    name: str
    holds: Expression
    each: Expression = ""
    error: str = ""
    """The template of the error that the tool gives when the rule is broken."""
    result: Tree = None
    """The error as a value, in place of a template."""
    format: str = ""
    evidence: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolEntry:
    """One tool's entry in a spec: what it takes, returns, reads and changes."""

    kind: Kind = "other"
    description: str = ""
    input: Json = None
    output: Output = field(default_factory=Output)
    select: dict[str, Selector] = field(default_factory=dict)
    values: dict[str, Tree] = field(default_factory=dict)
    requires: tuple[Rule, ...] = ()
    assumes: tuple[Expression, ...] = ()
    """What held of every logged success. The answer to a call that breaks one of these is a guess."""
    effects: tuple[Effect, ...] = ()
    result: Tree = None
    text: str = ""
    """The result as a template of text, in place of `result`."""
    format: str = ""
    """How a result that is not text is written, if not as the spec's `format` says."""
    function: str = ""
    """The name of a registered Python function, which takes the place of all the rules above."""
    ensures: tuple[Rule, ...] = ()
    opaque: tuple[str, ...] | None = None
    """For a write whose effects are not all known, the arguments that no effect accounts for.

    Each such call counts as part of the end state.
    """
    shows: tuple[Shown, ...] = ()
    copies: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A map from a path in the result to the paths in the arguments and facts that its value comes from."""
    unseen: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """A map from a lookup to the fields that a write may change without showing the change."""
    steady: bool = True
    """Whether the same call always gets the same result if nothing is written in between."""
    ends: bool = False
    """Whether a successful call ends the episode."""
    paging: Paging | None = None
    exceptions: tuple[str, ...] = ()
    """The checks to waive, as `CHECK` or `CHECK:PATH`."""
    evidence: str = ""


@dataclass(frozen=True, kw_only=True)
class ToolSpec:
    """The contents of a spec file: the paths of its tables, its record types and its tools."""

    version: int = 1
    """A spec of format 1 only judges results. One of format 2 also runs."""
    tables: tuple[str, ...] = ()
    task_state: bool = False
    """Whether each task brings a nested state of its own, which expressions read as `state`."""
    format: str = "json"
    clock: str = "2030-01-01T00:00:00"
    """The time at which a conversation starts, for `now`."""
    redact: Level = "secrets"
    stop: str = STOP
    decline: Json = None
    """The goal of an agent that declines a request, in addition to making no further changes."""
    records: dict[str, RecordType] = field(default_factory=dict)
    tools: dict[str, ToolEntry] = field(default_factory=dict)
    samples: dict[str, dict[str, Json]] = field(default_factory=dict)
    """For each tool, some values that its arguments had in successful calls, by path. Tasks are made from them."""
    start: Json = None
    """The nested state of a task that brings none of its own."""
