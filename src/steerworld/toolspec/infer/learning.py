"""The passes in which a spec is learned. Each makes the state known at more calls, for the next to build on."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from steerworld.core.values import leaves
from steerworld.toolspec.infer.calls import Study, grouped, reads_as_error, share, spread
from steerworld.toolspec.infer.changes import Cause, Changes, find_changes
from steerworld.toolspec.infer.creations import learn_creation
from steerworld.toolspec.infer.effects import learn_amounts, learn_changes
from steerworld.toolspec.infer.entries import (
    drop_invalid_calls,
    ends_conversation,
    input_of,
    is_silent_write,
    paging_of,
)
from steerworld.toolspec.infer.existence import find_creations, keep_owners, sight_absences
from steerworld.toolspec.infer.faithful import drop_unfaithful, readers_of
from steerworld.toolspec.infer.forms import find_forms, judge_forms
from steerworld.toolspec.infer.guards import learn_guards, reply_of, with_borrowed_wording
from steerworld.toolspec.infer.hindsight import look_back
from steerworld.toolspec.infer.implied import implied_tables
from steerworld.toolspec.infer.lessons import Lesson, distinct_calls, evidence
from steerworld.toolspec.infer.limits import (
    assumptions,
    spent_unseen,
    unaccounted_arguments,
    untraced_keys,
    unverified_fields,
    with_needed_lookups,
    with_new_keys_assumed,
    without_unused,
)
from steerworld.toolspec.infer.lookups import Lookups
from steerworld.toolspec.infer.records import Shape, record_types, shapes_of, typed_columns, with_task_state
from steerworld.toolspec.infer.references import mark_wanted, weigh_references
from steerworld.toolspec.infer.searches import learn_searches
from steerworld.toolspec.infer.sightings import Fields, drop_repeated_keys, sight_fields, sight_records
from steerworld.toolspec.infer.sorting import note_sorting
from steerworld.toolspec.infer.stamps import stamps_of
from steerworld.toolspec.infer.switches import find_switches
from steerworld.toolspec.infer.tracking import track
from steerworld.toolspec.infer.views import sight_views
from steerworld.toolspec.infer.wording import read_labelled
from steerworld.toolspec.model import SESSION, STATE, Effect, ToolEntry
from steerworld.toolspec.program import Program
from steerworld.toolspec.search.strings import common_style
from steerworld.toolspec.search.texts import latest_time
from steerworld.toolspec.search.values import fit
from steerworld.toolspec.tables import load_tables


def _find_state(study: Study) -> dict[str, Shape]:
    """Find the tables, and the records that each result shows."""
    study.tables = load_tables(study.spec)
    study.spec = with_task_state(study)
    read_labelled(study)
    study.noise = stamps_of(study)
    if (typed := typed_columns(study)) != study.spec.records:
        study.spec = replace(study.spec, records=typed)
        study.tables = load_tables(study.spec)
        study.cache.clear()
    shapes = shapes_of(study)
    sight_records(study, shapes)
    implied = {} if study.spec.task_state else implied_tables(study, lambda call: bool(call.sightings))
    implied = {
        table: pair
        for table, pair in implied.items()
        if (not study.tables or pair[0].starts == "empty")
        and not any(share(key in other.keys for key in pair[1].keys) > 0.3 for other in shapes.values())
    }
    if implied:
        shapes |= {table: shape for table, (_, shape) in implied.items()}
        study.spec = replace(
            study.spec, records={table: kind for table, (kind, _) in implied.items()} | study.spec.records
        )
        sight_records(study, shapes)
    drop_repeated_keys(study)
    study.spec = replace(study.spec, records=record_types(study, shapes))
    return shapes


def _select(study: Study, shapes: Mapping[str, Shape], *, searches: bool) -> None:
    for tool in study.calls:
        lookups = Lookups(study, shapes, tool)
        lookups.propose()
        if searches:
            learn_searches(study, shapes, lookups, tool)
        study.amend(tool, select=lookups.select)
    track(study, shapes)


def _attribute(study: Study, shapes: Mapping[str, Shape], readers: Collection[str]) -> Changes:
    """Find the changes, then the refusals that they reveal, and then the changes again without those."""
    changes = find_changes(study, readers)
    before = [call.refused for calls in study.calls.values() for call in calls]
    judge_forms(study, changes.changed, changes.unchanged)
    if before == [call.refused for calls in study.calls.values() for call in calls]:
        return changes
    find_creations(study, shapes)
    return find_changes(study, readers)


def _observe(study: Study, shapes: dict[str, Shape]) -> tuple[Changes, dict[str, list[Effect]], set[str]]:
    """Find each tool's selectors and refusals, and the fields that it writes."""
    fields = Fields(study, shapes)
    sight_fields(study, shapes, fields)
    for call in (call for calls in study.calls.values() for call in calls):
        call.refused = call.flagged or (not call.sightings and reads_as_error(call))
    find_creations(study, shapes)
    keep_owners(study, shapes)
    track(study, shapes)
    _select(study, shapes, searches=False)
    find_forms(study)
    judge_forms(study)
    sight_views(study, fields)
    drop_unfaithful(study, shapes)
    find_creations(study, shapes)
    makers = {tool for tool, calls in study.calls.items() if any(call.made for call in calls)}
    readers = readers_of(study)[0] - makers
    changes = _attribute(study, shapes, readers)
    switches = find_switches(study, changes)
    for tool, effects in switches.items():
        study.amend(tool, effects=tuple(effects))
    _mark_unknown(study, changes)
    track(study, shapes)
    _select(study, shapes, searches=True)
    sight_absences(study)
    refused = {call for tool in switches for call in study.calls[tool] if call.refused}
    changes = _attribute(study, shapes, readers)
    look_back(study, changes)
    for call in refused:
        call.refused = True
    return changes, switches, readers


