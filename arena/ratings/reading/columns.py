"""Works out what each column of a sheet holds, and turns its rows into results."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from ..._errors import ArenaError
from ..diagnostics import some
from . import cells, colours, more_seats
from .sides import GAME_IDS, POSSIBLE_IDS
from .text import Found

ROLES = ("player1", "player2", "result", "winner", "wins1", "wins2", "draws", "games", "opening")

_NOUNS = ("player", "p", "agent", "engine", "model", "team", "bot", "name", "")
# These may hold something else, so any other columns of players go first.
_LAST_SIDES = [
    *((noun, "opponent") for noun in ("agent", "engine", "model", "team", "bot")),
    ("left", "right"),
]
_SIDES = [
    *((noun + a, noun + b) for noun in _NOUNS for a, b in ("12", "ab", ("one", "two"))),
    ("first", "second"),
    ("white", "black"),
    ("home", "away"),
    ("player", "opponent"),
    *_LAST_SIDES,
]
_PLAYER = ("{}", "{}name", "{}player", "player{}", "{}id", "{}team", "{}engine", "{}agent")
_WINS = ("{}wins", "wins{}", "{}won", "{}win")
_SCORE = ("{}score", "score{}", "{}points", "points{}", "{}goals")
_OTHERS = {
    "result": {"result", "outcome", "score", "reward", "res"},
    "winner": {"winner", "winnername", "wonby"},
    "loser": {"loser", "losername"},
    "draws": {"draws", "draw", "drawn", "ties", "tied", "d", "ndraws", "numdraws", "drawcount"},
    "games": {
        "games",
        "ngames",
        "numgames",
        "totalgames",
        "gamesplayed",
        "played",
        "total",
        "n",
        "count",
    },
    "opening": {"opening", "openingid", "fen", "pairid"},
}
_OWN = ({"wins", "won", "w"}, {"losses", "lost", "l"})  # of the first player
_TIES = {"tie", "nties", "numties", "tiecount"}
# Columns of whole numbers that are not used are named in a warning. Beside a game's result, only
# the first of these are. Beside counts, all are but the second.
_MAY_COUNT = {"weight", "frequency", "freq", "isdraw", "istie", *_TIES, *_OTHERS["draws"]}
_MAY_COUNT |= _OTHERS["games"]
_NEVER_COUNT = {"", "id", "index", "round", "seed", "step", "year", "boardsize", "moves", "times"}
_NEVER_COUNT |= GAME_IDS
_BLANKS = {"", "-", "na", "n/a", "nan", "none", "null"}
_SEAT = re.compile("white|black|home|away|first|second")
_VIEWED = re.compile("opponent|^opp|rival|enemy|versus|^vs|against")
_OUTCOMES = ({"result"}, {"winner"}, {"wins1", "wins2"}, {"score1", "score2"})


@dataclass(frozen=True)
class Sheet:
    """A CSV or JSON file as titles and rows of text, before its columns are understood."""

    name: str
    header: str  # where the titles are
    titles: list[str]
    rows: Iterable[tuple[str, list[str]]]  # where each is in the file, and a cell for each title
    commas_in_numbers: bool  # whether 1,000 is surely a thousand
    skipped: list[str] = field(default_factory=list)  # where rows above the titles could be games


def key(title: str) -> str:
    """Returns a column's title with no case, spaces or punctuation, for comparing."""
    return re.sub(r"[\W_]", "", title.casefold())


def _spellings(patterns: Iterable[str], sides: Iterable[str]) -> set[str]:
    """Returns every pattern filled in with every side's name, such as `whitewins`."""
    return {pattern.format(side) for pattern in patterns for side in sides}


_KNOWN = _spellings(_PLAYER + _WINS + _SCORE, [s for pair in _SIDES for s in pair]).union(
    *_OTHERS.values(), *_OWN, _TIES
) - {"1", "2"}


def known(title: str, named: dict[str, str]) -> bool:
    """Tells whether a title is a usual one, or one that the user has `named`."""
    return key(title) in _KNOWN or bool(title) and key(title) in map(key, named.values())


