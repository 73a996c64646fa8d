"""The `tracking pack`, `tracking merge` and `tracking redact` commands."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import files
from .._errors import TrackingError
from .._support.console import make_printable, parse_run, say
from .options import DryRun, RequiredSelection, report_problems


def _parse_size(text: str) -> int:
    """Reads a size such as 500MB, 1.5G or 2GiB."""
    if not (size := re.fullmatch(r"(\d{1,20}(?:\.\d{1,9})?) ?(?:([kmgt])(i?))?b?", text.lower())):
        raise TrackingError(f"--max-size takes a size such as 500MB or 20GB, not {text!r}.")
    return int(Decimal(size[1]) * (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " "))


def pack(
    selection: RequiredSelection,
    file: Annotated[Path, Argument(help="The pack to write, such as paper.tar.gz.")],
    snapshots: Annotated[bool, Option(help="Include the weights.")] = True,
    source: Annotated[bool, Option(help="Include the archives of the source.")] = True,
    remove: Annotated[
        bool, Option("--remove", help="Read the pack back, then move the runs to the trash.")
    ] = False,
    private: Annotated[
        bool, Option("--private", help="Keep secrets and notes, for a pack that you do not share.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Writes runs and their games to one file, which `tracking merge` brings into a store."""
    from .. import maintenance

    # A mistyped option, or a selection with the file forgotten, would otherwise name the pack.
    if isinstance(parse_run(str(file)), int) or (not file.suffix and "=" in file.name):
        raise TrackingError(f"The last argument is the pack's file, not {file}; add its name.")
    options = {"snapshots": snapshots, "source": source, "remove": remove, "private": private}
    report = maintenance.pack(list(map(parse_run, selection)), file, **options, dry_run=dry_run)
    for note in report.notes:
        say(f"Warning: {note}.")
    held = f"{len(report.runs)} run{'s' * (len(report.runs) != 1)}"
    sizes = f"{report.size:,} bytes, {report.unpacked_size:,} unpacked"
    if report.size:
        print(make_printable(f"{file} holds {held} ({sizes})"))
    else:
        print(make_printable(f"{file} would hold {held} ({report.unpacked_size:,} bytes unpacked)"))
    for run in report.removed:
        print(make_printable(f"{'Would move' if dry_run else 'Moved'} {run} to the trash"))
    report_problems(report.problems)


def redact(
    selection: RequiredSelection,
    param: Annotated[
        list[str] | None, Option(help="A param or key whose text is a secret too; repeatable.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Takes stored secrets out of runs, for good, and prints where they were."""
    from .. import maintenance

    report = maintenance.redact(list(map(parse_run, selection)), param or (), dry_run=dry_run)
    for run, places in report.changed.items():
        print(*(make_printable(f"{run}: {place}") for place in places), sep="\n")
    counted = f"{len(report.changed):,} run{'s' * (len(report.changed) != 1)}"
    print(f"{counted} {'would change' if dry_run else 'changed'}")
    report_problems(report.problems)


def merge(
    other: Annotated[Path, Argument(help="A pack, or another store. It is only read.")],
    max_size: Annotated[
        str | None,
        Option(help="Refuse a pack that unpacks to more, such as 20GB.  [default: the free space]"),
    ] = None,
) -> None:
    """Adds the runs and match results of a pack or another store to this one."""
    from .. import maintenance

    report = maintenance.merge(other, max_bytes=None if max_size is None else _parse_size(max_size))
    for conflict in report.conflicts:
        say(f"Warning: {conflict}.")
    counts = f"{len(report.added)} new runs, {len(report.updated)} updated"
    print(make_printable(f"{counts} and {report.results} new match results in {files.root()}"))
    report_problems(report.problems)
