"""The simulator: a world model as an environment, with every step checked and reward taken from the ledger."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from steerworld.checks.domains import Checks, judge, open_ledger
from steerworld.checks.ledger import Ledger
from steerworld.core.protocols import Actor, Environment, World, require_answers, require_role
from steerworld.core.records import check_types, require_range, to_plain
from steerworld.core.seeds import derive_seed
from steerworld.core.types import EpisodeKey, Feedback, Json, Prediction, Query, Review, Status, Task, Turn, Verdict


@dataclass(frozen=True, kw_only=True)
class SimulatorSettings:
    checks: Checks = "all"
    temperature: float = 0.0
    """For the first try at each observation."""
    repairs: int = 1
    resamples: int = 4
    resample_temperature: float = 1.5

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "temperature", "repairs", "resamples", "resample_temperature")


@dataclass
class _Session:
    task: Task
    seed: int
    ledger: Ledger
    history: tuple[Turn, ...] = ()
    key: EpisodeKey = field(default_factory=EpisodeKey)


@dataclass
class _Attempt:
    """One step on its way through the checks."""

    session: _Session
    query: Query
    text: str = ""
    status: Status = "rejected"
    first: tuple[Verdict, ...] | None = None
    failures: list[Verdict] = field(default_factory=list)
    error: str = ""


class Simulator(Environment):
    """`source` supplies the tasks and is never reset or stepped. `world` writes every observation."""

    simulated = True

    def __init__(self, source: Environment, world: World, settings: SimulatorSettings | None = None) -> None:
        require_role(source, Environment)
        require_role(world, World)
        self.name = source.name
        self._source, self._world, self._settings = source, world, settings or SimulatorSettings()

    def _describe(self) -> Json:
        """For a run's record of its inputs."""
        return to_plain(self._settings) | {"world": repr(self._world)}

    def task_ids(self, split: str) -> Sequence[str]:
        return self._source.task_ids(split)

    def task(self, task_id: str) -> Task:
        return self._source.task(task_id)

    def expert(self) -> Actor:
        return self._source.expert()

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[_Session, Feedback]]:
        pairs = zip(tasks, seeds, strict=True)
        return [(_Session(task, seed, open_ledger(task)), Feedback(observation=task.opening)) for task, seed in pairs]

    def clone(self, session: _Session) -> _Session:
        return replace(session, ledger=copy.deepcopy(session.ledger), key=EpisodeKey())

    def step(self, sessions: Sequence[_Session], actions: Sequence[str]) -> list[Feedback]:
        settings = self._settings
        attempts = [
            _Attempt(session, self._query(session, action)) for session, action in zip(sessions, actions, strict=True)
        ]
        self._try([(attempt, attempt.query) for attempt in attempts], "accepted")
        for _ in range(settings.repairs if self._world.infills else 0):
            blamed = ((attempt, next((v.span for v in attempt.failures if v.span), None)) for attempt in attempts)
            self._try([(a, replace(a.query, draft=a.text, hole=span)) for a, span in blamed if span], "repaired")
        again = [
            (a, replace(a.query, temperature=settings.resample_temperature, seed=derive_seed(a.query.seed, number)))
            for a in attempts
            if a.failures
            for number in range(settings.resamples)
        ]
        self._try(again, "resampled")
        return [self._conclude(attempt) for attempt in attempts]

    def _query(self, session: _Session, action: str) -> Query:
        return Query(
            spec=session.task.spec,
            opening=session.task.opening,
            history=session.history,
            action=action,
            facts=session.ledger.facts(action),
            temperature=self._settings.temperature,
            seed=derive_seed("world", session.seed, len(session.history)),
            key=session.key,
        )

    def _try(self, requests: list[tuple[_Attempt, Query]], status: Status) -> None:
        """Asks the world once for all the requests. An attempt keeps the first answer that passes."""
        predictions: list[Prediction] = self._world.predict([query for _, query in requests]) if requests else []
        require_answers(predictions, Prediction, len(requests), self._world)
        for (attempt, query), prediction in zip(requests, predictions, strict=True):
            if attempt.status != "rejected":
                continue
            if prediction.error:
                attempt.error = prediction.error
                continue
            verdicts = judge(attempt.session.ledger, query.action, prediction, self._settings.checks)
            attempt.text, attempt.failures = prediction.text, [v for v in verdicts if v.result == "fail"]
            attempt.first = verdicts if attempt.first is None else attempt.first
            if not attempt.failures:
                attempt.status = status

    def _conclude(self, attempt: _Attempt) -> Feedback:
        session, review = attempt.session, Review(status=attempt.status, verdicts=attempt.first or ())
        if attempt.error and attempt.status == "rejected":
            # The answer that was lost might have passed, so this is no rejection.
            return Feedback(observation="", outcome="errored", error=attempt.error)
        if attempt.failures:
            return Feedback(observation="", outcome="rejected", review=review)
        session.ledger.record(attempt.text)
        session.history += (Turn(action=attempt.query.action, facts=attempt.query.facts, observation=attempt.text),)
        won = session.ledger.goal_met()
        return Feedback(observation=attempt.text, reward=float(won), outcome="success" if won else None, review=review)
