"""`killing.py INPUTS OUT KIND COUNT` kills that many runs at random moments, and resumes each.

It prints, for each, whether it was within a save and whether it left a checkpoint. Forking spares importing torch anew.
"""

import json
import multiprocessing
import os
import random
import sys
import time
import warnings
from pathlib import Path

import steerworld as sw

from trainers import train


def begun(kind, inputs, out):
    process = multiprocessing.get_context("fork").Process(target=train, args=(kind, inputs, out))
    process.start()
    while not (out / "metrics.jsonl").exists() and process.is_alive():
        time.sleep(0.001)
    return process


def saving(out):
    return any(out.glob(".checkpoint.*"))


def killed(kind, inputs, out, delay, *, in_a_save):
    """None if the run got to its end first."""
    process = begun(kind, inputs, out)
    time.sleep(delay)
    while in_a_save and process.is_alive() and not saving(out):
        pass
    process.kill()
    process.join()
    if not (out / ".unfinished").exists():
        return None
    found = {"folder": str(out), "saving": saving(out), "checkpoint": (out / "checkpoint").exists()}
    (process := begun(kind, inputs, out)).join()
    assert process.exitcode == 0
    return found


if __name__ == "__main__":
    inputs, out, kind, count = Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3], int(sys.argv[4])
    os.environ["STEERWORLD_CHECKPOINT_SECONDS"] = "0"
    warnings.simplefilter("ignore")
    rng, kills = random.Random(0), []
    with sw.quiet():
        train(kind, inputs, out / "warm")
        seconds = train(kind, inputs, out / "timed")["seconds"]
        for attempt in range(5 * count):
            if len(kills) < count:
                delay, aimed = rng.uniform(0, seconds), len(kills) % 4 == 0
                kills += filter(None, [killed(kind, inputs, out / str(attempt), delay, in_a_save=aimed)])
    print(json.dumps(kills))
