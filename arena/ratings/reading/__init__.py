"""Reads the results that other tools wrote. docs/rating-files.md describes what is understood."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from ..._errors import ArenaError, check_int
from ..diagnostics import RatingWarning, abridge_names
from ..results import COLUMNS, DIFFERENCE, RETURN, SEATLESS, TOTALS
from ..seatings import compute_leads, pair_up_rows
from . import cells, layout, pgn, seat_layout, sgf, sides, tables, text
from .cells import Meanings

_PGN = re.compile(r'^[ \t]*\[\s*(Event|White|Black|Result)\s+"', re.MULTILINE | re.IGNORECASE)
_SGF = re.compile(r"^[ \t]*\(\s*;\s*[A-Za-z]+\s*\[", re.MULTILINE)
_TWOGTP = re.compile(r"^[ \t]*#\s*GAME\s+RES_B\s", re.MULTILINE)
_JSON = re.compile(r'\s*(\{\s*["}]|\[\s*[\[\]{])')
_ROUNDING = 1e-4  # of the largest return
Path = str | os.PathLike[str]


def _read_file(
    name: str, blocks: Iterator[str], header: list[str], named: dict[str, str], meanings: Meanings
) -> text.Found:
    """Reads one file in its format, going by its name and its content."""
    suffix = os.path.splitext(name.lower().removesuffix(".gz"))[1]
    first = next(blocks)
    blocks, start = itertools.chain([first], blocks), first[:10_000]
    by_content = suffix not in (".csv", ".tsv", ".sgf", ".sgfs")  # a cell may hold a whole game
    if suffix == ".pgn" or (by_content and _PGN.search(start)):
        return pgn.read(name, blocks, meanings)
    content = text.join_blocks(name, blocks)
    if suffix in (".sgf", ".sgfs") or (by_content and _SGF.search(start)):
        return sgf.read(name, content, meanings)
    if _TWOGTP.search(start):
        return sgf.read_twogtp(name, content, meanings)
    if suffix in (".json", ".jsonl") or _JSON.match(content):
        return tables.read(tables.split_json(name, content), named, meanings)
    return tables.read(tables.split_csv(name, content, header, named), named, meanings)


def _hash_blocks(blocks: Iterator[str], digest: Any) -> Iterator[str]:
    for block in blocks:
        digest.update(block.encode())
        yield block


def _warn_of_similar_names(names: set[str]) -> None:
    seen: dict[str, str] = {}
    for name in sorted(names):
        twin = seen.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if twin != name:
            message = f"{twin!r} and {name!r} are rated as two players; spell them alike if not."
            warnings.warn(message, RatingWarning, 3)


def _tabulate_returns(frame: pd.DataFrame, files: dict[str, text.Found]) -> pd.DataFrame:
    """Turns a table that has both players' returns in place of their wins into one of scores."""
    first, second = frame["wins1"].astype(float), frame["wins2"].astype(float)
    is_difference = bool((first + second).abs().max() > _ROUNDING * first.abs().max())
    fullest, barest = (pick(files, key=lambda name: files[name].returns) for pick in (max, min))
    if files[barest].returns < 1 + is_difference:
        lacks = "the second player's returns" if files[barest].returns else "returns"
        raise ArenaError(f"{barest} lacks {lacks}, which {fullest} has; rate them apart.")
    if is_difference:
        message = "The returns do not cancel, so a game's score is the difference between the two."
        warnings.warn(message, RatingWarning, 3)
    x = first - second if is_difference else first
    frame = frame.assign(wins1=1 * (x > 0), wins2=1 * (x < 0), draws=1 * (x == 0), **{RETURN: x})
    frame.attrs[DIFFERENCE] = is_difference
    return frame


