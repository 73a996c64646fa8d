"""Plays OpenSpiel's games of pure skill, whose states a search steps again and again."""

from __future__ import annotations

import array
import itertools
import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...moves import chess_notation
from ...moves.names import name_cells, refuse_name
from ...traits import Traits
from ..batch import make_objects
from .loading import import_pyspiel, uses_information_state

# Raise this when the outcome of any game could change, so that old results are not mixed in.
VERSION = 1


class StateAdapter:
    """A `NamingAdapter` whose states are OpenSpiel's own, which it never changes.

    `loader` is the function and the arguments that make it again in another process.
    """

    def __init__(self, game: Any, traits: Traits, loader: tuple[Any, ...]) -> None:
        self.game, self.traits, self._loader = game, traits, loader
        self.start, self.params = game.new_initial_state(), game.get_parameters()
        self.kind, self.boardsize = game.get_type().short_name, self.params.get("board_size")
        self._first = self.start.current_player()  # OpenSpiel's number for seat 0
        self._chess = import_pyspiel().chess if self.kind == "chess" else None
        self.n_actions, self.ledger_name = game.num_distinct_actions(), self._name_rules()
        self._recalls = uses_information_state(game, traits)
        if self._recalls:
            shape, added = game.information_state_tensor_shape(), 0
        else:
            shape, added = game.observation_tensor_shape(), 1  # for the seat
        flat = (math.prod(shape) + added,)
        self.obs_shape = (shape[0] + added, *shape[1:]) if len(shape) == 3 else flat

    def __reduce__(self) -> tuple[Any, ...]:
        return self._loader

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

    def replay_line(self, line: Sequence[int]) -> Any:
        """Returns the state after these actions, among which are chance's."""
        state = self.start.clone()
        for action in line:
            state.apply_action(action)
        return state

    def get_seeds(self, states: np.ndarray) -> np.ndarray:
        return np.zeros(len(states), np.int64)

    def find_seats(self, states: np.ndarray) -> np.ndarray:
        players = np.fromiter(self._call_each("current_player", states), np.int64, len(states))
        return players ^ self._first

    def find_legal(self, states: np.ndarray) -> np.ndarray:
        return self._mask_actions(self._call_each("legal_actions", states))

    def _mask_actions(self, legal: Iterable[list[int]]) -> np.ndarray:
        flat, counts = array.array("q"), []
        for actions in legal:
            flat.fromlist(actions)  # the lists are not kept, or the garbage collector would run
            counts.append(len(actions))
        mask = np.zeros((len(counts), self.n_actions), bool)
        mask[np.repeat(np.arange(len(counts)), counts), np.frombuffer(flat, np.int64)] = True
        return mask

    def observe(self, states: np.ndarray, seats: np.ndarray) -> np.ndarray:
        from open_spiel.python.observation import INFO_STATE_OBS_TYPE, make_observation

        obs = np.empty((len(states), math.prod(self.obs_shape)), np.float32)
        observation = make_observation(self.game, INFO_STATE_OBS_TYPE if self._recalls else None)
        players = ((seats + self._first) % self.traits.n_seats).tolist()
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
        return self._name_action(state, state.current_player(), action)

    def _name_action(self, state: Any, player: int, action: int) -> str:
        if self.kind == "connect_four":
            return chr(97 + action)
        if self.kind == "tic_tac_toe":
            return name_cells(3)[action]
        text = state.action_to_string(player, action)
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
