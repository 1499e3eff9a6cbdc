"""Tool calls and thinking, as models write them. Their output is parsed, and never evaluated."""

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress

from steerworld.core.calls import Call
from steerworld.core.types import Json, Tool

THINKING_TAGS = (("<think>", "</think>"), ("[THINK]", "[/THINK]"))
PYTHONIC_TAGS = ("<|tool_call_start|>", "<|tool_call_end|>")
_LONGEST = 1 << 17
_OPENER = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<\|python_tag\|>|<\|tool_call_start\|>|^\s*```(?:json)?")
_FUNCTION = re.compile(r"\s*<function=([\w.-]+)>(.*?)</function>", re.DOTALL)
_NAMED = re.compile(r"([\w.-]+)(?:\[CALL_ID\]\w*)?\[ARGS\]")


def split_thinking(text: str) -> tuple[str, str]:
    """The thinking and the rest. The prompt may have opened the thinking, and a length limit may have cut it off."""
    for opening, closing in THINKING_TAGS:
        if closing in text or text.lstrip().startswith(opening):
            thinking, _, rest = text.partition(closing)
            return thinking.strip().removeprefix(opening).strip(), rest.strip()
    return "", text.strip()


def with_thinking(thinking: str, text: str) -> str:
    return f"<think>\n{thinking}\n</think>\n\n{text}" if thinking else text


def before_call(text: str) -> str:
    """What a reply says before it makes its call."""
    opener = None if _read_call(text) else _OPENER.search(text)
    return text[: opener.start()].strip() if opener else ""


def parse_call(text: str, tools: Sequence[Tool] = ()) -> Call | None:
    """The first call in a reply: Qwen's, Mistral's, Llama's, LFM2's or plain JSON. None if there is no whole one."""
    opener = _OPENER.search(text)
    rest = text[opener.end() :] if opener else ""
    return _read_call(text) or _read_call(rest) or _from_tags(rest, tools)


def _from_tags(text: str, tools: Sequence[Tool]) -> Call | None:
    """Qwen3-Coder's form does not quote text, so only the tool's schema can tell "7" from 7."""
    function = _FUNCTION.match(text) if len(text) <= _LONGEST else None
    if function is None:
        return None
    schema: Json = next((tool.parameters for tool in tools if tool.name == function[1]), None)
    arguments = {}
    for piece in function[2].split("</parameter>")[:-1]:
        key, _, value = piece.lstrip().removeprefix("<parameter=").partition(">")
        arguments[key] = value = value.removeprefix("\n").removesuffix("\n")
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if "string" not in schema["properties"][key]["type"]:
                arguments[key] = json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return Call.of(function[1], arguments)


def _read_call(text: str) -> Call | None:
    """The call with which the text begins."""
    body = text.strip() if len(text) <= _LONGEST else ""
    try:
        if named := _NAMED.match(body):
            return Call.of(named[1], json.JSONDecoder().raw_decode(body[named.end() :].lstrip())[0])
        if re.match(r"\[\s*[A-Za-z_][\w.]*\(", body):
            return _from_python(body.partition(PYTHONIC_TAGS[1])[0])
        value, _ = json.JSONDecoder().raw_decode(body)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    call = value[0] if isinstance(value, list) and value else value
    if not isinstance(call, dict):
        return None
    return Call.of(call.get("name"), call.get("arguments", call.get("parameters", {} if len(call) == 1 else None)))


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(json.loads(node.id))  # Only true, false and null are JSON.


def _from_python(text: str) -> Call | None:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text, mode="eval").body
    call = tree.elts[0] if isinstance(tree, ast.List) else None
    if not isinstance(call, ast.Call) or call.args or not all(item.arg for item in call.keywords):
        return None
    name = ast.unparse(call.func)
    arguments = {item.arg: ast.literal_eval(_JsonWords().visit(item.value)) for item in call.keywords}
    return Call.of(name, arguments) if re.fullmatch(r"[\w.]+", name) else None
