"""How reading a channel, and opening a writer, slow down with a run's earlier attempts.

Times are CPU times, and the best of 5.
"""

import os
import tempfile
import time

from machine import processor

from tracking import runs, stats

POINTS, ATTEMPTS = 1_000_000, 20
SHARE = POINTS // ATTEMPTS
# The steps that attempt i logs, and whether it gives resume_step.
HISTORIES = {
    "each going on from the last": (lambda i: range(i * SHARE, (i + 1) * SHARE), False),
    "each redoing a tenth": (
        lambda i: range(i * SHARE * 9 // 10, (i * 9 + 10) * SHARE // 10),
        False,
    ),
    "the same, with resume_step": (
        lambda i: range(i * SHARE * 9 // 10, (i * 9 + 10) * SHARE // 10),
        True,
    ),
    "each starting again": (lambda i: range(SHARE), False),
}
READS = {"by time": {}, "by step": {"by": "step"}, "unbinned": {"rule": None}}


def best(function):
    def seconds():
        start = time.process_time()
        function()
        return time.process_time() - start

    return min(seconds() for _ in range(5))


def logged(attempts, resumes=False):
    run = runs.new_run()
    for steps in attempts:
        with stats.to_run(run, resume_step=steps[0] if resumes else None):
            for step in steps:
                stats.mean("loss", 1.0, step=step)
    return run


def reading(run):
    return {
        name: best(lambda options=options: stats.pandas(run, "loss", **options))
        for name, options in READS.items()
    }


def open_writers(run, count):
    for _ in range(count):
        with stats.to_run(run):
            stats.mean("loss", 1.0, step=0)


def main():
    print(processor())
    one = reading(logged([range(POINTS)]))
    times = ", ".join(f"{name} {1000 * seconds:.0f} ms" for name, seconds in one.items())
    print(f"Read {POINTS:,} points of one attempt: {times}")
    print(f"As many in {ATTEMPTS} attempts (target: 2x at most)")
    for title, (steps, resumes) in HISTORIES.items():
        many = reading(logged(map(steps, range(ATTEMPTS)), resumes))
        print(f"  {title}: " + ", ".join(f"{name} {many[name] / one[name]:.1f}x" for name in one))
    print("Open a writer, log a point and close it (target: no growth)")
    for earlier in (0, 300, 3000):
        open_writers(run := runs.new_run(), earlier)
        seconds = best(lambda run=run: open_writers(run, 10)) / 10
        print(f"  after {earlier:,} others: {1000 * seconds:.2f} ms")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"] = folder
        main()
