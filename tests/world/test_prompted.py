import json

import pytest

import steerworld as sw

from helpers import KITCHEN_WIN, Kitchen, Script, queries_of, run
from serving import fails, says

pytestmark = pytest.mark.filterwarnings("ignore:A request to")
WIN = Script(*(action for action, _ in KITCHEN_WIN))
[EPISODE] = run(Kitchen(), WIN, ["kitchen"])
ONCE = sw.EndpointSettings(retries=0)


def truth(body):
    asked = body["messages"][-1]["content"].rpartition("Action: ")[2].partition("\n")[0]
    return dict(KITCHEN_WIN)[asked]


def world(server, **settings):
    return sw.load_world(server.url, prompt=sw.PromptSettings(endpoint=ONCE, **settings))


@pytest.mark.parametrize("form", ["{}", "Observation: {}\n", "<think>Hm.</think><tool_response>\n{}\n</tool_response>"])
def test_an_endpoint_that_tells_the_truth_can_be_played_to_a_win(server, form):
    server.answer = lambda body: says(form.format(truth(body)))
    [episode] = run(sw.Simulator(Kitchen(), world(server)), WIN, ["kitchen"])
    assert episode.outcome == "success" and {step.review.status for step in episode.steps} == {"accepted"}


@pytest.mark.parametrize("answer", [says("You won!"), says(KITCHEN_WIN[-1][1]), says(KITCHEN_WIN[0][1], "length")])
def test_the_same_checks_judge_it(server, answer):
    server.answer = lambda body: answer
    [episode] = run(sw.Simulator(Kitchen(), world(server)), WIN, ["kitchen"])
    assert (episode.outcome, episode.reward, len(episode.steps)) == ("rejected", 0, 1)
    assert len({request["body"].get("seed") for request in server.requests}) == 1 + sw.SimulatorSettings().resamples


@pytest.mark.parametrize("first_try", [fails(503), says("You won!")])
def test_an_outage_is_no_observation_and_no_rejection(server, first_try):
    server.answer = lambda body: fails(503) if body["temperature"] else first_try
    [episode] = run(sw.Simulator(Kitchen(), world(server)), WIN, ["kitchen"])
    assert (episode.outcome, episode.steps) == ("errored", ()) and "503" in episode.error


def test_outages_are_left_out_of_a_worlds_score(server):
    server.answer = lambda body: fails(503) if "heat" in truth(body) else says(truth(body))
    report = sw.evaluate_world(world(server), [EPISODE])
    assert (report["exact_match"], report["steps"], report["errored_steps"]) == (1, 6, 1)


def test_the_prompt_holds_the_spec_the_facts_and_similar_steps_of_other_tasks(server, episodes, tmp_path):
    sw.write_episodes(tmp_path / "logs.jsonl", [EPISODE, *episodes])
    query = queries_of(EPISODE)[2]
    world(server, examples=tmp_path / "logs.jsonl", shots=3).predict([query])
    system, *middle, last = (message["content"] for message in server.requests[0]["body"]["messages"])
    assert all(part in system for part in (query.spec.task, query.spec.rules[0], query.spec.tools[0].description))
    assert middle[1::2] == [observation for _, observation in KITCHEN_WIN[:2]]
    assert last.endswith(f"Action: {query.action}\nFacts: {query.facts}")
    assert last.count("Action: take ") == 4 and last.count("Observation: ") == 3 and KITCHEN_WIN[2][1] not in last


@pytest.mark.parametrize(
    ("view", "facts", "shown"),
    [("agent", "FACTS", []), ("privileged", "FACTS", ["FACTS"]), ("privileged", "", ["STATE"])],
)
def test_it_is_shown_what_its_view_allows(server, view, facts, shown):
    world(server, view=view).predict([sw.Query(spec=sw.Spec(state="the STATE"), action="look", facts=facts)])
    assert [part for part in ("STATE", "FACTS") if part in json.dumps(server.requests[0]["body"])] == shown


@pytest.mark.filterwarnings("ignore")
def test_an_agent_trains_in_it_and_the_key_is_in_no_file(server, tmp_path, monkeypatch):
    monkeypatch.setenv("STEERWORLD_API_KEY", "sk-Secret123")
    server.answer = lambda body: says("Nothing happens.")
    simulator = sw.Simulator(Kitchen(), world(server))
    summary = sw.train_agent(simulator, tmp_path, sw.GrpoSettings(iterations=1, tasks=1, group=2, max_steps=2))
    assert summary["simulated_steps"]["accepted"] == 4 and server.url in (tmp_path / "run.json").read_text()
    assert not any(b"Secret123" in file.read_bytes() for file in tmp_path.rglob("*.*"))
    with pytest.raises(sw.SteerworldError, match="can be refreshed"):
        sw.train_agent(simulator, tmp_path / "again", refresh=sw.RefreshSettings(rounds=1))
