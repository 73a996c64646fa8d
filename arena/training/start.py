"""Works out where training starts: from nothing, from a run's latest state, or from a snapshot."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from tracking import NotFoundError, runs, storage

from .. import common
from .._errors import ArenaError, whole
from .._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES

_SHAPE = ("game", "boardsize", "network", "width", "depth")
_DEFAULTS = {
    "game": DEFAULT_GAME,
    "boardsize": 7,
    "network": DEFAULT_NETWORK,
    "width": 64,
    "depth": 2,
    "nodes": DEFAULT_NODES,
    "c": 0.5,  # higher than in matches, since softer targets teach more
    "lr": 5e-3,
    "n_envs": 256,
    "samples": 1_000_000,
    "snapshot_ratio": 2.0,
}
_GPU_ENVS = 8192


@dataclass(frozen=True)
class Start:
    params: dict[str, Any]
    state: dict[str, Any] | None  # a checkpoint, or None for fresh weights
    counters: dict[str, Any]  # n_samples, n_flops and runtime so far
    target: int  # the n_samples at which to stop
    run: str = ""  # to go on with, if not a new one
    parent: str = ""
    parent_snapshot: int | None = None


def _checked(params: dict[str, Any]) -> dict[str, Any]:
    for key, low in (("n_envs", 1), ("samples", 1), ("seed", 0), ("width", 1), ("depth", 0)):
        params[key] = whole(key, params[key], low, 2**62)
    for key, low in (("lr", 0), ("snapshot_ratio", 1)):
        if not (isinstance(params[key], int | float) and low < params[key] < math.inf):
            raise ArenaError(f"{key} must be a number above {low}, not {params[key]!r}.")
    return params


def _counters(source: dict[str, Any]) -> dict[str, Any]:
    return {key: source.get(key) or 0 for key in ("n_samples", "n_flops", "runtime")}


def _inherited(run: str, given: dict[str, Any], fixed: tuple[str, ...], fix: str) -> dict[str, Any]:
    theirs = {key: value for key, value in common._params(run).items() if value is not None}
    for key in fixed:
        if key in given and given[key] != (old := theirs.get(key, _DEFAULTS.get(key))):
            raise ArenaError(f"Run {run} has {key}={old}, not {given[key]}; {fix}.")
    return theirs


def _defaults(device: torch.device) -> dict[str, Any]:
    seed = int(torch.randint(2**31, ()))
    return {**_DEFAULTS, "seed": seed, **({"n_envs": _GPU_ENVS} if device.type == "cuda" else {})}


def fresh(given: dict[str, Any], device: torch.device) -> Start:
    params = _checked({**_defaults(device), **given})
    if params["game"] != DEFAULT_GAME and "boardsize" not in given:
        params["boardsize"] = None
    return Start(params, None, _counters({}), params["samples"])


def fork(parent: str | int, idx: int, given: dict[str, Any], device: torch.device) -> Start:
    parent = runs.resolve(parent)
    theirs = _inherited(parent, given, _SHAPE, "a fork keeps its parent's game and network")
    state, held = storage.load_snapshot(parent, idx), storage.snapshots(parent)
    idx = list(held)[idx] if idx < 0 else idx
    theirs.pop("seed", None)
    params = _checked({**_defaults(device), **theirs, **given})
    counters = _counters(held[idx])
    target = counters["n_samples"] + params["samples"]
    return Start(params, state, counters, target, parent=parent, parent_snapshot=idx)


def resume(run: str | int, given: dict[str, Any], device: torch.device) -> Start:
    run = runs.resolve(run)
    if runs.status(run) == "running":
        raise ArenaError(f"Run {run} is still running; stop it first, or fork it with parent.")
    fixed = tuple(key for key in given if key != "samples")
    theirs = _inherited(run, given, fixed, "to change it, fork the run with parent")
    params = _checked({**_defaults(device), **theirs})
    held = storage.snapshots(run)
    try:
        state = storage.load_latest(run)
    except NotFoundError:
        state = None
    counters = _counters(state or {})
    if held and (state is None or _counters(held[max(held)])["n_samples"] > counters["n_samples"]):
        state, counters = storage.load_snapshot(run, max(held)), _counters(held[max(held)])
    target = (state or {}).get("target", params["samples"])
    if "samples" in given:
        target = counters["n_samples"] + whole("samples", given["samples"], 1)
    if target <= counters["n_samples"]:
        raise ArenaError(f"Run {run} has had all its {target:,} samples; give samples to add more.")
    return Start(params, state, counters, target, run=run)
