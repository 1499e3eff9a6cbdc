import itertools
import json
import sqlite3
import time
from contextlib import closing
from email.utils import formatdate

import pytest

import steerworld as sw

from helpers import Doors, run
from serving import fails, says

pytestmark = pytest.mark.filterwarnings("ignore:A request to")
KEY = "sk-Secret123"


def agent(server, temperature=0.0, **endpoint):
    settings = sw.AgentSettings(endpoint=sw.EndpointSettings(**{"backoff": 0.01} | endpoint))
    return sw.load_agent(server.url, settings, temperature=temperature)


def view(opening="A room.", seed=0):
    return sw.View(spec=sw.Spec(), opening=opening, seed=seed)


def gaps(server):
    return [later["at"] - earlier["at"] for earlier, later in itertools.pairwise(server.requests)]


def test_concurrency_is_used_and_limited_and_replies_keep_their_order(server):
    server.answer = lambda body: time.sleep(0.1) or says(body["messages"][-1]["content"])
    actions = agent(server, concurrency=3).act([view(str(n)) for n in range(9)])
    assert [action.text for action in actions] == list("012345678") and server.busiest == 3


@pytest.mark.parametrize(
    "failure",
    [
        fails(500),
        fails(429),
        fails(408),
        None,
        (200, {}, [b"<html>"]),
        (200, {}, {"choices": []}),
        (200, {"Content-Length": "99"}, [b"{"]),
    ],
    ids=["500", "429", "408", "dropped", "html", "no choice", "cut off"],
)
def test_a_passing_failure_is_retried_with_doubling_waits(server, failure):
    server.answers_in_turn(failure, failure, says("look"))
    assert agent(server, backoff=0.05).act([view()]) == [sw.Action(text="look")]
    assert gaps(server)[0] >= 0.05 and gaps(server)[1] >= 0.1


@pytest.mark.parametrize(
    "header", [lambda: "1", lambda: formatdate(time.time() + 2, usegmt=True)], ids=["seconds", "date"]
)
def test_retry_after_is_honoured(server, header):
    server.answers_in_turn(fails(429, Retry_After=header()), says("look"))
    assert agent(server).act([view()])[0].text == "look" and gaps(server)[0] >= 0.9


def test_retry_after_holds_back_other_requests_too(server):
    server.answers_in_turn(fails(503, Retry_After="0.5"), says("look"))
    first, second = agent(server, retries=0, concurrency=1).act([view("a"), view("b")])
    assert first.error and second.text == "look" and gaps(server)[0] >= 0.5


def test_a_wait_past_the_limit_is_an_outage_and_the_server_is_left_alone(server):
    server.answer = lambda body: fails(429, Retry_After="3600")
    actions = agent(server, concurrency=1).act([view("a"), view("b")])
    assert all("longest_wait" in action.error for action in actions) and len(server.requests) == 1


def _drip():
    while True:
        time.sleep(0.05)
        yield b" "


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda body: time.sleep(1) or says("late"), "within 0.3 seconds"),
        (lambda body: (200, {}, _drip()), "within 0.3 seconds"),
        (lambda body: (200, {}, itertools.repeat(b" " * 65536)), "past the limit"),
    ],
    ids=["silent", "dripping", "endless"],
)
def test_a_slow_or_endless_answer_is_cut_off(server, answer, cause):
    remote = agent(server, timeout=0.3 if "within" in cause else 60, retries=0)
    remote.act([view("first")])
    server.answer = answer
    assert cause in remote.act([view()])[0].error


def test_one_requests_outage_ends_only_its_episode(server):
    def answer(body):
        colour = body["messages"][1]["content"].split()[-1]
        return fails(500) if colour == "blue" and len(body["messages"]) > 2 else says(colour)

    server.answer = answer
    with pytest.warns(UserWarning, match=r"given up \(HTTP 500"):
        episodes = run(Doors(), agent(server, retries=1), "012")
    assert [(e.outcome, len(e.steps)) for e in episodes] == [("success", 2), ("errored", 1), ("success", 2)]
    report = sw.evaluate_agent(agent(server, retries=0), Doors())
    assert "HTTP 500" in episodes[1].error and (report["success"], report["errored"]) == (1, 1)


def test_a_server_that_dies_is_an_outage_and_one_never_there_is_a_mistake(server):
    remote = agent(server)
    remote.act([view()])
    server.stop()
    assert all("no connection" in action.error for action in remote.act([view(str(n)) for n in range(40)]))
    for model in (None, "named"):
        with pytest.raises(sw.SteerworldError, match="the server is running"):
            agent(server, model=model).act([view()])


@pytest.mark.parametrize(
    ("status", "remedy"), [(401, "STEERWORLD_API_KEY"), (404, "model's name"), (400, "settings"), (307, "URL")]
)
def test_a_refusal_is_not_retried_or_followed_and_never_shows_the_key(server, monkeypatch, status, remedy):
    monkeypatch.setenv("STEERWORLD_API_KEY", f"{KEY}\n")
    server.answer = lambda body: fails(status, f"Bad key {KEY}.", Location=server.url + "/elsewhere")
    with pytest.raises(sw.SteerworldError, match=remedy) as caught:
        agent(server).act([view()])
    [request] = server.requests
    assert request["headers"]["Authorization"] == f"Bearer {KEY}" and KEY not in str(caught.value)


