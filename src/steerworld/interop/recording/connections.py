"""Tells which connection an HTTP request belongs to."""

import hashlib
from collections import deque
from dataclasses import dataclass, field

from steerworld.core.types import Json
from steerworld.data.logs.formats.mcp import OPENERS
from steerworld.interop.recording.capture import Connection, new_connection

_REMEMBERED = 256
_OUT_OF_ORDER = 8
"""How far apart the IDs of one client's parallel requests may arrive."""


def session_connection(origin: str, session: str) -> Connection:
    """Return a session's connection. A session's ID admits whoever has it, so it is never stored."""
    return Connection(hashlib.sha256(f"{origin} {session}".encode()).hexdigest()[:16])


@dataclass(eq=False)
class _Client:
    identity: Json
    name: str = field(default_factory=lambda: new_connection().name)
    sockets: deque[Json] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))
    ids: deque[Json] = field(default_factory=lambda: deque(maxlen=_REMEMBERED))

    def lead(self, number: Json) -> int:
        """Return how far a request's ID is ahead of this client's last, or 0 if they are not both numbers."""
        return int(number - self.ids[-1]) if self.ids and type(number) is type(self.ids[-1]) is int else 0


class SessionlessClients:
    """The recent clients of a server that has no sessions, in whose traffic nothing names a connection.

    A handshake begins one. A later request is placed by its socket, and by the rule that a client never uses a
    request's ID twice, and most count them up.
    """

    def __init__(self) -> None:
        self._recent = deque[_Client](maxlen=_REMEMBERED)

    def connection(self, identity: Json, socket: Json, message: dict[str, Json]) -> Connection:
        """Return a message's connection. Requests that differ in `identity`, such as their token, never share one."""
        number = message.get("id") if "method" in message else None
        alike = [one for one in self._recent if one.identity == identity]
        on_socket = [one for one in alike if socket in one.sockets][:1]
        unused = [one for one in alike if number not in one.ids]
        latest = [one for one in alike[:1] if one in unused and abs(one.lead(number)) <= _OUT_OF_ORDER]
        next_in_line = [one for one in unused if one.lead(number) == 1]
        fitting = [*(one for one in on_socket if one in unused), *latest, *next_in_line, *on_socket, *unused]
        is_handshake = message.get("method") in OPENERS and not any(one in next_in_line for one in on_socket)
        if fitting and not is_handshake:
            self._recent.remove(client := fitting[0])
        else:
            client = _Client(identity)
        self._recent.appendleft(client)
        client.sockets.extend([] if socket in client.sockets else [socket])
        client.ids.extend([] if number is None else [number])
        return Connection(client.name, is_guess=client in alike[1:] and client not in on_socket)
