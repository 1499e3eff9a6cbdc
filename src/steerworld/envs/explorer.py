"""Actors that learn about JSON tools with no model and no task: one calls at random, and one asks what matters.

The explorer keeps a spec of the episodes so far. Of some calls that are drawn at random, it makes the one that has the
most to teach: one that the spec can only guess at, one of a kind that it has seldom made, or a read that shows what a
write just did.
"""

import copy
import math
import random
import warnings
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from weakref import WeakKeyDictionary

from steerworld.core.calls import call_text, is_call, read_call
from steerworld.core.error_text import looks_like_error
from steerworld.core.errors import require
from steerworld.core.protocols import Actor, Environment
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Action, Episode, EpisodeKey, Json, Step, Task, Tool, View, is_observed, task_id_of
from steerworld.core.values import ABSENT, is_number, leaves, nodes, part_at
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.drawing.calls import Drawer, links_of, slots_of
from steerworld.toolspec.drawing.pool import LIKELY, Label, Pool, Slot, is_search, suitability
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.infer.calls import verb_of
from steerworld.toolspec.infer.spec import inferred
from steerworld.toolspec.model import ToolSpec
from steerworld.toolspec.schemas import Validator, is_schema
from steerworld.toolspec.tables import Table, load_tables
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import has_unknown

CALLS = 20
"""The calls in an episode."""
_ROWS, _DRAWS, _FIRST_FIT, _GROWTH, _DONE = 12, 6, 36, 1.5, "I am done."
Call = tuple[str, dict[str, Json]]


@dataclass
class _Walk:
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
        self._walks: WeakKeyDictionary[EpisodeKey, _Walk] = WeakKeyDictionary()
        self._drawers: dict[str, Drawer] = {}

    def _begin(self, task: Task) -> _Walk:
        pool, rng = Pool(), keyed_random("rows", task.id)
        pool.add(task.spec.state, "")
        for table, rows in self._tables.items():
            for key in rng.sample(list(rows), min(len(rows), _ROWS)):
                pool.add_row(table, key, rows[key])
        return _Walk(pool)

    def _take(self, walk: _Walk, step: Step) -> None:
        """Add the values that a step shows."""
        tool, arguments = read_call(step.action.text)
        walk.taken += 1
        if arguments is not None and is_observed(step) and not step.failed and not looks_like_error(step.observation):
            value = plain(decode(step.observation)[0])
            walk.pool.add_arguments(arguments if verb_of(tool) != "read" else None)
            walk.pool.add(value if not isinstance(value, str) or " " not in value else None, tool)
            walk.pool.add_prose(" ".join(one for _, one in leaves(value) if isinstance(one, str) and " " in one))

    def _drawer(self, view: View, rng: random.Random) -> Drawer:
        tool = rng.choice([tool for tool in view.spec.tools if isinstance(tool.parameters, dict)])
        return self._drawers.get(tool.name) or Drawer(tool.name, tool.parameters)

    def _choose(self, view: View, walk: _Walk, rng: random.Random) -> Call:
        drawer = self._drawer(view, rng)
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


def _size(value: Json) -> int:
    return min(len(value), 2) if isinstance(value, list | dict) else int(value is not None)


def _origin(slot: Slot, value: Json, pool: Pool) -> Hashable:
    """Return what kind of value an argument has: where it was seen, or else its size."""
    if isinstance(value, dict):
        return tuple(value)
    if isinstance(value, list):
        return min(len(value), 2), any(item in value[:at] for at, item in enumerate(value))
    if isinstance(value, bool) or value is None:
        return value
    if is_number(value) and value <= 0:
        return "zero" if not value else "negative"
    if is_search(slot) and isinstance(value, str) and (label := pool.containing(value)):
        form = (
            "whole"
            if value in pool.fields[label]
            else "part"
            if any(value in str(one) for one in pool.fields[label])
            else "recased"
        )
        return Label(form, label.field)
    if label := pool.holding(slot, value):
        return label if suitability(slot, label) >= LIKELY else "other"
    return int(math.log10(value)) if is_number(value) else "new"


def _grounding(parts: Sequence[tuple[Slot, Json]], pool: Pool) -> Hashable:
    """Return how far a call is about what is known: which of its values are, and whether some are of one record."""
    scalars = [(slot, value) for slot, value in parts if isinstance(value, str) or type(value) is int]
    known = {value for slot, value in scalars if isinstance(_origin(slot, value, pool), Label)}
    objects = ({leaf for _, leaf in leaves(value)} for _, value in parts if isinstance(value, dict))
    is_whole = any(len(some) > 1 and some <= known and pool.has_together(some) for some in objects)
    sought = tuple(_origin(slot, value, pool) for slot, value in scalars if is_search(slot))
    is_all = bool(known) and all(value in known for _, value in scalars)
    return bool(known), is_all, is_whole, any(map(pool.is_referred_to, known)), sought


