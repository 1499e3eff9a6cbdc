"""Checks whether an observation obeys its directives."""

from collections.abc import Iterable, Sequence
from typing import Protocol, cast

from steerworld.core.directives import CUT_KINDS, error_kind, parse_path, wording
from steerworld.core.ledger import Ledger, Objection
from steerworld.core.types import Directive, Json
from steerworld.core.values import ABSENT, first_list, part_at, same
from steerworld.core.verdicts import Finding
from steerworld.toolspec.opened import open_result


class RunsSpec(Protocol):
    """A ledger that runs a spec, and so knows what a result would have been without its directives."""

    def result_value(self, action: str, observation: str, directives: Sequence[Directive]) -> Json:
        """Return the value that an observation holds, in whatever style it is written, or ABSENT if it is only text."""

    def spec_objection(self, directive: Directive, action: str) -> Objection | None:
        """Return why the spec cannot obey a directive with no model's help, or None if it can."""

    def update_steered(self, action: str, observation: str, directives: Sequence[Directive], *, failed: bool) -> None:
        """Take in an observation that the directives may have changed."""


def running_spec(ledger: Ledger) -> RunsSpec | None:
    return cast(RunsSpec, ledger) if hasattr(ledger, "update_steered") else None


def _value(ledger: Ledger, action: str, text: str, directives: Sequence[Directive]) -> Json:
    spec = running_spec(ledger)
    return spec.result_value(action, text, directives) if spec else open_result(text).value


def has_kind(directives: Iterable[Directive], *kinds: str) -> bool:
    return any(one.kind in kinds for one in directives)


def obeys(
    directive: Directive, ledger: Ledger, action: str, text: str, others: Sequence[Directive] = ()
) -> bool | None:
    """Return whether the observation obeys the directive, or None for free text, which no rule can judge.

    `others` are all the directives of the step, if it has more.
    """
    kind, wanted = directive.kind, directive.value
    if kind == "error":
        return bool(error_kind(text) == wanted)
    if kind == "length":
        return bool(len(text) <= wanted)
    if kind == "ending":
        return text.rstrip().endswith(wanted.strip())
    if kind == "text":
        return None
    value = _value(ledger, action, text, others or [directive])
    if kind == "pin":
        return all(same(part_at(value, parse_path(path)), one) for path, one in wanted.items())
    _, items = first_list(value)
    if kind == "empty":
        return not text.strip() if value is ABSENT else items == []
    if items is None:
        return False
    return len(items) == wanted or (
        kind == "page_size" and len(items) < wanted and not ledger.has_next_page(action, text)
    )


def obedience(directives: Sequence[Directive], ledger: Ledger, action: str, text: str) -> list[Finding]:
    """Return a finding for each directive.

    A `partial` or `page_size` count is only an upper limit when another directive also shortens the list.
    """
    findings = []
    for one in directives:
        obeyed = obeys(one, ledger, action, text, directives)
        if one.kind in ("partial", "page_size") and has_kind(
            (d for d in directives if d is not one), *CUT_KINDS, "page_size"
        ):
            items = first_list(_value(ledger, action, text, directives))[1]
            obeyed = items is not None and len(items) <= one.value
        result = "unknown" if obeyed is None else "pass" if obeyed else "fail"
        reason = f"it did not obey: {wording([one]):.200}" if obeyed is False else ""
        findings.append(Finding("obedience", result, reason, cause=f"{one.kind} is not obeyed"))  # type: ignore[arg-type]
    return findings


def update_ledger(
    ledger: Ledger, action: str, text: str, directives: Sequence[Directive], failed: bool = False
) -> None:
    """Update the ledger with a step. Skip an injected error, since the tool never ran, and report a shortened list."""
    if has_kind(directives, "error"):
        return
    if directives and (spec := running_spec(ledger)):
        spec.update_steered(action, text, directives, failed=failed)
        return
    ledger.update(action, text, failed=failed)
    if has_kind(directives, *CUT_KINDS, "page_size"):
        ledger.after_cut(directives)
