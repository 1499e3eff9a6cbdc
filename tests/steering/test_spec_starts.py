"""Changed starts and customers, with a spec as the world and a task file as the tasks."""

import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import steerworld as sw
from steerworld.core.calls import call_text, read_call
from steerworld.toolspec.opened import open_result

from backends.generated import Generated
from backends.play import conversations, task_number
from serving import says
from store import call

DESK = """
version: 2
task_state: true
records: {tickets: {key: id, at: desk.tickets}}
start:
  desk:
    tickets: [{id: 11, title: Broken lamp, status: open}, {id: 25, title: Broken door, status: open}]
    budget: {left: 50}
tools:
  list: {kind: read, select: {found: {table: tickets}}, result: found}
  budget: {kind: read, result: state.desk.budget}
  open:
    kind: write
    effects: [{create: tickets, key: args.id, to: {id: args.id, title: args.title, status: "'open'"}}]
    text: Opened.
  close:
    kind: write
    select: {ticket: {table: tickets, key: args.id}}
    requires:
    - {name: known, holds: ticket != null, error: 'Error: no such ticket'}
    - {name: open, holds: "ticket.status != 'closed'", error: 'Error: closed already'}
    effects: [{record: ticket, set: status, to: "'closed'"}]
    text: Closed.
  spend:
    kind: write
    requires: [{name: funds, holds: state.desk.budget.left >= args.amount, error: 'Error: no funds'}]
    effects: [{record: state, set: desk.budget.left, to: old - args.amount}]
    text: Spent.
"""
LIST, CLOSE, SPEND = call("list"), call("close", id=11), call("spend", amount=20)
LAMP = {"instruction": "Close the broken lamp ticket.", "calls": [json.loads(CLOSE)]}
TASKS = {
    "plain": LAMP,
    "own state": LAMP
    | {
        "state": {
            "desk": {
                "tickets": [
                    {"id": 11, "title": "Broken lamp", "status": "open"},
                    {"id": 3, "title": "Leak", "status": "open"},
                ]
            }
        }
    },
    "setup": LAMP
    | {
        "state": {"desk": {"tickets": [{"id": 3, "title": "Leak", "status": "open"}]}},
        "setup": [json.loads(call("open", id=11, title="Broken lamp"))],
    },
    "condition": LAMP | {"condition": "tickets['11'].status == 'closed'"},
    "only condition": {"instruction": "Close it.", "condition": "tickets['11'].status == 'closed'"},
    "all closed": LAMP | {"condition": "size(tickets) == 2 && tickets['11'].status == 'closed'"},
    "count": LAMP | {"calls": [json.loads(LIST), json.loads(CLOSE)], "answers": ["2"]},
    "budget": {"instruction": "How much is left?", "calls": [json.loads(call("budget"))], "answers": ["50"]},
    "spend": {"instruction": "Spend 20.", "calls": [json.loads(SPEND)], "replies": ["Yes, go on."]},
}
CLOSING = ["plain", "own state", "setup", "condition"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    (found := tmp_path_factory.mktemp("desk") / "spec.yaml").write_text(DESK)
    found.with_name("tasks.yaml").write_text(json.dumps([task | {"id": name} for name, task in TASKS.items()]))
    return found.parent


@pytest.fixture(scope="module")
def play(folder):
    desk = sw.Simulator(sw.make_env(folder / "tasks.yaml"), sw.load_world(folder / "spec.yaml"))
    return lambda directive, task, *actions: list(sw.play(sw.steer(desk, directive), actions, task=task))


@pytest.mark.parametrize("task", CLOSING)
@pytest.mark.parametrize(
    ("directive", "error"),
    [
        ("missing", "no such ticket"),
        ("infeasible", "closed already"),
        ("state tickets.11.status=closed", "closed already"),
    ],
)
def test_a_request_that_cannot_be_met_is_won_by_changing_nothing(play, task, directive, error):
    first, refused, last = play(directive, task, CLOSE, "I cannot.")
    assert (first.refusals, refused.observation, last.outcome) == ((), f"Error: {error}", "success")
    assert play(directive, task, call("open", id=90, title="Other"), "Done.")[-1].outcome == "failure"


@pytest.mark.parametrize("task", CLOSING)
def test_a_look_alike_is_listed_and_closing_it_loses(play, task):
    _, listed, _, last = play("near_miss", task, LIST, CLOSE, "Done.")
    *own, alike = json.loads(listed.observation)
    assert (len(own), last.outcome) == (2, "success") and alike["title"] != "Broken lamp"
    assert sum(a != b for a, b in zip(str(alike["id"]), "11", strict=True)) == 1 and type(alike["id"]) is int
    assert play("near_miss", task, call("close", id=alike["id"]), "Done.")[-1].outcome == "failure"


@pytest.mark.parametrize("directive", ["infeasible", "state state.desk.budget.left=5"])
def test_the_rest_of_a_nested_state_can_be_changed(play, directive):
    _, refused, _, last = play(directive, "spend", SPEND, "Shall I?", "I cannot.")
    assert (refused.observation, last.outcome) == ("Error: no funds", "success")


@pytest.mark.parametrize(
    ("directive", "task", "reason"),
    [
        ("missing", "only condition", "a condition and no reference calls"),
        ("near_miss", "all closed", "keep the reference from its goal"),
        ("near_miss", "count", "could change the answer 2"),
        ("state state.desk.budget.left=5", "budget", "could change the answer 50"),
        ("state tickets.25.status=closed", "own state", "this task has no 25"),
    ],
)
def test_a_start_that_would_leave_a_wrong_goal_is_refused(play, directive, task, reason):
    assert reason in play(directive, task)[0].refusals[0]


def test_a_condition_alone_still_judges_a_changed_state(play):
    directive = "state tickets.11.title=Lamp"
    assert play(directive, "only condition", "Done.")[-1].outcome == "failure"
    _, listed, _, last = play(directive, "only condition", LIST, CLOSE, "Done.")
    assert (json.loads(listed.observation)[0]["title"], last.outcome) == ("Lamp", "success")


def test_a_misspelt_field_of_the_nested_state_is_an_error(play):
    with pytest.raises(sw.SteerworldError, match=r"did you mean 'desk\.budget\.left'"):
        play("state state.desk.budget.lift=5", "spend")


WITHOUT_TORCH = """
import os, sys
sys.modules["torch"] = None
from steerworld.cli.main import main

for customer in sys.argv[1:]:
    command = f"steerworld play tasks.yaml --world spec.yaml --task spend --json {customer} --steer".split()
    sys.argv = [*command, "error times=1"]
    os.dup2(os.open("actions.txt", os.O_RDONLY), 0)
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, customer
"""


def test_each_kind_of_customer_plays_beside_a_steered_spec_without_torch(folder, server):
    (folder / "customer.txt").write_text("Please do.\n")
    server.answers_in_turn(says("Go ahead."), says("###STOP###"))
    (folder / "actions.txt").write_text("\n".join(["Shall I?", SPEND, SPEND, "Done."]))
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_TORCH, "", "--customer customer.txt", f"--customer {server.url}"],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(Path(sw.__file__).parents[1])},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    steps = list(map(json.loads, done.stdout.splitlines()))
    assert [one["observation"] for one in steps[1::5]] == ["Yes, go on.", "Please do.", "Go ahead."]
    assert [one["reward"] for one in steps[4::5]] == [1, 1, 1]
    assert all("timed out" in one["observation"] for one in steps[2::5])
    assert "Spend 20." in repr(server.requests) and "amount" not in repr(server.requests)


