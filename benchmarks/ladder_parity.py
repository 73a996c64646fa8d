"""Plays each compiled rung beside OpenSpiel's, and counts the moves in which they differ.

Usage: ladder_parity.py [SECONDS]

Each rung of each game plays itself for that long, from positions at every stage.
"""

import itertools
import sys
import time

import torch

from arena.agents import RandomAgent, ReferenceAgent
from arena.worlds import OpenSpiel
from arena.worlds.games.built_in import GAMES


def compare(name, rung, seconds):
    """Returns the games that ended, the moves that were compared, and those that differed."""
    n = max(2, 256 // rung.playouts)
    ours, theirs = GAMES[name].initial(n), OpenSpiel.initial(n, name)
    games, moves, differing, deadline = 0, 0, 0, time.monotonic() + seconds
    for ply in itertools.count():
        seeds = (torch.arange(n) << 32) + ply
        actions = rung(ours, seeds=seeds).actions
        differing += int((actions != rung(theirs, seeds=seeds).actions).sum())
        moves += n
        for _ in range(1 + 4 * (rung.playouts > 256)):  # so that a slow rung sees endings too
            (ours, transition), (theirs, _) = ours.step(actions), theirs.step(actions)
            games, actions = games + int(transition.terminal.sum()), RandomAgent()(ours).actions
        if time.monotonic() > deadline:
            return games, moves, differing


def main(seconds=2):
    for name in GAMES:
        if name.startswith("pettingzoo:") or GAMES[name].initial(1).has_chance:
            continue  # OpenSpiel has no such game, or it has no ladder
        rungs = [rung for rung in ReferenceAgent.ladder().values() if rung.playouts]
        counts = [compare(name, rung, float(seconds)) for rung in rungs]
        games, moves, differing = map(sum, zip(*counts, strict=True))
        print(
            f"{name}: {differing} of {moves:,} moves differ, in {games:,} games. "
            f"The top rung's: {counts[-1][2]} of {counts[-1][1]:,}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
