import random

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from steerworld.core.types import EpisodeKey
from steerworld.models.backbone import Cache
from steerworld.models.caches import EpisodeCaches
from steerworld.models.generation import Generation, allowed_after, generate, restricted, sample
from steerworld.models.layout import Layout

from helpers import backbones, count_passes

CLOSE = {"atol": 2e-4, "rtol": 1e-4}
CAUSAL = backbones("compact", "llama", "qwen3", "mistral", "lfm2", "gpt2")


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


def test_a_branch_and_a_grain_worked_by_hand():
    made = Layout([5, 6, 7, 8], grain=2)
    made.add_branch([8, 9], at=2)
    rows = ["".join(map(str, row)) for row in made.visibility().astype(int)]
    assert rows == ["110000", "110000", "111100", "111100", "110010", "110011"]


@CAUSAL
def test_branches_equal_rows_of_their_own(model):
    stream, made = tokens(80), Layout(tokens(80))
    branches = [(0, tokens(3, 1)), (1, tokens(1, 2)), (50, tokens(9, 3)), (80, tokens(4, 4))]
    for at, branch in branches:
        made.outputs += range(made.add_branch(branch, at), len(made))
    alone = [model.backbone([layout([*stream[:at], *branch])])[at:] for at, branch in branches]
    assert_close(model.backbone([made]), torch.cat(alone), **CLOSE)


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


@CAUSAL
def test_a_mixed_length_batch_equals_one_by_one(model):
    layouts = [layout(tokens(1)), layout(tokens(17, 1), tokens(4), at=9), layout(tokens(6, 2))]
    assert_close(model.backbone(layouts), torch.cat([model.backbone([one]) for one in layouts]), **CLOSE)


@CAUSAL
def test_cached_passes_equal_one_uncached_pass(model):
    streams, block = [tokens(15, 1), tokens(9, 2), tokens(4, 3)], tokens(4, 4)
    caches = [Cache()] * 3
    for sizes in ([5, 1, 0], [1, 2, 1], [0, 6, 2], [9, 0, 1]):
        pieces = [s[len(c.tokens) : len(c.tokens) + n] for s, c, n in zip(streams, caches, sizes, strict=True)]
        got, caches = model.backbone.extend([layout(piece, block) for piece in pieces], caches)
        whole = [model.backbone([layout(cache.tokens, block)]) for cache in caches]
        assert_close(got, torch.cat([one[-4 - size :] for one, size in zip(whole, sizes, strict=True)]), **CLOSE)
    assert [list(cache.tokens) for cache in caches] == streams


@CAUSAL
def test_continuations_of_one_cache_do_not_disturb_each_other(model):
    prefix, ends = tokens(8), [[], tokens(3, 1), [], tokens(70, 2), tokens(3, 3)]
    _, [shared] = model.backbone.extend([layout(prefix)], [Cache()])
    _, forks = model.backbone.extend([layout(end, tokens(2, 5)) for end in ends], [shared] * len(ends))
    got, _ = model.backbone.extend([layout([30])] * 6, [*forks, shared])
    wanted = [model.backbone([layout([*prefix, *end, 30])])[-1] for end in (*ends, [])]
    assert_close(got, torch.stack(wanted), **CLOSE)


def test_cached_decoding_equals_uncached(model):
    prompts = [tuple(tokens(length, length)) for length in (3, 20, 9)]
    caches = EpisodeCaches(model.backbone).prepare([EpisodeKey() for _ in prompts], prompts)
    rows = [
        Generation(cache=cache, pending=prompt[len(cache.tokens) :], limit=8, temperature=0, rng=random.Random(0))
        for cache, prompt in zip(caches, prompts, strict=True)
    ]
    generate(model.backbone, rows, stops=())
    for prompt, row in zip(prompts, rows, strict=True):
        written = []
        for _ in range(8):
            written.append(int(model.backbone([layout([*prompt, *written])])[-1].argmax()))
        assert row.tokens == written


