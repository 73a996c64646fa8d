"""How much memory and time `tracking pack --remove` and `tracking merge` need.

Usage: pack_memory.py [MEGABYTES]

It makes a run with that many megabytes of random weights, 2,000 by default, in four snapshots. Each
command runs in a new process, whose whole peak is given. It needs Linux, and three times that much
room in the temporary folder, and exits with 1 if a peak is over 300 MB.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import processor

LIMIT = 300e6
SNAPSHOTS = 4


def make(size):
    import numpy as np

    from tracking import runs, storage

    run, rng = runs.new_run(description="big"), np.random.default_rng(0)
    for _ in range(SNAPSHOTS):
        storage.save_snapshot(run, rng.standard_normal(size // SNAPSHOTS // 4, np.float32))


def measure(*words):
    """Returns a command's peak in bytes, and its seconds."""
    command, began = [sys.executable, "-m", "tracking", *map(str, words)], time.monotonic()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"tracking {words[0]} failed.")
    return 1024 * usage.ru_maxrss, time.monotonic() - began


def main(megabytes):
    print(f"{megabytes:,} MB of weights, on {processor()}")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"], file = f"{folder}/store", Path(folder, "pack.tar.gz")
        # In another process, since a child's peak starts from its parent's size.
        subprocess.run([sys.executable, __file__, "--make", str(megabytes * 10**6)], check=True)
        found = {"pack": measure("pack", "big", file, "--remove"), "merge": measure("merge", file)}
    for name, (peak, seconds) in found.items():
        print(f"{name:6}{peak / 1e6:5.0f} MB{seconds:7.1f} s")
    return any(peak > LIMIT for peak, _ in found.values())


if __name__ == "__main__":
    if sys.argv[1:2] == ["--make"]:
        make(int(sys.argv[2]))
    else:
        sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
