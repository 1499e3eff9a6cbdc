"""Opens a tool's result as a value, so that a part can be changed and the rest written back as it was."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from steerworld.core.directives import CUT_KINDS
from steerworld.core.types import Directive, Json
from steerworld.core.values import ABSENT, first_list, parsed, part_at, parts, with_part
from steerworld.toolspec.codecs import Encoded, decode, encode, plain

EMPTY_YAML_LIST = re.compile(r"(\w+): \[\](\n?)")
_BLOCK = ("content", 0, "text")


@dataclass(frozen=True)
class OpenedResult:
    """A result's value, with the way to write another value in the same style. Plain text has the value ABSENT."""

    text: str
    value: Json
    write: Callable[[Json], str]

    @property
    def items(self) -> list[Json] | None:
        """The first list in the result, or None if it has none."""
        return first_list(self.value)[1]

    def with_value(self, value: Json) -> "OpenedResult":
        return replace(self, text=self.write(value), value=value)

    def first(self, count: int) -> "OpenedResult":
        """Return the result with no more than so many items in its list."""
        path, items = first_list(self.value)
        return self.with_value(with_part(self.value, path, items[:count])) if items and count < len(items) else self

    def cut(self, directives: Iterable[Directive]) -> "OpenedResult":
        """Return the result with its list shortened as the directives say. A `length` out of reach is passed over."""
        result = self
        for one in (one for one in directives if one.kind in CUT_KINDS):
            if one.kind != "length":
                result = result.first(one.value or 0)
            elif len(result.text) > one.value:
                result = result._within(one.value)
        return result

    def _within(self, length: int) -> "OpenedResult":
        low, high, best = 0, len(self.items or ()), self
        while low < high:
            if len((shorter := self.first(middle := (low + high) // 2)).text) <= length:
                low, best = middle + 1, shorter
            else:
                high = middle
        return best


def _encoded_as(old: Json, new: Json) -> Json:
    """Return the new value, in which each part that the old one held as a string is such a string again."""
    if isinstance(old, Encoded):
        return Encoded(_encoded_as(old.value, new), old.styles) if isinstance(new, dict | list) else new
    members = [(key, _encoded_as(part_at(old, (key,)), part)) for key, part in parts(new)]
    return dict(members) if isinstance(new, dict) else [part for _, part in members] if isinstance(new, list) else new


def _is_text_block(value: Json) -> bool:
    """Return whether a value is MCP's envelope around one text, whose list of blocks is no list of records."""
    blocks = part_at(value, ("content",))
    is_one = isinstance(blocks, list) and len(blocks) == 1
    return is_one and part_at(blocks, (0, "type")) == "text" and isinstance(part_at(value, _BLOCK), str | Encoded)


def open_result(text: str, style: str = "") -> OpenedResult:
    """Open a result in JSON, YAML or Python. `style` is the one to keep, where the text could be in several."""
    decoded, styles = decode(text)
    if empty := EMPTY_YAML_LIST.fullmatch(text):
        decoded, styles = {empty[1]: []}, ("yaml newline" if empty[2] else "yaml",)
    if not isinstance(decoded, dict | list):
        return OpenedResult(text, parsed(text), lambda value: encode(value, "json"))
    style = style if style in styles else styles[0]
    if not _is_text_block(decoded):
        return OpenedResult(text, plain(decoded), lambda value: encode(_encoded_as(decoded, value), style))
    block = part_at(decoded, _BLOCK)
    inner = open_result(block if isinstance(block, str) else encode(block.value, block.styles[0]))
    copied = ("structuredContent",) if part_at(decoded, ("structuredContent",)) == inner.value is not ABSENT else ()

    def write(value: Json) -> str:
        return encode(with_part(decoded, _BLOCK, inner.write(value)) | dict.fromkeys(copied, value), style)

    return OpenedResult(text, inner.value, write)
