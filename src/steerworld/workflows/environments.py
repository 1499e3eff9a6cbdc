"""Turns the ENV of a command into an environment."""

import os
from collections.abc import Callable
from pathlib import Path

from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.files import PathLike, check_writable
from steerworld.core.protocols import Environment
from steerworld.core.types import Json
from steerworld.data.spec.files import read_spec
from steerworld.envs.alfworld_official import AlfworldOfficial
from steerworld.envs.house.environment import Alfworld, Household
from steerworld.envs.logged import LoggedTasks
from steerworld.envs.shop.environment import Shop

_BUILT_IN: dict[str, tuple[Callable[[], Environment], str]] = {
    "household": (Household, "generated houses with ALFWorld's rules"),
    "shop": (Shop, "customers, orders, stock and refunds, behind JSON tools"),
    "alfworld": (Alfworld, "the official games on our engine"),
    "alfworld-official": (AlfworldOfficial, "the official games on the makers' engine"),
}


def make_env(env: PathLike | Environment) -> Environment:
    """A built-in environment by name, or the tasks of an episode file. An environment is returned as it is."""
    if isinstance(env, Environment):
        return env
    name = os.fspath(env)
    if name in _BUILT_IN:
        return _BUILT_IN[name][0]()
    path = Path(name).expanduser()
    if path.is_file():
        return LoggedTasks(path)
    require(not path.suffix, f"There is no file {name}; give an episode file or one of: {', '.join(_BUILT_IN)}.")
    raise unknown("environment", name, _BUILT_IN)


def write_env_spec(env: PathLike | Environment, out: PathLike, *, overwrite: bool = False) -> dict[str, Json]:
    """Writes the spec file of a built-in environment's JSON tools, with their tables beside it."""
    source, file = make_env(env), check_writable(out, overwrite)
    require(
        source._write_spec(file, overwrite),
        f"{source.name} has no spec of JSON tools; for logs, use `steerworld spec infer`.",
    )
    return {"spec": str(file), "tables": list(read_spec(file).tables)}


def list_envs() -> list[dict[str, Json]]:
    """Each built-in environment, and what it lacks if it is not ready."""
    rows = []
    for name, (make, description) in _BUILT_IN.items():
        try:
            make()
            problem = None
        except SteerworldError as error:
            problem = str(error)
        rows.append({"name": name, "description": description, "ready": problem is None, "problem": problem})
    return rows
