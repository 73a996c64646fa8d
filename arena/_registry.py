"""The games and networks that a run's params can name.

Loading a run looks its names up here, and so never imports or runs anything that the program has
not registered itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from ._errors import ArenaError
from ._kernels import hardware
from ._params import DEFAULT_GAME, DEFAULT_NETWORK, LANGUAGE
from .agents import FCModel
from .agents.language import agent as language
from .agents.networks import RELU_LAST
from .worlds import CompiledGame, Hex, OpenSpiel, World, built_in, check_world

GameFactory = Callable[[int, Any, torch.device], World]
NetworkFactory = Callable[[tuple[int, ...], int, int, int], nn.Module]

_games: dict[str, GameFactory] = {DEFAULT_GAME: Hex.initial}
_networks: dict[str, NetworkFactory] = {DEFAULT_NETWORK: FCModel}
_versions = {DEFAULT_NETWORK: 1, LANGUAGE: language.VERSION}
_CHECKED_GAMES = 8
_BUILT_IN = (*_games, *_networks)


def _register(table: dict[str, Any], name: str, factory: Any) -> None:
    if (name in _BUILT_IN and name in table) or (name == LANGUAGE and table is _networks):
        raise ArenaError(f"{name!r} is built in; register yours under another name.")
    table[name] = factory


def register_game(name: str, factory: GameFactory | CompiledGame) -> None:
    """Lets `arena.train`, `arena.play` and `worlds` use a game of your own by name.

    A run stores only the name, so register the game in each program that loads the run. A
    tournament first tests the game with `arena.worlds.check_world`.

    The search sees the whole state of a game, and not just `obs`. So in a game with hidden
    information every agent cheats, and the ratings mean nothing.

    Args:
        name: What to give as `game=`. It replaces any game that was registered under that name.
        factory: Called as `factory(n_envs, boardsize, device)`, it returns a world of `n_envs` new
            games on a `torch.device`. `boardsize` is the run's param, or None if it has none.
            It may also be a `CompiledGame`.

    Raises:
        ArenaError: If the name is `hex`, which is built in.

    Example:
        ```python
        import arena
        from arena import common
        from arena.worlds import Hex

        def tiny_hex(n_envs, boardsize, device):
            return Hex.initial(n_envs, 3, device)

        common.register_game("tiny-hex", tiny_hex)
        run = arena.train(game="tiny-hex", nodes=8, samples=1024, progress=False)
        print(common.worlds(run, 1))
        ```
    """
    _register(_games, name, factory.initial if isinstance(factory, CompiledGame) else factory)


def register_network(name: str, factory: NetworkFactory, *, version: int = 1) -> None:
    """Lets `arena.train`, `arena.play` and `agent` use a network of your own by name.

    A run stores only the name, so register the network in each program that loads the run.

    Args:
        name: What to give as `network=`. It replaces any network registered under that name.
        factory: Called as `factory(obs_shape, n_actions, width, depth)`, it returns a module.
            That takes (n, *obs_shape) observations, and returns (n, n_actions) logits and (n,)
            values from -1 to 1 for the mover.
        version: Part of each snapshot's identity in the ledger. Raise it when the same weights
            would play differently, so that their games are played afresh.

    Raises:
        ArenaError: If the name is `fc` or `lm`, which are built in.

    Example:
        ```python
        import math

        import arena
        import torch
        from arena import common

        class Linear(torch.nn.Module):
            def __init__(self, obs_shape, n_actions, width, depth):
                super().__init__()
                self.layer = torch.nn.Linear(math.prod(obs_shape), n_actions + 1)

            def forward(self, obs):
                out = self.layer(obs.flatten(1))
                return out[:, :-1], out[:, -1].tanh()

        common.register_network("linear", Linear)
        run = arena.train(boardsize=3, network="linear", nodes=8, samples=1024, progress=False)
        print(common.agent(run))
        ```
    """
    _register(_networks, name, factory)
    _versions[name] = version


def _look_up(table: Mapping[str, Any], what: str, name: str) -> Any:
    if name not in table:
        raise ArenaError(
            f"No {what} {name!r}; use {' or '.join(table)}, "
            f"or first call arena.common.register_{what}({name!r}, ...) in Python."
        )
    return table[name]


def _openspiel(game: str, max_moves: int | None, n_envs: int, size: Any, device: Any) -> World:
    return OpenSpiel.initial(n_envs, game, device, boardsize=size, max_moves=max_moves)


def game_factory(params: Mapping[str, Any]) -> GameFactory:
    """Returns the factory of the params' game: one that is registered, the kit's or OpenSpiel's."""
    name, max_moves = str(params.get("game", DEFAULT_GAME)), params.get("max_moves")
    if name not in _games:
        if name in built_in.GAMES and max_moves is None:
            return built_in.GAMES[name].initial
        return functools.partial(_openspiel, name, max_moves)
    if max_moves is not None:
        raise ArenaError(f"max_moves is for OpenSpiel's games, and not for {name}; leave it out.")
    return _games[name]


