"""A mock endpoint proposes rules for a back end whose sums no search finds. The truth is the Python in `converse`."""

import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import steerworld as sw
from steerworld.toolspec.cel.runtime import TooSlow, time_limit
from steerworld.toolspec.execute import Executor
from steerworld.toolspec.expressions import evaluate
from steerworld.toolspec.files import read_spec
from steerworld.toolspec.infer import proposals, spec
from steerworld.toolspec.infer.proposed import parts_of
from steerworld.toolspec.toolbox import Toolbox

from serving import fails, says
from store import call

pytestmark = pytest.mark.filterwarnings("ignore:A request to")
SECRET = "sk-" + "a1B2" * 6
USERS = {f"u{n}": {"id": f"u{n}", "code": 17 * n % 89 + 3, "points": 5 * n + 1} for n in range(10, 22)}
TASK = sw.Task(id="t", domain="tools", opening="Hello.", spec=sw.Spec())
USER = "select: {who: {table: users, key: args.id}}\n"
CHECK = "(args.n * args.n * 37 + who.code * 11) % 1009"
GOOD = f"{USER}result: {{check: '{CHECK}'}}\n"
EFFECT = "{record: user, set: points, to: '(old * old * 31 + args.n * 7) % 997'}"


def converse(user, rng):
    user, (a, b, c) = dict(user), rng.sample(range(2, 500), 3)
    for n in (a, b):
        yield call("sign", id=user["id"], n=n, note=SECRET), {"check": (n * n * 37 + user["code"] * 11) % 1009}
    yield call("get_user", id=user["id"]), dict(user)
    user["points"] = (user["points"] ** 2 * 31 + c * 7) % 997
    yield call("update_points", id=user["id"], n=c), {"ok": True}
    yield call("get_user", id=user["id"]), user


