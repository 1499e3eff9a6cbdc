"""Answers a call by a spec as the step's directives say, and takes in a result that directives have changed."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

from steerworld.core.directives import CUT_KINDS, FAULTS, parse_path
from steerworld.core.types import Directive, Json
from steerworld.core.values import (
    ABSENT,
    JsonPath,
    first_list,
    is_number,
    leaves,
    nodes,
    parsed,
    part_at,
    same,
    with_part,
)
from steerworld.toolspec.cel.parser import parse
from steerworld.toolspec.codecs import encode
from steerworld.toolspec.execute import Answer, Executor, Reading
from steerworld.toolspec.expressions import evaluate, items_of
from steerworld.toolspec.labels import labels_of
from steerworld.toolspec.matching import Match, compare
from steerworld.toolspec.model import Rule
from steerworld.toolspec.opened import EMPTY_YAML_LIST, OpenedResult, open_result
from steerworld.toolspec.pages import NoResize, resized_answer
from steerworld.toolspec.templates import as_text
from steerworld.toolspec.trees import compile_tree, form_of
from steerworld.toolspec.unknown import PartialEncoding, Unknown

SPEC_KINDS = (*FAULTS, "pin", "ending")
"""The kinds of directive for a step that a spec can obey with no model."""
_LAST_MEMBER = re.compile(r'"([\w-]+)":\s*([^{}\[\]]+)\}\s*$')
_MOST_ENDINGS = 40


class Steering(str):
    """A step's directives as the text that a model reads. It also holds them as values, for a spec."""

    directives: tuple[Directive, ...] = ()

    @classmethod
    def of(cls, words: str, directives: Sequence[Directive]) -> Self:
        steering = cls(words)
        steering.directives = tuple(directives)
        return steering


def directives_in(steering: str) -> tuple[Directive, ...]:
    return steering.directives if isinstance(steering, Steering) else ()


class CannotObey(Exception):
    """The reason that a spec cannot write a result that obeys its directives."""


class Steered(NamedTuple):
    """A call's answer at the page size that was asked for, and its result as all the directives leave it."""

    answer: Answer
    result: OpenedResult


def pins_of(directive: Directive) -> dict[str, Json]:
    """Return the values that a `pin` or `ending` fixes, by path.

    An ending that is a JSON object's last member pins it.
    """
    if directive.kind == "pin":
        return dict(directive.value)
    found = _LAST_MEMBER.search(directive.value) if directive.kind == "ending" else None
    return {found[1]: parsed(found[2])} if found and parsed(found[2]) is not ABSENT else {}


def result_of(executor: Executor, answer: Answer) -> OpenedResult:
    """Open the spec's own result. Its rules show the value behind labels and joined lines, which the text does not."""
    tree = executor.toolbox.spec.tools[answer.tool].result
    while form_of(tree) == "$guess":
        tree = tree["$guess"]
    if not answer.refusal and (form_of(tree) == "$encode" or (form_of(tree) == "$each" and "$join" in tree)):
        is_joined = "$join" in tree

        def write(new: Json) -> str:
            return str(tree["$join"]).join(map(as_text, new)) if is_joined else encode(new, tree["$encode"])

        inner = {key: part for key, part in tree.items() if key != "$join"} if is_joined else tree["$give"]
        labels = None if is_joined else labels_of(tree["$encode"])
        # A write's result is built from the records after it, so its text is read instead.
        for bare in (compile_tree(inner)(answer.best.scope), labels.read(answer.text) if labels else ABSENT):
            if isinstance(bare, dict | list) and write(bare) == answer.text:
                return OpenedResult(answer.text, bare, write)
    return open_result(answer.text, answer.style)


def _paged(executor: Executor, tool: str, args: Json, directives: Sequence[Directive]) -> Answer:
    size = next((one.value for one in directives if one.kind == "page_size"), None)
    return resized_answer(executor, tool, args, size) if size else executor.answer(tool, args)


def _expected(answer: Answer) -> Json:
    return answer.expected.value if isinstance(answer.expected, PartialEncoding) else answer.expected


