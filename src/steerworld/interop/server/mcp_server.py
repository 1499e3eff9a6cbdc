"""The MCP server, which routes each request to its client's episode, and the transport over stdio."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import NotificationOptions, Server
from mcp.server.stdio import stdio_server
from mcp.shared.exceptions import MCPError

from steerworld.core.errors import Outage, SteerworldError
from steerworld.core.types import Json
from steerworld.interop.server import conversations
from steerworld.interop.server.connections import RequestError, ServerState
from steerworld.interop.server.mcp_tools import ToolEpisode, episode_status, sendable

_HOW_TO_CONVERSE = "; to get it, serve with --conversations, or add ?conversations=true to the URL"


@contextmanager
def _as_protocol_errors() -> Iterator[None]:
    """Turn a `RequestError` into the matching MCP error."""
    try:
        yield
    except RequestError as error:
        code = {"VALIDATION_ERROR": types.INVALID_PARAMS, "SESSION_ERROR": types.INVALID_REQUEST}.get(error.code)
        raise MCPError(code or types.INTERNAL_ERROR, str(error), {"code": error.code}) from error


async def _call(episode: ToolEpisode, name: str, arguments: dict[str, Json], directives: Json) -> types.CallToolResult:
    if name in episode.tools:
        return await episode.call(name, arguments, directives)
    if name in conversations.offered(episode):
        return await conversations.call(episode, name, arguments)
    remedy = _HOW_TO_CONVERSE if name in conversations.NAMES and not episode.conversations else ""
    raise RequestError("VALIDATION_ERROR", f"There is no tool {name!r:.80}{remedy}.")


def tool_server(name: str, find: Callable[[Any], ToolEpisode]) -> Server[Any]:
    """Return an MCP server of episodes' tools and prompts. `find` returns a request's episode from its context."""

    async def list_tools(context: Any, _: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=[*conversations.listed(find(context)), *find(context).listed()])

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        episode = find(context)
        async with episode.lock:
            before = episode.tools
            try:
                with _as_protocol_errors():
                    result = await _call(
                        episode, params.name, params.arguments or {}, (context.meta or {}).get("directives")
                    )
            finally:
                episode.last_used = time.monotonic()
            if episode.tools != before:
                await context.session.send_tool_list_changed()
            return result

    async def list_prompts(*_: object) -> types.ListPromptsResult:
        return types.ListPromptsResult(prompts=[types.Prompt(name="task", description="The rules and the task.")])

    async def get_prompt(context: Any, params: types.GetPromptRequestParams) -> types.GetPromptResult:
        if params.name != "task":
            raise MCPError(types.INVALID_PARAMS, f"There is no prompt {params.name!r:.60}; ask for 'task'.")
        text = types.TextContent(text=sendable(find(context).prompt))
        return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=text)])

    server = Server(
        name,
        version=version("steerworld"),
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        on_list_prompts=list_prompts,
        on_get_prompt=get_prompt,
    )
    server.middleware.clear()  # The default middleware traces every call.
    return server


async def serve_over_stdio(server_state: ServerState, options: dict[str, Json]) -> dict[str, Json]:
    """Serve one client until standard input ends, and return the status of its last episode at that point."""
    try:
        episode = await ToolEpisode.open(server_state, options, log_outcome=True)
    except RequestError as error:
        raise (Outage if error.code == "EXECUTION_ERROR" else SteerworldError)(error.detail) from error
    server = tool_server(server_state.runner.env.name, lambda _: episode)
    starting = server.create_initialization_options(NotificationOptions(tools_changed=episode.conversations))
    async with stdio_server() as (reading, writing):
        await server.run(reading, writing, starting)
    return {"task": episode.task.id} | episode_status(episode.latest)
