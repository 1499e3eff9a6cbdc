from dataclasses import replace

import pytest
import torch

import steerworld as sw
from steerworld.core.types import EpisodeKey
from steerworld.models.layout import Layout
from steerworld.world.model import WorldModel
from steerworld.world.rendering import Renderer

from helpers import TINY, queries_of, world_config


def uncached(model, prompt, size, threshold, limit):
    """Block diffusion written out plainly, with the whole sequence computed again in every pass."""
    mask, end, written = model.tokenizer.mask, model.tokenizer.end, []
    while end not in written and len(written) < limit:
        block = [mask] * size
        while holes := [i for i in range(size) if block[i] == mask and end not in block[:i]]:
            layout = Layout([*prompt, *written])
            first = layout.add_block(block, len(layout))
            layout.outputs = [first + hole for hole in holes]
            odds = model.backbone([layout]).detach().exp()
            odds[:, [token for token in model.tokenizer.markers.values() if token != end]] = 0
            confidence, best = odds.max(-1)
            for index, hole in enumerate(holes):
                if confidence[index] >= threshold or index == confidence.argmax():
                    block[hole] = int(best[index])
        written += block
    return model.tokenizer.decode(written[: written.index(end)] if end in written else written)


@pytest.mark.parametrize(("size", "threshold"), [(4, 0.9), (8, 0.02)])
def test_cached_denoising_equals_uncached_turn_after_turn(model, episodes, size, threshold):
    config = world_config(max_tokens=16)
    world = WorldModel(model, config, sw.DecodeSettings(block_size=size, threshold=threshold))
    for query in queries_of(episodes[0], key=EpisodeKey())[:3]:
        prompt = Renderer(model.tokenizer, config).prompt(query)
        assert world.predict([query])[0].text == uncached(model, prompt, size, threshold, 16)


@pytest.mark.parametrize("objective", ["diffusion", "autoregressive"])
@pytest.mark.parametrize("temperature", [0, 1])
def test_a_mixed_length_batch_equals_one_by_one(model, episodes, objective, temperature):
    config = world_config(objective=objective, max_tokens=12)
    queries = [queries_of(episodes[i], temperature=temperature, seed=i)[i] for i in (0, 3, 1, 3)]
    together = WorldModel(model, config).predict(queries)
    assert together == [WorldModel(model, config).predict([query])[0] for query in queries]
    assert len(set(together)) > 1


@pytest.mark.parametrize("objective", ["diffusion", "autoregressive"])
@pytest.mark.parametrize("end_logit", [0.0, -1e4])
def test_flat_logits_still_terminate(model, episodes, monkeypatch, objective, end_logit):
    def flat(layouts, caches):
        passes.append(1)
        logprobs, grown = extend(layouts, caches)
        logits = torch.zeros_like(logprobs)
        logits[:, model.tokenizer.end] = end_logit
        return logits.log_softmax(-1), grown

    passes, extend = [], model.backbone.extend
    monkeypatch.setattr(model.backbone, "extend", flat)
    query = queries_of(episodes[0])[0]
    answers = WorldModel(model, world_config(objective=objective)).predict([query, replace(query, temperature=1)])
    assert len(passes) <= 1 + 24
    assert not end_logit or not any(answer.complete for answer in answers)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("ending", [" is closed.", "Nothing happens.", " and a never-seen ünicorn 7!" * 3])
def test_a_pinned_ending_is_kept(model, episodes, ending, temperature):
    query = queries_of(episodes[0], draft=ending, hole=(0, 0), temperature=temperature)[0]
    [answer] = WorldModel(model, world_config()).predict([query])
    assert answer.complete and answer.text.endswith(ending)


def test_a_repair_rewrites_only_its_hole(model, episodes):
    draft = "You pick up the apple 1 from the fridge 1."
    query = queries_of(episodes[0], draft=draft, hole=(draft.index("apple"), draft.index(" from")))[0]
    [answer] = WorldModel(model, world_config()).predict([query])
    assert answer.text != draft
    assert answer.text.startswith("You pick up the") and answer.text.endswith(" from the fridge 1.")


def test_the_text_before_a_pinned_ending_comes_to_agree_with_it(tmp_path):
    """The coin is hidden, so only the ending can tell the model which way it fell."""
    told = {" You win.": "Heads 1", " You lose.": "Tails 2 3"}
    task = sw.Task(id="coin", spec=sw.Spec(task="Toss."))
    steps = [sw.Step(action=sw.Action(text="toss"), observation=start + ending) for ending, start in told.items()]
    # One of each, so that the tokenizer sees too little to merge a whole observation into one token.
    logs = [sw.Episode(task=task, steps=(step,), outcome="failure") for step in steps]
    sw.train_world(
        logs, tmp_path, sw.WorldSettings(steps=400, batch_tokens=400, compact=TINY, block_sizes=(16,), pin_rate=0.7)
    )
    world = sw.load_world(tmp_path)
    assert world.view == "agent"
    for ending, start in told.items():
        assert world.predict([sw.Query(spec=task.spec, action="toss", draft=ending)])[0].text == start + ending

    # So small a model does not learn a fair coin, but its samples must follow the odds that it did learn.
    query, tokenizer = sw.Query(spec=task.spec, action="toss", temperature=1), world._model.tokenizer
    layout = Layout(world._renderer.prompt(query))
    answers = [tokenizer.encode(step.observation) for step in steps]
    fork = next(index for index, (a, b) in enumerate(zip(*answers, strict=False)) if a != b)
    block = [*answers[0][:fork], *[tokenizer.mask] * (16 - fork)]
    layout.outputs = [layout.add_block(block, at=len(layout)) + fork]
    odds = world._model.backbone([layout])[0].exp().tolist()
    tosses = [toss.text for toss in world.predict([replace(query, seed=seed) for seed in range(300)])]
    for step, answer in zip(steps, answers, strict=True):
        chance = odds[answer[fork]]
        assert chance > 0.03
        assert tosses.count(step.observation) / len(tosses) == pytest.approx(chance, rel=0.15, abs=0.06)


def test_what_a_world_cannot_do_is_refused(model, episodes):
    with pytest.raises(sw.SteerworldError, match="not trained on blocks of 5"):
        WorldModel(model, world_config(), sw.DecodeSettings(block_size=5))
    with pytest.raises(sw.SteerworldError, match="cannot keep pinned text"):
        WorldModel(model, world_config(objective="autoregressive")).predict(queries_of(episodes[0], draft="x")[:1])
