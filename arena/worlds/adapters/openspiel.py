"""OpenSpiel's games as worlds. They need `pip install open_spiel`."""

from __future__ import annotations

import array
import functools
import itertools
import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch

from tracking._shared import find_near_name, import_extra

from ..._errors import ArenaError, IllegalMoveError, check_int
from ..._kernels import hardware
from ..moves import chess_notation
from ..moves.limits import USUAL_LIMIT, DefaultLimit, validate_limit
from ..moves.names import name_cells, refuse_name
from ..traits import Traits, why_unplayable
from .batch import NamingWorld, make_objects

# Raise this when the outcome of any game could change, so that old results are not mixed in.
VERSION = 1
# The reference player's exploration constant, and the bound on its seeds.
UCT_C, SEEDS = 2.0, 2**31 - 1
# With their usual settings these end long before 400 moves, and OpenSpiel's figure for them is only
# a large number. So they have the usual limit, and the names that ledgers know them by.
_SHORT_GAMES = ("antichess", "checkers", "mancala")


def _import_pyspiel() -> Any:
    return import_extra("pyspiel", "games", "An OpenSpiel game", ArenaError)


def _read_traits(game: Any) -> Traits:
    kind, kinds = game.get_type(), _import_pyspiel().GameType
    return Traits(
        n_seats=game.num_players(),
        is_simultaneous=kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        has_chance=kind.chance_mode != kinds.ChanceMode.DETERMINISTIC,
        hides_information=kind.information != kinds.Information.PERFECT_INFORMATION,
        has_scores=kind.utility != kinds.Utility.ZERO_SUM,  # of a margin, only the sign is kept
        omits_history=True,  # an observation may lack a part of the state, such as repetitions
    )


def _load_game(text: str, boardsize: int | None, max_moves: int | None) -> tuple[Any, Traits]:
    """Loads a game from text such as `go(komi=5.5)`, and refuses one that eelo cannot play."""
    name = text.partition("(")[0].strip()
    try:
        pyspiel = _import_pyspiel()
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


def _choose_limit(game: Any, max_moves: int | None) -> int:
    """Returns the limit on moves. It is in the ledger's name for the game."""
    kind, params, longest = game.get_type(), game.get_parameters(), game.max_game_length()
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


class _Adapter:
    """A `NamingAdapter` for one of OpenSpiel's games, whose states it never changes."""

    def __init__(self, text: str, boardsize: int | None, max_moves: int | None) -> None:
        self._arguments = text, boardsize, max_moves
        self.game, self.traits = _load_game(text, boardsize, max_moves)
        self.start, self.params = self.game.new_initial_state(), self.game.get_parameters()
        self.kind, self.boardsize = self.game.get_type().short_name, self.params.get("board_size")
        self._first = self.start.current_player()  # OpenSpiel's number for seat 0
        self._chess = _import_pyspiel().chess if self.kind == "chess" else None
        self.n_actions, self.ledger_name = self.game.num_distinct_actions(), self._name_rules()
        shape = self.game.observation_tensor_shape()
        self.obs_shape = (shape[0] + 1, *shape[1:]) if len(shape) == 3 else (math.prod(shape) + 1,)

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_adapter, self._arguments

    def _name_rules(self) -> str:
        # Defaults are left out, so that the name stays the same when OpenSpiel adds a setting.
        usual = self.game.get_type().parameter_specification
        settings = ",".join(
            f"{key}={value}"
            for key, value in sorted(self.params.items())
            if key in ("board_size", "komi")
            or (key != "max_game_length" and value != usual.get(key))
        )
        return f"openspiel/{self.kind}({settings})/max-{self.traits.max_moves}/v{VERSION}"

    def _call_each(self, method: str, *arguments: Iterable[Any]) -> Iterable[Any]:
        """Calls a method of every state, with no Python between the calls."""
        return map(getattr(type(self.start), method), *arguments)

    def start_games(self, seeds: np.ndarray) -> np.ndarray:
        return make_objects(itertools.repeat(self.start), len(seeds))

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        return np.zeros(len(states), np.int64)

    def find_seats(self, states: np.ndarray) -> np.ndarray:
        players = np.fromiter(self._call_each("current_player", states), np.int64, len(states))
        return players ^ self._first

    def find_legal(self, states: np.ndarray) -> np.ndarray:
        flat, counts = array.array("q"), []
        for actions in self._call_each("legal_actions", states):
            flat.fromlist(actions)  # the lists are not kept, or the garbage collector would run
            counts.append(len(actions))
        mask = np.zeros((len(states), self.n_actions), bool)
        mask[np.repeat(np.arange(len(states)), counts), np.frombuffer(flat, np.int64)] = True
        return mask

    def observe(self, states: np.ndarray, seats: np.ndarray) -> np.ndarray:
        from open_spiel.python.observation import make_observation

        obs = np.empty((len(states), math.prod(self.obs_shape)), np.float32)
        observation, players = make_observation(self.game), (seats ^ self._first).tolist()
        written, observe = observation.tensor, observation.set_from
        for row, state, player in zip(obs[:, : written.size], states, players, strict=True):
            observe(state, player)  # far quicker than the list that `observation_tensor` makes
            row[:] = written
        obs[:, written.size :] = seats[:, None]
        return obs

    def play_moves(self, states: np.ndarray, actions: list[int]) -> np.ndarray:
        return make_objects(self._call_each("child", states, actions), len(states))

    def count_moves(self, states: np.ndarray) -> np.ndarray:
        return np.fromiter(self._call_each("move_number", states), np.int64, len(states))

    def is_legal(self, state: Any, action: int) -> bool:
        return action in state.legal_actions()

    has_name = is_legal  # OpenSpiel may crash on any other

    def find_rewards(self, states: np.ndarray, over: np.ndarray) -> np.ndarray:
        rewards = np.zeros((len(states), 2), np.float32)
        firsts = np.sign([state.player_return(self._first) for state in states[over]])
        rewards[over] = firsts[:, None] * (1, -1)
        return rewards

    def copy_state(self, state: Any) -> Any:
        return state.clone()

    def name_move(self, state: Any, action: int) -> str:
        if self.kind == "connect_four":
            return chr(97 + action)
        if self.kind == "tic_tac_toe":
            return name_cells(3)[action]
        text = state.action_to_string(state.current_player(), action)
        return text[2:].lower() if self.kind == "go" else re.sub(r"[\s,;#]+(?=.)|\s", "_", text)

    def _name_for_engines(self, state: Any, action: int) -> str:
        """Returns `e2e4` in chess, and otherwise the move's usual name."""
        if not self._chess:
            return self.name_move(state, action)
        return self._chess.action_to_move(action, state.board()).to_lan()

    def find_action(self, state: Any, name: str) -> int:
        bare = name.strip().rstrip("+#!?")
        if self._chess:
            found = chess_notation.find_action(state, bare, self._chess.action_to_move)
            if found is not None:
                return found
            bare = bare.replace("0", "O")  # as some write castling
        legal = state.legal_actions()
        for spell, wanted in ((self.name_move, bare), (self._name_for_engines, bare.lower())):
            for action in legal:
                if spell(state, action).rstrip("+#") == wanted:
                    return action
        refuse_name(name, (self.name_move(state, action) for action in legal))

    def list_moves(self, state: Any, coordinates: bool) -> list[str]:
        replay, names = self.start.clone(), []
        if self._chess and (fen := state.start_fen()) != chess_notation.START:
            replay, names = self.game.new_initial_state(fen), [fen]
        spell = self._name_for_engines if coordinates else self.name_move
        for action in state.history():
            names.append(spell(replay, action))
            replay.apply_action(action)
        return names


