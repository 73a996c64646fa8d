"""`arena play` of more networks than fit under a cap on memory. It needs Linux.

Usage: chunk_memory.py [fc | module] [NETWORKS] [MEGABYTES] [CAP_GB]

The defaults are 100 `FCModel`s of 100 MB under 6 GB, and they take 10 GB in the temporary folder.
With `module` they are a user's own class, which is exported. The cap is on address space, as
`ulimit -v` sets it, and so also counts what torch maps but never touches. Each ordered pair plays
one short game with no search, since it is the memory that is measured. It exits with 1 unless all
are played and no network falls back to torch.
"""

import math
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from arena import common
from arena._ledger import Ledger
from arena.agents import FCModel
from arena.worlds import Hex
from tracking import runs, storage

BOARDSIZE, DEPTH = 3, 6
HERE = Path(__file__).resolve().parent
PLAY = """
import re, sys
import arena, chunk_memory
arena.play(sys.argv[1], games=1, ladder="off", device="cpu")
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


class Own(FCModel):
    """A subclass counts as any other network."""


common.register_network("own", Own)


def make_run(kind, count, megabytes):
    width, world = round(math.sqrt(megabytes * 1e6 / 4 / DEPTH)), Hex.initial(1, BOARDSIZE)
    params = {"boardsize": BOARDSIZE, "width": width, "depth": DEPTH, "nodes": 1}
    run = runs.new_run(
        description="large", params=params | {"fc": {}, "module": {"network": "own"}}[kind]
    )
    network = FCModel(world.obs_shape, world.n_actions, width, DEPTH)
    for i in range(count):
        for block in network.blocks:
            torch.nn.init.uniform_(block.alpha, 0.05, 0.2)
        network.policy.reset_parameters()
        storage.save_snapshot(run, {"agent": network.state_dict()}, n_samples=i + 1)
    return run


def main(kind="fc", count=100, megabytes=100, cap=6):
    count, megabytes, limit = int(count), float(megabytes), int(float(cap) * 1e9)
    with tempfile.TemporaryDirectory() as folder:
        if shutil.disk_usage(folder).free < 1.2e6 * count * megabytes:
            sys.exit(f"{folder} has too little room; set TMPDIR.")
        os.environ["TRACKING_ROOT"] = folder
        run, start = make_run(kind, count, megabytes), time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", PLAY, run],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (HERE, HERE.parent)))},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (limit, limit)),
            capture_output=True,
            text=True,
            check=False,
        )
        seconds, ledger = time.perf_counter() - start, Ledger()
        games = sum(int(ledger.results(rules).games.sum()) for rules in ledger.rules())
    if done.returncode or "runs in torch" in done.stderr or games != count * (count - 1):
        sys.exit(
            f"{done.stderr[-2000:]}\nIt played {games:,} games, and did not finish as it should."
        )
    print(*(line for line in done.stderr.splitlines() if "GB of memory" in line))
    print(
        f"{count} networks of {megabytes:g} MB under {cap} GB: {games:,} games in "
        f"{seconds:,.0f} s, with a peak of {int(done.stdout) * 1024 / 1e9:.1f} GB"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
