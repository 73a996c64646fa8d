"""Tells how much memory a tournament will take, from the size of a few of its networks."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping

import numpy as np
import torch

from ..._errors import ArenaError
from ..._kernels import host_memory
from ...evaluator.lineup import blame_agent
from ...evaluator.roster import GPU_COPIES, measure_room, pack_agent
from ...worlds import World
from ..players.player import Player
from .forecast import sample_runs

_MOST_RUNS = 16  # at most this many runs are weighed, and the others are taken to be like them
_LOADING_COPIES = 3  # of the network that is being loaded: its checkpoint, module and packed form
_WORTH_TELLING = 50e6  # bytes of weights, under which they are lost in what torch itself takes


def describe_memory(players: Mapping[str, Player], sample: World, chunksize: int | None) -> str:
    """Returns a line for the forecast, or nothing if the networks are small."""
    snapshots, device = [player for player in players.values() if player.run], sample.seats.device
    newest = list({player.run: player for player in snapshots}.values())
    sizes: dict[str, int] = {}
    for player in sample_runs(newest, _MOST_RUNS):
        # The tournament will name a player that fails.
        with contextlib.suppress(ArenaError, MemoryError), blame_agent(lambda _: None):
            sizes[player.run] = pack_agent(player.load(torch.device("cpu")), sample)[1].total()
    usual = float(np.mean(list(sizes.values()) or [0]))
    weights = sum(sizes.get(player.run, usual) for player in snapshots)
    if weights < _WORTH_TELLING:
        return ""
    each = max(weights / len(snapshots), 1)
    most = 2 * chunksize if chunksize else max(2, int(measure_room(device) / each))
    loaded = min(len(snapshots), most)
    if device.type == "cuda":
        peak, kind = GPU_COPIES * loaded * each, "GPU memory, besides the searches'"
    else:
        others = host_memory.resident_bytes() + _LOADING_COPIES * max(sizes.values())
        peak, kind = loaded * each + others, "memory"
    some = "all" if loaded == len(snapshots) else f"{loaded:,} of the"
    return (
        f"It will take about {peak / 1e9:,.1f} GB of {kind}, with {some} {len(snapshots):,} "
        "snapshots loaded at once."
    )
