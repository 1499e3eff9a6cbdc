"""Finds what changed between two sightings of each field, and which call in between changed it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, JsonPath, part_at
from steerworld.toolspec.database import SINGLETONS
from steerworld.toolspec.infer.calls import Call, Study, grouped, share
from steerworld.toolspec.infer.views import same_value
from steerworld.toolspec.model import STATE
from steerworld.toolspec.selectors import Name
from steerworld.toolspec.unknown import UNKNOWN, Unknown

_LEAST_PRECISION, _ANY = 0.1, "\0"


class Cause(NamedTuple):
    """A tool that may write one field of the records that one of its selectors finds. No path is a deletion."""

    tool: str
    selector: str
    path: JsonPath


@dataclass(eq=False)
class _Interval:
    """The successful calls from one moment at which a field was known to the next."""

    name: Name
    path: JsonPath
    old: Json
    new: Json
    calls: list[Call]
    suspects: list[tuple[Cause, Call]] = field(default_factory=list)

    @cached_property
    def changed(self) -> bool:
        return not same_value(self.old, self.new)

    def is_given_by(self, call: Call) -> bool:
        """Return whether the field changed to the value of that call's argument of the same name."""
        given = (value for name, value in call.args.items() if self.path[-1:] == (name,))
        return any(not isinstance(one, bool) and same_value(one, self.new) for one in given) and self.changed


@dataclass
class Changes:
    causes: dict[Cause, int] = field(default_factory=dict)
    """Each with the number of changes that it explains."""
    steady: Counter[Cause] = field(default_factory=Counter)
    """How often each field was seen to stay as it was across a call."""
    changed: set[Call] = field(default_factory=set)
    unchanged: set[Call] = field(default_factory=set)
    volatile: set[tuple[str, JsonPath]] = field(default_factory=set)
    """The fields, by table, that changed in ways that no selector accounts for."""
    suspected: set[str] = field(default_factory=set)
    """The tools that most likely made those changes."""


def _touched(study: Study, call: Call) -> dict[Name, list[str]]:
    """Return the selectors that find each record. A lookup whose key is not known yet may find any of its table."""
    select = study.entries[call.tool].select
    blind = (
        ((select[name].table, _ANY), name)
        for name, found in call.run.selections.items()
        if select[name].key and not select[name].each and isinstance(found.value, Unknown) and not found.names
    )
    pairs = (
        (name, selector)
        for selector, found in call.run.selections.items()
        if not selector.startswith("all_") or study.lean(call.tool) != "read"
        for name in dict.fromkeys(found.names)
        if name[0]
    )
    return grouped([*pairs, *blind, (SINGLETONS[STATE], STATE)])


def _intervals(study: Study, readers: Collection[str]) -> Iterator[_Interval]:
    reads = {*readers, *(tool for tool, kind in study.kinds.items() if kind == "read")}
    read = {(tool, one.name[0], one.path) for tool in reads for call in study.calls[tool] for one in call.sightings}
    for task, calls, _ in study.conversations:
        start, writes = study.start(task), list[tuple[Call, dict[Name, list[str]]]]()
        last: dict[tuple[Name, JsonPath], tuple[int, Json]] = {}
        born: dict[Name, int] = {}
        for call in calls:
            is_read = study.declared[call.tool].read_only or (call.tool in readers and study.lean(call.tool) == "read")
            if not call.refused and not is_read:
                writes.append((call, _touched(study, call)))
            for name in ((table, str(key)) for table, keys in call.made.items() for key in keys):
                born[name] = len(writes) - 1
                last = {place: known for place, known in last.items() if place[0] != name}
            for name, path, value, _ in call.sightings:
                record = UNKNOWN if name in born else start.find(name)
                first = UNKNOWN if not isinstance(record, dict) else part_at(record, path)
                since, old = last.get(
                    (name, path), (max(0, born.get(name, 0)), first if path else record is not None or ABSENT)
                )
                last[name, path] = len(writes), value
                if since < len(writes):
                    between = writes[since:]
                    suspects = [
                        (Cause(one.tool, selector, path), one)
                        for one, touched in between
                        for selector in touched.get(name, touched.get((name[0], _ANY), []))
                        if (one.tool, name[0], path) not in read
                    ]
                    likely = [pair for pair in suspects if study.kinds.get(pair[0].tool) != "read"]
                    interval = _Interval(name, path, old, value, [one for one, _ in between], likely or suspects)
                    givers = [pair for pair in likely if not isinstance(old, Unknown) and interval.is_given_by(pair[1])]
                    interval.suspects = givers or interval.suspects
                    yield interval


