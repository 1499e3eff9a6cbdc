"""What trainers and decoders need from a network, and the caches that it keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from steerworld.models.layout import Layout

Pick = Callable[[Tensor, slice], Tensor]
"""From the log-probabilities [n, vocabulary] of a slice of the rows, what to keep of each: [n]."""


@dataclass(frozen=True, slots=True)
class Cache:
    """The work already done on one sequence. It never changes, so any number of continuations can share it."""

    tokens: tuple[int, ...] = ()
    state: Any = None


@dataclass(frozen=True, kw_only=True)
class Convention:
    """How a network was trained to read its tokens, which decides what it can do."""

    attention: Literal["causal", "block-causal", "full"] = "causal"
    """Only a causal network has a next-token stream. A full one has no cache, and takes one block, at the end."""
    mask: int | None = None
    """The mask token, if it was trained with one."""
    shifted: bool = False
    """Whether a masked token is predicted at the position before it."""
    block_size: int | None = None
    """The size that a block-causal network was trained for."""
    takes_blocks: bool = True
    """False if some layer mixes tokens left to right only, whatever it is told."""

    def grain(self, block_size: int) -> int:
        """The `Layout`'s, for text that is written in blocks of that size."""
        return block_size if self.attention == "block-causal" else 1


class Backbone(nn.Module, ABC):
    convention = Convention()
    longest: int | None = None
    """The most positions that it was built for."""
    source: str | None = None
    """The hub name or the folder of the checkpoint that it began as, or that it adapts."""
    is_adapter = False
    base_digest = ""
    """Tells apart the frozen weights that it runs over, if it has any."""
    width: int
    """The size of its hidden states."""
    stride = 1
    """How many tokens are sampled before the host looks at them."""
    fastest_pass: int | None = None
    """A training pass of more tokens than this is slower for each, since it outgrows a CPU's cache."""

    def __init__(self) -> None:
        super().__init__()
        self.version = 0
        """Counts changes to the weights. A cache is good for one version only."""

    @abstractmethod
    def forward(self, layouts: Sequence[Layout]) -> Tensor:
        """Log-probabilities [outputs, vocabulary] at each layout's outputs, in order."""

    def pick(self, layouts: Sequence[Layout], pick: Pick, rows: Sequence[int] | None = None) -> Tensor:
        """`pick` of `forward`, or of those rows of it. A large model gives it a slice at a time."""
        logprobs = self(layouts)
        return pick(logprobs if rows is None else logprobs[list(rows)], slice(None))

    @abstractmethod
    def states(self, layouts: Sequence[Layout]) -> Tensor:
        """The last hidden states [outputs, width], from which `forward` would go on to the log-probabilities."""

    @abstractmethod
    def extend(self, layouts: Sequence[Layout], caches: Sequence[Cache]) -> tuple[Tensor, list[Cache]]:
        """`forward` for layouts that continue `caches`, without gradients. The new caches gain each stream."""

    def follow(self, tokens: Tensor, caches: Sequence[Cache]) -> tuple[Tensor, list[Cache]]:
        """`extend` by one token each, which the host need not know. The new caches' `tokens` may be stand-ins."""
        return self.extend([Layout.asking([token]) for token in tokens.tolist()], caches)

    @abstractmethod
    def save(self, folder: Path) -> None: ...

    def copy(self) -> "Backbone":
        """One with the same weights, which can be trained without changing this one."""
        return deepcopy(self)
