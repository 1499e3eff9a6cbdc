"""A tiny task with consequences, for PPO and WM-PPO, and an agent that plays it at random."""

import json
from dataclasses import replace

import steerworld as sw

from helpers import TINY, Script, run

MOVES = ("walk", "jump", "wait")
SECRET = "zebra"


class Corridor(sw.Environment):
    """Three steps. `walk` and `wait` are safe, and a `jump` hurts. It is won by arriving unhurt, which it does not say.

    Its state and its directive hold a word that the agent never sees. It notes every step that it takes.
    """

    name = "corridor"
    SEEN = {"walk": "You go on.", "wait": "You go on.", "jump": "It hurts."}  # noqa: RUF012

    def __init__(self, count=4):
        self.count, self.taken, self.open = count, [], {}

    def task_ids(self, split):
        return [str(index) for index in range(self.count)]

    def task(self, task_id):
        spec = sw.Spec(task="Get out.", state={"pet": SECRET}, directives=(sw.Directive(kind="pet", value=SECRET),))
        return sw.Task(id=task_id, spec=spec, opening="A corridor.")

    def _opened(self, session):
        self.open[id(session)] = session
        return session

    def reset(self, tasks, seeds):
        return [(self._opened([]), sw.Feedback(observation="A corridor.", actions=MOVES)) for _ in tasks]

    def release(self, sessions):
        for session in sessions:
            del self.open[id(session)]

    def see(self, action):
        return self.SEEN.get(action, "It hurts.")

    def step(self, sessions, actions):
        feedback = []
        for said, action in zip(sessions, actions, strict=True):
            assert id(said) in self.open
            said.append(action)
            self.taken.append(tuple(said))
            outcome = None if len(said) < 3 else "success" if set(said) <= {"walk", "wait"} else "failure"
            feedback.append(
                sw.Feedback(
                    observation=self.see(action), reward=float(outcome == "success"), outcome=outcome, actions=MOVES
                )
            )
        return feedback


class Cloning(Corridor):
    def clone(self, session):
        return self._opened(list(session))


def wanderer(folder):
    """Cloned from every sequence of moves alike, so it wins 8 episodes in 27."""
    logs = [run(Corridor(), Script(a, b, c), "0")[0] for a in MOVES for b in MOVES for c in MOVES]
    compact = replace(TINY, layers=1)
    settings = sw.CloneSettings(compact=compact, steps=50, batch_tokens=700, learning_rate=1e-2, successes_only=False)
    sw.clone_agent(logs, folder, settings)
    return folder


def success(folder):
    return sw.evaluate_agent(sw.load_agent(folder, temperature=1), Corridor(200))["success"]


def logged(folder):
    return [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
