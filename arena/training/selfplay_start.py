"""Works out where self-play starts: from nothing, from where a run stopped, or from a snapshot."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import Any

import torch

from tracking import runs, storage

from .. import _loading, _registry
from .._errors import ArenaError, check_int
from .._kernels import hardware
from .._params import DEFAULT_NODES
from ..agents.baselines import draw_random_moves
from ..search.gpu import footprint
from ..worlds.moves import replaying
from . import starting
from .costs import MAX_ENVS
from .selfplay_learner import USUAL_ENVS, count_buffer_bytes
from .starting import Start, read_counters

_DEFAULTS = {
    "nodes": DEFAULT_NODES,
    "c": 0.5,  # higher than in matches, since softer targets teach more
    "lr": 5e-3,
    "final_lr": 1e-3,
    "snapshot_ratio": 2.0,
}
_RECIPE = (*_DEFAULTS, "n_envs", "seed")  # what a fork may change
# The arguments of `train` that are a run's params, but for the network's own.
OPTIONS = (*starting.OPTIONS, *_DEFAULTS)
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
    search = footprint.estimate_search_bytes(
        world, check_int("nodes", params["nodes"], minimum=1), width
    )
    n_envs, memory = _GPU_ENVS, hardware.free_bytes(device) / 4
    while n_envs > USUAL_ENVS and n_envs * length > _GENERATION:
        n_envs //= 2
    while n_envs > 1 and count_buffer_bytes(world, n_envs) + n_envs * search > memory:
        n_envs //= 2
    return n_envs


def _complete_params(
    given: dict[str, Any], device: torch.device, own: Collection[str] = ()
) -> dict[str, Any]:
    """Returns checked params, with a default for each that is not given.

    `own` are those that were asked for as the network's.
    """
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
    params = _complete_params(given, device, [key for key in given if key not in OPTIONS])
    return Start(params, None, read_counters({}), more or _SAMPLES)


def fork_run(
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


def resume_run(
    run: str | int, given: dict[str, Any], more: float | None, device: torch.device
) -> Start:
    """Goes on with a run of self-play."""
    run = starting.resolve_stopped_run(run)
    theirs = _inherit_params(run, given, (), "to change it, fork the run with parent")
    return starting.resume_from_checkpoint(run, _complete_params(theirs, device), more)
