"""Plays the same actions in our engine and the official one. Shared by `engine.py` and the tests."""

import json
import re
from pathlib import Path

from steerworld.agent.rollout import run_episodes
from steerworld.envs.actors import NearMissActor, NoisyActor


def write_new_dialect(source: Path, target: Path, task_ids):
    """Copies games with the rules and wording that the `alfworld` package ships today."""
    from alfworld.info import ALFRED_PDDL_PATH, ALFRED_TWL2_PATH

    domain, grammar = Path(ALFRED_PDDL_PATH).read_text(), Path(ALFRED_TWL2_PATH).read_text()
    for task_id in task_ids:
        game = json.loads((source / "json_2.1.1" / task_id / "game.tw-pddl").read_text())
        task = re.search(r'Your task is to: (.*)\."', game["grammar"])[1]
        path = target / "json_2.1.1" / task_id / "game.tw-pddl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(game | {"pddl_domain": domain, "grammar": grammar.replace("UNKNOWN GOAL", task)}))


def mixed_actions(env, task, seed, max_steps=40):
    """The expert's actions, with random valid ones and near misses among them."""
    noise = (0.15, 0.3, 0.6)[seed % 3]
    actor = NearMissActor(NoisyActor(env.expert(), noise), 0.2)
    [episode] = run_episodes(env, actor, [(task, seed)], max_steps=max_steps)
    return [step.action.text for step in episode.steps]


def first_difference(actions, ours, theirs):
    """Compares two lists of feedback, the reset first: text, valid actions, reward and ending."""
    for index, (action, a, b) in enumerate(zip(["(reset)", *actions], ours, theirs, strict=True)):
        if a != b:
            odd = sorted(set(a.actions) ^ set(b.actions))
            return f"step {index}, {action!r}: {a.observation!r} {a.outcome} != {b.observation!r} {b.outcome}; {odd}"
    return None
