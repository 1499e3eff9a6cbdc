"""Reinforcement learning, from an environment and a starting agent to a run folder."""

import warnings
from collections.abc import Sequence

from steerworld.agent.grpo import GrpoSettings, train_grpo
from steerworld.agent.policy import Policy, PolicyConfig, load_agent
from steerworld.core.files import PathLike
from steerworld.core.protocols import Environment
from steerworld.core.types import Json
from steerworld.models.compact import CompactSettings
from steerworld.models.prompts import spec_parts
from steerworld.models.store import new_model
from steerworld.training.run import Run, check_free
from steerworld.workflows.environments import make_env
from steerworld.world.simulator import Simulator


def _untrained(env: Environment, task_ids: Sequence[str], seed: int) -> Policy:
    warnings.warn(
        "Starting from random weights, which seldom earn a reward; `agent clone` makes an --init.", stacklevel=3
    )
    tasks = [env.task(task_id) for task_id in task_ids[:500]]
    texts = [text for task in tasks for text in (task.opening, *spec_parts(task.spec.for_agent()).values())]
    return Policy(new_model("compact", CompactSettings(), texts, seed), PolicyConfig(context=2048, max_tokens=16))


def train_agent(
    env: PathLike | Environment,
    out: PathLike,
    settings: GrpoSettings | None = None,
    *,
    init: PathLike | None = None,
    task_ids: Sequence[str] | None = None,
    overwrite: bool = False,
) -> dict[str, Json]:
    """Trains the agent in `init` with GRPO into the run folder `out`. Pass a `Simulator` to train inside a world.

    `task_ids` takes the place of the split in `settings`.
    """
    settings, source, folder = settings or GrpoSettings(), make_env(env), check_free(out, overwrite)
    ids = source.task_ids(settings.split) if task_ids is None else task_ids
    policy = _untrained(source, ids, settings.seed) if init is None else load_agent(init)
    simulator = source._describe() if isinstance(source, Simulator) else None
    inputs = {"environment": source.name, "init": init and str(init), "simulator": simulator}
    run = Run(folder, "agent train", settings, inputs)
    summary = train_grpo(source, policy, ids, settings, run)
    if not summary["updates"]:
        warnings.warn(
            "No group had differing rewards, so the agent is unchanged; give it a better start.", stacklevel=2
        )
    return run.finish(summary, policy._save)
