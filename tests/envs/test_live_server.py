import copy
import json
import socket
from contextlib import closing

import pytest

import steerworld as sw
from steerworld.core.calls import call_text, is_call, read_call
from steerworld.data.logs.messages.mcp_results import result_events
from steerworld.envs.mcp.states import comparable, restless_paths
from steerworld.envs.mcp.survey import Survey

from library_server import START, TOOLS, answer, library

LEND = {"name": "lend_book", "arguments": {"book_id": "B101", "person": "Ada"}}
NOTES = [{"name": "add_note", "arguments": {"text": text}} for text in ("first", "second")]
PIN = {"name": "set_pin", "arguments": {"pin": "1234"}}
RANDOM = sw.CollectSettings(episodes=2, actor="random")


def opened(folder, **options):
    env, usual = library(folder, **options)
    return closing(sw.make_env(env, **usual))


def played(env, task, *actions):
    [(session, _)] = env.reset([env.task(task)], [0])
    return [env.step([session], [one if isinstance(one, str) else json.dumps(one)])[0] for one in actions]


def test_a_server_gives_its_tools_and_state_and_every_episode_starts_from_its_reset(tmp_path):
    with opened(tmp_path) as env:
        summary = sw.collect(env, tmp_path / "calls.jsonl", RANDOM)
    episodes = list(sw.read_episodes(tmp_path / "calls.jsonl"))
    assert summary["server_calls"] == len((tmp_path / "calls").read_text().split()) > 40
    for episode in episodes:
        spec, data = episode.task.spec, copy.deepcopy(START)
        assert [tool.name for tool in spec.tools] == list(TOOLS) and spec.rules == ("Lend a book once.",)
        assert spec.state == {"books": START["books"], "notes": []} and episode.environment == "mcp:library"
        for step in episode.steps[:-1]:
            value, failed = answer(data, *read_call(step.action.text))
            assert (step.observation, step.failed) == (value if isinstance(value, str) else json.dumps(value), failed)


def test_no_tool_that_may_write_is_called_unless_that_is_allowed(tmp_path):
    with pytest.warns(UserWarning, match="lend_book, return_book, add_note, set_pin"):
        env = sw.make_env(library(tmp_path)[0])
    with closing(env):
        sw.collect(env, tmp_path / "calls.jsonl", RANDOM)
        assert played(env, "train/0", LEND)[0].observation == "Error: there is no tool 'lend_book'."
    assert set((tmp_path / "calls").read_text().split()) == {"list_books", "get_book", "list_notes"}
    (tmp_path / "tasks.json").write_text(json.dumps([{"instruction": "Lend it.", "calls": [LEND]}]))
    with pytest.raises(sw.SteerworldError, match="lend_book, which may write"):
        sw.make_env(library(tmp_path)[0], tasks=str(tmp_path / "tasks.json"))


def test_a_server_that_keeps_its_writes_is_refused_and_what_was_collected_is_kept(tmp_path):
    with (
        opened(tmp_path, reset="") as env,
        pytest.raises(sw.SteerworldError, match=r"give a reset command.* 1 episode"),
    ):
        sw.collect(env, tmp_path / "calls.jsonl", RANDOM)
    assert len(list(sw.read_episodes(tmp_path / "calls.jsonl"))) == 1


@pytest.mark.filterwarnings("ignore:An episode was lost")
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("die", "stopped during a call of .* the database is gone"),
        ("shape", "not valid MCP"),
        pytest.param("hang", "server gave no answer within 0.5 seconds", marks=pytest.mark.full),
        pytest.param("nonsense", "wrote something that is not MCP", marks=pytest.mark.full),
    ],
)
def test_a_broken_server_is_an_outage_and_the_collection_goes_on_once_it_is_back(fault, words, tmp_path):
    settings, out = sw.CollectSettings(episodes=6, actor="random"), tmp_path / "calls.jsonl"
    (tmp_path / "fault").write_text(f"{fault} 45")
    with opened(tmp_path, timeout=0.5, survey_calls=0) as env, pytest.raises(sw.Outage, match=f"{words}.*2 episodes"):
        sw.collect(env, out, settings)
    kept = list(sw.read_episodes(out))
    (tmp_path / "fault").unlink()
    with opened(tmp_path, survey_calls=0) as env:
        assert sw.collect(env, out, settings)["errored"] == 0
    assert len(kept) == 2 and list(sw.read_episodes(out))[:2] == kept


