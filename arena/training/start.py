"""Works out where training starts: from nothing, from a run's latest state, or from a snapshot."""

from __future__ import annotations

import functools
import math
import secrets
import warnings
from dataclasses import dataclass
from typing import Any

import torch

from tracking import DamagedError, DamageWarning, NotFoundError, runs, storage

from .. import _loading, _registry
from .._errors import ArenaError, checked_int
from .._kernels import hardware
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES
from ..agents.baselines import random_moves
from ..search import dispatch
from ..worlds import lines
from .limits import MAX_ENVS
from .recording import counters_of
from .selfplay_learner import USUAL_ENVS, buffer_bytes

_SHAPE = ("game", "boardsize", "max_moves", "network", "width", "depth")
_DEFAULTS = {
    "game": DEFAULT_GAME,
    "boardsize": 7,
    "network": DEFAULT_NETWORK,
    "width": 64,
    "depth": 2,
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
    """Where self-play starts from, and where it is to stop."""

    params: dict[str, Any]
    state: dict[str, Any] | None  # a checkpoint, or None for fresh weights
    counters: dict[str, Any]  # n_samples, n_flops and runtime so far
    target: float  # the n_samples at which to stop; infinite if only time is limited
    run: str = ""  # to go on with, if not a new one
    parent: str = ""
    parent_snapshot: int | None = None


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    for key, low in (("seed", 0), ("width", 1), ("depth", 0)):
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
        raise ArenaError(f"Run {run} was trained by PPO, which self-play cannot go on with.")
    for key in fixed:
        if key in given and given[key] != (old := theirs.get(key, _DEFAULTS.get(key))):
            raise ArenaError(f"Run {run} has {key}={old}, not {given[key]}; {fix}.")
    return theirs


def _gpu_envs(params: dict[str, Any], device: torch.device) -> int:
    """Returns as many games at once as suit their length and a quarter of the free memory."""
    worldfunc = functools.partial(_registry.make_world, params, device="cpu")
    world, length = worldfunc(1), lines.mean_length(worldfunc, random_moves)
    search = dispatch.gpu_bytes(
        world, checked_int("nodes", params["nodes"], minimum=1), params["width"]
    )
    n_envs, memory = _GPU_ENVS, hardware.free_bytes(device) / 4
    while n_envs > USUAL_ENVS and n_envs * length > _GENERATION:
        n_envs //= 2
    while n_envs > 1 and buffer_bytes(world, n_envs) + n_envs * search > memory:
        n_envs //= 2
    return n_envs


def _completed(given: dict[str, Any], device: torch.device) -> dict[str, Any]:
    """Returns checked params, with a default for each that is not given."""
    params = {**_DEFAULTS, "seed": secrets.randbelow(2**31), **_with_final_lr(given)}
    if params["game"] != DEFAULT_GAME and "boardsize" not in given:
        params["boardsize"] = None
    params = _checked(params)
    if "n_envs" not in params:
        params["n_envs"] = _gpu_envs(params, device) if device.type == "cuda" else USUAL_ENVS
    params["n_envs"] = checked_int("n_envs", params["n_envs"], minimum=1, maximum=MAX_ENVS)
    return params


def fresh(given: dict[str, Any], more: float | None, device: torch.device) -> Start:
    """Starts a new run from the `given` params, to train for `more` samples or the default."""
    params = _completed(given, device)
    return Start(params, None, counters_of({}), more or _SAMPLES)


def fork(
    parent: str | int, idx: int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Starts a new run from snapshot `idx` of `parent`, with its params where none is `given`."""
    parent = runs.resolve(parent)
    theirs = _inherited(parent, given, _SHAPE, "a fork keeps its parent's game and network")
    state, saved = _loading.state_of(parent, idx), storage.snapshots(parent)
    idx = list(saved)[idx] if idx < 0 else idx
    theirs.pop("seed", None)
    params = _completed(theirs | _with_final_lr(given), device)
    counters = counters_of(saved[idx])
    target = counters["n_samples"] + (more or _SAMPLES)
    return Start(params, state, counters, target, parent=parent, parent_snapshot=idx)


def resume(
    run: str | int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Goes on with a run from its latest state or its newest snapshot, whichever is further on."""
    run = runs.resolve(run)
    if runs.status(run) == "running":
        raise ArenaError(f"Run {run} is still running; stop it first, or fork it with parent.")
    theirs = _inherited(run, given, tuple(given), "to change it, fork the run with parent")
    params = _completed(theirs, device)
    held = storage.snapshots(run)
    try:
        state = _loading.state_of(run, None)
    except NotFoundError:
        state = None
    except DamagedError as error:
        warnings.warn(f"Resuming from the newest snapshot, since {error}", DamageWarning, 3)
        state = None
    counters = counters_of(state or {})
    if held and (
        state is None or counters_of(held[max(held)])["n_samples"] > counters["n_samples"]
    ):
        state, counters = _loading.state_of(run, max(held)), counters_of(held[max(held)])
    if state is None and "seed" not in theirs:
        raise ArenaError(f"Run {run} has no checkpoint to resume from; start a new run.")
    target = runs.info(run).get("target_samples") if more is None else counters["n_samples"] + more
    if target is None:
        raise ArenaError(f"Run {run} has no budget of samples to finish; give samples or seconds.")
    if target <= counters["n_samples"]:
        raise ArenaError(
            f"Run {run} has had all its {target:,} samples; give samples or seconds for more."
        )
    return Start(params, state, counters, target, run=run)
