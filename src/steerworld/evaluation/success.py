"""An agent's success rate."""

from collections.abc import Sequence
from dataclasses import dataclass

from steerworld.agent.rollout import MAX_STEPS, run_episodes
from steerworld.agent.tally import Tally
from steerworld.checks.domains import require_goals
from steerworld.core.errors import require
from steerworld.core.protocols import Actor, Environment
from steerworld.core.records import require_range
from steerworld.core.seeds import derive_seed, keyed_random
from steerworld.core.types import Episode, Json
from steerworld.evaluation.intervals import wilson_interval
from steerworld.training.progress import tracked


@dataclass(frozen=True, kw_only=True)
class EvalSettings:
    split: str = "valid"
    tasks: int | None = None
    """Play a random sample of this many tasks. The default is the whole split."""
    max_steps: int = MAX_STEPS
    batch: int = 64
    seed: int = 0

    def __post_init__(self) -> None:
        require_range(self, 1, "tasks", "max_steps", "batch")


def choose_tasks(env: Environment, settings: EvalSettings) -> Sequence[str]:
    ids = env.task_ids(settings.split)
    if settings.tasks is None or settings.tasks >= len(ids):
        return ids
    return keyed_random("evaluation", settings.seed).sample(ids, settings.tasks)


def play_once(
    agent: Actor, env: Environment, task_ids: Sequence[str], settings: EvalSettings, label: str
) -> list[Episode]:
    tasks = [env.task(task_id) for task_id in task_ids]
    if env.simulated:
        require_goals(tasks)
    jobs = [(task, derive_seed("evaluation", settings.seed, task.id)) for task in tasks]
    episodes = run_episodes(env, agent, jobs, max_steps=settings.max_steps, batch=settings.batch)
    return list(tracked(episodes, label, len(jobs)))


def score(episodes: Sequence[Episode]) -> dict[str, Json]:
    tally = Tally(episodes)
    cause = next((episode.error for episode in episodes if episode.error), "there are no tasks")
    require(tally.scored > 0, f"No episode could be scored ({cause}); mend that first.")
    return tally.summary() | {"interval": wilson_interval(tally.outcomes["success"], tally.scored)}


def evaluate_agent(agent: Actor, env: Environment, settings: EvalSettings | None = None) -> dict[str, Json]:
    """Plays each task once, and gives the share of successes with its 95% interval."""
    settings = settings or EvalSettings()
    episodes = play_once(agent, env, choose_tasks(env, settings), settings, "Evaluating")
    return {"environment": env.name, "split": settings.split, "simulated": env.simulated} | score(episodes)
