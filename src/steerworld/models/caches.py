"""Keeps each running episode's caches, so that a turn reads only what is new to it."""

from collections import defaultdict
from collections.abc import Sequence
from weakref import WeakKeyDictionary

from steerworld.core.types import EpisodeKey
from steerworld.models.backbone import Backbone, Cache
from steerworld.models.generation import Generation
from steerworld.models.layout import Layout
from steerworld.models.windows import Tokens, common_prefix

_PASS_TOKENS = 4096
_WORTH_A_PASS = 24
"""Fewer tokens than this cost less to compute twice than to give a pass of their own."""


class EpisodeCaches:
    """An episode's caches are freed with it, and all are dropped when the weights change."""

    def __init__(self, backbone: Backbone, grain: int = 1) -> None:
        self._backbone, self._version, self._grain = backbone, backbone.version, grain
        self._caches: WeakKeyDictionary[EpisodeKey, tuple[Cache, ...]] = WeakKeyDictionary()

    def keep(self, key: EpisodeKey, row: Generation) -> None:
        """The next prompt may go on from the answer, from the prompt alone, or from further back."""
        self._caches[key] = (self._caches[key][0], row.prompted or row.cache, row.cache)

    def fork(self, key: EpisodeKey) -> EpisodeKey:
        """A key that has this one's caches as they stand, and keeps them when this one moves on."""
        twin = EpisodeKey()
        self._caches[twin] = self._caches.get(key, (Cache(),))
        return twin

    def prepare(self, keys: Sequence[EpisodeKey], prompts: Sequence[Tokens]) -> list[Cache]:
        """A cache for the beginning of each prompt. The rest, at least one token, is for the decoder's first pass.

        What several prompts begin with is computed once. So is what a prompt shares with the one before it in its
        episode when it does not extend that one, since the next will share it too.
        """
        if self._version != self._backbone.version:
            self._caches.clear()
            self._version = self._backbone.version
        bodies = [prompt[: self._whole(len(prompt) - 1)] for prompt in prompts]
        caches, partings = [], []
        for key, body in zip(keys, bodies, strict=True):
            known = self._caches.get(key, (Cache(),))
            usable = (cache for cache in known if body[: len(cache.tokens)] == cache.tokens)
            caches.append(max(usable, key=lambda cache: len(cache.tokens), default=Cache()))
            partings.append(common_prefix(body, known[-1].tokens))
        while self._advance(caches, bodies, self._shared_stops(caches, bodies, partings)):
            pass
        for key, cache in zip(keys, caches, strict=True):
            self._caches[key] = (cache,)
        if sum(map(len, prompts)) - sum(len(cache.tokens) for cache in caches) > _PASS_TOKENS:
            self._advance(caches, bodies, [([row], len(body)) for row, body in enumerate(bodies)])
        return caches

    def _whole(self, length: int) -> int:
        return length - length % self._grain

    def _shared_stops(
        self, caches: list[Cache], bodies: list[Tokens], partings: list[int]
    ) -> list[tuple[list[int], int]]:
        """Groups of rows that have the same stretch ahead of them, and where it ends."""
        groups: dict[Tokens, list[int]] = defaultdict(list)
        for row, (cache, body) in enumerate(zip(caches, bodies, strict=True)):
            if (reach := len(cache.tokens) + max(_WORTH_A_PASS, self._grain)) <= len(body):
                groups[body[:reach]].append(row)
        found = []
        for ahead, rows in groups.items():
            stops = [partings[row] for row in rows if partings[row] >= len(ahead)]
            stops += [common_prefix(bodies[rows[0]], bodies[row]) for row in rows[1:]]
            if stops:
                found.append((rows, self._whole(min(stops))))
        return found

    def _advance(self, caches: list[Cache], bodies: list[Tokens], jobs: list[tuple[list[int], int]]) -> bool:
        """Brings each group of rows to its stop, in passes of bounded size. False if there was nothing to do."""
        waiting = [(rows, stop) for rows, stop in jobs if stop > len(caches[rows[0]].tokens)]
        worked = bool(waiting)
        while waiting:
            chunk, layouts = list[list[int]](), list[Layout]()
            while waiting and sum(map(len, layouts)) < _PASS_TOKENS:
                rows, stop = waiting.pop()
                chunk.append(rows)
                layouts.append(Layout(bodies[rows[0]][len(caches[rows[0]].tokens) : stop], self._grain))
            _, grown = self._backbone.extend(layouts, [caches[rows[0]] for rows in chunk])
            for rows, cache in zip(chunk, grown, strict=True):
                for row in rows:
                    caches[row] = cache
        return worked
