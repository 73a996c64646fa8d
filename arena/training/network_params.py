"""The params that the user gives a new run for its network, and their defaults."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from .. import _registry
from .._errors import ArenaError

_SIZES = ("width", "depth")


def joined(given: dict[str, Any], own: Any, options: Collection[str]) -> dict[str, Any]:
    """Adds the network's `own` params to those that were `given` as a trainer's `options`."""
    if not isinstance(own := {} if own is None else own, Mapping):
        raise ArenaError(f'params must be a dict such as {{"channels": 64}}, not {own!r:.60}.')
    for key in own:
        if key in given or (key in options and key not in _SIZES):
            raise ArenaError(f"{key} has an option of its own; give it there alone.")
    return {**given, **own}


def completed(params: dict[str, Any], asked: Collection[str]) -> dict[str, Any]:
    """Returns params with their network's defaults. Those `asked` for must be the network's."""
    taken = _registry.own_params(params)
    if strangers := [key for key in asked if key not in taken]:
        raise ArenaError(
            f"The network {params['network']} takes no {strangers[0]}; "
            f"it takes {', '.join(taken) or 'no params'}."
        )
    return _registry.with_network_defaults(params)
