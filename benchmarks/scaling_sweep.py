"""Trains and rates the sweep that docs/scaling.md shows, prints its tables and draws its picture.

Run again, it goes on where it stopped.
"""

import argparse
import itertools
import math
import time
from pathlib import Path

import arena
from arena import analysis
from arena.analysis.plots.drawing import style
from arena.ratings.fitting import ELO_PER_EELO
from tracking import runs

PICTURE = Path(__file__).parent.parent / "docs" / "scaling.png"
SAMPLES = {3: 2**16, 4: 2**17, 5: 2**19, 6: 2**20}
SHAPES = [(4, 1), (8, 1), (16, 1), (32, 1), (32, 2), (64, 2), (128, 2)]
NODES = [64, 2, 4, 8, 16, 32, 128]


def train(boardsize, width, depth):
    point = {"boardsize": boardsize, "width": width, "depth": depth}
    for run, status in runs.pandas(description="scaling/*", **point).status.items():
        return run if status == "finished" else arena.train(resume=run, progress=False)
    options = {"samples": SAMPLES[boardsize], "n_envs": 64, "seed": 0, "progress": False}
    return arena.train(**point, description=f"scaling/{boardsize}", **options)


def sweep():
    began = time.monotonic()
    made = {point: train(point[0], *point[1]) for point in itertools.product(SAMPLES, SHAPES)}
    print(f"Trained in {(time.monotonic() - began) / 60:.1f} minutes", flush=True)
    arena.play("scaling/*", budget=30_000, progress=False)
    arena.play([made[6, (16, 1)], made[6, (64, 2)]], nodes=NODES, budget=40_000, progress=False)
    print(f"Trained and rated in {(time.monotonic() - began) / 60:.1f} minutes")


def cells(fit, parameter, scale=1.0, digits=1):
    """Returns a parameter's estimate and its interval, as text."""
    estimate, low, high = fit.table.loc[parameter] * scale
    if math.isnan(estimate):
        return "not reached", ""
    return f"{estimate:z.{digits}f}", f"{low:z.{digits}f} to {high:z.{digits}f}".replace("inf", "∞")


def print_table(*rows):
    for row in (rows[0], None, *rows[1:]):
        print("|---" * len(rows[0]) + "|" if row is None else f"| {' | '.join(row)} |")
    print()


def report(frontier_rows, search_rows, picture):
    """Prints the tables in Markdown, and draws the frontiers beside search against training."""
    figure = style.make_blank_figure()
    figure.set_size_inches(12, 4.4)
    left, right = figure.subplots(1, 2)
    joint = analysis.scaling(frontier_rows, per_board=True, ax=left)
    search = analysis.tradeoff(search_rows, ax=right)
    sizes = sorted(set(frontier_rows["boardsize"]))
    fits = {
        "All boards, each with its own floor and top": joint,
        "All boards, with the default law": analysis.fit_frontier(frontier_rows),
    }
    for size in sizes:
        alone = analysis.fit_frontier(frontier_rows, per_board=True, boardsize=size)
        fits[f"{size}×{size} alone, with its own floor and top"] = alone
    print_table(
        ("Elo for each tenfold in compute", "Estimate", "95% interval"),
        ("The paper", "about 500", ""),
        *((name, *cells(fit, "incline.flops", ELO_PER_EELO, 0)) for name, fit in fits.items()),
    )
    print_table(
        ("Board", "Floor, in eElo", "95% interval", "Top, in eElo", "95% interval"),
        *((f"{n}×{n}", *cells(joint, f"floor.{n}"), *cells(joint, f"top.{n}")) for n in sizes),
    )
    print(
        f"Ten times the search saves {search.factor:.1f} times the training "
        f"(95%: {search.low:.1f} to {search.high:.1f})."
    )
    figure.savefig(picture, dpi=130)
    print(f"Drew {len(frontier_rows)} snapshots in {picture}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report-only", action="store_true", help="train and play nothing")
    parser.add_argument("--picture", default=PICTURE, help="where to draw; docs/scaling.png")
    options = parser.parse_args()
    if not options.report_only:
        sweep()
    searched = analysis.snapshot_data("scaling/6", all_nodes=True)
    report(analysis.snapshot_data("scaling/*"), searched, options.picture)
