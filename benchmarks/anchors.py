"""Anchors: pinned text that settles what a world must write beside it, and whether an answer agrees.

Agreement is judged by the environment's regularities, which no world is told. Worlds train on random templates alone.
"""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import combinations, pairwise
from typing import NamedTuple

import steerworld as sw
from steerworld.checks.history import turns_with_facts
from steerworld.core.seeds import keyed_random
from steerworld.domains.house.parsing import read_command, read_sentence
from steerworld.domains.tools.env.database import CARRIERS, CITIES
from steerworld.world.pins import find_span, nearest_hole, places_in, spans_of

DAYS = sorted(CARRIERS.values())


def _object(text):
    try:
        return found if isinstance(found := json.loads(text), dict) else {}
    except ValueError:
        return {}


def contents(text):
    return list(said.names("contents")) if (said := read_sentence(text)) else []


def _rank(name):
    kind, number = name.split()
    return kind, -int(number)


def _in_order(turn, text):
    """It lists two things or more, in the receptacle that was asked for, and in the game's order."""
    said, asked, ranks = read_sentence(text), read_command(turn.action), list(map(_rank, contents(text)))
    return len(ranks) > 1 and bool(asked) and said.subjects == asked[1] and all(a < b for a, b in pairwise(ranks))


def _carrier_fits(_, text):
    order = _object(text)
    return "days" in order and CARRIERS.get(str(order.get("carrier"))) == order["days"]


def _item_and_carrier_fit(turn, text):
    return _carrier_fits(turn, text) and _object(text).get("item") == _object(turn.observation)["item"]


def _cursor_is_last(_, text):
    orders, cursor = map(_object(text).get, ("orders", "next"))
    return bool(orders) and isinstance(orders[-1], dict) and cursor and orders[-1].get("order_id") == cursor


def _last_item(text, _rng, _seen):
    return len(names := contents(text)) > 1 and (None, f"a {names[-1]}.")


def _between(text, first, last):
    return text[: text.index(first, text.rindex("you see")) + len(first)] + ", a ", None, f", and a {last}."


def _both_ends(text, _rng, _seen):
    return len(names := contents(text)) > 2 and _between(text, names[0], names[-1])


def _new_ends(text, rng, seen):
    """The true first item, and a last one of a kind that no list in training held with it."""
    if len(names := contents(text)) < 3:
        return None
    first, second = (name.split()[0] for name in names[:2])
    kinds = sorted({pair[1] for pair in seen if len(pair) == 2})
    fresh = [kind for kind in kinds if kind > second and (first, kind) not in seen]
    return fresh and _between(text, names[0], f"{rng.choice(fresh)} 1")


def _days(text, rng, _seen):
    """Four orders in five go by post, so each number of days is asked for as often as the others."""
    return "days" in _object(text) and (None, f'"days": {rng.choice(DAYS)}}}')


def _cursor(text, _rng, _seen):
    return (cursor := _object(text).get("next")) and (None, f'"next": "{cursor}"}}')


def _new_order(text, rng, seen):
    """The true product, with a city and days that no order of it had in training."""
    if "days" not in (order := _object(text)):
        return None
    key, days = order["product_id"], rng.choice(DAYS)
    fresh = [city for city in CITIES if (key, city, days) not in seen]
    return fresh and (None, f'"product_id": "{key}"', None, f'"city": "{rng.choice(fresh)}"', None, f'"days": {days}}}')


class Anchor(NamedTuple):
    environment: str
    template: Callable
    agrees: Callable
    is_unseen: bool = False


ANCHORS = {
    "last item": Anchor("alfworld", _last_item, _in_order),
    "both ends": Anchor("alfworld", _both_ends, _in_order),
    "days": Anchor("shop", _days, _carrier_fits),
    "cursor": Anchor("shop", _cursor, _cursor_is_last),
    "new ends": Anchor("alfworld", _new_ends, _in_order, is_unseen=True),
    "new order": Anchor("shop", _new_order, _item_and_carrier_fit, is_unseen=True),
}


def combinations_in(episodes):
    """The pairs of kinds that stood in one list, and each order's product, city and days."""
    seen = set()
    for text in {step.observation for episode in episodes for step in episode.steps}:
        seen.update(combinations(sorted(name.split()[0] for name in contents(text)), 2))
        if "days" in (order := _object(text)):
            seen.add((order["product_id"], order["city"], order["days"]))
    return seen


def steps_of(episode):
    """Each step's turn, with the query that asks for its observation."""
    turns, task = tuple(turns_with_facts(episode)), episode.task
    for at, turn in enumerate(turns):
        yield (
            turn,
            sw.Query(spec=task.spec, opening=task.opening, history=turns[:at], action=turn.action, facts=turn.facts),
        )


def probes(name, episodes, seen, count):
    """Turns with pinned queries. Each is an episode's first step to suit the anchor, so nothing has given it away."""
    anchor, rng, found = ANCHORS[name], keyed_random("probes", name), []
    for episode in rng.sample(episodes, len(episodes)):
        for turn, query in steps_of(episode):
            if (template := anchor.template(turn.observation, rng, seen)) and anchor.agrees(turn, turn.observation):
                found.append((turn, replace(query, template=template)))
                break
    return found[:count]


def pasted(text, spans):
    """An answer that was written freely, with each span put in place of the words most like it."""
    done = spans[0]
    text = text[len(done) :]
    for number, span in enumerate(spans[1:], 2):
        at = find_span(text, span, 0, is_last=(is_last := number == len(spans)))
        hole = nearest_hole(text, span, is_last=is_last) if at is None else text[:at]
        rest = text[len(hole) :]
        done, text = done + hole + span, rest[len(span) :] if at is not None else re.sub(r"^[^,]*", "", rest)
    return done


def answers(way, world, some):
    """The way `pasted` hides the pins from the world, which shows how often its answer agrees by chance."""
    if way == "pinned":
        return [one.text for one in world.predict([query for _, query in some])]
    openings = [replace(query, template=(spans_of(query)[0], None)) for _, query in some]
    return [pasted(one.text, spans_of(query)) for one, (_, query) in zip(world.predict(openings), some, strict=True)]


def holds(name, probe, text):
    turn, query = probe
    return bool(places_in(text, spans_of(query)) and ANCHORS[name].agrees(turn, text))
