"""Does the value of what comes next teach more than real returns alone? PPO, branches and WM-PPO on ALFWorld.

    python benchmarks/consequences.py OUT [PART...]

With no part, it runs them all. A finished part is kept in OUT and not run again, so the study can be stopped, and
two processes can share it once `warm-up` is done. Each call ends by printing the results so far.

Every arm starts from one weak agent and one critic, and gets the same real steps. 300 training games are kept out of
every part. Each arm tries the same settings on them, and keeps its best.
"""

import json
import statistics
from dataclasses import replace
from functools import partial

import steerworld as sw
from steerworld.core.records import updated
from steerworld.evaluation.intervals import mean_interval
from steerworld.evaluation.success import play_once
from steerworld.workflows.collection import play_tasks
from steerworld.workflows.demonstration import _divide

from parts import Parts

SEEDS, STEPS, TUNING_STEPS = (0, 1, 2), 20_000, 8_000
SHARED = {"max_steps": 20, "discount": 0.95, "warm_up": 0}
ARMS = {
    "ppo": sw.PpoSettings(tasks=44, **SHARED),
    "branches": sw.PpoSettings(branches=3, **SHARED),
    "wm-ppo": sw.WmPpoSettings(**SHARED),
}
TRIALS = ({"learning_rate": 5e-4}, {"learning_rate": 1.2e-3})
VARIANTS = {
    "policy-channel": {"value_strength": 0},
    "value-channel": {"policy_strength": 0},
    "no-gate": {"gate": False},
    "frozen-world": {"world": {"frozen": True}},
    "no-endings": {"lookahead": {"endings": False}},
    "samples": {"lookahead": {"samples": 3}},
    "checks": {"lookahead": {"checks": True}},
    "paper-window": {"gate_pairs": 0},
}
COUNTS = (
    "pairs pairs_right pairs_wrong transitions discarded_transitions world_steps world_exact "
    "wins_foreseen wins_missed wins_imagined"
)


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        self.real = sw.make_env("alfworld")
        self.train, self.held_out = _divide(self.real, sw.DemoSettings(hold_out=300))
        self.parts = {"start": self.start, "world": self.world, "warm-up": self.warm_up}
        for arm in ARMS:
            self.parts |= {f"tune-{arm}-{n}": partial(self.tune, arm, trial) for n, trial in enumerate(TRIALS)}
            self.parts |= {f"{arm}-{seed}": partial(self.run, arm, {"seed": seed}) for seed in SEEDS}
        self.parts |= {name: partial(self.run, "wm-ppo", changes) for name, changes in VARIANTS.items()}

    def wins(self, agent, ids):
        episodes = play_once(sw.load_agent(agent), self.real, ids, sw.EvalSettings(batch=150), "Evaluating")
        return [int(episode.outcome == "success") for episode in episodes]

    def validate(self, agent):
        wins = self.wins(agent, self.real.task_ids("valid"))
        return {"success": statistics.fmean(wins), "wins": "".join(map(str, wins))}

    def start(self, folder):
        recipe = sw.DemoSettings()
        shown = play_tasks(self.real, self.train, sw.CollectSettings(episodes=recipe.demonstrations), None)
        sw.write_episodes(folder / "expert.jsonl.gz", shown, overwrite=True)
        return sw.clone_agent(folder / "expert.jsonl.gz", folder, recipe.clone, overwrite=True) | self.validate(folder)

    def world(self, folder):
        """The demonstrations stand in for the pretraining of the paper's world model. They cost no more steps."""
        self.result("start")
        settings = sw.WorldSettings(objective="autoregressive", view="agent", steps=600)
        return sw.train_world(self.out / "start" / "expert.jsonl.gz", folder, settings, overwrite=True)

    def warm_up(self, folder):
        """The critic and the world learn from the agent's play. The agent stays as weak as it was."""
        self.result("world")
        settings = replace(
            ARMS["wm-ppo"], tasks=64, iterations=32, warm_up=32, critic_warm_up=32, minibatch=128, seed=99
        )
        return self.learn(folder, settings, self.out / "start", self.out / "world")

    def learn(self, folder, settings, init, world):
        world = world if isinstance(settings, sw.WmPpoSettings) else None
        return sw.train_agent(self.real, folder, settings, init=init, world=world, task_ids=self.train, overwrite=True)

    def go_on(self, folder, settings):
        self.result("warm-up")
        summary = self.learn(folder, settings, self.out / "warm-up", self.out / "warm-up" / "world")
        logged = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        return summary | {key: sum(row[key] for row in logged) for key in COUNTS.split() if key in logged[0]}

    def tune(self, arm, trial, folder):
        summary = self.go_on(folder, updated(ARMS[arm], trial | {"step_budget": TUNING_STEPS, "seed": 10}))
        return summary | {"success": statistics.fmean(self.wins(folder, self.held_out)), "trial": trial}

    def tuned(self, arm):
        trials = [self.result(f"tune-{arm}-{n}") for n in range(len(TRIALS))]
        return updated(ARMS[arm], max(trials, key=lambda trial: trial["success"])["trial"])

    def run(self, arm, changes, folder):
        return self.go_on(folder, updated(self.tuned(arm), changes | {"step_budget": STEPS})) | self.validate(folder)


def by_game(results, names):
    """Each game's share of wins over those runs."""
    return [statistics.fmean(map(int, game)) for game in zip(*(results[name]["wins"] for name in names), strict=True)]


def compare(first, second):
    differences = [a - b for a, b in zip(first, second, strict=True)]
    return {"difference": statistics.fmean(differences), "interval": mean_interval(differences)}


def headline(results):
    """Intervals are over the games, with each game's result averaged over the seeds."""
    arms = {arm: by_game(results, [f"{arm}-{seed}" for seed in SEEDS]) for arm in ARMS}
    found = {arm: {"success": statistics.fmean(games), "interval": mean_interval(games)} for arm, games in arms.items()}
    found |= {f"wm-ppo over {arm}": compare(arms["wm-ppo"], arms[arm]) for arm in ("ppo", "branches")}
    variants = (name for name in VARIANTS if name in results)
    return found | {f"{name} over wm-ppo": compare(by_game(results, [name]), arms["wm-ppo"]) for name in variants}


if __name__ == "__main__":
    results = Study().main()
    if all(f"{arm}-{seed}" in results for arm in ARMS for seed in SEEDS):
        results["headline"] = headline(results)
    print(json.dumps(results, indent=2))
