"""Explains the episodes that an agent lost, by how each ended and how its end state differs from its goal."""

import json
from collections import deque
from contextlib import suppress

from steerworld.checks.history import ledger_steps
from steerworld.checks.ledgers import open_ledger
from steerworld.core.domains import overrides, uses_spec
from steerworld.core.errors import Outage, SteerworldError
from steerworld.core.types import Episode, Json, toolbox_of
from steerworld.evaluation.reliability import Played


def _differences(episode: Episode) -> list[dict[str, Json]]:
    """Return how the episode's end state differs from its goal, or nothing if its ledger cannot say."""
    task = episode.task
    # The environment has judged the episode already, so a ledger that cannot follow it costs only the explanation.
    with suppress(SteerworldError, Outage):
        if toolbox_of(task) if uses_spec(task.domain) else overrides(task.domain, "goal_differences"):
            last = deque(ledger_steps(episode), maxlen=1)
            ledger = last[0][0] if last else open_ledger(task)
            return list(json.loads(json.dumps(ledger.goal_differences(), default=str))) if ledger.has_goal else []
    return []


def _reason(episode: Episode, *, differs: bool) -> str:
    steps = len(episode.steps)
    if episode.outcome == "truncated":
        return f"The episode reached the step limit, after {steps} {'step' if steps == 1 else 'steps'}."
    if episode.outcome == "rejected":
        review = episode.steps[-1].review if steps else None
        cause = next(
            (one.reason or one.check for one in (review.verdicts if review else ()) if one.result == "fail"), ""
        )
        return f"The simulator rejected step {steps}{cause and f' ({cause})'}, so the world may be at fault."
    return "The goal was not met." if differs else "The environment did not count it as a success."


def loss_of(played: Played, directive: str | None, number: int) -> dict[str, Json]:
    """Describe a lost episode. `directive` names its entry of the mix, and `number` is its line in the episode file."""
    episode = played.episode
    differences = _differences(episode)
    return {
        "task": played.task,
        "trial": played.trial,
        "directive": directive,
        "episode": number,
        "outcome": episode.outcome,
        "reason": _reason(episode, differs=bool(differences)),
        "last_action": episode.steps[-1].action.text if episode.steps else None,
        "differences": differences,
    }
