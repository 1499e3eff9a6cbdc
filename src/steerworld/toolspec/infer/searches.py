"""Learns the searches that a tool's results show: which records it lists or finds, and in what order."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from steerworld.core.values import key_of, leaves, matching, part_at, parts, pattern_of
from steerworld.toolspec.expressions import constant, evaluate, names_in, path_expression
from steerworld.toolspec.infer.calls import Call, Study, share, spread
from steerworld.toolspec.infer.lessons import scope_without
from steerworld.toolspec.infer.lookups import Lookups
from steerworld.toolspec.infer.records import Shape, holds_keys
from steerworld.toolspec.model import Filter, Selector
from steerworld.toolspec.queries import run_selector
from steerworld.toolspec.search.examples import Examples
from steerworld.toolspec.search.rows import EQUAL, EQUAL_IN_ANY_CASE, Choice, Test, conditions_on_rows, order_of_rows

_EXAMPLES, _ROWS, _MOST_FOUND = 60, 400, 1000
_WORD = re.compile(r"#?\w+(?:[-.@]\w+)*")


def _keys_shown(study: Study, shapes: Mapping[str, Shape], tool: str) -> dict[tuple[str, str], dict[Call, list[str]]]:
    """Return the keys that each call shows at each place, as records or as bare keys, by place and table."""
    found: dict[tuple[str, str], dict[Call, list[str]]] = defaultdict(lambda: defaultdict(list))
    bare: dict[str, dict[Call, list[str]]] = defaultdict(lambda: defaultdict(list))
    told: dict[str, dict[Call, list[str]]] = defaultdict(dict)
    for call in study.successes(tool):
        records = [one for one in call.sightings if not one.path and one.value is True]
        for one in (one for one in records if one.name[1] not in map(str, call.made.get(one.name[0], ()))):
            found[one.place, one.name[0]][call].append(one.name[1])
        is_explained = bool(records or call.made) or any(isinstance(one.value, list) for one in call.sightings)
        for path, leaf in () if is_explained else leaves(call.shown):
            if key := key_of(leaf):
                bare[pattern_of(path)][call].append(key)

        for key in (
            call.shown if isinstance(call.shown, dict) and not records and call.shown.keys() <= study.given else ()
        ):
            bare["*"][call].append(key)
        words = [
            word
            for _, leaf in leaves(call.shown)
            if isinstance(leaf, str) and " " in leaf and not is_explained
            for word in (*_WORD.findall(leaf), *re.split(r"\n|: |, |; ", leaf))
        ]
        given = {key_of(leaf) for _, leaf in leaves(call.args)}
        for table, shape in shapes.items():
            if keys := [
                word for word in dict.fromkeys(words) if word in shape.keys and len(word) > 3 and word not in given
            ]:
                told[table][call] = keys
    for table, by_call in told.items():
        if len(by_call) > 0.2 * len(study.successes(tool)):
            found["[]" if any(len(keys) > 1 for keys in by_call.values()) else "", table] = by_call
    for place, by_call in bare.items():
        keys = [key for some in by_call.values() for key in some]
        for table, shape in shapes.items():
            name = place.replace("[]", "").rpartition(".")[2] or tool
            searches = [
                one
                for one, other in study.entries[tool].select.items()
                if other.table == table and not other.key and other.where
            ]
            among = (
                share({*some} <= {key for _, key in call.run.selections[one].names} for call, some in by_call.items())
                for one in searches
            )
            if (holds_keys(name, set(keys), table, shape) and share(key in shape.keys for key in keys) > 0.6) or (
                len(set(keys)) > 5 and max(among, default=0) > 0.9
            ):
                found[place, table] = by_call
    return found


def _choices(calls: list[Call], shown: Mapping[Call, list[str]], part: Filter) -> Iterator[tuple[Call, Choice]]:
    for call in calls:
        found = run_selector(Selector(table=part.table, pick=part.pick, where=part.where), call.before, call.scope)[0]
        if isinstance(found.value, list):
            keys = list(dict.fromkeys(shown.get(call, ())))
            rows = dict(zip((key for _, key in found.names), found.value, strict=True))
            near = (
                {
                    key
                    for key in rows
                    if key not in keys
                    and any(
                        v in rows[k].values()
                        for k in keys[:1]
                        if k in rows
                        for v in rows[key].values()
                        if isinstance(v, str)
                    )
                }
                if len(rows) > _ROWS
                else set()
            )
            kept = {*keys, *spread(list(rows), _ROWS), *spread(sorted(near), _ROWS)}
            order = [key for key in rows if key in kept]
            yield call, Choice([rows[key] for key in order], [order.index(key) for key in keys if key in rows])


def _filter(tests: list[Test], doubt: str, **known: Any) -> dict[str, Any]:
    """Return the fields of a selector with these conditions. Those of equality are `where`, which has an index."""
    any_case = any(test.operator == EQUAL_IN_ANY_CASE for test in tests)
    plain = [
        test for test in tests if test.operator in (EQUAL, EQUAL_IN_ANY_CASE) and not test.alternatives and test.path
    ]
    where = {".".join(map(str, test.path)): test.given for test in plain}
    rest = " && ".join(filter(None, [*(test.written("row") for test in tests if test not in plain), doubt]))
    return known | {"where": where, "test": rest} | ({"ignore_case": True} if any_case else {})


def _examples(calls: Iterable[Call], lookups: Lookups, table: str) -> Examples:
    """Return the calls' scopes, without the selectors that are themselves searches of the table or rest on one."""
    hidden = {name for name, one in lookups.select.items() if one.table == table and not one.key}
    hidden |= {name for name, one in lookups.select.items() if one.each in hidden}
    found = [name for name in lookups.select if name.startswith("found") and name not in hidden]
    return Examples(
        [
            scope_without(call.scope, *hidden, "tables")
            | {"ids": {name: call.scope["ids"].get(name) for name in found}}
            for call in calls
        ]
    )