def test_a_server_that_never_starts_or_a_reset_that_fails_says_why(tmp_path):
    with pytest.raises(sw.Outage, match=r"stopped while it started.*no-such-server"):
        sw.make_env("mcp:no-such-server --stdio")
    with pytest.raises(sw.Outage, match=r"reset command ended with code 3.*locked"):
        opened(tmp_path, reset="echo locked >&2; exit 3")
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(sw.Outage, match="could not be reached"):
            sw.make_env(f"mcp:http://127.0.0.1:{unused.getsockname()[1]}/mcp")


def test_tasks_are_scored_by_the_servers_own_state(tmp_path):
    tasks = [
        {"id": "lend", "instruction": "Lend it.", "calls": [LEND, *NOTES]},
        {"id": "pin", "instruction": "Set it.", "calls": [PIN], "replies": ["1234"]},
        {"id": "ask", "instruction": "Who has Dune?", "setup": [LEND], "answers": "Ada"},
        {"id": "allowed", "instruction": "Lend it.", "calls": [LEND], "refuse": True},
        {"id": "impossible", "instruction": "Lend it.", "setup": [LEND], "calls": [LEND]},
    ]
    (tmp_path / "tasks.json").write_text(json.dumps(tasks))
    other, back = (
        LEND | {"arguments": {"book_id": "B102", "person": "Ada"}},
        call_text("return_book", {"book_id": "B102"}),
    )
    with opened(tmp_path, tasks=str(tmp_path / "tasks.json")) as env:

        def wins(task, *actions):
            return played(env, task, *actions)[-1].outcome == "success"

        assert wins("lend", *NOTES[::-1], other, LEND, LEND, back, "Done.")
        assert not wins("lend", *NOTES, other, "Done.") and not wins("lend", LEND, NOTES[0], "Done.")
        assert not wins("lend", LEND, *NOTES, PIN, "Done.")  # No read shows the PIN, so the call itself counts.
        assert wins("pin", "Which?", PIN, "Done.") and not wins("pin", "Which?", "Done.")
        assert "Ada" in played(env, "ask", call_text("get_book", {"book_id": "B101"}))[0].observation
        assert wins("ask", "Ada has it.") and not wins("ask", "Nobody.")
        for task, verdict in (("allowed", "accepted"), ("impossible", "refused")):
            [end] = played(env, task, "Done.")
            assert end.outcome == "errored" and f"the server {verdict} its reference's call of lend_book" in end.error


def test_a_state_command_takes_the_place_of_the_survey(tmp_path):
    with opened(tmp_path, state=f"cat {tmp_path}/data.json") as env:
        assert env.task("train/0").spec.state == START and not (tmp_path / "calls").exists()
    with opened(tmp_path, state="echo hello") as env, pytest.raises(sw.SteerworldError, match="one JSON object"):
        env.task("train/0")


@pytest.mark.parametrize(
    ("name", "kind", "start_of", "mark"),
    [
        ("page", "integer", lambda page=1: 2 * page - 2, {}),
        ("offset", "integer", lambda offset=0: offset, {}),
        ("cursor", "string", lambda cursor="c0": int(cursor[1:]), {"next_cursor": None}),
    ],
)
def test_a_survey_follows_pages_and_adds_each_records_details(name, kind, start_of, mark):
    rows = [{"room_id": f"R{n}", "seats": n} for n in range(5)]

    def ask(tool, args):
        if tool == "get_room":
            return json.dumps(rows[int(args["room_id"][1:])] | {"floor": 1}), False
        at = start_of(**args)
        return json.dumps({"rooms": rows[at : at + 2]} | dict.fromkeys(mark, f"c{at + 2}" if at < 3 else None)), False

    tools = (
        sw.Tool(name="list_rooms", parameters={"properties": {name: {"type": kind}}}),
        sw.Tool(name="get_room", parameters={"properties": {"room_id": {"type": "string"}}, "required": ["room_id"]}),
    )
    state, is_whole = Survey(tools, 20).state(ask, ())
    assert list(state) == ["rooms"] and state["rooms"]["rooms"] == [row | {"floor": 1} for row in rows] and is_whole
    assert not Survey(tools, 4).state(ask, ())[1]


