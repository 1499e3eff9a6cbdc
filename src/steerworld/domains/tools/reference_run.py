"""Runs a task's reference calls from its start, to tell what a change to that start does to its goal."""

from collections.abc import Iterator
from typing import NamedTuple

from steerworld.core.answers import says
from steerworld.core.calls import call_text
from steerworld.core.types import Json, Task, toolbox_of
from steerworld.core.values import leaves
from steerworld.domains.tools.executed import ExecutedLedger
from steerworld.domains.tools.formats import open_tracker
from steerworld.domains.tools.rules import failure_reason
from steerworld.toolspec.calls import BoundCall
from steerworld.toolspec.conditions import unmet
from steerworld.toolspec.database import key_text
from steerworld.toolspec.end_state import end_of_reference, with_made_keys
from steerworld.toolspec.expressions import names_in
from steerworld.toolspec.selectors import Name


class ReferenceStep(NamedTuple):
    """A reference call, bound to the state that the calls before it would leave."""

    call: BoundCall
    blocked: bool
    """Whether it is known not to succeed."""
    result: str = ""
    """What a spec that runs answers."""


def references(task: Task) -> list[Json]:
    return list((task.goal or {}).get("actions", ()))


def reference_steps(task: Task) -> Iterator[ReferenceStep]:
    """Yield each reference call. Under a spec that runs, one that is surely refused changes nothing."""
    ledger, aliases = open_tracker(task), dict[str, str]()
    for reference in references(task):
        name, args, result = reference["name"], reference.get("arguments") or {}, ""
        if isinstance(ledger, ExecutedLedger) and (answer := ledger.answer(call_text(name, args))):
            args, result = with_made_keys(ledger.executor, name, args, aliases), answer.text
        call = ledger.ask(action := call_text(name, args))
        yield (step := ReferenceStep(call, bool(failure_reason(call)), result))
        if not (step.blocked and ledger.toolbox.runs):
            ledger.assume_success(action)


def blocked_calls(task: Task) -> set[int]:
    return {number for number, step in enumerate(reference_steps(task)) if step.blocked}


def named_records(task: Task, call: BoundCall) -> list[Name]:
    """Return the records that a call's arguments name: by a key, or under a spec that runs, by any one field."""
    given = {key_text(leaf) for _, leaf in leaves(call.args)}
    names = []
    for lookup, one in call.tool.select.items():
        found = call.selections[lookup].names if one.table and lookup in call.selections else []
        if one.key and "args" in names_in(one.each or one.key):
            names += found
        elif toolbox_of(task).runs:
            by_argument = len(found) == 1 and any("args" in names_in(value) for value in one.where.values())
            names += [name for name in found if by_argument or name[1] in given]
    return names


def meets_condition(task: Task) -> bool:
    """Return whether the reference calls leave the task's condition true. It is true of a task that has none."""
    toolbox, condition = toolbox_of(task), (task.goal or {}).get("condition")
    if not (condition and toolbox.runs):
        return True
    calls = [(one["name"], one.get("arguments") or {}) for one in references(task)]
    return not unmet(condition, end_of_reference(toolbox, task, calls), toolbox)


def changed_answer(task: Task, changed: Task) -> str:
    """Return a required answer that may be wrong after a change, or "".

    One that a reference result shows must still be shown. Any other is worked out, so no read may have changed.
    """
    if not (answers := (task.goal or {}).get("answers")):
        return ""
    pairs = list(zip(reference_steps(task), reference_steps(changed), strict=True))
    reads_differ = any(old.result != new.result for old, new in pairs if old.call.tool.kind != "write")
    for answer in answers:
        shown = [new.result for old, new in pairs if says(old.result, answer)]
        if not any(says(result, answer) for result in shown) if shown else reads_differ:
            return str(answer)
    return ""
