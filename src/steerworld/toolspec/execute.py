"""Executes a spec through one conversation: it answers calls, says how sure it is, and follows what really happened.

There are two databases. One holds the best guess, and in the other every doubt is an `Unknown`. A call is first run
on the second, and needs the first only if something in that run was unknown.
"""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

from steerworld.core.calls import read_call
from steerworld.core.errors import require
from steerworld.core.types import Json, Task
from steerworld.core.values import ABSENT, JsonPath, leaves, same
from steerworld.toolspec.codecs import encode
from steerworld.toolspec.database import SINGLETONS, Database, starting_database, with_changes
from steerworld.toolspec.functions import run_function
from steerworld.toolspec.matching import Difference, Match, compare
from steerworld.toolspec.model import Rule
from steerworld.toolspec.program import NOT_FOUND, ToolRun
from steerworld.toolspec.refusals import is_other_message, looks_refused
from steerworld.toolspec.selectors import Name
from steerworld.toolspec.settling import forget_unshown, is_unshown, settle
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unforeseeable import Draws, Slot
from steerworld.toolspec.unknown import UNKNOWN, Unknown, has_unknown

Pending = tuple[int, Callable[[Database], None], Callable[[Database], None]]
"""A delayed effect: the successful calls that it still waits for, and what it does to each database."""


@dataclass(frozen=True)
class Answer:
    """What a spec says of one call, before it is known what really happens."""

    tool: str
    args: Json
    best: ToolRun
    sure: ToolRun
    made_up: tuple[str, ...]
    """The fresh IDs and times in the sure run's value."""
    style: str

    @property
    def refusal(self) -> Rule | None:
        return self.best.refusal

    @property
    def is_certain(self) -> bool:
        """Whether the spec is sure that the call succeeds, or is sure that it is refused."""
        return not self.sure.doubtful and (self.sure.refusal is None) == (self.best.refusal is None)

    @property
    def expected(self) -> Json:
        """The result, with an `Unknown` wherever the spec is not sure of it."""
        return self.sure.value if self.is_certain and self.sure.value is not ABSENT else UNKNOWN

    @property
    def is_guess(self) -> bool:
        return any(isinstance(part, Unknown) and not is_unshown(part) for _, part in leaves(self.expected))

    @property
    def rule(self) -> JsonPath:
        """The keys, in the spec file, of the part that writes the result."""
        return ("tools", self.tool, *(("requires", self.refusal.name) if self.refusal else ("result",)))

    @cached_property
    def text(self) -> str:
        value = self.best.value
        if value is ABSENT:
            return NOT_FOUND.error if self.refusal is NOT_FOUND else "Error: the call failed"
        return value if isinstance(value, str) else encode(value, self.style)


