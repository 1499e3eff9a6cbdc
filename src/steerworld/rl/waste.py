"""Finds the wasted steps of episodes, which are those that were refused or that repeat an earlier one."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from itertools import groupby, takewhile
from typing import Literal

from steerworld.checks.ledgers import is_customer_turn, open_ledger
from steerworld.core.calls import is_call
from steerworld.core.domains import overrides
from steerworld.core.error_text import looks_like_error
from steerworld.core.ledger import Ledger
from steerworld.core.types import Episode, Step, Task, is_observed
from steerworld.steering.obedience import update_ledger

Waste = Literal["", "refused", "repeated"]
_STOCK_VERBS, _FEW = 3, 0.5


def stock_answers(played: Iterable[Episode], wins: Sequence[Episode]) -> set[str]:
    """Return the likely refusals, such as `You can't do that.`, in domains whose ledger does not tell them.

    They are the observations that several verbs have had in play, and that few of the wins have, unlike `OK.`
    """
    verbs: dict[str, set[str]] = defaultdict(set)
    for episode in (one for one in played if not overrides(one.task.domain, "step_kind")):
        for step in episode.steps:
            if not is_call(step.action.text):
                verbs[step.observation].add(step.action.text.strip().partition(" ")[0])
    in_wins = Counter(text for win in wins for text in {step.observation for step in win.steps})
    return {text for text, some in verbs.items() if len(some) >= _STOCK_VERBS and in_wins[text] < _FEW * len(wins)}


class WasteTracker:
    """Follows an episode as it is played. The domain's ledger tells refusals, or else how their observations read."""

    def __init__(self, task: Task, stock: Collection[str] = ()) -> None:
        self._task, self._stock = task, stock
        self._seen, self._score = set[tuple[str, str]](), 0.0
        self._waste: list[Waste] = []

    @cached_property
    def _ledger(self) -> Ledger | None:
        return open_ledger(self._task) if overrides(self._task.domain, "step_kind") else None

    def _is_refused(self, step: Step) -> bool:
        if step.failed or (step.review is not None and step.review.status in ("invalid", "rejected")):
            return True
        if self._ledger is None:
            return step.observation in self._stock or looks_like_error(step.observation)
        return self._ledger.step_kind(step.action.text, step.observation) == "failing"

    def follow(self, steps: Sequence[Step]) -> list[Waste]:
        """Take in those of the episode's steps that are new, and return how each step so far was wasted, if it was.

        A step is never wasted if it earned something, met a directive, or is a refusal that the customer is told of.
        """
        for step in steps[len(self._waste) :]:
            pair, is_spoken = (step.action.text, step.observation), is_customer_turn(self._task, step.action.text)
            if is_spoken and self._waste[-1:] == ["refused"]:
                self._waste[-1] = ""
            if step.reward > 0 or (step.score or 0.0) > self._score or step.directives:
                self._waste.append("")
            elif not is_spoken and self._is_refused(step):
                self._waste.append("refused")
            else:
                self._waste.append("repeated" if pair in self._seen else "")
            self._seen.add(pair)
            self._score = max(self._score, step.score or 0.0)
            if self._ledger is not None and is_observed(step):
                update_ledger(self._ledger, *pair, step.directives, step.failed)
        return self._waste


def wasted_steps(episode: Episode, stock: Collection[str] = ()) -> list[Waste]:
    """Return how each step was wasted, if it was. Observations in `stock` count as refusals."""
    return WasteTracker(episode.task, stock).follow(episode.steps)


def refusal_texts(played: Sequence[Episode]) -> set[str]:
    """Return the observations that were a refusal most times that they came, by which a predicted one is known."""
    stock, leads = stock_answers(played, [one for one in played if one.outcome == "success"]), Counter[str]()
    for episode in played:
        for step, waste in zip(episode.steps, wasted_steps(episode, stock), strict=True):
            leads[step.observation] += 1 if waste == "refused" else -1
    return set(+leads)


def last_streak(waste: Sequence[Waste]) -> int:
    """Return how many of the last steps in a row were wasted."""
    return sum(1 for _ in takewhile(bool, reversed(waste)))


def usual_repeats(wins: Sequence[Episode]) -> float:
    """Return the most repeated steps in a row that nine wins in ten have: at least 1, or no limit with no wins."""

    def longest(win: Episode) -> int:
        pairs = [(step.action.text, step.observation) for step in win.steps]
        runs = groupby(pairs.index(pair) < at for at, pair in enumerate(pairs))
        return max([1, *(sum(some) for _, some in runs)])

    return sorted(map(longest, wins))[len(wins) * 9 // 10] if wins else math.inf
