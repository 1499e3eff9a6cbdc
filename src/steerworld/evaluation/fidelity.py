"""How often a world's first try is exactly what really happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from steerworld.checks.domains import turns_with_facts
from steerworld.core.errors import require
from steerworld.core.protocols import World
from steerworld.core.types import Episode, EpisodeKey, Json, Query, Turn
from steerworld.data.episodes import EpisodeSource, gather_episodes
from steerworld.training.progress import tracked

_BATCH = 64


@dataclass(frozen=True)
class Comparison:
    task_id: str
    turn: Turn
    predicted: str
    exact: bool


def compare(world: World, episodes: Sequence[Episode]) -> Iterator[Comparison]:
    """Predicts every step from the true history before it, greedily and with no check."""
    for first in range(0, len(episodes), _BATCH):
        logs = [(e.task, tuple(turns_with_facts(e)), EpisodeKey()) for e in episodes[first : first + _BATCH]]
        step = 0
        while logs := [log for log in logs if step < len(log[1])]:
            queries = [
                Query(
                    spec=task.spec,
                    opening=task.opening,
                    history=turns[:step],
                    action=turns[step].action,
                    facts=turns[step].facts,
                    key=key,
                )
                for task, turns, key in logs
            ]
            for (task, turns, _), answer in zip(logs, world.predict(queries), strict=True):
                yield Comparison(
                    task.id, turns[step], answer.text, answer.complete and answer.text == turns[step].observation
                )
            step += 1


def evaluate_world(world: World, episodes: EpisodeSource) -> dict[str, Json]:
    """First-try exact match on real episodes.

    An agent that loops repeats easy steps, so `exact_match_distinct` counts each step of a task only once.
    """
    logs = gather_episodes(episodes)
    require(not any(e.simulated for e in logs), "Some of these episodes were simulated; score a world on real ones.")
    results = list(tracked(compare(world, logs), "Scoring the world", sum(len(e.steps) for e in logs)))
    require(bool(results), "These episodes hold no observations; collect some with `steerworld collect`.")
    distinct: dict[tuple[str, Turn], bool] = {}
    for result in results:
        distinct.setdefault((result.task_id, result.turn), result.exact)
    return {
        "steps": len(results),
        "exact_match": sum(result.exact for result in results) / len(results),
        "distinct_steps": len(distinct),
        "exact_match_distinct": sum(distinct.values()) / len(distinct),
    }
