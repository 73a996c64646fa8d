"""The world that holds a batch of one of OpenSpiel's games."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Self

import numpy as np
import torch

from ...._errors import IllegalMoveError, check_int
from ...._kernels import hardware
from ...moves import chess_notation
from ..batch import NamingWorld, make_objects
from .adapter import StateAdapter
from .dealing import DealingAdapter
from .loading import import_pyspiel, is_pure_skill, load_game

# The reference player's exploration constant, and the bound on its seeds.
UCT_C, SEEDS = 2.0, 2**31 - 1


@functools.cache
def _load_adapter(text: str, boardsize: int | None, max_moves: int | None) -> StateAdapter:
    game, traits = load_game(text, boardsize, max_moves)
    kind = StateAdapter if is_pure_skill(game, traits) else DealingAdapter
    return kind(game, traits, (_load_adapter, (text, boardsize, max_moves)))


class OpenSpiel(NamingWorld):
    """A batch of one of OpenSpiel's games. Start from `OpenSpiel.initial`, not this constructor.

    It needs `pip install open_spiel`. Seat 0 moves first, whatever OpenSpiel numbers that
    player, and the other seats follow in OpenSpiel's order. The games step on the CPU, one at a
    time. Actions are OpenSpiel's. Chess moves are named in SAN, and are also read as `e2e4`. Go's
    are named as GTP does.

    In a game that hides something, `obs` is OpenSpiel's information-state tensor, if it has one and
    is no matrix game. Otherwise it is the observation tensor, with one more plane or entry that
    holds the mover's seat, or OpenSpiel's number for the mover where chance picks who starts or
    there are more than two. It is planes first if it has planes, and else flat. It may lack a part
    of the state, such as repetitions, so `omits_history` is true.

    Chance follows from each game's seed, and takes no turn. A simultaneous move is a hidden turn
    for each seat. A game with chance or secrets `has_scores` if its returns are more than a win, a
    loss or a draw, and so does any that is not zero-sum. A constant sum is shifted to zero. With
    more than two seats, a zero-sum game whose finishing order fixes its returns has no scores.

    Args:
        rules: The loaded game and its settings, which `initial` makes.
        states: An array with each game's state.
        device: Where the tensors that it returns are put.
    """

    _rules: StateAdapter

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
            max_moves: The length at which a game is cut off, counting all players' moves. None is
                the game's own greatest length, but 400 in chess, antichess, checkers and mancala.
                In Go the board is scored there instead.

        Returns:
            A world of `n_envs` games, each at its start. Their seeds count from 0.

        Raises:
            ArenaError: If OpenSpiel is not installed, or lacks the game or a setting, or if the
                game is for one, is cooperative, has no tensor for a network, or has chance
                that cannot be seeded.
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
        if self._rules.kind != "chess" or self.has_chance:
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
        pyspiel, game, actions = import_pyspiel(), self._rules.game, []
        for state, seed in zip(self._states, (seeds % SEEDS).tolist(), strict=True):
            judge = pyspiel.RandomRolloutEvaluator(1, seed)
            bot = pyspiel.MCTSBot(game, judge, UCT_C, playouts + 1, 1000, True, seed, False)
            actions.append(bot.step(state))
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def __repr__(self) -> str:
        title = f"OpenSpiel({self.n_envs} games of {self._rules.kind}, {self.device})"
        return f"{title}\n{self.states[0]}" if self.n_envs == 1 else title
