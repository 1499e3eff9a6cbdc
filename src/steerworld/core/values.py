"""Paths into JSON values, and patterns of paths such as `flights[].price` and `cards.*.amount`."""

import json
import re
from collections.abc import Iterator
from typing import Any

from steerworld.core.types import Json, Span

Trail = tuple[str | int, ...]
"""The keys and indices that lead to a part of a value."""

MAX_DEPTH = 64
ABSENT: Any = object()
_PART = re.compile(r"\[(\d*)\]|([^.\[]+)")
_BETWEEN = re.compile(r"[\s,:]*")
_IDENTIFIER = re.compile(r"(?:\D*\d){3}|\d+$")


def too_deep(value: Json) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        if not (level := [one for one in level if isinstance(one, dict | list)]):
            return False
        level = [item for one in level for item in (one.values() if isinstance(one, dict) else one)]
    return True


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


def parsed(text: str) -> Json:
    """The value that the text holds, or ABSENT if it is not JSON."""
    try:
        value = json.loads(text, parse_constant=_no_constant)
    except (ValueError, RecursionError):
        return ABSENT
    return ABSENT if too_deep(value) else value


def parts(value: Json) -> list[tuple[Any, Json]]:
    return list(value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ())


def nodes(value: Json, trail: Trail = ()) -> Iterator[tuple[Trail, Json]]:
    """The value and everything in it, each before its own parts."""
    yield trail, value
    for key, item in parts(value):
        yield from nodes(item, (*trail, key))


def leaves(value: Json) -> Iterator[tuple[Trail, Json]]:
    return ((trail, node) for trail, node in nodes(value) if not isinstance(node, dict | list))


def first_list(value: Json) -> tuple[Trail, list[Json] | None]:
    return next(((trail, node) for trail, node in nodes(value) if isinstance(node, list)), ((), None))


def name_of(trail: Trail) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in trail).removeprefix(".")


def is_number(value: Json) -> bool:
    return type(value) in (int, float)


def is_identifier(key: str) -> bool:
    """Whether a key is data, such as an ID or a date, and not the name of a field."""
    return _IDENTIFIER.match(key) is not None


def is_map(value: Json) -> bool:
    """Whether it is entries by ID or date, and not a record with fields."""
    return isinstance(value, dict) and bool(value) and all(map(is_identifier, value))


def field_of(trail: Trail) -> str:
    """The last key on the way."""
    return next((key for key in reversed(trail) if isinstance(key, str)), "")


def pattern_of(trail: Trail) -> str:
    steps = ("[]" if isinstance(key, int) else ".*" if is_identifier(key) else f".{key}" for key in trail)
    return "".join(steps).removeprefix(".")


def part_at(value: Json, trail: Trail) -> Json:
    """ABSENT if there is no such part."""
    for key in trail:
        listed = isinstance(value, list) and isinstance(key, int) and key < len(value)
        value = value[key] if listed else value.get(key, ABSENT) if isinstance(value, dict) else ABSENT
    return value


def key_of(value: Json) -> str | None:
    """A value as a table's key, if it can be one."""
    return str(value) if type(value) in (str, int) and value != "" else None


def matching(value: Json, pattern: str) -> list[tuple[Trail, Json]]:
    """`[]` is every item, `[2]` one of them, `*` every member, and the empty pattern the value itself."""
    found: list[tuple[Trail, Json]] = [((), value)]
    for index, name in _PART.findall(pattern):
        wanted = name or index or "*"
        found = [
            ((*trail, key), item)
            for trail, node in found
            if isinstance(node, dict if name else list)
            for key, item in parts(node)
            if wanted in ("*", str(key))
        ]
    return found


def same(first: Json, second: Json) -> bool:
    """As JSON: 1 is 1.0, and is not true."""
    if first != second:
        return False
    if isinstance(first, dict | list):
        return all(same(item, second[key]) for key, item in parts(first))
    return isinstance(first, bool) == isinstance(second, bool)


def contains(whole: Json, part: Json) -> bool:
    """`same`, but that the objects of `whole` may have more members."""
    if isinstance(part, dict):
        return isinstance(whole, dict) and all(contains(whole.get(key, ABSENT), item) for key, item in part.items())
    if isinstance(part, list):
        return isinstance(whole, list) and len(whole) == len(part) and all(map(contains, whole, part))
    return same(whole, part)


def with_part(value: Json, trail: Trail, part: Json) -> Json:
    """A copy with that part set, or removed if it is ABSENT. It raises LookupError or TypeError if there is no way."""
    if not trail:
        return part
    key: Any = trail[0]
    copy: Json = list(value) if isinstance(value, list) else {**value}
    if len(trail) == 1 and part is ABSENT:
        del copy[key]
    else:
        copy[key] = with_part(copy[key], trail[1:], part) if len(trail) > 1 else part
    return copy


def span_of(text: str, trail: Trail) -> Span:
    """Where that part lies in valid JSON text; or else the nearest part that would hold it."""

    def skip(at: int) -> int:
        gap = _BETWEEN.match(text, at)
        return gap.end() if gap else at

    read, start = json.JSONDecoder().raw_decode, skip(0)
    for wanted in trail:
        at, index = skip(start + 1), 0
        while text[start] in "[{" and text[at] not in "]}":
            key, at = read(text, at) if text[start] == "{" else (index, at)
            if key == wanted:
                break
            at, index = skip(read(text, skip(at))[1]), index + 1
        else:
            break
        start = skip(at)
    return start, read(text, start)[1]
