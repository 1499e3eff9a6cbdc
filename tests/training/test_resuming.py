import json
import os
import resource
import signal
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

import steerworld as sw
from steerworld.core.locks import locked
from steerworld.core.serialisation import updated
from steerworld.training.run import Run

from corridor import Cloning
from helpers import TINY, TextWorld
from trainers import WORLD, files, record, train, weights

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
KINDS = ["world", "streamed", "lora", "clone", "grpo", "steady", "expert-iteration", "refreshed", "ppo", "wm-ppo"]


@pytest.fixture(autouse=True)
def _interruptible():
    """A shell starts a background job with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@contextmanager
def signalled(number=signal.SIGINT, *, at=1):
    """The signal comes just before the run's `at`th chance to save."""
    calls, real = [], Run.checkpoint

    def checkpoint(run, **how):
        calls.extend([run] * run._resumable)
        if run._resumable and len(calls) == at:
            os.kill(os.getpid(), number)
        real(run, **how)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Run, "checkpoint", checkpoint)
        yield calls


def stop(kind, inputs, out, at=2, **changes):
    with signalled(at=at), pytest.raises(KeyboardInterrupt):
        train(kind, inputs, out, **changes)


def assert_same(ours, theirs):
    torch.testing.assert_close(weights(ours), weights(theirs), atol=0, rtol=0)
    assert record(ours) == record(theirs)
    assert files(ours).keys() == files(theirs).keys()


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_that_is_stopped_after_every_step_ends_as_an_unbroken_one(kind, inputs, tmp_path):
    with signalled(at=0) as steps:
        train(kind, inputs, tmp_path / "whole")
    stride = 1 + len(steps) // 6
    for _ in range(len(steps) // stride):
        stop(kind, inputs, tmp_path / "broken", at=stride)
    with signalled(at=0) as rest:
        train(kind, inputs, tmp_path / "broken")
    assert len(rest) == len(steps) % stride
    assert_same(tmp_path / "broken", tmp_path / "whole")


def test_sigterm_saves_and_then_exits_as_a_terminated_process(inputs, tmp_path):
    before = signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with signalled(signal.SIGTERM, at=3), pytest.raises(SystemExit) as exit_:
        train("world", inputs, tmp_path)
    assert exit_.value.code == 143 and signal.signal(signal.SIGTERM, before) == signal.SIG_DFL
    assert json.loads((tmp_path / "checkpoint/state/values.json").read_text())["trainer"]["step"] == 3
    assert sw.load_world(tmp_path / "checkpoint").view == "privileged"


def test_a_program_whose_own_handler_returns_trains_on(inputs, tmp_path):
    heard = []
    before = signal.signal(signal.SIGTERM, lambda *_: heard.append((tmp_path / "checkpoint/state").is_dir()))
    with signalled(signal.SIGTERM):
        assert train("world", inputs, tmp_path)["steps"] == WORLD.steps
    signal.signal(signal.SIGTERM, before)
    assert heard == [True]


@pytest.fixture
def stopped(inputs, tmp_path):
    """A stopped run, which whatever the test does must leave as it was."""
    stop("world", inputs, tmp_path)
    before = files(tmp_path / "checkpoint")
    yield tmp_path
    assert files(tmp_path / "checkpoint") == before
    assert train("world", inputs, tmp_path)["steps"] == WORLD.steps


def test_changed_settings_or_episodes_are_named(stopped, inputs):
    before = files(stopped)
    with pytest.raises(sw.SteerworldError, match=r"compact\.layers was 1 and is now 2.*--overwrite"):
        train("world", inputs, stopped, compact=replace(TINY, layers=2))
    with pytest.raises(sw.SteerworldError, match="it had other episodes"):
        sw.train_world(list(sw.read_episodes(inputs / "logs.jsonl"))[1:], stopped, WORLD)
    with pytest.raises(sw.SteerworldError, match="command was 'world train' and is now 'agent clone'"):
        train("clone", inputs, stopped)
    assert files(stopped) == before


def test_a_second_process_is_refused_even_when_told_to_overwrite(stopped, inputs):
    with locked(stopped / ".unfinished", stopped), pytest.raises(sw.SteerworldError, match="Another process"):
        train("world", inputs, stopped, overwrite=True)


@pytest.mark.parametrize("room", [3000, 60_000, 200_000])
def test_a_full_disk_leaves_the_last_checkpoint(stopped, inputs, monkeypatch, room):
    monkeypatch.setenv("STEERWORLD_CHECKPOINT_SECONDS", "0")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        with pytest.raises(sw.SteerworldError, match=r"Cannot write \S+/checkpoint: File too large; make room"):
            train("world", inputs, stopped)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not list(stopped.glob(".*.partial"))


@pytest.mark.parametrize("spoil", ["loss", "weights"])
def test_what_is_not_finite_is_never_saved(stopped, inputs, monkeypatch, spoil):
    with monkeypatch.context() as patch:
        patch.setenv("STEERWORLD_CHECKPOINT_SECONDS", "0")
        where = "models.compact.backbone.FLOOR" if spoil == "loss" else "training.optimiser.orthogonalise"
        patch.setattr(f"steerworld.{where}", torch.nan if spoil == "loss" else lambda x: x * torch.nan)
        with pytest.raises(sw.SteerworldError, match=f"The {spoil} .* finite.*learning_rate"):
            train("world", inputs, stopped)


@pytest.mark.parametrize("name", ["manifest.json", "values.json", "tensors-0.safetensors", "metrics.jsonl"])
@pytest.mark.parametrize("harm", ["flip", "remove"])
def test_a_damaged_checkpoint_is_named_and_kept(inputs, tmp_path, name, harm):
    stop("clone", inputs, tmp_path, at=6)
    data = bytearray((file := tmp_path / "checkpoint/state" / name).read_bytes())
    data[-20] ^= 1
    file.write_bytes(data) if harm == "flip" else file.unlink()
    before = files(tmp_path)
    with pytest.raises(sw.SteerworldError, match=r"checkpoint/state.*(damaged|changed).*--overwrite"):
        train("clone", inputs, tmp_path)
    assert files(tmp_path) == before
    assert train("clone", inputs, tmp_path, overwrite=True)["steps"] == 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_that_an_editor_saved_again_open_or_are_named(inputs, tmp_path, encoding):
    def save_again(name):
        values = json.loads((tmp_path / name).read_bytes())
        (tmp_path / name).write_text(json.dumps(values, indent="\t", sort_keys=True), encoding, newline="\r\n")

    stop("clone", inputs, tmp_path, at=5)
    values = (tmp_path / "checkpoint/state/values.json").read_bytes()
    for name in ("run.json", "checkpoint/state/manifest.json", "checkpoint/state/values.json"):
        save_again(name)
    with pytest.raises(sw.SteerworldError, match=r"values\.json has changed since it was saved"):
        train("clone", inputs, tmp_path)
    (tmp_path / "checkpoint/state/values.json").write_bytes(values)
    with signalled(at=0) as rest:
        train("clone", inputs, tmp_path)
    assert len(rest) == 1


def test_a_state_past_the_limit_for_a_users_file_resumes(inputs, tmp_path, monkeypatch):
    stop("clone", inputs, tmp_path, at=5)
    monkeypatch.setattr("steerworld.core.files._MAX_DOCUMENT", 5000)
    assert (tmp_path / "checkpoint/state/values.json").stat().st_size > 5000
    assert train("clone", inputs, tmp_path)["steps"] == 6


def test_a_kill_between_the_two_renames_of_a_save_loses_nothing(inputs, tmp_path):
    stop("world", inputs, tmp_path, at=5)
    (tmp_path / "checkpoint").rename(tmp_path / ".checkpoint.77.old")
    for name in (".checkpoint.77.partial", "..checkpoint.77.partial.77.partial"):
        (tmp_path / name).mkdir()
    with signalled(at=0) as rest:
        train("world", inputs, tmp_path)
    assert len(rest) == WORLD.steps - 5 and not list(tmp_path.glob(".*"))


def test_a_stopped_overwrite_keeps_the_old_result_until_it_is_resumed(inputs, tmp_path):
    train("world", inputs, tmp_path, steps=1)
    stop("world", inputs, tmp_path, overwrite=True)
    assert record(tmp_path)[0]["steps"] == 1
    assert train("world", inputs, tmp_path)["steps"] == WORLD.steps
    with pytest.raises(sw.SteerworldError, match="already holds"):
        train("world", inputs, tmp_path)


def test_another_start_or_other_tasks_are_noticed_and_the_checkpoint_can_be_a_start(inputs, start, tmp_path):
    how = sw.GrpoSettings(iterations=3, tasks=2, group=4)
    with signalled(), pytest.raises(KeyboardInterrupt):
        sw.train_agent(Cloning(), tmp_path / "run", how, init=start)
    with pytest.raises(sw.SteerworldError, match="other tasks"):
        sw.train_agent(Cloning(5), tmp_path / "run", how, init=start)
    sw.train_agent(Cloning(), tmp_path / "other", how, init=start)
    with pytest.raises(sw.SteerworldError, match="other starting weights"):
        sw.train_agent(Cloning(), tmp_path / "run", how, init=tmp_path / "other")
    anew = partial(sw.train_agent, Cloning(), tmp_path / "run", replace(how, seed=1), init=tmp_path / "run/checkpoint")
    with signalled(at=2), pytest.raises(KeyboardInterrupt):
        anew()
    with signalled(at=0) as rest:
        assert anew()["iterations"] == 3
    assert len(rest) == 1


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("advised", [False, True], ids=["simulator", "wm-ppo"])
def test_a_world_is_the_same_however_its_path_is_spelled(inputs, start, tmp_path, advised):
    def go(path, decoding=None):
        if advised:
            how = sw.WmPpoSettings(iterations=2, tasks=1, warm_up=0)
            return sw.train_agent(Cloning(), tmp_path, how, init=start, world=path)
        env = sw.Simulator(Cloning(), sw.load_world(path, decoding), sw.SimulatorSettings(reward="replay"))
        return sw.train_agent(env, tmp_path, sw.GrpoSettings(iterations=2, tasks=1, group=2, max_steps=3), init=start)

    with signalled(), pytest.raises(KeyboardInterrupt):
        go(inputs / "world")
    if not advised:
        with pytest.raises(sw.SteerworldError, match=r"\(decoding.method was 'unmask' and is now 'causal'\)"):
            go(inputs / "world", sw.DecodeSettings(method="causal"))
    with signalled(at=0) as rest:
        assert go(f"{os.path.relpath(inputs)}/world/")["iterations"] == 2
    assert len(rest) == 1


def test_an_iteration_that_lost_episodes_as_it_was_stopped_is_not_kept(inputs, tmp_path):
    stop("grpo-lossy", inputs, tmp_path)
    assert not (tmp_path / "checkpoint").exists()


def test_a_launchers_processes_work_alone_unless_told_otherwise(inputs, tmp_path, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert train("clone", inputs, tmp_path)["steps"] == 6 and (tmp_path / "model").is_dir()


def test_a_collection_tells_pretrained_agents_apart_and_takes_a_users_world_again(tiny, tmp_path):
    def collect(family):
        world = TextWorld(lambda query: "It hurts." if len(world.queries) < 3 else os.kill(os.getpid(), signal.SIGINT))
        agent, how = (
            sw.load_agent(tiny(family), sw.AgentSettings(max_tokens=2, context=512)),
            sw.CollectSettings(max_steps=1, batch=1),
        )
        sw.collect(sw.Simulator(Cloning(), world), tmp_path / "out.jsonl", how, agent=agent)

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            collect("llama")
    with pytest.raises(sw.SteerworldError, match="other agent weights"):
        collect("qwen3")


def test_a_stopped_demo_keeps_what_it_has_trained(tmp_path):
    plan = sw.DemoSettings(
        demonstrations=4,
        policy_episodes=0,
        near_miss_episodes=3,
        noisy_episodes=0,
        clone=sw.CloneSettings(steps=2, batch_tokens=100, compact=TINY),
        world=replace(WORLD, steps=3, max_tokens=8),
        grpo=sw.GrpoSettings(iterations=1, tasks=1, group=2, max_steps=2),
        evaluation=sw.EvalSettings(tasks=1, max_steps=2, variations=False),
    )
    with signalled(at=4), pytest.raises(KeyboardInterrupt):
        sw.demo("household", tmp_path, plan)
    with pytest.raises(sw.SteerworldError, match="seed was 0 and is now 1"):
        sw.demo("household", tmp_path, replace(plan, seed=1))
    written = (tmp_path / "run.json").read_text()
    (tmp_path / "run.json").write_text(written[:-3])
    with pytest.raises(sw.SteerworldError, match=r"run\.json is not valid JSON"):
        sw.demo("household", tmp_path, plan)
    (tmp_path / "run.json").write_text(written)
    with signalled(at=0) as rest:
        sw.demo("household", tmp_path, plan)
    assert [run.folder.name for run in rest] == ["world", "agent"]


def test_a_demo_that_was_stopped_under_an_earlier_recipe_goes_on_with_that_recipe(tmp_path):
    plan = updated(sw.DemoSettings(), {"demonstrations": 4, "policy_episodes": 0, "near_miss_episodes": 3})
    plan = replace(plan, noisy_episodes=0, clone=sw.CloneSettings(steps=2, batch_tokens=100, compact=TINY))
    plan = replace(plan, world=replace(WORLD, steps=3, max_tokens=8), evaluation=sw.EvalSettings(tasks=1, max_steps=2))
    plan = replace(plan, grpo=sw.GrpoSettings(iterations=1, tasks=1, group=2, max_steps=2))
    with signalled(at=4), pytest.raises(KeyboardInterrupt):
        sw.demo("household", tmp_path, plan)
    record = json.loads((tmp_path / "run.json").read_text())
    for key in ("algorithm", "expert_iteration", "guide", "world_kind"):
        del record["settings"][key]
    (tmp_path / "run.json").write_text(json.dumps(record))
    with signalled(at=0) as rest:
        assert sw.demo("household", tmp_path)["algorithm"] == "grpo"
    assert [run.folder.name for run in rest] == ["world", "agent"]


class Breaking(Cloning):
    def __init__(self, after):
        super().__init__(5)
        self.after = after

    def step(self, sessions, actions):
        if len(self.taken) >= self.after:
            raise KeyboardInterrupt
        return super().step(sessions, actions)


@pytest.mark.parametrize("name", ["out.jsonl", "out.jsonl.gz"])
def test_collecting_goes_on_without_losing_or_repeating_an_episode(start, tmp_path, name):
    how, agent, out = sw.CollectSettings(episodes=12, batch=2), sw.load_agent(start, temperature=1), tmp_path / name
    counts = sw.collect(Cloning(5), tmp_path / "whole.jsonl", how, agent=agent)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sw.collect(Breaking(14), out, how, agent=agent)
        with Path(f"{out}.unfinished").open("a") as file:
            file.write('{"version": 1, "ta')
    with pytest.raises(sw.SteerworldError, match="seed was 0 and is now 1"):
        sw.collect(Cloning(5), out, replace(how, seed=1), agent=agent)
    with locked(Path(f"{out}.unfinished"), out), pytest.raises(sw.SteerworldError, match="Another process"):
        sw.collect(Cloning(5), out, how, agent=agent)
    assert sw.collect(env := Cloning(5), out, how, agent=agent) == counts and len(env.taken) == 4 * 3
    assert list(sw.read_episodes(out)) == list(sw.read_episodes(tmp_path / "whole.jsonl"))
    assert {file.name for file in tmp_path.iterdir()} == {name, "whole.jsonl"}
