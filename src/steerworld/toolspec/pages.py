"""Changes the size of a tool's pages, by changing the number that stands for it in the tool's rules.

A page is a `slice(rows, start, stop)`. Its size is the difference of the two bounds, and the same number recurs
wherever the result says whether more follows, or where the next page begins.
"""

import copy
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from steerworld.core.types import Json
from steerworld.core.values import is_number, matching, parts
from steerworld.toolspec.codecs import decode, plain
from steerworld.toolspec.execute import Answer, Executor
from steerworld.toolspec.expressions import evaluate, names_in
from steerworld.toolspec.model import ToolEntry, Tree
from steerworld.toolspec.program import Program, tool_expressions
from steerworld.toolspec.toolbox import Toolbox
from steerworld.toolspec.trees import expressions_in

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMBER = re.compile(rf"{_QUOTED}|(?<![\w.])(\d+)(?![\w.])")
_MARK = re.compile(rf"{_QUOTED}|[][(){{}},]")
_SLICE = re.compile(rf"{_QUOTED}|(?:\b(\w+)\.)?\b(slice)\(")
_ARGUMENT = re.compile(r"\bargs\.(\w+)")
_FIELD_TEST = re.compile(r"(?<!\bargs)\.\w+ *[<>=!]=?$")
_SIZE_FIELD = re.compile(r"size|limit|per_?page", re.IGNORECASE)
_LITERAL_KEYS = ("$as", "$join", "$encode")


class NoResize(Exception):
    """The reason that a call's page cannot have another size."""


@dataclass(frozen=True)
class Window:
    """The three expressions of the slice that makes a tool's page."""

    rows: str
    start: str
    stop: str
    bounds: tuple[str, ...]
    """The two bounds, with the expressions of all the values that they read."""

    @property
    def is_numbered(self) -> bool:
        """Whether a page is asked for by its number, and not by an offset or a cursor."""
        return any("*" in one for one in self.bounds)


def _slices(expression: str) -> Iterator[list[str]]:
    """Yield the text of the arguments of each call of `slice`."""
    for call in (one for one in _SLICE.finditer(expression) if one[2]):
        found, depth, start = [call[1]] if call[1] else [], 0, call.end()
        for mark in _MARK.finditer(expression, start):
            depth += (mark[0] in ("(", "[", "{")) - (mark[0] in (")", "]", "}"))
            if depth < 0 or (depth == 0 and mark[0] == ","):
                found.append(expression[start : mark.start()].strip())
                start = mark.end()
            if depth < 0:
                yield found
                break


def _with_sources(tool: ToolEntry, *expressions: str) -> list[str]:
    """Return the expressions, and those of the values that they read at any remove."""
    found = list(expressions)
    for expression in found:
        trees = [tool.values[name] for name in sorted(names_in(expression)) if name in tool.values]
        found += [one for one, _ in expressions_in(trees) if one and one not in found]
    return found


def window_of(tool: ToolEntry) -> Window | None:
    """Return the slice that makes the tool's pages, or None if it has none, or no argument leads to another page."""
    if tool.kind == "write" or tool.function:
        return None
    tests = " ".join(one.test for one in tool.select.values())
    for rows, start, stop in (one for text in tool_expressions(tool) for one in _slices(text) if len(one) == 3):
        has_cursor = tool.paging or (re.search(r"[<>]=? *args\.", tests) and re.search(r"\bnext", str(tool.result)))
        if has_cursor or any("args" in names_in(one) for one in _with_sources(tool, start)):
            return Window(rows, start, stop, tuple(_with_sources(tool, start, stop)))
    return None


def _renumbered(expression: str, new: Callable[[int, str, str], int]) -> str:
    """Replace each whole number by what `new` makes of it and of the text before and after it."""

    def swap(found: re.Match[str]) -> str:
        before, after = expression[: found.start()].rstrip(), expression[found.end() :].lstrip()
        return str(new(int(found[1]), before, after)) if found[1] else found[0]

    return _NUMBER.sub(swap, expression)


