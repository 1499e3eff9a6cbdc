"""A live MCP server as an environment: one episode at a time, from a reset, and scored by the server's own state."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from steerworld.checks.binding import bound
from steerworld.checks.ledgers import open_ledger
from steerworld.core.answers import says
from steerworld.core.calls import STOP, ends_conversation, is_call, read_call
from steerworld.core.errors import Outage, SteerworldError, require
from steerworld.core.ledger import Ledger
from steerworld.core.protocols import Actor, Capabilities, Environment
from steerworld.core.seeds import digest_of
from steerworld.core.types import Feedback, Json, Outcome, Spec, Task, errored_feedback
from steerworld.envs.mcp.server import LiveServer
from steerworld.envs.mcp.settings import PREFIX, McpSettings
from steerworld.envs.mcp.states import comparable, restless_paths, without
from steerworld.envs.task_file import TaskFile
from steerworld.toolspec.schemas import Validator, is_schema, refusal_of
from steerworld.toolspec.toolbox import Toolbox

_FREE_TASKS, _OPENING = 10_000, "Try the tools, and say when you are done."


@dataclass(eq=False)
class _Session:
    task: Task
    ledger: Ledger | None = None
    """For a task that has a condition, the spec's ledger, which follows the real results."""
    said: list[str] = field(default_factory=list)
    writes: list[tuple[str, Json]] = field(default_factory=list)
    """The calls that succeeded and may have written."""


