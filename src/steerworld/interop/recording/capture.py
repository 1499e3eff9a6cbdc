"""The capture: a file with one MCP message on each line, to which any number of recorders may append at once."""

import fcntl
import json
import logging
import os
import secrets
import threading
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from steerworld.core.errors import SteerworldError, cannot_write, require
from steerworld.core.files import PathLike, check_writable
from steerworld.core.types import Json
from steerworld.data.logs.formats.mcp import CAPTURE_KEY, CAPTURE_VERSION

log = logging.getLogger("steerworld.record")
Sender = Literal["client", "server"]
_LINE_START = f'{{"{CAPTURE_KEY}": '.encode()


class Connection(NamedTuple):
    """The connection that a message belongs to. It `is_guess` if the message might be another client's."""

    name: str
    is_guess: bool = False


def new_connection() -> Connection:
    """Return a connection with a name that no other has, in this process or any other."""
    return Connection(secrets.token_hex(8))


def messages_in(data: bytes) -> list[dict[str, Json]]:
    """Return the JSON-RPC messages in a line, a body or an event: one, a batch, or none if it is something else."""
    try:
        value = json.loads(data.decode("utf-8-sig", "replace"))
    except (ValueError, RecursionError):
        return []
    found = (one for one in (value if isinstance(value, list) else [value]) if isinstance(one, dict))
    return [one for one in found if "jsonrpc" in one and not one.keys().isdisjoint(("method", "result", "error"))]


class Capture:
    """An open capture. It is given only messages, so it never holds a header, a URL or a command line."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._lock, self._failing = check_writable(path, overwrite=True), threading.Lock(), False
        require(self.path.suffix not in (".gz", ".zst"), f"A capture is not compressed; end the name {path} in .jsonl.")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o600)
        except OSError as error:
            raise cannot_write(path, error) from error
        try:
            start = os.pread(self._file, len(_LINE_START), 0).partition(b"\n")[0]
            require(_LINE_START.startswith(start), f"{path} exists and is no capture; choose another name.")
            os.fchmod(self._file, 0o600)
        except (OSError, SteerworldError) as error:
            self.close()
            raise (cannot_write(path, error) if isinstance(error, OSError) else error) from None

    def add(self, connection: Connection, sender: Sender, messages: list[dict[str, Json]]) -> None:
        """Append messages. If that fails, as on a full disk, warn and carry on, so that the agent is not disturbed."""
        if not messages:
            return
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        fields = {CAPTURE_KEY: CAPTURE_VERSION, "time": time, "connection_id": connection.name, "from": sender}
        fields |= {"guessed": True} if connection.is_guess else {}
        with self._lock:
            try:
                self._append("".join(json.dumps(fields | {"message": one}) + "\n" for one in messages).encode())
            except (OSError, RecursionError) as error:
                if not self._failing:
                    log.warning("Cannot write %s (%s), so the capture lacks some messages.", self.path, error)
                self._failing = True

    def _append(self, lines: bytes) -> None:
        if self._file < 0:
            return
        fcntl.flock(self._file, fcntl.LOCK_EX)
        try:
            size = os.fstat(self._file).st_size
            is_torn = size and os.pread(self._file, 1, size - 1) != b"\n"  # A recorder was killed as it wrote.
            left = memoryview(b"\n" + lines if is_torn else lines)
            while left:
                left = left[os.write(self._file, left) :]
        finally:
            fcntl.flock(self._file, fcntl.LOCK_UN)

    def close(self) -> None:
        with self._lock:
            os.close(self._file)
            self._file = -1
