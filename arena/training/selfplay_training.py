"""Trains an agent by self-play, and records it as a run."""

from __future__ import annotations

import contextlib
import functools
import math
import shlex
import zlib
from collections.abc import Collection, Mapping
from typing import Any

import torch

from tracking import runs, stats, storage

from .. import _loading, _registry
from .._errors import ArenaError, check_int, refuse_exits
from .._kernels import hardware
from .._params import DEFAULT_GAME, DEFAULT_NODES
from ..agents.baselines import draw_random_moves
from ..evaluator.seeding import preserve_global_state
from ..search.gpu import footprint
from ..worlds.moves import replaying
from ..worlds.traits import get_traits, why_unsearchable
from . import recording, selfplay_learner, starting
from .selfplay_learner import USUAL_ENVS, SelfPlayLearner, count_buffer_bytes
from .starting import MAX_ENVS, Start, read_counters

_DEFAULTS = {
    "nodes": DEFAULT_NODES,
    "c": 0.5,  # higher than in matches, since softer targets teach more
    "lr": 5e-3,
    "final_lr": 1e-3,
    "snapshot_ratio": 2.0,
}
_RECIPE = (*_DEFAULTS, "n_envs", "seed")  # what a fork may change
# The arguments of `train` that are a run's params, but for the network's own.
_OPTIONS = (*starting.OPTIONS, *_DEFAULTS)
_GPU_ENVS = 8192
# Self-play improves one generation of games at a time. So on a GPU, the number of games at once
# times their length is held to this many moves.
_GENERATION = 2**17
_SAMPLES = 1_000_000


def _add_final_lr(params: dict[str, Any]) -> dict[str, Any]:
    """Makes the learning rate constant, if the params have an `lr` and no `final_lr`."""
    return {"final_lr": params["lr"], **params} if "lr" in params else params


def _inherit_params(
    run: str, given: dict[str, Any], free: Collection[str], fix: str
) -> dict[str, Any]:
    """Returns a run's params. Raises, advising `fix`, if `given` changes one that is not `free`."""
    theirs = {key: value for key, value in _loading.read_params(run).items() if value is not None}
    theirs = _add_final_lr(theirs)
    if theirs.get("algorithm") == "ppo":
        raise ArenaError(f"Run {run} was trained by PPO, not self-play; use `arena ppo --resume`.")
    lost = [key for key in ("lr", "c", "n_envs") if key not in theirs and key not in given]
    if lost and "snapshot_ratio" in theirs:  # eelo trained it, and stored its whole recipe
        raise ArenaError(
            f"Run {run} no longer has the param {lost[0]}, which it was trained with; "
            "undo the migration that removed it, or fork the run and give a value."
        )
    whole = _registry.add_network_defaults(starting.add_defaults(theirs, _DEFAULTS))
    fixed = {key: value for key, value in given.items() if key not in free}
    whole |= _registry.get_network_arguments(whole) | {"seed": theirs.get("seed")}
    starting.refuse_changes(run, whole, fixed, fix)
    return theirs


def _choose_gpu_envs(params: dict[str, Any], device: torch.device) -> int:
    """Returns as many games at once as suit their length and a quarter of the free memory."""
    worldfunc = functools.partial(_registry.make_world, params, device="cpu")
    world, length = worldfunc(1), replaying.measure_mean_length(worldfunc, draw_random_moves)
    width = params["width"] if isinstance(params.get("width"), int) else 0
    nodes = check_int("nodes", params["nodes"], minimum=1)
    search = footprint.estimate_search_bytes(world, nodes, width)
    n_envs, memory = _GPU_ENVS, hardware.free_bytes(device) / 4
    while n_envs > USUAL_ENVS and n_envs * length > _GENERATION:
        n_envs //= 2
    while n_envs > 1 and count_buffer_bytes(world, n_envs) + n_envs * search > memory:
        n_envs //= 2
    return n_envs


def _complete_params(
    given: dict[str, Any], device: torch.device, own: Collection[str] = ()
) -> dict[str, Any]:
    """Returns checked params with their defaults. `own` were asked for as the network's."""
    params = starting.add_defaults(_add_final_lr(given), _DEFAULTS)
    params = starting.add_network_defaults(params, own)
    sized = _registry.get_network(params).params is None
    for key, low in (("seed", 0), *[("width", 1), ("depth", 0)] * sized):
        params[key] = check_int(key, params[key], minimum=low, maximum=2**62)
    for key, low in (("lr", 0), ("final_lr", 0), ("snapshot_ratio", 1)):
        if not (isinstance(params[key], int | float) and low < params[key] < math.inf):
            raise ArenaError(f"{key} must be a number above {low}, not {params[key]!r}.")
    if params["final_lr"] > params["lr"]:
        raise ArenaError(f"final_lr must be at most lr, which is {params['lr']}.")
    if "n_envs" not in params:
        params["n_envs"] = _choose_gpu_envs(params, device) if device.type == "cuda" else USUAL_ENVS
    params["n_envs"] = check_int("n_envs", params["n_envs"], minimum=1, maximum=MAX_ENVS)
    return params


