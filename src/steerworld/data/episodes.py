"""The episode file: JSON Lines, one whole episode a line, gzipped when its name ends in `.gz`.

Every line carries the format version, so files can be joined, cut and shuffled with ordinary tools.
"""

import gzip
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, check_version, open_text, staged
from steerworld.core.records import from_plain, to_plain
from steerworld.core.types import Episode

_VERSION = 1
_MAX_LINE = 16 << 20

EpisodeSource = PathLike | Iterable[PathLike | Episode]


def check_writable(path: PathLike, overwrite: bool) -> Path:
    target = Path(path).expanduser()
    require(not target.is_dir(), f"{path} is a folder; give a file name.")
    require(overwrite or not target.exists(), f"{path} already exists; choose another name or pass --overwrite.")
    return target


def write_episodes(path: PathLike, episodes: Iterable[Episode], *, overwrite: bool = False) -> int:
    """Writes the file whole or not at all, and returns the number of episodes."""
    target, count = check_writable(path, overwrite), 0
    with (
        staged(target) as temporary,
        gzip.open(temporary, "wb", 3) if target.suffix == ".gz" else temporary.open("wb") as file,
    ):
        for count, episode in enumerate(episodes, 1):
            line = json.dumps({"version": _VERSION} | to_plain(episode, defaults=False), separators=(",", ":"))
            require(len(line) < _MAX_LINE, f"Episode {count} is past the limit of {_MAX_LINE >> 20} MB; shorten it.")
            file.write(line.encode() + b"\n")
    return count


def read_episodes(path: PathLike) -> Iterator[Episode]:
    """Streams the episodes. A bad line stops the read with the file, the line and the cause."""
    with open_text(path) as stream:
        for number, line in enumerate(iter(lambda: stream.readline(_MAX_LINE + 1), ""), 1):
            where = f"{path}, line {number}"
            require(len(line) <= _MAX_LINE, f"{where} is past the limit of {_MAX_LINE >> 20} MB; remove that line.")
            # Joining files leaves byte-order marks in the middle, and some editors end a file with Ctrl-Z.
            if text := line.strip().strip("\ufeff\x1a"):
                yield _parse(text, where)


def _parse(line: str, where: str) -> Episode:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = error.msg if isinstance(error, json.JSONDecodeError) else "a value is too large or too deep"
        raise SteerworldError(f"{where} is not JSON ({cause}); each line must hold one whole episode.") from error
    require(isinstance(record, dict), f"{where} is not a JSON object; each line must hold one whole episode.")
    require("version" in record, f'{where} has no "version"; if it is an episode of docs/formats.md, add "version": 1.')
    check_version(record.pop("version", None), _VERSION, where)
    try:
        return from_plain(Episode, record)
    except SteerworldError as error:
        raise SteerworldError(f"{where}: {error}") from error


def gather_episodes(source: EpisodeSource) -> list[Episode]:
    """The episodes of a file, several files or a list, without those that an outage ended."""
    episodes: list[Episode] = []
    for item in source if isinstance(source, Iterable) and not isinstance(source, str) else [source]:
        episodes.extend([item] if isinstance(item, Episode) else read_episodes(item))
    usable = [episode for episode in episodes if episode.outcome != "errored" and episode.steps]
    where = f" in {source}" if isinstance(source, str | os.PathLike) else ""
    require(bool(usable), f"There are no episodes with steps to use{where}; collect some with `steerworld collect`.")
    return usable
