"""Where this process stands among those that `torchrun` or `accelerate launch` started."""

import os


def size() -> int:
    return int(os.environ.get("WORLD_SIZE") or 1) if "RANK" in os.environ else 1


def rank() -> int:
    return int(os.environ["RANK"]) if size() > 1 else 0
