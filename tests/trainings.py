"""A folder that a script trains in. Each value says which experiment and step it is of."""

import itertools
import json
import os

import numpy as np
import safetensors.numpy

from tracking import runs, stats, storage

_CLOCK = itertools.count(1_700_000_000, 100)


def touch(path):
    os.utime(path, (now := next(_CLOCK), now))


class Training:
    def __init__(self, folder, number, config=True, log="w"):
        self.folder, self.number, self.step, self.log = folder, number, 0, log
        folder.mkdir(parents=True, exist_ok=True)
        if config:
            self.configure(lr=number)
        if log == "w" or (log and not (folder / "metrics.csv").exists()):
            (folder / "metrics.csv").write_text("step,loss\n")

    def configure(self, **params):
        (self.folder / "config.json").write_text(json.dumps(params))
        touch(self.folder / "config.json")

    def train(self, steps, save=True):
        for self.step in range(self.step + 1, self.step + steps + 1):  # noqa: B020
            value, path = 1000 * self.number + self.step, self.folder / "metrics.csv"
            if self.log:
                with path.open("a") as file:
                    file.write(f"{self.step},{value}\n")
                touch(path)
            if save:
                path = self.folder / f"step_{self.step}.safetensors"
                safetensors.numpy.save_file({"fc.weight": np.full((2, 2), float(value))}, path)
                touch(path)
        return self


def read_values(run, channel="loss"):
    """Returns a run's lr, the values of its snapshots, and those of a channel."""
    states = (storage.load_snapshot(run, idx)["agent"] for idx in storage.snapshots(run))
    logged = stats.records(run, channel)["total"] if stats.exists(run, channel) else ()
    saved = sorted(int(state["fc.weight"][0, 0]) for state in states)
    return runs.info(run)["params"].get("lr"), saved, sorted(map(int, logged))


def expect_values(number, steps):
    values = [1000 * number + step for step in range(1, steps + 1)]
    return number, values, values


def read_store():
    return sorted(map(read_values, runs.select("*")), key=lambda found: found[1:])
