from contextlib import closing

import pytest
import torch

import steerworld as sw

from clients import served
from corridor import Cloning
from helpers import Kitchen, Script, TextWorld, run
from trainers import record, weights


def test_training_in_a_served_world_is_training_in_that_world(inputs, start, tmp_path):
    world = sw.Simulator(Cloning(), sw.load_world(inputs / "world"), sw.SimulatorSettings(reward="replay"))
    how = sw.GrpoSettings(iterations=2, tasks=2, group=4, max_steps=3)
    here = sw.train_agent(world, tmp_path / "here", how, init=start)
    with served(world, max_steps=3) as server, closing(sw.make_env(server.url, sessions=8)) as remote:
        there = sw.train_agent(remote, tmp_path / "there", how, init=start)
    assert here["updates"] and here["simulated_steps"]["accepted"]
    assert record(tmp_path / "there")[0] == record(tmp_path / "here")[0] | {"checks": there["checks"]}
    torch.testing.assert_close(weights(tmp_path / "there"), weights(tmp_path / "here"))


def test_its_tasks_and_splits_are_the_servers_and_its_state_is_not_shown():
    real = sw.make_env("household")
    with served(real) as server, closing(sw.make_env(server.url)) as remote:
        assert list(remote.task_ids("valid")) == list(real.task_ids("valid")) and not remote.simulated
        assert remote.task("valid/3").spec == real.task("valid/3").spec.for_agent()
        with pytest.raises(sw.SteerworldError, match="did you mean 'valid'"):
            remote.task_ids("vali")
        with pytest.raises(sw.SteerworldError, match="nowhere"):
            remote.task("nowhere")


def test_a_rejection_stays_one_and_a_dead_server_is_an_outage():
    with served(sw.Simulator(Kitchen(), TextWorld(lambda _: "You see a unicorn 9."))) as server:
        remote = sw.make_env(server.url)
        assert run(remote, Script("look"), ["kitchen"])[0].outcome == "rejected"
    assert run(remote, Script("look"), ["kitchen"])[0].outcome == "errored"
