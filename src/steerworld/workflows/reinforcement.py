"""Reinforcement learning, from an environment and a starting agent to a run folder."""

import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from steerworld.agent.grpo import GrpoSettings, train_grpo
from steerworld.agent.loading import AgentSettings, open_policy
from steerworld.agent.policy import Policy
from steerworld.agent.scripts import PolicyConfig
from steerworld.checks.domains import require_goals
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.protocols import Environment
from steerworld.core.records import to_plain
from steerworld.core.types import Json
from steerworld.data.sources import Sources
from steerworld.models.compact import CompactSettings
from steerworld.models.prompts import spec_parts
from steerworld.models.store import new_model, require_apart
from steerworld.training.run import Run, check_free
from steerworld.workflows.environments import make_env
from steerworld.workflows.refreshing import PARTS, Refresher, RefreshSettings
from steerworld.world.model import WorldModel
from steerworld.world.simulator import Simulator


def _untrained(env: Environment, task_ids: Sequence[str], settings: GrpoSettings, agent: AgentSettings) -> Policy:
    tasks = [env.task(task_id) for task_id in task_ids[:500]]
    texts = [text for task in tasks for text in (task.opening, *spec_parts(task.spec.for_agent()).values())]
    model = new_model("compact", CompactSettings(), texts, settings.seed, "agent", settings._tuning)
    warnings.warn(
        "Starting from random weights, which seldom earn a reward; `agent clone` makes an --init.", stacklevel=3
    )
    return Policy(model, agent._over(PolicyConfig(context=2048, max_tokens=16)))


def _require_trainable(simulator: Simulator, task_ids: Sequence[str], out: Path) -> None:
    require_goals(map(simulator.task, task_ids[:1]))
    if isinstance(world := simulator._world, WorldModel) and world._source:
        home = Path(world._source).expanduser().resolve()
        taken = home in (out.resolve(), (out / "model").resolve(), (out / "checkpoint").resolve())
        require(not taken, f"{out} holds the world that this run uses; choose another folder for the agent.")


def train_agent(
    env: PathLike | Environment,
    out: PathLike,
    settings: GrpoSettings | None = None,
    *,
    init: PathLike | None = None,
    agent: AgentSettings | None = None,
    task_ids: Sequence[str] | None = None,
    refresh: RefreshSettings | None = None,
    world_data: Sources | None = None,
    overwrite: bool = False,
) -> dict[str, Json]:
    """Trains the agent in `init` with GRPO into the run folder `out`. Pass a `Simulator` to train inside a world.

    `init` may be a Hugging Face name or folder too, and `agent` changes how it is prompted and decoded.
    `task_ids` takes the place of the split in `settings`. A `refresh` trains the world on its first data too, which
    is `world_data`, or else the files that the world's run folder names.
    """
    settings, refresh, source = settings or GrpoSettings(), refresh or RefreshSettings(), make_env(env)
    folder = check_free(out, overwrite, PARTS if refresh.rounds else ())
    require(isinstance(source, Simulator) or not refresh.rounds, "There is no world to refresh; add --world DIR.")
    require(bool(refresh.rounds) or world_data is None, "The world's data is only for refreshing; add refresh rounds.")
    ids = source.task_ids(settings.split) if task_ids is None else task_ids
    if isinstance(source, Simulator):
        _require_trainable(source, ids, folder)
    agent = agent or AgentSettings()
    if init is None:
        policy = _untrained(source, ids, settings, agent)
    else:
        policy = open_policy(init, agent, tuning=settings._tuning, seed=settings.seed)
    require_apart(policy._model.backbone, folder)
    simulator = source._describe() if isinstance(source, Simulator) else None
    inputs = {
        "environment": source.name,
        "init": init and str(init),
        "agent": to_plain(policy._config),
        "simulator": simulator,
    }
    if refresh.rounds and isinstance(source, Simulator):
        refresher = Refresher(source, ids, refresh, settings, world_data)
        run = Run(folder, "agent train", settings, inputs | {"refresh": to_plain(refresh)})
        hook = partial(refresher.before_iteration, folder=folder)
        summary = train_grpo(refresher.simulator, policy, ids, settings, run, hook)
        summary["refresh"] = refresher.rounds
        summary["real_steps"] += sum(one["real_steps"] for one in refresher.rounds)
    else:
        run = Run(folder, "agent train", settings, inputs)
        summary = train_grpo(source, policy, ids, settings, run)
    if not summary["updates"]:
        summary["warnings"].append("No group had differing rewards, so the agent is unchanged; give it a better start.")
        warnings.warn(summary["warnings"][-1], stacklevel=2)
    return run.finish(summary, policy._save)
