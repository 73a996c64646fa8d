"""The commands that tidy a store: `rm`, `restore`, `prune`, `empty-trash` and `du`."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Option

from .. import files, runs, storage
from .._errors import TrackingError
from .._extension import stored_ratings
from .._store.runs import trash
from .._support import console
from .._support.console import Format, FormatOption, make_printable, parse_run, say
from .migrate_commands import print_report
from .options import RUNS, DryRun, RequiredSelection, Selection, report_problems, select_runs

_DELETED = Argument(help=f"{RUNS} They are looked for in the trash.")
_LARGEST = 20  # rows that `du` prints as a table


def _refuse_short_numbers(selection: list[str]) -> None:
    for text in selection:
        if text.isdecimal() and len(text) < 6:  # more likely a position than a part of a name
            raise TrackingError(f"Too little of a name to delete by: {text}; -1 is the newest run.")


def rm(selection: RequiredSelection, dry_run: DryRun = False) -> None:
    """Moves runs to the store's trash. Running ones are refused."""
    problems = []
    _refuse_short_numbers(selection)
    for run in select_runs(selection):
        try:
            trash.refuse_running(files.path(run)) if dry_run else runs.delete(run)
            print(make_printable(f"{'Would move' if dry_run else 'Moved'} {run} to the trash"))
        except TrackingError as error:
            problems.append(str(error))
    report_problems(problems)


def restore(names: Annotated[list[str], _DELETED], dry_run: DryRun = False) -> None:
    """Brings runs back from the trash."""
    root, problems, restored = files.root(), [], []
    for run in trash.select_runs(root, list(map(parse_run, names))):
        try:
            (trash.refuse_taken if dry_run else trash.restore_run)(root, run)
            restored.append(run)
            print(make_printable(f"{'Would restore' if dry_run else 'Restored'} {run}"))
        except TrackingError as error:
            problems.append(str(error))
    if restored and not dry_run:  # games may have been played meanwhile
        stored_ratings.refit_snapshots(root, {run: storage.snapshots(run) for run in restored})
    report_problems(problems)


def prune(
    selection: Selection = None,
    before: Annotated[str | None, Option(help="Created before this date.")] = None,
    shorter_than: Annotated[str | None, Option(help="Ran for less than, say, 10min.")] = None,
    fewer_snapshots_than: Annotated[int | None, Option(help="Has fewer snapshots.")] = None,
    query: Annotated[str | None, Option(help="A pandas query: 'width < 8 & seconds < 60'.")] = None,
    yes: Annotated[bool, Option("--yes", help="Move them to the trash.")] = False,
    dry_run: DryRun = False,
) -> None:
    """Shows the runs that meet every condition, and with --yes moves them to the trash."""
    options = dict(locals())
    from .. import migrations

    options["selection"] = [parse_run(text) for text in selection or ["*"]]
    report = migrations.prune(**options)
    for run in () if report.dry_run else report.changed:
        print(make_printable(f"Moved {run} to the trash"))
    print_report(report, "move to the trash:")
    if report.dry_run and report.changed:
        say("Nothing was moved; add --yes to move them.")


def empty_trash(
    selection: Annotated[list[str] | None, _DELETED] = None,
    older_than: Annotated[
        str | None, Option(help="How long a run must have been there, such as 30days. 0 means all.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Removes runs from the trash, for good."""
    from .. import maintenance

    if older_than is None and not selection:
        raise TrackingError("Say what to remove: some runs, or --older-than 30days, or 0 for all.")
    _refuse_short_numbers(selection or [])
    chosen = list(map(parse_run, selection)) if selection else None
    removed = maintenance.empty_trash(older_than, selection=chosen, dry_run=dry_run)
    for run in removed:
        print(make_printable(f"{'Would remove' if dry_run else 'Removed'} {run}"))
    freed = f"{console.size(sum(removed.values()))} {'to free' if dry_run else 'freed'}"
    print(f"{len(removed):,} run{'s' * (len(removed) != 1)}, {freed}")


@console.allow_any_text()
def du(selection: Selection = None, style: FormatOption = Format.table) -> None:
    """Shows what takes the space, largest first. CSV and JSON have every row, in bytes."""
    from .. import maintenance

    table = maintenance.usage(*map(parse_run, selection or ()))
    if style is Format.table:
        sizes = table.drop(columns="description")
        shown = sizes.head(_LARGEST).copy()
        if len(rest := sizes.iloc[_LARGEST:]):
            shown.loc[f"{len(rest):,} more"] = rest.sum()
        shown.loc["total"] = sizes.sum()
        used = shown.loc[:, shown.any() | (shown.columns == "total")]
        cells = used.apply(lambda column: column.map(console.size))
        table = table[["description"]].reindex(shown.index).join(cells)
    console.show(table, style)
