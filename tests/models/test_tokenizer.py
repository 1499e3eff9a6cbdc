from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steerworld.models.tokenizer import PhraseTokenizer

from helpers import texts_of


@pytest.fixture(scope="module")
def tokenizer(episodes):
    return PhraseTokenizer.train(texts_of(episodes))


words = st.lists(st.sampled_from([" ", "  ", "\n", "Ā", "You", "the", "fridge", "1", "_", ".", "é", "9" * 70]))


@given(st.text(st.characters()) | words.map("".join))
def test_any_text_comes_back_and_holds_no_marker(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not set(ids) & set(tokenizer.markers.values())


@given(st.data())
def test_any_ids_decode(tokenizer, data):
    ids = data.draw(st.lists(st.integers(0, len(tokenizer) - 1)))
    assert tokenizer.decode([*ids, tokenizer.end]) == tokenizer.decode(ids)


@pytest.mark.parametrize(
    "text", ["go to fridge 1", "fridge 1 is here", '{"name":"fridge 1"}', "You open the fridge 1."]
)
def test_a_name_is_the_same_tokens_wherever_it_stands(tokenizer, text):
    name, ids = tokenizer.encode(" fridge 1"), tokenizer.encode(text)
    assert len(name) == 2
    assert name in pairwise(ids)


def test_common_phrases_are_single_tokens(tokenizer):
    assert len(tokenizer.encode("Nothing happens.")) == 1
    assert len(tokenizer.encode("You pick up the apple 1 from the fridge 1.")) == 7


def test_training_is_repeatable_and_saving_changes_nothing(tokenizer, episodes, tmp_path):
    PhraseTokenizer.train(texts_of(episodes)).save(tmp_path)
    loaded = PhraseTokenizer.load(tmp_path)
    assert all(loaded.encode(text) == tokenizer.encode(text) for text in texts_of(episodes))


def test_with_json_tokens_a_call_is_short_and_no_id_is_one_token():
    calls = [f'{{"name": "get_order", "arguments": {{"order_id": "O{4000 + n % 40}"}}}}' for n in range(200)]
    tokenizer = PhraseTokenizer.train(calls, json_tokens=True)
    spelt = [tokenizer.decode([token]) for token in tokenizer.encode(calls[17])]
    assert [part.strip() for part in spelt] == ['{"name": "get_order", "arguments": {"order_id": "O', "40", "17", '"}}']
