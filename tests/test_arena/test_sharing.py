"""Sharing the cores with another program. benchmarks/sharing_speed.py measures what it gains."""

import os
import sys

import pytest

# Prints whether the sleeping team appears beside rivals, and whether it goes once they have.
WORK = """
import os, subprocess, sys, time, torch
from arena._kernels import threads

def count():
    return len(os.listdir("/proc/self/task"))

def works_until(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        threads.in_threads(lambda i: sum(range(10_000)), 2)
    return condition()

cores = len(os.sched_getaffinity(0))
torch.set_num_threads(2)
threads.in_threads(abs, 2)
alone = count()
rivals = [subprocess.Popen([sys.executable, "-S", "-c", "while 1: pass"]) for _ in range(cores)]
try:
    print(works_until(lambda: count() >= alone + cores))
finally:
    for rival in rivals:
        rival.kill()
threads._IDLE_SECONDS = 0
threads._monitor.join(30)
time.sleep(0.2)
print(count() < alone)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="it needs Linux's scheduler statistics")
def test_threads_stop_spinning_beside_another_program_and_leave_nothing_behind(python):
    two_cores = sorted(os.sched_getaffinity(0))[:2]
    done = python("-c", f"import os; os.sched_setaffinity(0, {two_cores})\n{WORK}")
    assert done.stdout.split() == ["True", "True"]