def _resized_tool(tool: ToolEntry, window: Window, old: int, new: int) -> ToolEntry:
    """Return the tool with the new size wherever the old one bears on the page, and nowhere else."""
    about, sources = names_in(window.rows) - {"args"}, _with_sources(tool, window.rows)[1:]

    def renumber(number: int, before: str, after: str) -> int:
        if _FIELD_TEST.search(before):
            return number
        is_factor = before.endswith(("*", "/", "%")) or after.startswith("*")
        if number == old == 1 and not is_factor:  # A 1 is also the first page, and the step to the next.
            is_step = window.is_numbered and not re.search(r"\) *[<>=]=?$", before)
            return number if is_step or re.search(r"(?:-|\botherwise\([\w.]+,)$", before) else new
        if number == old:
            return new
        is_last_item = before.endswith("[") and after.startswith("]")
        rounds_up = before.endswith("+") and re.match(rf"\) */ *{old}\b", after)
        is_full = old > 1 and re.search(r"\bsize\(\w*\) *(?:>|<=)$", before) and "page" in before[-16:]
        return new - 1 if number == old - 1 and (is_last_item or rounds_up or is_full) else number

    def resized(tree: Tree, key: str = "") -> Tree:
        if isinstance(tree, dict | list):
            per_item = ("$give", "$key") if isinstance(tree, dict) and "$each" in tree else ()
            built = [
                (k, part if k in (*_LITERAL_KEYS, *per_item) else resized(part, str(k))) for k, part in parts(tree)
            ]
            return dict(built) if isinstance(tree, dict) else [part for _, part in built]
        if str(tree) == str(old):
            is_size = _SIZE_FIELD.search(key) or any(key in names_in(one) for one in window.bounds)
            return str(new) if is_size else tree
        if not tree or not isinstance(tree, str) or tree in sources:
            return tree
        reads = {name for one in _with_sources(tool, tree) for name in names_in(one)}
        bears = tree in window.bounds or not about.isdisjoint(reads) or _pages_by(tree, tool, window)
        return _renumbered(tree, renumber) if bears else tree

    guards = (
        replace(one, holds=resized(one.holds)) if _pages_by(one.holds, tool, window) else one for one in tool.requires
    )
    return replace(tool, values=resized(tool.values), result=resized(tool.result), requires=tuple(guards))


def _pages_by(expression: str, tool: ToolEntry, window: Window) -> bool:
    """Return whether an expression reads an argument that chooses the page."""
    by = {*_ARGUMENT.findall(" ".join(window.bounds)), *(tool.paging.by if tool.paging else ())}
    return not by.isdisjoint(_ARGUMENT.findall(" ".join(_with_sources(tool, expression))))


def _resized_toolbox(toolbox: Toolbox, name: str, window: Window, old: int, new: int) -> Toolbox:
    if (key := ("page_size", name, old, new)) not in toolbox.cache:
        tools = toolbox.spec.tools | {name: _resized_tool(toolbox.spec.tools[name], window, old, new)}
        twin = toolbox.cache[key] = copy.copy(toolbox)
        twin.spec, twin.program = replace(toolbox.spec, tools=tools), cache(lambda tool: Program(tools[tool]))
    resized: Toolbox = toolbox.cache[key]
    return resized


def _size(window: Window, scope: Mapping[str, Json]) -> int | None:
    start, stop = evaluate(window.start, scope), evaluate(window.stop, scope)
    return int(stop - start) if is_number(start) and is_number(stop) else None


def _hides_the_rest(tool: ToolEntry, window: Window, answer: Answer) -> bool:
    """Return whether a page says that it is the last, although rows are left."""
    rows, stop = evaluate(window.rows, answer.best.scope), evaluate(window.stop, answer.best.scope)
    if answer.refusal or not (tool.paging and tool.paging.more and isinstance(rows, list) and stop < len(rows)):
        return False
    said = matching(plain(decode(answer.text)[0]), tool.paging.more)
    return bool(said) and not any(value for _, value in said)


def resized_answer(executor: Executor, name: str, args: Json, size: int) -> Answer:
    """Return the answer to a call if its tool had pages of this size, or raise `NoResize`."""
    tool = executor.toolbox.spec.tools[name]
    if (window := window_of(tool)) is None or not (old := _size(window, executor.answer(name, args).best.scope)):
        raise NoResize(f"no slice in the rules of {name} makes its pages")
    for one in dict.fromkeys(_ARGUMENT.findall(" ".join(window.bounds))):  # The call itself may give the size.
        if args.get(one) == old and _size(window, executor.answer(name, args | {one: old + 1}).best.scope) == old + 1:
            if size > old:
                raise NoResize(f"the call asks for pages of {old}")
            return executor.answer(name, args | {one: size})
    toolbox = _resized_toolbox(executor.toolbox, name, window, old, size)
    answer, window = executor.under(toolbox).answer(name, args), window_of(toolbox.spec.tools[name])
    if not window or _size(window, answer.best.scope) != size or _hides_the_rest(tool, window, answer):
        raise NoResize(f"the rules of {name} hide the size of its pages; make it one of the tool's values")
    return answer
