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
    detour: Tokens = ()
    """If the answer's sequence leaves its window, the part of it after they part, which ends at `stop`."""


@dataclass
class Window:
    """One sequence, and where in it lie the answers that were written with exactly this much in view."""

    tokens: list[int]
    answers: list[Answer] = field(default_factory=list)


def one_by_one(window: Window) -> list[Window]:
    """A window for each answer, with all that came before it."""
    return [
        Window([*window.tokens[: stop - len(detour)], *detour], [Answer(turn, start, stop)])
        for turn, start, stop, detour in window.answers
    ]


def common_prefix(first: Tokens, second: Tokens) -> int:
    shortest = min(len(first), len(second))
    if first[:shortest] == second[:shortest]:
        return shortest
    return next(index for index in range(shortest) if first[index] != second[index])


def _shortened(tokens: Tokens, size: int) -> Tokens:
    return tokens if len(tokens) <= size else tokens[: size // 2] + tokens[size // 2 - size :]


def room_after(header: int, context: int, reserve: int) -> int:
    room = context - reserve - header
    require(
        room >= 16,
        f"The task takes {header} tokens and an answer {reserve}, which leaves no room in a context of {context}; "
        "raise context, if the model was built for more, or lower max_tokens.",
    )
    return room


def earliest_turns(prompts: Sequence[int], wholes: Sequence[int], room: int, history: int | None) -> list[int]:
    """For each turn, the first turn in view. A turn takes its `prompts` size when asked, and its `wholes` size after.

    When a prompt would pass `room`, the oldest turns are dropped until half of it is free, so that the cache is not
    rebuilt every turn. `history` limits how many earlier turns are in view.
    """
    earliest, first, used = [], 0, 0
    for turn, prompt in enumerate(prompts):
        while history is not None and turn - first > history:
            used, first = used - wholes[first], first + 1
        limit = room // 2 if used + prompt > room else room
        # The latest turn stays whenever it fits at all.
        while first < turn and used + prompt > (limit if turn - first > 1 else room):
            used, first = used - wholes[first], first + 1
        earliest.append(first)
        used += wholes[turn]
    return earliest


def windows(
    header: Tokens, exchanges: Sequence[Exchange], *, context: int, reserve: int, history: int | None = None
) -> Iterator[Window]:
    """One window while each prompt extends the last, and a new one whenever old turns have to go.

    The header always stays, and `reserve` tokens are kept for the answer. A prompt too long to fit loses its middle.
    """
    room = room_after(len(header), context, reserve)
    prompts = [_shortened(exchange.prompt, room) for exchange in exchanges]
    wholes = [prompt + exchange.answer for prompt, exchange in zip(prompts, exchanges, strict=True)]
    window, begun = Window(list(header)), 0
    for turn, first in enumerate(earliest_turns([*map(len, prompts)], [*map(len, wholes)], room, history)):
        if first != begun:
            yield window
            window, begun = Window([*header, *(token for earlier in wholes[first:turn] for token in earlier)]), first
        start = len(window.tokens) + len(prompts[turn])
        window.tokens += wholes[turn]
        if exchanges[turn].answer:
            window.answers.append(Answer(turn, start, len(window.tokens)))
    yield window


def pack(turns: Sequence[Exchange], *, detours: int = 0) -> list[Window]:
    """Merges turns, each with its whole prompt, into as few windows as hold them unchanged.

    A prompt need not extend the last: a chat template may rewrite a turn once it is past. Such a turn shares what it
    can and takes a detour for the rest, up to `detours` tokens of them in a window.
    """
    packed: list[Window] = []
    stream: Tokens = ()
    spare = 0
    for turn, (prompt, answer) in reversed(list(enumerate(turns))):
        if not answer:
            continue
        whole = prompt + answer
        shared = common_prefix(whole, stream)
        detour = () if shared == len(whole) else whole[min(shared, len(prompt) - 1) :]
        if not packed or len(detour) > min(spare, len(answer) + len(prompt) * 3 // 4):
            packed.append(Window(list(whole)))
            stream, detour, spare = whole, (), detours
        packed[-1].answers.insert(0, Answer(turn, len(prompt), len(whole), detour))
        spare -= len(detour)
    return packed[::-1]
