"""The `tracking tag` and `tracking edit` commands."""

from __future__ import annotations

from typing import Annotated

from typer import Option

from .. import runs
from .._errors import TrackingError
from .._support import assignments
from .._support.console import make_printable, parse_run
from .options import DryRun, RequiredSelection, select_runs


def _print_changes(changes: dict[str, str], dry_run: bool) -> None:
    for run, change in changes.items():
        print(make_printable(f"{run}: {change}"))
    counted = f"{len(changes):,} run{'s' * (len(changes) != 1)}"
    print(f"{counted} {'would change' if dry_run else 'changed'}")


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
    chosen, renamed = (
        list(map(parse_run, selection)),
        assignments.parse_assignments(rename, str.strip),
    )
    changed = runs.tag(chosen, add or (), remove or (), rename=renamed, dry_run=dry_run)
    _print_changes({run: ", ".join(tags) or "no tags" for run, tags in changed.items()}, dry_run)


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
        if told := [
            f"{key} {old[key]!r} -> {new!r}" for key, new in given.items() if old[key] != new
        ]:
            changes[run] = ", ".join(told)
        if told and not dry_run:
            with runs.update(run) as info:
                info |= given
                if note == "":
                    del info["note"]
    _print_changes(changes, dry_run)
