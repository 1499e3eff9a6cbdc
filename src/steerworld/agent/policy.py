"""A language model as an actor. It is trained on the very ids that it sampled, never on text tokenised again."""

import random
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from steerworld.agent.scripts import PolicyConfig, script_for
from steerworld.core.errors import require
from steerworld.core.protocols import Actor
from steerworld.core.types import Action, Episode, Spec, Step, View
from steerworld.models.caches import EpisodeCaches
from steerworld.models.generation import Allowed, Generation, allowed_after, generate
from steerworld.models.store import Model, save_model
from steerworld.models.windows import Tokens, Window


def warn_if_unlisted(views: Sequence[View]) -> None:
    if any(view.actions is None for view in views):
        warnings.warn("This environment gives no valid actions, so the agent acts without them.", stacklevel=1)


def warn_of_cut_thinking() -> None:
    warnings.warn("The agent ran out of tokens before it gave an action; raise agent.max_tokens.", stacklevel=1)


class Policy(Actor):
    name = "policy"

    def __init__(self, model: Model, config: PolicyConfig, temperature: float = 0.0) -> None:
        require(
            not (config.thinking and config.restrict_actions),
            "An agent that is restricted to the valid actions has no room to think; turn one of the two off.",
        )
        self._model, self._config, self._temperature = model, config, temperature
        self._uses_actions = config.list_actions or config.restrict_actions
        self._script = script_for(model.tokenizer, config)
        self._caches = EpisodeCaches(model.backbone)

    def _save(self, folder: Path) -> None:
        save_model(folder, self._model, "agent", self._config)

    def _windows(self, episode: Episode) -> list[Window]:
        task = episode.task
        return self._script.windows(View(spec=task.spec.for_agent(), opening=task.opening, steps=episode.steps))

    def _options(self, spec: Spec, actions: Sequence[str] | None) -> dict[Tokens, str]:
        """The valid actions by their tokens, if decoding is restricted to them."""
        offered = actions if self._config.restrict_actions else None
        return {self._script.answer(spec, Action(text=text)): text for text in offered or ()}

    def _allowed(self, spec: Spec, step: Step) -> list[Allowed]:
        """For each token of the step's action, those that it was sampled among."""
        tokens, options = step.action.tokens, list(self._options(spec, step.actions)) or None
        return [allowed_after(tokens[:index], options) for index in range(len(tokens))]

    def act(self, views: Sequence[View]) -> list[Action]:
        if self._uses_actions:
            warn_if_unlisted(views)
        prompts = [self._script.prompt(replace(view, spec=view.spec.for_agent())) for view in views]
        caches = self._caches.prepare([view.key for view in views], prompts)
        offers = [self._options(view.spec, view.actions) for view in views]
        rows = [
            Generation(
                cache=cache,
                pending=prompt[len(cache.tokens) :],
                limit=max(map(len, options), default=self._config.max_tokens),
                temperature=self._temperature,
                rng=random.Random(view.seed),
                options=list(options) or None,
            )
            for view, prompt, cache, options in zip(views, prompts, caches, offers, strict=True)
        ]
        generate(self._model.backbone, rows, self._model.tokenizer.stops)
        actions = []
        for view, row, options in zip(views, rows, offers, strict=True):
            self._caches.keep(view.key, row)
            tokens = tuple(row.tokens)
            action = Action(text=options[tokens]) if options else self._script.read(view.spec, tokens)
            if action.thinking and not action.text and len(tokens) == row.limit:
                warn_of_cut_thinking()
            actions.append(replace(action, tokens=tokens, logprobs=tuple(row.logprobs)))
        return actions
