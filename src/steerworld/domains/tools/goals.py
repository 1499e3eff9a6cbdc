"""A task's goal: reach the end state of its reference actions, change nothing else, and give its answers.

No tool is run to find that state. It is made of what the spec says that each reference write sets.
"""

from dataclasses import dataclass, field
from typing import NamedTuple

from steerworld.core.answers import says_as_text
from steerworld.core.errors import SteerworldError, require
from steerworld.core.serialisation import from_plain
from steerworld.core.types import Json, Task
from steerworld.core.values import ABSENT, contains, key_of, part_at, same
from steerworld.toolspec.calls import CallResult
from steerworld.toolspec.expressions import evaluate_sorted
from steerworld.toolspec.model import Shown, ToolEntry
from steerworld.toolspec.selectors import Name, Record, State
from steerworld.toolspec.state import TrackedState
from steerworld.toolspec.toolbox import Toolbox


@dataclass(frozen=True, kw_only=True)
class Reference:
    """One reference action of a goal."""

    name: str
    arguments: dict[str, Json] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StoredGoal:
    """A goal as a task stores it."""

    actions: tuple[Reference, ...] = ()
    answers: tuple[str, ...] = ()
    condition: str = ""
    """An expression that must hold of the end state. The actions are then only one way to get there."""
    unjudged: dict[str, Json] = field(default_factory=dict)
    """What else success depends on, such as the customer's own actions. No ledger can judge a goal that has any."""


class _Write(NamedTuple):
    """A successful write by the agent."""

    name: str
    args: dict[str, Json]
    lasting: bool
    """Whether it has an effect that the final values of its echoed fields do not show, such as a payment."""

    def is_of(self, reference: Reference) -> bool:
        return self.name == reference.name and contains(self.args, reference.arguments)


@dataclass
class Progress:
    """What the agent has done so far: its writes, its messages, and the records that it has changed or made."""

    writes: list[_Write] = field(default_factory=list)
    said: list[str] = field(default_factory=list)
    before: dict[Name, Record] = field(default_factory=dict)
    """Each record that a write has shown, as it was before the first such write."""
    made: dict[Name, Record] = field(default_factory=dict)
    changeable: dict[Name, set[str]] = field(default_factory=dict)

    def add(self, result: CallResult, state: State) -> None:
        """Record a successful write. `state` is the state before it."""
        lasting = not any(one.place.written for one in result.matches)
        for match in result.matches:
            old, place = state.get(*match.name), match.place
            if place.new:
                self.made[match.name] = match.shown
            elif place.written and match.name not in self.made:
                self.before.setdefault(match.name, old or {})
            self.changeable.setdefault(match.name, set()).update(place.changes)
            lasting = lasting or any(not same(part_at(old, (n,)), match.shown.get(n, ABSENT)) for n in place.appends)
        self.writes.append(_Write(result.call.name, result.call.args, lasting))


@dataclass
class _ExpectedRecord:
    """The end state that the goal requires of one record. A new record has no key yet."""

    table: str
    key: str | None
    removed: bool = False
    values: Record = field(default_factory=dict)
    changeable: set[str] = field(default_factory=set)


def _echoes(place: Shown, reference: Reference) -> Record:
    """Return the field values that the reference's arguments set."""
    values = {name: evaluate_sorted(one, {"args": reference.arguments}) for name, one in place.echoes.items()}
    return {name: value for name, value in values.items() if value is not ABSENT}


def _target(tool: ToolEntry, place: Shown, reference: Reference) -> str | None:
    """Return the key of the record that the reference writes, if its arguments give it."""
    lookups = (one.key for one in tool.select.values() if one.table == place.table and one.key and not one.each)
    return next(filter(None, (key_of(evaluate_sorted(key, {"args": reference.arguments})) for key in lookups)), None)


