"""Ends an episode when its client asks, and explains its score. All of this runs on the environment's thread."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from steerworld.agent.rollout import advance
from steerworld.checks.binding import bound
from steerworld.checks.ledgers import is_customer_turn, open_ledger, retrieves
from steerworld.core.answers import says
from steerworld.core.calls import call_text, is_call, read_call
from steerworld.core.directives import CUT_KINDS
from steerworld.core.error_text import looks_like_error
from steerworld.core.errors import describe_exception
from steerworld.core.ledger import Ledger
from steerworld.core.types import Action, Feedback, Json, Outcome, Task, Turn, toolbox_of
from steerworld.core.values import contains
from steerworld.interop.runner import EpisodeRunner, LiveEpisode
from steerworld.simulator.replay import SimulatedEpisode, real_endings
from steerworld.simulator.simulator import Simulator, parts_of
from steerworld.steering.obedience import has_kind, update_ledger
from steerworld.toolspec.toolbox import Toolbox

T = TypeVar("T")
_GOODBYE, _MOST_GOODBYES, _MOST_REASONS = "Goodbye.", 20, 5
_ENDINGS = {
    "success": "The goal was met",
    "failure": "The goal was not met",
    "truncated": "The episode reached its limit of steps",
    "rejected": "The world found no answer that passes its checks, so the episode counts as lost",
    "unscored": "The task has no goal that can be judged here",
}


def has_json_tools(task: Task) -> bool:
    return any(tool.parameters is not None for tool in task.spec.tools)


def takes_messages(task: Task) -> bool:
    """Return whether an action that is plain text is a message for the customer."""
    return has_json_tools(task) or is_customer_turn(task, _GOODBYE)


class Observer:
    """A ledger that follows an episode beside its environment, to tell refusals from results and explain a loss.

    It never changes the episode. If it fails, it is dropped, and errors are then told by their look.
    """

    def __init__(self, task: Task, toolbox: Toolbox | None) -> None:
        """`toolbox` is the spec of the tools, for a task that does not bring its own."""
        self._task, self._toolbox = task, toolbox_of(task) or toolbox
        self._ledger: Ledger | None = None
        self._opened = retrieves(task.domain)
        self.refused = False
        """Whether the last observation was an error."""
        self.succeeded = list[str]()
        """The actions that got no error."""

    def ask(self, question: Callable[[Ledger], T]) -> T | None:
        """Return what the ledger says, or None if there is no ledger."""
        try:
            if not self._opened:
                self._opened = True
                self._ledger = open_ledger(bound(self._task, self._toolbox) if self._toolbox else self._task)
            return None if self._ledger is None else question(self._ledger)
        except Exception as error:  # noqa: BLE001 - the environment's own answer stands without it
            logging.getLogger("steerworld.serve").warning("The ledger failed: %.2000a", describe_exception(error))
            self._ledger = None
            return None

    def take(self, action: str, feedback: Feedback) -> None:
        text, directives = feedback.observation, feedback.directives
        if feedback.outcome in ("errored", "rejected"):
            return
        self.refused = has_json_tools(self._task) and self._is_error(action, feedback)
        self.succeeded += [] if self.refused else [action]
        self.ask(lambda ledger: update_ledger(ledger, action, text, directives, feedback.failed))

    def _is_error(self, action: str, feedback: Feedback) -> bool:
        text, invalid = feedback.observation, feedback.review and feedback.review.status == "invalid"
        if feedback.failed or invalid or has_kind(feedback.directives, "error"):
            return True
        if is_customer_turn(self._task, action):
            return False
        if has_kind(feedback.directives, *CUT_KINDS, "page_size"):  # A list that was cut is not as the spec expects.
            return looks_like_error(text)
        kind = self.ask(lambda ledger: ledger.step_kind(action, text))
        return kind == "failing" or (not (kind and self._toolbox) and looks_like_error(text))


def _verdict(ledger: Ledger) -> Outcome:
    return "unscored" if not ledger.has_goal else "success" if ledger.goal_met() else "failure"


def finish(runner: EpisodeRunner, live: LiveEpisode, observer: Observer) -> None:
    """End a running episode as it stands, whether or not its customer would leave.

    A simulator's ledger judges it at once. A real environment scores only an episode that it has ended itself, so its
    customer is told goodbye until it does.
    """
    env, goodbyes = runner.env, _MOST_GOODBYES * takes_messages(live.task)
    if isinstance(env, Simulator) and env.capabilities.rewards_by_replay:
        turns = (*live.session.taken, *[Turn(action=_GOODBYE)] * goodbyes)
        played = SimulatedEpisode(live.task.id, live.seed, turns, replace(live.last, outcome="failure"))
        [live.last] = real_endings(parts_of(env).source, [played])
        live.outcome, live.error, live.last_reward = live.last.outcome, live.last.error, live.last.reward
    elif isinstance(env, Simulator):
        live.outcome = _verdict(live.session.ledger)
        live.last_reward = float(live.outcome == "success")
    else:
        for _ in range(goodbyes):  # They do not count towards the limit of steps.
            advance(env, lambda _: [Action(text=_GOODBYE)], [live], len(live.steps) + 2)
        if not live.outcome:
            live.outcome = (observer.ask(_verdict) or "unscored") if goodbyes else "failure"
            live.last_reward = float(live.outcome == "success")
    runner.release(live)


def _unlike_reference(task: Task, observer: Observer) -> list[dict[str, Json]]:
    """Compare the calls and messages with the goal's own, for a loss that no ledger explains."""
    if not isinstance(task.goal, dict) or not isinstance(references := task.goal.get("actions"), list):
        return []
    named = (one for one in references if isinstance(one, dict) and isinstance(one.get("name"), str))
    wanted = [(one["name"], one.get("arguments") or {}) for one in named]
    made = [read_call(action) for action in observer.succeeded if is_call(action)]
    said = [action for action in observer.succeeded if not is_call(action)]
    fits = [[call[0] == one[0] and contains(call[1], one[1]) for call in made] for one in wanted]
    missed = (one for one, row in zip(wanted, fits, strict=True) if not any(row))
    extra = (call for number, call in enumerate(made) if not any(row[number] for row in fits))
    unsaid = (one for one in task.goal.get("answers") or () if not any(says(text, str(one)) for text in said))
    reasons = [f"the reference call {call_text(*one)} was not made" for one in missed]
    reasons += [f"the customer was never told {one}" for one in unsaid]
    return [
        {"reason": one} for one in reasons or (f"the reference lacks the call {call_text(*call)}" for call in extra)
    ]


