"""Looks for signs that a job is wasting its slot."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

from .._errors import TrackingError
from .._support.progress import clock
from ..stats import _channel
from . import _queue
from ._attempts import Attempt


def _describe_divergences(run: Path) -> Iterator[str]:
    """Yields a message for each of a run's loss channels that holds NaN or infinity."""
    for channel in _channel.list_channels(run):
        if "loss" in channel.name.casefold():
            import numpy as np

            from ..stats import _records

            records = _records.load(channel)
            values = records.values
            if channel.kind == "histogram":  # it counts such values, and is itself NaN when empty
                values = np.where(values[:, [channel.fields.index("nonfinite")]] > 0, np.nan, 0)
            for row, column in np.argwhere(~np.isfinite(values))[:1]:
                value = "not all finite" if channel.kind == "histogram" else values[row, column]
                step = records.steps[row]
                when = "" if step == _channel.NO_STEP else f" at step {step}"
                yield f"{channel.name} is {value}{when} in run {run.name}"


def update_warnings(attempt: Attempt, silence: float) -> None:
    """Adds the warnings that a job deserves, and clears `silent` if it has woken.

    It reads the job's runs outside the queue's lock, since runs can be big.
    """
    folder, had, found = attempt.folder, set(attempt.job.warnings), {}
    runs = [folder.parent / "runs" / run for run in _queue.list_runs(folder, attempt.job)]
    with contextlib.suppress(TrackingError, OSError):  # a damaged run must not stop the queue
        for run in runs if "diverged" not in had else ():
            if text := next(_describe_divergences(run), None):
                found["diverged"] = text
        if attempt.job.backend == "slurm" and attempt.read("started").get("requeued"):
            found["requeued"] = "was requeued by Slurm, and ran its command again"
        if attempt.has("started") and not (attempt.has("exit") or attempt.has("stopped")):
            paths = [attempt.path("started"), attempt.path("log")]
            paths += [p for run in runs for part in ("stats/*/*", "logs/*") for p in run.glob(part)]
            written = [path.stat().st_mtime for path in paths if path.exists()]
            if written and (quiet := time.time() - max(written)) > silence:
                found["silent"] = f"has printed and logged nothing for {clock(quiet)}"
    woke = "silent" in had and "silent" not in found and not attempt.has("exit")
    if not woke and found.keys() <= had:
        return
    with _queue.open_queue(folder, write=True) as queue:
        if job := queue.reload_active(attempt.job):
            for kind, text in found.items():
                job = queue.warn_once(job, kind, text)
            if woke:
                queue.change_job(job, warnings=[kind for kind in job.warnings if kind != "silent"])
