"""The actions that have served in wins, as things to try where a policy is stuck.

A confident policy's other samples are mostly garbled. These are well formed, and the policy still chooses among them.
"""

import re
from collections.abc import Collection, Iterable

from steerworld.core.types import Episode, View

_TERM = re.compile(r"\w{3,}(?: \d+\b)?|\d+")
_MOST = 200


def terms_of(text: str) -> set[str]:
    """Return the words of a text, each with the number that follows it, if any, as in `mug 2`."""
    return set(_TERM.findall(text))


class Repertoire:
    """The actions of some wins, each with the terms in it that had always been shown before it was taken."""

    def __init__(self, wins: Iterable[Episode]) -> None:
        self._needs: dict[str, set[str]] = {}
        for win in wins:
            shown = terms_of(f"{win.task.spec.task}\n{win.task.opening}")
            for step in win.steps:
                text = step.action.text
                self._needs[text] = shown & (self._needs[text] if text in self._needs else terms_of(text))
                shown |= terms_of(step.observation)

    def options(self, view: View, avoided: Collection[str]) -> list[str]:
        """Return the actions whose terms this episode has shown. If there are many, those that take up the most."""
        shown = terms_of("\n".join([view.spec.task, view.opening, *(step.observation for step in view.steps)]))
        found = [text for text, needs in self._needs.items() if needs <= shown and text not in avoided]
        return sorted(found, key=lambda text: -len(self._needs[text]))[:_MOST]
