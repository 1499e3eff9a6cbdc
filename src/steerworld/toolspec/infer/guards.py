"""Learns a tool's guards: for each refusal, the condition that brings it about and its words, and then their order."""

import json
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, permutations
from typing import NamedTuple

from steerworld.core.directives import error_kind
from steerworld.core.types import Json
from steerworld.core.values import ABSENT, is_number, leaves, parsed, part_at
from steerworld.toolspec.codecs import Encoded
from steerworld.toolspec.expressions import compiled, names_in, path_expression
from steerworld.toolspec.infer.calls import Call, grouped
from steerworld.toolspec.infer.forms import message_of
from steerworld.toolspec.infer.lessons import MOST_EXAMPLES, Lesson, distinct_calls, evidence, scope_without
from steerworld.toolspec.infer.lookups import free_name
from steerworld.toolspec.infer.records import Shape
from steerworld.toolspec.infer.views import NUMBER
from steerworld.toolspec.model import Rule, ToolEntry, Tree
from steerworld.toolspec.program import reply_tree
from steerworld.toolspec.search.conditions import Condition, Separator
from steerworld.toolspec.search.examples import Examples, guessed
from steerworld.toolspec.search.numbers import arithmetic, number_terms
from steerworld.toolspec.search.strings import common_style
from steerworld.toolspec.search.texts import template_of
from steerworld.toolspec.search.values import fit
from steerworld.toolspec.trees import expressions_in

_MOST_GUARDS, _TRIES, _CLEAR = 16, 3, 10


class _Guard(NamedTuple):
    rule: Rule
    calls: list[Call]
    broken_by: set[Call]
    is_sure: bool


def reply_of(tree: Tree, calls: Sequence[Call], usual_style: str) -> tuple[str, Tree, str]:
    """Return a tree as a template of text if it is one, or else as it is; and its style if that is not the usual."""
    style = common_style(call.styles for call in calls if not isinstance(call.value, str | Encoded))
    is_usual = all(usual_style in call.styles for call in calls if style in call.styles)
    text = template_of(tree) if all(isinstance(call.value, str) for call in calls) else ""
    return text, None if text else tree, "" if is_usual else style


def _name(form: Hashable, taken: Collection[str]) -> str:
    words = [
        word for word in re.findall(r"[a-z]+", message_of(form).lower()) if word not in ("error", "the", "a", "an")
    ]
    return free_name("_".join(words[:4]) or "refused", taken)


def _is_about_one_item(condition: Condition) -> bool:
    """Return whether a condition tests one end of a list that the call gave. It more likely holds of every item."""
    return any(atom.startswith(("first(args", "last(args")) for atom in condition.atoms)


class _Search:
    """The examples of one tool's calls, as they are and item by item."""

    def __init__(self, lesson: Lesson, calls: list[Call], shapes: Mapping[str, Shape]) -> None:
        self.calls, self._lesson, self._shapes = calls, lesson, shapes
        self.examples = lesson.examples(scope_without(call.scope, "tables", "ids", "before") for call in calls)
        lists = (name for call in calls for name, value in call.args.items() if isinstance(value, list) and value)
        self._sources = [path_expression("args", (name,)) for name in dict.fromkeys(lists)][:4]
        self._sources += [
            one.each for one in lesson.entry.select.values() if one.each and one.each not in self._sources
        ][:2]
        self._sources += [name for name in lesson.entry.select if name.startswith("all_")][:2]
        self._items: dict[str, tuple[Examples, list[int]]] = {}

    def separator(self, each: str) -> Separator:
        if each and each not in self._items:
            self._items[each] = self.examples.items(each)
        found = Separator(*self._items[each], len(self.calls)) if each else Separator(self.examples)
        found.domain = self._domain
        return found

    def _domain(self, atom: str) -> set[Json] | None:
        """Return the values that an atom can have, if it is a field of a table or an argument with choices."""
        root, _, name = atom.partition(".")
        if root == "args":
            choices = part_at(self._lesson.entry.input, ("properties", name, "enum"))
            return set(choices) if isinstance(choices, list) and all(isinstance(one, str) for one in choices) else None
        selector = self._lesson.entry.select.get(root)
        rows = self._shapes[selector.table].rows if selector and selector.table else []
        return {row[name] for row in rows if isinstance(row.get(name), str)} or None

    def condition(self, yes: list[int], no: list[int], hint: str, quotes_item: bool) -> tuple[str, Condition] | None:
        """Return the best condition for these calls, with the list whose items it is about, if it is."""
        options: list[tuple[float, int, str, Condition]] = []
        for each in ("", *self._sources):
            is_settled = options and not quotes_item and not options[0][3].misses and options[0][0] < -_CLEAR
            is_settled = is_settled and not _is_about_one_item(options[0][3])
            if each and (is_settled or not any(compiled(each)(self.calls[at].scope) for at in yes)):
                continue
            found = self.separator(each).separate(yes, no, hint, partly=True)
            if found and (not each or any("item" in atom or "index" in atom for atom in found.atoms)):
                price = 0 if not each else -2 if quotes_item else 1 if each.startswith("args") else 3
                options.append((found.cost + price + 4 * _is_about_one_item(found), len(options), each, found))
        return min(options)[2:] if options else None

    def missing_record(self, yes: list[int], no: list[int]) -> tuple[str, Condition] | None:
        """Return, as a guess, that a record is missing, if it is in all of these calls and in few of the others.

        Those few name records that were made in some way that inference has not found.
        """
        for name, selector in self._lesson.entry.select.items():
            if selector.key.startswith("args") and not selector.each and len(yes) > 3:
                values = self.examples.column(name)
                if all(values[at] is None for at in yes) and 0 < sum(values[at] is None for at in no) <= len(yes) / 2:
                    return "", Condition(f"{name} == null", f"{name} != null", 0, frozenset([name]), is_weak=True)
        return None

    def breaking(self, each: str, condition: Condition, positions: list[int]) -> Examples:
        """Return, for each of these calls, the first example in which it breaks a guard."""
        if not each:
            return self.examples.subset(positions)
        items, owners = self._items[each]
        values = enumerate(items.column(condition.true))
        broken = grouped((owners[at], at) for at, value in values if value is True)
        return items.subset(broken[at][0] for at in positions)


