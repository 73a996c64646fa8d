"""Trains an agent by self-play, and records it as a run."""

from __future__ import annotations

import contextlib
import logging
import math
import sys
import time
import warnings
import zlib
from typing import Any

import torch

from tracking import TrackingError, archive, logs, runs, stats, storage
from tracking._support.progress import Meter, clock

from .. import common
from .._errors import ArenaError, whole
from .._kernels import hardware
from .._params import DEFAULT_GAME
from . import start
from .selfplay_learner import Learner, Report, first_positions, multiply_adds

# The latest state is saved after each tenth of the time so far, within these limits.
_LATEST_SECONDS = (2.0, 60.0)
_log = logging.getLogger(__name__)


def _learner(begin: start.Start, device: torch.device) -> Learner:
    params = begin.params
    torch.manual_seed(zlib.crc32(f"{params['seed']} {begin.counters['n_samples']}".encode()))
    world = first_positions(lambda n: common._world(params, n, device), params["n_envs"])
    network = common._network(params, world, begin.state).to(device)
    learner = Learner(world, network, params["nodes"], params["c"], params["lr"])
    if begin.state is not None:
        common._load(network, begin.state, f"The checkpoint of {begin.run or begin.parent}")
        if "moments" in begin.state:
            groups = learner.optimizer.state_dict()["param_groups"]
            learner.optimizer.load_state_dict(
                {"state": begin.state["moments"], "param_groups": groups}
            )
    # Compiling the kernels is no part of the run's training time.
    world.step(learner.agent(world).actions)
    return learner


def _description(params: dict[str, Any]) -> str:
    game, size = params["game"], params["boardsize"]
    return f"main/{size}" if game == DEFAULT_GAME else f"main/{game}" + (f"-{size}" if size else "")


def _new_run(begin: start.Start, description: str | None) -> str:
    params = begin.params
    if description is None and begin.parent:
        description = runs.info(begin.parent)["description"]
    if description is None:
        description = _description(params)
    suffix = f"{params['game']}{params['boardsize'] or ''}-w{params['width']}-d{params['depth']}"
    origin: dict[str, Any] = {"parent_snapshot": begin.parent_snapshot} if begin.parent else {}
    return runs.new_run(
        suffix[-100:], description=description, params=params, parent=begin.parent, **origin
    )


def _archive(run: str) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):  # the log tells of it instead
            made = archive.archive(run)
        _log.info("Archived %d files, and left out %s", len(made.files), made.left_out or "none")
    except TrackingError as error:
        warnings.warn(f"Training without an archive of the source: {error}", stacklevel=3)


def _watching(run: str, watch: bool) -> contextlib.AbstractContextManager[Any]:
    if not watch:
        return contextlib.nullcontext()
    from .. import tournament

    return tournament.watch(run)


class _Recorder:
    """Keeps a run's counters, and writes its stats and checkpoints."""

    def __init__(self, run: str, learner: Learner, begin: start.Start) -> None:
        self.run, self.learner, self.target = run, learner, begin.target
        self.n_envs, self.ratio = begin.params["n_envs"], begin.params["snapshot_ratio"]
        self.cost = begin.params["nodes"] * multiply_adds(learner.network, learner.world)
        self.counters = dict(begin.counters)
        held = storage.snapshots(run).values()
        self.saved = max((about.get("n_samples", 0) for about in held), default=0)
        self.latest = self.ticked = time.monotonic()

    @property
    def samples(self) -> int:
        return self.counters["n_samples"]

    def count(self, report: Report) -> None:
        now = time.monotonic()
        self.counters["n_samples"] += self.n_envs
        self.counters["n_flops"] += self.n_envs * self.cost
        self.counters["runtime"] += now - self.ticked
        self.ticked, step = now, self.samples
        with stats.defer():
            stats.mean("loss.policy", report.policy_loss, step=step)
            stats.mean("loss.value", report.value_loss, step=step)
            stats.mean("policy-entropy", report.entropy, step=step)
            stats.mean_percent("wins.seat-0", report.first_seat_wins, report.games, step=step)
            stats.rate("rate.games", report.games, step=step)
            stats.rate("rate.samples", self.n_envs, step=step)
            stats.last("count.samples", step, step=step)

    def _state(self) -> dict[str, Any]:
        weights = self.learner.network.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise ArenaError(f"Run {self.run} has diverged to NaN; fork it with a lower lr.")
        moments = self.learner.optimizer.state_dict()["state"]
        return {"agent": weights, "moments": moments}

    def save_latest(self) -> None:
        storage.save_latest(self.run, {**self._state(), **self.counters})
        self.latest = time.monotonic()

    def save(self, *, last: bool) -> None:
        # One that falls just short of the end would be the last one's twin.
        due = self.samples >= self.saved * self.ratio
        if (last and self.saved < self.samples) or (
            due and (not self.saved or self.samples * self.ratio**0.25 <= self.target)
        ):
            idx = storage.save_snapshot(self.run, self._state(), **self.counters)
            self.saved = self.samples
            _log.info("Saved snapshot %d at %d samples", idx, self.samples)
        pause = min(max(self.counters["runtime"] / 10, _LATEST_SECONDS[0]), _LATEST_SECONDS[1])
        if last or time.monotonic() - self.latest > pause:
            self.save_latest()


