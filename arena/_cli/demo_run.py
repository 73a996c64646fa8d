"""The whole path in a few minutes: train, snapshot, play, rate and draw."""

from __future__ import annotations

import itertools
import re
from typing import Any

import pandas as pd

from tracking import _console as console
from tracking import files, runs, storage
from tracking._shared import Output

from .. import tournament, training
from .._errors import ArenaError
from .._kernels import hardware
from ..analysis.plots import curves
from ..analysis.plots.drawing import style

_WIDTHS, _DEPTHS = (16, 64), (1, 4)
_SAMPLES = {5: 131_072, 7: 262_144}
_QUICK_SAMPLES = {3: 4_096, 4: 8_192}
_RATINGS = re.compile(rb"player,.*\beelo,stderr,.*\n")  # how their file starts


def _train_once(description: str, device: Any, samples: int, **params: Any) -> str:
    """Returns the demo's run with these params, training only what an earlier demo has not."""
    earlier = runs.pandas(description=description, parent="", target_samples=samples, **params)
    for run in earlier.index[earlier.status != "running"]:
        if any(about["n_samples"] >= samples for about in storage.snapshots(run).values()):
            return run
        return training.train(resume=run, device=device)
    recipe: dict[str, Any] = {"n_envs": 256, "snapshot_ratio": 4, "seed": 0, **params}
    return training.train(samples=samples, description=description, device=device, **recipe)


def run_demo(quick: bool, device: str) -> None:
    where = hardware.resolve(device)
    budgets, group = (_QUICK_SAMPLES, "quick-demo") if quick else (_SAMPLES, "demo")
    picture = style.prepare_stored_picture(group)
    path = files.root() / f"{group}-ratings.csv"
    ratings = Output(path, ArenaError, _RATINGS.match, sealed=False)
    grid = list(itertools.product(budgets, _WIDTHS, _DEPTHS))
    console.say("The first run also compiles the kernels, which takes about 20 seconds.")
    trained = {}
    for i, (size, width, depth) in enumerate(grid, 1):
        console.say(f"Run {i} of {len(grid)}: {size}x{size}, width {width}, depth {depth}")
        params = {"boardsize": size, "width": width, "depth": depth}
        trained[_train_once(f"{group}/{size}", where, budgets[size], **params)] = params
    table = tournament.play(trained, games=4 if quick else 16, device=where)

    ratings.write(console.render(table, console.Format.csv).encode())
    curves.grouped_curves(trained, figure=(figure := style.make_blank_figure()))
    style.save_figure(figure, picture)
    rows = []
    for run, params in trained.items():
        ends = table[table.run == run].sort_values("snapshot").iloc[[0, -1]]
        first, last = (f"{row.eelo:.2f} ± {row.stderr:.2f}" for row in ends.itertuples())
        rows.append({**params, "first eElo": first, "last eElo": last, "run": run})
    console.show(pd.DataFrame(rows), console.Format.table)
    print(f"\nRatings: {ratings.path}\nPicture: {picture.path}")
