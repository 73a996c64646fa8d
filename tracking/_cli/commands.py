"""The `tracking` command. Each command imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from .. import files, runs
from .._errors import TrackingError
from .._extension import stored_ratings
from .._support import assignments, console
from .._support.console import TAKES_RUNS, Format, FormatOption, make_printable, parse_run, say
from . import export_command, job_commands, migrate_commands, pack_commands, trash_commands
from .options import DryRun, RequiredSelection, Selection, select_runs

app = console.make_app(
    "Looks after the runs in a store: $TRACKING_ROOT, else the nearest at or above here, "
    "else ./output."
)

app.add_typer(migrate_commands.app, name="migrate")
app.add_typer(job_commands.app, name="jobs")


@app.command(**TAKES_RUNS)
@console.allow_any_text()
def ls(
    selection: Selection = None,
    trash: Annotated[bool, Option("--trash", help="List deleted runs instead.")] = False,
    style: FormatOption = Format.table,
    tag: Annotated[list[str] | None, Option(help="Only runs with this tag; repeatable.")] = None,
    params: Annotated[
        list[str] | None,
        assignments.make_param_option("Only runs with this value, such as width=64"),
    ] = None,
    metric: Annotated[
        list[str] | None, Option(help="Show this channel's last value, or a glob's; repeatable.")
    ] = None,
    sort: Annotated[str | None, Option(help="A param, key or channel to sort by.")] = None,
    reverse: Annotated[bool, Option("--reverse", help="Put the largest or newest first.")] = False,
) -> None:
    """Lists runs, oldest first."""
    from .._store.runs import catalog, run_table
    from . import listing

    if trash and metric:
        raise TrackingError("--metric cannot read deleted runs; `tracking restore` them first.")
    folder = files.root() / ("trash" if trash else "runs")
    everything = table = run_table.build_table(folder, "*", {})
    if selection:
        table = table[table.index.isin(catalog.select_runs(folder, map(parse_run, selection)))]
    table = listing.filter_runs(table, tag or [], assignments.parse_assignments(params, str.strip))
    if table.empty and style is Format.table:
        say(f"No runs in {folder}{' pass those filters' if len(everything) else ''}.")
    else:
        console.show(listing.build_table(table, folder, metric or [], sort, reverse, style), style)


@app.command(**TAKES_RUNS)
@console.allow_any_text()
def show(
    run: Annotated[str, Argument(help="A run's name, a part of it, or a position such as -1.")],
    style: FormatOption = Format.table,
) -> None:
    """Shows a run's info, channels, snapshots, files and its log's end. As CSV, its channels."""
    import pandas as pd

    from . import listing

    name = runs.resolve(parse_run(run))
    if style is Format.csv:
        console.show(listing.summarize_channels(name), style)
        return
    summary = listing.summarize_run(name)
    if style is Format.json:
        print(json.dumps(console.to_json_value(summary), indent=1))
        return
    facts = {"run": name, "status": summary["status"], **summary["info"]}
    facts |= {key: summary[key] for key in ("migrations", "deleted_channels") if summary[key]}
    width = max(map(len, facts))
    for key, value in facts.items():
        print(make_printable(f"{key:{width}}  {value}"))
    added = [row | {"added": f"{row['added']:%Y-%m-%d %H:%M}"} for row in summary["files"]]
    for rows in (summary["channels"], summary["snapshots"], added):
        if rows:
            table = pd.DataFrame(rows, dtype=object).drop(columns="_sha256", errors="ignore")
            if (key := stored_ratings.KEY) in table:
                table[key] = ["yes" if console.to_json_value(cell) else "" for cell in table[key]]
            print()
            console.show(table, style)
    if summary["log"]:
        print("", *map(make_printable, summary["log"].expandtabs(4).splitlines()), sep="\n")


def _print_changes(changes: dict[str, str], dry_run: bool) -> None:
    for run, change in changes.items():
        print(make_printable(f"{run}: {change}"))
    counted = f"{len(changes):,} run{'s' * (len(changes) != 1)}"
    print(f"{counted} {'would change' if dry_run else 'changed'}")


@app.command(**TAKES_RUNS)
def tag(
    selection: RequiredSelection,
    add: Annotated[list[str] | None, Option(help="A tag to add; repeatable.")] = None,
    remove: Annotated[list[str] | None, Option(help="A tag to remove; repeatable.")] = None,
    rename: Annotated[
        list[str] | None, Option(help="A tag to rename; repeatable.", metavar="OLD=NEW")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Adds, removes and renames tags, and prints the new tags of each run that changes."""
    chosen = list(map(parse_run, selection))
    renamed = assignments.parse_assignments(rename, str.strip)
    changed = runs.tag(chosen, add or (), remove or (), rename=renamed, dry_run=dry_run)
    _print_changes({run: ", ".join(tags) or "no tags" for run, tags in changed.items()}, dry_run)


