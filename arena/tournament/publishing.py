"""Turns a field's results into ratings, and gives each run its own."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence

import pandas as pd

from tracking import DamageWarning, stats, storage

from .. import ratings
from .._params import ELO_PREFIX
from .entrants import Entrant

COLUMNS = ["player", "run", "snapshot", "nodes", "eelo", "stderr", "games", "bound"]


def rate(results: pd.DataFrame, entrants: Sequence[Entrant], anchor: Entrant) -> pd.DataFrame:
    """Returns a row for each entrant that games connect to the anchor, best first."""
    rows = []
    if results.player1.eq(anchor.id).any() or results.player2.eq(anchor.id).any():
        with warnings.catch_warnings():
            # They would name players by their ids. The table says the same in its `bound` column.
            warnings.simplefilter("ignore", ratings.RatingWarning)
            fit = ratings.fit(results, anchor=anchor.id)
        rated = fit.table.dropna().to_dict("index")
        rows = [
            (e.name, e.run, e.idx, e.nodes, *rated[e.id].values(), fit.bounds.get(e.id, ""))
            for e in entrants
            if e.id in rated
        ]
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"snapshot": "Int64", "nodes": "Int64"})
    return table.sort_values("eelo", ascending=False, kind="stable").set_index("player")


def publish(table: pd.DataFrame, entrants: Sequence[Entrant], anchor: Entrant) -> None:
    """Replaces each run's published ratings, each at its snapshot's time.

    A snapshot's metadata keeps its rating at every count of nodes, with the published one first.
    """
    channel = ELO_PREFIX + anchor.name
    rated = table[["eelo", "stderr", "games", "nodes", "bound"]].to_dict("index")
    shown = (entrant for entrant in entrants if entrant.name in rated)
    for run, of_run in itertools.groupby(shown, lambda entrant: entrant.run):
        with warnings.catch_warnings(action="ignore", category=DamageWarning):  # reported already
            rows, held = [], storage.snapshots(run)
        for idx, group in itertools.groupby(of_run, lambda entrant: entrant.idx):
            if idx not in held:  # thinned while the games were played
                continue
            about, new = held[idx], [rated[entrant.name] for entrant in group]
            earlier = about["rated"] if isinstance(about.get("rated"), dict) else {}
            counts = {rating["nodes"] for rating in new}
            kept = [rating for rating in earlier.get(channel, []) if rating["nodes"] not in counts]
            storage.annotate(run, idx, rated={**earlier, channel: new + kept})
            rows.append(
                (about["_created"], about.get("n_samples"), (new[0]["eelo"], new[0]["stderr"]))
            )
        stats.replace(run, channel, "mean_std", rows, source="tournament")
