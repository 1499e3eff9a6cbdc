"""Keeps what making tasks needs of the logs: some values of each argument, and the state that tasks start from."""

import json
import re
from collections import Counter
from collections.abc import Sequence

from steerworld.core.types import Json
from steerworld.core.values import is_number
from steerworld.data.redaction import is_secret_field
from steerworld.toolspec.drawing.calls import slots_of
from steerworld.toolspec.infer.calls import Study, grouped, spread

_KEPT, _LONGEST, _LARGEST_START = 6, 80, 300_000


def _form(value: Json) -> str:
    if not isinstance(value, str):
        return str(is_number(value) and value > 0)
    return re.sub(r"[^\W\d_]+(?: [^\W\d_]+)*", "a", re.sub(r"\d+", "9", value))


def _usual(values: Sequence[Json]) -> list[Json]:
    """Return the values that have one of the usual forms. An agent's odd ones would make odd tasks."""
    forms = Counter(map(_form, values))
    usual = [one for one in values if 3 * forms[_form(one)] >= max(forms.values())]
    if not all(map(is_number, usual)):
        return usual
    return sorted(usual)[len(usual) // 10 : len(usual) - len(usual) // 10]


def _sample(name: str, values: Sequence[Json]) -> dict[str, Json]:
    """Return some of the values, and whether the argument is `free` to take others like them."""
    if is_secret_field(name) and all(isinstance(one, str) for one in values):
        return {"values": ["amber stone", "quiet river"], "free": True}
    counts = Counter(_usual(values))
    is_free = len(counts) >= _KEPT and sum(count == 1 for count in counts.values()) >= 0.5 * len(counts)
    kept = spread(list(counts), _KEPT) if is_free else [value for value, _ in counts.most_common(2 * _KEPT)]
    return {"values": [one[:_LONGEST] if is_free and isinstance(one, str) else one for one in kept]} | (
        {"free": True} if is_free else {}
    )


def samples_of(study: Study) -> dict[str, dict[str, Json]]:
    """Return the samples of each tool that has any, from its successful calls. A value counts once a conversation."""
    pairs = (
        pair
        for one in spread(study.conversations, 300)
        for pair in dict.fromkeys(
            (slot, value)
            for call in one.calls
            for slot, value in (() if call.refused else slots_of(call.tool, None, call.args))
            if value is not None and not isinstance(value, dict | list)
        )
    )
    found: dict[str, dict[str, Json]] = {}
    for slot, values in sorted(grouped(pairs).items(), key=lambda item: item[0].tool):
        found.setdefault(slot.tool, {})[slot.path] = _sample(slot.name, values)
    return found


def shared_start(study: Study) -> Json:
    """Return the nested state with which every conversation starts, or None if they differ or it is too large."""
    first, *others = (one.task.spec.state for one in study.conversations) if study.conversations else (None,)
    is_shared = study.spec.task_state and all(state == first for state in others)
    return first if is_shared and len(json.dumps(first)) <= _LARGEST_START else None
