"""Works out from a table's titles which column holds the players, the outcome and the rest."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..._errors import ArenaError

ROLES: tuple[str, ...] = (
    "player1",
    "player2",
    "result",
    "winner",
    "wins1",
    "wins2",
    "draws",
    "games",
    "opening",
)
ROLES += ("return1", "return2")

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
PAYS = ("return", "returns", "payoff", "payout", "profit", "utility", "winnings", "reward")
_RETURN = tuple(pattern for word in PAYS for pattern in ("{}" + word, word + "{}"))
DEALS = {"deal", "dealid", "dealno", "dealnumber", "dealseed", "handid"}
_VAGUE = {"n", "total", "played"}  # these count games only beside counts of wins
TITLES = {
    "result": {"result", "outcome", "score", "reward", "res"},
    "winner": {"winner", "winnername", "wonby"},
    "loser": {"loser", "losername"},
    "draws": {"draws", "draw", "drawn", "ties", "tied", "d", "ndraws", "numdraws", "drawcount"},
    "games": {"games", "ngames", "numgames", "totalgames", "gamesplayed", "count", *_VAGUE},
    "opening": {"opening", "openingid", "fen", "pairid"},
}
_OWN = ({"wins", "won", "w"}, {"losses", "lost", "l"})  # of the first player
TIES = {"tie", "nties", "numties", "tiecount"}
SEAT = re.compile("white|black|home|away|first|second")
_VIEWED = re.compile("opponent|^opp|rival|enemy|versus|^vs|against")
_OUTCOMES = ({"result"}, {"winner"}, {"wins1", "wins2"}, {"score1", "score2"})


def make_key(title: str) -> str:
    """Returns a column's title with no case, spaces or punctuation, for comparing."""
    return re.sub(r"[\W_]", "", title.casefold())


def _list_spellings(patterns: Iterable[str], sides: Iterable[str]) -> set[str]:
    return {pattern.format(side) for pattern in patterns for side in sides}


_KNOWN = _list_spellings(
    _PLAYER + _WINS + _SCORE + _RETURN, [s for pair in _SIDES for s in pair]
).union(*TITLES.values(), *_OWN, TIES, PAYS) - {"1", "2"}


def is_known(title: str, named: dict[str, str]) -> bool:
    """Tells whether a title is a usual one, or one that the user has `named`."""
    key = make_key(title)
    return key in _KNOWN or (bool(title) and key in map(make_key, named.values()))


