"""One token layout for everything: each token has a position, a predecessor and the set that it may attend to."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class Layout:
    """A causal stream, followed by blocks that branch off it.

    A block's tokens see each other and the stream before the point where the block stands; nothing else sees them.
    Every token also sees all of the cache that the layout is run over, and positions count on from its end.
    """

    def __init__(self, stream: Sequence[int]) -> None:
        self.tokens = list(stream)
        self.stream_length = len(stream)
        self.positions = list(range(len(stream)))
        self.predecessors = list(range(-1, len(stream) - 1))
        """Indices into `tokens`. -1 is the last cached token, if there is one."""
        self.outputs: list[int] = []
        """The tokens at which log-probabilities are wanted."""
        self._blocks: list[tuple[int, int, int]] = []

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def is_causal(self) -> bool:
        return not self._blocks

    @property
    def sees_everything(self) -> bool:
        return len(self) == 1 or self._blocks == [(0, 0, len(self))]

    def add_block(self, tokens: Sequence[int], at: int) -> int:
        """Adds a block in place of the stream from position `at` on, and returns the index of its first token."""
        start = len(self.tokens)
        self.tokens += tokens
        self.positions += range(at, at + len(tokens))
        self.predecessors += [at - 1, *range(start, start + len(tokens) - 1)]
        self._blocks.append((at, start, len(self.tokens)))
        return start

    def visibility(self, cached: int = 0) -> NDArray[np.bool_]:
        """[tokens, cached + tokens]: whether the row's token may attend to the column's."""
        sees = np.tri(len(self), cached + len(self), cached, dtype=np.bool_)
        for at, start, end in self._blocks:
            sees[start:end, cached + at :] = False
            sees[start:end, cached + start : cached + end] = True
        return sees
