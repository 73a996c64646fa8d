"""The world whose games are PettingZoo's environments."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from ...._environments.opening import make_registered
from ...._environments.stepping import Line
from ...._environments.turns import SEED, Source
from ...._errors import ArenaError, UnwantedParamError, check_int
from ...._kernels import hardware, host_memory, threads
from ...games import built_in
from ...moves.limits import DefaultLimit, validate_limit
from ...moves.names import MoveNames, name_chance, refuse_action, validate_names
from ...protocol import NamedMoves, Transition, World, convert_actions, convert_seeds
from ...traits import HasTraits, Traits
from ..batch import find_rows, make_objects
from . import names
from .functions import identify_function
from .pool import EnvironmentPool
from .trial import LIMIT, borrow_environment, try_environment

_MOST_GAMES = 8  # whose environments and workers are kept while no world uses them
# Slots for each thread. Making an environment costs as much as dozens of moves, but workers idle
# between steps, which matters in a game that is light: one whose observation has so few numbers.
_FEW_SLOTS, _MANY_SLOTS, _LIGHT_OBS = 256, 2048, 512
_REUSES = 4  # the games that each of many slots must have to play
_WEIGHED = 32  # environments, since a few would fit in memory that the process already has
_NEXT_SEED = 6364136223846793005  # Knuth's multiplier, by which a seed follows from the last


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
        kind = PettingZoo if game.findings.move_names is None else _Poker
        return kind(game, game.start_rows(range(count)), limit, hardware.resolve(device))


class _Rows(NamedTuple):
    # False until a new game's chance is drawn. Most that follow an ended game are never looked at.
    is_dealt: np.ndarray
    lines: np.ndarray  # as `pool` describes
    seats: np.ndarray
    returns: np.ndarray
    valid: np.ndarray
    obs: np.ndarray


class _Game:
    """An environment that has passed its trial."""

    def __init__(self, factory: EnvironmentFactory) -> None:
        self.factory, self.edition = factory, factory.edition
        self.findings = try_environment(factory.source)
        self._pools: dict[int, EnvironmentPool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_game, (self.factory,)

    @functools.cached_property
    def env_bytes(self) -> int:
        """About how much memory an environment takes."""
        before = host_memory.resident_bytes()
        with contextlib.ExitStack() as stack:
            for _ in range(_WEIGHED):
                stack.enter_context(borrow_environment(self.factory.source)).reset(SEED)
            return max(1, (host_memory.resident_bytes() - before) // _WEIGHED)

    def start_rows(self, seeds: Iterable[int]) -> _Rows:
        has_chance = self.findings.traits.has_chance
        count = len(lines := [(seed if has_chance else SEED,) for seed in seeds])
        views = (array.repeat(count, 0) for array in self.findings.start)
        return _Rows(np.full(count, not has_chance), make_objects(lines, count), *views)

    def load_pool(self) -> EnvironmentPool:
        """Returns this process's pool. A forked child must leave its parent's workers alone."""
        if (process := os.getpid()) not in self._pools:
            self._pools.setdefault(process, EnvironmentPool(self.factory.source, self.findings))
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


class PettingZoo(HasTraits, World):
    """A batch of games in a PettingZoo environment. Start from `PettingZoo.initial`.

    The environment, AEC or parallel, has two or more agents with one `Discrete` space of actions.
    Seat 0 is whoever moves first, and the others follow it round `possible_agents`. They finish in
    the order of their summed rewards, and one that is out early keeps what it has. A parallel step
    is a turn for each seat that is still in, and none sees an earlier one's move.

    Its `metadata` may hold what a `World` declares: `has_chance`, `hides_information`,
    `is_simultaneous`, `has_scores` and `is_zero_sum`. PettingZoo's classic games need not. A game
    of chance starts with `reset(seed=seed % (2**31 - 1))`, and must draw only from that seed.

    Random games test all of that at first. In play, every game's returns are tested, and about
    4√n of n games are played twice to find undeclared chance. With two seats and no `has_scores`,
    every win must be by the same margin. PettingZoo's poker games also have `NamedMoves`.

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
            max_moves: The length at which a game is cut off, counting all players' moves. It is
                drawn, or keeps its returns if it has scores or more than two seats. None is 2,000,
                and then cutting off more than 5% of the games is an error.

        Returns:
            A world of `n_envs` games, each at its start. For the names `connect_four_v3` and
            `tictactoe_v3` it is a `CompiledWorld` with PettingZoo's observations and actions, which
            can be searched, and needs no PettingZoo.

        Raises:
            ArenaError: If PettingZoo is not installed or lacks the game, if the environment fails,
                if it has chance or scores that it does not declare, ignores its seed, has other
                spaces or a single agent, or is cooperative.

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
        return replace(self._game.findings.traits, max_moves=self._limit)

    def _choose_slots(self, games: int) -> int:
        """Returns how many of so many games are worth having under way at once."""
        cores, is_light = max(2, threads.n_threads()), math.prod(self.obs_shape) <= _LIGHT_OBS
        few, many = _FEW_SLOTS * cores, min(_MANY_SLOTS * cores, games // _REUSES)
        if many <= few or not is_light:
            return few
        return max(few, min(many, host_memory.free_bytes() // 4 // self._game.env_bytes))

    @property
    def n_envs(self) -> int:
        return len(self._rows.lines)

    @property
    def n_actions(self) -> int:
        return self._rows.valid.shape[1]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return self._rows.obs.shape[1:]

    def _replace_rows(self, rows: _Rows) -> Self:
        return type(self)(self._game, rows, self._limit, self.device)

    def _deal_rows(self) -> _Rows:
        """Returns the rows, once every game has been dealt."""
        rows = self._rows
        if len(new := np.flatnonzero(~rows.is_dealt)):
            lines, views = self._game.load_pool().deal([line[0] for line in rows.lines[new]])
            rows.lines[new] = make_objects(lines, len(lines))
            rows.valid[new], rows.obs[new], rows.is_dealt[new] = views.valid, views.obs, True
        return rows

    def _make_tensor(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array.copy()).to(self.device)

    @property
    def seats(self) -> torch.Tensor:
        return self._make_tensor(self._rows.seats)

    @property
    def valid(self) -> torch.Tensor:
        return self._make_tensor(self._deal_rows().valid)

    @property
    def obs(self) -> torch.Tensor:
        return self._make_tensor(self._deal_rows().obs)

    def deal(self, seeds: torch.Tensor) -> Self:
        """Starts new games of this kind, on this device, and leaves this world as it was.

        Args:
            seeds: (games,) int64, none negative. A game that has no chance ignores them.

        Returns:
            A world with a game for each seed, from which all of its chance follows.

        Raises:
            ArenaError: If the seeds are not such numbers.
        """
        world = self._replace_rows(self._game.start_rows(convert_seeds(seeds).tolist()))
        world._deal_rows()  # in one batch, and not for each part that is looked at
        return world

    def _find_rewards(self, returns: np.ndarray, ended: np.ndarray, cut: np.ndarray) -> np.ndarray:
        """Returns the rewards of a step that took the games to these `returns`."""
        findings = self._game.findings
        findings.payoffs.check_returns(returns[ended])
        if findings.traits.has_scores:
            return (returns - self._rows.returns).astype(np.float32)
        if findings.traits.has_tables:  # paid at once, so that rounding breaks no tie
            return (returns.round(6) * (ended | cut)[:, None] + 0).astype(np.float32)
        leads = (returns[:, 0] - returns[:, 1]).round(6)
        first = np.sign(leads, dtype=np.float32) * ended + 0  # no -0.0
        return np.stack([first, 0 - first], 1)

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        chosen = convert_actions(actions, self.n_envs, self.device).cpu().numpy()
        within, old = chosen.clip(0, self.n_actions - 1), self._deal_rows()
        is_legal = old.valid[np.arange(self.n_envs), within] & (within == chosen)
        for game in np.flatnonzero(~is_legal)[:1].tolist():
            refuse_action(game, int(chosen[game]))
        pool = self._game.load_pool()
        lines, views, terminal = pool.step(old.lines.tolist(), chosen, self._limit)
        ended = views.seats < 0
        rewards = self._find_rewards(views.returns, ended, cut := terminal & ~ended)
        rows = _Rows(old.is_dealt.copy(), make_objects(lines, len(lines)), *views)
        seeds = ((line[0] * _NEXT_SEED + 1) % 2**63 for line in rows.lines[terminal])
        for array, start in zip(rows, self._game.start_rows(seeds), strict=True):
            array[terminal] = start
        transition = Transition(*map(self._make_tensor, (terminal, rewards, cut)))
        return self._replace_rows(rows), transition

    def __getitem__(self, index: Any) -> Self:
        picked = find_rows(index, self.n_envs)
        rows = _Rows(*(array[picked] for array in self._rows))
        return self._replace_rows(rows)

    def __setitem__(self, index: Any, other: Self) -> None:
        picked = find_rows(index, self.n_envs)
        for array, given in zip(self._rows, other._rows, strict=True):
            array[picked] = given

    def __repr__(self) -> str:
        return f"PettingZoo({self.n_envs} games of {self.rules}, {self.device})"


class _Poker(PettingZoo, NamedMoves):
    """One of PettingZoo's poker games, whose moves and cards have names."""

    @functools.cached_property
    def _names(self) -> MoveNames:
        return MoveNames(self._game.findings.move_names, self.n_actions)

    def move_names(self, actions: Any) -> list[str]:
        chosen = convert_actions(actions, self.n_envs, self.device).tolist()
        for game, action in enumerate(chosen):
            if not 0 <= action < self.n_actions:
                refuse_action(game, action)
        return [self._names[action] for action in chosen]

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        given = validate_names(names, self.n_envs)
        actions = map(self._names.find_action, given, self._deal_rows().valid)
        return self._make_tensor(np.fromiter(actions, np.int64))

    def _tell_game(self, env: Any, line: Line) -> list[str]:
        env.reset(line[0])
        *hands, board = env.list_cards()
        told = [name_chance(" ".join(hand)) for hand in hands]
        for action in line[1:]:
            env.play(action)
            told.append(self._names[action])
            if turned := env.list_cards()[-1][len(board) :]:
                told.append(name_chance(" ".join(turned)))
                board += turned
        return told

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        with borrow_environment(self._game.factory.source) as env:
            return [self._tell_game(env, line) for line in self._rows.lines]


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
