"""Compares two states of a live server, setting aside order, and the IDs and times that the server made up."""

import json
import re
from collections.abc import Collection

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, JsonPath, field_of, is_identifier, leaves, nodes, part_at, pattern_of
from steerworld.toolspec.drawing.pool import nouns

_MADE_UP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d\S*|(?=.*\d)(?=.*[a-zA-Z])[\w-]{16,}")
_ID_WORDS = frozenset({"id", "uuid", "key", "token", "ref", "timestamp"})


def restless_paths(first: Json, second: Json) -> frozenset[str]:
    """Return the paths at which two readings of one state differ, as that of a clock does."""
    return frozenset(pattern_of(path) for path, leaf in leaves(first) if part_at(second, path) != leaf)


def without(value: Json, patterns: Collection[str], path: JsonPath = ()) -> Json:
    """Return the value without the members at these paths."""
    if isinstance(value, list):
        return [without(item, patterns, (*path, at)) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if pattern_of((*path, key)) not in patterns)
    return {key: without(value[key], patterns, (*path, key)) for key in kept}


def comparable(state: Json, start: Json, given: Json) -> str:
    """Return a text that is the same for states that differ only in order, fresh IDs and times.

    A value is fresh if it is neither at the `start` nor among the arguments that were `given`.
    """
    known = {(field_of(path), leaf) for path, leaf in leaves(start)}
    keys = {path[-2:] for path, _ in nodes(start)}
    arguments = {str(leaf) for _, leaf in leaves(given)}
    old = {leaf for _, leaf in known if isinstance(leaf, str)}

    def is_fresh(field: str, leaf: Json) -> bool:
        if (field, leaf) in known or (isinstance(leaf, str) and not leaf.isdigit() and leaf in old):
            return False
        is_own_id = field.strip("_").lower() == "id" and str(leaf).isdigit()
        is_made_up = bool(nouns(field) & _ID_WORDS) or (isinstance(leaf, str) and bool(_MADE_UP.fullmatch(leaf)))
        return is_own_id or (is_made_up and str(leaf) not in arguments)

    def text(value: Json, path: JsonPath) -> str:
        if isinstance(value, list):
            return f"[{','.join(sorted(text(item, (*path, 0)) for item in value))}]"
        if isinstance(value, dict):
            new = {
                key for key in value if is_identifier(key) and (*path[-1:], key) not in keys and key not in arguments
            }
            members = (f"{'' if key in new else key!r}:{text(one, (*path, key))}" for key, one in value.items())
            return f"{{{','.join(sorted(members))}}}"
        if value is ABSENT or is_fresh(field_of(path), value):
            return "?"
        return json.dumps(round(float(value), 6) if type(value) in (int, float) and abs(value) < 1e15 else value)

    return text(state, ())
