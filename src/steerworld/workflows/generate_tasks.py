"""Writes a task file from a spec and, when asked, lets a model behind an endpoint word the tasks."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from steerworld.core.answers import says
from steerworld.core.errors import require
from steerworld.core.files import PathLike, check_writable
from steerworld.core.inputs import guarded
from steerworld.core.seeds import derive_seed
from steerworld.core.types import Json
from steerworld.data.episodes import EpisodeSource, gather_episodes
from steerworld.data.tasks import TaskEntry
from steerworld.envs.logged import LoggedTasks
from steerworld.envs.task_file import write_tasks
from steerworld.models.dialogue import Dialogue, Round
from steerworld.models.remote.settings import EndpointSettings
from steerworld.models.remote.wire import Request
from steerworld.models.uses import is_endpoint
from steerworld.toolspec.tasks.generator import Generated, Generator, TaskSettings
from steerworld.toolspec.toolbox import Toolbox
from steerworld.training.progress import tracked

_REWORD = (
    "Rewrite the request as a customer would write it to an assistant. Ask for the same things in the same order, and "
    "for nothing else. Keep every quoted text and every number exactly as it is. Reply with the new request alone."
)
_BATCH, _CONTEXT, _MAX_TOKENS = 64, 16384, 1024


def _states(toolbox: Toolbox, logs: EpisodeSource | None) -> list[Json]:
    if logs is None:
        require(
            not toolbox.spec.task_state or toolbox.spec.start is not None,
            f"Each task of {toolbox.path} brings its own state; give the episodes that have those, with --logs FILE.",
        )
        return []
    source = LoggedTasks(gather_episodes(logs), toolbox)
    states = (source.task(name).spec.state for name in source.task_ids("train"))
    return [state for state in states if state is not None and state != toolbox.spec.start]


def _keeps_meaning(text: str, made: Generated) -> bool:
    """Return whether a new wording gives every value that the task needs, and none of its answers."""
    has_values = all(one in text if isinstance(one, str) else says(text, str(one)) for one in made.stated)
    return bool(text) and has_values and not any(says(text, answer) for answer in made.entry.answers)


def _reworded(made: Sequence[Generated], toolbox: Toolbox, url: str, settings: EndpointSettings) -> list[TaskEntry]:
    """Return the tasks in a model's words. One keeps its own if the model's fail `_keeps_meaning`, or never come."""
    from steerworld.models.remote.endpoint import Endpoint  # Templates alone need no HTTP client.

    def request(entry: TaskEntry) -> Request:
        names = dict.fromkeys(call.name for call in entry.calls or ())
        tools = "\n".join(f"{name}: {toolbox.spec.tools[name].description:.300}" for name in names)
        prompt = f"The assistant's tools:\n{tools}\n\nThe request:\n{entry.instruction}"
        dialogue, seed = Dialogue(system=_REWORD, preface="", rounds=[Round(prompt)]), derive_seed(entry.id)
        return Request(dialogue=dialogue, context=_CONTEXT, max_tokens=_MAX_TOKENS, temperature=0.7, seed=seed)

    endpoint, starts = Endpoint(url, settings), range(0, len(made), _BATCH)
    batches = (endpoint.complete([request(one.entry) for one in made[at : at + _BATCH]]) for at in starts)
    replies = tracked((reply for batch in batches for reply in batch), "Wording", len(made))
    return [
        replace(one.entry, instruction=reply.text) if reply.complete and _keeps_meaning(reply.text, one) else one.entry
        for one, reply in zip(made, replies, strict=True)
    ]


@guarded
def generate_tasks(
    spec: PathLike,
    out: PathLike,
    settings: TaskSettings | None = None,
    *,
    logs: EpisodeSource | None = None,
    wording: str | None = None,
    endpoint: EndpointSettings | None = None,
    overwrite: bool = False,
) -> dict[str, Json]:
    """Make tasks whose end states a spec is sure of, write them to the task file `out`, and return their counts.

    `logs` are episodes whose states the tasks start from, for a spec that has none of its own. `wording` is an
    endpoint's URL, whose model is sent each instruction to reword. Without it, nothing is sent anywhere.
    """
    require(
        wording is None or is_endpoint(wording), "Only an endpoint can word tasks; give a URL like http://HOST/v1#NAME."
    )
    require(wording is not None or endpoint is None, "The endpoint settings are for --wording URL; add it.")
    settings, target, toolbox = settings or TaskSettings(), check_writable(out, overwrite), Toolbox.open(spec)
    require(toolbox.runs, f"{spec} has format 1, which cannot run; make one that does with `steerworld spec infer`.")
    generator = Generator(toolbox, settings, _states(toolbox, logs))
    made = list(tracked(generator.tasks(), "Making tasks", settings.tasks))
    require(
        bool(made),
        f"{spec} is sure of no call that makes a task; infer it from more episodes or with --tables, give --logs FILE "
        "for its state, or set opaque=true.",
    )
    if len(made) < settings.tasks:
        warnings.warn(f"The spec and its state gave only {len(made):,} different tasks.", stacklevel=3)
    entries = [one.entry for one in made]
    worded = _reworded(made, toolbox, wording, endpoint or EndpointSettings()) if wording else entries
    write_tasks(target, worded)
    asked = {call.name for entry in entries if not entry.refuse for call in entry.calls or ()}
    summary = {
        "tasks": len(entries),
        "splits": dict(Counter(entry.split for entry in entries)),
        "kinds": dict(sorted(Counter(entry.kind for entry in entries).items())),
        "unused_writes": [
            name for name, one in toolbox.spec.tools.items() if one.kind == "write" and name not in asked
        ],
    }
    return summary | ({"reworded": sum(a is not b for a, b in zip(worded, entries, strict=True))} if wording else {})
