"""The logged calls from which a spec is learned, with what has been worked out about each."""

import copy
import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

from steerworld.core.calls import is_call, read_call
from steerworld.core.domains import uses_spec
from steerworld.core.error_text import looks_like_error
from steerworld.core.types import Episode, Json, Step, Task, Tool, is_observed
from steerworld.core.values import JsonPath, leaves
from steerworld.toolspec.codecs import Encoded, decode, plain
from steerworld.toolspec.database import Database, starting_database
from steerworld.toolspec.model import ToolEntry, ToolSpec
from steerworld.toolspec.program import ToolRun
from steerworld.toolspec.selectors import Name, Record
from steerworld.toolspec.tables import Table

_ENOUGH, _RARE = 400, 12
"""A conversation is skipped once each of its tools has that many calls, and each of its refusals that many."""
_READS = "get list search find lookup look read fetch query show check view retrieve describe count browse"
_WRITES = (
    "add append apply approve assign book buy cancel change charge close create delete deposit edit exchange insert "
    "mark modify move order pay place post put redeem refund register remove rename reserve return save schedule send "
    "set submit update upload withdraw write"
)


Form = Any
"""What some results of a tool have in common: `DATA`, or the path and the masked value of each part."""


class Sighting(NamedTuple):
    """What a result shows of one field of a record. With an empty path, it shows whether the record exists."""

    name: Name
    path: JsonPath
    value: Json
    place: str
    """Where the tool's results show it."""


@dataclass(eq=False)
class Call:
    """One logged call and its result."""

    tool: str
    args: dict[str, Json]
    text: str
    value: Json
    """The decoded result, in which text that holds a value is an `Encoded`."""
    styles: tuple[str, ...]
    shown: Json
    """The result with every layer of encoding taken off."""
    flagged: bool
    last: bool
    """Whether it is the last step of an episode that was not truncated."""
    wanted: bool | None = None
    """Whether the task's reference has this very call, if the conversation was won."""
    form: Form = None
    refused: bool = False
    sightings: list[Sighting] = field(default_factory=list)
    made: dict[str, list[Json]] = field(default_factory=dict)
    """The keys of the records that it created, by table."""
    left: dict[tuple[Name, JsonPath], Json] = field(default_factory=dict)
    """The value in which it left each field that it may write, where a result went on to show that."""
    before: Database = field(default_factory=lambda: Database({}))
    run: ToolRun = field(default_factory=lambda: ToolRun({}, Database({})))
    scope: dict[str, Json] = field(default_factory=dict)
    after: dict[str, Json] = field(default_factory=dict)
    """The scope in which its result is built."""


class Conversation(NamedTuple):
    task: Task
    calls: list[Call]
    won: bool


@dataclass
class Study:
    """The logs, and the spec as far as it has been learned."""

    conversations: list[Conversation]
    declared: dict[str, Tool]
    """Every tool that was offered or called."""
    spec: ToolSpec = field(default_factory=ToolSpec)
    tables: dict[str, Table] = field(default_factory=dict)
    entries: dict[str, ToolEntry] = field(default_factory=dict)
    cache: dict[Any, Any] = field(default_factory=dict)

    kinds: dict[str, str] = field(default_factory=dict)
    """The tools that the references, or their server, show to be a `read` or a `write`."""
    set_aside: list[Conversation] = field(default_factory=list)
    """The whole of each conversation that was cut short. They teach no rule, but no check may reject them."""
    sorts_keys: bool = False
    noise: dict[str, str] = field(default_factory=dict)
    hindsight: dict[int, dict[Name, Record | None]] = field(default_factory=dict)
    """What each conversation went on to show of its start, by the identity of its task, where no table gives that."""

    @cached_property
    def calls(self) -> dict[str, list[Call]]:
        """The calls of each tool that has any."""
        return grouped((call.tool, call) for one in self.conversations for call in one.calls)

    @cached_property
    def given(self) -> set[str]:
        """The texts that calls gave as arguments. A map with such keys holds data, and not the fields of a record."""
        pairs = list(leaves([call.args for some in self.calls.values() for call in some]))
        return {leaf for _, leaf in pairs if isinstance(leaf, str)} - {key for path, _ in pairs for key in path}

    @cached_property
    def flags_errors(self) -> bool:
        """Whether the logs mark their refusals."""
        return share(call.flagged for calls in self.calls.values() for call in calls) > 0.03

    def lean(self, tool: str) -> str:
        """Return `read` or `write` as the references suggest, or else as the tool's name does, or ""."""
        return self.kinds.get(tool) or verb_of(tool)

    def successes(self, tool: str) -> list[Call]:
        return [call for call in self.calls[tool] if not call.refused]

    def start(self, task: Task) -> Database:
        database = replace(starting_database(self.spec, self.tables, self.cache, task), sure=True)
        database.changed |= self.hindsight.get(id(task), {})
        return database

    def amend(self, tool: str, **changes: Any) -> None:
        self.entries[tool] = replace(self.entries[tool], **changes)