def _explain(study: Study, intervals: list[_Interval], order: Callable[[Cause], float]) -> dict[Cause, int]:
    """Return the causes of one field's changes. The one that is most often followed by a change is taken first."""
    by_cause = grouped((cause, one) for one in intervals for cause in dict(one.suspects))
    taken: dict[Cause, set[_Interval]] = {}
    explained: set[_Interval] = set()
    while True:
        scores = {}
        for cause, some in by_cause.items():
            rest = [one for one in some if one not in explained]
            hits = sum(one.changed for one in rest)
            least = (
                3 * _LEAST_PRECISION
                if cause.selector == STATE or study.lean(cause.tool) == "read"
                else _LEAST_PRECISION
            )
            is_chance = study.kinds.get(cause.tool) == "read" and hits < max(3, 0.6 * len(rest))
            if (
                hits
                and not is_chance
                and (
                    hits >= least * len(rest)
                    or any(one.is_given_by(call) for one in rest for other, call in one.suspects if other == cause)
                    or sum(len(one.calls) == 1 for one in rest if one.changed) > 0.3 * hits + 1
                )
            ):
                scores[cause] = hits / (len(rest) + 1) + order(cause)
        if not scores:
            break
        best = max(scores, key=scores.__getitem__)
        taken[best] = {one for one in by_cause[best] if one.changed}
        explained |= set(by_cause[best])
    for cause in sorted(taken, key=lambda one: (len(taken[one]), order(one))):
        if taken[cause] <= {one for other, some in taken.items() if other != cause for one in some}:
            del taken[cause]
    found = {}
    for (
        cause,
        changed,
    ) in taken.items():  # Of two selectors that find the changed records, the more direct one is meant.
        rivals = (one for one in by_cause if one.tool == cause.tool and changed <= set(by_cause[one]))
        found[max(rivals, key=order)] = len(changed)
    return found


def _note_outcomes(interval: _Interval, changes: Changes) -> None:
    """Give the value that was seen to the last call that could have left it."""
    writers = list(dict.fromkeys(call for cause, call in interval.suspects if cause in changes.causes))
    makers = [call for call in interval.calls if interval.name[1] in map(str, call.made.get(interval.name[0], ()))]
    for call in (writers or (makers if interval.path else []))[-1:]:
        call.left[interval.name, interval.path] = interval.new
    if not isinstance(interval.old, Unknown):
        if interval.changed and len(writers) == 1:
            changes.changed.add(writers[0])
        elif not interval.changed:
            changes.unchanged.update(writers if len(writers) == 1 else ())
            changes.steady.update({cause for cause, _ in interval.suspects})


def find_changes(study: Study, readers: Collection[str]) -> Changes:
    """Attribute each change to a call, and note in each call the values that it left."""

    def order(cause: Cause) -> float:
        is_search = cause.selector != STATE and not study.entries[cause.tool].select[cause.selector].key
        position = [*study.entries[cause.tool].select, STATE].index(cause.selector)
        return {"write": 0.05, "": 0.0, "read": -0.05}[study.lean(cause.tool)] - 0.001 * position - 0.03 * is_search

    changes, intervals = Changes(), list(_intervals(study, readers))
    for call in (call for calls in study.calls.values() for call in calls):
        call.left = {}
    known = grouped(((one.name[0], one.path), one) for one in intervals if not isinstance(one.old, Unknown))
    for (table, path), some in known.items():
        if not any(one.changed for one in some):
            continue
        causes = _explain(study, [one for one in some if path or one.old is True], order)
        if not path:  # A record that is missing from a result has been deleted only if that nearly always follows.
            rates = {cause: share(one.changed for one in some if cause in dict(one.suspects)) for cause in causes}
            causes = {
                cause: hits
                for cause, hits in causes.items()
                if rates[cause] >= 0.6
                and study.kinds.get(cause.tool) != "read"
                and (
                    hits > 1 + len(study.successes(cause.tool)) // 50
                    or len(study.successes(cause.tool)) < 10
                    or (rates[cause] == 1 and hits > 1 and study.lean(cause.tool) == "write")
                )
            }
        changes.causes |= causes
        strays = [one for one in some if path and one.changed and not any(cause in causes for cause, _ in one.suspects)]
        if len(strays) > 0.02 * sum(one.changed for one in some):
            changes.volatile.add((table, path))
            tools = Counter(call.tool for one in strays for call in one.calls if study.kinds.get(call.tool) != "read")
            changes.suspected.update(tool for tool, _ in tools.most_common(1))
    for interval in intervals:
        _note_outcomes(interval, changes)
    changes.changed |= {call for calls in study.calls.values() for call in calls if any(call.made.values())}
    changes.unchanged -= changes.changed
    return changes
