"""Makes an untrained world that fits a set of episodes."""

import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from steerworld.checks.dialects import command_forms
from steerworld.core.domains import ledger_class, uses_spec
from steerworld.core.errors import require
from steerworld.core.types import RetrievedFacts, Task, Turn, without_retrieved
from steerworld.models.backbone import Convention
from steerworld.models.prompts import spec_parts
from steerworld.models.store import Model, new_model
from steerworld.models.tokenizer import words_in
from steerworld.models.uses import tuning_of
from steerworld.world.dataset import Trajectory, reference_encoder_for, seen_domain
from steerworld.world.model import WorldModel
from steerworld.world.prompts import CHARS_PER_TOKEN
from steerworld.world.render import WorldConfig, header_texts, texts_shown
from steerworld.world.settings import BLOCK_SIZES, WorldSettings

_FULL_ATTENTION_BLOCK, _SMALL_STATE, _SAMPLED_TURNS = 32, 300, 20_000
_MAX_CALL_CONTEXT, _MARGIN, _TEMPLATE_TOKENS = 16_384, 2.0, 128
_TEMPLATE_RATE = 0.25


def _block_shares(settings: WorldSettings, convention: Convention, whole: int) -> dict[int, float]:
    """Return the block sizes to train on, in ascending order, and how often to draw each."""
    sizes, is_default = settings.block_sizes, settings.block_sizes == BLOCK_SIZES
    if native_size := convention.block_size:
        sizes = (native_size,) if is_default else sizes
        if set(sizes) != {native_size}:
            warnings.warn(
                f"{settings.model} was trained for blocks of {native_size}, so it must first learn the other sizes.",
                stacklevel=4,
            )
        return {size: sizes.count(size) / len(sizes) for size in sorted(set(sizes))}
    sizes = (_FULL_ATTENTION_BLOCK,) if is_default and convention.attention == "full" else sizes
    share = (1 - settings.whole_rate) / len(sizes)
    return {size: share * sizes.count(size) + settings.whole_rate * (size == whole) for size in sorted({*sizes, whole})}


def _template_rate(settings: WorldSettings) -> float:
    usual = _TEMPLATE_RATE if settings.objective == "diffusion" else 0.0
    return usual if settings.template_rate is None else settings.template_rate


