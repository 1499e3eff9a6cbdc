"""Rules for choosing among a policy's candidate actions. Some of them try each candidate in the environment."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from steerworld.agent.critic import Critic
from steerworld.agent.policy import Policy
from steerworld.agent.rollout import RunningEpisode, advance
from steerworld.core.protocols import Environment
from steerworld.core.types import Action
from steerworld.rl.branching import EpisodeForker
from steerworld.rl.lookahead import Decision, LookaheadSettings, Successor, look_ahead, penalise, value_transitions
from steerworld.world.model import WorldModel


def by_votes(decision: Decision) -> list[tuple[Action, float]]:
    """Return each sampled action with the number of samples that have the same text."""
    votes = Counter(action.text for action in decision.responses)
    return [(action, votes[action.text]) for action in decision.responses]


def _best(decision: Decision, scored: Sequence[tuple[Action, float]]) -> Action:
    """Return the action with the highest score, or the first sample if none is scored. The earliest wins a tie."""
    return max(scored, key=lambda pair: pair[1])[0] if scored else decision.responses[0]


@dataclass
class ActionSelector:
    """A set of rules for choosing an action.

    All see the same candidates in the same state, and the first candidate is the plain policy's action.
    """

    env: Environment
    policy: Policy
    critic: Critic
    world: WorldModel
    forker: EpisodeForker
    candidates: int
    lookahead: LookaheadSettings
    max_steps: int
    tried_steps: int = 0
    refusals: Collection[str] = ()

    def decisions(self, runs: Sequence[RunningEpisode], count: int | None = None) -> list[Decision]:
        """Sample the candidate actions at each episode's current state."""
        views = [run.view() for run in runs]
        samples = self.policy.sample(views, "candidate", range(count or self.candidates))
        return [Decision(view, some, run.task.domain) for view, some, run in zip(views, samples, runs, strict=True)]

    def predict(self, episodes: Sequence[Sequence[Decision]]) -> None:
        """Value each decision's transitions with the world model and the critic."""
        look_ahead(self.policy, self.critic, self.world, episodes, self.lookahead, self.max_steps, self.refusals)

    def step_copies(self, runs: Sequence[RunningEpisode], decisions: Sequence[Decision], *, value: bool) -> None:
        """Give each transition its true successor, by stepping a copy of the episode.

        It gets none if the copy fails.
        """
        wanted = [(run, one) for run, d in zip(runs, decisions, strict=True) for one in d.transitions.values()]
        copies = self.forker.resume([self.forker.mark(run) for run, _ in wanted])
        trials = {copy: one for copy, (_, one) in zip(copies, wanted, strict=True) if copy}
        for _, one in wanted:
            one.successors, one.value, one.penalty = [], None, 0.0
        advance(self.env, lambda live: [trials[copy].action for copy in live], list(trials), self.max_steps)
        self.forker.drop(list(trials))
        for copy, one in trials.items():
            if copy.outcome != "errored":
                self.tried_steps += 1
                one.successors = [Successor(copy.steps[-1].observation, copy.outcome)]
        if value:
            penalise(decisions, self.lookahead.refusal_penalty, self.refusals)
            trees = [list(decision.transitions.values()) for decision in decisions]
            value_transitions(self.policy, self.critic, trees, self.max_steps)

    def one_sample(self, runs: list[RunningEpisode]) -> list[Action]:
        return [decision.responses[0] for decision in self.decisions(runs, 1)]

    def majority(self, runs: list[RunningEpisode]) -> list[Action]:
        return [_best(decision, by_votes(decision)) for decision in self.decisions(runs)]

    def immediate_win(self, runs: list[RunningEpisode]) -> list[Action]:
        """Choose the majority's action, unless a candidate wins at once."""
        self.step_copies(runs, decisions := self.decisions(runs), value=False)
        actions = []
        for decision in decisions:
            tried = decision.transitions.values()
            wins = [one.action for one in tried if any(successor.ending == "success" for successor in one.successors)]
            actions.append(wins[0] if wins else _best(decision, by_votes(decision)))
        return actions

    def predicted_successor(self, runs: list[RunningEpisode]) -> list[Action]:
        """Choose the action whose successor, as the world model predicts it, has the highest value."""
        decisions = self.decisions(runs)
        for one in (one for decision in decisions for one in decision.transitions.values()):
            one.key = one.view.key
        self.predict([[decision] for decision in decisions])
        return [_best(decision, decision.valued) for decision in decisions]

    def true_successor(self, runs: list[RunningEpisode]) -> list[Action]:
        """Choose the action whose real successor has the highest value."""
        self.step_copies(runs, decisions := self.decisions(runs), value=True)
        return [_best(decision, decision.valued) for decision in decisions]

    @property
    def rules(self) -> dict[str, Callable[[list[RunningEpisode]], list[Action]]]:
        found = (self.one_sample, self.majority, self.immediate_win, self.predicted_successor, self.true_successor)
        return {rule.__name__: rule for rule in found}