class Executor:
    """One conversation's state under a spec of format 2. With `blank`, clocks and random values are all alike."""

    def __init__(self, toolbox: Toolbox, task: Task, *, blank: bool = False) -> None:
        self.toolbox, self._task_id, self._blank = toolbox, task.id, blank
        self.best = starting_database(toolbox.spec, toolbox.tables, toolbox.cache, task)
        self.sure = replace(self.best.copy(), sure=True)
        self._calls, self._pending = 0, tuple[Pending, ...]()
        self._last: Answer | None = None
        self.drawn: tuple[Name, ...] = ()
        """The new records whose keys were made up."""
        if task.setup:
            self._set_up(task)

    def _set_up(self, task: Task) -> None:
        """Make the task's setup calls. Its `changes` are to the records as those leave them."""
        self.best = starting_database(
            self.toolbox.spec, self.toolbox.tables, self.toolbox.cache, replace(task, changes=None)
        )
        self.sure = replace(self.best.copy(), sure=True)
        for tool, args in map(read_call, task.setup):
            is_known = args is not None and tool in self.toolbox.spec.tools
            require(is_known, f"The setup of task {task.id!r:.60} calls no tool of the spec; correct it.")
            self.commit(self.answer(tool, args))
        self.best, self.sure = with_changes(self.best, task.changes), with_changes(self.sure, task.changes)

    def __deepcopy__(self, _: object) -> Self:
        return copy.copy(self)  # A database is replaced, and never changed, once it is the current one.

    def under(self, toolbox: Toolbox) -> Self:
        """Return a copy that runs other rules on the same records."""
        twin = copy.copy(self)
        twin.toolbox, twin._last = toolbox, None
        return twin

    def _run(
        self,
        tool: str,
        args: Json,
        given: Mapping[int, str],
        shared: Mapping[Slot, Json],
        observed: str | None,
        *,
        sure: bool,
        guarded: bool,
    ) -> tuple[ToolRun, Draws]:
        program, seed, clock = self.toolbox.program(tool), (self._task_id, self._calls), self.toolbox.spec.clock
        draws = Draws(sure=sure, seed=seed, clock=clock, given=given, blank=self._blank, shared=shared)
        run = program.bind(self.sure if sure else self.best, args, draws)
        if program.tool.function:
            run_function(tool, program.tool.function, run, self.best)
            return run, draws
        if guarded:
            program.guard(run)
        if not run.refusal:
            program.succeed(run, observed)
        return run, draws

    def _answer(
        self, tool: str, args: Json, given: Mapping[int, str], observed: str | None = None, *, guarded: bool
    ) -> Answer:
        sure, draws = self._run(tool, args, given, {}, observed, sure=True, guarded=guarded)
        if draws.lacks_keys:
            proposed = self._run(tool, args, {}, {}, observed, sure=False, guarded=False)[1].drawn
            sure, draws = self._run(tool, args, given, proposed, observed, sure=True, guarded=guarded)
        entry, used = self.toolbox.spec.tools[tool], self.toolbox.program(tool).names & SINGLETONS.keys()
        if (
            sure.doubtful
            or sure.delayed
            or sure.value is ABSENT
            or has_unknown([sure.value, *(edit.value for edit in sure.edits)])
            or any(has_unknown(sure.scope.get(name)) for name in (*entry.values, *entry.select, *used))
        ):
            best, _ = self._run(tool, args, {}, draws.drawn, observed, sure=False, guarded=guarded)
        else:
            best = replace(sure, database=self._with_edits(sure))
        style = (best.refusal and best.refusal.format) or entry.format or self.toolbox.spec.format
        return Answer(tool, args, best, sure, tuple(draws.values), style)

    def _with_edits(self, sure: ToolRun) -> Database:
        if not sure.edits:
            return self.best
        database = replace(self.best.copy(), made=self.best.made + sure.database.made[len(self.sure.made) :])
        for edit in sure.edits:
            database.apply(edit)
        return database

    def answer(self, tool: str, args: Json) -> Answer:
        """Run a call, and leave the state as it is."""
        last = self._last
        if last is None or last.tool != tool or (last.args is not args and not same(last.args, args)):
            last = self._last = self._answer(tool, args, {}, guarded=True)
        return last

    def success(
        self, tool: str, args: Json, given: Mapping[int, str] | None = None, observed: str | None = None
    ) -> Answer:
        """Run a call as if no guard refused it. `given` has the fresh IDs and times in its `observed` result."""
        answer = self.answer(tool, args)
        if (
            answer.best.refusal
            or answer.sure.refusal
            or any(answer.made_up[n:][:1] != (v,) for n, v in (given or {}).items())
            or (observed is not None and self.toolbox.program(tool).reads_result)
        ):
            return self._answer(tool, args, given or {}, observed, guarded=False)
        return answer

    def commit(self, answer: Answer, match: Match | None = None) -> None:
        """Take a call as done. The unknown values that its result showed, which are in `match`, become known."""
        self._calls, self._last = self._calls + 1, None
        if answer.refusal or answer.sure.refusal:
            return
        self.best, self.sure = answer.best.database, answer.sure.database
        self.drawn += tuple(name for name in self.sure.made if name[1] in answer.made_up and name not in self.drawn)
        due = [one for one in self._pending if one[0] == 1]
        pairs = zip(answer.best.delayed, answer.sure.delayed, strict=True)
        waiting = ((left - 1, *changes) for left, *changes in self._pending if left > 1)
        self._pending = (*waiting, *((left, best, sure) for (left, best), (_, sure) in pairs))  # type: ignore[arg-type]
        if due or (match and (match.settled or answer.made_up)):
            self.best, self.sure = self.best.copy(), self.sure.copy()
        if match:
            forget_unshown(
                self.sure, answer.sure.edits, [v for n, v in enumerate(answer.made_up) if n not in match.given]
            )
            is_write = self.toolbox.spec.tools[answer.tool].kind == "write"
            settle(self.best, self.sure, answer.sure.edits, match, is_write=is_write)
        for _, change_best, change_sure in due:
            change_best(self.best)
            change_sure(self.sure)

    def settled(self) -> Database:
        """Return the records that the spec is sure of, once every delayed effect has taken place."""
        database = self.sure.copy()
        for _, _, change in sorted(self._pending, key=lambda one: one[0]):
            change(database)
        return database

    def skip(self) -> None:
        """Take a call as refused."""
        self._calls, self._last = self._calls + 1, None

    def read(self, tool: str, args: Json, text: str, failed: bool = False) -> "Reading":
        """Work out whether an observed result is a success or a refusal, and where it differs from the spec's."""
        answer = self.answer(tool, args)
        is_own = text == answer.text and answer.best.value is not ABSENT
        if answer.refusal:
            match = self._as_refusal(answer, text)
            if text == answer.text or (match.tested and not match.differences):
                return Reading(answer, True, answer.refusal, match)
        success, match = self._as_success(tool, args, text)
        if not failed and (is_own or (match.tested and not match.differences)):
            return Reading(answer, False, None, match)
        if rule := self.toolbox.guard_worded(tool, text):
            error = self.toolbox.program(tool).error_of(rule, answer.sure) if rule.name else ABSENT
            return Reading(
                answer, True, None if error is not ABSENT and compare(error, text).differences else rule, Match()
            )
        shape, usual, expected = self.toolbox.shape(tool), success.best.value, answer.refusal is not None
        if success.sure.refusal or not match.differences or (expected and self._lacks_records(success)):
            usual = ABSENT if success.best.refusal or self._lacks_records(success) else usual
            refused = looks_refused(text, usual, shape, self.toolbox.fields_read_by(tool), expected=expected)
            match = replace(match, differences=[], other_form=False)
        else:
            refused = is_other_message(text, match, shape)
        if failed or refused:
            return Reading(answer, True, None, Match(other_form=True))
        return Reading(answer, False, None, replace(match, other_form=False))

    @staticmethod
    def _lacks_records(answer: Answer) -> bool:
        return answer.best.value is None or any(found.missing for found in answer.best.selections.values())

    @staticmethod
    def _as_refusal(answer: Answer, text: str) -> Match:
        value = answer.sure.value if answer.sure.refusal is answer.refusal else ABSENT
        return Match() if value is ABSENT else compare(value, text, answer.made_up)

    def _as_success(self, tool: str, args: Json, text: str) -> tuple[Answer, Match]:
        """Compare a result with the call's success, once that has the fresh IDs and times that the result shows."""
        success = self.success(tool, args)
        if success.sure.value is ABSENT:
            return success, Match()
        match = compare(success.sure.value, text, success.made_up)
        given = match.given
        if any(success.made_up[number] != value for number, value in given.items()):
            success = self.success(tool, args, given)
            rest = ["" if number in given else value for number, value in enumerate(success.made_up)]
            match = replace(compare(success.sure.value, text, rest), given=given, tested=match.tested)
            for name in success.sure.database.made[len(self.sure.made) :]:
                if name[1] in given.values() and isinstance(self.sure.get(*name), dict):
                    match.differences.append(Difference((), "a key that is not in use", name[1]))
        return success, match

    def follow(self, tool: str, args: Json, text: str, failed: bool = False) -> "Reading":
        """Take in a call with its observed result."""
        reading = self.read(tool, args, text, failed)
        if reading.refused:
            self.skip()
            return reading
        success, match = self.success(tool, args, reading.match.given, text), reading.match
        if success is not reading.answer and success.sure.value is not ABSENT:
            match = replace(compare(success.sure.value, text, success.made_up), given=match.given)
        self.commit(success, match)
        return reading


class Reading(NamedTuple):
    """An observed result, as the spec reads it."""

    answer: Answer
    refused: bool
    rule: Rule | None
    """The guard in whose words it is refused, if there is one."""
    match: Match
