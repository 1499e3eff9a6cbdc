"""An episode as chat messages, fitted to a context. Local chat models and remote ones read the same messages."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from steerworld.core.calls import Call
from steerworld.core.errors import SteerworldError
from steerworld.core.types import Json, Tool
from steerworld.models.windows import earliest_turns, room_after


class Message(NamedTuple):
    role: str
    content: str
    call: Call | None = None


class Round(NamedTuple):
    """What the model is told in one turn, and its reply if it has made one."""

    told: str
    reply: Message | None = None
    aside: str = ""
    """Shown only until the turn is answered."""


def joined(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def functions(tools: Sequence[Tool]) -> str:
    """The tools that have a schema, as the JSON list that chat templates and endpoints take; or empty."""
    listed: list[Json] = [
        {"type": "function", "function": {"name": t.name, "description": t.description, "parameters": t.parameters}}
        for t in tools
        if t.parameters is not None
    ]
    try:
        return json.dumps(listed, ensure_ascii=False) if listed else ""
    except TypeError as error:
        raise SteerworldError(f"A tool's parameters are not JSON ({error}); give a JSON schema.") from error


def _shortened(text: str, size: Callable[[str], int], room: int) -> str:
    while (length := size(text)) > room and len(text) > 8:
        half = int(len(text) * room / length * 0.48) - 2
        text = f"{text[:half]}...{text[-half:]}" if half > 0 else ""
    return text


@dataclass(frozen=True, kw_only=True)
class Dialogue:
    """The system message and the preface, which opens the first user message, stay in view for good."""

    system: str
    preface: str
    rounds: Sequence[Round]
    tools: str = ""
    earliest: Sequence[int] = ()
    """For each round, the first that is in view. `fitted` sets it."""

    def fitted(
        self, size: Callable[[str], int], *, header: int, framing: int, context: int, reserve: int, history: int | None
    ) -> "Dialogue":
        """By the rule of `earliest_turns`. `header` is the size of what stays, and `framing` what a round adds."""
        room = room_after(header + framing, context, reserve)
        rounds, prompts, wholes = [], [], []
        for told, reply, aside in self.rounds:
            aside = _shortened(aside, size, room * 3 // 4)
            told = _shortened(told, size, room - size(aside))
            rounds.append(Round(told, reply, aside))
            answer = size(reply.content) + size(reply.call.text if reply.call else "") if reply else 0
            prompts.append(size(told) + size(aside))
            wholes.append(size(told) + answer + framing)
        return replace(self, rounds=rounds, earliest=earliest_turns(prompts, wholes, room, history))

    def header(self) -> tuple[Message, ...]:
        return Message("system", self.system), Message("user", self.preface)

    def messages(self, turn: int) -> tuple[Message, ...]:
        """All that the model reads before its reply in that turn."""
        first, messages = self.earliest[turn], [Message("system", self.system)]
        for index in range(first, turn + 1):
            told, reply, aside = self.rounds[index]
            content = joined(self.preface if index == first else "", told, aside if index == turn else "")
            messages.append(Message("tool" if messages[-1].call else "user", content))
            if index < turn and reply:
                messages.append(reply)
        return tuple(messages)
