"""Plays the games between rungs that come with the package, and writes their table.

Give board sizes to play only those, and keep the table's other rows. All of them take about half
an hour on two cores. The games are the same on any machine.
"""

import functools
import sys

import pandas as pd

from arena import evaluate, schedules
from arena.tournament.players import ladders, shipped_games
from arena.worlds import Hex

SIZES = (3, 4, 5, 6, 7, 8, 9, 10, 11)
GAMES = 256  # for each ordered pair
# A rung meets those below it in turn, until one takes less than this share of the games.
HOPELESS = 0.01


def rows(boardsize):
    worldfunc = functools.partial(Hex.initial, boardsize=boardsize)
    ladder = ladders.make_ladder()
    names = {rung.id: rung.name for rung in ladder}
    agents = {rung.id: rung.load("cpu") for rung in ladder}
    for i, upper in enumerate(ladder):
        for lower in reversed(ladder[:i]):
            none = schedules.played([lower.id, upper.id], [])
            steps = evaluate(worldfunc, agents.get, none, n_envs_per=GAMES, seed=shipped_games.SEED)
            results = [result for some, _ in steps for result in some]
            for result in sorted(results, key=lambda result: result.names[0] != lower.id):
                assert not result.parts, "the table cannot say that a pair repeats one game"
                players = map(names.get, result.names)
                yield worldfunc(1).rules, *players, *result.wins, result.draws, result.moves
            upsets = sum(result.wins[result.names.index(lower.id)] for result in results)
            if upsets < HOPELESS * 2 * GAMES:
                break


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or SIZES):
        new, old = (
            pd.DataFrame(rows(size), columns=shipped_games.COLUMNS),
            pd.read_csv(shipped_games.PATH),
        )
        table = pd.concat([old[~old.rules.isin(new.rules)], new])
        table = table.sort_values("rules", key=lambda rules: rules.str.zfill(20), kind="stable")
        table.to_csv(shipped_games.PATH, index=False)
        print(f"{size}x{size}: {len(new) * GAMES:,} games", flush=True)
