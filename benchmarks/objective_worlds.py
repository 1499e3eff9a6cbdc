"""The worlds of objectives.py: their one recipe, their data and their tuning."""

from dataclasses import replace
from functools import partial
from itertools import product
from statistics import fmean

import torch

import steerworld as sw
from steerworld.checks.binding import bound_episodes
from steerworld.core.seeds import keyed_random
from steerworld.evaluation.comparisons import compare
from steerworld.evaluation.success import play_once
from steerworld.training.examples import cross_entropy, next_token_example
from steerworld.training.run import Run
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks
from steerworld.world.build import new_world
from steerworld.world.dataset import trajectories_of
from steerworld.world.train import fit_world, weigh_windows

import anchors
from parts import TINY, Parts, recipe, scored_on

MODELS = ("diffusion", "autoregressive")
ENVS, START_KINDS, SEEDS = ("alfworld", "shop"), ("shown", "hidden"), (0, 1, 2)
RECIPE = sw.WorldSettings(
    steps=2400, batch_tokens=1536, quotes=False, block_sizes=(8,), whole_rate=0.0, template_rate=0.25
)
RECIPE = replace(RECIPE, compact=sw.CompactSettings(width=64), show_spec=False)
RATES, TRIAL_STEPS, POINTS = (5e-3, 1e-2, 2e-2, 4e-2), 400, 5
METHODS = ("unmask", "verify")
EPISODES = {
    "alfworld": {"train": (1500, 300, 750), "tune": (30, 6, 15), "test": (90, 18, 45)},
    "shop": {"train": (1600, 400, 0), "tune": (80, 20, 0), "test": (240, 60, 0)},
}
"""Of near-miss play, noisy play and the warm start's."""
DEMO, MAX_STEPS = recipe("alfworld"), 20
if TINY:
    # A run logs every 10 steps, and a curve needs two points.
    RECIPE = replace(RECIPE, steps=20, batch_tokens=64, max_tokens=8, compact=sw.CompactSettings(layers=1, width=16))
    SEEDS, RATES, TRIAL_STEPS, POINTS, MAX_STEPS = (0, 1), RATES[:2], 1, 2, 5
    EPISODES = {
        "alfworld": {"train": (2, 1, 1), "tune": (1, 0, 0), "test": (3, 0, 0)},
        "shop": {"train": (3, 1, 0), "tune": (1, 0, 0), "test": (12, 0, 0)},
    }


def settings_for(env, state, model, **changes):
    compact = replace(RECIPE.compact, json_tokens=env != "alfworld")
    house, hidden = env == "alfworld", state == "hidden"
    return replace(
        RECIPE,
        objective=model,
        compact=compact,
        view="agent" if hidden else "privileged",
        seen_facts=hidden and house,
        history=None if hidden and not house else 0,
        relabel_rate=0.8 if house and not hidden else 0.0,
        **changes,
    )


@torch.inference_mode()
def held_out(world, episodes):
    """The loss is the causal stream's, which both objectives have, in nats an observation."""
    windows = [window for window, _ in weigh_windows(world, trajectories_of([(one, 1.0) for one in episodes]))]
    batches = ([*map(next_token_example, windows[first : first + 32])] for first in range(0, len(windows), 32))
    total = sum(float(cross_entropy(world.model.backbone, batch)[0]) for batch in batches)
    exact = [one.exact for one in compare(world, episodes)]
    return {"loss": total / sum(len(window.answers) for window in windows), "exact": sum(exact) / len(exact)}


class Watched(Run):
    """A run that scores its world as it goes."""

    def __init__(self, folder, settings, score, points):
        super().__init__(folder, "world train", settings)
        self.curve, self._score, self._every = [], score, settings.steps // points

    def log(self, **metrics):
        super().log(**metrics)
        if metrics["step"] % self._every == 0:
            self.curve.append({"step": metrics["step"], **self._score()})


