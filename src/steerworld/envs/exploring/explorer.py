"""The explorer, which keeps a spec of its episodes so far and makes the calls that have the most to teach.

Those are calls that the spec can only guess at, calls of a kind that it has seldom made, and reads that show what a
write just did.
"""

import copy
import math
import random
import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import cast

from steerworld.core.calls import call_text, is_call, read_call
from steerworld.core.protocols import Environment
from steerworld.core.types import Episode, Json, Step, Task, View, is_observed
from steerworld.core.values import ABSENT, is_number, leaves, part_at
from steerworld.envs.exploring.kinds import behaviour_of, grounding_of, origin_of
from steerworld.envs.exploring.random_calls import CALLS, Call, RandomCaller, Walk
from steerworld.toolspec.drawing.calls import Drawer, links_of, slots_of
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.infer.calls import verb_of
from steerworld.toolspec.infer.spec import inferred
from steerworld.toolspec.schemas import Validator, is_schema
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import has_unknown

_DRAWS, _FIRST_FIT, _GROWTH = 6, 36, 1.5
_HOPELESS = 8
"""After so many calls of a tool with no success, its arguments take the values of any field."""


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

    def _begin(self, task: Task) -> Walk:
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

    def _walk(self, task: Task) -> Walk:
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

    def _writes(self, walk: Walk, tool: str) -> bool:
        """Return whether a tool may write, by the spec, or else by its server's word or its name."""
        if (entry := self._toolbox.spec.tools.get(tool) if self._toolbox else None) and entry.kind in ("read", "write"):
            return entry.kind == "write"
        return not (tool in walk.tools and walk.tools[tool].read_only) and verb_of(tool) != "read"

    def _features(self, walk: Walk, call: Call, answer: Answer | None) -> list[Hashable]:
        """Return the kinds that a call is of. The first is its tool, and the second all that the spec expects of it."""
        tool, arguments = call
        expected = tuple(behaviour_of(answer)) if answer else ()
        parts = list(slots_of(tool, walk.tools[tool].parameters if tool in walk.tools else None, arguments))
        origins = {(slot.path, origin_of(slot, value, walk.pool)) for slot, value in parts}
        found: list[Hashable] = [
            (tool,),
            (tool, expected, grounding_of(parts, walk.pool)),
            *((tool, one) for one in (*sorted(origins, key=repr), *expected)),
        ]
        if walk.write and not self._writes(walk, tool):
            shared = {leaf for _, leaf in leaves(walk.write[1])} & {leaf for _, leaf in leaves(arguments)}
            found.append((tool, "after", walk.write[0], bool(shared)))
        return found

    def _reveals(self, walk: Walk, call: Call, answer: Answer | None) -> bool:
        """Return whether a read would show something that the writes since the last such read have changed."""
        if not walk.write or self._writes(walk, call[0]):
            return False
        if answer is None or (earlier := self._answer(walk.before, call)) is None:
            return not call[1]
        named = {leaf for _, leaf in leaves(walk.write[1]) if isinstance(leaf, str)}
        return earlier.text != answer.text or any(leaf in named for _, leaf in leaves(answer.best.value))

    def _take(self, walk: Walk, step: Step) -> None:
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
            walk.seen["succeeded", tool] += not refused
            walk.made.add(step.action.text)
        super()._take(walk, step)

    def _is_in_doubt(self, answer: Answer | None) -> bool:
        """Return whether the spec's rival rules disagree on a call, or no rule gives some of what the call does."""
        if answer is None or answer.is_guess or has_unknown([edit.value for edit in answer.sure.edits]):
            return True
        return bool(self._toolbox and not answer.refusal and self._toolbox.spec.tools[answer.tool].opaque is not None)

    def _worth(self, walk: Walk, call: Call) -> float:
        """Return how much a call may teach. One that would find or change nothing is worth making only a few times."""
        answer, writes = self._answer(walk.executor, call), self._writes(walk, call[0])
        (tool, kind, *others), seen = self._features(walk, call, answer), walk.seen
        if answer is None:
            is_idle = bool(call[1]) and not any(leaves(call[1]))
        else:
            is_about_known = cast(tuple[str, Hashable, tuple[bool, ...]], kind)[2][0]
            is_idle = not (is_about_known or (answer.best.edits if writes else any(leaves(answer.best.value))))
        worth: float = 1 + self._is_in_doubt(answer) + 2 * walk.wrong[kind] / (1 + seen[kind])
        worth = worth / (1 + seen[kind]) ** (1 if is_idle else 0.5) + 0.5 / (1 + min(seen[one] for one in others))
        worth *= (0.5 if is_idle else 1) / math.sqrt(3 + seen[tool])
        is_wasted = call_text(*call) in walk.made or (writes and walk.taken >= CALLS - 1)
        return float(worth * (0.1 if is_wasted else 1) * 0.01 ** self._outages[call[0]])

    def _look(self, walk: Walk, calls: Sequence[Call], rng: random.Random) -> Call | None:
        """Return the read that shows most, of those that would show what the last write did, if one is still needed."""
        if not walk.write or not (walk.is_open or rng.random() < 3 / (1 + walk.seen["shown", walk.write[0]])):
            return None
        answers = [(call, self._answer(walk.executor, call)) for call in calls if not self._outages[call[0]]]
        sizes = [(call, len(one.text) if one else math.inf) for call, one in answers if self._reveals(walk, call, one)]
        return max(sizes, key=lambda pair: pair[1] * rng.uniform(0.15, 1), default=(None,))[0]

    def _choose(self, view: View, walk: Walk, rng: random.Random) -> Call:
        calls = []
        for tool in (tool for tool in view.spec.tools if isinstance(tool.parameters, dict)):
            drawer = self._drawer(tool)
            if walk.seen[tool.name,] >= _HOPELESS and not walk.seen["succeeded", tool.name]:
                drawer = replace(drawer, is_lost=True)
            for _ in range(_DRAWS if part_at(tool.parameters, ("properties",)) not in (ABSENT, {}) else 1):
                arguments = drawer.draw(walk.pool, rng, strays=rng.choice((0, 0.25, 0.6)))
                calls.append((tool.name, _oddity(drawer, arguments, rng) if rng.random() < 0.05 else arguments))
        return self._look(walk, calls, rng) or max(calls, key=lambda one: self._worth(walk, one) * rng.uniform(0.5, 1))
