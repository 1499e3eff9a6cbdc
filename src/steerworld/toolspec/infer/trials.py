"""Replays a spec that holds a proposed rule, and judges it against the spec without that rule."""

from collections.abc import Callable, Collection, Hashable, Mapping
from enum import IntEnum
from typing import NamedTuple

from steerworld.core.errors import SteerworldError
from steerworld.core.values import ABSENT
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.infer.calls import Call, Study
from steerworld.toolspec.infer.replay import replay
from steerworld.toolspec.matching import compare
from steerworld.toolspec.model import ToolSpec
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.unknown import has_unknown


class Grade(IntEnum):
    """How well a spec answers one call."""

    WRONG = 0
    PARTIAL = 1
    """It rests on records that are not known, and the rest of it is right."""
    GUESSED = 2
    SURE = 3


class Outcome(NamedTuple):
    """How a spec does on one logged call."""

    conversation: int
    answer: Answer
    grade: Grade
    objections: frozenset[str]
    taken: frozenset[str]
    """The parts of the true result that pass as fresh IDs or times, and so would have matched whatever they were."""


Outcomes = Mapping[Call, Outcome]


class Refused(SteerworldError):
    """The reason why a proposal is not kept, with the calls that show it."""

    def __init__(self, reason: str, calls: Collection[Call] = ()) -> None:
        super().__init__(reason)
        self.calls = calls


def counted(calls: Collection[Call]) -> str:
    return f"{len(calls)} call{'s' * (len(calls) != 1)}"


def outcomes_of(spec: ToolSpec, study: Study, tool: str | None = None) -> dict[Call, Outcome]:
    """Return how the spec does on every call, or on every call in the conversations that use this tool."""
    replayed = {one.call: one for one in replay(spec, study, None if tool is None else [tool])}
    toolbox, found = Toolbox(spec, tables=study.tables), {}
    for number, (task, calls, _) in enumerate(study.conversations):
        executor = Executor(toolbox, task)
        for call in filter(replayed.__contains__, calls):
            answer = executor.follow(call.tool, call.args, call.text, call.flagged).answer
            value, grade = answer.best.value, Grade.WRONG
            if replayed[call].is_exact:
                grade = Grade.PARTIAL if has_unknown(value) else Grade.GUESSED if answer.is_guess else Grade.SURE
            taken = compare(value, call.text, answer.made_up).given if answer.made_up and value is not ABSENT else {}
            found[call] = Outcome(
                number, answer, grade, frozenset(replayed[call].objections), frozenset(taken.values())
            )
    return found


def gains(before: Outcomes, after: Outcomes) -> list[Call]:
    """Return the calls that have become exact."""
    return [call for call, now in after.items() if before[call].grade < Grade.GUESSED <= now.grade]


def require_no_harm(before: Outcomes, after: Outcomes) -> None:
    """Raise `Refused` if any call, of any tool, fares worse than it did."""
    harms: dict[str, Callable[[Call, Outcome, Outcome], object]] = {
        "It gets {} wrong that the spec had right.": lambda call, old, new: new.grade == Grade.WRONG < old.grade,
        "It only guesses {} that the spec had known.": lambda call, old, new: new.grade < old.grade,
        "It would reject the true result of {}.": lambda call, old, new: new.objections - old.objections,
        "It lets a fresh ID or a time, which matches anything, stand for a value in {}.": lambda call, old, new: (
            new.taken - old.taken - {str(key) for keys in call.made.values() for key in keys}
        ),
    }
    for reason, is_harmed in harms.items():
        if harmed := [call for call, now in after.items() if is_harmed(call, before[call], now)]:
            raise Refused(reason.format(counted(harmed)), harmed)


def unshown(calls: Collection[Call], shown: Collection[Call], outcomes: Outcomes) -> list[Call]:
    """Return the calls that are in no conversation with a shown one, and that do not repeat one."""
    conversations = {outcomes[call].conversation for call in shown}
    return [
        call
        for call in calls
        if outcomes[call].conversation not in conversations
        and not any((call.tool, call.args, call.text) == (one.tool, one.args, one.text) for one in shown)
    ]


def kind_of(call: Call) -> Hashable:
    return call.tool, call.refused, call.form


def require_general(gained: Collection[Call], wrong: Collection[Call], shown: Collection[Call], at: Outcomes) -> None:
    """Raise `Refused` unless the gains hold in conversations that the model has not seen.

    Of the `wrong` calls of the kinds that it corrects, it must correct those that were not shown at least half as often
    as those that were. A table of the examples may fit a few other calls by chance.
    """
    if not gained:
        raise Refused("It makes no more calls exact.")
    fixed, kinds = set(gained), set(map(kind_of, gained))
    alike = [call for call in dict.fromkeys([*wrong, *gained]) if kind_of(call) in kinds]
    seen, unseen = [call for call in alike if call in shown], unshown(alike, shown, at)
    in_seen, in_unseen = len(fixed.intersection(seen)), len(fixed.intersection(unseen))
    if not in_unseen or 2 * in_unseen * len(seen) < in_seen * len(unseen):
        raise Refused(
            f"It fits the examples, but corrects {in_unseen} of the {counted(unseen)} like them that were not shown."
        )
