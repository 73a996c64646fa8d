"""How much memory saving and loading a state needs, beyond the state itself.

Usage: snapshot_memory.py [MEGABYTES]

Each call runs in a new process, and its peak is given as a multiple of the state's size. It needs
Linux, and exits with 1 if any is over 1.3.
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT = 1.3
STATES = ("one tensor", "256 tensors", "transposed", "NumPy array")
CALLS = ("save_snapshot", "load_snapshot", "save_latest", "load_latest")


def memory(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def make(kind, size):
    import numpy as np
    import torch

    if kind == "256 tensors":
        return [torch.ones(size // 4 // 256) for _ in range(256)]
    if kind == "NumPy array":
        return np.ones(size // 4, np.float32)
    tensor = torch.ones(size // 4 // 1000, 1000)
    return tensor.T if kind == "transposed" else tensor


def measure(kind, call, size):
    """Prints one call's peak beyond the state, as a multiple of its size, and its CPU seconds."""
    from tracking import runs, storage

    storage.save_latest(warm_up := runs.new_run(), make(kind, 2**20))  # so that imports are over
    storage.load_latest(warm_up)
    saving = call.startswith("save")
    arguments = [make(kind, size)] if saving else []
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = memory("VmRSS"), time.process_time()
    getattr(storage, call)(0, *arguments)
    seconds = time.process_time() - start
    print((memory("VmHWM") - before) / size - (not saving), seconds)


def main(megabytes=1000):
    size, worst = int(megabytes) * 10**6, 0
    print(f"{megabytes} MB: the peak beyond the state as a multiple of it, and CPU time")
    print(f"{'':12}", *(f"{call:>16}" for call in CALLS))
    for kind in STATES:
        cells = []
        with tempfile.TemporaryDirectory() as root:
            for call in CALLS:
                command = [sys.executable, __file__, "--measure", kind, call, str(size)]
                output = subprocess.check_output(command, env=os.environ | {"TRACKING_ROOT": root})
                ratio, seconds = map(float, output.split())
                cells.append(f"{ratio:z.2f}x {seconds:5.1f} s")
                worst = max(worst, ratio)
        print(f"{kind:12}", *(f"{cell:>16}" for cell in cells), flush=True)
    return int(worst > LIMIT)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure(sys.argv[2], sys.argv[3], int(sys.argv[4]))
    else:
        sys.exit(main(*sys.argv[1:]))
