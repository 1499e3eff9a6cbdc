"""Makes, lists and checks environments, given the name or path that a command takes as ENV."""

import os
from collections.abc import Iterable
from dataclasses import fields
from pathlib import Path
from typing import TypeVar, get_origin

from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.files import PathLike, check_writable
from steerworld.core.inputs import guarded, keeps_inputs, note_input, unguarded
from steerworld.core.protocols import Environment, ToolBackend
from steerworld.core.serialisation import NoSettings, to_builtin, updated
from steerworld.core.staging import together
from steerworld.core.types import Episode, Json
from steerworld.data.tasks import is_task_file
from steerworld.domains.catalogue import BUILT_IN
from steerworld.envs.conformance.checker import CheckSettings, conformance
from steerworld.envs.loader import is_import_target, load_env
from steerworld.envs.logged import LoggedTasks
from steerworld.envs.mcp.environment import McpEnv
from steerworld.envs.mcp.settings import PREFIX, McpSettings
from steerworld.envs.openenv import OpenEnvSettings, is_url
from steerworld.envs.served import connect
from steerworld.envs.task_file import TaskFile
from steerworld.envs.workers.pool import WorkerPoolEnv
from steerworld.envs.workers.process import WorkerSettings
from steerworld.steering.steerable import unsteered
from steerworld.toolspec.files import read_spec

T = TypeVar("T")


def _settings(kind: type[T], options: dict[str, Json]) -> T:
    """Build settings of that kind from options. A list may be given as one comma-separated string."""
    lists = {field.name for field in fields(kind) if get_origin(field.type) is tuple}  # type: ignore[arg-type]
    plain = {
        key: [part.strip() for part in value.split(",") if part.strip()]
        if key in lists and isinstance(value, str)
        else to_builtin(value)
        for key, value in options.items()
    }
    return updated(kind(), plain, "env")


def _user_env(target: str, options: dict[str, Json]) -> Environment:
    """Load a user's environment, in worker processes if any worker setting is given. It gets the other options."""
    note_input(*filter(os.path.isfile, (one for one in options.values() if isinstance(one, str | os.PathLike))))
    worker_options = {field.name: options.pop(field.name) for field in fields(WorkerSettings) if field.name in options}
    if not worker_options:
        return load_env(target, options)
    return WorkerPoolEnv(target, options, _settings(WorkerSettings, worker_options)).with_worker_name()


@keeps_inputs
def make_env(env: PathLike | Environment | Iterable[Episode], **options: Json) -> Environment:
    """Make an environment from a built-in name, `module:Class`, `gym:ID`, an OpenEnv URL, or an episode or task file.

    `mcp:COMMAND` and `mcp:URL` are a live MCP server. Episodes may be given in place of their file, and an
    `Environment` is returned unchanged. `options` are those of the docs for that kind of environment.
    """
    if isinstance(env, Environment):
        require(not options, "This environment is made already; give the options with its name.")
        return env
    if not isinstance(env, str | os.PathLike) and isinstance(env, Iterable):
        episodes = list(env)
        require(
            all(isinstance(one, Episode) for one in episodes), "A list of episodes holds something else; remove it."
        )
        _settings(NoSettings, options)
        return LoggedTasks(episodes)
    name = os.fspath(env)
    if name in BUILT_IN:
        return BUILT_IN[name].make(_settings(BUILT_IN[name].settings, options))
    if name.startswith(PREFIX):
        return McpEnv(name.removeprefix(PREFIX), _settings(McpSettings, options))
    if is_url(name):
        return connect(name, _settings(OpenEnvSettings, options))
    path = Path(name).expanduser()
    if os.path.isfile(path):  # noqa: PTH113 - never raises
        require(path.suffix != ".py", f"{name} is a program; name the class too, as {name}:Class.")
        _settings(NoSettings, options)
        return TaskFile.open(path) if is_task_file(path) else LoggedTasks(path)
    if is_import_target(name):
        return _user_env(name, options)
    kinds = (
        f"an episode or task file, module:Class, gym:ID, mcp:COMMAND, http://HOST:PORT or one of: {', '.join(BUILT_IN)}"
    )
    require(not path.suffix and ":" not in name, f"There is no file {name}; give {kinds}.")
    raise unknown("environment", name, BUILT_IN)


def check_env(env: PathLike | Environment, settings: CheckSettings | None = None) -> dict[str, Json]:
    """Check an environment by playing a few of its tasks, and return each check's result, finding and fix."""
    return conformance(make_env(env), settings or CheckSettings())


@guarded
def write_env_spec(
    env: PathLike | Environment, out: PathLike, *, overwrite: bool = False, runs: bool = False
) -> dict[str, Json]:
    """Write the spec file of a built-in environment's JSON tools, with their tables beside it.

    With `runs` it is an executable spec, which is a world. Otherwise it only judges a trained world's answers.
    """
    source, file = unsteered(make_env(env)), check_writable(out, overwrite)
    if not isinstance(source, ToolBackend):
        raise SteerworldError(f"{source.name} has no spec of JSON tools; for logs, use `steerworld spec infer`.")
    with together():
        source.write_spec(file, overwrite, runs=runs)
    with unguarded():
        return {"spec": str(file), "tables": list(read_spec(file).tables)}


def list_envs() -> list[dict[str, Json]]:
    """List the built-in environments, each with what it lacks if it is not ready."""
    rows = []
    for name, built_in in BUILT_IN.items():
        try:
            make_env(name)
            problem = None
        except SteerworldError as error:
            problem = str(error)
        rows.append({"name": name, "description": built_in.description, "ready": problem is None, "problem": problem})
    return rows