def check_game(params: Mapping[str, Any]) -> None:
    """Raises if the params' game is a user's, and breaks the contract of a world."""
    if (name := params.get("game", DEFAULT_GAME)) in _games and name != DEFAULT_GAME:
        try:
            with torch.random.fork_rng(devices=[]):
                check_world(lambda n: make_world(params, n, "cpu"), n_envs=_CHECKED_GAMES)
        except AssertionError as error:
            raise ArenaError(f"Cannot rate games of {name}. {error}") from None


def entries_for(params: Mapping[str, Any]) -> tuple[dict[str, Any], ...]:
    """Returns the registry's entries that another process must `adopt` to load such a run."""
    game, network = params.get("game", DEFAULT_GAME), params.get("network", DEFAULT_NETWORK)
    if network != LANGUAGE:
        _look_up(_networks, "network", network)
    wanted: list[tuple[dict[str, Any], str]] = [
        (_games, game),
        (_networks, network),
        (_versions, network),
    ]
    return tuple({name: table[name]} if name in table else {} for table, name in wanted)


def adopt(registered: tuple[dict[str, Any], ...]) -> None:
    """Registers the entries that `entries_for` returned in another process."""
    tables: tuple[dict[str, Any], ...] = (_games, _networks, _versions)
    for table, entries in zip(tables, registered, strict=True):
        table.update(entries)


def make_world(params: Mapping[str, Any], n_envs: int, device: str | torch.device) -> World:
    return game_factory(params)(n_envs, params.get("boardsize"), hardware.resolve(device))


def make_network(params: Mapping[str, Any], world: World, state: Any = None) -> nn.Module:
    """Builds the params' network, untrained. A checkpoint in `state` picks `FCModel`'s block."""
    factory = _look_up(_networks, "network", params.get("network", DEFAULT_NETWORK))
    sizes: tuple[Any, ...] = (
        tuple(world.obs_shape),
        world.n_actions,
        params.get("width"),
        params.get("depth"),
    )
    weights = state.get("agent") if isinstance(state, Mapping) else None
    if factory is FCModel and isinstance(weights, Mapping) and RELU_LAST in weights:
        return factory(*sizes, relu_first=False)
    return factory(*sizes)


def network_version(name: str) -> int | None:
    return _versions.get(name)


def rules_of(params: Mapping[str, Any]) -> str:
    """Names a game for the ledger. A user's game never shares a name with a built-in one."""
    game = params.get("game", DEFAULT_GAME)
    own = getattr(make_world(params, 1, "cpu"), "rules", "")
    if game == DEFAULT_GAME or game not in _games:
        return own
    sized = params["boardsize"] and not str(own).startswith("kit/")  # the kit names the size itself
    size = f"-{params['boardsize']}" if sized else ""
    return f"user/{game}{size}" + (own and f"/{own}")