class Layout:
    """Works out which column has each role, such as `player1`. `at` holds their positions."""

    def __init__(self, titles: list[str], named: dict[str, str]) -> None:
        self.titles, self.keys = titles, [make_key(title) for title in titles]
        self.at: dict[str, int] = {}
        self.named = named
        self.counted = False  # whether a row is a pair's counts, and not one game
        for role, title in named.items():
            if not self._take(role, {make_key(title)}):
                raise ArenaError(f"there is no column {title!r} for {role}; {self._listing}.")
        self._find_players()
        self._find_outcome()
        self._refuse_crossed_numbers()

    @property
    def _listing(self) -> str:
        return f"the columns are {', '.join(repr(title) for title in self.titles[:20] if title)}"

    def _name_rivals(self, places: Iterable[int], what: str, options: str) -> ArenaError:
        titles = " and ".join(repr(self.titles[i]) for i in places)
        return ArenaError(f"the columns {titles} could each give {what}; choose with {options}.")

    def _find_columns(self, keys: set[str]) -> list[int]:
        """Returns the positions of the columns that have one of these keys and no role yet."""
        return [i for i, k in enumerate(self.keys) if k in keys and i not in self.at.values()]

    def _take(self, role: str, keys: set[str]) -> bool:
        """Gives a role to the column that has one of these keys. Tells whether the role has one."""
        if role not in self.at and (places := self._find_columns(keys)):
            if len(places) > 1:
                raise self._name_rivals(places, role, f"--{role}" if role in ROLES else "new names")
            self.at[role] = places[0]
        return role in self.at

    def _find_players(self) -> None:
        """Finds the two players' columns, or failing that a winner's and a loser's."""
        if ("player1" in self.at) != ("player2" in self.at):
            raise ArenaError("name both players' columns, with --player1 and --player2.")
        if "player1" in self.at:
            return
        found = {
            (i, j): sides
            for sides in _SIDES
            for i in self._find_columns(_list_spellings(_PLAYER, sides[:1]) & _KNOWN)
            for j in self._find_columns(_list_spellings(_PLAYER, sides[1:]) & _KNOWN)
        }
        others = {pair: sides for pair, sides in found.items() if sides not in _LAST_SIDES}
        found = others if others or self._find_columns(TITLES["loser"]) else found
        if len(found) > 1:
            places = sorted({i for pair in found for i in pair})
            raise self._name_rivals(places, "a player", "--player1 and --player2")
        for pair, sides in found.items():
            # White starts in chess, and black in Go and Hex, so the order of the columns decides.
            self.at["player1"], self.at["player2"] = sorted(pair) if "white" in sides else pair
        if found or all(self._take(role, TITLES[role]) for role in ("winner", "loser")):
            return
        fix = "or give a file with no header one with --header"
        lone = self._find_columns(_list_spellings(_PLAYER[:2] + ("{}id",), _NOUNS[:-1]))
        if len(lone) == 1:
            fix = (
                f"or if there is a row for each {self.titles[lone[0]]!r} in a game, name its game "
                "with --game-id, and its outcome with --places, --points or --return1"
            )
        raise ArenaError(
            f"found no columns for the players: {self._listing}. Name them with --player1 and "
            f"--player2, {fix}."
        )

    def list_words(self, seat: int) -> set[str]:
        """Returns what other titles and cells may call a seat."""
        own, other = (self.keys[self.at[f"player{s}"]] for s in (seat, 3 - seat))
        for sides in _SIDES:
            for ours, theirs in (sides, sides[::-1]):
                is_ours = own in _list_spellings(_PLAYER, [ours])
                if is_ours and other in _list_spellings(_PLAYER, [theirs]):
                    own, other = ours, theirs
        endings = [end for end in "12ab" if own.endswith(end) and own[:-1] == other[:-1]]
        plain = [] if endings and endings[0] in "12" else [str(seat)]
        return {own, *(noun + end for noun in ("", "p", "player") for end in endings + plain)}

    def names_seats(self) -> bool:
        """Tells whether the titles name a seat, as `white` and `wins1` do, and `wins` does not."""
        players = "".join(self.keys[i] for role, i in self.at.items() if role.startswith("player"))
        kinds = ("wins", "return")
        wins = "".join(self.keys[i] for role, i in self.at.items() if role.startswith(kinds))
        return bool(SEAT.search(players + wins) or re.search("[12]", wins))

    def describe_order(self) -> str:
        """Returns what the order of a row's players means, as `Found.order` has it."""
        if "player1" not in self.at or self.names_seats():
            return "seats"
        return "views" if _VIEWED.search(self.keys[self.at["player2"]]) else "unknown"

    def list_returns(self) -> list[int]:
        """Returns the columns with no role whose titles say that they are the first's returns."""
        if "player1" not in self.at:
            return []
        return self._find_columns(_list_spellings(_RETURN, {"", *self.list_words(1)}))

    def _find_returns(self) -> None:
        """Finds the columns of a table of scores."""
        counts = {"result", "winner", "wins1", "wins2", "draws", "games"}
        if "player1" not in self.at or counts & set(self.named):
            raise ArenaError(
                "returns need a row for each game, with both players' columns; give --player1 and "
                "--player2, and no option for results or counts."
            )
        if not self._take("return1", {self.keys[i] for i in self.list_returns()}):
            raise ArenaError("name the first player's returns too, with --return1.")
        key, words = self.keys[self.at["return1"]], self.list_words(2)
        if "return1" not in self.named and (
            key in _list_spellings(_RETURN, words)
            or self._find_columns(_list_spellings(_RETURN, ("0", "p0", "player0")))
            or (key in PAYS and "black" in self.list_words(1) and "player1" not in self.named)
        ):
            raise ArenaError(
                f"{self.titles[self.at['return1']]!r} could be either player's; name the first "
                "player's returns with --return1, and any of the other's with --return2."
            )
        is_score = key in _list_spellings(_SCORE, {"", *self.list_words(1)})
        words |= {"opp"} if "opponent" in words else set()
        self._take("return2", _list_spellings(_SCORE if is_score else _RETURN, words))
        self._take("opening", TITLES["opening"] | DEALS)
        for i in self._find_columns(TITLES["games"] - _VAGUE):
            raise ArenaError(
                f"the column {self.titles[i]!r} makes each row several games, whose errors need "
                "each game's return; give a row for each game, or rename that column."
            )

    def _find_outcome(self) -> None:
        """Finds the columns that give the outcome, and refuses none or more than one kind."""
        if {"return1", "return2"} & set(self.at):
            return self._find_returns()
        if "player1" not in self.at:
            self._take("result", {"result", "outcome"})
            self._take("draws", TITLES["draws"] - {"d"})
            self._take("draws", TIES)
            self._take("games", TITLES["games"] - _VAGUE)
            self._require_named_weights()
            if {"wins1", "wins2"} & set(self.at):
                raise ArenaError(
                    "a row with a winner and a loser is one game; for counts, name the columns "
                    "with --player1, --player2, --wins1 and --wins2 or --games."
                )
            return
        chosen = {role for roles in _OUTCOMES for role in roles} & set(self.at)
        for seat in (1, 2):
            words = self.list_words(seat)
            if not chosen or chosen & {"wins1", "wins2"}:
                self._take(f"wins{seat}", _list_spellings(_WINS, words) | _OWN[seat - 1])
            if not chosen:
                self._take(f"score{seat}", _list_spellings(_SCORE, words))
        if not chosen:
            self._take("winner", TITLES["winner"])
            # Beside counts of wins, a score is only their summary.
            self._take("result", TITLES["result"] - ({"score"} if "wins1" in self.at else set()))
        if not any(roles & set(self.at) for roles in _OUTCOMES):
            self._take("result", {"ftr"})  # football's full-time result
        kinds = [roles & set(self.at) for roles in _OUTCOMES if roles & set(self.at)]
        if not kinds and self.list_returns():
            return self._find_returns()
        if len(kinds) > 1:
            places = sorted(self.at[role] for roles in kinds for role in roles)
            raise self._name_rivals(places, "the outcome", "--result, --winner or --wins1")
        counted = bool(kinds and kinds[0] & {"wins1", "wins2"})
        for role in ("draws", "games", "opening") if counted else ("games", "opening"):
            self._take(role, TITLES[role] - (set() if counted else _VAGUE))
        if counted:
            self._take("draws", TIES)
        self.counted, have = counted, set(self.at)
        complete = len(have & {"wins1", "wins2", "games"}) > 1 or have >= {"score1", "score2"}
        if not (complete or have & {"result", "winner"}):
            raise ArenaError(
                f"found no outcome: {self._listing}. Name it with --result or --winner, or the "
                "counts with two of --wins1, --wins2 and --games, or returns with --return1."
            )
        if counted and not have & {"draws"} and len(have & {"wins1", "wins2"}) == 1:
            for i in self._find_columns({k for k in self.keys if "draw" in k}):
                raise ArenaError(f"{self.titles[i]!r} may count draws; say so with --draws.")
        if not counted:
            self._require_named_weights()

    def _refuse_crossed_numbers(self) -> None:
        """Refuses `black,white,wins2,wins1`, where only the columns' order says who is player 1."""
        is_guessed = "player1" in self.at and "player1" not in self.named
        if not (is_guessed and {"white", "black"} & self.list_words(1)):
            return
        for kind in ("wins", "score", "return"):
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


def is_usable(titles: list[str], named: dict[str, str]) -> bool:
    """Tells whether titles give the players and the outcome."""
    try:
        Layout(titles, named)
    except ArenaError:
        return False
    return True
