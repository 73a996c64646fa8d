"""Trains an agent by self-play, and records it as a run."""

from __future__ import annotations

import contextlib
import logging
import math
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from tracking import logs, runs, stats

from .. import _registry
from .._errors import ArenaError, refuse_exits
from .._kernels import hardware
from .._params import DEFAULT_GAME
from . import limits, network_params, start
from .recording import Recorder, archive_source, resume_command
from .selfplay_learner import (
    SelfPlayLearner,
    buffer_bytes,
    first_positions,
    learning_rate,
    multiply_adds,
)

_log = logging.getLogger(__name__)


def _learner(begin: start.Start, device: torch.device) -> SelfPlayLearner:
    """Builds the learner that training starts with, from fresh weights or from a checkpoint."""
    params = begin.params
    _registry.check_training_game(params)
    sample = _registry.make_world(params, 1, "cpu")
    limits.check_memory(params, sample, buffer_bytes(sample, params["n_envs"]), device)
    torch.manual_seed(zlib.crc32(f"{params['seed']} {begin.counters['n_samples']}".encode()))
    world = first_positions(lambda n: _registry.make_world(params, n, device), params["n_envs"])
    network = _registry.make_network(params, world, begin.state).to(device)
    learner = SelfPlayLearner(world, network, params["nodes"], params["c"], params["lr"])
    start.restore(begin, network, learner.optimizer)
    # Compiling the kernels is no part of the run's training time.
    world.step(learner.agent(world).actions)
    return learner


def _description(params: dict[str, Any]) -> str:
    """Returns a run's default description, such as `main/7` or `main/go-9`."""
    game, size = params["game"], params["boardsize"]
    return f"main/{size}" if game == DEFAULT_GAME else f"main/{game}" + (f"-{size}" if size else "")


def _new_run(begin: start.Start, description: str | None) -> str:
    params = begin.params
    if description is None and begin.parent:
        description = runs.info(begin.parent)["description"]
    if description is None:
        description = _description(params)
    sizes = (f"-{key[0]}{params[key]}" for key in ("width", "depth") if key in params)
    suffix = f"{params['game']}{params['boardsize'] or ''}{''.join(sizes)}"
    origin: dict[str, Any] = {"parent_snapshot": begin.parent_snapshot} if begin.parent else {}
    origin |= _registry.as_recorded(params)
    return runs.new_run(suffix[-100:], description=description, parent=begin.parent, **origin)


def _watching(run: str, watch: bool, **zero: Any) -> contextlib.AbstractContextManager[Any]:
    """Returns a context in which the run is watched, or one that does nothing."""
    if not watch:
        return contextlib.nullcontext()
    from .. import tournament

    return tournament.watch(run, skip_trial=True, **zero)  # it learns on this game's own encoding


@refuse_exits()  # within the run's block, which would take status 0 for a finish
def _record(
    run: str, learner: SelfPlayLearner, begin: start.Start, seconds: float | None, progress: bool
) -> None:
    """Trains to the end, logging each step's figures and saving the run's checkpoints."""
    params = begin.params
    flops = params["n_envs"] * params["nodes"] * multiply_adds(learner.network, learner.world)

    def state() -> dict[str, Any]:
        moments = learner.optimizer.state_dict()["state"]
        return {"agent": learner.network.state_dict(), "moments": moments}

    def learn() -> str:
        rate = learning_rate(params["lr"], params["final_lr"], recorder.samples)
        learner.optimizer.param_groups[0]["lr"] = rate
        figures = learner.step()
        step = recorder.count(params["n_envs"], flops)
        with stats.defer():
            stats.mean("loss.policy", figures.policy_loss, step=step)
            stats.mean("loss.value", figures.value_loss, step=step)
            stats.mean("policy-entropy", figures.entropy, step=step)
            stats.mean_percent(
                "wins.seat-0", figures.first_seat_wins, count=figures.games, step=step
            )
            stats.rate("rate.games", figures.games, step=step)
        return ""

    recorder = Recorder(
        run,
        state,
        target=begin.target,
        ratio=params["snapshot_ratio"],
        counters=begin.counters,
        resuming=resume_command("train", run, params),
    )
    if begin.parent:  # so that a fork that is killed at once still resumes from its parent
        recorder.save_latest()
    recorder.train(learn, seconds, progress=progress)


