"""Starts the recording proxy for a server, which is a command or a URL."""

import threading
from collections.abc import Callable
from contextlib import closing
from importlib.util import find_spec

from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.serialisation import require_kind
from steerworld.interop.recording.capture import Capture
from steerworld.interop.recording.stdio import record_command

DEFAULT_PORT = 8700


def record(
    server: str,
    out: PathLike,
    *,
    port: int | None = None,
    on_ready: Callable[[str], object] = print,
    stop: threading.Event | None = None,
) -> None:
    """Pass an agent's traffic on to an MCP server unchanged, and append its messages to the capture `out`.

    `server` is `mcp:COMMAND` or `mcp:URL`, and the prefix may be left out. A command is run through the shell, and
    served on this process's standard input and output until it ends. A URL is served on a loopback `port` until `stop`
    is set or the call is interrupted, and `on_ready` is given the URL for the agent.
    """
    require_kind("server", server, str)
    target = server.strip().removeprefix("mcp:").strip()
    require(bool(target), "The server is empty; give mcp:COMMAND or mcp:http://HOST/mcp.")
    if not target.lower().startswith(("http://", "https://")):
        require(port is None, "A command is recorded on standard input and output; leave the port out.")
        with closing(Capture(out)) as capture:
            return record_command(target, capture)
    ready = all(map(find_spec, ("httpx2", "starlette", "uvicorn")))
    require(ready, 'Recording a URL needs an extra; run `pip install ".[serve]"` in the checkout.')
    from steerworld.interop.recording.http import checked_url, record_url

    port = DEFAULT_PORT if port is None else port
    url = checked_url(target, port)
    with closing(Capture(out)) as capture:
        return record_url(url, capture, port, on_ready, stop or threading.Event())
