"""Compares two agents on the same tasks and seeds, and decides whether an evaluation passes."""

import json
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, check_version, read_json
from steerworld.core.seeds import digest_of
from steerworld.core.serialisation import from_plain, to_plain
from steerworld.core.types import Json, Outcome, Task
from steerworld.evaluation.reliability import Outcomes, mean_success, paired, pairs_interval

_VERSION = 1
_AGAIN = "or evaluate the baseline again"


@dataclass(frozen=True, kw_only=True)
class Record:
    """What an evaluation played and how each trial ended. A result keeps it, so that it can be a later baseline."""

    version: int = _VERSION
    seed: int
    trials: int
    max_steps: int
    tasks: dict[str, str]
    """A digest of each task, by its ID."""
    directives: dict[str, str]
    """A digest of each entry of the mix that has directives, by its name."""
    outcomes: dict[str, tuple[Outcome, ...]] = field(default_factory=dict)
    outcomes_by_directive: dict[str, dict[str, tuple[Outcome, ...]]] = field(default_factory=dict)

    def plain(self) -> Json:
        return json.loads(json.dumps(to_plain(self)))


def _sorted(value: Json) -> Json:
    """Return a value whose `repr` depends neither on the order of its keys nor on the process."""
    if isinstance(value, dict):
        return sorted(((str(key), _sorted(item)) for key, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, list | tuple):
        return [_sorted(item) for item in value]
    return value if isinstance(value, str | int | float | None) else type(value).__name__


def plain_digest(value: Json) -> str:
    return digest_of(_sorted(to_plain(value, defaults=False)))[:12]


def task_digest(task: Task) -> str:
    """Return a digest of a task's request, start and goal. Its tools and rules are left out, as part of the prompt."""
    spec = task.spec
    return plain_digest([task.opening, spec.task, task.customer, task.goal, spec.state, task.changes, task.setup])


def saved_record(saved: PathLike | Mapping[str, Json], now: Record) -> Record:
    """Return the record in an earlier result or its file. Raise unless it is of the same tasks and seeds as `now`."""
    where, result = ("The baseline", saved) if isinstance(saved, Mapping) else (str(saved), read_json(saved))
    require(
        isinstance(result, Mapping) and isinstance(result.get("record"), dict),
        f"{where} has no record of each task's outcome; save a baseline with `steerworld agent eval --json`.",
    )
    check_version(result["record"].get("version"), _VERSION, where)
    try:
        old = from_plain(Record, result["record"], "record")
        runs = (old.outcomes, *old.outcomes_by_directive.values())
        is_whole = old.directives.keys() == old.outcomes_by_directive.keys() and all(
            run.keys() == old.tasks.keys() and all(len(some) == old.trials for some in run.values()) for run in runs
        )
        require(is_whole, "some outcomes are missing")
    except SteerworldError as error:
        raise SteerworldError(f"{where} is damaged ({str(error).rstrip('.')}); save it again.") from error
    _require_same(old, now, where)
    if unshared := old.directives.keys() ^ now.directives.keys():
        names = ", ".join(sorted(unshared))
        warnings.warn(
            f"Only one of the two runs has these directives, so they are not compared: {names}.", stacklevel=1
        )
    return old


def _require_same(old: Record, now: Record, where: str) -> None:
    for key in ("seed", "trials", "max_steps"):
        was, flag = getattr(old, key), "--" + key.replace("_", "-")
        require(
            was == getattr(now, key),
            f"{where} was played with {flag} {was} and this run has {getattr(now, key)}; give the same, {_AGAIN}.",
        )
    for task in old.tasks | now.tasks:
        how = "is new" if task not in old.tasks else "has changed" if task in now.tasks else "is not in this run"
        require(
            old.tasks.get(task) == now.tasks.get(task),
            f"{where} is of other tasks (task {task!r:.60} {how}); give the same ENV, --split and --tasks, {_AGAIN}.",
        )
    for name in (name for name in now.directives if name in old.directives):
        require(
            old.directives[name] == now.directives[name],
            f"{where} was played with other directives under the name {name!r:.60}; give the same, {_AGAIN}.",
        )


def _shared(baseline: Record, now: Record) -> Iterator[tuple[str, Outcomes, Outcomes]]:
    """Yield the name and both runs' outcomes for each entry of the mix that both played."""
    for name, outcomes in now.outcomes_by_directive.items():
        if name in baseline.outcomes_by_directive:
            yield name, baseline.outcomes_by_directive[name], outcomes


def _change(before: Outcomes, after: Outcomes) -> dict[str, Json]:
    pairs = paired(before, after)
    figures: list[Json] = [None] * 4
    if pairs:
        old, new = mean_success(pairs)
        figures = [float(old), float(new), float(new - old), pairs_interval(pairs)]
    rows = [{"task": task, "baseline_wins": was, "wins": wins, "trials": trials} for task, was, wins, trials in pairs]
    return {
        "tasks": len(pairs),
        **dict(zip(("baseline_success", "success", "change", "change_interval"), figures, strict=True)),
        "worse": [row for row, one in zip(rows, pairs, strict=True) if one.after < one.before],
        "better": [row for row, one in zip(rows, pairs, strict=True) if one.after > one.before],
    }


def comparison(baseline: Record, now: Record) -> dict[str, Json]:
    """Return the paired change in success and the tasks that changed, unsteered and under each entry of the mix."""
    by_directive = {name: _change(before, after) for name, before, after in _shared(baseline, now)}
    return _change(baseline.outcomes, now.outcomes) | {"by_directive": by_directive}


def _bounds(outcomes: Outcomes) -> tuple[Fraction, Fraction]:
    """Return the success if every episode that met an outage had been lost, and if every one had been won."""
    every = [outcome for some in outcomes.values() for outcome in some]
    wins = every.count("success")
    return Fraction(wins, len(every)), Fraction(wins + every.count("errored"), len(every))


def _share(value: Fraction | float) -> str:
    return f"{float(value):.1%}"


def _regression(before: Outcomes, after: Outcomes, tolerance: float, what: str) -> Iterator[str]:
    (old_least, old_most), (least, most), allowed = _bounds(before), _bounds(after), Fraction(str(tolerance))
    if old_most - least <= allowed:
        return
    beyond = f", by more than the tolerance of {100 * tolerance:g} points" if tolerance else ""
    if old_least - most > allowed:
        old, new = "at least " * (old_least < old_most) + _share(old_least), "at most " * (least < most) + _share(most)
        yield f"{what} fell from {old} to {new}{beyond}."
    else:
        whose = "the baseline" if least == most else "it"
        yield (
            f"{what} may have fallen from {_share(old_most)} to {_share(least)}{beyond}, since outages left episodes "
            f"unscored; fix their cause and evaluate {whose} again."
        )


def failures(now: Record, baseline: Record | None, *, min_success: float | None, tolerance: float) -> Iterator[str]:
    """Yield each reason that an evaluation fails.

    It passes only if it would have passed however the episodes that met an outage had ended.
    """
    least, most = _bounds(now.outcomes)
    if min_success is not None and least < Fraction(str(min_success)):
        under = f"under the minimum of {_share(min_success)}"
        if most < Fraction(str(min_success)):
            yield f"Success is {'at most ' * (least < most)}{_share(most)}, which is {under}."
        else:
            yield (
                f"Success may be as low as {_share(least)}, which is {under}, since outages left episodes unscored; "
                "fix their cause and evaluate it again."
            )
    if baseline:
        yield from _regression(baseline.outcomes, now.outcomes, tolerance, "Success")
        for name, before, after in _shared(baseline, now):
            if (before, after) != (baseline.outcomes, now.outcomes):
                yield from _regression(before, after, tolerance, f"Success under {name}")
