"""MCP over HTTP. The newer MCP protocol is stateless, so each episode is identified by a secret ID.

An episode from `POST /episodes` has its ID in the URL. At plain `/mcp`, the ID is the older protocol's session ID.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from mcp import types
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Message, Receive, Scope, Send

from steerworld.core.types import Json
from steerworld.interop.server.connections import RequestError, ServerState, read_object
from steerworld.interop.server.mcp_server import tool_server
from steerworld.interop.server.mcp_tools import ToolEpisode, episode_status

_SESSION, _EPISODE = "mcp-session-id", "steerworld.episode"
_FLAGS = {"": True, "1": True, "true": True, "0": False, "false": False}
STATUSES = {"CAPACITY_REACHED": 503, "EXECUTION_ERROR": 500, "SESSION_ERROR": 409, "NOT_FOUND": 404, "TOO_LARGE": 413}


def _rpc_error(request_id: Json, code: int, message: str, status: int, data: Json = None) -> Response:
    """Return a JSON-RPC error response. A request ID that is not an integer or an ASCII string becomes null."""
    request_id = (
        request_id if type(request_id) is int or (isinstance(request_id, str) and request_id.isascii()) else None
    )
    error = {"code": code, "message": message.encode("utf-8", "replace").decode(), "data": data}
    return JSONResponse({"jsonrpc": "2.0", "id": request_id, "error": error}, status)


class McpOverHttp:
    """The ASGI app for `/mcp` and the routes under `/episodes`, with the episodes that they hold."""

    def __init__(self, server_state: ServerState) -> None:
        self._state, self._episodes, self._limit = (
            server_state,
            dict[str, ToolEpisode](),
            server_state.settings.max_message,
        )
        server = tool_server(server_state.runner.env.name, lambda context: context.request.scope[_EPISODE])
        self._manager = StreamableHTTPSessionManager(
            server, json_response=True, stateless=True, max_request_body_size=self._limit
        )

    def routes(self) -> list[BaseRoute]:
        return [
            Route("/episodes", self._create, methods=["POST"]),
            Route("/episodes/{id}", self._show, methods=["GET", "DELETE"]),
            *(Route(path, self, methods=["POST", "DELETE"]) for path in ("/mcp", "/mcp/{id}")),
        ]

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the MCP session manager, and expire idle episodes, for the app's lifespan."""
        expiry = asyncio.create_task(self._expire_idle())
        try:
            async with self._manager.run():
                yield
        finally:
            expiry.cancel()

    async def _expire_idle(self) -> None:
        idle = self._state.settings.idle_timeout
        while True:
            await asyncio.sleep(min(1.0, idle / 4))
            for name, episode in list(self._episodes.items()):
                if time.monotonic() - episode.last_used > idle and not episode.lock.locked():
                    self._end(name)

    def _end(self, name: str) -> None:
        if episode := self._episodes.pop(name, None):
            episode.connection.disconnect()

    def _find(self, name: str) -> ToolEpisode:
        """Return the episode with this ID, and restart its idle timer."""
        if name not in self._episodes:
            idle = self._state.settings.idle_timeout
            raise RequestError(
                "NOT_FOUND", f"There is no such episode, or it was idle for {idle:g} seconds; start another."
            )
        self._episodes[name].last_used = time.monotonic()
        return self._episodes[name]

    async def _begin(self, options: dict[str, Json]) -> str:
        """Start an episode, and return its secret ID."""
        episode = await ToolEpisode.open(self._state, options)
        self._episodes[name := secrets.token_urlsafe(24)] = episode
        return name

    async def _read_body(self, request: Request) -> bytes:
        """Read a request's body, within the limits on size and time."""
        body = b""
        try:
            async with asyncio.timeout(self._state.settings.idle_timeout):
                async for part in request.stream():
                    if len(body := body + part) > self._limit:
                        raise RequestError(
                            "TOO_LARGE", f"The message is past the limit of {self._limit:,} bytes; shorten it."
                        )
        except TimeoutError as error:
            raise RequestError("VALIDATION_ERROR", "The message did not arrive in time; send it again.") from error
        return body

    async def _create(self, request: Request) -> Response:
        name = await self._begin(read_object(await self._read_body(request) or b"{}", self._limit))
        live = self._episodes[name].connection.live
        made = {"id": name, "mcp": f"{request.base_url}mcp/{name}", "observation": live.task.opening}
        return JSONResponse(made | live.task_info() | episode_status(live), 201)

    async def _show(self, request: Request) -> Response:
        """Return an episode's status. A DELETE also ends the episode."""
        episode = self._find(name := request.path_params["id"])
        async with episode.lock:
            if request.method == "DELETE":
                asyncio.get_running_loop().call_soon(self._end, name)
            return JSONResponse({"task": episode.connection.live.task.id} | episode_status(episode.connection.live))

    async def _start_session(self, request: Request, rpc: dict[str, Json]) -> str:
        """Start an episode for an `initialize` request, and return its ID.

        Return "" for any other request, as from a client of the newer protocol, which has no sessions.
        """
        if rpc.get("method") != "initialize":
            return ""
        options: dict[str, Json] = dict(request.query_params)
        if (seed := options.get("seed", "")).isascii() and seed.isdigit() and len(seed) < 30:
            options["seed"] = int(seed)
        if (wanted := options.get("conversations")) in _FLAGS:
            options["conversations"] = _FLAGS[wanted]
        return await self._begin(options | {"directives": request.query_params.getlist("directives")})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, rpc = Request(scope, receive), dict[str, Json]()
        given_id, new_id = request.path_params.get("id") or request.headers.get(_SESSION, ""), ""
        try:
            if request.method == "DELETE":
                self._find(given_id)
                self._end(given_id)
                return await Response(status_code=204)(scope, receive, send)
            rpc = read_object(body := await self._read_body(request), self._limit)
            new_id = "" if given_id else await self._start_session(request, rpc)
            if not given_id and not new_id:
                message = "Plain /mcp needs a session; initialize one, or take an episode's URL from POST /episodes."
                versions = {"supported": list(HANDSHAKE_PROTOCOL_VERSIONS), "requested": ""}
                refusal = _rpc_error(rpc.get("id"), types.UNSUPPORTED_PROTOCOL_VERSION, message, 400, versions)
                return await refusal(scope, receive, send)
            episode = self._find(given_id or new_id)
        except RequestError as error:
            code = types.PARSE_ERROR if error.code == "INVALID_JSON" else types.INVALID_REQUEST
            return await _rpc_error(rpc.get("id"), code, str(error), STATUSES.get(error.code, 400))(
                scope, receive, send
            )
        unread = [{"type": "http.request", "body": body}]

        async def replay_body() -> Message:
            return unread.pop() if unread else await receive()

        async def send_with_session_id(message: Message) -> None:
            if new_id and message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], (_SESSION.encode(), new_id.encode())]
            await send(message)

        await self._manager.handle_request({**scope, _EPISODE: episode}, replay_body, send_with_session_id)