def _with_pins(result: OpenedResult, pins: dict[JsonPath, Json], expected: Json) -> OpenedResult:
    """Return the result with the pinned values, also wherever else it shows the same unknown part of the state."""
    value, places = result.value, [(p, one.place) for p, one in nodes(expected) if isinstance(one, Unknown)]
    for path, new in pins.items():
        if (old := part_at(value, path)) is ABSENT:
            raise CannotObey(f"the result has no {path[-1]!s:.60}")
        if not (old is None or new is None or type(old) is type(new) or (is_number(old) and is_number(new))):
            raise CannotObey(f"{path[-1]!s:.60} holds values like {json.dumps(old):.40}, not {json.dumps(new):.40}")
        own = dict(places).get(path)
        for one in (path, *(p for p, place in places if own and place == own and part_at(value, p) is not ABSENT)):
            value = with_part(value, one, new)
    return result if same(value, result.value) else result.with_value(value)


def _holds(rule: Rule, answer: Answer, value: Json) -> bool:
    scopes = items_of(rule.each, answer.sure.scope | {"result": value})
    return all(evaluate(rule.holds, one) is not False for one in scopes or ())


def _remedies(rule: Rule, answer: Answer, value: Json) -> Iterator[Json]:
    """Yield the values that might make a rule hold: each side of its equation, and then its constants."""
    sides = rule.holds.split("==") if not re.search(r"[?&|(]", rule.holds) else ()
    yield from (evaluate(side, answer.sure.scope | {"result": value}) for side in sides if len(sides) == 2)
    yield from (node.value for node in parse(rule.holds).walk() if node.kind == "literal")


def _agreeing(executor: Executor, answer: Answer, result: OpenedResult, pins: dict[JsonPath, Json]) -> OpenedResult:
    """Return the result with its other free values changed, where the tool's `ensures` rules tie them to the pins."""
    rules, expected = executor.toolbox.spec.tools[answer.tool].ensures, _expected(answer)
    free = [path for path, one in leaves(expected) if isinstance(one, Unknown) and path not in pins]
    for rule in (one for one in rules if not _holds(one, answer, result.value)):
        options = ((path, new) for path in free for new in _remedies(rule, answer, result.value))
        fitting = ((path, new) for path, new in options if type(new) is type(part_at(result.value, path)))
        tried = (_with_pins(result, {path: new}, expected) for path, new in fitting if new is not ABSENT)
        result = next((one for one in tried if _holds(rule, answer, one.value)), result)
    if broken := next((one for one in rules if not _holds(one, answer, result.value)), None):
        raise CannotObey(f"the result would break the rule {broken.name}")
    return result


def _pinned(executor: Executor, answer: Answer, pins: dict[JsonPath, Json]) -> OpenedResult:
    own = result_of(executor, answer)
    if (result := _with_pins(own, pins, _expected(answer))) is own:
        return own
    if answer.refusal:
        raise CannotObey(f"the call is refused by the rule {answer.refusal.name}")
    if given := compare(answer.sure.value, result.text, answer.made_up).given:
        # A new ID is also in whatever is computed from it, so the call is run again with that ID.
        answer = executor.success(answer.tool, answer.args, given)
        result = _with_pins(result_of(executor, answer), pins, _expected(answer))
    return _agreeing(executor, answer, result, pins)


def _contradiction(executor: Executor, answer: Answer, text: str) -> str:
    """Return how a text departs from what the spec is sure of in its answer, or "" if it does not."""
    if not answer.refusal and executor.toolbox.spec.tools[answer.tool].kind != "write":
        match = compare(answer.expected, text, answer.made_up)
    else:
        reading = executor.read(answer.tool, answer.args, text)
        match = reading.match
        if reading.refused != bool(answer.refusal) or (reading.refused and not match.tested):
            return "the spec gives no such result"
    return match.differences[0].reason if match.differences else ""


def _ended(executor: Executor, answer: Answer, result: OpenedResult, ending: str) -> OpenedResult:
    """Return a text result with this ending in place of its own, if the spec leaves that part free."""
    if result.text.rstrip().endswith(ending := ending.strip()):
        return result
    if result.value is ABSENT:
        starts = [word.start() for word in re.finditer(r"\S+", result.text)][::-1][:_MOST_ENDINGS]
        for at in (*starts[len(ending.split()) - 1 :][:1], *starts):
            if not _contradiction(executor, answer, text := result.text[:at] + ending):
                return replace(result, text=text)
    raise CannotObey(f"the spec's result ends otherwise, with {result.text[-40:]!r}")


