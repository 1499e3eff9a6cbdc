"""Testing an endpoint in a spec world: trials, faults, losses, comparisons and the exit code."""

import json
import os
import subprocess
import sys
from collections import Counter
from itertools import combinations
from pathlib import Path

import pytest
import running

import steerworld as sw
from steerworld.agent.load import settings_for_baseline
from steerworld.cli.main import main
from steerworld.core.seeds import derive_seed
from steerworld.evaluation.intervals import paired_interval
from steerworld.evaluation.regression import Record, failures
from steerworld.evaluation.reliability import pass_hat

from helpers import Doors, Script, TextWorld
from serving import fails, says

pytestmark = pytest.mark.filterwarnings("ignore:A request to")
TASKS = """
- {id: ann, instruction: pay ann, calls: [{name: pay, arguments: {name: ann, amount: 10}}]}
- {id: bo, instruction: pay bo, calls: [{name: pay, arguments: {name: bo, amount: 10}}]}
- {id: cy, instruction: pay cy, calls: [{name: pay, arguments: {name: cy, amount: 10}}]}
- id: both
  instruction: pay ann bo
  calls: [{name: pay, arguments: {name: ann, amount: 10}}, {name: pay, arguments: {name: bo, amount: 10}}]
"""
_OUTCOMES = {"w": "success", "l": "failure", "e": "errored"}


def teller(body):
    """Pays everyone who is named, in one reply. The model's name says how it differs from a good one."""
    model, messages = body["model"], body["messages"]
    names, results = messages[1]["content"].split()[1:], [one for one in messages if one["role"] == "tool"]
    if model == "down" and names == ["cy"]:
        return fails(500)
    if results:
        made = {call["id"]: call["function"] for one in messages for call in one.get("tool_calls", ())}
        paid = [
            json.loads(made[one["tool_call_id"]]["arguments"])["name"] for one in results if "Paid" in one["content"]
        ]
        names = [] if model == "timid" else [name for name in names if name not in paid]
    arguments = [{"name": name, "amount": 15 if (model, name) == ("sloppy", "cy") else 10} for name in names]
    calls = [{"id": "x", "function": {"name": "pay", "arguments": json.dumps(one)}} for one in arguments]
    return says(None, tool_calls=calls) if calls else says("Done.")


