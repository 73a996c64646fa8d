"""Fills a store with runs of untrained networks."""

import json

import torch
from toys import network

from arena.worlds import Hex
from tracking import files, runs, storage

QUICK = {"games": 2, "progress": False, "device": "cpu"}
FULL = QUICK | {"ladder": "full"}  # so that every pair has exactly the games asked for


def make_run(boardsize=3, width=8, snapshots=2, group="main"):
    params = {"boardsize": boardsize, "width": width, "depth": 1, "nodes": 4}
    run = runs.new_run(description=f"{group}/{boardsize}", params=params)
    for _ in range(snapshots):
        add_snapshot(run)
    return run


def add_snapshot(run, poison=False):
    params, n = runs.info(run)["params"], len(storage.snapshots(run)) + 1
    seed = n + 100 * len(runs.pandas())
    model = network(Hex.initial(1, params["boardsize"]), params["width"], 1, seed)
    if poison:
        model.value.bias.data[0] = torch.nan
    storage.save_snapshot(run, {"agent": model.state_dict()}, n_samples=n, n_flops=10**n, runtime=n)


def share_a_time(run):
    """Dates a run's snapshots alike, as an import of files that were copied together does."""
    paths = sorted(files.path(run, "snapshots").glob("*.json"))
    created = json.loads(paths[-1].read_text())["_created"]
    for path in paths:
        path.write_text(json.dumps(json.loads(path.read_text()) | {"_created": created}))
    return created
