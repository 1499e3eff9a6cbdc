"""The supervised loop behind cloning and world training."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, TypeVar

from torch import Tensor

from steerworld.core.records import check_types, require_range
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Json
from steerworld.models.backbone import Backbone
from steerworld.models.compact import CompactSettings
from steerworld.models.devices import sent
from steerworld.models.generation import chosen_logprobs
from steerworld.models.layout import Layout
from steerworld.models.uses import LoraSettings
from steerworld.models.windows import Window
from steerworld.training import team
from steerworld.training.optimiser import Optimiser, default_rate, flushed_denormals
from steerworld.training.progress import progress
from steerworld.training.run import Run, Save
from steerworld.training.sharding import gathered, is_sharded
from steerworld.training.state import State

T = TypeVar("T")
_WARM_UP, _COOL_DOWN, _LOG_EVERY = 0.02, 0.6, 10


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    steps: int = 1000
    minutes: float | None = None
    """A time to train for, in place of `steps`. The result then depends on the machine."""
    batch_tokens: int = 2048
    pass_tokens: int = 8192
    """A process's part of a batch is cut into passes of about this size, whose gradients add up."""
    learning_rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "steps", "minutes", "batch_tokens", "pass_tokens", "learning_rate", strict=True)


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


def target_logprobs(backbone: Backbone, examples: Sequence[Example]) -> Tensor:
    layouts, targets = [one.layout for one in examples], [target for one in examples for target in one.targets]
    return chosen_logprobs(backbone, layouts, targets)


def cross_entropy(backbone: Backbone, examples: Sequence[Example]) -> tuple[Tensor, int]:
    """The weighted sum of the targets' negative log-probabilities, and the count to divide it by."""
    logprobs = target_logprobs(backbone, examples)
    weights = sent([weight for example in examples for weight in example.weights], logprobs.device, logprobs.dtype)
    return -(logprobs * weights).sum(), sum(example.count for example in examples)


def chunked(items: Iterable[T], size: Callable[[T], int], enough: int) -> Iterator[list[T]]:
    """Stretches that each end with the item that brings them to `enough`."""
    chunk, total = [], 0
    for item in items:
        chunk.append(item)
        if (total := total + size(item)) >= enough:
            yield chunk
            chunk, total = [], 0
    if chunk:
        yield chunk


def tokens_in(example: Example) -> int:
    return len(example.layout)


def backward(backbone: Backbone, batch: Sequence[Example], pass_tokens: int) -> float:
    """Adds this process's part of the gradient of the batch's mean loss, and returns that loss."""
    count, total = sum(example.count for example in batch), 0.0
    passes = [(some, 1) for some in chunked(team.share(batch), tokens_in, pass_tokens)]
    if sharded := is_sharded(next(backbone.parameters())):
        passes += [([min(batch, key=tokens_in)], 0)] * (max(team.gather(len(passes))) - len(passes))
    for some, weight in passes:
        loss = cross_entropy(backbone, some)[0] * weight
        (loss / count * (team.size() if sharded else 1)).backward()
        total += loss.item()
    return team.total(total) / count


def draw_epoch(odds: Sequence[float], rng: random.Random) -> list[int]:
    """As many indices as there are odds, shuffled. Each comes within one of its fair number of times."""
    if len(set(odds)) == 1:
        return rng.sample(range(len(odds)), len(odds))
    totals, offset = list(itertools.accumulate(odds)), rng.random()
    points = ((n + offset) * totals[-1] / len(odds) for n in range(len(odds)))
    return rng.sample([bisect.bisect(totals, point, hi=len(odds) - 1) for point in points], len(odds))


class Shard(NamedTuple):
    """`make` turns the windows into examples anew on every pass, and `odds` weigh the draws."""

    windows: Sequence[Window]
    odds: Sequence[float]
    make: Callable[[Window, random.Random], Example]


