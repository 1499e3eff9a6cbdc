"""Scored conversations, with the official client, which holds every result to its tool's output schema."""

import asyncio
import sys
from dataclasses import replace

import pytest
import yaml
from mcp import Client, StdioServerParameters
from mcp.shared.exceptions import MCPError

import steerworld as sw
from steerworld.core.calls import call_text

from clients import HTTP, Echo, served
from helpers import Kitchen, TextWorld, truthful
from shopping import SHOP, task_of

SPEC = """
version: 2
tables: [users.json]
records:
  users: {key: id}
  notes: {key: id, starts: empty, fields: [id, text]}
tools:
  get_user:
    kind: read
    select: {user: {table: users, key: args.id}}
    requires: [{name: known, holds: user != null, error: "Nobody goes by {args.id}"}]
    result: user
  pay:
    kind: write
    select: {user: {table: users, key: args.id}}
    effects: [{record: user, set: balance, to: old - args.amount}]
    result: {balance: user.balance}
    format: python
  rename:
    kind: write
    select: {user: {table: users, key: args.id}}
    effects: [{record: user, set: name, to: args.name}]
    result: user
    format: yaml
  note:
    kind: write
    effects: [{create: notes, key: "fresh('N[0-9]{4}')", to: {id: key, text: args.text}}]
    text: "Error count: 0\\nsaved: yes"
  list_tasks:
    kind: read
    select: {users: {table: users}}
    result: users
"""
ANN, BOB = {"id": "u1", "name": "Ann", "balance": 10}, {"id": "u2", "name": None, "balance": 5}
PAY = {"name": "pay", "arguments": {"id": "u1", "amount": 3}}
TASKS = [
    {"id": "pay", "instruction": "Pay 3. What is left?", "calls": [PAY], "answers": ["7"], "replies": ["I am u1."]},
    {"id": "rename", "instruction": "Call u2 Bob.", "condition": "users['u2'].name == 'Bob'"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bank")
    (folder / "users.json").write_text(str([ANN, BOB]).replace("'", '"').replace("None", "null"))
    (folder / "spec.yaml").write_text(SPEC)
    (folder / "tasks.yaml").write_text(yaml.safe_dump(TASKS))
    return folder


def bank(folder, **options):
    return sw.Simulator(sw.make_env(folder / "tasks.yaml"), sw.load_world(folder / "spec.yaml"), **options)


@pytest.fixture(scope="module")
def url(folder):
    with served(bank(folder)) as server:
        yield f"{server.url}/mcp"


def using(target, work, **options):
    async def connected():
        async with Client(target, **options) as client:

            async def call(tool, **arguments):
                result = await client.call_tool(tool, arguments)
                return result.content[0].text if result.is_error else result.structured_content

            return await work(client, call)

    return asyncio.run(connected())


async def converse(client, call):
    first = await call("steerworld_list_tasks", limit=1)
    assert first["tasks"] == [{"id": "pay", "request": "Pay 3. What is left?"}] and first["total"] == 2
    assert (await call("steerworld_list_tasks", offset=first["next_offset"]))["next_offset"] is None
    assert (await call("start_task"))["message"] == "Pay 3. What is left?"
    assert await call("send_message", message="Who are you?") == {"reply": "I am u1.", "done": False}
    assert await call("pay", id="u1", amount=4) == {"balance": 6}
    lost = await call("finish_task")
    assert (lost["outcome"], lost["score"]) == ("failure", 0) and lost == await call("finish_task")
    assert "balance of users u1 is 6, and should be 7; the customer was never told 7" in lost["reason"]
    assert "is over" in await call("send_message", message="It is 7.")

    assert (await call("start_task"))["task"] == "rename"
    await call("rename", id="u2", name="Bob")
    assert (await call("send_message", message="Done."))["done"]
    assert (await call("finish_task"))["score"] == 1

    await call("start_task", task="pay")
    assert await call("pay", id="u1", amount=3) == {"balance": 7}
    won = await call("finish_task", message="You have 7 left.")
    assert (won["success"], won["score"], won["differences"]) == (True, 1, [])


def test_a_client_lists_starts_talks_finishes_and_is_scored(url):
    using(url, converse)


@pytest.mark.full
def test_at_an_episodes_own_url_and_over_standard_input_and_output(folder, url):
    using(HTTP.post(url.replace("/mcp", "/episodes")).json()["mcp"], converse)
    command = ["-m", "steerworld", "serve", "tasks.yaml", "--world", "spec.yaml", "--stdio"]
    using(StdioServerParameters(command=sys.executable, args=command, cwd=folder), converse)


def test_results_of_every_form_are_structured_and_refusals_are_errors(url):
    async def work(client, call):
        await call("start_task", task="pay")
        assert await call("get_user", id="u2") == BOB
        assert await call("list_tasks") == {"result": [ANN, BOB]}
        assert await call("rename", id="u1", name="Al") == ANN | {"name": "Al"}
        assert await call("note", text="x") == {"result": "Error count: 0\nsaved: yes"}
        assert await call("get_user", id="u9") == "Nobody goes by u9"
        assert "name: 5" in (await call("rename", id="u1", name=5))["text"]  # No name in the table is a number.
        return {tool.name: tool for tool in (await client.list_tools()).tools}

    tools = using(url, work)
    assert tools["get_user"].output_schema["properties"]["balance"] == {"type": ["number", "null"]}
    assert tools["list_tasks"].output_schema["properties"]["result"]["type"] == "array"
    hints = {name: one.annotations for name, one in tools.items()}
    assert {
        name: (one.read_only_hint, one.destructive_hint, one.idempotent_hint, one.open_world_hint)
        for name, one in hints.items()
        if name in ("get_user", "pay", "rename", "note")
    } == {
        "get_user": (True, False, True, False),
        "pay": (False, True, None, False),
        "rename": (False, True, True, False),
        "note": (False, False, None, False),
    }


def test_a_mistake_leaves_the_episode_as_it_was_and_nothing_tells_the_goal_early(url):
    async def work(client, call):
        results = [await client.call_tool("start_task", {"task": "pay"}), await client.call_tool(**PAY)]
        assert "Unknown task" in await call("start_task", task="play")
        assert "call the tool" in await call("send_message", message=call_text(**PAY))
        assert "invalid arguments" in await call("start_task", seed=-1)
        assert not any(word in one.model_dump_json() for one in results for word in ("reason", "answers", "amount"))
        assert (await call("finish_task", message="7"))["success"]

    using(url, work)


@pytest.mark.full
def test_finishing_does_not_wait_for_a_customer_who_never_leaves(folder):
    async def work(client, call):
        await call("rename", id="u2", name="Bob")
        assert not (await call("send_message", message="Done."))["done"]
        assert (await call("finish_task"))["score"] == 1
        await call("start_task", task="pay")
        for _ in range(3):
            await call("get_user", id="u1")
        cut = await call("finish_task")
        assert (cut["outcome"], cut["score"]) == ("truncated", 0) and "limit" in cut["reason"]

    with served(bank(folder, customer=TextWorld(lambda _: "And another thing.")), max_steps=3) as server:
        using(f"{server.url}/mcp?task=rename", work)


class Desk(Echo):
    """A real environment of one JSON tool, which answers with its argument. Its customer leaves after two messages."""

    def task(self, task_id):
        tools = (sw.Tool(name="say", parameters={"type": "object"}),)
        goal = {"actions": [{"name": "say", "arguments": {"text": "yes"}}]}
        return replace(super().task(task_id), spec=sw.Spec(tools=tools), goal=goal)

    def step(self, sessions, actions):
        [said], [action] = sessions, actions
        said.append(text := yaml.safe_load(action)["arguments"]["text"] if action.startswith("{") else None)
        if "down" in said and text is None:
            raise sw.Outage("swordfish")
        if said.count(None) == 2:
            won = "yes" in said
            return [sw.Feedback(observation="Bye.", reward=2.5 * won, outcome="success" if won else "failure")]
        return [sw.Feedback(observation=text or "Go on.", failed=text == "no")]


def test_a_real_environment_gives_its_own_score_and_an_outage_gives_none():
    async def work(client, call):
        assert await call("say", text="no") == "no"
        for text in ("[1e999]", '["\\ud800"]'):
            assert await call("say", text=text) == {"result": text}
        assert '"text": "yes"}} was not made' in (await call("finish_task"))["reason"]
        await call("start_task")
        await call("say", text="down")
        for cause in ("environment failed", "lost to an outage"):
            with pytest.raises(MCPError, match=cause):
                await call("finish_task")
        await call("start_task")
        await call("say", text="yes")
        assert (await call("finish_task"))["score"] == 2.5

    with served(env := Desk(), max_steps=4) as server:
        using(f"{server.url}/mcp?conversations=true", work)
    assert env.open == 0


@pytest.mark.full
@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_each_task_brings_its_own_tools(mode):
    class Desks(Desk):
        def task(self, task_id):
            return replace(super().task(task_id), spec=sw.Spec(tools=(sw.Tool(name=task_id, parameters={}),)))

    async def work(client, call):
        for name in "bab":
            assert (await call("start_task", task=name))["tools"] == [name]
            assert (await client.list_tools()).tools[-1].name == name
            assert await call(name, text="[1]") == {"result": [1]}

    with served(Desks(), conversations=True) as server:
        using(HTTP.post(f"{server.url}/episodes").json()["mcp"], work, mode=mode)


@pytest.mark.parametrize("reward", ["ledger", "replay"])
def test_giving_up_a_task_of_text_commands_loses_it(reward):
    async def work(client, call):
        assert "send_message" not in [tool.name for tool in (await client.list_tools()).tools]
        return await call("finish_task")

    env = sw.Simulator(Kitchen(), TextWorld(truthful), sw.SimulatorSettings(reward=reward))
    with served(env, conversations=True) as server:
        assert using(f"{server.url}/mcp", work)["outcome"] == "failure"


def test_an_agent_in_place_of_production_cannot_reach_the_tools():
    async def work(client, call):
        assert [tool.name for tool in (await client.list_tools()).tools] == ["act"]
        with pytest.raises(MCPError, match="--conversations"):
            await call("finish_task")

    with served(Echo(), client_directives=False) as server:
        using(f"{server.url}/mcp", work)
        assert HTTP.post(f"{server.url}/episodes", json={"conversations": True}).status_code == 400
        assert not server._state.connections


@pytest.mark.full
@pytest.mark.parametrize("reward", [None, "ledger", "replay"])
def test_the_shop(reward, tmp_path):
    async def work(client, call):
        scores = []
        for actions in (task.goal["actions"], task.goal["actions"][:1]):
            assert (await call("start_task", task=task.id))["message"] == task.opening
            for action in actions:
                assert isinstance(await call(action["name"], **action["arguments"]), dict)
            if len(actions) == 1:
                cut = await client.call_tool("list_orders", meta={"directives": ["empty"]})
                assert not cut.is_error and cut.structured_content["orders"] == []
            scores.append(await call("finish_task"))
        return scores

    task, env = task_of("cancel"), SHOP
    if reward:
        SHOP.write_spec(tmp_path / "spec.yaml", False, runs=True)
        env = sw.Simulator(SHOP, sw.load_world(tmp_path / "spec.yaml"), sw.SimulatorSettings(reward=reward))
    with served(env, conversations=True) as server:
        won, lost = using(f"{server.url}/mcp", work)
    assert (won["score"], lost["score"], lost["outcome"]) == (1, 0, "failure")
    assert ("status", "pending", "cancelled") in [(d["field"], d["found"], d["wanted"]) for d in lost["differences"]]
