"""A frozen base that any number of LoRA adapters share. It is loaded once, and lives as long as one of them does."""

import hashlib
import itertools
import warnings
from copy import copy
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import peft
import torch
from peft.tuners.tuners_utils import BaseTunerLayer
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from steerworld.models.devices import has_bf16
from steerworld.models.hub.checkpoint import Checkpoint

CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_bases: WeakValueDictionary[object, "Base"] = WeakValueDictionary()


class Adapter:
    """Its layers are taken out of the base once nothing refers to it."""

    def __init__(self, base: "Base", name: str, config: peft.LoraConfig) -> None:
        self.base, self.name, self.config = base, name, config
        self.weights: list[nn.Parameter] = [w for key, w in base.model.named_parameters() if f".{name}." in key + "."]

    def _state(self) -> dict[str, Tensor]:
        state = peft.get_peft_model_state_dict(self.base.wrapper, adapter_name=self.name, save_embedding_layers=False)
        return {key: weight.detach().contiguous() for key, weight in state.items()}

    def _set(self, state: dict[str, Tensor]) -> "Adapter":
        if odd := state.keys() ^ self._state().keys():
            raise ValueError(f"the adapter does not fit its base at {min(odd)}")
        peft.set_peft_model_state_dict(self.base.wrapper, state, adapter_name=self.name)
        return self

    def copy(self) -> "Adapter":
        return self.base.add(self.config)._set(self._state())

    def save(self, folder: Path) -> None:
        """As PEFT saves one, so that it opens without steerworld."""
        config, checkpoint = copy(self.config), self.base.checkpoint
        config.base_model_name_or_path, config.revision = checkpoint.name, checkpoint.revision
        config.save_pretrained(str(folder))
        save_file(self._state(), folder / _WEIGHTS, metadata={"format": "pt"})


class Base:
    """The active adapter is shared state, so one thread owns a base."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self.checkpoint = checkpoint
        self.model = checkpoint.weights(torch.bfloat16 if has_bf16() else torch.float32).requires_grad_(False)
        self.wrapper: Any = None
        # Rounded, so that it is the same in either type.
        samples = torch.cat([weight.flatten()[-256:] for _, weight in sorted(self.model.named_parameters())])
        self.fingerprint = hashlib.sha256(samples.bfloat16().float().cpu().numpy().tobytes()).hexdigest()
        head, modules = self.model.get_output_embeddings(), self.model.named_modules()
        linear = (name for name, module in modules if isinstance(module, nn.Linear | Conv1D) and module is not head)
        self._targets = sorted({name.rpartition(".")[2] for name in linear})
        self._adapters: WeakValueDictionary[str, Adapter] = WeakValueDictionary()
        self._numbers = itertools.count()
        self._active: list[str] | None = []

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> "Base":
        # A folder that was written anew holds another model.
        stamps = sorted(file.stat().st_mtime_ns for file in Path(checkpoint.name).glob("*.safetensors"))
        key = checkpoint.name, checkpoint.revision, *stamps
        base = _bases[key] = _bases.get(key) or cls(checkpoint)
        return base

    def fresh(self, rank: int, alpha: int) -> Adapter:
        """A new adapter on every linear layer but the head. It changes nothing until it is trained."""
        task = "CAUSAL_LM" if self.checkpoint.convention.attention == "causal" else None
        return self.add(peft.LoraConfig(r=rank, lora_alpha=alpha, target_modules=self._targets, task_type=task))

    def load(self, folder: Path, config: peft.LoraConfig) -> Adapter:
        return self.add(config)._set(load_file(folder / _WEIGHTS))

    def add(self, config: peft.LoraConfig) -> Adapter:
        name, config = f"steerworld{next(self._numbers)}", copy(config)
        config.inference_mode, config.lora_dropout = False, 0.0
        with warnings.catch_warnings(action="ignore"):
            if self.wrapper is None:
                self.wrapper = peft.PeftModel(self.model, config, name)
            else:
                self.wrapper.add_adapter(name, config)
            adapter = self._adapters[name] = Adapter(self, name, config)
            for unused in self.wrapper.peft_config.keys() - self._adapters.keys():
                self.wrapper.delete_adapter(unused)
        for weight in adapter.weights:
            weight.data = weight.data.float()
        self.model.eval()
        self._active = None
        self.activate(adapter)
        return adapter

    def activate(self, adapter: Adapter | None) -> None:
        wanted = [adapter.name] if adapter else []
        if wanted == self._active:
            return
        for module in self.model.modules():
            if isinstance(module, BaseTunerLayer):
                module.set_adapter(wanted)
        # PEFT has just frozen the others, and one whose backward is still to come would lose its gradient in silence.
        for other in self._adapters.values():
            for weight in other.weights:
                weight.requires_grad_(True)
        self._active = wanted