class Feed:
    """Examples without end. An epoch visits the shards in a random order, and only one is open at a time."""

    def __init__(self, open_shard: Callable[[int], Shard], shards: int, seed: int) -> None:
        self._open, self._shards, self._seed, self._visit, self._place = open_shard, shards, seed, -1, 0
        self._shard: Shard | None = None
        self._order, self._rng = list[int](), random.Random()

    def _begin(self, visit: int) -> None:
        epoch, turn = divmod(visit, self._shards)
        if self._shard is None or self._shards > 1:
            self._shard = None
            self._shard = self._open(
                keyed_random("shards", self._seed, epoch).sample(range(self._shards), self._shards)[turn]
            )
        self._visit, self._place, self._rng = visit, 0, keyed_random("epoch", self._seed, visit)
        self._order = draw_epoch(self._shard.odds, self._rng) if self._shard.windows else []

    def __iter__(self) -> Iterator[Example]:
        while True:
            while self._shard is None or self._place == len(self._order):
                self._begin(self._visit + 1)
            self._place += 1
            yield self._shard.make(self._shard.windows[self._order[self._place - 1]], self._rng)

    @property
    def epochs(self) -> float:
        return (self._visit + self._place / len(self._order)) / self._shards

    def state(self) -> State:
        return {"visit": self._visit, "place": self._place, "random": self._rng.getstate()}

    def restore(self, state: State) -> None:
        self._begin(state["visit"])
        version, words, gauss = state["random"]
        self._rng.setstate((version, tuple(words), gauss))
        self._place = state["place"]


class _Fitting:
    def __init__(self, backbone: Backbone, feed: Feed, settings: FitSettings) -> None:
        self._backbone, self._feed, self._settings = backbone, feed, settings
        self._optimiser = Optimiser(backbone, settings.learning_rate or default_rate(backbone, 5e-3, 5e-5))
        self.step, self.done, self.losses = 0, 0.0, list[float]()

    def advance(self, seconds: Callable[[], float]) -> float:
        """One step. Returns the gradient's norm."""
        settings, before = self._settings, self.done
        loss = backward(
            self._backbone, next(chunked(self._feed, tokens_in, settings.batch_tokens)), settings.pass_tokens
        )
        self.step, self.losses = self.step + 1, [*self.losses[1 - _LOG_EVERY :], loss]
        done = team.gather(seconds())[0] / (60 * settings.minutes) if settings.minutes else self.step / settings.steps
        self.done = min(1.0, done)
        return self._optimiser.step(min(1.0, self.done / _WARM_UP, (1 - before) / _COOL_DOWN))

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)

    def state(self) -> State:
        counts = {"step": self.step, "done": self.done, "losses": self.losses}
        return counts | {"optimiser": self._optimiser.state(), "feed": self._feed.state()}

    def restore(self, state: State) -> None:
        self.step, self.done, self.losses = state["step"], state["done"], state["losses"]
        self._optimiser.restore(state["optimiser"])
        self._feed.restore(state["feed"])


def fit(backbone: Backbone, feed: Feed, settings: FitSettings, *, run: Run, label: str, save: Save) -> dict[str, Json]:
    fitting = _Fitting(backbone, feed, settings)
    run.keep(fitting, save, partial(gathered, backbone))
    began = run.seconds - 60 * (settings.minutes or 0) * fitting.done
    with progress(label) as update, flushed_denormals():
        while fitting.done < 1:
            norm = fitting.advance(lambda: run.seconds - began)
            update(fitting.done, f"loss {fitting.loss:.3f}")
            if fitting.step % _LOG_EVERY == 0 or fitting.done == 1:
                run.log(step=fitting.step, loss=fitting.loss, gradient_norm=norm)
            run.checkpoint()
    parameters = sum(weight.numel() for weight in backbone.parameters())
    return {"steps": fitting.step, "epochs": round(feed.epochs, 2), "loss": fitting.loss, "parameters": parameters}
