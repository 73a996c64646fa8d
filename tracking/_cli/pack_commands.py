"""The `tracking pack` and `tracking merge` commands."""

from __future__ import annotations

import re
from decimal import Decimal
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .. import files
from .._errors import TrackingError
from .._support.console import printable, run_named, say
from .options import RequiredSelection, finish


def _bytes(text: str) -> int:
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
) -> None:
    """Writes runs and their games to one file, which `tracking merge` brings into a store."""
    from .. import maintenance

    # A mistyped option, or a selection with the file forgotten, would otherwise name the pack.
    if isinstance(run_named(str(file)), int) or (not file.suffix and "=" in file.name):
        raise TrackingError(f"The last argument is the pack's file, not {file}; add its name.")
    chosen = list(map(run_named, selection))
    report = maintenance.pack(chosen, file, snapshots=snapshots, source=source, remove=remove)
    for note in report.notes:
        say(f"Warning: {note}.")
    held = f"{len(report.runs)} run{'s' * (len(report.runs) != 1)}"
    sizes = f"{report.size:,} bytes, {report.unpacked_size:,} unpacked"
    print(printable(f"{file} holds {held} ({sizes})"))
    for run in report.removed:
        print(printable(f"Moved {run} to the trash"))
    finish(report.problems)


def merge(
    other: Annotated[Path, Argument(help="A pack, or another store. It is only read.")],
    max_size: Annotated[
        str | None,
        Option(help="Refuse a pack that unpacks to more, such as 20GB.  [default: the free space]"),
    ] = None,
) -> None:
    """Adds the runs and match results of a pack or another store to this one."""
    from .. import maintenance

    report = maintenance.merge(other, max_bytes=None if max_size is None else _bytes(max_size))
    for conflict in report.conflicts:
        say(f"Warning: {conflict}.")
    counts = f"{len(report.added)} new runs, {len(report.updated)} updated"
    print(printable(f"{counts} and {report.results} new match results in {files.root()}"))
    finish(report.problems)
