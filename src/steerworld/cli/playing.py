"""The terminal side of `play`."""

import sys
from collections.abc import Iterable, Iterator

from steerworld.cli.output import complain, print_json, printable
from steerworld.core.directives import directive_of
from steerworld.core.errors import SteerworldError, require
from steerworld.core.files import open_text
from steerworld.core.records import to_plain
from steerworld.core.types import Directive, Feedback

_LONGEST_ACTION, _STEER = 100_000, "/steer"


def _read(line: str) -> Iterator[str | Directive]:
    """A mistyped directive does not end an episode that someone is playing by hand."""
    try:
        yield directive_of(line.removeprefix(_STEER)) if line.split()[0] == _STEER else line
    except SteerworldError as error:
        if not sys.stdin.isatty():
            raise
        complain(f"Error: {error}")


def typed_actions(*, prompt: bool) -> Iterator[str | Directive]:
    """Standard input, one action a line. Blank lines are skipped, and a pasted no-break space is a space."""

    def ask() -> None:
        if prompt and sys.stdin.isatty():
            print("> ", end="", flush=True)

    ask()
    with open_text("-") as stream:
        while line := stream.readline(_LONGEST_ACTION + 2):
            require(
                len(line.rstrip("\n")) <= _LONGEST_ACTION,
                f"An action is past {_LONGEST_ACTION} characters; shorten it.",
            )
            if action := line.replace("\xa0", " ").strip():
                if prompt and not sys.stdin.isatty():
                    print(f"> {printable(action)}")
                yield from _read(action)
            ask()


def show_episode(feedbacks: Iterable[Feedback], *, as_json: bool, list_actions: bool) -> None:
    for feedback in feedbacks:
        if as_json:
            print_json({"done": feedback.outcome is not None} | to_plain(feedback))
            continue
        lines = [feedback.observation] if feedback.observation else []
        lines += (f"[{reason}]" for reason in feedback.refusals)
        if feedback.review and feedback.review.status not in ("accepted", "invalid"):
            reasons = "; ".join(verdict.reason for verdict in feedback.review.verdicts if verdict.result == "fail")
            lines.append(f"[{feedback.review.status}; on the first try, {reasons}]")
        if feedback.outcome:
            lines.append(f"[{feedback.outcome}, reward {feedback.reward:g}] {feedback.error}".strip())
        elif list_actions and feedback.actions:
            lines.append(f"[valid: {', '.join(feedback.actions)}]")
        print(printable("\n".join(lines)), flush=True)
