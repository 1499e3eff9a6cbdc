"""The episodes that `retrieval.py` learns from and is scored on, for each game: `train`, `tune` and `test`.

Each is collected once, and kept in OUT. Nothing is learned from the tasks of `tune`, on which the settings were chosen.
"""

from contextlib import closing

import steerworld as sw
from steerworld.core.seeds import keyed_random
from steerworld.workflows.collect import play_tasks
from steerworld.workflows.demo_settings import split_tasks

from parts import SMALL, TINY

FIND = ("find-living-thing", "find-non-living-thing", "find-plant", "find-animal")
ALFWORLD = {"policy": 1500, "near-miss": 2000, "noisy": 400}
SCIENCE = {"expert": 200, "near-miss": 400, "noisy": 150}
COOKING = {"train": (range(60), 10), "tune": (range(500, 508), 4), "test": (range(1000, 1015), 4)}
"""The seeds of the games, and the episodes of each."""
SAMPLED, CLONE, DEMONSTRATIONS, HELD_OUT, STEPS = 400, {"steps": 120}, 1000, 70, 20
"""The episodes that are scored on ALFWorld, the agent that plays them, and the limits on ScienceWorld."""
if TINY:
    ALFWORLD, SCIENCE, COOKING = dict.fromkeys(ALFWORLD, 2), {"near-miss": 1}, dict.fromkeys(COOKING, ([0], 1))
    SAMPLED, CLONE, DEMONSTRATIONS, HELD_OUT, STEPS = 2, SMALL, 2, 1, 2


def play(env, ids, counts, steps, agent=None):
    for actor, count in counts.items():
        how = sw.CollectSettings(actor=actor, episodes=count, max_steps=steps)
        yield from play_tasks(env, ids, how, agent if actor == "policy" else None)


def sampling_agent(out, env, ids):
    """A short clone, sampled at temperature 1, so that it makes the mistakes of an agent that is still learning."""
    if not (out / "agent" / "summary.json").exists():
        how = sw.CloneSettings(**CLONE | {"compact": sw.CompactSettings(**CLONE.get("compact", {}))})
        sw.clone_agent(list(play(env, ids, {"expert": DEMONSTRATIONS}, 40)), out / "agent", how, overwrite=True)
    return sw.load_agent(out / "agent", temperature=1.0)


def alfworld(out, split):
    env = sw.make_env("alfworld")
    train, tune = split_tasks(env, sw.DemoSettings(hold_out=300))
    ids = {"train": train, "tune": tune, "test": env.task_ids("valid_unseen")}[split]
    counts = ALFWORLD if split == "train" else {"policy": SAMPLED}
    yield from play(env, ids, counts, STEPS, sampling_agent(out, env, train))


def science(_, split):
    with closing(sw.make_env("scienceworld", tasks=FIND, simplifications="easy", workers=1)) as env:
        ids = env.task_ids({"train": "train", "tune": "valid", "test": "test"}[split])
        counts = SCIENCE if split == "train" else {"near-miss": HELD_OUT}
        yield from play(env, keyed_random("science").sample(ids, len(ids)), counts, STEPS)


def cooking(out, split):
    import cooking

    return cooking.episodes(out / "games", *COOKING[split], limit=2 * STEPS)


GAMES = {"alfworld": alfworld, "science": science, "cooking": cooking}


def episodes(out, game, split):
    if not (file := out / f"{game}-{split}.jsonl.gz").exists():
        sw.write_episodes(file, GAMES[game](out, split))
    return list(sw.read_episodes(file))
