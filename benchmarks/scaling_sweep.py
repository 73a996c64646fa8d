"""Trains and rates the sweep that docs/scaling.md shows. Run again, it goes on where it stopped."""

import itertools
import time

import arena
from tracking import runs

SAMPLES = {3: 2**16, 4: 2**17, 5: 2**19, 6: 2**20}
SHAPES = [(4, 1), (8, 1), (16, 1), (32, 1), (32, 2), (64, 2), (128, 2)]
NODES = [64, 2, 4, 8, 16, 32, 128]


def train(boardsize, width, depth):
    point = {"boardsize": boardsize, "width": width, "depth": depth}
    for run, status in runs.pandas(description="scaling/*", **point).status.items():
        return run if status == "finished" else arena.train(resume=run, progress=False)
    options = {"samples": SAMPLES[boardsize], "n_envs": 64, "seed": 0, "progress": False}
    return arena.train(**point, description=f"scaling/{boardsize}", **options)


if __name__ == "__main__":
    began = time.monotonic()
    made = {point: train(point[0], *point[1]) for point in itertools.product(SAMPLES, SHAPES)}
    print(f"Trained in {(time.monotonic() - began) / 60:.1f} minutes", flush=True)
    arena.play("scaling/*", budget=30_000, progress=False)
    arena.play([made[6, (16, 1)], made[6, (64, 2)]], nodes=NODES, budget=40_000, progress=False)
    print(f"Trained and rated in {(time.monotonic() - began) / 60:.1f} minutes")
