"""The recording proxy, between the official client and the official server, and between raw bytes."""

import asyncio
import gzip
import json
import queue
import shlex
import socket
import subprocess
import sys
import threading
from contextlib import closing, contextmanager

import psutil
import pytest
import requests
import uvicorn
from mcp import Client, StdioServerParameters

import steerworld as sw
from steerworld.interop.recording.capture import Capture, new_connection

from clients import HTTP, eventually
from serving import Server

ADDER = """
from mcp.server.mcpserver import MCPServer

server = MCPServer("adder")

@server.tool()
def add(a: int, b: int) -> str:
    return str(a + b)

if __name__ == "__main__":
    server.run()
"""
RECORD = [sys.executable, "-m", "steerworld", "record"]
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"a": 1}}}
REPLY = {"jsonrpc": "2.0", "id": 1, "result": {"content": [{"type": "text", "text": "é"}]}}


def imported(capture):
    sw.import_logs([capture], out := capture.with_name("episodes.jsonl"), overwrite=True)
    return sorted([step.observation for step in episode.steps] for episode in sw.read_episodes(out))


def add_at_once(target, **options):
    """Two clients, whose calls alternate under the same request IDs."""

    async def both():
        async with Client(target, **options) as first, Client(target, **options) as second:
            for a in (1, 2):
                for client, b in ((first, 10), (second, 20)):
                    assert (await client.call_tool("add", {"a": a, "b": b})).content[0].text == str(a + b)

    asyncio.run(both())


@contextmanager
def proxy(url, capture):
    urls, stop = queue.SimpleQueue(), threading.Event()
    options = {"port": 0, "on_ready": urls.put, "stop": stop}
    thread = threading.Thread(target=sw.record, args=[f"mcp:{url}", capture], kwargs=options)
    thread.start()
    try:
        yield urls.get(timeout=30)
    finally:
        stop.set()
        thread.join()


