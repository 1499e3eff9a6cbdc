"""Finds the demonstrations that an agent keeps imitating while it learns from its own play."""

import os
import warnings
from pathlib import Path

from steerworld.agent.clone import files_among
from steerworld.agent.imitation import as_demonstration
from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, read_json
from steerworld.core.inputs import unguarded
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import EpisodeSource, usable_episodes
from steerworld.rl.expert_iteration import ExpertIterationSettings
from steerworld.rl.grpo import GrpoSettings


def _wins(source: EpisodeSource) -> list[Episode]:
    return [as_demonstration(one) for one in usable_episodes(source) if one.outcome == "success"]


def _recorded_files(init: PathLike) -> list[Json]:
    """Return the files of demonstrations that the run in this folder was given, if it is a run's folder."""
    record = Path(init).expanduser() / "run.json"
    with unguarded():  # An agent may be trained further in its own folder.
        inputs = read_json(record).get("inputs") if record.is_file() else None
    return list(inputs.get("sources", ())) if isinstance(inputs, dict) else []


def demonstrations_for(
    settings: object, given: EpisodeSource | None, init: PathLike | None
) -> tuple[list[Episode], list[Json]]:
    """Return the wins among the given episodes, or else in the files that `init` learned from, and those files."""
    imitates = isinstance(settings, ExpertIterationSettings) or (
        isinstance(settings, GrpoSettings) and settings.imitation
    )
    if not imitates:
        require(given is None, "Demonstrations are for expert iteration, and for GRPO with imitation; leave them out.")
        return [], []
    if given is not None:
        given = given if isinstance(given, str | os.PathLike) else list(given)
        require(bool(wins := _wins(given)), "None of the demonstrations is a success; give others, or none.")
        return wins, files_among(given)
    try:
        files = _recorded_files(init) if init else []
        return _wins([entry["file"] for entry in files]) if files else [], files
    except (SteerworldError, AttributeError, KeyError, TypeError) as error:
        cause = str(error).partition(";")[0]
        message = f"The agent's demonstrations are not at hand ({cause}), so it may forget them; give --demonstrations."
        warnings.warn(message, stacklevel=4)
        return [], []
