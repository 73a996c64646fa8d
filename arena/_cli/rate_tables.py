"""The tables that `arena rate` prints."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from tracking import _console as console
from tracking import files
from tracking._extension.stored_ratings import REFERENCE

from .. import ratings
from .._errors import ArenaError
from .._ledger import Ledger
from .._ledger import ratings as stored_ratings
from .._ledger.names import find_player
from ..ratings import fitting, head_to_head, sequential
from ..ratings.diagnostics import abridge_names
from ..ratings.fitting import ELO_PER_EELO
from ..ratings.reading.text import tidy_cell
from ..ratings.results import SEATLESS, TOTALS


@dataclass(frozen=True)
class RateOptions:
    """The options of `arena rate` that say what to fit and show."""

    first_move: bool = False
    elo: bool = False
    nash: bool = False

    @property
    def unit(self) -> float:
        return ELO_PER_EELO if self.elo else 1.0


def _fit_table(results: pd.DataFrame, anchor: str | None, view: RateOptions) -> pd.DataFrame:
    """Fits results, and returns the ratings with each player's bound and group."""
    fit, elo = ratings.fit(results, anchor, view.first_move), view.elo
    table = fit.elo() if elo else fit.table.copy()
    if view.nash:
        nash = fit.nash()
        table = table.assign(nash_average=nash["average"] * view.unit, nash_weight=nash["weight"])
    table["bound"] = [fit.bounds.get(player, "") for player in table.index]
    group = {player: i for i, members in enumerate(fit.groups, 1) for player in members}
    table = table.assign(group=table.index.map(group)).sort_values("group", kind="stable")
    if fit.first_move:
        value, error = (x * view.unit for x in fit.first_move)
        console.say(f"Moving first is worth {value:.3f} ± {error:.3f} {'Elo' if elo else 'eElo'}.")
        table = table.assign(first_move=value, first_move_stderr=error)
    return table


def drop_constant_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drops the columns that are the same on every row, for a table that a person will read."""
    same = ["first_move", "first_move_stderr", *(["group"] if table["group"].max() == 1 else [])]
    return table.drop(columns=same, errors="ignore")


def rate_files(
    paths: Sequence[str], anchor: str | None, view: RateOptions, **columns: Any
) -> pd.DataFrame:
    """Returns the ratings of the results in files. `columns` are `ratings.read`'s keywords."""
    results = ratings.read(paths, **columns)
    return _fit_table(results, anchor and tidy_cell(anchor), view)


def run_sequential_test(
    paths: Sequence[str] | None, anchor: str | None, view: RateOptions, options: Any, **columns: Any
) -> head_to_head.Match:
    """Runs the sequential test on two players' files, of the other player against `anchor`.

    `options` are the test's bounds, alpha and beta.
    """
    bounds, alpha, beta = options
    test = sequential.SequentialTest.from_options(bounds, alpha, beta, "Elo" if view.elo else None)
    if not paths or view.first_move or view.nash:
        raise ArenaError(
            "--sprt takes a FILE, and no --first-move or --nash; or use `arena match`."
        )
    results = ratings.read(paths, **columns)
    results = results[results["player1"] != results["player2"]]
    if len(players := list(pd.unique(results[["player1", "player2"]].to_numpy().ravel()))) != 2:
        found = abridge_names(players) or "none"
        raise ArenaError(f"--sprt needs the games of two players, and these have {found}.")
    if (base := anchor and tidy_cell(anchor)) not in players:
        raise ArenaError(f"Say with --anchor which is the baseline: {players[0]} or {players[1]}.")
    player = players[1 - players.index(base)]
    caveats = fitting.fit_without_warnings(results).caveats
    if results.attrs[TOTALS]:
        console.say("The counts are taken for totals over both seats, so the games are not paired.")
        results.attrs[SEATLESS] = list(paths)
    if not sequential.count_outcomes(results, player).any():
        raise ArenaError(
            "--sprt needs games from both seats, and these are all from one; for totals over both, "
            "give a row under the titles player,opponent,wins,losses,draws."
        )
    for caveat in caveats:
        if caveat.kind == "repeats":
            warnings.warn(str(caveat), ratings.RatingWarning, stacklevel=2)
    return head_to_head.summarise_match(results, player, base, test)


def rate_ledger(anchor: str | None, view: RateOptions) -> pd.DataFrame:
    """Returns the ratings of each league in the ledger, or of each that `anchor` has played in."""
    ledger, tables = Ledger(), []
    names = stored_ratings.current_names(ledger)
    for rules in ledger.rules():
        results = ledger.details_by_name(rules, names.get(rules))
        players = results.player1.cat.categories
        if (zero := find_player(anchor or REFERENCE, list(players))) or anchor is None:
            if not zero:
                console.say(f"The ratings in {rules} count from their mean; --anchor picks a zero.")
            tables.append(_fit_table(results, zero, view))
            tables[-1].insert(0, "rules", rules)
    if not tables:
        lacks = "no games" if anchor is None else f"no games of {anchor!r}"
        raise ArenaError(f"{files.root()} holds {lacks}; run `arena play`, or give a FILE to rate.")
    return pd.concat(tables)
