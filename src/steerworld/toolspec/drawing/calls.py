"""Draws a tool's arguments by its schema: each is a value that is known, a part of one, or one that is made up."""

import random
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, is_number, part_at
from steerworld.toolspec.drawing.invention import invented, varied
from steerworld.toolspec.drawing.pool import KEY, LIKELY, NAMED, Label, Pool, Record, Slot, is_search, suitability
from steerworld.toolspec.model import ToolEntry
from steerworld.toolspec.schemas import Validator, is_schema

_LIMITS = frozenset({"pattern", "minLength", "maxLength", "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"})
_DEEPEST, _LINKED, _RECENT = 5, 30.0, 4


def resolved(schema: Json, root: Json) -> dict[str, Json]:
    """Return a schema with its local `$ref` followed, and its first alternative that is not null chosen."""
    schema = schema if isinstance(schema, dict) else {}
    for _ in range(_DEEPEST):
        options = (one for key in ("anyOf", "oneOf", "allOf") for one in schema.get(key, ()) if isinstance(one, dict))
        inner = next((one for one in options if one.get("type") != "null"), None)
        if isinstance(reference := schema.get("$ref"), str):
            inner = part_at(root, tuple(reference.split("/")[1:]))
        if not isinstance(inner, dict):
            break
        schema = inner | {key: one for key, one in schema.items() if key not in ("anyOf", "oneOf", "allOf", "$ref")}
    kind = schema.get("type") or ("object" if "properties" in schema else "array" if "items" in schema else "string")
    kind = next((one for one in kind if one != "null"), "string") if isinstance(kind, list) else kind
    return {**schema, "type": kind}


def member_slot(slot: Slot, name: str, schema: Json) -> Slot:
    description = schema.get("description") if isinstance(schema, dict) else None
    return Slot(slot.tool, f"{slot.path}.{name}".removeprefix("."), name, str(description or ""))


def slots_of(tool: str, root: Json, args: Json) -> Iterator[tuple[Slot, Json]]:
    """Yield every part of a call's arguments with its slot, lists and objects too."""

    def walk(slot: Slot, schema: Json, value: Json) -> Iterator[tuple[Slot, Json]]:
        schema = resolved(schema, root)
        yield slot, value
        for name, part in value.items() if isinstance(value, dict) else ():
            inner = part_at(schema, ("properties", name))
            yield from walk(member_slot(slot, name, inner), inner, part)
        for item in value if isinstance(value, list) else ():
            yield from walk(slot._replace(path=f"{slot.path}[]"), schema.get("items"), item)

    return walk(Slot(tool, "", "", ""), root, args)


def links_of(entry: ToolEntry) -> dict[str, Label]:
    """Return the field that the spec looks each argument up in, by the argument's path."""
    links: dict[str, Label] = {}
    for selector in (one for one in entry.select.values() if one.table):
        item = selector.each.removeprefix("args.") + "[]"
        for name, expression in ((KEY, selector.key), *selector.where.items()):
            if found := re.fullmatch(r"args\.([\w.]+)|item([\w.]*)", expression):
                links.setdefault(found[1] or item + found[2], Label(selector.table, name))
    return links


def _as_kind(value: Json, kind: str) -> Json:
    """Return a known value as that JSON type, or `ABSENT` if it cannot be one."""
    if kind == "string":
        return value if isinstance(value, str) else str(value) if type(value) is int else ABSENT
    if isinstance(value, str):
        return int(value) if value.isascii() and value.isdigit() and len(value) < 16 else ABSENT
    return value if type(value) is int or (kind == "number" and is_number(value)) else ABSENT


def _fragment(text: str, rng: random.Random) -> str:
    word = rng.choice(text.split() or [text])
    word = word[: rng.randint(3, len(word))] if len(word) > 4 and rng.random() < 0.3 else word
    return rng.choice((word, word, word.lower(), word.upper() if rng.random() < 0.5 else word.capitalize()))


@dataclass
class Drawer:
    """Draws the arguments of one tool."""

    tool: str
    schema: Json
    links: Mapping[str, Label] = field(default_factory=dict)
    samples: Mapping[str, Json] = field(default_factory=dict)
    """The spec's samples. With any, only the arguments that the logs show are given, with values like theirs."""

    is_lost: bool = False
    """Whether the names have led to no success, so that a known value of any field is worth trying."""

    def draw(self, pool: Pool, rng: random.Random, *, strays: float = 0.25, is_new: bool = False) -> dict[str, Json]:
        """Return arguments. `strays` is the chance that one which names a record is made up.

        With `is_new`, most of the others are made up too, as they are when a call adds or changes something.
        """
        schema = resolved(self.schema, self.schema) | {"type": "object"}
        return dict(
            _Draw(self, pool, rng, strays, is_new, rng.random() < 0.5 and not is_new, rng.choice((1, 1, 2, 3))).value(
                Slot(self.tool, "", "", ""), schema, []
            )
        )


