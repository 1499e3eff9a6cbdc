"""Reads captures of MCP: the JSON-RPC messages of both directions, bare or with a recorder's fields beside them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from steerworld.core.files import check_version
from steerworld.core.types import Json
from steerworld.data.logs.events import Conversation, Event, Inner, Item, Piece, doubt, unread
from steerworld.data.logs.fields import first, label, text_of, unpacked
from steerworld.data.logs.messages.mcp_results import result_events
from steerworld.data.logs.records.protocol_text import protocol_records

CAPTURE_KEY, CAPTURE_VERSION = "steerworld_capture", 1
"""The key with which each line of `steerworld record` begins, and the version of that format."""
_HOLDERS = ("message", "msg", "payload", "data", "body", "frame", "rpc", "json", "raw", "line", "request", "response")
_LISTS = ("messages", "entries", "history", "events")
_CONNECTIONS = ("session_id", "sessionId", "session", "connection_id", "connectionId", "mcp-session-id")
_SERVERS = ("server", "server_name", "serverName", "server_id", "serverId")
OPENERS = ("initialize", "server/discover")
_IGNORED = re.compile(
    r"ping|logging/setLevel|completion/complete|resources/(?:un)?subscribe|(?:notifications|subscriptions|tasks)/.+"
    r"|(?:tools|prompts|resources|resources/templates|roots)/list|initialize|initialized|server/discover"
)
_MARKS = {"ping": "", "roots/list": "roots", "elicitation/create": "action", "sampling/createMessage": "model"}
"""The requests that a server may make under an ID that its client also uses, and the field that their reply has."""
_SHORTENED = re.compile(r"\[\d+ chars truncated\]")
_SAME_ID = "Several MCP requests wait under one ID, so results may be swapped; capture each connection by itself."
_GUESSED = (
    "Clients of a server without sessions were recorded at once, so their calls may be mixed up; "
    "give each its own `steerworld record --port`."
)


def _is_rpc(value: Json) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value and not value.keys().isdisjoint(("method", "result", "error"))


def _held(value: Json) -> list[Json]:
    """Return the messages in a field: one, a batch, either of them as text, or the text of server-sent events."""
    if isinstance(value, str) and '"jsonrpc"' in value and isinstance(value := unpacked(value), str):
        return [one for record in protocol_records(value.split("\n")) for one in _held(first(record.value, "message"))]
    batch = value if isinstance(value, list) else [value]
    return batch if batch and all(map(_is_rpc, batch)) else []


def _from_inspector(record: Json) -> list[Json]:
    """Return the messages of an entry in MCP Inspector's history, which has no envelopes and no IDs."""
    request, response = unpacked(record.get("request")), unpacked(record.get("response"))
    method = first(request, "method")
    if not isinstance(method, str) or "jsonrpc" in request or not ("/" in method or _IGNORED.fullmatch(method)):
        return []
    failed = isinstance(response, dict) and response.keys() == {"error"}
    replies = [] if response is None else [response if failed else {"result": response}]
    return [message | {"id": 0, "paired": True} for message in (request, *replies)]


def _messages(record: Json) -> list[Json]:
    if _is_rpc(record):
        return [record]
    if record.get("role") not in (None, "client", "server"):
        return []
    held = {key: found for key in _HOLDERS if key in record and (found := _held(record[key]))}
    # Some recorders keep a message twice, as text and parsed. A request and its response are two.
    once = next((found for key, found in held.items() if key != "response"), [])
    reply = [message for message in held.get("response", ()) if message not in once]
    return [message | {"paired": bool(once and reply)} for message in once + reply] or _from_inspector(record)


def _entries(record: Json) -> list[Json]:
    lists = (one for key in _LISTS if isinstance(one := record.get(key), list) and one and isinstance(one[0], dict))
    return next((one for one in lists if _messages(one[0])), [])


def matches(record: Json) -> bool:
    return bool(_messages(record) or _entries(record))


@dataclass(eq=False)
class _Request:
    """A request that waits for its reply. `call` is the ID of the call that it makes or asks after, if any."""

    method: str
    direction: str
    call: str = ""
    cancelled: bool = False

    def fits(self, reply: Json) -> bool:
        """Return whether the reply has the shape of one to this request."""
        result = reply.get("result")
        if not isinstance(result, dict):
            return True
        found = next((mark for mark in _MARKS.values() if mark in result), "" if result.keys() <= {"_meta"} else None)
        return found == _MARKS.get(self.method)