@contextmanager
def adder(**options):
    exec(ADDER, scope := {"__name__": "adder"})
    server = uvicorn.Server(uvicorn.Config(scope["server"].streamable_http_app(**options), log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            assert eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        finally:
            server.should_exit = True
            thread.join()


@pytest.mark.parametrize(
    "mode, options",
    [
        ("legacy", {}),
        pytest.param("auto", {}, marks=pytest.mark.full),
        pytest.param("legacy", {"json_response": True}, marks=pytest.mark.full),
    ],
)
def test_each_http_connection_is_one_conversation(tmp_path, mode, options):
    with adder(**options) as url, proxy(url, capture := tmp_path / "capture.jsonl") as given:
        add_at_once(given, mode=mode)
    assert imported(capture) == [["11", "12"], ["21", "22"]]


@pytest.mark.full
def test_without_sessions_clients_in_turn_are_apart_and_clients_at_once_are_warned_of(tmp_path):
    async def add(*numbers):
        async with Client(given, mode="legacy") as client:
            await asyncio.gather(*(client.call_tool("add", {"a": a, "b": 0}) for a in numbers))

    def warnings():
        return str(sw.import_logs([capture], tmp_path / "out.jsonl", overwrite=True)["warnings"])

    with adder(stateless_http=True) as url, proxy(url, capture := tmp_path / "capture.jsonl") as given:
        for numbers in ([1], [2, 3, 4, 5]):
            asyncio.run(add(*numbers))
        assert list(map(sorted, imported(capture))) == [["1"], ["2", "3", "4", "5"]] and "mixed up" not in warnings()
        add_at_once(given, mode="legacy")
    assert "mixed up" in warnings()


def test_bytes_and_headers_pass_as_they_come_and_no_secret_is_kept(tmp_path, caplog):
    def events():
        yield b': hello\r\ndata: {"jsonrpc": "2.0",\r'
        assert seen.wait(10)
        yield b"\ndata: " + json.dumps(REPLY, ensure_ascii=False).encode()[18:] + b"\r\n\r\n"

    def post(**options):
        return HTTP.post(given, data=body, headers=headers | options.pop("headers", {}), **options)

    body, packed, seen = (
        json.dumps(CALL, indent=3).encode(),
        gzip.compress(json.dumps(REPLY).encode()),
        threading.Event(),
    )
    headers = {"Authorization": "Bearer swordfish", "Mcp-Session-Id": "hunter2"}
    upstream, capture = Server(), tmp_path / "capture.jsonl"
    upstream.answers_in_turn(
        (307, {"Location": f"{upstream.url}/"}, []),
        (200, {"Content-Type": "text/event-stream", "Mcp-Session-Id": "hunter2"}, events()),
        (200, {"Content-Type": "application/json", "Content-Encoding": "gzip"}, [packed]),
        None,
    )
    with proxy(f"{upstream.url}?key=sesame", capture) as given:
        stream = post(stream=True)
        assert stream.url == f"{given}/" and stream.headers["Mcp-Session-Id"] == "hunter2"
        assert stream.raw.read(9) == b": hello\r\n"
        seen.set()
        assert stream.raw.read() == b"".join(events())[9:]
        assert post(stream=True).raw.read() == packed
        for foreign in ({"Origin": "http://pages.example"}, {"Host": "pages.example"}):
            assert post(headers=foreign).status_code == 403
        lost = post()
    upstream.stop()
    assert lost.status_code == 502 and "did not answer" in lost.json()["error"]["message"] and "kept" in caplog.text
    first = upstream.requests[0]
    assert (first["path"], first["headers"]["Authorization"]) == ("/v1?key=sesame", "Bearer swordfish")
    assert len(upstream.requests) == 4 and first["headers"]["Content-Length"] == str(len(body))
    assert not any(secret in capture.read_text() for secret in ("swordfish", "hunter2", "sesame"))
    assert imported(capture) == [["é", "é", ""]]


@pytest.mark.full
def test_a_stream_that_the_server_cuts_off_is_cut_off_for_the_agent(tmp_path, caplog):
    upstream = Server()
    upstream.answers_in_turn((200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"}, [b"5\r\nda"]))
    with proxy(upstream.url, tmp_path / "capture.jsonl") as given, pytest.raises(requests.RequestException):
        HTTP.post(given, json=CALL, timeout=10)
    upstream.stop()
    assert "did not answer" in caplog.text


def test_a_capture_is_private_outlives_a_torn_line_and_replaces_no_other_file(tmp_path):
    path = tmp_path / "capture.jsonl"
    for connection in (new_connection(), new_connection()):
        with closing(Capture(path)) as capture:
            assert path.stat().st_mode & 0o777 == 0o600
            for sender, message in [("client", CALL), ("server", REPLY)] * 2:
                capture.add(connection, sender, [message])
                capture.add(connection, "client", [{"jsonrpc": "2.0", "method": "server/discover"}])
        path.write_text(path.read_text() + path.read_text().partition('{"jsonrpc"')[0])
        path.chmod(0o644)
    assert imported(path) == [["é", "é"]] * 2
    with pytest.raises(sw.SteerworldError, match="is no capture"):
        sw.record("true", tmp_path / "episodes.jsonl")


@pytest.mark.full
def test_commands_that_run_at_once_share_a_capture(tmp_path):
    (tmp_path / "adder.py").write_text(ADDER)
    arguments = [*RECORD[1:], f"mcp:{shlex.quote(sys.executable)} adder.py", "--out", "capture.jsonl"]
    add_at_once(StdioServerParameters(command=sys.executable, args=arguments, cwd=tmp_path))
    assert imported(tmp_path / "capture.jsonl") == [["11", "12"], ["21", "22"]]


@pytest.mark.full
def test_a_commands_bytes_pass_unchanged(tmp_path):
    large = json.dumps(CALL | {"params": {"name": "x" * 300_000}}).encode()
    sent = b"\xff no JSON\r\n" + large + b'\n\n{ "jsonrpc":"2.0" , "method":"ping"}'
    done = subprocess.run([*RECORD, "cat | cat", "--out", tmp_path / "c"], input=sent, capture_output=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, sent, b"")
    assert sorted(json.loads(line)["from"] for line in (tmp_path / "c").open()) == ["client"] * 2 + ["server"] * 2


@pytest.mark.full
@pytest.mark.parametrize("ending", ["exit", "terminate", "kill"])
def test_the_capture_is_kept_however_it_ends(tmp_path, ending):
    then = {"exit": "exit 3", "terminate": "sleep 60", "kill": "cat"}[ending]
    command = [*RECORD, f"read line; echo '{json.dumps(REPLY)}'; {then}", "--out", capture := tmp_path / "c.jsonl"]
    with subprocess.Popen(
        command, text=True, **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    ) as running:
        print(json.dumps(CALL), file=running.stdin, flush=True)
        assert json.loads(running.stdout.readline()) == REPLY
        if ending == "exit":
            assert running.wait(20) == 1
            assert running.stderr.read().startswith("Outage: The MCP server exited with code 3. What was recorded is")
        else:
            family = psutil.Process(running.pid).children(recursive=True)
            getattr(running, ending)()
            assert running.wait(20) == (0 if ending == "terminate" else -9)
            assert ending == "kill" or not any(one.is_running() and one.status() != "zombie" for one in family)
    assert imported(capture) == [["é"]]


@pytest.mark.full
def test_a_command_that_is_not_found_is_the_users_mistake(tmp_path):
    done = subprocess.run([*RECORD, "mcp:./absent", "--out", "c"], cwd=tmp_path, input=b"", capture_output=True)
    assert done.returncode == 2 and b"could not run" in done.stderr
