"""A live server as the user allows it to be used: the tools that may be called, its reset, and its state."""

import os
import signal
import subprocess
import tempfile
import warnings
import weakref
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from steerworld.core.errors import Outage, SteerworldError, require, unknown
from steerworld.core.types import Json
from steerworld.core.values import ABSENT, parsed
from steerworld.envs.mcp.settings import McpSettings
from steerworld.envs.mcp.survey import Survey

if TYPE_CHECKING:
    from steerworld.envs.mcp.client import Connection, Result


def _shell(command: str, setting: str, limit: float) -> str:
    """Run one of the user's commands, and return what it prints. It may leave a process running, such as a server."""
    with (
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output,
        tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as errors,
    ):
        process = subprocess.Popen(
            command, shell=True, stdin=subprocess.DEVNULL, stdout=output, stderr=errors, start_new_session=True
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(limit)
        finally:
            if late := process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        output.seek(0)
        errors.seek(0)
        if late or process.returncode:
            cause = f"did not end within {limit:g} seconds" if late else f"ended with code {process.returncode}"
            last = errors.read().strip().rpartition("\n")[2][:300]
            raise Outage(f"The {setting} command {cause}." + f" Its last output was: {last}" * bool(last))
        return output.read()


def _close(connections: "list[Connection]") -> None:
    while connections:
        connections.pop().close()


class LiveServer:
    """One server. It counts every call, and makes none that the settings do not allow."""

    def __init__(self, target: str, settings: McpSettings) -> None:
        require(bool(target), "mcp: names no server; write its command or its URL after the colon.")
        self._target, self.settings, self.calls = target, settings, 0
        self._open: list[Connection] = []
        self._is_used = False
        weakref.finalize(self, _close, self._open)
        self.reset(first=True)
        self.name, self.instructions = self._connection.name, self._connection.instructions
        listed = [
            replace(one, read_only=one.read_only or one.name in settings.reads) for one in self._connection.tools()
        ]
        names = [tool.name for tool in listed]
        for name in (one for one in (*settings.reads, *settings.skip) if one not in names):
            raise unknown("tool", name, names)
        self.reads = {tool.name for tool in listed if tool.read_only}
        self.withheld = [name for name in names if name not in self.reads and not settings.allow_writes]
        self.tools = {tool.name: tool for tool in listed if tool.name not in (*self.withheld, *settings.skip)}
        require(bool(names), f"{self.name:.60} has no tools; check that it is the right server.")
        require(
            bool(self.tools),
            f"Every tool of {self.name:.60} may write, so none was called; name those that only read, as "
            "--set env.reads=A,B, or point at a copy of its data and add --allow-writes.",
        )
        self._survey = Survey([tool for name, tool in self.tools.items() if name in self.reads], settings.survey_calls)

    @property
    def _connection(self) -> "Connection":
        if not self._open:
            try:
                from steerworld.envs.mcp.client import Connection
            except ImportError as error:
                raise SteerworldError("An MCP server needs its client; run pip install 'steerworld[mcp]'.") from error
            self._open.append(Connection(self._target, self.settings))
        return self._open[0]

    def reset(self, *, first: bool = False) -> None:
        """Put the server back at its start, unless nothing has been done to it since it was last there."""
        if first or self._is_used:
            if self.settings.restart:
                self.close()
            if self.settings.reset:
                _shell(self.settings.reset, "reset", self.settings.start_timeout)
            self._is_used = False

    def call(self, tool: str, arguments: dict[str, Json]) -> "Result":
        assert tool in self.tools
        self.calls, self._is_used = self.calls + 1, self._is_used or tool not in self.reads
        try:
            return self._connection.call(tool, arguments)
        except Outage:
            self._is_used = True
            self.close()
            raise

    def state(self, calls: Json = ()) -> Json:
        """Return the server's data, or None if nothing shows any. A survey also asks about the values in `calls`."""
        if not self.settings.state:
            state, is_whole = self._survey.state(self.call, calls)
            if not is_whole:
                warnings.warn(
                    f"{self.settings.survey_calls} calls did not read all of the server's state; raise "
                    "env.survey_calls, or give a command that prints it as env.state.",
                    stacklevel=1,
                )
            return state
        state = parsed(_shell(self.settings.state, "state", self.settings.start_timeout))
        require(
            state is not ABSENT and isinstance(state, dict), "The state command must print one JSON object; fix it."
        )
        return state

    def close(self) -> None:
        _close(self._open)
