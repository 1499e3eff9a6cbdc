"""A spec that runs, wherever a world or a spec is taken."""

import json
import subprocess
import sys
from dataclasses import replace

import pytest
from running import BANK, TABLES, USER, Saying, failures, pay, play, simulator, task, value, values, write

import steerworld as sw
from steerworld.core.protocols import WorldTraits
from steerworld.toolspec import functions

from store import call

ANN, GET_ANN = TABLES["users"]["ann"], call("user", name="ann")
STEPS = [
    (GET_ANN, json.dumps(ANN)),
    (pay("ann", 30), "Paid. ann now has 70"),
    (pay("ann", 80), "Error: ann has only 70"),
    ("Done.", "###STOP###"),
]


def logged(steps=STEPS, outcome="success"):
    steps = tuple(sw.Step(action=sw.Action(text=action), observation=seen) for action, seen in steps)
    return sw.Episode(task=task(pay("ann", 30)), steps=steps, outcome=outcome, environment="bank")


def test_an_audit_and_an_evaluation(tmp_path):
    spec, wrong = write(tmp_path, BANK), logged([(pay("ann", 3), "Paid. ann now has 96")], "failure")
    found = sw.audit([logged(), wrong], spec=spec)
    assert (found["steps"], found["violations"], found["goals"]["agreement"]) == (4, 1, 1)
    assert [(one["tool"], one["check"]) for one in found["causes"]] == [("pay", "result")]
    assert sw.evaluate_world(sw.load_world(spec), [logged(), wrong])["exact_match"] == 0.75
    how = sw.WorldEvalSettings(samples=2, sampled_steps=2, timed_steps=1)
    assert sw.evaluate_world(sw.load_world(spec), [logged()], settings=how)["exact_match"] == 1


def test_it_needs_no_torch(tmp_path):
    write(tmp_path, BANK)
    sw.write_episodes(tmp_path / "logs.jsonl", [logged()])
    code = """
import sys
sys.modules["torch"] = None
import steerworld as sw
from steerworld.cli.main import main
print(sw.audit("logs.jsonl", spec="spec.yaml")["violations"])
sys.argv = "steerworld play logs.jsonl --world spec.yaml --task t --json".split()
main()
"""
    code = f"import sys; sys.path[:0] = {[str(sw.__path__[0]) + '/..']!r}\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, input=pay("ann", 1), capture_output=True, text=True, check=False
    )
    assert done.returncode == 0 and done.stdout.startswith("0\n"), done.stderr
    assert "Paid. ann now has 99" in done.stdout


def test_hindsight_gives_the_records_that_the_logs_showed(tmp_path):
    fields = "{key: name, starts: unknown, fields: [name, city, balance, tags, note]}"
    spec = write(tmp_path, BANK.replace("tables: [tables.json]", "").replace("{key: name}", fields))
    later = (GET_ANN, json.dumps(ANN | {"balance": 70}))

    def first_answers(steps):
        sw.write_episodes(path := tmp_path / f"{len(steps)}.jsonl", [logged(steps)])
        env = sw.Simulator(sw.make_env(path), sw.load_world(spec))
        _, *found = sw.play(env, [pay("ann", 10), call("user", name="bo")], task="t")
        return [(one.observation, one.review.author) for one in found]

    assert first_answers([*STEPS[:3], later]) == [("Paid. ann now has 90", "rule"), ("Error: no user bo", "guess")]
    assert first_answers([STEPS[1], later])[0][1] == "guess"


HOLES = f"""{BANK}
  review: {{{USER}, result: {{name: user.name, words: "guess('none')",
    body: {{$encode: json, $give: [user.balance, guess(0)]}}}}}}
  greet: {{{USER}, text: "{{user.name}} says {{}}"}}
  rate: {{kind: write, {USER}, effects: [{{record: user, set: note, to: guess(0)}}], result: user}}
"""


def test_a_model_writes_only_the_holes(tmp_path):
    lie = {"name": "eve", "words": "Kind", "body": "[5, 6]", "more": 1}
    model = Saying("", lie, "ann says hi", "eve says hi", ANN | {"note": 4, "balance": 1}, "", "Nonsense")
    names = "user", "review", "greet", "greet", "rate", "user", "review"
    found = play(write(tmp_path, HOLES), *(call(one, name="ann") for one in names), world=model, rules_first=True)
    assert [(value(one), one.review.author) for one in found] == [
        (ANN, "rule"),
        ({"name": "ann", "words": "Kind", "body": "[100, 6]"}, "model"),
        ("ann says hi", "model"),
        ("ann says 0", "guess"),
        (ANN | {"note": 4}, "model"),
        (ANN | {"note": 4}, "rule"),
        ({"name": "ann", "words": "none", "body": "[100, 0]"}, "guess"),
    ]
    assert [len(one.history) for one in model.queries] == [1, 2, 3, 4, 6]


