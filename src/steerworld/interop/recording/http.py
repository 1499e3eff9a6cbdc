"""Records a server that speaks streamable HTTP, as a proxy on loopback."""

import asyncio
import re
import threading
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from urllib.parse import urlsplit

import httpx2
import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from steerworld.core.addresses import is_local
from steerworld.core.errors import Outage, SteerworldError, describe_exception, require
from steerworld.core.types import Json
from steerworld.interop.recording.capture import Capture, Connection, log, messages_in
from steerworld.interop.recording.connections import SessionlessClients, session_connection
from steerworld.interop.server.access import AccessGuard
from steerworld.interop.server.app import listen
from steerworld.interop.server.settings import ServeSettings

Headers = list[tuple[bytes, bytes]]
_SESSION, _INTERNAL_ERROR, _CONNECT_SECONDS, _IDLE_SECONDS = "mcp-session-id", -32603, 30.0, 3600
_ONE_HOP = (
    b"connection host keep-alive proxy-authorization proxy-connection te trailer transfer-encoding upgrade expect"
)
_READABLE = (b"gzip", b"deflate", b"identity")
_LINE_END = re.compile(rb"\r\n|\n|\r")


def _end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> Headers:
    return [(name, value) for name, value in headers if name.lower() not in _ONE_HOP.split()]


def _readable_encodings(accepted: bytes) -> bytes:
    """Return an Accept-Encoding header without the kinds of compression that the recorder could not read."""
    return b",".join(one for one in accepted.split(b",") if one.split(b";")[0].strip() in _READABLE) or b"identity"


class _BodyReader:
    """Finds the messages in a response as its bytes arrive: the events of a stream, or one JSON value."""

    def __init__(self, headers: httpx2.Headers) -> None:
        kind, is_compressed = headers.get("content-type", "").lower(), headers.get("content-encoding", "identity")
        self.is_json, self._is_stream = "json" in kind, kind.startswith("text/event-stream")
        self._inflater = None if is_compressed == "identity" else zlib.decompressobj(zlib.MAX_WBITS | 32)
        self._line, self._data, self._after_return = bytearray(), list[bytes](), False

    def read(self, chunk: bytes) -> list[Json]:
        """Return the messages that a chunk completes. A JSON body must be given whole."""
        try:
            chunk = self._inflater.decompress(chunk) if self._inflater else chunk
        except zlib.error:
            log.warning("A response cannot be decompressed, so the capture lacks it.")
            return []
        if not self._is_stream or not chunk:
            return messages_in(chunk) if self.is_json else []
        *ends, rest = _LINE_END.split(chunk.removeprefix(b"\n") if self._after_return else chunk)
        self._after_return, messages = chunk.endswith(b"\r"), []
        for end in ends:
            line, self._line = bytes(self._line + end).removeprefix(b"\xef\xbb\xbf"), bytearray()
            if line.startswith(b"data:"):
                self._data.append(line.removeprefix(b"data:"))
            elif not line:
                messages += messages_in(b"\n".join(self._data))
                self._data.clear()
        self._line += rest
        return messages


