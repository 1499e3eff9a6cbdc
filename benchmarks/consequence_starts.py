"""The starts of consequences.py: for each game, a converged clone, a critic of its play and a world."""

import itertools
import json
import statistics
from dataclasses import replace
from functools import cached_property, partial

import steerworld as sw
from steerworld.agent.rollout import run_episodes, shuffled_forever
from steerworld.core.seeds import derive_seed
from steerworld.core.serialisation import updated
from steerworld.evaluation.success import play_once
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks

import science
from parts import SMALL, SMALL_WORLD, TINY, scored_on

SHARED = {"max_steps": 25, "discount": 0.95, "warm_up": 0}
CUT = {}
"""Laid over the settings of every run, whatever its trial has set."""
if TINY:
    CUT = {"tasks": 2, "max_steps": 2}


class Game:
    """One environment's parts of a study. Nothing learns from the tasks in `tune` or `test`."""

    name = ""
    demonstrations = sw.CollectSettings(episodes=100)
    clone = sw.CloneSettings(steps=400)
    warm_up = sw.PpoSettings(tasks=64, iterations=16, critic_warm_up=16, minibatch=96, seed=99, **SHARED)
    world = sw.WorldSettings(
        objective="autoregressive", view="agent", seen_facts=True, history=0, show_spec=False, endings=True, steps=600
    )
    play = sw.EvalSettings(batch=150)

    def __init__(self, study):
        self.study = study
        if TINY:
            self.demonstrations = replace(self.demonstrations, episodes=2)
            self.clone = updated(self.clone, SMALL | {"successes_only": False})
            self.world, self.play = updated(self.world, SMALL_WORLD), replace(self.play, max_steps=2)
            self.warm_up = replace(self.warm_up, iterations=1, critic_warm_up=1, **CUT)
        for name, part in {"start": self.start, "warm-up": self.fit_critic, "world": self.fit_world}.items():
            self.add(name, part)

    def add(self, name, part, *arguments):
        self.study.parts[f"{self.name}-{name}"] = partial(part, *arguments)

    def result(self, name):
        return self.study.result(f"{self.name}-{name}")

    def folder(self, name):
        self.result(name)
        return self.study.out / f"{self.name}-{name}"

    def scored(self, agent, split):
        episodes = play_once(sw.load_agent(agent), self.real, self.ids[split], self.play, "Evaluating")
        wins = [int(episode.outcome == "success") for episode in episodes]
        return {"success": statistics.fmean(wins), "wins": "".join(map(str, wins))}

    def start(self, folder):
        shown = play_tasks(self.real, self.ids["train"], self.demonstrations, None)
        sw.write_episodes(folder / "expert.jsonl.gz", shown, overwrite=True)
        sw.clone_agent(folder / "expert.jsonl.gz", folder, self.clone, overwrite=True)
        return {split: self.scored(folder, split) for split in ("tune", "test")}

    def learn(self, folder, settings, init, world=None):
        """Return the run's summary, and its metrics by iteration."""
        settings, ids = replace(settings, **CUT), self.ids["train"]
        summary = sw.train_agent(self.real, folder, settings, init=init, world=world, task_ids=ids, overwrite=True)
        return summary, [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]

    def fit_critic(self, folder):
        """The critic learns from the clone's play, and the clone stays as it was."""
        return self.learn(folder, self.warm_up, self.folder("start"))[0]

    def fit_world(self, folder):
        """It learns from the demonstrations and the warm-up's episodes, which are played again by their seeds."""
        plan, start = self.warm_up, self.folder("start")
        ids = enumerate(itertools.islice(shuffled_forever(self.ids["train"], plan.seed), plan.iterations * plan.tasks))
        jobs = ((self.real.task(name), derive_seed(plan.seed, *divmod(n, plan.tasks), name)) for n, name in ids)
        agent = sw.load_agent(start, temperature=plan.temperature)
        played = run_episodes(self.real, agent, jobs, max_steps=plan.max_steps, batch=self.play.batch)
        sw.write_episodes(file := folder.with_suffix(".jsonl.gz"), played, overwrite=True)
        return sw.train_world([start / "expert.jsonl.gz", file], folder, self.world, overwrite=True)


class Alfworld(Game):
    name = "alfworld"

    @cached_property
    def real(self):
        return sw.make_env("alfworld")

    @cached_property
    def ids(self):
        train, tune = split_tasks(self.real, sw.DemoSettings(hold_out=300))
        return {"train": train, "tune": scored_on(tune), "test": scored_on(self.real.task_ids("valid"))}


class ScienceWorld(Game):
    """The eight tasks of science.py. Its steps are a thousand times slower, so everything is smaller."""

    name = "scienceworld"
    demonstrations = sw.CollectSettings(episodes=100, max_steps=80)
    clone = replace(science.CLONE, steps=300)
    warm_up = replace(Game.warm_up, tasks=32, iterations=6, critic_warm_up=6)
    world = replace(Game.world, seen_facts=False, history=1, steps=400, max_tokens=192)
    play = sw.EvalSettings(max_steps=25, batch=32)

    @cached_property
    def real(self):
        return science.open_game(self.study.out)

    @cached_property
    def ids(self):
        return science.variations(self.real)
