"""Games between the reference ladder's rungs that come with the package.

They are the same for every user, so they are played once, by scripts/play_shipped_games.py.
"""

from __future__ import annotations

import csv
from collections.abc import Sequence
from pathlib import Path

from tracking._extension.stored_ratings import REFERENCE

from ...evaluator import Result
from .player import Player

PATH = Path(__file__).with_name("shipped.csv")
COLUMNS = ("rules", "player1", "player2", "wins1", "wins2", "draws", "moves")
# Far from the seeds that people choose, so that these are other games than any that a store holds.
SEED = 2**62


def read_shipped_games(rules: str, rungs: Sequence[Player]) -> list[Result]:
    """Returns the shipped games among these rungs, by player id. Most rules have none."""
    ids = {rung.name: rung.id for rung in rungs if rung.family == REFERENCE}
    with PATH.open(encoding="ascii", newline="") as file:
        rows = list(csv.reader(file))[1:]
    return [
        Result((ids[first], ids[second]), (int(wins1), int(wins2)), int(draws), int(moves))
        for game, first, second, wins1, wins2, draws, moves in rows
        if game == rules and first in ids and second in ids
    ]
