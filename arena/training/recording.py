"""The loop that every learner is trained in, which counts its samples and saves its checkpoints."""

from __future__ import annotations

import logging
import math
import shlex
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from tracking import TrackingError, archive, stats, storage
from tracking._support.progress import Meter, clock

from .. import _registry
from .._errors import AgentError, ArenaError

COUNTERS = ("n_samples", "n_flops", "runtime")
# The latest state is saved after each tenth of the time so far, within these limits.
_LATEST_SECONDS = (2.0, 60.0)
_log = logging.getLogger(__name__)


def counters_of(source: dict[str, Any]) -> dict[str, Any]:
    """Returns the counters in a checkpoint or in a snapshot's metadata. A missing one is 0."""
    counters = {key: source.get(key) or 0 for key in COUNTERS}
    for key, value in counters.items():
        if not (isinstance(value, int | float) and 0 <= value < math.inf):
            raise ArenaError(
                f"A checkpoint's {key} must be a count, not {value!r:.60}; "
                "correct it with storage.annotate."
            )
    return counters


def resume_command(command: str, run: str, params: dict[str, Any], *more: str) -> str:
    """Returns the command line that goes on with a run, with the plug-ins that it needs."""
    plugins = dict.fromkeys(e.origin.name for e in _registry.entries_for(params).values())
    flags = [word for name in plugins if name for word in ("--plugin", name)]
    return shlex.join(["arena", command, "--resume", run, *flags, *more])


def archive_source(run: str) -> None:
    """Archives the source code with the run. A failure is only a warning."""
    try:
        with warnings.catch_warnings(action="ignore"):  # the log tells of it instead
            made = archive.archive(run)
        _log.info("Archived %d files, and left out %s", len(made.files), made.left_out or "none")
    except TrackingError as error:
        warnings.warn(f"Training without an archive of the source: {error}", stacklevel=4)


class Recorder:
    """Keeps a run's counters, and saves a snapshot each time that its samples grow by `ratio`.

    `state` returns the checkpoint, with the network's weights under "agent". Training ends at
    `target` samples. The run also keeps its latest state, with the counters, and `resuming` is the
    command that goes on from that. `extras` returns what the latest state holds and snapshots do
    not.
    """

    def __init__(
        self,
        run: str,
        state: Callable[[], dict[str, Any]],
        *,
        target: float,
        ratio: float = 2.0,
        counters: dict[str, Any] | None = None,
        resuming: str,
        extras: Callable[[], dict[str, Any]] = dict,
        snapshot_at_stop: bool = False,
    ) -> None:
        self._run, self._state, self._extras = run, state, extras
        self._resuming, self._snapshot_at_stop = resuming, snapshot_at_stop
        self._target, self._ratio = target, ratio
        self._counters = dict(counters or dict.fromkeys(COUNTERS, 0))
        snapshots = storage.snapshots(run).values()
        self._saved = max((counters_of(about)["n_samples"] for about in snapshots), default=0)
        self._latest_at = self._counted_at = time.monotonic()
        self._saving_seconds = 0.0

    @property
    def samples(self) -> int:
        return self._counters["n_samples"]

    def count(self, samples: int, flops: int) -> int:
        """Adds one step's work, and returns the samples so far, which are the step to log at."""
        now = time.monotonic()
        self._counters["n_samples"] += samples
        self._counters["n_flops"] += flops
        self._counters["runtime"] += now - self._counted_at
        self._counted_at = now
        stats.rate("rate.samples", samples, step=self.samples)
        stats.last("count.samples", self.samples, step=self.samples)
        return self.samples

    def _checkpoint(self) -> dict[str, Any]:
        """Returns the state to save, or raises if the weights are no longer finite."""
        state = self._state()
        if not all(tensor.isfinite().all() for tensor in state["agent"].values()):
            raise ArenaError(f"Run {self._run} has diverged to NaN; train again with a lower lr.")
        return state

    def save_snapshot(self) -> None:
        idx = storage.save_snapshot(self._run, self._checkpoint(), **self._counters)
        self._saved = self.samples
        _log.info("Saved snapshot %d at %d samples", idx, self.samples)

    def save_latest(self) -> None:
        began = time.monotonic()
        storage.save_latest(self._run, {**self._checkpoint(), **self._extras(), **self._counters})
        self._latest_at = time.monotonic()
        self._saving_seconds = self._latest_at - began

    def _save_if_due(self, *, last: bool) -> None:
        """Saves a snapshot, and the latest state, when due or at the `last` step."""
        grown = self.samples >= self._saved * self._ratio
        # A snapshot just short of the end would be nearly the same as the last one.
        apart = not self._saved or self.samples * self._ratio**0.25 <= self._target
        if self._saved < self.samples and (last or (grown and apart)):
            self.save_snapshot()
        pause = min(max(self._counters["runtime"] / 10, _LATEST_SECONDS[0]), _LATEST_SECONDS[1])
        pause = max(pause, 10 * self._saving_seconds)  # a language model's state is large
        if last or time.monotonic() - self._latest_at > pause:
            self.save_latest()

    def _loop(self, step: Callable[[], str], seconds: float, meter: Meter | None) -> None:
        began, first, fraction = time.monotonic(), self.samples, 0.0
        while fraction < 1:
            note = step()
            spent, done = time.monotonic() - began, self.samples - first
            fraction = min(1.0, max(done / (self._target - first), spent / seconds))
            self._save_if_due(last=fraction == 1)
            if meter:
                left = clock(spent * (1 - fraction) / fraction)
                text = f"{self.samples:,} samples, {done / spent:,.0f} samples/s, {note}{left} left"
                meter.show(fraction, text, last=fraction == 1)

    def train(self, step: Callable[[], str], seconds: float | None, *, progress: bool) -> None:
        """Calls `step` until the target or the time is reached. An interruption loses nothing.

        `step` learns, calls `count`, and returns any text for the progress line.
        """
        try:
            self._loop(step, seconds or math.inf, Meter() if progress else None)
        except (KeyboardInterrupt, AgentError):
            self._save_if_due(last=(last := self._snapshot_at_stop or self.samples >= self._target))
            if not last:
                self.save_latest()
            if progress:
                print(f"\nStopped. To go on: {self._resuming}", file=sys.stderr)
            raise
