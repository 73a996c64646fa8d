"""Turns a field's results into ratings, and gives each run its own."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Sequence

import pandas as pd

from tracking import DamageWarning, stats, storage
from tracking._support import disk

from .._ledger import Ledger
from .._params import ELO_PREFIX
from ..agents.protocol import RESIGNED
from ..ratings import Fit, RatingWarning, diagnostics, fitting
from .entering import Entrant

COLUMNS = ["player", "run", "snapshot", "nodes", "eelo", "stderr", "games", "bound"]


class Fitter:
    """Fits the ledger's games by the players' names, and again only once there are more."""

    def __init__(
        self, ledger: Ledger, rules: str, entrants: Sequence[Entrant], anchor: Entrant
    ) -> None:
        self.ledger, self.rules, self.anchor = ledger, rules, anchor
        self.names = {entrant.id: entrant.name for entrant in reversed(entrants)}
        self._fitted: tuple[pd.DataFrame, Fit] | None = None

    def fit(self) -> Fit | None:
        """Returns None if the anchor has no games."""
        results = self.ledger.details(self.rules)
        if self.anchor.id not in results.player1.cat.categories:
            return None
        if self._fitted is None or self._fitted[0] is not results:
            self._fitted = None  # so that the two are not in memory together
            named = self.ledger.named(self.rules, self.names)
            self._fitted = results, fitting.quietly(named, self.anchor.name)
        return self._fitted[1]

    def forget(self) -> None:
        """Frees the fit's memory, when more games are about to outdate it."""
        self._fitted = None


def _rate(fitter: Fitter, entrants: Sequence[Entrant]) -> pd.DataFrame:
    """Returns a row for each entrant that games connect to the anchor, best first."""
    ledger, rules, rows = fitter.ledger, fitter.rules, []
    names = {entrant.id: fitter.names[entrant.id] for entrant in entrants}
    if entrants and (fit := fitter.fit()):
        for message in fit.warnings:
            advice = "an interrupted job left them so, and running it again evens them"
            if not message.startswith(diagnostics.BOUNDS):  # the table has a column for those
                warnings.warn(message.replace(diagnostics.FIT_THE_SEATS, advice), RatingWarning, 2)
        rated = fit.table.dropna().to_dict("index")
        rows = [
            (e.name, e.run, e.idx, e.nodes, *rated[name].values(), fit.bounds.get(name, ""))
            for e in entrants
            if (name := names[e.id]) in rated
        ]
    table = pd.DataFrame(rows, columns=COLUMNS).astype({"snapshot": "Int64", "nodes": "Int64"})
    table.insert(1, "rules", rules)
    lost = [
        (names[p], why, n) for p, why, n in ledger.forfeits(rules) if p in names and why != RESIGNED
    ]
    table["forfeits"] = [sum(n for name, _, n in lost if name == p) for p in table["player"]]
    if lost:
        told = "; ".join(f"{name} {why} in {n:,}" for name, why, n in lost[:4])
        warnings.warn(f"Games were forfeited: {told}{' and more' * (len(lost) > 4)}.", stacklevel=2)
    return table.sort_values("eelo", ascending=False, kind="stable").set_index("player")


def _publish(table: pd.DataFrame, entrants: Sequence[Entrant], anchor: Entrant) -> None:
    """Replaces each run's published ratings, each at its snapshot's time.

    A snapshot's metadata keeps its rating at every count of nodes, with the published one first.
    """
    channel = ELO_PREFIX + anchor.name
    rated = table[["eelo", "stderr", "games", "nodes", "bound", "rules"]].to_dict("index")
    shown = (entrant for entrant in entrants if entrant.name in rated)
    for run, of_run in itertools.groupby(shown, lambda entrant: entrant.run):
        with warnings.catch_warnings(action="ignore", category=DamageWarning):  # reported already
            rows, changes, held = [], {}, storage.snapshots(run)
        for idx, group in itertools.groupby(of_run, lambda entrant: entrant.idx):
            if idx not in held:  # thinned while the games were played
                continue
            about, new = held[idx], [rated[entrant.name] for entrant in group]
            earlier = about["rated"] if isinstance(about.get("rated"), dict) else {}
            counts = {rating["nodes"] for rating in new}
            kept = [rating for rating in earlier.get(channel, []) if rating["nodes"] not in counts]
            if earlier.get(channel) != new + kept:
                changes[idx] = {"rated": {**earlier, channel: new + kept}}
            rows.append(
                (about["_created"], about.get("n_samples"), (new[0]["eelo"], new[0]["stderr"]))
            )
        if changes:
            storage._annotate(run, changes)
        stats.replace(run, channel, "mean_std", rows, source="tournament")


def settle(
    fitter: Fitter, everyone: Sequence[Entrant], selected: Sequence[Entrant]
) -> pd.DataFrame:
    """Rates everyone, and publishes the selected players' ratings."""
    # Of two jobs, the one that publishes last is then the one that saw the most games.
    with disk.locked(fitter.ledger.path.parent, "ratings"):
        table = _rate(fitter, everyone)
        _publish(table, selected, fitter.anchor)
    return table
