"""Trains an agent by self-play, and records it as a run."""

from __future__ import annotations

import contextlib
import logging
import math
import zlib
from typing import Any

import torch

from tracking import logs, runs, stats

from .. import _loading, _registry
from .._errors import ArenaError, checked_int
from .._kernels import hardware
from .._params import DEFAULT_GAME
from . import start
from .recording import Recorder, archive_source
from .selfplay_learner import SelfPlayLearner, first_positions, multiply_adds

_log = logging.getLogger(__name__)


def _learner(begin: start.Start, device: torch.device) -> SelfPlayLearner:
    params = begin.params
    torch.manual_seed(zlib.crc32(f"{params['seed']} {begin.counters['n_samples']}".encode()))
    world = first_positions(lambda n: _registry.make_world(params, n, device), params["n_envs"])
    network = _registry.make_network(params, world, begin.state).to(device)
    learner = SelfPlayLearner(world, network, params["nodes"], params["c"], params["lr"])
    if begin.state is not None:
        _loading.load_weights(
            network, begin.state, f"The checkpoint of {begin.run or begin.parent}"
        )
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


def _watching(run: str, watch: bool) -> contextlib.AbstractContextManager[Any]:
    if not watch:
        return contextlib.nullcontext()
    from .. import tournament

    return tournament.watch(run)


def _record(
    run: str, learner: SelfPlayLearner, begin: start.Start, seconds: float | None, progress: bool
) -> None:
    params = begin.params
    flops = params["n_envs"] * params["nodes"] * multiply_adds(learner.network, learner.world)

    def state() -> dict[str, Any]:
        moments = learner.optimizer.state_dict()["state"]
        return {"agent": learner.network.state_dict(), "moments": moments}

    def learn() -> str:
        figures = learner.step()
        step = recorder.count(params["n_envs"], flops)
        with stats.defer():
            stats.mean("loss.policy", figures.policy_loss, step=step)
            stats.mean("loss.value", figures.value_loss, step=step)
            stats.mean("policy-entropy", figures.entropy, step=step)
            stats.mean_percent("wins.seat-0", figures.first_seat_wins, figures.games, step=step)
            stats.rate("rate.games", figures.games, step=step)
        return ""

    recorder = Recorder(
        run,
        state,
        target=begin.target,
        ratio=params["snapshot_ratio"],
        counters=begin.counters,
        resumable=True,
    )
    if begin.parent:  # so that a fork that is killed at once still resumes from its parent
        recorder.save_latest()
    recorder.train(learn, seconds, progress=progress)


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
    more = seconds and math.inf if samples is None else checked_int("samples", samples, minimum=1)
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
                archive_source(run)
            _record(run, learner, begin, seconds, progress)
    return run
