"""Sorts calls into kinds, by where their values come from and by what a spec expects of them."""

import math
from collections.abc import Hashable, Iterator, Sequence

from steerworld.core.types import Json
from steerworld.core.values import is_number, leaves, nodes
from steerworld.toolspec.drawing.pool import LIKELY, Label, Pool, Slot, is_search, suitability
from steerworld.toolspec.execute import Answer


def _size(value: Json) -> int:
    return min(len(value), 2) if isinstance(value, list | dict) else int(value is not None)


def origin_of(slot: Slot, value: Json, pool: Pool) -> Hashable:
    """Return what kind of value an argument has: where it was seen, or else its size."""
    if isinstance(value, dict):
        return tuple(value)
    if isinstance(value, list):
        return min(len(value), 2), any(item in value[:at] for at, item in enumerate(value))
    if isinstance(value, bool) or value is None:
        return value
    if is_number(value) and value <= 0:
        return "zero" if not value else "negative"
    if is_search(slot) and isinstance(value, str) and (label := pool.containing(value)):
        form = (
            "whole"
            if value in pool.fields[label]
            else "part"
            if any(value in str(one) for one in pool.fields[label])
            else "recased"
        )
        return Label(form, label.field)
    if label := pool.holding(slot, value):
        return label if suitability(slot, label) >= LIKELY else "other"
    return int(math.log10(value)) if is_number(value) else "new"


def grounding_of(parts: Sequence[tuple[Slot, Json]], pool: Pool) -> Hashable:
    """Return how far a call is about what is known: which of its values are, and whether some are of one record."""
    scalars = [(slot, value) for slot, value in parts if isinstance(value, str) or type(value) is int]
    known = {value for slot, value in scalars if isinstance(origin_of(slot, value, pool), Label)}
    objects = ({leaf for _, leaf in leaves(value)} for _, value in parts if isinstance(value, dict))
    is_whole = any(len(some) > 1 and some <= known and pool.has_together(some) for some in objects)
    sought = tuple(origin_of(slot, value, pool) for slot, value in scalars if is_search(slot))
    is_all = bool(known) and all(value in known for _, value in scalars)
    return bool(known), is_all, is_whole, any(map(pool.is_referred_to, known)), sought


def behaviour_of(answer: Answer) -> Iterator[Hashable]:
    """Yield what the spec expects of a call: its refusal, what each selector finds, and the size of its result."""
    run = answer.best
    yield "refusal", run.refusal and run.refusal.name
    for name, found in run.selections.items():
        yield name, min(len(found.names), 2), bool(found.missing)
    yield "edits", min(len(run.edits), 2)
    yield "result", tuple(_size(part) for path, part in nodes(run.value) if len(path) < 2 and isinstance(part, list))