def start_run(given: dict[str, Any], more: float | None, device: torch.device) -> Start:
    """Starts a new run from the `given` params, to train for `more` samples or the default."""
    params = _complete_params(given, device, [key for key in given if key not in _OPTIONS])
    return Start(params, None, read_counters({}), more or _SAMPLES)


def _fork_run(
    parent: str | int, idx: int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Starts a new run from snapshot `idx` of `parent`, with its params where none is `given`."""
    parent = runs.resolve(parent)
    theirs = _inherit_params(parent, given, _RECIPE, "a fork keeps its parent's game and network")
    state, saved = _loading.load_state(parent, idx), storage.snapshots(parent)
    idx = list(saved)[idx] if idx < 0 else idx
    theirs.pop("seed", None)
    params = _complete_params(theirs | _add_final_lr(given), device)
    counters = read_counters(saved[idx])
    target = counters["n_samples"] + (more or _SAMPLES)
    return Start(params, state, counters, target, parent=parent, parent_snapshot=idx)


def _make_learner(begin: Start, device: torch.device) -> SelfPlayLearner:
    params, n_envs = begin.params, begin.params["n_envs"]
    sample = _registry.make_world(params, 1, "cpu")
    if reason := why_unsearchable(get_traits(sample)):
        command = shlex.join(["arena", "ppo", "--game", params["game"]])
        raise ArenaError(f"{reason}; train a policy with `{command}`.")
    _registry.check_training_game(params)
    starting.check_memory(params, sample, count_buffer_bytes(sample, n_envs), device)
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
    cost = starting.count_multiply_adds(learner.network, learner.world)

    def take_step() -> str:
        rates = params["lr"], params["final_lr"]
        optimizer.param_groups[0]["lr"] = selfplay_learner.decay_rate(*rates, recorder.samples)
        figures, moved = learner.step()
        games, first_wins = moved.terminal.sum(), (moved.rewards[:, 0] > 0).sum()
        step = recorder.count_step(params["n_envs"], params["n_envs"] * params["nodes"] * cost)
        with stats.defer():
            for name, value in figures.items():
                stats.mean(name, value, step=step)
            stats.mean_percent("wins.seat-0", first_wins, count=games, step=step)
            stats.rate("rate.games", games, step=step)
        return ""

    recorder = recording.Recorder(run, begin, learner.network, optimizer, ["train"])
    if begin.parent:  # so that a fork that is killed at once still resumes from its parent
        recorder.save_latest()
    recorder.train(take_step, seconds, progress=progress)


@refuse_exits()
@preserve_global_state()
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
        boardsize: The board's side, from 2 to 19 in Hex. None is 7 in Hex, or else the game's own.
        width: The network's width, which for `resnet` is its channels. None is 64.
        depth: The network's number of residual blocks. None is 2.
        nodes: Search nodes for each move. None is 64.
        samples: How many more self-play moves to train for, rounded up to a whole step. None is no
            limit if `seconds` is given, and otherwise 1,000,000 or the rest of a resumed run's
            budget.
        seconds: Stop after this long, if `samples` is not reached first. None sets no limit.
        game: A built-in game like `othello`, one of OpenSpiel's or a registered one. None is `hex`.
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
    given = starting.gather_params(locals(), _OPTIONS)
    device, more = hardware.resolve(device), starting.check_budget(samples, seconds)
    if (anchor, ladder) != (None, "near") and not watch:
        raise ArenaError("anchor and ladder are the watcher's; give watch too.")
    if resume is not None and (parent not in (None, "") or description is not None):
        raise ArenaError("resume keeps a run as it is, so it takes no parent or description.")
    if parent not in (None, ""):
        begin = _fork_run(parent, -1 if snapshot is None else snapshot, given, more, device)
    elif snapshot is not None:
        raise ArenaError("snapshot says where a fork starts; name its run with parent.")
    elif resume is None:
        begin = start_run(given, more, device)
    else:
        run = starting.resolve_stopped_run(resume)
        theirs = _inherit_params(run, given, (), "to change it, fork the run with parent")
        begin = starting.resume_from_checkpoint(run, _complete_params(theirs, device), more)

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
