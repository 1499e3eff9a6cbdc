"""Finds why a directive cannot hold at a step: either it does not apply to the step, or it contradicts the ledger."""

import json

from steerworld.core.directives import parse_path
from steerworld.core.ledger import Objection
from steerworld.core.types import Directive, Json
from steerworld.core.values import (
    ABSENT,
    JsonPath,
    key_of,
    matching,
    part_at,
    pattern_of,
    same,
)
from steerworld.domains.tools.agreement import copy_sources, is_copy
from steerworld.domains.tools.ids import new_key_fault
from steerworld.domains.tools.rules import failure_reason
from steerworld.domains.tools.tracker import ToolTracker
from steerworld.toolspec.calls import BoundCall
from steerworld.toolspec.expressions import evaluate_sorted
from steerworld.toolspec.model import Shown
from steerworld.toolspec.schemas import Validator
from steerworld.toolspec.selectors import Name
from steerworld.toolspec.steered import pins_of
from steerworld.toolspec.templates import as_text


def _skeleton(trail: JsonPath, value: Json) -> Json:
    """Return the smallest JSON value that has `value` at this path."""
    for key in reversed(trail):
        value = [*[None] * key, value] if isinstance(key, int) else {key: value}
    return value


def _schema_at(schema: Json, trail: JsonPath) -> Json:
    """Return the schema of the part at this path, or ABSENT if the schema does not name it."""
    for key in trail:
        schema = part_at(schema, ("items",) if isinstance(key, int) else ("properties", key))
    return schema


def _shown_name(call: BoundCall, place: Shown, at: JsonPath) -> Name | None:
    """Return the name of the record at this path of the result, if the selectors determine it."""
    found = [call.selections[place.among]] if place.among else call.selections.values()
    names = [name for one in found for name in one.names if name[0] == place.table]
    index = next((key for key in at if isinstance(key, int)), 0)
    return names[index] if index < len(names) and (place.among or len(names) == 1) else None


def required_value(ledger: ToolTracker, call: BoundCall, trail: JsonPath) -> Json:
    """Return the value that the ledger requires at this path of the result, or ABSENT if it requires none."""
    for place in call.tool.shows:
        for at, _ in matching(_skeleton(trail, 0), place.at):
            inner = trail[len(at) :]
            if at != trail[: len(at)] or not inner:
                continue
            if inner[0] in place.echoes:
                return part_at(evaluate_sorted(place.echoes[str(inner[0])], call.sure), inner[1:])
            name = None if place.new or place.pick else _shown_name(call, place, at)
            if name and inner[0] not in (*place.changes, *place.apart):
                return part_at(ledger.known.sure.get(*name), inner)
    return ABSENT


def _pin(ledger: ToolTracker, call: BoundCall, path: str, value: Json) -> Objection | None:
    """Return why the result cannot have this value at this path, or None if it can."""
    trail, said = parse_path(path), f"{path:.60} cannot be {as_text(value):.60}"
    known, schema = required_value(ledger, call, trail), _schema_at(call.tool.output.json, trail)
    if known is not ABSENT:
        return None if same(known, value) else Objection(f"{said}, since the ledger has {as_text(known):.60}")
    parent = _schema_at(call.tool.output.json, trail[:-1])
    required = parent.get("required", ()) if isinstance(parent, dict) else ()
    if schema is ABSENT and trail[-1] not in required and (call.tool.output.json or call.tool.output.texts):
        return Objection(f"the results of {call.name} have no {path:.60}", contradicts=False)
    if schema is not ABSENT and "$ref" not in json.dumps(schema) and (fault := Validator(schema, path).fault(value)):
        return Objection(f"{said}: {fault.reason}")
    if (allowed := copy_sources(call, pattern_of(trail))) and not is_copy(value, allowed):
        return Objection(f"{said}, since it comes from {', '.join(call.tool.copies[pattern_of(trail)])}")
    toolbox, key = ledger.toolbox, key_of(value)
    for table in (one.table for one in call.tool.shows if one.new):
        is_key = trail[-1] == toolbox.spec.records[table].key
        if is_key and (key is None or new_key_fault((table, key), ledger.known, toolbox)):
            return Objection(f"{said}, since that key is in use or does not fit the pattern")
    return None


def _list_length(call: BoundCall) -> int | None:
    """Return how many items the ledger has for the call's list: a huge number if unknown, None if there is no list."""
    for place in (one for one in call.tool.shows if "[]" in one.at and call.tool.kind != "write"):
        return len(call.facts[place.among] or ()) if place.among else 1 << 30
    schema = call.tool.output.json if isinstance(call.tool.output.json, dict) else {}
    kinds = (part_at(one, ("type",)) for one in (schema, *schema.get("properties", {}).values()))
    return 1 << 30 if "array" in kinds and not call.tool.shows else None


def _too_long(call: BoundCall, most: int) -> Objection | None:
    """Object if the records that the result must show take more than `most` characters."""
    shown = (call.facts[p.among] for p in call.tool.shows if p.among and p.complete and "[]" not in p.at)
    least = sum(len(json.dumps(one, ensure_ascii=False, separators=(",", ":"))) for one in shown)
    return Objection(f"the records that it must show take at least {least} characters") if least > most else None


def objection_to_call(directive: Directive, ledger: ToolTracker, call: BoundCall) -> Objection | None:
    """Return why the directive cannot hold for this call, or None if it can."""
    kind, count, blocked = directive.kind, _list_length(call), failure_reason(call)
    if kind in ("pin", "ending"):
        pins = pins_of(directive)
        against = next(filter(None, (_pin(ledger, call, *pair) for pair in pins.items())), None)
        return Objection(blocked, contradicts=not against) if pins and blocked else against
    if blocked:
        return Objection(blocked, contradicts=False)
    if kind == "length":
        return _too_long(call, directive.value)
    if count is None or (kind == "page_size" and not call.tool.paging):
        return Objection(f"{call.name} has no {'pages' if kind == 'page_size' else 'list'}", contradicts=False)
    if kind == "partial" and count <= directive.value:
        return Objection(f"the ledger has only {count} to list", contradicts=False)
    return None
