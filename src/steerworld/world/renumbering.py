"""Shuffles the numbers in a training sequence, so that a world learns to copy them and not to remember them."""

import random
from collections.abc import Sequence

from steerworld.models.tokenizer import Tokenizer
from steerworld.models.windows import Window


class Renumbering:
    """Equal numbers stay equal and different ones stay different. Their order and their sums are lost."""

    def __init__(self, tokenizer: Tokenizer, windows: Sequence[Window], rate: float) -> None:
        seen = sorted({token for window in windows for token in window.tokens}) if rate else []
        spelled = {token: tokenizer.decode([token]) for token in seen}
        # A number that carries its leading space can only stand in for another that does.
        self._classes = [
            [token for token, text in spelled.items() if text.strip(" ").isdigit() and text.startswith(" ") == spaced]
            for spaced in (True, False)
        ]
        self._rate = rate

    def __call__(self, window: Window, rng: random.Random) -> Window:
        if not self._rate or rng.random() >= self._rate:
            return window
        swaps: dict[int, int] = {}
        for numbers in self._classes:
            present = sorted(set(window.tokens).intersection(numbers))
            swaps.update(zip(present, rng.sample(numbers, len(present)), strict=True))
        return Window([swaps.get(token, token) for token in window.tokens], window.answers)
