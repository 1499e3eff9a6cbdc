"""Does the value of what comes next teach more than real returns alone? PPO, branches and WM-PPO on ALFWorld.

    python benchmarks/consequences.py OUT [PART...] [--tiny]

With no part, it runs them all. A finished part is kept in OUT and not run again, so the study can be stopped, and
two processes can share it once `warm-up` is done. Each call ends by printing the results so far.

Every arm starts from one weak agent and one critic, and gets the same real steps. 300 training games are kept out of
every part. On them each arm has six short trials and then five of full length, and keeps the best of those five.
"""

import itertools
import json
import statistics
from dataclasses import replace
from functools import partial

import steerworld as sw
from steerworld.agent.rollout import run_episodes, shuffled_forever
from steerworld.core.seeds import derive_seed
from steerworld.core.serialisation import updated
from steerworld.domains.house.env.environment import Alfworld
from steerworld.evaluation.intervals import mean_interval
from steerworld.evaluation.success import play_once
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks

from parts import SMALL_WORLD, TINY, Parts, expert_recipe, scored_on

SEEDS, STEPS, TUNING_STEPS = (0, 1, 2), 16_000, 8_000
SHARED = {"max_steps": 20, "discount": 0.95, "warm_up": 0}
ARMS = {
    "ppo": sw.PpoSettings(tasks=44, **SHARED),
    "branches": sw.PpoSettings(branches=3, **SHARED),
    "wm-ppo": sw.WmPpoSettings(**SHARED),
}
WARM_UP = replace(ARMS["wm-ppo"], tasks=64, iterations=32, warm_up=32, critic_warm_up=32, minibatch=128, seed=99)
WORLD = sw.WorldSettings(objective="autoregressive", view="agent", steps=600)
SLOW, FAST = {"learning_rate": 5e-4}, {"learning_rate": 1.2e-3}
SHORT = FAST | {"minibatch": 96, "gae_lambda": 0.4}
NARROW = SHORT | {"tasks": 28, "branches": 1}
GENTLE = FAST | {"minibatch": 160, "gae_lambda": 0.7, "negative_weight": 0.2, "mean_over": "actions"}
STEADY = GENTLE | {"critic_learning_rate": 5e-4, "gae_lambda": 0.5}
FEW, SCALED = STEADY | {"tasks": 28, "branches": 1}, {"balanced_advice": False}
TRIALS = {
    "ppo": (SLOW, FAST, SHORT, SHORT | {"minibatch": 256, "learning_rate": 2.5e-3}, GENTLE, STEADY),
    "branches": (SLOW, FAST, SHORT, NARROW, GENTLE, FEW),
    "wm-ppo": (
        SLOW | {"world": {"seen_facts": False}},
        FAST,
        SHORT,
        NARROW | {"candidates": 8, "policy_strength": 2},
        GENTLE | SCALED,
        FEW | SCALED | {"policy_strength": 4},
    ),
}
FINALS = {
    "ppo": (
        STEADY,
        STEADY | {"learning_rate": 2e-3},
        STEADY | {"tasks": 28, "minibatch": 96},
        STEADY | {"negative_weight": 0.05},
        STEADY | {"gae_lambda": 0.2},
    ),
    "branches": (
        FEW,
        FEW | {"learning_rate": 2e-3},
        FEW | {"tasks": 18, "minibatch": 96},
        FEW | {"negative_weight": 0.05},
        FEW | {"gae_lambda": 0.2},
    ),
    "wm-ppo": (
        FEW | SCALED | {"min_margin": 0.1, "policy_strength": 2},
        FEW | SCALED | {"min_margin": 0.1, "policy_strength": 2, "value_strength": 0, "candidates": 8},
        FEW | SCALED | {"min_margin": 0.2, "policy_strength": 1, "candidates": 8},
        FEW,
        FEW | {"min_margin": 0.05, "policy_strength": 0.4},
    ),
}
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
    "wins_foreseen wins_missed wins_imagined decision_points advice_rows"
)
FACTS_STEPS, REPLAYED, TIMED, PLAY = 700, 20, 3, sw.EvalSettings(batch=150)
"""The facts world's training, and the iterations of the warm-up that it learns from and that `timing` takes."""
DIAGNOSIS = sw.DiagnoseSettings(max_steps=SHARED["max_steps"], offline_episodes=250, continuations=2, batch=150)
CUT_KINDS = {}
"""Laid over the settings of every run, whatever its trial has set."""
if TINY:
    SEEDS, STEPS, TUNING_STEPS, FACTS_STEPS, REPLAYED, TIMED = (0,), 4, 4, 2, 1, 1
    TRIALS, FINALS = ({arm: trials[:1] for arm, trials in stage.items()} for stage in (TRIALS, FINALS))
    CUT_KINDS, WORLD, PLAY = {"tasks": 2, "max_steps": 2}, updated(WORLD, SMALL_WORLD), replace(PLAY, max_steps=2)
    WARM_UP = replace(WARM_UP, iterations=1, warm_up=1, critic_warm_up=1, **CUT_KINDS)
    DIAGNOSIS = replace(DIAGNOSIS, max_steps=2, offline_episodes=2)


