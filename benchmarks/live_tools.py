"""Goes from a live MCP server to a better agent, on back ends that others wrote and with no rules by hand.

python benchmarks/live_tools.py OUT [PART ...] [--tiny]

A part is STUDY-NAME, where NAME is memory or dojo-banking, which are installed into OUT/packages.
- `explore`: the share of other conversations' calls that are exact, as the explorer's or random calls grow.
- `commands`: the time that four commands take from the running server to a validated spec. The rest use that spec.
- `tasks`: how many of 1,000 generated tasks reach their goal on the real back end.
- `agents`: agents that are trained on those tasks in the simulator, scored there and for real.
"""

import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from functools import partial

from spec_backends import logs, replayed

import steerworld as sw
from steerworld.core.answers import says
from steerworld.core.calls import read_call
from steerworld.core.serialisation import updated
from steerworld.envs.actors import NearMissActor
from steerworld.toolspec.execute import Executor
from steerworld.toolspec.toolbox import Toolbox

from backends import outside, server
from parts import SMALL, SMALL_EXPERT_ITERATION, TINY, Parts

NAMES, SEEDS = ("memory", "dojo-banking"), (10, 11, 12)
EPISODES = {"explorer": (3, 6, 9, 12, 18, 27), "random": (3, 6, 9, 12, 18, 27, 40, 60, 90)}
CONVERSATIONS, COLLECTED, TASKS, TRAINING_TASKS, DEMONSTRATIONS, HELD_OUT = 100, 40, 1000, 2500, 100, 100
SETUP = {"memory": 3}
"""The memory server starts empty, so its tasks are given starts of their own."""
CLONE, CLONE_STEPS, ALL_STEPS = {"show_tools": False, "compact": {"json_tokens": True}}, (300, 600, 1200), 600
TRAINER = {"max_steps": 8}
if TINY:
    NAMES, SEEDS, EPISODES = NAMES[:1], SEEDS[:1], {"explorer": (3,), "random": (3,)}
    CONVERSATIONS, COLLECTED, TASKS, TRAINING_TASKS, DEMONSTRATIONS, HELD_OUT = 2, 6, 10, 15, 4, 2
    CLONE, CLONE_STEPS, ALL_STEPS, TRAINER = CLONE | SMALL | {"max_tokens": 4}, (1, 2), 2, SMALL_EXPERT_ITERATION

study = Parts(__doc__)
PACKAGES = study.out / "packages"


def live(name, folder, **options):
    env, usual = server.live(name, PACKAGES, folder / "server")
    return closing(sw.make_env(env, **usual, **options))


