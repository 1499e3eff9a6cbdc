"""Finds the parts of results that show a field under another name, and drops those that only seem to show one."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

from steerworld.core.types import Json
from steerworld.core.values import (
    ABSENT,
    JsonPath,
    is_map,
    is_number,
    leaves,
    name_of,
    parsed,
    part_at,
    parts,
    pattern_of,
)
from steerworld.toolspec.database import SINGLETONS, VALUE
from steerworld.toolspec.infer.calls import Call, Sighting, Study, grouped, share, spread
from steerworld.toolspec.infer.sightings import Fields
from steerworld.toolspec.model import STATE, Selector
from steerworld.toolspec.search.examples import agrees, frozen, kind_of
from steerworld.toolspec.search.texts import templates
from steerworld.toolspec.selectors import Selection
from steerworld.toolspec.unknown import has_unknown

NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:\.\d+)?(?![\w-]|\.\d)")
_DONE = re.compile(r"succe\w+|okay|done|error|failed|failure", re.IGNORECASE)


def same_value(first: Json, second: Json) -> bool:
    """Return whether two values of a field are the same, where null is absent."""
    first, second = (None if one is ABSENT else one for one in (first, second))
    return agrees(first, second)


def _parts_shown(call: Call) -> dict[JsonPath, Json]:
    """Return the parts of a result that no list or known field holds, and the numbers in its messages."""
    places, found = grouped((one.place, one.path[:1]) for one in call.sightings), dict[JsonPath, Json]()

    def walk(path: JsonPath, value: Json) -> None:
        if not (fields := places.get(pattern_of(path), [])):
            found[path] = value
            for number, text in enumerate(NUMBER.findall(value)[:4]) if isinstance(value, str) and " " in value else ():
                found[(*path, f"#{number}")] = parsed(text)
        is_wrapper = isinstance(value, list) and len(value) == 1 and bool(path) and isinstance(value[0], dict)
        is_open = (isinstance(value, dict) and len(path) < 5) or (is_wrapper and "text" in value[0])
        for key, part in parts(value) if is_open else ():
            if (key,) not in fields:
                walk((*path, key), part)

    walk((), call.shown)
    return found


def _with_holes(shown: list[dict[JsonPath, Json]], fewest_words: int) -> None:
    """Add what stands in each hole of the template that a text has in every result, as in a record told in words."""
    for path, some in grouped(
        (path, one)
        for one in shown
        for path, part in one.items()
        if isinstance(part, str) and part.count(" ") + 1 >= fewest_words
    ).items():
        found = list(templates([one[path] for one in some], [()] * len(some))) if len(some) > 5 else []
        for number, texts in enumerate(found[-1][1] if found else ()):
            for one, text in zip(some, texts, strict=True):
                one[(*path, f"#hole{number}")] = text if (value := parsed(text)) is ABSENT else value


def _parts_stored(call: Call, select: Mapping[str, Selector]) -> dict[JsonPath, Json]:
    """Return the parts of the single records in scope, each under the name of its lookup."""
    single = [
        name for name, one in select.items() if one.table and not one.each and (one.key or one.one) and not one.pick
    ]
    found = {}
    for root in (*single, STATE):
        pending: list[tuple[JsonPath, Json]] = [((root, key), part) for key, part in parts(call.scope.get(root))]
        for path, value in pending:
            found[path] = value
            if isinstance(value, dict) and len(path) < 4 and not is_map(value):
                pending += [((*path, key), part) for key, part in value.items()]
    return found


def _likeness(shown: JsonPath, stored: JsonPath, tool: str) -> float:
    """Return how far a part of a result is named as a field is. The whole result goes by its tool's name."""
    name = str(shown[-1]) if shown and not str(shown[-1]).startswith("#") else tool
    first, second = (re.sub(r"[\W_]", "", one).lower() for one in (name, str(stored[-1])))
    return 1.0 if first == second else 0.6 if len(second) > 3 and second in first else 0.0


def _view_of(
    path: JsonPath, pairs: list[tuple[Json, dict[JsonPath, Json]]], calls: list[Call], study: Study
) -> JsonPath | None:
    """Return the stored part that one part of the results shows, if any does."""
    select = study.entries[calls[0].tool].select
    is_filtered = isinstance(pairs[0][0], list) and len({frozenset(call.args) for call in calls}) > 1
    options: list[tuple[float, int, JsonPath]] = []
    echoes = share(
        any(agrees(value, one) for one in call.args.values()) for (value, _), call in zip(pairs, calls, strict=True)
    )
    for stored in dict.fromkeys(one for _, some in pairs[:20] for one in some):
        known = [(value, some[stored]) for value, some in pairs if stored in some and not has_unknown(some[stored])]
        agreed = [frozen(value) for value, other in known if agrees(value, other)]
        likeness, rate = _likeness(path, stored, calls[0].tool), len(agreed) / max(1, len(known))
        is_searched = stored[0] in select and not select[str(stored[0])].key  # It may have been found by chance.
        if (is_searched and rate < 0.3) or (is_filtered and not likeness):
            continue
        distinct = len(set(agreed))
        is_same_kind = share(kind_of(value) == kind_of(other) for value, other in known) > 0.8
        is_named = (
            likeness
            and is_same_kind
            and (rate >= 0.3 or (path and not isinstance(pairs[0][0], str | dict) and "#" not in str(path[-1])))
        )
        # A field that calls often overwrite seldom still has its first value.
        is_named = is_named or (
            likeness == 1
            and bool(agreed or not calls[0].args)
            and share(agrees(a, b) or (isinstance(a, str) and a in study.given) for a, b in known) > 0.9
        )
        words = [
            value for value, _ in known if isinstance(value, str) and len(value) > 3 and not _DONE.fullmatch(value)
        ]
        is_status = len(words) == len(known) > 5 and is_same_kind and len(set(words)) <= 6
        is_reported = is_status and likeness == 1 and bool(path)  # A write's receipt shows what no record had before.
        if (
            is_named
            or is_reported
            or (
                echoes < 0.8
                and (
                    (is_status and rate >= 0.5 and len(set(words)) > 1)
                    or (rate >= 0.5 and distinct > 2 - (stored[-1] == VALUE))
                    or (rate >= 0.75 and distinct == 2 and len(known) > 20)
                )
            )
        ):
            options.append((rate + 0.3 * likeness, -len(options), stored))
    return max(options)[2] if options else None


