"""Real OpenEnv servers, for test_openenv.py. It runs under OpenEnv's own interpreter, and prints their ports."""

import json
import os
import socket
import sys
import threading
import time

import uvicorn
from fastmcp import FastMCP
from openenv.core.env_server import create_app
from openenv.core.env_server.interfaces import Environment
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from openenv.core.env_server.types import Action, Observation, State


class Say(Action):
    message: str


class Add(Action):
    amount: int


class Heard(Observation):
    text: str


class Counter(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, **_):
        self.goal, self.total = 2 + seed % 3, 0
        return Heard(text=f"Count to {self.goal}.")

    def step(self, action, timeout_s=None, **_):
        said = getattr(action, "message", "")
        if said == "crash":
            raise RuntimeError("the counter broke")
        time.sleep(2 if said == "slow" else 0)
        self.total += getattr(action, "amount", said == "up")
        return Heard(text=str(self.total), done=self.total >= self.goal, reward=float(self.total == self.goal))

    @property
    def state(self):
        return State(episode_id=str(time.time()), total=self.total)


class Tools(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("tools")

        @tools.tool
        def double(x: int) -> int:
            """Doubles."""
            return 2 * x

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None, **_):
        return Observation()

    def _step_impl(self, action, timeout_s=None, **_):
        return Observation()

    @property
    def state(self):
        return State()


if __name__ == "__main__":
    apps = {
        "text": create_app(Counter, Say, Heard, max_concurrent_envs=4),
        "fields": create_app(Counter, Add, Heard),
        "tools": create_app(Tools, CallToolAction, CallToolObservation),
    }
    ports = {}
    for name, app in apps.items():
        listener = socket.create_server(("127.0.0.1", 0))
        ports[name] = listener.getsockname()[1]
        server = uvicorn.Server(uvicorn.Config(app, log_level="critical"))
        threading.Thread(target=server.run, args=([listener],), daemon=True).start()
    print(json.dumps(ports), flush=True)
    sys.stdin.read()
    os._exit(0)
