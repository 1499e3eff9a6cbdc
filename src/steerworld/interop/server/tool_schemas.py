"""What MCP says of a tool beside its input: annotations, an output schema, and results that always fit that schema."""

import json
import re
from itertools import islice

from steerworld.core.types import Json
from steerworld.core.values import ABSENT, is_map, parsed
from steerworld.toolspec.codecs import decode, encode
from steerworld.toolspec.expressions import names_in
from steerworld.toolspec.model import Effect, Selector, ToolEntry, Tree
from steerworld.toolspec.program import effect_expressions
from steerworld.toolspec.schemas import Validator
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.trees import SPREAD, form_of

_RESULT, _SAMPLED_ROWS = "result", 200
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array", dict: "object"}
_PATH = re.compile(r"(\w+)(?:\.(\w+))?")
_STRING: Json = {"type": "string"}


def _is_fixed_by_arguments(expression: str) -> bool:
    """Return whether an expression has the same value whenever the arguments are the same."""
    return {*names_in(expression)} <= {"args"} and not re.search(r"\w\s*\(", expression)


def _is_repeatable(effect: Effect, tool: ToolEntry) -> bool:
    """Return whether an effect is sure to change nothing when the same call is made again."""
    lookup = tool.select.get(effect.record)
    if lookup is None or not lookup.key or lookup.within or lookup.each or not (effect.set or effect.delete):
        return False
    return not effect.after and all(map(_is_fixed_by_arguments, (lookup.key, *effect_expressions(effect))))


def hints_of(tool: ToolEntry | None) -> dict[str, bool]:
    """Return the hints of which the spec is sure. For each that is left out, MCP assumes the worst."""
    if tool is None:
        return {}
    written = [place for place in tool.shows if place.written]
    if tool.kind == "read" and not (tool.effects or written or tool.ends):
        return {"read_only_hint": True, "destructive_hint": False, "idempotent_hint": True}
    hints = {"read_only_hint": False}
    is_known = tool.opaque is None and not (tool.unseen or tool.function or tool.ends)
    if any(not effect.create for effect in tool.effects) or any(not place.new for place in written):
        hints["destructive_hint"] = True
    elif is_known and tool.effects and not any("args" in names_in(one.key) for one in tool.effects if one.key):
        hints["destructive_hint"] = False  # A record made under a key that the caller gives might replace another.
    if is_known and tool.effects and all(_is_repeatable(effect, tool) for effect in tool.effects):
        hints["idempotent_hint"] = True
    return hints


def _type_of(values: list[Json]) -> Json:
    """Return the schema of a field with these values. Any field may turn out to be null."""
    kinds = sorted({_TYPES[type(value)] for value in values if type(value) in _TYPES})
    return {"type": [*kinds, "null"]} if kinds else {}


def _loosened(schema: Json) -> Json:
    """Return only the types, fields and descriptions of a schema. Its other limits may rest on a few examples."""
    if not isinstance(schema, dict):
        return {}
    kept = {key: schema[key] for key in ("type", "description") if key in schema}
    kept |= {"items": _loosened(schema["items"])} if "items" in schema else {}
    fields = schema.get("properties")
    return kept | ({"properties": {name: _loosened(one) for name, one in fields.items()}} if fields else {})


