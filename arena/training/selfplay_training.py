"""Trains an agent by self-play, and records it as a run."""

from __future__ import annotations

import contextlib
import functools
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from tracking import runs, stats

from .. import _registry
from .._errors import ArenaError, refuse_exits
from .._kernels import hardware
from .._params import DEFAULT_GAME
from . import costs, recording, selfplay_learner, selfplay_start, starting
from .selfplay_learner import SelfPlayLearner
from .starting import Start


def _make_learner(begin: Start, device: torch.device) -> SelfPlayLearner:
    """Builds the learner that training starts with, from fresh weights or from a checkpoint."""
    params, n_envs = begin.params, begin.params["n_envs"]
    _registry.check_training_game(params)
    sample = _registry.make_world(params, 1, "cpu")
    costs.check_memory(params, sample, selfplay_learner.count_buffer_bytes(sample, n_envs), device)
    torch.manual_seed(zlib.crc32(f"{params['seed']} {begin.counters['n_samples']}".encode()))
    worldfunc = functools.partial(_registry.make_world, params, device=device)
    world = selfplay_learner.make_first_positions(worldfunc, n_envs)
    network = _registry.make_network(params, world, begin.state).to(device)
    learner = SelfPlayLearner(world, network, params["nodes"], params["c"], params["lr"])
    begin.restore_weights(network, learner.optimizer)
    # Compiling the kernels is no part of the run's training time.
    world.step(learner.agent(world).actions)
    return learner


def _prepare_run(begin: Start, description: str | None) -> str:
    """Returns the run to train in. By default a new one is `main/7`, `main/go-9` or the like."""
    params, game, size = begin.params, begin.params["game"], begin.params["boardsize"]
    if description is None and begin.parent:
        description = runs.info(begin.parent)["description"]
    if description is None:
        title = size if game == DEFAULT_GAME else f"{game}-{size}" if size else game
        description = f"main/{title}"
    shape = "".join(f"-{key[0]}{params[key]}" for key in ("width", "depth") if key in params)
    return recording.prepare_run(begin, f"{game}{size or ''}{shape}"[-100:], description)


@refuse_exits()  # within the run's block, which would take status 0 for a finish
def _train_in_run(
    run: str, learner: SelfPlayLearner, begin: Start, seconds: float | None, progress: bool
) -> None:
    """Trains to the end, logging each step's figures and saving the run's checkpoints."""
    params, optimizer = begin.params, learner.optimizer
    cost = costs.count_multiply_adds(learner.network, learner.world)

    def get_state() -> dict[str, Any]:
        return {"agent": learner.network.state_dict(), "moments": optimizer.state_dict()["state"]}

    def take_step() -> str:
        rates = params["lr"], params["final_lr"]
        optimizer.param_groups[0]["lr"] = selfplay_learner.decay_rate(*rates, recorder.samples)
        figures = learner.step()
        step = recorder.count_step(params["n_envs"], params["n_envs"] * params["nodes"] * cost)
        with stats.defer():
            stats.mean("loss.policy", figures.policy_loss, step=step)
            stats.mean("loss.value", figures.value_loss, step=step)
            stats.mean("policy-entropy", figures.entropy, step=step)
            stats.mean_percent("wins.seat-0", figures.first_wins, count=figures.games, step=step)
            stats.rate("rate.games", figures.games, step=step)
        return ""

    ratio = params["snapshot_ratio"]
    recorder = recording.Recorder(run, begin, get_state, optimizer, ["train"], ratio=ratio)
    if begin.parent:  # so that a fork that is killed at once still resumes from its parent
        recorder.save_latest()
    recorder.train(take_step, seconds, progress=progress)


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

    It is refused at once if the replay buffer and four copies of the weights are more than the
    device's memory. `nodes` is at most 16,384.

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
    given = starting.gather_params(locals(), selfplay_start.OPTIONS)
    device, more = hardware.resolve(device), starting.check_budget(samples, seconds)
    if (anchor, ladder) != (None, "near") and not watch:
        raise ArenaError("anchor and ladder are the watcher's; give watch too.")
    if resume is not None and (parent not in (None, "") or description is not None):
        raise ArenaError(
            "resume goes on with a run as it is, so it takes no parent or description."
        )
    if parent not in (None, ""):
        begin = selfplay_start.fork_run(
            parent, -1 if snapshot is None else snapshot, given, more, device
        )
    elif snapshot is not None:
        raise ArenaError("snapshot says where a fork starts; name its run with parent.")
    elif resume is None:
        begin = selfplay_start.start_run(given, more, device)
    else:
        begin = selfplay_start.resume_run(resume, given, more, device)

    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        learner = _make_learner(begin, device)  # first, so that bad params leave no run behind
        run = _prepare_run(begin, description)
        watcher: Any = contextlib.nullcontext()
        if watch:
            from .. import tournament

            # It needs no trial, since it learns on this game's own encoding.
            watcher = tournament.watch(run, skip_trial=True, anchor=anchor, ladder=ladder)
        with recording.open_run(run, begin, device), watcher:
            _train_in_run(run, learner, begin, seconds, progress)
    return run
