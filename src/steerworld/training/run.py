"""The run folder: resolved settings, versions, metrics, sample transcripts, checkpoints and the finished model."""

import json
import platform
import shutil
import time
from collections.abc import Callable, Iterable
from importlib.metadata import version
from pathlib import Path

from steerworld.core.errors import require
from steerworld.core.files import PathLike, staged, write_json
from steerworld.core.records import to_plain
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import write_episodes
from steerworld.models.store import stored_in
from steerworld.training.tracking import figures_of, trackers_for

VERSION = 1
_CHECKPOINT_EVERY = 120.0
CRITIC = "critic"
_RESULTS = ("summary.json", "model")
_PARTS = ("metrics.jsonl", "samples.jsonl", "checkpoint")


def check_free(out: PathLike, overwrite: bool, parts: tuple[str, ...] = ()) -> Path:
    """A folder may be used again if its run never finished. A result, or a file that is not ours, is kept."""
    folder = Path(out).expanduser()
    require(folder.is_dir() or not folder.exists(), f"{out} is a file; give a folder for the run.")
    taken = _RESULTS if (folder / "run.json").exists() else (*_RESULTS, *_PARTS, *parts)
    for name in taken:
        free = overwrite or not (folder / name).exists()
        require(free, f"{out} already holds {name}; choose another folder or pass --overwrite.")
    return folder


class Run:
    def __init__(self, folder: Path, command: str, settings: object, inputs: Json = None) -> None:
        self.folder = folder
        self._started = self._saved = time.monotonic()
        packages = {name: version(name) for name in ("steerworld", "torch", "transformers", "tokenizers", "peft")}
        record = {"version": VERSION, "command": command, "inputs": inputs, "settings": to_plain(settings)}
        write_json(folder / "run.json", record | {"versions": packages | {"python": platform.python_version()}})
        with staged(folder / "metrics.jsonl") as empty:
            empty.touch()
        self._trackers = [] if command == "demo" else trackers_for(folder, record)  # A demo's stages are runs too.

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    def log(self, **metrics: Json) -> None:
        with (self.folder / "metrics.jsonl").open("a", encoding="utf-8") as file:
            file.write(json.dumps(metrics | {"seconds": round(self.seconds, 2)}) + "\n")
        for tracker in self._trackers:
            tracker.log(metrics.get("iteration") or metrics["step"], figures_of(metrics))

    def keep_samples(self, episodes: Iterable[Episode]) -> None:
        write_episodes(self.folder / "samples.jsonl", episodes, overwrite=True)

    def checkpoint(self, save: Callable[[Path], None]) -> None:
        """Saves the model as it stands, if the last save was long enough ago."""
        if time.monotonic() - self._saved > _CHECKPOINT_EVERY:
            save(self.folder / "checkpoint")
            self._saved = time.monotonic()

    def finish(
        self,
        summary: dict[str, Json],
        save: Callable[[Path], None] | None = None,
        save_others: Callable[[Path], None] | None = None,
    ) -> dict[str, Json]:
        if save:
            if stored_in(self.folder / CRITIC):
                shutil.rmtree(self.folder / CRITIC)  # It belongs to the model that is being replaced.
            save(self.folder / "model")
        if save_others:
            save_others(self.folder)
        summary = summary | {"seconds": round(self.seconds, 1)}
        write_json(self.folder / "summary.json", summary)
        shutil.rmtree(self.folder / "checkpoint", ignore_errors=True)
        return summary
