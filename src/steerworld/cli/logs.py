"""The commands that import, export, split and audit logs, and infer a spec from them."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import steerworld as sw
from steerworld.cli import options as o
from steerworld.cli.output import print_json, print_table, report, report_audit, report_import
from steerworld.core.serialisation import NoSettings

spec_app = o.group("Work out a spec of tools from their logs.")
_Redact = Annotated[
    str | None, Option(metavar="LEVEL", help="What gets stand-ins: none, secrets (default) or personal.")
]


def import_logs(
    logs: Annotated[list[Path], Argument(metavar="FILE", help="Log files or folders; - is standard input.")],
    out: o.EpisodeFile,
    redact: _Redact = None,
    strict: Annotated[bool, Option("--strict", help="Fail if any part of the logs would be left out.")] = False,
    config: o.Config = None,
    assignments: o.Assignments = None,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    as_json: o.AsJson = False,
) -> None:
    """Turn agent logs into episodes."""
    settings = o.UserSettings(config, assignments, redact=redact, strict=strict or None).apply(sw.ImportSettings())
    report_import(sw.import_logs(logs, out, settings, overwrite=overwrite), as_json)


def export(
    files: o.Files,
    out: Annotated[Path, Option(metavar="FILE", help="The rows to write; end it in .gz to compress.")],
    spec: o.SpecFile = None,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    as_json: o.AsJson = False,
) -> None:
    """Write episodes as five-section corpus rows, one for each step."""
    report(sw.export_corpus(files, out, spec=spec, overwrite=overwrite), as_json)


def split(
    file: Annotated[Path, Argument(metavar="FILE", help="An episode file.")],
    train: Annotated[Path, Option(metavar="FILE", help="Where to write the episodes to train on.")],
    valid: Annotated[Path, Option(metavar="FILE", help="Where to write those that are held out.")],
    by: Annotated[str, Option(metavar="NAME", help="task, or the field of an entity, such as user_id.")] = "task",
    share: Annotated[float, Option(help="About what share to hold out.")] = 0.2,
    seed: Annotated[int, Option(help="The random seed.")] = 0,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    as_json: o.AsJson = False,
) -> None:
    """Divide episodes, with no task or entity on both sides."""
    report(sw.split_episodes(file, train, valid, by=by, share=share, seed=seed, overwrite=overwrite), as_json)


@spec_app.command("infer")
def spec_infer(
    files: o.Files,
    out: Annotated[Path, Option(metavar="FILE.yaml", help="The spec to write.")],
    tables: o.Tables = None,
    rules: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="Part of a spec, to lay over what is inferred.")
    ] = None,
    propose: Annotated[
        str | None,
        Option(
            metavar="MODEL", help="An endpoint's URL, which is sent wrong calls and their records to propose rules."
        ),
    ] = None,
    config: o.Config = None,
    assignments: o.Assignments = None,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    as_json: o.AsJson = False,
) -> None:
    """Infer a spec that runs: its guards, effects and results."""
    user_settings = o.UserSettings(config, assignments)
    settings = user_settings.table("propose", sw.ProposeSettings()) if "propose" in user_settings else None
    user_settings.apply(NoSettings())
    summary = sw.infer_spec(
        files, out, tables=tables or (), rules=rules, propose=propose, settings=settings, overwrite=overwrite
    )
    proposals = [] if as_json else summary.pop("proposals", [])
    report(summary, as_json)
    if proposals:
        rows = ((one["tool"], ", ".join(one["parts"]) or "-", one["verdict"], one["reason"]) for one in proposals)
        print_table(rows, "Proposals", ["", "parts", "verdict", "reason"])


def audit(
    files: o.Files,
    spec: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="The spec of the tools; by default, one is inferred.")
    ] = None,
    tables: o.Tables = None,
    accept: Annotated[
        Path | None, Option(metavar="FILE.yaml", help="Write the spec here, with the proposals taken in.")
    ] = None,
    overwrite: o.Overwrite = False,
    plugins: o.Plugins = None,
    as_json: o.AsJson = False,
) -> None:
    """Run the checks over episodes, and group the flags by cause."""
    summary = sw.audit(files, spec=spec, tables=tables or (), accept=accept, overwrite=overwrite)
    (print_json if as_json else report_audit)(summary)
