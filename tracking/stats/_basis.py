"""What a watcher's or a probe's records were measured under, which their channel keeps.

A basis has `params`: those of the run that decided how it played. The records are hidden while any
of them has another value. Its other keys are for whoever wrote it.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._errors import MALFORMED, DamagedError
from .._store.runs import catalog
from .._support import disk
from . import _channel

_FILE = "basis.json"


def pick_params(params: Mapping[str, Any], names: Iterable[str]) -> dict[str, Any]:
    """Returns some params as a basis holds them. Absent, false and 0 are all None."""
    values = {name: params.get(name) for name in names}
    return {k: v if isinstance(v, int | float | str) and v else None for k, v in values.items()}


def _read(folder: Path) -> dict[str, Any]:
    with suppress(OSError, *MALFORMED):  # a damaged one is as none, and is written again
        if isinstance((basis := json.loads(disk.read(folder / _FILE)))["params"], dict):
            return basis
    return {}


def is_stale(folder: Path) -> bool:
    """Tells whether the run of a channel's folder has other params now than its basis has."""
    with suppress(DamagedError):  # whoever reads the run's info names the damage
        if held := _read(folder).get("params"):
            return pick_params(catalog.read(folder.parent.parent)["params"], held) != held
    return False


def read_basis(run: str, channel: str) -> dict[str, Any]:
    """Returns a channel's basis, which is empty if it has none."""
    return _read(_channel.get_folder(catalog.find_folder(run), channel))


def write_basis(run: str, channel: str, basis: Mapping[str, Any]) -> None:
    if read_basis(run, channel) != basis:
        _channel.declare(folder := catalog.find_writable(run), channel, "mean_std", 2)
        disk.write(_channel.get_folder(folder, channel) / _FILE, json.dumps(basis).encode() + b"\n")
