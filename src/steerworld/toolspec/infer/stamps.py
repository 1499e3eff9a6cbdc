"""Finds the fields that most tools add to every result and that nothing foretells, such as a request's ID."""

from collections import Counter
from itertools import islice

from steerworld.core.types import Json
from steerworld.core.values import field_of, leaves
from steerworld.toolspec.expressions import constant
from steerworld.toolspec.infer.calls import Call, Study, grouped, share, spread
from steerworld.toolspec.search.texts import id_pattern, time_format


def _scalars(call: Call) -> dict[str, Json]:
    return {
        field_of(path): leaf
        for path, leaf in islice(leaves(call.shown), 400)
        if len(path) < 6 and isinstance(path[-1] if path else 0, str)
    }


def stamps_of(study: Study) -> dict[str, str]:
    """Return the expression for each such field, by its name. Its value differs even between repeats of one read."""
    samples = [[_scalars(call) for call in spread(calls, 60)] for calls in study.calls.values()]
    usual = Counter(
        name
        for some in samples
        for name in {name for one in some for name in one}
        if share(name in one for one in some) > 0.6
    )
    repeats = grouped(
        ((id(one), call.tool, repr(call.args)), call) for one in study.conversations for call in one.calls
    )
    pairs = [
        (_scalars(some[0]), _scalars(some[1]))
        for some in spread([some for some in repeats.values() if len(some) > 1], 100)
    ]
    found = {}
    for name in (name for name, count in usual.items() if count >= max(2, 0.7 * len(samples))):
        values = [one[name] for some in samples for one in some if name in one]
        differs = [first[name] != second[name] for first, second in pairs if name in first and name in second]
        if share(isinstance(one, str) and one in study.given for one in values) > 0.5:
            continue  # Calls set it.
        if share(differs) > 0.8 or (not differs and len(set(values)) == len(values) > 10):
            texts = [one for one in values if isinstance(one, str)]
            clock, pattern = time_format(texts), id_pattern(texts, exact=True)
            found[name] = (
                f"now({constant(clock)})"
                if clock
                else f"fresh({constant(pattern)})"
                if pattern
                else f"varies({constant(values[0])})"
            )
    return found
