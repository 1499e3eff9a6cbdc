"""Making, saving and opening a model: a backbone with its tokenizer."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeVar

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import PathLike, check_version, read_json, staged, write_json
from steerworld.core.records import from_plain, to_plain
from steerworld.models.backbone import Backbone
from steerworld.models.compact import WEIGHTS, Compact, CompactSettings
from steerworld.models.tokenizer import PhraseTokenizer, Tokenizer

T = TypeVar("T")
Role = Literal["world", "agent"]
_VERSION = 1
_MANIFEST = "steerworld.json"


@dataclass(frozen=True)
class Model:
    backbone: Backbone
    tokenizer: Tokenizer


def new_model(name: str, compact: CompactSettings, texts: Iterable[str], seed: int) -> Model:
    """A compact model whose tokenizer is trained on `texts`, or the Hugging Face model of that name or folder."""
    with torch.random.fork_rng():
        torch.manual_seed(seed % 2**63)
        if name == "compact":
            tokenizer = PhraseTokenizer.train(texts, compact.vocabulary)
            return Model(Compact(compact, len(tokenizer)), tokenizer)
        return _pretrained(name)


def _pretrained(name: str) -> Model:
    from steerworld.models.pretrained import load_pretrained  # transformers takes seconds to import

    return Model(*load_pretrained(name))


def save_model(folder: Path, model: Model, role: Role, config: object) -> None:
    with staged(folder) as temporary:
        temporary.mkdir()
        model.backbone.save(temporary)
        model.tokenizer.save(temporary)
        compact = to_plain(model.backbone.settings) if isinstance(model.backbone, Compact) else None
        manifest = {"version": _VERSION, "role": role, "compact": compact, "config": to_plain(config)}
        write_json(temporary / _MANIFEST, manifest)


def load_model(path: PathLike, role: Role, config: type[T]) -> tuple[Model, T]:
    """Opens a model folder, or a run folder that holds one."""
    root = Path(path).expanduser()
    folder = next((place for place in (root / "model", root) if (place / _MANIFEST).is_file()), None)
    if folder is None:
        within = (root / role / "model" / _MANIFEST).is_file()
        remedy = f"give {root / role}" if within else "give the --out folder of a finished run"
        remedy = remedy if root.exists() else "that folder does not exist, so check the path"
        raise SteerworldError(f"There is no trained {role} in {path}; {remedy}.")
    try:
        manifest = read_json(folder / _MANIFEST)
        check_version(manifest.get("version"), _VERSION, str(folder))
        require(manifest["role"] == role, f"{path} holds the {manifest['role']} of a run; give the {role}'s folder.")
        if manifest["compact"] is None:
            return _pretrained(str(folder)), from_plain(config, manifest["config"])
        tokenizer = PhraseTokenizer.load(folder)
        with torch.random.fork_rng():
            backbone = Compact(from_plain(CompactSettings, manifest["compact"]), len(tokenizer))
        backbone.load_state_dict(load_file(folder / WEIGHTS))
        return Model(backbone, tokenizer), from_plain(config, manifest["config"])
    except (OSError, SafetensorError, RuntimeError, KeyError, TypeError, AttributeError) as error:
        cause = str(error).partition("\n")[0]
        raise SteerworldError(f"The model in {folder} is damaged ({cause}); restore it or train it again.") from error
