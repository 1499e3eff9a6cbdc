"""Scripted actors: one that plays back the official solution, and two that make mistakes on purpose.

A world model cannot predict what a mistake does unless its training data has some, so those two supply them.
"""

import random
import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import lru_cache

from steerworld.core.directives import error_kind
from steerworld.core.errors import Outage, require
from steerworld.core.protocols import Actor
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Action, View, task_id_of
from steerworld.envs.call_mistakes import any_call, has_calls, mistaken_call
from steerworld.envs.command_mistakes import SLOT, any_command, has_forms, mistaken_command

_NAME = re.compile(r"\b[A-Za-z]+ \d+\b")


class _PerturbedActor(Actor):
    """An actor that follows `guide`, and replaces each of its actions with probability `rate`."""

    def __init__(self, guide: Actor, rate: float) -> None:
        require(0 <= rate <= 1, f"noise is a share of steps, not {rate}; give a value from 0 to 1.")
        self._guide, self._rate = guide, rate

    def act(self, views: Sequence[View]) -> list[Action]:
        actions = []
        for view, planned in zip(views, self._guide.act(views), strict=True):
            rng = keyed_random(self.name, view.seed)
            perturbed = rng.random() < self._rate and not planned.error
            actions.append(Action(text=self.perturb(view, planned.text, rng)) if perturbed else planned)
        return actions

    @classmethod
    @abstractmethod
    def perturb(cls, view: View, planned: str, rng: random.Random) -> str:
        """Return the action to take in place of the planned one."""


def _any_valid(view: View, fallback: str, rng: random.Random) -> str:
    """Return a random valid action. The verb is drawn first, or movement would crowd out everything else."""
    by_verb: dict[str, list[str]] = {}
    for action in view.actions or (fallback,):
        by_verb.setdefault(action.partition(" ")[0], []).append(action)
    return rng.choice(rng.choice(list(by_verb.values())))


class NoisyActor(_PerturbedActor):
    """An actor that takes a random action at a share of its steps, a valid one where those are listed."""

    name = "noisy"

    @classmethod
    def perturb(cls, view: View, planned: str, rng: random.Random) -> str:
        if has_calls(view) and not view.actions:
            return any_call(view, planned, rng)
        return any_command(view, planned, rng) if has_forms(view) else _any_valid(view, planned, rng)


class NearMissActor(_PerturbedActor):
    """An actor that makes one small mistake at a share of its steps: the wrong number, object, verb or moment."""

    name = "near-miss"

    @classmethod
    def perturb(cls, view: View, planned: str, rng: random.Random) -> str:
        if has_calls(view):
            return mistaken_call(view, planned, rng)
        if has_forms(view):
            return mistaken_command(view, planned, rng)
        valid = _any_valid(view, planned, rng)
        action = rng.choice((planned, planned, valid))
        mistake = rng.choices(("number", "thing", "verb", "moment", "grab", "word", "none"), (3, 3, 3, 3, 4, 1, 3))[0]
        names, recent = _NAME.findall(action), cls._recent_names(view, rng)
        if mistake == "number" and names:
            name = rng.choice(names)
            word, number = name.split()
            return action.replace(name, f"{word} {max(1, int(number) + rng.choice((-2, -1, 1, 1, 2)))}", 1)
        if mistake == "thing" and names and recent:
            return action.replace(rng.choice(names), rng.choice(recent), 1)
        if mistake == "moment" and view.steps:
            return rng.choice(view.steps[-6:]).action.text
        if mistake == "word":
            words = action.split() or [""]
            at = rng.randrange(len(words))
            words[at : at + 1] = rng.choice(([], [words[at]] * 2, valid.split()[:1]))
            return " ".join(words)
        if mistake in ("verb", "grab") and view.spec.tools and recent:
            form = rng.choice(view.spec.tools).description
            slots = len(SLOT.findall(form))
            # A command ends with the object that the agent stands at, so that name is kept and the others vary.
            last = _NAME.findall(view.steps[-1].action.text)[-1:] if view.steps else []
            fill = [rng.choice(recent) for _ in range(slots)] + (names if mistake == "verb" else last)
            filling = iter(fill[len(fill) - slots :])
            return SLOT.sub(lambda _: next(filling), form)
        return valid

    @staticmethod
    def _recent_names(view: View, rng: random.Random) -> list[str]:
        """Return the numbered names, such as `shelf 2`, in a random number of the latest observations."""
        texts = [view.opening, *(step.observation for step in view.steps)]
        return _NAME.findall(" ".join(texts[-rng.choice((1, 2, 4, len(texts))) :])) or _NAME.findall(view.opening)


def strays(view: View, planned: str, count: int, rng: random.Random) -> list[str]:
    """Return actions that could be taken in place of the planned one, by turns a near miss and a random action."""
    return [(NearMissActor, NoisyActor)[number % 2].perturb(view, planned, rng) for number in range(count)]


class SolutionActor(Actor):
    """An actor that plays back each task's official solution, and then repeats the action `final_action`.

    After another actor's action it continues where it left off. It cannot undo that action, so it may then fail. An
    action that got a transient error, such as a timeout, is taken again.
    """

    name = "expert"

    def __init__(
        self,
        solution: Callable[[str], Sequence[str]],
        final_action: str,
        is_transient: Callable[[str], object] = error_kind,
    ) -> None:
        self._is_transient = is_transient
        self._solution, self._final_action = lru_cache(maxsize=4096)(solution), final_action

    def _next(self, view: View) -> Action:
        try:
            actions, done = self._solution(task_id_of(view)), 0
        except Outage as outage:
            return Action(text="", error=str(outage))
        for step in view.steps:
            done += step.action.text in actions[done : done + 1] and not self._is_transient(step.observation)
        return Action(text=actions[done] if done < len(actions) else self._final_action)

    def act(self, views: Sequence[View]) -> list[Action]:
        return list(map(self._next, views))
