"""Fits an episode into a limited context, by the same rule in training and in use."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from steerworld.core.errors import require

Tokens = tuple[int, ...]


class Exchange(NamedTuple):
    """What the model is given for one turn, and what it answers."""

    prompt: Tokens
    answer: Tokens = ()


class Answer(NamedTuple):
    turn: int
    start: int
    stop: int


@dataclass
class Window:
    """One sequence, and where in it lie the answers that were written with exactly this much in view."""

    tokens: list[int]
    answers: list[Answer] = field(default_factory=list)


def _shortened(tokens: Tokens, size: int) -> Tokens:
    return tokens if len(tokens) <= size else tokens[: size // 2] + tokens[size // 2 - size :]


def windows(
    header: Tokens, exchanges: Sequence[Exchange], *, context: int, reserve: int, history: int | None = None
) -> Iterator[Window]:
    """One window while each prompt extends the last, and a new one whenever old turns have to go.

    The header always stays. When a prompt and `reserve` tokens of answer would pass `context`, the oldest turns are
    dropped until half of the room is free, so that the cache is not rebuilt every turn. `history` limits how many
    earlier turns are in view. A prompt too long to fit by itself loses its middle.
    """
    room = context - reserve - len(header)
    require(room >= 16, f"The task takes {len(header)} tokens and an answer {reserve}; raise context above {context}.")
    window, kept = Window(list(header)), list[Tokens]()
    for turn, exchange in enumerate(exchanges):
        prompt = _shortened(exchange.prompt, room)
        overflows = len(window.tokens) - len(header) + len(prompt) > room
        if overflows or (history is not None and len(kept) > history):
            yield window
            kept = kept if history is None else kept[max(0, len(kept) - history) :]
            size = sum(map(len, kept)) + len(prompt)
            limit = room // 2 if size > room else room
            # The latest turn stays whenever it fits at all.
            while kept and size > (limit if len(kept) > 1 else room):
                size -= len(kept.pop(0))
            window = Window([*header, *(token for earlier in kept for token in earlier)])
        start = len(window.tokens) + len(prompt)
        kept.append(prompt + exchange.answer)
        window.tokens += kept[-1]
        if exchange.answer:
            window.answers.append(Answer(turn, start, len(window.tokens)))
    yield window