@refuse_exits()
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
    params: Mapping[str, Any] | None = None,
    c: float | None = None,
    lr: float | None = None,
    final_lr: float | None = None,
    n_envs: int | None = None,
    snapshot_ratio: float | None = None,
    seed: int | None = None,
    description: str | None = None,
    resume: str | int | None = None,
    parent: str | int | None = None,
    snapshot: int | None = None,
    device: str | torch.device = "auto",
    watch: bool = False,
    anchor: str | None = None,
    ladder: str = "near",
    progress: bool = True,
) -> str:
    """Trains an agent by self-play, and records it as a run.

    A snapshot is saved after the first step, each time that compute has grown by `snapshot_ratio`,
    and at the end. Ctrl-C saves a checkpoint to resume from. With `resume` or `parent`, a param
    that is left as None comes from that run, in place of the default given here. A fork does not
    inherit its seed. docs/training.md has more.

    Args:
        boardsize: The side of the board, from 2 to 19 for Hex. None is 7 for Hex, and for another
            game its own.
        width: The network's width, which for `resnet` is its channels. None is 64.
        depth: The network's number of residual blocks. None is 2.
        nodes: Search nodes for each move. None is 64.
        samples: How many more self-play moves to train for, rounded up to a whole step. None is no
            limit if `seconds` is given, and otherwise 1,000,000 or the rest of a resumed run's
            budget.
        seconds: Stop after this long, if `samples` is not reached first. None sets no limit.
        game: A built-in game such as `connect_four`, one of OpenSpiel's, or a registered game. None
            is `hex`.
        max_moves: The length at which an OpenSpiel game is drawn, counting both players' moves.
            None is the game's own limit, as in `arena.worlds.OpenSpiel.initial`.
        network: `fc`, `resnet` or a registered network's name. None is `fc`. Those two are
            `arena.agents.FCModel` and `ResNet`.
        params: The network's own params, by the names that it was registered with. They become
            params of the run. One that is left out has its constructor's default.
        c: The search constant in self-play. None is 0.5.
        lr: Adam's learning rate. None is 0.005.
        final_lr: After 524,288 samples, the rate falls in inverse proportion to the samples until
            it reaches this. None is 0.001, but if `lr` is given it is `lr`, for a constant rate.
        n_envs: The games played at once, and so the samples in a step. None is 256 on a CPU. On a
            GPU it is up to 8,192, to suit the free memory and the length of a game.
        snapshot_ratio: The ratio of compute between one snapshot and the next, above 1. None is 2.
        seed: Repeats the run on the same machine. None picks one at random, which the run records.
        description: What selections match. None is `main/BOARDSIZE` for Hex, and otherwise
            `main/GAME` or `main/GAME-BOARDSIZE`. A fork has its parent's.
        resume: A run to go on with, from its furthest checkpoint. Its params cannot be changed. It
            is a name, a unique part of one, or a position such as -1 for the newest.
        parent: A run to fork a new run from, given as `resume` is. The fork keeps its parent's
            game and the shape of its network.
        snapshot: The parent's snapshot to start from. None is its newest.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
        watch: Whether to rate the newest weights meanwhile, as `arena.watch` does.
        anchor: The watcher's zero point, as `arena.watch` takes it. None is `reference`.
        ladder: The watcher's ladder. With `off` and no anchor, it counts from the first snapshot.
        progress: Whether to show a progress line.

    Returns:
        The run's name.

    Raises:
        ArenaError: If a value is out of range or conflicts with the run in `resume` or `parent`,
            the run to resume is still running or has no budget left, the network and the replay
            buffer cannot fit in memory, or training diverges.

    Example:
        ```python
        import arena

        run = arena.train(boardsize=3, width=16, nodes=8, samples=2048, progress=False)
        arena.train(resume=run, samples=1024, progress=False)
        print(run)
        ```
    """
    options = {key: value for key, value in locals().items() if value is not None}
    given = {key: options[key] for key in (*start.OPTIONS, "width", "depth") if key in options}
    given = network_params.joined(given, params, start.OPTIONS)
    device, more = hardware.resolve(device), start.budget(samples, seconds)
    if (anchor, ladder) != (None, "near") and not watch:
        raise ArenaError("anchor and ladder are the watcher's; give watch too.")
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
        watching = _watching(run, watch, anchor=anchor, ladder=ladder)
        with stats.to_run(run, resume_step=rewind), logs.to_run(run), watching:
            _log.info("Training on %s with %s", device, _registry.without_providers(begin.params))
            if not begin.run:
                archive_source(run)
            _record(run, learner, begin, seconds, progress)
    return run
