"""Tells whether a change to a run's params would stop its snapshots from playing as they did.

`tracking.migrations.apply` asks before it changes a run. Torch is imported only if a param that may
matter has changed, and names alone cannot settle it.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from tracking import storage
from tracking._shared import flatten_params

from ._errors import ArenaError
from ._params import DEFAULT_GAME, DEFAULT_NETWORK, DEFAULT_NODES, LANGUAGE, ONNX

# The params that the arena reads, each with the value that it has in a run that lacks it.
_READ = {
    "game": DEFAULT_GAME,
    "boardsize": None,
    "max_moves": None,
    "network": DEFAULT_NETWORK,
    "nodes": DEFAULT_NODES,
}
_SIZES = {"width": None, "depth": None}


def _flatten_params(info: Mapping[str, Any]) -> dict[str, Any]:
    return {"boardsize": info.get("boardsize"), **flatten_params(info["params"]), **info["params"]}


def _find_deciding_params(params: Mapping[str, Any]) -> dict[str, Any] | None:
    """Returns the params that decide how a run plays, or None if that is up to users' code."""
    network = params.get("network", DEFAULT_NETWORK)
    if isinstance(params.get("agent"), str) or network not in (DEFAULT_NETWORK, LANGUAGE, ONNX):
        return None
    return _READ | (_SIZES if network == DEFAULT_NETWORK else {})


def _why_loading_fails(run: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Loads a run's newest weights under both infos, and says what goes wrong only afterwards."""
    from . import _loading, _registry

    idx = max(storage.snapshots(run), default=None)
    try:
        state, old = _loading.load_state(run, idx), _loading.extract_params(run, before)
        _loading.build_agent(old, state, "It")
    except ArenaError as error:  # so this may well be a repair
        had = _flatten_params(before)
        if had.keys() - _flatten_params(after).keys() and _find_deciding_params(had) is None:
            message = f"Cannot tell whether the arena needs a removed param: {error}"
            warnings.warn(message, stacklevel=2)
        return None
    try:
        new = _loading.extract_params(run, after)
        if _registry.find(_registry.AGENT, old):
            lost = [_registry.AGENT] * (not _registry.find(_registry.AGENT, new))
        else:  # a constructor's default would stand in for a lost param, in silence
            given, kept = (set(_registry.get_network_arguments(params)) for params in (old, new))
            lost = sorted(given - kept)
        _loading.build_agent(new, state, "Its newest snapshot")
    except ArenaError as error:
        return f"The arena could no longer play this run ({str(error).rstrip('.')})"
    return _describe_lost(lost) if lost else None


def _describe_lost(lost: list[str]) -> str:
    return f"The arena needs the param {' and '.join(lost)} to play this run's snapshots"


def why_unplayable(run: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Returns what the arena would lose if a run's info changed in this way, or None."""
    old, new = _flatten_params(before), _flatten_params(after)
    if old["boardsize"] is None and "game" not in old:
        return None  # it plays no game
    if new["boardsize"] is None:
        del new["boardsize"]
    needed = _find_deciding_params(old)
    defaults = (needed or _READ).items()
    if lost := [key for key, usual in defaults if old.get(key, usual) != usual and key not in new]:
        return _describe_lost(lost)
    watched = old.keys() | {"network", "game"} if needed is None else {*needed, "agent"}
    same = all(repr(old.get(key)) == repr(new.get(key)) for key in watched)
    if same or not (storage.snapshots(run) or storage.latest_saved(run)):
        return None
    return _why_loading_fails(run, before, after)
