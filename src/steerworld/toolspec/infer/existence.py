"""Finds the calls that created records, and the results which show that a record is gone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import cycle

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, JsonPath, key_of, leaves, part_at
from steerworld.toolspec.database import VALUE, Database
from steerworld.toolspec.infer.calls import Call, Sighting, Study, grouped, mentions, share
from steerworld.toolspec.infer.records import Shape, holds_keys, is_named_for
from steerworld.toolspec.selectors import Name


def _likelihood(study: Study, call: Call, key: str, values: set[Json], shows: bool, is_open: bool) -> float:
    """Return how likely a call is to have made a record that has this key and these values."""
    given = {leaf for _, leaf in leaves(call.args) if not isinstance(leaf, bool)}
    overlap, asked = len(values & given), key in map(str, given)
    if is_open and (asked or overlap < 2 + (study.lean(call.tool) == "read")):
        return 0.0
    is_another = not shows and any(one.name[1] == key for one in call.sightings)  # Tables may share their numbers.
    return (
        overlap
        + 2.5 * (mentions(call, key) and not asked and not shows and not is_another)
        + 1.5 * shows
        + 0.2 * (study.lean(call.tool) == "write")
    )


def _new_records(study: Study, calls: list[Call], start: Database) -> Iterator[tuple[int, Name, dict[JsonPath, Json]]]:
    """Yield the position of each first sighting of a record that was not known to be there, with its fields."""
    seen: set[Name] = set()
    for at, call in enumerate(calls):
        for name, some in grouped((one.name, one) for one in call.sightings if one.value is not ABSENT).items():
            if name[0] in study.spec.records and name not in seen and start.get(*name) is None:
                yield at, name, {one.path: one.value for one in some if one.path}
            seen.add(name)


def _showers(study: Study) -> set[tuple[str, str]]:
    """Return each tool and table whose records it often shows when they are already known, as no creator does."""
    votes: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for task, calls, _ in study.conversations:
        start, seen = study.start(task), set[Name]()
        for call in calls:
            names = {one.name for one in call.sightings if not one.path}
            for table, some in grouped((name[0], name) for name in names).items():
                votes[call.tool, table].append(all(name in seen or start.get(*name) is not None for name in some))
            seen |= names
    return {pair for pair, some in votes.items() if share(some) > 0.3}


def find_creations(study: Study, shapes: Mapping[str, Shape]) -> None:
    """Note in each call the keys of the records that it made."""
    showers, found = _showers(study), list[tuple[str, Json, dict[Call, float]]]()
    for task, calls, _ in study.conversations:
        start = study.start(task)
        for call in calls:
            call.made = {}
        for at, (table, key), record in _new_records(study, calls, start):
            values = {leaf for value in record.values() for _, leaf in leaves(value) if not isinstance(leaf, bool)}
            typed = record.get(shapes[table].key, key) if len(shapes[table].key) == 1 else key
            earlier = [call for call in calls[: at + 1] if not call.refused and (call.tool, table) not in showers]
            earlier = [call for call in earlier if study.kinds.get(call.tool) != "read"] or earlier
            scores = {
                call: _likelihood(study, call, key, values, call is calls[at], start.is_open(table)) for call in earlier
            }
            scores = {
                call: score
                for call, score in scores.items()
                if call is not calls[at] or score > 3 or study.lean(call.tool) != "read"
            }
            found.append(
                (
                    table,
                    typed,
                    {
                        call: score
                        for call, score in scores.items()
                        if score > 0.5 and (shapes[table].fields != [VALUE] or key in call.args.values())
                    },
                )
            )
    votes = Counter((max(scores, key=scores.__getitem__).tool, table) for table, _, scores in found if scores)
    counts = {tool: len(study.successes(tool)) for tool in study.calls}
    makers = {pair for pair, count in votes.items() if count >= min(3, 0.1 * counts[pair[0]])}
    for table, key, scores in found:
        options = {
            call: score - 0.1 * len(call.made.get(table, ()))
            for call, score in scores.items()
            if (call.tool, table) in makers
        }
        if options:
            max(options, key=options.__getitem__).made.setdefault(table, []).append(key)
    for tool, table in sorted(makers):
        _read_keys(study.successes(tool), table)


def _read_keys(calls: list[Call], table: str) -> None:
    """Take the keys of records that were never seen again from the results, where the other results have theirs."""
    places = Counter[tuple[JsonPath, str, str]]()
    examples = [(call, call.made[table][0]) for call in calls if call.made.get(table)]
    for call, key in examples:
        for path, leaf in leaves(call.shown):
            before, found, after = str(leaf).partition(str(key))
            if found and not any(isinstance(step, int) and step for step in path):
                places[path, before[-6:], after[:1]] += 1
    if share(any(one.name[0] == table and not one.path for one in call.sightings) for call, _ in examples) > 0.8:
        for call in calls:  # A record that was deleted may be made again.
            shown = (
                one.name[1] for one in call.sightings if not one.path and one.name[0] == table and one.value is True
            )
            call.made[table] = list(map(type(examples[0][1]), dict.fromkeys(shown)))
    elif places and (best := places.most_common(1)[0])[1] >= 0.7 * len(examples):
        (path, before, after), kind = best[0], type(examples[0][1])
        pattern = rf"{re.escape(before) or '^'}({'[0-9]+' if kind is int else '.+?'}){re.escape(after) or '$'}"
        for call in (one for one in calls if table not in one.made):
            leaf = part_at(call.shown, path)
            if leaf is not ABSENT and (key := re.search(pattern, str(leaf))):
                call.made[table] = [kind(key[1])]


def sight_absences(study: Study) -> None:
    """Note each record that a result should have shown and did not, unless the conversation shows it later."""
    for tool, entry in study.entries.items():
        calls = study.calls[tool]
        for name, selector in ((name, one) for name, one in entry.select.items() if one.table and not one.join):
            if selector.key and not selector.each:
                forms = grouped((call.form, call) for call in calls if call.refused)
                missed = [
                    some for some in forms.values() if share(call.run.selections[name].missing for call in some) > 0.15
                ]
                gone = [(call, one) for some in missed for call in some for one in call.run.selections[name].names]
            else:
                gone = list(_left_out(study.successes(tool), name, selector.table))
            for call, one in gone:
                call.sightings.append(Sighting(one, (), ABSENT, name))
    for _, calls, _ in study.conversations:
        later: set[Name] = set()
        for call in reversed(calls):
            later |= {one.name for one in call.sightings if one.value is not ABSENT}
            call.sightings = [one for one in call.sightings if one.value is not ABSENT or one.name not in later]
            later -= {(table, str(key)) for table, keys in call.made.items() for key in keys}


def _listed_keys(call: Call, table: str) -> list[Name]:
    items = (leaf for path, leaf in leaves(call.shown) if path and isinstance(path[-1], int))
    return [(table, key) for leaf in items if (key := key_of(leaf))]


def _left_out(calls: list[Call], selector: str, table: str) -> Iterator[tuple[Call, Name]]:
    """Yield the records that a search finds and its result passes over, if results usually begin as the search does."""
    lists = {
        call: (
            call.run.selections[selector].names,
            [
                one.name
                for one in call.sightings
                if one.name[0] == table and one.value is True and not one.path and "[]" in one.place
            ],
        )
        for call in calls
    }
    if selector.startswith("found") and not any(call.sightings for call in calls):  # The results list bare keys.
        lists = {call: (found, _listed_keys(call, table)) for call, (found, _) in lists.items()}
    page = max((len(shown) for _, shown in lists.values()), default=0)
    alike = grouped((frozenset(name for name, value in call.args.items() if value), call) for call in calls)
    for some in alike.values():  # Calls with some arguments, such as an offset, may not begin at the beginning.
        pairs = [lists[call] for call in some if lists[call][0]]
        # A listing that takes nothing may mostly come after deletions, when an explorer asks for it.
        least = 0.6 if some[0].args else 0.25
        if page and share(found[:page] == shown for found, shown in pairs) > least:
            for call in some:
                found, shown = lists[call]
                passed = (
                    found[: found.index(shown[-1])]
                    if 0 < len(shown) == page and shown[-1] in found
                    else found
                    if len(shown) < page
                    else []
                )
                yield from ((call, name) for name in passed if name not in shown)


def keep_owners(study: Study, shapes: dict[str, Shape]) -> None:
    """Give the records of a table that starts empty the keys that their calls gave, though no result shows them."""
    for tool, table in dict.fromkeys(
        (call.tool, table) for calls in study.calls.values() for call in calls for table in call.made
    ):
        calls, shape = [call for call in study.calls[tool] if call.made.get(table)], shapes[table]
        given = grouped((name, key) for call in calls for name, value in call.args.items() if (key := key_of(value)))
        for name, keys in given.items() if study.spec.records[table].starts == "empty" else ():
            is_shown = name in shape.fields or any(
                {*keys} & {key_of(row.get(one)) for row in shape.rows} and is_named_for(one, other)
                for one in shape.fields
                for other in shapes
                if other != table
            )
            if (
                not is_shown
                and len(keys) == len(calls)
                and any(holds_keys(name, set(keys), other, shapes[other]) for other in shapes if other != table)
            ):
                shapes[table] = shape = replace(
                    shape, rows=[row | {name: call.args[name]} for row, call in zip(shape.rows, cycle(calls))]
                )
                for call in calls:
                    call.sightings += [
                        Sighting((table, str(key)), (name,), call.args[name], "given") for key in call.made[table]
                    ]
