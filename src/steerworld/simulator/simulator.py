"""The simulator: a world model as an environment, with every step checked and reward taken from the ledger."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import cast

from steerworld.checks.binding import bound
from steerworld.checks.dialects import DialectMonitor
from steerworld.checks.ledgers import is_customer_turn, open_ledger, retrieves
from steerworld.checks.retrieval.ledger import RetrievalLedger
from steerworld.core.directives import START_KINDS
from steerworld.core.domains import overrides, uses_spec
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.inputs import keeps_inputs
from steerworld.core.ledger import Ledger, Objection
from steerworld.core.ledger_guard import LedgerError
from steerworld.core.protocols import (
    Actor,
    Capabilities,
    Environment,
    LoggedSource,
    Truncating,
    World,
    capabilities_of,
    require_role,
    traits_of,
)
from steerworld.core.seeds import derive_seed
from steerworld.core.serialisation import to_plain
from steerworld.core.types import (
    Directive,
    EpisodeKey,
    Feedback,
    Json,
    Query,
    Review,
    Task,
    Turn,
    Verdict,
    errored_feedback,
    plan_of,
    with_task,
)
from steerworld.simulator.customer import ScriptedCustomer, customer_spec
from steerworld.simulator.repair import Attempt, SimulatorSettings, require_suited_world, run_attempts
from steerworld.simulator.replay import SimulatedEpisode, real_endings
from steerworld.steering.conditioning import require_supported, steered, supports_directive
from steerworld.steering.mix import Mix
from steerworld.steering.obedience import has_kind, running_spec, update_ledger
from steerworld.steering.planning import planned, require_fits
from steerworld.steering.schedule import CUSTOMERS_TURN, Plan, Schedule, objection
from steerworld.steering.steerable import Steerable, active_mix
from steerworld.toolspec.functions import FunctionOutage
from steerworld.toolspec.steered import SPEC_KINDS
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.world import RulesFirst

_NOT_FOR_TOOLS = "A goal for tools names real records, which a world cannot make up; leave simulator.hidden_state out."
_STATE_NOT_SHOWN = (
    "This world is not shown the state, so its guesses will be rejected; set simulator.hidden_state=true."
)


@dataclass
class _Session:
    """The state of one simulated episode."""

    task: Task
    seed: int
    ledger: Ledger
    history: tuple[Turn, ...] = ()
    key: EpisodeKey = field(default_factory=EpisodeKey)
    customer_history: tuple[Turn, ...] = ()
    """The customer's history. The customer never sees the tool calls, and the world never sees these turns."""
    customer_key: EpisodeKey = field(default_factory=EpisodeKey)
    schedule: Schedule = field(default_factory=lambda: Schedule(Plan()))
    taken: tuple[Turn | None, ...] = ()
    """Each step, or None where its action would never have reached the real environment."""
    template: tuple[str | None, ...] = ()
    """Text to pin in the next observation."""
    attempt: Attempt | None = None
    """The attempt that produced the last observation."""


@dataclass(frozen=True)
class SimulatorParts:
    """The components of a simulator."""

    source: Environment
    world: World
    customer: World
    toolbox: Toolbox | None
    settings: SimulatorSettings

    @cached_property
    def answering(self) -> World:
        """The world that is asked: the one that was given, behind the spec if that is to write what it is sure of."""
        wanted = traits_of(self.world).is_model if self.settings.rules_first is None else self.settings.rules_first
        if wanted and self.toolbox and self.toolbox.runs and not traits_of(self.world).toolbox:
            return RulesFirst(self.toolbox, self.world)
        return self.world

    def leaves_to_spec(self, directive: Directive) -> bool:
        """Return whether only the spec can obey a directive: it is the world, or its model never learned that kind."""
        untrained = isinstance(self.answering, RulesFirst) and not supports_directive(self.world, directive)
        return directive.kind in SPEC_KINDS and (untrained or bool(traits_of(self.world).toolbox))

    def describe(self) -> Json:
        """Return the parts as a run records them among its inputs."""
        tools = {"spec": self.toolbox.path, "customer": repr(self.customer)} if self.toolbox else {}
        return to_plain(self.settings) | {"world": repr(self.world)} | tools


