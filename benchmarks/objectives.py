"""Diffusion against autoregression, from one recipe, with equal data, training tokens and tuning.

    python benchmarks/objectives.py OUT [PART...] [--tiny]

With no part, it runs them all. A finished part is kept in OUT and not run again, and two processes can share the
work once the parts `data-*` and `rate-*` are done. Run `speed-*` on a quiet machine. `unseen` needs ScienceWorld,
`mauve` downloads GPT-2, and `smollm2-*` SmolLM2. Once all are done, it prints the tables and draws OUT/curves.svg.
"""

from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import product

import steerworld as sw
from steerworld.core.seeds import keyed_random
from steerworld.core.serialisation import updated
from steerworld.evaluation.comparisons import compare
from steerworld.evaluation.mauve import Featuriser, mauve
from steerworld.evaluation.trials import trials
from steerworld.workflows.collect import play_tasks

import anchors
import decoding
import pinning
from objective_pretrained import PretrainedWorlds
from objective_tables import curves, tables
from objective_worlds import ENVS, MODELS, SEEDS, START_KINDS, settings_for
from parts import SMALL_GRPO, TINY, pretrained

PROBES, PINNED, MAUVE_STEPS, RACED = 100, 800, 120, 128
GRPO, FEATURES, SAMPLED, TIMED = (
    sw.GrpoSettings(iterations=30, tasks=12, group=4, max_steps=25),
    "openai-community/gpt2",
    60,
    64,
)
UNSEEN = ("household", "scienceworld")
UNSEEN_PLAY = sw.CollectSettings(actor="near-miss", episodes=40, max_steps=15, batch=4)
if TINY:
    PROBES, PINNED, MAUVE_STEPS, SAMPLED, TIMED = 1, 4, 4, 1, 1
    GRPO, FEATURES = updated(GRPO, SMALL_GRPO), "HuggingFaceTB/SmolLM2-135M-Instruct"
    UNSEEN_PLAY = replace(UNSEEN_PLAY, episodes=1, max_steps=2)


def simulator_for(state):
    """Greedy, a world without the state would furnish every room alike."""
    return sw.SimulatorSettings(hidden_state=True, temperature=1.0) if state == "hidden" else sw.SimulatorSettings()


class Study(PretrainedWorlds):
    def __init__(self):
        super().__init__(__doc__)
        for cell in product(ENVS, START_KINDS, MODELS):
            self.parts["scores-" + "-".join(cell)] = partial(self.scores, *cell)
            self.parts["pins-" + "-".join(cell)] = partial(self.pins, *cell)
        for env, model, seed in product(ENVS, MODELS, SEEDS):
            if f"{env}-hidden-{model}-{seed}" in self.parts:
                self.parts[f"anchors-{env}-{model}-{seed}"] = partial(self.anchors, env, model, seed)
        for state, model in product(START_KINDS, MODELS):
            self.parts[f"grpo-{state}-{model}"] = partial(self.taught, state, model)
        self.parts |= {
            "unseen": self.unseen,
            "transfer": partial(self.transfer, "diffusion"),
            "mauve": self.mauve,
        }
        self.parts |= {f"speed-{e}-{state}": partial(self.speed, e, state) for e, state in product(ENVS, START_KINDS)}

    def scores(self, env, state, model, _):
        how, checks = sw.WorldEvalSettings(timed_steps=0, sampled_steps=SAMPLED), simulator_for(state)
        world, checks = self.world(env, state, model), replace(checks, temperature=0.0)
        return sw.evaluate_world(world, self.episodes(env, "test")[::2], settings=how, simulator=checks, mistakes=20)

    def anchors(self, env, model, seed, _):
        """Both kinds of world read the same pins in their prompts, and have them put in place by the same decoder."""
        world, found = self.world(env, "hidden", model, seed), {}
        for name, probes in self.probes(env, PROBES).items():
            found[name] = {}
            for way in ("pinned", "pasted"):
                texts = anchors.answers(way, world, probes)
                holds = [anchors.holds(name, *pair) for pair in zip(probes, texts, strict=True)]
                found[name][way] = {"holds": holds, "texts": texts}
        return found

    def pins(self, env, state, model, _):
        world, steps = self.world(env, state, model), self.steps(env, PINNED)
        found = {
            "true": pinning.true_pins(world, steps[: PINNED // 2], TIMED),
            "repairs": pinning.repairs(world, steps),
        }
        return found | ({"holes": pinning.holes(world, steps, keyed_random("holes"))} if env == "shop" else {})

    def taught(self, state, model, folder):
        world = self.world("alfworld", state, model)
        simulator = sw.Simulator(sw.make_env("alfworld"), world, simulator_for(state))
        real, ids = self.ids("alfworld", "train")
        run = sw.train_agent(simulator, folder, GRPO, init=self.out / "start", task_ids=ids, overwrite=True)
        return run | {"wins": self.wins(folder, real)}

    def unseen(self, folder):
        steps = {}
        for name in UNSEEN:
            with closing(sw.make_env(name)) as env:
                episodes = list(play_tasks(env, env.task_ids("valid"), UNSEEN_PLAY, None))
            sw.write_episodes(folder / f"{name}.jsonl.gz", episodes, overwrite=True)
            steps[name] = sum(len(one.steps) for one in episodes)
        return steps

    def transfer(self, model, folder):
        """One world of both environments, shown each task's tools and rules, and the facts from its state."""
        self.result("unseen")
        mix = [episode for env in ENVS for episode in self.episodes(env, "train")]
        settings = replace(settings_for("shop", "shown", model, learning_rate=self.rate(model)), relabel_rate=0.8)
        trained = self.fit(folder, mix, settings, self.episodes("alfworld", "tune"), 1)
        world, spec = sw.load_world(folder), {"shop": self.spec}
        tests = {env: self.episodes(env, "test")[::5] for env in ENVS}
        tests |= {name: list(sw.read_episodes(self.out / "unseen" / f"{name}.jsonl.gz")) for name in UNSEEN}
        how, none = sw.WorldEvalSettings(timed_steps=0, sampled_steps=0), sw.SimulatorSettings(repairs=0, resamples=0)
        return trained | {
            name: sw.evaluate_world(world, some, spec=spec.get(name), settings=how, simulator=none, mistakes=10)
            for name, some in tests.items()
        }

    def mauve(self, _):
        """Of samples at steps that reveal something, with the state hidden. Elsewhere there is one right answer."""
        featurise, found = Featuriser(pretrained(FEATURES, self.out)), {}
        for env in ENVS:
            episodes = self.episodes(env, "test")
            asked = list(compare(self.world(env, "hidden", "autoregressive"), episodes))
            new = [one.raw for one in trials(episodes, asked) if one.reveals]
            steps = keyed_random("mauve").sample(new, min(len(new), MAUVE_STEPS))
            real = featurise([one.turn.observation for one in steps])
            queries = [replace(one.query, temperature=1.0, seed=n) for n, one in enumerate(steps)]
            for model in MODELS:
                texts = [one.text for one in self.world(env, "hidden", model).predict(queries)]
                found[f"{env}-{model}"] = mauve(real, featurise(texts), [one.place[0] for one in steps])
        return found

    def speed(self, env, state, _):
        return decoding.speeds(*(self.world(env, state, model) for model in MODELS), self.episodes(env, "test")[:RACED])


if __name__ == "__main__":
    study = Study()
    if len(results := study.main()) == len(study.parts):
        print(tables(results))
        (study.out / "curves.svg").write_text(curves(results))
