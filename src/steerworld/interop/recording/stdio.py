"""Records a server that speaks on standard input and output, by running it and standing in its place."""

import os
import select
import subprocess
import threading
from contextlib import suppress

import psutil

from steerworld.core.errors import Outage, require
from steerworld.interop.recording.capture import Capture, Connection, Sender, messages_in, new_connection

_CHUNK, _POLL_SECONDS, _GRACE_SECONDS = 1 << 16, 0.1, 2.0
_SHELL_CANNOT_RUN = (126, 127)


class _Pipe:
    """One direction of the traffic. A message is recorded before its end is passed on, and so before its reply."""

    def __init__(self, source: int, sink: int, capture: Capture, connection: Connection, sender: Sender) -> None:
        self.source, self._sink, self._line = source, sink, bytearray()
        self._capture, self._connection, self._sender = capture, connection, sender
        self.ended = self.was_used = False

    def pass_on(self, timeout: float | None) -> bool:
        """Pass on what has arrived, and return whether anything had. Raise `OSError` if the receiver has gone."""
        if not select.select([self.source], [], [], timeout)[0]:
            return False
        data = os.read(self.source, _CHUNK)
        self.ended, self.was_used = not data, self.was_used or bool(data)
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            self._capture.add(self._connection, self._sender, messages_in(bytes(self._line + end)))
            self._line.clear()
        self._line += rest
        while data:
            select.select([], [self._sink], [])  # The host may have given us a descriptor that does not block.
            with suppress(BlockingIOError):
                data = data[os.write(self._sink, data) :]
        return not self.ended


def _stop(server: subprocess.Popen[bytes]) -> None:
    """End the shell and whatever it started, by force if need be."""
    if server.poll() is not None:
        return
    with suppress(psutil.Error):
        family = [*psutil.Process(server.pid).children(recursive=True), psutil.Process(server.pid)]
        for stop in (psutil.Process.terminate, psutil.Process.kill):
            for process in family:
                with suppress(psutil.Error):
                    stop(process)
            family = psutil.wait_procs(family, _GRACE_SECONDS)[1]
    server.wait()


def record_command(command: str, capture: Capture) -> None:
    """Run the server and pass its traffic on until it ends. Raise `Outage` if it fails, or leaves before its client."""
    server = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
    assert server.stdin and server.stdout
    connection, to_server = new_connection(), server.stdin
    requests = _Pipe(0, to_server.fileno(), capture, connection, "client")
    replies = _Pipe(server.stdout.fileno(), 1, capture, connection, "server")

    def pass_requests() -> None:
        with to_server, suppress(OSError):
            while requests.pass_on(None):
                pass

    # It is a daemon, since a read of standard input cannot be cancelled.
    threading.Thread(target=pass_requests, name="steerworld requests", daemon=True).start()
    try:
        while not replies.ended:
            had_exited = server.poll() is not None  # A process that it left behind may hold its output open.
            if not replies.pass_on(_POLL_SECONDS) and had_exited:
                break
        code = server.wait(_GRACE_SECONDS)
    except subprocess.TimeoutExpired:
        code = None
    except (BrokenPipeError, ConnectionResetError):  # The agent has gone.
        return
    finally:
        _stop(server)
        server.stdout.close()
    require(
        code not in _SHELL_CANNOT_RUN or replies.was_used,
        f"The shell could not run the server's command (exit code {code}); correct it.",
    )
    if code or not requests.ended:
        how = "closed its output" if code is None else f"exited with code {code}"
        how = f"was killed by signal {-code}" if code and code < 0 else how
        raise Outage(f"The MCP server {how}. What was recorded is kept in {capture.path}.")
