"""Trains a world model on episodes."""

from dataclasses import dataclass

from steerworld.checks.domains import turns_with_facts
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.records import require_range
from steerworld.core.types import Json
from steerworld.data.episodes import EpisodeSource, gather_episodes
from steerworld.models.store import new_model
from steerworld.training.run import Run, check_free
from steerworld.training.supervised import SupervisedSettings, fit, next_token_example
from steerworld.world.model import WorldModel
from steerworld.world.objectives import Diffusion
from steerworld.world.rendering import Objective, Renderer, WorldConfig, WorldView, texts_shown


@dataclass(frozen=True, kw_only=True)
class WorldSettings(SupervisedSettings):
    objective: Objective = "diffusion"
    view: WorldView = "privileged"
    facts: bool = True
    history: int | None = None
    """How many earlier turns the model sees. The default is as many as fit the context."""
    max_tokens: int = 256
    block_sizes: tuple[int, ...] = (4, 4, 4, 8, 8, 24)
    """One is drawn for each observation, so a repeated size is drawn more often."""
    whole_rate: float = 0.03
    """The share of observations that get a block as large as the longest of them all."""
    pin_rate: float = 0.3

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, 0, "history")
        require_range(self, 2, "max_tokens")
        require_range(self, 0, "whole_rate", "pin_rate", most=1)
        fits = bool(self.block_sizes) and all(0 < size <= self.context for size in self.block_sizes)
        require(fits, "block_sizes must list sizes from 1 to the context; give, say, [4, 8].")


def train_world(
    episodes: EpisodeSource, out: PathLike, settings: WorldSettings | None = None, *, overwrite: bool = False
) -> dict[str, Json]:
    """Trains a world model into the run folder `out`, and returns the run's summary."""
    settings, folder = settings or WorldSettings(), check_free(out, overwrite)
    logs = [(e.task.spec, e.task.opening, turns_with_facts(e)) for e in gather_episodes(episodes)]
    turns = [turn for _, _, turns in logs for turn in turns]
    require(bool(turns), "Every step in these episodes was rejected; train on real episodes.")
    view = settings.view if any(spec.state is not None for spec, _, _ in logs) else "agent"
    facts = settings.facts and view == "privileged" and any(turn.facts for turn in turns)
    texts = (text for log in logs for text in texts_shown(*log, view, facts))
    model = new_model(settings.model, settings.compact, texts, settings.seed)
    lengths = [len(model.tokenizer.encode(turn.observation)) + 1 for turn in turns]
    whole = min(max(lengths), settings.max_tokens)
    diffusion = settings.objective == "diffusion"
    config = WorldConfig(
        objective=settings.objective,
        view=view,
        facts=facts,
        history=settings.history,
        context=settings.context,
        max_tokens=min(2 * whole, settings.max_tokens),
        block_sizes=tuple(sorted({*settings.block_sizes, whole})) if diffusion else (),
    )
    renderer = Renderer(model.tokenizer, config)
    # An agent that loops repeats itself, and a repeat teaches nothing new.
    windows = list({(tuple(w.tokens), w.answers[0].start): w for log in logs for w in renderer.episode(*log)}.values())
    share = (1 - settings.whole_rate) / len(settings.block_sizes)
    noise = Diffusion(
        mask=model.tokenizer.mask,
        end=model.tokenizer.end,
        block_sizes=(*settings.block_sizes, whole),
        shares=(*[share] * len(settings.block_sizes), settings.whole_rate),
        pin_rate=settings.pin_rate,
    )
    make = noise.example if diffusion else lambda window, _: next_token_example(window)
    run, save = Run(folder, "world train", settings), WorldModel(model, config)._save
    summary = fit(model.backbone, windows, make, settings, run=run, label="Training the world", save=save)
    cut = sum(length > config.max_tokens for length in lengths)
    return run.finish(
        {"episodes": len(logs), "transitions": len(turns), "cut_observations": cut, "view": view} | summary, save
    )
