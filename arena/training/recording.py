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
from dataclasses import dataclass, field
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
        try:
            if not begin.run:
                with warnings.catch_warnings(action="ignore"):  # the log tells of it instead
                    made = archive.archive(run)
                left_out = made.left_out or "none"
                _log.info("Archived %d files, and left out %s", len(made.files), left_out)
        except TrackingError as error:
            warnings.warn(f"Training without an archive of the source: {error}", stacklevel=5)
        yield


@dataclass
class Recorder:
    """Keeps a run's counters, and saves a snapshot each time that its samples grow by a ratio.

    The run also keeps its latest state, which has the counters and the optimizer's moments too.
    Self-play's snapshots have the moments as well, so that a fork can start from any of them.
    """

    run: str
    begin: Start
    network: torch.nn.Module
    optimizer: torch.optim.Optimizer
    command: Sequence[str]  # `train` or `ppo`, with any options that it needs to resume
    extras: dict[str, Any] = field(default_factory=dict)  # for every checkpoint to hold

    def __post_init__(self) -> None:
        self._is_ppo = self.command[0] == "ppo"
        self._counters = dict(self.begin.counters)
        snapshots = storage.snapshots(self.run).values()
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

    def _get_state(self, *, moments: bool) -> dict[str, Any]:
        state = {"agent": self.network.state_dict(), **self.extras}
        if not all(tensor.isfinite().all() for tensor in state["agent"].values()):
            raise ArenaError(f"Run {self.run} has diverged to NaN; train again with a lower lr.")
        return state | {"moments": self.optimizer.state_dict()["state"]} if moments else state

    def save_snapshot(self) -> None:
        state = self._get_state(moments=not self._is_ppo)
        idx = storage.save_snapshot(self.run, state, **self._counters)
        self._saved = self.samples
        _log.info("Saved snapshot %d at %d samples", idx, self.samples)

    def save_latest(self) -> None:
        began = time.monotonic()
        storage.save_latest(self.run, self._get_state(moments=True) | self._counters)
        self._latest_at = time.monotonic()
        self._saving_seconds = self._latest_at - began

    def _save_if_due(self, *, last: bool) -> None:
        """Saves a snapshot, and the latest state, when due or at the `last` step."""
        ratio = 2.0 if self._is_ppo else self.begin.params["snapshot_ratio"]
        grown = self.samples >= self._saved * ratio
        # A snapshot just short of the end would be nearly the same as the last one.
        apart = not self._saved or self.samples * ratio**0.25 <= self.begin.target
        if self._saved < self.samples and (last or (grown and apart)):
            self.save_snapshot()
        pause = min(max(self._counters["runtime"] / 10, _LATEST_SECONDS[0]), _LATEST_SECONDS[1])
        pause = max(pause, 10 * self._saving_seconds)  # a language model's state is large
        if last or time.monotonic() - self._latest_at > pause:
            self.save_latest()

    def train(self, step: Callable[[], str], seconds: float | None, *, progress: bool) -> None:
        """Calls `step` until the target or the time is reached. An interruption loses nothing.

        `step` learns, calls `count_step`, and returns any text for the progress line.
        """
        began, first, fraction = time.monotonic(), self.samples, 0.0
        meter, target = Meter() if progress else None, self.begin.target
        try:
            while fraction < 1:
                note = step()
                spent, done = time.monotonic() - began, self.samples - first
                fraction = min(1.0, max(done / (target - first), spent / (seconds or math.inf)))
                self._save_if_due(last=fraction == 1)
                if meter:
                    text = f"{self.samples:,} samples, {done / spent:,.0f} samples/s, {note}"
                    left = clock(spent * (1 - fraction) / fraction)
                    meter.show(fraction, f"{text}{left} left", last=fraction == 1)
        except (KeyboardInterrupt, AgentError):
            self._save_if_due(last=(last := self._is_ppo or self.samples >= target))
            if not last:
                self.save_latest()
            if progress:
                entries = _registry.collect_entries(self.begin.params).values()
                words = ["arena", self.command[0], "--resume", self.run]
                for name in dict.fromkeys(e.origin.name for e in entries if e.origin.name):
                    words += ["--plugin", name]
                command = shlex.join([*words, *self.command[1:]])
                print(f"\nStopped. To go on: {command}", file=sys.stderr)
            raise