class _Connection:
    """The events of one connection, to which its messages are added in order."""

    def __init__(self) -> None:
        self.events, self.server, self.client = list[Event](), "", ""
        self._waiting = defaultdict[str, list[_Request]](list)
        self._tasks = dict[str, str]()
        """The calls that the server runs as tasks, by the task's ID."""
        self._paused = list[Event]()
        """The calls for which the server wants more input. The client sends each again, as a new request."""
        self._calls = dict[str, Event]()

    def _call(self, params: Json) -> str:
        call = Event("call", name=label(first(params, "name")), arguments=first(params, "arguments"))
        paused = [one for one in self._paused if one._replace(id="") == call]
        if paused and first(params, "inputResponses", "requestState") is not None:
            self._paused.remove(paused[0])
            return paused[0].id
        call = call._replace(id=str(len(self.events)))
        self._calls[call.id] = call
        self.events.append(call)
        return call.id

    def add_request(self, message: Json, direction: str) -> None:
        method, params, call = label(message["method"]), message.get("params"), ""
        if method == "tools/call":
            call = self._call(params)
        elif method in ("tasks/get", "tasks/result"):
            call = self._tasks.get(label(first(params, "taskId")), "")
        elif method == "notifications/cancelled":
            for request in self._waiting.get(repr(first(params, "requestId")), [])[-1:]:
                request.cancelled = True
        elif not _IGNORED.fullmatch(method):
            self.events.append(unread(f"{method} request"))
        client = first(params, "clientInfo") or first(first(params, "_meta"), "io.modelcontextprotocol/clientInfo")
        self.client = self.client or label(first(client, "name"))
        if "id" in message:
            self._waiting[repr(message["id"])].append(_Request(method, direction, call))

    def is_resent(self, message: Json, direction: str) -> bool:
        """Return whether a call is one that still waits, as when a client repeats it after a redirect or a login."""
        params, waiting = message.get("params"), self._waiting.get(repr(message.get("id")), [])
        calls = (self._calls.get(one.call) for one in waiting if one.direction == direction and not one.cancelled)
        wanted = label(first(params, "name")), first(params, "arguments")
        return message.get("method") == "tools/call" and any(
            (one.name, one.arguments) == wanted for one in calls if one
        )

    def _request_of(self, reply: Json, direction: str) -> _Request | None:
        """Remove and return the request that a reply answers. Each direction counts its IDs by itself."""
        waiting = self._waiting.get(repr(reply.get("id")), [])
        found = [one for one in waiting if one.direction != direction] or waiting
        found = [one for one in found if one.fits(reply)] or found
        if not found:
            return None
        if sum(one.method == "tools/call" and not one.cancelled for one in found) > 1 and not reply.get("paired"):
            self.events.append(doubt(_SAME_ID))
        waiting.remove(found[-1])
        return found[-1]

    def _add_outcome(self, request: _Request, result: Json, error: Json) -> None:
        """Add the reply to a call, or to a question about the task that runs it."""
        task = first(result, "task") or (result if first(result, "resultType") == "task" else None)
        if request.method == "tasks/get":
            result, error = first(result, "result"), first(result, "error")
        if request.method == "tools/call" and (task_id := first(task, "taskId")) and not first(result, "content"):
            self._tasks[label(task_id)] = request.call
        elif first(result, "resultType") == "input_required":
            self._paused += [self._calls[request.call]] if request.call in self._calls else []
        elif (result is not None or error is not None) and request.call in self._calls:
            del self._calls[request.call]
            self.events += result_events(request.call, result, error)

    def add_reply(self, reply: Json, direction: str) -> None:
        request, result = self._request_of(reply, direction), reply.get("result")
        server = first(result, "serverInfo") or first(first(result, "_meta"), "io.modelcontextprotocol/serverInfo")
        self.server = self.server or label(first(server, "name"))
        if request and request.call:
            # A client pays no heed to the reply to a call that it has cancelled.
            if not request.cancelled:
                self._add_outcome(request, result, reply.get("error"))
        elif first(result, "capabilities") is not None:
            self.events.append(Event("system", text_of(result.get("instructions"))))
        elif isinstance(first(result, "tools"), list):
            self.events.append(Event("tools", arguments=result["tools"]))
        elif request is None and (result or "error" in reply):
            self.events.append(unread("reply to no request"))

    def items(self) -> Iterator[Item]:
        """Yield the conversation, or only what is lost if no tool was called."""
        calls = [event for event in self.events if event.kind == "call"]
        if calls:
            cut = calls[-1].id in self._calls
            yield Conversation(format="mcp", events=self.events, cut=cut, environment=self.server, actor=self.client)
        else:
            yield from (event for event in self.events if event.kind == "unread")


def _join(rows: list[Json]) -> Iterator[Item]:
    connection = _Connection()
    for direction, message, is_recorded in rows:
        if is_recorded and connection.is_resent(message, direction):
            continue
        if not is_recorded and message.get("method") in OPENERS:  # Our own recorder names each connection.
            yield from connection.items()
            connection = _Connection()
        (connection.add_request if "method" in message else connection.add_reply)(message, direction)
    yield from connection.items()


def read(record: Json) -> Iterator[Item]:
    messages, is_recorded = _messages(record), CAPTURE_KEY in record
    if is_recorded:
        check_version(record[CAPTURE_KEY], CAPTURE_VERSION, "It")
        yield from [doubt(_GUESSED)] if record.get("guessed") else []
    if not messages:
        yield from (Inner(entry, name=f"entry {number}") for number, entry in enumerate(_entries(record), 1))
    names = [label(first(record, *keys)) for keys in (_SERVERS, _CONNECTIONS)]
    group, direction = "/".join(filter(None, names)), label(first(record, "direction", "dir", "from", "role"))
    for message in messages:
        if "server" in record and _SHORTENED.search(text_of(message)):
            yield unread("text that the log has shortened")
        restarts = message.get("method") in OPENERS
        yield Piece(join=_join, body=[direction, message, is_recorded], group=group, restarts=restarts, lasting=True)
