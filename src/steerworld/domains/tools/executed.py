"""The ledger of a spec that runs. It holds a world to what the spec is sure of, and rewards by end states."""

import copy
import json
import re
from collections.abc import Iterator, Sequence
from typing import Self

from steerworld.core.answers import says
from steerworld.core.calls import ends_conversation, is_call, read_call
from steerworld.core.comparison import StepKind
from steerworld.core.directives import CUT_KINDS
from steerworld.core.error_text import looks_like_error
from steerworld.core.ledger import Objection
from steerworld.core.types import Directive, Json, Prediction, Task, Verdict, toolbox_of
from steerworld.core.values import (
    ABSENT,
    JsonPath,
    leaves,
    matching,
    name_of,
    parsed,
    part_at,
    pattern_of,
    span_of,
)
from steerworld.core.verdicts import REPEATS, Finding, failures_or_pass, verdict
from steerworld.domains.task_errors import reports_bad_task
from steerworld.domains.tools.checks import CUSTOMER_CHECKS, call_findings, customer_findings, form_finding
from steerworld.domains.tools.goals import read_goal
from steerworld.domains.tools.judged import JudgedLedger
from steerworld.domains.tools.spec_objections import objection_of_spec, objection_to_answer
from steerworld.domains.tools.tracker import ToolTracker
from steerworld.steering.obedience import has_kind
from steerworld.toolspec.calls import BoundCall
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.conditions import unmet
from steerworld.toolspec.database import SINGLETONS
from steerworld.toolspec.end_state import MadeCall, differences, end_of_conversation, end_of_reference
from steerworld.toolspec.execute import Answer, Executor, Reading
from steerworld.toolspec.expressions import evaluate, items_of
from steerworld.toolspec.functions import FunctionOutage
from steerworld.toolspec.matching import Difference
from steerworld.toolspec.model import CHECKS, ToolEntry
from steerworld.toolspec.opened import open_result
from steerworld.toolspec.program import NOT_FOUND
from steerworld.toolspec.state import TrackedState
from steerworld.toolspec.steered import follow_steered, own_result, read_shortened
from steerworld.toolspec.templates import holes_of
from steerworld.toolspec.unknown import Unknown, has_unknown

_OPENING = re.compile(r"""\s*(?:\{\s*["']|\[\s*[{"'])""")


def _unknown_paths(value: Json) -> list[str]:
    return list(dict.fromkeys(name_of(path) for path, part in leaves(value) if isinstance(part, Unknown)))


