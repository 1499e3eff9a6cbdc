"""The MCP tools of a scored conversation: list the tasks, start one, talk to the customer, and finish."""

import json
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from mcp import types

from steerworld.core.calls import is_call
from steerworld.core.errors import require
from steerworld.core.types import Json
from steerworld.interop.scoring import score_of, takes_messages
from steerworld.interop.server.connections import RequestError
from steerworld.interop.server.mcp_tools import ToolEpisode, episode_status, sendable, text_result

_PAGE, _PREFIX = 20, "steerworld_"
_TEXT, _FLAG, _COUNT = {"type": "string"}, {"type": "boolean"}, {"type": "integer", "minimum": 0}
_TEXTS = {"type": "array", "items": _TEXT}
_SPLIT = _TEXT | {"description": "Such as train or test. By default, the server's."}


def _takes(*required: str, **fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": [*required], "additionalProperties": False}


def _gives(**fields: Json) -> Json:
    return {"type": "object", "properties": fields, "required": [*fields]}


def _split(episode: ToolEpisode, arguments: Json) -> str:
    return str(arguments.get("split") or episode.options.get("split") or episode.state.runner.split)


async def _list_tasks(episode: ToolEpisode, arguments: Json) -> Json:
    def page() -> Json:
        ids = env.task_ids(split)
        end = first + int(arguments.get("limit", _PAGE))
        tasks = [{"id": task.id, "request": task.spec.task or task.opening} for task in map(env.task, ids[first:end])]
        return {"split": split, "total": len(ids), "tasks": tasks, "next_offset": end if end < len(ids) else None}

    env, split, first = episode.state.runner.env, _split(episode, arguments), int(arguments.get("offset", 0))
    return await episode.state.run(page)


async def _start_task(episode: ToolEpisode, arguments: Json) -> Json:
    def chosen() -> str:
        if (named := arguments.get("task", episode.options.get("task"))) is not None:
            return env.task(named).id  # A wrong ID is found here, before the running episode is given up.
        ids = list(env.task_ids(split))
        require(bool(ids), f"The split {split} has no tasks; choose another.")
        return ids[(ids.index(episode.last_chosen) + 1) % len(ids) if episode.last_chosen in ids else 0]

    env, split = episode.state.runner.env, _split(episode, arguments)
    seed = {"seed": int(arguments["seed"])} if "seed" in arguments else {}
    task = (await episode.start(episode.options | seed | {"task": await episode.state.run(chosen)})).task
    episode.last_chosen = task.id
    return {
        "task": task.id,
        "rules": [*task.spec.rules],
        "instruction": task.spec.task,
        "message": task.opening,
        "tools": [*episode.tools],
    }


async def _send_message(episode: ToolEpisode, arguments: Json) -> Json:
    if is_call(arguments["message"]):
        raise RequestError("VALIDATION_ERROR", "That message has the form of a tool call; call the tool itself.")
    live = await episode.step(arguments["message"], None)
    return {"reply": live.last.observation, "done": bool(live.outcome)}


async def _finish_task(episode: ToolEpisode, arguments: Json) -> Json:
    if arguments.get("message") and takes_messages(episode.task) and not episode.connection.live.outcome:
        await _send_message(episode, arguments)
    was_over = episode.connection.live.outcome
    live = await episode.connection.finish(episode.observer)
    if not was_over:
        episode.log_ending(live)
    return await episode.state.run(lambda: score_of(live, episode.observer))


class _Tool(NamedTuple):
    run: Callable[[ToolEpisode, Json], Awaitable[Json]]
    description: str
    """It names the other tools in braces."""
    input: Json
    output: Json
    hints: dict[str, bool]


_TOOLS = {
    "list_tasks": _Tool(
        _list_tasks,
        "Lists the tasks that {start_task} can start, a page at a time.",
        _takes(split=_SPLIT, offset=_COUNT, limit={"type": "integer", "minimum": 1, "maximum": 200, "default": _PAGE}),
        _gives(
            split=_TEXT,
            total=_COUNT,
            tasks={"type": "array", "items": _gives(id=_TEXT, request=_TEXT)},
            next_offset={"type": ["integer", "null"]},
        ),
        {"read_only_hint": True, "destructive_hint": False, "idempotent_hint": True},
    ),
    "start_task": _Tool(
        _start_task,
        "Starts a task from its initial state, and returns the rules and the first message. Do the task with the other "
        "tools, and then call {finish_task}. A task that is still running is dropped without a score.",
        _takes(task=_TEXT | {"description": "An ID. By default, the next in the list."}, split=_SPLIT, seed=_COUNT),
        _gives(task=_TEXT, rules=_TEXTS, instruction=_TEXT, message=_TEXT, tools=_TEXTS),
        {"destructive_hint": True},
    ),
    "send_message": _Tool(
        _send_message,
        "Sends a message to the customer, and returns the reply. The customer may end the conversation at any message, "
        "so make the calls first unless you must ask something. Once `done` is true, {finish_task} gives the score.",
        _takes("message", message=_TEXT),
        _gives(reply=_TEXT, done=_FLAG),
        {"destructive_hint": False},
    ),
    "finish_task": _Tool(
        _finish_task,
        "Ends the task if it is still running, and returns its score with the reason. Nothing can be changed after it.",
        _takes(
            message=_TEXT | {"description": "A last message for the customer, such as an answer that was asked for."}
        ),
        _gives(
            task=_TEXT,
            outcome={"enum": ["success", "failure", "truncated", "rejected", "unscored"]},
            success=_FLAG,
            score={"type": ["number", "null"]},
            reason=_TEXT,
            differences={"type": "array", "items": {"type": "object"}},
            steps=_COUNT,
        ),
        {"destructive_hint": False, "idempotent_hint": True},
    ),
}
NAMES = tuple(_TOOLS)


def _names(episode: ToolEpisode) -> dict[str, str]:
    """Return the name under which each tool is offered. The environment's own tools keep theirs."""
    names = {}
    for name in _TOOLS:
        names[name] = name
        while names[name] in episode.tools:
            names[name] = _PREFIX + names[name]
    return names


def offered(episode: ToolEpisode) -> dict[str, _Tool]:
    """Return the conversation tools that the client has, by name."""
    names, talks = _names(episode), takes_messages(episode.task)
    tools = _TOOLS.items() if episode.conversations else ()
    return {names[name]: tool for name, tool in tools if talks or name != "send_message"}


def listed(episode: ToolEpisode) -> list[types.Tool]:
    return [
        types.Tool(
            name=name,
            description=tool.description.format_map(_names(episode)),
            input_schema=tool.input,
            output_schema=tool.output,
            annotations=types.ToolAnnotations.model_validate(
                {"read_only_hint": False, "open_world_hint": False} | tool.hints
            ),
        )
        for name, tool in offered(episode).items()
    ]


async def call(episode: ToolEpisode, name: str, arguments: dict[str, Json]) -> types.CallToolResult:
    """Run a conversation tool. A client's mistake is an error result, and an outage is a protocol error."""
    tool = offered(episode)[name]
    if invalid := episode.refusal(name, arguments, tool.input):
        return text_result(invalid, is_error=True)
    try:
        value = await tool.run(episode, arguments)
    except RequestError as error:
        is_mistake = error.code == "VALIDATION_ERROR" or (error.code == "SESSION_ERROR" and not episode.connection.lost)
        if not is_mistake:
            raise
        return text_result(f"Error: {error}", is_error=True)
    text = sendable(json.dumps(value, ensure_ascii=False, default=str))
    meta = None if tool.run is _list_tasks else {"steerworld": episode_status(episode.connection.live)}
    return text_result(text, structured_content=json.loads(text), _meta=meta)
