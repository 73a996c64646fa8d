"""Loads one of OpenSpiel's games, refuses one that eelo cannot play, and names its moves."""

from __future__ import annotations

import difflib
import functools
import re
from typing import Any

import numpy as np

from tracking._support.extras import need

from ..._errors import ArenaError, IllegalMoveError, checked_int
from .. import chess_notation
from ..limits import USUAL_LIMIT, DefaultLimit, check_limit

# With their usual settings these end long before 400 moves, and OpenSpiel's figure for them is only
# a large number. So they have the usual limit, and the names that ledgers know them by.
_SHORT_GAMES = ("antichess", "checkers", "mancala")


def import_pyspiel() -> Any:
    """Returns OpenSpiel's module, or raises an error that says how to install it."""
    return need("pyspiel", "games", "An OpenSpiel game", ArenaError)


def _unfit(game: Any) -> str | None:
    """Returns why eelo cannot play one of OpenSpiel's games, or None if it can."""
    kind, kinds = game.get_type(), import_pyspiel().GameType
    faults = {
        "does not have two players": game.num_players() != 2,
        "is not turn-based": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "has chance in it": kind.chance_mode != kinds.ChanceMode.DETERMINISTIC,
        "hides information": kind.information != kinds.Information.PERFECT_INFORMATION,
        "is not zero-sum": kind.utility != kinds.Utility.ZERO_SUM,
        "has no observation tensor": not kind.provides_observation_tensor,
    }
    return next((fault for fault, found in faults.items() if found), None)


def _load(text: str, boardsize: int | None, max_moves: int | None) -> Any:
    """Loads a game from text such as `go(komi=5.5)`, and refuses one that eelo cannot play."""
    name = text.partition("(")[0].strip()
    try:
        pyspiel = import_pyspiel()
    except ArenaError as error:
        raise ArenaError(f"{error} If {name!r} is a game of yours, pass --plugin FILE.") from None
    known = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in known:
        near = difflib.get_close_matches(name, known, 1) or ["connect_four"]
        raise ArenaError(
            f"No game {name!r}; use hex or one of OpenSpiel's, such as {near[0]}, or pass "
            f"--plugin FILE, where FILE calls arena.common.register_game({name!r}, ...)."
        )
    try:
        params = pyspiel.game_parameters_from_string(text.replace(" ", ""))
        del params["name"]
        if boardsize is not None:
            params["board_size"] = checked_int("boardsize", boardsize, minimum=2, maximum=26)
        if name == "go" and max_moves is not None:  # so that the board is scored there
            params["max_game_length"] = checked_int("max_moves", max_moves, minimum=1)
        takes = known[name].parameter_specification
        if strangers := sorted(params.keys() - takes.keys()):
            raise ArenaError(
                f"{name} has no {strangers[0]}; it takes {', '.join(takes) or 'nothing'}."
            )
        params = {k: float(v) if type(takes[k]) is float else v for k, v in params.items()}
        game = pyspiel.load_game(name, params)
        fault = _unfit(game) or (game.new_initial_state().is_chance_node() and "has chance in it")
    except (pyspiel.SpielError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, ArenaError):
            raise
        raise ArenaError(f"OpenSpiel cannot load {text!r}: {str(error).splitlines()[0]}") from None
    sizes = game.get_parameters()
    if name == "hex" and sizes["swap"] and sizes["num_cols"] > sizes["num_rows"]:
        raise ArenaError("OpenSpiel's swap puts a stone off a board this wide; use a square one.")
    if fault:
        raise ArenaError(
            f"{name} {fault}; eelo plays two-player, zero-sum, turn-based games of perfect "
            "information with no chance."
        )
    return game


def _longest(game: Any) -> int:
    """Returns the most moves in a game. OpenSpiel's own figure is too low for some."""
    kind, params = game.get_type().short_name, game.get_parameters()
    missed = 0
    if kind == "hex":
        missed = int(params.get("swap", False))
    elif kind == "dots_and_boxes":
        missed = max(params["num_rows"] - params["num_cols"], 0)
    return game.max_game_length() + missed


