"""Learning in eight of ScienceWorld's tasks: a converged clone, a world, and both algorithms inside it.

    python benchmarks/science.py OUT [PART...] [--tiny]

One seed, with the learning settings that were tuned in the houses. Each agent is scored on test variations, and on
training variations that nothing learns from. `obstacles` counts what the gold paths ask of an agent that it cannot see.
"""

import json
import re
from dataclasses import replace
from functools import cache, partial

import torch

import steerworld as sw
from steerworld.core.files import write_json
from steerworld.core.seeds import keyed_random
from steerworld.core.serialisation import from_plain, to_plain, updated
from steerworld.evaluation.intervals import change_interval
from steerworld.evaluation.success import play_once, score
from steerworld.workflows.collect import play_tasks

from parts import SMALL, SMALL_EXPERT_ITERATION, SMALL_GRPO, SMALL_WORLD, TINY, Parts

TASKS = ("find-living-thing", "find-non-living-thing", "find-plant", "find-animal", "test-conductivity")
TASKS += ("lifespan-longest-lived", "lifespan-shortest-lived", "lifespan-longest-lived-then-shortest-lived")
TRAIN, TUNE, TEST = 50, 8, 16
"""Variations of each task."""
DEMONSTRATIONS, STEPS, STARTS = 104, 40, (300, 600)
PLAY = {"near-miss": 130, "noisy": 130}
CLONE = sw.CloneSettings(show_tools=False)
WORLD = sw.WorldSettings(objective="autoregressive", history=0, show_spec=False, steps=1000, max_tokens=384)
SIMULATOR = sw.SimulatorSettings(resamples=2)
ARMS = {
    "expert-iteration": sw.ExpertIterationSettings(iterations=6, tasks=200, tries=6),
    "grpo": sw.GrpoSettings(iterations=60, tasks=12, group=4, max_steps=25),
}
if TINY:
    TASKS, TRAIN, TUNE, TEST, DEMONSTRATIONS, STEPS, STARTS = TASKS[:1], 2, 1, 2, 2, 2, (2,)
    PLAY, CLONE = dict.fromkeys(PLAY, 1), updated(CLONE, SMALL | {"successes_only": False})
    WORLD, small = updated(WORLD, SMALL_WORLD), (SMALL_EXPERT_ITERATION, SMALL_GRPO)
    ARMS = {name: updated(arm, changes) for (name, arm), changes in zip(ARMS.items(), small, strict=True)}


def words(text):
    return set(re.findall(r"[a-z]+", text.lower()))


def by_task(episodes):
    kinds = sorted({episode.task.kind for episode in episodes})
    shares = {kind: score([one for one in episodes if one.task.kind == kind])["success"] for kind in kinds}
    return {key: score(episodes)[key] for key in ("success", "interval")} | {"by_task": shares}


def kept_task(out, load, task_id):
    """The engine takes a third of a second to load a task, so they are kept on disk."""
    file = out / "tasks" / f"{task_id}.json"
    if not file.exists():
        write_json(file, to_plain(load(task_id)))
    return from_plain(sw.Task, json.loads(file.read_text()))


def open_game(out):
    real = sw.make_env("scienceworld", tasks=TASKS, simplifications="easy", workers=1)
    real.task = cache(partial(kept_task, out, real.task))
    return real