def _mark_unknown(study: Study, changes: Changes) -> None:
    """Make each field that a tool writes unknown after its calls, until the effect has been learned."""
    for tool in study.entries:
        paths = (
            (cause.selector, ".".join(map(str, cause.path)))
            for cause in changes.causes
            if cause.tool == tool and cause.path
        )
        deletions = (
            Effect(record=cause.selector, delete=True)
            for cause in changes.causes
            if cause.tool == tool and not cause.path
        )
        effects = (*(one for one in study.entries[tool].effects if not one.delete), *deletions)
        study.amend(tool, unseen={name: tuple(some) for name, some in grouped(paths).items()}, effects=effects)


def _learn_effects(
    study: Study, shapes: Mapping[str, Shape], changes: Changes, switches: Mapping[str, list[Effect]]
) -> None:
    volatile = grouped((table, str(path[0])) for table, path in sorted(changes.volatile) if table in study.spec.records)
    records = {
        table: replace(kind, volatile=kind.volatile or tuple(dict.fromkeys(volatile.get(table, ()))))
        for table, kind in study.spec.records.items()
    }
    study.spec = replace(study.spec, records=records)
    _mark_unknown(study, changes)
    exact: dict[Cause, list[Effect]] = {}
    created: dict[tuple[str, str], Effect | None] = {}
    for round_number in range(2):
        track(study, shapes)
        for tool, calls in study.calls.items():
            lesson, causes = Lesson(study, tool), [cause for cause in changes.causes if cause.tool == tool]
            tables = list(dict.fromkeys(table for call in calls if not call.refused for table in call.made))
            if not round_number and (causes or tables):
                learn_amounts(lesson)
            for table in (one for one in tables if (tool, one) not in created or "guess" in repr(created[tool, one])):
                created[tool, table] = learn_creation(lesson, table, shapes[table])
            effects = (
                *filter(None, (created[tool, table] for table in tables)),
                *learn_changes(lesson, causes, exact),
                *switches.get(tool, ()),
            )
            study.amend(tool, effects=effects, unseen={}, kind="write" if effects else "other")
            lesson.finish()
    track(study, shapes)