@pytest.fixture(scope="module")
def logs(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("logs"), random.Random(0)
    (folder / "tables.json").write_text(json.dumps({"users": USERS}))
    steps = (
        tuple(sw.Step(action=sw.Action(text=text), observation=json.dumps(result)) for text, result in converse(u, rng))
        for u in USERS.values()
    )
    sw.write_episodes(folder / "logs.jsonl", [sw.Episode(task=TASK, steps=some, outcome="unscored") for some in steps])
    return folder


@pytest.fixture(scope="module")
def learned(logs):
    """The spec with no proposals, and its study. The search runs once for all the tests."""
    study = spec.gather(sw.read_episodes(logs / "logs.jsonl"))
    return spec._learned(study, spec.ToolSpec(version=2, tables=(str(logs / "tables.json"),)), {}), study


@pytest.fixture
def infer(logs, learned, server, tmp_path, monkeypatch):
    def run(*replies, tool="sign", rules=None, start=None, otherwise="No idea.", **settings):
        """Infer with a model that gives these replies about one tool, and no rules for the others."""
        waiting = list(replies)

        def answer(body):
            reply = waiting.pop(0) if waiting and f'Tool: "{tool}"' in body["messages"][1]["content"] else otherwise
            return says(reply) if isinstance(reply, str) else reply

        server.answer = answer
        if not rules:
            monkeypatch.setattr(spec, "gather", lambda _: learned[1])
            monkeypatch.setattr(spec, "_learned", lambda *_: start or learned[0])
        summary = sw.infer_spec(
            logs / "logs.jsonl",
            tmp_path / "spec.yaml",
            tables=logs / "tables.json",
            rules=rules,
            propose=server.url,
            settings=sw.ProposeSettings(
                **{"rounds": len(replies), "endpoint": sw.EndpointSettings(retries=0)} | settings
            ),
        )
        return [one for one in summary["proposals"] if one["tool"] == tool], read_spec(tmp_path / "spec.yaml")

    return run


def prompts(server, tool="sign"):
    sent = (one["body"]["messages"][1]["content"] for one in server.requests)
    return [text for text in sent if f'Tool: "{tool}"' in text]


def test_a_good_proposal_is_kept_and_answers_a_new_call(infer, server):
    [note], found = infer(f"Here it is:\n```yaml\n{GOOD}```\nGood luck.")
    assert (note["verdict"], note["parts"]) == ("kept", ["select.who", "result"])
    answer = Executor(Toolbox(found), TASK).answer("sign", {"id": "u10", "n": 1000, "note": ""})
    assert (json.loads(answer.text), answer.is_guess) == ({"check": 37_000_924 % 1009}, False)
    assert "result proposed by a model, and supported by 2" in found.tools["sign"].evidence
    [prompt] = prompts(server)
    assert prompt.count("true result") == 4 and '"code": 84' in prompt
    assert prompt.count('differences: [{"at": ["check"], "spec": ') == 4
    assert SECRET not in json.dumps([one["body"] for one in server.requests]) and "REDACTED-" in prompt


def test_an_effect_is_judged_by_the_later_reads(infer, server):
    [note], found = infer(f"effects: [{EFFECT}]", tool="update_points")
    assert note["verdict"] == "kept" and "a later call" in prompts(server, "update_points")[0]
    executor = Executor(Toolbox(found), TASK)
    executor.commit(executor.answer("update_points", {"id": "u10", "n": 1}))
    assert json.loads(executor.answer("get_user", {"id": "u10"}).text)["points"] == (51 * 51 * 31 + 7) % 997
    assert found.tools["update_points"].effects[-1].evidence.startswith("proposed by a model, and supported by 1")


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("result: {check: args.n + 2000}", "would reject|wrong that the spec had right"),
        (GOOD.replace("% 1009", '% 1009 + (args.id == "u21" ? 1 : 0)'), "would reject the true result of 2 calls"),
        ("result: {check: guess(args.n + 2000)}", "no more calls exact|wrong that the spec had right"),
        (f"{GOOD}effects: [{{record: who, set: code, to: 0}}]", "wrong that the spec had right"),
        (f"{GOOD}requires: [{{name: small, holds: args.n < 400, error: No}}]", "would reject|had right"),
        ("result: {check: [", "The reply, line 1 is not valid YAML"),
        ("result: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("import os\nos.getcwd()", "not a YAML map"),
        ("result: {check: \"__import__('os').getcwd()\"}", "Unknown function"),
        ("result: {check: checksum(args.n)}", "Unknown function 'checksum'"),
        ("result: {check: nobody.code}", "Unknown name 'nobody'"),
        ("select: {who: {table: /some/file.json, key: args.id}}", "Unknown table"),
        ("effects: [3]", "effects"),
        ("", "not a YAML map"),
        pytest.param("#" * 20_001, "past the limit", id="long"),
        *(
            (f"{GOOD}{key}: {value}", f"may not have the key '{key}'")
            for key, value in {
                "function": "sign",
                "tables": "[other.json]",
                "exceptions": "[result]",
                "opaque": "null",
                "unseen": "{}",
                "assumes": "[]",
            }.items()
        ),
    ],
)
def test_a_bad_proposal_is_refused_and_changes_nothing(infer, learned, reply, reason):
    [note], found = infer(reply)
    assert note["verdict"] == "refused" and any(one in note["reason"] for one in reason.split("|")), note
    assert found.tools == learned[0].tools


def test_a_proposal_that_memorises_the_examples_is_refused(infer, server, learned, tmp_path):
    infer("No idea.")
    lines = [line.partition(": ") for line in prompts(server)[0].splitlines()]
    shown = [[json.loads(text) for key, _, text in lines if key == wanted] for wanted in ("args", "true result")]
    table = "".join(
        f"args.n == {args['n']} ? {json.loads(true)['check']} : " for args, true in zip(*shown, strict=True)
    )
    usual = json.loads(Executor(Toolbox(learned[0]), TASK).answer("sign", shown[0][0]).text)["check"]
    (tmp_path / "spec.yaml").unlink()
    [note], found = infer(f"result: {{check: '{table}guess({usual})'}}")
    assert "It fits the examples, but corrects 0 of" in note["reason"] and found.tools == learned[0].tools


def test_a_fresh_id_may_not_stand_for_a_value(infer, learned):
    tools = learned[0].tools
    wrong = replace(tools["get_user"], result={"...": "user", "id": "guess('nobody')"})
    start = replace(learned[0], tools=tools | {"get_user": wrong})
    replies = ("result: {'...': user, id: \"fresh('u[0-9]{2}')\"}", "result: user")
    notes, _ = infer(*replies, tool="get_user", start=start)
    assert "matches anything" in notes[0]["reason"] and notes[1]["verdict"] == "kept"


def test_a_part_that_no_call_needs_is_left_out(infer):
    notes, found = infer(f"{GOOD}requires: [{{name: huge, holds: args.n < 900, error: No}}]")
    assert [(one["verdict"], one["parts"]) for one in notes] == [
        ("kept", ["select.who", "result"]),
        ("refused", ["requires.huge"]),
    ]
    assert found.tools["sign"].requires == ()


