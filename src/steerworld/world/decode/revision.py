"""Changes one token of an answer, so that it fits its template or agrees with it.

A model knows what follows from its own words long before it learns to work back from a span in its prompt. So its
causal stream reads the answer with no template in view, and then reads it again with each likely rival of a token.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from math import log
from typing import NamedTuple

from torch import Tensor

from steerworld.models.layout import Layout
from steerworld.models.store import Model
from steerworld.models.windows import Tokens
from steerworld.world.decode.diffusion import prefill
from steerworld.world.decode.infill import Infill, Infiller
from steerworld.world.pins import places_in

_SURPRISE, _RELIEF, _LEAST_ODDS, _HARM = log(0.05), log(10), log(0.01), log(0.5)
_REACH, _RIVALS, _MOST_TRIES = 8, 8, 6


class _Swap(NamedTuple):
    """An answer with another token at `at`, which is scored from there up to `stop`."""

    odds: float
    at: int
    stop: int
    tokens: Tokens

    def logprobs(self, table: Tensor, tokens: Tokens) -> Tensor:
        """Return those of `tokens` in the scored range, from a table [tokens, vocabulary] that starts at `at`."""
        return table[range(self.stop + 1 - self.at), list(tokens[self.at : self.stop + 1])]


def _rivals(model: Model, tokens: Tokens, table: Tensor, places: Sequence[int], stop: int) -> list[_Swap]:
    """Return the likely swaps of one token at these places, the likeliest first."""
    (odds, rivals), barred = table[list(places)].topk(_RIVALS), (*model.tokenizer.stops, *model.tokenizer.controls)
    swaps = (
        _Swap(chance, at, stop, (*tokens[:at], rival, *tokens[at + 1 :]))
        for at, chances, some in zip(places, odds.tolist(), rivals.tolist(), strict=True)
        for chance, rival in zip(chances, some, strict=True)
        if chance > _LEAST_ODDS and rival != tokens[at] and rival not in barred
    )
    return sorted(swaps, reverse=True)


def _read(model: Model, jobs: Sequence[Infill], answers: Sequence[Tokens], starts: Sequence[int]) -> list[Tensor]:
    """Return the causal stream's log-probabilities [tokens, vocabulary] for each answer's tokens from its start on."""
    layouts = [Layout([*job.row.pending, *tokens[:-1]]) for job, tokens in zip(jobs, answers, strict=True)]
    for job, layout, start in zip(jobs, layouts, starts, strict=True):
        layout.outputs = list(range(len(job.row.pending) - 1 + start, len(layout)))
    logprobs, _ = model.backbone.extend(layouts, [job.row.cache for job in jobs])
    return [*logprobs.split([len(layout.outputs) for layout in layouts])]


def _tried(
    model: Model, answers: dict[Infill, Tokens], propose: Callable[[Infill, Tokens, Tensor], Iterable[_Swap]]
) -> Iterator[tuple[Infill, _Swap, Tensor]]:
    """Yield the swaps that are proposed, with how each changes its scored tokens' log-probabilities, the best first."""
    if not answers or model.backbone.convention.attention != "causal":
        return
    prefill(model, [job.row for job in answers])
    tables = _read(model, [*answers], [*answers.values()], [0] * len(answers))
    tries = [
        (job, swap, swap.logprobs(table[swap.at :], tokens))
        for (job, tokens), table in zip(answers.items(), tables, strict=True)
        for swap in islice(propose(job, tokens, table), _MOST_TRIES)
    ]
    if tries:
        jobs, swaps, olds = zip(*tries, strict=True)
        tables = _read(model, jobs, [swap.tokens[: swap.stop + 1] for swap in swaps], [swap.at for swap in swaps])
        changes = (swap.logprobs(new, swap.tokens) - old for swap, new, old in zip(swaps, tables, olds, strict=True))
        yield from sorted(zip(jobs, swaps, changes, strict=True), key=lambda one: -float(one[2].sum()))


def swap_to_fit(infiller: Infiller, jobs: Sequence[Infill]) -> None:
    """Finish the jobs whose free answer fits with one token changed, if the tokens after it stay about as likely.

    This is how a span that lies inside a phrase token chooses that token.
    """
    model = infiller.model

    def propose(job: Infill, tokens: Tokens, table: Tensor) -> Iterable[_Swap]:
        swaps = _rivals(model, tokens, table, range(len(tokens) - 1), len(tokens) - 1)
        return (swap for swap in swaps if places_in(infiller.read(swap.tokens)[0], job.spans))

    for job, swap, change in _tried(model, {job: job.free for job in jobs if len(job.free) > 1}, propose):
        if not job.is_done and change[1:].sum() > _HARM:
            job.text, job.ending = infiller.read(swap.tokens)
            job.places = places_in(job.text, job.spans) or []


def revise(model: Model, jobs: Sequence[Infill]) -> None:
    """Change a token of a hole that contradicts the span after it, as `post` does in `by post, in 2 days`.

    If a pinned token comes as a surprise, a rival is kept that takes the surprise away and makes the whole likelier.
    """
    tokenizer = model.tokenizer

    def propose(job: Infill, tokens: Tokens, table: Tensor) -> Iterable[_Swap]:
        own, ranges = table[range(len(tokens)), list(tokens)].tolist(), [*zip(job.places, job.spans, strict=True)]
        ends = (len(tokenizer.decode(tokens[:count])) for count in range(1, len(tokens) + 1))
        pinned = [any(place < end <= place + len(span) for place, span in ranges) for end in ends]
        after_holes = [at for at in range(len(tokens)) if pinned[at] and not all(pinned[max(0, at - _REACH) : at])]
        if not after_holes or own[stop := min(after_holes, key=own.__getitem__)] > _SURPRISE:
            return ()
        return _rivals(model, tokens, table, [at for at in range(max(0, stop - _REACH), stop) if not pinned[at]], stop)

    waiting = {job: tokenizer.encode(job.text) for job in jobs if any(job.spans[1:])}
    for job, swap, change in _tried(model, dict(waiting), propose):
        text = tokenizer.decode(swap.tokens)
        if job in waiting and change[-1] > _RELIEF and change.sum() > 0 and (places := places_in(text, job.spans)):
            job.text, job.places = text, places
            del waiting[job]
