import pytest

import steerworld as sw

from helpers import KITCHEN_WIN, Kitchen, Script, TextWorld, run, truthful

WIN = [action for action, _ in KITCHEN_WIN]


def simulated(answer, actions, checks="all"):
    simulator = sw.Simulator(Kitchen(), TextWorld(answer), sw.SimulatorSettings(checks=checks))
    return run(simulator, Script(*actions), ["kitchen"], max_steps=len(actions))


def test_a_false_win_is_listed_with_the_step_where_the_world_gave_way():
    def generous(query):
        return dict(KITCHEN_WIN)[query.action]

    through_the_door = [action for action in WIN if action != "open fridge 1"]
    report = sw.replay(simulated(truthful, WIN) + simulated(generous, through_the_door, "none"), Kitchen())
    assert (report["simulated_success"], report["replayed_success"], report["real_steps"]) == (1, 0.5, 13)
    assert report["parted_episodes"] == 1
    assert report["false_wins"] == [
        {
            "task": "kitchen",
            "step": 2,
            "action": "take apple 1 from fridge 1",
            "simulated": "You pick up the apple 1 from the fridge 1.",
            "real": "Nothing happens.",
        }
    ]


def test_a_win_that_the_world_denied_is_counted_apart():
    report = sw.replay(simulated(lambda _: "Nothing happens.", [*WIN, "look"]), Kitchen())
    assert (report["missed_wins"], report["false_wins"], report["real_steps"]) == (1, [], 7)


def test_the_same_text_without_the_win_parts_at_the_last_step():
    class Stingy(Kitchen):
        def step(self, sessions, actions):
            return [sw.Feedback(observation=answer.observation) for answer in super().step(sessions, actions)]

    [false_win] = sw.replay(simulated(truthful, WIN), Stingy())["false_wins"]
    assert false_win["step"] == 7


def test_an_outage_makes_no_false_win():
    class Flaky(Kitchen):
        def step(self, sessions, actions):
            if actions == [WIN[3]]:
                raise sw.Outage("down")
            return super().step(sessions, actions)

    report = sw.replay(simulated(truthful, WIN) + simulated(truthful, WIN[:2]), Flaky())
    assert (report["episodes"], report["errored"], report["false_wins"], report["real_steps"]) == (1, 1, [], 5)


def test_real_episodes_and_simulated_environments_are_refused():
    with pytest.raises(sw.SteerworldError, match="collect --world"):
        sw.replay(run(Kitchen(), Script(*WIN), ["kitchen"]), Kitchen())
    with pytest.raises(sw.SteerworldError, match="without a world"):
        sw.replay(simulated(truthful, WIN), sw.Simulator(Kitchen(), TextWorld(truthful)))
