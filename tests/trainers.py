"""A short run of each trainer. As a program, `trainers.py INPUTS OUT KIND...` makes each in OUT/KIND."""

import json
import sys
import warnings
from dataclasses import replace
from pathlib import Path

from safetensors.torch import load_file

import steerworld as sw

from corridor import MOVES, Cloning
from helpers import TINY, Script, household_episodes, run

WORLD = sw.WorldSettings(steps=8, batch_tokens=500, compact=replace(TINY, layers=1), history=0, relabel_rate=0.5)
PPO = sw.PpoSettings(iterations=3, tasks=3, branches=1, minibatch=8)


class Lossy(Cloning):
    """Its outages fall on the last two of every three tasks that are asked for, which are the second process's."""

    asked = 0

    def task(self, task_id):
        self.asked += 1
        return replace(super().task(task_id), kind="fine" if self.asked % 3 == 1 else "lost")

    def reset(self, tasks, seeds):
        lost = sw.Feedback(observation="", outcome="errored", error="It is down.")
        starts = super().reset(tasks, seeds)
        return [(own, first if task.kind == "fine" else lost) for task, (own, first) in zip(tasks, starts, strict=True)]


def prepare(folder, start, llama):
    """Writes the inputs."""
    sw.write_episodes(folder / "logs.jsonl", household_episodes(6))
    walks = [run(Cloning(), Script(a, b, c), "0")[0] for a in MOVES for b in MOVES for c in MOVES]
    sw.write_episodes(folder / "walks.jsonl", walks)
    how = replace(WORLD, steps=30, objective="autoregressive", view="agent", history=None, relabel_rate=0.0)
    sw.train_world(folder / "walks.jsonl", folder / "world", replace(how, learning_rate=2e-2))
    (folder / "models.json").write_text(json.dumps({"start": str(start), "llama": llama}))
    return folder


def train(kind, inputs, out, **changes):
    start, llama = json.loads((inputs / "models.json").read_text()).values()
    logs, overwrite = inputs / "logs.jsonl", changes.pop("overwrite", False)
    env = Lossy(7) if kind.endswith("-lossy") else Cloning(7)
    grpo = sw.GrpoSettings(
        iterations=3, tasks=3, group=5, kl=0.1, revisit=0.4, steady=kind == "steady", keep_best=2 * (kind == "steady")
    )
    online = sw.OnlineWorldSettings(max_tokens=8, objective="diffusion" if kind == "wm-ppo-diffusion" else None)
    pretrained = replace(WORLD, model=llama, steps=3, relabel_rate=0.0, batch_tokens=900, pass_tokens=200)
    worlds = {
        "world": WORLD,
        "streamed": replace(WORLD, shard_megabytes=0.01, steps=12, batch_tokens=1500),
        "one-row": replace(WORLD, batch_tokens=1),
        "lora": replace(pretrained, lora_rank=2),
        "fsdp": replace(pretrained, fsdp=True, gradient_checkpointing=True),
    }
    if kind in worlds:
        return sw.train_world(logs, out, replace(worlds[kind], **changes), overwrite=overwrite)
    if kind == "clone":
        how = sw.CloneSettings(steps=6, batch_tokens=600, compact=TINY, successes_only=False)
        return sw.clone_agent(logs, out, replace(how, **changes), overwrite=overwrite)
    extras = {"init": start, "overwrite": overwrite}
    if kind in ("steady", "expert-iteration"):
        extras["demonstrations"] = inputs / "walks.jsonl"
    if kind == "expert-iteration":
        how = sw.ExpertIterationSettings(
            iterations=3, tasks=5, tries=3, replays=2, steps=2, batch_tokens=100, keep_best=2
        )
        return sw.train_agent(env, out, replace(how, **changes), **extras)
    if kind == "refreshed":
        env = sw.Simulator(env, sw.load_world(inputs / "world"), sw.SimulatorSettings(reward="replay"))
        extras["refresh"] = sw.RefreshSettings(rounds=2, episodes=5, steps=2, batch_tokens=100)
        grpo = replace(grpo, max_steps=3)
    advised = sw.WmPpoSettings(**vars(PPO) | {"iterations": 5, "warm_up": 2, "gate": False, "world": online})
    how = advised if kind.startswith("wm-ppo") else PPO if kind.startswith("ppo") else grpo
    return sw.train_agent(env, out, replace(how, **changes), **extras)


def weights(folder):
    files = sorted(folder.rglob("*.safetensors"))
    return {f"{file.relative_to(folder)}:{key}": one for file in files for key, one in load_file(file).items()}


def record(folder):
    """What the run wrote of itself, but for its times."""
    lines = [(folder / "summary.json").read_text(), *(folder / "metrics.jsonl").read_text().splitlines()]
    return [{key: value for key, value in json.loads(line).items() if key != "seconds"} for line in lines]


def files(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[3:]:
        with sw.distributed(), sw.quiet():
            train(name, Path(sys.argv[1]), Path(sys.argv[2], name))
