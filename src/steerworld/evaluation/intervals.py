"""95% intervals for success rates."""

import math
import statistics
from collections.abc import Sequence

from steerworld.core.types import Episode

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(successes: float, trials: int) -> list[float]:
    """Return the 95% Wilson score interval of a proportion."""
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def paired_interval(differences: Sequence[float]) -> list[float]:
    """Return the interval of the mean of per-task differences in success, each from -1 to 1.

    It is the normal approximation with half a task added to each of the four outcomes, so its width is never zero.
    """
    count, net, changed = len(differences) + 2, sum(differences), sum(one**2 for one in differences) + 1
    mean, half = net / count, _Z * math.sqrt(changed - net**2 / count) / count
    return [max(-1.0, mean - half), min(1.0, mean + half)]


def mean_interval(values: Sequence[float]) -> list[float]:
    """Return the interval of the mean of many per-task values, by the normal approximation."""
    mean, half = statistics.fmean(values), _Z * statistics.stdev(values) / math.sqrt(len(values))
    return [mean - half, mean + half]


def change_interval(before: Sequence[Episode], after: Sequence[Episode]) -> list[float]:
    """Return the interval of the change in success between two runs of the same tasks, without errored pairs."""
    pairs = [(old.outcome, new.outcome) for old, new in zip(before, after, strict=True)]
    return paired_interval(
        [(new == "success") - (old == "success") for old, new in pairs if "errored" not in (old, new)]
    )
