"""The benchmarks use private names, which a change to the source can take away."""

import ast
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import steerworld as sw


def has(module, name):
    return hasattr(module, name) or (hasattr(module, "__path__") and find_spec(f"{module.__name__}.{name}"))


@pytest.mark.parametrize("script", sorted(Path(__file__).parents[1].glob("benchmarks/*.py")), ids=lambda one: one.stem)
def test_what_it_takes_from_the_package_is_there(script):
    missing = []
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("steerworld."):
            missing += [one.name for one in node.names if not has(import_module(node.module), one.name)]
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "sw" and not hasattr(sw, node.attr):
            missing.append(node.attr)
    assert missing == []
