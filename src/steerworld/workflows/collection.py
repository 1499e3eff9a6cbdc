"""Plays an actor and keeps the episodes."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from steerworld.agent.rollout import MAX_STEPS, run_episodes, shuffled_forever
from steerworld.agent.tally import Tally
from steerworld.checks.domains import require_rewards
from steerworld.core.calls import TOOLS
from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike
from steerworld.core.protocols import Actor, Environment, require_role
from steerworld.core.records import check_types, require_range
from steerworld.core.seeds import derive_seed
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import write_episodes
from steerworld.envs.actors import NearMissActor, NoisyActor
from steerworld.training.progress import tracked
from steerworld.workflows.environments import make_env
from steerworld.world.simulator import Simulator


@dataclass(frozen=True, kw_only=True)
class CollectSettings:
    episodes: int = 100
    actor: Literal["expert", "noisy", "near-miss", "policy"] | None = None
    """The default is `policy` when there is an agent, and `expert` when there is not."""
    noise: float = 0.4
    """The share of steps at which a noisy or near-miss actor strays."""
    split: str = "train"
    max_steps: int = MAX_STEPS
    batch: int = 64
    keep_actions: bool = False
    """Store each step's valid actions too, for cloning an agent that is shown them."""
    seed: int = 0

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 1, "episodes", "max_steps", "batch")
        require_range(self, 0, "noise", most=1)


def _actor(env: Environment, settings: CollectSettings, agent: Actor | None) -> Actor:
    require(settings.actor != "policy" or agent is not None, "The policy actor needs an agent; add --agent DIR.")
    if agent is not None:
        require_role(agent, Actor)
    guide = env.expert() if agent is None or settings.actor == "expert" else agent
    straying = {"noisy": NoisyActor, "near-miss": NearMissActor}.get(settings.actor or "")
    return straying(guide, settings.noise) if straying else guide


def play_tasks(
    env: Environment, task_ids: Sequence[str], settings: CollectSettings, agent: Actor | None
) -> Iterator[Episode]:
    """Tasks are drawn in a random order, and none twice before all have been."""
    actor = _actor(env, settings, agent)
    chosen = itertools.islice(shuffled_forever(task_ids, derive_seed(settings.seed, actor.name)), settings.episodes)
    jobs = ((env.task(task_id), derive_seed("collect", settings.seed, n, task_id)) for n, task_id in enumerate(chosen))
    episodes = run_episodes(
        env, actor, jobs, max_steps=settings.max_steps, batch=settings.batch, keep_actions=settings.keep_actions
    )
    return tracked(episodes, f"Collecting, {actor.name}", settings.episodes)


def collect(
    env: PathLike | Environment,
    out: PathLike,
    settings: CollectSettings | None = None,
    *,
    agent: Actor | None = None,
    overwrite: bool = False,
) -> dict[str, Json]:
    """Writes an episode file, and returns its counts. Noisy and near-miss actors stray from `agent` if it is given."""
    settings, source, tally = settings or CollectSettings(), make_env(env), Tally()
    ids = source.task_ids(settings.split)
    episodes = play_tasks(source, ids, settings, agent)
    if ids and isinstance(source, Simulator) and (task := source.task(ids[0])).domain != TOOLS:
        try:
            require_rewards(source, [task])
        except SteerworldError as error:
            warnings.warn(f"{error}", stacklevel=2)
    write_episodes(out, map(tally.add, episodes), overwrite=overwrite)
    return tally.summary()