@pytest.mark.parametrize("items", [[], [{"id": 1}], [{"id": 1}, {"id": 2}], ["a", "b"]])
def test_a_list_that_comes_as_a_block_for_each_item_is_one_array(items):
    blocks = [{"type": "text", "text": one if isinstance(one, str) else json.dumps(one, indent=2)} for one in items]
    event = next(result_events("", {"content": blocks, "structuredContent": {"result": items}}, None))
    assert json.loads(event.text) == items


def test_states_are_alike_up_to_order_fresh_ids_and_clocks():
    start = {"orders": {"O100": {"status": "open", "user_id": "U1"}}}

    def end(key, time, user):
        return comparable({"orders": {key: {"user_id": user, "at": time}} | start["orders"]}, start, ["U1", "U2"])

    assert end("O555", "2026-01-01T10:00:00Z", "U1") == end("O777", "2026-01-01T10:00:09Z", "U1")
    assert end("O555", "2026-01-01T10:00:00Z", "U1") != end("O555", "2026-01-01T10:00:00Z", "U2")
    assert restless_paths({"a": 1, "rows": [{"ms": 3}]}, {"a": 1, "rows": [{"ms": 4}]}) == {"rows[].ms"}


@pytest.mark.full
def test_a_server_at_a_url_is_played_with_its_token(monkeypatch):
    monkeypatch.setenv("STEERWORLD_TOKEN", token := "0123456789abcdef")
    search = call_text("search_products", {"name": "mug"})
    with sw.serve("shop", sw.ServeSettings(port=0)) as server:
        with pytest.raises(sw.Outage, match=r"401.*STEERWORLD_MCP_TOKEN"):
            sw.make_env(f"mcp:{server.url}/mcp", allow_writes=True)
        monkeypatch.setenv("STEERWORLD_MCP_TOKEN", token)
        with closing(sw.make_env(f"mcp:{server.url}/mcp", allow_writes=True, survey_calls=0)) as env:
            found, refused = played(env, "train/0", search, call_text("get_account", {}))
    assert found.observation == played(sw.make_env("shop"), "train/0", search)[0].observation and not found.failed
    assert (refused.observation, refused.failed) == ("Error: log in first", True)


@pytest.mark.full
def test_the_explorer_finds_the_rules_and_its_tasks_are_won_on_the_real_server(tmp_path):
    with opened(tmp_path) as env:
        sw.collect(env, tmp_path / "calls.jsonl", sw.CollectSettings(episodes=8))
        sw.collect(env, tmp_path / "random.jsonl", sw.CollectSettings(episodes=5, actor="random", split="valid"))
    sw.infer_spec(tmp_path / "calls.jsonl", spec := tmp_path / "spec.yaml")
    assert sw.validate(tmp_path / "random.jsonl", spec=spec)["all"]["exact"]["share"] == 1
    summary = sw.generate_tasks(spec, tasks := tmp_path / "tasks.yaml", sw.TaskSettings(tasks=40, setup=2))
    assert summary["unused_writes"] == ["set_pin"] and len(summary["kinds"]) == 5
    condition = {"instruction": "Lend Dune to Ada.", "condition": "books.B101.holder == 'Ada'"}
    (tmp_path / "own.json").write_text(json.dumps(condition))
    with opened(tmp_path, tasks=str(tasks)) as env:
        assert sw.evaluate_agent(env.expert(), env, sw.EvalSettings(split="all"))["success"] == 1
    with opened(tmp_path, tasks=str(tmp_path / "own.json"), spec=str(spec)) as env:
        assert [played(env, "1", *calls, "Done.")[-1].reward for calls in ([LEND], NOTES)] == [1, 0]


@pytest.mark.full
@pytest.mark.filterwarnings("ignore:An episode was lost")
def test_an_exploration_that_was_stopped_makes_the_same_calls_as_one_that_was_not(tmp_path):
    def calls(name):
        with opened(tmp_path, survey_calls=0) as env:
            sw.collect(env, tmp_path / name, sw.CollectSettings(episodes=6))
        steps = (step for episode in sw.read_episodes(tmp_path / name) for step in episode.steps)
        return [step.action.text for step in steps if is_call(step.action.text)]

    (tmp_path / "fault").write_text("die 65")
    with pytest.raises(sw.Outage, match="3 episodes so far"):
        calls("stopped.jsonl")
    (tmp_path / "fault").unlink()
    assert calls("stopped.jsonl") == calls("whole.jsonl")
