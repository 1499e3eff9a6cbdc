"""Runs a conversation's calls through a spec, and tells whether two conversations end in the same state.

Only what the spec is sure of is compared. A call whose effects it is not sure of leaves a mark, which is the call
itself, and the marks must be the same too.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

from steerworld.core.seeds import digest_of
from steerworld.core.types import Json, Task
from steerworld.core.values import ABSENT, JsonPath, is_number, leaves, name_of, part_at, with_part
from steerworld.toolspec.database import Database, key_text
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.model import SESSION, RecordType, ToolEntry
from steerworld.toolspec.selectors import Name
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import Unknown, has_unknown

_NEW = "\0new"
_WORD = re.compile(r"[\w#-]+")


class MadeCall(NamedTuple):
    """A call of a conversation, with what came of it."""

    tool: str
    args: Json
    refused: bool = False
    given: Mapping[int, str] = MappingProxyType({})
    """The fresh IDs and times that its result showed, by their number."""


@dataclass
class EndState:
    records: dict[Name, Json] = field(default_factory=dict)
    """Those that differ from the start. None is one that was deleted."""
    made: tuple[Name, ...] = ()
    holders: dict[Name, frozenset[str]] = field(default_factory=dict)
    """For each new key that could be another value too, as a number could, the only fields that may hold it."""
    key_fields: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The fields in which each table's records may hold their own keys."""
    marks: list[tuple[Json, Json]] = field(default_factory=list)
    """Each with the record that it bears on first. Only marks on the same record have an order."""
    taint: str = ""
    """Why this conversation cannot win, whatever its state."""
    start: Database = field(default_factory=lambda: Database({}), compare=False, repr=False)
    database: Database = field(default_factory=lambda: Database({}), compare=False, repr=False)
    """All the records, as far as the spec is sure of them."""


class _Names:
    """The names that stand for the keys of new records."""

    def __init__(self, names: Mapping[Name, str], end: EndState) -> None:
        self.names, self._keys = names, end.key_fields
        self._anywhere = {name[1]: new for name, new in names.items() if name not in end.holders}
        self._in_fields = {(one, name[1]): new for name, new in names.items() for one in end.holders.get(name, ())}

    def of(self, value: Json, holder: str) -> Json:
        """Return a text or a whole number with any new key in it renamed. `holder` is the field that it is in."""
        if (new := self._in_fields.get((holder, str(value)))) is not None:
            return new
        if not (self._anywhere and isinstance(value, str)):
            return value
        return self._anywhere.get(value) or _WORD.sub(lambda word: self._anywhere.get(word[0], word[0]), value)

    def record(self, name: Name, record: Json) -> Json:
        """Return a record that can be compared. A new record's own key field says nothing more than its name."""
        if name in self.names and isinstance(record, dict):
            own = self._keys[name[0]]
            record = {key: part for key, part in record.items() if not (key in own and key_text(part) == name[1])}
        return _comparable(record, self)


def _comparable(value: Json, names: _Names | None = None, holder: str = "") -> Json:
    """Return a value in which null is absent, 1 is 1.0, every unknown is alike, and new keys have these names."""
    if isinstance(value, dict):
        members = ((key, part) for key, part in value.items() if part is not None)
        return {names.of(key, holder) if names else key: _comparable(part, names, key) for key, part in members}
    if isinstance(value, list):
        return [_comparable(item, names, holder) for item in value]
    if isinstance(value, float):
        value = round(value, 6)
        value = int(value) if value.is_integer() else value
    if isinstance(value, Unknown):
        return "\0unknown"
    return names.of(value, holder) if names and type(value) in (str, int) else value


def _text(value: Json) -> str:
    return json.dumps(value, sort_keys=True)


def _has_unheard_argument(tool: ToolEntry, args: Json) -> bool:
    """Return whether a call has an argument that neither the tool's input nor its rules name. It could do anything."""
    listed = part_at(tool.input, ("properties",))
    if tool.function or not isinstance(listed, dict):
        return False
    others = (name for name, value in args.items() if name not in listed and value is not None)
    return any(not re.search(rf"\bargs\.{re.escape(name)}\b", repr(tool)) for name in others)


