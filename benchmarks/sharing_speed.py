"""Two commands at once on the same cores, beside one alone, with no OpenMP variable set.

"Spinning" is the same command with `share_cores` switched off, which shows what that costs alone.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile

from machine import processor

USUAL = "from arena._cli import main; main()"
SPINNING = f"from arena._kernels import threads; threads.share_cores = lambda: None; {USUAL}"
TRAIN = ["train", "--seconds", "8", "--device", "cpu"]
PLAY = ["play", "main/*", "--games", "24", "--device", "cpu"]


def speed(code, words, stores):
    """Runs a command in each store at once, and adds up their samples or moves a second."""
    env = {name: value for name, value in os.environ.items() if not re.match("G?OMP_", name)}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-c", code, *words],
            env=env | {"TRACKING_ROOT": store},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
        )
        for store in stores
    ]
    ends = [re.search(r"100% .* ([\d,]+) (samples|moves)/s", job.communicate()[1]) for job in jobs]
    for store in stores if words is PLAY else ():
        os.unlink(f"{store}/ledger.sqlite")
    return sum(int(end[1].replace(",", "")) for end in ends)


def compare(words, stores):
    ways = [(USUAL, stores[:1]), (SPINNING, stores[:1]), (USUAL, stores), (SPINNING, stores)]
    trials = [[speed(code, words, where) for code, where in ways] for _ in range(3)]
    alone, spinning, both, both_spinning = map(statistics.median, zip(*trials, strict=True))
    print(
        f"arena {words[0]}: {alone:,} a second alone, {alone / spinning:.0%} of spinning. Two make "
        f"{both / alone:.0%} of one (target 80%), and {both_spinning / alone:.0%} if they spin",
        flush=True,
    )


if __name__ == "__main__":
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores")
    with tempfile.TemporaryDirectory() as folder:
        stores = [f"{folder}/a", f"{folder}/b"]
        speed(USUAL, ["train", "--samples", "262144", "--seed", "0", "--device", "cpu"], stores)
        compare(PLAY, stores)
        compare(TRAIN, stores)
