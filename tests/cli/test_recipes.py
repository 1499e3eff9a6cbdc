"""The commands of docs/recipes.md, in one process, for a step, with tiny models and a small corpus."""

import json
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import steerworld as sw
from steerworld.cli.main import main

from helpers import household_episodes

ROOT = Path(__file__).parents[2]
WORLDS, AGENTS, WM_PPO = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.DOTALL)
pytestmark = [pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning")]
_FEW = "--set tasks=1 --set agent.max_tokens=4 --max-steps 2"


def commands(script, **variables):
    """As the shell expands them, with those variables in place of its own."""
    script = re.sub(r"^AGENT=.*", "", script, flags=re.MULTILINE)
    shown = 'steerworld() { echo "$@"; }; torchrun() { echo "${@:5}"; }\n'
    return subprocess.check_output(["bash", "-c", shown + script], env=variables, text=True).splitlines()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("recipes")
    subprocess.run(
        [sw.install_env("appworld")["python"], ROOT / "benchmarks/made_tasks.py", made / "apps", "4"], check=True
    )
    (made / "recipes").symlink_to(ROOT / "recipes")
    sw.export_corpus([replace(one, environment="houses") for one in household_episodes(2)], made / "corpus/a.jsonl")
    return made


@pytest.fixture
def cli(folder, alfworld_data, tiny, monkeypatch, capsys):
    def call(line):
        monkeypatch.setattr(sys, "argv", ["steerworld", *shlex.split(line), "--json"])
        with pytest.raises(SystemExit) as stop:
            main()
        out, errors = capsys.readouterr()
        assert stop.value.code == 0, (line, errors)
        return json.loads(out)

    def shortened(line):
        words = line.split()
        if "appworld" in words:
            line += " --set env.root=apps --set env.apps=simple_note"
        if {"appworld", "scienceworld"} & {*words}:
            line += " --set env.workers=1"
        if words[0] == "collect":
            return call(f"{line} --episodes 1" + " --max-steps 2" * ("valid" in words))
        if words[:2] == ["agent", "eval"]:
            return call(f"{line} {_FEW} --no-variations")
        if words[0] == "world":
            line = line.replace("*-valid.jsonl.gz", " ".join(map(str, folder.glob("*-valid.jsonl.gz"))))
            line += f" --model {tiny('sdar' if 'sdar' in line else 'qwen3')} --set max_tokens=8 --set view=agent"
        if words[0] == "world" or "clone" in words:
            line += " --steps 1 --set batch_tokens=1"
        elif "wm-ppo" in words:
            line += f" {_FEW} --init {tiny('qwen3')} --iterations 2 --set warm_up=1 --set world.max_tokens=4"
        elif "train" in words:
            line += f" {_FEW} --iterations 1 --set group=2"
        if words[0] != "import":
            assert call(f"{line} --dry-run --processes 8")["trained_parameters"] > 0
        return call(line)

    monkeypatch.chdir(folder)
    return shortened


def test_every_recipe_has_a_command():
    lines = commands(WORLDS + AGENTS + WM_PPO, AGENT="a", WORLD="w")
    assert {*re.findall(r"recipes/(\S+)", " ".join(lines))} == {file.name for file in (ROOT / "recipes").iterdir()}


def test_the_worlds_and_each_family_of_agent(cli, tiny):
    *_, diffusion, baseline = map(cli, commands(WORLDS))
    for world in (diffusion, baseline):
        assert world["episodes"] == 2 and world["held_out"].keys() == {"alfworld", "scienceworld", "appworld"}
    pairs = [("lfm2", "sdar-8b"), ("mistral", "qwen3-8b"), ("qwen3", "sdar-8b")]
    for number, (family, world) in enumerate(pairs):
        lines = commands(AGENTS, AGENT=tiny(family), WORLD=world)[4 * number :][:4]
        _, cloned, trained, scored = map(cli, lines)
        assert (cloned["steps"], trained["episodes"], scored["episodes"]) == (1, 2, 1)


def test_wm_ppo(cli):
    [trained] = map(cli, commands(WM_PPO))
    assert trained["advised_iterations"] == 1
