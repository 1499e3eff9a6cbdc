"""Estimates the memory that a run needs on each GPU, from its settings and its models' configs."""

from collections import Counter

from steerworld.agent.clone import CloneSettings
from steerworld.agent.load import AgentSettings, default_context
from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.types import Json
from steerworld.models.hub.backbone import MOST_LOGITS
from steerworld.models.hub.size import Size, size_of
from steerworld.models.packing import MOST_TOKENS
from steerworld.models.store import check_model, pretrained_source
from steerworld.models.uses import LoraSettings, Use, is_endpoint, tuning_of
from steerworld.rl.expert_iteration import ExpertIterationSettings
from steerworld.rl.grpo import GrpoSettings
from steerworld.rl.ppo import PpoSettings
from steerworld.rl.wm_ppo import WmPpoSettings
from steerworld.training.supervised import FitSettings
from steerworld.world.settings import WorldSettings

Settings = WorldSettings | CloneSettings | GrpoSettings | ExpertIterationSettings | PpoSettings


def _size(name: PathLike | None, use: Use | None) -> Size | None:
    """Return a model's dimensions, or None for a compact model or an endpoint, whose GPU memory is not counted."""
    source = None if name is None or is_endpoint(name) else pretrained_source(str(name))
    return size_of(source, use) if source else None


class _MemoryBudget:
    """A running total of the bytes that one GPU needs, by purpose."""

    def __init__(self, lora: LoraSettings) -> None:
        self.bytes, self.trained, self._lora, self._bases = Counter[str](), 0, lora, set[str]()

    def add_frozen(self, size: Size) -> None:
        """Add a frozen base model in 16 bits. Models that share a base count it once."""
        self.bytes["weights"] += 2 * size.parameters * (size.base not in self._bases)
        self._bases.add(size.base)

    def add_trainable(self, size: Size, *, shards: int = 1, frozen: bool = False) -> None:
        """Add 32 bits for each trainable weight and, unless `frozen`, for its gradient and Adam's two moments."""
        if rank := size.stored_rank or self._lora.lora_rank:
            self.add_frozen(size)
        count = rank * size.sides or size.parameters
        self.bytes["weights"] += 4 * count // shards
        if not frozen:
            self.trained += count
            self.bytes.update(gradients=4 * count // shards, optimiser=8 * count // shards)

    def add_pass(self, size: Size, tokens: int, *, sharded: bool = False) -> None:
        """Account for the activations and logits of one pass. Only the largest counts, as passes never overlap.

        Without an adapter or FSDP, a 16-bit pass also makes a 16-bit copy of the weights.
        """
        rank, half = size.stored_rank or self._lora.lora_rank, self._lora.bf16 is not False
        all_activations = size.sides * (2 if half else 4)
        activations = (
            4 * size.layers * size.width + 2 * all_activations // size.layers
            if self._lora.gradient_checkpointing
            else all_activations
        )
        logits = 3 * 4 * min(MOST_LOGITS, tokens * size.vocabulary)
        gathered = 6 * (2 * size.vocabulary * size.width + 2 * size.parameters // size.layers)
        copies = gathered if sharded else 2 * size.parameters * (half and not rank)
        self.bytes["one_pass"] = max(self.bytes["one_pass"], tokens * activations + logits + copies)

    def add_cache(self, size: Size, tokens: int) -> None:
        """Add a KV cache of 16-bit values, in a pool that grows by half its size at a time."""
        self.bytes["caches_at_most"] += 3 * size.cached * tokens


def _episodes_at_once(settings: GrpoSettings | ExpertIterationSettings | PpoSettings, processes: int) -> int:
    if isinstance(settings, ExpertIterationSettings):
        return min(settings.batch, -(-settings.tasks // processes))
    for_each_task = settings.group if isinstance(settings, GrpoSettings) else 1 + settings.branches
    return -(-settings.tasks * for_each_task // processes)


def _cloned_tokens(settings: Settings) -> int:
    """Return the tokens in a pass of expert iteration's cloning."""
    return min(settings.batch_tokens, FitSettings.pass_tokens) if isinstance(settings, ExpertIterationSettings) else 0


def estimate_memory(
    settings: Settings,
    *,
    init: PathLike | None = None,
    world: PathLike | None = None,
    agent: AgentSettings | None = None,
    processes: int = 1,
) -> dict[str, Json]:
    """Estimate the gigabytes that a training run needs on each GPU, without reading any weights.

    It raises an error if a model does not suit the settings. `init` and `world` are for reinforcement learning.
    """
    require(isinstance(settings, Settings), f"settings must be those of a trainer, not {settings!r:.60}.")
    require(type(processes) is int and processes > 0, f"processes is {processes!r:.20}; give a number above 0.")
    budget, size = _MemoryBudget(settings), None
    if isinstance(settings, WorldSettings | CloneSettings):
        use: Use = settings.objective if isinstance(settings, WorldSettings) else "agent"
        check_model(settings.model, use, tuning_of(settings))
        if size := None if settings.model == "compact" else _size(settings.model, use):
            shards = processes if isinstance(settings, WorldSettings) and settings.fsdp else 1
            longest = settings.context * (2 if use == "diffusion" else 1)
            budget.add_trainable(size, shards=shards)
            budget.add_pass(
                size, min(settings.pass_tokens, settings.batch_tokens // processes) + longest, sharded=shards > 1
            )
    else:
        require(not is_endpoint(init), "An endpoint cannot be trained; collect its episodes and clone them.")
        size, world_dims, context = _size(init, "agent"), _size(world, None), default_context(agent or AgentSettings())
        tokens = _episodes_at_once(settings, processes) * context
        if size:
            budget.add_trainable(size)
            budget.add_pass(size, max(MOST_TOKENS, _cloned_tokens(settings)) + context)
            budget.add_cache(size, tokens)
            if isinstance(settings, PpoSettings) or (
                isinstance(settings, GrpoSettings) and settings.kl
            ):  # The critic, or the reference policy.
                budget.add_trainable(size, frozen=isinstance(settings, GrpoSettings))
        else:
            check_model("compact", "agent", tuning_of(settings))
        if isinstance(settings, WmPpoSettings) and (world_dims := world_dims if world else size):
            budget.add_trainable(world_dims)
        elif world_dims:
            budget.add_frozen(world_dims)
        if world_dims:
            budget.add_cache(world_dims, tokens)
    parts = {part: round(count / 1e9, 1) for part, count in budget.bytes.items()}
    return {
        "processes": processes,
        "parameters": size and size.parameters,
        "trained_parameters": budget.trained if size else None,
        "gigabytes": parts,
        "gigabytes_for_each_gpu": round(max(budget.bytes.total(), 4 * budget.trained) / 1e9, 1),
    }
