"""Works out the columns of a table of games that may have more than two players."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from ..._errors import ArenaError
from .layout import DEALS, PAYS, TITLES, make_key
from .sides import GAME_IDS, POSSIBLE_IDS

OPTIONS = ("places", "points", "game_id")  # those that only such a table takes
_SHARED_OPTIONS = {"player1", "player2", "return1", "winner", "opening"}
_NOUN = "player|p|agent|engine|model|bot|team|name"
_LABEL = r"\d+|[a-h]"
_WINDS = ("east", "south", "west", "north")
_SEATS = {"seat", "seatno", "seatnumber", "seatindex", "seatid", "turnorder"}
_PLACES = {"place", "rank", "placement", "placing", "finish", "finishposition", "finishingposition"}
_POINTS = {"score", "points", "pts", "vp", "victorypoints", "goals"}
# The titles of outcomes, by the option that names another. Where there are several, the first wins.
_KINDS = {
    "places": _PLACES,
    "points": _POINTS,
    "winner": {*TITLES["winner"], "won", "win", "iswinner"},
    "return1": set(PAYS),
    "unclear": {"position", "pos", "order", "standing", "ranking", "result", "outcome", "time"},
}
# The titles of what tells a row's game, the surest first.
_GAMES = [GAME_IDS, {k for k in POSSIBLE_IDS if k.startswith("game")} - {"game"}]
_GAMES += [POSSIBLE_IDS - {"game", "id", "uuid"} | {"race", "raceid"}, {"game"}, {"handid", "hand"}]
CONTEXTS = {"event", "tournament", "season", "session", "date", "round", "table"}.union(*_GAMES)


@dataclass(frozen=True)
class SeatLayout:
    """Columns' positions. With a row for each game, `players` has one for each seat."""

    players: list[int]
    labels: list[str]  # what the titles call those seats, or none with a row for each player
    kinds: dict[str, list[int]]  # the columns of each kind of outcome. The first kind is rated
    games: list[int]  # what tells a row's game, with a row for each player
    seat: int | None
    deal: int | None


class _Titles:
    def __init__(self, titles: list[str], named: dict[str, str]) -> None:
        self.titles, self.keys, self.named = titles, list(map(make_key, titles)), named

    def find(self, keys: Iterable[str], fix: str = "rename one") -> list[int]:
        """Returns the column that has one of these keys, or none."""
        wanted = set(keys)
        if len(places := [i for i, key in enumerate(self.keys) if key in wanted]) > 1:
            titles = " and ".join(repr(self.titles[i]) for i in places)
            raise ArenaError(f"the columns {titles} could give the same thing; {fix}.")
        return places

    def choose(self, role: str, usual: Iterable[str]) -> list[int]:
        """Returns the column that the user named for a role, or else a usual one, or none."""
        keys = [make_key(self.named[role])] if role in self.named else usual
        return self.find(keys, f"choose with --{role.replace('_', '-')}")

    def list_seats(self) -> dict[str, int]:
        """Returns the columns of players by their seats' labels, if the titles number any."""
        patterns = [
            rf"((?:{_NOUN}|seat)(?:name|id)?)({_LABEL})({ending})"
            for ending in ("", "name", "id", "player")
        ]
        if "player1" in self.named:
            parts = re.fullmatch(r"(.*?)(\d+)(\D*)|(.*)(a)()", make_key(self.named["player1"]))
            start, _, end = [p for p in parts.groups() if p is not None] if parts else "???"
            patterns = [f"({re.escape(start)})({_LABEL})({re.escape(end)})"]
        families: dict[tuple[str, str], dict[str, int]] = {}
        for i, key in enumerate(self.keys):
            for found in filter(None, (re.fullmatch(pattern, key) for pattern in patterns)):
                self.find([key])
                families.setdefault((found[1], found[3]), {})[found[2]] = i
        if "player1" not in self.named and set(_WINDS) <= set(self.keys):
            return {wind: self.keys.index(wind) for wind in _WINDS}
        fullest = [seats for seats in families.values() if len(seats) > 1]
        fullest = [seats for seats in fullest if len(seats) > 2] or fullest
        if len(fullest) > 1:
            self.find(
                (self.keys[min(seats.values())] for seats in fullest), "choose with --player1"
            )
        return dict(sorted(next(iter(fullest), {}).items(), key=lambda s: (len(s[0]), s[0])))

    def choose_by_seat(self, role: str, seats: dict[str, int]) -> list[int]:
        """Returns a column of one kind for each seat, or none."""
        words, given = _KINDS[role], make_key(self.named.get(role, ""))

        def spell(word: str, label: str) -> set[str]:
            owners = {noun + label for noun in ("", *_NOUN.split("|"), "seat")}
            owners |= {self.keys[seats[label]]} if label in seats else set()
            return {key for owner in owners for key in (word + owner, owner + word)}

        if given:  # as `time`, or as `time1`
            cuts = (part for i in range(len(given)) for part in (given[: i + 1], given[i:]))
            words = {given, *(word for word in cuts if given in spell(word, next(iter(seats))))}
        found = []
        for word in sorted(words, key=lambda word: (len(word), word)):
            columns = [self.find(spell(word, label)) for label in seats]
            if all(columns) and (places := [own[0] for own in columns]) not in found:
                found.append(places)
                for label in sorted({*map(str, range(len(seats) + 2))} - set(seats)):
                    for i in self.find(spell(word, label)):
                        title = self.titles[i]
                        raise ArenaError(f"{title!r} has no column for its player; add one.")
        if role != "unclear":
            self.find((self.keys[places[0]] for places in found), f"choose with --{role}")
        return found[0] if found else []