class Goal:
    """A task's goal, which is judged from the agent's progress and the state."""

    def __init__(self, stored: StoredGoal, toolbox: Toolbox, start: TrackedState) -> None:
        self._answers, self._tools = stored.answers, toolbox.spec.tools
        self._references = [one for one in stored.actions if self._tools[one.name].kind == "write"]
        self._expected: list[_ExpectedRecord] = []
        for reference in self._references:
            tool = self._tools[reference.name]
            for place in (one for one in tool.shows if one.written):
                key = None if place.new else _target(tool, place, reference)
                if place.new or key is not None:
                    expected = self._entry(place.table, key, start)
                    echoes = _echoes(place, reference).items()
                    expected.values |= {name: value for name, value in echoes if f"echo:{name}" not in tool.exceptions}
                    expected.changeable.update(place.changes)
                    expected.removed = place.removed

    def _entry(self, table: str, key: str | None, start: TrackedState) -> _ExpectedRecord:
        """Return the expected end state of a record, adding one if there is none.

        A key that the initial state lacks is taken to be that of the record which the reference made last.
        """
        made = key is not None and start.closed and not start.exists((table, key))
        earlier = [one for one in self._expected if one.table == table and one.key == (None if made else key)]
        if key is None or not earlier:
            self._expected.append(_ExpectedRecord(table, key))
        return self._expected[-1] if key is None or not earlier else earlier[-1]

    def is_met(self, progress: Progress, state: State) -> bool:
        answered = all(any(says_as_text(message, answer) for message in progress.said) for answer in self._answers)
        return answered and self._writes_fit(progress, state) and self._state_fits(progress, state)

    def _writes_fit(self, progress: Progress, state: State) -> bool:
        """Return whether each lasting write is a reference write, and each reference write was made or is needless."""
        left = list(self._references)
        for write in sorted(progress.writes, key=lambda one: not one.lasting):
            if match := next(filter(write.is_of, left), None):
                left.remove(match)
            elif write.lasting:
                return False
        return all(self._needless(reference, state) for reference in left)

    def _needless(self, reference: Reference, state: State) -> bool:
        """Return whether the state leaves a reference write nothing to do. New records are left to `_state_fits`."""
        tool = self._tools[reference.name]
        places = [one for one in tool.shows if one.written]
        return bool(places) and all(
            place.new
            or (record := state.get(place.table, _target(tool, place, reference)), place.removed) == (None, True)
            or (bool(place.echoes) and contains(record, _echoes(place, reference)))
            for place in places
        )

    def _state_fits(self, progress: Progress, state: State) -> bool:
        """Return whether the expected records are in their end states, and nothing else was made or changed."""

        def fits(name: Name, old: Record, expected: _ExpectedRecord) -> bool:
            if (new := state.get(*name)) is None or expected.removed:
                return new is None and expected.removed
            others = progress.changeable.get(name, set()) - expected.changeable
            return contains(new, expected.values) and all(same(old.get(f, ABSENT), new.get(f, ABSENT)) for f in others)

        made = {name: created for name, created in progress.made.items() if state.get(*name) is not None}
        for expected in (one for one in self._expected if one.key is None and not one.removed):
            match = next(
                (name for name in made if name[0] == expected.table and fits(name, made[name], expected)), None
            )
            if match is None:
                return False
            del made[match]
        named = {(one.table, one.key): one for one in self._expected if one.key is not None}
        return not made and all(
            fits(name, progress.before.get(name, {}), named.get(name, _ExpectedRecord(*name)))
            for name in {*named, *progress.before}
        )


def read_goal(task: Task, toolbox: Toolbox) -> StoredGoal | None:
    """Return the task's goal. It has none if a part is unjudged, or a reference's tool was never seen to answer."""
    tools = toolbox.spec.tools
    if task.goal is None or not tools:
        return None
    try:
        stored = from_plain(StoredGoal, task.goal, "goal")
        require(all(one.strip() for one in stored.answers), "An answer of its goal is empty; remove it.")
    except SteerworldError as error:
        raise SteerworldError(f"Task {task.id!r}: {error}") from error
    reachable = all(one.name in tools and tools[one.name].kind != "unsupported" for one in stored.actions)
    return stored if reachable and not stored.unjudged and (toolbox.runs or not stored.condition) else None
