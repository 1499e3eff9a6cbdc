"""Each real step beside a world's first try, the checks' verdicts on that, and what the simulator makes of it."""

import copy
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from steerworld.checks.domains import judge, seen_ledger, world_steps
from steerworld.checks.ledger import Ledger
from steerworld.core.calls import is_call, read_call
from steerworld.core.types import Episode, Prediction, Task, Verdict, View
from steerworld.evaluation.comparing import Comparison
from steerworld.evaluation.novelty import novel_steps


@dataclass(frozen=True)
class Trial:
    raw: Comparison
    task: Task
    ledger: Ledger
    """As it stood before the step."""
    verdicts: tuple[Verdict, ...]
    action_type: str
    reveals: bool
    """Whether the real observation holds something that the agent's history does not."""
    agent_view: View

    @property
    def episode(self) -> int:
        return self.raw.place[0]

    @property
    def grounded(self) -> bool:
        return not self.raw.error and all(one.result != "fail" for one in self.verdicts)

    def allows(self, predictions: Sequence[Prediction], *, hidden: bool) -> list[bool]:
        """With the state hidden, an answer is held only to what has been seen, so several may be valid."""
        ledger = seen_ledger(self.task.domain, self.agent_view) if hidden else self.ledger
        verdicts = (judge(ledger, self.raw.turn.action, one) for one in predictions)
        return [
            not one.error and all(v.result != "fail" for v in some)
            for one, some in zip(predictions, verdicts, strict=True)
        ]


def action_type(task: Task, action: str) -> str:
    """The tool that it calls, or the command that it begins with."""
    if is_call(action):
        name = read_call(action)[0]
        return name if name and (not task.spec.tools or any(tool.name == name for tool in task.spec.tools)) else "other"
    words = "".join(re.findall(r"^\s*([\w-]+)", action))
    forms = {(tool.description or tool.name).partition(" ")[0] for tool in task.spec.tools}
    return words if words and (words in forms or not forms) else "other"


def trials(episodes: Sequence[Episode], comparisons: Sequence[Comparison]) -> Iterator[Trial]:
    placed = {one.place: one for one in comparisons}
    for number, (episode, novel) in enumerate(zip(episodes, novel_steps(episodes), strict=True)):
        task, at = episode.task, -1
        view = View(spec=task.spec.for_agent(), opening=task.opening)
        for index, (ledger, step) in enumerate(world_steps(episode)):
            at = episode.steps.index(step, at + 1)
            if raw := placed.get((number, index)):
                verdicts = () if raw.error else judge(ledger, step.action.text, raw.prediction)
                kind, seen = action_type(task, step.action.text), replace(view, steps=episode.steps[:at])
                yield Trial(raw, task, copy.deepcopy(ledger), verdicts, kind, novel[at], seen)