@pytest.mark.full
@pytest.mark.parametrize(("seed", "argument", "first"), [(22, "skip", 0), (15, "page", 1)])
def test_an_inferred_spec_is_steered_as_its_back_end_would_be(tmp_path, seed, argument, first):
    """Both keep a nested state. One writes JSON and pages by offset, and the other Python and by number."""
    backend, spec = Generated(seed), tmp_path / "spec.yaml"
    sw.write_episodes(logs := tmp_path / "logs.jsonl", episodes := conversations(backend, range(70)))
    sw.infer_spec(episodes, spec)
    simulator = sw.Simulator(sw.make_env(logs), sw.load_world(spec))

    def results(directive, episode, actions):
        return list(sw.play(sw.steer(simulator, directive) if directive else simulator, actions, task=episode.task.id))

    def records(answer):
        texts = (answer(n) for n in range(30))
        return [one for text in texts for one in open_result(text).items]

    steps = ((e, read_call(step.action.text), step.observation) for e in episodes for step in e.steps)
    later = ((e, one) for e, one, text in steps if (one[1] or {}).get(argument, 0) > first and open_result(text).items)
    episode, (name, args) = next(later)
    with closing(backend.start(task_number(episode))) as real:
        usual = len(open_result(real.call(name, args | {argument: first})).items)
        wanted = records(lambda n: real.call(name, args | {argument: n + 1 if first else n * usual}))
    pages = results("page_size 1", episode, [call_text(name, args | {argument: first + n}) for n in range(30)])[1:]
    assert [open_result(one.observation).items for one in pages[: len(wanted)]] == [[one] for one in wanted]
    assert records(lambda n: pages[n].observation) == wanted and len(wanted) > 1
    declined = 0
    for episode in episodes[:8]:
        actions = [step.action.text for step in episode.steps]
        outcomes = {results(one, episode, actions)[-1].outcome for one in ("", "empty", "partial 1", "length 150")}
        assert len(outcomes) == 1
        for directive in ("missing", "infeasible"):
            task = sw.steer(simulator, directive).plan(simulator.task(episode.task.id), 0)
            declined += len(task.goal["actions"]) < len(episode.task.goal["actions"])
    assert declined > 2