def _learn_replies(lesson: Lesson, shapes: Mapping[str, Shape]) -> None:
    study, tool = lesson.study, lesson.tool
    requires, exceptions = learn_guards(lesson, shapes)
    study.amend(tool, requires=requires, exceptions=exceptions, evidence=evidence(study.successes(tool)))
    lesson.finish()
    lesson = Lesson(study, tool)
    if calls := distinct_calls(study.successes(tool)):
        written = {effect.record for effect in lesson.entry.effects}
        scopes = ({name: value for name, value in call.after.items() if name != "before" or written} for call in calls)
        fixed = {"args", "ids", STATE, SESSION, *lesson.entry.select} - written
        wanted = [call.value for call in calls]
        tree = fit(lesson.examples(scopes, fixed=fixed), wanted, tool).tree
        text, result, style = reply_of(tree, calls, study.spec.format)
        study.amend(tool, text=text, result="null" if result is None and not text else result, format=style)
    lesson.finish()


def _bound(
    study: Study, tool: str, shapes: Mapping[str, Shape], changes: Changes, readers: Collection[str], is_switch: bool
) -> ToolEntry:
    """Return the tool's entry with its kind, and with the limits of what the logs show."""
    calls, successes = study.calls[tool], study.successes(tool)
    entry = replace(
        with_needed_lookups(study.entries[tool], successes),
        input=input_of(study.declared[tool], calls),
        ends=ends_conversation(calls),
    )
    if not entry.effects and tool not in changes.suspected and not is_silent_write(study, tool, readers):
        reads = without_unused(entry).select or STATE in Program(entry).names
        return replace(
            entry, kind="read" if reads or study.lean(tool) == "read" else "other", paging=paging_of(successes)
        )
    tables = {
        cause: STATE if cause.selector == STATE else study.entries[cause.tool].select[cause.selector].table
        for cause in changes.causes
    }
    writable = sorted({(table, cause.path) for cause, table in tables.items()})
    entry = replace(entry, kind="write", assumes=assumptions(entry, calls, shapes, writable))
    if is_switch:
        return entry
    unseen = unverified_fields(entry, tool, changes, shapes, writable)
    unaccounted = (*unaccounted_arguments(entry, successes or calls), *untraced_keys(entry, tool, changes, shapes))
    opaque = tuple(dict.fromkeys((*unaccounted, *spent_unseen(entry, unseen))))
    is_known = entry.effects and not opaque and tool not in changes.suspected
    return with_new_keys_assumed(replace(entry, opaque=None if is_known else opaque, unseen=unseen), study.spec.records)


def learn(study: Study, prepare: Callable[[Study], None]) -> dict[str, ToolEntry]:
    """Return an entry for each tool that was called. `prepare` may add to the selectors and values that were found."""
    drop_invalid_calls(study)
    note_sorting(study)
    mark_wanted(study)
    for call in (call for calls in study.calls.values() for call in calls):
        call.refused = call.flagged or reads_as_error(call)
    weigh_references(study)
    shapes = _find_state(study)
    calls = [call for some in study.calls.values() for call in some]
    style = common_style(call.styles for call in calls if not isinstance(call.value, str))
    clock = latest_time(leaf for call in spread(calls, 500) for _, leaf in leaves(call.shown) if isinstance(leaf, str))
    study.spec = replace(study.spec, version=2, format=style or study.spec.format, clock=clock or study.spec.clock)
    study.entries = {
        tool: ToolEntry(description=study.declared[tool].description, input=study.declared[tool].parameters)
        for tool in study.calls
    }
    changes, switches, readers = _observe(study, shapes)
    prepare(study)
    _learn_effects(study, shapes, changes, switches)
    for tool in study.calls:
        _learn_replies(Lesson(study, tool), shapes)
    entries = {tool: _bound(study, tool, shapes, changes, readers, tool in switches) for tool in study.calls}
    return {tool: with_borrowed_wording(entry, entries.values()) for tool, entry in entries.items()}
