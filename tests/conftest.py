import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import steerworld as sw
from steerworld.models.store import new_model

from helpers import TINY, household_episodes, scramble, texts_of

os.environ["HF_HUB_OFFLINE"] = "1"
torch.set_num_threads(1)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _no_progress():
    with sw.quiet():
        yield


@pytest.fixture(scope="session")
def alfworld_data():
    root = Path(os.environ.get("ALFWORLD_DATA", "~/.cache/alfworld")).expanduser()
    if not (root / "json_2.1.1").is_dir():
        pytest.skip("the ALFWorld games are not here; set ALFWORLD_DATA")
    return root


@pytest.fixture(scope="session")
def episodes():
    return household_episodes(60)


@pytest.fixture(scope="session")
def qwen_folder(tmp_path_factory, episodes):
    """A Qwen3 with random weights and a byte-level tokenizer, saved as a published checkpoint would be."""
    from tokenizers import ByteLevelBPETokenizer
    from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM

    folder, bpe = tmp_path_factory.mktemp("qwen3"), ByteLevelBPETokenizer()
    bpe.train_from_iterator(texts_of(episodes), vocab_size=600, show_progress=False)
    bpe.save(str(folder / "tokenizer.json"))
    PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json")).save_pretrained(folder)
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "head_dim": 8}
    config = Qwen3Config(vocab_size=600, num_attention_heads=4, num_key_value_heads=2, **shape)
    Qwen3ForCausalLM(config).save_pretrained(folder)
    return str(folder)


@pytest.fixture(params=["compact", "qwen3"])
def model_name(request):
    return "compact" if request.param == "compact" else request.getfixturevalue("qwen_folder")


@pytest.fixture
def model(model_name, episodes):
    """Each kind of backbone, with weights under which every input matters."""
    made = new_model(model_name, TINY, texts_of(episodes), seed=0)
    scramble(made.backbone)
    return made