class _ResultTypes:
    """Works out the schema of a tool's result from its tree. It shows the names of fields, and never their values."""

    def __init__(self, toolbox: Toolbox, tool: ToolEntry) -> None:
        self._toolbox, self._tool = toolbox, tool

    def _record(self, table: str, selector: Selector) -> Json:
        rows = [row for row in islice(self._toolbox.tables.get(table, {}).values(), _SAMPLED_ROWS) if not is_map(row)]
        declared = kind.fields if (kind := self._toolbox.spec.records.get(table)) else ()
        names = selector.fields or dict.fromkeys((*declared, *(name for row in rows for name in row)))
        fields: dict[str, Json] = {
            name: {} if name in selector.pick else _type_of([row.get(name) for row in rows]) for name in names
        }
        return {"type": "object", "properties": fields | {name: {} for name in selector.adds}}

    def _named(self, name: str) -> Json:
        """Return the schema of a name that the tool's expressions can read."""
        selector, table = self._tool.select.get(name), name.removeprefix("new_")
        if name == "args":
            return _loosened(self._tool.input)
        if selector is None:
            created = name != table and any(effect.create == table for effect in self._tool.effects)
            return self._record(table, Selector()) if created and name not in self._tool.values else {}
        if selector.join or selector.within or selector.each:
            return {}
        record = self._record(selector.table, selector)
        return record if selector.key or selector.one else {"type": "array", "items": record}

    def of(self, tree: Tree) -> Json:
        if isinstance(tree, list):
            return {"type": "array"}
        if isinstance(tree, str):
            if (constant := parsed(tree)) is not ABSENT and type(constant) in _TYPES:
                return {"type": _TYPES[type(constant)]}
            if path := _PATH.fullmatch(tree):
                whole = self._named(path[1])
                return whole.get("properties", {}).get(path[2], {}) if path[2] else whole
            return _STRING if re.fullmatch(r"'[^'\\]*'", tree) else {}
        if not isinstance(tree, dict):
            return {}
        if form := form_of(tree):
            if form == "$encode" or "$join" in tree:
                return _STRING
            if form == "$each":
                return {"type": "object"} if "$key" in tree else {"type": "array", "items": self.of(tree["$give"])}
            return self.of(tree[form]) if form == "$guess" else {"type": "array"} if form == "$concat" else {}
        fields: dict[str, Json] = {}
        for name, part in tree.items():
            fields |= self.of(part).get("properties", {}) if name == SPREAD else {str(name): _nullable(self.of(part))}
        return {"type": "object", "properties": fields}


def _nullable(schema: Json) -> Json:
    kinds = schema.get("type")
    return schema | {"type": [kinds, "null"]} if isinstance(kinds, str) and kinds != "null" else schema


def _result_schema(toolbox: Toolbox | None, name: str) -> Json:
    if toolbox is None or (tool := toolbox.spec.tools.get(name)) is None:
        return {}
    if tool.text or (tool.format or toolbox.spec.format).startswith("labels"):
        return _STRING
    if tool.result is not None and not tool.function and (derived := _ResultTypes(toolbox, tool).of(tool.result)):
        return derived
    return (
        {} if tool.output.texts and tool.output.json else _STRING if tool.output.texts else _loosened(tool.output.json)
    )


def _value_of(text: str) -> Json:
    """Return what a text in JSON, YAML or Python's notation stands for, or else the text itself."""
    try:
        value = parsed(text)
        value = json.loads(encode(decode(text)[0], "json")) if value is ABSENT else value
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except (ValueError, RecursionError):  # It holds a number or a character that JSON-RPC cannot carry.
        return text
    return value


class OutputForm:
    """A tool's output schema, and the structured content of its results.

    MCP wants an object, so any other value is put under `result`. A client rejects content that breaks the schema, and
    the spec may be wrong about a result. So no field is required, and a result that still does not fit is given as text
    under a key that the schema leaves free.
    """

    def __init__(self, toolbox: Toolbox | None, name: str, *, is_text: bool = False) -> None:
        result = _STRING if is_text else _result_schema(toolbox, name)
        self._is_text, self._text_key = result == _STRING, "text"
        is_object = "object" in result.get("type", "object")
        self.schema: Json = (result if is_object else {"properties": {_RESULT: result}}) | {"type": "object"}
        while self._text_key in self.schema.get("properties", {}):
            self._text_key += "_"
        self._validator = Validator(self.schema, f"The output of {name}")

    def content(self, text: str) -> dict[str, Json]:
        value = text if self._is_text else _value_of(text)
        content = value if isinstance(value, dict) else {_RESULT: value}
        return {self._text_key: text} if self._validator.fault(content) else content
