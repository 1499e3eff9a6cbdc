"""Takes the actions of simulated episodes again in the real environment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from steerworld.core.errors import Outage
from steerworld.core.protocols import Environment
from steerworld.core.types import Feedback

_BATCH = 64


class Actions(NamedTuple):
    task_id: str
    seed: int
    actions: Sequence[str]


def _replay_batch(env: Environment, logs: Sequence[Actions]) -> list[list[Feedback]]:
    replays, sessions, live = [list[Feedback]() for _ in logs], [], list(range(len(logs)))
    try:
        starts = env.reset([env.task(one.task_id) for one in logs], [one.seed for one in logs])
        sessions, answers = [session for session, _ in starts], [first for _, first in starts]
        while live:
            for index, answer in zip(live, answers, strict=True):
                replays[index].append(answer)
            live = [n for n in live if replays[n][-1].outcome is None and len(replays[n]) <= len(logs[n].actions)]
            actions = [logs[index].actions[len(replays[index]) - 1] for index in live]
            answers = env.step([sessions[index] for index in live], actions) if live else []
    except Outage as outage:
        for index in live:
            replays[index].append(Feedback(observation="", outcome="errored", error=str(outage)))
    finally:
        env.release(sessions)
    return replays


def replayed(env: Environment, logs: Sequence[Actions]) -> Iterator[list[Feedback]]:
    """For each log the real answers, from the reset on, until either it or the real episode ends."""
    size = min(_BATCH, env._capacity or _BATCH)
    for first in range(0, len(logs), size):
        yield from _replay_batch(env, logs[first : first + size])
