"""The values that results and tables have shown, and how well each of their fields suits an argument."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache
from typing import NamedTuple

from steerworld.core.types import Json
from steerworld.core.values import is_identifier
from steerworld.toolspec.tables import singular

KEY = "key"
"""The field under which the keys of a table or a map are kept."""
GIVEN = " given"
"""The owner of the values that only calls have had. They may name nothing."""
NAMED, LIKELY = 10.0, 3.0
"""The `suitability` of a field that has the argument's name, and the least of one that is likely meant."""
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W\d_]+")
_IN_PROSE = re.compile(r"""(?:([^\W\d_]+)[:=]? )?(?:['"]([^'"\n]{1,60})['"]|(?<![\w.-])([A-Za-z#_-]*\d[\w-]*))""")
_KEY_WORDS = frozenset({"id", "key", "name", "code", "number", "no", "ref"})
_FILLERS = frozenset({"the", "a", "an", "of", "to", "in", "for", "get", "list", "all", "by", "i", "new", ""})
_SEARCH_WORDS = frozenset({"query", "search", "keyword", "pattern", "term", "q", "filter"})
_DESCRIBED = 9.0
"""The suitability of a key that the argument's description names."""
_MOST_ITEMS, _LONGEST = 200, 200


class Label(NamedTuple):
    """A field, with the name of the list or table whose records have it."""

    owner: str
    field: str


class Slot(NamedTuple):
    """One scalar among a tool's arguments."""

    tool: str
    path: str
    """Such as `items[].id`."""
    name: str
    description: str


Record = dict[Label, list[Json]]


@lru_cache(maxsize=4096)
def nouns(text: str) -> frozenset[str]:
    words = frozenset(singular(word) for word in _WORD.findall(text))
    return words - _FILLERS or words


def is_search(slot: Slot) -> bool:
    """Return whether an argument is a text to search for."""
    return not _SEARCH_WORDS.isdisjoint(nouns(slot.name))


@lru_cache(maxsize=1 << 16)
def suitability(slot: Slot, label: Label) -> float:
    """Return how likely the names make it that an argument takes the values of a field."""
    if label.owner == GIVEN:
        return min(1.0, suitability(slot, label._replace(owner="")))
    wanted, field, owner = nouns(slot.name), nouns(label.field), nouns(label.owner)
    around, is_key = nouns(slot.description) | nouns(slot.tool), bool(field) and field <= _KEY_WORDS
    if wanted and wanted == field:
        return NAMED if not is_key or owner & around else LIKELY
    if is_key and owner & wanted and (wanted - owner <= field or label.field == KEY):
        return NAMED
    told = nouns(slot.description)
    if is_key and owner & told and told & (_KEY_WORDS if KEY in field else field):
        return _DESCRIBED
    if (wanted & field) - _KEY_WORDS:
        return LIKELY
    if label.field == KEY and wanted <= _KEY_WORDS and owner & around:
        return LIKELY
    return 1.0 if field & around or owner & wanted or wanted & field else 0.1


def _is_scalar(value: Json) -> bool:
    return type(value) in (int, float) or (isinstance(value, str) and 0 < len(value) <= _LONGEST)


def _is_keyed(value: dict[str, Json]) -> bool:
    """Return whether the keys of an object are data, as IDs and file names are, and not the names of fields."""
    return any(is_identifier(key) or not key.isidentifier() for key in value)


def _records(value: Json, owner: str) -> Iterator[Record]:
    """Yield the scalars of each object in a value. Those in its lists count as its own."""
    if isinstance(value, dict) and _is_keyed(value):
        for key, part in list(value.items())[:_MOST_ITEMS]:
            first, *rest = _records(part, owner) if isinstance(part, dict) and part else [{}, *_records(part, owner)]
            yield from (first | {Label(owner, KEY): [key]}, *rest)
    elif isinstance(value, dict):
        items = {Label(owner, name): part if isinstance(part, list) else [part] for name, part in value.items()}
        yield {label: some for label, part in items.items() if (some := list(filter(_is_scalar, part[:_MOST_ITEMS])))}
        for name, part in value.items():
            if isinstance(part, dict) or (isinstance(part, list) and not all(map(_is_scalar, part))):
                yield from _records(part, name)
    elif isinstance(value, list):
        for item in value[:_MOST_ITEMS]:
            yield from _records(item, owner)
    elif _is_scalar(value):
        yield {Label(owner, owner): [value]}


class Pool:
    """Values by the field that held them, each with the record that it was in."""

    def __init__(self) -> None:
        self.fields: dict[Label, dict[Json, Record]] = {}

    def _add(self, record: Record) -> None:
        for label, values in record.items():
            known = self.fields.setdefault(label, {})
            for value in values:
                known.pop(value, None)  # The latest stand last.
                known[value] = record

    def add(self, value: Json, owner: str) -> None:
        """Add what a JSON value holds. `owner` names it, as the tool that gave it does."""
        for record in _records(value, owner):
            self._add(record)

    def add_arguments(self, arguments: Json) -> None:
        for record in _records(arguments, ""):
            self._add({Label(GIVEN, label.field): values for label, values in record.items()})

    def add_row(self, table: str, key: str, row: Json) -> None:
        first, *rest = list(_records(row, table)) or [{}]
        is_made_of_fields = key.startswith("#") or ("/" in key and [key] not in first.values())
        for record in (first | ({} if is_made_of_fields else {Label(table, KEY): [key]}), *rest):
            self._add(record)

    def forget(self, table: str) -> None:
        self.fields = {label: values for label, values in self.fields.items() if label.owner != table}

    def add_prose(self, text: str) -> None:
        """Add the quoted texts and the IDs of a result in words, each under the word before it."""
        for word, quoted, code in _IN_PROSE.findall(text[:4000]):
            self._add({Label(word, KEY): [quoted or code]})

    def has_together(self, values: Collection[Json]) -> bool:
        """Return whether one record that was shown has all these values."""
        first = next(iter(values))
        records = (known[first] for label, known in self.fields.items() if label.owner != GIVEN and first in known)
        return any(set(values) <= {one for some in record.values() for one in some} for record in records)

    def is_referred_to(self, value: Json) -> bool:
        """Return whether results have shown a value in fields of different names, as a key that a record refers to."""
        return len({one.field for one, values in self.fields.items() if one.owner != GIVEN and value in values}) > 1

    def containing(self, text: str) -> Label | None:
        """Return a field in which a result has shown a text that has this one in it, in any case."""
        shown = (label for label in self.fields if label.owner != GIVEN)
        return next((one for one in shown if any(text.lower() in str(v).lower() for v in self.fields[one])), None)

    def holding(self, slot: Slot, value: Json) -> Label | None:
        """Return the field that best suits the argument, among those that hold the value."""
        labels = (label for label, values in self.fields.items() if value in values or str(value) in values)
        return max(labels, key=lambda label: suitability(slot, label), default=None)
