"""Reads the definitions of tools."""

from collections.abc import Iterator

from steerworld.core.types import Json, Tool
from steerworld.data.logs.fields import first, listed, structured, text_of

_GROUPS = ("functionDeclarations", "function_declarations", "tools")
_SCHEMAS = ("parameters", "input_schema", "inputSchema", "parametersJsonSchema", "parameters_json_schema")
_PYTHON_TYPES = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "list": "array"}


def _from_gemini(schema: Json) -> Json:
    """Convert Gemini's form of a schema, which has its types in capitals and may have its keys in snake_case."""
    if not isinstance(schema, dict):
        return list(map(_from_gemini, schema)) if isinstance(schema, list) else schema
    converted = dict[str, Json]()
    for key, value in schema.items():
        start, *rest = key.split("_")
        name = start + "".join(map(str.title, rest))
        if name == "properties" and isinstance(value, dict):
            converted[name] = {field: _from_gemini(one) for field, one in value.items()}
        elif name == "type" and isinstance(value, str):
            converted[name] = value.lower()
        elif value is not None:
            converted[name] = _from_gemini(value) if name in ("items", "anyOf") else value
    if converted.pop("nullable", False) and isinstance(converted.get("type"), str):
        converted["type"] = [converted["type"], "null"]
    return converted


def _from_cohere(parameters: Json) -> Json:
    """Convert the parameters of Cohere's first API, which have Python's types."""
    properties = {
        name: {"type": _PYTHON_TYPES.get(str(first(one, "type")).lower().partition("[")[0], "object")}
        | ({"description": one["description"]} if first(one, "description") else {})
        for name, one in parameters.items()
    }
    required = [name for name, one in parameters.items() if first(one, "required")]
    return {"type": "object", "properties": properties, "required": required}


def _schema(function: Json) -> Json:
    if isinstance(parameters := function.get("parameter_definitions"), dict):
        return _from_cohere(parameters)
    schema = structured(first(function, *_SCHEMAS))
    if isinstance(schema, dict) and "type" not in schema:
        schema = structured(first(schema, "json", "jsonSchema")) or schema
    return _from_gemini(schema) if first(schema, "type") == "OBJECT" else schema or {"type": "object"}


def _function(definition: Json) -> Json:
    inner = first(definition, "function", "custom", "toolSpec", "systemTool")
    return structured(inner) or definition


def _functions(definitions: Json) -> Iterator[Json]:
    """Yield each tool's own object, from a list, from groups of tools, or from an object that has them by name."""
    definitions = structured(definitions)
    if isinstance(definitions, dict):
        if first(definitions, *_GROUPS) is not None or isinstance(first(_function(definitions), "name"), str):
            definitions = [definitions]
        elif all(isinstance(one, dict) for one in definitions.values()):
            definitions = [{"name": name} | one for name, one in definitions.items()]
    for definition in map(structured, listed(definitions, "tools")):
        group = first(definition, *_GROUPS)
        yield from _functions(group) if isinstance(structured(group), list | dict) else [_function(definition)]


def read_tools(definitions: Json) -> tuple[Tool, ...]:
    """Return the tools of a list of definitions, in the form of any supported provider or of MCP.

    Those with no name, such as a provider's own web search, are skipped.
    """
    return tuple(
        Tool(
            name=function["name"],
            description=text_of(function.get("description")),
            parameters=_schema(function),
            read_only=first(first(function, "annotations"), "readOnlyHint") is True,
        )
        for function in _functions(definitions)
        if isinstance(first(function, "name"), str)
    )
