"""A blocking connection to an MCP server, through the official client. Any failure of the server is an outage."""

import logging
import os
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import anyio
import httpx2
from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, MCPError, RequestTimeoutError

from steerworld.core.addresses import is_local
from steerworld.core.errors import Outage
from steerworld.core.types import Json, Tool
from steerworld.data.logs.messages.mcp_results import result_events
from steerworld.envs.mcp.settings import McpSettings
from steerworld.envs.openenv import is_url

T = TypeVar("T")
_MOST_PAGES, _LONGEST_RESULT = 100, 1 << 20
logging.getLogger("mcp").addHandler(logging.NullHandler())  # It would print a traceback beside our own message.


class Result(NamedTuple):
    """What a server answered to a call."""

    text: str
    failed: bool


def _innermost(error: BaseException) -> BaseException:
    return _innermost(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class Connection:
    """One run of a server's command, or one session at its URL."""

    def __init__(self, target: str, settings: McpSettings) -> None:
        self._target, self._settings, self._status, self._nonsense = target, settings, 200, False
        self._stack = ExitStack()
        self._errors = self._stack.enter_context(tempfile.TemporaryFile("a+", errors="replace"))  # noqa: SIM115
        self._portal = self._stack.enter_context(start_blocking_portal())
        try:
            self._client = self._stack.enter_context(self._portal.wrap_async_context_manager(self._connected()))
        except Exception as error:
            raise self._outage("while it started", error, settings.start_timeout) from error
        except BaseException:
            self.close()
            raise
        self.name = self._client.server_info.name if self._client.server_info else "server"
        self.instructions = self._client.instructions or ""

    async def _note_status(self, response: httpx2.Response) -> None:
        if response.request.method == "POST":
            self._status = response.status_code

    async def _note_message(self, message: object) -> None:
        self._nonsense |= isinstance(message, Exception)

    async def _transport(self, stack: AsyncExitStack) -> Any:
        if not is_url(self._target):
            command = StdioServerParameters(command="sh", args=["-c", self._target], env=dict(os.environ))
            return stdio_client(command, self._errors)
        token = os.environ.get(self._settings.token_variable, "").strip()
        http = httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"} if token else {},
            timeout=None,
            trust_env=not is_local(self._target),
            event_hooks={"response": [self._note_status]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(self._target, http_client=http, keep_open_on_network_error=True)

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator[Client]:
        """Connect by the handshake, which gives a session, or else by the later protocol, which has neither."""
        async with AsyncExitStack() as stack:
            for mode in ("legacy", "auto"):
                client = Client(
                    await self._transport(stack),
                    mode=mode,
                    read_timeout_seconds=self._settings.start_timeout,
                    message_handler=self._note_message,
                    validate_tool_results=False,
                    cache=None,
                )
                try:
                    await stack.enter_async_context(client)
                    break
                except Exception as error:
                    cause = _innermost(error)
                    if mode == "auto" or type(cause) is not MCPError:
                        raise
            yield client

    def _outage(self, when: str, error: BaseException, limit: float) -> Outage:
        """Close the connection, whose state is now unknown, and return the outage that says what went wrong."""
        error = _innermost(error)
        if self._status >= 400:
            what = f"answered with HTTP status {self._status}"
            what += f" (put its token in {self._settings.token_variable})" * (self._status in (401, 403))
        elif isinstance(error, TimeoutError | RequestTimeoutError):
            what = "wrote something that is not MCP, and " * self._nonsense + f"gave no answer within {limit:g} seconds"
        elif isinstance(error, ConnectionClosedError | OSError | httpx2.HTTPError):
            what = "could not be reached" if is_url(self._target) else "stopped"
        else:
            what = f"gave an answer that is not valid MCP ({' '.join(str(error).split()):.150})"
        self._errors.seek(max(0, os.fstat(self._errors.fileno()).st_size - 2000))
        last = " | ".join(line.strip() for line in self._errors.read().strip().splitlines()[-3:])[-300:]
        self.close()
        return Outage(f"The MCP server {what} {when}." + f" Its last output was: {last}" * bool(last))

    def _ask(self, when: str, request: Callable[[], Awaitable[T]]) -> T:
        async def in_time() -> T:
            with anyio.fail_after(self._settings.timeout):
                return await request()

        try:
            return self._portal.call(in_time)
        except Exception as error:
            raise self._outage(when, error, self._settings.timeout) from error

    def tools(self) -> list[Tool]:
        async def every_page() -> list[types.Tool]:
            found, cursor = list[types.Tool](), None
            for _ in range(_MOST_PAGES):
                page = await self._client.list_tools(cursor=cursor)
                found += page.tools
                if not (cursor := page.next_cursor):
                    return found
            raise ValueError(f"its tools take over {_MOST_PAGES} pages")

        return [
            Tool(
                name=one.name,
                description=one.description or "",
                parameters=one.input_schema,
                read_only=bool(one.annotations and one.annotations.read_only_hint),
            )
            for one in self._ask("while it listed its tools", every_page)
        ]

    def call(self, tool: str, arguments: dict[str, Json]) -> Result:
        """Call a tool, and return its result as the importer would read it from a capture."""

        async def request() -> Result:
            result = error = None
            try:
                answer = await self._client.call_tool(tool, arguments, self._settings.timeout + 1)
                result = answer.model_dump(mode="json", by_alias=True, exclude_none=True)
            except MCPError as refusal:
                is_broken = type(refusal) is not MCPError or refusal.code in (types.PARSE_ERROR, types.INVALID_REQUEST)
                if is_broken or self._status > 400:
                    raise
                error = {"message": refusal.message}
            event = next(result_events("", result, error))
            if len(event.text) > _LONGEST_RESULT:
                raise ValueError(f"it is past the limit of {_LONGEST_RESULT:,} characters")
            return Result(event.text, event.failed)

        return self._ask(f"during a call of {tool:.80}", request)

    def close(self) -> None:
        with suppress(Exception):  # A connection that broke may raise again as it closes.
            self._stack.close()
