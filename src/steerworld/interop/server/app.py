"""Starts the servers: one over HTTP for OpenEnv, MCP and the play page, and one for MCP over stdio."""

import asyncio
import secrets
import socket
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import closing, suppress
from importlib.util import find_spec
from typing import Any, Self

from steerworld.core.errors import Outage, SteerworldError, require
from steerworld.core.files import PathLike
from steerworld.core.protocols import Environment
from steerworld.core.serialisation import require_kind
from steerworld.core.types import Json
from steerworld.interop.server.connections import RequestError, ServerState
from steerworld.interop.server.settings import ServeSettings, read_token

_SHUTDOWN_SECONDS, _READ_LIMIT_FACTOR = 5, 4


def _checked_settings(settings: ServeSettings | None) -> ServeSettings:
    """Return the settings or the defaults, after checking that the packages needed for serving are installed."""
    ready = all(map(find_spec, ("mcp", "starlette", "uvicorn", "websockets")))
    require(ready, 'Serving needs an extra; run `pip install ".[serve]"` in the checkout.')
    require_kind("settings", settings or ServeSettings(), ServeSettings)
    return settings or ServeSettings()


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        raise SteerworldError(f"Cannot listen on {host}, port {port} ({cause}); choose another.") from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _build_app(server_state: ServerState, token: str, key: str) -> Any:
    """Return the ASGI app with all its routes. `token` admits clients, and `key` admits the play page."""
    from starlette.applications import Starlette
    from starlette.requests import ClientDisconnect

    from steerworld.interop.server.access import AccessGuard, error_response
    from steerworld.interop.server.mcp_http import STATUSES, McpOverHttp
    from steerworld.interop.server.openenv import openenv_routes
    from steerworld.interop.server.page.routes import PATHS, page_routes

    async def refuse(_: object, error: Any) -> Any:
        code = getattr(error, "code", "VALIDATION_ERROR")
        return error_response(STATUSES.get(code, 400), code, str(error).encode("utf-8", "replace").decode())

    tools = McpOverHttp(server_state)
    app = Starlette(
        routes=[*openenv_routes(server_state), *tools.routes(), *page_routes(server_state, key)],
        exception_handlers={RequestError: refuse, ClientDisconnect: refuse},
        lifespan=lambda _: tools.running(),
    )
    return AccessGuard(app, server_state.settings, token, {"/health", *PATHS})


class Server:
    """A running server, which answers on its own threads until it is closed."""

    url: str
    page_url: str
    """The play page's address, with its key. The page shows hidden state, so keep this from agents."""

    def __init__(self, env: PathLike | Environment, settings: ServeSettings | None = None) -> None:
        settings = _checked_settings(settings)
        import uvicorn

        token, key = read_token(settings), secrets.token_urlsafe(24)
        listener = listen(settings.host, settings.port)
        try:
            self._state = ServerState(env, settings)
        except BaseException:
            listener.close()
            raise
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        self.page_url = f"{self.url}/#{key}"
        config = uvicorn.Config(
            _build_app(self._state, token, key),
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws="websockets-sansio",
            ws_max_size=_READ_LIMIT_FACTOR * settings.max_message,
            ws_per_message_deflate=False,
            limit_concurrency=4 * settings.max_episodes + 64,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._server.run, args=[[listener]], name="steerworld", daemon=True)
        self._thread.start()
        while not self._server.started:
            self._thread.join(0.01)
            if not self._thread.is_alive():
                self.close()
                raise Outage("The server did not start; its log has the cause.")

    def close(self) -> None:
        """Disconnect every client and free their episodes. An environment that was given by name is closed too."""
        self._server.should_exit = True
        self._thread.join()
        self._state.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def serve(env: PathLike | Environment, settings: ServeSettings | None = None) -> Server:
    """Serve an environment over OpenEnv, MCP and the play page, and return the server once it accepts requests."""
    return Server(env, settings)


def _run_in_daemon_thread(work: Coroutine[Any, Any, dict[str, Json]]) -> dict[str, Json]:
    """Run a coroutine like `asyncio.run`, but stay interruptible while the loop has a thread reading standard input.

    Such a read cannot be cancelled. The loop runs in a daemon thread, so the reader is a daemon too, and does not block
    the exit.
    """
    loop, ended = asyncio.new_event_loop(), Future[dict[str, Json]]()

    def run() -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                result = runner.run(work)
            ended.set_result(result)
        except BaseException as error:  # noqa: BLE001 - it is raised in the caller's thread
            ended.set_exception(error)

    thread = threading.Thread(target=run, name="steerworld", daemon=True)
    thread.start()
    try:
        return ended.result()
    finally:
        with suppress(RuntimeError):  # The loop is closed already, unless this was interrupted.
            loop.call_soon_threadsafe(loop.stop)
        thread.join(_SHUTDOWN_SECONDS)


def serve_stdio(
    env: PathLike | Environment, settings: ServeSettings | None = None, *, task: str | None = None, seed: int = 0
) -> dict[str, Json]:
    """Serve one client over MCP until standard input ends, and return its last episode's outcome and reward."""
    settings = _checked_settings(settings)
    from steerworld.interop.server.mcp_server import serve_over_stdio

    with closing(ServerState(env, settings)) as server_state:
        return _run_in_daemon_thread(serve_over_stdio(server_state, {"task": task, "seed": seed}))
