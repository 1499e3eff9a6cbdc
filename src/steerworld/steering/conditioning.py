"""Passes directives to a world: as words if it can read them, and as pinned text if it can infill."""

import json
from collections.abc import Sequence
from dataclasses import replace

from steerworld.core.directives import START_KINDS, parse_path, wording
from steerworld.core.errors import require
from steerworld.core.protocols import World, traits_of
from steerworld.core.types import Directive, Query
from steerworld.toolspec.steered import Steering


def _reads(world: World, directive: Directive) -> bool:
    known = traits_of(world).directives
    return known is None or directive.kind in known


def supports_directive(world: World, directive: Directive) -> bool:
    """Return whether the directive can be used with this world."""
    return (
        directive.kind in START_KINDS
        or _reads(world, directive)
        or (world.infills and directive.kind in ("pin", "ending"))
    )


def require_supported(world: World, directive: Directive) -> None:
    require(
        supports_directive(world, directive) or not traits_of(world).toolbox,
        f"A spec runs rules and cannot read the directive {directive.kind}; use pin, ending or state, "
        "or give a prompted model as --world, with this file as --spec.",
    )
    remedy = "train it with --steerable, on episodes that have such cases"
    remedy = "it is for pretrained and remote worlds" if directive.kind == "text" else remedy
    require(
        supports_directive(world, directive),
        f"This world was never trained on the directive {directive.kind}; {remedy}.",
    )


def _template(directives: Sequence[Directive]) -> tuple[str | None, ...]:
    """Return the template that pins the `pin` and `ending` directives' text, with None for each hole."""
    pins = [pair for one in directives if one.kind == "pin" for pair in one.value.items()]
    members = [f'"{parse_path(path)[-1]}": {json.dumps(value, ensure_ascii=False)}' for path, value in pins]
    ending = next((one.value for one in directives if one.kind == "ending"), None)
    return (
        (None, *(part for member in members for part in (member, None)), *filter(None, [ending]))
        if pins or ending
        else ()
    )


def steered(query: Query, world: World, directives: Sequence[Directive]) -> Query:
    """Return the query with the directives added, in the forms that the world supports."""
    words = wording(one for one in directives if _reads(world, one))
    steering = Steering.of(words, directives) if directives else ""
    return replace(query, steering=steering, template=_template(directives) if world.infills else ())
