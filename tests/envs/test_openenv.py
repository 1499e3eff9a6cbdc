import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import steerworld as sw

from helpers import Script, run


@pytest.fixture(scope="module")
def urls():
    quiet = {"HF_HUB_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False", "FASTMCP_CHECK_FOR_UPDATES": "off"}
    line = [Path(sys.prefix, "openenv/bin/python"), "-P", Path(__file__).with_name("openenv_server.py")]
    with subprocess.Popen(line, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | quiet) as server:
        yield {name: f"http://127.0.0.1:{port}" for name, port in json.loads(server.stdout.readline()).items()}


def seen(env, *actions):
    return [(one.observation, one.outcome) for one in sw.play(env, actions, task="train/0")]


@pytest.mark.full
def test_text_actions(urls):
    env = sw.make_env(urls["text"], sessions=3)
    assert seen(env, "up", "no", "up") == [("Count to 2.", None), ("1", None), ("1", None), ("2", "success")]
    assert env.task("train/1").spec.state == {"total": 0}
    found = sw.check_env(env)
    assert found["passed"] and found["checks"]["batches"]["result"] == "pass"


@pytest.mark.full
def test_a_server_with_one_place_plays_a_batch_in_turn(urls):
    env = sw.make_env(urls["fields"].replace("http", "ws") + "/ws")
    episodes = run(env, Script('{"name": "act", "arguments": {"amount": 3}}'), ["train/0", "train/1", "train/4"])
    assert [episode.outcome for episode in episodes] == ["failure", "success", "success"]
    _, (refused, going), (total, _) = seen(env, '{"amount": "many"}', '{"amount": 1}')
    assert refused.startswith("Error: the action is invalid. amount:") and going is None and total == "1"


@pytest.mark.full
def test_mcp_tools_become_the_specs_tools(urls):
    env = sw.make_env(urls["tools"])
    assert [(tool.name, tool.parameters["required"]) for tool in env.task("train/0").spec.tools] == [("double", ["x"])]
    assert "42" in seen(env, '{"name": "double", "arguments": {"x": 21}}')[1][0]


@pytest.mark.full
def test_faults_are_outages_and_a_late_reply_answers_nothing(urls):
    env = sw.make_env(urls["text"], sessions=2, timeout=1)
    sessions = [session for session, _ in env.reset([env.task("train/2")] * 2, [0, 0])]
    slow, crashed = env.step(sessions, ["slow", "crash"])
    assert (slow.outcome, crashed.outcome) == ("errored", "errored") and "the counter broke" in crashed.error
    assert "env.timeout" in env.step(sessions[:1], ["up"])[0].error
    env.close()


def test_an_address_where_nothing_listens_is_named():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sw.SteerworldError, match="nothing answers there"):
            sw.make_env(f"http://127.0.0.1:{unused.getsockname()[1]}")


def test_a_schema_that_breaks_off_is_named():
    def answer():
        link, _ = listener.accept()
        with link:
            link.recv(1 << 16)
            link.sendall(b'HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{"action"')

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        with pytest.raises(sw.SteerworldError, match=r"Cannot read .*/schema"):
            sw.make_env(f"http://127.0.0.1:{listener.getsockname()[1]}", timeout=10)
