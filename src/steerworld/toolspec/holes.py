"""Writes a result that a spec is partly sure of as a template, with a hole for each part that it is not."""

import re
from collections.abc import Callable

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, part_at
from steerworld.toolspec.trees import SPREAD
from steerworld.toolspec.unknown import PartialEncoding, PartialText, Unknown, Unshown, has_unknown

_VALUE, _TEXT = "HOLEvalue7f3a9c", "HOLEtext7f3a9c"
_HOLE = re.compile(rf"""["']?{_VALUE}["']?|{_TEXT}""")
_MOST_HOLES = 16


class _NoTemplate(Exception):
    """The result's shape is itself in doubt."""


def _marked(expected: Json, guessed: Json) -> Json:
    """Return the value with a mark for each unknown part. A fresh ID or a time is the spec's own."""
    if not has_unknown(expected):
        return expected
    if (
        guessed is ABSENT
        or isinstance(expected, PartialEncoding)
        or (isinstance(expected, dict) and SPREAD in expected)
    ):
        raise _NoTemplate
    if isinstance(expected, PartialText):
        return "".join(piece if isinstance(piece, str) else _TEXT for piece in expected.pieces)
    if isinstance(expected, Unknown):
        return guessed if isinstance(expected, Unshown) else _VALUE
    if isinstance(expected, dict):
        return {key: _marked(part, part_at(guessed, (key,))) for key, part in expected.items()}
    return [_marked(part, part_at(guessed, (n,))) for n, part in enumerate(expected)]


def template_of(expected: Json, guessed: Json, encode: Callable[[Json], str]) -> tuple[str | None, ...]:
    """Return the template of a result, or an empty one if none of its text is sure or it has too many holes."""
    try:
        marked = _marked(expected, guessed)
    except _NoTemplate:
        return ()
    first, *rest = spans = _HOLE.split(marked if isinstance(marked, str) else encode(marked))
    fits = any(spans) and 0 < len(rest) <= _MOST_HOLES
    return (first, *(part for span in rest for part in (None, span))) if fits else ()
