"""The settings of world training."""

from dataclasses import dataclass

from steerworld.core.errors import require
from steerworld.core.serialisation import require_range
from steerworld.data.sources import SHARD_MEGABYTES
from steerworld.training.supervised import SupervisedSettings
from steerworld.world.prompts import WorldView
from steerworld.world.render import Objective, Role

BLOCK_SIZES = (4, 4, 4, 8, 8, 24)


@dataclass(frozen=True, kw_only=True)
class WorldSettings(SupervisedSettings):
    """The settings of `train_world`."""

    objective: Objective = "diffusion"
    view: WorldView = "privileged"
    facts: bool = True
    retrieval: bool | None = None
    """Show the retrieval ledger's facts in place of the whole state and history.

    By default it does so if those may not fit the context, and for the compact model unless the state is tiny.
    """
    seen_facts: bool = False
    """With the agent's view, show facts made from what the agent has seen."""
    history: int | None = None
    """How many earlier turns the model sees. By default as many as fit, or none with a spec or retrieval."""
    show_spec: bool = True
    """Show the task, tools and rules. A compact world whose facts decide each answer is much faster without them."""
    max_tokens: int = 256
    block_sizes: tuple[int, ...] = BLOCK_SIZES
    """The diffusion block sizes. One is drawn for each observation, so a repeated size is drawn more often.

    If this is left at its default, a network that is not causal uses its own usual size instead.
    """
    whole_rate: float = 0.03
    """The share of observations that are trained in a block as large as the longest observation."""
    pin_rate: float = 0.3
    """How often an observation that fits in one block has all but one span pinned within its block."""
    template_rate: float | None = None
    """The share of observations, of any length, whose prompt shows a random part of them as pinned text.

    By default it is 0.25 for diffusion, and 0 for an autoregressive world, which then cannot keep pinned text.
    """
    relabel_rate: float = 0.0
    """The share of sequences in which the names that no action uses are shuffled."""
    endings: bool = False
    """Also learn which observations end an episode, for WM-PPO."""
    hold_out: tuple[str, ...] = ()
    """Environments to exclude from training and from the tokenizer, and to score the finished world on."""
    role: Role = "environment"
    quotes: bool = True
    """With a spec of tools, learn to copy a value from the call or its facts by writing a reference to it."""
    steerable: bool | None = None
    """Learn to obey directives. By default, only if the episodes were played under some."""
    steer_rate: float = 0.15
    """The share of ordinary steps that are given a true pin, ending, length or page size."""
    directive_dropout: float = 0.1
    """The share of faults whose directive is dropped."""
    shard_megabytes: float = SHARD_MEGABYTES
    """Episodes with more text than this are streamed from disk, this much at a time."""
    fsdp: bool = False
    """Shard a pretrained model's weights, gradients and optimiser state across the processes."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(not self.seen_facts or self.view == "agent", "seen_facts is for the agent's view; set view to agent.")
        require_range(self, 0, "history")
        require(self.show_spec or self.model == "compact", "A pretrained world needs its spec; leave show_spec on.")
        require_range(self, 0, "shard_megabytes", strict=True)
        whole = self.model != "compact" and not self.lora_rank
        require(whole or not self.fsdp, "fsdp is for a pretrained model that is trained whole; leave it out.")
        require_range(self, 2, "max_tokens")
        require_range(
            self,
            0,
            "whole_rate",
            "pin_rate",
            "template_rate",
            "relabel_rate",
            "steer_rate",
            "directive_dropout",
            most=1,
        )
        fits = bool(self.block_sizes) and all(0 < size <= self.context for size in self.block_sizes)
        require(
            fits, f"block_sizes {list(self.block_sizes)} must be from 1 to the context, {self.context}; change either."
        )
