"""Block diffusion as a layout: the clean episode, and a noisy copy of each observation's blocks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from steerworld.models.layout import Layout
from steerworld.models.windows import Answer, Window
from steerworld.training.examples import Example, next_token_example


def draw_mask(free: Sequence[int], rng: random.Random) -> tuple[list[int], float]:
    """Masks k of the B free positions, k uniform in 1..B, with weight B/k.

    In expectation this is masking each with probability t and weighting by 1/t, but it has less variance.
    """
    count = rng.randint(1, len(free))
    return sorted(rng.sample(free, count)), len(free) / count


class _Block(NamedTuple):
    at: int
    tokens: list[int]
    free: list[int]
    """The indices that may be masked."""


@dataclass(frozen=True, kw_only=True)
class Diffusion:
    mask: int
    end: int
    block_sizes: Sequence[int]
    shares: Sequence[float]
    pin_rate: float
    attention: str = "causal"

    def example(self, window: Window, rng: random.Random) -> Example:
        """The denoising loss of every block, and the next-token loss of the clean stream if that is causal."""
        if self.attention == "full":
            return self._one_block(window, rng)
        # A block-causal network cuts the prompt into blocks too, so all of a sequence has one size.
        grain = self._size(rng) if self.attention == "block-causal" else None
        if grain:
            example = Example(Layout(window.tokens[: (window.answers[-1].stop - 1) // grain * grain], grain))
        else:
            example = next_token_example(window)
            example.count = 0
        for answer in window.answers:
            size = grain or self._size(rng)
            for block in self._blocks(window, answer, size, answer.start % size if grain else 0, rng):
                self._add(example, block, rng)
                example.count += len(block.free)
        return example

    def _one_block(self, window: Window, rng: random.Random) -> Example:
        """Under full attention nothing is shared, so a row is one observation, and one of its blocks stands for all."""
        [answer] = window.answers
        blocks = self._blocks(window, answer, self._size(rng), 0, rng)
        block = rng.choice(blocks)
        example = Example(Layout(window.tokens[: block.at]), count=sum(len(one.free) for one in blocks))
        self._add(example, block, rng, len(blocks))
        return example

    def _size(self, rng: random.Random) -> int:
        """It is drawn without a look at the observation, so it cannot give the length away."""
        return rng.choices(self.block_sizes, self.shares)[0]

    def _blocks(self, window: Window, answer: Answer, size: int, lead: int, rng: random.Random) -> list[_Block]:
        """The first block begins with the prompt's last `lead` tokens."""
        tokens = window.tokens[answer.start - lead : answer.stop]
        # End tokens pad the last block and are scored: that is how the length is learned.
        padded = tokens + [self.end] * (-len(tokens) % size)
        free = self._unpinned(len(tokens) - lead, len(padded) - lead, size, rng)
        return [
            _Block(answer.start - lead + offset, padded[offset : offset + size], maskable)
            for offset in range(0, len(padded), size)
            if (maskable := [index for index in range(size) if offset + index - lead in free])
        ]

    def _add(self, example: Example, block: _Block, rng: random.Random, times: int = 1) -> None:
        masked, weight = draw_mask(block.free, rng)
        noisy = [self.mask if index in masked else token for index, token in enumerate(block.tokens)]
        first = example.layout.add_block(noisy, at=block.at)
        example.want((first + index for index in masked), [block.tokens[index] for index in masked], weight * times)

    def _unpinned(self, length: int, padded: int, size: int, rng: random.Random) -> range:
        """Now and then all but one span is pinned, as in a repair or under a given ending."""
        if size < length or rng.random() >= self.pin_rate:
            return range(padded)
        start = rng.choice((0, rng.randrange(length)))
        return range(start, rng.randint(start + 1, length))
