"""The compact backbone's bookkeeping: layouts laid end to end, and the row-by-row steps over their caches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from steerworld.models.backbone import Cache
from steerworld.models.layout import Layout

TAPS = 3
"""How many predecessors the convolution reads."""


class Shape(NamedTuple):
    layers: int
    heads: int
    head_size: int
    copy_size: int


class _Store:
    """Growable keys and values, shared by every cache that is a prefix of what has been written.

    A continuation writes in place if it starts at the end of what is in use, and takes a copy otherwise. The arrays
    are NumPy's because writing a few rows to one costs a fraction of a tensor assignment.
    """

    def __init__(self, shape: Shape, capacity: int, source: "_Store | None", length: int) -> None:
        self.kv = np.empty((shape.layers, 2, 1, shape.heads, capacity, shape.head_size), np.float32)
        self.copy_keys = np.empty((capacity, shape.copy_size), np.float32)
        self.tokens = np.empty(capacity, np.int64)
        self.used = length
        if source is not None:
            self.kv[..., :length, :] = source.kv[..., :length, :]
            self.copy_keys[:length], self.tokens[:length] = source.copy_keys[:length], source.tokens[:length]


class _State(NamedTuple):
    store: _Store
    tail: Tensor
    """[TAPS, channels]: what every convolution was given for the last tokens, oldest first."""


@dataclass(slots=True)
class _Row:
    layout: Layout
    cached: int
    store: _Store | None
    bias: Tensor | None
    """[tokens, cached + tokens], or None where plain causal attention does the same."""
    output_bias: Tensor | None
    """The outputs' rows of that. Both are None where every token sees every other."""

    @classmethod
    def of(cls, layout: Layout, cache: Cache | None, shape: Shape) -> "_Row":
        cached, store = len(cache.tokens) if cache else 0, None
        if cache is not None:
            store, needed = cache.state and cache.state.store, cached + len(layout)
            if store is None or store.used != cached or len(store.tokens) < needed:
                store = _Store(shape, needed + needed // 2 + 32, store, cached)
            store.used = cached + layout.stream_length
        if layout.sees_everything:
            return cls(layout, cached, store, None, None)
        bias = np.where(layout.visibility(cached), np.float32(0), np.float32(-np.inf))
        whole = None if layout.is_causal and not cached else torch.from_numpy(bias)
        return cls(layout, cached, store, whole, torch.from_numpy(bias[layout.outputs]))


class Batch:
    """One pass. Its methods must be called in the network's order, since each call takes the next part of the cache."""

    def __init__(self, layouts: Sequence[Layout], caches: Sequence[Cache] | None, shape: Shape) -> None:
        self._caches = caches
        self._rows = [_Row.of(layout, caches[i] if caches else None, shape) for i, layout in enumerate(layouts)]
        self._sizes = [len(layout) for layout in layouts]
        self._output_sizes = [len(layout.outputs) for layout in layouts]
        starts = np.cumsum([0, *self._sizes])
        self._starts: list[int] = starts.tolist()
        owner = np.repeat(np.arange(len(layouts)), self._sizes)
        self.tokens = torch.from_numpy(np.array([t for layout in layouts for t in layout.tokens], np.int64))
        positions = np.array([p for layout in layouts for p in layout.positions])
        self.positions = torch.from_numpy(positions + np.array([row.cached for row in self._rows])[owner])
        outputs = [start + i for start, layout in zip(self._starts, layouts, strict=False) for i in layout.outputs]
        self.outputs = torch.from_numpy(np.array(outputs, np.int64))

        # The convolution reads from the batch's tokens followed by each row's tail, newest last.
        tails = starts[-1] + TAPS * np.arange(len(layouts)) + TAPS - 1
        local = np.array([p for layout in layouts for p in layout.predecessors])
        within_tails = starts[-1] + np.arange(TAPS * len(layouts)) - 1
        before = np.concatenate([np.where(local < 0, tails[owner], local + starts[owner]), within_tails])
        chain = [before[: starts[-1]]]
        streams = np.array([layout.stream_length for layout in layouts])
        ends = [np.where(streams > 0, starts[:-1] + streams - 1, tails)]
        for _ in range(TAPS - 1):
            chain.append(before[chain[-1]])
            ends.insert(0, before[ends[0]])
        self._chain = [torch.from_numpy(indices) for indices in chain]
        self._ends = torch.from_numpy(np.stack(ends, 1).ravel())
        blank = torch.zeros(TAPS, 3 * shape.layers * shape.heads * shape.head_size + shape.copy_size)
        self._tails = torch.cat(
            [cache.state.tail if cache.state else blank for cache in caches or [Cache()] * len(layouts)]
        )
        self._new_tails: list[Tensor] = []
        self._channel = self._layer = 0

    def predecessors_of(self, values: Tensor) -> list[Tensor]:
        """For values [tokens, channels], those of each token's predecessor, of that one's, and so on."""
        first, self._channel = self._channel, self._channel + values.shape[1]
        source = torch.cat([values, self._tails[:, first : self._channel]])
        if self._caches:
            self._new_tails.append(source.index_select(0, self._ends))
        return [source.index_select(0, indices) for indices in self._chain]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, scale: float, *, outputs_only: bool) -> Tensor:
        """Attention within each row. All are [tokens, heads, size], but q may hold the outputs only."""
        queries = q.transpose(0, 1)[None].split(self._output_sizes if outputs_only else self._sizes, dim=2)
        pairs: Iterator[tuple[Tensor, ...]]
        if self._caches:
            pairs = self._write(torch.stack([k, v]).transpose(1, 2)[:, None])
        else:
            pairs = zip(*(x.transpose(0, 1)[None].split(self._sizes, dim=2) for x in (k, v)), strict=True)
        results = []
        for row, query, (keys, values) in zip(self._rows, queries, pairs, strict=True):
            bias = row.output_bias if outputs_only else row.bias
            causal = bias is None and row.output_bias is not None
            if query.shape[2]:
                query = F.scaled_dot_product_attention(query, keys, values, bias, is_causal=causal, scale=scale)
            results.append(query)
        return torch.cat(results, dim=2)[0].transpose(0, 1)

    def _write(self, fresh: Tensor) -> Iterator[tuple[Tensor, ...]]:
        """Yields row by row, because rows that share a store also share the scratch space past its end."""
        layer, self._layer, array = self._layer, self._layer + 1, fresh.numpy()
        for row, start, size in zip(self._rows, self._starts, self._sizes, strict=False):
            assert row.store is not None
            kv = row.store.kv[layer, ..., : row.cached + size, :]
            kv[..., row.cached :, :] = array[..., start : start + size, :]
            yield torch.from_numpy(kv[0]), torch.from_numpy(kv[1])

    def copy(self, queries: Tensor, keys: Tensor, vocabulary: int) -> Tensor:
        """[outputs, vocabulary]: attention over the tokens that each output sees, summed by token id."""
        parts = zip(
            self._rows,
            queries.split(self._output_sizes),
            keys.split(self._sizes),
            self.tokens.split(self._sizes),
            strict=True,
        )
        results = [queries.new_zeros(0, vocabulary)]
        for row, query, key, tokens in parts:
            if store := row.store:
                end = row.cached + len(row.layout)
                store.copy_keys[row.cached : end], store.tokens[row.cached : end] = key.numpy(), row.layout.tokens
                key, tokens = torch.from_numpy(store.copy_keys[:end]), torch.from_numpy(store.tokens[:end])
            if row.layout.outputs:
                scores = query @ key.T if row.output_bias is None else torch.addmm(row.output_bias, query, key.T)
                weights = scores.softmax(-1)
                results.append(
                    weights.new_zeros(len(query), vocabulary).scatter_add_(1, tokens.expand_as(weights), weights)
                )
        return torch.cat(results)

    def new_caches(self) -> list[Cache]:
        tails = torch.cat(self._new_tails, dim=1).split(TAPS)
        caches = []
        for row, cache, tail in zip(self._rows, self._caches or (), tails, strict=True):
            assert row.store is not None
            stream = tuple(row.layout.tokens[: row.layout.stream_length])
            caches.append(Cache(cache.tokens + stream, _State(row.store, tail)))
        return caches
