"""Fields of real snapshots, each with a large round robin among them and the ladder."""

import itertools

import numpy as np
import pandas as pd

import arena
from arena import schedules
from arena._ledger import Ledger
from arena.ratings import fitting
from arena.ratings.results import FIXED
from arena.tournament.players import ladders, shipped_games
from tracking import runs

QUIET = {"progress": False, "device": "cpu"}
DEMO = [
    {"width": width, "depth": depth, "n_envs": 256, "snapshot_ratio": 4}
    for width, depth in itertools.product((16, 64), (1, 4))
]
TWO_RUNS = [
    {"width": 64, "depth": 2, "n_envs": 256, "seed": 0},
    {"width": 32, "depth": 1, "n_envs": 256, "seed": 1},
]
LONG_RUN = {"width": 64, "depth": 1, "nodes": 16, "n_envs": 256, "snapshot_ratio": 1.025}
# Each field's runs, and the options of its round robin. They share a store, so each has its board.
FIELDS = {
    "hex-5": (
        [{"boardsize": 5, "samples": 2**17, **params} for params in DEMO],
        {"games": 192, "anchor": "reference-256"},
    ),
    "hex-7": ([{"boardsize": 7, "samples": 2**18, **params} for params in TWO_RUNS], {"games": 96}),
    "gomoku-7": (
        [{"game": "gomoku", "boardsize": 7, "samples": 2**17, "nodes": 16, **p} for p in DEMO],
        {"games": 96, "anchor": "reference-64"},
    ),
    "hex-6": (
        [{"boardsize": 6, "samples": 2**18, **LONG_RUN}],
        {"games": 48, "anchor": "reference-64", "snapshots": 64},
    ),
    "connect-four": (
        [{"game": "connect_four", "samples": 2**18, **LONG_RUN}],
        {"games": 64, "anchor": "reference-64", "snapshots": 127},
    ),
    "othello-6": (
        [{"game": "othello", "boardsize": 6, "samples": 2**17, "nodes": 16, **p} for p in DEMO],
        {"games": 128, "anchor": "reference-64"},
    ),
    "hex-8": (
        [{"boardsize": 8, "samples": 2**18, **LONG_RUN}],
        {"games": 48, "anchor": "reference-64", "snapshots": 64},
    ),
    "gomoku-9": (
        [{"game": "gomoku", "boardsize": 9, "samples": 2**17, "nodes": 16, **p} for p in DEMO],
        {"games": 96, "anchor": "reference-64"},
    ),
    # These two had no part in choosing the method. Keep it so.
    "hex-9": (
        [{"boardsize": 9, "samples": 2**18, **LONG_RUN}],
        {"games": 48, "anchor": "reference-64", "snapshots": 64},
    ),
    "othello-8": (
        [{"game": "othello", "boardsize": 8, "samples": 2**17, "nodes": 16, **p} for p in DEMO],
        {"games": 64, "anchor": "reference-64"},
    ),
}


def play_field(name):
    """Trains and plays whatever the store lacks of a field, and returns `arena.play`'s table."""
    recipes, options = FIELDS[name]
    for recipe in recipes[len(runs.pandas(description=f"coverage/{name}")) :]:
        arena.train(description=f"coverage/{name}", **{"seed": 0} | recipe, **QUIET)
    return arena.play(f"coverage/{name}", ladder="full", keep=0, **options, **QUIET)


class Field:
    """A round robin's share of wins, losses and draws for each ordered pair, and its ratings."""

    def __init__(self, table):
        self.rules, snapshots = table.rules.iloc[0], table[table.run != ""].sort_values("snapshot")
        rungs = [rung for rung in ladders.make_ladder() if rung.name in table.index]
        self.rungs, names = [rung.name for rung in rungs], {rung.id: rung.name for rung in rungs}
        order = runs.select(list(set(snapshots.run)))
        self.curves = [list(snapshots.index[snapshots.run == run]) for run in order]
        self.runs = snapshots.run.to_dict()
        self.costs = (snapshots.nodes / 2).to_dict() | {rung.name: rung.cost for rung in rungs}
        self.players = pd.Index([*itertools.chain(*self.curves), *self.rungs])
        results = Ledger().details_by_name(self.rules)
        seats = tuple(self.players.get_indexer(results[seat]) for seat in ("player1", "player2"))
        counts = np.zeros((len(self.players), len(self.players), 3))
        np.add.at(counts, seats, results[["wins1", "wins2", "draws"]].to_numpy(float))
        self.games, self.rates = counts.sum(), counts / np.maximum(counts.sum(2, keepdims=True), 1)
        self.truth = table.eelo
        self.shipped = schedules.played(names, shipped_games.read_shipped_games(self.rules, rungs))
        self.shipped = self.shipped.rename(index=names, columns=names)


class DrawnLeague:
    """Stands in for the evaluator, the ledger and its fitter, with games drawn from a `Field`."""

    def __init__(self, field, rng):
        self.field, self.rng, self.ledger, self.rules = field, rng, self, field.rules
        self.names = dict(zip(field.players, field.players, strict=True))
        self.counts = np.zeros(field.rates.shape, int)

    def count_games(self, players):
        at = self.field.players.get_indexer(players)
        return pd.DataFrame(self.counts.sum(2)[np.ix_(at, at)], players, players)

    def play(self, totals):
        """Draws the games of `totals` that are lacking, and returns all the results."""
        at = np.ix_(*[self.field.players.get_indexer(totals.index)] * 2)
        lacking = np.maximum(totals.to_numpy() - self.counts.sum(2)[at], 0)
        self.counts[at] += self.rng.multinomial(lacking, self.field.rates[at])
        return self.details()

    def details(self, rules=None):
        first, second = self.counts.sum(2).nonzero()
        frame = pd.DataFrame(self.counts[first, second], columns=["wins1", "wins2", "draws"])
        frame.attrs[FIXED] = self.field.rungs
        return frame.assign(player1=self.field.players[first], player2=self.field.players[second])

    def fit(self):
        anchor = self.field.rungs[-1]
        return (
            fitting.fit_without_warnings(self.details(), anchor) if self.counts[-1].any() else None
        )
