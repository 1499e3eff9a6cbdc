"""Prints the result of `agent eval`: its figures, its losses, its comparison with a baseline, and why it failed."""

import json
from collections.abc import Iterator, Sequence

from steerworld.cli.output import print_stderr, print_table, report
from steerworld.core import launch
from steerworld.core.types import Json

_OWN_KEYS = ("pass_hat_k", "comparison", "failures", "losses", "record")
_MAX_LOSSES, _MAX_DIFFERENCES, _MAX_TASKS, _MAX_WIDTH = 10, 8, 20, 200


def _cut(text: str) -> str:
    return text if len(text) <= _MAX_WIDTH else f"{text[:_MAX_WIDTH]}..."


def _value(value: Json) -> str:
    return "nothing" if value is None else _cut(json.dumps(value, ensure_ascii=False))


def _difference(one: dict[str, Json]) -> tuple[str, str]:
    """Return the place of a difference from the goal, and what differs there."""
    place = ", ".join(str(one[key]) for key in ("record", "field") if one.get(key))
    if one.get("found") == one.get("wanted"):
        return place or "goal", str(one.get("reason", ""))
    values = f"found {_value(one.get('found'))}, wanted {_value(one.get('wanted'))}"
    return place or "goal", values if one.get("field") else f"{one.get('reason', '')}: {values}"


def _loss_rows(loss: dict[str, Json], also: Sequence[str]) -> Iterator[tuple[str, str]]:
    yield loss["outcome"], loss["reason"]
    yield from map(_difference, loss["differences"][:_MAX_DIFFERENCES])
    if more := loss["differences"][_MAX_DIFFERENCES:]:
        yield "", f"and {len(more):,} more differences"
    if loss["last_action"] is not None:
        yield "last action", _cut(loss["last_action"])
    if also:
        yield "the same in", _cut("; ".join(also))


def _when(loss: dict[str, Json]) -> str:
    return f"trial {loss['trial']}" + ("" if loss["directive"] is None else f" under {loss['directive']}")


def _print_losses(losses: Sequence[dict[str, Json]]) -> None:
    """Print the first losses. Those of one task that ended alike are shown once."""
    alike: dict[str, list[dict[str, Json]]] = {}
    for loss in losses:
        alike.setdefault(json.dumps([loss["task"], loss["outcome"], loss["differences"]]), []).append(loss)
    groups = list(alike.values())
    for first, *others in groups[:_MAX_LOSSES]:
        print_table(_loss_rows(first, [*map(_when, others)]), f"Lost: task {first['task']}, {_when(first)}")
    if more := sum(map(len, groups[_MAX_LOSSES:])):
        print(f"And {more:,} more losses; --json lists them.")


def _change_cells(change: dict[str, Json]) -> list[str]:
    if not change["tasks"]:
        return ["0", "-", "-", "-", "-"]
    low, high = (100 * end for end in change["change_interval"])
    shares = [f"{change[key]:.1%}" for key in ("baseline_success", "success")]
    return [f"{change['tasks']:,}", *shares, f"{100 * change['change']:+.1f}", f"{low:+.1f} to {high:+.1f}"]


def _print_comparison(comparison: dict[str, Json]) -> None:
    changes = [("unsteered", comparison), *comparison["by_directive"].items()]
    header = ["", "tasks", "baseline", "agent", "change in points", "95% interval"]
    print_table(([name, *_change_cells(change)] for name, change in changes), "Against the baseline", header)
    rows = [
        [row["task"], name, way, *(f"{row[key]} of {row['trials']}" for key in ("baseline_wins", "wins"))]
        for way in ("worse", "better")
        for name, change in changes
        for row in change[way]
        if change is comparison or row not in comparison[way]
    ]
    if rows:
        print_table(rows[:_MAX_TASKS], "Tasks that changed", ["task", "played", "", "baseline won", "agent won"])
    if rows[_MAX_TASKS:]:
        print(f"And {len(rows) - _MAX_TASKS:,} more; --json lists them.")


def report_evaluation(summary: dict[str, Json], as_json: bool) -> None:
    """Print an agent's evaluation as tables or as JSON, and then on standard error each reason that it failed."""
    if launch.rank():
        return
    if as_json:
        report(summary, as_json)
    else:
        figures = {key: value for key, value in summary.items() if key not in _OWN_KEYS}
        passes = {f"pass^{k}": row for k, row in summary["pass_hat_k"].items() if summary["trials"] > 1}
        report(figures | {"pass_hat_k": passes}, as_json)
        _print_losses(summary["losses"])
        if "comparison" in summary:
            _print_comparison(summary["comparison"])
    for reason in summary.get("failures", ()):
        print_stderr(f"Failed: {reason}")
