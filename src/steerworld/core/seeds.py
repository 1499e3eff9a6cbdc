"""Randomness keyed by what it is for, so that no result depends on batch order."""

import hashlib
import random


def derive_seed(*key: int | str) -> int:
    """A 63-bit seed that is the same for the same key in every process."""
    return int.from_bytes(hashlib.blake2b(repr(key).encode(), digest_size=8).digest()) >> 1


def digest_of(value: object) -> str:
    """For telling whether plain values are the same as they were."""
    return hashlib.blake2b(repr(value).encode(), digest_size=16).hexdigest()


def keyed_random(*key: int | str) -> random.Random:
    return random.Random(derive_seed(*key))