_K = TypeVar("_K")
_V = TypeVar("_V")


def grouped(pairs: Iterable[tuple[_K, _V]]) -> dict[_K, list[_V]]:
    groups: dict[_K, list[_V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def share(votes: Iterable[object]) -> float:
    """Return the share of the votes that are true, or 0 if there are none."""
    cast = [bool(vote) for vote in votes]
    return sum(cast) / len(cast) if cast else 0.0


def spread(items: Sequence[_V], most: int) -> list[_V]:
    """Return at most that many of the items, evenly spaced."""
    return list(items[:: -(-len(items) // most) or 1])


@cache
def verb_of(tool: str) -> str:
    """Return `read` or `write` as the first known verb in a tool's name suggests, or "". It only breaks ties."""
    words = (word.lower() for word in re.findall("[A-Za-z][a-z]+|[A-Z]+", tool))
    kinds = (("read", _READS), ("write", _WRITES))
    return next((kind for word in words for kind, verbs in kinds if word in verbs.split()), "")


def _call(name: str, args: Json, step: Step, last: bool) -> Call:
    value, styles = decode(step.observation)
    value = Encoded(value, styles) if isinstance(value, str) and styles else value
    return Call(name, args, step.observation, value, styles, plain(value), step.failed, last)


def _declare(declared: dict[str, Tool], varying: set[str], tools: Iterable[Tool]) -> None:
    """Note the tools. Where episodes declare one in different ways, only its calls can say what it takes."""
    for tool in tools:
        other = declared.setdefault(tool.name, tool).parameters
        if other is not None and other != tool.parameters:
            varying.add(tool.name)
        declared[tool.name] = replace(tool, parameters=None) if tool.name in varying else tool


def _kind(tool: str, step: Step) -> tuple[str, str]:
    """Return the tool, with the first letters of its result if that is as short as a refusal."""
    return tool, re.sub(r"\S*\d\S*|\W", "", step.observation)[:24] if len(step.observation) < 120 else ""


def gather(episodes: Iterable[Episode]) -> Study:
    """Read as many conversations as can teach something, so that time and memory do not grow with the logs.

    One whose task has setup calls is left out, since what those did is not yet known.
    """
    study, varying, tools, kinds = Study([], {}), set[str](), Counter[str](), Counter[tuple[str, str]]()
    for episode in (one for one in episodes if uses_spec(one.task.domain) and not one.task.setup):
        _declare(study.declared, varying, episode.task.spec.tools)
        steps = [(*read_call(step.action.text), step) for step in episode.steps if is_call(step.action.text)]
        steps = [(name, args, step) for name, args, step in steps if args is not None]
        study.declared |= {name: Tool(name=name) for name, _, _ in steps if name not in study.declared}
        steps = [one for one in steps if is_observed(one[2])]
        found = [_kind(name, step) for name, _, step in steps]
        if any(tools[one[0]] < _ENOUGH or (kinds[one] < _RARE and tools[one[0]] < 2 * _ENOUGH) for one in found):
            tools.update(tool for tool, _ in found)
            kinds.update(found)
            final = episode.steps[-1] if episode.outcome != "truncated" else None
            calls = [_call(name, args, step, step is final) for name, args, step in steps]
            study.conversations.append(Conversation(copy.copy(episode.task), calls, episode.outcome == "success"))
    return study


def mentions(call: Call, key: str) -> bool:
    return key in call.text and re.search(rf"(?<![\w.-]){re.escape(key)}(?![\w-]|\.\d)", call.text) is not None


def reads_as_error(call: Call) -> bool:
    if len(call.text) > 2000:
        return False
    inner = call.shown[0] if isinstance(call.shown, list) and len(call.shown) == 1 else call.shown
    if (
        isinstance(inner, dict)
        and len(inner) < 6
        and any(
            type(code := inner.get(name)) is int and 400 <= code < 600
            for name in ("status", "code", "status_code", "statusCode")
        )
    ):
        return True
    return looks_like_error(inner if isinstance(inner, str) else json.dumps(inner))
