"""Finds the records that results show, by the names of their fields, and what they show of each field."""

import re
from collections.abc import Iterator, Mapping
from itertools import product, takewhile
from typing import NamedTuple

from steerworld.core.error_text import looks_like_error
from steerworld.core.types import Json
from steerworld.core.values import JsonPath, is_map, part_at, parts, pattern_of
from steerworld.toolspec.database import key_text
from steerworld.toolspec.infer.calls import Call, Sighting, Study, grouped, share, spread
from steerworld.toolspec.infer.records import Shape, is_named_for
from steerworld.toolspec.model import STATE
from steerworld.toolspec.search.examples import agrees, frozen

_MOST = 0.6


class _Node(NamedTuple):
    call: Call
    path: JsonPath
    value: dict[str, Json]


def _key(node: _Node, table: str, shape: Shape) -> str | None:
    """Return the key of the record that an object would be: its own, that of its place in a map, or an argument."""
    if (key := shape.key_in(node.value)) or not _covers(node.value, shape):
        return key
    if node.path and isinstance(node.path[-1], str) and node.path[-1] in shape.keys:
        return node.path[-1]
    asked = [key for value in node.call.args.values() if (key := key_text(value)) in shape.keys]
    return (
        asked[0]
        if asked
        and not any(isinstance(step, int) and step for step in node.path)
        and len(node.value) > 1
        and (not shape.key or "[]" not in pattern_of(node.path))
        else None
    )


def _covers(value: dict[str, Json], shape: Shape) -> bool:
    shared = len(value.keys() & shape.fields)
    return shared >= _MOST * len(value) and any(shared >= _MOST * len(row) for row in shape.rows[:5])


def _table_of(nodes: list[_Node], shapes: Mapping[str, Shape]) -> str:
    """Return the table whose records these objects, which have the same fields, are; or ""."""
    scores, sample = {}, spread(nodes, 30)
    for table, shape in shapes.items():
        shared = nodes[0].value.keys() & shape.fields
        if len(shared) < 2:
            continue
        keys = [_key(node, table, shape) for node in sample]
        known = share(key in shape.keys for key in keys)
        is_receipt = (known >= 0.3 or (len(shape.key) == 1 and is_named_for(shape.key[0], table))) and not any(
            looks_like_error(node.call.text) for node in sample[:3]
        )
        if share(keys) > 0.5 and (
            _covers(nodes[0].value, shape) or is_receipt or len(shared) == len(nodes[0].value) > 3
        ):
            scores[table] = len(shared) / len({*nodes[0].value, *shape.fields}) + 0.2 * known + 0.1 * len(shared)
    return max(scores, key=scores.__getitem__, default="")


def _renaming(nodes: list[_Node], shapes: Mapping[str, Shape], known: str) -> tuple[str, str, dict[str, str]] | None:
    """Return the table, the key field and each stored name, if these objects are records under other names."""
    sample, options = spread(nodes, 60), []
    for table, key_field in product([known] if known else shapes, nodes[0].value):
        stored = ((node.value, node.call.before.get(table, key_text(node.value[key_field]))) for node in sample)
        pairs = [(value, record) for value, record in stored if record]
        names = {}
        for name in nodes[0].value if len(pairs) > max(4, len(sample) / 3) else ():
            rates = {
                one: share(agrees(value[name], record.get(one)) for value, record in pairs) + 0.01 * (one == name)
                for one in shapes[table].fields
            }
            best = max(rates, key=rates.__getitem__)
            if rates[best] > 0.7 and (best == name or len({frozen(value[name]) for value, _ in pairs}) > 1):
                names[name] = best
        if len(names) > max(1, len(nodes[0].value) / 2) and any(name != other for name, other in names.items()):
            options.append((table, key_field, names))
    return max(options, key=lambda option: len(option[2]), default=None)


def _sight(nodes: list[_Node], shapes: Mapping[str, Shape]) -> None:
    """Note the records among these objects and those inside them. What is inside a record's field is part of it."""
    inner: list[tuple[Call, JsonPath, Json]] = []
    for alike in grouped(((pattern_of(node.path), *sorted(node.value)), node) for node in nodes).values():
        shape = shapes.get(table := _table_of(alike, shapes), Shape())
        if "[]" in pattern_of(alike[0].path) and (renamed := _renaming(alike, shapes, table)):
            table, key_field, names = renamed
            for node in (one for one in alike if key_text(one.value[key_field])):
                shown = {names[name]: part for name, part in node.value.items() if name in names}
                node.call.sightings.append(
                    Sighting((table, str(key_text(node.value[key_field]))), (), shown, pattern_of(node.path))
                )
            continue
        for node in alike:
            if key := table and _key(node, table, shape):
                node.call.sightings.append(Sighting((table, key), (), node.value, _place(node.path, key)))
            rest = (name for name in node.value if not key or name not in shape.fields)
            inner += [(node.call, (*node.path, name), node.value[name]) for name in rest]
    if inner:
        _sight([node for one in inner for node in _objects(*one)], shapes)


def _place(path: JsonPath, key: str) -> str:
    return pattern_of(tuple("0" if step == key else step for step in path))


def _objects(call: Call, path: JsonPath, value: Json) -> Iterator[_Node]:
    if isinstance(value, dict):
        yield _Node(call, path, value)
    for index, item in enumerate(value) if isinstance(value, list) else ():
        yield from _objects(call, (*path, index), item)


