"""Does the value of what comes next teach more than real returns alone? PPO, branches and WM-PPO.

    python benchmarks/consequences.py OUT [PART...] [--tiny]

With no part, it runs them all. A finished part is kept in OUT and not run again, so the study can be stopped, and two
processes can share it once a game's `warm-up` and `world` are done. Each call ends by printing the results so far.

Every arm starts from one converged clone of 100 demonstrations and one critic, and gets the same real steps. Each has
as many trials on ALFWorld's tuning games, and keeps the best, for ScienceWorld too.
"""

import json
import statistics
import time
from dataclasses import replace
from unittest.mock import patch

import steerworld as sw
from steerworld.core.serialisation import updated
from steerworld.evaluation.intervals import mean_interval

from consequence_starts import SHARED, Alfworld, ScienceWorld
from parts import TINY, Parts

SEEDS = {"alfworld": (0, 1, 2), "scienceworld": (0,)}
STEPS = {"alfworld": 12_000, "scienceworld": 4_000}
COMMON = SHARED | {"learning_rate": 1.2e-3, "critic_learning_rate": 5e-4, "minibatch": 160, "gae_lambda": 0.5}
COMMON |= {"negative_weight": 0.2, "mean_over": "actions"}
ARMS = {
    "ppo": sw.PpoSettings(tasks=44, **COMMON),
    "branches": sw.PpoSettings(tasks=28, branches=1, **COMMON),
    "wm-ppo": sw.WmPpoSettings(tasks=28, branches=1, **COMMON),
}
FAST = {"learning_rate": 3e-3, "negative_weight": 0.05, "minibatch": 96}
STRICT = FAST | {"refusal_penalty": 1}
PLAIN = ({}, FAST, STRICT, STRICT | {"learning_rate": 1.5e-3}, STRICT | {"learning_rate": 5e-3})
PLAIN += (STRICT | {"refusal_penalty": 4},)
REFUSALS = {"candidates": 6, "gate": False, "value_strength": 0, "lookahead": {"refusal_penalty": 0.3, "tie": 0.05}}
FROZEN = STRICT | {"world": {"frozen": True}}
ADVISED = (
    {"advice_steps": True},
    FAST | REFUSALS | {"policy_strength": 2, "advice_steps": True},
    FAST | REFUSALS | {"policy_strength": 2, "learning_rate": 1.5e-3},
    FAST | REFUSALS | {"policy_strength": 2, "balanced_advice": False},
    FROZEN | {"gate": False, "value_strength": 0, "lookahead": {"refusal_penalty": 0.3, "tie": 0.2}},
    FROZEN | {"policy_strength": 0.4, "balanced_advice": False, "lookahead": {"refusal_penalty": 0.3, "tie": 0.1}},
)
TRIALS = {
    arm: [trials[0], *(trial | {"tasks": tasks} for trial in trials[1:])]
    for arm, trials, tasks in (("ppo", PLAIN, 32), ("branches", PLAIN, 20), ("wm-ppo", ADVISED, 20))
}
COUNTS = "pairs pairs_right pairs_wrong world_steps world_exact decision_points advice_rows"
OFFLINE = sw.DiagnoseSettings(
    max_steps=SHARED["max_steps"], offline_episodes=2000, candidates=6, continuations=1, batch=150
)
OFFLINE = updated(OFFLINE, {"learning_rate": 1.5e-3, "cool_down": 0.5, "lookahead": REFUSALS["lookahead"]})
if TINY:
    SEEDS, STEPS = dict.fromkeys(SEEDS, (0,)), dict.fromkeys(STEPS, 4)
    TRIALS = {arm: trials[-1:] for arm, trials in TRIALS.items()}
    OFFLINE = replace(OFFLINE, max_steps=2, offline_episodes=2)


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        house = Alfworld(self)
        house.add("offline", self.offline, house)
        for arm, trials in TRIALS.items():
            for number, trial in enumerate(trials):
                house.add(f"trial-{arm}-{number}", self.run, house, updated(ARMS[arm], trial | {"seed": 10}), "tune")
        science = ScienceWorld(self)
        science.add("ungated", self.run_tuned, science, "wm-ppo", {"gate": False})
        for game in (house, science):
            for seed in SEEDS[game.name]:
                for arm in ARMS:
                    game.add(f"{arm}-{seed}", self.run_tuned, game, arm, {"seed": seed})

    def offline(self, game, _):
        """`agent diagnose` of the start, on the test games."""
        agent, world = game.folder("warm-up"), game.folder("world")
        with patch.object(game.real, "task_ids", lambda _, ids=game.ids["test"]: ids):
            return sw.diagnose_agent(agent, game.real, OFFLINE, world=world, task_ids=game.ids["train"])

    def run(self, game, settings, split, folder):
        init, world = game.folder("warm-up"), game.folder("world") if isinstance(settings, sw.WmPpoSettings) else None
        began = time.process_time()
        summary, logged = game.learn(folder, replace(settings, step_budget=STEPS[game.name]), init, world)
        summary["core_seconds"] = time.process_time() - began
        counts = {key: sum(row[key] for row in logged) for key in COUNTS.split() if key in logged[0]}
        return summary | counts | game.scored(folder, split)

    def run_tuned(self, game, arm, changes, folder):
        best = max(range(len(TRIALS[arm])), key=lambda n: self.result(f"alfworld-trial-{arm}-{n}")["success"])
        return self.run(game, updated(ARMS[arm], TRIALS[arm][best] | changes), "test", folder)


def by_task(runs):
    """Each task's share of wins over those runs."""
    return [statistics.fmean(map(int, task)) for task in zip(*(run["wins"] for run in runs), strict=True)]


def mean(values):
    return {"mean": statistics.fmean(values), "interval": mean_interval(values)}


def headline(results, game):
    """Intervals are over the tasks, with each task's result averaged over the seeds."""
    runs = {arm: [results[f"{game}-{arm}-{seed}"] for seed in SEEDS[game]] for arm in ARMS}
    wins = {"start": by_task([results[f"{game}-start"]["test"]])} | {arm: by_task(runs[arm]) for arm in ARMS}
    found = {name: mean(some) for name, some in wins.items()}
    for arm in ("start", "ppo", "branches"):
        found[f"wm-ppo over {arm}"] = mean([a - b for a, b in zip(wins["wm-ppo"], wins[arm], strict=True)])
    ours, theirs = (sum(run["core_seconds"] for run in runs[arm]) for arm in ("wm-ppo", "branches"))
    return found | {"cost over branches": ours / theirs}


if __name__ == "__main__":
    results = Study().main()
    for game, seeds in SEEDS.items():
        if all(f"{game}-{arm}-{seed}" in results for arm in ARMS for seed in seeds):
            results[f"{game}-headline"] = headline(results, game)
    print(json.dumps(results, indent=2))
