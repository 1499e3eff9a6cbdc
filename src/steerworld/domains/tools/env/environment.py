"""The shop as an environment. Its reward compares the final database with the one that the reference actions leave."""

import json
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path

from steerworld.core.calls import STOP, is_call, read_call
from steerworld.core.files import check_writable
from steerworld.core.protocols import Actor, ToolBackend
from steerworld.core.serialisation import merge
from steerworld.core.staging import staged
from steerworld.core.types import Feedback, Json, Task
from steerworld.domains.tools.env.database import SPLITS, customer_ids, image
from steerworld.domains.tools.env.engine import PAGE_SIZE, ShopEngine
from steerworld.domains.tools.env.expert import ShopExpert
from steerworld.domains.tools.env.requests import make_task
from steerworld.domains.tools.env.tools import TOOLS
from steerworld.envs.task_ids import numbered_ids, read_id
from steerworld.toolspec.files import absolute, read_plain, spec_of, write_spec
from steerworld.toolspec.schemas import Validator, refusal_of

_NUMBERS = {split: range(size) for split, size in SPLITS.items()}


@dataclass(frozen=True)
class _Session:
    """One episode: its engine and the task's reference actions."""

    engine: ShopEngine
    reference: list[Json]

    def won(self) -> bool:
        with closing(ShopEngine()) as wanted:
            for action in self.reference:
                wanted.answer(action["name"], action["arguments"])
            return self.engine.ends_as(wanted, answered="answer" in self.reference[-1]["arguments"])


def _running(judging: Json) -> Json:
    """Return the spec that runs, from the one that judges. It reserves `session`, so that selector is `login`."""
    kept = {
        name: {key: tool[key] for key in tool if key not in ("output", "shows")}
        for name, tool in judging["tools"].items()
    }
    renamed = json.loads(re.sub(r"\bsession\b", "login", json.dumps(kept)))
    return merge(judging | {"tools": renamed}, read_plain(Path(__file__).with_name("running.yaml")))


class Shop(ToolBackend):
    """The `shop` environment."""

    name = "shop"

    def __init__(self) -> None:
        self._task = lru_cache(maxsize=None)(make_task)

    @cached_property
    def _inputs(self) -> dict[str, Validator]:
        return {tool.name: Validator(tool.parameters, tool.name) for tool in TOOLS}

    def task_ids(self, split: str) -> list[str]:
        return numbered_ids(_NUMBERS, split)

    def task(self, task_id: str) -> Task:
        split, number = read_id(_NUMBERS, task_id, self.name)
        return self._task(task_id, customer_ids()[split][number])

    def reset(self, tasks: Sequence[Task], seeds: Sequence[int]) -> list[tuple[_Session, Feedback]]:
        own = [self.task(task.id) for task in tasks]
        return [(_Session(ShopEngine(), task.goal["actions"]), Feedback(observation=task.opening)) for task in own]

    def step(self, sessions: Sequence[_Session], actions: Sequence[str]) -> list[Feedback]:
        return [self._answer(session, action) for session, action in zip(sessions, actions, strict=True)]

    def _answer(self, session: _Session, action: str) -> Feedback:
        if not is_call(action):
            return Feedback(observation=STOP, outcome="failure")
        name, arguments = read_call(action)
        text = refusal_of(name, arguments, self._inputs, self._inputs) or session.engine.answer(name, arguments or {})
        session.engine.page_size = PAGE_SIZE
        if not session.engine.session["outcome"]:
            return Feedback(observation=text)
        won = session.won()
        return Feedback(observation=text, reward=float(won), outcome="success" if won else "failure")

    def release(self, sessions: Sequence[_Session]) -> None:
        for session in sessions:
            session.engine.close()

    def clone(self, session: _Session) -> _Session:
        return replace(session, engine=session.engine.clone())

    def expert(self) -> Actor:
        return ShopExpert()

    def resize_page(self, session: _Session, action: str, size: int) -> bool:
        if paged := read_call(action)[0] == "list_orders":
            session.engine.page_size = size
        return paged

    def write_spec(self, file: Path, overwrite: bool, *, runs: bool = False) -> None:
        tables = check_writable(file.with_name(f"{file.stem}.tables.db"), overwrite)
        told = {tool.name: {"description": tool.description, "input": tool.parameters} for tool in TOOLS}
        plain = read_plain(Path(__file__).with_name("spec.yaml"))
        plain = merge(_running(plain) if runs else plain, {"tools": told})
        with staged(tables) as temporary:
            temporary.write_bytes(image())
        write_spec(file, replace(spec_of(plain, file), tables=absolute([tables])))
