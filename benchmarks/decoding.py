"""The speeds of objectives.py: observations a second, by each decoder of a diffusion world and by autoregression.

Each step is predicted from its true history, with the prompt's cost counted and no answer remembered.
"""

import time
from dataclasses import replace

import steerworld as sw
from steerworld.core.types import EpisodeKey
from steerworld.world.model import WorldModel

from anchors import steps_of
from parts import TINY

DECODERS = {
    "unmask": sw.DecodeSettings(),
    "unmask, 0.5": sw.DecodeSettings(threshold=0.5),
    "verify": sw.DecodeSettings(method="verify"),
    "causal": sw.DecodeSettings(method="causal"),
}
PARTS, TURNS = (1, 2) if TINY else (2, None)


def _steps(episode):
    key = EpisodeKey()
    return [(replace(query, key=key), turn.observation) for turn, query in steps_of(episode)][:TURNS]


def play(world, episodes, batch):
    """Seconds, steps and exact answers, with `batch` episodes going at once."""
    waiting, live, seconds, steps, exact = [_steps(e) for e in reversed(episodes)], [], 0.0, 0, 0
    while waiting or live:
        live += [waiting.pop() for _ in range(min(len(waiting), batch - len(live)))]
        queries, truths = zip(*(log.pop(0) for log in live), strict=True)
        began = time.process_time()
        answers = world.predict(queries)
        seconds += time.process_time() - began
        getattr(world, "_greedy", {}).clear()
        steps += len(queries)
        exact += sum(one.complete and one.text == truth for one, truth in zip(answers, truths, strict=True))
        live = [log for log in live if log]
    return seconds, steps, exact


def race(worlds, episodes, batch, parts):
    """The worlds take each part of the episodes in turn, so that a slow minute falls on all alike."""
    totals = {name: [] for name in worlds}
    for part in range(parts):
        for name, world in worlds.items():
            totals[name].append(play(world, episodes[part::parts], batch))
    sums = {name: [sum(column) for column in zip(*rows, strict=True)] for name, rows in totals.items()}
    return {name: {"per_second": n / s, "exact_match": right / n, "steps": n} for name, (s, n, right) in sums.items()}


def speeds(diffusion, autoregressive, episodes):
    """`prompt` writes one token, so no decoder of that network can be faster."""
    worlds = {name: WorldModel(diffusion.model, diffusion.config, how) for name, how in DECODERS.items()}
    worlds["autoregressive"] = autoregressive
    worlds["prompt"] = WorldModel(autoregressive.model, replace(autoregressive.config, max_tokens=1))
    for world in worlds.values():
        play(world, episodes[:1], 1)  # The first call loads the kernels.
    return {"alone": race(worlds, episodes[::4], 1, PARTS), "in 32s": race(worlds, episodes, 32, PARTS)}
