"""Conversion between dataclasses and JSON or TOML values, with errors that say exactly what is wrong."""

import dataclasses
import math
import numbers
import os
import types
import typing
from collections.abc import Callable
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin

from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.types import Json

T = TypeVar("T")
_TYPE_NAMES = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
_Reader = Callable[[Json, str], Any]
_hints: Callable[[Any], dict[str, Any]] = cache(typing.get_type_hints)


@dataclasses.dataclass(frozen=True)
class NoSettings:
    """Settings with no fields, so that any key is an error."""


def from_plain(kind: type[T], value: Json, where: str = "") -> T:
    """Build a `kind` from JSON values, checking keys and types. `where` is the path that errors name."""
    result: T = _reader(kind)(value, where)  # type: ignore[arg-type]
    return result


def to_plain(value: Any, *, defaults: bool = True) -> Json:
    """Convert dataclasses and tuples to dicts and lists.

    Private fields are left out, and without `defaults` so is any field that has its default value. One that has no
    `repr` is always left out at its default: it is newer than the digests by which stored runs resume.
    """
    if dataclasses.is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in dataclasses.fields(value) if field.name[0] != "_")
        return {
            f.name: to_plain(v, defaults=defaults) for f, v in pairs if (defaults and f.repr) or not _is_default(f, v)
        }
    if isinstance(value, dict) and any(isinstance(v, tuple) or dataclasses.is_dataclass(v) for v in value.values()):
        return {key: to_plain(item, defaults=defaults) for key, item in value.items()}
    return [to_plain(item, defaults=defaults) for item in value] if isinstance(value, tuple) else value


def _is_default(field: dataclasses.Field[Any], value: Any) -> bool:
    return bool(value == (field.default if field.default_factory is dataclasses.MISSING else field.default_factory()))


def updated(settings: T, changes: Json, where: str = "") -> T:
    """Return a copy of `settings` with `changes` applied. Nested tables are merged key by key."""
    return from_plain(type(settings), merge(to_plain(settings), changes), where)


def merge(base: Json, changes: Json) -> Json:
    """Return `base` with `changes` applied. Dicts are merged recursively, and any other value is replaced."""
    if isinstance(base, dict) and isinstance(changes, dict):
        return base | {key: merge(base.get(key), value) for key, value in changes.items()}
    return changes


def difference(before: Json, now: Json, where: str = "") -> str:
    """Describe the first key at which two records differ, or return "". A key that only one has is ignored."""
    if isinstance(before, dict) and isinstance(now, dict):
        found = (difference(before[key], now[key], f"{where}.{key}" if where else key) for key in before if key in now)
        return next(filter(None, found), "")
    if where.endswith("digest"):
        return "" if before == now else f"it had other {where.removesuffix('_digest').replace('_', ' ')}"
    return "" if before == now else f"{where} was {before!r:.80} and is now {now!r:.80}"


def check_types(settings: Any) -> None:
    """Check and normalise, in place, settings made in Python, by the same rules as those read from a file."""
    for name, hint in _hints(type(settings)).items():
        value = getattr(settings, name)
        if isinstance(hint, type) and dataclasses.is_dataclass(hint):
            require_kind(name, value, hint)
        else:
            object.__setattr__(settings, name, _reader(hint)(to_builtin(value), name))


def require_kind(name: str, value: object, kind: type) -> None:
    """Raise `SteerworldError` unless the value is an instance of `kind`."""
    if not isinstance(value, kind):
        article = "an" if kind.__name__[0] in "AEIOU" else "a"
        raise SteerworldError(f"{name} must be {article} {kind.__name__}, not {value!r:.60}.")


def require_temperature(value: object) -> None:
    valid = isinstance(value, numbers.Real) and 0 <= float(value) < math.inf
    require(valid, f"temperature is {value!r:.60}; give a value that is at least 0.")


def to_builtin(value: Any) -> Json:
    """Convert NumPy numbers, paths and tuples to the numbers, strings and lists that a JSON file would hold."""
    if isinstance(value, list | tuple):
        return [to_builtin(item) for item in value]
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def require_range(settings: Any, least: float, *names: str, most: float = math.inf, strict: bool = False) -> None:
    """Raise unless each named field is None, or at least `least` (above it, if `strict`) and at most `most`."""
    for name in names:
        value = getattr(settings, name)
        bounds = f"{'above' if strict else 'at least'} {least}" + (f" and at most {most}" if most < math.inf else "")
        fits = value is None or ((value > least if strict else value >= least) and value <= most)
        require(fits, f"{name} is {value}; give a value that is {bounds}.")


def _type_error(where: str, wanted: str, value: Json) -> SteerworldError:
    return SteerworldError(f"{where or 'The record'} must be {wanted}, not {value!r:.60}.")


@cache
def _reader(kind: Any) -> _Reader:
    """Return a function that checks a JSON value and converts it to the type `kind`."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return lambda value, _: value
    if dataclasses.is_dataclass(kind):
        return _dataclass_reader(kind)
    if origin in (types.UnionType, typing.Union):
        [inner] = [_reader(option) for option in arguments if option is not types.NoneType]
        return lambda value, where: None if value is None else inner(value, where)

    def read(value: Json, where: str) -> Any:
        if origin is tuple:
            if not isinstance(value, list):
                raise _type_error(where, "a list", value)
            return tuple(_reader(arguments[0])(item, f"{where}[{index}]") for index, item in enumerate(value))
        if origin is dict:
            if not isinstance(value, dict) or not all(isinstance(key, str) for key in value):
                raise _type_error(where, "names and values", value)
            return {key: _reader(arguments[1])(item, f"{where}.{key}") for key, item in value.items()}
        if origin is Literal:
            if value not in arguments:
                raise unknown(where, "" if value is None else str(value), arguments)
            return value
        if kind is float and type(value) is int and abs(value) < 1e300:
            return float(value)
        if kind is int and type(value) is float and value.is_integer():
            return int(value)
        if type(value) is not kind or (kind is float and not math.isfinite(value)):
            quotable = kind is str and isinstance(value, int | float)
            raise _type_error(where, "text, in quotes" if quotable else _TYPE_NAMES[kind], value)
        return value

    return read


def _dataclass_reader(kind: Any) -> _Reader:
    readers = {name: _reader(hint) for name, hint in typing.get_type_hints(kind).items() if name[0] != "_"}
    fields = dataclasses.fields(kind)
    required = {field.name for field in fields if field.default is field.default_factory is dataclasses.MISSING}

    def read(value: Json, where: str) -> Any:
        if not isinstance(value, dict):
            example = min(required, default=fields[0].name)
            raise _type_error(where, f'keys and values, such as {{"{example}": ...}}', value)
        prefix = where and where + "."
        if unknown_keys := value.keys() - readers.keys():
            raise unknown("key", prefix + min(unknown_keys), (prefix + name for name in readers))
        if missing := required - value.keys():
            raise SteerworldError(f"The key {prefix + min(missing)!r} is missing; add it.")
        return kind(**{name: readers[name](item, prefix + name) for name, item in value.items()})

    return read
