"""One episode, with the actions given from outside."""

from collections.abc import Iterable, Iterator

from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.protocols import Environment
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Feedback
from steerworld.workflows.environments import make_env


def play(
    env: PathLike | Environment, actions: Iterable[str], *, task: str | None = None, split: str = "train", seed: int = 0
) -> Iterator[Feedback]:
    """Yields the first observation and then one for each action, until either the actions or the episode end.

    Without `task`, the seed picks one from `split`.
    """
    require(not isinstance(actions, str), "actions is one string; give a list of them.")
    source = make_env(env)
    task_id = keyed_random("play", seed).choice(source.task_ids(split)) if task is None else task
    [(session, feedback)] = source.reset([source.task(task_id)], [seed])
    try:
        yield feedback
        remaining = iter(actions)
        while feedback.outcome is None and (action := next(remaining, None)) is not None:
            [feedback] = source.step([session], [action])
            yield feedback
    finally:
        source.release([session])