def _mark(toolbox: Toolbox, answer: Answer, doubtful: bool) -> tuple[Json, Json] | None:
    """Return the mark that a successful call leaves, if any.

    The order of a list does not matter in it where the effects read that list, since they show what the order does.
    """
    tool = toolbox.spec.tools[answer.tool]
    unsure = any(has_unknown(edit.value) for edit in answer.sure.edits if edit.name[0] != SESSION)
    unheard = _has_unheard_argument(tool, answer.args)
    if tool.kind != "write" or not (tool.opaque is not None or doubtful or unsure or unheard):
        return None
    unexplained = {edit.path[:1] for edit in answer.sure.edits if has_unknown(edit.value)} - {
        (one.partition(".")[0],) for fields in tool.unseen.values() for one in fields
    }
    ordered = answer.args if unexplained or unheard or not tool.effects else tool.opaque or ()
    args = {
        name: sorted(value, key=_text) if isinstance(value, list) and name not in ordered else value
        for name, value in answer.args.items()
    }
    return _subject(answer), [answer.tool, args]


def _subject(answer: Answer) -> Json:
    """Return the record that a call is about: the last that one of its arguments names, or else any that it finds."""
    found = [one for one in answer.best.selections.values() if one.names and one.names[0][0]]
    given = {key_text(value) for value in answer.args.values()}
    named = [one.names[0] for one in found if one.names[0][1] in given]
    edited = [name for name in named if any(edit.name == name for edit in answer.best.edits)]
    return next((list(name) for name in (*edited[-1:], *named[-1:], *(one.names[0] for one in found))), None)


def _is_lost(record: Json, path: JsonPath) -> bool:
    return bool(path) and any(isinstance(part_at(record, path[:n]), Unknown) for n in range(1, len(path) + 1))


class _Replay:
    def __init__(self, toolbox: Toolbox, task: Task) -> None:
        self.toolbox, self._unseen = toolbox.for_end_states, {n for n, one in toolbox.spec.tools.items() if one.unseen}
        self.executor, self.end = Executor(self.toolbox, task, blank=True), EndState()
        self._start, self._sure = self.executor.sure, list[Answer]()
        self._named: set[Name] = set()
        """The new records whose keys a call chose, so that the keys are part of the state."""
        self._unexplained: set[str | None] = set()
        """What earlier writes were given and no effect accounts for. Each may be the key of a record by now."""

    def answer(self, tool: str, args: Json) -> tuple[Answer, bool]:
        """Return the spec's answer, and whether that is surely a refusal."""
        answer = self.executor.answer(tool, args)
        missing = {key for found in answer.best.selections.values() for _, key in found.missing}
        return answer, answer.refusal is not None and answer.is_certain and missing.isdisjoint(self._unexplained)

    def succeed(self, answer: Answer, given: Mapping[int, str]) -> None:
        success = self.executor.success(answer.tool, answer.args, given)
        given_keys = {key_text(leaf) for _, leaf in leaves(answer.args)}
        created = [edit.name for edit in success.sure.edits if not edit.path and edit.value is not ABSENT]
        self._named |= {name for name in created if name[1] in given_keys and not name[1].isdecimal()}
        # A key that the spec worked out and that is in use must be wrong, and the record under it would be lost.
        overwrites = any(
            name[1] not in given_keys and "/" not in name[1] and self.executor.sure.get(*name) for name in created
        )
        is_doubtful = not answer.is_certain or answer.refusal is not None or success.sure.doubtful or overwrites
        opaque = self.toolbox.spec.tools[answer.tool].opaque or ()
        self._unexplained |= {key_text(leaf) for _, leaf in leaves([answer.args.get(name) for name in opaque])}
        if mark := _mark(self.toolbox, success, is_doubtful):
            self.end.marks.append(mark)
            lost = [self.executor.sure.get(*name) for name in created if overwrites]
            self.end.marks += [(None, [answer.tool, record]) for record in lost]
        else:
            self._sure.append(success)
        self.executor.commit(success)

    def finish(self) -> EndState:
        database = self.end.database = self.executor.settled()
        self.end.start = self._start
        # What a call surely did to a field is lost if the field ends up unknown, so that call leaves a mark after all.
        # So does one whose new record is gone again, if it may also have changed a field unseen.
        for answer in self._sure:
            places = (edit for edit in answer.sure.edits if edit.name[0] != SESSION)
            records = ((database.get(*edit.name), edit.path) for edit in places)
            made = (edit.name for edit in answer.sure.edits if not edit.path and edit.value is not ABSENT)
            is_gone = answer.tool in self._unseen and any(database.get(*name) is None for name in made)
            if is_gone or any(isinstance(record, Unknown) or _is_lost(record, path) for record, path in records):
                self.end.marks.append((None, [answer.tool, answer.args]))
        for name, record in database.changed.items():
            if name[0] != SESSION and _comparable(record) != _comparable(self._start.get(*name)):
                self.end.records[name] = record
        self.end.made = tuple(
            name for name in database.made if self._start.get(*name) is None and name not in self._named
        )
        kinds = self.toolbox.spec.records
        self.end.key_fields = {table: (kind.key or "id",) for table, kind in kinds.items()}
        for table, key in self.end.made:
            others = (one for one in kinds if one != table)
            if key.isdecimal() or len(key) < 2 or any(database.get(one, key) is not None for one in others):
                self.end.holders[table, key] = _holders(table, kinds)
        return self.end


