"""One token layout for everything: each token has a position, a predecessor and the set that it may attend to."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray


class Layout:
    """A stream, followed by blocks and branches that leave it.

    Both see the stream before the point where they stand, and nothing else sees them. A block's tokens see each other,
    and a branch is causal. Every token also sees all of the cache that the layout is run over, and positions count on
    from its end.

    The stream is causal too, unless it has a `grain`: then it is whole blocks of that size, each of which sees itself.
    """

    def __init__(self, stream: Sequence[int], grain: int = 1) -> None:
        self.tokens = list(stream)
        self.stream_length = len(stream)
        self.positions = list(range(len(stream)))
        self.predecessors = list(range(-1, len(stream) - 1))
        """Indices into `tokens`. -1 is the last cached token, if there is one."""
        self.outputs: list[int] = []
        """The tokens at which log-probabilities are wanted."""
        self._grain = grain
        self._parts: list[tuple[int, int, int, bool]] = []

    @classmethod
    def asking(cls, stream: Sequence[int]) -> "Layout":
        """One whose only output is for the token after its stream."""
        layout = cls(stream)
        layout.outputs = [len(stream) - 1]
        return layout

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def is_causal(self) -> bool:
        return not self._parts and self._grain == 1

    @property
    def sees_everything(self) -> bool:
        return len(self) == 1 or self._parts == [(0, 0, len(self), False)]

    @property
    def lead(self) -> Sequence[int]:
        """The causal tokens that it begins with, up to its first output, block or branch."""
        firsts = [self.stream_length, *self.outputs, *(at for at, *_ in self._parts)]
        return self.tokens[: min(firsts)] if self._grain == 1 else ()

    def add_block(self, tokens: Sequence[int], at: int) -> int:
        """Adds a block in place of the stream from position `at` on, and returns the index of its first token."""
        return self._add(tokens, at, causal=False)

    def add_branch(self, tokens: Sequence[int], at: int) -> int:
        """`add_block` for tokens that see only those before them."""
        return self._add(tokens, at, causal=True)

    def _add(self, tokens: Sequence[int], at: int, *, causal: bool) -> int:
        start = len(self.tokens)
        self.tokens += tokens
        self.positions += range(at, at + len(tokens))
        self.predecessors += [at - 1, *range(start, start + len(tokens) - 1)]
        self._parts.append((at, start, len(self.tokens), causal))
        return start

    def reaches(self) -> NDArray[np.int64]:
        """[3, tokens]: a token sees all before the first number, and those from the second up to the third."""
        index = np.arange(len(self))
        stop = np.minimum((index // self._grain + 1) * self._grain, self.stream_length)
        found = np.stack([stop, stop, stop])
        for at, start, end, causal in self._parts:
            found[0, start:end], found[1, start:end] = at, start
            found[2, start:end] = index[start:end] + 1 if causal else end
        return found

    def visibility(self, cached: int = 0) -> NDArray[np.bool_]:
        """[tokens, cached + tokens]: whether the row's token may attend to the column's."""
        sees = np.tri(len(self), cached + len(self), cached, dtype=np.bool_)
        for start in range(0, self.stream_length, self._grain) if self._grain > 1 else ():
            end = min(start + self._grain, self.stream_length)
            sees[start:end, : cached + end] = True
        for at, start, end, causal in self._parts:
            sees[start:end, cached + at : cached + start] = False
            if not causal:
                sees[start:end, cached + start : cached + end] = True
        return sees
