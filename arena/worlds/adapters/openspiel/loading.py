"""Loads one of OpenSpiel's games, and tells what kind it is."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tracking._shared import find_near_name, import_extra

from ...._errors import ArenaError, check_int
from ...moves.limits import USUAL_LIMIT, DefaultLimit, validate_limit
from ...traits import Traits, why_unplayable

# With their usual settings these end long before 400 moves, and OpenSpiel's figure for them is only
# a large number. So they have the usual limit, and the names that ledgers know them by.
_SHORT_GAMES = ("antichess", "checkers", "mancala")
# OpenSpiel calls these general-sum, but they always pay both players the same.
_COOPERATIVE_GAMES = ("lewis_signaling", "trade_comm")
SEED_PARAM = "rng_seed"  # of a game that draws its own chance


def import_pyspiel() -> Any:
    return import_extra("pyspiel", "games", "An OpenSpiel game", ArenaError)


def _read_traits(game: Any) -> Traits:
    kind, kinds = game.get_type(), import_pyspiel().GameType
    traits = Traits(
        n_seats=game.num_players(),
        is_simultaneous=kind.dynamics == kinds.Dynamics.SIMULTANEOUS,
        has_chance=kind.chance_mode != kinds.ChanceMode.DETERMINISTIC,
        hides_information=kind.information != kinds.Information.PERFECT_INFORMATION,
        is_zero_sum=kind.utility in (kinds.Utility.ZERO_SUM, kinds.Utility.CONSTANT_SUM),
        is_cooperative=kind.utility == kinds.Utility.IDENTICAL
        or kind.short_name in _COOPERATIVE_GAMES,
        omits_history=True,  # an observation may lack a part of the state, such as repetitions
    )
    if why_unplayable(traits):
        return traits
    if game.new_initial_state().is_chance_node():  # by a setting, as in chess960
        traits = replace(traits, has_chance=True)
    if is_pure_skill(
        game, traits
    ):  # of a margin, only the sign is kept, so that it can be searched
        return traits
    wins = (-1, 1), (0, 1), (-1, traits.n_seats - 1)  # the last takes 1 from each loser
    return replace(traits, has_scores=get_bounds(game) not in wins)


def get_bounds(game: Any) -> tuple[float, float]:
    """Returns the least and the greatest return."""
    if game.get_type().short_name == "maedn":  # OpenSpiel gives those of four players
        return -1, game.num_players() - 1
    return game.min_utility(), game.max_utility()


def is_pure_skill(game: Any, traits: Traits) -> bool:
    """Tells whether a game is for two and zero-sum, with no chance and nothing hidden."""
    is_zero_sum = game.get_type().utility == import_pyspiel().GameType.Utility.ZERO_SUM
    return is_zero_sum and not (traits.has_secrets or traits.has_tables)


def is_sampled(game: Any) -> bool:
    """Tells whether a game draws its chance itself, and does not list the outcomes."""
    return game.get_type().chance_mode == import_pyspiel().GameType.ChanceMode.SAMPLED_STOCHASTIC


def uses_information_state(game: Any, traits: Traits) -> bool:
    """Tells whether `obs` is the information state. A matrix game's does not even tell the seat."""
    kind = game.get_type()
    is_matrix = kind.information == import_pyspiel().GameType.Information.ONE_SHOT
    return traits.hides_information and kind.provides_information_state_tensor and not is_matrix


def load_game(text: str, boardsize: int | None, max_moves: int | None) -> tuple[Any, Traits]:
    """Loads a game from text such as `go(komi=5.5)`, and refuses one that eelo cannot play."""
    name = text.partition("(")[0].strip()
    try:
        pyspiel = import_pyspiel()
    except ArenaError as error:
        raise ArenaError(f"{error} If {name!r} is a game of yours, pass --plugin FILE.") from None
    known = {kind.short_name: kind for kind in pyspiel.registered_games()}
    if name not in known:
        near = find_near_name(name, known) or "connect_four"
        raise ArenaError(
            f"No game {name!r}; use hex or one of OpenSpiel's, such as {near}, or pass "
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
            settings = ", ".join(takes) or "nothing"
            raise ArenaError(f"{name} has no {strangers[0]}; it takes {settings}.")
        params = {k: float(v) if type(takes[k]) is float else v for k, v in params.items()}
        game = pyspiel.load_game(name, params)
        traits = _read_traits(game)
    except (pyspiel.SpielError, LookupError, TypeError, ValueError) as error:
        if isinstance(error, ArenaError):
            raise
        raise ArenaError(f"OpenSpiel cannot load {text!r}: {str(error).splitlines()[0]}") from None
    sizes = game.get_parameters()
    if name == "hex" and sizes["swap"] and sizes["num_cols"] > sizes["num_rows"]:
        raise ArenaError("OpenSpiel's swap puts a stone off a board this wide; use a square one.")
    if name == "quoridor" and traits.has_tables:
        raise ArenaError("OpenSpiel's quoridor pays the wrong one of many players; use players=2.")
    if fault := why_unplayable(traits):
        raise ArenaError(f"{name} {fault}.")
    if game.get_type().dynamics == pyspiel.GameType.Dynamics.MEAN_FIELD:
        raise ArenaError(f"{name} is a game of whole populations; pick one that has players.")
    if is_sampled(game) and SEED_PARAM not in takes:
        raise ArenaError(
            f"{name} draws its own chance and takes no {SEED_PARAM}, so its games cannot follow "
            "from a seed; pick another game."
        )
    if is_sampled(game) and SEED_PARAM in params:
        raise ArenaError(f"Each game of {name} gets its own {SEED_PARAM}; leave that out.")
    if not (game.get_type().provides_observation_tensor or uses_information_state(game, traits)):
        raise ArenaError(f"{name} has no observation tensor for a network; pick another game.")
    return game, replace(traits, max_moves=_choose_limit(game, max_moves))


def _choose_limit(game: Any, max_moves: int | None) -> int:
    """Returns the limit on moves. It is in the ledger's name for the game."""
    kind, params, longest = game.get_type(), game.get_parameters(), game.max_game_length()
    if kind.dynamics == import_pyspiel().GameType.Dynamics.SIMULTANEOUS:
        longest *= game.num_players()  # a turn for each seat
    if kind.short_name == "hex":  # OpenSpiel's own figure is too low for these two
        longest += int(params.get("swap", False))
    elif kind.short_name == "dots_and_boxes":
        longest += max(params["num_rows"] - params["num_cols"], 0)
    if max_moves is not None:
        return min(validate_limit(max_moves), longest)
    if kind.short_name == "chess":
        # This is an adjudication, and may cut off any number of games. By then the fifty-move rule
        # is about to draw them: it changes the result of 0.2% of random games, of 30% that it ends.
        return int(USUAL_LIMIT)
    is_usual = params.items() <= kind.parameter_specification.items()
    return USUAL_LIMIT if kind.short_name in _SHORT_GAMES and is_usual else DefaultLimit(longest)
