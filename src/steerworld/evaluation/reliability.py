"""Success over several trials of each task. Trials of one task are not independent, so every interval is over tasks."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from math import comb
from typing import NamedTuple

from steerworld.core.types import Episode, Json, Outcome
from steerworld.evaluation.intervals import paired_interval, wilson_interval

Outcomes = Mapping[str, Sequence[Outcome]]
"""The outcome of each trial, by the ID of its task."""


class Played(NamedTuple):
    """An episode of an evaluation, with the ID of its task and its trial, counted from 1."""

    task: str
    trial: int
    episode: Episode


def outcomes_of(played: Iterable[Played]) -> dict[str, tuple[Outcome, ...]]:
    found: dict[str, tuple[Outcome, ...]] = {}
    for task, _, episode in played:
        found[task] = (*found.get(task, ()), episode.outcome)
    return found


def pass_hat(outcomes: Outcomes, k: int) -> dict[str, Json]:
    """Estimate pass^k, the chance that k trials of a task all succeed, averaged over tasks.

    A task that won c of n trials gives C(c, k) / C(n, k), which is the unbiased estimate of tau-bench. An outage is
    no trial, and a task with fewer than k trials is left out. The interval is Wilson's over the tasks: a value between
    0 and 1 varies no more than a win or a loss with the same mean, so it errs on the wide side.
    """
    counts = [(some.count("success"), len(some) - some.count("errored")) for some in outcomes.values()]
    chances = [Fraction(comb(wins, k), comb(trials, k)) for wins, trials in counts if trials >= k]
    if not chances:
        return {"tasks": 0, "success": None, "interval": None}
    tasks, total = len(chances), sum(chances)
    return {"tasks": tasks, "success": float(total / tasks), "interval": wilson_interval(float(total), tasks)}


def success_rate(outcomes: Outcomes) -> dict[str, Json]:
    """Return the number of episodes that were scored, and pass^1 with its interval."""
    episodes, first = sum(len(some) - some.count("errored") for some in outcomes.values()), pass_hat(outcomes, 1)
    return {"episodes": episodes, "success": first["success"], "interval": first["interval"]}


class TaskPair(NamedTuple):
    """A task's wins in two runs, over the trials in which neither met an outage."""

    task: str
    before: int
    after: int
    trials: int


def paired(before: Outcomes, after: Outcomes) -> list[TaskPair]:
    """Pair two runs of the same tasks and trials. A task with no trial that both runs finished is left out."""
    pairs = []
    for task, some in after.items():
        if both := [pair for pair in zip(before[task], some, strict=True) if "errored" not in pair]:
            old, new = zip(*both, strict=True)
            pairs.append(TaskPair(task, old.count("success"), new.count("success"), len(both)))
    return pairs


def mean_success(pairs: Sequence[TaskPair]) -> tuple[Fraction, Fraction]:
    """Return the success before and after, with each task counting alike."""
    before, after = (
        sum((Fraction(one.before, one.trials) for one in pairs), Fraction()),
        sum((Fraction(one.after, one.trials) for one in pairs), Fraction()),
    )
    return before / len(pairs), after / len(pairs)


def pairs_interval(pairs: Sequence[TaskPair]) -> list[float]:
    return paired_interval([(one.after - one.before) / one.trials for one in pairs])
