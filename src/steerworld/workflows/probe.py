"""Spends real steps where a world needs them: on the actions that it is unsure of, or answers in a way that fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from steerworld.agent.policy import Policy
from steerworld.agent.rollout import RunningEpisode, play_out
from steerworld.checks.binding import bound
from steerworld.checks.judge import judge
from steerworld.checks.ledgers import is_customer_turn, open_ledger
from steerworld.core.ledger import Ledger
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Action, Episode, EpisodeKey, Query, Task, Turn
from steerworld.envs.actors import strays
from steerworld.rl.waste import WasteTracker, last_streak
from steerworld.simulator.simulator import SimulatorParts
from steerworld.world.model import WorldModel

_UNSURE, _STRAY_RATE, _PLAIN_RATE, _PATIENCE, _BATCH = 0.1, 0.5, 0.5, 6, 64


class Probe(NamedTuple):
    """A real episode to play. It begins with the actions of `script`, which led to a rejection in the simulator."""

    task: Task
    seed: int
    script: Sequence[str] = ()


@dataclass
class _Follower:
    """A ledger that follows a real episode, so that the world can be asked about its next step."""

    task: Task
    ledger: Ledger
    history: tuple[Turn, ...] = ()
    steps: int = 0
    key: EpisodeKey = field(default_factory=EpisodeKey)

    def is_for_the_world(self, action: str) -> bool:
        return not is_customer_turn(self.task, action) and not self.ledger.refusal(action)

    def catch_up(self, run: RunningEpisode) -> None:
        for step in run.steps[self.steps :]:
            action = step.action.text
            if self.is_for_the_world(action):
                self.history += (Turn(action=action, facts=self.ledger.facts(action), observation=step.observation),)
            self.ledger.update(action, step.observation)
        self.steps = len(run.steps)

    def query(self, action: str) -> Query:
        spec, opening, facts = self.task.spec, self.task.opening, self.ledger.facts(action)
        return Query(spec=spec, opening=opening, history=self.history, action=action, facts=facts, key=self.key)


def doubts(world: WorldModel, asked: Sequence[tuple[_Follower, str]]) -> list[float]:
    """Return the world's doubt of each action: 1 if its answer fails a check, and else 1 minus its probability."""
    forecasts = world.forecast([follower.query(action) for follower, action in asked]) if asked else []
    return [
        1.0
        if any(verdict.result == "fail" for verdict in judge(follower.ledger, action, forecast.prediction))
        else 1 - forecast.probability
        for (follower, action), forecast in zip(asked, forecasts, strict=True)
    ]


def probe(
    parts: SimulatorParts, world: WorldModel, policy: Policy, probes: Sequence[Probe], count: int, max_steps: int
) -> Iterator[Episode]:
    """Play real episodes with the policy, and stray from it where the world is in doubt.

    At half of the steps, the policy's action and `count` strays from it are put to the world. The one that it doubts
    most is taken, unless it is sure of them all. Half of the episodes never stray: they reach the late steps of a
    task, which a world that has seen few of them refuses with no doubt at all.
    """
    plans = {RunningEpisode(one.task, one.seed, policy.uses_actions): one.script for one in probes}
    trackers = {run: WasteTracker(run.task) for run in plans}
    followers: dict[RunningEpisode, _Follower] = {}

    def follower_of(run: RunningEpisode) -> _Follower:
        if run not in followers:
            task = bound(run.task, parts.toolbox) if parts.toolbox else run.task
            followers[run] = _Follower(task, open_ledger(task, blind=parts.settings.hidden_state))
        followers[run].catch_up(run)
        return followers[run]

    def decide(runs: list[RunningEpisode]) -> list[Action]:
        chosen = {run: Action(text=plans[run][len(run.steps)]) for run in runs if len(run.steps) < len(plans[run])}
        views = {run: run.view() for run in runs if run not in chosen}
        chosen.update(zip(views, policy.act(list(views.values())) if views else (), strict=True))
        options: list[tuple[RunningEpisode, str]] = []
        for run, view in views.items():
            is_plain = keyed_random("plain", run.seed).random() < _PLAIN_RATE
            if (rng := keyed_random("probe", view.seed)).random() < _STRAY_RATE and not is_plain:
                actions = dict.fromkeys([chosen[run].text, *strays(view, chosen[run].text, count, rng)])
                options += [(run, action) for action in actions if follower_of(run).is_for_the_world(action)]
        most = dict.fromkeys(views, _UNSURE)
        for (run, action), doubt in zip(options, doubts(world, [(followers[r], a) for r, a in options]), strict=True):
            if doubt > most[run]:
                most[run], chosen[run] = doubt, chosen[run] if action == chosen[run].text else Action(text=action)
        return [chosen[run] for run in runs]

    def gives_up(run: RunningEpisode) -> bool:
        if plans[run]:
            return len(run.steps) + 1 == len(plans[run])
        return last_streak(trackers[run].follow(run.steps)) >= _PATIENCE

    return play_out(parts.source, decide, plans, name="probe", max_steps=max_steps, batch=_BATCH, gives_up=gives_up)