class _Layout:
    """Works out which column has each role, such as `player1`. `at` holds their positions."""

    def __init__(self, titles: list[str], named: dict[str, str]) -> None:
        self.titles, self.keys = titles, [key(title) for title in titles]
        self.at: dict[str, int] = {}
        self.named = named
        self.counted = False  # whether a row is a pair's counts, and not one game
        for role, title in named.items():
            if not self._take(role, {key(title)}):
                raise ArenaError(f"there is no column {title!r} for {role}; {self._listed()}.")
        self._players()
        self._outcomes()
        self._refuse_crossed_numbers()

    def _listed(self) -> str:
        return f"the columns are {', '.join(repr(title) for title in self.titles[:20] if title)}"

    def _ambiguous(self, places: Iterable[int], what: str, options: str) -> ArenaError:
        titles = " and ".join(repr(self.titles[i]) for i in places)
        return ArenaError(f"the columns {titles} could each give {what}; choose with {options}.")

    def _matching(self, keys: set[str]) -> list[int]:
        """Returns the positions of the columns that have one of these keys and no role yet."""
        return [i for i, k in enumerate(self.keys) if k in keys and i not in self.at.values()]

    def _take(self, role: str, keys: set[str]) -> bool:
        """Gives a role to the column that has one of these keys. Tells whether the role has one."""
        if role not in self.at and (places := self._matching(keys)):
            if len(places) > 1:
                raise self._ambiguous(places, role, f"--{role}" if role in ROLES else "new names")
            self.at[role] = places[0]
        return role in self.at

    def _players(self) -> None:
        """Finds the two players' columns, or failing that a winner's and a loser's."""
        if ("player1" in self.at) != ("player2" in self.at):
            raise ArenaError("name both players' columns, with --player1 and --player2.")
        if "player1" in self.at:
            return
        found = {
            (i, j): sides
            for sides in _SIDES
            for i in self._matching(_spellings(_PLAYER, sides[:1]) & _KNOWN)
            for j in self._matching(_spellings(_PLAYER, sides[1:]) & _KNOWN)
        }
        others = {pair: sides for pair, sides in found.items() if sides not in _LAST_SIDES}
        found = others if others or self._matching(_OTHERS["loser"]) else found
        if len(found) > 1:
            places = sorted({i for pair in found for i in pair})
            raise self._ambiguous(places, "a player", "--player1 and --player2")
        for pair, sides in found.items():
            # White starts in chess, and black in Go and Hex, so the order of the columns decides.
            self.at["player1"], self.at["player2"] = sorted(pair) if "white" in sides else pair
        if found or all(self._take(role, _OTHERS[role]) for role in ("winner", "loser")):
            return
        fix = "or give a file with no header one with --header"
        if len(lone := self._matching(_spellings(_PLAYER[:2] + ("{}id",), _NOUNS[:-1]))) == 1:
            fix = (
                f"or if there is a row for each {self.titles[lone[0]]!r} in a game, give each row "
                "its opponent. Games of more than two players cannot be rated"
            )
        raise ArenaError(
            f"found no columns for the players: {self._listed()}. Name them with --player1 and "
            f"--player2, {fix}."
        )

    def words(self, seat: int) -> set[str]:
        """Returns what other titles and cells may call a seat."""
        own, other = (self.keys[self.at[f"player{s}"]] for s in (seat, 3 - seat))
        for sides in _SIDES:
            for ours, theirs in (sides, sides[::-1]):
                if own in _spellings(_PLAYER, [ours]) and other in _spellings(_PLAYER, [theirs]):
                    own, other = ours, theirs
        endings = [
            end for end in ("1", "2", "a", "b") if own.endswith(end) and own[:-1] == other[:-1]
        ]
        plain = [] if endings and endings[0] in "12" else [str(seat)]
        return {
            own,
            *endings,
            *(noun + end for noun in ("", "p", "player") for end in endings + plain),
        }

    def names_seats(self) -> bool:
        """Tells whether the titles name a seat, as `white` and `wins1` do, and `wins` does not."""
        players = "".join(self.keys[i] for role, i in self.at.items() if role.startswith("player"))
        wins = "".join(self.keys[i] for role, i in self.at.items() if role.startswith("wins"))
        return bool(_SEAT.search(players + wins) or re.search("[12]", wins))

    def describe_order(self) -> str:
        """Returns what the order of a row's players means, as `Found.order` has it."""
        if "player1" not in self.at or self.names_seats():
            return "seats"
        return "views" if _VIEWED.search(self.keys[self.at["player2"]]) else "unknown"

    def _outcomes(self) -> None:
        """Finds the columns that give the outcome, and refuses none or more than one kind."""
        if "player1" not in self.at:
            self._take("result", {"result", "outcome"})
            self._take("draws", _OTHERS["draws"] - {"d"})
            self._take("draws", _TIES)
            self._take("games", _OTHERS["games"] - {"n", "total", "played"})
            self._require_named_weights()
            if {"wins1", "wins2"} & set(self.at):
                raise ArenaError(
                    "a row with a winner and a loser is one game; for counts, name the columns "
                    "with --player1, --player2, --wins1 and --wins2 or --games."
                )
            return
        chosen = {role for roles in _OUTCOMES for role in roles} & set(self.at)
        for seat in (1, 2):
            if not chosen or chosen & {"wins1", "wins2"}:
                self._take(f"wins{seat}", _spellings(_WINS, self.words(seat)) | _OWN[seat - 1])
            if not chosen:
                self._take(f"score{seat}", _spellings(_SCORE, self.words(seat)))
        if not chosen:
            self._take("winner", _OTHERS["winner"])
            # Beside counts of wins, a score is only their summary.
            self._take("result", _OTHERS["result"] - ({"score"} if "wins1" in self.at else set()))
        if not any(roles & set(self.at) for roles in _OUTCOMES):
            self._take("result", {"ftr"})  # football's full-time result
        kinds = [roles & set(self.at) for roles in _OUTCOMES if roles & set(self.at)]
        if len(kinds) > 1:
            places = sorted(self.at[role] for roles in kinds for role in roles)
            raise self._ambiguous(places, "the outcome", "--result, --winner or --wins1")
        counted = bool(kinds and kinds[0] & {"wins1", "wins2"})
        for role in ("draws", "games", "opening") if counted else ("games", "opening"):
            self._take(role, _OTHERS[role] - (set() if counted else {"n", "total", "played"}))
        if counted:
            self._take("draws", _TIES)
        self.counted, have = counted, set(self.at)
        complete = len(have & {"wins1", "wins2", "games"}) > 1 or have >= {"score1", "score2"}
        if not (complete or have & {"result", "winner"}):
            raise ArenaError(
                f"found no outcome: {self._listed()}. Name it with --result or --winner, or the "
                "counts with two of --wins1, --wins2 and --games."
            )
        if counted and not have & {"draws"} and len(have & {"wins1", "wins2"}) == 1:
            for i in self._matching({k for k in self.keys if "draw" in k}):
                raise ArenaError(f"{self.titles[i]!r} may count draws; say so with --draws.")
        if not counted:
            self._require_named_weights()

    def _refuse_crossed_numbers(self) -> None:
        """Refuses `black,white,wins2,wins1`, where only the columns' order says who is player 1."""
        if (
            "player1" in self.named
            or "player1" not in self.at
            or not {"white", "black"} & self.words(1)
        ):
            return
        for kind in ("wins", "score"):
            first, second = (self.at.get(f"{kind}{seat}", -1) for seat in (1, 2))
            if first > second >= 0 and "1" in self.keys[first] and f"{kind}1" not in self.named:
                raise ArenaError(
                    f"{self.titles[first]!r} could be black's or white's; say whose with --player1 "
                    "and --player2."
                )

    def _require_named_weights(self) -> None:
        """Refuses a count beside one result, which may be a mean, unless the user has named it."""
        if "games" in self.at and ("games" not in self.named or "score1" in self.at):
            title = self.titles[self.at["games"]]
            weights = f", or give --games {title!r} if all of a row's games have its result"
            raise ArenaError(
                f"the column {title!r} makes each row several games, so name the counts with "
                f"--wins1, --wins2 and --draws{'' if 'score1' in self.at else weights}."
            )