def test_a_slow_proposal_is_stopped(infer, monkeypatch):
    monkeypatch.setattr(proposals, "SPARE_SECONDS", 0.1)
    [note], _ = infer("result: {$each: range(100000), $give: 'size(range(50000).map(x, x + item))'}")
    assert "takes too long" in note["reason"]


def test_a_time_limit_outlives_an_error_that_is_swallowed_and_ends_with_its_block():
    with time_limit(-1):
        for _ in range(2):
            with pytest.raises(TooSlow, match="replay takes too long"):
                evaluate("n + 1", {"n": 1})
    assert evaluate("n + 1", {"n": 1}) == 2


def test_the_failure_is_fed_back(infer, server):
    notes, _ = infer("result: {check: checksum(args.n)}", GOOD, "Never asked for.")
    first, second = prompts(server)
    assert [one["verdict"] for one in notes] == ["refused", "kept"]
    assert "checksum" not in first and "It was refused. tools.sign.result: Unknown function 'checksum'" in second


def test_the_requests_are_capped(infer, server):
    notes, _ = infer("No.", "No.", GOOD, requests=1)
    assert len(server.requests) == 1 and [one["verdict"] for one in notes] == ["not asked"]


def test_the_users_own_rule_is_not_replaced(infer, tmp_path):
    (tmp_path / "rules.yaml").write_text("tools: {sign: {result: {check: guess(1)}}}")
    [note], found = infer(GOOD, rules=tmp_path / "rules.yaml")
    assert note["verdict"] == "refused" and found.tools["sign"].result == {"check": "guess(1)"}


def test_an_endpoint_that_is_down_is_an_error_and_the_spec_is_written(infer, server, learned, tmp_path):
    server.stop()
    with pytest.raises(sw.SteerworldError, match=r"no connection.*learned so far is in .*spec\.yaml"):
        infer(GOOD)
    assert read_spec(tmp_path / "spec.yaml").tools == learned[0].tools


def test_what_was_kept_before_an_outage_is_written(infer, tmp_path):
    with pytest.raises(sw.SteerworldError, match=r"No answer came from .*HTTP 503"):
        infer(f"effects: [{EFFECT}]", tool="update_points", otherwise=fails(503))
    assert "proposed by a model" in read_spec(tmp_path / "spec.yaml").tools["update_points"].effects[-1].evidence


def test_nothing_is_sent_without_the_option(logs, tmp_path, monkeypatch):
    monkeypatch.setattr("socket.socket.connect", lambda *_: pytest.fail("A connection was opened."))
    assert "proposals" not in sw.infer_spec(logs / "logs.jsonl", tmp_path / "spec.yaml", tables=logs / "tables.json")
    with pytest.raises(sw.SteerworldError, match="add --propose"):
        sw.infer_spec(logs / "logs.jsonl", tmp_path / "other.yaml", settings=sw.ProposeSettings())
    with pytest.raises(sw.SteerworldError, match="Only an endpoint"):
        sw.infer_spec(logs / "logs.jsonl", tmp_path / "other.yaml", propose="runs/agent")


def test_the_command_takes_an_endpoints_settings_and_imports_no_torch(logs, server, tmp_path):
    server.answer = lambda body: says(GOOD)
    code = "import sys; sys.modules['torch'] = None; from steerworld.cli.main import main; main()"
    words = f"spec infer {logs}/logs.jsonl --tables {logs}/tables.json --out {tmp_path}/spec.yaml"
    words += f" --propose {server.url}#big --set propose.rounds=1 --set propose.endpoint.key_variable=OWN_KEY"
    done = subprocess.run(
        [sys.executable, "-c", code, *words.split()],
        env=os.environ | {"OWN_KEY": "k3y", "COLUMNS": "200"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert "Proposals" in done.stdout and "kept" in done.stdout and "refused" in done.stdout
    assert {(one["body"]["model"], one["headers"]["Authorization"]) for one in server.requests} == {
        ("big", "Bearer k3y")
    }


_KEYS = st.sampled_from(["select", "values", "requires", "effects", "result", "text", "name", "holds", "record", "key"])
_DATA = st.recursive(
    st.none() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@given(st.text(max_size=40) | st.dictionaries(_KEYS, _DATA, max_size=2).map(json.dumps))
def test_any_reply_gives_allowed_parts_or_a_plain_error(reply):
    try:
        parts = parts_of(reply)
    except sw.SteerworldError:
        return
    assert {one.key for one in parts} <= {"select", "values", "requires", "effects", "result", "text"}