class Worlds(Parts):
    def __init__(self, usage):
        super().__init__(usage)
        self.spec = self.out / "shop.yaml"
        self.parts = {"start": self.warm_start} | {f"data-{env}": partial(self.data, env) for env in ENVS}
        self.parts |= {f"rate-{m}-{rate}": partial(self.trial, m, rate) for m, rate in product(MODELS, RATES)}
        for env, state, model, seed in product(ENVS, START_KINDS, MODELS, SEEDS):
            if not seed or (env, state) == ("shop", "hidden"):
                self.parts[f"{env}-{state}-{model}-{seed}"] = partial(self.train, env, state, model, seed)
        self.parts |= {
            f"methods-{e}-{state}": partial(self.methods, e, state) for e, state in product(ENVS, START_KINDS)
        }

    def ids(self, env, split):
        real = sw.make_env(env)
        if env == "shop":
            return real, real.task_ids("valid" if split == "tune" else split)
        train, tune = split_tasks(real, replace(DEMO, hold_out=300))
        return real, {"train": train, "tune": tune, "test": real.task_ids("valid")}[split]

    def warm_start(self, folder):
        real, ids = self.ids("alfworld", "train")
        shown = list(play_tasks(real, ids, sw.CollectSettings(actor="expert", episodes=DEMO.demonstrations), None))
        sw.clone_agent(shown, folder, DEMO.clone, overwrite=True)
        return {"wins": self.wins(folder, real)}

    def played(self, agent, env):
        return play_once(sw.load_agent(agent), env, scored_on(env.task_ids("valid")), DEMO.evaluation, "Evaluating")

    def wins(self, agent, env):
        return "".join(str(int(one.outcome == "success")) for one in self.played(agent, env))

    def data(self, env, folder):
        steps = {}
        if env == "shop":
            sw.write_env_spec(sw.make_env(env), self.spec, overwrite=True)
        for split, counts in EPISODES[env].items():
            episodes = []
            for actor, count in zip(("near-miss", "noisy", "policy"), counts, strict=True):
                if count:
                    own = actor == "policy" and self.result("start")
                    agent = sw.load_agent(self.out / "start", temperature=1.0) if own else None
                    how = sw.CollectSettings(actor=actor, episodes=count, max_steps=MAX_STEPS)
                    episodes += play_tasks(*self.ids(env, split), how, agent)
            sw.write_episodes(folder / f"{split}.jsonl.gz", episodes, overwrite=True)
            steps[split] = sum(len(one.steps) for one in episodes)
        return steps

    def episodes(self, env, split):
        self.result(f"data-{env}")
        found = list(sw.read_episodes(self.out / f"data-{env}" / f"{split}.jsonl.gz"))
        return bound_episodes(found, self.spec) if env == "shop" else found

    def steps(self, env, count):
        found = [pair for episode in self.episodes(env, "test") for pair in anchors.steps_of(episode)]
        return keyed_random("steps").sample(found, min(len(found), count))

    def probes(self, env, count):
        seen, episodes = anchors.combinations_in(self.episodes(env, "train")), self.episodes(env, "test")
        names = (name for name, anchor in anchors.ANCHORS.items() if anchor.environment == env)
        return {name: anchors.probes(name, episodes, seen, count) for name in names}

    def fit(self, folder, episodes, settings, tune, points, spec=""):
        logs = trajectories_of([(one, 1.0) for one in episodes])
        world = new_world(logs, settings, tool_spec=spec)
        run = Watched(folder, settings, lambda: held_out(world.uncached(), tune), points)
        return run.finish(fit_world(world, logs, settings, run) | {"curve": run.curve}, world.save)

    def fit_one(self, folder, env, settings, points):
        spec = str(self.spec.resolve()) if env == "shop" else ""
        return self.fit(folder, self.episodes(env, "train"), settings, self.episodes(env, "tune"), points, spec)

    def trial(self, model, rate, folder):
        settings = settings_for("shop", "hidden", model, learning_rate=rate, steps=TRIAL_STEPS)
        return self.fit_one(folder, "shop", settings, 1)["curve"][-1]

    def rate(self, model):
        return min(RATES, key=lambda rate: self.result(f"rate-{model}-{rate}")["loss"])

    def train(self, env, state, model, seed, folder):
        settings = settings_for(env, state, model, learning_rate=self.rate(model), seed=seed)
        return self.fit_one(folder, env, settings, 1 if seed else POINTS)

    def methods(self, env, state, _):
        """A diffusion world is decoded by the method that is more exact on the tuning episodes."""
        self.result(part := f"{env}-{state}-diffusion-0")
        worlds = {method: sw.load_world(self.out / part, sw.DecodeSettings(method=method)) for method in METHODS}
        tune = self.episodes(env, "tune")
        return {method: fmean(one.exact for one in compare(world, tune)) for method, world in worlds.items()}

    def world(self, env, state, model, seed=0):
        self.result(part := f"{env}-{state}-{model}-{seed}")
        exact = self.result(f"methods-{env}-{state}") if model == "diffusion" else {"unmask": 1}
        return sw.load_world(self.out / part, sw.DecodeSettings(method=max(exact, key=exact.get)))
