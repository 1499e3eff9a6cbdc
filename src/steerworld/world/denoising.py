"""Decodes block diffusion over an exact cache."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from math import log

from steerworld.models.backbone import Backbone
from steerworld.models.generation import Generation, sample, without
from steerworld.models.layout import Layout
from steerworld.models.tokenizer import Tokenizer


@dataclass(kw_only=True)
class Denoising(Generation):
    block_size: int
    template: Sequence[int] = ()
    """If given, the whole answer up to its end token: pinned tokens, with masks for the holes."""
    block: list[int] = field(default_factory=list)


def denoise(backbone: Backbone, tokenizer: Tokenizer, rows: Sequence[Denoising], threshold: float) -> None:
    """Fills each row's `tokens`, up to and with an end token, or to its limit.

    Each pass commits at least one token of every row, so decoding always ends. A finished block enters the cache in
    the first pass of the next.
    """
    mask, end = tokenizer.mask, tokenizer.end
    banned = [token for token in tokenizer.markers.values() if token != end]
    while rows := [row for row in rows if _advance(row, mask, end)]:
        layouts, holes = [], []
        for row in rows:
            # Whatever lies past an end token is never read, so it is not worth a pass.
            stop = row.block.index(end) if end in row.block else len(row.block)
            holes.append([index for index in range(stop) if row.block[index] == mask])
            layout = Layout(row.pending)
            first = layout.add_block(row.block, at=len(row.pending))
            layout.outputs = [first + index for index in holes[-1]]
            layouts.append(layout)
        logprobs, caches = backbone.extend(layouts, [row.cache for row in rows])
        owners = [row for row, indices in zip(rows, holes, strict=True) for _ in indices]
        logprobs = without(logprobs, banned)
        # An end token in a hole would cut off the pinned text after it.
        logprobs[[index for index, row in enumerate(owners) if row.template], end] = -float("inf")
        drawn = zip(
            *sample(logprobs, [row.temperature for row in owners], [row.rng.random() for row in owners]), strict=True
        )
        for row, cache, indices in zip(rows, caches, holes, strict=True):
            row.cache, row.pending = cache, ()
            tokens, confidences = zip(*islice(drawn, len(indices)), strict=True)
            for chosen in _to_commit(confidences, log(threshold), sampled=row.temperature > 0):
                row.block[indices[chosen]] = tokens[chosen]


def _to_commit(confidences: Sequence[float], threshold: float, *, sampled: bool) -> list[int]:
    if sampled and confidences[0] < threshold:
        # Committing the surest tokens first would overrule this draw, and every sample would be the greedy answer.
        return [0]
    sure = [index for index, confidence in enumerate(confidences) if confidence >= threshold]
    return sure or [confidences.index(max(confidences))]


def _advance(row: Denoising, mask: int, end: int) -> bool:
    """Moves finished blocks into the answer and opens the next. False once the row is done."""
    while True:
        ended = end in row.block
        written = row.block[: row.block.index(end) + 1] if ended else row.block
        if mask in written:
            return True
        row.tokens += written
        if ended or len(row.tokens) >= row.limit:
            del row.tokens[row.limit :]
            return False
        row.pending = [*row.pending, *written]
        given = list(row.template[len(row.tokens) : len(row.tokens) + row.block_size])
        row.block = given + [end if row.template else mask] * (row.block_size - len(given))