@pytest.fixture
def bank(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    running.write(tmp_path, running.BANK)
    Path("tasks.yaml").write_text(TASKS)
    server.answer = teller
    return sw.Simulator(sw.make_env("tasks.yaml"), sw.load_world("spec.yaml"))


@pytest.fixture
def command(bank, server, monkeypatch, capsys):
    """Runs `agent eval` on a model of the server, and returns its exit code and what it printed."""

    def run(model, flags=""):
        line = f"agent eval URL#{model} tasks.yaml --world spec.yaml --set agent.endpoint.retries=0 {flags}"
        monkeypatch.setattr(sys, "argv", ["steerworld", *line.replace("URL", server.url).split()])
        monkeypatch.setenv("COLUMNS", "200")
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def outcomes(text):
    return {str(number): tuple(map(_OUTCOMES.get, some)) for number, some in enumerate(text.split())}


def test_pass_hat_k_is_the_share_of_sets_of_k_trials_that_all_won():
    played = outcomes("wwww wlww lwlw llll")
    for k in range(1, 5):
        sets = [set(chosen) == {"success"} for some in played.values() for chosen in combinations(some, k)]
        assert pass_hat(played, k)["success"] == pytest.approx(sum(sets) / len(sets))
    assert pass_hat(played, 2)["success"] == pytest.approx((1 + 3 / 6 + 1 / 6 + 0) / 4)


def test_an_outage_is_no_trial():
    found = [pass_hat(outcomes("wwe wll eee"), k) for k in (1, 2, 3)]
    assert [(one["tasks"], one["success"]) for one in found] == [(2, pytest.approx(2 / 3)), (2, 0.5), (1, 0)]


def test_more_trials_of_the_same_outcome_narrow_no_interval_and_keep_the_first_seeds():
    class Seeded(Doors):
        def reset(self, tasks, seeds):
            used.extend(seeds)
            return super().reset(tasks, seeds)

    used = []
    many = sw.evaluate_agent(Script("red"), Seeded(3), sw.EvalSettings(trials=5), baseline=Script("blue"))
    assert used[:3] == [derive_seed("evaluation", 0, task) for task in "012"]
    assert len(set(used)) == 15 and used[:15] == used[15:]
    once = sw.evaluate_agent(Script("red"), Doors(3), baseline=Script("blue"))
    assert (many["episodes"], many["interval"]) == (15, once["interval"])
    assert many["comparison"]["change_interval"] == once["comparison"]["change_interval"]


def test_the_paired_interval_of_shares():
    # The mean is 4/10, and the variance (8/4 + 1 - 16/10) / 100.
    assert paired_interval([0.5] * 8) == pytest.approx([0.4 - 0.2319, 0.4 + 0.2319], abs=1e-4)


def test_greedy_trials_are_separate_requests_and_each_is_cached(bank, server):
    asked = Counter()

    def moody(body):
        asked[key := json.dumps(body)] += 1
        return teller(body | {"model": "sloppy" if asked[key] == 2 else "good"})

    def evaluate(trials):
        agent = sw.load_agent(f"{server.url}#m", sw.AgentSettings(endpoint=sw.EndpointSettings(cache="replies.db")))
        return sw.evaluate_agent(agent, bank, sw.EvalSettings(trials=trials))

    server.answer = moody
    assert evaluate(1)["success"] == 1 and len(server.requests) == 8
    found = evaluate(3)
    assert [one["success"] for one in found["pass_hat_k"].values()] == pytest.approx([11 / 12, 10 / 12, 3 / 4])
    assert [(one["task"], one["trial"]) for one in found["losses"]] == [("cy", 2)]
    assert evaluate(3) == found and len(server.requests) == 24


def test_a_loss_has_its_differences_and_its_line_in_the_episode_file(command):
    code, out, _ = command("sloppy", "--json --out played.jsonl")
    [loss], episodes = json.loads(out)["losses"], list(sw.read_episodes("played.jsonl"))
    assert (code, loss["task"], loss["trial"], loss["outcome"]) == (0, "cy", 1, "failure")
    [one] = loss["differences"]
    assert (one["record"], one["field"], one["found"], one["wanted"]) == ("users cy", "balance", 35, 40)
    assert len(episodes) == 4 and episodes[loss["episode"] - 1].task.id == "cy"
    _, out, _ = command("sloppy", "--trials 2")
    assert "pass^2" in out and out.count("users cy, balance") == out.count("found 35, wanted 40") == 1


def test_a_loss_says_when_it_was_the_step_limit_or_the_world(bank, server):
    agent = sw.load_agent(f"{server.url}#good")
    *_, loss = sw.evaluate_agent(agent, bank, sw.EvalSettings(max_steps=1))["losses"]
    assert "step limit" in loss["reason"] and [one["record"] for one in loss["differences"]] == ["users bo"]
    how = sw.SimulatorSettings(repairs=0, resamples=0)
    wrong = sw.Simulator(sw.make_env("tasks.yaml"), TextWorld(lambda _: ""), how, spec="spec.yaml")
    loss, *_ = sw.evaluate_agent(agent, wrong)["losses"]
    assert loss["outcome"] == "rejected" and "rejected step 1 (" in loss["reason"]


def test_two_agents_are_compared_and_a_regression_exits_with_1_after_the_output(command):
    code, out, errors = command("sloppy", "--baseline URL#good --json --set agent.endpoint.model=sloppy")
    found = json.loads(out)["comparison"]
    assert (code, found["baseline_success"], found["success"], found["change"]) == (1, 1, 0.75, -0.25)
    assert (found["worse"], found["better"]) == ([{"task": "cy", "baseline_wins": 1, "wins": 0, "trials": 1}], [])
    assert "Failed: Success fell from 100.0% to 75.0%." in errors
    assert command("sloppy", "--baseline URL#good --tolerance 0.25")[0] == 0
    code, out, _ = command("good", "--baseline URL#sloppy")
    assert code == 0 and "+25.0" in out and "better" in out


def test_a_saved_result_is_a_baseline_only_for_the_same_tasks_and_seeds(command, server):
    Path("saved.json").write_text(command("good", "--json")[1])
    assert [command(model, "--baseline saved.json")[0] for model in ("good", "sloppy")] == [0, 1]
    saved = json.loads(Path("saved.json").read_text())
    Path("old.json").write_text('{"success": 1}')
    Path("cut.json").write_text(json.dumps({"record": saved["record"] | {"outcomes": {}}}))
    server.requests.clear()
    for flags, cause in {
        "saved.json --seed 1": "--seed 0 and this run has 1",
        "saved.json --trials 2": "--trials 1 and this run has 2",
        "saved.json --tasks 3": "is not in this run",
        "saved.json --out saved.json --overwrite": "one of the inputs",
        "old.json": "no record",
        "cut.json": "damaged",
        "none.json": "Cannot read",
    }.items():
        code, _, errors = command("good", f"--baseline {flags}")
        assert code == 2 and cause in errors
    Path("tasks.yaml").write_text(TASKS.replace("cy, amount: 10", "cy, amount: 15"))
    assert "task 'cy' has changed" in command("good", "--baseline saved.json")[2] and not server.requests


def test_an_outage_is_left_out_of_the_score_but_never_passes_a_job(command):
    code, out, errors = command("down", "--min-success 0.8 --json")
    found = json.loads(out)
    assert (code, found["success"], found["errored"], found["losses"], found["passed"]) == (1, 1, 1, [], False)
    assert "outages" in errors and "HTTP 500" in found["first_outage"]
    assert command("down", "--min-success 0.75")[0] == 0
    assert command("sloppy", "--baseline URL#down")[0] == 1


@pytest.mark.parametrize(
    ("before", "after", "tolerance", "passes"),
    [
        ("w w l", "w l w", 0, True),
        ("w w l", "w e l", 0, False),
        ("w w l", "w w e", 0, True),
        ("w e l", "w l l", 0, False),
        ("w e l", "w w l", 0, True),
        ("wwwww wwwww", "wwwww wwlll", 0.3, True),
        ("wwwww wwwww", "wwwww wwlll", 0.29, False),
    ],
)
def test_a_comparison_passes_only_however_its_outages_would_have_ended(before, after, tolerance, passes):
    old, new = (
        Record(seed=0, trials=1, max_steps=1, tasks={}, directives={}, outcomes=outcomes(one))
        for one in (before, after)
    )
    assert (not list(failures(new, old, min_success=None, tolerance=tolerance))) == passes


def test_a_baseline_on_another_server_is_not_given_the_agents_own_key():
    own = sw.AgentSettings(max_tokens=9, endpoint=sw.EndpointSettings(key_variable="OWN_KEY"))
    same, other = (settings_for_baseline(own, "http://127.0.0.1:1/v1#a", f"http://127.0.0.1:{n}/v1#b") for n in (1, 2))
    assert (same, other) == (own, sw.AgentSettings(max_tokens=9))


def test_faults_tell_an_agent_that_retries_from_one_that_does_not(command):
    code, out, errors = command("timid", "--faults --baseline URL#good --json")
    found = json.loads(out)
    rows, changes = found["by_directive"], found["comparison"]["by_directive"]
    assert (code, found["success"], found["comparison"]["change"]) == (1, 1, 0)
    for name in ("timeout", "rate_limit", "permission"):
        assert (rows[name]["episodes"], rows[name]["success"], changes[name]["baseline_success"]) == (4, 0, 1)
    assert rows["empty"]["episodes"] == 0 and "Success under timeout fell from 100.0% to 0.0%" in errors
    loss = next(one for one in found["losses"] if (one["task"], one["directive"]) == ("both", "timeout"))
    assert [(one["record"], one["found"], one["wanted"]) for one in loss["differences"]] == [("users ann", 100, 90)]


@pytest.mark.full
def test_faults_are_injected_into_a_real_environment_too():
    shop = sw.make_env("shop")
    rows = sw.evaluate_agent(shop.expert(), shop, sw.EvalSettings(tasks=3, faults=True))["by_directive"]
    assert (rows["timeout"]["episodes"], rows["timeout"]["success"]) == (3, 1)


@pytest.mark.full
def test_it_needs_no_torch(bank, server):
    code = "import sys; from steerworld.cli.main import main\ntry: main()\nfinally: assert 'torch' not in sys.modules"
    line = f"agent eval {server.url}#good tasks.yaml --world spec.yaml --trials 2 --faults --out played.jsonl"
    done = subprocess.run(
        [sys.executable, "-c", code, *line.split(), "--baseline", f"{server.url}#sloppy"],
        env=os.environ | {"PYTHONPATH": str(Path(sw.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0 and "pass^2" in done.stdout, done.stderr