class HeldOut(Alfworld):
    def __init__(self, ids):
        super().__init__()
        self.task_ids = lambda _: ids


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        self.real = sw.make_env("alfworld")
        self.train, self.held_out = split_tasks(self.real, sw.DemoSettings(hold_out=300))
        self.held_out = scored_on(self.held_out)
        self.parts = {"start": self.start, "history-world": self.history_world, "warm-up": self.warm_up}
        self.parts |= {"play": self.play, "facts-world": self.facts_world}
        self.parts |= {
            "diagnosis-history": partial(self.diagnosis, "warm-up/world"),
            "diagnosis-facts": partial(self.diagnosis, "facts-world"),
        }
        for arm in ARMS:
            self.parts |= {
                f"tune-{arm}-{n}": partial(self.tune, arm, one, TUNING_STEPS) for n, one in enumerate(TRIALS[arm])
            }
            self.parts |= {f"final-{arm}-{n}": partial(self.tune, arm, one, STEPS) for n, one in enumerate(FINALS[arm])}
            self.parts |= {f"{arm}-{seed}": partial(self.run, arm, {"seed": seed}) for seed in SEEDS}
        self.parts |= {f"early-wm-ppo-{seed}": partial(self.early, seed) for seed in SEEDS}
        self.parts |= {name: partial(self.run, "wm-ppo", changes) for name, changes in VARIANTS.items()}
        self.parts |= {"timing": self.timing}

    def wins(self, agent, ids):
        episodes = play_once(sw.load_agent(agent), self.real, ids, PLAY, "Evaluating")
        return [int(episode.outcome == "success") for episode in episodes]

    def validate(self, agent):
        wins = self.wins(agent, scored_on(self.real.task_ids("valid")))
        return {"success": statistics.fmean(wins), "wins": "".join(map(str, wins))}

    def start(self, folder):
        demo = expert_recipe("alfworld")
        shown = play_tasks(self.real, self.train, sw.CollectSettings(episodes=demo.demonstrations), None)
        sw.write_episodes(folder / "expert.jsonl.gz", shown, overwrite=True)
        return sw.clone_agent(folder / "expert.jsonl.gz", folder, demo.clone, overwrite=True) | self.validate(folder)

    def history_world(self, folder):
        """The demonstrations stand in for the pretraining of the paper's world model. They cost no more steps."""
        self.result("start")
        return sw.train_world(self.out / "start" / "expert.jsonl.gz", folder, WORLD, overwrite=True)

    def warm_up(self, folder):
        """The critic and the history world learn from the agent's play. The agent stays as weak as it was."""
        self.result("history-world")
        return self.learn(folder, WARM_UP, self.out / "start", self.out / "history-world")

    def play(self, folder):
        """The warm-up's first episodes once more, by its own tasks and seeds, since a run does not keep them."""
        self.result("start")
        ids = enumerate(itertools.islice(shuffled_forever(self.train, WARM_UP.seed), REPLAYED * WARM_UP.tasks))
        jobs = ((self.real.task(name), derive_seed(WARM_UP.seed, *divmod(n, WARM_UP.tasks), name)) for n, name in ids)
        agent = sw.load_agent(self.out / "start", temperature=WARM_UP.temperature)
        episodes = list(run_episodes(self.real, agent, jobs, max_steps=WARM_UP.max_steps, batch=128))
        sw.write_episodes(folder / "episodes.jsonl.gz", episodes, overwrite=True)
        return {"real_steps": sum(len(episode.steps) for episode in episodes)}

    def facts_world(self, folder):
        """It reads the facts that the agent has seen, in place of the history."""
        self.result("play")
        files = [self.out / "start" / "expert.jsonl.gz", self.out / "play" / "episodes.jsonl.gz"]
        settings = replace(WORLD, seen_facts=True, history=0, endings=True, steps=FACTS_STEPS)
        return sw.train_world(files, folder, settings, overwrite=True)

    def diagnosis(self, world, _):
        """Of the start, on the held-out games, since tuning drew on it."""
        self.result("warm-up"), self.result("facts-world")
        games = HeldOut(self.held_out)
        return sw.diagnose_agent(self.out / "warm-up", games, DIAGNOSIS, world=self.out / world, task_ids=self.train)

    def learn(self, folder, settings, init, world):
        settings = replace(settings, **CUT_KINDS)
        world = world if isinstance(settings, sw.WmPpoSettings) else None
        return sw.train_agent(self.real, folder, settings, init=init, world=world, task_ids=self.train, overwrite=True)

    def go_on(self, folder, settings):
        self.result("warm-up")
        world = "warm-up/world"
        if isinstance(settings, sw.WmPpoSettings) and settings.world.seen_facts:
            self.result(world := "facts-world")
        summary = self.learn(folder, settings, self.out / "warm-up", self.out / world)
        logged = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
        return summary | {key: sum(row[key] for row in logged) for key in COUNTS.split() if key in logged[0]}

    def tune(self, arm, trial, steps, folder):
        summary = self.go_on(folder, updated(ARMS[arm], trial | {"step_budget": steps, "seed": 10}))
        return summary | {"success": statistics.fmean(self.wins(folder, self.held_out)), "trial": trial}

    def timing(self, folder):
        """On a quiet machine, in turns. Nothing is learned, so both arms play the same games, and the gate is open."""
        self.result("wm-ppo-0")
        still = {"iterations": TIMED, "learning_rate": 1e-12, "critic_learning_rate": 1e-12}
        starts = {"start": ("warm-up", "facts-world"), "end": ("wm-ppo-0", "wm-ppo-0/world")}
        found = {}
        for name, (init, world) in starts.items():
            seconds = {}
            for arm, changes in (("branches", still), ("wm-ppo", still | {"gate": False})):
                self.learn(folder, updated(ARMS[arm], changes), self.out / init, self.out / world)
                seconds[arm] = json.loads((folder / "metrics.jsonl").read_text().splitlines()[-1])["seconds"]
            found[name] = seconds | {"ratio": seconds["wm-ppo"] / seconds["branches"]}
        return found

    def best(self, name, trials):
        return trials[max(range(len(trials)), key=lambda n: self.result(f"{name}-{n}")["success"])]

    def tuned(self, arm):
        return updated(ARMS[arm], self.best(f"final-{arm}", FINALS[arm]))

    def early(self, seed, folder):
        """WM-PPO as the short trials alone would have set it."""
        changes = self.best("tune-wm-ppo", TRIALS["wm-ppo"]) | {"seed": seed, "step_budget": STEPS}
        return self.go_on(folder, updated(ARMS["wm-ppo"], changes)) | self.validate(folder)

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
