"""How the time and memory of `tracking migrate pavlov` grow with the number of runs."""

import json
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

CHANNELS, POINTS, SNAPSHOTS = 5, 1000, 2
IMPORT = """
import re, sys, time, torch
import tracking._store.snapshots.tensor_files
from tracking import migrations
start = time.perf_counter()
report = migrations.pavlov(sys.argv[1], progress=False)
assert len(report.changed) == int(sys.argv[2]) and not report.problems
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024
print(time.perf_counter() - start, peak)
"""


def write_run(folder):
    folder.mkdir(parents=True)
    fields = [("_time", "<M8[us]"), ("total", "<f8"), ("count", "<i8")]
    records, header = np.ones(POINTS, fields), repr({"descr": fields}).encode()
    records["_time"] = np.datetime64("2021-03-01") + np.arange(POINTS).astype("m8[s]")
    series = b"\x93NUMPY\x03\x00" + struct.pack("<I", len(header)) + header + records.tobytes()
    manifest = {f"stats.c{i}.0.npr": {"kind": "mean"} for i in range(CHANNELS)}
    for name in manifest:
        (folder / name).write_bytes(series)
    for i in range(SNAPSHOTS):
        torch.save({"agent": {"w": torch.rand(20_000)}}, folder / f"storage.snapshot.{i}.pkl")
    info = {"_created": "2021-03-01 00:00:00+00:00", "_files": manifest}
    (folder / "_info.json").write_text(json.dumps(info))


def measure(runs):
    with tempfile.TemporaryDirectory() as scratch:
        for i in range(runs):
            write_run(Path(scratch, "pavlov", f"2021-03-01 00-00-00 run-{i}"))
        env = os.environ | {"TRACKING_ROOT": f"{scratch}/store"}
        command = [sys.executable, "-c", IMPORT, f"{scratch}/pavlov", str(runs)]
        seconds, peak = map(float, subprocess.check_output(command, env=env).split())
    print(f"{runs:5} runs: {seconds:6.2f} s, peak {peak:.0f} MB")
    return seconds, peak


if __name__ == "__main__":
    few, many = measure(100), measure(1000)
    print(
        f"Ten times the runs: {many[0] / few[0]:.1f}x the time, {many[1] / few[1]:.2f}x the memory"
    )
