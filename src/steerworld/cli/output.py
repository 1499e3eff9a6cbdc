"""What commands print. Text from users and models is shown as text, never as markup or terminal codes."""

import json
import re
import sys
from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.table import Table

from steerworld.core.types import Json

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_SHARES = ("success", "interval", "rejected_episodes", "exact_match", "exact_match_distinct")


def printable(text: str) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def complain(message: object) -> None:
    print(printable(str(message)), file=sys.stderr)


def print_json(value: Json) -> None:
    print(json.dumps(value), flush=True)


def print_table(rows: Iterable[Iterable[str]], title: str | None = None) -> None:
    table = Table(title=title and printable(title), show_header=False)
    for row in rows:
        table.add_row(*map(printable, row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _cell(value: Json, *, share: bool = False) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{_cell(item)} {key}" for key, item in value.items())
    if isinstance(value, list):
        return " to ".join(_cell(item, share=share) for item in value)
    if isinstance(value, float):
        return f"{value:.1%}" if share else f"{value:.4g}"
    return f"{value:,}" if type(value) is int else str(value)


def _rows(summary: dict[str, Json]) -> Iterator[tuple[str, str]]:
    for key, value in summary.items():
        if key == "checks":
            yield from ((f"check: {name}", _cell(counts)) for name, counts in value.items())
        else:
            yield "95% interval" if key == "interval" else key.replace("_", " "), _cell(value, share=key in _SHARES)


def report(summary: dict[str, Json], as_json: bool) -> None:
    if as_json:
        print_json(summary)
    else:
        print_table(_rows(summary))


def report_demo(summary: dict[str, Json]) -> None:
    def rate(key: str) -> str:
        return f"{summary[key]:.1%} ({_cell(summary[key + '_interval'], share=True)})"

    gain, (low, high) = summary["real_success_after"] - summary["real_success_before"], summary["gain_interval"]
    exact, distinct = summary["world_exact_match"], summary["world_exact_match_distinct"]
    rows = [
        ("Real success before", rate("real_success_before")),
        ("Real success after", rate("real_success_after")),
        ("Gain", f"{100 * gain:+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"),
        ("Success in the simulator", f"{summary['simulated_success']:.1%}"),
        ("World's exact match", f"{exact:.1%} ({distinct:.1%} of distinct steps)"),
        ("Real steps used", _cell(summary["real_steps"])),
        ("Simulated steps in GRPO", _cell(summary["simulated_steps"])),
        ("Episodes rejected in GRPO", f"{summary['rejected_episodes']:.1%}"),
        ("Time", f"{summary['seconds'] / 60:.1f} minutes"),
    ]
    print_table(rows, f"{summary['environment']}, {summary['scored_on']}: {summary['tasks']} tasks, 95% intervals")
