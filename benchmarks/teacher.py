"""Is the simulator worth its real steps? ALFWorld from 100 demonstrations, with about 10,000 real steps for each arm.

    python benchmarks/teacher.py OUT [PART...] [--tiny]

With no part, it runs them all. A finished part is kept in OUT and not run again, so the study can be stopped, and
two processes can share it if each has its own seeds. Each call ends by printing the results so far.

A seed's arms share its demonstrations and its clone. Settings were chosen on 300 training games that no part learns
from, and agents are scored on the validation games.
"""

import json
import statistics
from dataclasses import replace
from functools import cached_property, partial

from house_baseline import Rules

import steerworld as sw
from steerworld.core.serialisation import updated
from steerworld.domains.house.env.environment import Alfworld
from steerworld.domains.house.ledger import HouseLedger
from steerworld.evaluation.success import play_once, score
from steerworld.rl.waste import wasted_steps
from steerworld.workflows.demo_settings import seeded, split_tasks

from parts import SMALL, SMALL_EXPERT_ITERATION, SMALL_GRPO, SMALL_WORLD, TINY, Parts, recipe, scored_on

SEEDS, RECIPE, LONGER = (0, 1, 2), recipe("alfworld"), 2
GRPO = sw.GrpoSettings(iterations=150, tasks=12, group=4, max_steps=25)
SIMULATED = {"expert-iteration": RECIPE.expert_iteration, "grpo": GRPO}
REAL = {
    "real-expert-iteration": replace(RECIPE.expert_iteration, iterations=8, tasks=105, tries=1),
    "real-grpo": replace(GRPO, iterations=16),
    "real-tenfold": replace(RECIPE.expert_iteration, iterations=14, tasks=400),
}
CLONING = replace(RECIPE.clone, steps=600)
RETRIEVED_WORLD = sw.WorldSettings(objective="autoregressive", show_spec=False, steps=1100)
RETRIEVED_REFRESH = replace(RECIPE.refresh, steps=200)
RETRIEVED = SIMULATED | {"grpo": replace(GRPO, iterations=60)}
if TINY:
    SEEDS, CLONING, RETRIEVED_REFRESH = (0,), updated(CLONING, SMALL), RECIPE.refresh
    RETRIEVED_WORLD = updated(RETRIEVED_WORLD, SMALL_WORLD)
    SIMULATED["grpo"] = RETRIEVED["grpo"] = updated(GRPO, SMALL_GRPO | {"iterations": 2})
    REAL = {name: updated(one, SMALL_GRPO if "grpo" in name else SMALL_EXPERT_ITERATION) for name, one in REAL.items()}


class RetrievedFacts(HouseLedger):
    """The house ledger's checks and goal, with the facts of the retrieval ledger in place of its own."""

    def __init__(self, task):
        super().__init__(task)
        self._task, self._unread = task, []

    @cached_property
    def _retrieval(self):
        return sw.RetrievalLedger(self._task)

    def facts(self, action):
        while self._unread:
            self._retrieval.update(*self._unread.pop(0))
        return self._retrieval.facts(action)

    def update(self, action, observation, *, failed=False):
        super().update(action, observation, failed=failed)
        self._unread.append((action, observation))


class Games(Alfworld):
    """The games of the study. `train` lacks those that it was tuned on."""

    def __init__(self, domain="house"):
        super().__init__()
        self._domain = domain
        self._train, _ = split_tasks(Alfworld(), replace(RECIPE, hold_out=300))

    def task_ids(self, split):
        return self._train if split == "train" else scored_on(super().task_ids(split))

    def task(self, task_id):
        return replace(super().task(task_id), domain=self._domain)


def without_refusals(episode):
    steps = zip(episode.steps, wasted_steps(episode), strict=True)
    return replace(episode, steps=tuple(step for step, kind in steps if kind != "refused"))


