"""Works out where training starts: from nothing, from a run's latest state, or from a snapshot."""

from __future__ import annotations

import functools
import math
import secrets
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from tracking import DamagedError, DamageWarning, NotFoundError, runs, storage

from .. import _loading, _registry
from .._errors import ArenaError, checked_int
from .._kernels import hardware
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES
from .._weights import load_weights
from ..agents.baselines import random_moves
from ..search import dispatch
from ..worlds import lines
from . import network_params
from .limits import MAX_ENVS
from .recording import counters_of
from .selfplay_learner import USUAL_ENVS, buffer_bytes

_RECIPE = ("nodes", "c", "lr", "final_lr", "n_envs", "snapshot_ratio", "seed")
# The arguments of `train` that are a run's params, but for the network's own.
OPTIONS = ("game", "boardsize", "max_moves", "network", *_RECIPE)
_DEFAULTS = {
    "game": DEFAULT_GAME,
    "boardsize": 7,
    "network": DEFAULT_NETWORK,
    "nodes": DEFAULT_NODES,
    "c": 0.5,  # higher than in matches, since softer targets teach more
    "lr": 5e-3,
    "final_lr": 1e-3,
    "snapshot_ratio": 2.0,
}
_GPU_ENVS = 8192
# Self-play improves one generation of games at a time. So on a GPU, the number of games at once
# times their length is held to this many moves.
_GENERATION = 2**17
_SAMPLES = 1_000_000


@dataclass(frozen=True)
class Start:
    """Where training starts from, and where it is to stop."""

    params: dict[str, Any]
    state: dict[str, Any] | None  # a checkpoint, or None for fresh weights
    counters: dict[str, Any]  # n_samples, n_flops and runtime so far
    target: float  # the n_samples at which to stop; infinite if only time is limited
    run: str = ""  # to go on with, if not a new one
    parent: str = ""
    parent_snapshot: int | None = None


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    sizes = _registry.network_of(params).params is None
    for key, low in (("seed", 0), *[("width", 1), ("depth", 0)] * sizes):
        params[key] = checked_int(key, params[key], minimum=low, maximum=2**62)
    for key, low in (("lr", 0), ("final_lr", 0), ("snapshot_ratio", 1)):
        if not (isinstance(params[key], int | float) and low < params[key] < math.inf):
            raise ArenaError(f"{key} must be a number above {low}, not {params[key]!r}.")
    if params["final_lr"] > params["lr"]:
        raise ArenaError(f"final_lr must be at most lr, which is {params['lr']}.")
    return params


def _with_final_lr(params: dict[str, Any]) -> dict[str, Any]:
    """Makes the learning rate constant, if the params have an `lr` and no `final_lr`."""
    return (
        {**params, "final_lr": params.get("final_lr", params["lr"])} if "lr" in params else params
    )


def _inherited(run: str, given: dict[str, Any], fixed: tuple[str, ...], fix: str) -> dict[str, Any]:
    """Returns a run's params, and raises if `given` would change one that is `fixed`.

    `fix` is the advice that ends that error.
    """
    theirs = {key: value for key, value in _loading.params_of(run).items() if value is not None}
    theirs = _with_final_lr(theirs)
    if theirs.get("algorithm") == "ppo":
        raise ArenaError(
            f"Run {run} was trained by PPO, which self-play cannot go on with; "
            "use `arena ppo --resume`."
        )
    lost = [key for key in ("lr", "c", "n_envs") if key not in theirs and key not in given]
    if lost and "snapshot_ratio" in theirs:  # eelo trained it, and stored its whole recipe
        raise ArenaError(
            f"Run {run} no longer has the param {lost[0]}, which it was trained with; "
            "undo the migration that removed it, or fork the run and give a value."
        )
    whole = _registry.with_network_defaults(_DEFAULTS | theirs)
    whole |= _registry.network_arguments(whole)
    for key in fixed:
        if given[key] != (old := whole.get(key)):
            raise ArenaError(f"Run {run} has {key}={old}, not {given[key]}; {fix}.")
    return theirs


def _gpu_envs(params: dict[str, Any], device: torch.device) -> int:
    """Returns as many games at once as suit their length and a quarter of the free memory."""
    worldfunc = functools.partial(_registry.make_world, params, device="cpu")
    world, length = worldfunc(1), lines.mean_length(worldfunc, random_moves)
    width = params["width"] if isinstance(params.get("width"), int) else 0
    search = dispatch.gpu_bytes(world, checked_int("nodes", params["nodes"], minimum=1), width)
    n_envs, memory = _GPU_ENVS, hardware.free_bytes(device) / 4
    while n_envs > USUAL_ENVS and n_envs * length > _GENERATION:
        n_envs //= 2
    while n_envs > 1 and buffer_bytes(world, n_envs) + n_envs * search > memory:
        n_envs //= 2
    return n_envs


