"""Reads games of any size, from a row for each game or from a row for each player in a game."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from ..._errors import ArenaError
from . import cells
from .layout import make_key
from .seat_layout import CONTEXTS, SeatLayout
from .text import Found

Body = list[tuple[str, list[str]]]  # where each row is in the file, and its cells
_ORDINAL = re.compile(r"[t=#]?(\d+)(?:st|nd|rd|th|[.=])?", re.IGNORECASE)
_SEAT_ORDER = ("first", "second", "third", "fourth", "east", "south", "west", "north", "white")
_TRUE, _FALSE = {"1", "true", "yes", "y", "x", "won", "win"}, {"0", "false", "no", "n", "", "loss"}


class _Entry(NamedTuple):
    """One player in one game, as text."""

    where: str
    seat: str
    player: str
    deal: str
    outcome: str


def _refuse_merged_games(titles: list[str], layout: SeatLayout, games: Iterable[Body]) -> None:
    """Raises if another column, such as the event's, seems to divide one id into several games."""
    others = [i for i, title in enumerate(titles) if make_key(title) in CONTEXTS]
    for rows in games:
        for i in others:
            if len(parts := Counter(row[i] for _, row in rows)) > 1 and min(parts.values()) > 1:
                own = titles[layout.games[0]]
                raise ArenaError(
                    f"{rows[0][0]}: rows with one {own!r} differ in {titles[i]!r}; give --game-id "
                    f"{titles[i] + ',' + own!r} if they are several games, or {own!r} if one."
                )


def _list_games(
    titles: list[str], layout: SeatLayout, body: Body, named: dict[str, str]
) -> list[list[_Entry]]:
    outcomes, deal, seat = next(iter(layout.kinds.values())), layout.deal, layout.seat
    if layout.labels:
        seats = list(zip(layout.labels, layout.players, outcomes * len(titles), strict=False))
        return [
            [
                _Entry(where, label, row[i], "" if deal is None else row[deal], row[j])
                for label, i, j in seats
                # A blank is an empty seat, unless it has an outcome: NA may be a player's name.
                if row[i].casefold() not in cells.BLANKS
                or (outcomes[1:] and row[j].casefold() not in {"0", *cells.BLANKS})
            ]
            for where, row in body
        ]
    games: dict[tuple[str, ...], Body] = {}
    for where, row in body:
        if not row[layout.games[-1]]:
            raise ArenaError(
                f"{where}: {titles[layout.games[-1]]!r} is blank; fill it on every row."
            )
        games.setdefault(tuple(row[i] for i in layout.games), []).append((where, row))
    if "game_id" not in named:
        _refuse_merged_games(titles, layout, games.values())
    wanted = seat, layout.players[0], deal, outcomes[0]
    return [
        [_Entry(where, *("" if i is None else row[i] for i in wanted)) for where, row in rows]
        for rows in games.values()
    ]


def _place_winners(game: list[_Entry], is_one_row: bool) -> list[float]:
    """Returns 1 for a game's winners and 2 for the rest. In a draw all tie."""
    said = [cells.normalise_cell(entry.outcome) for entry in game]
    if cells.DRAWN.issuperset(said) and not any(e.outcome == e.player for e in game):
        return [1] * len(game)
    if not is_one_row and (_TRUE | _FALSE).issuperset(said) and len(set(said)) > 1:
        return [1 if word in _TRUE else 2 for word in said]
    seat = re.sub("^(?:player|seat|p)[_-]?", "", said[0])
    for won in (
        [entry.player == entry.outcome for entry in game],
        [entry.player.casefold() == entry.outcome.casefold() for entry in game],
        [entry.seat == seat and len(set(said)) == 1 for entry in game],
    ):
        if any(won):
            return [1 if is_winner else 2 for is_winner in won]
    if not is_one_row and (_TRUE | _FALSE).issuperset(said):
        return [1] * len(game)
    raise ArenaError(
        f"the winner {game[0].outcome!r} is none of the game's players or seats; write one of "
        "those, draw, or * for an unfinished game."
    )