def _holders(table: str, kinds: Mapping[str, RecordType]) -> frozenset[str]:
    """Return the fields that hold a table's keys: those that the spec names, or else those named after the table."""
    kind, stem = kinds[table], table.removesuffix("s")
    named = kind.named_by or (table, stem, kind.key, *(stem + end for end in ("_id", "_ids", "Id", "Ids")))
    return frozenset(named) - {other.key for name, other in kinds.items() if name != table}


def end_of_conversation(toolbox: Toolbox, task: Task, calls: Iterable[MadeCall]) -> EndState:
    """Run the calls as they really went. A write that was refused, where the spec cannot say why, taints the end."""
    replay, aliases = _Replay(toolbox, task), dict[str, str]()
    for tool, args, refused, given in calls:
        aliases |= {shown: shown for shown in given.values()}
        renamed = args if refused else with_made_keys(replay.executor, tool, args, aliases)
        answer, surely_refused = replay.answer(tool, renamed)
        if refused != surely_refused and toolbox.spec.tools[tool].kind == "write":
            why = "was refused, and might really have succeeded" if refused else "succeeded, and must be refused"
            replay.end.taint = replay.end.taint or f"a call of {tool} {why}"
        if refused or surely_refused:
            replay.executor.skip()
        else:
            replay.succeed(answer, given)
    return replay.finish()


def with_made_keys(executor: Executor, tool: str, args: Json, aliases: dict[str, str]) -> Json:
    """Return the arguments, with the made-up key of a new record in place of the one that it really got."""
    if not executor.drawn:
        return args
    missing = (name for found in executor.answer(tool, args).best.selections.values() for name in found.missing)
    for table, key in (name for name in missing if name[1] not in aliases):
        unnamed = (k for t, k in reversed(executor.drawn) if t == table and k not in aliases.values())
        if (made := next(unnamed, None)) is not None and (len(made) == len(key) or made.isdigit() == key.isdigit()):
            aliases[key] = made
    for path, leaf in leaves(args):
        if (made := aliases.get(key_text(leaf) or "")) is not None and made != key_text(leaf):
            args = with_part(args, path, int(made) if is_number(leaf) and made.isdigit() else made)
    return args


class _Reading(NamedTuple):
    """One way to match the keys in a reference with the records that it makes."""

    end: EndState
    refusals: int
    matched: frozenset[str]


def _read_reference(toolbox: Toolbox, task: Task, calls: Sequence[tuple[str, Json]], wrong: Iterable[str]) -> _Reading:
    """Run a reference, in which the `wrong` keys are those of no new record."""
    replay, aliases, refusals = _Replay(toolbox, task), {key: key for key in wrong}, 0
    for tool, args in calls:
        # A tool often takes a value of another type than it declares, so only the other faults are sure to be refused.
        if (
            tool in toolbox.inputs
            and (fault := toolbox.inputs[tool].fault(args))
            and "is not of type" not in fault.reason
        ):
            continue
        answer, surely_refused = replay.answer(tool, with_made_keys(replay.executor, tool, args, aliases))
        refusals += surely_refused and any(one.missing for one in answer.best.selections.values())
        if surely_refused:
            replay.executor.skip()
        else:
            replay.succeed(answer, {})
    return _Reading(replay.finish(), refusals, frozenset(key for key, made in aliases.items() if key != made))


