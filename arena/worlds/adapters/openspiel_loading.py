"""Loads one of OpenSpiel's games, finds its traits, and refuses one that eelo cannot play."""

from __future__ import annotations

import difflib
from dataclasses import replace
from typing import Any

from tracking._shared import import_extra

from ..._errors import ArenaError, check_int
from ..moves.limits import USUAL_LIMIT, DefaultLimit, validate_limit
from ..traits import Traits, why_unplayable

# With their usual settings these end long before 400 moves, and OpenSpiel's figure for them is only
# a large number. So they have the usual limit, and the names that ledgers know them by.
_SHORT_GAMES = ("antichess", "checkers", "mancala")


def import_pyspiel() -> Any:
    """Returns OpenSpiel's module, or raises an error that says how to install it."""
    return import_extra("pyspiel", "games", "An OpenSpiel game", ArenaError)


def _read_traits(game: Any) -> Traits:
    kind, kinds = game.get_type(), import_pyspiel().GameType
    return Traits(
        n_seats=game.num_players(),
        is_simultaneous=kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        has_chance=kind.chance_mode != kinds.ChanceMode.DETERMINISTIC,
        hides_information=kind.information != kinds.Information.PERFECT_INFORMATION,
        has_scores=kind.utility != kinds.Utility.ZERO_SUM,  # of a margin, only the sign is kept
        omits_history=True,  # an observation may lack a part of the state, such as repetitions
    )


def load_game(text: str, boardsize: int | None, max_moves: int | None) -> tuple[Any, Traits]:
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
            params["board_size"] = check_int("boardsize", boardsize, minimum=2, maximum=26)
        if name == "go" and max_moves is not None:  # so that the board is scored there
            params["max_game_length"] = check_int("max_moves", max_moves, minimum=1)
        takes = known[name].parameter_specification
        if strangers := sorted(params.keys() - takes.keys()):
            raise ArenaError(
                f"{name} has no {strangers[0]}; it takes {', '.join(takes) or 'nothing'}."
            )
        params = {k: float(v) if type(takes[k]) is float else v for k, v in params.items()}
        game = pyspiel.load_game(name, params)
        traits = _read_traits(game)
        if not why_unplayable(traits):  # a setting may give chance to a game whose kind has none
            traits = replace(traits, has_chance=game.new_initial_state().is_chance_node())
    except (pyspiel.SpielError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, ArenaError):
            raise
        raise ArenaError(f"OpenSpiel cannot load {text!r}: {str(error).splitlines()[0]}") from None
    sizes = game.get_parameters()
    if name == "hex" and sizes["swap"] and sizes["num_cols"] > sizes["num_rows"]:
        raise ArenaError("OpenSpiel's swap puts a stone off a board this wide; use a square one.")
    if fault := why_unplayable(traits):
        raise ArenaError(f"{name} {fault}.")
    if not game.get_type().provides_observation_tensor:
        raise ArenaError(f"{name} has no observation tensor for a network; pick another game.")
    return game, replace(traits, max_moves=_choose_limit(game, max_moves))


def _count_most_moves(game: Any) -> int:
    """Returns the most moves in a game. OpenSpiel's own figure is too low for some."""
    kind, params = game.get_type().short_name, game.get_parameters()
    missed = 0
    if kind == "hex":
        missed = int(params.get("swap", False))
    elif kind == "dots_and_boxes":
        missed = max(params["num_rows"] - params["num_cols"], 0)
    return game.max_game_length() + missed


def _choose_limit(game: Any, max_moves: int | None) -> int:
    """Returns the limit on moves. It is in the ledger's name for the game."""
    if max_moves is not None:
        return min(validate_limit(max_moves), _count_most_moves(game))
    kind = game.get_type()
    if kind.short_name == "chess":
        # This is an adjudication, and may cut off any number of games. By then the fifty-move rule
        # is about to draw them: it changes the result of 0.2% of random games, of 30% that it ends.
        return int(USUAL_LIMIT)
    usual = game.get_parameters().items() <= kind.parameter_specification.items()
    if kind.short_name in _SHORT_GAMES and usual:
        return USUAL_LIMIT
    return DefaultLimit(_count_most_moves(game))
