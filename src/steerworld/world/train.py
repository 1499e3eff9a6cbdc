"""Makes a world model for a set of episodes, and trains it on them."""

import random
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from steerworld.checks.domains import SEEN_LEDGERS, turns_with_facts, with_seen_facts
from steerworld.checks.ledger import Ledger
from steerworld.checks.steering.deriving import derived, faults_of
from steerworld.core.calls import SERVICES, TOOLS
from steerworld.core.errors import require
from steerworld.core.records import require_range
from steerworld.core.seeds import keyed_random
from steerworld.core.types import Directive, Episode, Json, Outcome, Spec, Step, Turn
from steerworld.data.sources import SHARD_MEGABYTES, Weighted
from steerworld.models.backbone import Convention
from steerworld.models.store import Model, new_model
from steerworld.models.windows import Tokens, Window, one_by_one
from steerworld.training.run import Run
from steerworld.training.supervised import (
    Example,
    Feed,
    FitSettings,
    Shard,
    SupervisedSettings,
    fit,
    next_token_example,
)
from steerworld.world.endings import tagged
from steerworld.world.model import WorldModel
from steerworld.world.objectives import Diffusion
from steerworld.world.prompting import WorldView
from steerworld.world.quoter import Quoter
from steerworld.world.relabelling import Relabelling
from steerworld.world.rendering import Objective, Role, WorldConfig, header_texts, texts_shown

_BLOCK_SIZES = (4, 4, 4, 8, 8, 24)
_CANVAS, _UNTOLD_WEIGHT = 32, 0.1
_LONGEST_CALL, _MARGIN, _TEMPLATE = 16_384, 2.0, 128