def steered_answer(executor: Executor, tool: str, args: Json, directives: Sequence[Directive]) -> Steered:
    """Answer a call as the directives say, and leave the state as it is. Raise `CannotObey` if the spec cannot."""
    try:
        answer = _paged(executor, tool, args, directives)
    except NoResize as error:
        raise CannotObey(str(error)) from None
    pins = {parse_path(path): value for one in directives for path, value in pins_of(one).items()}
    result = _pinned(executor, answer, pins) if pins else result_of(executor, answer)
    if result.text != answer.text and (reason := _contradiction(executor, answer, result.text)):
        raise CannotObey(reason)
    result = result if answer.refusal else result.cut(directives)
    for ending in (one.value for one in directives if one.kind == "ending"):
        result = _ended(executor, answer, result, ending)
    return Steered(answer, result)


def own_result(executor: Executor, tool: str, args: Json, text: str, directives: Sequence[Directive]) -> OpenedResult:
    """Open an observed result, by the spec's rules if it is the one that the spec would write."""
    with suppress(CannotObey):
        if (result := steered_answer(executor, tool, args, directives).result).text == text:
            return result
    return open_result(text)


def _shortened_match(executor: Executor, answer: Answer, shown: OpenedResult, *, is_cut: bool) -> Match:
    """Compare a result with as much of the spec's list as it shows. The withheld items settle nothing."""
    expected = answer.sure.value
    # YAML of one line is not decoded unasked, so it is compared as JSON.
    text = encode(shown.value, "json") if EMPTY_YAML_LIST.fullmatch(shown.text) else shown.text
    if expected is ABSENT or not is_cut:
        return (
            Match()
            if expected is ABSENT
            else compare(expected, shown.text if isinstance(expected, str) else text, answer.made_up)
        )
    count, own = len(shown.items or ()), result_of(executor, answer)
    if isinstance(expected, str):
        return compare(own.first(count).text, shown.text, answer.made_up)
    path, inner = first_list(shown.value)[0], expected.value if isinstance(expected, PartialEncoding) else expected
    if not isinstance(items := part_at(inner, path), list):
        return Match()
    inner = with_part(inner, path, items[:count])
    cut = PartialEncoding(inner, expected.style) if isinstance(expected, PartialEncoding) else inner
    return compare(cut, text, answer.made_up)


def read_shortened(
    executor: Executor, tool: str, args: Json, text: str, directives: Sequence[Directive], failed: bool = False
) -> Reading | None:
    """Read a success whose list the directives may have cut or paged anew. Return None for any other result."""
    kinds = {one.kind for one in directives}
    if failed or kinds.isdisjoint((*CUT_KINDS, "page_size")):
        return None
    shown = own_result(executor, tool, args, text, directives)
    if shown.items is None or (kinds == {"length"} and text == executor.answer(tool, args).text):
        return None
    try:
        answer = _paged(executor, tool, args, directives)
    except NoResize:
        return Reading(executor.answer(tool, args), False, None, Match())
    if answer.refusal:
        return None if executor.read(tool, args, text).refused else Reading(answer, False, None, Match())
    match = _shortened_match(executor, answer, shown, is_cut=not kinds.isdisjoint(CUT_KINDS))
    return Reading(answer, False, None, replace(match, other_form=False))


def follow_steered(
    executor: Executor, tool: str, args: Json, text: str, directives: Sequence[Directive], failed: bool = False
) -> Reading:
    """Take in a call with a result that these directives, of which none is an error, may have changed."""
    if (reading := read_shortened(executor, tool, args, text, directives, failed)) is None:
        return executor.follow(tool, args, text, failed)
    answer, match = reading.answer, reading.match
    if answer.refusal or answer.sure.refusal or match.given:
        answer = executor.success(tool, args, match.given)
    executor.commit(answer, Match(given=match.given) if match.differences else match)
    return reading