def sight_records(study: Study, shapes: Mapping[str, Shape]) -> None:
    """Give each call one sighting for each record in its result, whose value is the object that shows it."""
    for task, calls, _ in study.conversations:
        start = study.start(task)
        for call in calls:
            call.sightings, call.before = [], start
    for calls in study.calls.values():
        _sight([node for call in calls if not call.flagged for node in _objects(call, (), call.shown)], shapes)
    for calls in study.calls.values():
        for table, key in (one.name for call in calls for one in call.sightings):
            shapes[table].keys.add(key)


def _repeats_key(study: Study, call: Call) -> bool:
    """Return whether one list of a result has two records under one key.

    Equal ones count only where the tool makes them or lists them all, since a read may show a record twice.
    """
    listed = grouped(((one.name, one.place), frozen(one.value)) for one in call.sightings if one.place.count("[]") == 1)
    shows_once = not call.args or study.lean(call.tool) == "write"
    made = {table for table, kind in study.spec.records.items() if kind.starts == "empty" and shows_once}
    return any(len(records if table in made else set(records)) > 1 for ((table, _), _), records in listed.items())


def drop_repeated_keys(study: Study) -> None:
    """End the few conversations in which a back end came to hold two records under one key, before it showed them.

    No table can do that, so every field of those records would seem to change for no reason.
    """
    odd = [one for one in study.conversations if any(_repeats_key(study, call) for call in one.calls)]
    if 0 < len(odd) <= len(study.conversations) / 3:
        study.set_aside += [one._replace(calls=list(one.calls)) for one in odd]
        for _, calls, _ in odd:
            calls[:] = list(takewhile(lambda call: not _repeats_key(study, call), calls))
        del study.calls
        study.kinds = {tool: kind for tool, kind in study.kinds.items() if tool in study.calls}


class Fields:
    """Splits records into the fields that change one by one. A map with the same keys everywhere is split further."""

    def __init__(self, study: Study, shapes: Mapping[str, Shape]) -> None:
        states = [study.start(one.task).get(STATE, "") for one in spread(study.conversations, 100)]
        rows = {table: spread(shape.rows, 200) for table, shape in shapes.items()} | {STATE: states}
        self._split: set[tuple[str, JsonPath]] = set()
        for table, some in rows.items():
            self._find(table, (), some)
        shown = (one for calls in study.calls.values() for call in calls for one in call.sightings)
        for (table, _), _, value, _ in shown:
            self._split -= {
                (table, (name,)) for name, part in parts(value) if not self._is_alike(table, (name,), part, rows)
            }

    def _find(self, table: str, path: JsonPath, values: list[Json]) -> None:
        if path and (
            not all(isinstance(one, dict) and one and not is_map(one) for one in values)
            or len({frozenset(one) for one in values}) > 1
        ):
            return
        self._split.add((table, path))
        for name in dict.fromkeys(name for one in values for name in one) if len(path) < 2 else ():
            self._find(table, (*path, name), [one.get(name) for one in values])

    def _is_alike(self, table: str, path: JsonPath, value: Json, rows: Mapping[str, list[Json]]) -> bool:
        return (
            (table, path) not in self._split
            or not isinstance(value, dict)
            or not value.keys() > part_at(rows[table][0], path).keys()
        )

    def join(self, table: str, path: JsonPath) -> None:
        """Take a map as one field, since it has been seen with other keys."""
        self._split.discard((table, path))

    def of(self, table: str, path: JsonPath, value: Json) -> Iterator[tuple[JsonPath, Json]]:
        """Yield the fields in a value that stands at that path of a record."""
        if isinstance(value, dict) and (not path or (table, path) in self._split):
            for name, part in value.items():
                yield from self.of(table, (*path, name), part)
        elif all((table, path[:n]) in self._split for n in range(1, len(path))) and not re.search(
            r"[.{}]", "".join(map(str, path))
        ):
            yield path, value


def sight_fields(study: Study, shapes: Mapping[str, Shape], fields: Fields) -> None:
    """Replace each sighting of a record by one of its existence and one of each field.

    A field that no starting record has counts only where the whole record is shown, and is null where it is not shown.
    """
    calls = [call for some in study.calls.values() for call in some]
    whole = [
        one
        for call in calls
        for one in call.sightings
        if "[]" not in one.place and _covers(one.value, shapes[one.name[0]])
    ]
    ever = {(call.tool, one.name[0], name) for call in calls for one in call.sightings for name in one.value}
    extras = grouped((one.name[0], name) for one in whole for name in one.value)
    names = {table: list(dict.fromkeys([*shape.fields, *extras.get(table, ())])) for table, shape in shapes.items()}
    usual = {
        table: {name for name in shape.fields if all(name in row for row in shape.rows)}
        for table, shape in shapes.items()
    }
    for call in calls:
        records, call.sightings = call.sightings, []
        for name, _, value, place in records:
            table, shape = name[0], shapes[name[0]]
            is_whole = usual[table] - {*shape.key} <= value.keys()
            shown = {one: part for one, part in value.items() if one in (names[table] if is_whole else shape.fields)}
            shown |= {
                one: None
                for one in names[table]
                if is_whole
                and one not in value
                and one not in usual[table]
                and (one not in shape.fields or (call.tool, table, one) in ever)
            }
            call.sightings.append(Sighting(name, (), True, place))
            call.sightings += [Sighting(name, path, part, place) for path, part in fields.of(table, (), shown)]
