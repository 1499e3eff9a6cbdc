"""GRPO's advantages: of each episode within its group, and of each step among those taken in the same state."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

from steerworld.core.types import Episode
from steerworld.rl.waste import Waste

_STEP_DISCOUNT = 0.95


def group_advantages(rewards: Sequence[float]) -> list[float]:
    """Return each reward's distance from the group's mean, in standard deviations."""
    if len(set(rewards)) < 2:
        return [0.0] * len(rewards)
    mean, deviation = statistics.fmean(rewards), statistics.pstdev(rewards)
    return [(reward - mean) / deviation for reward in rewards]


def _returns(episode: Episode) -> list[float]:
    """Return the discounted sum of the rewards from each step on. A rejected episode has none."""
    returns = [0.0]
    for step in reversed(episode.steps):
        returns.append((episode.outcome != "rejected") * step.reward + _STEP_DISCOUNT * returns[-1])
    return returns[:0:-1]


def step_advantages(group: Sequence[Episode], waste: Sequence[Sequence[Waste]]) -> list[list[float]]:
    """Return each step's advantage among the group's steps from the same state, as in GiGPO (Feng et al., 2025).

    A state is told by the last observation that was no refusal, since a refusal reads the same everywhere.
    """
    states: dict[str, list[tuple[int, int, float]]] = defaultdict(list)
    for number, episode in enumerate(group):
        state = episode.task.opening
        for at, (step, value) in enumerate(zip(episode.steps, _returns(episode), strict=True)):
            states[state].append((number, at, value))
            state = state if waste[number][at] == "refused" else step.observation
    found = [[0.0] * len(episode.steps) for episode in group]
    for visits in states.values():
        for (number, at, _), advantage in zip(visits, group_advantages([one for *_, one in visits]), strict=True):
            found[number][at] = advantage
    return found
