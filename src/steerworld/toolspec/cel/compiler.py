"""Compiles the tree of an expression to nested closures. No text is ever run as Python."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from steerworld.core.errors import SteerworldError, unknown
from steerworld.core.types import Json
from steerworld.core.values import ABSENT
from steerworld.toolspec.cel import closures, forms, operators
from steerworld.toolspec.cel.functions import ANY_NUMBER, FUNCTIONS, TYPE_NAMES, Function
from steerworld.toolspec.cel.parser import Node
from steerworld.toolspec.cel.runtime import (
    MAX_STEPS,
    NO_VALUE,
    Code,
    Frame,
    OutOfSteps,
    Scope,
    TooSlow,
    examine,
    finished,
    require_time_left,
)

_LONGEST_NESTED_RUN = 3


class Dialect(NamedTuple):
    """The meanings of the operators and functions."""

    binary: Mapping[str, operators.Operator] = operators.BINARY
    unary: Mapping[str, Callable[[Json], Json]] = operators.UNARY
    functions: Mapping[str, Function] = FUNCTIONS
    part: closures.Part = operators.part
    key: Callable[[Json], Json] = operators.key_text
    """Converts a key of a map literal that is not text."""


STANDARD = Dialect()


class Program(NamedTuple):
    """A compiled expression."""

    code: Code
    frame: Frame
    """The frame that each evaluation starts from a copy of."""
    names: frozenset[str]
    functions: frozenset[str]


def _leaves_json(node: Node) -> bool:
    """Return whether the node makes something that is not JSON: bytes, a time or a type."""
    if node.kind == "call":
        return node.value in FUNCTIONS and not FUNCTIONS[node.value].gives_json
    return node.kind == "literal" and isinstance(node.value, bytes)


def _finishing(code: Code) -> Code:
    return lambda scope, frame: finished(frame, code(scope, frame))


def _has_map(node: Node) -> bool:
    return any(part.kind == "macro" and part.value[0] == "map" for part in node.walk())


class _Compiler:
    """Compiles one expression, and notes the names and functions that it uses."""

    def __init__(self, dialect: Dialect, types: Mapping[str, Json]) -> None:
        self.dialect, self.types = dialect, types
        self.names, self.functions = set[str](), set[str]()
        self.bound: list[str] = []
        """The variables of the enclosing macros, outermost first."""
        self.slots = 0

    def code(self, node: Node) -> Code:
        value = node.value
        match node.kind:
            case "literal":
                return lambda scope, frame: value
            case "name":
                if isinstance(slot := self.root(value), int):
                    return lambda scope, frame: frame[slot]
                return closures.variable(value, self.types.get(value, ABSENT))
            case "path":
                return self.path(node)
            case "macro":
                return self.macro(node)
        parts = [self.code(child) for child in node.children]
        match node.kind:
            case "relation" | "arithmetic":
                return self.operators(node, parts)
            case "or" | "and":
                return forms.logic(parts, decisive=node.kind == "or")
            case "choice":
                return forms.choice(parts)
            case "call":
                return self.call(value, parts)
            case "list":
                return lambda scope, frame: [item(scope, frame) for item in parts]
            case "map":
                return closures.mapping(parts, self.dialect.key)
            case "index":
                (container, key), part = parts, self.dialect.part
                return lambda scope, frame: part(container(scope, frame), key(scope, frame))
            case "has":
                self.functions.add("has")
                owner, has_key = parts[0], operators.has_key
                return lambda scope, frame: has_key(owner(scope, frame), value)
        operand, apply = parts[0], self.dialect.unary[value]
        return lambda scope, frame: apply(operand(scope, frame))

    def root(self, name: str) -> str | int:
        """Return the slot in the frame of a macro's variable, or else the name, which is read from the scope."""
        if name in self.bound:
            return len(self.bound) - self.bound[::-1].index(name)
        self.names.add(name)
        return name

    def path(self, node: Node) -> Code:
        (base,) = node.children
        general = closures.path(self.code(base), node.value, self.dialect.part)
        if base.kind == "name" and all(type(key) is str for key in node.value):
            return closures.fields(self.root(base.value), node.value, general)
        return general

    def operators(self, node: Node, operands: list[Code]) -> Code:
        code, table = operands[0], self.dialect.binary
        if len(node.value) > _LONGEST_NESTED_RUN:
            return closures.chain(code, [(table[s], one) for s, one in zip(node.value, operands[1:], strict=True)])
        for sign, right, operand in zip(node.value, node.children[1:], operands[1:], strict=True):
            general = table[sign]
            direct = closures.ON_NUMBERS.get(sign) if general is operators.BINARY[sign] else None
            kinds = operators.SCALARS if node.kind == "relation" else operators.NUMBERS
            if direct and right.kind == "literal" and type(right.value) in kinds:
                code = closures.with_constant(code, right.value, general, direct)
            else:
                code = closures.binary(code, operand, general, direct)
        return code

    def call(self, name: str, arguments: list[Code]) -> Code:
        function = forms.FORMS.get(name) or self.dialect.functions.get(name)
        if function is None:
            raise unknown("function", name, sorted([*FUNCTIONS, *forms.FORMS, *forms.LOOPS, "has"]))
        fewest, most = function.fewest, function.most
        if not fewest <= len(arguments) <= most:
            wanted = f"{fewest}" + ("" if fewest == most else " or more" if most == ANY_NUMBER else f" or {most}")
            raise SteerworldError(
                f"The function {name!r} takes {wanted} argument{'s' * (most > 1)}, counting any value before its dot, "
                f"but is given {len(arguments)}; correct the call."
            )
        self.functions.add(name)
        return function.build(*arguments) if isinstance(function, forms.Form) else closures.call(function, arguments)

    def macro(self, node: Node) -> Code:
        (name, variable), (source, *bodies) = node.value, node.children
        self.functions.add(name)
        items = self.code(source)
        self.bound.append(variable)
        slot, self.slots = len(self.bound), max(self.slots, len(self.bound))
        codes = [self.code(body) for body in bodies]
        self.bound.pop()
        code = forms.LOOPS[name](forms.Loop(items, slot, 1 + sum(body.size for body in bodies), codes))
        if name != "map" or not (self.bound or _has_map(source)):
            return code

        def weighed(scope: Scope, frame: Frame) -> Json:
            """Pay for the whole result, since maps of maps can double a value at each turn by sharing its parts."""
            examine(frame, value := code(scope, frame))
            return value

        return weighed


def compile_tree(tree: Node, dialect: Dialect = STANDARD) -> Program:
    """Compile an expression's tree. Raise if it calls an unknown function, or gives one too few or many arguments."""
    # A spec may name a value `list` or `map`, so such a name stands for a type only beside a call of `type`.
    typing = any(node.kind == "call" and node.value == "type" for node in tree.walk())
    compiler = _Compiler(dialect, TYPE_NAMES if typing else {})
    code = compiler.code(tree)
    if dialect is STANDARD and any(map(_leaves_json, tree.walk())):  # Any other result shares its parts with the scope.
        code = _finishing(code)
    frame: Frame = [MAX_STEPS, *[None] * compiler.slots]
    return Program(code, frame, frozenset(compiler.names), frozenset(compiler.functions))


def runner(expression: str, program: Program) -> Callable[[Scope], Json]:
    """Return the function from a scope to the program's value, which is `ABSENT` if it has none."""
    code, new_frame = program.code, program.frame.copy

    def run(scope: Scope) -> Json:
        require_time_left()
        try:
            return code(scope, new_frame())
        except NO_VALUE:
            return ABSENT
        except OutOfSteps:
            raise TooSlow(f"{expression!r:.100} takes too long; simplify it, or give it less to work on.") from None

    return run