@dataclass(frozen=True, kw_only=True)
class WorldSettings(SupervisedSettings):
    objective: Objective = "diffusion"
    view: WorldView = "privileged"
    facts: bool = True
    seen_facts: bool = False
    """With the agent's view, show facts made from what the agent has seen."""
    history: int | None = None
    """How many earlier turns the model sees. By default as many as fit the context, or none with a spec of tools."""
    max_tokens: int = 256
    block_sizes: tuple[int, ...] = _BLOCK_SIZES
    """One is drawn for each observation, so a repeated size is drawn more often.

    Left as it is, it gives way to the usual size of a network that is not causal.
    """
    whole_rate: float = 0.03
    """The share of observations that get a block as large as the longest of them all."""
    pin_rate: float = 0.3
    relabel_rate: float = 0.0
    """The share of sequences in which the names that no action uses are shuffled."""
    endings: bool = False
    """Learn which observations end an episode too, for WM-PPO."""
    hold_out: tuple[str, ...] = ()
    """Environments to keep out of training, the tokenizer's too, and to score the finished world on."""
    role: Role = "environment"
    quotes: bool = True
    """With a spec of tools, learn to copy a value of the call or its facts by naming it."""
    steerable: bool | None = None
    """Learn to obey directives. By default, only if the episodes were played under some."""
    steer_rate: float = 0.15
    """The share of ordinary steps that are given a true pin, ending, length or page size."""
    directive_dropout: float = 0.1
    """The share of faults whose directive is dropped."""
    shard_megabytes: float = SHARD_MEGABYTES
    """Episodes with more text than this are streamed from disk, this much at a time."""
    fsdp: bool = False
    """Divide a pretrained model's weights, gradients and optimiser state among the processes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.seen_facts or self.view == "agent", "seen_facts is for the agent's view; set view to agent.")
        require_range(self, 0, "history")
        require_range(self, 0, "shard_megabytes", strict=True)
        whole = self.model != "compact" and not self.lora_rank
        require(whole or not self.fsdp, "fsdp is for a pretrained model that is trained whole; leave it out.")
        require_range(self, 2, "max_tokens")
        require_range(self, 0, "whole_rate", "pin_rate", "relabel_rate", "steer_rate", "directive_dropout", most=1)
        fits = bool(self.block_sizes) and all(0 < size <= self.context for size in self.block_sizes)
        require(
            fits, f"block_sizes {list(self.block_sizes)} must be from 1 to the context, {self.context}; change either."
        )


class Log(NamedTuple):
    """An episode as a world reads it."""

    spec: Spec
    opening: str
    turns: list[Turn]
    weight: float
    outcome: Outcome | None = None
    domain: str = ""
    known: int = 0
    """How many of the first turns are only history, since another log teaches them."""
    kinds: frozenset[str] = frozenset()
    """Of the directives in its turns."""
    untold: frozenset[int] = frozenset()
    """The turns with a fault whose directive was dropped."""

    def written(self, seen_facts: str, endings: bool, quoter: Quoter | None = None) -> list[Turn]:
        """The turns as a world with those parts of its config is to read and write them."""
        turns = with_seen_facts(seen_facts, self.spec, self.opening, self.turns) if seen_facts else self.turns
        turns = list(map(quoter, turns)) if quoter else turns
        if not endings:
            return turns
        return [
            replace(turn, observation=tagged(turn.observation, self.outcome if number == len(self.turns) else None))
            for number, turn in enumerate(turns, 1)
        ]


def _log(episode: Episode, weight: float, how: WorldSettings | WorldConfig | None, rng: random.Random) -> Log:
    task, kinds, dropped = episode.task, set[str](), list[bool]()

    def tell(ledger: Ledger, step: Step) -> Sequence[Directive]:
        told = derived(ledger, step, rng, rate=how.steer_rate, dropout=how.directive_dropout) if how else ()
        kinds.update(one.kind for one in told)
        dropped.append(bool(how and not told and faults_of(ledger, step)))
        return told

    turns = turns_with_facts(episode, tell)
    untold = frozenset(number for number, one in enumerate(dropped, 1) if one)
    return Log(task.spec, task.opening, turns, weight, episode.outcome, task.domain, 0, frozenset(kinds), untold)


def read_logs(episodes: Sequence[Weighted], steering: WorldSettings | WorldConfig | None = None) -> list[Log]:
    """With `steering`, their turns have directives at its rates."""
    return [_log(*pair, steering, keyed_random("directives", number)) for number, pair in enumerate(episodes)]


def _quoter(logs: Sequence[Log], quotes: bool, facts: bool) -> Quoter | None:
    return Quoter((turn for log in logs for turn in log.turns), facts=facts) if quotes else None


def _block_shares(settings: WorldSettings, convention: Convention, whole: int) -> dict[int, float]:
    """The sizes to train on, in rising order, and how often to draw each."""
    sizes, untouched = settings.block_sizes, settings.block_sizes == _BLOCK_SIZES
    if own := convention.block_size:
        sizes = (own,) if untouched else sizes
        if set(sizes) != {own}:
            warnings.warn(
                f"{settings.model} was trained for blocks of {own}, so it must first learn the other sizes.",
                stacklevel=4,
            )
        return {size: sizes.count(size) / len(sizes) for size in sorted(set(sizes))}
    sizes = (_CANVAS,) if untouched and convention.attention == "full" else sizes
    share = (1 - settings.whole_rate) / len(sizes)
    return {size: share * sizes.count(size) + settings.whole_rate * (size == whole) for size in sorted({*sizes, whole})}


def seen_domain(logs: Sequence[Log]) -> str:
    """The logs' one domain, if it has a ledger of what the agent has seen."""
    domains = {log.domain for log in logs}
    return domains.pop() if len(domains) == 1 and domains <= SEEN_LEDGERS.keys() else ""