def _unseen_values(shape: Shape, part: Filter, choices: Sequence[Choice], tests: Sequence[Test]) -> str:
    """Return a test that doubts a row whose status, or the like, is not the one that every row ever shown had."""
    chosen = [one.rows[at] for one in choices for at in one.chosen]
    rows = [entry for row in shape.rows[:100] for name in part.pick for _, entry in parts(row.get(name))] or shape.rows
    doubts = []
    for name, value in chosen[0].items() if len(chosen) >= 20 else ():
        stored = [row[name] for row in rows if isinstance(row, dict) and isinstance(row.get(name), str | bool)]
        is_free = all(test.path != (name,) for test in tests) and 1 < len(set(stored)) <= 8
        if is_free and share(one == value for one in stored) < 0.8 and all(row.get(name) == value for row in chosen):
            doubts.append(f"({path_expression('row', (name,))} == {constant(value)} || guess(false))")
    return " && ".join(doubts)


def _search(lookups: Lookups, calls: list[Call], shown: Mapping[Call, list[str]], table: str, *, one: bool) -> None:
    pick = lookups.pick(table)
    pairs = list(_choices(calls, shown, Filter(table=table, pick=pick)))
    if not any(choice.chosen for _, choice in pairs):
        return
    choices = [choice for _, choice in pairs]
    tests, order = (
        conditions_on_rows(_examples((call for call, _ in pairs), lookups, table), choices),
        order_of_rows(choices),
    )
    if tests or not one:
        sorting: dict[str, Any] = {"order_by": str(order[0][0]), "descending": order[1]} if order and order[0] else {}
        doubt = _unseen_values(lookups.shapes[table], Filter(pick=pick), choices, tests)
        selector = Selector(**_filter(tests, doubt, table=table, pick=pick, one=one), **sorting)
        tried = [(run_selector(selector, call.before, call.scope)[0].names, call) for call in spread(calls, 5)]
        if min(len(names) for names, _ in tried) <= _MOST_FOUND:
            lookups.hops([lookups.add("found", selector, is_shown=True)])
        elif any(name[1] in shown.get(call, ()) for names, call in tried for name in (*names[:1], *names[-1:])):
            lookups.add("found", selector, is_shown=True)  # These are pages of it. Otherwise a condition is missing.


