"""OpenSpiel's games as worlds. They need `pip install open_spiel`."""

from __future__ import annotations

import array
import functools
import itertools
import math
import re
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch

from ..._errors import IllegalMoveError, check_int
from ..._kernels import hardware
from ..moves import chess_notation
from ..moves.names import name_cells, refuse_name
from .batch import NamingWorld, make_objects
from .openspiel_loading import import_pyspiel, load_game

# Raise this when the outcome of any game could change, so that old results are not mixed in.
VERSION = 1
# The reference player's exploration constant, and the bound on its seeds.
UCT_C, SEEDS = 2.0, 2**31 - 1


class _Adapter:
    """A `NamingAdapter` for one of OpenSpiel's games, whose states it never changes."""

    def __init__(self, text: str, boardsize: int | None, max_moves: int | None) -> None:
        self._arguments = text, boardsize, max_moves
        self.game, self.traits = load_game(text, boardsize, max_moves)
        self.start, self.params = self.game.new_initial_state(), self.game.get_parameters()
        self.kind, self.boardsize = self.game.get_type().short_name, self.params.get("board_size")
        self._first = self.start.current_player()  # OpenSpiel's number for seat 0
        self._chess = import_pyspiel().chess if self.kind == "chess" else None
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

    def start_games(self, count: int) -> np.ndarray:
        return make_objects(itertools.repeat(self.start), count)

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

    def get_reward(self, state: Any) -> float:
        return np.sign(state.player_return(self._first))

    def copy_state(self, state: Any) -> Any:
        return state.clone()

    def set_up(self, fen: str) -> Any:
        """Returns a state of chess that starts from a position."""
        if not self._chess:
            raise IllegalMoveError("only chess can start from a position; give moves.")
        state = self.game.new_initial_state(chess_notation.validate_position(fen))
        if state.is_terminal():
            raise IllegalMoveError(f"the game is already over in {fen!r}.")
        return state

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
    player. The games step on the CPU, one at a time.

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
        states = rules.start_games(check_int("n_envs", n_envs, minimum=0))
        return cls(rules, states, hardware.resolve(device))

    @property
    def komi(self) -> float | None:
        """The game's `komi` setting, as in Go, or None if it has none."""
        return self._rules.params.get("komi")

    def _set_up(self, fens: Iterable[str]) -> Self:
        """Returns new games of chess from these positions. An empty one is the usual start."""
        states = [self._rules.set_up(fen) if fen else self._rules.start for fen in fens]
        return type(self)(self._rules, make_objects(states, len(states)), self.device)

    def _run_own_search(self, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
        """Returns the moves of OpenSpiel's own compiled search, with one random playout a leaf."""
        pyspiel, actions = import_pyspiel(), []
        for state, seed in zip(self._states, (seeds % SEEDS).tolist(), strict=True):
            judge = pyspiel.RandomRolloutEvaluator(1, seed)
            bot = pyspiel.MCTSBot(
                self._rules.game, judge, UCT_C, playouts + 1, 1000, True, seed, False
            )
            actions.append(bot.step(state))
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def __repr__(self) -> str:
        title = f"OpenSpiel({self.n_envs} games of {self._rules.kind}, {self.device})"
        return f"{title}\n{self._states[0]}" if self.n_envs == 1 else title
