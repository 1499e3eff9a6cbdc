"""Puts requests into words by templates. Every value stands in them exactly as its call needs it."""

import json
import random
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from steerworld.core.types import Json
from steerworld.core.values import field_of, is_number, leaves, nodes, parts
from steerworld.toolspec.execute import Answer
from steerworld.toolspec.tables import singular
from steerworld.toolspec.tasks.walks import Description, Request, unwrapped

_OPENINGS = ("Please {}.", "Can you {}?", "I need you to {}.", "I would like you to {}.")
_LATER = ("Then {}.", "After that, {}.", "Next, {}.")
_WRAPPERS = ("data", "result", "results", "items")
_LONGEST_ANSWER, _MOST_ANSWERS = 60, 3


def words(name: str) -> str:
    """Return the name of a tool or a field as lower-case words."""
    return " ".join(re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+", " ", name).lower().split())


def _listed(texts: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(texts[:-1]), *texts[-1:])))


def _value(value: Json) -> str:
    if isinstance(value, dict):
        return f"({_listed([_member(name, part) for name, part in value.items()])})"
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    return json.dumps(value, ensure_ascii=False)


def _member(name: str, value: Json, description: Description | None = None) -> str:
    if description is None:
        return f"{words(name)} {_value(value)}"
    noun = singular(words(description.table))
    if not description.field:
        return f"the {words(name)} of that new {noun}"
    return f"the {words(name)} of the {noun} whose {words(description.field)} is {_value(description.value)}"


def _clause(request: Request) -> str:
    members = [_member(name, value, request.described.get(name)) for name, value in request.answer.args.items()]
    return words(request.answer.tool) + f" with {_listed(members)}" * bool(members)


def instruction(requests: Sequence[Request], rng: random.Random) -> str:
    forms = (rng.choice(_LATER if at else _OPENINGS) for at in range(len(requests)))
    return " ".join(form.format(_clause(request)) for form, request in zip(forms, requests, strict=True))


def stated_values(requests: Sequence[Request]) -> list[Json]:
    """Return the texts and numbers that an instruction must give for these requests to be met."""
    stated = [
        request.described[name].value if name in request.described else value
        for request in requests
        for name, value in request.answer.args.items()
    ]
    return [leaf for _, leaf in leaves(stated) if is_number(leaf) or (isinstance(leaf, str) and leaf)]


class Question(NamedTuple):
    text: str
    answers: tuple[str, ...]
    stated: tuple[Json, ...] = ()
    """The values by which the text says which record it asks about."""


def _is_short(value: Json) -> bool:
    return is_number(value) or (
        isinstance(value, str) and 0 < len(value.strip()) <= _LONGEST_ANSWER and "\n" not in value
    )


def _fields_of(record: Json, subject: str, stated: tuple[Json, ...]) -> Iterator[Question]:
    for name, part in parts(record):
        values = part if isinstance(part, list) else [part]
        if 0 < len(values) <= _MOST_ANSWERS and all(map(_is_short, values)) and part not in stated:
            yield Question(f"Tell me the {words(name)}{subject}.", tuple(map(str, values)), stated)


def questions(answer: Answer) -> Iterator[Question]:
    """Yield the questions that a read's result answers in only one way."""
    value = unwrapped(answer.best.value)
    if _is_short(value) and len(str(value).split()) < 4:
        yield Question("Tell me the result.", (str(value),))
    places = [(path, node) for path, node in nodes(value) if all(isinstance(step, str) for step in path)]
    for path, node in places:
        if isinstance(node, dict):
            yield from _fields_of(node, f" of the {words(path[-1])}" if path and path[-1] not in _WRAPPERS else "", ())  # type: ignore[arg-type]
        elif isinstance(node, list) and node and all(isinstance(row, dict) for row in node):
            plural = (
                words(answer.tool).rpartition(" ")[2] if field_of(path) in ("", *_WRAPPERS) else words(field_of(path))
            )
            noun = singular(plural) if plural.endswith("s") else "record"
            keys = (one for one in node[0] if all(_is_short(row.get(one)) for row in node))
            key = next((one for one in keys if len({row[one] for row in node}) == len(node)), None)
            for row in node if key else ():
                yield from _fields_of(row, f" of the {noun} whose {words(str(key))} is {_value(row[key])}", (row[key],))