class _Proxy:
    """The ASGI app that passes each request on to the server's origin, and records the messages in both directions."""

    def __init__(self, target: httpx2.URL, capture: Capture, client: httpx2.AsyncClient) -> None:
        self._target, self._capture, self._client = target, capture, client
        self._origin, self._sessionless = f"{target.scheme}://{target.netloc.decode()}", SessionlessClients()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with suppress(ClientDisconnect):
            # A client cancels a request by hanging up, and the server must see that too.
            exchange = asyncio.create_task(self._exchange(request, await request.body(), send))
            hung_up = asyncio.ensure_future(receive())
            try:
                await asyncio.wait([exchange, hung_up], return_when=asyncio.FIRST_COMPLETED)
            finally:
                hung_up.cancel()
                exchange.cancel()
            with suppress(asyncio.CancelledError):
                await exchange

    def _outgoing(self, request: Request, body: bytes) -> httpx2.Request:
        path, query = request.scope["raw_path"], request.scope["query_string"]
        query = query or (self._target.query if request.scope["path"] == self._target.path else b"")
        url = self._target.copy_with(raw_path=path + (b"?" + query if query else b""))
        headers = [
            (name, _readable_encodings(value) if name == b"accept-encoding" else value)
            for name, value in _end_to_end(request.headers.raw)
        ]
        return httpx2.Request(request.method, url, headers=headers, content=body)

    def _connection(self, request: Request, messages: list[Json], session: str | None) -> Connection:
        if session:
            return session_connection(self._origin, session)
        identity = request.scope["path"], *map(request.headers.get, ("authorization", "user-agent"))
        return self._sessionless.connection(identity, request.scope["client"], messages[0] if messages else {})

    async def _exchange(self, request: Request, body: bytes, send: Send) -> None:
        asked, response, connection = messages_in(body), None, None
        # The connection of an `initialize` is known only from the headers of its response.
        if not any(one.get("method") == "initialize" for one in asked):
            connection = self._connection(request, asked, request.headers.get(_SESSION))
            self._capture.add(connection, "client", asked)
        started = False
        try:
            response = await self._client.send(self._outgoing(request, body), stream=True)
            if connection is None:
                connection = self._connection(request, asked, response.headers.get(_SESSION))
                self._capture.add(connection, "client", asked)
            reader, chunks = _BodyReader(response.headers), response.aiter_raw()
            # Any other status is about the transport, such as an expired token, and is no tool's answer.
            is_answer = response.is_success or response.status_code == 400
            whole = b"".join([chunk async for chunk in chunks]) if reader.is_json else b""
            self._capture.add(connection, "server", reader.read(whole) if is_answer else [])
            headers = [(name, self._kept_inside(name, value, request)) for name, value in response.headers.raw]
            await send({"type": "http.response.start", "status": response.status_code, "headers": _end_to_end(headers)})
            started = True
            if not reader.is_json:
                async for chunk in chunks:
                    self._capture.add(connection, "server", reader.read(chunk) if is_answer else [])
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": whole})
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            problem = f"The MCP server at {self._origin} did not answer ({describe_exception(error)})."
            log.warning("Outage: %s What was recorded is kept in %s.", problem, self._capture.path)
            if not started:  # Otherwise the response is left unfinished, as the server left it.
                number = asked[0].get("id") if asked else None
                failure = {"jsonrpc": "2.0", "id": number, "error": {"code": _INTERNAL_ERROR, "message": problem}}
                await JSONResponse(failure, 502)(request.scope, request.receive, send)
        finally:
            if response is not None:
                await asyncio.shield(response.aclose())

    def _kept_inside(self, name: bytes, value: bytes, request: Request) -> bytes:
        """Point a redirect within the server, as to `/mcp/`, at the proxy. Otherwise the agent would go round it."""
        if name.lower() == b"location" and value.startswith(f"{self._origin}/".encode()):
            return f"http://{request.headers['host']}".encode() + value[len(self._origin) :]
        return value


def checked_url(url: str, port: int) -> httpx2.URL:
    """Return the server's URL, or raise if a proxy on this port cannot stand in front of it."""
    try:
        target, _ = httpx2.URL(url), urlsplit(url).port
    except (httpx2.InvalidURL, ValueError) as error:
        raise SteerworldError(f"The server's URL is invalid ({error}); correct it.") from error
    require(bool(target.host), "The server's URL has no host; write it as mcp:http://HOST/mcp.")
    require(not target.userinfo, "The server's URL holds a password; have the agent send it as a header.")
    require(not (is_local(url) and target.port == port), f"Port {port} is the server's own; choose another --port.")
    return target


def record_url(
    target: httpx2.URL, capture: Capture, port: int, on_ready: Callable[[str], object], stop: threading.Event
) -> None:
    """Serve the proxy until `stop` is set or the calling thread is interrupted. `on_ready` is given its URL."""
    url, settings = str(target), ServeSettings(port=port)
    client = httpx2.AsyncClient(
        timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),
        trust_env=not is_local(url),
    )
    config = uvicorn.Config(
        AccessGuard(_Proxy(target, capture, client), settings, "", ()),
        log_config=None,
        log_level="critical",  # It would add a line of its own for each stream that is cut off.
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        ws="none",
        lifespan="off",
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    server = uvicorn.Server(config)
    with listen(settings.host, port) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]], name="steerworld recorder", daemon=True)
        thread.start()
        try:
            while not server.started and thread.is_alive():
                thread.join(0.01)
            if not server.started:
                raise Outage("The proxy did not start.")
            on_ready(f"http://{settings.host}:{listener.getsockname()[1]}{urlsplit(url).path}")
            stop.wait()
        finally:
            server.should_exit = True
            thread.join()