def _fitted_to_calls(
    settings: WorldSettings, headers: Iterable[int], prompt_lengths: Iterable[int], answer: int
) -> WorldSettings:
    """Grow the limits that are at their defaults to fit tool results or retrieved facts, which may be very long."""
    defaults = WorldSettings()
    max_tokens = (
        min(max(answer, defaults.max_tokens), _MAX_CALL_CONTEXT // 2)
        if settings.max_tokens == defaults.max_tokens
        else settings.max_tokens
    )
    needed = max(headers) + int(_MARGIN * max(prompt_lengths)) + max_tokens + _TEMPLATE_TOKENS
    context = (
        min(max(needed, defaults.context), _MAX_CALL_CONTEXT)
        if settings.context == defaults.context
        else settings.context
    )
    return replace(settings, max_tokens=max_tokens, context=context)


def _calls_without_spec(domain: str) -> bool:
    """Return whether a domain's actions are tool calls whose facts come from each task's state, not a spec file."""
    return ledger_class(domain).tool_calls and not uses_spec(domain)


def _with_chosen_facts(trajectories: Sequence[Trajectory], settings: WorldSettings) -> list[Trajectory]:
    """Return the trajectories, without their retrieved facts if the world is to read the whole state and history."""
    retrieved = [traj for traj in trajectories if any(isinstance(turn.facts, RetrievedFacts) for turn in traj.turns)]
    wanted = settings.retrieval
    if wanted is None and retrieved:
        states = [len(spec_parts(traj.spec).get("state", "")) for traj in retrieved]
        lengths = (sum(len(turn.action) + len(turn.observation) for turn in traj.turns) for traj in retrieved)
        overflows = sum(sum(pair) > CHARS_PER_TOKEN * settings.context for pair in zip(states, lengths, strict=True))
        wanted = 2 * overflows > len(retrieved) or max(states) > (
            _SMALL_STATE if settings.model == "compact" else CHARS_PER_TOKEN * settings.context
        )
    if wanted and settings.facts and settings.view == "privileged":
        return list(trajectories)
    return [traj._replace(turns=without_retrieved(traj.turns)) for traj in trajectories]


def _copied_words(turns: Sequence[Turn]) -> set[str]:
    """Return the words that observations mostly take from the action or the retrieved records."""
    written, copied = Counter[str](), Counter[str]()
    for turn in turns[:: 1 + len(turns) // _SAMPLED_TURNS]:
        records = (line for line in turn.facts.splitlines() if " > " not in line)
        written.update(words := words_in(turn.observation))
        copied.update(words & words_in(" ".join([turn.action, *records])))
    return {word for word, times in copied.items() if 3 * times >= written[word]}


def new_world(
    trajectories: Sequence[Trajectory],
    settings: WorldSettings,
    model: Model | None = None,
    tool_spec: str = "",
    trusted_checks: tuple[str, ...] = (),
) -> WorldModel:
    """Return an untrained world whose limits fit the trajectories, as does its tokenizer unless `model` is given."""
    trajectories = _with_chosen_facts(trajectories, settings)
    retrieval = any(isinstance(turn.facts, RetrievedFacts) for traj in trajectories for turn in traj.turns)
    seen = seen_domain(trajectories) if settings.seen_facts else ""
    require(
        bool(seen) or not settings.seen_facts, "seen_facts needs episodes of one domain with a ledger; leave it out."
    )
    # A pretrained model can read the tools' descriptions. To the compact model they are thousands of tokens of noise.
    services = (
        all(_calls_without_spec(traj.domain) for traj in trajectories) and settings.model == "compact" and model is None
    )
    bare = bool(tool_spec) or services
    has_facts, quotes = (any(turn.facts for traj in trajectories for turn in traj.turns), bare and settings.quotes)
    view = settings.view if has_facts or any(traj.spec.state is not None for traj in trajectories) else "agent"
    facts = bool(seen) or (settings.facts and view == "privileged" and has_facts)
    encoder = reference_encoder_for(trajectories, quotes, facts)
    written = [traj.written(seen, settings.endings, encoder) for traj in trajectories]
    turns = [turn for some in written for turn in some]
    require(bool(turns), "Every step in these episodes was rejected, or has no answer; train on real episodes.")
    pairs = zip(trajectories, written, strict=True)
    first = trajectories[0].spec
    varies = any((traj.spec.tools, traj.spec.rules) != (first.tools, first.rules) for traj in trajectories)
    show_tools = settings.show_spec and (varies or not retrieval or settings.model != "compact" or model is not None)
    shown = (
        texts_shown(traj.spec, traj.opening, some, view, facts, bare or not show_tools, retrieval)
        for traj, some in pairs
    )
    texts = (text for some in shown for text in some)
    apart = _copied_words(turns) if retrieval else ()
    model = model or new_model(
        settings.model, settings.compact, texts, settings.seed, settings.objective, tuning_of(settings), apart=apart
    )
    relabels = "action" in model.tokenizer.markers
    if settings.relabel_rate and not relabels:
        warnings.warn("relabel_rate is for the compact model, so it is not used.", stacklevel=3)
    encode = model.tokenizer.encode
    longest = max(len(encode(turn.observation)) + 1 for turn in turns)
    if (retrieval and relabels) or any(ledger_class(traj.domain).tool_calls for traj in trajectories):
        headers = (
            sum(len(encode(text)) for text in header_texts(traj.spec, view, facts, bare)) for traj in trajectories
        )
        prompt_lengths = (
            len(encode(turn.action)) + facts * len(encode(turn.facts)) + len(encode(turn.steering)) for turn in turns
        )
        settings = _fitted_to_calls(settings, headers, prompt_lengths, 2 * longest)
    whole = min(longest, settings.max_tokens)
    shares = _block_shares(settings, model.backbone.convention, whole) if settings.objective == "diffusion" else {}
    config = WorldConfig(
        objective=settings.objective,
        view=view,
        facts=facts,
        history=0 if settings.history is None and (bare or retrieval) and facts else settings.history,
        context=model.within(settings.context),
        max_tokens=min(2 * whole, settings.max_tokens),
        block_sizes=tuple(shares),
        block_shares=tuple(shares.values()),
        pin_rate=settings.pin_rate,
        template_rate=0.0 if quotes else _template_rate(settings),
        relabel_rate=settings.relabel_rate if relabels else 0.0,
        endings=settings.endings,
        seen_facts=seen,
        role=settings.role,
        tool_spec=tool_spec,
        services=services,
        retrieval=retrieval,
        show_tools=show_tools,
        show_task=settings.show_spec,
        trusted_checks=trusted_checks,
        quotes=quotes,
        directives=(kinds := tuple(sorted({kind for traj in trajectories for kind in traj.kinds}))),
        steer_rate=settings.steer_rate if kinds else 0.0,
        directive_dropout=settings.directive_dropout if kinds else 0.0,
        commands=command_forms(Task(id="", spec=traj.spec, domain=traj.domain) for traj in trajectories),
    )
    return WorldModel(model, config)
