"""The world whose games are PettingZoo's environments."""

from __future__ import annotations

import functools
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...._environments import Source, make_registered
from ...._errors import ArenaError, UnwantedParamError, check_int
from ...._kernels import hardware, threads
from ...games import built_in
from ...moves.limits import DefaultLimit, validate_limit
from ...moves.names import refuse_action
from ...protocol import Transition, World, convert_actions
from ...traits import Traits
from ..batch import find_rows, make_objects
from . import names
from .functions import identify_function
from .pool import EnvironmentPool
from .trial import LIMIT, try_environment

_MOST_GAMES = 8  # whose environments and workers are kept while no world uses them
_SLOTS_PER_THREAD = 256  # making an environment costs as much as dozens of moves


@dataclass(eq=False)
class EnvironmentFactory:
    """Starts the games of one kind of environment, as a registered factory does."""

    source: Source
    rules: str = "pettingzoo"
    # By these a process knows the copies that it is sent, and tries the game only once.
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    edition: int = 0

    def refresh(self) -> None:
        """Has every process make its environments anew, since their code may have been edited."""
        self.edition += 1

    def __call__(
        self, n_envs: int, boardsize: Any, device: str | torch.device, max_moves: int | None = None
    ) -> PettingZoo:
        if boardsize is not None:
            message = f"{self.source.title} has one size of board; leave boardsize out."
            raise UnwantedParamError(message, "boardsize")
        game, count = _load_game(self), check_int("n_envs", n_envs, minimum=0)
        limit = LIMIT if max_moves is None else validate_limit(max_moves)
        rows = _Rows(*(array.repeat(count, 0) for array in game.start))
        return PettingZoo(game, rows, limit, hardware.resolve(device))


class _Rows(NamedTuple):
    lines: np.ndarray  # of text, as `pool` describes
    seats: np.ndarray
    valid: np.ndarray
    obs: np.ndarray


