"""Varies the values that a request quotes and its calls pass on, so that a compact agent learns to copy any value."""

import json
import random
import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from steerworld.core.calls import read_call
from steerworld.core.types import Action, Episode
from steerworld.core.values import leaves, pattern_of

_PART = re.compile(r"[^\W\d_]+|\d+")
_FREE, _MADE_UP, _SHORTEST = 6, 0.2, 3


def _quoted(episode: Episode) -> Iterator[tuple[tuple[str, str], str]]:
    """Yield each text among the calls' arguments that the task has in quotes, after its tool and its path."""
    request = f"{episode.task.spec.task}\n{episode.task.opening}"
    for tool, arguments in (read_call(step.action.text) for step in episode.steps):
        for path, leaf in leaves(arguments):
            if isinstance(leaf, str) and len(leaf) >= _SHORTEST and json.dumps(leaf, ensure_ascii=False) in request:
                yield (tool, pattern_of(path)), leaf


class Requoting:
    """Gives other words and digits to the quoted values of an episode, wherever they stand in it.

    An argument that has had only a few values may be a choice that decides what to do, and is left alone.
    """

    def __init__(self, episodes: Iterable[Episode]) -> None:
        values: dict[tuple[str, str], set[str]] = defaultdict(set)
        for place, value in (pair for episode in episodes for pair in _quoted(episode)):
            values[place].add(value)
        self.places = {place for place, some in values.items() if len(some) >= _FREE}
        parts = (part for place in self.places for value in values[place] for part in _PART.findall(value))
        self._words: Sequence[str] = sorted({part.lower() for part in parts if part.isalpha()})

    def _other(self, part: str, rng: random.Random) -> str:
        if part.isdigit():
            return "".join(rng.choices(string.digits, k=len(part)))
        if part.isupper():
            return "".join(rng.choices(string.ascii_uppercase, k=len(part)))
        is_made_up = rng.random() < _MADE_UP
        word = (
            "".join(rng.choices(string.ascii_lowercase, k=rng.randint(3, 7))) if is_made_up else rng.choice(self._words)
        )
        return word.capitalize() if part[0].isupper() else word

    def __call__(self, episode: Episode, rng: random.Random) -> Episode:
        values = sorted(
            {value for place, value in _quoted(episode) if place in self.places}, key=lambda one: (-len(one), one)
        )
        if not values:
            return episode
        others = {value: _PART.sub(lambda part: self._other(part[0], rng), value) for value in values}
        # A JSON key, or a tool's name, that happens to be one of the values stays as it is.
        pattern = re.compile(rf'(?<!\w)(?:{"|".join(map(re.escape, values))})(?!\w|":|", "arguments")')

        def changed(text: str) -> str:
            return pattern.sub(lambda found: others[found[0]], text)

        task = episode.task
        steps = (
            replace(one, action=Action(text=changed(one.action.text)), observation=changed(one.observation))
            for one in episode.steps
        )
        task = replace(task, spec=replace(task.spec, task=changed(task.spec.task)), opening=changed(task.opening))
        return replace(episode, task=task, steps=tuple(steps))
