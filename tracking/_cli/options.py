"""What several of the commands share: their selection, `--dry-run`, and how they end."""

from __future__ import annotations

from typing import Annotated

from typer import Argument, Exit, Option

from .. import runs
from .._support.console import parse_run, say

RUNS = "Run names or descriptions, with * for anything; positions such as -1; or tags=paper."
Selection = Annotated[list[str] | None, Argument(help=f"{RUNS}  [default: all]")]
RequiredSelection = Annotated[list[str], Argument(help=RUNS)]
DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and change nothing.")]


def select_runs(selection: list[str] | None) -> list[str]:
    """Returns the runs that a command's selection means. With none, that is every run."""
    return runs.select(*map(parse_run, selection or ["*"]))


def report_problems(problems: list[str]) -> None:
    for problem in problems:
        say(f"Error: {problem}")
    if problems:
        raise Exit(1)
