"""Locking a run folder, and protecting the results in it from being overwritten."""

import json
from collections.abc import Iterable
from contextlib import nullcontext, suppress
from functools import reduce
from pathlib import Path
from typing import BinaryIO, TypeVar

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, read_json
from steerworld.core.inputs import require_unread, unguarded
from steerworld.core.locks import locked, unlock_and_remove
from steerworld.core.serialisation import difference, to_plain, updated
from steerworld.core.staging import recover, remove, sync
from steerworld.core.types import Json
from steerworld.training import distributed

CRITIC, METRICS, STATE = "critic", "metrics.jsonl", "checkpoint/state"
_UNFINISHED = ".unfinished"
_RESULTS = ("summary.json", "model")
_PARTS = (METRICS, "samples.jsonl", "checkpoint")
_ADDED: dict[str, Json] = {
    "compact.match_features": False,
    "template_rate": 0.0,
    "renumber_rate": 0.0,
    "reword_rate": 0.0,
    "retrieval": False,
    "steady": False,
}
"""The settings that the first checkpoints lack, each with the value that does as they did."""

Settings = TypeVar("Settings")


def _require_none_of(names: Iterable[str], folder: Path) -> None:
    for name in names:
        require(
            not (folder / name).exists(), f"{folder} already holds {name}; choose another folder or pass --overwrite."
        )


def check_free(out: PathLike, overwrite: bool, parts: tuple[str, ...] = ()) -> Path:
    """Return the run folder, or raise if it is locked or, without `overwrite`, holds results or foreign files.

    The folder of a run that never finished may be used again.
    """
    folder = Path(out).expanduser()

    def check() -> None:
        require(folder.is_dir() or not folder.exists(), f"{out} is a file; give a folder for the run.")
        if (folder / _UNFINISHED).exists():
            locked(folder / _UNFINISHED, out).close()
        if not overwrite and not (folder / "run.json").exists():
            _require_none_of((*_RESULTS, *_PARTS, *parts), folder)
        elif not overwrite and not (folder / _UNFINISHED).exists():
            _require_none_of(_RESULTS, folder)

    distributed.on_rank_zero(check)
    return folder


def require_inputs_apart(folder: Path, parts: tuple[str, ...] = ()) -> None:
    """Raise if a run in the folder would replace something that has been read for it. Other files there are safe."""
    require_unread(folder / name for name in ("run.json", *_RESULTS, *_PARTS, CRITIC, *parts))


def as_begun(settings: Settings, folder: Path, overwrite: bool) -> Settings:
    """Return the settings with which the stopped run in the folder goes on, if there is one.

    A run that was begun before a setting existed goes on without what that setting adds, unless it is asked for.
    """
    if overwrite or not (folder / STATE).exists():
        return settings
    with suppress(SteerworldError, AttributeError, KeyError, TypeError), unguarded():  # `Run` reports a damaged folder.
        stored, given = read_json(folder / "run.json")["settings"], to_plain(settings)
        defaults = to_plain(type(settings)())
        for path, before in _ADDED.items():
            *parents, key = path.split(".")
            old, new, usual = (
                reduce(lambda part, name: part.get(name, {}), parents, one) for one in (stored, given, defaults)
            )
            if key in new and new[key] == usual[key] and old.get(key, before) == before:
                settings = updated(settings, reduce(lambda value, name: {name: value}, [key, *parents[::-1]], before))
    return settings


def require_same(folder: Path, change: str) -> None:
    """Raise if `change` names a difference between this run and the stopped one in the folder."""
    require(
        not change,
        f"{folder} holds a stopped run that differs from this one ({change}); "
        "put that back to resume, choose another folder, or pass --overwrite to start again.",
    )


class FolderLock:
    """One process's lock on a run folder. The folder counts as unfinished from `take` until `finish`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock: BinaryIO | None = None

    def take(self, record: Json, overwrite: bool) -> bool:
        """Lock the folder, and return whether the run that `record` describes was begun here before."""
        unfinished, same, change = (self._folder / _UNFINISHED).exists(), False, ""
        self._lock = locked(self._folder / _UNFINISHED, self._folder)
        recover(self._folder, *_RESULTS, *_PARTS, "run.json", CRITIC, "world")
        # A demo's checkpoints belong to its stages, so only run.json tells whether they may be kept.
        stopped_demo = unfinished and record["command"] == "demo" and not overwrite
        with nullcontext() if stopped_demo else suppress(SteerworldError):
            change = difference(read_json(self._folder / "run.json"), json.loads(json.dumps(record)))
            same = unfinished and not change
        if overwrite:
            remove(self._folder / STATE)
        elif not same and not (self._folder / STATE).exists():
            if not unfinished and any((self._folder / name).exists() for name in _RESULTS):
                unlock_and_remove(self._folder / _UNFINISHED, self._lock)
            _require_none_of(_RESULTS, self._folder)
            if stopped_demo:
                require_same(self._folder, change)
        return same and not overwrite

    def finish(self) -> None:
        """Mark the run as finished. The checkpoint is removed only once the results are synced to disk."""
        if (self._folder / "checkpoint").exists():
            parts = (self._folder / name for name in (*_RESULTS, CRITIC, "world"))
            sync([*(one for part in parts if part.exists() for one in (*part.rglob("*"), part)), self._folder])
            remove(self._folder / "checkpoint")
        assert self._lock is not None
        unlock_and_remove(self._folder / _UNFINISHED, self._lock)

    def release(self) -> None:
        if self._lock:
            self._lock.close()
