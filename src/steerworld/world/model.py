"""A trained world model behind the text protocol."""

import copy
import hashlib
import random
from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from steerworld.core.errors import require
from steerworld.core.files import PathLike
from steerworld.core.protocols import World
from steerworld.core.records import check_types, require_range
from steerworld.core.types import Prediction, Query
from steerworld.models.backbone import Cache
from steerworld.models.generation import EpisodeCaches, generate
from steerworld.models.store import Model, load_model, save_model
from steerworld.models.windows import Tokens
from steerworld.world.denoising import Denoising, denoise
from steerworld.world.infilling import infill
from steerworld.world.rendering import Renderer, WorldConfig

_REMEMBERED = 100_000


@dataclass(frozen=True, kw_only=True)
class DecodeSettings:
    block_size: int | None = None
    """One of the sizes that the world was trained on. The default is the smallest."""
    threshold: float = 0.99

    def __post_init__(self) -> None:
        check_types(self)
        require_range(self, 0, "threshold", most=1, strict=True)


class WorldModel(World):
    def __init__(
        self, model: Model, config: WorldConfig, decoding: DecodeSettings | None = None, source: str = ""
    ) -> None:
        self._source = source
        self._model, self._config, self._decoding = model, config, decoding or DecodeSettings()
        self.infills = config.objective == "diffusion"
        size = self._decoding.block_size
        require(
            size is None or size in config.block_sizes,
            f"This world was not trained on blocks of {size}; leave block_size out or use one of {config.block_sizes}.",
        )
        self._renderer = Renderer(model.tokenizer, config)
        self._caches = EpisodeCaches(model.backbone)
        self._greedy: dict[tuple[int, bytes], Prediction] = {}

    def __repr__(self) -> str:
        return f"WorldModel({self._source!r}, {self._decoding})"

    @property
    def view(self) -> str:
        """`privileged` if the model was shown hidden state, and `agent` if it was not."""
        return self._config.view

    def _save(self, folder: Path) -> None:
        save_model(folder, self._model, "world", self._config)

    def _copy(self) -> "WorldModel":
        model = Model(copy.deepcopy(self._model.backbone), self._model.tokenizer)
        return WorldModel(model, self._config, self._decoding, self._source)

    def predict(self, queries: Sequence[Query]) -> list[Prediction]:
        """Greedy answers are remembered by prompt, since the members of a group often ask the same thing."""
        if len(self._greedy) > _REMEMBERED:
            self._greedy.clear()
        prompts = [self._renderer.prompt(query) for query in queries]
        keys = [
            index if query.temperature or query.draft else (self._model.backbone.version, _digest(prompt))
            for index, (query, prompt) in enumerate(zip(queries, prompts, strict=True))
        ]
        asked = {key: index for index, key in enumerate(keys) if key not in self._greedy}
        answers = self._write([queries[i] for i in asked.values()], [prompts[i] for i in asked.values()])
        fresh = dict(zip(asked, answers, strict=True))
        self._greedy.update((key, answer) for key, answer in fresh.items() if not isinstance(key, int))
        return [fresh[key] if isinstance(key, int) else self._greedy[key] for key in keys]

    def _write(self, queries: list[Query], prompts: list[Tokens]) -> list[Prediction]:
        require(
            self.infills or not any(query.draft for query in queries),
            "An autoregressive world cannot keep pinned text; train one with the diffusion objective.",
        )
        backbone, tokenizer, config = self._model.backbone, self._model.tokenizer, self._config
        # The prompt's last token is left to the first pass, which gives an autoregressive model its first output.
        caches = self._caches.prefill([query.key for query in queries], [prompt[:-1] for prompt in prompts])
        rows = [self._row(*start) for start in zip(queries, prompts, caches, strict=True)]
        free = [row for row, query in zip(rows, queries, strict=True) if not query.draft]
        if self.infills:
            denoise(backbone, tokenizer, free, self._decoding.threshold)
            pinned = [(row, query) for row, query in zip(rows, queries, strict=True) if query.draft]
            infill(self._model, pinned, config.block_sizes, self._decoding.threshold)
        else:
            generate(backbone, free, tokenizer.end, [i for i in tokenizer.markers.values() if i != tokenizer.end])
        return [Prediction(text=tokenizer.decode(row.tokens), complete=row.tokens[-1] == tokenizer.end) for row in rows]

    def _row(self, query: Query, prompt: Tokens, cache: Cache) -> Denoising:
        return Denoising(
            cache=cache,
            pending=prompt[-1:],
            limit=self._config.max_tokens,
            temperature=query.temperature,
            rng=random.Random(query.seed),
            block_size=self._decoding.block_size or min(self._config.block_sizes, default=1),
        )


def _digest(tokens: Tokens) -> bytes:
    return hashlib.blake2b(array("i", tokens), digest_size=16).digest()


def load_world(path: PathLike, decoding: DecodeSettings | None = None) -> WorldModel:
    return WorldModel(*load_model(path, "world", WorldConfig), decoding, str(path))
