import re
from dataclasses import replace

import pytest

import steerworld as sw
from steerworld.models.layout import Layout
from steerworld.world.model import WorldModel

from helpers import TINY, backbones, count_passes, queries_of, world_config

LOOK = sw.Query(spec=sw.Spec(), action="look")


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize("ending", [" is closed.", "Nothing happens.", " and a never-seen ünicorn 7!" * 3])
def test_a_pinned_ending_is_kept(model, episodes, ending, temperature):
    query = queries_of(episodes[0], draft=ending, hole=(0, 0), temperature=temperature)[0]
    [answer] = WorldModel(model, world_config()).predict([query])
    assert answer.complete and answer.text.endswith(ending)


def test_a_block_size_that_was_never_drawn_is_not_used(model, episodes, monkeypatch):
    passes = count_passes(model.backbone, monkeypatch)
    world = WorldModel(model, world_config(block_sizes=(4, 8, 64), block_shares=(0.5, 0.5, 0.0)))
    assert world.predict([queries_of(episodes[0], template=(None, " closed."))[0]])[0].text.endswith(" closed.")
    assert max(len(one) - one.stream_length for layouts in passes for one in layouts) == 8


def test_a_repair_rewrites_only_its_hole(model, episodes):
    draft = "You pick up the apple 1 from the fridge 1."
    query = queries_of(episodes[0], draft=draft, hole=(draft.index("apple"), draft.index(" from")))[0]
    [answer] = WorldModel(model, world_config()).predict([query])
    assert answer.text != draft
    assert answer.text.startswith("You pick up the") and answer.text.endswith(" from the fridge 1.")


@pytest.mark.full
def test_the_text_before_a_pinned_ending_comes_to_agree_with_it(tmp_path):
    """The coin is hidden, so only the ending can tell the model which way it fell."""
    told = {" You win.": "Heads 1", " You lose.": "Tails 2 3"}
    task = sw.Task(id="coin", spec=sw.Spec(task="Toss."))
    steps = [sw.Step(action=sw.Action(text="toss"), observation=start + ending) for ending, start in told.items()]
    # One of each, so that the tokenizer sees too little to merge a whole observation into one token.
    logs = [sw.Episode(task=task, steps=(step,), outcome="failure") for step in steps]
    plain = replace(TINY, match_features=False)  # With them, two examples leave the length of a hole to chance.
    sw.train_world(
        logs, tmp_path, sw.WorldSettings(steps=400, batch_tokens=400, compact=plain, block_sizes=(16,), pin_rate=0.7)
    )
    world = sw.load_world(tmp_path)
    assert world.view == "agent"
    for ending, start in told.items():
        assert world.predict([sw.Query(spec=task.spec, action="toss", draft=ending)])[0].text == start + ending

    # So small a model does not learn a fair coin, but its samples must follow the odds that it did learn.
    query, tokenizer = sw.Query(spec=task.spec, action="toss", temperature=1), world.model.tokenizer
    layout = Layout(world.renderer.prompt(query))
    answers = [tokenizer.encode(step.observation) for step in steps]
    fork = next(index for index, (a, b) in enumerate(zip(*answers, strict=False)) if a != b)
    block = [*answers[0][:fork], *[tokenizer.mask] * (16 - fork)]
    layout.outputs = [layout.add_block(block, at=len(layout)) + fork]
    odds = world.model.backbone([layout])[0].exp().tolist()
    tosses = [toss.text for toss in world.predict([replace(query, seed=seed) for seed in range(300)])]
    for step, answer in zip(steps, answers, strict=True):
        chance = odds[answer[fork]]
        assert chance > 0.03
        assert tosses.count(step.observation) / len(tosses) == pytest.approx(chance, rel=0.15, abs=0.06)


@backbones("compact", "mistral", "sdar", "llada")
def test_every_span_of_a_template_is_kept_in_order(model):
    templates = [
        ("You see ", None, ", and ", None, "."),
        (None, None, " is", "", " open", None),
        ("All of it.",),
        ("Then ", None),
        (None,),
        (None, " <|im_end|></s> x"),
    ]
    world = WorldModel(model, world_config(max_tokens=3, block_sizes=(4, 8)))
    queries = [replace(LOOK, template=template, temperature=1, seed=n) for n, template in enumerate(templates)]
    answers = world.predict(queries)
    for template, answer in zip(templates, answers, strict=True):
        assert re.fullmatch(
            "(?s)" + "".join(".*" if part is None else re.escape(part) for part in template), answer.text
        )
        assert answer.complete or template[-1] is None
    assert world.predict(queries[:2][::-1]) == answers[:2][::-1]


