"""`tracking jobs`."""

from __future__ import annotations

import json
import math
import re
import shlex
import time
from collections import Counter
from typing import Annotated, Any

from typer import Argument, Exit, Option

from .. import jobs
from .._errors import TrackingError
from .._extension import stored_ratings
from .._support import console
from .._support.assignments import make_param_option, parse_assignments, parse_value
from .._support.console import TAKES_RUNS, Format, FormatOption, make_printable, parse_run, say

app = console.make_app("Queues commands, and runs them here or on Slurm.")

Command = Annotated[str, Argument(help="In quotes, with {name} for a param. No shell reads it.")]
Description = Annotated[str, Option(help="To select by; it may hold {name} too.")]
Cpus = Annotated[int, Option(help="Cores for each job.")]
Gpus = Annotated[int, Option(help="GPUs for each job.")]
Archive = Annotated[bool, Option("--archive", help="Run in a copy of the source as it is now.")]
Chosen = Annotated[list[str], Argument(help="Job names or descriptions, with * for anything.")]
Pattern = Annotated[str, Argument(help="A description or a name, with * for anything.")]
Maximize = Annotated[list[str] | None, Option(help="A measure, such as eelo or score; repeatable.")]
Minimize = Annotated[list[str] | None, Option(help="A measure, such as flops; repeatable.")]
Slots = Annotated[int | None, Option(help="Cores to fill.  [default: all]")]
_DEVICES = "GPUs to fill: 0,1, or 0,0 for two jobs on one.  [default: all]"
Devices = Annotated[str | None, Option("--devices", help=_DEVICES)]


def _parse_values(text: str) -> Any:
    """Reads one param's values in a grid: `A,B,C`, a JSON list, or whole numbers as in `1..5`."""
    if ends := re.fullmatch(r"\s*(-?\d{1,9})\.\.(-?\d{1,9})\s*", text):
        return range(int(ends[1]), int(ends[2]) + 1)
    if re.fullmatch(r"\s*[-.\de]+\.\.[-.\de]+(:log)?\s*", text):
        raise TrackingError(f"A grid cannot take the range {text}; list its values with commas.")
    if isinstance(parsed := parse_value(text), list):
        return parsed
    if not all(parts := [part.strip() for part in text.split(",")]):
        raise TrackingError(f"{text!r} has an empty value; write them like 16,32.")
    return [parsed] if isinstance(parsed, dict) else list(map(parse_value, parts))


def _parse_range(text: str) -> Any:
    """Reads one param's entry in a space: `LOW..HIGH`, perhaps with `:log`, or else its choices."""
    if ends := re.fullmatch(r"\s*([-+.\de]*?\d)\.\.([-+.\de]+)(:log)?\s*", text):
        low, high = map(parse_value, ends.group(1, 2))
        return {"low": low, "high": high, "log": bool(ends[3])}
    return _parse_values(text)


def parse_devices(text: str | None) -> list[str] | None:
    """Reads `--devices`: None for all the GPUs, an empty list for `none`, or else their ids."""
    return None if text in (None, "all") else re.findall(r"[^,\s]+", str(text).removeprefix("none"))


def _format_params(params: dict[str, Any]) -> str:
    return " ".join(f"{k}={json.dumps(value, ensure_ascii=False)}" for k, value in params.items())


def _format_event(event: jobs.Event) -> str:
    return make_printable(f"{event.id} {event.at[:19]} {event.job} {event.kind}: {event.text}")


@app.command()
def submit(
    command: Command,
    param: Annotated[list[str] | None, make_param_option("NAME=VALUE")] = None,
    description: Description = "",
    cpus: Cpus = 1,
    gpus: Gpus = 0,
    archive: Archive = False,
) -> None:
    """Queues one job, and prints its name."""
    params = parse_assignments(param)
    print(jobs.submit(command, params, description, cpus=cpus, gpus=gpus, archive=archive))


@app.command()
def sweep(
    command: Command,
    param: Annotated[list[str], make_param_option("NAME=A,B,C or NAME=1..5")],
    description: Description = "",
    cpus: Cpus = 1,
    gpus: Gpus = 0,
    archive: Archive = False,
    max_points: Annotated[int, Option(help="A bigger grid is refused.")] = 10_000,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what is missing.")] = False,
) -> None:
    """Queues each point of a grid that has not been queued or run."""
    options = {key: value for key, value in locals().items() if key != "param"}
    grid = parse_assignments(param, _parse_values)
    new = jobs.sweep(grid=grid, **options)
    for name, params in new.items():
        print(make_printable(("" if dry_run else f"{name} ") + _format_params(params)))
    total, verb = math.prod(map(len, grid.values())), "Would queue" if dry_run else "Queued"
    advice = "; this description has had the rest, so change it to run them again"
    rest = advice if len(new) < total else ""
    say(f"{verb} {len(new)} of {total} points{rest}. `tracking jobs work` runs the queue.")


