"""Loads any world, or a customer. Only a model needs torch, so that is imported only for one."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from steerworld.core.errors import require
from steerworld.core.files import PathLike, is_spec_file, read_text
from steerworld.core.inputs import keeps_inputs
from steerworld.core.protocols import World, traits_of
from steerworld.core.serialisation import require_kind
from steerworld.models.uses import is_endpoint
from steerworld.simulator.customer import ScriptedCustomer
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.world import SpecWorld

if TYPE_CHECKING:
    from steerworld.world.model import DecodeSettings
    from steerworld.world.prompts import PromptSettings


@keeps_inputs
def load_world(
    path: PathLike, decoding: "DecodeSettings | None" = None, *, prompt: "PromptSettings | None" = None
) -> Any:
    """Load a `World` from a spec file, a run folder, a Hugging Face name or folder, or an endpoint's URL."""
    if is_spec_file(path) and not Path(path).expanduser().is_dir():
        given = [one for one in (decoding, prompt) if one is not None and one != type(one)()]
        require(not given, f"{path} is a spec, which runs as it is; leave the decoding and prompt settings out.")
        return SpecWorld(Toolbox.open(path))
    if is_endpoint(path) and decoding is None:
        from steerworld.world.prompts import PromptSettings
        from steerworld.world.remote import RemoteWorld

        require_kind("prompt", prompt or PromptSettings(), PromptSettings)
        return RemoteWorld(str(path), prompt or PromptSettings())
    from steerworld.world.load_model import load_model_world

    return load_model_world(path, decoding, prompt=prompt)


@keeps_inputs
def load_customer(path: PathLike, *, prompt: "PromptSettings | None" = None) -> World:
    """Load a customer (the simulated user) from a text file of one reply per line, or anything `load_world` takes."""
    is_url = "://" in str(path)
    if not is_url and Path(path).expanduser().is_file():
        require(prompt is None or prompt == type(prompt)(), f"{path} is a script; leave the customer settings out.")
        lines = read_text(path).rstrip("\x1a").split("\n")
        return ScriptedCustomer([line.strip() for line in lines if line.strip()])
    missing_file = not is_url and Path(path).suffix.lower() == ".txt"
    require(not missing_file, f"There is no script {path}; check the path.")
    world: World = load_world(path, prompt=prompt)
    require(
        traits_of(world).role != "environment", f"{path} plays an environment; train a customer with --role customer."
    )
    return world
