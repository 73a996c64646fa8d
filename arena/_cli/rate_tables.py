"""The tables that `arena rate` prints."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd
from typer import Exit

from tracking import _console as console
from tracking import files
from tracking._console import Format
from tracking._extension.stored_ratings import REFERENCE
from tracking._shared import make_printable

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

# 1 is an error, and 2 a mistake in the command line.
_STATUSES = {"H1": 0, "H0": 3, None: 4}
_VERDICTS = {"H1": "Accepted (H1)", "H0": "Rejected (H0)", None: "Undecided"}


@dataclass(frozen=True)
class RateOptions:
    first_move: bool = False
    elo: bool = False
    nash: bool = False

    @property
    def unit(self) -> float:
        return ELO_PER_EELO if self.elo else 1.0


def fit_table(results: pd.DataFrame, anchor: str | None, view: RateOptions) -> pd.DataFrame:
    """Fits results, and returns the ratings with each player's bound and group."""
    if results.attrs.get(TOTALS):
        results.attrs[SEATLESS] = results.attrs[SEATLESS] or ["A table of totals"]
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


def run_sequential_test(
    paths: Sequence[str] | None, anchor: str | None, view: RateOptions, options: Any, **columns: Any
) -> head_to_head.Match:
    """Runs the sequential test on two players' files, of the other player against `anchor`.

    `options` are the test's bounds, alpha and beta.
    """
    bounds, alpha, beta = options
    test = sequential.SequentialTest.from_options(bounds, alpha, beta, "Elo" if view.elo else None)
    if not paths or view.first_move or view.nash:
        takes = "a FILE, and no --first-move or --nash"
        raise ArenaError(f"--sprt takes {takes}; or use `arena match`.")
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


def show_match(found: Any, style: Format, unit: float = 1.0) -> None:
    """Prints a `Match`, with `unit` to the eElo, and exits with the status of any test."""
    name = "eelo" if unit == 1 else "elo"
    if style is Format.table:
        sign = {"lower": "at least ", "upper": "at most ", "": ""}[found.bound]
        gap = f"{found.eelo * unit:+.3f} ± {found.stderr * unit:.3f} {name.replace('elo', 'Elo')}"
        if unit == 1 and found.sprt_unit in ("Elo", "nElo"):
            gap += f" ({found.eelo * ELO_PER_EELO:+.1f} ± {found.stderr * ELO_PER_EELO:.1f} Elo)"
        print(make_printable(f"{found.a} against {found.b}: {sign}{gap}"))
        tally = f"{found.wins:,} won, {found.draws:,} drawn, {found.losses:,} lost"
        print(f"{found.games:,} games: {tally}")
        if found.random_openings:
            print(f"{found.random_openings:,} began with random moves, or they would all be alike")
        print(f"Likelihood of superiority: {found.superiority:.1%}")
        if found.llr is not None:
            test = f"{found.sprt[0]:g} against {found.sprt[1]:g} {found.sprt_unit}"
            verdict = _VERDICTS[found.verdict]
            print(f"{verdict}: {test} has a log-likelihood ratio of {found.llr:.3f}")
    else:
        row = asdict(found) | {"eelo": found.eelo * unit, "stderr": found.stderr * unit}
        row["sprt_low"], row["sprt_high"] = row.pop("sprt") or (None, None)
        console.show(pd.DataFrame([row]).rename(columns={"eelo": name}), style)
    if found.llr is not None:
        raise Exit(_STATUSES[found.verdict])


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
            tables.append(fit_table(results, zero, view))
            tables[-1].insert(0, "rules", rules)
    if not tables:
        lacks = "no games" if anchor is None else f"no games of {anchor!r}"
        raise ArenaError(f"{files.root()} holds {lacks}; run `arena play`, or give a FILE to rate.")
    return pd.concat(tables)