def _behaviour(answer: Answer) -> Iterator[Hashable]:
    """Yield what the spec expects of a call: its refusal, what each selector finds, and the size of its result."""
    run = answer.best
    yield "refusal", run.refusal and run.refusal.name
    for name, found in run.selections.items():
        yield name, min(len(found.names), 2), bool(found.missing)
    yield "edits", min(len(run.edits), 2)
    yield "result", tuple(_size(part) for path, part in nodes(run.value) if len(path) < 2 and isinstance(part, list))


def _oddity(drawer: Drawer, arguments: dict[str, Json], rng: random.Random) -> dict[str, Json]:
    """Return the arguments with one number at an edge, where tools often refuse."""
    numbers = [name for name, value in arguments.items() if is_number(value)]
    if not numbers:
        return arguments
    name = rng.choice(numbers)
    odd = arguments | {name: rng.choice((0, -arguments[name], 1000 * arguments[name]))}
    return arguments if is_schema(drawer.schema) and Validator(drawer.schema, drawer.tool).fault(odd) else odd


class Explorer(RandomCaller):
    """An actor that chooses each call for what it will teach. Give it each finished episode, by `learn`."""

    name = "explorer"

    def __init__(self, env: Environment, tables: Sequence[str] = ()) -> None:
        super().__init__(env, tables)
        self._episodes, self._calls, self._next_fit = list[Episode](), 0, float(_FIRST_FIT)
        self._due = self._fitted = self._counted = 0
        self._toolbox: Toolbox | None = None
        self._seen, self._wrong = Counter[Hashable](), Counter[Hashable]()
        self._outages = Counter[str]()

    def learn(self, episode: Episode) -> None:
        """Take in an episode. The spec is inferred again each time that the calls have grown by half."""
        self._episodes.append(episode)
        self._calls += sum(is_call(step.action.text) for step in episode.steps)
        self._outages.update(one.name for one in episode.task.spec.tools if f"call of {one.name}." in episode.error)
        if self._calls >= self._next_fit:
            self._due, self._next_fit = len(self._episodes), _GROWTH * self._calls

    def _begin(self, task: Task) -> _Walk:
        """Bring the spec and the counts up to date. They depend only on the episodes, so a collection can resume."""
        if self._due > self._fitted:
            with warnings.catch_warnings(action="ignore"):
                spec = inferred(self._episodes[: self._due], self._given)
            self._toolbox, self._fitted = Toolbox(spec), self._due
            declared = {tool.name: tool.parameters for tool in task.spec.tools}
            self._drawers = {
                name: Drawer(name, declared[name], links_of(one))
                for name, one in spec.tools.items()
                if name in declared
            }
            self._counted, self._seen, self._wrong = 0, Counter(), Counter()
        for episode in self._episodes[self._counted :]:
            walk = self._walk(episode.task)
            for step in episode.steps:
                self._take(walk, step)
            self._counted, self._seen, self._wrong = self._counted + 1, walk.seen, walk.wrong
        return self._walk(task)

    def _walk(self, task: Task) -> _Walk:
        return replace(
            super()._begin(task),
            executor=Executor(self._toolbox, task) if self._toolbox else None,
            tools={tool.name: tool for tool in task.spec.tools},
            seen=self._seen.copy(),
            wrong=self._wrong.copy(),
        )

    def _answer(self, executor: Executor | None, call: Call) -> Answer | None:
        entry = executor and executor.toolbox.spec.tools.get(call[0])
        return executor.answer(*call) if executor and entry and entry.kind != "unsupported" else None

    def _writes(self, walk: _Walk, tool: str) -> bool:
        """Return whether a tool may write, by the spec, or else by its server's word or its name."""
        if (entry := self._toolbox.spec.tools.get(tool) if self._toolbox else None) and entry.kind in ("read", "write"):
            return entry.kind == "write"
        return not (tool in walk.tools and walk.tools[tool].read_only) and verb_of(tool) != "read"

    def _features(self, walk: _Walk, call: Call, answer: Answer | None) -> list[Hashable]:
        """Return the kinds that a call is of. The first is its tool, and the second all that the spec expects of it."""
        tool, arguments = call
        expected = tuple(_behaviour(answer)) if answer else ()
        parts = list(slots_of(tool, walk.tools[tool].parameters if tool in walk.tools else None, arguments))
        origins = {(slot.path, _origin(slot, value, walk.pool)) for slot, value in parts}
        found: list[Hashable] = [
            (tool,),
            (tool, expected, _grounding(parts, walk.pool)),
            *((tool, one) for one in (*sorted(origins, key=repr), *expected)),
        ]
        if walk.write and not self._writes(walk, tool):
            shared = {leaf for _, leaf in leaves(walk.write[1])} & {leaf for _, leaf in leaves(arguments)}
            found.append((tool, "after", walk.write[0], bool(shared)))
        return found

    def _reveals(self, walk: _Walk, call: Call, answer: Answer | None) -> bool:
        """Return whether a read would show something that the writes since the last such read have changed."""
        if not walk.write or self._writes(walk, call[0]):
            return False
        if answer is None or (earlier := self._answer(walk.before, call)) is None:
            return not call[1]
        named = {leaf for _, leaf in leaves(walk.write and walk.write[1]) if isinstance(leaf, str)}
        return earlier.text != answer.text or any(leaf in named for _, leaf in leaves(answer.best.value))

    def _take(self, walk: _Walk, step: Step) -> None:
        tool, arguments = read_call(step.action.text)
        if arguments is not None and is_observed(step) and not step.directives:
            call = tool, arguments
            answer = self._answer(walk.executor, call)
            features, reveals = self._features(walk, call, answer), self._reveals(walk, call, answer)
            walk.seen.update([*features, *([("shown", walk.write[0])] if reveals and walk.write else ())])
            before, refused, is_wrong = copy.copy(walk.executor), step.failed, False
            if answer and walk.executor:
                reading = walk.executor.follow(*call, step.observation, step.failed)
                refused = reading.refused
                is_wrong = refused != bool(answer.refusal) or bool(
                    reading.match.differences or reading.match.other_form
                )
                walk.wrong.update(features if is_wrong else ())
            if self._writes(walk, tool) and not refused:
                walk.is_open = is_wrong or self._is_in_doubt(answer) or walk.seen[features[1]] < 3
                walk.write, walk.before, walk.made = call, walk.before or before, set()
            elif reveals:
                walk.write = walk.before = None
            walk.made.add(step.action.text)
        super()._take(walk, step)

    def _is_in_doubt(self, answer: Answer | None) -> bool:
        """Return whether the spec's rival rules disagree on a call, or no rule gives some of what the call does."""
        if answer is None or answer.is_guess or has_unknown([edit.value for edit in answer.sure.edits]):
            return True
        return bool(self._toolbox and not answer.refusal and self._toolbox.spec.tools[answer.tool].opaque is not None)

    def _worth(self, walk: _Walk, call: Call) -> float:
        """Return how much a call may teach. One that would find or change nothing is worth making only a few times."""
        answer, writes = self._answer(walk.executor, call), self._writes(walk, call[0])
        (tool, kind, *others), seen = self._features(walk, call, answer), walk.seen
        if answer is None:
            is_idle = bool(call[1]) and not any(leaves(call[1]))
        else:
            is_idle = not (kind[2][0] or (answer.best.edits if writes else any(leaves(answer.best.value))))
        worth = 1 + self._is_in_doubt(answer) + 2 * walk.wrong[kind] / (1 + seen[kind])
        worth = worth / (1 + seen[kind]) ** (1 if is_idle else 0.5) + 0.5 / (1 + min(seen[one] for one in others))
        worth *= (0.5 if is_idle else 1) / math.sqrt(3 + seen[tool])
        is_wasted = call_text(*call) in walk.made or (writes and walk.taken >= CALLS - 1)
        return worth * (0.1 if is_wasted else 1) * math.pow(0.01, self._outages[call[0]])

    def _look(self, walk: _Walk, calls: Sequence[Call], rng: random.Random) -> Call | None:
        """Return the read that shows most, of those that would show what the last write did, if one is still needed."""
        if not walk.write or not (walk.is_open or rng.random() < 3 / (1 + walk.seen["shown", walk.write[0]])):
            return None
        answers = [(call, self._answer(walk.executor, call)) for call in calls if not self._outages[call[0]]]
        sizes = [(call, len(one.text) if one else math.inf) for call, one in answers if self._reveals(walk, call, one)]
        return max(sizes, key=lambda pair: pair[1] * rng.uniform(0.15, 1), default=(None,))[0]

    def _choose(self, view: View, walk: _Walk, rng: random.Random) -> Call:
        calls = []
        for tool in (tool for tool in view.spec.tools if isinstance(tool.parameters, dict)):
            drawer = self._drawers.get(tool.name) or Drawer(tool.name, tool.parameters)
            for _ in range(_DRAWS if part_at(tool.parameters, ("properties",)) not in (ABSENT, {}) else 1):
                arguments = drawer.draw(walk.pool, rng, strays=rng.choice((0, 0.25, 0.6)))
                calls.append((tool.name, _oddity(drawer, arguments, rng) if rng.random() < 0.05 else arguments))
        return self._look(walk, calls, rng) or max(calls, key=lambda one: self._worth(walk, one) * rng.uniform(0.5, 1))
