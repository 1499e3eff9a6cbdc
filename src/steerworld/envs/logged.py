"""An episode file as a source of tasks. It cannot answer an action, so it is only of use under a simulator."""

from collections.abc import Sequence
from pathlib import Path

from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.protocols import Actor, Environment, Session
from steerworld.core.types import Feedback, Task
from steerworld.data.episodes import read_episodes


class LoggedTasks(Environment):
    def __init__(self, path: Path) -> None:
        self.name = path.name
        self._tasks = {episode.task.id: episode.task for episode in read_episodes(path)}
        require(bool(self._tasks), f"{path} holds no episodes; collect some with `steerworld collect`.")

    def task_ids(self, split: str) -> list[str]:
        require(split == "train", f"An episode file has no split {split!r}; all its tasks are in the split 'train'.")
        return list(self._tasks)

    def task(self, task_id: str) -> Task:
        if task_id not in self._tasks:
            raise unknown("task", task_id, self._tasks)
        return self._tasks[task_id]

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[Session, Feedback]]:
        raise self._cannot_answer()

    def step(self, sessions: Sequence[Session], actions: Sequence[str]) -> list[Feedback]:
        raise self._cannot_answer()

    def expert(self) -> Actor:
        raise SteerworldError(f"{self.name} only supplies tasks; add --world DIR to answer and --agent DIR to act.")

    def _cannot_answer(self) -> SteerworldError:
        return SteerworldError(f"{self.name} only supplies tasks; add --world DIR for a model to answer them.")
