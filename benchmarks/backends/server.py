"""A back end as a live MCP server, with the options by which steerworld resets it and reads its state.

The memory server is one already. Any other is run by `python -m backends.server NAME PACKAGES FOLDER`, which only
carries calls to it: it starts again when FOLDER/used is gone, and keeps its state in FOLDER/state.json.
"""

import json
import shlex
import sys
from pathlib import Path

import anyio
from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from backends import outside


def live(name: str, packages: Path, folder: Path) -> tuple[str, dict]:
    """Return the ENV of a back end, and its options."""
    folder.mkdir(parents=True, exist_ok=True)
    here, options = shlex.quote(str(folder.absolute())), {"allow_writes": True, "restart": False}
    if name == "memory":
        script = shlex.quote(str(outside.installed(name, packages.absolute() / name)))
        return f"mcp:MEMORY_FILE_PATH={here}/graph.jsonl node {script}", options | {
            "reset": f"rm -f {here}/graph.jsonl"
        }
    (folder / "start.json").write_text(json.dumps(outside.outside(name, packages).task_state(0)))
    command = shlex.join([sys.executable, "-m", "backends.server", name, str(packages.absolute())])
    return f"mcp:cd {shlex.quote(str(Path(__file__).parents[1]))} && {command} {here}", options | {
        "reset": f"cd {here} && rm -f used && cp start.json state.json",
        "state": f"cat {here}/state.json",
    }


async def main(name: str, packages: Path, folder: Path) -> None:
    backend = outside.outside(name, packages)
    session = backend.start(0)

    async def list_tools(*_):
        tools = [
            types.Tool(
                name=tool.name,
                description=tool.description,
                input_schema=tool.parameters,
                annotations=types.ToolAnnotations(read_only_hint=tool.name not in backend.writes),
            )
            for tool in backend.tools
        ]
        return types.ListToolsResult(tools=tools)

    async def call_tool(_, call):
        nonlocal session
        if not (folder / "used").exists():
            session.close()
            session = backend.start(0)
            (folder / "used").touch()
        text = session.call(call.name, call.arguments or {})
        if call.name in backend.writes:
            (folder / "state.json").write_text(json.dumps(session.peek()))
        return types.CallToolResult(
            content=[types.TextContent(text=text)], is_error=backend.flags_errors and session.refused
        )

    server = Server(name, on_list_tools=list_tools, on_call_tool=call_tool)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


if __name__ == "__main__":
    anyio.run(main, sys.argv[1], *map(Path, sys.argv[2:]))
