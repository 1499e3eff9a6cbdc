"""Writes one hole of a draft anew, with the text on both sides pinned.

The hole's right length is not known. So several lengths are filled side by side, each in a block that has the
pinned ending in view, and the model's causal stream picks the likeliest whole.
"""

import random
from collections.abc import Sequence
from dataclasses import replace

from steerworld.core.errors import require
from steerworld.core.types import Query
from steerworld.models.layout import Layout
from steerworld.models.store import Model
from steerworld.models.tokenizer import Tokenizer
from steerworld.models.windows import Tokens
from steerworld.world.denoising import Denoising, denoise

_SLACK = 4
_LONGEST_INSERT = 48


def split_draft(tokenizer: Tokenizer, query: Query) -> tuple[Tokens, Tokens, Tokens]:
    """The draft's tokens before, in and after the hole. A hole that cuts a token takes all of that token."""
    (start, stop), tokens = query.hole, tokenizer.encode(query.draft)
    require(0 <= start <= stop <= len(query.draft), f"The hole {query.hole} is not within the draft; correct it.")
    heads = [tokenizer.decode(tokens[:count]) for count in range(len(tokens) + 1)]
    cuts = {len(head): count for count, head in reversed(list(enumerate(heads))) if query.draft.startswith(head)}
    first = cuts[max(offset for offset in cuts if offset <= start)]
    last = cuts[min((offset for offset in cuts if offset >= stop), default=max(cuts))]
    return tokens[:first], tokens[first:last], tokens[last:]


def infill(model: Model, jobs: Sequence[tuple[Denoising, Query]], block_sizes: Sequence[int], threshold: float) -> None:
    """Fills each row's `tokens` from its query's draft."""
    tokenizer = model.tokenizer
    plans = []
    for row, query in jobs:
        before, hole, after = split_draft(tokenizer, query)
        begun = replace(row, pending=(*row.pending, *before), limit=max(1, row.limit - len(before)))
        tries = [replace(begun, tokens=[], block=[])]
        if after:
            longest = len(hole) + _SLACK if hole else min(_LONGEST_INSERT, block_sizes[-1])
            tries = []
            for length in range(max(0, len(hole) - _SLACK), longest + 1):
                template = [*[tokenizer.mask] * length, *after, tokenizer.end]
                size = next((size for size in block_sizes if size >= len(template)), block_sizes[-1])
                rng = random.Random(row.rng.random())
                tries.append(
                    replace(
                        begun, tokens=[], block=[], template=template, block_size=size, limit=len(template), rng=rng
                    )
                )
        plans.append((row, before, [*hole, *after, tokenizer.end] if hole else None, begun, tries))
    denoise(model.backbone, tokenizer, [attempt for *_, tries in plans for attempt in tries], threshold)
    for row, before, old, begun, tries in plans:
        # Whoever asks for a span to be rewritten does not want it back as it was.
        answers = [attempt.tokens for attempt in tries if attempt.tokens != old] or [tries[0].tokens]
        row.tokens = [*before, *_likeliest(model, begun, answers)]


def _likeliest(model: Model, begun: Denoising, answers: list[list[int]]) -> list[int]:
    if len(answers) == 1:
        return answers[0]
    layouts = [Layout([*begun.pending, *answer[:-1]]) for answer in answers]
    for layout in layouts:
        layout.outputs = list(range(len(begun.pending) - 1, len(layout)))
    logprobs, _ = model.backbone.extend(layouts, [begun.cache] * len(answers))
    parts = logprobs.split([len(answer) for answer in answers])
    scores = [float(part[range(len(answer)), answer].sum()) for part, answer in zip(parts, answers, strict=True)]
    return answers[scores.index(max(scores))]