@functools.cache
def _load_adapter(text: str, boardsize: int | None, max_moves: int | None) -> _Adapter:
    return _Adapter(text, boardsize, max_moves)


class OpenSpiel(NamingWorld):
    """A batch of one of OpenSpiel's games. Start from `OpenSpiel.initial`, not this constructor.

    It needs `pip install open_spiel`. Seat 0 moves first, whatever OpenSpiel numbers that
    player. The games step on the CPU, one at a time. Actions are OpenSpiel's. Chess moves are named
    in SAN, and are also read as `e2e4`. Go's are named as GTP does.

    `obs` is OpenSpiel's observation tensor for the mover: planes first if it has planes, and else
    flat. It has one more plane or entry, which holds the mover's seat. Both players see every
    move, but `obs` may lack a part of the state, such as repetitions, so `omits_history` is true.

    Args:
        rules: The loaded game and its settings, which `initial` makes.
        states: An array with OpenSpiel's state for each game.
        device: Where the tensors that it returns are put.
    """

    _rules: _Adapter

    @classmethod
    def initial(
        cls,
        n_envs: int,
        game: str,
        device: str | torch.device = "cpu",
        *,
        boardsize: int | None = None,
        max_moves: int | None = None,
    ) -> Self:
        """Starts new games.

        Args:
            n_envs: The number of games.
            game: OpenSpiel's name for the game, with any settings in brackets: `"chess"` or
                `"go(board_size=9,komi=5.5)"`.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
            boardsize: The game's `board_size` setting, from 2 to 26. None leaves it as it is.
            max_moves: The length at which a game is drawn, counting both players' moves. None is
                the game's own greatest length, but 400 in chess, antichess, checkers and mancala.
                In Go the board is scored there instead.

        Returns:
            A world of `n_envs` games, each at its start.

        Raises:
            ArenaError: If OpenSpiel is not installed, or lacks the game or a setting, or if the
                game is not two-player, zero-sum, turn-based, of perfect information and free of
                chance.
        """
        rules = _load_adapter(str(game), boardsize, max_moves)
        states = rules.start_games(np.arange(check_int("n_envs", n_envs, minimum=0)))
        return cls(rules, states, hardware.resolve(device))

    @property
    def komi(self) -> float | None:
        """The game's `komi` setting, as in Go, or None if it has none."""
        return self._rules.params.get("komi")

    def _set_up(self, fens: Iterable[str]) -> Self:
        """Returns new games of chess from these positions. An empty one is the usual start."""
        if self._rules.kind != "chess":
            raise IllegalMoveError("only chess can start from a position; give moves.")
        start, set_up = self._rules.start, self._rules.game.new_initial_state
        states = []
        for fen in fens:
            states.append(set_up(chess_notation.validate_position(fen)) if fen else start)
            if states[-1].is_terminal():
                raise IllegalMoveError(f"the game is already over in {fen!r}.")
        return type(self)(self._rules, make_objects(states, len(states)), self.device)

    def _run_own_search(self, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
        """Returns the moves of OpenSpiel's own compiled search, with one random playout a leaf."""
        pyspiel, game, actions = _import_pyspiel(), self._rules.game, []
        for state, seed in zip(self._states, (seeds % SEEDS).tolist(), strict=True):
            judge = pyspiel.RandomRolloutEvaluator(1, seed)
            bot = pyspiel.MCTSBot(game, judge, UCT_C, playouts + 1, 1000, True, seed, False)
            actions.append(bot.step(state))
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def __repr__(self) -> str:
        title = f"OpenSpiel({self.n_envs} games of {self._rules.kind}, {self.device})"
        return f"{title}\n{self._states[0]}" if self.n_envs == 1 else title
