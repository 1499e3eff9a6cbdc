"""From episode files to a trained world in a run folder."""

import warnings

from steerworld.checks.tools.binding import bound_weighted
from steerworld.checks.tools.toolbox import Toolbox
from steerworld.core.calls import TOOLS
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.types import Json
from steerworld.data.sources import Sources, Weighted, mix
from steerworld.evaluation.fidelity import evaluate_world
from steerworld.models.store import require_apart
from steerworld.training.run import Run, check_free
from steerworld.world.customers import as_customers
from steerworld.world.train import WorldSettings, fit_world, new_world, read_logs


def _as_played(kept: list[Weighted], toolbox: Toolbox | None, role: str) -> list[Weighted]:
    kept = bound_weighted(kept, toolbox)
    if role == "customer":
        kept = [(as_customers(episode), weight) for episode, weight in kept]
        require(any(one.steps for one, _ in kept), "No customer replies in these episodes; leave --role out.")
    elif not toolbox and any(episode.task.domain == TOOLS for episode, _ in kept):
        message = "With no --spec, this world has no facts, goals or checks but of form; see `steerworld spec infer`."
        warnings.warn(message, stacklevel=3)
    return kept


def train_world(
    episodes: Sources,
    out: PathLike,
    settings: WorldSettings | None = None,
    *,
    spec: PathLike | None = None,
    overwrite: bool = False,
) -> dict[str, Json]:
    """Trains a world model into the run folder `out`, and returns the run's summary. A `Source` carries a weight.

    `spec` is the spec file of the episodes' tools. The world keeps its path, and reads it again whenever it is used.
    """
    settings, folder = settings or WorldSettings(), check_free(out, overwrite)
    mixture, toolbox = mix(episodes, settings.hold_out), Toolbox.open(spec) if spec else None
    for name, held in mixture.held_out.items():
        require(not any(e.simulated for e in held), f"Some {name} episodes were simulated; hold out real ones only.")
    steered = any(step.directives for episode, _ in mixture.kept for step in episode.steps)
    steerable = settings.role != "customer" and (steered if settings.steerable is None else settings.steerable)
    logs = read_logs(_as_played(mixture.kept, toolbox, settings.role), settings if steerable else None)
    world = new_world(logs, settings, tool_spec=toolbox.path if toolbox and settings.role != "customer" else "")
    require_apart(world._model.backbone, folder)
    run = Run(folder, "world train", settings, mixture.record())
    summary = fit_world(world, logs, settings, run) | {"duplicate_episodes": mixture.duplicates}
    if toolbox:
        summary["state"] = "tables" if toolbox.closed else "hindsight"
    if mixture.held_out:
        world._save(folder / "checkpoint")  # Scoring unseen logs can fail, and the training must outlive that.
        summary["held_out"] = {name: evaluate_world(world, held) for name, held in mixture.held_out.items()}
    return run.finish(summary, world._save)
