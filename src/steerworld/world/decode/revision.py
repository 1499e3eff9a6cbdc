"""Revises a filled template where a hole contradicts the span after it, as `post` does in `post, in 2 days`.

A model knows what follows from its own words long before it learns to work back from a span in its prompt. So its
causal stream reads the answer with no template in view. If a pinned token comes as a surprise, the likeliest other
tokens are tried just before it, and one is kept if it takes the surprise away.
"""

from collections.abc import Sequence
from math import log
from typing import NamedTuple

from torch import Tensor

from steerworld.models.layout import Layout
from steerworld.models.store import Model
from steerworld.models.windows import Tokens
from steerworld.world.decode.diffusion import prefill
from steerworld.world.decode.infill import Infill
from steerworld.world.pins import places_in

_SURPRISE, _RELIEF, _LEAST_ODDS = log(0.05), log(10), log(0.01)
_REACH, _RIVALS, _MOST_TRIES = 8, 4, 6


class _Swap(NamedTuple):
    """A revision to try: the answer with another token at `at`, to be scored up to the surprise at `stop`."""

    odds: float
    at: int
    stop: int
    tokens: Tokens


def _swaps(model: Model, job: Infill, tokens: Tokens, logprobs: Tensor) -> list[_Swap]:
    """Return the likeliest swaps of one token shortly before the most surprising pinned token, if there is one."""
    decode, own = model.tokenizer.decode, logprobs[range(len(tokens)), list(tokens)].tolist()
    ends = [len(decode(tokens[:count])) for count in range(1, len(tokens) + 1)]
    ranges = [(place, place + len(span)) for place, span in zip(job.places, job.spans, strict=True)]
    is_pinned = [any(start < end <= stop for start, stop in ranges) for end in ends]
    after_a_hole = [at for at in range(len(tokens)) if is_pinned[at] and not all(is_pinned[max(0, at - _REACH) : at])]
    if not after_a_hole or own[stop := min(after_a_hole, key=own.__getitem__)] > _SURPRISE:
        return []
    near = [at for at in range(max(0, stop - _REACH), stop) if not is_pinned[at]]
    odds, rivals = logprobs[near].topk(_RIVALS)
    swaps = (
        _Swap(chance, at, stop, (*tokens[:at], rival, *tokens[at + 1 :]))
        for at, chances, some in zip(near, odds.tolist(), rivals.tolist(), strict=True)
        for chance, rival in zip(chances, some, strict=True)
        if chance > _LEAST_ODDS
        and rival != tokens[at]
        and rival not in (*model.tokenizer.stops, *model.tokenizer.controls)
    )
    return sorted(swaps, reverse=True)[:_MOST_TRIES]


def _read(model: Model, jobs: Sequence[Infill], answers: Sequence[Tokens], starts: Sequence[int]) -> Sequence[Tensor]:
    """Return the causal stream's log-probabilities [tokens, vocabulary] for each answer's tokens from its start on."""
    layouts = [Layout([*job.row.pending, *tokens[:-1]]) for job, tokens in zip(jobs, answers, strict=True)]
    for job, layout, start in zip(jobs, layouts, starts, strict=True):
        layout.outputs = list(range(len(job.row.pending) - 1 + start, len(layout)))
    logprobs, _ = model.backbone.extend(layouts, [job.row.cache for job in jobs])
    return [*logprobs.split([len(layout.outputs) for layout in layouts])]


def revise(model: Model, jobs: Sequence[Infill]) -> None:
    """Change at most one token of each finished answer, in two passes. It needs a causal network."""
    jobs = [job for job in jobs if any(job.spans[1:])]
    if not jobs or model.backbone.convention.attention != "causal":
        return
    prefill(model, [job.row for job in jobs])
    answers = [model.tokenizer.encode(job.text) for job in jobs]
    tries = [
        (job, swap, logprobs[range(swap.at, swap.stop + 1), list(tokens[swap.at : swap.stop + 1])])
        for job, tokens, logprobs in zip(jobs, answers, _read(model, jobs, answers, [0] * len(jobs)), strict=True)
        for swap in _swaps(model, job, tokens, logprobs)
    ]
    if not tries:
        return
    owners, swaps, olds = zip(*tries, strict=True)
    scored = _read(model, owners, [swap.tokens[: swap.stop + 1] for swap in swaps], [swap.at for swap in swaps])
    gains = dict.fromkeys(owners, 0.0)
    for job, swap, old, logprobs in zip(owners, swaps, olds, scored, strict=True):
        change = logprobs[range(len(old)), list(swap.tokens[swap.at : swap.stop + 1])] - old
        text = model.tokenizer.decode(swap.tokens)
        if change[-1] > _RELIEF and change.sum() > gains[job] and (places := places_in(text, job.spans)):
            job.text, job.places, gains[job] = text, places, float(change.sum())