def answered(caches, backbone, keys, prompts):
    """Writes two tokens after each prompt, as a policy would, and returns the whole sequences."""
    rows = [
        Generation(cache=cache, pending=prompt[len(cache.tokens) :], limit=2, temperature=0, rng=random.Random(0))
        for cache, prompt in zip(caches.prepare(keys, prompts), prompts, strict=True)
    ]
    generate(backbone, rows, stops=())
    for key, row in zip(keys, rows, strict=True):
        caches.keep(key, row)
    return [(*prompt, *row.tokens) for prompt, row in zip(prompts, rows, strict=True)]


def test_a_cache_is_reused_only_for_its_prompt_and_its_weights(model):
    caches, key = EpisodeCaches(model.backbone), EpisodeKey()
    [whole] = answered(caches, model.backbone, [key], [(21, 22)])
    assert caches.prepare([key], [(*whole, 23)])[0].tokens == whole[:-1]
    assert caches.prepare([key], [(23, *whole)])[0].tokens == ()
    answered(caches, model.backbone, [key], [(21, 22)])
    model.backbone.version += 1
    assert caches.prepare([key], [(*whole, 23)])[0].tokens == ()


def test_what_prompts_share_is_computed_once(model, monkeypatch):
    header, tasks = tokens(100), [[60 + n, *tokens(49, n)] for n in (1, 2)]
    prompts = [(*header, *task, 70 + member) for task in tasks for member in range(3)]
    alone = [answered(EpisodeCaches(model.backbone), model.backbone, [EpisodeKey()], [one])[0] for one in prompts]
    passes = count_passes(model.backbone, monkeypatch)
    assert answered(EpisodeCaches(model.backbone), model.backbone, [EpisodeKey() for _ in prompts], prompts) == alone
    assert [sum(map(len, layouts)) for layouts in passes] == [100, 2 * 50, 6, 6]


def test_a_history_that_is_rewritten_at_its_end_is_not_read_again(model, monkeypatch):
    caches, key, history = EpisodeCaches(model.backbone), EpisodeKey(), tokens(100)
    passes, read = count_passes(model.backbone, monkeypatch), []
    for turn in range(6):
        history += [70 + turn, *tokens(29, turn)]
        answered(caches, model.backbone, [key], [(*history, 10, 11)])
        read.append(sum(len(layout) for layouts in passes for layout in layouts))
        passes.clear()
    assert read[2:] == [2 * 30 + 3] * 4


@backbones("llama")
def test_slots_are_used_again_once_their_caches_are_gone(model):
    _, [kept] = model.backbone.extend([layout(tokens(50))], [Cache()])
    for seed in range(30):
        model.backbone.extend([layout(tokens(50, seed))], [kept])
    assert kept.state.pool._capacity <= 200
    got, _ = model.backbone.extend([layout([30])], [kept])
    assert_close(got[0], model.backbone([layout([*tokens(50), 30])])[-1], **CLOSE)
    del kept, _
    assert not model.backbone._pools


def test_restriction_worked_by_hand():
    options = [(1, 2, 0), (1, 3, 0), (2, 0)]
    assert [allowed_after(written, options) for written in [(), (1,), (2,)]] == [[1, 2], [2, 3], [0]]
    odds = restricted(torch.tensor([[0.1, 0.2, 0.3, 0.4]] * 2).log(), [[1, 2], None]).exp()
    assert_close(odds, torch.tensor([[0, 0.4, 0.6, 0], [0.1, 0.2, 0.3, 0.4]]))


def test_a_greedy_rows_score_does_not_change_beside_a_sampled_one():
    """Banned tokens leave a row that does not sum to 1, and the decoder's threshold reads this score."""
    logprobs = torch.tensor([[0.0, 0.2, 0.4]] * 2).log()
    assert sample(logprobs, [0, 1], [0.5, 0.5])[1][0] == sample(logprobs, [0, 0], [0.5, 0.5])[1][0]


def test_sampling_worked_by_hand():
    logprobs = torch.tensor([[0.0, 0.2, 0.8, 0.0]] * 5).log()
    drawn, scores = sample(logprobs, [1, 1, 1, 0.5, 0], [0.0, 0.21, 1 - 1e-12, 0.1, 0.1])
    assert drawn == [1, 2, 2, 2, 2]
    assert torch.tensor(scores).exp().tolist() == pytest.approx([0.2, 0.8, 0.8, 16 / 17, 0.8])
