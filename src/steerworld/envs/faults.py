"""Injects errors and shortened results into any real environment, to supply the rare cases that its logs lack."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from steerworld.checks.ledgers import is_customer_turn
from steerworld.core.directives import CUT_KINDS, ERRORS, FAULTS
from steerworld.core.errors import require, unknown
from steerworld.core.feedback import checked_starts, checked_steps
from steerworld.core.ledger import Objection
from steerworld.core.protocols import Actor, Environment, Session, ToolBackend, capabilities_of
from steerworld.core.types import Directive, Feedback, Task, plan_of, with_plan
from steerworld.steering.mix import Mix
from steerworld.steering.obedience import has_kind
from steerworld.steering.schedule import CUSTOMERS_TURN, Plan, Schedule
from steerworld.steering.steerable import Steerable
from steerworld.toolspec.opened import open_result


@dataclass
class _Session:
    """The wrapped environment's session, with the episode's schedule of directives and its last valid actions."""

    inner: Session
    task: Task
    schedule: Schedule
    actions: tuple[str, ...] | None


def _require_tools(task: Task, directives: Sequence[Directive]) -> None:
    """Raise if a directive names a tool that the task lacks. A task without JSON tools is not checked."""
    named = [tool.name for tool in task.spec.tools if tool.parameters is not None]
    for tool in (one.tool for one in directives if one.tool and named and one.tool not in named):
        raise unknown("tool", tool, named)


class FaultInjector(Steerable):
    """A wrapper that applies fault directives to a real environment.

    An action that gets an injected error never reaches the environment. A cut changes only what the agent is shown.
    """

    mix: Mix

    def __init__(self, inner: Environment, mix: Mix) -> None:
        for directive in mix.directives:
            self._require_possible(directive)
        self._inner, self.mix = inner, mix
        self.name, self.simulated, self.capabilities = inner.name, inner.simulated, capabilities_of(inner)

    @staticmethod
    def _require_possible(directive: Directive) -> None:
        require(directive.kind in FAULTS, f"A real environment takes no {directive.kind}; add --world MODEL.")

    def task_ids(self, split: str) -> Sequence[str]:
        return self._inner.task_ids(split)

    def task(self, task_id: str) -> Task:
        return self._inner.task(task_id)

    def expert(self) -> Actor:
        return self._inner.expert()

    def close(self) -> None:
        self._inner.close()

    def with_mix(self, mix: Mix | None) -> Environment:
        return FaultInjector(self._inner, mix) if mix else self._inner

    def plan(self, task: Task, seed: int) -> Task:
        _require_tools(task, self.mix.directives)
        return task if plan_of(task) else with_plan(task, Plan(self.mix.draw(seed), seed))

    def add_directive(self, session: _Session, directive: Directive) -> None:
        self._require_possible(directive)
        _require_tools(session.task, [directive])
        session.schedule.add(directive)

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[_Session, Feedback]]:
        planned = list(map(self.plan, tasks, seeds))  # Plan first, since raising later would leak the sessions.
        starts = checked_starts(self._inner.reset(tasks, seeds), len(tasks), self._inner)
        return [
            (_Session(inner, task, Schedule(plan_of(task)), first.actions), first)
            for task, (inner, first) in zip(planned, starts, strict=True)
        ]

    def release(self, sessions: Sequence[_Session]) -> None:
        self._inner.release([session.inner for session in sessions])

    def clone(self, session: _Session) -> _Session:
        return replace(session, inner=self._inner.clone(session.inner), schedule=session.schedule.copy())

    def step(self, sessions: Sequence[_Session], actions: Sequence[str]) -> list[Feedback]:
        due = [self._due_directives(session, action) for session, action in zip(sessions, actions, strict=True)]
        sent = [n for n, directives in enumerate(due) if not has_kind(directives, "error")]
        answers = self._inner.step([sessions[n].inner for n in sent], [actions[n] for n in sent]) if sent else []
        answered = dict(zip(sent, checked_steps(answers, len(sent), self._inner), strict=True))
        return [
            self._apply_directives(session, action, due[n], answered[n])
            if n in answered
            else self._inject_error(session, action)
            for n, (session, action) in enumerate(zip(sessions, actions, strict=True))
        ]

    def _due_directives(self, session: _Session, action: str) -> list[Directive]:
        """Return the directives due at this step, and resize the page if one says to.

        The schedule does not advance yet, since only the result shows which of them apply.
        """
        if is_customer_turn(session.task, action):
            return []
        due = session.schedule.copy().advance(action, lambda _: None).directives
        return [d for d in due if d.kind != "page_size" or self._resize_page(session, action, d.value)]

    def _resize_page(self, session: _Session, action: str, size: int) -> bool:
        return isinstance(self._inner, ToolBackend) and self._inner.resize_page(session.inner, action, size)

    @staticmethod
    def _inject_error(session: _Session, action: str) -> Feedback:
        """Advance the schedule, and return the feedback of an injected error."""
        directives, refusals = session.schedule.advance(action, lambda _: None)
        text = ERRORS[directives[0].value][0]
        return Feedback(observation=text, actions=session.actions, directives=directives, refusals=refusals)

    @staticmethod
    def _apply_directives(session: _Session, action: str, due: Sequence[Directive], answer: Feedback) -> Feedback:
        """Advance the schedule, and return the real feedback with the cuts that apply to it."""

        def objection(directive: Directive) -> Objection | None:
            if is_customer_turn(session.task, action):
                return CUSTOMERS_TURN
            result = open_result(answer.observation)
            has_list, is_cut = result.items is not None, result.cut([directive]) is not result
            if directive.kind == "length" and not is_cut:
                long = len(answer.observation) > directive.value
                return Objection("no cut of a list makes it so short" if long else "it is short enough", long)
            if Directive(kind=directive.kind, value=directive.value) not in due or not has_list:
                return Objection("this result has no list or pages that can be changed", contradicts=False)
            if directive.kind in CUT_KINDS and not is_cut:
                return Objection("its list is that short already", contradicts=False)
            return None

        directives, refusals = session.schedule.advance(action, objection)
        text, session.actions = answer.observation, answer.actions
        if has_kind(directives, *CUT_KINDS):
            text = open_result(text).cut(directives).text
        return replace(answer, observation=text, directives=directives, refusals=refusals)
