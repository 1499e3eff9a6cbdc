"""Sampling over exact caches: what the policy and both kinds of world share."""

import random
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from steerworld.models.backbone import Backbone, Cache
from steerworld.models.devices import sent
from steerworld.models.layout import Layout
from steerworld.models.windows import Tokens

Allowed = Sequence[int] | None
"""The only tokens that may come next, or None for any."""


def tempered(logprobs: Tensor, temperature: float | Tensor) -> Tensor:
    return (logprobs / temperature).log_softmax(-1)


def without(logprobs: Tensor, banned: Sequence[int]) -> Tensor:
    return logprobs.index_fill(1, sent(banned, logprobs.device), -torch.inf) if banned else logprobs


def allowed_after(written: Tokens, options: Sequence[Tokens] | None) -> Allowed:
    """The tokens with which `written` stays the beginning of an option."""
    if options is None:
        return None
    return sorted({option[len(written)] for option in options if option[:-1][: len(written)] == written})


def restricted(logprobs: Tensor, allowed: Sequence[Allowed]) -> Tensor:
    """Each row of [n, vocabulary], made a distribution over its allowed tokens alone."""
    pairs = [(row, token) for row, tokens in enumerate(allowed) for token in tokens or ()]
    if not pairs:
        return logprobs
    rows, tokens = sent(pairs, logprobs.device).unbind(1)
    barred = torch.zeros_like(logprobs, dtype=torch.bool)
    barred[rows] = True
    barred[rows, tokens] = False
    return logprobs.masked_fill(barred, -torch.inf).log_softmax(-1)


def chosen_logprobs(
    backbone: Backbone,
    layouts: Sequence[Layout],
    tokens: Sequence[int],
    *,
    rows: Sequence[int] | None = None,
    temperature: float | None = None,
    allowed: Sequence[Allowed] = (),
) -> Tensor:
    """[tokens]: each one's log-probability at its output, or at that row of the outputs, as it would be sampled."""

    def pick(logprobs: Tensor, part: slice) -> Tensor:
        logprobs = restricted(logprobs, allowed[part])
        logprobs = logprobs if temperature is None else tempered(logprobs, temperature)
        return logprobs.gather(1, sent(tokens[part], logprobs.device)[:, None])[:, 0]

    return backbone.pick(layouts, pick, rows)


def sample(logprobs: Tensor, temperatures: list[float], draws: list[float]) -> tuple[list[int], list[float]]:
    """One token for each row of [n, vocabulary], and its log-probability at that row's temperature.

    `draws` are uniform in [0, 1), so a row's result depends on no other row. Temperature zero takes the best token.
    """
    tokens, scores = _drawn(logprobs, temperatures, draws)
    return tokens.tolist(), scores.tolist()


def _drawn(logprobs: Tensor, temperatures: list[float], draws: list[float]) -> tuple[Tensor, Tensor]:
    scores, tokens = logprobs.max(-1, keepdim=True)
    if any(temperatures):
        heat = sent(temperatures, logprobs.device, logprobs.dtype)[:, None]
        logprobs = tempered(logprobs, torch.where(heat > 0, heat.clamp(min=1e-6), 1.0))
        totals = logprobs.exp().cumsum(-1)
        points = sent(draws, logprobs.device, logprobs.dtype)[:, None].clamp(max=1 - 1e-6) * totals[:, -1:]
        tokens = torch.where(heat > 0, torch.searchsorted(totals, points, right=True), tokens)
        scores = torch.where(heat > 0, logprobs.gather(1, tokens), scores)
    return tokens.view(-1), scores.view(-1)


@dataclass(kw_only=True)
class Generation:
    """One answer being written. `pending` is the part of its prompt, or of itself, that the cache does not hold yet."""

    cache: Cache
    pending: Sequence[int]
    limit: int
    temperature: float
    rng: random.Random
    options: Sequence[Tokens] | None = None
    """If given, the answer is one of these."""
    guide: Callable[[Sequence[int]], Allowed] | None = None
    """From the tokens so far, those that may come next."""
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    reads: int = 0
    """How many passes it has been in."""
    prompted: Cache | None = None
    """The cache after the first pass, which holds the prompt and none of the answer."""

    def read(self, cache: Cache) -> None:
        """Takes the cache that a pass made of what was pending."""
        self.reads += 1
        self.cache, self.pending, self.prompted = cache, (), self.prompted or cache

    def write(self, token: int, logprob: float) -> None:
        self.pending = [*self.pending, token]
        self.tokens.append(token)
        self.logprobs.append(logprob)

    def is_done(self, stops: Collection[int]) -> bool:
        return bool(self.tokens) and (self.tokens[-1] in stops or len(self.tokens) >= self.limit)


def _choice(row: Generation, stops: Collection[int]) -> Allowed:
    """What the row may write next. A token that is the only one allowed is written at once, without a pass."""
    while not row.is_done(stops):
        allowed = row.guide(row.tokens) if row.guide else allowed_after(tuple(row.tokens), row.options)
        if allowed is None or len(allowed) > 1:
            return allowed
        row.write(allowed[0], 0.0)
    return None


def _read_pending(backbone: Backbone, rows: Sequence[Generation]) -> tuple[Tensor, list[Cache]]:
    """Samples of one prompt are computed once for as long as they write the same tokens."""
    keys = [(id(row.cache), *row.pending) for row in rows]
    distinct = dict(zip(keys, rows, strict=True))
    layouts = [Layout.asking(row.pending) for row in distinct.values()]
    logprobs, caches = backbone.extend(layouts, [row.cache for row in distinct.values()])
    if len(distinct) == len(rows):
        return logprobs, caches
    places = {key: place for place, key in enumerate(distinct)}
    return logprobs[sent([places[key] for key in keys], logprobs.device)], [caches[places[key]] for key in keys]


def generate(
    backbone: Backbone, rows: Sequence[Generation], stops: Collection[int], banned: Sequence[int] = ()
) -> None:
    """Writes each row left to right, up to and with a stop token, or to its limit. Finished rows leave the batch."""
    while True:
        choices = [_choice(row, stops) for row in rows]
        allowed = [choice for row, choice in zip(rows, choices, strict=True) if not row.is_done(stops)]
        if not (rows := [row for row in rows if not row.is_done(stops)]):
            return
        logprobs, caches = _read_pending(backbone, rows)
        # What may follow a token can be worked out only on the host.
        stride = 1 if any(row.guide or row.options for row in rows) else backbone.stride
        temperatures, steps = [row.temperature for row in rows], list[tuple[Tensor, Tensor, list[Cache]]]()
        for _ in range(min(stride, max(1, *(row.limit - len(row.tokens) for row in rows)))):
            if steps:
                logprobs, caches = backbone.follow(steps[-1][0], caches)
            logprobs = restricted(without(logprobs, banned), allowed)
            steps.append((*_drawn(logprobs, temperatures, [row.rng.random() for row in rows]), caches))
        _take(rows, steps, stops)


def _take(
    rows: Sequence[Generation], steps: Sequence[tuple[Tensor, Tensor, list[Cache]]], stops: Collection[int]
) -> None:
    """Gives each row its tokens of those steps, as far as its end. The host waits for the device here alone."""
    for step, (tokens, logprobs, caches) in enumerate(steps):
        for row, cache, token, logprob in zip(rows, caches, tokens.tolist(), logprobs.tolist(), strict=True):
            if not row.is_done(stops):
                row.read(replace(cache, tokens=(*row.cache.tokens, *row.pending)) if step else cache)
                row.write(token, logprob)
