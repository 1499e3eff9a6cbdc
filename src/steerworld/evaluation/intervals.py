"""95% intervals for success rates."""

import math
import statistics
from collections.abc import Sequence

_Z = statistics.NormalDist().inv_cdf(0.975)


def wilson_interval(successes: int, trials: int) -> list[float]:
    centre = (successes + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(successes * (trials - successes) / trials + _Z**2 / 4) / (trials + _Z**2)
    return [max(0.0, centre - half), min(1.0, centre + half)]


def paired_interval(differences: Sequence[float]) -> list[float]:
    """For the mean of task-by-task differences in success, by the normal approximation."""
    if len(differences) < 2:
        return [-1.0, 1.0]
    mean, half = statistics.fmean(differences), _Z * statistics.stdev(differences) / math.sqrt(len(differences))
    return [max(-1.0, mean - half), min(1.0, mean + half)]