def explore(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    backend, curves = outside.outside(name, PACKAGES), {}
    test = logs(backend, folder / "test.jsonl", range(1000, 1000 + CONVERSATIONS))
    for actor, seed in ((actor, seed) for actor in EPISODES for seed in SEEDS):
        if not (file := folder / f"{actor}-{seed}.jsonl").exists():
            with live(name, folder) as env:
                sw.collect(env, file, sw.CollectSettings(episodes=EPISODES[actor][-1], actor=actor, seed=seed))
        episodes = list(sw.read_episodes(file))
        for size in EPISODES[actor]:
            sw.infer_spec(episodes[:size], folder / "spec.yaml", overwrite=True)
            toolbox, calls = Toolbox.open(folder / "spec.yaml"), sum(len(one.steps) - 1 for one in episodes[:size])
            exact = statistics.fmean(call["exact"] for one in test for call in replayed(backend, toolbox, one))
            curves.setdefault(actor, {}).setdefault(calls, []).append(round(exact, 3))
    reached = {
        actor: next((calls for calls, some in curve.items() if statistics.fmean(some) >= 0.95), None)
        for actor, curve in curves.items()
    }
    return {"calls_to_95": reached, "exact": curves}


def commands(name, folder):
    env, options = server.live(name, PACKAGES, folder / "server")
    settings = [word for key, value in options.items() for word in ("--set", f"env.{key}={json.dumps(value)}")]
    lines = (
        ["collect", env, *settings, "--episodes", str(COLLECTED), "--out", "calls.jsonl", "--overwrite"],
        ["split", "calls.jsonl", "--train", "train.jsonl", "--valid", "valid.jsonl", "--overwrite"],
        ["spec", "infer", "train.jsonl", "--out", "spec.yaml", "--overwrite"],
        ["validate", "valid.jsonl", "--spec", "spec.yaml"],
    )
    started = time.monotonic()
    collected, *_, validated = (
        json.loads(subprocess.check_output([sys.executable, "-m", "steerworld", *line, "--json"], cwd=folder))
        for line in lines
    )
    seconds = round(time.monotonic() - started)
    return {"seconds": seconds, "server_calls": collected["server_calls"], "exact": validated["all"]["exact"]["share"]}


def spec_of(name):
    study.result(f"commands-{name}")
    return study.out / f"commands-{name}" / "spec.yaml"


def shortfall(backend, toolbox, task):
    """Why a task's reference misses its goal on the real back end, or "". The spec is not told any real result."""
    executor, calls = Executor(toolbox, task), [(one["name"], one["arguments"]) for one in task.goal["actions"]]
    with closing(backend.start(0)) as session:
        for call in task.setup:
            session.call(*read_call(call))
        before, text = session.state(), ""
        for at, call in enumerate(calls, 1):
            text = session.call(*call)
            executor.commit(executor.answer(*call))
            if session.refused != (task.kind == "refusal" and at == len(calls)):
                return "refused" if session.refused else "not refused"
        if (session.state() != before) != ("write" in task.kind):
            return "changed" if session.state() != before else "unchanged"
        if not all(says(text, answer) for answer in task.goal["answers"]):
            return "another answer"
        reads = (
            one.name for one in backend.tools if one.name not in backend.writes and not one.parameters.get("required")
        )
        return "another end state" * any(session.call(tool, {}) != executor.answer(tool, {}).text for tool in reads)


def generated(name, folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    settings = sw.TaskSettings(tasks=count, setup=SETUP.get(name, 0))
    if not (folder / "tasks.jsonl").exists():
        sw.generate_tasks(spec_of(name), folder / "tasks.jsonl", settings)
    return sw.Simulator(sw.make_env(folder / "tasks.jsonl"), sw.load_world(spec_of(name)))


def tasks(name, folder):
    simulator = generated(name, folder, TASKS)
    backend, toolbox = outside.outside(name, PACKAGES), Toolbox.open(spec_of(name))
    misses = {
        one: why for one in simulator.task_ids("all") if (why := shortfall(backend, toolbox, simulator.task(one)))
    }
    kinds = Counter(simulator.task(one).kind for one in simulator.task_ids("all"))
    return {"kinds": kinds, "reached": 1 - len(misses) / kinds.total(), "misses": misses}


def agents(name, folder):
    simulator = generated(name, folder, TRAINING_TASKS)
    steps = TRAINER["max_steps"]
    if not (file := folder / "references.jsonl").exists():
        sw.collect(simulator, file, sw.CollectSettings(episodes=len(simulator.task_ids("train"))))
    references = list(sw.read_episodes(file))

    def clone(label, episodes, count):
        if not (folder / label / "summary.json").exists():
            sw.write_episodes(folder / f"{label}.jsonl", episodes, overwrite=True)
            sw.clone_agent(folder / f"{label}.jsonl", folder / label, updated(sw.CloneSettings(steps=count), CLONE))
        return folder / label

    def held_out_success(agent):
        source = sw.Simulator(sw.make_env(references[-HELD_OUT:]), sw.load_world(spec_of(name)))
        return sw.evaluate_agent(sw.load_agent(agent), source, sw.EvalSettings(split="train", max_steps=steps))[
            "success"
        ]

    clones = [clone(f"clone-{count}", references[:DEMONSTRATIONS], count) for count in CLONE_STEPS]
    converging = {one.name: held_out_success(one) for one in clones}
    start, trainer = folder / max(converging, key=converging.get), updated(sw.ExpertIterationSettings(), TRAINER)
    for label, shown in (("trained", None), ("shown", [file])):
        if not (folder / label / "summary.json").exists():
            sw.train_agent(simulator, folder / label, trainer, init=start, demonstrations=shown)
    players = {
        "young clone": sw.load_agent(clone("young", references[:DEMONSTRATIONS], max(1, CLONE_STEPS[0] // 2))),
        "warm start": sw.load_agent(start),
        "trained on its own wins": sw.load_agent(folder / "trained"),
        "trained with the references": sw.load_agent(folder / "shown"),
        "clone of all references": sw.load_agent(clone("all", references, ALL_STEPS)),
        "careless expert": NearMissActor(simulator.expert(), 0.15),
    }
    if start == clones[-1]:  # It may not have converged.
        players["longer clone"] = sw.load_agent(clone("longer", references[:DEMONSTRATIONS], 2 * CLONE_STEPS[-1]))
    with live(name, folder, tasks=str(folder / "tasks.jsonl")) as real:
        settings = sw.EvalSettings(tasks=3 * HELD_OUT, max_steps=steps)
        ranking = sw.rank_agents(players, sw.Simulator(real, sw.load_world(spec_of(name))), settings)
    return {"converging": converging} | ranking


for part in (explore, commands, tasks, agents):
    study.parts |= {f"{part.__name__}-{name}": partial(part, name) for name in NAMES}

if __name__ == "__main__":
    print(json.dumps(study.main(), indent=1))
