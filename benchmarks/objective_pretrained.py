"""The pretrained point of objectives.py: SmolLM2-135M as both kinds of world, on ALFWorld, with equal training tokens.

To fit a CPU, one world of each kind learns both settings, and reads one step with no history. A step is shown with the
ledger's facts, or else it is one that lists things, and is shown by its action alone.
"""

import time
from dataclasses import replace
from functools import partial

import steerworld as sw
from steerworld.checks.history import turns_with_facts
from steerworld.core.seeds import keyed_random
from steerworld.training.run import Run
from steerworld.world.build import new_world
from steerworld.world.dataset import Trajectory
from steerworld.world.train import fit_world

import anchors
import pinning
from objective_worlds import MODELS, Worlds
from parts import TINY, pretrained

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
RECIPE = sw.WorldSettings(history=0, max_tokens=96, steps=300, batch_tokens=400, lora_rank=16, learning_rate=1.5e-3)
RECIPE = replace(RECIPE, block_sizes=(4,), pin_rate=0.0, whole_rate=0.0, template_rate=0.5, retrieval=False)
DECODING = {"diffusion": sw.DecodeSettings(method="verify")}
EPISODES, SCORED, PROBES, TIMED = 300, 96, 32, 8
if TINY:
    RECIPE, (EPISODES, SCORED, PROBES, TIMED) = replace(RECIPE, max_tokens=4, steps=2, batch_tokens=100), (2, 2, 1, 1)


def alone(query, *, facts):
    return replace(query, spec=sw.Spec(), opening="", history=(), facts=query.facts if facts else "")


class PretrainedWorlds(Worlds):
    def __init__(self, usage):
        super().__init__(usage)
        for model in MODELS:
            self.parts[f"smollm2-{model}"] = partial(self.tune_pretrained, model)
            self.parts[f"smollm2-scores-{model}"] = partial(self.score_pretrained, model)

    def tune_pretrained(self, model, folder):
        episodes, logs = keyed_random("smollm2").sample(self.episodes("alfworld", "train"), EPISODES), []
        for turns in map(turns_with_facts, episodes):
            lists = [replace(turn, facts="") for turn in turns if len(anchors.contents(turn.observation)) > 1]
            logs += [Trajectory(sw.Spec(), "", some, weight) for some, weight in ((turns, 1.0), (lists, 2.0)) if some]
        settings = replace(RECIPE, model=pretrained(NAME, self.out), objective=model)
        world, run = new_world(logs, settings), Run(folder, "world train", settings)
        return run.finish(fit_world(world, logs, settings, run), world.save)

    def score_pretrained(self, model, _):
        self.result(part := f"smollm2-{model}")
        world, steps = sw.load_world(self.out / part, DECODING.get(model)), self.steps("alfworld", SCORED)
        queries, began = [alone(query, facts=True) for _, query in steps], time.process_time()
        texts = pinning.texts(world, queries)
        found = {"in_batches": len(steps) / (time.process_time() - began)}
        found["one_at_a_time"] = TIMED / sum(pinning.seconds(world, query) for query in queries[:TIMED])
        found["exact"] = [text == turn.observation for text, (turn, _) in zip(texts, steps, strict=True)]
        for name, probes in self.probes("alfworld", PROBES).items():
            texts = pinning.texts(world, [alone(query, facts=False) for _, query in probes])
            found[name] = {"holds": [anchors.holds(name, *pair) for pair in zip(probes, texts, strict=True)]}
            found[name]["texts"] = texts
        return found
