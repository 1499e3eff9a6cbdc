import json
import subprocess
import sys
from dataclasses import replace

import pytest

import steerworld as sw
from steerworld.cli.main import main
from steerworld.cli.output import printable

TINY = "steps = 5\nbatch_tokens = 300\n[compact]\nlayers = 1\nwidth = 16\nheads = 2\n"


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    def call(line):
        monkeypatch.setattr(sys, "argv", ["steerworld", *line.split()])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    return call


def process(*arguments, typed=b""):
    return subprocess.run([sys.executable, *arguments], input=typed, capture_output=True, check=True, timeout=60)


@pytest.mark.filterwarnings("ignore:No group had", "ignore:Rejection is")
def test_each_stage_feeds_the_next(cli, tmp_path):
    def answer(line):
        code, out, err = cli(line + " --json")
        assert code == 0, err
        return json.loads(out)

    (tmp_path / "tiny.toml").write_text(TINY.replace("\n", "\r\n"), encoding="utf-8-sig")
    assert answer("collect household --episodes 6 --out a.jsonl")["episodes"] == 6
    assert answer("agent clone a.jsonl --out clone --config tiny.toml --steps 2")["steps"] == 2
    assert answer("collect household --agent clone --episodes 2 --max-steps 3 --out b.jsonl.gz")["real_steps"] == 6
    assert answer("world train a.jsonl b.jsonl.gz --out world --config tiny.toml --set history=0")["episodes"] == 8
    assert answer("world eval world --data b.jsonl.gz --set decoding.threshold=0.5")["steps"] == 6
    trained = answer(
        "agent train a.jsonl --world world --init clone --out agent --iterations 1 --max-steps 2 --set tasks=1"
    )
    assert (trained["episodes"], trained["real_steps"]) == (8, 0)
    assert answer("agent eval agent household --split test --tasks 3 --max-steps 2")["episodes"] == 3
    assert "95% interval" in cli("agent eval agent household --tasks 2 --max-steps 2 --world world")[1]

    assert answer("collect household --world world --episodes 2 --max-steps 2 --out c.jsonl")["real_steps"] == 0
    refreshing = "--refresh-rounds 1 --refresh-episodes 2 --set refresh.steps=1 --iterations 2 --max-steps 2"
    other = [replace(e, environment="other") for e in sw.read_episodes(tmp_path / "b.jsonl.gz")]
    sw.write_episodes(tmp_path / "d.jsonl", other)
    for line, shown in [
        ("replay c.jsonl household", "replayed success"),
        ("world eval world --data b.jsonl.gz --mistakes 1", "Mistake 1"),
        (f"agent train household --world world --init clone --out again {refreshing}", "Refresh rounds"),
        ("agent eval agent household --tasks 2 --max-steps 2", "renumbered"),
        (
            "world train a.jsonl d.jsonl --weights 2,1 --hold-out other --out w2 --config tiny.toml",
            "Held out",
        ),
    ]:
        assert shown in cli(line)[1]
    assert "holds the world" in cli("agent train household --world world --init clone --out world --overwrite")[2]
    (tmp_path / "empty.jsonl").touch()
    assert "in empty.jsonl" in cli("world train a.jsonl empty.jsonl --out w3")[2]
    assert answer("env tasks household --split test")["tasks"][:2] == ["test/0", "test/1"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("collect houshold --out a", "did you mean 'household'"),
        ("collect household --out a --split vald", "did you mean 'valid'"),
        ("collect household --out a --actor policy", "add --agent"),
        ("collect household --out a --episodes 0", "at least 1"),
        ("collect household --out a --set episode=3", "did you mean 'episodes'"),
        ("collect household --out a --set simulator.checks=none", "add --world"),
        ("collect household --out a --config missing.toml", "Cannot read missing.toml"),
        ("collect household --out .", "is a folder"),
        ("world train missing.jsonl --out w", "Cannot read missing.jsonl"),
        ("world train a b --weights 1 --out w", "2 files and 1 weights"),
        ("world train a --weights nan --out w", "above 0"),
        ("agent train household --refresh-rounds 1 --init x --out r", "add --world"),
        ("collect household --out a --noise 0.9", "needs --actor"),
        ("collect household --out a --temperature 0", "add --agent"),
        ("agent eval nowhere household", "no trained agent in nowhere"),
        ("agent train household --algorithm grop --out r", "did you mean 'grpo'"),
        ("play household --task train/x", "no task 'train/x'"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_nothing_behind(cli, tmp_path, line, message):
    code, out, err = cli(line)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_a_pasted_no_break_space_is_a_space():
    typed = "go to\xa0sofa 1\n".encode()
    assert b"You arrive" in process("-m", "steerworld", "play", "household", "--task", "valid/0", typed=typed).stdout


def test_play_answers_each_piped_line():
    typed = "inventory\r\n\r\nfly away\r\n".encode("utf-8-sig")
    out = process("-m", "steerworld", "play", "household", "--task", "valid/0", "--json", typed=typed).stdout
    first, *rest = map(json.loads, out.splitlines())
    assert "Your task is to" in first["observation"] and "inventory" in first["actions"]
    assert [(r["observation"], r["reward"], r["done"]) for r in rest] == [
        ("You are not carrying anything.", 0, False),
        ("Nothing happens.", 0, False),
    ]


@pytest.mark.parametrize("arguments", [["--help"], ["env", "list"], ["play", "household"]])
def test_light_commands_do_not_load_torch(arguments):
    assert b" torch\n" not in process("-X", "importtime", "-m", "steerworld", *arguments).stderr


def test_terminal_codes_are_shown_and_not_obeyed():
    assert printable("a\x1b[2J\rb\né") == "a\\x1b[2J\\rb\né"