def _fitted_to_calls(
    settings: WorldSettings, headers: Iterable[int], leads: Iterable[int], answer: int
) -> WorldSettings:
    """Results and their facts are far longer than a game's text, so limits that were left alone grow to hold them."""
    plain = WorldSettings()
    most = (
        min(max(answer, plain.max_tokens), _LONGEST_CALL // 2)
        if settings.max_tokens == plain.max_tokens
        else settings.max_tokens
    )
    needed = max(headers) + int(_MARGIN * max(leads)) + most + _TEMPLATE
    context = min(max(needed, plain.context), _LONGEST_CALL) if settings.context == plain.context else settings.context
    return replace(settings, max_tokens=most, context=context)


def new_world(
    logs: Sequence[Log], settings: WorldSettings, model: Model | None = None, tool_spec: str = ""
) -> WorldModel:
    """An untrained world, with its limits fitted to the logs, and its tokenizer too unless a `model` is given."""
    seen = seen_domain(logs) if settings.seen_facts else ""
    require(
        bool(seen) or not settings.seen_facts, "seen_facts needs episodes of one domain with a ledger; leave it out."
    )
    # A pretrained model can read the tools' descriptions. To the compact one they are thousands of tokens of noise.
    services = all(log.domain == SERVICES for log in logs) and settings.model == "compact" and model is None
    bare = bool(tool_spec) or services
    has_facts, quotes = any(turn.facts for log in logs for turn in log.turns), bare and settings.quotes
    view = settings.view if has_facts or any(log.spec.state is not None for log in logs) else "agent"
    facts = bool(seen) or (settings.facts and view == "privileged" and has_facts)
    quoter = _quoter(logs, quotes, facts)
    written = [log.written(seen, settings.endings, quoter) for log in logs]
    turns = [turn for some in written for turn in some]
    require(bool(turns), "Every step in these episodes was rejected, or has no answer; train on real episodes.")
    pairs = zip(logs, written, strict=True)
    shown = (texts_shown(log.spec, log.opening, some, view, facts, bare) for log, some in pairs)
    texts = (text for some in shown for text in some)
    model = model or new_model(
        settings.model, settings.compact, texts, settings.seed, settings.objective, settings._tuning
    )
    relabels = "action" in model.tokenizer.markers
    if settings.relabel_rate and not relabels:
        warnings.warn("relabel_rate is for the compact model, so it is not used.", stacklevel=3)
    encode = model.tokenizer.encode
    longest = max(len(encode(turn.observation)) + 1 for turn in turns)
    if any(log.domain in (TOOLS, SERVICES) for log in logs):
        headers = (sum(len(encode(text)) for text in header_texts(log.spec, view, facts, bare)) for log in logs)
        leads = (
            len(encode(turn.action)) + facts * len(encode(turn.facts)) + len(encode(turn.steering)) for turn in turns
        )
        settings = _fitted_to_calls(settings, headers, leads, 2 * longest)
    whole = min(longest, settings.max_tokens)
    shares = _block_shares(settings, model.backbone.convention, whole) if settings.objective == "diffusion" else {}
    config = WorldConfig(
        objective=settings.objective,
        view=view,
        facts=facts,
        history=0 if settings.history is None and bare and facts else settings.history,
        context=model.within(settings.context),
        max_tokens=min(2 * whole, settings.max_tokens),
        block_sizes=tuple(shares),
        block_shares=tuple(shares.values()),
        pin_rate=settings.pin_rate,
        relabel_rate=settings.relabel_rate if relabels else 0.0,
        endings=settings.endings,
        seen_facts=seen,
        role=settings.role,
        tool_spec=tool_spec,
        services=services,
        quotes=quotes,
        directives=(taught := tuple(sorted({kind for log in logs for kind in log.kinds}))),
        steer_rate=settings.steer_rate if taught else 0.0,
        directive_dropout=settings.directive_dropout if taught else 0.0,
    )
    return WorldModel(model, config)


def weigh_windows(
    world: WorldModel, logs: Sequence[Log], mistakes: Collection[Turn] = (), mistake_weight: float = 1.0
) -> list[tuple[Window, float]]:
    """The distinct sequences to train on, and how often to draw each. One that holds a mistake is drawn more often."""
    unique: dict[tuple[Tokens, int], tuple[Window, float]] = {}
    config, packs = world._config, world._model.backbone.convention.attention != "full"
    quoter = _quoter(logs, config.quotes, config.facts)
    for log in logs:
        turns = log.written(config.seen_facts, config.endings, quoter)
        # The opening is the first exchange, so a turn's number is one above its index.
        packed = [
            Window(whole.tokens, taught)
            for whole in world._renderer.episode(log.spec, log.opening, turns)
            if (taught := [answer for answer in whole.answers if answer.turn > log.known])
        ]
        for window in packed if packs else (row for whole in packed for row in one_by_one(whole)):
            wrong = any(log.turns[answer.turn - 1] in mistakes for answer in window.answers)
            # An agent that loops repeats itself, and a repeat teaches nothing new.
            key, weight = (tuple(window.tokens), window.answers[0].start), log.weight * (mistake_weight if wrong else 1)
            # With repeats counted once, a rare fault would be as likely as the usual answer to the same prompt.
            weight *= _UNTOLD_WEIGHT if all(answer.turn in log.untold for answer in window.answers) else 1
            if key not in unique or weight > unique[key][1]:
                unique[key] = window, weight
    return list(unique.values())


def example_maker(world: WorldModel, windows: Sequence[Window]) -> Callable[[Window, random.Random], Example]:
    config, tokenizer = world._config, world._model.tokenizer
    relabel = Relabelling(tokenizer, windows, config.relabel_rate)
    if config.objective == "autoregressive":
        return lambda window, rng: next_token_example(relabel(window, rng))
    noise = Diffusion(
        mask=tokenizer.mask,
        end=tokenizer.end,
        block_sizes=config.block_sizes,
        shares=config.block_shares,
        pin_rate=config.pin_rate,
        attention=world._model.backbone.convention.attention,
    )
    return lambda window, rng: noise.example(relabel(window, rng), rng)


def _shard(world: WorldModel, weighed: Sequence[tuple[Window, float]]) -> Shard:
    windows = [window for window, _ in weighed]
    return Shard(windows, [weight for _, weight in weighed], example_maker(world, windows))


def _fit(world: WorldModel, feed: Feed, settings: FitSettings, run: Run) -> dict[str, Json]:
    summary = fit(world._model.backbone, feed, settings, run=run, label="Training the world", save=world._save)
    directives = world._config.directives
    return ({"directives": list(directives)} if directives else {}) | {"view": world.view} | summary


def stream_world(
    world: WorldModel, logs_of: Callable[[int], Sequence[Log]], shards: int, settings: FitSettings, run: Run
) -> dict[str, Json]:
    """`fit_world` for logs that are read a shard at a time."""
    feed = Feed(lambda number: _shard(world, weigh_windows(world, logs_of(number))), shards, settings.seed)
    return {"shards": shards} | _fit(world, feed, settings, run)


def fit_world(
    world: WorldModel,
    logs: Sequence[Log],
    settings: FitSettings,
    run: Run,
    *,
    mistakes: Collection[Turn] = (),
    mistake_weight: float = 1.0,
) -> dict[str, Json]:
    """Trains `world` in place, from wherever its weights stand."""
    shard = _shard(world, weigh_windows(world, logs, mistakes, mistake_weight))
    require(bool(shard.windows), "No step of these episodes can be learned from; train on real episodes.")
    summary = _fit(world, Feed(lambda _: shard, 1, settings.seed), settings, run)
    config = world._config
    quoter = _quoter(logs, config.quotes, config.facts)
    turns = (turn for log in logs for turn in log.written("", False, quoter))
    lengths = [len(world._model.tokenizer.encode(turn.observation)) + 1 for turn in turns]
    cut = sum(length > config.max_tokens for length in lengths)
    counts: dict[str, Json] = {"episodes": len(logs), "transitions": len(lengths)}
    return counts | {"distinct_sequences": len(shard.windows), "cut_observations": cut} | summary