def end_of_reference(
    toolbox: Toolbox, task: Task, calls: Sequence[tuple[str, Json]], shown: Collection[str] = ()
) -> EndState:
    """Run a task's reference calls. One that is surely refused changes nothing, and any other is taken to succeed.

    A key that the start lacks is either a new record's or a mistake. Where several could be the same record's, it is
    one that a result has `shown`, or else the one with which the most calls find their records.
    """
    first = _read_reference(toolbox, task, calls, ())
    others = (_read_reference(toolbox, task, calls, [key]) for key in sorted(first.matched) if first.refusals)
    return min([first, *others], key=lambda one: (-len(one.matched.intersection(shown)), one.refusals)).end


def _canonical(end: EndState, *, renamed: bool) -> tuple[dict[str, Json], dict[str, Json]]:
    """Return the records and the marks. If `renamed`, each new record's key is a name made from its contents."""
    keys, made = dict[Name, str](), end.made if renamed else ()
    hidden = _Names(dict.fromkeys(made, _NEW), end)
    for one in made:
        name = _NEW + digest_of(_text([one[0], hidden.record(one, end.records.get(one))]))
        keys[one] = name + "+" * sum(other.startswith(name) for other in keys.values())
    names = _Names(keys, end)
    records = {f"{one[0]} {keys.get(one, one[1])}": names.record(one, record) for one, record in end.records.items()}
    marks: dict[str, Json] = defaultdict(list)
    for on, call in end.marks:
        record = on and [on[0], keys.get(tuple(on), on[1])]
        marks[_text([record, call[0]])].append(_comparable(call, names))
    return records, {on: sorted(some, key=_text) if on.startswith("[null") else some for on, some in marks.items()}


def _shown(value: Json) -> Json:
    """Return a comparable value as people should read it."""
    text = re.sub(r"\\u0000new[0-9a-f]*\+*", "(new)", json.dumps(None if value is ABSENT else value))
    return json.loads(text.replace("\\u0000unknown", "(unknown)"))


def _unlike(found: Json, wanted: Json, path: JsonPath = ()) -> Iterator[tuple[JsonPath, Json, Json]]:
    """Yield the path and both values of each field in which two records differ."""
    if isinstance(found, dict) and isinstance(wanted, dict):
        for key in found | wanted:
            yield from _unlike(found.get(key, ABSENT), wanted.get(key, ABSENT), (*path, key))
    elif found != wanted:
        yield path, found, wanted


def differences(end: EndState, wanted: EndState) -> Iterator[dict[str, Json]]:
    """Yield each way in which an end state differs from the one that is wanted.

    Each has a `reason`. One in a record or in the calls that count also has the `record` and `field`, with what was
    `found` and what is `wanted`, where null stands for nothing.
    """
    if end.taint:
        yield {"reason": end.taint}
    if _canonical(end, renamed=False) == _canonical(wanted, renamed=False):
        return
    (records, marks), (wanted_records, wanted_marks) = (_canonical(one, renamed=True) for one in (end, wanted))
    for name in records | wanted_records:
        if records.get(name, ABSENT) != wanted_records.get(name, ABSENT):
            table, _, key = name.partition(" ")
            first, label = _comparable(end.start.get(table, key)), name.partition(_NEW)[0].strip()
            reason = f"the record {label} differs from the reference's"
            unlike = list(_unlike(records.get(name, first), wanted_records.get(name, first))) or [((), None, None)]
            for path, found, goal in unlike:
                place = {"record": _shown(name).strip(), "field": _shown(name_of(path))}
                yield {"reason": reason, **place, "found": _shown(found), "wanted": _shown(goal)}
    for on in (on for on in marks | wanted_marks if marks.get(on) != wanted_marks.get(on)):
        record, tool = json.loads(on)
        found, goal = ([_shown(args) for _, args in side.get(on, ())] for side in (marks, wanted_marks))
        place = {"record": " ".join(_shown(record) or ()).strip(), "field": ""}
        yield {"reason": f"the calls of {tool} differ from the reference's", **place, "found": found, "wanted": goal}


def difference(end: EndState, wanted: EndState) -> str:
    """Return the first reason that an end state differs from the one that is wanted, or "" if it does not."""
    return next((str(one["reason"]) for one in differences(end, wanted)), "")
