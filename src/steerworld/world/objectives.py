"""Block diffusion as a layout: the clean episode, and a noisy copy of each observation's blocks."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from steerworld.models.windows import Window
from steerworld.training.supervised import Example, next_token_example


def draw_mask(free: Sequence[int], rng: random.Random) -> tuple[list[int], float]:
    """Masks k of the B free positions, k uniform in 1..B, with weight B/k.

    In expectation this is masking each with probability t and weighting by 1/t, but it has less variance.
    """
    count = rng.randint(1, len(free))
    return sorted(rng.sample(free, count)), len(free) / count


@dataclass(frozen=True, kw_only=True)
class Diffusion:
    mask: int
    end: int
    block_sizes: Sequence[int]
    shares: Sequence[float]
    pin_rate: float

    def example(self, window: Window, rng: random.Random) -> Example:
        """The next-token loss of the clean stream, and the denoising loss of every block, in one layout."""
        example = next_token_example(window)
        example.count = 0
        for _, start, stop in window.answers:
            # The size is drawn without a look at the observation, so it cannot give the length away.
            [size] = rng.choices(self.block_sizes, self.shares)
            answer = window.tokens[start:stop]
            # End tokens pad the last block and are scored: that is how the length is learned.
            padded = answer + [self.end] * (-len(answer) % size)
            free = self._unpinned(len(answer), len(padded), size, rng)
            for offset in range(0, len(padded), size):
                block = padded[offset : offset + size]
                if maskable := [index for index in range(size) if offset + index in free]:
                    masked, weight = draw_mask(maskable, rng)
                    noisy = [self.mask if index in masked else token for index, token in enumerate(block)]
                    first = example.layout.add_block(noisy, at=start + offset)
                    example.want((first + index for index in masked), [block[index] for index in masked], weight)
            example.count += len(free)
        return example

    def _unpinned(self, length: int, padded: int, size: int, rng: random.Random) -> range:
        """Now and then all but one span is pinned, as in a repair or under a given ending."""
        if size < length or rng.random() >= self.pin_rate:
            return range(padded)
        start = rng.choice((0, rng.randrange(length)))
        return range(start, rng.randint(start + 1, length))