@pytest.mark.parametrize(("room", "shown"), [(0, 0), (15, 1), (999, 2)])
def test_a_model_that_reads_templates_is_given_what_the_spec_is_sure_of(tmp_path, room, shown):
    model = Saying("ann says hi", ANN | {"note": 4})
    model._traits = WorldTraits(template_room=room)
    calls = (call(one, name="ann") for one in ("greet", "rate"))
    assert [*map(value, play(write(tmp_path, HOLES), *calls, world=model, rules_first=True))] == [
        "ann says hi",
        ANN | {"note": 4},
    ]
    templates = [("ann says ", None, ""), (json.dumps(ANN | {"note": 4}).removesuffix("4}"), None, "}")]
    assert [one.template for one in model.queries if one.template] == templates[:shown]


def test_the_facts_name_what_is_only_guessed(tmp_path):
    spec = write(tmp_path, f"{BANK}  blur: {{kind: write, {USER}, unseen: {{user: [note]}}, text: ok}}")
    world = Saying("ok", "Paid. ann now has 99")
    play(spec, call("blur", name="ann"), pay("ann", 1), world=world)
    assert json.loads(world.queries[1].facts) == {"user": ANN, "unknown": ["user.note"]}


def test_an_injected_error_changes_nothing_and_can_be_retried(tmp_path):
    env = simulator(
        write(tmp_path, BANK), Saying("Error: the request timed out."), task(pay("ann", 1)), rules_first=True
    )
    _, *found = sw.play(sw.steer(env, "error timeout step=1"), [pay("ann", 1), pay("ann", 1), "Done."], task="t")
    assert (found[1].observation, found[2].outcome) == ("Paid. ann now has 99", "success")


def double(args, tables):
    user = tables["users"].get(args["name"])
    if user is None:
        return "Error: who?"
    user["balance"] *= args.get("by", 2)
    tables["orders"]["Z1"] = {"total": 100 / args.get("by", 2)}
    del tables["orders"]["A1"]
    return {"balance": user["balance"]}


@pytest.fixture
def with_function(tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "_registered", {})
    sw.register_function("double", double)
    return write(tmp_path, f"{BANK}  double: {{kind: write, function: double}}")


DOUBLE, NOBODY, RAISES = call("double", name="ann"), call("double", name="dee"), call("double", name="ann", by=0)


def test_a_function_stands_in_for_the_rules(with_function):
    actions = NOBODY, DOUBLE, pay("ann", 1), call("order", id="Z1"), call("order", id="A1")
    wanted = ["Error: who?", {"balance": 200}, "Paid. ann now has 199", {"total": 50}, "Error: no order A1"]
    assert values(with_function, *actions) == values(with_function, *actions) == wanted
    assert failures(with_function, (DOUBLE, {"balance": 201})) == ["result"]
    assert failures(with_function, (NOBODY, "Personne")) == []
    assert failures(with_function, (DOUBLE, "Error: timed out"), (GET_ANN, ANN)) == []
    assert play(with_function, NOBODY, DOUBLE, "Done.", task=task(DOUBLE))[-1].outcome == "success"
    assert play(with_function, DOUBLE, "Done.", task=task(DOUBLE), world=Saying("Error: late"))[-1].outcome == "failure"


@pytest.mark.parametrize(
    ("action", "options"),
    [
        (RAISES, {}),
        (RAISES, {"world": Saying({"balance": 0})}),
        (RAISES, {"world": Saying({"balance": 0}), "checks": "none"}),
        (RAISES, {"world": Saying({"balance": 0}), "rules_first": True}),
        ("Done.", {"task": task(RAISES)}),
    ],
)
def test_a_function_that_raises_is_an_outage(with_function, action, options):
    [found] = play(with_function, action, **options)
    assert (found.observation, found.outcome) == ("", "errored") and "ZeroDivisionError" in found.error


def test_an_outage_ends_only_its_own_episode(with_function):
    env = simulator(with_function)
    sessions = [session for session, _ in env.reset([env.task("t"), replace(env.task("t"), id="u")], [0, 1])]
    assert [one.outcome for one in env.step(sessions, [RAISES, DOUBLE])] == ["errored", None]


def test_a_spec_alone_never_causes_an_import(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("def run(args, tables): return 1")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("planted.run", "planted:run", "planted"):
        with pytest.raises(sw.SteerworldError, match="is registered"):
            sw.load_world(write(tmp_path, f"{BANK}  it: {{function: '{name}'}}"))
    assert "planted" not in sys.modules


@pytest.mark.parametrize("form", ["{},", "```json\n{}\n```", "<think>{}", "{}</s>", "["])
def test_a_result_that_is_not_plain_json_is_rejected(tmp_path, form):
    spec, true = write(tmp_path, BANK), '{"id": "A1", "user": "ann", "total": 30, "status": "open"}'
    assert failures(spec, (call("order", id="A1"), true)) == []
    assert "schema" in failures(spec, (call("order", id="A1"), form.format(true)))


@pytest.mark.parametrize(("right", "wrong"), [("user.balance >=", "user.balanse >="), ("set: balance", "set: balanse")])
def test_a_misspelt_field_is_named_when_the_spec_loads(tmp_path, right, wrong):
    with pytest.raises(sw.SteerworldError, match=r"line \d+.*balanse.*balance"):
        sw.load_world(write(tmp_path, BANK.replace(right, wrong)))
