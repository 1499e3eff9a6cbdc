"""From episode files to a trained world in a run folder."""

from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.types import Json
from steerworld.data.sources import Sources, mix
from steerworld.evaluation.fidelity import evaluate_world
from steerworld.models.store import require_apart
from steerworld.training.run import Run, check_free
from steerworld.world.train import WorldSettings, fit_world, new_world, read_logs


def train_world(
    episodes: Sources, out: PathLike, settings: WorldSettings | None = None, *, overwrite: bool = False
) -> dict[str, Json]:
    """Trains a world model into the run folder `out`, and returns the run's summary. A `Source` carries a weight."""
    settings, folder = settings or WorldSettings(), check_free(out, overwrite)
    mixture = mix(episodes, settings.hold_out)
    for name, held in mixture.held_out.items():
        require(not any(e.simulated for e in held), f"Some {name} episodes were simulated; hold out real ones only.")
    logs = read_logs(mixture.kept)
    world = new_world(logs, settings)
    require_apart(world._model.backbone, folder)
    run = Run(folder, "world train", settings, mixture.record())
    summary = fit_world(world, logs, settings, run) | {"duplicate_episodes": mixture.duplicates}
    if mixture.held_out:
        world._save(folder / "checkpoint")  # Scoring unseen logs can fail, and the training must outlive that.
        summary["held_out"] = {name: evaluate_world(world, held) for name, held in mixture.held_out.items()}
    return run.finish(summary, world._save)
