import numpy as np
import pytest

import steerworld as sw

from helpers import Doors, Script


class Terse(sw.Actor):
    def act(self, views):
        return ["red" for _ in views]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.WorldSettings(view="agnet"), "did you mean 'agent'"),
        (lambda: sw.WorldSettings(hold_out="household"), "must be a list"),
        (lambda: sw.DemoSettings(grpo={"iterations": 1}), "must be a GrpoSettings"),
        (lambda: sw.evaluate_agent("runs/agent", Doors()), "load_agent"),
        (lambda: sw.evaluate_agent(Script("red"), "household"), "make_env"),
        (lambda: sw.evaluate_world("runs/world", []), "load_world"),
        (lambda: sw.Simulator(Doors(), "runs/world"), "load_world"),
        (lambda: sw.evaluate_agent(Terse(), Doors()), "Terse must return one Action"),
        (lambda: list(sw.play("household", "look")), "give a list"),
    ],
)
def test_a_mistake_in_python_names_its_remedy(call, message):
    with pytest.raises(sw.SteerworldError, match=message):
        call()


@pytest.mark.parametrize("name", [name for name in sw.__all__ if name.endswith("Settings")])
def test_every_setting_has_its_type_checked(name):
    kind = getattr(sw, name)
    for key in vars(kind()):
        with pytest.raises(sw.SteerworldError, match=key):
            kind(**{key: object()})


def test_numpy_numbers_and_lists_are_taken_as_they_are_meant():
    given = sw.WorldSettings(steps=np.int64(5), learning_rate=np.float32(0.5), block_sizes=[4])
    assert repr(given) == repr(sw.WorldSettings(steps=5, learning_rate=0.5, block_sizes=(4,)))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sw.load_world(None), "a folder, a name or a URL"),
        (lambda: sw.load_world("world", sw.PromptSettings()), "DecodeSettings"),
        (lambda: sw.load_agent("agent", temperature="0"), "at least 0"),
        (lambda: sw.load_agent("127.0.0.1:8000/v1"), "begin it with http"),
        (lambda: sw.load_world("http://127.0.0.1/v1").predict(sw.Query(spec=sw.Spec(), action="")), "in a list"),
    ],
)
def test_a_slip_in_opening_or_asking_a_model_is_named(call, cause):
    with pytest.raises(sw.SteerworldError, match=cause):
        call()