def _check_game(game: list[_Entry]) -> None:
    if not all(entry.player for entry in game):
        raise ArenaError("a seat has an outcome, but no player's name.")
    if len(game) < 2:
        raise ArenaError("this game has fewer than two players; give them all, or leave it out.")
    seats = {entry.seat for entry in game}
    if seats != {""} and len(seats - {""}) < len(game):
        raise ArenaError(
            "this game has a seat twice, or a blank one; mend that, or name all the columns that "
            "tell games apart, as in --game-id event,game."
        )
    if len({entry.deal for entry in game}) > 1:
        raise ArenaError("this game's rows have different deals; give them all the same.")


def _refuse_unclear(title: str, kind: str, games: list[list[float]]) -> None:
    """Raises unless a column's title and its numbers agree on whether high is good."""
    highest, most = (max(map(measure, games), default=0) for measure in (max, len))
    are_places = all(0 <= min(game) <= (1 + len(game)) / 2 for game in games) and highest <= most
    # 1 for a win and 0 for the rest is plain enough.
    is_unclear = are_places and highest > 1 if kind == "points" else not are_places
    if kind == "unclear" or (kind in ("places", "points") and is_unclear):
        raise ArenaError(
            f"{title!r} could be places or points; give --places {title!r} if the lowest wins, "
            f"--points {title!r} if the highest does, or --return1 {title!r} to rate by its mean."
        )


def _number_seats(labels: Iterable[str]) -> dict[str, int | None]:
    """Numbers seats by their labels' order, or failing that as they first appear."""

    def order(label: str) -> tuple[float, int]:
        number, word = cells.list_numbers([label])[0], label.casefold()
        return number or 0, _SEAT_ORDER.index(word) if word in _SEAT_ORDER else len(_SEAT_ORDER)

    ordered = sorted(dict.fromkeys(labels), key=order)
    return {label: i if label else None for i, label in enumerate(ordered)}


def read(
    name: str,
    titles: list[str],
    body: Body,
    commas: bool,
    layout: SeatLayout,
    named: dict[str, str],
) -> Found:
    """Returns a row for each player in a game. `commas` is whether 1,000 is surely a thousand."""
    kind, columns = next(iter(layout.kinds.items()))
    found, finished = Found(outcome="return" if kind == "return1" else "place"), []
    title, noun = titles[columns[0]], {"places": "place", "points": "score"}.get(kind, "return")
    try:
        games = _list_games(titles, layout, body, named)
        if kind == "unclear":
            _refuse_unclear(title, kind, [])
    except ArenaError as error:
        raise ArenaError(f"{name}, {error}") from None
    numbers = cells.Scores({entry.outcome for game in games for entry in game}, commas)
    seats = _number_seats(entry.seat for game in games for entry in game)
    for i, game in enumerate(games):
        said = {entry.outcome.casefold() for entry in game}
        # A blank winner may be a draw.
        if said <= cells.UNFINISHED or (kind != "winner" and said <= cells.UNFINISHED | {""}):
            found.unfinished += 1
            continue
        where, values = game[0].where, []
        try:
            _check_game(game)
            if kind == "winner":
                values = _place_winners(game, bool(layout.labels))
            for where, *_, cell in game[len(values) :]:  # noqa: B007
                ordinal = kind == "places" and _ORDINAL.fullmatch(cell)
                values.append(numbers.parse_number(ordinal[1] if ordinal else cell, noun))
        except ArenaError as error:
            raise ArenaError(f"{name}, {where}: {error}") from None
        finished.append(values)
        if kind == "points":
            values = [1 + sum(other > own for other in values) for own in values]
        for entry, value in zip(game, values, strict=True):
            found.rows.append((i, seats[entry.seat], entry.player, entry.deal or None, value))
    if kind not in named:
        try:
            _refuse_unclear(title, kind, finished)
        except ArenaError as error:
            raise ArenaError(f"{name}: {error}") from None
    if kind != "return1" and "return1" in layout.kinds:
        advice = f"to rate by mean return, give --return1 {titles[layout.kinds['return1'][0]]!r}"
        found.doubts.append(f"only the order of each game is rated; {advice}.")
    found.seats = "" not in seats
    return found
