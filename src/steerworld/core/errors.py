"""The errors that steerworld raises on purpose."""

import difflib
from collections.abc import Iterable

# What an engine may raise that is no answer to the agent's call.
MACHINE_FAULTS = (MemoryError, OSError, ImportError)


class SteerworldError(Exception):
    """A mistake that the user can put right. The message names the cause and the remedy."""


class Outage(Exception):
    """An environment, actor or world could not answer.

    The episodes in that call end as `errored`. An outage never becomes an observation or a reward.
    """


def unknown(what: str, name: str, choices: Iterable[str]) -> SteerworldError:
    """The error for a name that is not among `choices`, with the nearest one suggested."""
    known = list(choices)
    name = name[:200]
    if near := difflib.get_close_matches(name, known, n=1):
        return SteerworldError(f"Unknown {what} {name!r}; did you mean {near[0]!r}?")
    if not known:
        return SteerworldError(f"Unknown {what} {name!r}; remove it.")
    listed = ", ".join(known[:20]) + (", ..." if len(known) > 20 else "")
    return SteerworldError(f"Unknown {what} {name!r}; choose from: {listed}.")


def require(condition: bool, message: str) -> None:
    if not condition:
        raise SteerworldError(message)
