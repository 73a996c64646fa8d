"""The tables that `arena rate` prints."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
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
from .._ledger.conditions import BOOK_MARK, count_table_seats, is_difference, is_scored
from .._ledger.names import find_player
from ..ratings import fitting, head_to_head, sequential
from ..ratings.diagnostics import abridge_names
from ..ratings.fitting import ELO_PER_EELO
from ..ratings.reading.text import tidy_cell
from ..ratings.results import SEATLESS, TOTALS
from ..ratings.seatings import has_player_rows, has_scores

# 1 is an error, and 2 a mistake in the command line.
_STATUSES = {"H1": 0, "H0": 3, None: 4}
_VERDICTS = {"H1": "Accepted (H1)", "H0": "Rejected (H0)", None: "Undecided"}
_OF_EELO, _OF_SCORES = ("eelo", "stderr", "bound"), ("score", "score_stderr", "is_difference")
_DIFFERENCE = "{} is not zero-sum, so a score is a player's return less its opponent's"
_LEAD = "{} is not zero-sum, so a score is a player's return less the mean of the other seats'."


@dataclass(frozen=True)
class RateOptions:
    first_move: bool = False
    elo: bool = False
    nash: bool = False

    @property
    def unit(self) -> float:
        return ELO_PER_EELO if self.elo else 1.0


def _refuse_elo(results: pd.DataFrame, view: RateOptions) -> None:
    if view.elo and has_scores(results):
        raise ArenaError("These games are rated by mean return, which has no Elo; leave out --elo.")


def _list_players(results: pd.DataFrame) -> list[Any]:
    columns = ["player"] if has_player_rows(results) else ["player1", "player2"]
    return list(pd.unique(results[columns].to_numpy().ravel()))


def fit_table(results: pd.DataFrame, anchor: str | None, view: RateOptions) -> pd.DataFrame:
    """Fits results, and returns the ratings with each player's bound and group."""
    if results.attrs.get(TOTALS):
        results.attrs[SEATLESS] = results.attrs[SEATLESS] or ["A table of totals"]
    _refuse_elo(results, view)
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
        unit, digits = "Elo" if elo else "eElo", 3
        if fit.unit == "score":
            unit, digits = "a game", max(digits, fitting.count_decimals(error))
        console.say(f"Moving first is worth {value:z.{digits}f} ± {error:.{digits}f} {unit}.")
        table = table.assign(first_move=value, first_move_stderr=error)
    return table


def run_sequential_test(
    paths: Sequence[str] | None, anchor: str | None, view: RateOptions, options: Any, **columns: Any
) -> head_to_head.Match:
    """Runs the sequential test on two players' files, of the other player against `anchor`.

    `options` are the test's bounds, alpha and beta.
    """
    if not paths or view.first_move or view.nash:
        takes = "a FILE, and no --first-move or --nash"
        raise ArenaError(f"--sprt takes {takes}; or use `arena match`.")
    _refuse_elo(results := ratings.read(paths, **columns), view)
    unit = "score" if has_scores(results) else "Elo" if view.elo else None
    bounds, alpha, beta = options
    test = sequential.SequentialTest.from_options(bounds, alpha, beta, unit)
    if not has_player_rows(results):
        results = results[results["player1"] != results["player2"]]
    if len(players := _list_players(results)) != 2:
        found = abridge_names(players) or "none"
        raise ArenaError(f"--sprt needs the games of two players, and these have {found}.")
    if (base := anchor and tidy_cell(anchor)) not in players:
        raise ArenaError(f"Say with --anchor which is the baseline: {players[0]} or {players[1]}.")
    player = players[1 - players.index(base)]
    caveats = fitting.fit_without_warnings(results).caveats
    if results.attrs[TOTALS]:
        console.say("The counts are taken for totals over both seats, so the games are not paired.")
        results.attrs[SEATLESS] = list(paths)
    counts = sequential.count_outcomes(results, player)
    if not (counts[0] if unit == "score" else counts).any():
        fix = "for totals over both, give a row under the titles player,opponent,wins,losses,draws"
        if unit == "score":
            fix = "put the first mover first in each row, or add a column `seat`"
        raise ArenaError(f"--sprt needs games from both seats, and these are all from one; {fix}.")
    for caveat in caveats:
        if caveat.kind == "repeats":
            warnings.warn(str(caveat), ratings.RatingWarning, stacklevel=2)
    return head_to_head.summarise_match(results, player, base, test)


