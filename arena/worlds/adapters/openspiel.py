"""OpenSpiel's games as worlds. They need `pip install open_spiel`."""

from __future__ import annotations

import array
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import torch

from ..._errors import IllegalMoveError, checked_int
from ..._kernels import hardware
from ..protocol import Transition, checked_actions
from .openspiel_rules import Rules, import_pyspiel, load_rules

# Raise this when the outcome of any game could change, so that old results are not mixed in.
VERSION = 1
# The reference player's exploration constant, and the bound on its seeds.
UCT_C, SEEDS = 2.0, 2**31 - 1
# Worlds that users have pickled may look for their rules under this name.
_rules = load_rules


def _objects(items: list[Any]) -> np.ndarray:
    """Returns states as a one-dimensional array of objects, which a mask can index."""
    return np.fromiter(items, object, len(items))


class OpenSpiel:
    """A batch of one of OpenSpiel's games. Start from `OpenSpiel.initial`, not this constructor.

    It needs `pip install open_spiel`. Seat 0 moves first, whatever OpenSpiel numbers that
    player. The games step on the CPU, one at a time.

    Args:
        rules: The loaded game and its settings, which `initial` makes.
        states: An array with OpenSpiel's state for each game.
        device: Where the tensors that it returns are put.
    """

    omits_history = True
    """Both players see every move, but `obs` may lack a part of the state, such as repetitions."""
    _known_players: np.ndarray | None = None

    def __init__(self, rules: Rules, states: np.ndarray, device: torch.device) -> None:
        self._rules, self._states, self.device = rules, states, device  # states are never changed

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
        rules = load_rules(str(game), boardsize, max_moves)
        states = _objects([rules.start] * checked_int("n_envs", n_envs, minimum=0))
        return cls(rules, states, hardware.resolve(device))

    @property
    def rules(self) -> str:
        """The ledger's name for the game, with its settings, limit on moves and version."""
        # Defaults are left out, so that the name stays the same when OpenSpiel adds a setting.
        usual = self._rules.game.get_type().parameter_specification
        settings = ",".join(
            f"{key}={value}"
            for key, value in sorted(self._rules.params.items())
            if key in ("board_size", "komi")
            or (key != "max_game_length" and value != usual.get(key))
        )
        return f"openspiel/{self._rules.kind}({settings})/max-{self._rules.limit}/v{VERSION}"

    @property
    def _move_limit(self) -> int:
        return self._rules.limit

    @property
    def boardsize(self) -> int | None:
        """The game's `board_size` setting, or None if it has none."""
        return self._rules.params.get("board_size")

    @property
    def komi(self) -> float | None:
        """The game's `komi` setting, as in Go, or None if it has none."""
        return self._rules.params.get("komi")

    @property
    def n_envs(self) -> int:
        """The number of games."""
        return len(self._states)

    @property
    def n_actions(self) -> int:
        """The number of actions, legal or not."""
        return self._rules.game.num_distinct_actions()

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation: planes first if it has planes, and else flat."""
        return self._rules.obs_shape

    def _each(self, method: str, *arguments: Iterable[Any]) -> Iterable[Any]:
        """Calls a method of every state, with no Python between the calls."""
        return map(getattr(type(self._rules.start), method), self._states, *arguments)

    def _players(self) -> np.ndarray:
        """Returns OpenSpiel's number for each mover, which is negative once a game is over."""
        if self._known_players is None:
            self._known_players = np.fromiter(self._each("current_player"), np.int64, self.n_envs)
        return self._known_players

    def _seats(self) -> np.ndarray:
        return self._players() ^ self._rules.first

    @property
    def seats(self) -> torch.Tensor:
        """(n_envs,) int64: who is to move, 0 or 1."""
        return torch.from_numpy(self._seats()).to(self.device)

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the legal actions."""
        flat, counts = array.array("q"), []
        for actions in self._each("legal_actions"):  # not kept, or the garbage collector would run
            flat.fromlist(actions)
            counts.append(len(actions))
        mask = np.zeros((self.n_envs, self.n_actions), bool)
        mask[np.repeat(np.arange(self.n_envs), counts), np.frombuffer(flat, np.int64)] = True
        return torch.from_numpy(mask).to(self.device)

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, *obs_shape) float32: OpenSpiel's observation tensor for the mover.

        It has one more plane or entry, which holds the mover's seat.
        """
        from open_spiel.python.observation import make_observation

        size, obs = self._rules.size, np.empty((self.n_envs, np.prod(self.obs_shape)), np.float32)
        observation = make_observation(self._rules.game)
        written, observe = observation.tensor, observation.set_from
        for row, state, player in zip(
            obs[:, :size], self._states, self._players().tolist(), strict=True
        ):
            observe(state, player)  # far quicker than the list that `observation_tensor` makes
            row[:] = written
        obs[:, size:] = self._seats()[:, None]
        return torch.from_numpy(obs).view(-1, *self.obs_shape).to(self.device)

    def _moves(self, actions: Any) -> Iterable[tuple[Any, int]]:
        """Yields each game's state and action, once the action is known to be legal."""
        numbers = checked_actions(actions, self.n_envs, self.device).tolist()
        for i, (state, action) in enumerate(zip(self._states, numbers, strict=True)):
            if action not in state.legal_actions():  # OpenSpiel would play it, or crash
                raise IllegalMoveError(
                    f"Illegal move in game {i}: action {action}; pick from world.valid."
                )
            yield state, action

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Plays a move in each game, and leaves this world as it was.

        Args:
            actions: (n_envs,) integers, as OpenSpiel numbers them.

        Returns:
            The new world, in which games that ended have started again, and the `Transition`.

        Raises:
            IllegalMoveError: If there is not one action for each game, or an action is illegal.
        """
        return self._step(torch.tensor([action for _, action in self._moves(actions)]))

    def _step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """As `step`, for actions that are known to be legal."""
        rules, n = self._rules, self.n_envs
        states = np.fromiter(self._each("child", actions.tolist()), object, n)
        world, rewards = type(self)(rules, states, self.device), np.zeros((n, 2), np.float32)
        terminal = world._players() < 0
        for i in np.flatnonzero(terminal).tolist():
            first = np.sign(states[i].player_return(rules.first))
            rewards[i] = first, 0 - first
        cut = ~terminal & (np.fromiter(world._each("move_number"), np.int64, n) >= rules.limit)
        terminal |= cut
        states[terminal], world._players()[terminal] = _objects([rules.start]), rules.first
        ends = (torch.from_numpy(end).to(self.device) for end in (terminal, rewards, cut))
        return world, Transition(*ends)

    def _set_up(self, fens: Iterable[str]) -> Self:
        """Returns new games of chess from these positions. An empty one is the usual start."""
        states = [self._rules.position(fen) if fen else self._rules.start for fen in fens]
        return type(self)(self._rules, _objects(states), self.device)

    def _rows(self, index: Any) -> np.ndarray:
        index = index.cpu().numpy() if isinstance(index, torch.Tensor) else index
        if isinstance(index, np.ndarray) and index.ndim == 1:
            return index
        return np.arange(self.n_envs)[index].reshape(-1)

    def __getitem__(self, index: Any) -> Self:
        """Copies some of the games.

        Args:
            index: A mask, indices, a slice or one index.

        Returns:
            A world of those games.
        """
        return type(self)(self._rules, self._states[self._rows(index)], self.device)

    def __setitem__(self, index: Any, other: Self) -> None:
        """Overwrites some of the games.

        Args:
            index: A mask, indices, a slice or one index.
            other: A world with a game for each one picked.
        """
        self._states[self._rows(index)], self._known_players = other._states, None

    def move_names(self, actions: Any) -> list[str]:
        """Names each game's action: in SAN for chess, and as GTP does for Go.

        docs/games.md gives the names in other games.

        Args:
            actions: (n_envs,) legal actions.

        Returns:
            A name for each game.

        Raises:
            IllegalMoveError: If there is not one action for each game, or an action is illegal.
        """
        return [self._rules.name(state, action) for state, action in self._moves(actions)]

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        """Turns a named move for each game into its action.

        Args:
            names: One name for each game, as `move_names` gives them. Chess takes `e2e4` too.

        Returns:
            (n_envs,) int64 actions.

        Raises:
            IllegalMoveError: If there is not one name for each game, or a name is no legal move's.
        """
        if len(names := list(names)) != self.n_envs:
            raise IllegalMoveError(f"Expected {self.n_envs} moves, one per game, not {len(names)}.")
        actions = [self._rules.action(s, str(n)) for s, n in zip(self._states, names, strict=True)]
        return torch.tensor(actions, dtype=torch.int64, device=self.device)

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        """Returns each game's moves so far.

        Args:
            coordinates: Whether chess moves are written like `e2e4`, and not in SAN.

        Returns:
            A list of names for each game, in the order that they were played. A game of chess
            that an opening started from a position has that position's FEN first.
        """
        spell, games = self._rules.coordinates if coordinates else self._rules.name, []
        for final in self._states:
            state, names = self._rules.origin(final)
            for action in final.history():
                names.append(spell(state, action))
                state.apply_action(action)
            games.append(names)
        return games

    def _searched(self, playouts: int, seeds: torch.Tensor) -> torch.Tensor:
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
