"""Environments that go wrong on request, for workers and for the conformance checker."""

import os
import random
import re
import subprocess
import sys
import time
from pathlib import Path

import steerworld as sw


class Obliging(sw.Environment):
    """Does what each action says."""

    def __init__(self, farewell=""):
        self.farewell, self.hoard = farewell, []

    def task_ids(self, split):
        return ["a", "b"]

    def task(self, task_id):
        if task_id not in ("a", "b"):
            raise sw.SteerworldError("No such task.")
        return sw.Task(id=task_id, spec=sw.Spec(), opening="Ready.")

    def reset(self, tasks, seeds):
        return [([], sw.Feedback(observation="Ready.")) for _ in tasks]

    def step(self, sessions, actions):
        return [sw.Feedback(observation=self.do(said, action)) for said, action in zip(sessions, actions, strict=True)]

    def do(self, said, action):
        said.append(action)
        print("noise on standard output", flush=True)
        if action == "hang":  # In C, with the interpreter's lock held.
            re.match("(a+)+$", "a" * 80 + "b")
        elif action == "nap":
            time.sleep(0.4)
        elif action == "exit":
            os._exit(3)
        elif action == "raise":
            raise KeyError("boom")
        elif action.startswith("hoard"):
            self.hoard.append(b"x" * (int(action.split()[1]) << 20))
            time.sleep(1.2)
        elif action == "spawn":
            return str(
                subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"], start_new_session=True).pid
            )
        return str(os.getpid()) if action == "pid" else " ".join(said)

    def clone(self, session):
        return list(session)

    def close(self):
        if self.farewell:
            Path(self.farewell).write_text("closed")


class Dice(sw.Environment):
    """Say `open` to win. It is sound, but for one `flaw`."""

    def __init__(self, flaw=""):
        self.flaw, self.rolls = flaw, 0

    def task_ids(self, split):
        return [str(n) for n in (range(4) if split == "train" or self.flaw == "overlap" else range(4, 8))]

    def task(self, task_id):
        state = {"password": f"sesame{task_id}", "rolls": {1} if self.flaw == "set" else []}
        schema = {"type": "objet" if self.flaw == "schema" else "object"}
        opening = {"dump": f"A door. {state}", "secret": f"A door, {state['password']}."}.get(self.flaw, "A door.")
        return sw.Task(
            id=task_id, spec=sw.Spec(state=state, tools=(sw.Tool(name="roll", parameters=schema),)), opening=opening
        )

    def reset(self, tasks, seeds):
        self.rolls = 0
        return [
            (
                {"rng": random.Random(None if self.flaw == "unseeded" else seed), "state": task.spec.state},
                sw.Feedback(observation="Hello." if self.flaw == "opening" else task.opening),
            )
            for task, seed in zip(tasks, seeds, strict=True)
        ]

    def step(self, sessions, actions):
        return [self.answer(*pair) for pair in zip(sessions, actions, strict=True)]

    def answer(self, session, action):
        if action == "open" or (self.flaw == "easy" and not action):
            return sw.Feedback(observation="Open.", reward=float(self.flaw != "unpaid"), outcome="success")
        self.rolls += 1
        if self.flaw == "aliased":
            session["state"]["rolls"].append(1)
        text = f"{session['rng'].random()} {self.rolls * (self.flaw == 'shared')}"
        text += action[0] if self.flaw == "fragile" else ""
        return sw.Feedback(observation=text, outcome="won" if self.flaw == "outcome" else None)

    def clone(self, session):
        rng = random.Random()
        rng.setstate(session["rng"].getstate())
        return session if self.flaw == "shallow" else session | {"rng": rng}

    def expert(self):
        return Opener()


class Opener(sw.Actor):
    def act(self, views):
        return [sw.Action(text="open" if len(view.steps) == 4 else "roll") for view in views]
