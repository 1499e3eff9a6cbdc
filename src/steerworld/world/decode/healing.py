"""Token healing: text that is pinned may end inside what the model knows as one token, such as `, and` in `, and a`."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property

from steerworld.models.tokenizer import Tokenizer

_MOST_OPENINGS = 8


class Healer:
    """An index of a vocabulary by its tokens' text."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer, self._lead = tokenizer, tokenizer.encode("a")

    def spelling(self, tokens: Sequence[int]) -> str:
        """Return the text that the tokens add after a word. Some tokenizers drop a space that begins a text."""
        return self._tokenizer.decode([*self._lead, *tokens])[1:]

    def encode(self, text: str) -> tuple[int, ...]:
        """Return the tokens of a text that will go on. A last space begins the next word, so it is kept apart."""
        stem = text.removesuffix(" ")
        return (
            self._tokenizer.encode(stem) + self._tokenizer.continuation(" ")
            if stem and stem != text
            else self._tokenizer.encode(text)
        )

    @cached_property
    def _index(self) -> tuple[list[str], list[int]]:
        barred = {*self._tokenizer.stops, *self._tokenizer.controls}
        pairs = sorted((self.spelling([token]), token) for token in range(len(self._tokenizer)) if token not in barred)
        return [text for text, _ in pairs], [token for _, token in pairs]

    @cached_property
    def _longest(self) -> int:
        return max(map(len, self._index[0]))

    def starting_with(self, text: str) -> list[int]:
        """Return the tokens whose text starts with this."""
        texts, tokens = self._index
        return tokens[bisect_left(texts, text) : bisect_left(texts, text + "\U0010ffff")]

    def openings(self, tokens: Sequence[int]) -> list[tuple[int, list[int]]]:
        """Return the first few places from which one other token could cover the rest, each with all such tokens.

        The start of a long phrase token may be spelled with a token for each letter, so they can lie far back.
        """
        found = []
        for at in reversed(range(len(tokens))):
            if len(rest := self.spelling(tokens[at:])) > self._longest:
                break
            is_text = rest and "\ufffd" not in rest
            if is_text and (longer := [token for token in self.starting_with(rest) if token != tokens[at]]):
                found.append((at, longer))
        return found[::-1][:_MOST_OPENINGS]