def _join(lookups: Lookups, calls: list[Call], shown: Mapping[Call, list[str]], table: str) -> None:
    """Learn a list of pairs of records, such as two flights that connect."""
    part = Filter(table=table, pick=lookups.pick(table))
    pairs = list(_choices(calls, {call: keys[::2] for call, keys in shown.items()}, part))
    showing = [(call, choice) for call, choice in pairs if choice.chosen]
    if not showing:
        return
    left = conditions_on_rows(_examples((call for call, _ in pairs), lookups, table), [one for _, one in pairs])
    scopes, rights = [], []
    for call, choice in showing:
        for key, row in zip(dict.fromkeys(shown[call][::2]), (choice.rows[at] for at in choice.chosen), strict=False):
            keys = [second for first, second in zip(shown[call][::2], shown[call][1::2], strict=False) if first == key]
            rights += [one for _, one in _choices([call], {call: keys}, part)]
            scopes.append({"args": call.args, "left": row})
    right = conditions_on_rows(Examples(scopes), rights)
    chosen = [one.rows[at] for one in rights for at in one.chosen]
    constants = (test for test in left if test.operator == EQUAL and not names_in(test.given) and test not in right)
    right += [test for test in constants if all(part_at(row, test.path) == evaluate(test.given, {}) for row in chosen)]
    join = _filter(right, _unseen_values(lookups.shapes[table], part, rights, right), table=table, pick=part.pick)
    join.pop("ignore_case", None)
    lookups.add(
        "found",
        Selector(
            **_filter(
                left,
                _unseen_values(lookups.shapes[table], part, [one for _, one in pairs], left),
                table=table,
                pick=part.pick,
            ),
            join=Filter(**join),
        ),
        is_shown=True,
    )


def _is_looked_up(selector: Selector, place: str, shown: Mapping[Call, list[str]], calls: list[Call]) -> bool:
    """Return whether a lookup finds just the records that are shown, or else those of a longer list that they begin."""
    pairs = ((run_selector(selector, call.before, call.scope)[0].names, shown[call]) for call in calls if call in shown)
    if (
        selector.each.startswith("args")
        and share(run_selector(selector, call.before, call.scope)[0].missing for call in calls) > 0.2
    ):
        return False  # A tool that passes over the keys which it lacks is filtering its table.
    is_paged = selector.each.startswith("found") and any(
        one.place.partition("[]")[0] == place.partition("[]")[0] and one.name[0] != selector.table
        for call in shown
        for one in call.sightings
    )
    return (
        share(
            {*keys} <= {key for _, key in names} if is_paged else [key for _, key in names] == list(dict.fromkeys(keys))
            for names, keys in pairs
        )
        > 0.98
    )


def _telling(calls: list[Call], shown: Collection[Call]) -> list[Call]:
    """Return a sample of the calls. Where few of them find anything, it has all the more of those."""
    finding = [call for call in calls if call in shown]
    if 2 * len(finding) > len(calls):
        return spread(calls, _EXAMPLES)
    kept = {*spread(finding, _EXAMPLES), *spread([call for call in calls if call not in shown], _EXAMPLES // 2)}
    return [call for call in calls if call in kept]


def learn_searches(study: Study, shapes: Mapping[str, Shape], lookups: Lookups, tool: str) -> None:
    """Add a selector for each place in the results that shows records which no lookup finds."""
    for (place, table), shown in _keys_shown(study, shapes, tool).items():
        is_list = "[]" in place or "*" in place
        calls = [call for call in lookups.calls if not call.refused and (is_list or call in shown)]
        calls = _telling(list({(repr(call.args), call.text): call for call in calls}.values()), shown)
        known = [one for one in lookups.select.values() if one.table == table and (one.key or one.one)]
        is_cursor = not is_list and any(
            one.table == table and not one.key for name, one in lookups.select.items() if name.startswith("found")
        )
        if (
            is_cursor
            or study.spec.records[table].starts == "unknown"
            or any(_is_looked_up(one, place, shown, calls) for one in known)
        ):
            continue
        is_paired = all(len(keys) == 2 * len(matching(call.shown, place[:-2])) for call, keys in shown.items())
        if place.endswith("[][]") and is_paired:
            _join(lookups, calls, shown, table)
        else:
            _search(lookups, calls, shown, table, one=not is_list)