class Simulator(Steerable, Truncating):
    """An environment in which a world model writes the observations, and each task's ledger checks and rewards them.

    `source` supplies the tasks, and is never reset or stepped unless the reward is `replay`. In a conversation, `world`
    answers the calls, by the `spec` file that is given or that it was trained with. `customer` answers the messages;
    by default, with the replies that were logged for the task.
    """

    simulated = True

    @keeps_inputs
    def __init__(
        self,
        source: Environment,
        world: World,
        settings: SimulatorSettings | None = None,
        *,
        spec: PathLike | None = None,
        customer: World | None = None,
    ) -> None:
        require_role(source, Environment)
        require_role(world, World)
        require(active_mix(source) is None, "A simulator never steps its source; steer the simulator itself.")
        require(
            traits_of(world).role != "customer",
            "This world plays a customer; give it as the customer, beside another world.",
        )
        self.name, toolbox, settings = source.name, Toolbox.of(world, spec), settings or SimulatorSettings()
        source = source.with_spec(toolbox) if toolbox and isinstance(source, LoggedSource) else source
        customer = customer or ScriptedCustomer(by_task=source.replies if isinstance(source, LoggedSource) else None)
        require_role(customer, World)
        require_suited_world(settings, world)
        require(not (settings.hidden_state and toolbox), _NOT_FOR_TOOLS)
        require(
            settings.reward != "replay" or (capabilities_of(source).playable and not source.simulated),
            f"{source.name} cannot be played for real, so it cannot give a reward; give the real environment as ENV.",
        )
        self._parts = SimulatorParts(source, world, customer, toolbox, settings)
        self.capabilities = Capabilities(rewards_by_replay=settings.reward == "replay")
        self._dialect = DialectMonitor("world", traits_of(world).phrases)

    def task_ids(self, split: str) -> Sequence[str]:
        return self._parts.source.task_ids(split)

    def task(self, task_id: str) -> Task:
        return self._bound(self._parts.source.task(task_id))

    def _bound(self, task: Task) -> Task:
        return bound(task, self._parts.toolbox) if self._parts.toolbox else task

    def expert(self) -> Actor:
        return self._parts.source.expert()

    def close(self) -> None:
        self._parts.source.close()

    def with_mix(self, mix: Mix | None) -> "Simulator":
        for directive in mix.directives if mix else ():
            self._require_possible(directive)
        copied = copy.copy(self)
        copied.mix = mix
        return copied

    def _require_possible(self, directive: Directive) -> None:
        """Raise if this simulator cannot apply the directive."""
        if not self._parts.leaves_to_spec(directive):
            require_supported(self._parts.world, directive)
        require(
            not self.capabilities.rewards_by_replay or directive.kind not in START_KINDS,
            f"{directive.kind} changes the start, which a replay cannot; leave it or simulator.reward out.",
        )
        if self._parts.toolbox:
            require_fits(directive, self._parts.toolbox)

    def plan(self, task: Task, seed: int) -> Task:
        return task if plan_of(task) or not self.mix else planned(self._bound(task), self.mix.draw(seed), seed)

    def add_directive(self, session: _Session, directive: Directive) -> None:
        require(
            directive.kind not in START_KINDS, f"{directive.kind} changes the start; give it before the episode begins."
        )
        self._require_possible(directive)
        session.schedule.add(directive)

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[_Session, Feedback]]:
        starts = []
        for given, seed in zip(tasks, seeds, strict=True):
            task = self.plan(self._bound(given), seed)
            self._dialect.add(task)
            plan = plan_of(task) or Plan()
            session = _Session(task, seed, self._ledger(task), schedule=Schedule(plan))
            starts.append((session, Feedback(observation=task.opening, refusals=plan.refusals)))
        return starts

    def _ledger(self, task: Task) -> Ledger:
        hidden = self._parts.settings.hidden_state
        require(not hidden or not uses_spec(task.domain), _NOT_FOR_TOOLS)
        if not hidden and getattr(self._parts.world, "view", "") == "agent" and overrides(task.domain, "from_view"):
            warnings.warn(_STATE_NOT_SHOWN, stacklevel=1)
        ledger, trusted = open_ledger(task, blind=hidden), traits_of(self._parts.world).trusted_checks
        if trusted is not None and retrieves(task.domain):
            cast(RetrievalLedger, ledger).trust(trusted)
        return ledger

    def clone(self, session: _Session) -> _Session:
        ledger, schedule = copy.deepcopy(session.ledger), session.schedule.copy()
        return replace(session, ledger=ledger, schedule=schedule, key=EpisodeKey(), customer_key=EpisodeKey())

    def step(self, sessions: Sequence[_Session], actions: Sequence[str]) -> list[Feedback]:
        attempts = [self._attempt(session, action) for session, action in zip(sessions, actions, strict=True)]
        run_attempts(attempts, self._parts.settings)
        return self._with_real_rewards(sessions, list(map(self._feedback, sessions, attempts)))

    def _feedback(self, session: _Session, attempt: Attempt) -> Feedback:
        try:
            return replace(self._finish_step(session, attempt), **attempt.due._asdict())
        except FunctionOutage as outage:
            return errored_feedback(outage)
        except LedgerError as error:
            if not self.capabilities.isolates_faults:
                raise
            return errored_feedback(error)

    def truncate(self, sessions: Sequence[_Session], last: Sequence[Feedback]) -> list[Feedback]:
        return self._with_real_rewards(sessions, list(last))

    def _with_real_rewards(self, sessions: Sequence[_Session], feedbacks: list[Feedback]) -> list[Feedback]:
        """Under `reward=replay`, give finished episodes their real outcome and reward. Rejected ones already failed."""
        if not self.capabilities.rewards_by_replay:
            return feedbacks
        ended = [n for n, one in enumerate(feedbacks) if one.outcome not in (None, "rejected", "errored")]
        played = [
            SimulatedEpisode(sessions[n].task.id, sessions[n].seed, sessions[n].taken, feedbacks[n]) for n in ended
        ]
        for n, real in zip(ended, real_endings(self._parts.source, played), strict=True):
            feedbacks[n] = real
        return feedbacks

    def _attempt(self, session: _Session, action: str) -> Attempt:
        """Advance the schedule of directives, and return the attempt that will answer the action."""

        def objection_to(directive: Directive) -> Objection | None:
            if is_customer_turn(session.task, action):
                return CUSTOMERS_TURN
            spec = running_spec(session.ledger) if self._parts.leaves_to_spec(directive) else None
            try:
                found = objection(directive, session.ledger, action)
                return found or (spec.spec_objection(directive, action) if spec else None)
            except FunctionOutage:
                return None  # The world meets it again, and reports it.

        due = session.schedule.advance(action, objection_to)
        query = steered(self._query(session, action), self._parts.world, due.directives)
        query = replace(query, template=session.template) if session.template else query
        injects_error = has_kind(due.directives, "error")
        return replace(
            Attempt(session.ledger, query, self._parts.answering) if injects_error else self._route(session, query),
            due=due,
        )

    def _route(self, session: _Session, query: Query) -> Attempt:
        """Return an attempt for whichever answers the action: the ledger, the customer or the world model."""
        task, ledger, action = session.task, session.ledger, query.action
        if (line := ledger.reply(action)) is not None:
            return Attempt(session.ledger, query, None, text=line, status="accepted")
        if is_customer_turn(task, action):
            seed = derive_seed("customer", session.seed, len(session.customer_history))
            customer_query = replace(
                query, spec=customer_spec(task), history=session.customer_history, seed=seed, key=session.customer_key
            )
            return Attempt(session.ledger, with_task(customer_query, None), self._parts.customer)
        if not ledger.supports(action):
            reason = "this tool was never seen to answer, so it is unsupported"
            verdict = Verdict(check="supported", result="fail", reason=reason)
            return Attempt(session.ledger, query, None, first=(verdict,), failures=[verdict])
        if refusal := ledger.refusal(action):
            return Attempt(session.ledger, query, None, text=refusal, status="invalid", author="rule")
        return Attempt(session.ledger, query, self._parts.answering)

    def _query(self, session: _Session, action: str) -> Query:
        query = Query(
            spec=session.task.spec,
            opening=session.task.opening,
            history=session.history,
            action=action,
            facts=session.ledger.facts(action),
            temperature=self._parts.settings.temperature,
            seed=derive_seed("world", session.seed, len(session.history)),
            key=session.key,
        )
        return with_task(query, session.task) if self._parts.toolbox else query

    def _finish_step(self, session: _Session, attempt: Attempt) -> Feedback:
        """Apply a finished attempt to the session, and return the step's feedback."""
        session.template, session.attempt = (), attempt
        if not attempt.due.directives:  # A directive may dictate the wording.
            self._dialect.add(session.task, [attempt.first_text])
        review = Review(status=attempt.status, verdicts=attempt.first or (), author=attempt.author, rule=attempt.rule)
        if attempt.error and attempt.status == "rejected":
            # The answer that was lost might have passed, so this is an outage and not a rejection.
            return errored_feedback(attempt.error)
        if attempt.failures:
            return Feedback(observation="", outcome="rejected", review=review)
        query = attempt.query
        session.taken += (
            None if has_kind(attempt.due.directives, "error") else Turn(action=query.action, observation=attempt.text),
        )
        if attempt.status == "invalid":
            return Feedback(observation=attempt.text, review=review)
        turn = Turn(action=query.action, facts=query.facts, observation=attempt.text, steering=query.steering)
        update_ledger(session.ledger, turn.action, turn.observation, attempt.due.directives)
        if is_customer_turn(session.task, turn.action):
            session.customer_history += (turn,)
        else:
            session.history += (turn,)
        outcome = session.ledger.outcome()
        return Feedback(observation=attempt.text, reward=float(outcome == "success"), outcome=outcome, review=review)


def parts_of(simulator: Simulator) -> SimulatorParts:
    return simulator._parts


def with_world(simulator: Simulator, world: World) -> Simulator:
    """Return a copy of the simulator that asks another world."""
    copied = copy.copy(simulator)
    copied._parts = replace(simulator._parts, world=world)
    return copied


def isolating_faults(simulator: Simulator) -> Simulator:
    """Return a copy for independent clients, in which a ledger that fails to update ends only its own episode."""
    twin = copy.copy(simulator)
    twin.capabilities = replace(simulator.capabilities, isolates_faults=True)
    return twin
