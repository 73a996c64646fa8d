"""A trainer's run, and the loop that counts its samples and saves its checkpoints."""

from __future__ import annotations

import contextlib
import logging
import math
import shlex
import sys
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from tracking import TrackingError, archive, logs, runs, stats, storage
from tracking._shared import Meter, clock

from .. import _registry
from .._errors import AgentError, ArenaError
from .starting import Start, read_counters

# The latest state is saved after each tenth of the time so far, within these limits.
_LATEST_SECONDS = (2.0, 60.0)
_log = logging.getLogger(__name__)


def prepare_run(begin: Start, suffix: str, description: str, **params: Any) -> str:
    """Returns the run to train in, with its budget noted. A new one also gets these `params`."""
    about: dict[str, Any] = {"target_samples": None if math.isinf(begin.target) else begin.target}
    if begin.run:
        with runs.update(begin.run) as info:
            info.update(about)
        return begin.run
    if begin.parent:
        about |= {"parent": begin.parent, "parent_snapshot": begin.parent_snapshot}
    about |= _registry.build_run_keywords(begin.params | params)
    return runs.new_run(suffix, description=description, **about)


@contextlib.contextmanager
def open_run(run: str, begin: Start, device: torch.device) -> Iterator[None]:
    """Sends stats and logs to the run within the block. A new run's source is archived first."""
    rewind = begin.counters["n_samples"] if begin.run else None
    with stats.to_run(run, resume_step=rewind), logs.to_run(run):
        _log.info("Training on %s with %s", device, runs.info(run)["params"])
        if not begin.run:
            _archive_source(run)
        yield


def _archive_source(run: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the log tells of it instead
            made = archive.archive(run)
        _log.info("Archived %d files, and left out %s", len(made.files), made.left_out or "none")
    except TrackingError as error:
        warnings.warn(f"Training without an archive of the source: {error}", stacklevel=6)


class Recorder:
    """Keeps a run's counters, and saves a snapshot each time that its samples grow by `ratio`.

    `state` returns a snapshot, with the network's weights under "agent". The run also keeps its
    latest state, which has the counters and the optimizer's moments too. `command` is the arena's
    command that resumes from that, with any options.
    """

    def __init__(
        self,
        run: str,
        begin: Start,
        state: Callable[[], dict[str, Any]],
        optimizer: torch.optim.Optimizer,
        command: Sequence[str],
        *,
        ratio: float = 2.0,
        snapshot_at_stop: bool = False,
    ) -> None:
        self._run, self._state, self._optimizer = run, state, optimizer
        self._params, self._command = begin.params, command
        self._target, self._counters = begin.target, dict(begin.counters)
        self._ratio, self._snapshot_at_stop = ratio, snapshot_at_stop
        snapshots = storage.snapshots(run).values()
        self._saved = max((read_counters(about)["n_samples"] for about in snapshots), default=0)
        self._latest_at = self._counted_at = time.monotonic()
        self._saving_seconds = 0.0

    @property
    def samples(self) -> int:
        return self._counters["n_samples"]

    def count_step(self, samples: int, flops: int) -> int:
        """Adds one step's work, and returns the samples so far, which are the step to log at."""
        now = time.monotonic()
        self._counters["n_samples"] += samples
        self._counters["n_flops"] += flops
        self._counters["runtime"] += now - self._counted_at
        self._counted_at = now
        stats.rate("rate.samples", samples, step=self.samples)
        stats.last("count.samples", self.samples, step=self.samples)
        return self.samples

    def _get_state(self) -> dict[str, Any]:
        """Returns the state to save, or raises if the weights are no longer finite."""
        state = self._state()
        if not all(tensor.isfinite().all() for tensor in state["agent"].values()):
            raise ArenaError(f"Run {self._run} has diverged to NaN; train again with a lower lr.")
        return state

    def save_snapshot(self) -> None:
        idx = storage.save_snapshot(self._run, self._get_state(), **self._counters)
        self._saved = self.samples
        _log.info("Saved snapshot %d at %d samples", idx, self.samples)

    def save_latest(self) -> None:
        began, moments = time.monotonic(), self._optimizer.state_dict()["state"]
        storage.save_latest(self._run, self._get_state() | {"moments": moments} | self._counters)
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

    def _repeat_steps(self, step: Callable[[], str], seconds: float, meter: Meter | None) -> None:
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

        `step` learns, calls `count_step`, and returns any text for the progress line.
        """
        try:
            self._repeat_steps(step, seconds or math.inf, Meter() if progress else None)
        except (KeyboardInterrupt, AgentError):
            self._save_if_due(last=(last := self._snapshot_at_stop or self.samples >= self._target))
            if not last:
                self.save_latest()
            if progress:
                print(f"\nStopped. To go on: {self._format_command()}", file=sys.stderr)
            raise

    def _format_command(self) -> str:
        """Returns the command line that goes on with the run, with the plug-ins that it needs."""
        plugins = dict.fromkeys(
            e.origin.name for e in _registry.collect_entries(self._params).values()
        )
        flags = [word for name in plugins if name for word in ("--plugin", name)]
        command, *options = self._command
        return shlex.join(["arena", command, "--resume", self._run, *flags, *options])
