"""The time that `arena play` announces, over the time that it then takes.

Usage: forecast_error.py [CASE ...]

It trains its runs in a new store, or keeps them in $FORECAST_STORE for another time.
"""

import contextlib
import io
import os
import sys
import tempfile
import time
import warnings
from unittest import mock

from machine import processor

import arena
from arena._ledger import Ledger
from arena.tournament.scheduling.forecast import Forecast
from tracking import runs

RESNET = {"network": "resnet", "width": 16, "depth": 2, "samples": 2**13, "n_envs": 32}
RUNS = {
    "hex": {"boardsize": 7, "samples": 2**18, "n_envs": 256, "snapshot_ratio": 1.02},
    "four": {"game": "connect_four", "samples": 2**16, "n_envs": 128},
    "resnet-hex": {"boardsize": 5, "nodes": 32} | RESNET,
    "resnet-four": {"game": "connect_four", "nodes": 32} | RESNET,
}
ALONE = {"ladder": "off"}
CASES = {
    "FCModel, Hex": ("hex", ALONE | {"snapshots": 10}),
    "FCModel, Connect Four": ("four", ALONE),
    "FCModel, near ladder": ("hex", {"snapshots": 10}),
    "Full ladder, Hex": ("hex", {"snapshots": 2, "games": 4, "ladder": "full"}),
    "Full ladder, Connect Four": ("four", {"snapshots": 2, "games": 4, "ladder": "full"}),
    "ResNet, few games": ("resnet-four", ALONE | {"snapshots": 6, "games": 4}),
    "ResNet, many games": ("resnet-four", ALONE | {"snapshots": 3, "games": 128}),
    "ResNet, small board": ("resnet-hex", ALONE | {"snapshots": 4, "games": 64}),
    "Adaptive, to a budget": ("hex", ALONE | {"budget": 8000}),
    "Adaptive, to a precision": ("hex", ALONE | {"snapshots": 60}),
}


def compare(run, options):
    """Returns the seconds that were announced, that this took, and that came after it."""
    seconds, calls = Forecast.estimate_seconds, []

    def watched(*args, **kwargs):
        began = time.perf_counter()
        calls.append((told := seconds(*args, **kwargs), began, time.perf_counter()))
        return told

    Ledger().path.unlink(missing_ok=True)
    with (
        mock.patch.object(Forecast, "estimate_seconds", watched),
        contextlib.redirect_stderr(io.StringIO()),
    ):
        arena.play(run, device="cpu", **options)
    told, began, ended = calls[0]
    return told, ended - began, time.perf_counter() - ended


def main(*chosen):
    print(f"{processor()}\n{'':28}Forecast  Actual  Ratio  Time to forecast")
    compiled = set()
    for case, (name, options) in CASES.items():
        if chosen and not any(word in case for word in chosen):
            continue
        run = f"forecast/{name}"
        if run not in set(runs.pandas().get("description", ())):
            arena.train(**RUNS[name], description=run, seed=0, device="cpu", progress=False)
        if name not in compiled:
            compiled.add(name)
            compare(run, {"snapshots": 2, "games": 1, "anchor": "reference-1"})
        told, spent, actual = compare(run, options)
        print(
            f"{case:28}{told:6.1f} s{actual:6.1f} s{told / actual:7.2f}{spent:6.2f} s", flush=True
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as root:
        os.environ["TRACKING_ROOT"] = os.environ.get("FORECAST_STORE", root)
        main(*sys.argv[1:])
