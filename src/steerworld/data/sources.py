"""Several sets of episodes as one body of training data."""

import hashlib
import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from steerworld.core.errors import require, unknown
from steerworld.core.files import PathLike
from steerworld.core.records import to_plain
from steerworld.core.types import Episode, Json
from steerworld.data.episodes import EpisodeSource, gather_episodes

Weighted = tuple[Episode, float]


@dataclass(frozen=True)
class Source:
    """Episodes, or files of them. Each is drawn `weight` times as often as one of weight 1."""

    episodes: EpisodeSource
    weight: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.weight < math.inf, f"A source's weight is {self.weight}; give a number above 0.")


Sources = PathLike | Source | Iterable[PathLike | Episode | Source]


@dataclass(frozen=True, kw_only=True)
class Mixture:
    kept: list[Weighted]
    held_out: dict[str, list[Episode]]
    duplicates: int
    files: list[Json]
    """Each source that is one file, with its weight."""

    def record(self) -> Json:
        """For a run's record of its inputs, from which a refresh finds the data again."""
        return {"sources": list(self.files), "hold_out": list(self.held_out)}


def _as_sources(sources: Sources) -> list[Source]:
    items = list(sources) if isinstance(sources, Iterable) and not isinstance(sources, str) else [sources]
    loose = [item for item in items if isinstance(item, Episode)]
    named = [item if isinstance(item, Source) else Source(item) for item in items if not isinstance(item, Episode)]
    return [*named, Source(loose)] if loose or not named else named


def _fingerprint(episode: Episode) -> bytes:
    """What a world would learn from the episode. Its id, its actor and the file that it came in do not count."""
    steps = [(step.action.text, step.observation) for step in episode.steps]
    text = json.dumps([to_plain(episode.task.spec), episode.task.opening, steps], sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=16).digest()


def mix(sources: Sources, hold_out: Sequence[str] = ()) -> Mixture:
    """A duplicate is kept once, at its highest weight, and not at all if a held-out environment has it too."""
    listed = _as_sources(sources)
    weighted = [(episode, source.weight) for source in listed for episode in gather_episodes(source.episodes)]
    environments = dict.fromkeys(episode.environment for episode, _ in weighted)
    for name in hold_out:
        if name not in environments:
            raise unknown("environment to hold out", name, environments)
    unique: dict[bytes, Weighted] = {}
    for episode, weight in sorted(weighted, key=lambda pair: (pair[0].environment not in hold_out, -pair[1])):
        unique.setdefault(_fingerprint(episode), (episode, weight))
    kept = [pair for pair in unique.values() if pair[0].environment not in hold_out]
    require(bool(kept), "Holding those environments out leaves nothing to train on; hold out fewer.")
    return Mixture(
        kept=kept,
        held_out={name: [episode for episode, _ in weighted if episode.environment == name] for name in hold_out},
        duplicates=len(weighted) - len(unique),
        files=[
            {"file": str(Path(source.episodes).expanduser().absolute()), "weight": source.weight}
            for source in listed
            if isinstance(source.episodes, str | os.PathLike)
        ],
    )
