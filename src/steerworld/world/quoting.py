"""Lets a world copy a value by naming it: `${reservation}`, `${args.amount}`, or `${flights.*}` for all its members.

A long record then costs a few tokens, and cannot be miscopied. The world still chooses what to quote, what to change
and whether to refuse, and the checks see only the text that its answer expands to. A name is looked up, never run.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from steerworld.core.calls import read_call
from steerworld.core.types import Json, Turn
from steerworld.core.values import ABSENT, Trail, field_of, is_number, nodes, parsed, part_at
from steerworld.data.spec.templates import TOKEN, as_text

_STYLES: dict[str, Json] = {
    layout + escape: {"ensure_ascii": bool(escape)} | how
    for escape in ("", " @ascii")
    for layout, how in (
        ("", {}),
        (" @tight", {"separators": (",", ":")}),
        (" @indent2", {"indent": 2}),
        (" @indent4", {"indent": 4}),
    )
}
_TEXT, _JSON_OPENINGS, _BROKEN = "text:", ("{", "[", "${"), "\ufffd"
_KEY = re.compile(r"[\w-]+")
_QUOTE = re.compile(r"\$\{([^{}]*)\}")
_STRING_OR_QUOTE = re.compile(rf'"(?:[^"\\]|\\.)*"|{_QUOTE.pattern}')
_STEP = re.compile(r"\[(\d{1,9})\]|\.?([\w-]+)")
_LONGEST = 1 << 20


def _dumped(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False)


def _scope(action: str, facts: str) -> dict[str, Json]:
    known = parsed(facts)
    return {"args": read_call(action)[1] or {}} | (known if isinstance(known, dict) else {})


def _name(trail: Trail) -> str:
    return "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in trail)[1:]


def _indices(trail: Trail) -> list[int]:
    return [key for key in trail if isinstance(key, int)]


class _Quoter:
    def __init__(self, scope: dict[str, Json]) -> None:
        named = (pair for pair in nodes(scope) if pair[0] and all(_KEY.fullmatch(str(key)) for key in pair[0]))
        self._nodes = list(named)
        self._by_text: dict[str, list[Trail]] = defaultdict(list)
        for trail, node in self._nodes:
            self._by_text[_dumped(node)].append(trail)

    def _source(self, value: Json, at: Trail) -> Trail | None:
        """Of the places that hold the value, the one most like its own, so that like cases are quoted alike."""
        trails = self._by_text.get(_dumped(value), [])
        plain = value in ([], {}, "", None) or isinstance(value, bool) or (is_number(value) and abs(value) < 10)
        if plain and at:
            trails = [trail for trail in trails if field_of(trail) == field_of(at) != ""]
        return min(trails, key=lambda t: (field_of(t) != field_of(at), _indices(t) != _indices(at)), default=None)

    def json(self, value: Json, at: Trail = ()) -> str:
        if source := self._source(value, at):
            return f"${{{_name(source)}}}"
        if is_number(value) and value < 0 and (source := self._source(-value, at)):
            return f"-${{{_name(source)}}}"
        if not isinstance(value, dict | list):
            return _dumped(value)
        source, base = self._base(value, at)
        members = [f"${{{_name(source)}.*}}"] if source else []
        if isinstance(value, list):
            members += [self.json(item, (*at, n)) for n, item in enumerate(value) if n >= len(base)]
            return f"[{', '.join(members)}]"
        changed = (key for key in value if key not in base or _dumped(base[key]) != _dumped(value[key]))
        return (
            f"{{{', '.join([*members, *(f'{_dumped(key)}: {self.json(value[key], (*at, key))}' for key in changed)])}}}"
        )

    def _base(self, value: Json, at: Trail) -> tuple[Trail, Json]:
        """The list that the value extends, or the object of which it changes or adds the fewest members."""
        options: list[tuple[tuple[int, bool], Trail, Json]] = []
        for trail, node in self._nodes:
            if type(node) is not type(value) or not 0 < len(node) <= len(value):
                continue
            if isinstance(node, list):
                kept = len(node) if _dumped(node) == _dumped(value[: len(node)]) else 0
            else:
                kept = sum(node[key] == value[key] for key in node) if list(node) == list(value)[: len(node)] else 0
            if kept and 2 * kept > len(node):
                options.append(((kept, _indices(trail) == _indices(at)), trail, node))
        return max(options, key=lambda option: option[0])[1:] if options else ((), type(value)())

    def text(self, text: str) -> str:
        def word(found: re.Match[str]) -> str:
            telling = len(found[0]) > 1 and any(c.isdigit() or c == "_" or c.isupper() for c in found[0][1:])
            trails = self._by_text.get(_dumped(found[0])) or self._by_text.get(found[0])
            return f"${{{_name(trails[0])}}}" if telling and trails else found[0]

        written = "${}{".join(TOKEN.sub(word, part) for part in text.split("${"))
        return _TEXT + written if written.startswith((*_JSON_OPENINGS, _TEXT)) else written


@lru_cache(maxsize=4096)
def quoted(observation: str, action: str, facts: str) -> str:
    """What a world is taught to write. `expanded` gives the observation back exactly."""
    quoter, value = _Quoter(_scope(action, facts)), parsed(observation)
    if isinstance(value, dict | list):
        style = next((name for name, how in _STYLES.items() if json.dumps(value, **how) == observation), None)
        if style is not None and expanded(written := quoter.json(value) + style, action, facts) == observation:
            return written
    written = quoter.text(observation)
    return written if expanded(written, action, facts) == observation else _TEXT + observation.replace("${", "${}{")


def with_quotes(turns: Iterable[Turn], *, facts: bool) -> list[Turn]:
    """A world that is shown no facts can quote only the call."""
    return [replace(t, observation=quoted(t.observation, t.action, t.facts if facts else "")) for t in turns]


def _looked_up(name: str, scope: dict[str, Json]) -> Json:
    trail = tuple(int(index) if index else key for index, key in _STEP.findall(name))
    return part_at(scope, trail) if trail and _name(trail) == name else ABSENT


def expanded(written: str, action: str, facts: str) -> str:
    """A name that leads nowhere leaves a mark, which fails the check of form."""
    scope, room = _scope(action, facts), [_LONGEST]

    def within_room(text: str) -> str:
        room[0] -= len(text)
        return text if room[0] >= 0 else _BROKEN

    def in_text(found: re.Match[str]) -> str:
        value = _looked_up(found[1], scope) if found[1] else "$"
        return _BROKEN if value is ABSENT else within_room(as_text(value))

    def in_json(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        value, spliced = _looked_up(found[1].removesuffix(".*"), scope), found[1].endswith(".*")
        if value is ABSENT or (spliced and not isinstance(value, dict | list)):
            return _BROKEN
        return within_room(_dumped(value)[1:-1] if spliced else _dumped(value))

    if not written.startswith(_JSON_OPENINGS):
        return _QUOTE.sub(in_text, written.removeprefix(_TEXT))
    style = max(filter(written.endswith, _STYLES), key=len)
    text = _STRING_OR_QUOTE.sub(in_json, written.removesuffix(style))
    # A member that is given twice keeps its first place and its last value, which is how a quoted one is changed.
    return text if (value := parsed(text)) is ABSENT else json.dumps(value, **_STYLES[style])


def beginnings(beginning: str) -> tuple[str, ...]:
    """The ways in which an answer that is to expand to that beginning may start."""
    return (beginning, "${") if beginning in ("{", "[") else (beginning,)
