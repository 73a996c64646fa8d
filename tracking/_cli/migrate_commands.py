"""The `tracking migrate` commands."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option

import tracking  # which imports `migrations` only when a command uses it

from .._support import assignments, console
from .._support.console import TAKES_RUNS, make_printable, parse_run, say
from .options import DryRun, Selection

if TYPE_CHECKING:
    from ..migrations import Report

app = console.make_app(
    "Brings old experiments into the store, or applies your own migration. Each can be run again."
)

Resumed = Annotated[
    bool | None,
    Option(
        "--resumed/--retrained",
        help="Whether a folder whose config changed or whose steps went back is the same run.",
    ),
]


def print_report(report: Report, verb: str) -> None:
    """Prints a report, and exits with 1 if a run failed. A dry run says "Would `verb` RUN"."""
    for run in report.changed if report.dry_run else ():
        print(make_printable(f"Would {verb} {run}"))
        for line in report.diffs.get(run, "").splitlines():
            print(f"  {line}")
    for run, note in report.notes.items():
        print(make_printable(f"{run}: {note}"))
    for run, reason in report.skipped.items():
        print(make_printable(f"Skipped {run}: {reason}"))
    for problem in report.problems:
        say(f"Warning: {problem}")
    for run, reason in report.failed.items():
        say(f"Error: {run}: {reason}")
    print(report._describe_counts())
    if report.failed:
        raise Exit(1)


def _parse_param(text: str) -> Any:
    return None if text.strip() == "None" else assignments.parse_value(text)


@app.command()
def folders(
    source: Annotated[Path, Argument(help="A run's folder, or one with runs at any depth.")],
    description: Annotated[
        str | None, Option(help="Text to select the runs by. By default each one's path.")
    ] = None,
    params: Annotated[
        list[str] | None,
        assignments.make_param_option(
            "A param of every run, such as game=connect_four; NAME=null removes it"
        ),
    ] = None,
    checkpoints: Annotated[
        str, Option(help="A glob of the checkpoints to read, such as 'actor_*' or '*.onnx'.")
    ] = "*",
    logs: Annotated[
        list[str] | None,
        Option(help="A glob of further logs, in CSV or JSON Lines, such as training.csv."),
    ] = None,
    step_column: Annotated[
        list[str] | None,
        Option(help="The column of a log's step. By default step, iter, epoch or the like."),
    ] = None,
    configs: Annotated[
        list[str] | None, Option(help="A glob of further configs, in JSON or YAML.")
    ] = None,
    one_run: Annotated[
        bool,
        Option("--one-run", help="A folder's checkpoints are one agent's, though they differ."),
    ] = False,
    weights: Annotated[
        str | None, Option(help="The key of the weights, in a checkpoint that has several.")
    ] = None,
    strip: Annotated[
        str | None, Option(help="A prefix to take off the tensors' names, such as 'model.'.")
    ] = None,
    allow_pickle: Annotated[
        bool,
        Option("--allow-pickle", help="Read checkpoints that need pickle. It runs their code."),
    ] = False,
    resumed: Resumed = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Make a new run of a folder whose run is in the trash.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Imports checkpoints, logs and runs of W&B, MLflow or Sacred, or what they have gained."""
    options = dict(locals())
    options["params"] = assignments.parse_assignments(params, _parse_param)
    print_report(tracking.migrations.folders(**options), "import")


@app.command()
def pavlov(
    source: Annotated[Path, Argument(help="The pavlov root, such as output/pavlov.")],
    since: Annotated[str | None, Option(help="Only runs created from this date on.")] = None,
    before: Annotated[str | None, Option(help="Only runs created before this date.")] = None,
    min_snapshots: Annotated[int, Option(help="Only runs with this many snapshots.")] = 0,
    dry_run: DryRun = False,
) -> None:
    """Imports boardlaw's runs, with their stats, logs, snapshots and archives."""
    print_report(tracking.migrations.pavlov(**locals()), "import")


@app.command()
def jsonl(
    source: Annotated[Path, Argument(help="A folder with a metrics.jsonl in or under it.")],
    step_key: Annotated[
        str | None, Option(help="The key of the step. By default step, iter, epoch or the like.")
    ] = None,
    time_key: Annotated[
        str | None, Option(help="The key of the date or elapsed seconds. By default timestamp.")
    ] = None,
    type_key: Annotated[
        str | None,
        Option(help="The key that marks train and val lines. By default type, split, phase, mode."),
    ] = None,
    resumes: Annotated[
        bool, Option(help="Whether going back to an earlier step hides the values after it.")
    ] = True,
    timezone: Annotated[str, Option(help="Of timestamps that give none.")] = "UTC",
    resumed: Resumed = None,
    afresh: Annotated[
        bool, Option("--afresh", help="Read runs that were imported before as if they were new.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Does as `folders` does for those with a metrics.jsonl, but leaves out checkpoints."""
    print_report(tracking.migrations.jsonl(**locals()), "import")


@app.command()
def tags(
    repo: Annotated[Path, Option(help="The git repository that has the tags.")] = Path("."),
    prefix: Annotated[str, Option(help="What comes before a run's tag in git.")] = "pavlov_",
    dry_run: DryRun = False,
) -> None:
    """Replaces each run's `tag` key with an archive of that git tag."""
    print_report(tracking.migrations.tags(repo, prefix=prefix, dry_run=dry_run), "archive")


@app.command(**TAKES_RUNS)
def script(
    file: Annotated[Path, Argument(help="A Python file that defines migrate(run, info).")],
    selection: Selection = None,
    name: Annotated[
        str | None, Option(help="The migration's name.  [default: the file's, less .py]")
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Go on even if the arena could then not play a run.")
    ] = False,
    dry_run: DryRun = False,
) -> None:
    """Runs your own migration on each run that has not had it. A dry run shows the diffs."""
    from ..migrations._applying import load_script

    chosen, name = list(map(parse_run, selection or ["*"])), file.stem if name is None else name
    report = tracking.migrations.apply(name, load_script(file), chosen, dry_run, force=force)
    print_report(report, "change")


@app.command(**TAKES_RUNS)
def undo(
    name: Annotated[str, Argument(help="The migration's name, as `tracking show` lists it.")],
    selection: Selection = None,
    dry_run: DryRun = False,
) -> None:
    """Takes back one of your own migrations."""
    chosen = list(map(parse_run, selection or ["*"]))
    print_report(tracking.migrations.undo(name, chosen, dry_run), "change")
