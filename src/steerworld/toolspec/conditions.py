"""A goal that is stated as a condition on the end state, in CEL."""

import difflib
import re
from itertools import islice

from steerworld.core.errors import unknown
from steerworld.core.types import Json
from steerworld.core.values import ABSENT, is_identifier, nodes
from steerworld.toolspec.database import SINGLETONS, Database
from steerworld.toolspec.end_state import EndState
from steerworld.toolspec.expressions import evaluate, names_in
from steerworld.toolspec.model import STATE
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import Unknown

_START, _CHANGED = "start", "changed"
_FIELD, _QUOTED = re.compile(r"\.([A-Za-z_]\w*)\b(?!\()"), re.compile(r"""'[^']*'|"[^"]*\"""")


def _table_names(toolbox: Toolbox) -> list[str]:
    return list(dict.fromkeys([*toolbox.spec.records, *toolbox.tables, STATE]))


def require_condition(condition: str, toolbox: Toolbox) -> None:
    """Raise unless the condition is an expression over the spec's tables, with no field that looks misspelt."""
    known = [*_table_names(toolbox), _START, _CHANGED]
    if strange := names_in(condition).difference(known):
        raise unknown("table", min(strange), known)
    examples = [toolbox.spec.start, *(list(islice(rows.values(), 50)) for rows in toolbox.tables.values())]
    fields = {str(path[-1]) for path, _ in nodes(examples) if path and not is_identifier(str(path[-1]))}
    fields |= {*known, *(name for kind in toolbox.spec.records.values() for name in kind.fields)}
    written = repr([tool.effects for tool in toolbox.spec.tools.values()])
    for name in _FIELD.findall(_QUOTED.sub("''", condition)):
        is_strange = name not in fields and not re.search(rf"\b{name}\b", written)
        if is_strange and difflib.get_close_matches(name, fields, cutoff=0.8):
            raise unknown("field", name, fields)


def _tables(database: Database, names: list[str]) -> dict[str, Json]:
    def table(name: str) -> Json:
        if name in SINGLETONS:
            return database.find(SINGLETONS[name])
        rows = ((key, database.find((name, key))) for key in list(database.keys(name)))
        return {key: row for key, row in rows if row is not None}

    return {name: table(name) for name in names}


def unmet(condition: str, end: EndState, toolbox: Toolbox) -> str:
    """Return why a conversation's end state does not surely meet the condition, or "" if it does."""
    names = [name for name in _table_names(toolbox) if name in condition]
    changed = [table if table == STATE else f"{table}.{key}" for table, key in end.records]
    start = _tables(end.start, names) if _START in names_in(condition) else {}
    holds = evaluate(condition, {_START: start, _CHANGED: changed} | _tables(end.database, names))
    if isinstance(holds, Unknown):
        return f"the spec is not sure whether this holds: {condition}"
    if holds is ABSENT:
        return f"this meets a record or a field that is not there: {condition}"
    return "" if holds is True else f"this does not hold: {condition}"
