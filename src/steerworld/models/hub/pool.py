"""One store for all of a backbone's cached tokens, in which a prefix is held once however many sequences share it."""

from collections.abc import Hashable
from dataclasses import dataclass
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

Slots = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Held:
    """A cache's state: the slot of each of its tokens. The slots are in use, and the pool lives, as long as it does."""

    pool: "Pool"
    slots: Slots


class Pool:
    def __init__(self) -> None:
        self._tensors: dict[Hashable, Tensor] = {}
        self._held: WeakSet[Held] = WeakSet()
        self._free: Slots = np.empty(0, np.int64)
        self._capacity = 0

    def take(self, count: int) -> Slots:
        """Slots for one pass. Those that are not held by the time of the next call may be given out again."""
        if len(self._free) < count:
            used = np.zeros(self._capacity, np.bool_)
            for held in self._held:
                used[held.slots] = True
            needed = int(used.sum()) + count
            if needed + needed // 8 > self._capacity:
                self._capacity = needed + needed // 2
            self._free = np.flatnonzero(~np.pad(used, (0, self._capacity - len(used))))
        slots, self._free = self._free[:count], self._free[count:]
        return slots

    def hold(self, slots: Slots) -> Held:
        held = Held(self, slots)
        self._held.add(held)
        return held

    def write(self, name: Hashable, slots: Tensor, values: Tensor) -> Tensor:
        """Puts values [tokens, ...] in the tensor of that name, and returns all of it: [capacity, ...]."""
        old = self._tensors.get(name)
        if old is None or len(old) < self._capacity:
            self._tensors[name] = values.new_empty(self._capacity, *values.shape[1:])
            if old is not None:
                self._tensors[name][: len(old)] = old
        return self._tensors[name].index_copy_(0, slots, values)
