"""Finds why a directive cannot hold at a step of a spec that runs."""

from steerworld.core.directives import parse_path
from steerworld.core.ledger import Objection
from steerworld.core.types import Directive, Json
from steerworld.core.values import ABSENT, part_at, same
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.opened import OpenedResult
from steerworld.toolspec.pages import NoResize, resized_answer, window_of
from steerworld.toolspec.steered import CannotObey, pins_of, result_of, steered_answer
from steerworld.toolspec.templates import as_text
from steerworld.toolspec.unknown import has_unknown

_NUMBERED = "its pages go by number, so a walk would miss records if their size changed; leave step, rate and times out"


def _objection_to_pin(path: str, value: Json, answer: Answer, result: OpenedResult) -> Objection | None:
    known = part_at(answer.expected, parse_path(path))
    if known is ABSENT and part_at(result.value, parse_path(path)) is ABSENT:
        return Objection(f"the results of {answer.tool} have no {path:.60}", contradicts=False)
    if known is ABSENT or has_unknown(known) or as_text(known) in answer.made_up or same(known, value):
        return None
    return Objection(f"{path:.60} cannot be {as_text(value):.60}, since the ledger has {as_text(known):.60}")


def objection_to_answer(directive: Directive, executor: Executor, name: str, args: Json) -> Objection | None:
    """Return why no world could obey a directive for this call, or None if one could."""
    kind, tool, answer = directive.kind, executor.toolbox.spec.tools[name], executor.answer(name, args)
    window, pins = window_of(tool) if kind == "page_size" else None, pins_of(directive)
    if window and answer.refusal:  # A page past the end may exist once the pages are smaller.
        try:
            answer = resized_answer(executor, name, args, directive.value)
        except NoResize:
            window = None
    if answer.refusal and answer.is_certain and (pins or kind != "ending"):
        return Objection(f"the call cannot succeed, as it breaks the rule {answer.refusal.name}", bool(pins))
    result = result_of(executor, answer)
    if kind in ("pin", "ending"):
        return next(filter(None, (_objection_to_pin(*pin, answer, result) for pin in pins.items())), None)
    items = None if tool.kind == "write" or answer.refusal else result.items
    if kind == "length":
        shortest = len((result if items is None else result.first(0)).text)
        return None if shortest <= directive.value else Objection(f"its result takes {shortest} characters")
    if items is None or (kind == "page_size" and not (tool.paging or window)):
        return Objection(f"{name} has no {'pages' if kind == 'page_size' else 'list'}", contradicts=False)
    if window and window.is_numbered and (directive.step or directive.times or directive.rate < 1):
        return Objection(_NUMBERED)
    if kind == "partial" and len(items) <= directive.value:
        return Objection(f"the ledger has only {len(items)} to list", contradicts=False)
    return None


def objection_of_spec(directive: Directive, executor: Executor, name: str, args: Json) -> Objection | None:
    """Return why the spec cannot write a result that obeys a directive, or None if it can."""
    try:
        steered_answer(executor, name, args, [directive])
    except CannotObey as reason:
        return Objection(str(reason))
    return None
