"""Where this process stands among those that `torchrun` or `accelerate launch` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_together = ContextVar("together", default=False)


@contextmanager
def distributed() -> Iterator[None]:
    """Within it, a launcher's processes share each trainer's run, so all must make the same calls."""
    token = _together.set(True)
    try:
        yield
    finally:
        _together.reset(token)


def size() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1) if _together.get() and "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if size() > 1 else 0
