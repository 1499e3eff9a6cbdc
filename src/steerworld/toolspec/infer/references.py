"""Reads what the reference solutions of won conversations show of each tool and of each form of result."""

from collections import Counter
from collections.abc import Iterator, Sequence

from steerworld.core.types import Json
from steerworld.core.values import part_at, same
from steerworld.toolspec.infer.calls import Call, Study, grouped, share, verb_of

_FEW, _MANY = 3, 10


def _won(study: Study) -> Iterator[tuple[list[Call], list[tuple[Json, Json]]]]:
    """Yield the calls of each won conversation that has a reference, with the reference's tools and arguments."""
    for task, calls, won in study.conversations:
        if won and isinstance(actions := part_at(task.goal, ("actions",)), list):
            yield calls, [(part_at(one, ("name",)), part_at(one, ("arguments",))) for one in actions]


def mark_wanted(study: Study) -> None:
    """Note in each call of a won conversation whether its reference has that very call."""
    for calls, reference in _won(study):
        for call in calls:
            call.wanted = any(tool == call.tool and same(args, call.args) for tool, args in reference)


def is_wanted(calls: Sequence[Call], others: Sequence[Call]) -> bool:
    """Return whether references have the calls that got one form of result, and lack those of the tool's other forms.

    That form is then the tool's success, however it is worded.
    """
    own, rest = ([call.wanted for call in some if call.wanted is not None] for some in (calls, others))
    return min(len(own), len(rest)) >= _FEW and share(own) > 0.8 and share(rest) < 0.4


def named_by_references(study: Study) -> dict[str, list[bool]]:
    """Return, for each tool and each conversation that was won with a success of it, whether the reference has it."""
    return grouped(
        (tool, any(name == tool for name, _ in reference))
        for calls, reference in _won(study)
        for tool in dict.fromkeys(call.tool for call in calls if not call.refused)
    )


def _within_references(study: Study) -> dict[str, list[bool]]:
    """Return, for each tool and each task that was won with it, whether it succeeded no more often than is asked."""
    by_task = grouped(
        ((tool, repr(reference)), count <= sum(name == tool for name, _ in reference))
        for calls, reference in _won(study)
        for tool, count in Counter(call.tool for call in calls if not call.refused).items()
    )
    return grouped((tool, all(votes)) for (tool, _), votes in by_task.items())


def weigh_references(study: Study) -> None:
    """Note the tools that the references show to be writes, and those that they show to be reads.

    A task is not won with a write that its reference lacks, and is often won with such a read. Some references list
    reads too, so it takes many tasks to overrule the name of one. References that have every tool, or none, show
    nothing. A tool that its server marks as read-only is a read.
    """
    writes = {
        tool: "write"
        for tool, votes in _within_references(study).items()
        if len(votes) >= (_MANY if verb_of(tool) == "read" else _FEW) and share(votes) >= 0.9
    }
    named = named_by_references(study).items()
    reads = {tool: "read" for tool, votes in named if len(votes) >= _FEW and share(votes) <= 0.25}
    declared = {tool: "read" for tool in study.calls if study.declared[tool].read_only}
    study.kinds = (writes | reads if writes and reads else {}) | declared
