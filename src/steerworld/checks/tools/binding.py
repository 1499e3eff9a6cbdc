"""Gives logged tasks their spec, and fills in from the logs what they lack: a state and a goal."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from steerworld.checks.tools.exchanges import Answer
from steerworld.checks.tools.ledger import ToolLedger
from steerworld.checks.tools.toolbox import Toolbox
from steerworld.core.calls import TOOLS, is_call
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.types import Episode, Json, Task
from steerworld.data.sources import Weighted
from steerworld.data.spec.tables import Table


def bound(task: Task, toolbox: Toolbox) -> Task:
    return replace(task, _toolbox=toolbox) if task.domain == TOOLS else task


def _replayed(episode: Episode, toolbox: Toolbox, state: dict[str, Table]) -> list[Json]:
    """The episode's successful writes. `state` gains each record as it was shown before any write touched it."""
    ledger, writes = ToolLedger(bound(replace(episode.task, goal=None), toolbox)), []
    known = ledger.known
    for step in (one for one in episode.steps if one._observed and is_call(one.action.text)):
        answer = Answer(ledger.ask(step.action.text), step.observation, step.failed)
        doubted = {name: set(fields) for name, fields in known.unknown.items()}
        for sight in answer.sights if not toolbox.closed else ():
            if not sight.place.new and sight.name not in known.written:
                free = {*sight.place.apart, *sight.place.changes, *doubted.get(sight.name, ())}
                first = state.setdefault(sight.place.table, {}).setdefault(sight.key, {})
                first |= {name: one for name, one in sight.shown.items() if name not in free and name not in first}
        if answer.asked.tool.kind == "write" and not answer.failed:
            writes.append({"name": answer.asked.name, "arguments": answer.asked.args})
        ledger.record(step.observation, step.action.text, step.failed)
    return writes


class Hindsight:
    """Without tables, a task's state is what its episodes went on to show.

    A task with no goal takes the writes of its first successful episode, if that made any.
    """

    def __init__(self, toolbox: Toolbox, *, states: bool = True) -> None:
        self._toolbox, self._wants_states = toolbox, states and not toolbox.closed
        self._states: dict[tuple[str, str], dict[str, Table]] = {}
        self._goals: dict[tuple[str, str], Json] = {}

    def add(self, episode: Episode) -> None:
        key, won = (episode.environment, episode.task.id), episode.outcome == "success" and episode.task.goal is None
        if episode.task.domain == TOOLS and not episode.simulated and (won or self._wants_states):
            writes = _replayed(episode, self._toolbox, self._states.setdefault(key, {}) if self._wants_states else {})
            if won and writes:
                self._goals.setdefault(key, {"actions": writes})

    def filled(self, task: Task, environment: str) -> Task:
        key, task = (environment, task.id), bound(task, self._toolbox)
        if task.spec.state is None and self._states.get(key):
            task = replace(task, spec=replace(task.spec, state=self._states[key]))
        return replace(task, goal=self._goals.get(key)) if task.goal is None else task


def bound_episodes(episodes: Sequence[Episode], spec: PathLike | Toolbox) -> list[Episode]:
    require_calls(episode.task for episode in episodes)
    hindsight = Hindsight(spec if isinstance(spec, Toolbox) else Toolbox.open(spec))
    for episode in episodes:
        hindsight.add(episode)
    return [replace(episode, task=hindsight.filled(episode.task, episode.environment)) for episode in episodes]


def bound_weighted(weighted: list[Weighted], toolbox: Toolbox | None) -> list[Weighted]:
    episodes, weights = zip(*weighted, strict=True)
    return list(zip(bound_episodes(episodes, toolbox), weights, strict=True)) if toolbox else weighted


def require_calls(tasks: Iterable[Task]) -> None:
    require(any(task.domain == TOOLS for task in tasks), "These tasks have no JSON tools, so leave the spec out.")
