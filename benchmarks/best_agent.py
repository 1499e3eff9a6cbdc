"""The best compact ALFWorld agent that we can train in 15 minutes: imitation, with the expert correcting its play.

    python benchmarks/best_agent.py OUT [PART...] [--tiny]

It learns from a demonstration of each training game. After a quarter of the time it also plays some games itself, in
rounds, and learns what the expert would have done in each state that it reached (DAgger, Ross et al., 2011). The
expert reads only the text that the agent does. 300 training games are kept out, to watch its progress on.

The agent is then scored on the 274 validation games, on our engine and on the official one. Finished parts are kept.
"""

import itertools
import json
import random
import sys
import time

import steerworld as sw
from steerworld.agent.clone import RECIPE, _texts
from steerworld.agent.policy import Policy
from steerworld.agent.prompts import PolicyConfig
from steerworld.agent.rollout import run_episodes, shuffled_forever
from steerworld.agent.variety import Renumbering
from steerworld.evaluation.success import play_once, score
from steerworld.models.store import new_model
from steerworld.models.windows import Exchange, pack
from steerworld.training.examples import cross_entropy, next_token_example
from steerworld.training.optimiser import Optimiser, flushed_denormals
from steerworld.workflows.demo_settings import split_tasks

from parts import SMALL, TINY, Parts, scored_on

CONFIG = PolicyConfig(context=2048, max_tokens=16, show_tools=False)
MINUTES, RATE, BATCH_TOKENS = 15, 8e-3, 2048
ROUNDS, ROUND_GAMES, ROUND_TEMPERATURE, CORRECTED_SHARE, RENUMBERED = 10, 500, 0.8, 0.35, 0.35
COMPACT, STEPS, GAMES, UPDATES = sw.CompactSettings(), sw.EvalSettings().max_steps, None, None
"""`GAMES` takes only so many of the training games, and `UPDATES` stands in place of `MINUTES`."""
if TINY:
    UPDATES, BATCH_TOKENS, ROUNDS, ROUND_GAMES = 10, 256, 2, 2
    COMPACT, GAMES, STEPS = sw.CompactSettings(**SMALL["compact"]), 3, 2


def corrections(policy, expert, episode):
    """The episode with the expert's action as each state's target. Nothing, if the agent never differed from it."""
    spec, script = episode.task.spec.for_agent(), policy._script
    views = [
        sw.View(spec=spec, opening=episode.task.opening, steps=episode.steps[:n]) for n in range(len(episode.steps))
    ]
    advice = expert.act(views)
    wrong = [
        n for n, (step, action) in enumerate(zip(episode.steps, advice, strict=True)) if step.action.text != action.text
    ]
    # An agent that is lost repeats itself, so a few steps past its first mistakes are enough.
    kept = list(zip(views, advice, strict=True))[: wrong[:8][-1] + 3 if wrong else 0]
    turns = [Exchange(script.prompt(view), script.answer(spec, action)) for view, action in kept]
    return pack(turns, detours=CONFIG.context)


def train(env, folder):
    began, rng = time.monotonic(), random.Random(0)
    ids, held = split_tasks(env, sw.DemoSettings(hold_out=300))
    ids, held = ids[:GAMES], scored_on(held)
    expert, tasks = env.expert(), shuffled_forever(ids, 0)
    shown = list(run_episodes(env, expert, ((env.task(name), 0) for name in ids)))
    steps = sum(len(episode.steps) for episode in shown)
    model = new_model("compact", COMPACT, (text for one in shown for text in _texts(one, show_tools=False)), 0)
    policy, optimiser = Policy(model, CONFIG), Optimiser(model.backbone, RATE, momentum=RECIPE.momentum)
    renumbered, drawn = Renumbering(shown), (one for _ in itertools.count() for one in rng.sample(shown, len(shown)))
    varied = (renumbered(one, rng) if rng.random() < RENUMBERED else one for one in drawn)
    demonstrations = (window for episode in varied for window in policy.windows(episode))
    corrected, rounds, updates = [], [], 0
    while (done := updates / UPDATES if UPDATES else (time.monotonic() - began) / (60 * MINUTES)) < 1:
        if len(rounds) < ROUNDS and done > 0.25 + 0.65 * len(rounds) / ROUNDS:
            jobs = [(env.task(name), rng.getrandbits(32)) for name in itertools.islice(tasks, ROUND_GAMES)]
            played = list(run_episodes(env, Policy(model, CONFIG, ROUND_TEMPERATURE), jobs, max_steps=STEPS, batch=150))
            steps += sum(len(episode.steps) for episode in played)
            corrected += [window for episode in played for window in corrections(policy, expert, episode)]
            rounds.append(score(played)["success"])
            print(f"{done:.0%}: {updates} updates, {len(corrected)} corrected, won {rounds[-1]:.1%}", file=sys.stderr)
        batch = []
        while sum(len(example.layout) for example in batch) < BATCH_TOKENS:
            correcting = corrected and rng.random() < CORRECTED_SHARE
            batch.append(next_token_example(rng.choice(corrected) if correcting else next(demonstrations)))
        total, count = cross_entropy(model.backbone, batch)
        (total / count).backward()
        updates += 1
        optimiser.step(min(1.0, updates / 50, (1 - done) / 0.7))
    policy.save(folder)
    spent = {"minutes": (time.monotonic() - began) / 60, "updates": updates, "real_steps": steps, "rounds": rounds}
    watched = play_once(policy, env, held, sw.EvalSettings(max_steps=STEPS), "Held out")
    return spent | {"held_out": score(watched)["success"]}


def validate(env, agent, batch):
    how = sw.EvalSettings(max_steps=STEPS, batch=batch)
    episodes = play_once(agent, env, scored_on(env.task_ids("valid")), how, env.name)
    splits = {split: [e for e in episodes if e.task.id.startswith(split)] for split in ("valid_seen", "valid_unseen")}
    lost = [episode.task.id for episode in episodes if episode.outcome != "success"]
    return score(episodes) | {split: score(part)["success"] for split, part in splits.items()} | {"lost": lost}


if __name__ == "__main__":
    study, games = Parts(__doc__), sw.make_env("alfworld")
    study.parts = {
        "training": lambda _: train(games, study.out / "model"),
        "expert": lambda _: validate(games, games.expert(), 64),
        "our-engine": lambda _: validate(games, sw.load_agent(study.out), 64),
        "official-engine": lambda _: validate(sw.make_env("alfworld-official"), sw.load_agent(study.out), 8),
    }
    with flushed_denormals():
        print(json.dumps(study.main(), indent=2))
