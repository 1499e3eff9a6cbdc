"""Pinned text apart from any network, and the decoder of templates against a writer whose answers are known."""

import random
import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import steerworld as sw
from steerworld.models.windows import Answer
from steerworld.world.dataset import trajectories_of
from steerworld.world.decode.healing import Healer
from steerworld.world.model import WorldModel
from steerworld.world.pins import draw_spans, find_span, nearest_hole, places_in
from steerworld.world.train import weigh_windows, with_templates

from helpers import backbones, queries_of, world_config

TEXTS = st.lists(st.sampled_from(["a", "vase", "1", "12", " ", ", ", ".", "\n", '"', "é"]), max_size=40).map("".join)


@given(TEXTS, st.integers(0, 999))
def test_a_drawn_template_fits_its_text(text, seed):
    spans = draw_spans(text, random.Random(seed))
    assert re.fullmatch("(?s)" + ".*".join(map(re.escape, spans)), text)
    assert [text[at : at + len(span)] for at, span in zip(places_in(text, spans), spans, strict=True)] == list(spans)


@pytest.mark.parametrize(
    ("text", "spans", "places"),
    [
        ("a cup, a cup.", ("", "a cup."), [0, 7]),
        ("a cup, a cup.", ("", "cup", ""), [0, 2, 13]),
        ('{"days": 35}', ("", '"days": 3', ""), None),
        ("a soda 1.", ("", "da 1."), None),
        ("one two", ("one two", "two"), None),
        ("one two", ("one",), None),
    ],
)
def test_where_an_answer_holds_its_spans(text, spans, places):
    assert places_in(text, spans) == places


@pytest.mark.parametrize(
    ("written", "span", "whole"),
    [
        ("you see a mug 1, and a cup 2.", "a vase 1.", "you see a mug 1, and a vase 1."),
        ("you see a mug 1, and a cup 2.", " a vase 1.", "you see a mug 1, and a vase 1."),
        ("you see a spraybottle 2.", "a spraybottle 1.", "you see a spraybottle 1."),
        ('{"id": 4, "days": 7}', '"days": 3}', '{"id": 4, "days": 3}'),
        ("It is dark", "Good night", "It is dark Good night"),
        ("", "Bye.", "Bye."),
        ("It goes to the meadow ☂.", "platform 9.", "It goes to the meadow ☂ platform 9."),
        ("Signed by 美咲. Well done!", "咲. Wrong!", "Signed by 美咲. Wrong!"),
        (
            '{"way": "mule", "fee": 13, "clerk": "Zoë"}',
            '"fee": 27, "clerk": "José María Ruiz"}',
            '{"way": "mule", "fee": 27, "clerk": "José María Ruiz"}',
        ),
    ],
)
def test_a_missed_ending_takes_the_place_of_the_words_most_like_it(written, span, whole):
    assert nearest_hole(written, span, is_last=True) + span == whole


@given(TEXTS, TEXTS.filter(bool), st.booleans())
def test_a_span_that_is_put_in_place_is_never_glued_to_a_word(written, span, is_last):
    hole = nearest_hole(written, span, is_last=is_last)
    assert written.startswith(hole.rstrip(" ")) and find_span(hole + span, span, len(hole), is_last=True) == len(hole)


def test_healing_offers_each_token_that_runs_on_past_the_text(model):
    tokenizer, healer = model.tokenizer, Healer(model.tokenizer)
    text = "On the shelf 1, you see a vase 1, an"
    tokens = tokenizer.encode(text)
    offered = [(*tokens[:at], token) for at, some in healer.openings(tokens) for token in some]
    every = (
        (*tokens[:at], token)
        for at in range(len(tokens))
        for token in range(len(tokenizer))
        if token != tokens[at] and token not in (*tokenizer.stops, *tokenizer.controls)
    )
    assert offered and set(offered) == {one for one in every if tokenizer.decode(one).startswith(text)}


