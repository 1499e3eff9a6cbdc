"""Do pretrained models learn to be diffusion worlds? A short real run of each, scored before and after.

    python benchmarks/conversion.py OUT [smollm2] [modernbert] [--tiny]

It downloads both models. To fit a CPU, a step is shown with its facts and task alone: no history, commands or rules.
"""

import json
import random
import sys
from dataclasses import replace

import torch

import steerworld as sw
from steerworld.checks.history import turns_with_facts
from steerworld.training.examples import cross_entropy
from steerworld.training.run import Run
from steerworld.world.build import new_world
from steerworld.world.dataset import Trajectory, trajectories_of
from steerworld.world.model import WorldModel
from steerworld.world.train import example_maker, fit_world, weigh_windows

import corpus
from parts import TINY, command_line, pretrained

SHARED = sw.WorldSettings(
    history=0, max_tokens=64, steps=200, batch_tokens=400, pin_rate=0.0, whole_rate=0.0, template_rate=0.0
)
SCORED = 60
if TINY:
    SHARED, SCORED = replace(SHARED, max_tokens=8, steps=2, batch_tokens=100), 2
RUNS = {
    "smollm2": (
        replace(
            SHARED, model="HuggingFaceTB/SmolLM2-135M-Instruct", lora_rank=16, learning_rate=1.5e-3, block_sizes=(4,)
        ),
        sw.DecodeSettings(threshold=0.9),
    ),
    "modernbert": (
        replace(SHARED, model="answerdotai/ModernBERT-base", learning_rate=1.5e-4),
        sw.DecodeSettings(steps=4),
    ),
}


def bare(spec):
    return replace(spec, tools=(), rules=())


def held_out(out):
    """One step from each of as many validation games."""
    rng = random.Random(0)
    chosen = rng.sample(corpus.episodes(out, "test"), SCORED)
    return [Trajectory(bare(e.task.spec), e.task.opening, [rng.choice(turns_with_facts(e))], 1.0) for e in chosen]


@torch.no_grad()
def score(trained, logs, decoding):
    """The loss is the training loss, under the same masks each time."""
    windows = [window for window, _ in weigh_windows(trained, logs)]
    make, rng = example_maker(trained, windows), random.Random(0)
    sums = [cross_entropy(trained.model.backbone, [make(window, rng)]) for window in windows]
    world = WorldModel(trained.model, trained.config, decoding)
    turns = [log.turns[0] for log in logs]
    queries = [sw.Query(spec=log.spec, action=t.action, facts=t.facts) for log, t in zip(logs, turns, strict=True)]
    answers = [answer for first in range(0, len(queries), 15) for answer in world.predict(queries[first : first + 15])]
    exact = [answer.complete and answer.text == turn.observation for answer, turn in zip(answers, turns, strict=True)]
    refusals = [turn.observation == "Nothing happens." for turn in turns]
    return {
        "loss": sum(float(total) for total, _ in sums) / sum(count for _, count in sums),
        "steps": len(exact),
        "refusals": sum(refusals),
        "exact": sum(exact),
        "exact_apart_from_refusals": sum(right and not refusal for right, refusal in zip(exact, refusals, strict=True)),
        "answers": [[turn.observation, answer.text] for turn, answer in zip(turns, answers, strict=True)][:8],
    }


def convert(out, name):
    settings, decoding = RUNS[name]
    settings = replace(settings, model=pretrained(settings.model, out))
    logs = [
        log._replace(spec=bare(log.spec))
        for log in trajectories_of([(e, 1.0) for e in corpus.episodes(out, "train")[::6]])
    ]
    world, unseen = new_world(logs, settings), held_out(out)
    before = corpus.kept(out, f"{name}-before", lambda: score(world, unseen, decoding))
    if not (out / name / "summary.json").exists():
        run = Run(out / name, "world train", settings)
        run.finish(fit_world(world, logs, settings, run), world.save)
    training = json.loads((out / name / "summary.json").read_text())
    return {"before": before, "after": score(sw.load_world(out / name), unseen, decoding), "training": training}


if __name__ == "__main__":
    folder, named = command_line(__doc__)
    if set(named) - RUNS.keys():
        sys.exit(__doc__)
    results = {name: corpus.kept(folder, name, lambda name=name: convert(folder, name)) for name in named or RUNS}
    print(json.dumps(results, indent=2))