def _completed(
    given: dict[str, Any], device: torch.device, own: Collection[str] = ()
) -> dict[str, Any]:
    """Returns checked params, with a default for each that is not given.

    `own` are those that were asked for as the network's.
    """
    params = {**_DEFAULTS, "seed": secrets.randbelow(2**31), **_with_final_lr(given)}
    if params["game"] != DEFAULT_GAME and "boardsize" not in given:
        params["boardsize"] = None
    params = _checked(network_params.completed(params, own))
    if "n_envs" not in params:
        params["n_envs"] = _gpu_envs(params, device) if device.type == "cuda" else USUAL_ENVS
    params["n_envs"] = checked_int("n_envs", params["n_envs"], minimum=1, maximum=MAX_ENVS)
    return params


def fresh(given: dict[str, Any], more: float | None, device: torch.device) -> Start:
    """Starts a new run from the `given` params, to train for `more` samples or the default."""
    params = _completed(given, device, [key for key in given if key not in OPTIONS])
    return Start(params, None, counters_of({}), more or _SAMPLES)


def fork(
    parent: str | int, idx: int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Starts a new run from snapshot `idx` of `parent`, with its params where none is `given`."""
    parent = runs.resolve(parent)
    shape = tuple(key for key in given if key not in _RECIPE)
    theirs = _inherited(parent, given, shape, "a fork keeps its parent's game and network")
    state, saved = _loading.state_of(parent, idx), storage.snapshots(parent)
    idx = list(saved)[idx] if idx < 0 else idx
    theirs.pop("seed", None)
    params = _completed(theirs | _with_final_lr(given), device)
    counters = counters_of(saved[idx])
    target = counters["n_samples"] + (more or _SAMPLES)
    return Start(params, state, counters, target, parent=parent, parent_snapshot=idx)


def stopped(run: str | int) -> str:
    """Returns the full name of a run to resume, or raises if it is still running."""
    if runs.status(run := runs.resolve(run)) == "running":
        raise ArenaError(f"Run {run} is still running; stop it first.")
    return run


def resume(
    run: str | int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Goes on with a run of self-play."""
    run = stopped(run)
    theirs = _inherited(run, given, tuple(given), "to change it, fork the run with parent")
    return from_checkpoint(run, _completed(theirs, device), more)


def from_checkpoint(run: str, params: dict[str, Any], more: float | None) -> Start:
    """Goes on with a run from its latest state or its newest snapshot, whichever is further on."""
    held = storage.snapshots(run)
    try:
        state = _loading.state_of(run, None)
    except NotFoundError:
        state = None
    except DamagedError as error:
        warnings.warn(f"Resuming from the newest snapshot, since {error}", DamageWarning, 5)
        state = None
    counters = counters_of(state or {})
    if held and (
        state is None or counters_of(held[max(held)])["n_samples"] > counters["n_samples"]
    ):
        state, counters = _loading.state_of(run, max(held)), counters_of(held[max(held)])
    if state is None and runs.info(run)["params"].get("seed") is None:
        raise ArenaError(f"Run {run} has no checkpoint to resume from; start a new run.")
    target = runs.info(run).get("target_samples") if more is None else counters["n_samples"] + more
    if target is None:
        raise ArenaError(f"Run {run} has no budget of samples to finish; give samples or seconds.")
    if target <= counters["n_samples"]:
        raise ArenaError(
            f"Run {run} has had all its {target:,} samples; give samples or seconds for more."
        )
    return Start(params, state, counters, target, run=run)


def budget(samples: int | None, seconds: float | None) -> float | None:
    """Checks a trainer's limits, and returns the samples to add. None leaves that to the run."""
    if seconds is not None and not seconds > 0:
        raise ArenaError(f"seconds must be above 0, not {seconds!r}.")
    return seconds and math.inf if samples is None else checked_int("samples", samples, minimum=1)


def restore(begin: Start, network: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    """Loads the weights that training starts from, and the optimizer's moments if they are kept."""
    if begin.state is not None:
        load_weights(network, begin.state, f"The checkpoint of {begin.run or begin.parent}")
        if "moments" in begin.state:
            groups = optimizer.state_dict()["param_groups"]
            optimizer.load_state_dict({"state": begin.state["moments"], "param_groups": groups})
