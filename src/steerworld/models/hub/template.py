"""A pretrained tokenizer with its own chat template. What a template can do is found out by trying it."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import TemplateError

from steerworld.core.calls import Call
from steerworld.core.errors import SteerworldError
from steerworld.core.types import Json, Tool
from steerworld.models.calls import PYTHONIC_TAGS, THINKING_TAGS
from steerworld.models.chat import ChatTokenizer
from steerworld.models.dialogue import Message, functions, joined
from steerworld.models.windows import Tokens

_BREAK = "\u200b"
_PROBE = "(what it is told)"
_CALL_ID = "call00001"  # Mistral's templates want nine letters and digits.
_DAY = "26 Jul 2024"  # Llama's template would print today's date, and a prompt should not depend on the day.
_HOW_TO_CALL = 'To call a tool, reply with only {"name": ..., "arguments": {...}}. The tools are:\n'
_PLAIN = (
    "{{ start }}{% for message in messages %}{{ message.content }}"
    "{{ {'system': '\\n\\n', 'assistant': finish + '\\n'}.get(message.role, '\\nReply:\\n') }}{% endfor %}"
)
"""For a model that has no template."""


class TemplateTokenizer(ChatTokenizer):
    def __init__(self, inner: Any, mask: int, stops: Sequence[int]) -> None:
        self._inner = inner
        added = inner.added_tokens_decoder
        marks = {i: t.content for i, t in added.items() if len(t.content) > 1 and (t.special or t.content[0] in "<[")}
        self._marks = {text: token for token, text in marks.items()}
        either = "|".join(map(re.escape, sorted(self._marks, key=len, reverse=True))) or "(?!)"
        self._any_mark = re.compile(either)
        self._broken_mark = re.compile("|".join(re.escape(f"{text[0]}{_BREAK}{text[1:]}") for text in self._marks))
        self._finish = inner.eos_token or inner.sep_token
        self._plain = {
            "chat_template": _PLAIN,
            "start": inner.bos_token or inner.cls_token or "",
            "finish": self._finish,
        }
        self._tokenize = lru_cache(maxsize=1 << 14)(self._tokenize_text)
        self._render = lru_cache(maxsize=1 << 14)(self._render_messages)
        self._spell = lru_cache(maxsize=1 << 14)(self._spell_tokens)
        self._probe()
        self._stops = frozenset([self.end, *stops, inner.convert_tokens_to_ids(self._finish)]) - {mask}
        self.markers["mask"] = mask
        self._controls = sorted({*marks, mask} - self._stops - {-1})

    def _probe(self) -> None:
        def attempt(*messages: Json, tools: str = "") -> str:
            try:
                return self._apply(messages, tools, None, ask=True)
            except SteerworldError:
                return ""

        system, asks, answers, more = (
            {"role": role, "content": f"({number})"}
            for number, role in enumerate(("system", "user", "assistant", "user"))
        )
        text = self._apply([asks, answers, more], "", None, ask=True)
        closing = self._any_mark.match(text.partition("(2)")[2].lstrip())
        self._closing = closing[0] if closing else self._finish
        self.markers = {"end": self._inner.convert_tokens_to_ids(self._closing)}
        self.framing = len(self._tokenize(text)) - len(self._tokenize(attempt(asks)))
        # Mistral's template moves the system message to the latest turn, so that no prompt would extend the last.
        self._has_system = "(0)" in attempt(system, asks, answers, more).partition("(1)")[0]
        tools = functions([Tool(name="probed", parameters={"type": "object", "properties": {}})])
        result = {"role": "tool", "content": "(4)", "tool_call_id": _CALL_ID}
        self._lists_tools = "probed" in attempt(asks, tools=tools)
        called = attempt(asks, _structured(Message("assistant", "", Call("called", "{}"))), result, tools=tools)
        self._writes_calls, self._has_results = "called" in called, self._lists_tools and "(4)" in called

    @property
    def stops(self) -> frozenset[int]:
        return self._stops

    @property
    def controls(self) -> list[int]:
        return self._controls

    def __len__(self) -> int:
        return len(self._inner)

    def _defused(self, text: str, kept: Sequence[str] = ()) -> str:
        """Text in which no control token can be found, so that neither a user nor a model can forge a turn."""
        return self._any_mark.sub(lambda mark: mark[0] if mark[0] in kept else mark[0][0] + _BREAK + mark[0][1:], text)

    def _tokenize_text(self, text: str) -> Tokens:
        whole = text.encode("utf-8", "replace").decode()
        return tuple(self._inner.encode(whole, add_special_tokens=False, verbose=False))

    def tokenize(self, text: str, *, continued: bool = False) -> Tokens:
        # Some tokenizers put a space before the first word of a text, but none before what follows a control token.
        return self._tokenize(self._closing + text)[1:] if continued else self._tokenize(text)

    def encode(self, text: str) -> Tokens:
        return self.tokenize(self._defused(text))

    def continuation(self, text: str) -> Tokens:
        return self.tokenize(self._defused(text), continued=True)

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._inner.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False))

    def decode(self, ids: Sequence[int]) -> str:
        hidden = {*self._controls, *self._stops, self.mask}
        return self.written([token for token in ids if token not in hidden])

    def written(self, ids: Sequence[int]) -> str:
        text = self._decode([token for token in ids if token not in self._stops])
        return self._broken_mark.sub(lambda mark: mark[0].replace(_BREAK, ""), text)

    def _spell_tokens(self, ids: Tokens) -> str:
        return self._decode([self.end, *ids]).removeprefix(self._closing)

    def spell(self, ids: Tokens) -> str:
        return self._spell(ids)

    def _apply(self, messages: Sequence[Json], tools: str, thinking: bool | None, *, ask: bool) -> str:
        options: dict[str, Any] = {} if self._inner.chat_template else dict(self._plain)
        options |= {"tools": json.loads(tools)} if tools else {}
        options |= {} if thinking is None else {"enable_thinking": thinking}
        try:
            text: str = self._inner.apply_chat_template(
                list(messages), add_generation_prompt=ask, tokenize=False, date_string=_DAY, **options
            )
        except (TemplateError, TypeError) as error:
            raise SteerworldError(
                f"The model's chat template refuses this episode ({error}); choose another."
            ) from error
        return text

    def _message(self, message: Message) -> Json:
        role, content, call = message
        content = self._defused(content, sum(THINKING_TAGS, ()) if role == "assistant" else ())
        if role == "tool" and self._has_results:
            return {"role": role, "content": content, "tool_call_id": _CALL_ID}
        if call:
            call = Call(*map(self._defused, call))
            if self._writes_calls:
                return _structured(Message(role, content, call))
            content += call.pythonic.join(PYTHONIC_TAGS) if PYTHONIC_TAGS[0] in self._marks else call.text
        return {"role": "user" if role == "tool" else role, "content": content}

    def _render_messages(self, messages: tuple[Message, ...], tools: str, thinking: bool | None, ask: bool) -> str:
        system, first, *rest = messages
        if tools and not self._lists_tools:
            system, tools = Message("system", joined(system.content, _HOW_TO_CALL + tools)), ""
        opening = [system, first] if self._has_system else [Message("user", joined(system.content, first.content))]
        return self._apply([*map(self._message, [*opening, *rest])], self._defused(tools), thinking, ask=ask)

    def render(self, messages: tuple[Message, ...], tools: str, thinking: bool | None) -> str:
        return self._render(messages, tools, thinking, True)

    def answer(self, reply: Message, thinking: bool | None) -> Tokens:
        asked = (Message("system", "s"), Message("user", "u"))
        prompt, whole = self.render(asked, "", thinking), self._render((*asked, reply), "", thinking, False)
        if not whole.startswith(prompt):
            # The template writes a past reply in another way than it asks for a new one.
            prompt = self._render((*asked, Message("assistant", "(2)")), "", thinking, False).partition("(2)")[0]
        if not whole.startswith(prompt):
            return (*self.continuation(reply.content + (reply.call.text if reply.call else "")), self.end)
        tokens = self.tokenize(whole[len(prompt) :], continued=True)
        stop = next((index for index, token in enumerate(tokens) if token in self._stops), None)
        return (*tokens, self.end) if stop is None else tokens[: stop + 1]

    def between(self, told: Message, thinking: bool | None) -> Tokens:
        """From the end of a reply, through what the model is told next, to where its next reply begins."""
        reply = Message("assistant", "", Call("called", "{}")) if told.role == "tool" else Message("assistant", "(2)")
        past = (Message("system", "s"), Message("user", "u"), reply)
        before, _, after = self.render((*past, told._replace(content=_PROBE)), "", thinking).partition(_PROBE)
        opening = before[max(before.rfind(self._closing), 0) :]
        return self.tokenize(opening + self._defused(told.content) + after, continued=True)

    def save(self, folder: Path) -> None:
        self._inner.save_pretrained(folder)


def _structured(message: Message) -> Json:
    assert message.call is not None
    function = {"name": message.call.name, "arguments": json.loads(message.call.arguments)}
    calls = [{"id": _CALL_ID, "type": "function", "function": function}]
    return {"role": message.role, "content": message.content, "tool_calls": calls}
