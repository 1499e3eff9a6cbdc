"""The ALFWorld episodes that the speed and backbone benchmarks share. Each file is made once, in OUT."""

import json

import steerworld as sw
from steerworld.core.files import write_json
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks

from parts import TINY

_SIZES = {"train": (2400, 600), "tune": (48, 16), "test": (150, 50)}
if TINY:
    _SIZES = {"train": (10, 10), "tune": (1, 1), "test": (2, 2)}


def episodes(out, name, environment="alfworld"):
    """Near-miss and noisy play: `train` and `tune` in different training games, and `test` in the validation games."""
    file = out / f"{name}.jsonl.gz"
    if not file.exists():
        env = sw.make_env(environment)
        train, tune = split_tasks(env, sw.DemoSettings(hold_out=300))
        ids = {"train": train, "tune": tune, "test": env.task_ids("valid")}[name]
        actors = zip(("near-miss", "noisy"), _SIZES[name], strict=True)
        plans = [sw.CollectSettings(actor=actor, episodes=count, max_steps=20) for actor, count in actors]
        sw.write_episodes(file, (episode for plan in plans for episode in play_tasks(env, ids, plan, None)))
    return list(sw.read_episodes(file))


def kept(out, name, measure):
    """A finished part is kept in OUT and not run again."""
    file = out / f"{name}.json"
    if not file.exists():
        write_json(file, measure())
    return json.loads(file.read_text())
