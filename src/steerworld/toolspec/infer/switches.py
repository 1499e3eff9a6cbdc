"""Finds state that no result shows, and that one tool turns on and another off, as logging in and out does."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steerworld.core.types import Json
from steerworld.core.values import is_number, key_of, leaves, parts
from steerworld.toolspec.expressions import constant, path_expression
from steerworld.toolspec.infer.calls import Call, Study, grouped, share, spread, verb_of
from steerworld.toolspec.infer.changes import Changes
from steerworld.toolspec.infer.forms import DATA, is_like
from steerworld.toolspec.model import SESSION, STATE, Effect

Event = tuple[str, Hashable]
"""A tool, with the form of its result."""
_LEAST_FLIPS = 3


class _Switch(NamedTuple):
    field: str
    """The field of the task's state that it is, or "" if it starts off in every conversation."""
    on: Event | None
    off: Event | None


def _outcomes(study: Study) -> Iterator[dict[Call, bool]]:
    """Yield each two-sided outcome that a switch might decide: a refusal in some words, or a flag in a result."""
    refusals = grouped((call.form, call) for calls in study.calls.values() for call in calls if call.refused)
    for calls in refusals.values():
        tools = {call.tool for call in calls}
        yield dict.fromkeys(calls, False) | {call: True for tool in sorted(tools) for call in study.successes(tool)}
    for calls in (study.successes(tool) for tool in study.calls):
        flags = grouped(
            (path, (call, leaf))
            for call in calls
            if call.form != DATA and not call.args
            for path, leaf in leaves(call.shown)
            if isinstance(leaf, bool)
        )
        yield from map(dict, flags.values())


def _best_switch(
    outcome: dict[Call, bool], last: Mapping[Call, list[int]], events: list[Event], fields: list[str]
) -> tuple[int, _Switch] | None:
    """Return the switch that decides an outcome, with the number of calls that nothing simpler explains."""
    calls, wanted = list(outcome), np.array(list(outcome.values()))
    times = np.array([[*last[call], -1] for call in calls])
    is_on, is_set = times[:, :, None] > times[:, None, :], np.maximum(times[:, :, None], times[:, None, :]) >= 0
    options = []
    for name in ("", *fields):
        start = np.array([bool(name and call.before.tables[STATE][""].get(name)) for call in calls])
        for truth in (wanted, ~wanted) if name else (wanted,):
            errors = (np.where(is_set, is_on, start[:, None, None]) != truth[:, None, None]).sum(0)
            used = np.arange(len(events) + 1) < len(events)
            cost = errors + 0.4 * (used[:, None] + 1.0 * used[None, :])
            on, off = np.unravel_index(cost.argmin(), cost.shape)
            options.append(
                (
                    cost[on, off] - 0.1 * bool(name),
                    errors[on, off],
                    errors[-1, -1],
                    _Switch(name, *([*events, None][n] for n in (on, off))),
                )
            )
    _, errors, flips, switch = min(options, key=lambda option: option[0])
    flips = min(flips, wanted.sum(), (~wanted).sum())
    return (int(flips), switch) if errors <= len(calls) // 100 and flips >= _LEAST_FLIPS + 3 * errors else None


def _stored_argument(study: Study, calls: list[Call]) -> list[str]:
    """Return the tool's arguments that are keys or text, with those that results most often show first."""
    names = [
        name for name, value in calls[0].args.items() if key_of(value) and all(name in call.args for call in calls)
    ]
    shown = " ".join(call.text for some in study.calls.values() for call in spread(some, 50))
    rates = {name: share(str(call.args[name]) in shown for call in spread(calls, 30)) for name in names}
    return sorted((name for name in names if rates[name] or name == names[0]), key=lambda name: -rates[name])


