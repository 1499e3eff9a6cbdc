"""The shop: its audit, its world, and whether steered errors make an agent that survives real ones.

    python benchmarks/steering.py OUT [PART...] [--tiny]

With no part, it runs them all. A finished part is kept in OUT. The recipe was chosen on `valid`, which the parts
`tune-*` score on. Every other score is on `test`.
"""

import copy
import json
import random
import statistics
import time
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import steerworld as sw
from steerworld.checks.binding import bound_episodes
from steerworld.checks.history import world_steps
from steerworld.checks.judge import judge
from steerworld.core.directives import ERRORS
from steerworld.core.serialisation import updated
from steerworld.evaluation.intervals import mean_interval
from steerworld.evaluation.success import play_once
from steerworld.workflows.demo import FAULTS

from parts import SMALL_DEMO, TINY, Parts, expert_recipe
from shop_faults import planted

SEEDS, DEMO = (0, 1, 2), expert_recipe("shop")
GRPO = {"iterations": 70, "group": 4, "max_steps": 12, "learning_rate": 2e-3, "temperature": 1.15}
GRPO |= {"negative_weight": 0, "discount": 0.9, "revisit": 0.3}
RECIPE = updated(DEMO, {"clone": {"steps": 150}, "grpo": GRPO})
"""The demo's start wins too seldom for errors to cost it much, so this one is cloned for longer."""
FLAKY = [f"error {kind} rate=0.1" for kind in ERRORS]
ARMS = {"plain": None, "steered": {"plain": [], "errors": {"weight": 3, "directives": FLAKY}}}
PLAY = sw.EvalSettings(max_steps=20, batch=150)
ENVS, STRESS = ("clean", "flaky"), Path(__file__).parent.parent / "examples/shop/stress.yaml"
SCORED, HELD_OUT, STRESSED = {"valid": 100, "test": None}, {"valid": 50, "test": 100}, 80
"""The tasks that an agent is scored on, each actor's held-out episodes, and the tasks of the stress test."""
if TINY:
    SEEDS, RECIPE, PLAY = (0,), updated(RECIPE, SMALL_DEMO | {"faulty_episodes": 60}), replace(PLAY, max_steps=2)
    SCORED, HELD_OUT, STRESSED = dict.fromkeys(SCORED, 2), dict.fromkeys(HELD_OUT, 1), 1


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        self.real, self.spec = sw.make_env("shop"), self.out / "start" / "spec.yaml"
        self.parts = {name: getattr(self, name) for name in ("start", "data", "audit", "faults", "world", "fidelity")}
        self.parts |= {f"tune-{arm}": partial(self.grpo, arm, 10, "valid") for arm in ARMS}
        self.parts |= {f"{arm}-{seed}": partial(self.grpo, arm, seed, "test") for seed in SEEDS for arm in ARMS}
        self.parts |= {"start-test": lambda _: self.scores(self.out / "start" / "agent", "test"), "stress": self.stress}

    def scores(self, agent, split):
        found, policy = {}, sw.load_agent(agent)
        ids = self.real.task_ids(split)[: SCORED[split]]
        for name, env in (("clean", self.real), ("flaky", sw.steer(self.real, *FLAKY))):
            wins = [int(e.outcome == "success") for e in play_once(policy, env, ids, PLAY, name)]
            found[name] = {"success": statistics.fmean(wins), "wins": "".join(map(str, wins))}
        return found

    def start(self, folder):
        sw.write_env_spec(self.real, self.spec, overwrite=True)
        shown = folder / "expert.jsonl.gz"
        sw.collect(self.real, shown, sw.CollectSettings(episodes=RECIPE.demonstrations), overwrite=True)
        sw.clone_agent(shown, folder / "agent", RECIPE.clone, overwrite=True)
        return self.scores(folder / "agent", "valid")

    def data(self, folder):
        """Like the demo's for training. The held-out episodes are of the same actors, in equal numbers."""
        self.result("start")
        policy, steps = sw.load_agent(self.out / "start" / "agent", temperature=RECIPE.grpo.temperature), Counter()
        for name, env, actor, count in (
            ("policy", self.real, "policy", RECIPE.policy_episodes),
            ("near-miss", self.real, "near-miss", RECIPE.near_miss_episodes),
            ("noisy", self.real, "noisy", RECIPE.noisy_episodes),
            ("faulty", sw.steer(self.real, mix=FAULTS), "expert", RECIPE.faulty_episodes),
            ("expert", self.real, "expert", 0),
        ):
            for split, episodes in (("train", count), *HELD_OUT.items()):
                if episodes:
                    how = sw.CollectSettings(
                        episodes=episodes, actor=actor, split=split, max_steps=RECIPE.grpo.max_steps
                    )
                    agent, file = policy if actor == "policy" else None, folder / f"{split}-{name}.jsonl.gz"
                    steps[split] += sw.collect(env, file, how, agent=agent, overwrite=True)["real_steps"]
        return dict(steps)

    def files(self, split, faulty=True):
        self.result("data")
        return [file for file in sorted(self.out.glob(f"data/{split}-*")) if faulty or "faulty" not in file.name]

    def audit(self, _):
        found = sw.audit([*self.files("train"), *self.files("test")], spec=self.spec)
        untested = [check for check, row in found["chances"].items() if not row["tested"]]
        return {key: found[key] for key in ("episodes", "steps", "violations", "goals", "causes")} | {
            "untested": untested
        }

    def faults(self, _):
        """Each fault is judged alone, against the ledger of the true episode up to there."""
        episodes = [episode for file in self.files("test", faulty=False) for episode in sw.read_episodes(file)]
        found = defaultdict(Counter)
        for number, episode in enumerate(bound_episodes(episodes, self.spec)):
            for kind, before, action, text in planted(episode, random.Random(number)):
                ledger = next(copy.deepcopy(one) for one, s in world_steps(before) if s is before.steps[-1])
                for checks in ("generic", "all"):
                    verdicts = judge(ledger, action, sw.Prediction(text=text), checks)
                    found[kind][checks] += any(verdict.result == "fail" for verdict in verdicts)
                found[kind]["planted"] += 1
        return {kind: dict(counts) for kind, counts in sorted(found.items())}

    def world(self, folder):
        files, began = self.files("train"), time.process_time()
        summary = sw.train_world(files, folder, RECIPE.world, spec=self.spec, overwrite=True)
        summary["core_minutes"] = (time.process_time() - began) / 60
        return summary | {"valid": self.fidelity(folder, "valid")}

    def fidelity(self, _, split="test"):
        world = sw.load_world(self.out / "world")
        return sw.evaluate_world(world, self.files(split, faulty=False), obedience=True, mistakes=30)

    def simulator(self):
        self.result("world")
        return sw.Simulator(self.real, sw.load_world(self.out / "world"))

    def grpo(self, arm, seed, split, folder):
        env = sw.steer(self.simulator(), mix=ARMS[arm]) if ARMS[arm] else self.simulator()
        settings, init = replace(RECIPE.grpo, seed=seed), self.out / "start" / "agent"
        summary = sw.train_agent(env, folder, settings, init=init, overwrite=True)
        return {key: summary[key] for key in ("real_steps", "rejected_episodes", "seconds")} | self.scores(
            folder, split
        )

    def stress(self, _):
        env, found = sw.steer(self.simulator(), mix=STRESS), {}
        for name in ("plain-0", "steered-0"):
            self.result(name)
            settings = replace(PLAY, split="test", tasks=STRESSED)
            found[name] = sw.evaluate_agent(sw.load_agent(self.out / name), env, settings)["by_directive"]
        return found


def headline(results):
    """Intervals are over the tasks, with each task's result averaged over the seeds."""

    def by_task(runs, env):
        return [statistics.fmean(map(int, task)) for task in zip(*(run[env]["wins"] for run in runs), strict=True)]

    runs = {"start": [results["start-test"]]} | {arm: [results[f"{arm}-{seed}"] for seed in SEEDS] for arm in ARMS}
    found = {f"{name}, {env}": statistics.fmean(by_task(some, env)) for name, some in runs.items() for env in ENVS}
    for new, old, env in (("plain", "start", "clean"), ("steered", "plain", "flaky"), ("steered", "plain", "clean")):
        gains = [a - b for a, b in zip(by_task(runs[new], env), by_task(runs[old], env), strict=True)]
        found[f"{new} over {old}, {env}"] = {"difference": statistics.fmean(gains), "interval": mean_interval(gains)}
    return found


if __name__ == "__main__":
    results = Study().main()
    if "start-test" in results and all(f"{arm}-{seed}" in results for arm in ARMS for seed in SEEDS):
        results["headline"] = headline(results)
    print(json.dumps(results, indent=2))
