"""Plain clients of a server on loopback, and an environment that misbehaves on request."""

import json
import threading
import time
from contextlib import contextmanager

import requests
from websockets.sync.client import connect

import steerworld as sw

HTTP = requests.Session()
HTTP.trust_env = False


def served(env, **settings):
    return sw.serve(env, sw.ServeSettings(port=0, **settings))


class Line:
    def __init__(self, socket):
        self.socket = socket

    def send(self, kind, **data):
        self.socket.send(json.dumps({"type": kind, "data": data}))

    def read(self):
        reply = json.loads(self.socket.recv(30))
        return reply["data"] | {"type": reply["type"]} if isinstance(reply["data"], dict) else reply["data"]

    def ask(self, kind, **data):
        self.send(kind, **data)
        return self.read()

    def say(self, text, **data):
        return self.ask("step", text=text, **data)["observation"]["text"]


@contextmanager
def line(url, path="/ws", **options):
    with connect(url.replace("http", "ws") + path, proxy=None, **options) as socket:
        yield Line(socket)


def eventually(holds):
    deadline = time.monotonic() + 10
    while not holds() and time.monotonic() < deadline:
        time.sleep(0.01)
    return holds()


class Echo(sw.Environment):
    """It answers with all that was said. `wait` blocks until `gate` is set, `crash` raises and `outage` is one."""

    name = "echo"

    def __init__(self):
        self.open, self.gate, self.waiting = 0, threading.Event(), threading.Event()

    def task_ids(self, split):
        return ["a", "b"]

    def task(self, task_id):
        return sw.Task(id=task_id, spec=sw.Spec(state={"secret": "swordfish"}), opening=task_id)

    def reset(self, tasks, seeds):
        self.open += len(tasks)
        return [([task.id], sw.Feedback(observation=task.opening)) for task in tasks]

    def step(self, sessions, actions):
        if "wait" in actions:
            self.waiting.set()
            self.gate.wait(30)
        if {"crash", "outage"} & set(actions):
            raise (KeyError if "crash" in actions else sw.Outage)("swordfish")
        for said, action in zip(sessions, actions, strict=True):
            said.append(action)
        return [sw.Feedback(observation=" ".join(said)) for said in sessions]

    def release(self, sessions):
        self.open -= len(sessions)
