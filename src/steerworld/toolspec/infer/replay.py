"""Runs a spec through logged conversations, to see where it is right and where its checks would reject the truth."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from steerworld.core.values import ABSENT, pattern_of
from steerworld.toolspec.execute import Executor
from steerworld.toolspec.infer.calls import Call, Study, grouped
from steerworld.toolspec.matching import compare
from steerworld.toolspec.model import ToolSpec
from steerworld.toolspec.toolbox import Toolbox


class Replayed(NamedTuple):
    call: Call
    is_exact: bool
    objections: list[str]
    """The checks that would reject the true result, as `exceptions` names them."""
    overruled: str = ""
    """The guard that surely refuses the call, though it succeeded."""


def replay(spec: ToolSpec, study: Study, tools: Collection[str] | None = None) -> Iterator[Replayed]:
    """Yield how the spec does on each call, or on each call of these tools and of those in the same conversations."""
    toolbox = Toolbox(spec, tables=study.tables)
    for task, calls, _ in study.conversations:
        executor = Executor(toolbox, task)
        for call in calls if tools is None or any(call.tool in tools for call in calls) else ():
            reading = executor.follow(call.tool, call.args, call.text, call.flagged)
            answer, rule, is_overruled = reading.answer, reading.rule, False
            objections = [f"result:{pattern_of(one.path)}".removesuffix(":") for one in reading.match.differences]
            if (
                answer.is_certain
                and reading.refused != (answer.refusal is not None)
                and (named := answer.refusal or rule)
                and named.name
            ):
                objections.append(f"outcome:{named.name}")
                is_overruled = answer.refusal is not None
            yield Replayed(
                call,
                not compare(answer.best.value, call.text, answer.made_up).differences
                and answer.best.value is not ABSENT,
                objections,
                answer.refusal.name if answer.refusal and is_overruled else "",
            )


def with_exceptions(spec: ToolSpec, study: Study) -> ToolSpec:
    """Return the spec with each check waived that rejects a logged result, since a check rejects only what is wrong.

    A guard that a logged success broke is no longer sure, so a reference call that breaks it still counts.
    """
    tools, study = dict(spec.tools), replace(study, conversations=[*study.conversations, *study.set_aside])
    for tool, some in grouped((one.call.tool, one) for one in replay(spec, study) if one.objections).items():
        waived = dict.fromkeys([*tools[tool].exceptions, *(objection for one in some for objection in one.objections)])
        overruled = {one.overruled for one in some}
        requires = (
            replace(one, holds=f"({one.holds}) || guess(false)") if one.name in overruled else one
            for one in tools[tool].requires
        )
        tools[tool] = replace(tools[tool], exceptions=tuple(waived), requires=tuple(requires))
    return replace(spec, tools=tools)
