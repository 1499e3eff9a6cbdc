"""Summarises each run in one sentence that claims no more than its figures support."""

from typing import NamedTuple

from steerworld.core.errors import SteerworldError
from steerworld.evaluation.report.runs import StoredRun

_TRUSTED_GAP = 0.05


class Verdict(NamedTuple):
    """The summary of one run at the top of the report."""

    run: str
    tone: str
    """`good`, `bad` or `plain`."""
    headline: str
    notes: list[str]
    figures: list[tuple[str, str]]


def _demo_verdict(run: StoredRun, found: dict[str, float]) -> Verdict:
    before, after, simulated = (
        found[key] for key in ("real_success_before", "real_success_after", "simulated_success")
    )
    low, high = (100 * end for end in (run.summary or {})["gain_interval"])
    tone, verb = ("good", "rose") if low > 0 else ("bad", "fell") if high < 0 else ("plain", "did not clearly change,")
    notes = [
        f"On {found['tasks']:,} tasks of {found['environment']} ({found['scored_on']}), the change is "
        f"{100 * (after - before):+.1f} points, with a 95% interval of {low:+.1f} to {high:+.1f}. This is one seed."
    ]
    if abs(simulated - after) > _TRUSTED_GAP:
        notes.append(
            f"The simulator is {100 * (simulated - after):+.1f} points from reality, so do not rely on its score."
        )
    figures = {
        "real success after": after,
        "simulated success": simulated,
        "world's exact match": found["world_exact_match"],
        "episodes rejected": found["rejected_episodes"],
    }
    headline = f"Real success {verb} from {before:.1%} to {after:.1%}."
    shown = [(name, f"{value:.1%}") for name, value in figures.items() if value is not None]
    return Verdict(run.name, tone, headline, notes, shown)


def _rl_verdict(run: StoredRun) -> Verdict:
    """Summarise an RL run by its training success in the first and the last fifth of its iterations."""
    rates = [row["success"] for row in run.metrics if row.get("success") is not None]
    count, where = max(1, len(rates) // 5), "Simulated" if run.simulated else "Real"
    first, last = (sum(some) / count for some in (rates[:count], rates[-count:]))
    notes = [f"These are training episodes, of the first and last {count} of its iterations. Score it with agent eval."]
    real_steps = sum(row.get("real_steps") or 0 for row in run.metrics)
    figures = [
        ("iterations", f"{len(rates):,}"),
        ("real steps", f"{(run.summary or {}).get('real_steps', real_steps):,}"),
    ]
    if best := (run.summary or {}).get("best"):
        figures.append((f"held-out success, at iteration {best['iteration']}", f"{best['success']:.1%}"))
    return Verdict(
        run.name, "plain", f"{where} success in training went from {first:.1%} to {last:.1%}.", notes, figures
    )


def _verdict(run: StoredRun) -> Verdict:
    if run.command == "demo" and run.summary:
        return _demo_verdict(run, run.summary)
    if run.command == "agent train" and any(row.get("success") is not None for row in run.metrics):
        return _rl_verdict(run)
    if losses := [row for row in run.metrics if row.get("loss") is not None]:
        headline = f"The training loss came to {losses[-1]['loss']:.3g} at step {losses[-1]['step']:,}."
        held = (run.summary or {}).get("held_out", {})
        figures = [(f"exact match on {name}", f"{one['exact_match']:.1%}") for name, one in held.items()]
        return Verdict(
            run.name, "plain", headline, ["A loss says little of use. Score the model on held-out data."], figures
        )
    return Verdict(run.name, "plain", "It has logged no metrics.", [], [])


def verdict_of(run: StoredRun) -> Verdict:
    """Return the run's verdict, with its warnings and a note if it has not finished."""
    try:
        verdict = _verdict(run)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise SteerworldError(
            f"{run.folder} has a missing or wrong figure ({error}); restore it from a good copy."
        ) from error
    unfinished = ["The run has not finished."] if run.summary is None else []
    return verdict._replace(notes=[*unfinished, *verdict.notes, *map(str, (run.summary or {}).get("warnings", ()))])
