"""The built-in environments, by the names that commands take."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from steerworld.core.protocols import Environment
from steerworld.core.serialisation import NoSettings
from steerworld.core.types import Json
from steerworld.domains.house.env.environment import Alfworld, Household
from steerworld.domains.house.env.official import AlfworldOfficial
from steerworld.domains.science.env.environment import ScienceSettings, ScienceWorld
from steerworld.domains.services.env.appworld.environment import Appworld, AppworldSettings
from steerworld.domains.services.env.bfcl.environment import Bfcl, BfclSettings
from steerworld.domains.tools.env.environment import Shop


@dataclass(frozen=True)
class BuiltInEnv:
    """One built-in environment, with its description, its factory and its settings class."""

    description: str
    make: Callable[[Any], Environment]
    """The factory, which takes an instance of `settings`."""
    settings: type = NoSettings
    demo: Json = field(default_factory=dict)
    """The settings in which its demo differs from the common recipe."""


_HOUSEHOLD_DEMO = {
    "world": {"steps": 450, "show_spec": False},
}
_ALFWORLD_DEMO = {
    "world": {"steps": 500, "show_spec": False},
    "expert_iteration": {"iterations": 10},
    "refresh": {"rounds": 3, "episodes": 115},
}
_SHOP_DEMO = {
    "clone": {"steps": 300, "compact": {"json_tokens": True}, "show_tools": False},
    "world_kind": "spec",
    "decoding": {"method": "unmask"},
    "faulty_episodes": 900,
    "world": {
        "objective": "autoregressive",
        "steps": 1000,
        "compact": {"json_tokens": True},
        "history": None,
        "relabel_rate": 0.0,
    },
    "expert_iteration": {"max_steps": 12},
    "refresh": {"rounds": 0},
    "evaluation": {"max_steps": 20},
}
BUILT_IN = {
    "household": BuiltInEnv("generated houses with ALFWorld's rules", lambda _: Household(), demo=_HOUSEHOLD_DEMO),
    "shop": BuiltInEnv("customers, orders, stock and refunds, behind JSON tools", lambda _: Shop(), demo=_SHOP_DEMO),
    "alfworld": BuiltInEnv("the official games on our engine", lambda _: Alfworld(), demo=_ALFWORLD_DEMO),
    "alfworld-official": BuiltInEnv(
        "the official games on the official engine", lambda _: AlfworldOfficial(), demo=_ALFWORLD_DEMO
    ),
    "scienceworld": BuiltInEnv("30 kinds of science experiment, in text", ScienceWorld, ScienceSettings),
    "bfcl": BuiltInEnv("800 conversations with function calls", Bfcl, BfclSettings),
    "appworld": BuiltInEnv("everyday apps, one API call at a time", Appworld, AppworldSettings),
    "appworld-code": BuiltInEnv(
        "the same, in Python that runs unsandboxed", partial(Appworld, code=True), AppworldSettings
    ),
}
