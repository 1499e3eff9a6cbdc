"""The ledger: what is known about one episode's world, from its spec and the observations accepted so far."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from steerworld.core.types import Outcome, Span, Verdict

Key = tuple[str, str]
"""A record's name and one of its fields."""


@dataclass(frozen=True, slots=True)
class Claim:
    """Something that an observation states about the world as it already is."""

    key: Key
    value: Hashable
    span: Span | None
    """Where it is said, or None if the observation as a whole says it."""


@dataclass(frozen=True, kw_only=True, slots=True)
class Reading:
    """An observation taken apart: the names that it uses, what it claims, and what it says has changed."""

    names: tuple[tuple[str, Span], ...] = ()
    claims: tuple[Claim, ...] = ()
    changes: Mapping[Key, Hashable] = field(default_factory=dict)
    refused: bool = False


class Ledger:
    """A table of facts. This one knows no domain, so it reads nothing, shows nothing and has no goal."""

    reads = False
    """Whether every real observation can be read, so that one that cannot is an error."""

    has_goal = False

    def __init__(self) -> None:
        self.values: dict[Key, Hashable] = {}
        self.names: set[str] = set()

    def facts(self, action: str) -> str:
        """The records that `action` names, for the world model. They never say whether it will work."""
        return ""

    def read(self, observation: str) -> Reading | None:
        return None

    def rule_checks(self, action: str, observation: str) -> list[Verdict]:
        """The domain's invariants, applied to a step that has not been recorded yet."""
        return []

    def goal_met(self) -> bool:
        return False

    def ending(self) -> Outcome | None:
        return "success" if self.goal_met() else None

    def record(self, observation: str, action: str = "", failed: bool = False) -> None:
        """`failed` is whether the log marks the observation as an error."""
        if reading := self.read(observation):
            self.values.update(reading.changes)
