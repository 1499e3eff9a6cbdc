"""What may be varied in demonstrations is read from them, here from a made-up errand game."""

import itertools
import random
import re

import steerworld as sw
from steerworld.agent.requoting import Requoting
from steerworld.agent.variety import Renumbering, Rewording
from steerworld.core.calls import call_text

THINGS, ROOMS = ("vase", "lute", "sock", "drum"), ("attic", "shed", "cellar")


def episode(task, steps, opening=""):
    steps = tuple(sw.Step(action=sw.Action(text=action), observation=seen) for action, seen in steps)
    return sw.Episode(task=sw.Task(id=task, spec=sw.Spec(task=task), opening=opening), steps=steps, outcome="success")


def errand(thing, room, shiny):
    task = f"please bring the {'shiny ' * shiny}{thing} to the {room} now."
    steps = [(f"grab {thing} 1", "Got it."), *[("polish", "It gleams.")] * shiny, (f"leave {room}", "Done.")]
    return episode(task, steps, f"Here are {thing} 1 and {thing} 2. {task}")


ERRANDS = [errand(*case) for case in itertools.product(THINGS, ROOMS, (0, 0, 1))] * 4


def test_the_words_that_decide_the_actions_survive_every_rewording():
    rewording, rng, shiny = Rewording(ERRANDS), random.Random(0), errand("lute", "shed", 1)
    assert rewording.kept[shiny.task.spec.task] == {"shiny", "lute", "shed"}
    varied = [rewording(shiny, rng) for _ in range(100)]
    wordings = [re.findall(r"\w+", one.task.spec.task) for one in varied]
    assert all(
        [word for word in sorted(words) if word in (*THINGS, *ROOMS, "shiny")] == ["lute", "shed", "shiny"]
        for words in wordings
    )
    assert any(words.index("shed") < words.index("lute") for words in wordings)
    assert any("bring" not in words for words in wordings)
    assert all(one.task.opening.endswith(one.task.spec.task) and one.steps == shiny.steps for one in varied)


def test_words_whose_order_matters_are_never_shuffled():
    stacks = [
        episode(f"stack {a} on {b}", [(f"lift {a}", ""), (f"drop {b}", "")])
        for a, b in itertools.permutations(THINGS, 2)
    ]
    rewording, rng = Rewording(stacks * 5), random.Random(0)
    wordings = {rewording.text("stack vase on lute", rng) for _ in range(100)}
    assert len(wordings) > 20 and all(text.index("vase") < text.index("lute") for text in wordings)


def test_a_name_is_renumbered_the_same_way_throughout():
    renumbering, rng, numbers = Renumbering(ERRANDS), random.Random(0), set()
    for _ in range(60):
        varied = renumbering(errand("lute", "shed", 0), rng)
        first, second = re.findall(r"lute (\d)", varied.task.opening)
        assert first != second and varied.steps[0].action.text == f"grab lute {first}"
        numbers.add(first)
    assert numbers == set("123456789")


def test_numbers_that_the_agent_works_out_are_left_alone():
    game = episode("Find my number.", [("guess 10", "Higher."), ("guess 15", "Lower."), ("guess 12", "Right.")])
    assert Renumbering([game] * 20)(game, random.Random(0)) == game


def test_quoted_values_change_alike_everywhere_and_a_choice_stays():
    def note(title):
        action = call_text("add_note", {"name": title, "colour": "red"})
        return episode("", [(action, f'{{"name": "{title}"}}'), (f"I noted {title}.", "")], f'Note "{title}" in "red".')

    notes = [note(title) for title in ("name", "Bay 12", "oak", "elm tree", "fir", "Ash")]
    for varied in (Requoting(notes)(one, random.Random(3)) for one in notes):
        assert varied == note(varied.task.opening.split('"')[1])
    changed = Requoting(notes)(notes[1], random.Random(3)).task.opening
    assert re.fullmatch(r'Note "[A-Z][a-z]+ \d\d" in "red"\.', changed) and changed != notes[1].task.opening
