"""A cache of endpoint replies, so that no request is paid for twice."""

import hashlib
import json
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import check_version
from steerworld.core.inputs import note_input
from steerworld.core.types import Json

_VERSION = 1
_APPLICATION = int.from_bytes(b"stwr")
_trial = ContextVar("trial", default=1)


@contextmanager
def in_trial(number: int) -> Iterator[None]:
    """Keep the block's requests apart from those of other trials, so that an equal one is sent again.

    It holds for every endpoint, be it the agent's, the customer's or the world's. Outside any block, the trial is 1.
    """
    token = _trial.set(number)
    try:
        yield
    finally:
        _trial.reset(token)


def request_digest(url: str, body: str) -> str:
    """Return the key under which the reply to a request is kept in the current trial."""
    trial = "" if _trial.get() == 1 else f" trial {_trial.get()}"
    return hashlib.sha256(f"{url} {body}{trial}".encode()).hexdigest()


class ReplyCache:
    """Replies by the digest of their request, in an SQLite file or in memory. It is thread-safe."""

    def __init__(self, file: str | None) -> None:
        self._file, self._lock = file, threading.Lock()
        with self._guarded():
            if file:
                Path(file).expanduser().parent.mkdir(parents=True, exist_ok=True)
            place = Path(file).expanduser() if file else ":memory:"
            self._db = sqlite3.connect(place, timeout=60, isolation_level=None, check_same_thread=False)
            note_input(*([place] if file else ()))
            weakref.finalize(self, self._db.close)
            self._db.execute("BEGIN IMMEDIATE")
            try:
                self._initialise()
            finally:
                self._db.commit()

    def _initialise(self) -> None:
        """Create the table in an empty database. Raise if the database is not a reply cache that can be read."""
        if not self._db.execute("SELECT 1 FROM sqlite_master").fetchone():
            self._db.execute("CREATE TABLE replies (request TEXT PRIMARY KEY, choice TEXT NOT NULL)")
            self._db.execute(f"PRAGMA application_id = {_APPLICATION}")
            self._db.execute(f"PRAGMA user_version = {_VERSION}")
        [application], [version] = (
            self._db.execute(f"PRAGMA {n}").fetchone() for n in ("application_id", "user_version")
        )
        require(application == _APPLICATION, f"{self._file} is some other database; choose another file for the cache.")
        check_version(version, _VERSION, str(self._file))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Hold the lock within the block, and turn database and file errors into `SteerworldError`."""
        try:
            with self._lock:
                yield
        except (sqlite3.Error, OSError, ValueError) as error:
            raise SteerworldError(f"Cannot use {self._file} as a cache ({error}); choose another file.") from error

    def get(self, request: str) -> Json:
        with self._guarded():
            found = self._db.execute("SELECT choice FROM replies WHERE request = ?", [request]).fetchone()
            return found and json.loads(found[0])

    def put(self, request: str, choice: Json) -> None:
        with self._guarded():
            self._db.execute("INSERT OR REPLACE INTO replies VALUES (?, ?)", [request, json.dumps(choice)])
