"""Lets a world say that an episode ends, where the observation does not: it writes a tag after the text."""

from steerworld.core.types import Outcome

_TAGS: dict[Outcome | None, str] = {"success": "\n[won]", "failure": "\n[lost]", None: "\n[on]"}


def tagged(observation: str, outcome: Outcome | None) -> str:
    """An observation that goes on needs a tag only if it happens to end like one."""
    if outcome in ("success", "failure"):
        return observation + _TAGS[outcome]
    return observation + _TAGS[None] if observation.endswith(tuple(_TAGS.values())) else observation


def untagged(text: str) -> tuple[str, Outcome | None]:
    return next(((text.removesuffix(tag), end) for end, tag in _TAGS.items() if text.endswith(tag)), (text, None))
