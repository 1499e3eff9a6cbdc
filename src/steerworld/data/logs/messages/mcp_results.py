"""Reads an MCP server's answer to a tool call."""

from collections.abc import Iterator

from steerworld.core.types import Json
from steerworld.core.values import parsed
from steerworld.data.logs.events import Event, unread
from steerworld.data.logs.fields import first, listed, text_of


def _block_text(block: Json) -> str | None:
    text = first(block, "text") if first(block, "resource") is None else first(block["resource"], "text")
    if text is None and first(block, "type") not in (None, "resource_link"):
        return None
    return text_of(block if text is None else text)


def _listed_items(texts: list[str | None], structured: Json) -> list[Json] | None:
    """Return the list that a result sends as one block for each item, as the official Python server does, or None."""
    if isinstance(items := first(structured, "result"), list) and len(structured) == 1:
        return items if len(items) == len(texts) and [parsed(text or "") for text in texts] != [items] else None
    objects = [parsed(text or "") for text in texts]
    return objects if len(objects) > 1 and all(isinstance(one, dict) for one in objects) else None


def result_events(id_: str, result: Json, error: Json, *, failed: bool = False) -> Iterator[Event]:
    """Yield the result, and then whatever in it could not be read. `error` is an error of the protocol's, or None.

    The result is the text of its content, which is what a client shows a model, or failing that its structured content.
    """
    if error is not None:
        yield Event("result", text_of(first(error, "message") or error), id=id_, failed=True)
        return
    content = first(result, "content")
    blocks = [
        (block, _block_text(block)) for block in listed([content] if isinstance(content, str) else content, "blocks")
    ]
    text = "\n".join(f"[{block['type']}]" if text is None else text for block, text in blocks)
    if (items := _listed_items([text for _, text in blocks], first(result, "structuredContent"))) is not None:
        text = text_of(items)
    if not text:
        whole = result if result and content is None else None
        value = first(result, "structuredContent", "structured_content", "toolResult")
        text = text_of(whole if value is None else value)
    yield Event("result", text, id=id_, failed=failed or first(result, "isError", "is_error") is True)
    yield from (unread(f"{block['type']} block") for block, text in blocks if text is None)
