"""Intervals by resampling whole episodes, since the steps of one are not independent."""

from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from steerworld.core.types import Json

_DRAWS, _FEWEST = 1000, 10
Array = NDArray[np.float64]


def weights(count: int, draws: int = _DRAWS) -> Iterator[Array]:
    """For each draw, how often it takes each of `count` units. They are the same at every call."""
    rng = np.random.default_rng(0)
    return (np.bincount(rng.integers(count, size=count), minlength=count).astype(float) for _ in range(draws))


def interval(statistic: Callable[[Array], float], count: int, draws: int = _DRAWS) -> list[float] | None:
    """The middle 95% of the statistic over the draws.

    None for few units, or where all draws agree, since it would then be narrow and no sign of certainty.
    """
    if count < _FEWEST:
        return None
    values = [value for value in map(statistic, weights(count, draws)) if not np.isnan(value)]
    return [float(end) for end in np.percentile(values, (2.5, 97.5))] if values and np.ptp(values) > 1e-12 else None


def estimate(values: Iterable[tuple[Hashable, float | None]]) -> Json:
    """The mean of values that are each labelled with their episode, with its interval. None values are left out."""
    by_episode: dict[Hashable, list[float]] = {}
    for episode, value in values:
        if value is not None:
            by_episode.setdefault(episode, []).append(value)
    if not by_episode:
        return None
    sums, counts = np.array([(sum(some), len(some)) for some in by_episode.values()], dtype=float).T
    around = interval(lambda taken: float(taken @ sums / (taken @ counts)), len(sums))
    return {"value": float(sums.sum() / counts.sum()), "interval": around}