@app.command(**TAKES_RUNS)
def edit(
    selection: RequiredSelection,
    description: Annotated[str | None, Option(help="The text to select the runs by.")] = None,
    note: Annotated[str | None, Option(help="Any text. An empty one removes the note.")] = None,
    dry_run: DryRun = False,
) -> None:
    """Changes the description or the note of runs, and prints what each was."""
    given = {"description": description, "note": note}
    if not (given := {key: text for key, text in given.items() if text is not None}):
        raise TrackingError("Give a --description, a --note or both.")
    changes = {}
    for run in select_runs(selection):
        old = {key: runs.info(run).get(key, "") for key in given}
        told = [f"{key} {old[key]!r} -> {new!r}" for key, new in given.items() if old[key] != new]
        if told:
            changes[run] = ", ".join(told)
        if told and not dry_run:
            with runs.update(run) as info:
                info |= given
                if note == "":
                    del info["note"]
    _print_changes(changes, dry_run)


app.command(**TAKES_RUNS)(trash_commands.rm)
app.command(**TAKES_RUNS)(trash_commands.restore)
app.command(**TAKES_RUNS)(trash_commands.prune)
app.command(**TAKES_RUNS)(trash_commands.empty_trash)
app.command(**TAKES_RUNS)(trash_commands.du)
app.command(**TAKES_RUNS)(pack_commands.pack)
app.command()(pack_commands.merge)
app.command(**TAKES_RUNS)(pack_commands.redact)
app.command(**TAKES_RUNS)(export_command.export)


@app.command(**TAKES_RUNS)
def check(
    selection: Selection = None,
    style: FormatOption = Format.table,
    clean: Annotated[
        bool, Option("--clean", help="Remove the .tmp-* files that killed writers left.")
    ] = False,
) -> None:
    """Reads everything, and names the damaged files. Exits with 1 if there are any."""
    import pandas as pd

    from .. import maintenance
    from ..maintenance import _cleaning

    if not files.root().is_dir():
        raise TrackingError(f"No store at {files.root()}; set TRACKING_ROOT to the one to check.")
    chosen = select_runs(selection) if selection else []
    found = maintenance.check(*chosen)
    if found or style is not Format.table:
        rows = [(str(damage.path), damage.problem) for damage in found]
        console.show(pd.DataFrame(rows, columns=["path", "problem"]), style)
    drafts = _cleaning.list_drafts(*chosen)
    abandoned = set(_cleaning.clean(*chosen, dry_run=not clean))
    for path in sorted(abandoned):
        say(f"Removed {path}" if clean else f"Left by a killed writer; --clean removes it: {path}")
    for path in drafts:
        if path not in abandoned and path.exists():
            say(f"Unfinished, but its writer may be alive: {path}")
    say(f"{len(found) or 'No'} damaged file{'s' * (len(found) != 1)} in {files.root()}.")
    raise Exit(1 if found else 0)


@app.command(**TAKES_RUNS)
def card(
    run: Annotated[str, Argument(help="A run's name, a part of it, or a position such as -1.")],
    snapshot: Annotated[int, Option(help="Its number; -1 is the newest.")] = -1,
    template: Annotated[Path | None, Option(help="Your own Jinja2 template.")] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="[default: RUN/card.md]")] = None,
    force: Annotated[bool, Option("--force", help="Replace a file that was edited.")] = False,
    check: Annotated[bool, Option("--check", help="Only fail if the saved card is stale.")] = False,
    push: Annotated[str | None, Option(help="Upload it, and the weights.", metavar="REPO")] = None,
    private: Annotated[bool, Option("--private/--public", help="Who sees a new REPO.")] = True,
) -> None:
    """Writes a snapshot's Hugging Face model card, and prints its path."""
    from .. import cards

    name = runs.resolve(parse_run(run))
    if not check:
        print(cards.save(name, snapshot, template=template, output=output, force=force))
    elif cards.stale(name, snapshot, template=template, output=output):
        raise TrackingError("The saved card is stale or missing; run this again without --check.")
    if push is not None:
        print(cards.push(name, push, snapshot, template=template, private=private))


@app.command()
def mcp(
    templates: Annotated[Path | None, Option(help="A TOML file of what may be launched.")] = None,
    cpus: job_commands.Slots = None,
    gpus: job_commands.Devices = None,
    work: Annotated[bool, Option(help="Run the queue too, as `tracking jobs work` does.")] = True,
) -> None:
    """Serves the job queue to a coding assistant, over MCP on standard input and output."""
    from ..jobs import Supervisor, _mcp, _templates

    allowed = _templates.load_templates(templates) if templates else {}
    supervisor = Supervisor(cpus=cpus, gpus=job_commands.parse_devices(gpus)) if work else None
    _mcp.serve(allowed, supervisor)


def main() -> None:
    console.main(app, "tracking")
