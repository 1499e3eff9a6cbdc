"""Pinned text: what a query pins, where an answer holds it, and the templates that a world is trained on."""

import random
import re
from collections.abc import Sequence
from itertools import groupby, pairwise

from rapidfuzz.distance import Levenshtein

from steerworld.core.errors import require
from steerworld.core.types import Query

Spans = tuple[str, ...]
"""Pinned texts with a hole between each two. The first or the last is empty if a hole begins or ends the answer."""

MAX_HOLES = 32
HEAD = 32
"""An answer has reached a long span once it holds this many of the span's first characters."""
_UNSPACED = "\u0e00-\u0eff\u2e80-\u9fff\uf900-\ufaff"
"""Thai, Lao, Chinese and Japanese have no spaces between words, so each of their characters stands as one."""
_ATOM, _LETTERS = re.compile(rf"[^\W{_UNSPACED}]+|\S"), re.compile(rf"[^\W_{_UNSPACED}]+")
_JOINERS, _LEEWAY = "\"'([{<-_/=#@$", 2
_LONGEST_SPAN, _LONGEST_HOLE, _MOST_DRAWN = 10, 4, 3


def pins(query: Query) -> bool:
    """Return whether the query pins any text, as a draft or as a template."""
    return bool(query.draft or query.template)


def spans_of(query: Query) -> Spans:
    """Return the text that the query pins."""
    require(not (query.draft and query.template), "A query has both a draft and a template; give one of them.")
    if query.draft:
        start, stop = query.hole
        require(start <= stop, f"The hole {query.hole} ends before it starts; give (start, stop).")
        require(start >= 0 and stop <= len(query.draft), f"The hole {query.hole} is not within the draft; correct it.")
        return query.draft[:start], query.draft[stop:]
    parts, texts = query.template, [""]
    valid = not isinstance(parts, str) and all(isinstance(part, str | None) for part in parts)
    require(valid, 'A template is a tuple of text, with None for each hole, such as ("You see ", None, ".").')
    for is_hole, run in groupby((part for part in parts if part != ""), lambda part: part is None):
        if is_hole:
            texts.append("")
        else:
            texts[-1] = "".join(filter(None, run))
    require(len(texts) <= MAX_HOLES + 1, f"A template has {len(texts) - 1} holes; give at most {MAX_HOLES}.")
    return tuple(texts)


def _splits_word(text: str, at: int) -> bool:
    return 0 < at < len(text) and bool(_LETTERS.fullmatch(text, at - 1, at + 1))


def find_span(text: str, span: str, start: int, *, is_last: bool) -> int | None:
    """Return where the text holds the span from `start` on, or None. The last span must end the text.

    A span is not found inside a longer word or number, so `"days": 3` is not in `"days": 35`.
    """
    at = len(text) - len(span) if is_last else text.find(span, start)
    while at >= start and text.startswith(span, at):
        if not span or not (_splits_word(text, at) or _splits_word(text, at + len(span))):
            return at
        at = -1 if is_last else text.find(span, at + 1)
    return None


def places_in(text: str, spans: Spans) -> list[int] | None:
    """Return where each span starts in a whole answer, or None if the answer does not fit the template."""
    if not text.startswith(spans[0]) or (len(spans) == 1 and text != spans[0]):
        return None
    places = [0]
    for number, (before, span) in enumerate(pairwise(spans), 2):
        if (at := find_span(text, span, places[-1] + len(before), is_last=number == len(spans))) is None:
            return None
        places.append(at)
    return places


def nearest_hole(written: str, span: str, *, is_last: bool) -> str:
    """Return the hole's text, where a model has written the hole and then something other than the span.

    The span replaces the words that are most like it, so `a vase 1.` takes the place of `a cup 2.`. If none are, it
    comes after them all.
    """
    atoms, wanted = list(_ATOM.finditer(written)), _ATOM.findall(span[:HEAD])
    words, is_whole = [atom[0] for atom in atoms], is_last and len(span) <= HEAD

    def distance(cut: int) -> int:
        lengths = [len(words)] if is_whole else range(max(1, len(wanted) - _LEEWAY), len(wanted) + _LEEWAY + 1)
        return min(Levenshtein.distance(words[cut : cut + length], wanted) for length in lengths)

    # Among equals, a span that ends the answer replaces the least, and any other closes its hole soonest.
    order = range(len(atoms), -1, -1) if is_whole else [len(atoms), *range(len(atoms))]
    cut = min(order, key=lambda cut: (distance(cut), not is_whole and words[cut : cut + 1] != wanted[:1]))
    hole = written[: atoms[cut].start()] if cut < len(atoms) else written
    if span[0].isspace() or (not span[0].isalnum() and words[cut : cut + 1] != wanted[:1]):
        return hole.rstrip(" ")
    is_new_word = _LETTERS.match(span) and not _LETTERS.match(written, len(hole))
    is_apart = is_new_word and hole[-1:].strip() and hole[-1] not in _JOINERS
    return hole + " " * bool(is_apart or _splits_word(hole + span, len(hole)))


def _ranges(count: int, longest: int, rng: random.Random) -> list[tuple[int, int]]:
    starts = (rng.randrange(count) for _ in range(rng.randint(1, _MOST_DRAWN)))
    return [(start, start + rng.randint(1, longest)) for start in starts]


def _covers(ranges: Sequence[tuple[int, int]], at: int) -> bool:
    return any(start <= at < stop for start, stop in ranges)


def draw_spans(text: str, rng: random.Random) -> Spans:
    """Return a random template that the text fits, of a kind that is asked for in use.

    It pins an ending, or a few spans, or all but a few short holes, as a repair or a spec's result does. It is cut
    between words, wherever the tokens may begin.
    """
    atoms, kind = list(_ATOM.finditer(text)), rng.choice(("ending", "spans", "holes"))
    if not (count := len(atoms)):
        return "", ""
    if kind == "holes":
        holes = _ranges(count, _LONGEST_HOLE, rng)
        pinned = [not _covers(holes, at) for at in range(count)]
    else:
        ranges = _ranges(count, _LONGEST_SPAN, rng) if kind == "spans" else []
        ranges += [(count - rng.randint(2, _LONGEST_SPAN), count)] if not ranges or rng.random() < 0.5 else []
        pinned = [at > 0 and _covers(ranges, at) for at in range(count)]
    spans = [] if pinned[0] else [""]
    for is_pinned, run in groupby(range(count), pinned.__getitem__):
        if is_pinned:
            first, last = (numbers := list(run))[0], numbers[-1]
            start = atoms[first - 1].end() if first and rng.random() < 0.5 else atoms[first].start() if first else 0
            spans.append(text[start : atoms[last].end() if last + 1 < count else len(text)])
    return (*spans, *([] if pinned[-1] else [""]))
