"""Asks a model for the rules that the search did not find, and keeps those that pass the same replay as any other."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, zip_longest

from steerworld.core.errors import SteerworldError
from steerworld.core.types import Json
from steerworld.toolspec.cel.runtime import NO_VALUE, time_limit
from steerworld.toolspec.infer.calls import Call, Study, grouped
from steerworld.toolspec.infer.lessons import evidence
from steerworld.toolspec.infer.prompts import Attempt, Case, prompt_for
from steerworld.toolspec.infer.proposed import Part, parts_of, with_evidence, with_parts
from steerworld.toolspec.infer.trials import (
    Grade,
    Outcomes,
    Refused,
    counted,
    gains,
    kind_of,
    outcomes_of,
    require_general,
    require_no_harm,
    unshown,
)
from steerworld.toolspec.model import STATE, ToolEntry, ToolSpec
from steerworld.toolspec.validation import validate

SPARE_SECONDS, _SLOWDOWN = 5.0, 20
"""A proposal's replay may take that many seconds, and that many times as long as the learned spec's."""
_MAX_REASON = 400


@dataclass(frozen=True, kw_only=True)
class Proposer:
    """A model to ask, and how much to ask of it."""

    ask: Callable[[str], str]
    """Return the reply to a prompt that follows `prompts.INSTRUCTIONS`, or raise `SteerworldError` if there is none."""
    rounds: int
    requests: int
    examples: int


class Proposals:
    """A spec that a model's proposals improve. `spec` has all that were kept so far, and `log` says what was tried."""

    def __init__(self, spec: ToolSpec, study: Study, rules: Mapping[str, Json], proposer: Proposer) -> None:
        self.spec, self.log, self.requests = spec, list[dict[str, Json]](), 0
        self._study, self._rules, self._proposer = study, rules, proposer
        start = time.thread_time()
        self._outcomes = outcomes_of(spec, study)
        self._seconds = SPARE_SECONDS + _SLOWDOWN * (time.thread_time() - start)

    @property
    def exact(self) -> int:
        return sum(one.grade >= Grade.GUESSED for one in self._outcomes.values())

    def run(self) -> None:
        """Ask about each tool that has wrong calls. Writes come first, since their effects may correct the reads."""
        wrong = {tool: len(self._cases(tool)) for tool in self._study.calls if not self.spec.tools[tool].function}
        for tool in sorted(wrong, key=lambda tool: (self.spec.tools[tool].kind != "write", -wrong[tool])):
            self._improve(tool)

    def _cases(self, tool: str) -> list[Case]:
        """Return the tool's wrong calls, and the wrong reads of a record that it was the last to write."""
        found = []
        for _, calls, _ in self._study.conversations:
            writers: dict[object, Call] = {}
            for call in calls:
                outcome, kind = self._outcomes[call], self.spec.tools[call.tool].kind
                names: list[object] = [name for one in outcome.answer.best.selections.values() for name in one.names]
                names = names or [STATE] * self.spec.task_state
                suspects = [call, *(writers[name] for name in names if name in writers and kind == "read")]
                if outcome.grade == Grade.WRONG:
                    found += [Case(call, one) for one in suspects if one.tool == tool][:1]
                if kind == "write" and not call.refused:
                    writers |= dict.fromkeys(names, call)
        return found

    def _examples(self, cases: Sequence[Case], shown: Sequence[Call]) -> list[Case]:
        """Return cases of each kind in turn, as long as half of their kind stay unseen to judge a proposal on."""
        kinds = grouped((kind_of(case.wrong), case) for case in cases)
        chosen: dict[str, Case] = {}
        seen = list(shown)
        for case in filter(None, chain(*zip_longest(*kinds.values()))):
            if len(chosen) == self._proposer.examples:
                break
            alike = [one.wrong for one in kinds[kind_of(case.wrong)]]
            left = unshown(alike, [*seen, case.wrong], self._outcomes)
            if case.wrong in seen or 2 * len(left) >= len(alike):
                chosen.setdefault(repr((case.blamed.args, case.wrong.text)), case)
                seen.append(case.wrong)
        return list(chosen.values())

    def _improve(self, tool: str) -> None:
        shown, last, broken = list[Call](), None, list[Case]()
        for _ in range(self._proposer.rounds):
            if not (cases := self._cases(tool)):
                return
            examples = self._examples(cases, shown)
            if not examples or self.requests == self._proposer.requests:
                lack = "The requests are used up." if examples else "There are too few wrong calls to hold some out."
                self._note(tool, [], "not asked", lack)
                return
            shown += [case.wrong for case in (*examples, *broken)]
            self.requests += 1
            reply = self._proposer.ask(
                prompt_for(tool, self.spec, self._study, [*examples, *broken], self._outcomes, last)
            )
            parts, last, broken = list[Part](), None, []
            try:
                parts = parts_of(reply)
                self._consider(tool, parts, [case.wrong for case in cases], shown)
            except SteerworldError as error:
                reason, harmed = str(error)[:_MAX_REASON], error.calls if isinstance(error, Refused) else ()
                self._note(tool, parts, "refused", reason)
                broken = [Case(call, call) for call in harmed if call.tool == tool and call not in shown][:1]
                last = Attempt(reply, reason + " The last call above is one of them." * bool(broken))

    def _with(self, tool: str, entry: ToolEntry) -> ToolSpec:
        return replace(self.spec, tools=self.spec.tools | {tool: entry})

    def _try(self, tool: str, parts: Sequence[Part]) -> Outcomes:
        """Return how the spec does with these parts. Raise if they are not valid, or are too slow."""
        try:
            with time_limit(self._seconds):
                entry = with_parts(self.spec.tools[tool], parts, tool, self._rules.get(tool, {}))
                validate(replace(self.spec, tools={tool: entry}))
                return outcomes_of(self._with(tool, entry), self._study, tool)
        except (*NO_VALUE, AttributeError) as error:
            raise Refused(f"It cannot be run ({type(error).__name__}); correct it.") from error

    def _supported(self, tool: str, parts: Sequence[Part], outcomes: Outcomes) -> Iterator[tuple[Part, list[Call]]]:
        """Yield each part with the calls that need it, last first. A part that no call needs is left out."""
        rest = list(parts)
        for position in reversed(range(len(parts))):
            others = [*rest[:position], *rest[position + 1 :]]
            try:
                without = self._try(tool, others) if others else self._outcomes
            except SteerworldError:  # Another part reads it.
                without = self._outcomes
            if calls := [call for call, one in outcomes.items() if without[call].grade < Grade.GUESSED <= one.grade]:
                yield parts[position], calls
            else:
                rest = others

    def _judge(self, tool: str, parts: Sequence[Part], wrong: Sequence[Call], shown: Sequence[Call]) -> Outcomes:
        outcomes = self._try(tool, parts)
        require_no_harm(self._outcomes, outcomes)
        require_general(gains(self._outcomes, outcomes), wrong, shown, self._outcomes)
        return outcomes

    def _consider(self, tool: str, parts: Sequence[Part], wrong: Sequence[Call], shown: Sequence[Call]) -> None:
        """Keep the parts that calls outside the prompt support, or raise with the reason why none is kept."""
        outcomes = self._judge(tool, parts, wrong, shown)
        support = [
            (part, evidence(calls))
            for part, calls in self._supported(tool, parts, outcomes)
            if unshown(calls, shown, outcomes)
        ][::-1]
        kept, own = [part for part, _ in support], self._rules.get(tool, {})
        if len(kept) < len(parts):
            outcomes = self._judge(tool, kept, wrong, shown)
        entry, marked = with_evidence(self.spec.tools[tool], support)
        self.spec = self._with(tool, with_parts(entry, marked, tool, own))
        gained = gains(self._outcomes, outcomes)
        unseen = len(unshown(gained, shown, outcomes))
        self._note(tool, kept, "kept", f"It makes {counted(gained)} exact, of which {unseen} were not shown.")
        if dropped := [part for part in parts if not any(part is one for one in kept)]:
            self._note(tool, dropped, "refused", "No call that was not shown needs it.")
        self._settle(outcomes)

    def _settle(self, outcomes: Outcomes) -> None:
        """Take in the new outcomes, and stop waiving the checks that no longer reject a true result."""
        before, self._outcomes = self._outcomes, self._outcomes | dict(outcomes)
        old, new = (
            {(call.tool, check) for call, one in some.items() for check in one.objections}
            for some in (before, self._outcomes)
        )
        for tool, check in old - new:
            if check not in self._rules.get(tool, {}).get("exceptions", ()):
                entry = self.spec.tools[tool]
                self.spec = self._with(tool, replace(entry, exceptions=tuple(filter(check.__ne__, entry.exceptions))))

    def _note(self, tool: str, parts: Sequence[Part], verdict: str, reason: str) -> None:
        self.log.append({"tool": tool, "parts": [part.label for part in parts], "verdict": verdict, "reason": reason})
