"""The uses of pins in objectives.py: what they cost, whether true ones do harm, the holes of a result, and repairs."""

import json
import re
import time
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

from steerworld.core.types import EpisodeKey
from steerworld.core.values import ABSENT, leaves, parsed, part_at, with_part
from steerworld.models.windows import common_prefix
from steerworld.toolspec.holes import template_of
from steerworld.toolspec.unknown import UNKNOWN
from steerworld.world.decode.infill import Infiller

RESAMPLES, RESAMPLE_TEMPERATURE = 4, 1.5


def texts(world, queries):
    chunks = (queries[first : first + 32] for first in range(0, len(queries), 32))
    return [one.text for chunk in chunks for one in world.uncached().predict(chunk)]


def seconds(world, query):
    """Of one answer alone, with nothing cached."""
    fresh, query = world.uncached(), replace(query, key=EpisodeKey())
    fresh._healer = world._healer
    began = time.process_time()
    fresh.predict([query])
    return time.process_time() - began


def last_words(text):
    return (None, re.search(r"(\S+\s+){0,2}\S+\s*$", text)[0])


def true_pins(world, steps, timed):
    """The last three words are pinned, where the free answer is right. `other` pins those of another step."""
    free = texts(world, [query for _, query in steps])
    right = [
        pair for pair, text in zip(steps, free, strict=True) if text == pair[0].observation and text.count(" ") > 2
    ]
    pinned = [replace(query, template=last_words(turn.observation)) for turn, query in right]
    other = [replace(query, template=one.template) for query, one in pairwise(pinned)]

    def share():
        return fmean([a == turn.observation for a, (turn, _) in zip(texts(world, pinned), right, strict=True)] or [0])

    found = {"steps": len(right), "exact": share()}
    shortcut, Infiller.try_freely = Infiller.try_freely, lambda *_: None
    try:
        found["exact_without_the_free_answer"] = share()
    finally:
        Infiller.try_freely = shortcut
    trios = zip((query for _, query in right[:timed]), pinned, other, strict=False)
    costs = [sum(column) for column in zip(*([seconds(world, one) for one in trio] for trio in trios), strict=True)]
    return found | {f"time_{name}": cost / costs[0] for name, cost in zip(("true", "other"), costs[1:], strict=False)}


def holes(world, steps, rng):
    """A spec knows all of a JSON result but one value. The world fills the hole, or writes it all and that is taken."""
    cases = []
    for turn, query in steps:
        if isinstance(value := parsed(turn.observation), dict) and len(some := list(leaves(value))) > 1:
            path, leaf = rng.choice(some)
            template = template_of(with_part(value, path, UNKNOWN), value, json.dumps)
            cases.append((query, replace(query, template=template), path, leaf))
    found = {"steps": len(cases)}
    for column, way in enumerate(("whole", "filled")):
        began, written = time.process_time(), map(parsed, texts(world, [case[column] for case in cases]))
        taken = [ABSENT if one is ABSENT else part_at(one, case[2]) for one, case in zip(written, cases, strict=True)]
        found[way] = fmean([one == case[3] for one, case in zip(taken, cases, strict=True)] or [0])
        found[f"{way}_seconds"] = time.process_time() - began
    return found


def blamed(text, truth):
    """The span of whole words in which a wrong answer differs from the truth."""
    start = len(re.sub(r"\w*$", "", text[: common_prefix(text, truth)]))
    shared = text[::-1][: common_prefix(text[start:][::-1], truth[start:][::-1])]
    return start, len(text) - len(re.sub(r"\w*$", "", shared))


def repairs(world, steps):
    """The world's own mistakes that lie in one span of up to three words, with that span blamed."""
    cases = []
    for (turn, query), text in zip(steps, texts(world, [query for _, query in steps]), strict=True):
        hole = blamed(text, turn.observation)
        if text != turn.observation and 0 < len(text[slice(*hole)].split()) <= 3 and hole != (0, len(text)):
            cases.append((turn.observation, query, replace(query, draft=text, hole=hole)))

    def right(queries):
        return [text == case[0] for text, case in zip(texts(world, queries), cases, strict=True)]

    samples = [
        right(
            [
                replace(query, temperature=RESAMPLE_TEMPERATURE, seed=RESAMPLES * n + k)
                for n, (_, query, _) in enumerate(cases)
            ]
        )
        for k in range(RESAMPLES)
    ]
    return {
        "mistakes": len(cases),
        "repaired": sum(right([repair for _, _, repair in cases])),
        "one_resample": sum(map(sum, samples)) / RESAMPLES,
        "any_resample": sum(map(any, zip(*samples, strict=True))),
    }
