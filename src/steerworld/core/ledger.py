"""The ledger, which is all that shared code knows of a domain."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from steerworld.core.comparison import Comparison, Comparisons, StepKind
from steerworld.core.errors import SteerworldError
from steerworld.core.protocols import Actor
from steerworld.core.types import Directive, Episode, Json, Outcome, Prediction, Task, Verdict, View
from steerworld.core.values import JsonPath
from steerworld.core.verdicts import form_check


@dataclass(frozen=True)
class Objection:
    """The reason that a directive cannot hold, as `Ledger.objection` and `Ledger.steer_start` give it."""

    reason: str
    contradicts: bool = True
    """Whether the directive contradicts the ledger. If it does not, it merely has no bearing on the step."""


class Ledger:
    """One simulated episode's state, which gives the world model its facts, checks its answers and decides the reward.

    A domain is a subclass, named with `register_domain`. It writes `__init__` and up to four methods: `facts`, `check`,
    `update` and `outcome`. Everything after those is optional. A ledger learns what happened only from the observations
    that it is given, and must survive `copy.deepcopy`.
    """

    has_goal: bool = False
    """Whether `outcome` can give a success. By default, whether the subclass overrides `outcome`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        declared = any("has_goal" in vars(base) for base in cls.__mro__ if base is not Ledger)
        if not declared and cls.outcome is not Ledger.outcome:
            cls.has_goal = True

    def __init__(self, task: Task) -> None:
        """Start from the task's initial state, `task.spec.state`, and its goal, `task.goal`, which are copies."""

    def facts(self, action: str) -> str:
        """Return the records that the action touches, for the world model to read. Never return the answer."""
        return ""

    def check(self, action: str, observation: str, *, rules: bool) -> list[Verdict]:
        """Judge an observation that has not been taken in yet. Without `rules`, leave the domain's invariants out."""
        return []

    def update(self, action: str, observation: str, *, failed: bool = False) -> None:
        """Take in an accepted observation. `failed` is whether a log marks it as an error."""

    def outcome(self) -> Outcome | None:
        """Return `success` or `failure` once the episode is over, and None while it goes on. A success earns 1."""
        return None

    # Goals

    no_goal_reason = "its ledger has no `outcome` method, or sets has_goal to false"
    """Why a task may have no goal, for the error that says so."""
    no_goal_remedy = "set simulator.reward=replay to have each episode judged in the real environment"
    """What that error tells the user to do."""

    def goal_met(self) -> bool:
        """Return whether the state meets the goal. Override it if that can be so before the episode is over."""
        return self.outcome() == "success"

    def goal_differences(self) -> list[dict[str, Json]]:
        """Return how the state differs from the goal, to explain a loss. By default the ledger does not say.

        Each has a `reason`, and may have a `record` and a `field` with the value `found` there and the one `wanted`.
        """
        return []

    # The simulator

    @classmethod
    def is_customer_turn(cls, task: Task, action: str) -> bool:
        """Return whether the action is a message for the customer (the simulated user), and not for the world."""
        return False

    def reply(self, action: str) -> str | None:
        """Return the customer's next line if the task scripts it, so that no model is asked. Otherwise return None."""
        return None

    def refusal(self, action: str) -> str:
        """Return the error that answers a malformed action, so that no model is asked. It is empty for a valid one."""
        return ""

    def supports(self, action: str) -> bool:
        """Return whether the action can be simulated at all. If it cannot, the episode is rejected."""
        return True

    def check_form(self, action: str, prediction: Prediction) -> Verdict:
        """Judge an observation's form. By default it fails if it is cut off, holds chat markup or repeats itself."""
        return form_check(prediction)

    def check_step(
        self, action: str, prediction: Prediction, *, rules: bool, failed: bool, directives: Sequence[Directive]
    ) -> list[Verdict]:
        """Return the verdicts of `check_form` and `check`. Override it if they depend on `failed` or `directives`."""
        return [self.check_form(action, prediction), *self.check(action, prediction.text, rules=rules)]

    def repair_prefix(self, action: str) -> str | None:
        """Return how a right observation must begin, for a repair, or None. It must never be the whole answer."""
        return None

    # Steering

    def objection(self, directive: Directive, action: str) -> Objection | None:
        """Return why a directive cannot hold for this action, or None if it can."""
        return None

    @classmethod
    def steer_start(cls, task: Task, directive: Directive, rng: random.Random) -> Task | Objection:
        """Return the task with its initial state and goal changed as the directive says, or why that cannot be done."""
        raise SteerworldError(f"{directive.kind} changes the records of JSON tools; give a world with a spec of them.")

    def has_next_page(self, action: str, observation: str) -> bool:
        """Return whether the observation is one page of a list, and says that another follows."""
        return False

    def free_values(self, action: str, observation: str) -> list[tuple[JsonPath, Json]]:
        """Return the paths and values in a JSON observation that the state leaves open, and so are worth pinning."""
        return []

    def after_cut(self, directives: Sequence[Directive]) -> None:
        """Take note that the last observation's list was shortened by these directives, and so may be incomplete."""

    # Tools

    tool_calls = False
    """Whether actions are JSON tool calls. A world's limits then grow to fit their long results."""

    @classmethod
    def bind(cls, spec: Any, *, states: bool) -> Any:
        """Return an object that completes logged tasks. A domain that overrides this is one that takes `--spec`.

        The object's `add(episode)` is given each logged episode, and then its `fill(task, environment)` returns each
        task with the goal that the logs imply, and with the state too if `states` is set. `spec.path` is the file.
        """
        raise NotImplementedError

    # Worlds that are not shown the hidden state

    @classmethod
    def from_view(cls, view: View) -> "Ledger":
        """Return a ledger that starts from what the agent is first shown. Overriding this allows `seen_facts`."""
        raise NotImplementedError

    @classmethod
    def without_state(cls, task: Task) -> "Ledger":
        """Return a ledger that has the task's goal and not its state. Overriding this allows `hidden_state`."""
        raise NotImplementedError

    # Dialects, for a domain whose actions and observations come in more than one wording

    @classmethod
    def dialect_of(cls, task: Task) -> str:
        """Return the name of the task's dialect, as a warning should give it. It is empty if there is only one."""
        return ""

    @classmethod
    def dialects_in(cls, texts: Sequence[str], *, whole: bool) -> set[str]:
        """Return the dialects that the texts show. They are `whole` actions or observations, or else any pieces."""
        return set()

    # Metrics

    check_names: tuple[str, ...] = ()
    """The checks that an audit lists even if no step tests them."""

    def step_kind(self, action: str, observation: str, *, failed: bool = False) -> StepKind:
        """Classify a real step before it is taken in, as `failing`, `revealing`, `state_changing` or `other`."""
        return "other"

    def state_entries(self, other: Self) -> Mapping[tuple[str, str], object]:
        """Return the state by record and field, for the play page to compare with that of `other`, a copy of it.

        What neither of the two has changed may be left out.
        """
        return {}

    def rules_tried(self) -> list[tuple[str, bool]]:
        """Return the rules that `update` has tried, each with whether it had a value. An audit warns if none did."""
        return []

    @classmethod
    def scores(
        cls, episodes: Sequence[Episode], comparisons: Comparisons, prompt_of: Callable[[Comparison], str]
    ) -> dict[str, Json]:
        """Return more figures for `world eval`. It is given all the episodes that are scored, of whichever domain."""
        return {}

    @classmethod
    def variations(cls, agent: Actor, tasks: Sequence[Task], seed: int) -> dict[str, Actor]:
        """Return, by name, wrappers that show the agent the same tasks in another way, for `agent eval` to play."""
        return {}
