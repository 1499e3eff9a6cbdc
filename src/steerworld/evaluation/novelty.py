"""Tells the observations that reveal something new from those that the history implies. It knows no domain."""

import re
from collections import Counter
from collections.abc import Sequence

from steerworld.core.types import Episode
from steerworld.models.prompts import spec_parts

_TERM = re.compile(r"\w+(?: \d+\b)?")
_FEWEST_TASKS = 3


def _terms(text: str) -> set[str]:
    return set(_TERM.findall(text.lower()))


def novel_steps(episodes: Sequence[Episode]) -> list[list[bool]]:
    """Whether each observation has a term that the agent has not met in its episode, and that is no common word.

    A term is a word, with the number that follows it. A common word has no digit, and is in three episodes or more.
    """
    spread = Counter(term for e in episodes for term in {t for step in e.steps for t in _terms(step.observation)})
    common = {term for term, count in spread.items() if count >= _FEWEST_TASKS and not re.search(r"\d", term)}
    found = []
    for episode in episodes:
        task, flags = episode.task, []
        met = common | _terms(" ".join([task.opening, *spec_parts(task.spec.for_agent()).values()]))
        for step in episode.steps:
            met |= _terms(step.action.text)
            flags.append(not _terms(step.observation) <= met)
            met |= _terms(step.observation)
        found.append(flags)
    return found