def usable(titles: list[str], named: dict[str, str]) -> bool:
    """Tells whether titles give the players and the outcome."""
    try:
        _Layout(titles, named)
    except ArenaError:
        return False
    return True


def _unused_counts(layout: _Layout, rows: list[list[str]]) -> list[str]:
    """Returns the titles of the columns that were not used, but may count games or mark draws."""
    unused = []
    for i, k in enumerate(layout.keys):
        suspect = k not in _NEVER_COUNT if layout.counted else k in _MAY_COUNT
        if suspect and i not in layout.at.values():
            values = {cells.plain(cell) for cell in {row[i] for row in rows}}
            values -= {"0", "false", "no", *_BLANKS}
            if values and all(v.isdigit() or v in ("true", "yes") for v in values):
                unused.append(layout.titles[i])
    return unused


def _judge(
    sheet: Sheet, layout: _Layout, rows: list[list[str]], meanings: cells.Meanings, found: Found
) -> Callable[[dict[str, str]], cells.Outcome]:
    """Returns the function that reads the outcome from a row, given as a dict by role."""
    at = layout.at
    if "loser" in at:
        return lambda row: cells.decided(row, meanings)
    if "score1" in at:
        scores = {row[at[role]] for row in rows for role in ("score1", "score2")}
        return cells.Scores(scores, sheet.commas_in_numbers).read
    if layout.counted:
        return lambda row: cells.counts(row, sheet.commas_in_numbers)
    role = "result" if "result" in at else "winner"
    words = layout.words(1), layout.words(2)
    black_first = "black" in words[0] and "player1" not in layout.named
    column = {row[at[role]] for row in rows}
    verdict = cells.Verdict(role, words, column, black_first, meanings, sheet.commas_in_numbers)
    if verdict.zero_in_doubt and "draws" not in at:
        found.doubts.append(
            f"0 in {sheet.titles[at[role]]!r} is read as the first player's loss; give --outcomes "
            "0=draw if it is a draw, or 0=loss to confirm."
        )
    return verdict.read


