"""The environment protocol over our engine: `household` from seeds, `alfworld` from the official files."""

import os
from abc import abstractmethod
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path, PurePosixPath

from steerworld.core.errors import SteerworldError, require, unknown
from steerworld.core.files import PathLike, read_text
from steerworld.core.protocols import Actor, Environment
from steerworld.core.types import Feedback, Task
from steerworld.envs.house.engine import House
from steerworld.envs.house.expert import HouseExpert
from steerworld.envs.house.game import TASK_TYPES, Game
from steerworld.envs.house.pddl import load_game
from steerworld.envs.house.scenes import generate_game
from steerworld.envs.numbered import numbered_ids, read_id

_NUMBERS = {"train": range(6000), "valid": range(300), "test": range(300)}
_GAME_FILE = "game.tw-pddl"
_FETCH = "fetch them with `pip install alfworld && alfworld-download`, or set ALFWORLD_DATA to where they are"


class _HouseEnvironment(Environment):
    def __init__(self) -> None:
        self._game = lru_cache(maxsize=4096)(self._load)

    @abstractmethod
    def _load(self, task_id: str) -> Game: ...

    def task(self, task_id: str) -> Task:
        return self._game(task_id).task

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[House, Feedback]]:
        games = [self._game(task.id) for task in tasks]
        return [
            (house, Feedback(observation=game.task.opening, actions=house.actions))
            for game, house in zip(games, map(House, games), strict=True)
        ]

    def step(self, sessions: Sequence[House], actions: Sequence[str]) -> list[Feedback]:
        return [
            Feedback(
                observation=house.step(action),
                reward=float(house.won),
                outcome="success" if house.won else None,
                actions=house.actions,
            )
            for house, action in zip(sessions, actions, strict=True)
        ]

    def clone(self, session: House) -> House:
        return session.clone()

    def expert(self) -> Actor:
        return HouseExpert()


class Household(_HouseEnvironment):
    name = "household"

    def task_ids(self, split: str) -> list[str]:
        return numbered_ids(_NUMBERS, split)

    def _load(self, task_id: str) -> Game:
        return generate_game(*read_id(_NUMBERS, task_id, self.name))


class AlfworldFiles:
    """The official games on disk. A task's id is its folder under `json_2.1.1/`."""

    def __init__(self, data: PathLike | None = None) -> None:
        root = Path(data or os.environ.get("ALFWORLD_DATA") or "~/.cache/alfworld").expanduser()
        self._root = root if root.name == "json_2.1.1" else root / "json_2.1.1"
        require(self._root.is_dir(), f"There are no ALFWorld games in {root}; {_FETCH}.")
        self.task_ids = cache(self._task_ids)

    def _task_ids(self, split: str) -> tuple[str, ...]:
        if split == "valid":
            return self.task_ids("valid_seen") + self.task_ids("valid_unseen")
        if split not in ("train", "valid_seen", "valid_unseen"):
            raise unknown("split", split, ("train", "valid", "valid_seen", "valid_unseen"))
        games = filter(_is_official, self._root.glob(f"{split}/*/*/{_GAME_FILE}"))
        ids = tuple(sorted(path.parent.relative_to(self._root).as_posix() for path in games))
        require(bool(ids), f"There are no {split} games in {self._root}; {_FETCH}.")
        return ids

    def path(self, task_id: str) -> Path:
        folder = PurePosixPath(task_id)
        path = self._root / folder / _GAME_FILE
        if folder.is_absolute() or ".." in folder.parts or not os.path.isfile(path):  # noqa: PTH113 - never raises
            raise SteerworldError(f"alfworld has no task {task_id!r}; give a game's folder under {self._root}.")
        return path


def _is_official(path: Path) -> bool:
    """The makers' splits keep the six task types, without sliced objects, and only games marked solvable."""
    task = path.parent.parent.name
    if task.partition("-")[0] not in TASK_TYPES or "Sliced" in task:
        return False
    _, key, rest = read_text(path).rpartition('"solvable"')
    return not (key and rest.lstrip(": \t\n").startswith("false"))


class Alfworld(_HouseEnvironment):
    name = "alfworld"

    def __init__(self, data: PathLike | None = None) -> None:
        super().__init__()
        self._files = AlfworldFiles(data)

    def task_ids(self, split: str) -> Sequence[str]:
        return self._files.task_ids(split)

    def _load(self, task_id: str) -> Game:
        return load_game(self._files.path(task_id), task_id)