@dataclass
class _Draw:
    drawer: Drawer
    pool: Pool
    rng: random.Random
    strays: float
    is_new: bool
    is_coherent: bool
    """Whether an object's values come from one record where they can, as a name and its password must."""
    sharpness: float
    """How much the field that suits an argument best is preferred to the next."""

    def value(self, slot: Slot, schema: Json, focus: list[Record]) -> Json:
        """`focus` has the records that the enclosing object has drawn from, so that its values belong together."""
        schema, rng = resolved(schema, self.drawer.schema), self.rng
        if "const" in schema or schema.get("enum"):
            return schema["const"] if "const" in schema else rng.choice(schema["enum"])
        if schema["type"] == "object":
            return self._object(slot, schema)
        if schema["type"] != "array":
            return self._scalar(slot, schema, focus)
        sizes = (1, 1, 1, 2) if self.drawer.samples else (0, *[1] * 16, *[2] * 15, *[3] * 8)
        size = min(max(rng.choice(sizes), schema.get("minItems", 0)), schema.get("maxItems", 20), 20)
        inner, size = slot._replace(path=f"{slot.path}[]"), size * (slot.path.count("[") < _DEEPEST)
        items = [self.value(inner, schema.get("items"), focus) for _ in range(size)]
        may_repeat = not self.drawer.samples and not schema.get("uniqueItems") and rng.random() < 0.02
        heads = [next(iter(item.values()), None) if isinstance(item, dict) else item for item in items]
        return [item for at, item in enumerate(items) if may_repeat or heads[at] not in heads[:at]]

    def _object(self, slot: Slot, schema: Json) -> dict[str, Json]:
        listed = schema.get("properties", {}) if slot.path.count(".") < _DEEPEST else {}
        slots = {member_slot(slot, name, inner): inner for name, inner in listed.items()}
        members, chance = {}, self.rng.choice((0.2, 0.5, 0.8))
        focus = self._record_for(list(slots)) if self.is_coherent else []
        for member, inner in slots.items():
            name = member.name
            is_offered = not self.drawer.samples or any(
                re.match(rf"{re.escape(member.path)}(?:$|[.\[])", path) for path in self.drawer.samples
            )
            if name in schema.get("required", ()) or (is_offered and self.rng.random() < chance):
                # An optional argument more often sets a field than names a record.
                is_setting = name not in schema.get("required", ()) and member.path not in self.drawer.links
                draw = replace(self, strays=max(self.strays, 0.6)) if is_setting else self
                members[name] = draw.value(member, inner, focus)
        return members

    def _record_for(self, slots: list[Slot]) -> list[Record]:
        """Return a record that has fields for several members of an object, if there is one."""
        named = [[label for label in self.pool.fields if self._weight(slot, label) >= NAMED] for slot in slots]
        records = [record for labels in named for label in labels for record in self.pool.fields[label].values()]
        for record in self.rng.sample(records, min(len(records), _RECENT)):
            if sum(any(label in record for label in labels) for labels in named) > 1:
                return [record]
        return []

    def _weight(self, slot: Slot, label: Label) -> float:
        weight = _LINKED if self.drawer.links.get(slot.path) == label else suitability(slot, label)
        return max(weight, LIKELY) if self.drawer.is_lost else weight

    def _known(self, slot: Slot, kind: str, focus: list[Record]) -> tuple[Json, float]:
        """Return a known value for the argument, or `ABSENT`, and how well its field suits it."""
        rng, least = self.rng, LIKELY if self.drawer.samples and not is_search(slot) else 0
        near = [(label, one) for one in focus for label in one if self._weight(slot, label) >= NAMED]
        if near and self.is_coherent:
            label, record = rng.choice(near)
            if (value := _as_kind(rng.choice(record[label]), kind)) is not ABSENT:
                return value, self._weight(slot, label)
        weights = {
            label: 1.0 if is_search(slot) else weight**self.sharpness
            for label, values in self.pool.fields.items()
            if (weight := self._weight(slot, label)) >= least
            and (weight >= 1 or self.sharpness > 1 or is_search(slot))
            and _as_kind(next(iter(values)), kind) is not ABSENT
        }
        if not weights:
            return ABSENT, 0.0
        [label] = rng.choices(list(weights), list(weights.values()))
        values = list(self.pool.fields[label])
        value = rng.choice(values[-_RECENT:] if rng.random() < 0.5 else values)
        focus.append(self.pool.fields[label][value])
        return _as_kind(value, kind), self._weight(slot, label)

    def _scalar(self, slot: Slot, schema: Json, focus: list[Record]) -> Json:
        rng, before = self.rng, len(focus)
        known, weight = self._known(slot, schema["type"], focus) if schema["type"] != "boolean" else (ABSENT, 0.0)
        if isinstance(known, str) and is_search(slot):
            known, weight = _fragment(known, rng) if rng.random() < 0.7 else known, _LINKED
        if known is not ABSENT and not _LIMITS.isdisjoint(schema) and is_schema(schema):
            known = ABSENT if Validator(schema, slot.path).fault(known) else known
        if weight == _LINKED or (weight >= LIKELY and not self.is_new):
            chance = 1 - self.strays
        else:
            chance = 0.25 if weight >= LIKELY else 0.1
        if known is not ABSENT and rng.random() < chance:
            return known
        del focus[before:]
        if not (sample := self.drawer.samples.get(slot.path)):
            return invented(slot, schema, rng)
        return varied(sample["values"], rng) if sample.get("free") else rng.choice(sample["values"])
