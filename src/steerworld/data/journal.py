"""Resumable writing of an episode file. Episodes are appended to a journal beside it until it is finished."""

import json
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Self

from steerworld.core.errors import SteerworldError, cannot_write, require
from steerworld.core.files import PathLike, check_version, check_writable, open_lines
from steerworld.core.inputs import unguarded
from steerworld.core.locks import locked, unlock_and_remove
from steerworld.core.serialisation import difference
from steerworld.core.stopping import finally_call
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import episode_line, parse_episode

_VERSION = 1
_OR_RESTART = "or pass --overwrite to start again"


def _episode(line: bytes, where: str) -> Episode:
    """Parse a line of the journal. If it is damaged, the error says how to resume."""
    try:
        return parse_episode(line.decode(), where)
    except (SteerworldError, UnicodeError) as error:
        cause = f"{where} is not UTF-8 text" if isinstance(error, UnicodeError) else str(error).partition(";")[0]
        raise SteerworldError(f"{cause.removesuffix('.')}; remove it and those after, {_OR_RESTART}.") from error


class Journal:
    """A locked `.unfinished` file beside the output. Its first line identifies the run, and the rest are episodes."""

    def __init__(self, out: PathLike, identity: dict[str, Json], overwrite: bool) -> None:
        self._target, self._identity, self.count = check_writable(out, True), json.loads(json.dumps(identity)), 0
        self.path = self._target.with_name(f"{self._target.name}.unfinished")
        check_writable(self.path, True)
        self._require_new(overwrite or self.path.exists())
        self._file, self._overwrite, self._owned = locked(self.path, out), overwrite, overwrite
        self._stack = ExitStack()

    def _require_new(self, overwrite: bool) -> None:
        with unguarded():  # The job has this output already.
            check_writable(self._target, overwrite)

    def __enter__(self) -> Self:
        self._stack.enter_context(finally_call(self._close))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _close(self) -> None:
        """Close the journal, and remove it if it holds nothing to resume from."""
        if self._owned and not self.count and not self._file.closed:
            unlock_and_remove(self.path, self._file)
        self._file.close()

    def resume(self) -> Iterator[Episode]:
        """Yield the episodes written so far, and drop a partial last line. Read them all before adding more."""
        with self.path.open("rb") as file:
            lines = (line for line in file if line.endswith(b"\n") and not self._overwrite)
            if header := next(lines, b""):
                self._require_same(header)
            end = len(header)
            for number, line in enumerate(lines, 2):
                if line.strip():
                    yield _episode(line, f"{self.path}, line {number}")
                    self.count += 1
                end += len(line)
        self._owned = True
        self._require_new(self._overwrite or bool(header))
        self._file.truncate(end)
        if not end:
            self._write(json.dumps({"version": _VERSION, "identity": self._identity}))

    def _require_same(self, header: bytes) -> None:
        """Raise unless the header is that of a run with the same identity."""
        try:
            record = json.loads(header)
            check_version(record["version"], _VERSION, str(self.path))
            change = difference(record["identity"], self._identity)
        except (ValueError, KeyError, TypeError) as error:
            raise SteerworldError(f"{self.path} is damaged; restore it, {_OR_RESTART}.") from error
        require(not change, f"{self.path} is of another collection ({change}); put that back to resume, {_OR_RESTART}.")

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

    def publish(self) -> None:
        """Write the episode file from the journal, which stays to be resumed."""
        with self.path.open(encoding="utf-8") as file, open_lines(self._target) as write:
            next(file)
            for line in filter(str.strip, file):
                write(line[:-1])

    def finish(self) -> None:
        """Write the episode file from the journal, which is then removed when the context exits."""
        self.publish()
        self.count = 0
