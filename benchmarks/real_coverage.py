"""How often ratings from each schedule lie within two errors of a large round robin's, on 5x5 Hex.

The field is the demo's. Its runs and round robin stay in the store, so a second call is quicker.
An argument, such as `watcher`, picks the schedules that have it in their names.
"""

import contextlib
import itertools
import os
import sys
import tempfile
import warnings

import pandas as pd

import arena
from tracking import runs, storage

SEEDS, ROUND_ROBIN_GAMES = (1, 2, 3), 192
QUIET = {"progress": False, "device": "cpu"}


def field():
    """Returns each run's params and snapshots, and the round robin's ratings by run and number."""
    if runs.pandas(description="demo/5").empty:
        for width, depth in itertools.product((16, 64), (1, 4)):
            recipe = {"samples": 131_072, "n_envs": 256, "snapshot_ratio": 4, "seed": 0}
            arena.train(5, width, depth, description="demo/5", **recipe, **QUIET)
    table = arena.play("demo/5", games=ROUND_ROBIN_GAMES, ladder="full", keep=0, **QUIET)
    found = {
        run: (
            runs.info(run)["params"],
            [storage.load_snapshot(run, i) for i in storage.snapshots(run)],
        )
        for run in runs.select("demo/5")
    }
    return found, table.set_index(["run", "snapshot"]).eelo


@contextlib.contextmanager
def new_store():
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TRACKING_ROOT"] = folder
        yield


def copied(params, states):
    run = runs.new_run(params=params)
    for state in states:
        storage.save_snapshot(run, state)
    return run


def played(saved, selected, against=None, **options):
    """Yields each selected snapshot's rating, from a tournament in a store of its own."""
    with new_store():
        originals = {copied(*saved[run]): run for run in selected}
        rival = against and copied(*saved[against])
        table = arena.play(list(originals), against=rival, **options, **QUIET)
    for row in table[table.run.isin(originals)].itertuples():
        yield originals[row.run], row.snapshot, row.eelo, row.stderr


def watched(saved, original):
    """Yields the watcher's rating of each snapshot, as a run saves them one by one."""
    with new_store():
        run = copied(saved[original][0], [])
        for idx, state in enumerate(saved[original][1]):
            storage.save_snapshot(run, state)
            yield original, idx, *arena.watch(run).once()


def watched_once(saved, original):
    """Yields the watcher's rating of a finished run's latest state, which nothing has rated."""
    with new_store():
        params, states = saved[original]
        storage.save_latest(run := copied(params, states), states[-1])
        yield original, len(states) - 1, *arena.watch(run).once()


def trials(saved, seed):
    names = list(saved)
    for i, run in enumerate(names):
        yield "One run", played(saved, [run], seed=seed)
        yield "A gauntlet", played(saved, [run], names[i - seed], seed=seed)
        yield "The watcher", watched(saved, run)
        yield "The watcher, once on a finished run", watched_once(saved, run)
    yield "Adaptive, 8,000 games", played(saved, names, budget=8000, seed=seed)
    yield "Adaptive, to an error of 0.2", played(saved, names, target_error=0.2, seed=seed)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    saved, truth = field()
    found = []
    for seed in SEEDS:
        for kind, rated in trials(saved, seed):
            if "".join(sys.argv[1:]) not in kind:
                continue
            found += [(kind, eelo - truth[run, idx], error) for run, idx, eelo, error in rated]
            print(f"Seed {seed}: {kind}", file=sys.stderr)
    rows = pd.DataFrame(found, columns=["schedule", "offset", "error"])
    print("| Schedule | Ratings | Within two errors | Mean offset | RMS offset | Mean error |")
    for kind, some in rows.groupby("schedule", sort=False):
        within, rms = (some.offset.abs() < 2 * some.error).mean(), (some.offset**2).mean() ** 0.5
        figures = f"{within:.0%} | {some.offset.mean():+.2f} | {rms:.2f} | {some.error.mean():.2f}"
        print(f"| {kind} | {len(some)} | {figures} |")
