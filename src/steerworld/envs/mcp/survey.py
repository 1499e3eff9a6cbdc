"""Reads a server's state through its own tools: first those that take nothing, and then those that take one key."""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from steerworld.core.error_text import looks_like_error
from steerworld.core.types import Json, Tool
from steerworld.core.values import ABSENT, first_list, leaves, nodes, part_at, parts, pattern_of
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.drawing.calls import member_slot, resolved
from steerworld.toolspec.drawing.pool import LIKELY, Pool, Slot, is_search, suitability
from steerworld.toolspec.infer.entries import MORE, PAGE

Ask = Callable[[str, dict[str, Json]], tuple[str, bool]]
"""A function that makes a call, and returns its text and whether it failed."""
_VERB = re.compile(r"^(?:get|list|read|fetch|show|view|describe)_?(?:all_?)?(?=[A-Za-z])", re.IGNORECASE)
_ROUNDS = 3


def _keys_for(slot: Slot, schema: Json, pool: Pool) -> Iterator[Json]:
    """Yield the values to ask about: the argument's choices, or those of the fields that suit it best."""
    if schema.get("enum"):
        yield from schema["enum"]
        return
    weights = {label: suitability(slot, label) for label in pool.fields}
    least = max(LIKELY, *weights.values(), 0)
    for value in (value for label, weight in weights.items() if weight >= least for value in pool.fields[label]):
        if schema["type"] == "string":
            yield str(value)
        elif re.fullmatch(r"[0-9]{1,15}", str(value)):
            yield int(value)


def _merged(state: dict[str, Json], details: dict[str, Json]) -> bool:
    """Put each record's details into the row of a listing that it extends, and return whether there was such a list."""
    if not all(isinstance(one, dict) for one in details.values()):
        return False
    for _, rows in nodes(state):
        if not (isinstance(rows, list) and rows and all(isinstance(row, dict) for row in rows)):
            continue
        for field in rows[0]:
            by_key = {str(row.get(field)): row for row in rows}
            shared = [(by_key[key], one) for key, one in details.items() if key in by_key]
            agrees = all(row.get(name, part) == part for row, one in shared for name, part in one.items())
            if shared and len(by_key) == len(rows) and agrees and all(field in one for one in details.values()):
                for row, one in shared:
                    row |= one
                rows += [one for key, one in details.items() if key not in by_key]
                return True
    return False


def _next_page(name: str, schema: Json, page: Json, pages: int, items: int) -> Json:
    """Return the value of a paging argument for the page after this one, or None if there is none."""
    marks = [leaf for path, leaf in leaves(page) if MORE.fullmatch(pattern_of(path))]
    if marks and not isinstance(marks[0], bool):
        return marks[0] or None
    if marks == [False] or schema["type"] not in ("integer", "number"):
        return None
    return pages + (schema.get("default") != 0) if name.lower().startswith("page") else items


class Survey:
    """The reading tools that can show the state. Each result is kept under its tool's name, less the verb."""

    def __init__(self, tools: Sequence[Tool], most_calls: int) -> None:
        self._plain, self._keyed, self._most_calls = list[str](), list[tuple[Slot, Json]](), most_calls
        self._paging: dict[str, tuple[str, Json]] = {}
        names = [_VERB.sub("", tool.name) for tool in tools]
        self._names = {
            one.name: name if names.count(name) == 1 else one.name for one, name in zip(tools, names, strict=True)
        }
        for tool in tools if most_calls else ():
            root = resolved(tool.parameters, tool.parameters)
            for name in filter(PAGE.fullmatch, root.get("properties", ())):
                self._paging[tool.name] = name, resolved(root["properties"][name], tool.parameters)
            if not (needed := root.get("required", ())):
                self._plain.append(tool.name)
            elif len(needed) == 1:
                schema = resolved(part_at(root, ("properties", needed[0])), tool.parameters)
                slot = member_slot(Slot(tool.name, "", "", ""), needed[0], schema)
                if schema["type"] in ("string", "integer") and not is_search(slot):
                    self._keyed.append((slot, schema))

    def state(self, ask: Ask, calls: Json) -> tuple[Json, bool]:
        """Return the state, or None if it holds no value, and whether the calls allowed were enough to read it all."""
        pool, asked = Pool(), set[tuple[str, str]]()
        pool.add(list(calls), "")

        def read(tool: str, arguments: dict[str, Json]) -> Json:
            """Return a result, with the items of its later pages added to its list."""
            page = value = read_page(tool, arguments)
            (path, items), (name, schema) = first_list(value), self._paging.get(tool, ("", None))
            for pages in count(1) if name and items else ():
                assert items is not None
                following = _next_page(name, schema, page, pages, len(items))
                page = ABSENT if following is None else read_page(tool, arguments | {name: following})
                if not (new := [one for _, one in parts(part_at(page, path)) if one not in items]):
                    break
                items += new
            return value

        def read_page(tool: str, arguments: dict[str, Json]) -> Json:
            asked.add((tool, repr(arguments)))
            text, failed = ask(tool, arguments) if len(asked) <= self._most_calls else ("", True)
            if failed or looks_like_error(text):
                return ABSENT
            pool.add(value := plain(decode(text)[0]), self._names[tool])
            return value

        state = {self._names[tool]: value for tool in self._plain if (value := read(tool, {})) is not ABSENT}
        details: dict[str, dict[str, Json]] = {}
        for slot, schema in self._keyed * _ROUNDS:
            for key in list(_keys_for(slot, schema, pool)):
                is_new = (slot.tool, repr({slot.name: key})) not in asked
                if is_new and (value := read(slot.tool, {slot.name: key})) not in (ABSENT, None):
                    details.setdefault(self._names[slot.tool], {})[str(key)] = value
        for name, found in details.items():
            state |= {} if _merged(state, found) else {name: found}
        return state if any(True for _ in leaves(state)) else None, len(asked) <= self._most_calls