def _effects(study: Study, switch: _Switch) -> Iterator[tuple[Event, Effect]]:
    calls = [call for call in study.calls[switch.on[0]] if call.form == switch.on[1]] if switch.on else []
    names = _stored_argument(study, calls)[:1] if calls else []
    starts = [call.before.tables[STATE][""].get(switch.field) for some in study.calls.values() for call in some[:20]]
    is_flag = bool(switch.field) and any(isinstance(one, bool) for one in starts)
    record = STATE if switch.field else SESSION
    name = switch.field or re.sub(r"\W", "_", names[0] if names else f"after_{(switch.on or ('',))[0]}")
    if switch.on:
        yield (
            switch.on,
            Effect(
                record=record, set=name, to=path_expression("args", (names[0],)) if names and not is_flag else "true"
            ),
        )
    if switch.off:
        cleared = constant(next((one for one in starts if not one), None))
        yield (
            switch.off,
            Effect(record=record, set=name, to=cleared) if switch.field else Effect(record=record, remove=name),
        )


def _remembered(study: Study, tools: Collection[str]) -> Iterator[tuple[str, Effect]]:
    """Yield each of these tools that gives the key of what later calls show unasked, as a log-in does."""
    votes: dict[tuple[str, str, str], list[Json]] = defaultdict(list)
    for _, calls, _ in study.conversations:
        given: dict[tuple[str, str], Json] = {}
        for call in (one for one in calls if not one.refused):
            shown = {one.name[1] for one in call.sightings} | {key_of(one.value) for one in call.sightings}
            for (tool, name), value in given.items() if shown and not call.args else ():
                votes[tool, name, call.tool].append(value if key_of(value) in shown else None)
            given |= {(call.tool, name): one for name, one in call.args.items() if call.tool in tools and key_of(one)}
    for (tool, name, _), values in votes.items():
        if share(values) > 0.95 and len(set(values)) > 5:
            effect = Effect(record=SESSION, set=re.sub(r"\W", "_", name), to=path_expression("args", (name,)))
            yield tool, replace(effect, evidence=f"{len(values)} later calls")


def find_switches(study: Study, changes: Changes) -> dict[str, list[Effect]]:
    """Return the effects that turn switches on and off, by tool. Such a tool's other forms of result are refusals."""
    writers = {cause.tool for cause in changes.causes} | {call.tool for call in changes.changed}
    forms = Counter(
        (call.tool, call.form)
        for tool in study.calls
        if tool not in writers and (verb_of(tool) != "read" or study.lean(tool) == "write")
        for call in study.successes(tool)
    )
    events = [event for event, count in forms.most_common(30) if count > 1]
    last: dict[Call, list[int]] = {}
    for _, calls, _ in study.conversations:
        times: dict[Event, int] = {}
        for at, call in enumerate(calls):
            last[call] = [times.get(event, -1) for event in events]
            times[call.tool, call.form] = at
    written = {cause.path[0] for cause in changes.causes if cause.selector == STATE}
    starts = grouped(
        pair for one in spread(study.conversations, 100) for pair in parts(study.start(one.task).get(STATE, ""))
    )
    fields = [
        name
        for name, some in starts.items()
        if name not in written
        and name.isidentifier()
        and not any(isinstance(one, dict | list) or is_number(one) for one in some)
    ]
    found = [
        one for outcome in _outcomes(study) if events and (one := _best_switch(outcome, last, events, fields[:12]))
    ]
    effects: dict[str, list[Effect]] = {}
    for flips, switch in sorted(found, key=lambda pair: (None in pair[1], -pair[0])):
        if switch.on and switch.on[0] in effects and not switch.field:
            continue
        for (tool, form), effect in _effects(study, switch):
            is_set = any((one.record, one.set) == (effect.record, effect.set) for [one] in effects.values())
            if tool not in effects and not (is_set and effect.record == STATE and study.kinds.get(tool) == "read"):
                effects[tool] = [replace(effect, evidence=f"{flips} later calls")]
                for call in study.calls[tool]:
                    call.refused |= call.form != form and DATA not in (form, call.form) and not is_like(form, call.form)
    if not any(effect.record == SESSION for [effect] in effects.values()):
        for tool, effect in _remembered(study, {tool for tool, _ in events} - effects.keys()):
            effects.setdefault(tool, [effect])
    return effects
