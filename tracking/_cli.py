"""The `tracking` command."""

from __future__ import annotations

from typing import Annotated

from typer import Argument

from . import _console, runs
from ._console import Format, FormatOption

app = _console.application("Lists and looks after the runs in a store.")


@app.command()
def ls(
    selection: Annotated[
        list[str] | None, Argument(help="Run names or descriptions, with * for anything.")
    ] = None,
    style: FormatOption = Format.table,
) -> None:
    """Lists runs, oldest first."""
    table = runs.pandas()
    if selection:
        table = table.loc[runs.select(*selection)]
    _console.show(table[["status", "description", "params"]], style)


def main() -> None:
    _console.main(app, "tracking")