def show_match(found: Any, style: Format, unit: float = 1.0) -> None:
    """Prints a `Match`, with `unit` to the eElo, and exits with the status of any test."""
    name = "eelo" if unit == 1 else "elo"
    if style is Format.table:
        sign = {"lower": "at least ", "upper": "at most ", "": ""}[found.bound]
        gap = head_to_head.describe_gap(found)
        if unit != 1:
            gap = f"{found.eelo * unit:+.3f} ± {found.stderr * unit:.3f} Elo"
        if unit == 1 and found.sprt_unit in ("Elo", "nElo"):
            gap += f" ({found.eelo * ELO_PER_EELO:+.1f} ± {found.stderr * ELO_PER_EELO:.1f} Elo)"
        print(make_printable(f"{found.a} against {found.b}: {sign}{gap}"))
        if found.is_difference:
            print(_DIFFERENCE.format("The game"))
        tally = f"{found.wins:,} won, {found.draws:,} drawn, {found.losses:,} lost"
        print(f"{found.games:,} games: {tally}")
        if found.random_openings:
            print(f"{found.random_openings:,} began with random moves, or they would all be alike")
        print(f"Likelihood of superiority: {found.superiority:.1%}")
        if found.llr is not None:
            units = "a game" if found.sprt_unit == "score" else found.sprt_unit
            test = f"{found.sprt[0]:g} against {found.sprt[1]:g} {units}"
            verdict = _VERDICTS[found.verdict]
            print(f"{verdict}: {test} has a log-likelihood ratio of {found.llr:.3f}")
    else:
        row = asdict(found)
        if found.score is None:
            row |= {"eelo": found.eelo * unit, "stderr": found.stderr * unit}
        for key in _OF_SCORES if found.score is None else _OF_EELO:
            del row[key]
        row["sprt_low"], row["sprt_high"] = row.pop("sprt") or (None, None)
        console.show(pd.DataFrame([row]).rename(columns={"eelo": name}), style)
    if found.llr is not None:
        raise Exit(_STATUSES[found.verdict])


def rate_ledger(anchor: str | None, view: RateOptions) -> pd.DataFrame:
    """Returns the ratings of each league in the ledger, or of each that `anchor` has played in."""
    ledger, tables = Ledger(), []
    names = stored_ratings.current_names(ledger)
    has_eelo = not all(map(is_scored, leagues := ledger.rules()))
    for rules in leagues:
        results = ledger.details_by_name(rules, names.get(rules))
        seats = count_table_seats(rules)
        players = _list_players(results) if seats else results.player1.cat.categories
        if not len(players):  # every game failed
            continue
        zero = find_player(anchor or REFERENCE, list(players))
        is_dealt = seats or is_scored(rules)
        is_dealt = is_dealt or (BOOK_MARK not in rules and results["opening"].notna().all())
        if is_dealt and not (zero or anchor):  # where nothing can search, that is the whole ladder
            zero = find_player("random", list(players))
        if zero or anchor is None:
            own = replace(view, elo=False) if has_eelo and is_scored(rules) else view
            _refuse_elo(results, own)
            if not zero:
                console.say(f"The ratings in {rules} count from their mean; --anchor picks a zero.")
            if is_difference(rules):
                console.say((_LEAD if (seats or 2) > 2 else _DIFFERENCE + ".").format(rules))
            tables.append(fit_table(results, zero, own))
            tables[-1].insert(0, "rules", rules)
    if not tables:
        lacks = "no games" if anchor is None else f"no games of {anchor!r}"
        raise ArenaError(f"{files.root()} holds {lacks}; run `arena play`, or give a FILE to rate.")
    table = pd.concat(tables)
    first = [column for column in ("rules", "eelo", "elo", "score") if column in table]
    return table[[*first, *table.columns.drop(first)]]
