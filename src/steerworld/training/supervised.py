"""The supervised loop behind cloning and world training."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor

from steerworld.core.records import check_types, require_range
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Json
from steerworld.models.backbone import Backbone
from steerworld.models.compact import CompactSettings
from steerworld.models.layout import Layout
from steerworld.models.uses import LoraSettings
from steerworld.models.windows import Window
from steerworld.training.optimiser import Optimiser, default_rate, flushed_denormals
from steerworld.training.progress import progress
from steerworld.training.run import Run

_WARM_UP, _COOL_DOWN, _LOG_EVERY = 0.02, 0.6, 10


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    steps: int = 1000
    minutes: float | None = None
    """A time to train for, in place of `steps`. The result then depends on the machine."""
    batch_tokens: int = 2048
    learning_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "steps", "minutes", "batch_tokens", "learning_rate", strict=True)


@dataclass(frozen=True, kw_only=True)
class SupervisedSettings(FitSettings, LoraSettings):
    model: str = "compact"
    compact: CompactSettings = field(default_factory=CompactSettings)
    context: int = 2048

    def __post_init__(self) -> None:
        FitSettings.__post_init__(self)
        LoraSettings.__post_init__(self)
        require_range(self, 1, "context")


@dataclass
class Example:
    """A layout with the token wanted at each of its outputs, and that token's weight in the loss."""

    layout: Layout
    targets: list[int] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    count: int = 0
    """What the example adds to the loss's denominator."""

    def want(self, outputs: Iterable[int], targets: Sequence[int], weight: float = 1.0) -> None:
        self.layout.outputs += outputs
        self.targets += targets
        self.weights += [weight] * len(targets)


def next_token_example(window: Window) -> Example:
    """Scores the window's answers, each token from the one before it, and nothing else."""
    reach = max(stop - (len(detour) or 1) for _, _, stop, detour in window.answers)
    example = Example(Layout(window.tokens[:reach]))
    for _, start, stop, detour in window.answers:
        shift = example.layout.add_branch(detour[:-1], stop - len(detour)) + len(detour) - stop if detour else 0
        example.want(range(shift + start - 1, shift + stop - 1), detour[start - stop :] or window.tokens[start:stop])
    example.count = len(example.targets)
    return example


def picked(logprobs: Tensor, examples: Sequence[Example]) -> Tensor:
    """[outputs]: from log-probabilities [outputs, vocabulary], those of the examples' targets."""
    targets = torch.tensor([target for example in examples for target in example.targets], device=logprobs.device)
    return logprobs.gather(1, targets[:, None])[:, 0]


def cross_entropy(backbone: Backbone, examples: Sequence[Example]) -> tuple[Tensor, int]:
    """The weighted sum of the targets' negative log-probabilities, and the count to divide it by."""
    logprobs = picked(backbone([example.layout for example in examples]), examples)
    weights = logprobs.new_tensor([weight for example in examples for weight in example.weights])
    return -(logprobs * weights).sum(), sum(example.count for example in examples)


def draw_epoch(odds: Sequence[float], rng: random.Random) -> list[int]:
    """As many indices as there are odds, shuffled. Each comes within one of its fair number of times."""
    if len(set(odds)) == 1:
        return rng.sample(range(len(odds)), len(odds))
    totals, offset = list(itertools.accumulate(odds)), rng.random()
    points = ((n + offset) * totals[-1] / len(odds) for n in range(len(odds)))
    return rng.sample([bisect.bisect(totals, point, hi=len(odds) - 1) for point in points], len(odds))


def _batches(
    windows: Sequence[Window],
    odds: Sequence[float],
    make: Callable[[Window, random.Random], Example],
    settings: FitSettings,
) -> Iterator[list[Example]]:
    batch, size = [], 0
    for epoch in itertools.count():
        rng = keyed_random("epoch", settings.seed, epoch)
        for index in draw_epoch(odds, rng):
            batch.append(make(windows[index], rng))
            size += len(batch[-1].layout)
            if size >= settings.batch_tokens:
                yield batch
                batch, size = [], 0


def fit(
    backbone: Backbone,
    windows: Sequence[Window],
    make: Callable[[Window, random.Random], Example],
    settings: FitSettings,
    *,
    run: Run,
    label: str,
    save: Callable[[Path], None],
    odds: Sequence[float] | None = None,
) -> dict[str, Json]:
    """Trains on `windows`, which `make` turns into examples anew on every pass. `odds` weigh the draws."""
    optimiser = Optimiser(backbone, settings.learning_rate or default_rate(backbone, 5e-3, 5e-5))
    began, losses, seen, done, step = run.seconds, list[float](), 0, 0.0, 0
    with progress(label) as update, flushed_denormals():
        for step, batch in enumerate(_batches(windows, odds or [1.0] * len(windows), make, settings), 1):
            total, count = cross_entropy(backbone, batch)
            (total / count).backward()
            before = done
            done = min(
                1.0, (run.seconds - began) / (60 * settings.minutes) if settings.minutes else step / settings.steps
            )
            norm = optimiser.step(min(1.0, done / _WARM_UP, (1 - before) / _COOL_DOWN))
            losses = [*losses[1 - _LOG_EVERY :], total.item() / count]
            seen += len(batch)
            loss = sum(losses) / len(losses)
            update(done, f"loss {loss:.3f}")
            if step % _LOG_EVERY == 0 or done == 1:
                run.log(step=step, loss=loss, gradient_norm=norm)
            if done == 1:
                break
            run.checkpoint(save)
    parameters = sum(weight.numel() for weight in backbone.parameters())
    return {"steps": step, "epochs": round(seen / len(windows), 2), "loss": loss, "parameters": parameters}
