"""A language model as an actor. It is trained on the very ids that it sampled, never on text tokenised again."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.protocols import Actor
from steerworld.core.types import Action, Episode, Spec, Step, View
from steerworld.models.generation import EpisodeCaches, Generation, generate
from steerworld.models.prompts import render_spec
from steerworld.models.store import Model, load_model, save_model
from steerworld.models.windows import Exchange, Tokens, Window, windows


@dataclass(frozen=True, kw_only=True)
class PolicyConfig:
    context: int
    max_tokens: int


class Policy(Actor):
    name = "policy"

    def __init__(self, model: Model, config: PolicyConfig, temperature: float = 0.0) -> None:
        require(temperature >= 0, f"temperature is {temperature}; give a value that is at least 0.")
        self._model, self._config, self._temperature = model, config, temperature
        self._caches = EpisodeCaches(model.backbone)

    def _save(self, folder: Path) -> None:
        save_model(folder, self._model, "agent", self._config)

    def _answer(self, action: Action) -> Tokens:
        tokenizer = self._model.tokenizer
        return action.tokens or (*tokenizer.encode(action.text), tokenizer.end)[: self._config.max_tokens]

    def _render(self, spec: Spec, opening: str, steps: Sequence[Step], *, ask: bool) -> list[Window]:
        """The task and the first observation stay in view for good. Each turn is an observation and the reply to it."""
        tokenizer = self._model.tokenizer
        encode, markers = tokenizer.encode, tokenizer.markers
        header = (*render_spec(spec.for_agent(), tokenizer), markers["observation"], *encode(opening))
        prompts = [(markers["action"],), *((*encode(step.observation), markers["action"]) for step in steps)]
        answers = [*(self._answer(step.action) for step in steps), *([()] if ask else [])]
        exchanges = [Exchange(*pair) for pair in zip(prompts, answers, strict=False)]
        return list(windows(header, exchanges, context=self._config.context, reserve=self._config.max_tokens))

    def _windows(self, episode: Episode) -> list[Window]:
        """The sequences that this policy saw, or would have seen, while it wrote the episode's actions."""
        rendered = self._render(episode.task.spec, episode.task.opening, episode.steps, ask=False)
        return [window for window in rendered if window.answers]

    def act(self, views: Sequence[View]) -> list[Action]:
        tokenizer = self._model.tokenizer
        prompts = [tuple(self._render(view.spec, view.opening, view.steps, ask=True)[-1].tokens) for view in views]
        caches = self._caches.prefill([view.key for view in views], [prompt[:-1] for prompt in prompts])
        rows = [
            Generation(
                cache=cache,
                pending=prompt[-1:],
                limit=self._config.max_tokens,
                temperature=self._temperature,
                rng=random.Random(view.seed),
            )
            for view, prompt, cache in zip(views, prompts, caches, strict=True)
        ]
        generate(self._model.backbone, rows, tokenizer.end)
        for view, row in zip(views, rows, strict=True):
            self._caches.keep(view.key, row.cache)
        return [
            Action(text=tokenizer.decode(row.tokens), tokens=tuple(row.tokens), logprobs=tuple(row.logprobs))
            for row in rows
        ]


def load_agent(path: PathLike, *, temperature: float = 0.0) -> Policy:
    return Policy(*load_model(path, "agent", PolicyConfig), temperature)
