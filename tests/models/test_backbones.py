import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from steerworld.core.types import EpisodeKey
from steerworld.models.backbone import Cache
from steerworld.models.generation import EpisodeCaches, Generation, generate, sample
from steerworld.models.layout import Layout
from steerworld.models.pretrained import load_pretrained

CLOSE = {"atol": 2e-4, "rtol": 1e-4}


def tokens(count, seed=0):
    return random.Random(seed).choices(range(20, 60), k=count)


def layout(stream, block=(), at=None):
    made = Layout(stream)
    if block:
        made.add_block(block, len(stream) if at is None else at)
    made.outputs = list(range(len(made)))
    return made


def test_a_layout_worked_by_hand():
    made = layout([5, 6, 7], [8, 9], at=1)
    assert (made.positions, made.predecessors) == ([0, 1, 2, 1, 2], [-1, 0, 1, 0, 3])
    rows = ["".join(map(str, row)) for row in made.visibility(cached=1).astype(int)]
    assert rows == ["110000", "111000", "111100", "110011", "110011"]


@given(st.integers(1, 12), st.lists(st.tuples(st.integers(0, 12), st.integers(1, 5)), max_size=4))
def test_a_token_sees_its_predecessor_and_each_position_at_most_once(length, blocks):
    made = Layout(tokens(length))
    for at, size in blocks:
        made.add_block(tokens(size), min(at, length))
    for index, row in enumerate(made.visibility()):
        seen = sorted(made.positions[other] for other in row.nonzero()[0])
        assert seen == list(range(len(seen)))
        assert made.predecessors[index] < 0 or row[made.predecessors[index]]
        assert index >= length or not row[length:].any()


def test_a_mixed_length_batch_equals_one_by_one(model):
    layouts = [layout(tokens(1)), layout(tokens(17, 1), tokens(4), at=9), layout(tokens(6, 2))]
    assert_close(model.backbone(layouts), torch.cat([model.backbone([one]) for one in layouts]), **CLOSE)


def test_cached_passes_equal_one_uncached_pass(model):
    streams, block = [tokens(15, 1), tokens(9, 2), tokens(4, 3)], tokens(4, 4)
    caches = [Cache()] * 3
    for sizes in ([5, 1, 0], [1, 2, 1], [0, 6, 2], [9, 0, 1]):
        pieces = [s[len(c.tokens) : len(c.tokens) + n] for s, c, n in zip(streams, caches, sizes, strict=True)]
        got, caches = model.backbone.extend([layout(piece, block) for piece in pieces], caches)
        whole = [model.backbone([layout(cache.tokens, block)]) for cache in caches]
        assert_close(got, torch.cat([one[-4 - size :] for one, size in zip(whole, sizes, strict=True)]), **CLOSE)
    assert [list(cache.tokens) for cache in caches] == streams


def test_continuations_of_one_cache_do_not_disturb_each_other(model):
    prefix, ends = tokens(8), [[], tokens(3, 1), [], tokens(70, 2), tokens(3, 3)]
    _, [shared] = model.backbone.extend([layout(prefix)], [Cache()])
    _, forks = model.backbone.extend([layout(end, tokens(2, 5)) for end in ends], [shared] * len(ends))
    got, _ = model.backbone.extend([layout([30])] * 6, [*forks, shared])
    wanted = [model.backbone([layout([*prefix, *end, 30])])[-1] for end in (*ends, [])]
    assert_close(got, torch.stack(wanted), **CLOSE)


def test_cached_decoding_equals_uncached(model):
    prompts = [tuple(tokens(length, length)) for length in (3, 20, 9)]
    caches = EpisodeCaches(model.backbone).prefill([EpisodeKey() for _ in prompts], [prompt[:-1] for prompt in prompts])
    rows = [
        Generation(cache=cache, pending=prompt[-1:], limit=8, temperature=0, rng=random.Random(0))
        for cache, prompt in zip(caches, prompts, strict=True)
    ]
    generate(model.backbone, rows, end=-1)
    for prompt, row in zip(prompts, rows, strict=True):
        written = []
        for _ in range(8):
            written.append(int(model.backbone([layout([*prompt, *written])])[-1].argmax()))
        assert row.tokens == written


def test_a_cache_is_reused_only_for_its_prompt_and_its_weights(model):
    caches, key = EpisodeCaches(model.backbone), EpisodeKey()
    [first] = caches.prefill([key], [(21, 22)])
    assert caches.prefill([key], [(21, 22)])[0] is first
    model.backbone.version += 1
    assert caches.prefill([key], [(21, 22)])[0] is not first
    assert caches.prefill([key], [(23, 22, 24)])[0].tokens == (23, 22, 24)


def test_the_qwen3_backbone_gives_what_transformers_gives(qwen_folder):
    backbone, _ = load_pretrained(qwen_folder)
    theirs = backbone.model(torch.tensor([tokens(12)])).logits[0].log_softmax(-1)
    assert_close(backbone([layout(tokens(12))]), theirs, **CLOSE)


def test_sampling_worked_by_hand():
    logprobs = torch.tensor([[0.0, 0.2, 0.8, 0.0]] * 5).log()
    drawn, scores = sample(logprobs, [1, 1, 1, 0.5, 0], [0.0, 0.21, 1 - 1e-12, 0.1, 0.1])
    assert drawn == [1, 2, 2, 2, 2]
    assert torch.tensor(scores).exp().tolist() == pytest.approx([0.2, 0.8, 0.8, 16 / 17, 0.8])
