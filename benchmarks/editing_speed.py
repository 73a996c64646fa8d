"""Whether tagging and migrating take time in proportion to the number of runs.

It times each call on stores of 1,000 and 10,000 runs, and exits with 1 if a run costs over 1.5
times as much in the larger. The migration renames a param and a channel.
"""

import os
import shutil
import sys
import tempfile
import time

from machine import processor

from tracking import files, migrations, runs, stats

SIZES, LIMIT = (1_000, 10_000), 1.5


def migrate(run, info):
    info["params"]["rate"] = info["params"].pop("lr")
    stats.rename(run, "loss", "loss/train")


CALLS = {
    "runs.tag": lambda: runs.tag("*", add="paper"),
    "migrations.apply": lambda: migrations.apply("m", migrate, progress=False).changed,
    "migrations.undo": lambda: migrations.undo("m", progress=False).changed,
}


def seconds_a_run(count):
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"], found = folder, {}
        with stats.to_run(run := runs.new_run(params={"lr": 0.1})):
            stats.mean("loss", 1.0)
        for i in range(1, count):
            shutil.copytree(files.path(run), f"{folder}/runs/{run}-{i}")
        os.sync()
        for name, call in CALLS.items():
            began = time.perf_counter()
            assert len(call()) == count
            found[name] = (time.perf_counter() - began) / count
    return found


if __name__ == "__main__":
    small, large = map(seconds_a_run, SIZES)
    print(f"Milliseconds a run, among {SIZES[0]:,} and {SIZES[1]:,}, on {processor()}")
    for name in CALLS:
        ratio = large[name] / small[name]
        print(f"{name:18}{small[name] * 1e3:7.2f}{large[name] * 1e3:7.2f}{ratio:7.2f}x")
    sys.exit(any(large[name] > LIMIT * small[name] for name in CALLS))
