"""The chat completions format: what is sent, and what is read from the answer."""

import json
from dataclasses import dataclass

from steerworld.core.calls import Call
from steerworld.core.types import Json
from steerworld.models.calls import split_thinking
from steerworld.models.dialogue import Dialogue, Message

_BYTES_A_TOKEN = 3
"""The server's tokenizer is not known. Most give about four bytes a token, so this errs toward short prompts."""
_FRAMING = 12


def _size(text: str) -> int:
    return len(text.encode("utf-8", "replace")) // _BYTES_A_TOKEN


@dataclass(frozen=True, kw_only=True)
class Request:
    """For the reply in the dialogue's last round."""

    dialogue: Dialogue
    context: int
    max_tokens: int
    temperature: float
    seed: int
    history: int | None = None
    thinking: bool | None = None

    def body(self, model: str) -> dict[str, Json]:
        dialogue = self.dialogue.fitted(
            _size,
            header=_size(self.dialogue.system + self.dialogue.preface + self.dialogue.tools),
            framing=_FRAMING,
            context=self.context,
            reserve=self.max_tokens,
            history=self.history,
        )
        messages = [_message(*pair) for pair in enumerate(dialogue.messages(len(dialogue.rounds) - 1))]
        body = {"model": model, "messages": messages, "temperature": self.temperature, "max_tokens": self.max_tokens}
        # Greedy requests carry no seed, so that equal ones are equal in the cache too.
        body |= {"seed": self.seed % 2**31} if self.temperature else {}
        body |= {"tools": json.loads(dialogue.tools)} if dialogue.tools else {}
        return body | ({} if self.thinking is None else {"chat_template_kwargs": {"enable_thinking": self.thinking}})


def _message(index: int, message: Message) -> dict[str, Json]:
    plain: dict[str, Json] = {"role": message.role, "content": message.content}
    if message.role == "tool":
        plain["tool_call_id"] = f"call{index - 1:05}"
    if message.call:
        plain["tool_calls"] = [{"id": f"call{index:05}", "type": "function", "function": message.call._asdict()}]
    return plain


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str = ""
    thinking: str = ""
    call: Call | None = None
    complete: bool = False
    error: str = ""


def read_reply(choice: Json) -> Reply:
    """Raises KeyError, TypeError or AttributeError if it is not a chat completion's choice."""
    message = choice["message"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    thinking, text = split_thinking(content)
    call = None
    if calls := message.get("tool_calls"):
        function = calls[0]["function"]
        # A call whose arguments are broken is the model's mistake, and the environment is to see it.
        call, text = Call.of(function["name"], function.get("arguments", {})), json.dumps(function, ensure_ascii=False)
    apart = message.get("reasoning_content") or message.get("reasoning")
    return Reply(
        text=text,
        thinking=apart.strip() if isinstance(apart, str) else thinking,
        call=call,
        complete=choice.get("finish_reason") not in ("length", "content_filter"),
    )
