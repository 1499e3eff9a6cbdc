"""One MCP client's episode: the spec's tools, and the task as a prompt."""

import asyncio
import time
from typing import Any, Self

from mcp import types
from mcp.shared.exceptions import MCPError

from steerworld.core.calls import call_text
from steerworld.core.types import Json, Task, Tool, toolbox_of
from steerworld.envs.task_file import TaskFile
from steerworld.interop.runner import LiveEpisode
from steerworld.interop.scoring import Observer, has_json_tools
from steerworld.interop.server.connections import ClientConnection, RequestError, ServerState, log
from steerworld.interop.server.tool_schemas import OutputForm, hints_of
from steerworld.models.dialogue import joined
from steerworld.toolspec.schemas import Validator, refusal_of
from steerworld.toolspec.toolbox import Toolbox

_ACT = "act"
_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}


def episode_status(live: LiveEpisode) -> dict[str, Json]:
    """Return the last step's info, whether the episode is done, and its total reward, which is 0 if it was rejected."""
    return live.step_info() | {"done": bool(live.outcome), "total_reward": live.total_reward}


def sendable(text: str) -> str:
    """Return the text without lone surrogates, which JSON-RPC cannot carry."""
    return text.encode("utf-8", "replace").decode()


def text_result(text: str, **fields: Any) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=sendable(text))], **fields)


def _has_conversations(state: ServerState, wanted: Json) -> bool:
    """Return whether a client gets the conversation tools, given what it asked for, if anything."""
    settings, source = state.settings, state.runner.source
    from_file = isinstance(source, TaskFile) or isinstance(getattr(source, "tasks", None), TaskFile)
    by_default = from_file if settings.conversations is None else settings.conversations
    if wanted is not None and not isinstance(wanted, bool):
        raise RequestError("VALIDATION_ERROR", f"conversations is {wanted!r:.20}; give true or false.")
    if wanted and not by_default and (settings.conversations is False or not settings.client_directives):
        raise RequestError("VALIDATION_ERROR", "This server has no conversation tools; start it with --conversations.")
    return by_default if wanted is None else wanted


class ToolEpisode:
    """One client's episode as MCP tools and a prompt. With `conversations`, the client may start others in its place.

    Concurrent calls run one at a time, under `lock`. An environment of text commands has the single tool `act`.
    """

    latest: LiveEpisode
    """The last episode that began, even if an outage has lost it."""
    task: Task
    observer: Observer
    tools: dict[str, Tool]
    _toolbox: Toolbox | None

    def __init__(self, state: ServerState, options: dict[str, Json], log_outcome: bool) -> None:
        self.conversations = _has_conversations(state, options.get("conversations"))
        self.state, self.connection, self._log_outcome = state, ClientConnection(state), log_outcome
        self.options = {key: value for key, value in options.items() if key != "conversations"}
        """The options with which the client connected."""
        self.last_used, self.lock = time.monotonic(), asyncio.Lock()
        self.last_chosen = ""
        """The ID of the last task that the client started with a tool."""
        self._forms = dict[str, OutputForm]()

    @classmethod
    async def open(cls, state: ServerState, options: dict[str, Json], *, log_outcome: bool = False) -> Self:
        """Connect a client, and start its first episode. `options` are those of a reset, and `conversations`."""
        episode = cls(state, options, log_outcome)
        try:
            await episode.start(episode.options)
        except BaseException:
            episode.connection.disconnect()
            raise
        return episode

    async def start(self, options: dict[str, Json]) -> LiveEpisode:
        backend_spec = await self.state.run(lambda: self.state.backend_spec)
        live = await self.connection.reset(options)
        self.latest, self.task, tools = live, live.task, live.task.spec.tools
        if has_json_tools(live.task):
            self.tools = {tool.name: tool for tool in tools}
        else:
            forms = "\n".join(tool.description or tool.name for tool in tools)
            self.tools = {_ACT: Tool(name=_ACT, description=joined("Takes one action.", forms), parameters=_TEXT)}
        self._toolbox = toolbox_of(live.task) or backend_spec
        self.observer, self._forms = Observer(live.task, self._toolbox), {}
        live.on_step = self.observer.take if self.conversations or has_json_tools(live.task) else None
        return live

    @property
    def prompt(self) -> str:
        """The rules, the task and the initial observation, as one text."""
        spec, opening = self.task.spec, self.task.opening
        return joined("\n".join(spec.rules), "" if spec.task in opening else spec.task, opening)

    def _form(self, name: str) -> OutputForm:
        if name not in self._forms:
            self._forms[name] = OutputForm(self._toolbox, name, is_text=not has_json_tools(self.task))
        return self._forms[name]

    def listed(self) -> list[types.Tool]:
        entries = self._toolbox.spec.tools if self._toolbox else {}
        is_closed = self.state.runner.env.simulated or bool(self._toolbox and self._toolbox.closed)
        return [
            types.Tool(
                name=name,
                description=tool.description,
                input_schema={"type": "object"} | (tool.parameters or {}),
                output_schema=self._form(name).schema,
                annotations=types.ToolAnnotations.model_validate(
                    {"read_only_hint": False, "open_world_hint": not is_closed} | hints_of(entries.get(name))
                ),
            )
            for name, tool in self.tools.items()
        ]

    def refusal(self, name: str, arguments: dict[str, Json], schema: Json) -> str:
        """Return the error for arguments that break the schema, or "". Raise if they are too large."""
        if len(call_text(name, arguments).encode("utf-8", "replace")) > (limit := self.state.settings.max_message):
            raise RequestError("VALIDATION_ERROR", f"The call is past the limit of {limit:,} bytes; shorten it.")
        return refusal_of(name, arguments, None, {name: Validator(schema or {}, name)})

    def log_ending(self, live: LiveEpisode) -> None:
        if self._log_outcome and live.outcome:  # A host may kill its server without closing standard input.
            log.warning("%s: %s, reward %g", self.task.id, live.outcome, live.total_reward)

    async def step(self, action: str, directives: Json) -> LiveEpisode:
        """Take an action. A rejected step has no observation, so it is a protocol error."""
        live = await self.connection.step(action, directives)
        self.log_ending(live)
        if live.outcome == "rejected":
            message = "The world found no answer that passes its checks, so the episode is over and counts as lost."
            raise MCPError(types.INTERNAL_ERROR, message, episode_status(live))
        return live

    async def call(self, name: str, arguments: dict[str, Json], directives: Json) -> types.CallToolResult:
        """Take a tool call as the next action. Arguments that break the tool's schema get an error and take no step."""
        if invalid := self.refusal(name, arguments, self.tools[name].parameters):
            return text_result(invalid, is_error=True)
        live = await self.step(
            call_text(name, arguments) if has_json_tools(self.task) else arguments["text"], directives
        )
        text, meta = sendable(live.last.observation), {"steerworld": episode_status(live)}
        if live.last.failed or self.observer.refused:
            return text_result(text, is_error=True, _meta=meta)
        return text_result(text, structured_content=self._form(name).content(text), _meta=meta)