def _in_words(difference: dict[str, Json]) -> str:
    if not difference.get("field"):
        return str(difference["reason"])
    found, wanted = (f"{difference.get(key)!r:.80}" for key in ("found", "wanted"))
    return f"{difference['field']} of {difference.get('record')} is {found}, and should be {wanted}"


def score_of(live: LiveEpisode, observer: Observer) -> dict[str, Json]:
    """Return an episode's score with its reason. That reveals the goal, so the episode must be over."""
    assert live.outcome in _ENDINGS
    differences: list[dict[str, Json]] = []
    if live.outcome in ("failure", "truncated"):
        differences = observer.ask(lambda ledger: ledger.goal_differences() if ledger.has_goal else []) or []
        if not differences and not observer.ask(lambda ledger: ledger.has_goal and ledger.goal_met()):
            differences = _unlike_reference(live.task, observer)
    reasons = list(dict.fromkeys(map(_in_words, differences)))
    more = [f"and {len(reasons) - _MOST_REASONS} more"] if reasons[_MOST_REASONS:] else []
    return {
        "task": live.task.id,
        "outcome": live.outcome,
        "success": live.outcome == "success",
        "score": None if live.outcome == "unscored" else live.total_reward,
        "reason": ": ".join(filter(None, (_ENDINGS[live.outcome], "; ".join(reasons[:_MOST_REASONS] + more)))) + ".",
        "differences": differences,
        "steps": len(live.steps),
    }
