"""Looks for signs that a job is wasting its slot."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from .._errors import TrackingError
from .._support.progress import clock
from ..stats import _channel
from . import _attempts, _queue
from ._queue import Job


def _diverged(run: Path) -> Iterator[str]:
    """Yields a message for each of a run's loss channels that holds NaN or infinity."""
    for channel in _channel.listing(run):
        if "loss" in channel.name.casefold():
            import numpy as np

            from ..stats import _records

            records = _records.load(channel)
            values = records.values
            if channel.kind == "histogram":  # it counts such values, and is itself NaN when empty
                values = np.where(values[:, [channel.fields.index("nonfinite")]] > 0, np.nan, 0)
            for row in np.flatnonzero(~np.isfinite(values).all(1))[:1]:
                value = next(v for v in values[row] if not np.isfinite(v))
                value = "not all finite" if channel.kind == "histogram" else value
                step = (
                    ""
                    if records.steps[row] == _channel.NO_STEP
                    else f" at step {records.steps[row]}"
                )
                yield f"{channel.name} is {value}{step} in run {run.name}"


def _last_sign(stem: Path, runs: list[Path]) -> float:
    """Returns the Unix time at which an attempt last started, printed or logged anything."""
    paths = [Path(f"{stem}.started"), Path(f"{stem}.log")]
    paths += [path for run in runs for part in ("stats/*/*", "logs/*") for path in run.glob(part)]
    return max((os.stat(path).st_mtime for path in paths if path.exists()), default=time.time())


def signs(folder: Path, job: Job, silence: float) -> dict[str, str]:
    """Returns the text of each warning that applies to a job now, by the warning's kind."""
    stem, found = _queue.stem(folder, job), {}
    runs = [folder.parent / "runs" / run for run in _queue.runs_of(folder, job)]
    with contextlib.suppress(TrackingError, OSError):  # a damaged run must not stop the queue
        for run in runs if "diverged" not in job.warnings else ():
            if text := next(_diverged(run), None):
                found["diverged"] = text
        if job.backend == "slurm" and _attempts.read(stem, "started").get("requeued"):
            found["requeued"] = "was requeued by Slurm, and ran its command again"
        ended = _attempts.has(stem, "exit") or _attempts.has(stem, "stopped")
        if _attempts.has(stem, "started") and not ended:
            quiet = time.time() - _last_sign(stem, runs)
            if quiet > silence:
                found["silent"] = f"has printed and logged nothing for {clock(quiet)}"
    return found