def _default_limit(game: Any) -> int:
    """Returns the limit on moves for a user who gives none."""
    kind = game.get_type()
    if kind.short_name == "chess":
        # This is an adjudication, and may cut off any number of games. By then the fifty-move rule
        # is about to draw them: it changes the result of 0.2% of random games, of 30% that it ends.
        return int(USUAL_LIMIT)
    usual = game.get_parameters().items() <= kind.parameter_specification.items()
    return (
        USUAL_LIMIT if kind.short_name in _SHORT_GAMES and usual else DefaultLimit(_longest(game))
    )


class Rules:
    """One of OpenSpiel's games with its settings and move names, which all its worlds share."""

    def __init__(self, text: str, boardsize: int | None, max_moves: int | None) -> None:
        self.arguments, self.game = (text, boardsize, max_moves), _load(text, boardsize, max_moves)
        self.start, self.params = self.game.new_initial_state(), self.game.get_parameters()
        self.first, self.kind = self.start.current_player(), self.game.get_type().short_name
        # This is in the ledger's name for the game, so games under another limit are kept apart.
        self.limit = _default_limit(self.game)
        if max_moves is not None:
            self.limit = min(check_limit(max_moves), _longest(self.game))
        self._chess = import_pyspiel().chess if self.kind == "chess" else None
        shape = self.game.observation_tensor_shape()
        self.size = int(np.prod(shape))
        self.obs_shape = (shape[0] + 1, *shape[1:]) if len(shape) == 3 else (self.size + 1,)

    def __reduce__(self) -> tuple[Any, ...]:
        return load_rules, self.arguments

    def position(self, fen: str) -> Any:
        """Returns a state of chess that starts from a position."""
        if self.kind != "chess":
            raise IllegalMoveError("only chess can start from a position; give moves.")
        state = self.game.new_initial_state(chess_notation.checked(fen))
        if state.is_terminal():
            raise IllegalMoveError(f"the game is already over in {fen!r}.")
        return state

    def origin(self, state: Any) -> tuple[Any, list[str]]:
        """Returns a copy of a game's first state, and a list with its FEN if that is unusual."""
        if self.kind == "chess" and (fen := state.start_fen()) != chess_notation.START:
            return self.game.new_initial_state(fen), [fen]
        return self.start.clone(), []

    def name(self, state: Any, action: int) -> str:
        """Returns a move's name, with no space, comma or mark of who plays it."""
        if self.kind == "connect_four":
            return chr(97 + action)
        if self.kind == "tic_tac_toe":
            return f"{'abc'[action % 3]}{action // 3 + 1}"
        text = state.action_to_string(state.current_player(), action)
        return text[2:].lower() if self.kind == "go" else re.sub(r"[\s,;#]+(?=.)|\s", "_", text)

    def coordinates(self, state: Any, action: int) -> str:
        """Returns a move's name as engines take it: `e2e4` in chess, and otherwise `name`."""
        if not self._chess:
            return self.name(state, action)
        return self._chess.action_to_move(action, state.board()).to_lan()

    def action(self, state: Any, text: str) -> int:
        """Returns the legal action that has this name, in either spelling."""
        bare = text.strip().rstrip("+#!?")
        if self._chess:
            if (
                found := chess_notation.action(state, bare, self._chess.action_to_move)
            ) is not None:
                return found
            bare = bare.replace("0", "O")  # as some write castling
        legal = state.legal_actions()
        for spell, wanted in ((self.name, bare), (self.coordinates, bare.lower())):
            for action in legal:
                if spell(state, action).rstrip("+#") == wanted:
                    return action
        some = ", ".join(self.name(state, action) for action in legal[:4])
        raise IllegalMoveError(f"{text!r} is not a legal move there; those include {some}.")


@functools.cache
def load_rules(text: str, boardsize: int | None, max_moves: int | None) -> Rules:
    """Returns a game's rules, which a process loads only once."""
    return Rules(text, boardsize, max_moves)