class _Game:
    """An environment that has passed its trial."""

    def __init__(self, factory: EnvironmentFactory) -> None:
        self.factory, self.edition = factory, factory.edition
        self._findings = try_environment(factory.source)
        seats, _, valid, obs = self._findings.start
        self.start = _Rows(make_objects([""], 1), seats, valid, obs)
        self._pools: dict[int, EnvironmentPool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_game, (self.factory,)

    def load_pool(self) -> EnvironmentPool:
        """Returns this process's pool. A forked child must leave its parent's workers alone."""
        if (process := os.getpid()) not in self._pools:
            self._pools.setdefault(process, EnvironmentPool(self.factory.source, self._findings))
        return self._pools[process]


_games: dict[str, _Game] = {}  # by token
_factories: dict[Any, EnvironmentFactory] = {}  # by `identify_function`


def _remember(cache: dict[Any, Any], key: Any, value: Any) -> Any:
    cache[key] = value
    for old in list(cache)[:-_MOST_GAMES]:
        cache.pop(old, None)
    return value


def _load_game(factory: EnvironmentFactory) -> _Game:
    game = _games.get(factory.token)
    if game and game.edition == factory.edition:
        return game
    return _remember(_games, factory.token, _Game(factory))


def _load_factory(function: Callable[[], Any]) -> EnvironmentFactory:
    factory = _factories.get(key := identify_function(function))
    if factory and identify_function(factory.source.make) == key:
        return factory
    return _remember(_factories, key, EnvironmentFactory(Source(function, "The environment")))


@functools.cache
def find_factory(text: str) -> Callable[..., World]:
    """Returns the factory of one of PettingZoo's own games, by any of its names."""
    family, name = names.split_name(text)
    if family in (None, "classic") and (compiled := built_in.GAMES.get(names.PREFIX + name)):
        return compiled.initial
    source = Source(functools.partial(make_registered, names.find_spec(text)), names.PREFIX + name)
    return EnvironmentFactory(source, f"pettingzoo/{name}", token=name)


class PettingZoo(World):
    """A batch of games in a PettingZoo environment. Start from `PettingZoo.initial`.

    The environment, AEC or parallel, has two agents with one `Discrete` space of actions. Seat 0 is
    whoever moves first, and the higher summed reward wins. A parallel step is a turn for each seat,
    and the second does not see the first's move.

    `obs` is the mover's observation, or the `observation` of a dict that has an `action_mask`. A
    `Box` keeps its shape, and any other space is flattened as `gymnasium.spaces.flatten` does. The
    mask may instead be in `info`, and with none every action is legal.

    Environments step in place, in as many processes as torch has threads. None is ever copied:
    stepping a position a second time replays its game. So nothing may search these games.

    Args:
        game: The environment and the findings of its trial, which `initial` makes.
        rows: Each game's moves, and what it shows.
        max_moves: The length at which a game is cut off.
        device: Where the tensors that it returns are put.
    """

    omits_history = True
    """An observation may lack a part of the state, such as repetitions."""

    def __init__(self, game: _Game, rows: _Rows, max_moves: int, device: torch.device) -> None:
        self._game, self._rows, self._limit, self.device = game, rows, max_moves, device

    @staticmethod
    def initial(
        n_envs: int,
        game: str | Callable[[], Any],
        device: str | torch.device = "cpu",
        *,
        max_moves: int | None = None,
    ) -> World:
        """Starts new games. The first call for each game tries it out on random games.

        Args:
            n_envs: The number of games.
            game: A function or a class that takes no arguments and makes an environment, or the
                name of one of PettingZoo's own: `"chess_v6"` or `"classic/chess-v6"`.
            device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.
            max_moves: The length at which a game is cut off and drawn, counting both players'
                moves. None is 2,000, and then cutting off more than 5% of the games is an error.

        Returns:
            A world of `n_envs` games, each at its start. For the names `connect_four_v3` and
            `tictactoe_v3` it is a `CompiledWorld` with PettingZoo's observations and actions, which
            can be searched, and needs no PettingZoo.

        Raises:
            ArenaError: If PettingZoo is not installed or lacks the game, if the environment fails,
                or if it has chance, scores, other spaces or other than two agents, or is
                cooperative.

        Example:
            ```python
            from arena.agents import RandomAgent
            from arena.worlds import PettingZoo

            world = PettingZoo.initial(4, "tictactoe_v3")
            print(world.obs.shape, RandomAgent()(world).actions)
            ```
        """
        if not (isinstance(game, str) or callable(game)):
            raise ArenaError(f"Give a name, or a function that makes the game, not {game!r:.60}.")
        factory = find_factory(game) if isinstance(game, str) else _load_factory(game)
        return limit_moves(factory, game, max_moves)(n_envs, None, device)

    @property
    def rules(self) -> str:
        """The ledger's name for the game, or the end of it, with any `max_moves` that was given."""
        is_default = isinstance(self._limit, DefaultLimit)
        return self._game.factory.rules + ("" if is_default else f"/max-{self._limit}")

    @property
    def _traits(self) -> Traits:
        return Traits(omits_history=True, is_copyable=False, max_moves=self._limit)

    @property
    def _most_slots(self) -> int:
        """The most games that are worth having under way at once."""
        return _SLOTS_PER_THREAD * max(2, threads.n_threads())

    @property
    def n_envs(self) -> int:
        return len(self._rows.lines)

    @property
    def n_actions(self) -> int:
        return self._rows.valid.shape[1]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self._rows.obs.shape[1:]

    def _make_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.copy()).to(self.device)

    @property
    def seats(self) -> torch.Tensor:
        return self._make_tensor(self._rows.seats)

    @property
    def valid(self) -> torch.Tensor:
        return self._make_tensor(self._rows.valid)

    @property
    def obs(self) -> torch.Tensor:
        return self._make_tensor(self._rows.obs)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        chosen = convert_actions(actions, self.n_envs, self.device).cpu().numpy()
        within = chosen.clip(0, self.n_actions - 1)
        is_legal = self._rows.valid[np.arange(self.n_envs), within] & (within == chosen)
        for game in np.flatnonzero(~is_legal)[:1].tolist():
            refuse_action(game, int(chosen[game]))
        lines, views = self._game.load_pool().step(self._rows.lines.tolist(), chosen, self._limit)
        rows = _Rows(make_objects(lines, len(lines)), views.seats, views.valid, views.obs)
        terminal = rows.lines == ""
        cut, rewards = (
            terminal & (views.seats >= 0),
            np.stack([views.rewards, 0 - views.rewards], 1),
        )
        for array, start in zip(rows, self._game.start, strict=True):
            array[terminal] = start
        world = type(self)(self._game, rows, self._limit, self.device)
        return world, Transition(*map(self._make_tensor, (terminal, rewards, cut)))

    def __getitem__(self, index: Any) -> Self:
        picked = find_rows(index, self.n_envs)
        rows = _Rows(*(array[picked] for array in self._rows))
        return type(self)(self._game, rows, self._limit, self.device)

    def __setitem__(self, index: Any, other: Self) -> None:
        picked = find_rows(index, self.n_envs)
        for array, given in zip(self._rows, other._rows, strict=True):
            array[picked] = given

    def __repr__(self) -> str:
        return f"PettingZoo({self.n_envs} games of {self.rules}, {self.device})"


def limit_moves(factory: Callable[..., World], name: Any, max_moves: Any) -> Callable[..., World]:
    """Returns a factory whose games are cut off at `max_moves`, which only environments take."""
    if max_moves is None:
        return factory
    if not isinstance(factory, EnvironmentFactory):
        message = (
            "max_moves is for OpenSpiel's games and for environments that PettingZoo steps, and "
            f"not for {name}; leave it out."
        )
        raise UnwantedParamError(message, "max_moves")
    return functools.partial(factory, max_moves=max_moves)
