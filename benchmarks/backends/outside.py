"""Back ends that others wrote, installed by package name into a folder."""

import subprocess
import sys
from pathlib import Path

from steerworld.core.errors import require, unknown
from steerworld.domains.install import RECIPES

from backends import bfcl, dojo, memory
from backends.base import Backend

_BACKENDS = {
    "bfcl-tickets": bfcl.Tickets,
    "bfcl-trading": bfcl.Trading,
    "bfcl-messages": bfcl.Messages,
    "bfcl-travel": bfcl.Travel,
    "dojo-banking": dojo.Banking,
    "dojo-slack": dojo.Slack,
    "dojo-travel": dojo.Travel,
    "dojo-workspace": dojo.Workspace,
    "memory": memory.Memory,
}
NAMES = tuple(_BACKENDS)
_PIP = {
    "bfcl": RECIPES["bfcl"].commands,
    # Its other dependencies are only for calling model providers.
    "dojo": (
        "pip install pydantic[email] pyyaml docstring-parser deepdiff rich",
        "pip install --no-deps agentdojo==0.1.35",
    ),
}
_SERVER, _SERVER_VERSION = "@modelcontextprotocol/server-memory", "2026.8.31"


def installed(package: str, folder: Path) -> Path:
    """Install the package unless it is there, and return its interpreter or its script."""
    if package in _PIP:
        program = folder / "bin" / "python"
        commands = [[sys.executable, "-m", "venv", folder], *([program, "-m", *one.split()] for one in _PIP[package])]
    else:
        program = folder / "node_modules" / _SERVER / "dist" / "index.js"
        commands = [["npm", "install", "--ignore-scripts", "--prefix", folder, f"{_SERVER}@{_SERVER_VERSION}"]]
    if not (marker := folder / "installed").exists():
        for command in commands:
            done = subprocess.run(command, capture_output=True, text=True)
            last = done.stderr.strip().rpartition("\n")[2]
            require(not done.returncode, f"Installing {package} failed ({last:.300}); fix that, and try again.")
        marker.touch()
    return program


def outside(name: str, folder: Path | str) -> Backend:
    """Return the named back end, running in a child process. What it needs is installed into the folder once."""
    if name not in _BACKENDS:
        raise unknown("outside back end", name, _BACKENDS)
    package = name.partition("-")[0]
    return _BACKENDS[name](name, installed(package, Path(folder).absolute() / package))
