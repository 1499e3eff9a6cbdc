import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

ROOT = Path(__file__).parents[2]
_LONG = pytest.mark.skipif(not os.environ.get("STEERWORLD_LONG_TESTS"), reason="set STEERWORLD_LONG_TESTS=1")


def shell(line, folder, given=None):
    command = line.replace("steerworld", f"'{sys.executable}' -m steerworld", 1)
    return subprocess.run(command, shell=True, cwd=folder, input=given, capture_output=True, text=True, check=False)


def commands(page):
    return "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)).splitlines()


def test_the_audit_prints_its_causes_as_text(specs, tmp_path):
    shutil.copy(specs / "tables.json", tmp_path)
    logs = (specs / "logs.jsonl").read_text().replace("tier", r"[red]\\u001b[2J")
    (tmp_path / "old.yaml").write_text((specs / "inferred.yaml").read_text().replace("tier", r'"[red]\e[2J"'))
    done = shell("steerworld audit - --spec old.yaml --tables tables.json --accept spec.yaml", tmp_path, logs)
    assert done.returncode == 0 and "Cause 1" in done.stdout and r"[red]\x1b[2J" in done.stdout
    assert "\x1b" not in done.stdout
    assert json.loads(shell("steerworld audit - --spec spec.yaml --json", tmp_path, logs).stdout)["violations"] == 0


@pytest.mark.full
@pytest.mark.parametrize("short", [True, pytest.param(False, marks=_LONG)], ids=["short", "whole"])
def test_the_tutorial_runs_and_ends_rewarded_and_refuses_the_spent_certificate(short, tmp_path):
    logs = Path(os.environ.get("STEERWORLD_LOGS", ROOT.parent / "shared/data/logs"))
    if not logs.is_dir():
        pytest.skip("the airline logs are not here; set STEERWORLD_LOGS")
    shutil.copytree(ROOT / "examples/airline", tmp_path, dirs_exist_ok=True)
    shutil.copytree(logs.parent / "taubench_airline_db", tmp_path / "db")
    (tmp_path / "gpt-4o-airline.json").write_bytes(gzip.decompress((logs / "taubench_airline.json.gz").read_bytes()))
    cuts = {"world train": " --steps 20 --set max_tokens=16"} if short else {}
    plays = []
    for line in commands("tutorial.md"):
        extra = [cut for words, cut in (cuts | {"steerworld play": " --json"}).items() if words in line]
        done = shell(line + "".join(extra), tmp_path)
        assert done.returncode == 0, done.stderr
        plays += [list(map(json.loads, done.stdout.splitlines()))] if "steerworld play" in line else []
    by_spec, by_world = plays
    assert by_world[-1]["done"]
    for _, _, before, _, _, booked, after, _, again, end in [by_spec] if short else plays:
        assert json.loads(booked["observation"])["reservation_id"] in json.loads(after["observation"])["reservations"]
        assert "certificate_7504069" in before["observation"] and "certificate_7504069" not in after["observation"]
        assert again["observation"].startswith("Error") and (end["outcome"], end["reward"]) == ("success", 1)


@pytest.mark.full
def test_the_quick_start_learns_a_spec_that_answers_as_the_shop_does(tmp_path):
    lines = commands("quick-start.md")
    first, last = (next(n for n, line in enumerate(lines) if words in line) for words in ("env spec", "--world spec"))
    runs = [shell(line, tmp_path) for line in lines[first : last + 1]]
    assert [done.stderr for done in runs if done.returncode] == []
    simulated, real = (
        json.loads(shell(f"{line} --json", tmp_path).stdout.splitlines()[1])["observation"]
        for line in (lines[last], lines[last].removesuffix(" --world spec.yaml"))
    )
    assert simulated == real and "matches" in real


def test_text_is_printed_where_the_terminal_has_no_letter_for_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    done = shell("steerworld play household", tmp_path, "café\n")
    assert done.returncode == 0 and r"caf\xe9" in done.stdout