def _find_colours(
    layout: _Layout, rows: list[list[str]], meanings: cells.Meanings
) -> colours.Colours | None:
    """Gives the role `colour` to a column that tells a player's seat, and returns its reader."""
    at = layout.at
    if "player1" not in at or _SEAT.search(layout.keys[at["player1"]]):
        return None
    words, owner = (layout.words(1), layout.words(2) | {"opp"}), layout.describe_order() == "views"
    found = [
        (i, *meaning)
        for i, k in enumerate(layout.keys)
        if i not in at.values() and (meaning := colours.match_title(k, words, int(owner)))
        if any(row[i] if meaning[0] else colours.is_seat(row[i]) for row in rows)
    ]
    if not found:
        return None
    at["colour"], whose, flag = colours.choose_column(found, rows)
    results = {row[at[role]] for role in ("result", "winner") if role in at for row in rows}
    return colours.Colours(layout.titles[at["colour"]], whose, flag, results, meanings)


def _refuse_more_seats(sheet: Sheet, layout: _Layout, body: list[tuple[str, list[str]]]) -> None:
    """Raises if a row names a third player, since two seats' results would misrate them all."""
    if "player1" not in layout.at:
        return
    own = (layout.keys[layout.at[role]] for role in ("player1", "player2"))
    others = set(more_seats.find_other_players(layout.keys, *own)) - set(layout.at.values())
    for (place, row), i in itertools.product(body, sorted(others)):
        if cells.plain(row[i]) not in _BLANKS:
            raise ArenaError(
                f"{sheet.name}, {place}: {sheet.titles[i]!r} holds a third player, and only games "
                "of two can be rated; leave out such games, or rename a column that is no player."
            )


def read(sheet: Sheet, named: dict[str, str], meanings: cells.Meanings) -> Found:
    """Returns a sheet's results. `named` has the titles that the user gave, by role."""
    try:
        layout = _Layout(sheet.titles, named)
    except ArenaError as error:
        raise ArenaError(f"{sheet.name}, {sheet.header}: {error}") from None
    body, found, gameless = list(sheet.rows), Found(seats="loser" not in layout.at), []
    rows = [row for _, row in body]
    _refuse_more_seats(sheet, layout, body)
    judge, finished = _judge(sheet, layout, rows, meanings, found), []
    if seating := _find_colours(layout, rows, meanings):
        is_own = "result" in layout.at and layout.keys[layout.at["result"]] in ("score", "reward")
        judge = partial(seating.read, judge=judge, is_own=is_own)
    seats = ("player1", "player2") if found.seats else ("winner", "loser")
    marks_draws = "draws" in layout.at and not layout.counted
    for place, texts in body:
        row = {role: texts[i] for role, i in layout.at.items()}
        try:
            outcome = cells.DRAW if marks_draws and cells.marked_drawn(row) else judge(row)
            if "games" in row and not layout.counted:
                outcome = cells.repeated(outcome, row, sheet.commas_in_numbers)
            for seat in seats:
                if outcome and not row[seat]:
                    raise ArenaError(f"{sheet.titles[layout.at[seat]]!r} holds no player's name.")
        except ArenaError as error:
            raise ArenaError(f"{sheet.name}, {place}: {error}") from None
        if outcome is None:
            found.unfinished += 1
            continue
        if not any(outcome):
            gameless.append(place)
        names = [row[seat] for seat in seats]
        if not found.seats and names[0] > names[1]:  # so that the order says nothing
            names, outcome = names[::-1], (outcome[1], outcome[0], outcome[2])
        mover = [seating.find_first_mover(row)] if seating else []
        found.rows.append((*names, *outcome, row.get("opening") or None, None, *mover))
        finished.append(texts)
    found.order = layout.describe_order()
    found.ids = {
        sheet.titles[i]: (k in GAME_IDS, [texts[i] for texts in finished])
        for i, k in enumerate(layout.keys)
        if k in GAME_IDS | POSSIBLE_IDS and i not in layout.at.values()
    }
    if layout.counted and not (layout.names_seats() or seating):
        found.totals = any(sum(row[2:5]) > 1 for row in found.rows)
    found.doubt("skipped a row above the header", sheet.skipped)
    found.doubt("a row counts no games", gameless)
    if unused := _unused_counts(layout, rows):
        advice = "" if "draws" in layout.at else "; if a column holds draws, name it with --draws"
        if not layout.counted and "games" not in layout.at:
            advice += "; if one says how many games had the row's result, name it with --games"
        found.doubts.append(f"the counts in {some(unused)} were not used{advice}.")
    return found
