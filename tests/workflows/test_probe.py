import pytest

import steerworld as sw
from steerworld.core.types import Prediction
from steerworld.simulator.simulator import parts_of
from steerworld.workflows.probe import Probe, probe
from steerworld.world.model import Forecast

from helpers import KITCHEN_WIN, Kitchen, Script, TextWorld, truthful

WIN = [action for action, _ in KITCHEN_WIN]


class Guide(Script):
    uses_actions = False


class Doubting(TextWorld):
    """It knows the kitchen, but for `examine`: of that it is either unsure, or sure of something impossible."""

    def __init__(self, flaw):
        super().__init__(truthful)
        self.flaw = flaw

    def forecast(self, queries):
        def one(query):
            flaw = self.flaw if query.action.startswith("examine") else None
            text = "You pick up the piano 7 from the fridge 1." if flaw == "wrong" else truthful(query)
            return Forecast(Prediction(text=text), None, 0.5 if flaw == "unsure" else 1.0)

        return list(map(one, queries))


def probed(flaw, *scripts):
    world, task = Doubting(flaw), Kitchen().task("kitchen")
    probes = [Probe(task, seed, script) for seed, script in enumerate(scripts)]
    episodes = probe(parts_of(sw.Simulator(Kitchen(), world)), world, Guide(*WIN), probes, 4, 7)
    return [[step.action.text for step in episode.steps] for episode in episodes]


def test_the_agent_is_left_alone_where_the_world_is_sure():
    assert probed(None, *[()] * 10) == [WIN] * 10


@pytest.mark.parametrize("flaw", ["unsure", "wrong"])
def test_real_steps_stray_only_to_what_the_world_doubts(flaw):
    strays = [
        a for actions in probed(flaw, *[()] * 30) for a, planned in zip(actions, WIN, strict=False) if a != planned
    ]
    assert len(strays) > 5 and all(action.startswith("examine") for action in strays)


def test_the_way_to_a_rejection_is_played_for_real_and_no_further():
    assert probed("unsure", ["go to fridge 1", "dig"]) == [["go to fridge 1", "dig"]]
