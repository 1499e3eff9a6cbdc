"""Lays out the sequences of a tree, so that what they begin with is computed once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import TypeVar

from torch import Tensor

from steerworld.models.layout import Layout
from steerworld.models.windows import Tokens, common_prefix

T = TypeVar("T")
PASS_TOKENS, MOST_TOKENS = 2048, 8192
_MOST_REPEATED = 64
"""A sequence that would repeat more of a branch than this gets a layout of its own, for its relatives to share."""
_PAIRS_A_TOKEN = 1500
"""About this many masked pairs of tokens cost as much in attention as one token does in all else."""


@dataclass
class _Trunk:
    number: int
    stream: Tokens
    layout: Layout
    branches: dict[int, list[tuple[Tokens, int]]] = field(default_factory=lambda: defaultdict(list))
    """By where they leave the stream: their tokens, and the index of the first."""
    outputs: dict[int, int] = field(default_factory=dict)

    def output(self, index: int) -> int:
        if index not in self.outputs:
            self.outputs[index] = len(self.layout.outputs)
            self.layout.outputs.append(index)
        return self.outputs[index]


class Packing:
    """One pass. Give it the longest sequence of a line of descent first, since the others are found within that."""

    def __init__(self) -> None:
        self._trunks: list[_Trunk] = []
        self._related: list[_Trunk] = []
        self._wanted: list[tuple[int, int]] = []

    def __len__(self) -> int:
        return sum(len(trunk.layout) for trunk in self._trunks)

    def next_tree(self) -> None:
        """What follows shares nothing with what came before."""
        self._related = []

    def want(self, tokens: Tokens, count: int = 1) -> None:
        """Asks for an output at each of the sequence's last `count` tokens."""
        trunk, at, start = self._place(tokens)
        indices = (place if place < at else start + place - at for place in range(len(tokens) - count, len(tokens)))
        self._wanted += [(trunk.number, trunk.output(index)) for index in indices]

    def _place(self, tokens: Tokens) -> tuple[_Trunk, int, int]:
        """Its trunk, how much of the stream it shares, and where the rest of it lies."""
        if self._related:
            at, trunk = max(
                ((common_prefix(tokens, one.stream), one) for one in self._related),
                key=lambda pair: (pair[0], -len(pair[1].layout)),
            )
            rest = tokens[at:]
            if not rest:
                return trunk, at, at
            repeated, start = max(((common_prefix(rest, own), n) for own, n in trunk.branches[at]), default=(0, 0))
            if repeated == len(rest):
                return trunk, at, start
            if repeated <= _MOST_REPEATED and len(rest) * len(trunk.layout) < at * _PAIRS_A_TOKEN:
                trunk.branches[at].append((rest, start := trunk.layout.add_branch(rest, at)))
                return trunk, at, start
        self._trunks.append(trunk := _Trunk(len(self._trunks), tokens, Layout(tokens)))
        self._related.append(trunk)
        return trunk, len(tokens), 0

    @property
    def layouts(self) -> list[Layout]:
        return [trunk.layout for trunk in self._trunks]

    @property
    def rows(self) -> list[int]:
        """Where among the layouts' outputs each lies that was asked for."""
        firsts = [0, *accumulate(len(trunk.outputs) for trunk in self._trunks)]
        return [firsts[number] + output for number, output in self._wanted]

    def run(self, network: Callable[[list[Layout]], Tensor]) -> Tensor:
        """[wanted, ...]: the network's outputs, in the order in which they were asked for."""
        return network(self.layouts)[self.rows]


def passes(
    trees: Iterable[Iterable[T]], add: Callable[[Packing, T], None], within: int = MOST_TOKENS
) -> Iterator[tuple[list[T], Packing]]:
    """Cuts the trees' items into passes that bound the memory: between trees if it can, and never within an item."""
    items, packing = list[T](), Packing()
    for tree in trees:
        most = PASS_TOKENS
        packing.next_tree()
        for item in tree:
            if len(packing) >= most:
                yield items, packing
                items, packing = [], Packing()
            most = within
            items.append(item)
            add(packing, item)
    if items:
        yield items, packing
