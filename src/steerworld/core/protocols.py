"""The three protocols: an environment answers, an actor acts, and a world predicts. All work on batches of text."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from steerworld.core.errors import SteerworldError, require
from steerworld.core.serialisation import require_kind, require_temperature
from steerworld.core.types import Action, Feedback, Prediction, Query, Spec, Task, View

Session = Any
"""An environment's own handle on one running episode."""


class Actor(ABC):
    """A policy that chooses actions: an expert, a trained model or a remote endpoint. A subclass writes `act`."""

    name: str = "actor"

    @abstractmethod
    def act(self, views: Sequence[View]) -> list[Action]:
        """Return one action for each view."""


@dataclass(frozen=True, kw_only=True)
class WorldTraits:
    """What the simulator needs to know of how a world was trained."""

    takes_prefix: bool = False
    """Whether it begins its answer with the query's prefix."""
    template_room: int = 0
    """The bytes of pinned text that it is sure to take, or 0 if it was not trained to read templates."""
    tool_spec: str = ""
    """The path of the spec file that it was trained with."""
    toolbox: Any = None
    """The spec that it runs, if the world is one."""
    is_model: bool = False
    """Whether it is a trained or prompted model, for which a spec answers whatever it is sure of."""
    role: str = ""
    """`environment` or `customer`. It is empty for a world that was not trained for either."""
    directives: tuple[str, ...] | None = None
    """The kinds of directive that it was trained on, or None if it can read them all."""
    trusted_checks: tuple[str, ...] | None = None
    """The retrieval ledger's checks that its real episodes all passed, or None if it was not trained on any."""
    phrases: Sequence[str] = field(default=(), repr=False)
    """Pieces of the text that it learned from, by which its dialect is told. They are empty if none is known."""


class World(ABC):
    """A world model, which predicts the observation that follows an action. A subclass writes `predict`."""

    infills: bool = False
    """Whether it honours `Query.draft`. The simulator asks for repairs only if so."""
    _traits = WorldTraits()

    @abstractmethod
    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """Return one observation for each query."""

    def __repr__(self) -> str:
        return type(self).__qualname__  # A run records it, so it must be the same in every process.


def traits_of(world: World) -> WorldTraits:
    return world._traits


@dataclass(frozen=True, kw_only=True)
class Capabilities:
    """What an environment can do. A wrapper copies the whole value from the environment that it wraps."""

    playable: bool = True
    """Whether it can answer actions. A file of logged tasks cannot."""
    capacity: int | None = None
    """The most episodes that it should be asked to hold at once."""
    isolates_faults: bool = False
    """Whether the other episodes of a batch still get their answers when one meets a fault."""
    rewards_by_replay: bool = False
    """Whether it is a simulator that has each finished episode judged in the real environment."""
    hides_goals: bool = False
    """Whether it gives rewards by goals that its tasks do not show."""


class Environment(ABC):
    """A source of tasks that answers actions, for real or by simulation, in batches of episodes.

    A subclass writes `task_ids`, `task`, `reset` and `step`, and the other methods are optional.
    """

    name: str = "environment"
    simulated: bool = False

    @abstractmethod
    def task_ids(self, split: str) -> Sequence[str]:
        """Return the IDs of a split's tasks, always in the same order."""

    @abstractmethod
    def task(self, task_id: str) -> Task:
        """Return a task with its spec. This takes no step."""

    @abstractmethod
    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[Session, Feedback]]:
        """Start one episode for each task, and return its session and its initial observation."""

    @abstractmethod
    def step(self, sessions: Sequence[Session], actions: Sequence[str]) -> list[Feedback]:
        """Take one action in each session."""

    def release(self, sessions: Sequence[Session]) -> None:  # noqa: B027 - most environments hold nothing
        """Free what these sessions hold. They are not stepped again."""

    def clone(self, session: Session) -> Session:
        """Return an independent copy of a running episode."""
        raise SteerworldError(f"{self.name} cannot clone an episode; replay its actions from a reset.")

    def close(self) -> None:  # noqa: B027 - most environments hold nothing
        """End the environment's processes and connections, and with them its running episodes."""

    def expert(self) -> Actor:
        """Return an actor that solves the tasks, to collect demonstrations with."""
        raise SteerworldError(f"{self.name} has no expert; use a trained agent as the actor, with --agent MODEL.")


# An environment adopts one of the protocols below by subclassing it. They are not members of `Environment`, because a
# user's subclass may already have a `truncate`, a `solution` or a `capabilities` that means something else.


def capabilities_of(env: Environment) -> Capabilities:
    """Return the environment's `capabilities`, or the defaults if it declares none."""
    declared = getattr(env, "capabilities", None)
    return declared if isinstance(declared, Capabilities) else _DEFAULT_CAPABILITIES


class Truncating(Environment):
    """An environment that decides for itself how an episode ends at the step limit."""

    @abstractmethod
    def truncate(self, sessions: Sequence[Session], last: Sequence[Feedback]) -> list[Feedback]:
        """Return the final feedback of each episode, given that of its `last` step, already marked as truncated."""


def truncate(env: Environment, sessions: Sequence[Session], last: Sequence[Feedback]) -> list[Feedback]:
    """End episodes whose `last` steps have reached the step limit, and return their final feedback."""
    truncated = [replace(feedback, outcome="truncated") for feedback in last]
    return env.truncate(sessions, truncated) if isinstance(env, Truncating) else truncated


class LoggedSource(Environment):
    """A source of tasks that come from logs."""

    replies: Mapping[tuple[str, str], Sequence[str]]
    """The customers' logged replies, by their instruction and first message."""

    @abstractmethod
    def with_spec(self, toolbox: Any) -> "LoggedSource":
        """Return a copy whose tasks have the state and goals that the spec recovers from the logs."""


class ToolBackend(Environment):
    """A real back end of JSON tools that has a spec file, and whose pages can be resized."""

    @abstractmethod
    def resize_page(self, session: Session, action: str, size: int) -> bool:
        """Give the next action a page of that size, and return whether it is an action that has pages."""

    @abstractmethod
    def write_spec(self, file: Path, overwrite: bool, *, runs: bool = False) -> None:
        """Write the spec of the tools, with their tables beside it: one that `runs`, or one that only judges."""


class SolutionSource(Environment):
    """An environment that has an official solution for each task."""

    @abstractmethod
    def solution(self, task_id: str) -> Sequence[str]:
        """Return the actions that solve the task."""


_DEFAULT_CAPABILITIES = Capabilities()
_FACTORIES: dict[type, str] = {Actor: "load_agent(path)", World: "load_world(path)", Environment: "make_env(name)"}


def require_role(value: object, role: type) -> None:
    require(isinstance(value, role), f"{value!r:.60} is no {role.__name__}; make one with {_FACTORIES[role]}.")


def require_queries(queries: Sequence[Query]) -> None:
    require(not isinstance(queries, Query | str), "predict takes a list of queries; put this one in a list.")
    for query in queries:
        require_kind("Each query", query, Query)
        require_kind("spec", query.spec, Spec)
        for name in ("action", "opening", "facts", "steering", "draft"):
            require_kind(name, getattr(query, name), str)
        require_temperature(query.temperature)


def require_answers(answers: Sequence[object], kind: type, asked: int, who: object) -> None:
    """For what a subclass of the user's returns."""
    fits = len(answers) == asked and all(isinstance(answer, kind) for answer in answers)
    require(fits, f"{type(who).__name__} must return one {kind.__name__} for each item that it is given; correct it.")