class Study(Parts):
    def __init__(self):
        super().__init__(__doc__)
        sw.register_domain("house_retrieved", RetrievedFacts)
        self.real, self.retrieved = Games(), Games("house_retrieved")
        for seed in SEEDS:
            arms = {"expert-iteration": self.demo, "grpo": self.grpo, "cloning": self.cloning}
            arms |= {name: partial(self.for_real, name) for name in REAL}
            arms |= {"retrieved-world": self.retrieved_world, "longer-clone": self.longer_clone}
            arms |= {"fidelity": self.fidelity, "plain-grpo": self.plain_grpo}
            arms |= {f"retrieved-{name}": partial(self.with_retrieved, name) for name in SIMULATED}
            self.parts |= {f"{name}-{seed}": partial(arm, seed) for name, arm in arms.items()}

    def start(self, seed):
        """The folder of the seed's demo, which holds its demonstrations, its clone, its world and that world's data."""
        self.result(f"expert-iteration-{seed}")
        return self.out / f"expert-iteration-{seed}"

    def world_data(self, seed):
        names = ("expert", "policy", "near-miss", "noisy")
        return [one for name in names for one in sw.read_episodes(self.start(seed) / "episodes" / f"{name}.jsonl.gz")]

    def played(self, folder, env):
        return play_once(sw.load_agent(folder), env, env.task_ids("valid"), RECIPE.evaluation, "Evaluating")

    def success(self, folder):
        return {"success": score(self.played(folder, self.real))["success"]}

    def demo(self, seed, folder):
        found = sw.demo(self.real, folder, replace(RECIPE, seed=seed))
        steps = found["real_steps"]["world_data"] + found["real_steps"]["grpo"]
        kept = {key: found[key] for key in ("simulated_success", "false_wins", "rejected_episodes", "seconds")}
        return kept | {
            "clone": found["real_success_before"],
            "success": found["real_success_after"],
            "real_steps": steps,
        }

    def trained(self, seed, folder, env, settings, **options):
        if not (folder / "summary.json").exists():
            sw.train_agent(env, folder, replace(settings, seed=seed), init=self.start(seed) / "clone", **options)
        return json.loads((folder / "summary.json").read_text())

    def simulated(self, seed, folder, real, world, settings, refresh, **options):
        load = partial(sw.load_world, decoding=RECIPE.decoding if real is self.real else None)
        run = self.trained(seed, folder, sw.Simulator(real, load(world)), settings, refresh=refresh, **options)
        replayed = sw.replay(self.played(folder, sw.Simulator(real, load(folder / "world"))), real)
        first = json.loads((self.start(seed) / "summary.json").read_text())["real_steps"]["world_data"]
        return self.success(folder) | {
            "real_steps": first + run["real_steps"],
            "simulated_success": replayed["simulated_success"],
            "false_wins": len(replayed["false_wins"]),
            "rejected_episodes": run["rejected_episodes"],
            "seconds": run["seconds"],
        }

    def grpo(self, seed, folder):
        return self.simulated(seed, folder, self.real, self.start(seed) / "world", SIMULATED["grpo"], RECIPE.refresh)

    def plain_grpo(self, seed, folder):
        settings = replace(SIMULATED["grpo"], steady=False)
        return self.simulated(seed, folder, self.real, self.start(seed) / "world", settings, RECIPE.refresh)

    def fidelity(self, seed, _):
        """The final world and the rules with no network, on the final agent's real play."""
        episodes, world = self.start(seed) / "episodes" / "after.jsonl.gz", self.start(seed) / "agent" / "world"
        worlds = {"world": sw.load_world(world, RECIPE.decoding), "rules": Rules(older=True)}
        return {name: sw.evaluate_world(one, episodes)["exact_match"] for name, one in worlds.items()}

    def retrieving_data(self, seed):
        return [replace(one, task=replace(one.task, domain="house_retrieved")) for one in self.world_data(seed)]

    def retrieved_world(self, seed, folder):
        return sw.train_world(self.retrieving_data(seed), folder, replace(RETRIEVED_WORLD, seed=seed), overwrite=True)

    def with_retrieved(self, name, seed, folder):
        self.result(f"retrieved-world-{seed}")
        world, data = self.out / f"retrieved-world-{seed}", self.retrieving_data(seed)
        return self.simulated(seed, folder, self.retrieved, world, RETRIEVED[name], RETRIEVED_REFRESH, world_data=data)

    def for_real(self, name, seed, folder):
        run = self.trained(seed, folder, self.real, REAL[name])
        return self.success(folder) | {"real_steps": run["real_steps"]}

    def cloning(self, seed, folder):
        """The demonstrations and every win in the real episodes of the demo, without their refused steps."""
        refreshes = sorted((self.start(seed) / "agent" / "refresh").iterdir())
        episodes = [*self.world_data(seed), *(one for file in refreshes for one in sw.read_episodes(file))]
        wins = [without_refusals(one) for one in episodes if one.outcome == "success"]
        sw.clone_agent(wins, folder, replace(CLONING, seed=seed), overwrite=True)
        steps = self.result(f"expert-iteration-{seed}")["real_steps"]
        return self.success(folder) | {"real_steps": steps, "wins": len(wins)}

    def longer_clone(self, seed, folder):
        """Whether the clone had converged."""
        settings = seeded(replace(RECIPE, seed=seed), replace(RECIPE.clone, steps=LONGER * RECIPE.clone.steps))
        sw.clone_agent(self.start(seed) / "episodes" / "expert.jsonl.gz", folder, settings, overwrite=True)
        return self.success(folder) | {"real_steps": 0}


def table(results):
    """Each arm's success by seed, its mean, and its mean gain over the clones of the seeds that it has."""
    arms = {}
    for part, found in results.items():
        name, _, seed = part.rpartition("-")
        if "success" in found:
            arms.setdefault(name, []).append((found, results[f"expert-iteration-{seed}"]["clone"]))
    return {
        name: {
            "by_seed": [found["success"] for found, _ in rows],
            "mean": statistics.fmean(found["success"] for found, _ in rows),
            "gain": statistics.fmean(found["success"] - clone for found, clone in rows),
            "real_steps": statistics.fmean(found["real_steps"] for found, _ in rows),
        }
        for name, rows in arms.items()
    }


def main():
    results = Study().main()
    print(json.dumps(results | {"table": table(results)}, indent=2))


if __name__ == "__main__":
    main()
