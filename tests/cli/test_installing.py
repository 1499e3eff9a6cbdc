"""The package as a user gets it, outside the checkout. Its dependencies are borrowed from the tests' environment."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
_PIP = (sys.executable, "-m", "pip", "--quiet")
_FEW = (
    "demonstrations=10 policy_episodes=2 near_miss_episodes=5 noisy_episodes=2 evaluation.max_steps=3"
    " expert_iteration.max_steps=3 expert_iteration.steps=2"
)


def call(*command, **how):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **how).stdout


def install(target, venv):
    """Installs it into a new virtual environment, and gives the folder of its packages."""
    call(sys.executable, "-m", "venv", "--without-pip", venv)
    call(*_PIP, "--python", venv / "bin/python", "install", "--no-deps", target)
    [packages] = venv.glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))  # This reads none of its .pth files.
    return packages


@pytest.mark.full
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_demo_runs_from_an_installed_copy(way, tmp_path):
    source = tmp_path / "source"
    shutil.copytree(ROOT / "src", source / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    if way == "wheel":
        call(*_PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, source)
        [target] = tmp_path.glob("*.whl")
    else:
        for words in ("init -q", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -qm copy"):
            call("git", *words.split(), cwd=source)
        target = f"git+{source.as_uri()}"
    packages = install(target, venv := tmp_path / "venv")

    def names(root):
        return {file.relative_to(root) for file in root.rglob("*.*") if file.suffix != ".pyc"}

    assert names(packages / "steerworld") == names(source / "src/steerworld")
    short = re.search(r"^steerworld (demo --set .*)", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)[1]
    few = [f"--set={one}" for one in _FEW.split()]
    assert json.loads(call(venv / "bin/steerworld", *short.split(), *few, "--json", cwd=tmp_path))["tasks"] == 5
    assert (tmp_path / "runs/demo-household-1/report.html").is_file()


@pytest.mark.full
def test_the_example_domain_is_installed_and_its_agent_improves_as_the_manual_says(tmp_path):
    """`world train` never imports the environment, so only the entry point can give it the ledger."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    script = re.search(r"```sh\n(.*?)```", (ROOT / "docs/domains.md").read_text(), re.DOTALL)[1]
    (*_, package), *commands = map(shlex.split, script.splitlines())
    (install(tmp_path / package, venv := tmp_path / "venv") / "source.pth").write_text(str(ROOT / "src"))
    printed = [json.loads(call(venv / "bin/python", "-m", *words, "--json", cwd=tmp_path)) for words in commands]
    check, _, _, _, before, training, after = printed
    assert check["checks"]["ledger"]["result"] == "pass"
    assert json.loads((tmp_path / "runs/world/model/steerworld.json").read_text())["config"]["facts"]
    assert training["real_steps"] == 0 and training["checks"]["agreement"]["pass"] > 0
    assert not after["simulated"] and after["interval"][0] > before["interval"][1]
