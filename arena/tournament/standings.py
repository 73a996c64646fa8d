"""The table of ratings that a tournament returns."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from tracking import runs

from .. import _labels
from .._ledger import Fitter, Ledger, conditions
from .._ledger.long_games import CUT_OFF, RANDOM_OPENING
from ..agents.protocol import RESIGNED
from ..ratings import Fit, RatingWarning
from .players.player import Player

# A tournament plays both seats alike, and has no first_move option to advise.
_EVEN_THE_SEATS = "an interrupted job left them so, and running it again evens them"


def _label_snapshots(snapshots: Sequence[tuple[str, int, int]]) -> list[str]:
    names = {run: run for run, _, _ in snapshots}
    names |= _labels.label_runs(runs.pandas(list(names))) if names else {}
    return _labels.label_snapshots(snapshots, names)


def _warn_of_caveats(fit: Fit, rules: str, players: Sequence[Player]) -> None:
    # The table has a column for bounds. Other groups are other tournaments' with no ladder, or
    # players that this one warns of itself.
    if not (caveats := [c for c in fit.caveats if c.kind not in ("bounds", "groups")]):
        return
    snapshots: dict[str, Any] = {p.name: (p.run, p.idx, p.nodes) for p in players if p.run}
    labels = dict(zip(snapshots, _label_snapshots(list(snapshots.values())), strict=True))
    for caveat in caveats:
        if caveat.kind == "seats":
            caveat = dataclasses.replace(caveat, advice=_EVEN_THE_SEATS)
        message = _labels.relabel_message(str(caveat), labels)
        warnings.warn(f"{message} The league is {rules}.", RatingWarning, 3)


def describe_scores(rules: str) -> str:
    """Returns a line on what a league's scores are, if they are not simply its returns."""
    many = (conditions.count_table_seats(rules) or 2) > 2
    others = "the mean of the other seats'" if many else "its opponent's"
    line = f"{rules} is not zero-sum, so a score is a player's return less {others}."
    return line * conditions.is_difference(rules)


def report_forfeits(
    ledger: Ledger, rules: str, names: Mapping[str, str], *, among: bool = False
) -> list[tuple[str, str, int]]:
    """Warns of the games that these players forfeited, or with `among` forfeited to each other.

    Returns rows of a name, a reason and a count.
    """
    rows = ledger.forfeits(rules, list(names) if among else ())
    others = RESIGNED, CUT_OFF, RANDOM_OPENING
    lost = [(names[p], why, n) for p, why, n in rows if p in names and why not in others]
    if lost:
        told = "; ".join(f"{name} {why} in {n:,}" for name, why, n in lost[:4])
        warnings.warn(f"Games were forfeited: {told}{' and more' * (len(lost) > 4)}.", stacklevel=3)
    return lost


def count_random_openings(ledger: Ledger, rules: str, among: Sequence[str] = ()) -> dict[str, int]:
    """Returns each player's games that began with random moves, if it has any."""
    return {p: n for p, why, n in ledger.forfeits(rules, among) if why == RANDOM_OPENING}


def tabulate_league(fitter: Fitter, players: Sequence[Player]) -> pd.DataFrame:
    """Returns a row for each player that games connect to the anchor, best first."""
    ledger, rules, rows = fitter.ledger, fitter.rules, []
    names = {player.id: fitter.names[player.id] for player in players}
    if players and (fit := fitter.fit()):
        _warn_of_caveats(fit, rules, players)
        rated = fitter.ratings()
        rows = [
            (p.name, p.run, p.idx, p.nodes, *rated[p.id].values()) for p in players if p.id in rated
        ]
    columns = ["player", "run", "snapshot", "nodes", fitter.unit, "stderr", "games", "bound"]
    found = pd.DataFrame(rows, columns=columns).astype({"snapshot": "Int64", "nodes": "Int64"})
    found.insert(1, "rules", rules)
    lost = report_forfeits(ledger, rules, names)
    found["forfeits"] = [sum(n for name, _, n in lost if name == p) for p in found["player"]]
    if steps := {player.name: player.step for player in players if player.step is not None}:
        found["step"] = pd.array([steps.get(name) for name in found["player"]], "Int64")
    counts = {"random_openings": count_random_openings(ledger, rules)}
    if conditions.count_table_seats(rules):
        history = ledger.seatings(rules)
        counts["failed"] = history.count_games(history.has_failed)
        counts["cut_off"] = history.count_games(history.is_cut_off)
    ids = {player.name: player.id for player in players}
    for column, by_id in counts.items():
        if any(by_id.values()):
            found[column] = [by_id.get(ids[name], 0) for name in found["player"]]
    return found.sort_values(fitter.unit, ascending=False, kind="stable").set_index("player")


def join_leagues(leagues: Sequence[tuple[pd.DataFrame, Collection[str]]]) -> pd.DataFrame:
    """Returns the leagues' tables as one, with the ladders last and a label for each player.

    Each table comes with the names of its ladder's rungs.
    """
    found = pd.concat(table for table, _ in leagues)
    for unit in ("eelo", "score") if {"eelo", "score"} <= {*found} else ():
        values = found.pop(unit)
        found.insert(list(found).index("stderr"), unit, values.to_numpy())
    for column in {"random_openings", "failed", "cut_off"}.intersection(found):
        found[column] = found[column].fillna(0).astype(int)
    is_rung = np.concatenate([table.index.isin(rungs) for table, rungs in leagues])
    found = found.iloc[np.argsort(is_rung, kind="stable")]
    labels, is_snapshot = found.index.to_numpy(object, copy=True), (found["run"] != "").to_numpy()
    snapshots = found.loc[is_snapshot, ["run", "snapshot", "nodes"]]
    labels[is_snapshot] = _label_snapshots(list(snapshots.itertuples(index=False, name=None)))
    return found.assign(label=list(labels))