@app.command()
def work(
    cpus: Slots = None,
    gpus: Devices = None,
    slurm: Annotated[bool, Option("--slurm", help="Hand the jobs to Slurm.")] = False,
    option: Annotated[
        list[str] | None, Option(help="One of submitit's for Slurm: partition=gpu; repeatable.")
    ] = None,
    limit: Annotated[int, Option(help="The most jobs in Slurm at once.")] = 64,
    silence: Annotated[float, Option(help="Warn after this many seconds with no output.")] = 900,
    grace: Annotated[float, Option(help="Seconds from SIGTERM to SIGKILL.")] = 10,
    once: Annotated[bool, Option("--once", help="Make one pass, and stop.")] = False,
    forever: Annotated[bool, Option("--forever", help="Wait for more jobs.")] = False,
) -> None:
    """Runs the queue until it is empty. Stopping this leaves the jobs running."""
    if option and not slurm:
        raise TrackingError("--option is for Slurm; add --slurm.")
    options = parse_assignments(option) if slurm else None
    devices = parse_devices(gpus)
    supervisor = jobs.Supervisor(
        cpus=cpus, gpus=devices, slurm=options, limit=limit, silence=silence, grace=grace
    )
    kinds = Counter[str]()

    def show(event: jobs.Event) -> None:
        kinds[event.kind] += 1
        print(_format_event(event), flush=True)

    try:
        if once:
            supervisor.tick()
        else:
            supervisor.work(forever=forever, on_event=show)
    finally:
        counts = Counter(job.status for job in jobs.jobs().values())
        say(f"Jobs: {', '.join(f'{n} {status}' for status, n in counts.items()) or 'none'}.")
    raise Exit(int(bool(kinds["failed"] or kinds["lost"] or (counts["fresh"] and not once))))


@app.command()
@console.allow_any_text()
def ls(
    description: Pattern = "*",
    status: Annotated[str | None, Option(help="Only those with this status.")] = None,
    style: FormatOption = Format.table,
) -> None:
    """Lists jobs, oldest first."""
    import pandas as pd

    columns = ["job", "status", "exit_code", "seconds", "description", "params", "reason"]
    if style is not Format.table:
        columns += ["command", "submitted", "started", "ended", "host"]
    rows = []
    for job in jobs.jobs(status, description).values():
        row = vars(job) | {"job": job.name, "seconds": job.seconds}
        row |= {"command": shlex.join(job.command), "reason": job.reason or ", ".join(job.warnings)}
        rows.append(row | {"params": _format_params(job.params)} if style is Format.table else row)
    console.show(pd.DataFrame(rows, columns=columns, dtype=object), style)


@app.command(**TAKES_RUNS)
def log(
    job: Annotated[str, Argument(help="A job's name, a part of it, or -1 for the newest.")],
    tail: Annotated[int | None, Option(help="Only this many last lines.")] = None,
) -> None:
    """Prints a job's output."""
    for line in jobs.log(parse_run(job), tail=tail).expandtabs().split("\n")[:-1]:
        print(make_printable(line))


def _report_jobs(names: list[str], done: str, needs: str) -> None:
    """Prints the jobs that were changed. If none was, it says what status that `needs`."""
    if not names:
        raise TrackingError(f"None of those jobs is {needs}; see `tracking jobs ls`.")
    print(*(f"{done} {name}" for name in names), sep="\n")


@app.command(**TAKES_RUNS)
def cancel(selection: Chosen) -> None:
    """Cancels jobs. An active one gets SIGTERM, and then SIGKILL."""
    names = [name for text in selection for name in jobs.cancel(parse_run(text))]
    _report_jobs(names, "Cancelled", "fresh or active")


@app.command(**TAKES_RUNS)
def retry(selection: Chosen) -> None:
    """Makes failed and lost jobs fresh again, or one cancelled job."""
    names = [name for text in selection for name in jobs.retry(parse_run(text))]
    _report_jobs(names, "Queued", "failed or lost")


@app.command()
@console.allow_any_text()
def events(
    after: Annotated[int, Option(help="The last id that you have seen.")] = 0,
    job: Annotated[str | None, Option(help="Only this job's.")] = None,
    follow: Annotated[bool, Option("--follow", help="Print new ones as they come.")] = False,
    style: FormatOption = Format.table,
) -> None:
    """Prints what has happened, with warnings and notes."""
    import pandas as pd

    name = None if job is None else jobs.job(parse_run(job)).name
    while follow:
        for event in jobs.events(after, name):
            after = event.id
            text = json.dumps(vars(event)) if style is Format.json else _format_event(event)
            print(text, flush=True)
        time.sleep(1)
    rows = map(vars, jobs.events(after, name))
    console.show(pd.DataFrame(rows, columns=["id", "at", "job", "kind", "text"]), style)


@app.command()
@console.allow_any_text()
def results(
    description: Pattern = "*",
    maximize: Maximize = None,
    minimize: Minimize = None,
    style: FormatOption = Format.table,
) -> None:
    """Prints finished jobs' params and measures, or with measures to weigh, their Pareto front."""
    table, goals = jobs.results(description), [*(maximize or ()), *(minimize or ())]
    units = table.attrs["units"]
    if goals:
        table = jobs.pareto(table, maximize=maximize or (), minimize=minimize or ())
    if style is Format.table:
        params = [name for job in jobs.jobs(None, description).values() for name in job.params]
        params += [f"params.{name}" for name in params]
        rated = [stored_ratings.RULES, stored_ratings.CONDITIONS, "eelo", *units, "flops"]
        table = table.filter(list(dict.fromkeys(["status", "seconds", *params, *rated, *goals])))
    console.show(table, style)


@app.command()
@console.allow_any_text()
def suggest(
    param: Annotated[list[str], make_param_option("NAME=A,B,C or NAME=LOW..HIGH[:log]")],
    description: Pattern = "*",
    maximize: Maximize = None,
    minimize: Minimize = None,
    seed: Annotated[int | None, Option(help="Makes them repeatable.")] = None,
    style: FormatOption = Format.table,
) -> None:
    """Proposes three points to try next. It launches nothing."""
    import pandas as pd

    goals: dict[str, Any] = {"maximize": maximize or (), "minimize": minimize or ()}
    found = jobs.suggest(parse_assignments(param, _parse_range), description, seed=seed, **goals)
    spell = _format_params if style is Format.table else dict
    rows = [(each.source, spell(each.params)) for each in found]
    console.show(pd.DataFrame(rows, columns=["source", "params"]), style)
