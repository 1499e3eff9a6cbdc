"""The world model that WM-PPO keeps training. It is shown the agent's view of executed steps, and nothing else."""

import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from random import Random

import torch
from torch import Tensor
from torch.nn import functional as F

from steerworld.agent.branching import Branch, Played
from steerworld.agent.policy import Policy
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.records import check_types, require_range
from steerworld.core.types import Turn
from steerworld.models.packing import PASS_TOKENS, Packing, passes
from steerworld.models.store import load_model, stored_in
from steerworld.models.uses import Tuning, is_endpoint, require_suited
from steerworld.models.windows import Window
from steerworld.training.optimiser import Optimiser, default_rate
from steerworld.training.supervised import Example, cross_entropy
from steerworld.world.model import WorldModel
from steerworld.world.rendering import Objective, WorldConfig
from steerworld.world.train import Log, WorldSettings, example_maker, new_world, seen_domain, weigh_windows

WORLD = "world"


@dataclass(frozen=True, kw_only=True)
class OnlineWorldSettings:
    objective: Objective | None = None
    """The default is that of the world to start from, and otherwise autoregressive where the model allows."""
    seen_facts: bool = True
    """Where the domain has a ledger, a new world reads the facts that the agent has seen, in place of the history."""
    frozen: bool = False
    """Train it no further after the warm-up."""
    learning_rate: float | None = None
    max_tokens: int = 256
    """The longest prediction of a new world."""

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "learning_rate", strict=True)
        require_range(self, 2, "max_tokens")


def executed(played: Sequence[Played]) -> list[Log]:
    """Every step that the environment took, once."""
    return [
        Log(
            episode.task.spec.for_agent(),
            episode.task.opening,
            [Turn(action=step.action.text, observation=step.observation) for step in episode.steps],
            1.0,
            episode.outcome,
            episode.task.domain,
            known=fork,
        )
        for one in played
        for episode, fork in (Branch(one.chain, 0), *one.branches)
    ]


class OnlineWorld:
    def __init__(
        self, source: PathLike | None, policy: Policy, settings: OnlineWorldSettings, tuning: Tuning, seed: int
    ) -> None:
        """Without a `source` it starts as a copy of the policy: over a shared base, as one more adapter."""
        require(
            not is_endpoint(source), "WM-PPO trains its world, which an endpoint cannot be; give a folder or a name."
        )
        if source is None:
            self._model, config = policy._model.copy(), None
        else:
            as_it_is = Tuning(checkpointing=tuning.checkpointing)
            self._model, config = load_model(
                source, "world", WorldConfig, as_it_is if stored_in(source) else tuning, seed
            )
        backbone = self.backbone = self._model.backbone
        usual: Objective = "autoregressive" if backbone.convention.attention == "causal" else "diffusion"
        objective = settings.objective or (config.objective if config else usual)
        require_suited(str(source or "The agent's model"), backbone.convention, objective)
        if config:
            require(
                config.view == "agent",
                f"{source} was shown hidden state, and WM-PPO's world may see only what the agent has; "
                "train one with --set view=agent.",
            )
            require(objective == config.objective, f"{source} is {config.objective}; leave world.objective out.")
        self.world = WorldModel(self._model, config, source=str(source)) if config else None
        context = policy._config.context + settings.max_tokens
        self._plan = WorldSettings(
            objective=objective,
            view="agent",
            seen_facts=settings.seen_facts,
            context=context,
            max_tokens=settings.max_tokens,
        )
        self._optimiser = Optimiser(backbone, settings.learning_rate or default_rate(backbone, 1.5e-3, 5e-6))

    def learn(self, logs: Sequence[Log], rng: Random, *, endings: bool) -> float:
        """One epoch. Returns the mean loss."""
        if self.world is None:
            seen = self._plan.seen_facts and bool(seen_domain(logs))
            plan = replace(self._plan, endings=endings, seen_facts=seen, history=0 if seen else None)
            config = new_world(logs, plan, self._model)._config
            # The first logs are few, so later observations may well be longer than theirs.
            self.world = WorldModel(self._model, replace(config, max_tokens=self._plan.max_tokens))
        elif endings and not self.world._config.endings:
            self.world = WorldModel(self._model, replace(self.world._config, endings=True))
        packs = self.world._config.objective == "autoregressive" and not self.world._config.relabel_rate
        losses = []
        for total, count in (self._packed if packs else self._separate)(self.world, logs, rng):
            (total / count).backward()
            self._optimiser.step()
            losses.append(total.item() / count)
        return statistics.fmean(losses)

    def _separate(self, world: WorldModel, logs: Sequence[Log], rng: Random) -> Iterator[tuple[Tensor, int]]:
        """The summed loss of each batch, and its count."""
        windows = [window for window, _ in weigh_windows(world, logs)]
        make, batch = example_maker(world, windows), list[Example]()
        for number, window in enumerate(rng.sample(windows, len(windows)), 1):
            batch.append(make(window, rng))
            if sum(len(example.layout) for example in batch) >= PASS_TOKENS or number == len(windows):
                yield cross_entropy(self.backbone, batch)
                batch = []

    def _packed(self, world: WorldModel, logs: Sequence[Log], rng: Random) -> Iterator[tuple[Tensor, int]]:
        """`_separate`, with a branch computed over the prefix of its chain."""
        trees = [[w for w, _ in weigh_windows(world, list(tree))] for _, tree in groupby(logs, lambda log: log.opening)]

        def add(packing: Packing, window: Window) -> None:
            for _, start, stop, _ in reversed(window.answers):
                packing.want(tuple(window.tokens[: stop - 1]), stop - start)

        for windows, packing in passes(rng.sample(trees, len(trees)), add):
            targets = [t for w in windows for _, start, stop, _ in reversed(w.answers) for t in w.tokens[start:stop]]
            logprobs = packing.run(self.backbone)
            yield F.nll_loss(logprobs, torch.tensor(targets, device=logprobs.device), reduction="sum"), len(targets)

    def save(self, folder: Path) -> None:
        if self.world:
            self.world._save(folder)