@backbones("compact", "llama", "mistral")
def test_a_span_that_ends_with_a_space_keeps_the_tokens_that_it_has_in_a_whole_answer(model, episodes):
    tokenizer, healer = model.tokenizer, Healer(model.tokenizer)
    for text in sorted({step.observation for step in episodes[0].steps}):
        for stem in (text[: space.start()] for space in re.finditer(" ", text)):
            tokens = healer.encode(stem + " ")
            assert tokens[:-1] == tokenizer.encode(stem) and tokenizer.decode(tokens) == stem + " "


def test_long_observations_get_templates_at_the_rate_and_stay_whole(model, episodes):
    world, rng = WorldModel(model, world_config(template_rate=0.5, max_tokens=200, context=1024)), random.Random(0)
    shown = []
    for window, _ in weigh_windows(world, trajectories_of([(one, 1.0) for one in episodes[:40]])):
        varied, added = with_templates(world, window, rng), 0
        for old, new in zip(window.answers, varied.answers, strict=True):
            length, before, added = old.stop - old.start, added, new.stop - old.stop
            assert varied.tokens[new.stop - length : new.stop] == window.tokens[old.start : old.stop]
            assert new == Answer(old.turn, max(new.start, new.stop - length), new.stop) and new.start < new.stop
            shown.append((length, added > before))
    shown = [has_pins for _, has_pins in sorted(shown, key=lambda pair: pair[0])]
    longest = shown[-len(shown) // 4 :]
    assert 0.4 < sum(longest) / len(longest) < 0.6


def scripted(model, monkeypatch, text, **changes):
    """A world that writes `text` in its own tokens, or the rest of it after what it is given, and the rows it wrote."""
    world, tokenizer, rows = WorldModel(model, world_config(template_rate=0.25, **changes)), model.tokenizer, []

    def write(some):
        for row in some:
            so_far = tokenizer.decode([*row.cache.tokens, *row.pending])
            done = max(n for n in range(len(text) + 1) if so_far.endswith(text[:n]) and (n == 0 or n > 3))
            row.tokens = [*(tokenizer.continuation(text[done:]) if done else tokenizer.encode(text)), tokenizer.end]
            rows.append(row)

    monkeypatch.setattr(world, "_write", write)
    return world, rows


TRUE = "On the shelf 1, you see a spraybottle 2, a mug 1, and a vase 1."


@backbones("compact", "llama")
def test_any_true_ending_gives_the_true_observation_in_one_round(model, episodes, monkeypatch):
    world, rows = scripted(model, monkeypatch, TRUE)
    cuts = [one.start() for one in re.finditer(r"\b\w| |,", TRUE)][1:]
    answers = world.predict([queries_of(episodes[0], template=(None, TRUE[cut:]))[0] for cut in cuts])
    assert {answer.text for answer in answers} == {TRUE} and len(rows) == len(cuts)


@backbones("compact", "llama")
def test_another_ending_keeps_the_words_before_it_and_takes_two_rounds(model, episodes, monkeypatch):
    world, rows = scripted(model, monkeypatch, TRUE)
    [answer] = world.predict(queries_of(episodes[0], template=(None, "a cup 2."))[:1])
    assert answer.text == TRUE.replace("vase 1", "cup 2") and len(rows) == 2
    prompts = [model.tokenizer.decode([*row.cache.tokens, *row.pending]) for row in rows]
    assert [prompt.rstrip().endswith("a cup 2.") for prompt in prompts] == [False, True]


@backbones("compact")
def test_an_autoregressive_world_keeps_pins_only_if_it_was_trained_on_templates(model, episodes):
    config = world_config(objective="autoregressive", block_sizes=())
    query = queries_of(episodes[0], template=(None, " closed."))[:1]
    assert WorldModel(model, replace(config, template_rate=0.25)).predict(query)[0].text.endswith(" closed.")
    with pytest.raises(sw.SteerworldError, match="template_rate"):
        WorldModel(model, config).predict(query)