def _worded(lesson: Lesson, rule: Rule, calls: list[Call], examples: Examples) -> Rule:
    if len(calls) == 1:  # One refusal shows its words, though not which of them are quoted.
        examples = examples.subset([0, 0])
    tree = fit(examples, [call.value for call in calls] * (len(examples) // len(calls)), "amount", depth=1).tree
    text, result, style = reply_of(tree, calls, lesson.study.spec.format)
    return replace(rule, error=text, result=result, format=style, evidence=evidence(calls))


def _name_expected_amount(search: _Search, refused: list[int], successes: list[int]) -> None:
    """Learn an amount that a refusal quotes beside the one that the call gave, as a price beside what was paid.

    The two may be equal in every success, and the successes then show more of how the first is worked out.
    """
    quoted = [list(map(parsed, NUMBER.findall(search.calls[at].text))) for at in refused]
    if any(len(some) != 2 or ABSENT in some for some in quoted):
        return
    examples = search.examples
    for given, expected in permutations(zip(*quoted, strict=True)):
        for term in (
            one for one in number_terms(examples) if "args" in one and examples.subset(refused).fits(one, given)
        ):
            paid = examples.subset(successes).column(term)
            known = [(at, value) for at, value in zip(successes, paid, strict=True) if is_number(value)]
            both = examples.subset([*refused, *(at for at, _ in known)])
            if found := arithmetic(both, [*expected, *(value for _, value in known)], thorough=False):
                examples.name_value(found[0], "expected")
            return


def _guards_for(lesson: Lesson, search: _Search, calls: list[Call], earlier: list[_Guard]) -> Iterator[_Guard]:
    """Yield the guards that together explain one form of refusal, and then one that never fires for what is left."""
    positions = {call: at for at, call in enumerate(search.calls)}
    left, no = [positions[call] for call in calls], [at for at, call in enumerate(search.calls) if not call.refused]
    items = (str(leaf) for path, leaf in leaves(calls[0].args) if any(isinstance(step, int) for step in path))
    quotes_item = any(len(item) > 2 and item in calls[0].text for item in items)
    if len(calls) > 2 and re.search(
        r"\d", calls[0].text
    ):  # A sum that the message quotes is likely in the condition too.
        _name_expected_amount(search, left, no)
        fit(search.examples.subset(left), [call.value for call in calls], "amount", depth=1)
    # If these calls break another guard too, then this one comes first, and that guard's own calls must have passed it.
    names, successes = [one.rule.name for one in earlier], len(no)
    no += [
        positions[call] for one in earlier if one.is_sure and not one.broken_by.isdisjoint(calls) for call in one.calls
    ]
    is_passing = bool(error_kind(calls[0].text))  # A time-out that nothing explains is no rule of the tool.
    tested: set[str] = set()
    for _ in range(_TRIES):
        found = search.condition(left, no, message_of(calls[0].form), quotes_item) if left else None
        if not tested and (not found or found[1].misses or found[1].cost > -_CLEAR):
            found = search.missing_record(left, no) or found
        if not found:
            break
        if found[1].is_weak and (is_passing or found[1].misses):
            break
        each, condition = found
        # What one condition leaves over is more often a flaw in it than a second cause with the same words.
        if (
            tested
            and tested.isdisjoint(condition.atoms)
            and "null" not in condition.true
            and condition.cost > -2 * _CLEAR
        ):
            break
        tested |= condition.atoms
        true, unknown = search.separator(each).holds(condition)
        if not (explained := [at for at in left if true[at]]):
            break
        holds = replace(condition, is_weak=False).negated().expression
        names.append(_name(calls[0].form, names))
        rule = Rule(name=names[-1], each=each, holds=f"{holds} || guess(false)" if condition.is_weak else holds)
        own = [search.calls[at] for at in explained]
        broken_by = {call for call, is_true in zip(search.calls, true, strict=True) if is_true}
        yield _Guard(
            _worded(lesson, rule, own, search.breaking(each, condition, explained)),
            own,
            broken_by,
            not condition.is_weak,
        )
        left = [at for at in left if not true[at] and not unknown[at]]
    if left and not is_passing:
        names.append(_name(calls[0].form, names))
        own, is_usual = [search.calls[at] for at in left], len(left) > successes
        rule = Rule(
            name=names[-1],
            holds="guess(false)" if is_usual else "guess(true)" if len(left) > 0.1 * successes else "true",
        )
        yield _Guard(
            _worded(lesson, rule, own, search.examples.subset(left)),
            own,
            set(search.calls) if is_usual else set(),
            False,
        )


def _ordered(guards: list[_Guard]) -> Iterator[_Guard]:
    """Yield the guards so that a call which breaks two gets the refusal that the logs show."""
    left = list(guards)

    def rank(guard: _Guard) -> tuple[int, bool, bool]:
        stolen = sum(call in guard.broken_by for other in left if other is not guard for call in other.calls)
        return stolen, not guard.is_sure, "null" not in guard.rule.holds

    while left:
        yield (best := min(left, key=rank))
        left.remove(best)


def _doubted(guard: _Guard) -> _Guard:
    return guard._replace(rule=replace(guard.rule, holds=f"{guard.rule.holds} || guess(false)"), is_sure=False)


def learn_guards(lesson: Lesson, shapes: Mapping[str, Shape]) -> tuple[tuple[Rule, ...], tuple[str, ...]]:
    """Return the guards in order, and the checks to waive because a refusal is not fully explained."""
    every = lesson.study.calls[lesson.tool]
    groups = sorted(grouped((call.form, call) for call in every if call.refused).values(), key=len, reverse=True)
    groups = [distinct_calls(some, 60) for some in groups[:_MOST_GUARDS]]
    if not groups:
        return (), ()
    search = _Search(
        lesson, [*distinct_calls(lesson.study.successes(lesson.tool), MOST_EXAMPLES + 50), *chain(*groups)], shapes
    )
    found: list[_Guard] = []
    for calls in groups:
        found += _guards_for(lesson, search, calls, list(found))
    guards = list(_ordered(found))
    if not lesson.study.successes(lesson.tool):  # Then any condition fits, but for that of a missing record.
        guards = [one if one.rule.holds.endswith(("!= null", "guess(false)")) else _doubted(one) for one in guards]
    unsure = {guard.calls[0].form for guard in guards if not guard.is_sure}
    waived = (f"outcome:{guard.rule.name}" for guard in guards if guard.calls[0].form in unsure)
    return tuple(guard.rule for guard in guards), tuple(waived)


def with_borrowed_wording(entry: ToolEntry, others: Iterable[ToolEntry]) -> ToolEntry:
    """Return the entry with a guard for each lookup that never failed, in another tool's words, as a guess."""
    known = [
        (other.select[name], rule)
        for other in others
        for rule in other.requires
        for name in other.select
        if rule.holds == f"{name} != null" and not other.select[name].each and other.select[name].key
    ]
    borrowed = []
    for name, selector in entry.select.items():
        is_guarded = any(f"{name} != null" in rule.holds for rule in entry.requires)
        if selector.optional or selector.each or not selector.table or not selector.key or is_guarded:
            continue
        for theirs, rule in sorted(known, key=lambda pair: pair[0].table != selector.table):
            tree = json.loads(json.dumps(reply_tree(rule)).replace(theirs.key, json.dumps(selector.key)[1:-1]))
            if all(
                not re.search(r"args\b", one.replace(selector.key, "")) and names_in(one) <= {"args"}
                for one, _ in expressions_in(tree)
            ):
                taken = [one.name for one in entry.requires]
                borrowed.append(
                    Rule(
                        name=free_name(f"{name}_exists", taken),
                        holds=f"{name} != null || otherwise({selector.key}, null) == null",
                        result=guessed(tree),
                        format=rule.format,
                    )
                )
                break
    return replace(entry, requires=(*entry.requires, *borrowed))
