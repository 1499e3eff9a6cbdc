import json

import pytest

import steerworld as sw

from helpers import KITCHEN_WIN, TINY, Kitchen, Script, TextWorld, run, truthful
from shopping import SHOP

WIN = Script(*(action for action, _ in KITCHEN_WIN))
BRIEF = {"compact": TINY, "batch_tokens": 300, "learning_rate": 1e-2}
GRPO = sw.GrpoSettings(iterations=3, tasks=1, group=4, max_steps=7, temperature=0.1)
pytestmark = pytest.mark.filterwarnings("ignore:No group had", "ignore:Rejection is")


class Counting(Kitchen):
    steps = 0

    def step(self, sessions, actions):
        self.steps += len(actions)
        return super().step(sessions, actions)


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """An agent that knows the way to win, and a world that has met its words but hardly been trained."""
    folder, wins = tmp_path_factory.mktemp("start"), run(Kitchen(), WIN, ["kitchen"] * 4)
    looks = run(Kitchen(), Script("inventory"), ["kitchen"], max_steps=1)
    sw.write_episodes(folder / "logs.jsonl", wins + looks)
    with sw.quiet():
        sw.clone_agent(wins, folder / "agent", sw.CloneSettings(steps=80, **BRIEF))
        world = sw.WorldSettings(steps=1, history=0, block_sizes=(4,), **BRIEF)
        sw.train_world(folder / "logs.jsonl", folder / "world", world)
    return folder


@pytest.mark.full
def test_a_refresh_mends_a_copy_of_the_world_and_counts_its_real_steps(start, tmp_path):
    real, world = Counting(), sw.load_world(start / "world")
    refresh = sw.RefreshSettings(
        rounds=2, episodes=3, steps=300, mistake_weight=2, batch_tokens=300, learning_rate=1e-2, strays=0
    )
    summary = sw.train_agent(sw.Simulator(real, world), tmp_path, GRPO, init=start / "agent", refresh=refresh)
    kept = [episode for file in (tmp_path / "refresh").iterdir() for episode in sw.read_episodes(file)]
    assert len(kept) == 6 and summary["real_steps"] == real.steps == 42
    first, second = summary["refresh"]
    assert (first["after_iteration"], second["after_iteration"]) == (1, 2)
    assert first["exact_match"] < 0.2 and second["exact_match"] > 0.8
    logged = [json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert (logged[0]["success"], logged[2]["success"]) == (0, 1)

    assert sw.evaluate_world(world, kept)["exact_match"] < 0.2
    [look] = [e for e in sw.read_episodes(start / "logs.jsonl") if e.outcome != "success"]
    assert sw.evaluate_world(sw.load_world(tmp_path / "world"), [look])["exact_match"] == 1


def test_a_refresh_goes_the_way_of_a_rejected_episode_and_counts_those_real_steps(start, tmp_path):
    real, refresh = Counting(), sw.RefreshSettings(rounds=1, episodes=2, steps=1)
    simulator = sw.Simulator(real, sw.load_world(start / "world"))
    summary = sw.train_agent(simulator, tmp_path, GRPO, init=start / "agent", refresh=refresh)
    rejected, free = sw.read_episodes(tmp_path / "refresh/1.jsonl.gz")
    assert [step.action.text for step in rejected.steps] == ["go to fridge 1"] and len(free.steps) > 1
    assert summary["real_steps"] == real.steps == 1 + len(free.steps)


def test_no_refresh_and_no_real_step_is_the_default(start, tmp_path):
    real = Counting()
    summary = sw.train_agent(sw.Simulator(real, sw.load_world(start / "world")), tmp_path, GRPO, init=start / "agent")
    assert real.steps == summary["real_steps"] == 0 and not (tmp_path / "world").exists()


def test_a_refresh_that_cannot_work_is_refused_before_any_training(start, tmp_path):
    world, once = sw.load_world(start / "world"), sw.RefreshSettings(rounds=1)
    cases = [
        (Kitchen(), once, "add --world"),
        (sw.Simulator(sw.make_env(start / "logs.jsonl"), world), once, "plays none"),
        (sw.Simulator(Kitchen(), TextWorld(truthful)), once, "steerworld trained"),
        (sw.Simulator(Kitchen(), world), sw.RefreshSettings(rounds=3), "ask for fewer"),
    ]
    for env, refresh, message in cases:
        with pytest.raises(sw.SteerworldError, match=message):
            sw.train_agent(env, tmp_path, GRPO, init=start / "agent", refresh=refresh)
    assert not list(tmp_path.iterdir())


def test_training_data_that_has_moved_is_asked_for(start, tmp_path):
    (tmp_path / "a.jsonl").write_bytes((start / "logs.jsonl").read_bytes())
    sw.train_world(tmp_path / "a.jsonl", tmp_path / "world", sw.WorldSettings(steps=1, **BRIEF))
    moved = (tmp_path / "a.jsonl").rename(tmp_path / "b.jsonl")
    simulator = sw.Simulator(Kitchen(), sw.load_world(tmp_path / "world"))
    options = {"init": start / "agent", "refresh": sw.RefreshSettings(rounds=1, episodes=1, steps=1)}
    with pytest.raises(sw.SteerworldError, match=r"a\.jsonl.*--world-data"):
        sw.train_agent(simulator, tmp_path / "out", GRPO, **options)
    assert sw.train_agent(simulator, tmp_path / "out", GRPO, world_data=moved, **options)["real_steps"] == 7


@pytest.mark.filterwarnings("ignore:Starting from random")
def test_a_round_in_which_the_agent_makes_no_valid_call_has_no_exact_match(shop_spec, tmp_path):
    logs = run(SHOP, SHOP.expert(), SHOP.task_ids("train")[:1])
    sw.write_episodes(tmp_path / "logs.jsonl", logs)
    sw.train_world(tmp_path / "logs.jsonl", tmp_path / "world", sw.WorldSettings(steps=1, **BRIEF), spec=shop_spec)
    summary = sw.train_agent(
        sw.Simulator(SHOP, sw.load_world(tmp_path / "world")),
        tmp_path / "out",
        sw.GrpoSettings(iterations=2, tasks=1, group=2, max_steps=1),
        task_ids=[logs[0].task.id],
        refresh=sw.RefreshSettings(rounds=1, episodes=1, steps=1),
    )
    [only] = summary["refresh"]
    assert (only["real_steps"], only["wrong_steps"], only["exact_match"]) == (1, 0, None)