def test_play_takes_directives_from_a_flag_and_from_its_input(tmp_path):
    search = '{"name": "search_products", "arguments": {"name": "mug"}}\n'
    done = shell("steerworld play shop --steer 'partial 2 step=2' --json", tmp_path, f"/steer error\n{search * 3}")
    _, slow, cut, whole = (json.loads(line)["observation"] for line in done.stdout.splitlines())
    assert "timed out" in slow and [len(json.loads(one)["matches"]) for one in (cut, whole)] == [2, 4]


@pytest.mark.full
def test_the_stress_tutorial_runs_when_its_training_is_cut_short(tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path, dirs_exist_ok=True)
    demo, *lines = commands("stress-test.md")
    few = "guide=expert demonstrations=100 policy_episodes=0 near_miss_episodes=40 noisy_episodes=0"
    few += " faulty_episodes=150 clone.steps=20 world.steps=150 evaluation.tasks=5 expert_iteration.iterations=1"
    few += " expert_iteration.tasks=4 expert_iteration.steps=1"
    lines = [re.sub(r"--(tasks|iterations) \d+", r"--\1 2", line) for line in lines]
    _, played, stressed, *_ = runs = [shell(line, tmp_path) for line in (" --set ".join([demo, *few.split()]), *lines)]
    assert [done.stderr for done in runs if done.returncode] == []
    assert "rate limit exceeded" in played.stdout and "pin is refused" in played.stdout
    assert "Under directives" in stressed.stdout and "near miss" in stressed.stdout


@pytest.mark.full
@pytest.mark.parametrize("short", [True, pytest.param(False, marks=_LONG)], ids=["short", "whole"])
def test_the_mcp_tutorial_goes_from_the_real_server_to_scored_agents(short, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/memory", tmp_path, dirs_exist_ok=True)
    cuts = {
        "calls.jsonl": "--episodes 14",
        "generate": "--tasks 30",
        ".jsonl --world spec.yaml --episodes": "--episodes 8",
        "agent clone": "--steps 2 --set max_tokens=8",
        "train tasks": "--iterations 1 --set tasks=2 --set steps=1",
        "eval": "--tasks 2 --max-steps 2 --tolerance 1",
    }
    (install, export, *lines, serve), found = commands("mcp-tutorial.md"), {}
    assert shell(install, tmp_path).returncode == 0
    for line in lines:
        extra = [cut for words, cut in cuts.items() if short and words in line and "split" not in line]
        extra = [one if "baseline" in line else one.removesuffix(" --tolerance 1") for one in extra]
        done = shell(f"{export}; {line} {' '.join(extra)} --json", tmp_path)
        assert done.returncode == 0, done.stderr
        found.setdefault(re.match(r"steerworld (agent \w+|\w+)", line)[1], []).extend(
            map(json.loads, done.stdout.splitlines())
        )
    assert found["validate"][0]["all"]["exact"]["share"] > 0.8
    assert "timed out" in found["play"][1]["observation"] and found["play"][-1]["reward"] == 1
    assert found["collect"][-1]["success"] == 1
    simulated, real = found["agent eval"]
    assert simulated["simulated"] and len(simulated["pass_hat_k"]) == 2 and "timeout" in simulated["by_directive"]
    assert real["environment"].startswith("mcp:") and real["errored"] == 0 and "comparison" in real
    assert short or real["success"] > 0.8

    async def forget():
        words = ["-m", *serve.split(), "--stdio"]
        async with Client(StdioServerParameters(command=sys.executable, args=words, cwd=tmp_path)) as client:
            await client.call_tool("start_task", {"task": "forget"})
            await client.call_tool("send_message", {"message": "Which one?"})
            await client.call_tool("delete_entities", {"entityNames": ["Atlas"]})
            return (await client.call_tool("finish_task", {})).structured_content

    assert asyncio.run(forget())["success"]