def _written_view(pairs: list[tuple[Json, dict[JsonPath, Json]]], calls: list[Call], name: Json) -> JsonPath | None:
    """Return the stored part that one part of a write's results shows only once the write has changed it.

    It is a number that has moved by an argument, or a field of that name which has taken the call's values.
    """

    def is_written(value: Json, stored: JsonPath, old: Json, call: Call) -> bool:
        given = [leaf for _, leaf in leaves(call.args) if not isinstance(leaf, bool)]
        if is_number(value) and is_number(old):
            return any(is_number(one) and one and old and agrees(abs(value - old), one) for one in given)
        is_alike = isinstance(value, dict) and isinstance(old, dict) and value.keys() == old.keys()
        return is_alike and stored[-1] == name and any(leaf in given for _, leaf in leaves(value))

    votes = grouped(
        (stored, is_written(value, stored, old, call))
        for (value, some), call in zip(pairs, calls, strict=True)
        for stored, old in some.items()
    )
    return next((stored for stored, some in votes.items() if len(some) > 5 and share(some) > 0.6), None)


def _required_lookups(study: Study, tool: str) -> set[str]:
    """Return the lookups whose missing keys are often refused, so that a success shows that the record was made."""
    outcomes = grouped(
        (name, call.refused)
        for call in study.calls[tool]
        for name, found in call.run.selections.items()
        if found.missing and study.entries[tool].select[name].key.startswith("args")
    )
    return {name for name, some in outcomes.items() if share(some) > 0.3}


def sight_views(study: Study, fields: Fields) -> None:
    """Add a sighting wherever a part of a tool's results goes with a field of a record that the call looks up."""
    groups = grouped(
        ((tool, call.refused and call.form, not call.args), call)
        for tool, calls in study.calls.items()
        for call in calls
    )
    required = {tool: _required_lookups(study, tool) for tool in study.calls}
    for (tool, refusal, _), calls in groups.items():
        entry = study.entries[tool]
        if refusal and len(calls) < 6:
            continue
        shown = [_parts_shown(call) for call in calls]
        _with_holes(shown, fewest_words=3 if refusal else 7)
        if refusal:  # Of a refusal, only what its message quotes shows the state.
            shown = [
                {path: part for path, part in one.items() if is_number(part) or "#" in str(path[-1:])} for one in shown
            ]
        sample = [(n, _parts_stored(calls[n], entry.select)) for n in spread(range(len(calls)), 80)]
        views: dict[JsonPath, JsonPath] = {}
        for path in list(dict.fromkeys(path for n, _ in sample for path in shown[n]))[:60]:
            having = [(n, stored) for n, stored in sample if path in shown[n]]
            if not any(path[: len(one)] == one for one in views):
                sides = [(shown[n][path], stored) for n, stored in having]
                view = _view_of(path, sides, theirs := [calls[n] for n, _ in having], study)
                if not view and not refusal and study.lean(tool) != "read":
                    view = _written_view(sides, theirs, path[-1] if path else "")
                views |= {path: view} if view and (view not in views.values() or "#" not in str(path[-1:])) else {}
        pairs = [
            (call, some[path], path, view)
            for call, some in zip(calls, shown, strict=True)
            for path, view in views.items()
            if path in some
        ]
        sighted = []
        # What a tool most often gives for a key that is not there is its word for nothing, and shows no new entry.
        blanks = grouped(
            (path, frozen(value))
            for call, value, path, (root, *_) in pairs
            if root != STATE and call.run.selections[str(root)].missing
        )
        nothing = defaultdict(set, {path: {Counter(some).most_common(1)[0][0]} for path, some in blanks.items()})
        for call, value, path, (root, *rest) in pairs:
            found = call.run.selections.get(str(root), Selection(names=[SINGLETONS[STATE]]))
            is_entry = tuple(rest) == (VALUE,) and frozen(value) not in nothing[path]
            is_new = not call.refused and (is_entry or root in required[tool])
            for name in found.names or (found.missing if is_new else []):
                stored = part_at(call.scope[str(root)], tuple(rest))
                if isinstance(value, dict) and isinstance(stored, dict) and value.keys() != stored.keys():
                    fields.join(name[0], tuple(rest))
                sighted.append((call, name, tuple(rest), value, f"={name_of(path)}{'' if call.args else '()'}"))
        for call, name, rest_path, value, place in sighted:
            call.sightings += [Sighting(name, (), True, place)] * (rest_path == (VALUE,) or not call.before.get(*name))
            call.sightings += [Sighting(name, path, part, place) for path, part in fields.of(name[0], rest_path, value)]
