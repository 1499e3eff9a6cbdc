"""How often a world's first try is exactly what really happened."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from steerworld.checks.domains import StepKind, step_kinds, turns_with_facts
from steerworld.core.errors import require
from steerworld.core.protocols import World, require_answers, require_role
from steerworld.core.records import to_plain
from steerworld.core.types import Episode, EpisodeKey, Json, Prediction, Query, Turn
from steerworld.data.episodes import EpisodeSource, gather_episodes
from steerworld.training.progress import tracked

_BATCH = 64


@dataclass(frozen=True)
class Comparison:
    task_id: str
    turn: Turn
    kind: StepKind
    predicted: str
    exact: bool
    error: str


def compare(world: World, episodes: Sequence[Episode]) -> Iterator[Comparison]:
    """Predicts every step from the true history before it, greedily and with no check."""
    for first in range(0, len(episodes), _BATCH):
        logs = [
            (e.task, tuple(turns_with_facts(e)), step_kinds(e), EpisodeKey()) for e in episodes[first : first + _BATCH]
        ]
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
                for task, turns, _, key in logs
            ]
            answers = world.predict(queries)
            require_answers(answers, Prediction, len(queries), world)
            for (task, turns, kinds, _), answer in zip(logs, answers, strict=True):
                exact = answer.complete and answer.text == turns[step].observation
                yield Comparison(task.id, turns[step], kinds[step], answer.text, exact, answer.error)
            step += 1


def _shares(results: Sequence[Comparison]) -> dict[str, Json]:
    distinct: dict[tuple[str, Turn], bool] = {}
    for result in results:
        distinct.setdefault((result.task_id, result.turn), result.exact)
    return {
        "steps": len(results),
        "exact_match": sum(result.exact for result in results) / len(results),
        "distinct_steps": len(distinct),
        "exact_match_distinct": sum(distinct.values()) / len(distinct),
    }


def evaluate_world(world: World, episodes: EpisodeSource, *, mistakes: int = 0) -> dict[str, Json]:
    """First-try exact match on real episodes, in all and by kind of step, and up to `mistakes` of the wrong answers.

    An agent that loops repeats easy steps, so `exact_match_distinct` counts each step of a task only once.
    """
    require_role(world, World)
    require(mistakes >= 0, f"mistakes is {mistakes}; give a value that is at least 0.")
    logs = gather_episodes(episodes)
    require(not any(e.simulated for e in logs), "Some of these episodes were simulated; score a world on real ones.")
    asked = list(tracked(compare(world, logs), "Scoring the world", sum(len(e.steps) for e in logs)))
    require(bool(asked), "These episodes hold no observations; collect some with `steerworld collect`.")
    results = [result for result in asked if not result.error]
    require(bool(results), f"No step could be scored ({asked[0].error}); mend that first.")
    kinds = {kind: [result for result in results if result.kind == kind] for kind in get_args(StepKind)}
    summary = _shares(results) | {"errored_steps": len(asked) - len(results)}
    summary |= {"by_kind": {kind: _shares(some) for kind, some in kinds.items() if some}}
    if mistakes:
        wrong = {(result.turn, result.predicted): result for result in results if not result.exact}
        summary["mistakes"] = [
            {"task": result.task_id, **to_plain(result.turn), "predicted": result.predicted}
            for result in list(wrong.values())[:mistakes]
        ]
    return summary
