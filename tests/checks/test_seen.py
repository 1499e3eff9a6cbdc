"""The ledger of what an agent has seen."""

import pytest

import steerworld as sw
from steerworld.checks.domains import judge, seen_ledger

from helpers import KITCHEN_WIN, Kitchen, erring, run


def failures(task, steps, action, observation):
    ledger = seen_ledger(task.domain, sw.View(spec=task.spec.for_agent(), opening=task.opening, steps=tuple(steps)))
    return [v.check for v in judge(ledger, action, sw.Prediction(text=observation)) if v.result == "fail"]


def flagged(episodes):
    steps = ((e, n, step) for e in episodes for n, step in enumerate(e.steps))
    return [step for e, n, step in steps if failures(e.task, e.steps[:n], step.action.text, step.observation)]


def test_nothing_real_is_flagged(episodes):
    assert flagged(episodes) == []


@pytest.mark.full
def test_nothing_real_is_flagged_in_alfworld(alfworld_data):
    env = sw.make_env("alfworld")
    assert flagged(run(env, erring(env), env.task_ids("train")[::6])) == []


@pytest.mark.parametrize(
    "after, action, observation, checks",
    [
        (0, "go to table 1", "You arrive at loc 8. On the table 1, you see a pen 4.", []),
        (0, "go to sofa 1", "You arrive at loc 8. On the sofa 1, you see nothing.", ["names"]),
        (0, "go to table 1", "You arrive at loc 8. On the shelf 1, you see nothing.", ["asked"]),
        (0, "look", "You look look.", ["schema"]),
        (1, "take egg 1 from fridge 1", "You pick up the egg 1 from the fridge 1.", ["doors"]),
        (3, "take egg 1 from fridge 1", "You pick up the egg 1 from the fridge 1.", ["one_hand"]),
        (4, "go to fridge 1", "You arrive at loc 1. The fridge 1 is open. In it, you see a egg 1.", []),
        (4, "go to fridge 1", "You arrive at loc 1. The fridge 1 is open. In it, you see nothing.", ["agreement"]),
        (4, "go to fridge 1", "You arrive at loc 5. The fridge 1 is open. In it, you see a egg 1.", ["agreement"]),
    ],
)
def test_only_what_was_seen_can_be_contradicted(after, action, observation, checks):
    steps = [sw.Step(action=sw.Action(text=text), observation=seen) for text, seen in KITCHEN_WIN[:after]]
    assert failures(Kitchen().task("kitchen"), steps, action, observation) == checks
