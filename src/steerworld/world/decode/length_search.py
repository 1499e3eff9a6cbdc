"""Fills the holes of a template by trying their lengths, for a world that was never trained to read templates.

Several lengths of one hole are filled in parallel, each in a block that sees the later spans, and the likeliest is
kept. With several holes, a first sweep takes them in order and scores each only up to the next hole, whose length is
still a guess. A second sweep tries lengths near those found, and scores the whole answer.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from steerworld.core.types import Query
from steerworld.models.layout import Layout
from steerworld.models.store import Model
from steerworld.world.decode.diffusion import DiffusionRow, UnmaskSettings, denoise, prefill
from steerworld.world.decode.templates import SLACK, Template, template_of
from steerworld.world.render import WorldConfig

_LONGEST_INSERT, _FIRST_GUESS, _BATCH = 48, 2, 64


@dataclass
class _Search:
    """The search for the hole lengths of one template."""

    row: DiffusionRow
    template: Template
    base: DiffusionRow
    """The row that every candidate is copied from. Its prompt includes the pinned text before the first hole."""
    lengths: list[int]
    best: list[int] = field(default_factory=list)
    passes: dict[int, int] = field(default_factory=dict)
    """The pass that wrote each position of `best`."""

    @property
    def rounds(self) -> int:
        return 2 * len(self.lengths) if len(self.lengths) > 1 else 1

    def candidates(
        self, model: Model, turn: int, block_sizes: Sequence[int]
    ) -> Iterator[tuple[list[int], DiffusionRow]]:
        """Yield the candidates for this turn's hole: the lengths of all the holes, and a row to fill them."""
        base, mask, attention = self.base, model.tokenizer.mask, model.backbone.convention.attention
        if not self.lengths:
            yield [], replace(base, tokens=[], block=[], unmasked_in={})
            return
        sweep, hole = divmod(turn, len(self.lengths))
        options = [n for n in self.template.lengths if not sweep or abs(n - self.lengths[hole]) <= SLACK]
        # Some tokenizers drop a space that begins a text, so a span that begins with one cannot come first.
        span, decode = self.template.spans[0], model.tokenizer.decode
        fragile = not hole and not self.template.before and decode(span * 2) != decode(span) * 2
        for length in filter(lambda length: length or not fragile, options):
            lengths = [*self.lengths[:hole], length, *self.lengths[hole + 1 :]]
            pinned = [t for n, span in zip(lengths, self.template.spans, strict=True) for t in (*[mask] * n, *span)]
            largest = max(len(pinned), block_sizes[-1]) if attention == "full" else block_sizes[-1]
            size = next((size for size in block_sizes if size >= len(pinned)), largest)
            yield (
                lengths,
                replace(
                    base,
                    tokens=[],
                    block=[],
                    unmasked_in={},
                    template=pinned,
                    block_size=base.block_size if attention == "block-causal" else size,
                    limit=len(pinned) if model.tokenizer.end in pinned else max(base.limit, len(pinned) + 1),
                    rng=random.Random(self.row.rng.random()),
                ),
            )

    def choose(self, model: Model, candidates: list[tuple[list[int], DiffusionRow]], scored_holes: int | None) -> None:
        """Keep the likeliest candidate, scored on its first `scored_holes` holes and spans, or on all of it if None."""
        candidates = [one for one in candidates if tuple(one[1].tokens) != self.template.unwanted] or candidates[:1]
        totals = [0.0]
        if len(candidates) > 1:
            pinned = sum(map(len, self.template.spans[:scored_holes]))
            answers = [
                row.tokens[: scored_holes and sum(lengths[:scored_holes]) + pinned] for lengths, row in candidates
            ]
            totals = _likelihoods(model, self.base, answers)
        self.lengths, chosen = candidates[totals.index(max(totals))]
        self.best, self.passes = chosen.tokens, chosen.unmasked_in

    def finish(self, model: Model) -> None:
        """Write the best candidate into the row, adding the space that a hole must begin with if it is missing."""
        tokenizer, tokens, at = model.tokenizer, list(self.template.before), 0
        for hole, span in enumerate((*self.template.spans, ())):
            stop = at + self.lengths[hole] + len(span) if span else len(self.best)
            # Some tokenizers drop a space that begins a text, so this is decoded after the token before it.
            lead = tokens[-1:]
            text = tokenizer.decode([*lead, *self.best[at:stop]]).removeprefix(tokenizer.decode(lead))
            if hole in self.template.spaced and not text.startswith(" "):
                tokens += tokenizer.continuation(" ")
            self.row.unmasked_in |= {len(tokens) + n - at: when for n, when in self.passes.items() if at <= n < stop}
            tokens, at = tokens + self.best[at:stop], stop
        self.row.tokens = tokens


