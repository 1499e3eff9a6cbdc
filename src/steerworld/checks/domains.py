"""Finds a task's ledger, and runs the checks over it."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Literal

from steerworld.checks.generic import generic_checks
from steerworld.checks.house_ledger import HouseLedger
from steerworld.checks.house_seen import SeenHouse
from steerworld.checks.ledger import Ledger, Reading
from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.types import Episode, Prediction, Spec, Task, Turn, Verdict, View

Checks = Literal["all", "generic", "none"]
StepKind = Literal["failing", "revealing", "state_changing", "other"]

_LEDGERS = {"house": HouseLedger}
SEEN_LEDGERS = {"house": SeenHouse}


def open_ledger(task: Task) -> Ledger:
    if not task.domain:
        return Ledger()
    if task.domain not in _LEDGERS:
        raise unknown("domain", task.domain, _LEDGERS)
    try:
        return _LEDGERS[task.domain](task)
    except (KeyError, TypeError, AttributeError) as error:
        cause = f"the field {error} is missing" if isinstance(error, KeyError) else "a field has the wrong type"
        cause = "spec.state is missing" if task.spec.state is None else cause
        raise SteerworldError(
            f"Task {task.id!r} has no valid {task.domain} state and goal ({cause}); see docs/formats.md."
        ) from error


def seen_ledger(domain: str, view: View) -> Ledger:
    """A ledger of only what the agent has been shown."""
    ledger = SEEN_LEDGERS[domain](view.spec, view.opening) if domain in SEEN_LEDGERS else Ledger()
    for step in view.steps:
        ledger.record(step.observation)
    return ledger


def with_seen_facts(domain: str, spec: Spec, opening: str, turns: Sequence[Turn], first: int = 0) -> list[Turn]:
    """The turns with facts made from the text before them alone. Those before `first` get none."""
    ledger, shown = seen_ledger(domain, View(spec=spec.for_agent(), opening=opening)), []
    for number, turn in enumerate(turns):
        shown.append(replace(turn, facts=ledger.facts(turn.action) if number >= first else ""))
        ledger.record(turn.observation)
    return shown


def judge(ledger: Ledger, action: str, prediction: Prediction, checks: Checks = "all") -> tuple[Verdict, ...]:
    if checks == "none":
        return ()
    rules = ledger.rule_checks(action, prediction.text) if checks == "all" else []
    return (*generic_checks(ledger, prediction), *rules)


def turns_with_facts(episode: Episode) -> list[Turn]:
    """A logged episode as the simulator would have shown it: each action with the facts as they stood before it."""
    ledger, turns = open_ledger(episode.task), []
    for step in episode.steps:
        if not step.rejected:
            turns.append(
                Turn(action=step.action.text, facts=ledger.facts(step.action.text), observation=step.observation)
            )
            ledger.record(step.observation)
    return turns


def step_kinds(episode: Episode) -> list[StepKind]:
    """For each of `turns_with_facts`, the first kind that fits. To reveal is to name a record not named before."""
    ledger, kinds = open_ledger(episode.task), list[StepKind]()
    unseen = {name for name, _ in ledger.values if not re.search(rf"\b{re.escape(name)}\b", episode.task.opening)}
    for step in episode.steps:
        if not step.rejected:
            reading = ledger.read(step.observation) or Reading()
            revealed = unseen.intersection(name for name, _ in reading.names)
            unseen -= revealed
            changing: StepKind = "state_changing" if reading.changes else "other"
            kinds.append("failing" if reading.refused else "revealing" if revealed else changing)
            ledger.record(step.observation)
    return kinds


def require_goals(tasks: Iterable[Task]) -> None:
    """A simulated task without a goal could only ever score zero."""
    for task in tasks:
        require(
            open_ledger(task).has_goal,
            f"Task {task.id!r} has no goal to reward; give it one in the house domain of docs/formats.md.",
        )
