import random

import steerworld as sw

SPLITS = {"train": range(1000), "valid": range(1000, 1100)}
GUESS = sw.Tool(name="guess", description="guess {number}")


class Guess(sw.Environment):
    def task_ids(self, split):
        if split not in SPLITS:
            raise sw.SteerworldError(f"There is no split {split}; choose train or valid.")
        return [str(number) for number in SPLITS[split]]

    def task(self, task_id):
        state = {"secret": random.Random(task_id).randint(2, 19)}  # The agent never sees the state.
        spec = sw.Spec(state=state, task="Find my number in five guesses.", tools=(GUESS,))
        return sw.Task(id=task_id, spec=spec, opening="It lies between 1 and 20.")

    def reset(self, tasks, seeds):
        return [({**task.spec.state, "left": 5}, sw.Feedback(observation=task.opening)) for task in tasks]

    def step(self, sessions, actions):
        return [self.answer(session, action) for session, action in zip(sessions, actions, strict=True)]

    def answer(self, session, action):
        session["left"] -= 1
        outcome = None if session["left"] else "failure"
        guess = {f"guess {number}": number for number in range(1, 21)}.get(action.strip())
        if guess is None:
            return sw.Feedback(observation="Write guess and a number.", outcome=outcome)
        if guess == session["secret"]:
            return sw.Feedback(observation="Right.", reward=1.0, outcome="success")
        return sw.Feedback(observation="Higher." if guess < session["secret"] else "Lower.", outcome=outcome)

    def clone(self, session):
        return dict(session)