def search_lengths(
    model: Model, jobs: Sequence[tuple[DiffusionRow, Query]], config: WorldConfig, settings: UnmaskSettings
) -> None:
    """Fill each row's `tokens` around the text that its query pins."""
    searches = []
    for row, query in jobs:
        template = template_of(model.tokenizer, query, min(_LONGEST_INSERT, row.limit))
        if model.tokenizer.end in template.before:
            row.tokens = list(template.before)
            continue
        base = replace(row, pending=(*row.pending, *template.before), limit=max(1, row.limit - len(template.before)))
        searches.append(_Search(row, template, base, [_FIRST_GUESS] * len(template.spans)))
    prefill(model, [search.base for search in searches])
    shares = config.block_shares or [1.0] * len(config.block_sizes)
    sizes = [size for size, share in zip(config.block_sizes, shares, strict=True) if share]
    for turn in range(max((search.rounds for search in searches), default=0)):
        active = [search for search in searches if turn < search.rounds]
        plans = [list(search.candidates(model, turn, sizes)) for search in active]
        rows = [row for candidates in plans for _, row in candidates]
        for first in range(0, len(rows), _BATCH):
            denoise(model, rows[first : first + _BATCH], settings)
        for search, candidates in zip(active, plans, strict=True):
            search.choose(model, candidates, turn + 1 if turn + 1 < len(search.lengths) else None)
    for search in searches:
        search.finish(model)


def _likelihoods(model: Model, base: DiffusionRow, answers: list[list[int]]) -> list[float]:
    """Return each answer's log-likelihood under the causal stream.

    Without a causal stream, the even tokens are predicted from the odd ones, and the odd ones from the even.
    """
    causal = model.backbone.convention.attention == "causal"
    jobs = [
        (number, *(_next_tokens(base, answer) if causal else _every_other(model, base, answer, parity)))
        for number, answer in enumerate(answers)
        for parity in range(1 if causal else min(2, len(answer)))
    ]
    totals = [0.0] * len(answers)
    for first in range(0, len(jobs), _BATCH):
        numbers, layouts, targets = zip(*jobs[first : first + _BATCH], strict=True)
        logprobs, _ = model.backbone.extend(layouts, [base.cache] * len(layouts))
        for number, wanted, part in zip(numbers, targets, logprobs.split([*map(len, targets)]), strict=True):
            totals[number] += float(part[range(len(wanted)), wanted].sum())
    return totals


def _next_tokens(base: DiffusionRow, answer: list[int]) -> tuple[Layout, list[int]]:
    """Return the layout and targets that score an answer by next-token prediction."""
    layout = Layout([*base.pending, *answer[:-1]])
    layout.outputs = list(range(len(base.pending) - 1, len(layout)))
    return layout, answer


def _every_other(model: Model, base: DiffusionRow, answer: list[int], parity: int) -> tuple[Layout, list[int]]:
    """Return the layout and targets that score every other token of an answer, starting at `parity`."""
    tokenizer, grain, start = model.tokenizer, base.grain(model), len(base.pending)
    clean = [*base.pending, *answer]
    hidden = range(start + parity, len(clean), 2)
    filler = tokenizer.end if answer[-1] in tokenizer.stops else tokenizer.mask
    clean += [filler] * (-len(clean) % grain)
    noisy = [tokenizer.mask if index in hidden else token for index, token in enumerate(clean)]
    full = model.backbone.convention.attention == "full"
    layout = Layout(() if full else clean[:-grain], grain)
    for at in range(0, len(clean), size := len(clean) if full else grain):
        first = layout.add_block(noisy[at : at + size], at)
        layout.outputs += [first + index - at for index in hidden if at <= index < at + size]
    return layout, [clean[index] for index in hidden]
