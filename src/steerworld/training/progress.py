"""Progress bars on standard error."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from steerworld.core import launch

T = TypeVar("T")
_LOG_EVERY, _PRIOR_SECONDS, _SKIPPED = 30.0, 30.0, 0.1
_timetable: ContextVar["_Timetable | None"] = ContextVar("timetable", default=None)
_quiet = ContextVar("quiet", default=False)


@contextmanager
def quiet(on: bool = True) -> Iterator[None]:
    """Hide progress bars and status messages within a `with` block."""
    token = _quiet.set(on)
    try:
        yield
    finally:
        _quiet.reset(token)


def _console() -> Console:
    return Console(stderr=True, quiet=_quiet.get() or launch.rank() > 0, markup=False, highlight=False)


def say(text: str) -> None:
    """Print a status message on standard error, on rank 0 only and unless `quiet` is on."""
    _console().print(text, soft_wrap=True, emoji=False)


class _Timetable:
    """The stages of a long job, each with its expected seconds, from which the time left is estimated."""

    def __init__(self, costs: Mapping[str, float]) -> None:
        self._costs, self._stage, self._began = costs, "", time.monotonic()
        self._expected = self._taken = _PRIOR_SECONDS
        self._behind = 0.0

    def begin(self, stage: str) -> None:
        cost, taken = self._costs.get(self._stage, 0.0), time.monotonic() - self._began
        if taken > _SKIPPED * cost:  # A stage that a resumed job skips says nothing of the machine's speed.
            self._expected, self._taken = self._expected + cost, self._taken + taken
        self._stage, self._began, self._behind = stage, time.monotonic(), self._behind + cost

    def seconds_left(self, done: float) -> float:
        """Return the seconds left when that share of the stage is done, at the pace so far."""
        part = done * self._costs.get(self._stage, 0.0)
        pace = (self._taken + time.monotonic() - self._began) / (self._expected + part)
        return pace * (sum(self._costs.values()) - self._behind - part)


@contextmanager
def stages(costs: Mapping[str, float]) -> Iterator[Callable[[str], None]]:
    """Show the whole job's time left in each progress bar of the block. Yield a function that begins a stage."""
    token = _timetable.set(timetable := _Timetable(costs))
    try:
        yield timetable.begin
    finally:
        _timetable.reset(token)


def _time_left(done: float) -> str:
    if (timetable := _timetable.get()) is None:
        return ""
    minutes = timetable.seconds_left(done) / 60
    return ", under 1 min left" if minutes < 1 else f", {minutes:.0f} min left"


@contextmanager
def progress(label: str) -> Iterator[Callable[[float, str], None]]:
    """Show a progress bar, and yield `update(fraction_done, note)`. Without a terminal, print a line now and then."""
    console = _console()
    text = [TextColumn(template, markup=False) for template in ("{task.description:<26}", "{task.fields[note]}")]
    columns = (text[0], BarColumn(20), TaskProgressColumn(), TimeElapsedColumn(), text[1])
    with Progress(*columns, console=console, refresh_per_second=2, redirect_stdout=False) as bar:
        task, logged = bar.add_task(label, total=1.0, note=""), time.monotonic()

        def update(done: float, note: str) -> None:
            nonlocal logged
            note += _time_left(done)
            bar.update(task, completed=done, note=note)
            if not console.is_terminal and time.monotonic() - logged > _LOG_EVERY:
                console.print(f"{label} {done:.0%} {note}")
                logged = time.monotonic()

        yield update


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield the items while showing a progress bar."""
    with progress(label) as update:
        for count, item in enumerate(items, 1):
            update(count / total, f"{count}/{total}")
            yield item
