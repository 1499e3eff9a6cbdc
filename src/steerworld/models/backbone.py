"""What trainers and decoders need from a network, and the caches that it keeps."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from steerworld.models.layout import Layout


@dataclass(frozen=True, slots=True)
class Cache:
    """The work already done on one sequence. It never changes, so any number of continuations can share it."""

    tokens: tuple[int, ...] = ()
    state: Any = None


class Backbone(nn.Module, ABC):
    def __init__(self) -> None:
        super().__init__()
        self.version = 0
        """Counts changes to the weights. A cache is good for one version only."""

    @abstractmethod
    def forward(self, layouts: Sequence[Layout]) -> Tensor:
        """Log-probabilities [outputs, vocabulary] at each layout's outputs, in order."""

    @abstractmethod
    def extend(self, layouts: Sequence[Layout], caches: Sequence[Cache]) -> tuple[Tensor, list[Cache]]:
        """`forward` for layouts that continue `caches`, without gradients. The new caches gain each stream."""

    @abstractmethod
    def save(self, folder: Path) -> None: ...
