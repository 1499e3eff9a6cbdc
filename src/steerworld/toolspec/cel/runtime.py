"""What a running expression needs: its frame, its budget of steps, and the conversion of its result to JSON."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from steerworld.core.errors import SteerworldError
from steerworld.core.types import Json
from steerworld.toolspec.unknown import Unknown

Scope = Mapping[str, Json]
Frame = list[Any]
"""The state of one evaluation: the steps that are left, and then the variable of each enclosing macro."""
Code = Callable[[Scope, Frame], Json]
"""A compiled part of an expression. It raises one of `NO_VALUE` if it has no value."""

NO_VALUE = (ArithmeticError, LookupError, RecursionError, TypeError, ValueError)
DECIMALS = 9
"""The decimal places that format 1 rounds to, since 20.1 - 10 is not 10.1 in floating point."""
MAX_STEPS = 5_000_000
"""The budget of one evaluation. A step is one operator in a macro, or one item that is built or examined."""
CHARACTERS_PER_STEP = 8
_DEADLINE = ContextVar[float | None]("deadline", default=None)


class TooSlow(SteerworldError):
    """An expression used up its budget of steps."""


class OutOfSteps(Exception):
    """The budget is spent. The caller that knows the expression's text turns this into `TooSlow`."""


@dataclass(frozen=True)
class TypeName:
    """The value of `type(x)`, and of a name such as `int`."""

    name: str

    def __str__(self) -> str:
        return self.name


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Make every evaluation in the block raise `TooSlow` once the block has had that much processor time.

    Each expression has a budget of its own, but a tree can run one for every item of a long list.
    """
    token = _DEADLINE.set(time.thread_time() + seconds)
    try:
        yield
    finally:
        _DEADLINE.reset(token)


def require_time_left() -> None:
    if (deadline := _DEADLINE.get()) is not None and time.thread_time() > deadline:
        raise TooSlow("Its replay takes too long; simplify it.")


def spend(frame: Frame, steps: int) -> None:
    frame[0] -= steps
    if frame[0] < 0:
        raise OutOfSteps


def examine(frame: Frame, value: Json) -> bool:
    """Spend steps on every part of a value, and return whether any of them is unknown."""
    if isinstance(value, str | bytes):
        spend(frame, len(value) // CHARACTERS_PER_STEP)
        return False
    if not isinstance(value, dict | list):
        return isinstance(value, Unknown)
    spend(frame, 2 * len(value))
    found = False
    for item in value.values() if isinstance(value, dict) else value:
        kind = type(item)
        if not (kind is int or kind is float or (kind is str and len(item) < 64)) and examine(frame, item):
            found = True
    return found


def finished(frame: Frame, value: Json) -> Json:
    """Return a computed value as JSON, with times, types and bytes as text. Floats are as Python computes them."""
    if value is None or isinstance(value, (int, float, str, Unknown)):
        return value
    if isinstance(value, list):
        spend(frame, 2 * len(value))
        return [finished(frame, item) for item in value]
    if isinstance(value, dict):
        spend(frame, 2 * len(value))
        return {key: finished(frame, item) for key, item in value.items()}
    return str(value)


def typed(value: Json, *kinds: type) -> Any:
    """Return the value if it is of one of these types, where a boolean is not an integer."""
    if type(value) in kinds or (type(value) is not bool and isinstance(value, kinds)):
        return value
    raise TypeError
