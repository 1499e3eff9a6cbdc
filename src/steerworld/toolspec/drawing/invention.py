"""Makes up a value for an argument: from its schema and its name, or after the values that it had in the logs."""

import random
import re
import uuid
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta

from steerworld.core.errors import SteerworldError
from steerworld.core.types import Json
from steerworld.core.values import is_number
from steerworld.toolspec.drawing.pool import Slot, nouns
from steerworld.toolspec.unforeseeable import matching_text

_WORDS = re.findall(
    r"\w+",
    "acorn amber anchor apple april arch autumn badge basket beacon birch blue bridge bright brook cable candle canyon "
    "carbon cedar chalk cherry cliff cloud clover coast copper coral cotton crane delta desert dune eagle early elm "
    "ember fabric falcon fern field flint forest garden glacier granite green harbour hazel heron hill honey island "
    "ivory jade juniper kettle lagoon lantern laurel lemon linen lotus maple marble meadow mint moss north oak ocean "
    "olive orbit otter paper pebble pepper pine plum pond quartz quiet rain raven reed ridge river robin saddle sage "
    "salt sand shore silver slate south spring spruce stone summer thistle tide timber tulip valley velvet violet "
    "walnut wheat willow winter wren",
)
_PROSE = frozenset(
    re.findall(r"\w+", "body content description message text note comment reason summary observation detail fact")
)
_COUNTS = frozenset({"n", "count", "limit", "quantity", "page", "size", "number", "day", "priority", "top", "offset"})
_LAYOUT = re.compile(r"(?:YYYY|DD|MM)[-/.](?:MM|DD)[-/.](?:DD|YYYY)(?:[ T]HH:MM(?::SS)?Z?)?|HH:MM(?::SS)?", re.I)
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_FIRST_DAY = date(2024, 1, 1)


def _phrase(rng: random.Random, least: int, most: int) -> str:
    return " ".join(rng.sample(_WORDS, rng.randint(least, most)))


def _moment(layout: str, rng: random.Random) -> str:
    day, clock = _FIRST_DAY + timedelta(rng.randrange(730)), f"{rng.randint(8, 19):02}:{rng.choice((0, 15, 30, 45)):02}"
    text = layout.upper().replace("HH:MM", clock).replace("SS", "00")
    return text.replace("YYYY", str(day.year)).replace("MM", f"{day.month:02}").replace("DD", f"{day.day:02}")


def _formatted(slot: Slot, schema: Json, rng: random.Random) -> str:
    """Return a text of the form that the schema or the name asks for, or "" if they ask for none."""
    if pattern := schema.get("pattern"):
        with suppress(SteerworldError):  # Only patterns of literals and classes with counts can be drawn from.
            return matching_text(pattern.removeprefix("^").removesuffix("$").replace(r"\d", "[0-9]"), rng)
    names = nouns(slot.name) | {schema.get("format")}
    if layout := _LAYOUT.search(slot.description):
        return _moment(layout[0], rng)
    if names & {"date-time", "time", "timestamp", "datetime"}:
        return _moment("YYYY-MM-DDTHH:MM:SS" + "Z" * ("date-time" in names), rng)
    if names & {"date", "day"}:
        return _moment("YYYY-MM-DD", rng)
    if "uuid" in names:
        return str(uuid.UUID(int=rng.getrandbits(128), version=4))
    if names & {"id", "code", "number", "pin", "phone", "zip", "iban"}:
        return str(rng.randint(1000, 99999))
    # These hosts are reserved for examples, so that no real person or site is reached.
    if "email" in names:
        return f"{rng.choice(_WORDS)}.{rng.choice(_WORDS)}@example.invalid"
    return f"https://example.invalid/{rng.choice(_WORDS)}" if names & {"uri", "url", "link"} else ""


def _text(slot: Slot, schema: Json, rng: random.Random) -> str:
    least, most = min(int(schema.get("minLength", 0)), 1000), int(schema.get("maxLength", 1000))
    if text := _formatted(slot, schema, rng):
        return text.ljust(least, "0")[:most]
    is_prose = not _PROSE.isdisjoint(nouns(slot.name))
    text = _phrase(rng, 2, 4) if is_prose else _phrase(rng, 1, 2)
    text = text.capitalize() if rng.random() < 0.6 else text
    return text.ljust(least, "s")[:most]


def _number(slot: Slot, schema: Json, rng: random.Random) -> Json:
    is_small = not _COUNTS.isdisjoint(nouns(slot.name))
    value = rng.randint(1, rng.choice((3, 6, 12))) if is_small else 10 ** rng.uniform(0.3, 3.7)
    gap = 1 if schema.get("type") == "integer" else 0.01
    low, high = (
        next((schema[key] + step for key, step in keys if is_number(schema.get(key))), default)
        for keys, default in (
            ((("minimum", 0), ("exclusiveMinimum", gap)), -1e18),
            ((("maximum", 0), ("exclusiveMaximum", -gap)), 1e18),
        )
    )
    if not low <= value <= high:
        value = rng.uniform(low if low > -1e18 else high - 100, high if high < 1e18 else low + 100)
    is_whole = schema.get("type") == "integer" or (low <= round(value) <= high and rng.random() < 0.4)
    return round(value) if is_whole else round(value, 2)


def invented(slot: Slot, schema: Json, rng: random.Random) -> Json:
    """Return a plausible scalar for an argument of which only the schema and the name are known."""
    if schema.get("type") == "boolean":
        return rng.random() < 0.5
    return (_number if schema.get("type") in ("integer", "number") else _text)(slot, schema, rng)


def _later(day: re.Match[str], days: int) -> str:
    with suppress(ValueError, OverflowError):
        return str(date.fromisoformat(day[0]) + timedelta(days))
    return day[0]


def varied(samples: Sequence[Json], rng: random.Random) -> Json:
    """Return a new value like the samples: a number in their range, or a text of their form."""
    sample, numbers = rng.choice(samples), list(filter(is_number, samples))
    if is_number(sample):
        value = rng.uniform(min(numbers), max(numbers))
        return round(value) if type(sample) is int else round(value, 2)
    if not isinstance(sample, str):
        return sample
    if _ISO_DAY.search(sample):
        days = rng.randint(0, 20)
        return _ISO_DAY.sub(lambda day: _later(day, days), sample)
    if re.fullmatch(r"[\d:]+(?: ?[AaPp][Mm])?", sample) and ":" in sample:
        return sample
    if re.search(r"\d", sample):
        return re.sub(r"(?<=\d)\d", lambda _: str(rng.randrange(10)), sample)
    if "://" in sample:
        return sample
    head, mark, tail = re.split(r"(@|\.\w+$|$)", sample, maxsplit=1)  # A host and a file's extension stay.

    def swapped(word: re.Match[str]) -> str:
        return str(rng.choice(_WORDS).capitalize() if word[0][0].isupper() else rng.choice(_WORDS))

    return str(re.sub(r"[A-Z]?[a-z]{3,}", swapped, head) + mark + tail)