class ExecutedLedger(ToolTracker):
    """One conversation, as an executable spec follows it."""

    check_names = (*CHECKS, *CUSTOMER_CHECKS)  # Reports keep the checks of format 1, as untested.
    no_goal_reason, no_goal_remedy = JudgedLedger.no_goal_reason, JudgedLedger.no_goal_remedy

    @reports_bad_task
    def __init__(self, task: Task) -> None:
        self.toolbox, self._task = toolbox_of(task), task
        self.instruction, self._offered = task.customer, {tool.name for tool in task.spec.tools}
        self.executor, self.conversation = Executor(self.toolbox, task), [task.opening]
        self.calls: tuple[MadeCall, ...] = ()
        self._stored, self._said, self._ended = read_goal(task, self.toolbox), tuple[str, ...](), False
        self.has_goal = self._stored is not None

    def __deepcopy__(self, _: dict[int, object]) -> Self:
        twin = copy.copy(self)
        twin.executor, twin.conversation = copy.copy(self.executor), list(self.conversation)
        return twin

    @property
    def known(self) -> TrackedState:  # type: ignore[override]
        kinds = self.toolbox.spec.records.values()
        return TrackedState(self.executor.best, all(kind.starts != "unknown" for kind in kinds))

    def _call(self, action: str) -> tuple[str, Json] | None:
        """Return the tool and the arguments, if the action is a call that the spec can run."""
        name, args = read_call(action)
        return (name, args) if args is not None and name in self.toolbox.spec.tools and self.supports(action) else None

    def answer(self, action: str) -> Answer | None:
        return self.executor.answer(*call) if (call := self._call(action)) else None

    def ask(self, action: str) -> BoundCall:
        if (answer := self.answer(action)) is None:
            return BoundCall(read_call(action)[0], {}, ToolEntry(steady=False))
        tool, run = self.toolbox.spec.tools[answer.tool], answer.best
        facts = {name: run.scope[name] for name in (*tool.select, *tool.values) if name in run.scope}
        refusal = run.refusal.name if run.refusal and answer.is_certain else ""
        return BoundCall(answer.tool, answer.args, tool, run.selections, facts, refusal=refusal)

    def facts(self, action: str) -> str:
        """Return the records and values that the call touches, with the paths of those that are only guessed."""
        try:
            answer = self.answer(action)
        except FunctionOutage:
            return ""  # The world, or else the check, meets it again and reports it.
        if answer is None:
            return ""
        call, used = self.ask(action), self.toolbox.program(answer.tool).names
        facts = {name: answer.best.scope[name] for name in SINGLETONS if name in used} | call.facts
        for name, selector in call.tool.select.items():
            facts[name] = facts[name][: selector.limit] if isinstance(facts[name], list) else facts[name]
        unknown = _unknown_paths({name: answer.sure.scope.get(name) for name in facts})
        return json.dumps(facts | ({"unknown": unknown} if unknown else {}), ensure_ascii=False) if facts else ""

    def is_refused(self, action: str, observation: str, failed: bool = False) -> bool:
        if call := self._call(action):
            return self.executor.read(*call, observation, failed).refused
        return failed or looks_like_error(observation)

    def check(self, action: str, observation: str, *, rules: bool) -> list[Verdict]:
        return self.check_step(action, Prediction(text=observation), rules=rules, failed=False, directives=())

    def check_step(
        self, action: str, prediction: Prediction, *, rules: bool, failed: bool, directives: Sequence[Directive]
    ) -> list[Verdict]:
        if not is_call(action):
            return [*customer_findings(self, action, prediction)]
        form, text = form_finding("form", prediction, action), prediction.text
        if (call := self._call(action)) is None:
            return [form, *call_findings(self, action, self.is_refused(action, text, failed))]
        shortened = read_shortened(self.executor, *call, text, directives, failed)
        reading, tool = shortened or self.executor.read(*call, text, failed), self.toolbox.spec.tools[call[0]]
        if form.reason == REPEATS and reading.match.tested and not reading.match.differences:
            form = Finding("form", "pass")
        is_cut = has_kind(directives, *CUT_KINDS, "page_size")
        findings = [
            form,
            *call_findings(self, action, reading.refused),
            _schema(reading, text),
            _outcome(reading),
            *([Finding("result", "unknown")] if is_cut and not shortened else _result(reading, text)),
            *(_ensures(tool, reading, text) if rules and not is_cut and not reading.refused else ()),
        ]
        waived = ({one.check, f"{one.check}:{one.name}"}.intersection(tool.exceptions) for one in findings)
        return [Finding(one.check, "unknown") if off else one for one, off in zip(findings, waived, strict=True)]

    def update(self, action: str, observation: str, *, failed: bool = False) -> None:
        self.update_steered(action, observation, (), failed=failed)

    def update_steered(self, action: str, observation: str, directives: Sequence[Directive], *, failed: bool) -> None:
        if not is_call(action):
            self.conversation += [action, observation]
            self._said, self._ended = (*self._said, action), ends_conversation(observation, self.toolbox.spec.stop)
        elif (call := self._call(action)) and not self.refusal(action):
            reading = follow_steered(self.executor, *call, observation, directives, failed)
            self.calls += (MadeCall(*call, reading.refused, reading.match.given),)
            self._ended = not reading.refused and self.toolbox.spec.tools[call[0]].ends

    def assume_success(self, action: str) -> None:
        if call := self._call(action):
            self.executor.commit(self.executor.success(*call))

    def _differences(self) -> Iterator[dict[str, Json]]:
        if (goal := self._stored) is None:
            yield {"reason": "the task has no goal"}
            return
        end = end_of_conversation(self.toolbox, self._task, self.calls)
        if goal.condition:
            yield from ({"reason": why} for why in (end.taint, unmet(goal.condition, end, self.toolbox)) if why)
        else:
            reference = [(one.name, one.arguments) for one in goal.actions]
            shown = {key for call in self.calls for key in call.given.values()}
            yield from differences(end, end_of_reference(self.toolbox, self._task, reference, shown))
        unsaid = (one for one in goal.answers if not any(says(message, one) for message in self._said))
        yield from ({"reason": f"the customer was never told {one}"} for one in unsaid)

    def goal_differences(self) -> list[dict[str, Json]]:
        return list(self._differences())

    def shortfall(self) -> str:
        """Return why the conversation so far does not meet its goal, or "" if it does."""
        return next((str(one["reason"]) for one in self._differences()), "")

    def goal_met(self) -> bool:
        return not self.shortfall()

    def step_kind(self, action: str, observation: str, *, failed: bool = False) -> StepKind:
        if self.is_refused(action, observation, failed):
            return "failing"
        tool = self.ask(action).tool
        return "state_changing" if tool.kind == "write" else "revealing" if tool.select else "other"

    def repair_prefix(self, action: str) -> str | None:
        answer = self.answer(action)
        if answer is None or not answer.is_certain:
            return None
        start = re.match(r"[\[{]|[^\W\d]+(?=\W+\w)", answer.text)
        return start[0] if start else ""

    def objection(self, directive: Directive, action: str) -> Objection | None:
        if self.refusal(action) or (call := self._call(action)) is None:
            return Objection("the call is invalid", contradicts=False)
        return objection_to_answer(directive, self.executor, *call)

    def spec_objection(self, directive: Directive, action: str) -> Objection | None:
        call = self._call(action) if directive.kind != "error" else None
        return objection_of_spec(directive, self.executor, *call) if call else None

    def result_value(self, action: str, observation: str, directives: Sequence[Directive]) -> Json:
        call = self._call(action)
        return (own_result(self.executor, *call, observation, directives) if call else open_result(observation)).value

    def has_next_page(self, action: str, observation: str) -> bool:
        paging, value = self.ask(action).tool.paging, open_result(observation).value
        return bool(paging and paging.more and any(one for _, one in matching(value, paging.more)))

    def free_values(self, action: str, observation: str) -> list[tuple[JsonPath, Json]]:
        answer, value = self.answer(action), parsed(observation)
        if answer is None or value is ABSENT or self.toolbox.spec.tools[answer.tool].kind != "write":
            return []
        known = ((path, leaf, part_at(answer.expected, path)) for path, leaf in leaves(value))
        return [(path, leaf) for path, leaf, one in known if one is ABSENT or has_unknown(one) or one in answer.made_up]


