"""Times a supervisor's tick, with two jobs active, as finished jobs pile up."""

import os
import tempfile
import time

import numpy as np
from machine import processor

from tracking import jobs

TICKS = 500


def filled(root, finished):
    os.environ["TRACKING_ROOT"] = root
    jobs.sweep("true", {"i": range(finished)})
    jobs.cancel("*")
    jobs.sweep("sleep 600", {"active": [0, 1]})
    supervisor = jobs.Supervisor(cpus=2)
    assert supervisor.tick() == 2 and len(jobs.jobs("cancelled")) == finished
    return supervisor


def seconds(supervisor):
    began = time.perf_counter()
    supervisor.tick()
    return time.perf_counter() - began


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        supervisors = {n: filled(f"{folder}/{n}", n) for n in (10, 10_000)}
        few, many = np.median([list(map(seconds, supervisors.values())) for _ in range(TICKS)], 0)
        for n, supervisor in supervisors.items():
            os.environ["TRACKING_ROOT"] = f"{folder}/{n}"
            jobs.cancel("*")
            supervisor.work()
    print(processor())
    print(f"10 finished: {few * 1e3:.2f} ms; 10,000: {many * 1e3:.2f} ms, {many / few:.2f}x")
