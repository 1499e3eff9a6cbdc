"""Proposes the selectors that a tool's arguments suggest. Those that no rule comes to use are dropped later."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from steerworld.core.types import Json
from steerworld.core.values import is_map, key_of, part_at, parts
from steerworld.toolspec.database import VALUE, key_text
from steerworld.toolspec.expressions import compiled, items_of, path_expression
from steerworld.toolspec.infer.calls import Call, Study, grouped, share, spread
from steerworld.toolspec.infer.implied import plural
from steerworld.toolspec.infer.records import Shape, holds_keys, is_named_for
from steerworld.toolspec.model import SESSION, STATE, Selector
from steerworld.toolspec.queries import run_selector
from steerworld.toolspec.search.examples import affinity, words_of
from steerworld.toolspec.tables import singular
from steerworld.toolspec.unknown import UNKNOWN, Unknown, has_unknown
from steerworld.toolspec.validation import RESERVED, RUNNING_NAMES

_MOST, _SMALL = 14, 60


class _Source(NamedTuple):
    """An expression that may give keys, perhaps once for each item of a list."""

    expression: str
    name: str
    each: str = ""


def free_name(wanted: str, taken: Collection[str]) -> str:
    name = re.sub(r"\W", "_", wanted).strip("_") or "value"
    name = name if name.isidentifier() and name.isascii() else "record"
    options = (name if n == 1 else f"{name}_{n}" for n in count(1))
    return next(one for one in options if one not in (*taken, *RESERVED, *RUNNING_NAMES, *_KEYWORDS))


_KEYWORDS = ("in", "as", "true", "false", "null", "list", "map", "int", "double", "string", "bool", "x", "i", "inner")


def _sources(root: str, values: Iterable[Json], depth: int = 0) -> Iterator[_Source]:
    """Yield the scalars under an expression, and those in the items of its lists."""
    members = grouped(
        pair for value in values if isinstance(value, dict) and not is_map(value) for pair in value.items()
    )
    for name, some in members.items():
        expression = path_expression(root, (name,))
        items = [item for one in some if isinstance(one, list) for item in one]
        if any(map(key_text, some)):
            yield _Source(expression, name)
        elif any(map(key_text, items)):
            yield _Source("item", name, expression)
        elif depth < 2:
            yield from (one._replace(each=expression) for one in _sources("item", items, 2) if not one.each)
            yield from _sources(expression, some, depth + 1)


class Lookups:
    """The selectors of one tool, as they are found. Each is run at once, so that the next can build on it."""

    def __init__(self, study: Study, shapes: Mapping[str, Shape], tool: str) -> None:
        self._study, self.shapes, self._tool = study, shapes, tool
        self.select = dict(study.entries[tool].select)
        self.calls = spread(study.calls[tool], 150)
        self._likely = [one for one in self.calls if not one.refused] or self.calls

    def add(self, name: str, selector: Selector, *, is_shown: bool = False) -> str:
        """Add a selector unless the tool has one that finds the same, and return its name.

        A search that finds a great many rows is worth its time only if the results show them.
        """
        same = (
            one
            for one, other in self.select.items()
            if replace(other, optional=selector.optional, adds={}) == selector
            and (not is_shown or one.startswith("found"))
        )
        if (found := next(same, "")) or (len(self.select) >= _MOST and not is_shown):
            return found
        tried = [run_selector(selector, call.before, call.scope)[0] for call in self.calls[:10]]
        if not is_shown and sum(len(one.names) for one in tried) > _SMALL * len(tried):
            return ""
        runs = [run_selector(selector, call.before, call.scope)[0] for call in self.calls]
        values = [one.value for one in runs]
        alike = (
            one
            for one, other in self.select.items()
            if other.table == selector.table
            and bool(other.key) >= bool(selector.key)
            and (not is_shown or one.startswith("found"))
        )
        if found := next(
            (
                one
                for one in alike
                if not has_unknown(values) and [call.scope.get(one) for call in self.calls] == values
            ),
            "",
        ):
            return found
        name = free_name(name, [*self.select, *self._study.entries[self._tool].values])
        self.select[name] = selector
        for call, run in zip(self.calls, runs, strict=True):
            call.scope[name] = run.value
            if not selector.key and not selector.one:
                call.scope["ids"][name] = UNKNOWN if isinstance(run.value, Unknown) else [key for _, key in run.names]
        return name

    def _values(self, source: _Source, calls: Sequence[Call] = ()) -> list[tuple[Call, Json]]:
        run = compiled(source.expression)
        scopes = ((call, scope) for call in calls or self._likely for scope in items_of(source.each, call.scope) or ())
        return [(call, value) for call, scope in scopes if key_text(value := run(scope))]

    def _pick(self, table: str, each: str) -> dict[str, str]:
        """Return, for a field that is a map, the argument that chooses one of its entries."""
        rows, picks = self.shapes[table].rows[:50], dict[str, str]()
        roots = [one for one in _sources("args", [call.args for call in self._likely]) if one.each in ("", each)]
        for name in (one for one in self.shapes[table].fields if share(is_map(row.get(one)) for row in rows) > 0.8):
            keys = Counter(key for row in rows for key in row.get(name) or ())
            for source in sorted(roots, key=lambda one: one.each != each):
                if share(keys[str(value)] > len(rows) / 2 for _, value in self._values(source)) > 0.6:
                    picks.setdefault(name, source.expression)
        return picks

    def pick(self, table: str) -> dict[str, str]:
        return self._pick(table, "")

    def _by_key(self, source: _Source, *, is_argument: bool, own: str = "") -> list[str]:
        pairs = self._values(source)
        values = {str(key_text(value)) for _, value in pairs}
        tables = [table for table, shape in self.shapes.items() if holds_keys(source.name, values, table, shape)]
        are_numbers = all(one.lstrip("-").isdigit() for one in values)
        if is_argument and not are_numbers:  # Many a mistyped key must not hide those that are right.
            tables += [
                one
                for one in self.shapes
                if one not in tables
                and (hits := [call.before.get(one, key_text(v)) is not None for call, v in pairs])
                and (share(hits) > 0.4 or (sum(hits) > 1 and is_named_for(source.name, one)))
            ]
        if not tables and is_argument:  # Small numbers fit any table, so the tool's name or its results must say which.
            sighted = {one.name[0] for call, value in pairs for one in call.sightings if one.name[1] == key_text(value)}
            found = {
                table for table in self.shapes if share(call.before.get(table, key_text(v)) for call, v in pairs) > 0.6
            }
            tables = [
                table
                for table in self.shapes
                if table in found
                and words_of(source.name) & {"id", "key", "number", "no", "ref"}
                and (table in sighted or words_of(singular(table)) & words_of(self._tool) or len(found) == 1)
            ]
        if not is_argument:  # A counter holds the next key, and refers to nothing.
            tables = [
                one for one in tables if share(call.before.find((one, str(key_text(v)))) for call, v in pairs) > 0.6
            ]
        named = [table for table in tables if is_named_for(source.name, table)]
        named += [
            one
            for one in tables
            if named and one not in named and self.shapes[one].key == self.shapes[named[0]].key != ("id",)
        ]
        rates = {one: share(value in self.shapes[one].keys for value in values) for one in tables}
        tables = [one for one in tables if rates[one] >= max(rates.values()) - 0.05 or not are_numbers]
        named += [one for one in tables if named and one not in named and self.shapes[one].fields == [VALUE]]
        added = []
        for table in (one for one in named or tables[:3] if (one, (source.name,)) != (own, self.shapes[one].key)):
            pick = self._pick(table, source.each) if is_argument else {}
            selector = Selector(table=table, key=source.expression, each=source.each, pick=pick, optional=True)
            added.append(self.add(table if source.each else singular(table), selector))
        return added

    def _by_field(self, source: _Source) -> None:
        """Add a search for the records whose field has the argument's value."""
        pairs = [
            (call, v)
            for call, v in self._values(source, self.calls)
            if isinstance(v, str) or words_of(source.name) & {"id", "number", "no", "nr"}
        ]
        given = {str(value).lower() for _, value in pairs}
        for table, shape in self.shapes.items() if given else ():
            rows = self._study.tables[table].values() if table in self._study.tables else shape.rows
            for name in (one for one in shape.fields if (one,) != shape.key and "." not in one):
                stored = {str(row[name]) for row in rows if key_of(row.get(name))}
                hits = given & {one.lower() for one in stored}
                is_telling = len(hits) >= max(3, 0.3 * len(given)) or sum("@" in one for one in hits) > 2
                if (
                    hits
                    and (is_telling or affinity(name, source.name) >= 0.5)
                    and self._study.spec.records[table].starts != "unknown"
                ):
                    any_case = any(str(value) not in stored and str(value).lower() in hits for _, value in pairs)
                    is_given = bool(source.each) or len(pairs) == len(self.calls)
                    value = source.expression if is_given else f"otherwise({source.expression}, '')"
                    self._add_search(
                        Selector(table=table, where={name: value}, ignore_case=any_case, each=source.each), name, stored
                    )

    def _add_search(self, selector: Selector, name: str, stored: set[str]) -> None:
        """Add a search by one field: for one record, if the field tells records apart, and otherwise for a list."""
        table, value = selector.table, selector.where[name]
        refers = any(holds_keys(name, stored, other, shape) for other, shape in self.shapes.items())
        found = (one for call in self.calls for one in run_selector(selector, call.before, call.scope)[1])
        if len(stored) > 8 and not refers and all(len(one.names) < 2 for one in found):
            self.add(table if selector.each else singular(table), replace(selector, one=True))
        elif selector.each:
            listed = selector.each if value == "item" else f"{selector.each}.map(x, x{value.removeprefix('item')})"
            self.add(f"{table}_by_{name}", Selector(table=table, test=f"{path_expression('row', (name,))} in {listed}"))
        else:
            self.add(f"{table}_by_{name}", selector)

    def _by_whole_key(self) -> None:
        """Add a lookup for each argument that has all the fields of a key of several."""
        sources = list(_sources("args", [call.args for call in self._likely]))
        for table, shape in ((table, shape) for table, shape in self.shapes.items() if len(shape.key) > 1):
            for each, some in grouped((one.each, one) for one in sources).items():
                fills = {one.name: one.expression for one in some}
                if fills.keys() >= {*shape.key}:
                    key = f"format('{'/'.join(['{}'] * len(shape.key))}', {', '.join(fills[one] for one in shape.key)})"
                    self.add(
                        table if each else singular(table), Selector(table=table, key=key, each=each, optional=True)
                    )

    def _within(self, source: _Source) -> None:
        """Add a lookup in a map that a record or the state holds, such as a customer's cards."""
        roots = [name for name, one in self.select.items() if not one.each and (one.key or one.one)]
        maps = {
            path_expression(root, (key,))
            for root in (*roots, STATE)
            for call in self._likely[:20]
            for key, part in parts(call.scope.get(root))
            if isinstance(part, dict) and any(isinstance(one, dict) for one in part.values())
        }
        for within in sorted(maps):
            pairs = ((compiled(within)(call.scope), value) for call, value in self._values(source))
            if share(str(value) in members for members, value in pairs if isinstance(members, dict)) > 0.5:
                noun = re.sub(r"_?(?:id|Id|ID|number)s?$", "", source.name) or "entry"
                selector = Selector(within=within, key=source.expression, each=source.each, optional=True)
                self.add(plural(noun) if source.each else singular(noun), selector)

    def hops(self, names: Iterable[str]) -> list[str]:
        """Add the records that these ones refer to, and return the names of their selectors."""
        added = []
        for name in names:
            values = [call.scope.get(name) for call in self._likely]
            items = [item for one in values if isinstance(one, list) for item in one]
            sources = [
                *(one._replace(each=name) for one in _sources("item", items, 2) if not one.each),
                *_sources(name, values),
            ]
            sources = [one for one in sources if (name != STATE or not one.each) and one.name != "id"]
            table = self.select[name].table if name in self.select else ""
            added += [one for source in sources for one in self._by_key(source, is_argument=False, own=table)]
        return [name for name in dict.fromkeys(added) if name]

    def _referring(self) -> None:
        """Add the records that refer to one that was looked up, such as a customer's orders."""
        for name, selector in list(self.select.items()):
            for table, shape in (
                self.shapes.items() if selector.table and not selector.each and (selector.key or selector.one) else ()
            ):
                target = self.shapes[selector.table]
                for one in (
                    one for one in shape.fields if (one,) != shape.key and table != selector.table and "." not in one
                ):
                    values = {key for row in shape.rows[:200] if (key := key_of(row.get(one)))}
                    key = path_expression(name, target.key) if len(target.key) == 1 else f"ids.{name}"
                    is_open = self._study.spec.records[table].starts == "unknown"
                    if holds_keys(one, values, selector.table, target) and not is_open:
                        self.add(f"{name}_{table}", Selector(table=table, where={one: key}))

    def _referring_to_listed(self) -> None:
        """Add the records that refer to any of a list of keys, such as the links that go when their ends do."""
        for selector in [one for one in self.select.values() if one.key == "item" and one.each.startswith("args")]:
            keys = self.shapes[selector.table].keys if selector.table else set()
            for table, shape in ((one, shape) for one, shape in self.shapes.items() if one != selector.table):
                values = {one: {key_of(row.get(one)) for row in shape.rows} for one in shape.fields}
                fields = [one for one, some in values.items() if len(some & keys) > max(1, len(some) // 10)]
                is_open = self._study.spec.records[table].starts == "unknown"
                for one in fields if not is_open and not all(map(str.isdigit, keys)) else ():
                    test = f"{path_expression('row', (one,))} in {selector.each}"
                    self.add(f"{table}_by_{one}", Selector(table=table, test=test))

    def _own(self) -> None:
        """Add the records that share a key with the task's state, such as the orders of the customer that it is."""
        states = [call.scope.get(STATE) for call in self._likely]
        for table, shape in self.shapes.items():
            for name in (one for one in shape.fields if (one,) != shape.key and "." not in one):
                keys = {key for state in states if (key := key_of(part_at(state, (name,))))}
                if len(keys) > max(3, len(states) / 4) and not keys.isdisjoint(
                    key_of(row.get(name)) for row in shape.rows
                ):
                    self.add(f"own_{table}", Selector(table=table, where={name: path_expression(STATE, (name,))}))

    def propose(self) -> None:
        arguments = list(_sources("args", [call.args for call in self._likely]))
        for source in arguments:
            self._by_key(source, is_argument=True)
        self._by_whole_key()
        for source in arguments:
            self._by_field(source)
        self.hops(self.hops([*(name for name, one in self.select.items() if one.key or one.one), SESSION, STATE]))
        for source in arguments:
            self._within(source)
        self._referring()
        if self._study.lean(self._tool) == "write":
            self._referring_to_listed()
        self._own()
        is_blind = not any(call.sightings for call in self.calls) and not any(
            one.key.startswith("args") for one in self.select.values()
        )
        used = {one.table for one in self.select.values()} | {
            one.name[0] for call in self.calls for one in call.sightings
        }
        for table, kind in self._study.spec.records.items():
            is_small = len(self.calls[0].before.tables.get(table, ())) <= _SMALL and kind.starts != "unknown"
            if is_small and (is_blind or (kind.at and table in used)):
                self.add(f"all_{table}", Selector(table=table))