class McpEnv(Environment):
    """The tools of a live server. With a task file it rewards their goals, and without one its episodes have none."""

    capabilities = Capabilities(capacity=1)

    def __init__(self, target: str, settings: McpSettings) -> None:
        self.tasks = TaskFile.open(Path(settings.tasks).expanduser()) if settings.tasks else None
        self._toolbox = Toolbox.open(settings.spec) if settings.spec else None
        self.server = server = LiveServer(target.strip(), settings)
        self.name, self._running, self._resets = PREFIX + server.name, None, 0
        self._showing: set[str] = set()
        """The writes that have been seen to change the state. A call of any other counts as state itself."""
        self._restless: frozenset[str] = frozenset()
        if self.tasks:
            self._require_tasks(self.tasks)
        elif server.withheld:
            names = ", ".join(server.withheld)
            warnings.warn(
                f"These tools may write, and are left out without --allow-writes: {names:.500}.", stacklevel=1
            )

    def _require_tasks(self, tasks: TaskFile) -> None:
        called = {call.name for one in tasks.entries.values() for call in (*one.setup, *(one.calls or ()))}
        if withheld := called.intersection(self.server.withheld):
            raise SteerworldError(f"The tasks call {min(withheld)}, which may write; add --set env.allow_writes=true.")
        schemas = ((name, tool.parameters) for name, tool in self.server.tools.items())
        tasks.require_calls({n: Validator(one, n) if is_schema(one) else None for n, one in schemas}, self._toolbox)

    def _state(self, calls: Json = ()) -> Json:
        return without(self.server.state(calls), self._restless)

    @cached_property
    def _start(self) -> Json:
        self.server.reset()
        first = self.server.state()
        self._restless = restless_paths(first, self.server.state())
        return without(first, self._restless)

    def start_digest(self) -> str:
        """Return what identifies the data with which episodes start, apart from its IDs and times."""
        return digest_of(comparable(self._start, None, ()))

    def task_ids(self, split: str) -> Sequence[str]:
        return self.tasks.task_ids(split) if self.tasks else [f"{split}/{number}" for number in range(_FREE_TASKS)]

    def task(self, task_id: str) -> Task:
        task = self.tasks.task(task_id) if self.tasks else Task(id=task_id, spec=Spec(), opening=_OPENING)
        rules = task.spec.rules or tuple(filter(None, [self.server.instructions]))
        spec = Spec(state=self._start, tools=tuple(self.server.tools.values()), rules=rules)
        return replace(task, spec=spec, domain="tools")

    def expert(self) -> Actor:
        require(self.tasks is not None, f"{self.name} has no tasks for an expert to solve; use --actor explorer.")
        assert self.tasks is not None
        return self.tasks.expert()

    def _begin(self, task: Task) -> _Session:
        """Reset the server, and make the task's setup calls. The reset is checked, less often as it keeps holding."""
        start = self._start
        self.server.reset()
        if self._resets.bit_count() == 1 and comparable(self._state(), start, ()) != comparable(start, start, ()):
            remedy = "correct the reset command" if self.server.settings.reset else "give a reset command, as --reset"
            raise SteerworldError(f"{self.name} did not start an episode with the data that it first had; {remedy}.")
        self._resets += 1
        for tool, arguments in map(read_call, task.setup):
            if (result := self.server.call(tool, arguments or {})).failed:
                raise Outage(f"The server refused the setup of task {task.id!r:.60}: {result.text:.200}")
        return _Session(task)

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[_Session, Feedback]]:
        require(len(tasks) <= 1, f"{self.name} is one server, and holds one episode at a time; use a batch of 1.")
        starts = []
        for task in tasks:
            self._running = session = self._begin(task)  # type: ignore[assignment]
            if self._toolbox and task.goal.get("condition"):
                session.ledger = open_ledger(bound(task, self._toolbox))
            starts.append((session, Feedback(observation=task.opening)))
        return starts

    def step(self, sessions: Sequence[_Session], actions: Sequence[str]) -> list[Feedback]:
        answers = []
        for session, action in zip(sessions, actions, strict=True):
            require(session is self._running, f"{self.name} holds one episode at a time; end this one before the next.")
            try:
                answers.append(self._call(session, action) if is_call(action) else self._reply(session, action))
            except Outage as outage:
                answers.append(errored_feedback(outage))
        return answers

    def _call(self, session: _Session, action: str) -> Feedback:
        tool, arguments = read_call(action)
        if (refusal := refusal_of(tool, arguments, self.server.tools, {})) or arguments is None:
            return Feedback(observation=refusal, failed=True)
        may_write = tool not in self.server.reads
        is_watched = may_write and session.task.goal is not None and tool not in self._showing
        before = self._state([arguments]) if is_watched else None
        text, failed = self.server.call(tool, arguments)
        if is_watched and self._state([arguments]) != before:
            self._showing.add(tool)
        session.writes += [(tool, arguments)] if may_write and not failed else []
        if session.ledger:
            session.ledger.update(action, text, failed=failed)
        return Feedback(observation=text, failed=failed)

    def _reply(self, session: _Session, message: str) -> Feedback:
        replies = self.tasks.entries[session.task.id].replies[len(session.said) :] if self.tasks else ()
        reply = replies[0] if replies else STOP
        session.said.append(message)
        if session.ledger:
            session.ledger.update(message, reply)
        outcome = self._outcome(session) if ends_conversation(reply) else None
        return Feedback(observation=reply, reward=float(outcome == "success"), outcome=outcome)

    def _outcome(self, session: _Session) -> Outcome:
        if (goal := session.task.goal) is None:
            return "unscored"
        if session.ledger:
            return "success" if session.ledger.goal_met() else "failure"
        is_told = all(any(says(message, answer) for message in session.said) for answer in goal["answers"])
        return "success" if is_told and self._ends_as_reference(session) else "failure"

    def _ends_as_reference(self, session: _Session) -> bool:
        """Make the reference's calls from a reset, and return whether they leave the state that the episode left.

        A task whose reference the server answers otherwise than the task says is wrong, so it gives no score.
        """
        assert self.tasks is not None
        entry = self.tasks.entries[session.task.id]
        given = [call.arguments for call in (*entry.setup, *(entry.calls or ()))] + [one for _, one in session.writes]
        found, reference = self._state(given), self._begin(session.task)
        answers = [(call, self._call(reference, call.text)) for call in entry.calls or ()]
        for call, answer in (pair for pair in answers if pair[0].name not in self.server.reads):
            must_fail = entry.refuse and call is answers[-1][0]
            if (answer.failed and not entry.refuse) or (must_fail and not answer.failed):
                verdict = f"{'refused' if answer.failed else 'accepted'} its reference's call of {call.name}"
                raise Outage(
                    f"Task {entry.id!r:.60} cannot be scored, since the server {verdict}: {answer.observation:.200}"
                )
        unshown = [
            comparable([list(write) for write in one.writes if write[0] not in self._showing], None, given)
            for one in (session, reference)
        ]
        states = [comparable(one, self._start, given) for one in (found, self._state(given))]
        return states[0] == states[1] and unshown[0] == unshown[1]

    def close(self) -> None:
        self.server.close()
