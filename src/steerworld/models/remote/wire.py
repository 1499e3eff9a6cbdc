"""The chat completions format: what is sent, and what is read from the answer."""

import json
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from steerworld.core.calls import Call, call_text, is_call
from steerworld.core.types import Json
from steerworld.models.calls import split_thinking
from steerworld.models.dialogue import Dialogue, Message

_BYTES_PER_TOKEN = 3
"""A low estimate that errs toward short prompts. The server's tokenizer is unknown, and most give about four."""
_FRAMING = 12


def _size(text: str) -> int:
    """Estimate the number of tokens in the text."""
    return len(text.encode("utf-8", "replace")) // _BYTES_PER_TOKEN


@dataclass(frozen=True, kw_only=True)
class Request:
    """A request for the reply in the dialogue's last round."""

    dialogue: Dialogue
    context: int
    max_tokens: int
    temperature: float
    seed: int
    history: int | None = None
    thinking: bool | None = None

    def body(self, model: str) -> dict[str, Json]:
        """Return the JSON body, with the dialogue fitted to the context."""
        dialogue = self.dialogue.fitted(
            _size,
            header=_size(self.dialogue.system + self.dialogue.preface + self.dialogue.tools),
            framing=_FRAMING,
            context=self.context,
            reserve=self.max_tokens,
            history=self.history,
        )
        messages = _messages(dialogue.messages(len(dialogue.rounds) - 1))
        body = {"model": model, "messages": messages, "temperature": self.temperature, "max_tokens": self.max_tokens}
        # Greedy requests carry no seed, so that equal ones are equal in the cache too.
        body |= {"seed": self.seed % 2**31} if self.temperature else {}
        body |= {"tools": json.loads(dialogue.tools)} if dialogue.tools else {}
        return body | ({} if self.thinking is None else {"chat_template_kwargs": {"enable_thinking": self.thinking}})


def _messages(messages: Sequence[Message]) -> list[dict[str, Json]]:
    """Return the messages as they are sent. A run of calls is one message, and each result has its call's ID."""
    sent: list[dict[str, Json]] = []
    unanswered: deque[str] = deque()
    for index, (role, content, call) in enumerate(messages):
        if not (call and unanswered):
            sent.append({"role": role, "content": content})
        if role == "tool":
            sent[-1]["tool_call_id"] = unanswered.popleft()
        if call:
            unanswered.append(f"call{index:05}")
            made = {"id": unanswered[-1], "type": "function", "function": call._asdict()}
            sent[-1].setdefault("tool_calls", []).append(made)
    return sent


@dataclass(frozen=True, kw_only=True)
class Reply:
    """An endpoint's reply. `complete` is False if it was cut off or filtered, and `error` is set after an outage."""

    text: str = ""
    thinking: str = ""
    calls: tuple[str, ...] = ()
    """The tool calls that the server parsed, in order, each as an action's text."""
    complete: bool = False
    error: str = ""


def _action_text(function: Json) -> str:
    """Return a call as an action. One with broken arguments is the model's mistake, which the environment is to see."""
    if call := Call.of(function["name"], function.get("arguments", {})):
        return call.text
    written = json.dumps(function, ensure_ascii=False)
    return written if is_call(written) else call_text(function["name"], function.get("arguments"))


def read_reply(choice: Json) -> Reply:
    """Parse one choice of a chat completion. Raise KeyError, TypeError or AttributeError if it is malformed."""
    message = choice["message"]
    content = message.get("content") or ""
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    thinking, text = split_thinking(content)
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    reasoning = message.get("reasoning_content") or message.get("reasoning")
    return Reply(
        text=json.dumps(functions[0], ensure_ascii=False) if functions else text,
        thinking=reasoning.strip() if isinstance(reasoning, str) else thinking,
        calls=tuple(map(_action_text, functions)),
        complete=choice.get("finish_reason") not in ("length", "content_filter"),
    )
