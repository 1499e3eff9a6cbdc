"""Runs the demo as a user would, and reports its gain, its time and its peak memory. Use a quiet machine.

python benchmarks/demo.py household|shop|alfworld [--tiny] [flags of `steerworld demo`]
"""

import json
import resource
import subprocess
import sys
import time

from steerworld.core.values import leaves

from parts import SMALL_RECIPE, TINY

CHANGES = {}
if TINY:
    CHANGES = SMALL_RECIPE | {"evaluation": {"tasks": 2, "max_steps": 2}}


def main():
    words = [word for word in sys.argv[1:] if word != "--tiny"]
    if not words or words[0].startswith("-"):
        sys.exit(__doc__)
    started = time.monotonic()
    command = [sys.executable, "-m", "steerworld", "demo", "--json", "--env", *words]
    command += [f"--set={'.'.join(trail)}={value}" for trail, value in leaves(CHANGES) if trail]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    measured = {
        "gain_points": 100 * (summary["real_success_after"] - summary["real_success_before"]),
        "wall_minutes": (time.monotonic() - started) / 60,
        "peak_gigabytes": peak / 1e9,
    }
    print(json.dumps(measured | summary, indent=2))


if __name__ == "__main__":
    main()
