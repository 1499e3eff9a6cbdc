"""An actor that calls JSON tools at random, with the values that an episode has shown."""

import random
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from steerworld.core.calls import call_text, read_call
from steerworld.core.error_text import looks_like_error
from steerworld.core.errors import require
from steerworld.core.protocols import Actor, Environment
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Action, EpisodeKey, Json, Step, Task, Tool, View, is_observed, task_id_of
from steerworld.core.values import leaves
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.drawing.calls import Drawer
from steerworld.toolspec.drawing.pool import Pool
from steerworld.toolspec.execute import Executor
from steerworld.toolspec.infer.calls import verb_of
from steerworld.toolspec.model import ToolSpec
from steerworld.toolspec.tables import Table, load_tables

CALLS = 20
"""The calls in an episode."""
_ROWS, _DONE = 12, "I am done."
Call = tuple[str, dict[str, Json]]


@dataclass
class Walk:
    """What is known in one episode."""

    pool: Pool
    executor: Executor | None = None
    taken: int = 0
    write: Call | None = None
    """The last write, until another call has been made."""
    is_open: bool = False
    """Whether the spec was wrong or in doubt about that write, or has seldom seen its like."""
    before: Executor | None = None
    """The spec's state before the writes that no read has shown yet."""
    made: set[str] = field(default_factory=set)
    """The calls since the last write."""
    tools: dict[str, Tool] = field(default_factory=dict)
    seen: Counter[Hashable] = field(default_factory=Counter)
    wrong: Counter[Hashable] = field(default_factory=Counter)
    """The calls of each kind so far, in this episode and those before it, and how many the spec got wrong."""


class RandomCaller(Actor):
    """An actor that makes calls which fit their tools' schemas, with values that are known or made up."""

    name = "random"

    def __init__(self, env: Environment, tables: Sequence[str] = ()) -> None:
        self._env, self._given = env, ToolSpec(version=2, tables=tuple(tables))
        self._tables: dict[str, Table] = load_tables(self._given)
        self._walks: WeakKeyDictionary[EpisodeKey, Walk] = WeakKeyDictionary()
        self._drawers: dict[str, Drawer] = {}

    def _begin(self, task: Task) -> Walk:
        pool, rng = Pool(), keyed_random("rows", task.id)
        pool.add(task.spec.state, "")
        for table, rows in self._tables.items():
            for key in rng.sample(list(rows), min(len(rows), _ROWS)):
                pool.add_row(table, key, rows[key])
        return Walk(pool)

    def _take(self, walk: Walk, step: Step) -> None:
        """Add the values that a step shows."""
        tool, arguments = read_call(step.action.text)
        walk.taken += 1
        if arguments is not None and is_observed(step) and not step.failed and not looks_like_error(step.observation):
            value = plain(decode(step.observation)[0])
            walk.pool.add_arguments(arguments if verb_of(tool) != "read" else None)
            walk.pool.add(value if not isinstance(value, str) or " " not in value else None, tool)
            walk.pool.add_prose(" ".join(one for _, one in leaves(value) if isinstance(one, str) and " " in one))

    def _drawer(self, tool: Tool) -> Drawer:
        return self._drawers.get(tool.name) or Drawer(tool.name, tool.parameters)

    def _choose(self, view: View, walk: Walk, rng: random.Random) -> Call:
        drawer = self._drawer(rng.choice([tool for tool in view.spec.tools if isinstance(tool.parameters, dict)]))
        return drawer.tool, drawer.draw(walk.pool, rng)

    def act(self, views: Sequence[View]) -> list[Action]:
        actions = []
        for view in views:
            has_schemas = any(isinstance(tool.parameters, dict) for tool in view.spec.tools)
            require(has_schemas, f"The {self.name} actor needs JSON tools with schemas; choose another actor.")
            if view.key not in self._walks:
                self._walks[view.key] = self._begin(self._env.task(task_id_of(view)))
            walk = self._walks[view.key]
            for step in view.steps[walk.taken :]:
                self._take(walk, step)
            is_done = len(view.steps) >= CALLS
            text = _DONE if is_done else call_text(*self._choose(view, walk, keyed_random("explore", view.seed)))
            actions.append(Action(text=text))
        return actions
