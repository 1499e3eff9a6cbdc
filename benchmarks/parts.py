"""What the long benchmarks share: named parts, each run once and kept in a folder."""

import json
import sys
from pathlib import Path

from steerworld.core.files import write_json


class Parts:
    """`parts` maps each name to a function from the part's own folder to its result."""

    def __init__(self, usage):
        if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
            sys.exit(usage)
        self.out, self.parts = Path(sys.argv[1]), {}

    def result(self, part):
        file = self.out / f"{part}.json"
        if not file.exists():
            write_json(file, self.parts[part](self.out / part))
        return json.loads(file.read_text())

    def main(self):
        """Runs the parts that the command line names, or all, and returns every result so far."""
        if strange := set(sys.argv[2:]) - self.parts.keys():
            sys.exit(f"There is no part {min(strange)}; choose from: {', '.join(self.parts)}.")
        for part in sys.argv[2:] or self.parts:
            self.result(part)
        return {part: self.result(part) for part in self.parts if (self.out / f"{part}.json").exists()}
