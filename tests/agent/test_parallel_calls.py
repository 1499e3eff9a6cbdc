"""Several tool calls in one reply of an endpoint."""

import hashlib
import json
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import steerworld as sw
from steerworld.core.calls import Call, is_call, read_call
from steerworld.models.calls import parallel_calls

from helpers import run
from serving import says

FIND = sw.Tool(name="find", parameters={"type": "object", "properties": {"id": {"type": "string"}}})
A, B, C = (f'{{"name": "find", "arguments": {{"id": "{one}"}}}}' for one in "abc")
CUT = '{"name": "find", "arguments": {"id": '


class Finder(sw.Environment):
    """Answers a call with its ID, repeated, and ends at a message."""

    def __init__(self, repeats=1):
        self.repeats = repeats

    def task_ids(self, split):
        return ["0"]

    def task(self, task_id):
        return sw.Task(id=task_id, spec=sw.Spec(tools=(FIND,)), opening="Find them.")

    def reset(self, tasks, seeds):
        return [(None, sw.Feedback(observation=task.opening)) for task in tasks]

    def step(self, sessions, actions):
        found = [(read_call(one)[1] or {"id": "Error"})["id"] * self.repeats for one in actions]
        ends = [None if is_call(one) else "success" for one in actions]
        return [sw.Feedback(observation=text, outcome=end) for text, end in zip(found, ends, strict=True)]


def calls(*arguments):
    texts = [one if one[0] == "{" else json.dumps({"id": one}) for one in arguments]
    made = [{"id": "x", "type": "function", "function": {"name": "find", "arguments": one}} for one in texts]
    return says(None, "tool_calls", tool_calls=made)


def answered(messages):
    """Check OpenAI's rule for tool messages, and return each reply's (ID argument, result) pairs."""
    replies, waiting, seen = [], {}, []
    for message in messages:
        if message["role"] == "tool":
            replies[-1].append((waiting.pop(message["tool_call_id"]).get("id"), message["content"]))
            continue
        assert not waiting
        if made := message.get("tool_calls"):
            waiting = {one["id"]: json.loads(one["function"]["arguments"]) for one in made}
            seen += [one["id"] for one in made]
            replies.append([])
    assert not waiting and len(seen) == len(set(seen))
    return replies


def test_every_call_is_a_step_and_the_next_request_shows_them_as_one_message(server, tmp_path):
    server.answers_in_turn(calls("a", "b", "c"), calls("d"), calls("e", "e"), says("Done."))
    [episode] = run(Finder(), sw.load_agent(server.url), "0")
    assert [step.observation for step in episode.steps[:-1]] == list("abcdee") and len(server.requests) == 4
    messages = server.requests[-1]["body"]["messages"]
    assert (
        " ".join(one["role"] for one in messages[2:]) == "assistant tool tool tool assistant tool assistant tool tool"
    )
    assert answered(messages) == [[("a", "a"), ("b", "b"), ("c", "c")], [("d", "d")], [("e", "e"), ("e", "e")]]
    sw.write_episodes(tmp_path / "e.jsonl", [episode])
    assert next(sw.read_episodes(tmp_path / "e.jsonl")).steps[0].action == sw.Action(text=A, queued=(B, C))


def test_episodes_that_wait_on_calls_and_those_that_ask_share_a_batch(server):
    server.answer = lambda body: says("asked " + body["messages"][-1]["content"])
    waiting = sw.Step(action=sw.Action(text=A, queued=(B, C)), observation="a")
    views = [sw.View(spec=sw.Spec(), opening=str(n), steps=(waiting,) * (n % 2)) for n in range(3)]
    assert [one.text for one in sw.load_agent(server.url).act(views)] == ["asked 0", B, "asked 2"]


def test_the_step_limit_counts_each_call(server):
    server.answers_in_turn(calls("a", "b", "c"))
    [episode] = run(Finder(), sw.load_agent(server.url), "0", max_steps=2)
    assert (episode.outcome, len(episode.steps)) == ("truncated", 2)


@pytest.mark.parametrize("place", range(3))
@pytest.mark.parametrize("parsed", [True, False])
def test_a_broken_call_is_refused_in_its_place_and_the_others_are_made(server, place, parsed):
    given, written, results = ["a", "b"], [A, B], [("a", "a"), ("b", "b")]
    given.insert(place, '{"id": '), written.insert(place, CUT), results.insert(place, (None, "Error"))
    in_text = says("".join(f"<tool_call>\n{one}\n</tool_call>\n" for one in written))
    server.answers_in_turn(calls(*given) if parsed else in_text, says("Done."))
    run(Finder(), sw.load_agent(server.url), "0")
    messages = server.requests[1]["body"]["messages"]
    assert answered(messages) == [results]
    assert [one["function"]["name"] for one in messages[2]["tool_calls"]] == ["find"] * 3


