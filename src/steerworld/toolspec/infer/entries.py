"""Puts together the parts of a tool's entry that need no search: its input, its kind, and its paging."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce

from steerworld.core.types import Json, Tool
from steerworld.core.values import ABSENT, JsonPath, field_of, leaves, part_at, pattern_of, with_part
from steerworld.toolspec.infer.calls import Call, Study, reads_as_error, share, verb_of
from steerworld.toolspec.infer.references import named_by_references
from steerworld.toolspec.model import Paging
from steerworld.toolspec.schemas import Validator, infer_schema, is_schema
from steerworld.toolspec.templates import as_text
from steerworld.toolspec.validation import meant_by

PAGE = re.compile(
    r"page(?:_?(?:number|index|token))?|offset|cursor|skip|after|starting_after|next_?token", re.IGNORECASE
)
MORE = re.compile(r"(?:\w+\.)?(?:has_?(?:more|next\w*)|next(?:_?(?:page|cursor|token|offset)\w*)?|more)", re.IGNORECASE)
_FEW = 3
_LIMITS = (
    "enum",
    "pattern",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minItems",
    "maxItems",
    "minLength",
    "maxLength",
)


def input_of(tool: Tool, calls: Sequence[Call]) -> Json:
    """Return the tool's declared input schema, or infer one.

    A limit that a logged call broke is dropped, since the tool has its own answer to such a call.
    """
    good = [call.args for call in calls if not call.refused]
    schema = tool.parameters if is_schema(tool.parameters) else infer_schema(good or [{}])
    schema = schema if schema is tool.parameters or len(good) >= _FEW else _relaxed(schema, (), ["required"])
    validator = Validator(schema, "")
    for call in calls:
        for keywords in (_LIMITS, ("required", "type", "additionalProperties")):
            if not (fault := validator.fault(call.args)):
                break
            if (
                relaxed := _relaxed(schema, fault.trail, set(keywords) - (set() if fault.trail else {"type"}))
            ) != schema:
                schema, validator = relaxed, Validator(relaxed, "")
    return schema


def paging_of(calls: Sequence[Call]) -> Paging | None:
    by = tuple(dict.fromkeys(name for call in calls for name in call.args if PAGE.fullmatch(name)))
    patterns = (pattern_of(path) for call in calls for path, _ in leaves(call.shown))
    return Paging(by=by, more=next(filter(MORE.fullmatch, patterns), "")) if by else None


def ends_conversation(calls: Sequence[Call]) -> bool:
    return len(calls) >= _FEW and all(call.last for call in calls)


def _is_acknowledgement(call: Call, stamps: Collection[str]) -> bool:
    """Return whether a result only says that something was done, and tells nothing that the call did not give."""
    given = {as_text(leaf) for _, leaf in leaves(call.args)}
    told = [leaf for path, leaf in leaves(call.shown) if as_text(leaf) not in given and field_of(path) not in stamps]
    rest = reduce(
        lambda text, one: text.replace(one, ""), sorted(given, key=len, reverse=True), " ".join(map(as_text, told))
    )
    return bool(call.text.strip()) and len(told) < 5 and not re.search(r"\d", rest)


def is_silent_write(study: Study, tool: str, readers: Collection[str]) -> bool:
    """Return whether a tool that was never seen to change anything may still write.

    It does not if tasks are won with calls of it that their references lack. Otherwise it does if the references
    have it, if it only acknowledges a call about some record, or, failing all that, if its name says so.
    """
    calls, named = study.successes(tool), named_by_references(study).get(tool, [])
    if ends_conversation(calls):  # It matters how a conversation is closed, but not in whose own words.
        return share(named) > 0.9 and not any(
            isinstance(leaf, str) and " " in leaf for call in calls for _, leaf in leaves(call.args)
        )
    is_listing = verb_of(tool) == "read" and any(
        len({one.name for one in call.sightings if not one.path}) > 2 for call in calls
    )
    if is_listing or (tool in readers and study.lean(tool) != "write") or (named and share(named) < 0.6):
        return False
    lookups = [name for name, one in study.entries[tool].select.items() if one.key.startswith("args")]
    has_subject = any(call.run.selections[name].names for call in calls for name in lookups)
    is_acknowledged = (
        share(_is_acknowledgement(call, study.noise) for call in calls) > 0.9
        and len({call.form for call in calls}) <= 2
    )
    if study.lean(tool) == "read":
        return bool(named) and is_acknowledged and (has_subject or len(named) > 2)
    return (
        study.lean(tool) == "write"
        or (bool(named) and (has_subject or is_acknowledged))
        or (is_acknowledged and has_subject)
    )


def _relaxed(schema: Json, path: JsonPath, keywords: Collection[str]) -> Json:
    """Return a schema without these keywords for the value at a path."""
    if not isinstance(schema, dict) or not path:
        return (
            {key: part for key, part in schema.items() if key not in keywords} if isinstance(schema, dict) else schema
        )
    step: JsonPath = ("items",) if isinstance(path[0], int) else ("properties", path[0])
    inner = part_at(schema, step)
    return schema if inner is ABSENT else with_part(schema, step, _relaxed(inner, path[1:], keywords))


def drop_invalid_calls(study: Study) -> None:
    """Drop the calls that steerworld itself refused for their arguments, and the arguments that the agent misspelt.

    A spec that names a misspelt argument fails validation. A refused call that has one is dropped whole.
    """
    dropped = set()
    for tool, calls in study.calls.items():
        names = Counter(name for call in calls if not call.flagged and not reads_as_error(call) for name in call.args)
        schema = study.declared[tool].parameters or {"properties": names}
        for call in calls:
            args = {name: one for name, one in call.args.items() if not meant_by(name, schema)}
            if call.text.startswith((f"Error: invalid arguments for {tool}", f"Error: there is no tool {tool!r}")) or (
                args != call.args and (call.flagged or reads_as_error(call))
            ):
                dropped.add(call)
            call.args = args
    for _, calls, _ in study.conversations:
        calls[:] = [call for call in calls if call not in dropped]
    del study.calls
