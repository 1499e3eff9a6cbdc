"""Tidies a win of its wasted steps, as far as a replay without them still wins.

A win is not cut to its shortest path, which would lose the search that an agent has to learn.
"""

from collections.abc import Collection, Generator
from dataclasses import replace
from typing import NamedTuple

from steerworld.core.types import Action, Episode
from steerworld.rl.waste import wasted_steps


class Tidied(NamedTuple):
    """A tidied win, and the numbers of the first episode's steps that are not to be imitated."""

    episode: Episode
    mistakes: tuple[int, ...] = ()


def _pairs(episode: Episode) -> list[tuple[str, str]]:
    return [(step.action.text, step.observation) for step in episode.steps]


def tidying(win: Episode, replays: int, stock: Collection[str] = ()) -> Generator[list[Action], Episode, Tidied]:
    """Yield up to `replays` lists of actions, be sent the replay of each, and return the tidied win.

    Every wasted step is left out at first. If the replay then strays, the last one before that place was needed. A
    needed repeat closes a loop, so the whole loop is cut if the win allows it, and otherwise the repeat is put back.
    """
    if any(step.directives for step in win.steps):  # They are drawn by the step's number, so a replay would differ.
        return Tidied(win)
    waste, pairs = wasted_steps(win, stock), _pairs(win)
    dropped = {at for at, kind in enumerate(waste) if kind}
    mistakes, loop, needed = set(dropped), set[int](), -1
    for _ in range(replays):
        if not dropped:
            return Tidied(win)
        kept = [at for at in range(len(pairs)) if at not in dropped and at not in loop]
        replay = yield [win.steps[at].action for at in kept]
        is_clean = wasted_steps(replay).count("refused") <= sum(waste[at] == "refused" for at in kept)
        if replay.outcome == "success" and replay.reward >= win.reward and is_clean:
            return Tidied(replay, tuple(sorted(mistakes)))
        seen = _pairs(replay)
        strayed = next((at for number, at in enumerate(kept) if seen[number : number + 1] != [pairs[at]]), len(pairs))
        suspects = [at for at in dropped if at < strayed and (at > needed or not loop)]
        if loop and not any(waste[at] == "repeated" for at in suspects):
            dropped, loop = dropped - {needed}, set()
        elif suspects:
            dropped |= loop
            needed = max(suspects, key=lambda at: (waste[at] == "repeated" or pairs[at][1] in stock, at))
            mistakes.discard(needed)
            loop = {*range(pairs.index(pairs[needed]) + 1, needed)} - dropped if waste[needed] == "repeated" else set()
            dropped -= set() if loop else {needed}
        else:
            break
    # A step that was surely refused changed nothing, so it can go without a replay.
    refused = tuple(at for at, kind in enumerate(wasted_steps(win)[:-1]) if kind == "refused")
    return Tidied(replace(win, steps=tuple(step for at, step in enumerate(win.steps) if at not in refused)), refused)
