"""The command `arena rate`."""

from __future__ import annotations

from typing import Annotated, Any

from typer import Argument, Option

from tracking import _console as console
from tracking._console import Format, FormatOption

from .._errors import ArenaError
from .options import Alpha, Beta, Sprt, make_option


def _column(holds: str) -> Any:
    return Option(help=f"The column of {holds}.", metavar="COLUMN")


def rate(
    files: Annotated[
        list[str] | None,
        Argument(help="PGN, SGF, CSV, JSON or twogtp's; - is stdin.  [default: the ledger]"),
    ] = None,
    anchor: Annotated[str | None, make_option("The player at 0.", "the mean, or reference")] = None,
    first_move: Annotated[bool, Option("--first-move", help="Fit its advantage too.")] = False,
    elo: Annotated[bool, Option("--elo", help="Conventional Elo: 173.7 to the eElo.")] = False,
    nash: Annotated[bool, Option("--nash", help="Add Nash averages, for cycles.")] = False,
    sprt: Sprt = None,
    alpha: Alpha = 0.05,
    beta: Beta = 0.05,
    header: Annotated[
        str | None, make_option("For a file with none: 'white,black,result'.")
    ] = None,
    player1: Annotated[str | None, _column("the player who moves first")] = None,
    player2: Annotated[str | None, _column("the other player")] = None,
    result: Annotated[str | None, _column("results such as 1-0, or the first's score")] = None,
    winner: Annotated[str | None, _column("the winner's name or seat")] = None,
    wins1: Annotated[str | None, _column("the first player's wins")] = None,
    wins2: Annotated[str | None, _column("the second player's wins")] = None,
    draws: Annotated[str | None, _column("draws")] = None,
    games: Annotated[str | None, _column("games played")] = None,
    opening: Annotated[str | None, _column("openings or deals, which pair games up")] = None,
    return1: Annotated[str | None, _column("the first's returns, to rate by their mean")] = None,
    return2: Annotated[str | None, _column("the other's returns")] = None,
    places: Annotated[str | None, _column("places at a table: the lowest wins")] = None,
    points: Annotated[str | None, _column("points at a table: the highest wins")] = None,
    game_id: Annotated[str | None, _column("the game, with a row for each player")] = None,
    outcomes: Annotated[
        str | None, make_option("What results mean for the first player: '0=draw,crash=loss'.")
    ] = None,
    rows_per_game: Annotated[
        int | None, make_option("2 if each game is listed from both sides, or 1.", "by its game_id")
    ] = None,
    style: FormatOption = Format.table,
) -> None:
    """Rates the results in other tools' files, or in the store's ledger."""
    options = dict(locals())
    from ..ratings.reading import read, text
    from . import rate_tables

    view = rate_tables.RateOptions(first_move, elo, nash)
    for key in ("files", "anchor", "first_move", "elo", "nash", "sprt", "alpha", "beta", "style"):
        del options[key]
    if sprt is not None:
        found = rate_tables.run_sequential_test(files, anchor, view, (sprt, alpha, beta), **options)
        return rate_tables.show_match(found, style, view.unit)
    if (alpha, beta) != (0.05, 0.05):
        raise ArenaError("--alpha and --beta are a sequential test's; give --sprt too.")
    if files:
        table = rate_tables.fit_table(
            read(files, **options), anchor and text.tidy_cell(anchor), view
        )
    elif given := [key for key, value in options.items() if value is not None]:
        raise ArenaError(f"--{given[0].replace('_', '-')} describes a file; give the FILE to rate.")
    else:
        table = rate_tables.rate_ledger(anchor, view)
    if style is Format.table:  # a person needs no column that is the same on every row
        same = ["first_move", "first_move_stderr", *(["group"] if table.group.max() == 1 else [])]
        table = table.drop(columns=same, errors="ignore")
    console.show(table, style)