def find_seat_layout(titles: list[str], named: dict[str, str]) -> SeatLayout | None:
    """Returns the columns, if the titles give players and an outcome in either shape."""
    if named.keys() - _SHARED_OPTIONS - set(OPTIONS):
        return None
    columns, games = _Titles(titles, named), []
    seats = columns.list_seats()
    if len(seats) < 3 and not (seats and named.keys() & {"places", "points"}):
        has_two = seats or {"opponent", "white", "home"} & set(columns.keys)
        if "player2" in named or (has_two and not named.keys() & set(OPTIONS)):
            return None
        seats = {}
        for title in named["game_id"].split(",") if "game_id" in named else ():
            if not (found := columns.find([make_key(title)])):
                raise ArenaError(f"there is no column {title!r} for --game-id.")
            games += found
        games = games or next(filter(None, (columns.choose("game_id", k) for k in _GAMES)), [])
        if not games:
            return None
    nouns = ([noun, noun + "name", noun + "id"] for noun in _NOUN.split("|") if noun != "p")
    lone = filter(None, (columns.choose("player1", keys) for keys in nouns))
    players, kinds = list(seats.values()) or next(lone, []), {}
    for role in [role for role in _KINDS if role in named] or _KINDS:
        if seats and role != "winner":
            kinds[role] = columns.choose_by_seat(role, seats)
        elif role == "unclear":
            kinds[role] = [i for i, key in enumerate(columns.keys) if key in _KINDS[role]][:1]
        else:
            kinds[role] = columns.choose(role, TITLES[role] if seats else _KINDS[role])
    if not players or not (kinds := {role: found for role, found in kinds.items() if found}):
        return None
    if len(given := [role for role in _KINDS if role in named]) > 1:
        raise ArenaError(f"give only one of --{given[0]} and --{given[1]}.")
    seat = [] if seats else columns.find(_SEATS)
    deal = [i for i in columns.choose("opening", TITLES["opening"] | DEALS) if [i] != games]
    if "opening" in named and not deal:
        raise ArenaError(f"there is no column {named['opening']!r} for --opening.")
    return SeatLayout(
        players, list(seats), kinds, games, min(seat, default=None), min(deal, default=None)
    )
