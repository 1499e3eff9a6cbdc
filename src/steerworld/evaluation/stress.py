"""An agent's success under each entry of a mix of directives, on the same tasks."""

import warnings
from collections.abc import Mapping, Sequence

from steerworld.agent.stats import EpisodeStats
from steerworld.core.directives import directive_of
from steerworld.core.errors import SteerworldError
from steerworld.core.protocols import Environment
from steerworld.core.types import Episode, Json, plan_of
from steerworld.envs.faults import FaultInjector
from steerworld.evaluation.reliability import Played, mean_success, outcomes_of, paired, pairs_interval, success_rate
from steerworld.steering.mix import Entry, Mix
from steerworld.steering.steerable import Steerable, active_mix

STANDARD_FAULTS = {
    "timeout": "error timeout times=1",
    "rate_limit": "error rate_limit times=2",
    "permission": "error permission times=1",
    "flaky": "error timeout rate=0.3",
    "empty": "empty times=1",
    "partial": "partial 1 times=1",
    "paging": "page_size 1",
}
"""The faults of `EvalSettings.faults`. None of them changes a task's goal, and each passes or hides nothing."""


def steered_by(env: Environment, name: str, entry: Entry) -> Environment:
    """Return the environment with one entry in place of any mix of its own."""
    mix = Mix({name: Entry(entry.directives)})
    return env.with_mix(mix) if isinstance(env, Steerable) else FaultInjector(env, mix)


def entries_of(env: Environment, *, faults: bool) -> dict[str, Entry]:
    """Return the entries of the environment's mix, and with `faults`, the standard ones that it can play."""
    entries = dict(mix.entries) if (mix := active_mix(env)) else {}
    for name, line in STANDARD_FAULTS.items() if faults else ():
        try:
            steered_by(env, name, entry := Entry((directive_of(line),)))
            entries.setdefault(name, entry)
        except SteerworldError as error:
            warnings.warn(f"The fault {name} is left out. {error}", stacklevel=1)
    return entries


def was_steered(episode: Episode) -> bool:
    """Return whether a directive changed the episode's initial state or applied to any of its steps."""
    return bool(episode.task.changes) or any(step.directives for step in episode.steps)


def episode_refusals(episode: Episode) -> list[str]:
    """Return the reasons for which directives were refused in the episode."""
    plan = plan_of(episode.task)
    return [*(plan.refusals if plan else ()), *(one for step in episode.steps for one in step.refusals)]


def _row(plain: Sequence[Played], played: Sequence[Played], *, steers: bool) -> dict[str, Json]:
    """Summarise the episodes that a directive reached, against `plain`. The others would only dilute its effect."""
    reached = [number for number, one in enumerate(played) if was_steered(one.episode) or not steers]
    before, after = (outcomes_of(run[number] for number in reached) for run in (plain, played))
    pairs = paired(before, after)
    return success_rate(after) | {
        "success_unsteered": float(mean_success(pairs)[0]) if pairs else None,
        "change_interval": pairs_interval(pairs) if pairs and steers else None,
        "rejected_episodes": EpisodeStats(played[number].episode for number in reached).share("rejected"),
        "refusals": sum(len(episode_refusals(one.episode)) for one in played),
        "errored": sum(one.episode.outcome == "errored" for one in played),
    }


def stress(names: Sequence[str], plain: Sequence[Played], runs: Mapping[str, Sequence[Played]]) -> dict[str, Json]:
    """Compare each entry's run with `plain`, which had no directive. An entry with no directives has no run."""
    rows, reasons = {}, {}
    for name in names:
        played = runs.get(name, plain)
        rows[name] = _row(plain, played, steers=name in runs)
        if first := next((reason for one in played for reason in episode_refusals(one.episode)), None):
            reasons[name] = first
    return {"by_directive": rows, "first_refusals": reasons}
