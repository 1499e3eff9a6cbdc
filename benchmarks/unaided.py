"""A world that is shown no facts: it gets the room once, as text, and must follow the episode by itself.

`facts = false` would show the state as JSON, which is several times the compact model's context.
"""

from dataclasses import replace

import steerworld as sw


def _with_room(spec):
    lines = (
        f"{one['name']}: {one['door'] or 'doorless'}, at {one['place']}, has {' '.join(one['contents']) or 'none'};"
        for one in spec.state["receptacles"]
    )
    return replace(spec, rules=(*spec.rules, " ".join(lines)))


def train_unaided(files, out, settings):
    episodes = (episode for file in files for episode in sw.read_episodes(file))
    shown = [replace(e, task=replace(e.task, spec=_with_room(e.task.spec))) for e in episodes]
    return sw.train_world(shown, out, replace(settings, view="agent", history=None), overwrite=True)


class Unaided(sw.World):
    def __init__(self, world):
        self._world, self.infills = world, world.infills

    def predict(self, queries):
        return self._world.predict([replace(query, spec=_with_room(query.spec)) for query in queries])
