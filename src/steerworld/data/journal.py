"""An episode file in the making. Episodes are kept beside it as they come, so that a stopped writer can go on."""

import json
from collections.abc import Iterator
from typing import Self

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, cannot_write, check_version, check_writable, open_lines, recover
from steerworld.core.locks import locked, unlock_and_remove
from steerworld.core.records import difference
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import episode_line, parse_episode

_VERSION = 1


class Journal:
    """Its first line says what is being written, and each of the others is an episode."""

    def __init__(self, out: PathLike, identity: dict[str, Json], overwrite: bool) -> None:
        self._target, self._identity, self.count = check_writable(out, True), json.loads(json.dumps(identity)), 0
        self.path = self._target.with_name(f"{self._target.name}.unfinished")
        check_writable(out, overwrite or self.path.exists())
        self._file, self._overwrite, self._ours = locked(self.path, out), overwrite, overwrite

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._ours and not self.count:
            unlock_and_remove(self.path, self._file)
        self._file.close()

    def resume(self) -> Iterator[Episode]:
        """The episodes so far. Read them all before adding more. A last line that was cut short is dropped."""
        end, same, remedy = 0, False, "or pass --overwrite to start again"
        with self.path.open("rb") as file:
            lines = (line for line in file if line.endswith(b"\n") and not self._overwrite)
            if header := next(lines, b""):
                try:
                    record = json.loads(header)
                    check_version(record["version"], _VERSION, str(self.path))
                    change = difference(record["identity"], self._identity)
                except (ValueError, KeyError, TypeError) as error:
                    raise SteerworldError(f"{self.path} is damaged; restore it, {remedy}.") from error
                require(
                    not change, f"{self.path} is of another collection ({change}); put that back to resume, {remedy}."
                )
                end, same = len(header), True
            for number, line in enumerate(lines, 2):
                try:
                    yield parse_episode(line.decode(errors="replace"), f"{self.path}, line {number}")
                except SteerworldError as error:
                    raise SteerworldError(
                        f"{str(error).partition(';')[0]}; remove it and those after, {remedy}."
                    ) from error
                end, self.count = end + len(line), self.count + 1
        self._ours = True
        check_writable(self._target, self._overwrite or same)
        self._file.truncate(end)
        if not end:
            self._write(json.dumps({"version": _VERSION, "identity": self._identity}))

    def add(self, episode: Episode) -> None:
        self._write(episode_line(episode, f"Episode {self.count + 1}"))
        self.count += 1

    def _write(self, line: str) -> None:
        rest = line.encode() + b"\n"
        try:
            while rest:
                rest = rest[self._file.write(rest) :]
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def finish(self) -> None:
        recover(self._target.parent, self._target.name)
        with self.path.open(encoding="utf-8") as file, open_lines(self._target) as write:
            next(file)
            for line in file:
                write(line[:-1])
        self.count = 0