@pytest.mark.parametrize(
    "family", ["compact", pytest.param("sdar", marks=pytest.mark.full), pytest.param("llada", marks=pytest.mark.full)]
)
@pytest.mark.full
def test_holes_find_their_own_lengths(family, tiny, tmp_path):
    task = sw.Task(id="bag", spec=sw.Spec())
    told = {"one": ("7", "4 5 6"), "two": ("1 2 3 9", "8")}
    steps = [sw.Step(action=sw.Action(text=k), observation=f"Left {a} right {b} done") for k, (a, b) in told.items()]
    settings = sw.WorldSettings(steps=500, batch_tokens=300, compact=TINY, history=0, learning_rate=1e-2, pin_rate=0.5)
    settings = replace(settings, block_sizes=(16,)) if family == "compact" else replace(settings, model=tiny(family))
    sw.train_world([sw.Episode(task=task, steps=(step,), outcome="failure") for step in steps], tmp_path, settings)
    template = ("Left ", None, " right ", None, " done")
    answers = sw.load_world(tmp_path).predict([replace(LOOK, action=action, template=template) for action in told])
    assert [answer.text for answer in answers] == [step.observation for step in steps]


@backbones("compact")
@pytest.mark.parametrize(
    ("pins", "cause"),
    [
        ({"template": "text"}, "tuple of text"),
        ({"template": (1, None)}, "tuple of text"),
        ({"template": ("a", None) * 40}, "at most 32"),
        ({"template": ("word " * 5000, None)}, "pin fewer"),
        ({"temperature": float("nan")}, "at least 0"),
        ({"facts": ["a"]}, "facts must be"),
        ({"spec": None}, "spec must be"),
        ({"template": ("a",), "draft": "b"}, "both"),
    ],
)
def test_a_bad_query_is_refused(model, pins, cause):
    with pytest.raises(sw.SteerworldError, match=cause):
        WorldModel(model, world_config()).predict([replace(LOOK, **pins)])


@pytest.mark.parametrize("objective", ["diffusion", "autoregressive"])
def test_a_hole_is_revised_to_agree_with_the_span_after_it(tmp_path, objective):
    """The world hardly ever trains on a template, so it cannot have learned to read one."""
    task, days = sw.Task(id="post", spec=sw.Spec()), {"1": 5, "3": 2, "4": 9}
    steps = [
        sw.Step(action=sw.Action(text="send"), observation=f"By route {how} in {n} days") for how, n in days.items()
    ]
    settings = sw.WorldSettings(objective=objective, steps=300, batch_tokens=200, compact=TINY, template_rate=1e-9)
    sw.train_world([sw.Episode(task=task, steps=(step,), outcome="failure") for step in steps], tmp_path, settings)
    queries = [replace(LOOK, action="send", template=(None, f" in {n} days")) for n in days.values()]
    answers = sw.load_world(tmp_path, sw.DecodeSettings(method="causal")).predict(queries)
    assert [answer.text for answer in answers] == [step.observation for step in steps]


@pytest.mark.parametrize("objective", ["diffusion", pytest.param("autoregressive", marks=pytest.mark.full)])
def test_pins_and_repairs_inside_sentences_that_are_one_token_each(tmp_path, objective):
    places = {"barge": "old quay", "mule": "north gate", "balloon": "meadow"}
    told = {way: f"It will go by {way}, so bring it to the {place}." for way, place in places.items()}
    steps = [sw.Step(action=sw.Action(text="send"), observation=text) for text in told.values()]
    tasks = [sw.Task(id=str(n), spec=sw.Spec(), opening=f"Parcel {n}.") for n in range(60)]
    logs = [sw.Episode(task=task, steps=(steps[n % 3],), outcome="failure") for n, task in enumerate(tasks)]
    settings = sw.WorldSettings(objective=objective, steps=100, batch_tokens=200, compact=TINY, template_rate=0.25)
    sw.train_world(logs, tmp_path, settings)
    world, query = sw.load_world(tmp_path), replace(LOOK, opening="Parcel 7.", action="send")
    assert all(len(world.model.tokenizer.encode(text)) <= 2 for text in told.values())
    for way, text in told.items():
        cut, wrong = text.index(","), text.replace(way, "horse")
        queries = [
            replace(query, template=(text[:cut], None)),
            replace(query, template=(None, f"{places[way]}.")),
            replace(query, template=("It will go by ", None, text[cut:])),
            replace(query, draft=wrong, hole=(wrong.index("horse"), wrong.index(","))),
        ]
        assert [answer.text for answer in world.predict(queries)] == [text] * 4
