"""Turns the text that a query pins into a template: spans of fixed tokens, with holes of unknown length between."""

from dataclasses import dataclass

from steerworld.core.types import Query, Span
from steerworld.models.tokenizer import Tokenizer
from steerworld.models.windows import Tokens
from steerworld.world.pins import Spans, spans_of

SLACK = 4


@dataclass(frozen=True, kw_only=True)
class Template:
    """A partly pinned answer: `before`, and then each hole followed by its span. With no hole, it continues freely."""

    before: Tokens
    spans: tuple[Tokens, ...] = ()
    """The pinned tokens after each hole. The last ends with the end token, unless the answer continues freely."""
    lengths: range = range(0)
    """The lengths to try for a hole."""
    spaced: frozenset[int] = frozenset()
    """The holes that must begin with a space. A space mostly starts a word's token, so it is not pinned."""
    unwanted: Tokens | None = None
    """The draft's original tokens after `before`. A rewritten span should not come back unchanged."""


def template_of(tokenizer: Tokenizer, query: Query, longest: int) -> Template:
    """Return the query's template. `longest` is the most tokens for a hole when nothing suggests its length."""
    if query.template:
        return _from_spans(tokenizer, spans_of(query), longest)
    before, hole, after = split_draft(tokenizer, query.draft, query.hole)
    return Template(
        before=before,
        spans=((*after, tokenizer.end),) if after else (),
        lengths=range(max(0, len(hole) - SLACK), (len(hole) + SLACK if hole else longest) + 1),
        unwanted=(*hole, *after, tokenizer.end) if hole else None,
    )


def _from_spans(tokenizer: Tokenizer, texts: Spans, longest: int) -> Template:
    spaced = frozenset(hole for hole, text in enumerate(texts[:-1]) if text.endswith(" ") and text.strip())
    first, *rest = (text[:-1] if hole in spaced else text for hole, text in enumerate(texts))
    pins = [tokenizer.encode(first), *map(tokenizer.continuation, rest)]
    if rest and not rest[-1]:
        pins.pop()
    else:
        pins[-1] += (tokenizer.end,)
    return Template(before=pins[0], spans=tuple(pins[1:]), lengths=range(longest + 1), spaced=spaced)


def split_draft(tokenizer: Tokenizer, draft: str, hole: Span) -> tuple[Tokens, Tokens, Tokens]:
    """Return the draft's tokens before, in and after the hole. A hole that cuts a token takes all of that token."""
    (start, stop), tokens = hole, tokenizer.encode(draft)
    heads = [tokenizer.decode(tokens[:count]) for count in range(len(tokens) + 1)]
    cuts = {len(head): count for count, head in reversed(list(enumerate(heads))) if draft.startswith(head)}
    first = cuts[max(offset for offset in cuts if offset <= start)]
    last = cuts[min((offset for offset in cuts if offset >= stop), default=max(cuts))]
    return tokens[:first], tokens[first:last], tokens[last:]