def _tabulate_seats(files: dict[str, text.Found]) -> pd.DataFrame:
    """Joins files that have a row for each player in a game. Games of two come back as pairs."""
    (name, first), parts, games = next(iter(files.items())), [], 0
    for other, found in files.items():
        if found.outcome != first.outcome:
            raise ArenaError(
                f"{name} and {other} hold different kinds of results; rate them apart."
            )
        parts += [(games + row[0], *row[1:]) for row in found.rows]
        games = parts[-1][0] + 1 if parts else 0
    frame = pd.DataFrame(parts, columns=["game", "seat", "player", "deal", first.outcome])
    _warn_of_similar_names(set(frame.player))
    if seatless := [name for name, found in files.items() if not found.seats]:
        frame = frame.drop(columns="seat")
    frame.attrs = {SEATLESS: seatless, TOTALS: False}
    if first.outcome == "return" and parts:
        leads = compute_leads(frame["game"].to_numpy(), frame["return"].to_numpy())
        frame["return"], frame.attrs[DIFFERENCE] = leads
        if frame.attrs[DIFFERENCE]:
            message = "The returns do not cancel, so each is taken less the other seats' mean."
            warnings.warn(message, RatingWarning, 3)
    return pair_up_rows(frame)


def read(
    files: Path | Iterable[Path],
    *,
    header: str | Sequence[str] | None = None,
    player1: str | None = None,
    player2: str | None = None,
    result: str | None = None,
    winner: str | None = None,
    wins1: str | None = None,
    wins2: str | None = None,
    draws: str | None = None,
    games: str | None = None,
    opening: str | None = None,
    return1: str | None = None,
    return2: str | None = None,
    places: str | None = None,
    points: str | None = None,
    game_id: str | None = None,
    outcomes: str | Mapping[Any, str] | None = None,
    rows_per_game: int | None = None,
) -> pd.DataFrame:
    """Reads other tools' results from PGN, SGF, CSV, JSON or gogui-twogtp's files.

    Columns are recognised by their usual names, which docs/rating-files.md lists. Each keyword from
    `player1` to `game_id` names a column whose name is not a usual one, and None leaves it to be
    recognised. A `RatingWarning` names whatever was left out or could mean something else.

    With a column of colours, White moves first unless results are written as in Go. A bare number
    that decides Black's game is refused until `outcomes` says whose it is, except under the title
    `score` or `reward`, where it is the row's player's. A gzip may expand to 100 MB, or to 100
    times its size. In SGF, openings are not read. In gogui-twogtp's table the players are
    `BlackLabel` and `WhiteLabel`, or else `Black` and `White`. A game whose `ERR` is 1 is left out,
    and one that `DUP` marks has the `game` of the one that it repeats, so `fit` counts it once.

    Args:
        files: A path, or several. A file may be gzipped, and `-` is standard input. Files with the
            same content count once, with a warning.
        header: The columns of a CSV file that has no header, as a list or with commas between:
            `"black,white,games,black_wins"`. With None, the file has its own.
        player1: The column of the player who moves first.
        player2: The column of the other player. Give both players' columns or neither.
        result: The column of results such as `1-0`, or of the first player's score.
        winner: The column of the winner's name or seat.
        wins1: The column of the first player's wins.
        wins2: The column of the second player's wins.
        draws: The column that counts draws, or that marks a row of one game as drawn.
        games: The column of games played.
        opening: The column of openings or deals. A pair's games that share one are one sample.
        return1: The column of the first player's return in each game, to rate by mean return.
        return2: The column of the other's. Unless the two always cancel, their difference is rated.
        places: With any number of seats, the column in which the lowest wins. Where each seat has
            columns of its own, this, `points`, `player1` and `return1` name the first seat's.
        points: As `places`, where the highest wins. Only each game's order is rated.
        game_id: With a row for each player in a game, the column that tells the game, or several
            with commas between. `player1` and `return1` then name the row's own.
        outcomes: What results or winners mean for the first player, where they are not the usual
            words or scale: `{0: "draw", "crash": "loss"}`, or `"0=draw,crash=loss"`. A meaning is
            `win`, `draw`, `loss` or `unfinished`.
        rows_per_game: 2 if each game is listed from both players' sides, or 1 if every row counts.
            With None, two rows count once if they share their players, their result and an id such
            as `game_id`, and the titles are `player` and `opponent` or the rows agree too often for
            chance. Rows that only seem to be listed twice are refused.

    Returns:
        A table that `fit` takes, with the columns `player1`, `player2`, `wins1`, `wins2`, `draws`,
        `opening` and `game`, and `return1` for a table of scores. Unfinished games are left out,
        with a warning, and counted in `attrs["unfinished"]`. If any game has more than two players,
        it has a row for each player in a game: `game`, `seat`, `player`, `deal`, and `place` or
        `return`.

    Raises:
        ArenaError: If a file cannot be read, is past a limit, holds no games, has a negative count
            or an unknown result, or could be read two ways. It names the file and the cause.
    """
    given, roles = dict(locals()), (*layout.ROLES, *seat_layout.OPTIONS)
    named = {role: str(given[role]) for role in roles if given.get(role) is not None}
    titles = header.split(",") if isinstance(header, str) else list(header or ())
    meanings = cells.parse_meanings(outcomes)
    if hasattr(files, "read"):
        raise ArenaError("Give a file's name, and not an open file.")
    if rows_per_game is not None:
        rows_per_game = check_int("rows_per_game", rows_per_game, minimum=1, maximum=2)
    by_name, seen = dict[str, text.Found](), dict[bytes, str]()
    for path in [files] if isinstance(files, str | os.PathLike) else files:
        name, digest = os.fspath(path), hashlib.sha256()
        blocks = _hash_blocks(text.read_blocks(name), digest)
        found = _read_file(name, blocks, titles, named, meanings)
        if twin := seen.get(digest.digest()):
            warnings.warn(f"{name} is the same as {twin}, and counts only once.", RatingWarning, 2)
            continue
        seen[digest.digest()] = name
        if not (found.rows or found.unfinished or found.doubts):
            raise ArenaError(f"{name} holds no games.")
        if found.outcome and rows_per_game:
            raise ArenaError(f"{name} has an outcome for each player; leave out --rows-per-game.")
        if rows_per_game != 1:
            sides.join_by_id(name, found, rows_per_game)
        for doubt in found.doubts:
            warnings.warn(f"{name}: {doubt}", RatingWarning, 2)
        by_name[name] = found
    if unfinished := sum(found.unfinished for found in by_name.values()):
        plural = "" if unfinished == 1 else "s"
        warnings.warn(f"Left out {unfinished:,} unfinished game{plural}.", RatingWarning, 2)
    if any(found.outcome for found in by_name.values()):
        (frame := _tabulate_seats(by_name)).attrs["unfinished"] = unfinished
        return frame
    sides.join_mirrors(by_name, rows_per_game)
    for found in by_name.values():
        sides.seat_players(found)
    rows = [row for found in by_name.values() for row in found.rows]
    seatless = [name for name, found in by_name.items() if not found.seats]
    # The ordered pairs in files that may hold totals.
    summed = {r[:2] for f in by_name.values() if f.totals for r in f.rows if r[0] != r[1]}
    if alone := sorted({row[0] for row in rows if row[0] == row[1]}):
        message = f"Games between a player and itself do not count: {abridge_names(alone)}."
        warnings.warn(message, RatingWarning, 2)
    frame = pd.DataFrame(rows, columns=list(COLUMNS))
    _warn_of_similar_names({*frame.player1, *frame.player2})
    # Rows in both orders are one for each seat.
    totals = any(pair[::-1] not in summed for pair in summed)
    frame.attrs = {"unfinished": unfinished, SEATLESS: seatless, TOTALS: totals}
    if any(found.returns for found in by_name.values()):
        return _tabulate_returns(frame, by_name)
    return frame
