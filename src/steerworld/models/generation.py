"""Sampling over exact caches: what the policy and both kinds of world share."""

import random
from collections.abc import Sequence
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from steerworld.core.types import EpisodeKey
from steerworld.models.backbone import Backbone, Cache
from steerworld.models.layout import Layout
from steerworld.models.windows import Tokens

_PREFILL_TOKENS = 4096


def tempered(logprobs: Tensor, temperature: float | Tensor) -> Tensor:
    return (logprobs / temperature).log_softmax(-1)


def sample(logprobs: Tensor, temperatures: list[float], draws: list[float]) -> tuple[list[int], list[float]]:
    """One token for each row of [n, vocabulary], and its log-probability at that row's temperature.

    `draws` are uniform in [0, 1), so a row's result depends on no other row. Temperature zero takes the best token.
    """
    tokens = logprobs.argmax(-1, keepdim=True)
    if any(temperatures):
        heat = logprobs.new_tensor(temperatures)[:, None]
        logprobs = tempered(logprobs, torch.where(heat > 0, heat.clamp(min=1e-6), 1.0))
        totals = logprobs.exp().cumsum(-1)
        points = logprobs.new_tensor(draws)[:, None].clamp(max=1 - 1e-6) * totals[:, -1:]
        tokens = torch.where(heat > 0, torch.searchsorted(totals, points, right=True), tokens)
    return tokens[:, 0].tolist(), logprobs.gather(1, tokens)[:, 0].tolist()


class EpisodeCaches:
    """Each running episode's cache. One is freed with its episode, and all are dropped when the weights change."""

    def __init__(self, backbone: Backbone) -> None:
        self._backbone, self._version = backbone, backbone.version
        self._caches: WeakKeyDictionary[EpisodeKey, Cache] = WeakKeyDictionary()

    def keep(self, key: EpisodeKey, cache: Cache) -> None:
        self._caches[key] = cache

    def prefill(self, keys: Sequence[EpisodeKey], prompts: Sequence[Tokens]) -> list[Cache]:
        """A cache for each prompt. Only what is new to its episode is computed, and equal prompts only once."""
        if self._version != self._backbone.version:
            self._caches.clear()
            self._version = self._backbone.version
        ready: dict[Tokens, Cache] = {}
        for key, prompt in zip(keys, prompts, strict=True):
            cache = self._caches.get(key, Cache())
            ready.setdefault(prompt, cache if prompt[: len(cache.tokens)] == cache.tokens else Cache())
        behind = [prompt for prompt, cache in ready.items() if len(cache.tokens) < len(prompt)]
        while behind:
            chunk, layouts = list[Tokens](), list[Layout]()
            while behind and sum(map(len, layouts)) < _PREFILL_TOKENS:
                chunk.append(behind.pop())
                layouts.append(Layout(chunk[-1][len(ready[chunk[-1]].tokens) :]))
            _, grown = self._backbone.extend(layouts, [ready[prompt] for prompt in chunk])
            ready.update(zip(chunk, grown, strict=True))
        caches = [ready[prompt] for prompt in prompts]
        self._caches.update(zip(keys, caches, strict=True))
        return caches


@dataclass(kw_only=True)
class Generation:
    """One answer being written. `pending` is the part of its prompt, or of itself, that the cache does not hold yet."""

    cache: Cache
    pending: Sequence[int]
    limit: int
    temperature: float
    rng: random.Random
    tokens: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)


def generate(backbone: Backbone, rows: Sequence[Generation], end: int, banned: Sequence[int] = ()) -> None:
    """Writes each row left to right, up to and with `end`, or to its limit. Finished rows leave the batch."""
    while rows:
        layouts = [Layout(row.pending) for row in rows]
        for layout in layouts:
            layout.outputs = [len(layout) - 1]
        logprobs, caches = backbone.extend(layouts, [row.cache for row in rows])
        drawn = sample(without(logprobs, banned), [row.temperature for row in rows], [row.rng.random() for row in rows])
        for row, cache, token, logprob in zip(rows, caches, *drawn, strict=True):
            row.cache, row.pending = cache, [token]
            row.tokens.append(token)
            row.logprobs.append(logprob)
        rows = [row for row in rows if row.tokens[-1] != end and len(row.tokens) < row.limit]


def without(logprobs: Tensor, banned: Sequence[int]) -> Tensor:
    return logprobs.index_fill(1, torch.tensor(banned, device=logprobs.device), -torch.inf) if banned else logprobs