def test_only_the_named_key_is_sent(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    agent(server).act([view()])
    agent(server, key_variable="OPENAI_API_KEY").act([view()])
    assert [request["headers"]["Authorization"] for request in server.requests] == [None, f"Bearer {KEY}"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: sw.load_agent(f"http://me:{KEY}@127.0.0.1/v1"),
        lambda: sw.load_world(f"http://127.0.0.1/v1?key={KEY}"),
        lambda: sw.load_world(f"http://127.0.0.1:{KEY}/v1"),
        lambda: sw.EndpointSettings(key_variable=KEY),
    ],
)
def test_a_key_in_what_would_be_stored_is_refused_and_not_repeated(make):
    with pytest.raises(sw.SteerworldError) as caught:
        make()
    assert KEY not in str(caught.value)


def test_the_cache_outlives_the_run_and_holds_no_failure_or_key(server, tmp_path, monkeypatch):
    monkeypatch.setenv("STEERWORLD_API_KEY", KEY)
    cache = tmp_path / "new" / "replies.db"
    server.answers_in_turn(fails(500), says("look"), says("one"), says("two"))
    assert agent(server, cache=cache, retries=0).act([view()])[0].error
    for _ in range(2):
        assert [a.text for a in agent(server, cache=cache).act([view(seed=1), view(seed=2)])] == ["look", "look"]
        assert [agent(server, 1.0, cache=cache).act([view(seed=seed)])[0].text for seed in (1, 2)] == ["one", "two"]
    assert len(server.requests) == 4 and KEY.encode() not in cache.read_bytes()


def test_a_file_that_is_no_cache_is_refused_and_left_alone(server, tmp_path):
    (tmp_path / "notes").write_text("My notes. " * 50)
    with closing(sqlite3.connect(tmp_path / "shop")) as other:
        other.execute("CREATE TABLE orders (id)")
    for file in tmp_path.iterdir():
        before = file.read_bytes()
        with pytest.raises(sw.SteerworldError, match="choose another file"):
            agent(server, cache=file)
        assert file.read_bytes() == before


def test_the_model_is_named_or_the_only_one(server):
    root = server.url.removesuffix("/v1")
    for url in (server.url, f"{root}#org/named", f"{server.url}/chat/completions/"):
        sw.load_agent(url).act([view()])
    assert [request["body"]["model"] for request in server.requests] == ["only", "org/named", "only"]
    assert {request["path"] for request in server.requests} == {"/v1/chat/completions"}
    server.models = ["a", "b"]
    with pytest.raises(sw.SteerworldError, match=r"2 models \(a, b\)"):
        agent(server).act([view()])


def test_extra_fields_and_the_other_name_of_the_limit(server):
    refusal = (
        "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    )
    server.answer = lambda body: fails(400, refusal) if "max_tokens" in body else says("look")
    assert agent(server, extra={"top_p": 0.5, "temperature": None}).act([view()])[0].text == "look"
    assert server.requests[-1]["body"].keys() == {"model", "messages", "top_p", "max_completion_tokens"}


def test_tool_calls_and_thinking_go_both_ways(server):
    called = {"id": "x", "type": "function", "function": {"name": "find", "arguments": '{"id":"a 1"}'}}
    server.answers_in_turn(
        says(None, "tool_calls", tool_calls=[called], reasoning_content="Hm."),
        says('<think>So.</think><tool_call>{"name": "find", "arguments": {"id": "b 2"}}</tool_call>'),
    )
    spec = sw.Spec(state="SECRET", tools=(sw.Tool(name="find", parameters={"type": "object"}),))
    remote = agent(server)
    [first] = remote.act([sw.View(spec=spec, opening="Go.")])
    [second] = remote.act([sw.View(spec=spec, opening="Go.", steps=(sw.Step(action=first, observation="Found."),))])
    assert first == sw.Action(text='{"name": "find", "arguments": {"id": "a 1"}}', thinking="Hm.")
    assert second == sw.Action(text='{"name": "find", "arguments": {"id": "b 2"}}', thinking="So.")
    body = server.requests[-1]["body"]
    *_, call, result = body["messages"]
    assert result == {"role": "tool", "content": "Found.", "tool_call_id": call["tool_calls"][0]["id"]}
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"id": "a 1"}
    assert body["tools"][0]["function"]["name"] == "find" and "SECRET" not in json.dumps(body)


def test_a_reply_cut_off_while_thinking_warns(server):
    server.answer = lambda body: says(None, "length", reasoning_content="Perhaps")
    with pytest.warns(UserWarning, match="ran out of tokens"):
        assert agent(server).act([view()]) == [sw.Action(text="", thinking="Perhaps")]


def test_a_long_episode_is_cut_to_the_context(server):
    steps = [
        sw.Step(action=sw.Action(text=f"act {n}"), observation=f"saw {n}! " * (9 if n < 99 else 999))
        for n in range(100)
    ]
    remote = sw.load_agent(server.url, sw.AgentSettings(context=500, max_tokens=100))
    for count in (99, 100):
        remote.act([sw.View(spec=sw.Spec(task="THE TASK"), opening="Go.", steps=tuple(steps[:count]))])
        messages = server.requests[-1]["body"]["messages"]
        assert sum(len(message["content"]) for message in messages) <= 3 * 400
        assert messages[1]["content"].startswith("THE TASK") and f"saw {count - 1}!" in messages[-1]["content"]
        assert [message["role"] for message in messages[1:]] == ["user", "assistant"] * (len(messages) // 2 - 1) + [
            "user"
        ]