@pytest.mark.parametrize("repeats", [40, 150, 5000])
def test_fitting_the_context_never_parts_a_result_from_its_call(server, repeats):
    server.answers_in_turn(*[calls(*"abcd"[: 1 + n % 4]) for n in range(12)], says("Done."))
    run(Finder(repeats), sw.load_agent(server.url, sw.AgentSettings(context=700, max_tokens=50)), "0")
    sent = [one["body"]["messages"] for one in server.requests]
    assert len(answered(sent[-1])) < 12
    for number, messages in enumerate(sent[1:]):
        assert all(result[0] == asked for reply in answered(messages) for asked, result in reply)
        assert sum(len(one["content"]) for one in messages) <= 3 * 650
        latest = "".join(one["content"] for one in messages[-4:])
        assert all(letter * 20 in latest for letter in "abcd"[: 1 + number % 4])


def test_a_cache_of_the_last_release_still_answers_single_calls(server, tmp_path):
    system = "You are an agent in an environment. Reply with your next action and nothing else."
    made = {"id": "call00002", "type": "function", "function": {"name": "find", "arguments": '{"id": "a"}'}}
    messages = [
        {"role": "system", "content": system},
        {"role": "user", "content": "Find them."},
        {"role": "assistant", "content": "", "tool_calls": [made]},
        {"role": "tool", "content": "a", "tool_call_id": "call00002"},
    ]
    tools = [{"type": "function", "function": {"name": "find", "description": "", "parameters": FIND.parameters}}]
    agent = sw.load_agent(f"{server.url}#m", sw.AgentSettings(endpoint=sw.EndpointSettings(cache=tmp_path / "c.db")))
    with closing(sqlite3.connect(tmp_path / "c.db")) as db, db:
        for count, reply in ((2, calls("a")), (4, says("Cached."))):
            body = {"model": "m", "messages": messages[:count], "temperature": 0.0, "max_tokens": 2048, "tools": tools}
            digest = hashlib.sha256(f"{server.url} {json.dumps(body)}".encode()).hexdigest()
            db.execute("INSERT INTO replies VALUES (?, ?)", [digest, json.dumps(reply[2]["choices"][0])])
    [episode] = run(Finder(), agent, "0", max_steps=2)
    assert [step.action.text for step in episode.steps] == [A, "Cached."] and not server.requests


def _tags(key):
    return f"<function=find>\n<parameter=id>\n{key}\n</parameter>\n</function>"


@pytest.mark.parametrize(
    "written",
    [
        f"Let me see.\n<tool_call>\n{A}\n</tool_call>\nAnd:\n<tool_call>\n{B}\n</tool_call> Wait.",
        f"<tool_call>{A}<tool_call>{B}",
        f"[TOOL_CALLS] [{A}, {B}]",
        '[TOOL_CALLS]find[ARGS]{"id": "a"}[TOOL_CALLS]find[CALL_ID]a1b2c3d4e[ARGS]{"id": "b"}',
        f"<|python_tag|>{A}; {B}".replace("arguments", "parameters"),
        f"{A}\n{B}",
        f"[{A}, {B}]",
        "<|tool_call_start|>[find(id='a'), find(id='b')]<|tool_call_end|>Looking.",
        f"<tool_call>\n{_tags('a')}\n</tool_call>\n<tool_call>\n{_tags('b')}\n</tool_call>",
        f"<tool_call>{_tags('a')}{_tags('b')}</tool_call>",
        f"```json\n{A}\n```\n```json\n{B}\n```",
    ],
)
def test_several_calls_are_read_in_every_format(written):
    assert parallel_calls(written, [FIND]) == [A, B]


@pytest.mark.parametrize(
    "written",
    [
        f"<tool_call>{A}</tool_call><tool_call>find it</tool_call><tool_call>{B}</tool_call>",
        f'[TOOL_CALLS] [{A}, {{"name": "find", "arguments": [1]}}, {B}]',
        '[TOOL_CALLS]find[ARGS]{"id": "a"}[TOOL_CALLS]find[ARGS]{"id[TOOL_CALLS]find[ARGS]{"id": "b"}',
        "[find(id='a'), find(id=open('made', 'w')), find(id='b')]",
        f"{A}\n{CUT}\n{B}",
    ],
)
def test_a_broken_call_in_text_is_neither_made_nor_taken_for_a_message(written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, broken, last = parallel_calls(written, [FIND])
    assert (first, last) == (A, B) and is_call(broken) and read_call(broken)[1] is None
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "written",
    [
        "",
        "[1, 2]",
        f"<tool_call>{A}</tool_call> That is all.",
        f"```json\n{A}\n```",
        f'{A}\n{{"name": "Ann", "age": 3}}',
        f"You could send {A} or {B}.",
        '[{"name": "Ann", "age": 3}, {"name": "Bo"}]',
        pytest.param("<tool_call>" * 3000, id="only tags"),
        pytest.param("<tool_call>" + "[" * 100_000, id="deep"),
    ],
)
def test_one_call_or_none_is_not_several(written):
    assert parallel_calls(written, [FIND]) == []


@settings(max_examples=30)
@given(st.lists(st.text() | st.sampled_from([f"</tool_call><tool_call>{A}", "[TOOL_CALLS]"]), min_size=2, max_size=4))
def test_a_tag_within_an_argument_starts_no_call(values):
    texts = [Call.of("find", {"id": one}).text for one in values]
    assert parallel_calls("".join(f"<tool_call>{one}</tool_call>" for one in texts)) == texts
