"""How exact is a house world with no network, which reads only the action and the ledger's facts?

    python benchmarks/house_baseline.py OUT [alfworld] [household] [--tiny]

The learned worlds are shown the same facts, so this is the figure to hold theirs against. Its rules were written with
knowledge of the game, and tried on training games alone. It is scored on the play of a clone, and on near-miss and
noisy play.
"""

import json
import re
from functools import partial

import steerworld as sw
from steerworld.evaluation.success import play_once
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks

import corpus
from parts import Parts, expert_recipe, scored_on

NAME = r"\b[a-z]+ \d+\b"
TREATMENTS = {"heat": "microwave", "cool": "fridge", "clean": "sinkbasin"}


def listing(text, article="a "):
    names = [article + name for name in re.findall(NAME, text)] or ["nothing"]
    return ", and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


def answer(action, facts, older):
    """The observation, or nothing if the action is refused. `older` is the dialect of the ALFWorld files."""
    you, *records = (record.partition(": ")[2] for record in facts.removesuffix(";").split("; "))
    hand, _, facing = you.partition(", facing ")
    form, names = re.sub(NAME, "_", action.strip()), re.findall(NAME, action)
    if form == "inventory":
        return f"You are carrying: {listing(hand)}." if "holding" in hand else "You are not carrying anything."
    if form == "look" and facing == "none":
        return "You are in the middle of a room. Looking quickly around you, you see nothing."
    if form == "look":
        return f"You are facing the {listing(facing, '')}. Next to it, you see nothing."
    if not names:
        return None
    verb, item, name = form.split()[0], names[0], names[-1]
    first, last = records[0].split(", "), records[-1].split(", ")
    held, here, shut, inside = "held" in first, "here" in last, "closed" in last, listing(last[-1])
    opened = f"The {name} is open. In it, you see {inside}."
    view = f"The {name} is closed." if shut else opened if "open" in last else f"On the {name}, you see {inside}."
    looks = " and ".join(state for state in ("hot", "cool", "clean") if state in first)
    if form == "go to _" and first[0] == "away":
        return f"You arrive at {first[2].removeprefix('at ') if older else name}. {view}"
    if form == "open _" and first[:2] == ["here", "closed"]:
        return f"You open the {name}. {opened}"
    if form == "close _" and first[:2] == ["here", "open"]:
        return f"You close the {name}."
    if form == "take _ from _" and here and not shut and f"has {item}" in last and "pickupable" in first:
        return hand == "empty-handed" and f"You pick up the {item} from the {name}."
    if form == ("put _ in/on _" if older else "move _ to _") and held and here and not shut:
        return "accepts none" not in last and f"You {verb} the {item} {form.split()[2]} the {name}."
    if verb in TREATMENTS and form == f"{verb} _ with _" and held and here and f"{verb}able" in first:
        return name.split()[0] == TREATMENTS[verb] and f"You {verb} the {item} using the {name}."
    if form == "use _" and here and "toggleable" in first:
        return f"You turn on the {item}."
    if form == "examine _" and first[0] == "here":
        return view
    if form == "examine _" and held and "container" in first:
        return f"This is a normal {item}. In it, you see {inside}."
    if form == "examine _" and held and looks:
        return f"This is a {'cold' if looks == 'cool' else looks} {item}."
    return form == "examine _" and held and f"There's nothing special about {item}."


class Rules(sw.World):
    def __init__(self, older):
        self.older = older

    def predict(self, queries):
        texts = (answer(query.action, query.facts, self.older) for query in queries)
        return [sw.Prediction(text=text or "Nothing happens.") for text in texts]


def scores(name, folder):
    env, demo, alfworld = sw.make_env(name), expert_recipe(name), name == "alfworld"
    train, _ = split_tasks(env, sw.DemoSettings(hold_out=300 if alfworld else 0))
    shown = list(play_tasks(env, train, sw.CollectSettings(actor="expert", episodes=demo.demonstrations), None))
    sw.clone_agent(shown, folder, demo.clone, overwrite=True)
    ids, played = scored_on(env.task_ids("valid_unseen" if alfworld else "valid")), {}
    for how, temperature in (("sampled", demo.grpo.temperature), ("greedy", 0.0)):
        agent = sw.load_agent(folder, temperature=temperature)
        played[f"the warm start, {how}"] = play_once(agent, env, ids, demo.evaluation, "Playing")
    played["near-miss and noisy play"] = corpus.episodes(folder, "test", name)
    return {actor: sw.evaluate_world(Rules(alfworld), episodes, mistakes=30) for actor, episodes in played.items()}


if __name__ == "__main__":
    study = Parts(__doc__)
    study.parts = {name: partial(scores, name) for name in ("alfworld", "household")}
    print(json.dumps(study.main(), indent=2))