def _schema(reading: Reading, text: str) -> Finding:
    """Fail a result that is broken. One in words that the logs never showed may be a real refusal, and is unknown."""
    answer, cause = reading.answer, ""
    is_meant_as_json = _OPENING.match(text) or re.fullmatch(r"```.*|[][{},]+", text, re.DOTALL)
    if isinstance(answer.best.value, dict | list) and answer.style.startswith("json") and is_meant_as_json:
        try:
            json.loads(text)
        except (ValueError, RecursionError):
            cause = "" if reading.rule else "it is not valid JSON"
    elif reading.match.other_form and answer.is_certain and _OPENING.match(text) and isinstance(decode(text)[0], str):
        cause = "it is not valid JSON"
    elif reading.match.other_form and answer.is_certain and not text.strip():
        cause = "it is empty"
    elif reading.match.other_form and len(answer.text) > 20 and answer.text in text:
        cause = "it has other text around the result"
    if cause:
        return Finding("schema", "fail", cause, cause=cause, part="result")
    return Finding("schema", "unknown" if reading.match.other_form else "pass")


def _outcome(reading: Reading) -> Finding:
    """Fail a success where the spec is sure of a refusal, and a refusal by a guard that is surely not broken."""
    answer, rule = reading.answer, reading.rule
    if not answer.is_certain or (reading.refused and not answer.refusal and not (rule and rule.name)):
        return Finding("outcome", "unknown")
    if reading.refused == (answer.refusal is not None):
        return Finding("outcome", "pass")
    name = (answer.refusal or rule or NOT_FOUND).name
    cause = f"the error is that of the rule {name}, which holds" if rule else f"it succeeds, and breaks the rule {name}"
    return Finding("outcome", "fail", cause, cause=cause, part=f"requires.{name}", name=name)


def _difference(one: Difference, text: str) -> Finding:
    path, is_json = pattern_of(one.path), parsed(text) is not ABSENT
    span = span_of(text, one.path) if is_json else (0, len(text))
    cause = f"{path or 'the result'} differs from the spec's"
    return Finding("result", "fail", one.reason, one.path, cause, "result", name=path, span=span)


def _result(reading: Reading, text: str) -> list[Finding]:
    failures = (_difference(one, text) for one in reading.match.differences)
    return failures_or_pass("result", failures, reading.match.tested > 0)


def _ensures(tool: ToolEntry, reading: Reading, text: str) -> list[Finding]:
    scope = reading.answer.sure.scope | {"result": plain(decode(text)[0]), "holes": holes_of(tool.text, text) or []}
    findings = []
    for rule in tool.ensures:
        results = [evaluate(rule.holds, one) for one in items_of(rule.each, scope) or ()]
        holds = False if any(one is False for one in results) else all(one is True for one in results) or None
        cause = f"the call succeeds, and breaks the rule {rule.name}"
        result = verdict("rules", holds).result
        findings.append(
            Finding("rules", result, cause * (holds is False), (), cause, f"ensures.{rule.name}", name=rule.name)
        )
    return findings