def variations(real):
    found = {"train": [], "tune": [], "test": []}
    for task in TASKS:
        rng, ids = keyed_random("science", task), real.task_ids
        train, test = ([one for one in ids(split) if one.startswith(f"{task}/")] for split in ("train", "test"))
        train = rng.sample(train, TRAIN + TUNE)
        found["train"] += train[:TRAIN]
        found["tune"] += train[TRAIN:]
        found["test"] += rng.sample(test, TEST)
    return found


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        self.real = open_game(self.out)
        self.scored_on = variations(self.real)
        self.train = self.scored_on["train"]
        self.parts = {"demonstrations": self.demonstrations, "start": self.start, "before": self.before}
        self.parts |= {name: partial(self.play, name) for name in PLAY}
        self.parts |= {"world": self.world, "fidelity": self.fidelity, "obstacles": self.obstacles}
        self.parts |= {name: partial(self.arm, name) for name in ARMS}

    def file(self, part):
        self.result(part)
        return self.out / f"{part}.jsonl.gz"

    def collect(self, folder, plan, agent=None):
        episodes = list(play_tasks(self.real, self.train, plan, agent))
        sw.write_episodes(folder.with_suffix(".jsonl.gz"), episodes, overwrite=True)
        return score(episodes)

    def played(self, agent, split, env=None):
        actor = agent if isinstance(agent, sw.Actor) else sw.load_agent(agent)
        return play_once(actor, env or self.real, self.scored_on[split], sw.EvalSettings(max_steps=STEPS), "Scoring")

    def demonstrations(self, folder):
        return self.collect(folder, sw.CollectSettings(episodes=DEMONSTRATIONS, max_steps=2 * STEPS))

    def start(self, folder):
        """The clone is that of the length which does best on the tuning variations."""
        tried = {}
        for steps in STARTS:
            sw.clone_agent(
                self.file("demonstrations"), folder / str(steps), replace(CLONE, steps=steps), overwrite=True
            )
            tried[steps] = by_task(self.played(folder / str(steps), "tune"))
        return tried

    def agent(self):
        tried = self.result("start")
        return self.out / "start" / max(tried, key=lambda steps: tried[steps]["success"])

    def before(self, folder):
        episodes = self.played(self.agent(), "test")
        sw.write_episodes(folder.with_suffix(".jsonl.gz"), episodes, overwrite=True)
        return by_task(episodes)

    def play(self, actor, folder):
        plan = sw.CollectSettings(actor=actor, episodes=PLAY[actor], noise=0.3, max_steps=min(STEPS, 25))
        return self.collect(folder, plan, sw.load_agent(self.agent(), temperature=1.0))

    def world(self, folder):
        return sw.train_world([self.file(part) for part in ("demonstrations", *PLAY)], folder, WORLD, overwrite=True)

    def fidelity(self, _):
        self.result("world")
        return sw.evaluate_world(sw.load_world(self.out / "world"), self.file("before"), mistakes=20)

    def obstacles(self, _):
        """By task, the share of test gold paths that focus on a thing not yet shown, or in no demonstration."""
        shown = sw.read_episodes(self.file("demonstrations"))
        known = words(" ".join(step.action.text for episode in shown for step in episode.steps))
        found = {}
        for episode in self.played(self.real.expert(), "test"):
            seen, blind, new = words(f"{episode.task.spec.task} {episode.task.opening}"), False, False
            for step in episode.steps:
                if step.action.text.startswith("focus on"):
                    name = words(step.action.text) - {"focus", "on", "in", "inventory", "baby", "egg", "adult"}
                    blind, new = blind or not name <= seen, new or not name <= known
                seen |= words(step.observation)
            found.setdefault(episode.task.kind, []).append((blind, new))
        return {
            task: {"not_shown": sum(b for b, _ in rows) / len(rows), "new": sum(n for _, n in rows) / len(rows)}
            for task, rows in found.items()
        }

    def arm(self, name, folder):
        self.result("world")
        simulator = sw.Simulator(self.real, sw.load_world(self.out / "world"), SIMULATOR)
        if not (folder / "summary.json").exists():
            sw.train_agent(simulator, folder, ARMS[name], init=self.agent(), task_ids=self.train)
        episodes = self.played(folder, "test")
        sw.write_episodes(folder / "test.jsonl.gz", episodes, overwrite=True)
        return {
            "test": by_task(episodes),
            "gain_interval": change_interval(list(sw.read_episodes(self.file("before"))), episodes),
            "tune": by_task(self.played(folder, "tune")),
            "simulated_tune": score(self.played(folder, "tune", simulator)),
            "training": json.loads((folder / "summary.json").read_text()),
        }


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(json.dumps(Study().main(), indent=2))