def _loop(recorder: _Recorder, seconds: float, meter: Meter | None) -> None:
    began, first = time.monotonic(), recorder.samples
    fraction = 0.0
    while fraction < 1:
        recorder.count(recorder.learner.step())
        spent, done = time.monotonic() - began, recorder.samples - first
        fraction = min(1.0, max(done / (recorder.target - first), spent / seconds))
        recorder.save(last=fraction == 1)
        if meter:
            left = clock(spent * (1 - fraction) / fraction)
            text = f"{recorder.samples:,} samples, {done / spent:,.0f} samples/s, {left} left"
            meter.show(fraction, text, last=fraction == 1)


def train(
    boardsize: int | None = None,
    width: int | None = None,
    depth: int | None = None,
    nodes: int | None = None,
    *,
    samples: int | None = None,
    seconds: float | None = None,
    game: str | None = None,
    max_moves: int | None = None,
    network: str | None = None,
    c: float | None = None,
    lr: float | None = None,
    n_envs: int | None = None,
    snapshot_ratio: float | None = None,
    seed: int | None = None,
    description: str | None = None,
    resume: str | int | None = None,
    parent: str | int | None = None,
    snapshot: int | None = None,
    device: str | torch.device = "auto",
    watch: bool = False,
    progress: bool = True,
) -> str:
    """Trains an agent by self-play for `samples` more moves, or `seconds`, and returns its run.

    `resume` goes on with a run from where it stopped. `parent` starts a new run from that run's
    `snapshot`, by default its newest. What is left as None comes from that run, or else has the
    default in docs/training.md. `watch` rates the newest weights meanwhile, as `arena.watch` does.
    """
    shape = {
        "game": game,
        "boardsize": boardsize,
        "max_moves": max_moves,
        "network": network,
        "width": width,
        "depth": depth,
    }
    recipe = {"nodes": nodes, "c": c, "lr": lr, "n_envs": n_envs, "seed": seed}
    recipe["snapshot_ratio"] = snapshot_ratio
    given = {key: value for key, value in (shape | recipe).items() if value is not None}
    device = hardware.resolve(device)
    if seconds is not None and not seconds > 0:
        raise ArenaError(f"seconds must be above 0, not {seconds!r}.")
    more = seconds and math.inf if samples is None else whole("samples", samples, 1)
    if resume is not None and (parent not in (None, "") or description is not None):
        raise ArenaError(
            "resume goes on with a run as it is, so it takes no parent or description."
        )
    if parent not in (None, ""):
        begin = start.fork(parent, -1 if snapshot is None else snapshot, given, more, device)
    elif snapshot is not None:
        raise ArenaError("snapshot says where a fork starts; name its run with parent.")
    else:
        begin = (
            start.fresh(given, more, device)
            if resume is None
            else start.resume(resume, given, more, device)
        )

    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        learner = _learner(begin, device)  # before the run, so that bad params leave none behind
        run = begin.run or _new_run(begin, description)
        with runs.update(run) as about:
            about["target_samples"] = None if math.isinf(begin.target) else begin.target
        rewind = begin.counters["n_samples"] if begin.run else None
        with stats.to_run(run, resume_step=rewind), logs.to_run(run), _watching(run, watch):
            _log.info("Training on %s with %s", device, begin.params)
            if not begin.run:
                _archive(run)
            recorder = _Recorder(run, learner, begin)
            if begin.parent:  # so that a fork that is killed at once still resumes from its parent
                recorder.save_latest()
            try:
                _loop(recorder, seconds or math.inf, Meter() if progress else None)
            except KeyboardInterrupt:
                recorder.save(last=recorder.samples >= begin.target)
                recorder.save_latest()
                if progress:
                    print(f"\nStopped. To go on: arena train --resume {run}", file=sys.stderr)
                raise
    return run
