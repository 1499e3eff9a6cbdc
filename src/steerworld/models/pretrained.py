"""Stock Hugging Face causal models as backbones. A 4D mask and position ids are all that a layout needs of them."""

import warnings
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.utils import logging

from steerworld.core.errors import SteerworldError, require
from steerworld.models.backbone import Backbone, Cache
from steerworld.models.layout import Layout
from steerworld.models.tokenizer import MARKERS, Tokenizer

# These mix tokens through attention alone. A model with convolutions or recurrence would leak between blocks.
_FAMILIES = ("llama", "mistral", "qwen3")

# Its successor, `cache=`, is silently ignored by transformers 5.17.
warnings.filterwarnings("ignore", "`past_key_values` is deprecated", FutureWarning)


class PretrainedTokenizer(Tokenizer):
    def __init__(self, inner: Any) -> None:
        self._inner = inner
        names = [f"<|steerworld_{marker}|>" for marker in MARKERS]
        inner.add_tokens(names, special_tokens=True)
        self.markers = dict(zip(MARKERS, inner.convert_tokens_to_ids(names), strict=True))
        self._encode = lru_cache(maxsize=1 << 16)(self._encode_text)

    def __len__(self) -> int:
        return len(self._inner)

    def _encode_text(self, text: str) -> tuple[int, ...]:
        whole = text.encode("utf-8", "replace").decode()
        return tuple(self._inner.encode(whole, add_special_tokens=False, split_special_tokens=True))

    def encode(self, text: str) -> tuple[int, ...]:
        return self._encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._inner.decode(list(ids), skip_special_tokens=True, clean_up_tokenization_spaces=False))

    def save(self, folder: Path) -> None:
        self._inner.save_pretrained(folder)


class Pretrained(Backbone):
    """A cache's state is [layers, 2, heads, tokens, size]. Rows are padded and stacked anew for each pass."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()  # Without dropout, the trainer's log-probabilities are the sampler's.

    def forward(self, layouts: Sequence[Layout]) -> Tensor:
        return self._run(layouts, [0] * len(layouts), None)

    @torch.inference_mode()
    def extend(self, layouts: Sequence[Layout], caches: Sequence[Cache]) -> tuple[Tensor, list[Cache]]:
        lengths, past = [len(cache.tokens) for cache in caches], DynamicCache()
        longest = max(lengths)
        if longest:
            empty = caches[lengths.index(longest)].state[..., :0, :]
            states = [cache.state if cache.tokens else empty for cache in caches]
            padded = [F.pad(state, (0, 0, longest - state.shape[-2], 0)) for state in states]
            for layer, (keys, values) in enumerate(torch.stack(padded, dim=2)):
                past.update(keys, values, layer)
        logprobs = self._run(layouts, lengths, past)
        layers: Any = past.layers
        state = torch.stack([torch.stack([layer.keys, layer.values]) for layer in layers])
        grown = []
        for row, (layout, cache) in enumerate(zip(layouts, caches, strict=True)):
            kept = state[:, :, row, :, longest - len(cache.tokens) : longest + layout.stream_length]
            grown.append(Cache(cache.tokens + tuple(layout.tokens[: layout.stream_length]), kept.clone()))
        return logprobs, grown

    def _run(self, layouts: Sequence[Layout], cached: list[int], past: DynamicCache | None) -> Tensor:
        width, offset, device = max(map(len, layouts)), max(cached), self.model.device
        tokens, positions = torch.zeros(2, len(layouts), width, dtype=torch.long)
        # Padding attends to itself, so that no row of the softmax is empty.
        sees = F.pad(torch.eye(width, dtype=torch.bool), (offset, 0)).repeat(len(layouts), 1, 1, 1)
        for row, (layout, length) in enumerate(zip(layouts, cached, strict=True)):
            size = len(layout)
            tokens[row, :size], positions[row, :size] = (
                torch.tensor(layout.tokens),
                torch.tensor(layout.positions) + length,
            )
            sees[row, 0, :size, offset - length : offset + size] = torch.from_numpy(layout.visibility(length))
        # The mask is additive because eager attention misreads a boolean one without complaint.
        bias = torch.where(sees.to(device), 0.0, torch.finfo(self.model.dtype).min).to(self.model.dtype)
        hidden = self.model.base_model(
            input_ids=tokens.to(device),
            position_ids=positions.to(device),
            attention_mask=bias,
            past_key_values=past,
            use_cache=past is not None,
        ).last_hidden_state
        wanted = [row * width + index for row, layout in enumerate(layouts) for index in layout.outputs]
        logits: Tensor = self.model.get_output_embeddings()(hidden.flatten(0, 1)[wanted])
        return logits.float().log_softmax(-1)

    def save(self, folder: Path) -> None:
        self.model.save_pretrained(folder)


def load_pretrained(name: str) -> tuple[Pretrained, PretrainedTokenizer]:
    """Loads a hub name or a folder, from safetensors only and with no remote code."""
    require(Path(name).is_dir() or not name.startswith((".", "/")), f"There is no folder {name}; check the path.")
    logging.disable_progress_bar()
    try:
        family = AutoConfig.from_pretrained(name, trust_remote_code=False).model_type
        require(family in _FAMILIES, f"{name} is a {family} model; use one of: compact, {', '.join(_FAMILIES)}.")
        tokenizer = PretrainedTokenizer(AutoTokenizer.from_pretrained(name, trust_remote_code=False))
        model: Any = AutoModelForCausalLM.from_pretrained(name, use_safetensors=True, dtype=torch.float32)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise SteerworldError(f"Cannot load the model {name!r} ({cause}); check the name or folder.") from error
    if len(tokenizer) > model.get_input_embeddings().num_embeddings:
        model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    return Pretrained(model.to("cuda" if torch.cuda.is_available() else "cpu")), tokenizer
