"""Rebuilds a run's worlds and agents from its params and snapshots.

A run names its game, its network and perhaps its agent, and those names are looked up here. So
loading a run never imports or runs anything but what the program or a plug-in has registered.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn

from tracking import runs

from . import _loading
from ._errors import ArenaError, check_int
from ._kernels import hardware
from ._params import DEFAULT_GAME, DEFAULT_NETWORK, FULL_PRECISION, LANGUAGE
from ._registry import GameFactory, make_game_factory, make_world, networks, tables
from .evaluator.seeding import preserve_global_state
from .evaluator.simulating import Simulator
from .search.settings import DEFAULT_C, Settings
from .worlds import CompiledGame, PythonGame, World

__all__ = [
    "agent",
    "register_agent",
    "register_game",
    "register_network",
    "register_simulator",
    "worlds",
]


@preserve_global_state()
def worlds(run: str | int, n_envs: int, device: str | torch.device = "cpu") -> World:
    """Returns new games of the kind that a run was trained on.

    Args:
        run: A run's name, a unique part of one, or a position such as -1 for the newest.
        n_envs: The number of games.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there is one.

    Returns:
        A world of `n_envs` games, each at its start.

    Raises:
        ArenaError: If the run's params do not say which game it plays, or name an unknown game.
    """
    return make_world(_loading.read_params(run), n_envs, device)


@preserve_global_state()
def agent(
    run: str | int,
    idx: int | None = -1,
    device: str | torch.device = "cpu",
    *,
    nodes: int | None = None,
    c: float = DEFAULT_C,
    precision: str = FULL_PRECISION,
    greedy: bool = False,
) -> Any:
    """Returns the agent that one of a run's snapshots holds.

    It searches with no noise. A language model does not search, and ignores the last four. An
    agent from `register_agent` ignores the last three.

    Args:
        run: A run's name, a unique part of one, or a position such as -1 for the newest.
        idx: The snapshot's number. -1 is the newest snapshot, and None is the run's latest state,
            as `tracking.storage.save_latest` saved it.
        device: Where to put the network: `cpu`, `cuda`, `cuda:N`, or `auto` for the GPU if there
            is one.
        nodes: Search nodes for each move. None is the run's own count, or 64 if it has none.
        c: The search constant, as `arena.agents.SearchAgent` takes it. The default is the one
            that tournaments use, and not the one that the run trained with.
        precision: `fp32` or `bf16`, as `arena.agents.SearchAgent` takes it.
        greedy: Whether it plays its search's likeliest move, and does not draw one.

    Returns:
        A `SearchAgent`, or a `PolicyAgent` for a policy, which ignores `nodes`, `c` and
        `precision`. For a run that trained a language model it is a `LanguageAgent`, and for
        one whose param `agent` is registered, it is what that factory returns.

    Raises:
        ArenaError: If the run's game, network or agent is not registered, the checkpoint holds no
            weights that fit the network, its values go beyond ±1, or its rows affect each other.

    Example:
        ```python
        import arena
        from arena import common

        run = arena.train(boardsize=3, nodes=8, samples=2048, progress=False)
        agent, world = common.agent(run, nodes=16), common.worlds(run, 1)
        print(world.move_names(agent(world).actions))
        ```
    """
    run, device = runs.resolve(run), hardware.resolve(device)
    settings = Settings.from_options(nodes, c=c, precision=precision, greedy=greedy)
    return _loading.load_agent(run, idx, device, settings, _loading.name_checkpoint(run, idx))


def _refuse(name: str, *built_in: str) -> None:
    if name in built_in:
        raise ArenaError(f"{name!r} is built in; register yours under another name.")


def register_game(
    name: str, factory: GameFactory | CompiledGame | PythonGame | Callable[[], Any]
) -> None:
    """Lets `arena.train`, `arena.play` and `worlds` use a game of your own by name.

    A run stores only the name. So call this in each program that loads the run, or in a plug-in,
    as docs/games.md describes. Training and tournaments first test the game with
    `arena.worlds.check_world`.

    A game must declare any chance, hidden information or scores. It is then not searched, and its
    networks play as policies.

    Of two plug-ins that register one name, the later wins, but `ARENA_PLUGINS` and entry points
    never replace what is registered already. An entry point that fails is only a warning.

    Args:
        name: What to give as `game=`. It replaces any game that was registered under that name.
        factory: Called as `factory(n_envs, boardsize, device)`, it returns a world of `n_envs` new
            games on a `torch.device`. `boardsize` is the run's param, or None if it has none.
            It may also be a `CompiledGame` or a `PythonGame`, or a function or a class that takes
            no arguments and makes a PettingZoo environment, as `arena.worlds.PettingZoo` describes.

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
    _refuse(name, DEFAULT_GAME)
    tables.add(tables.GAME, name, make_game_factory(name, factory))


def register_simulator(
    name: str,
    function: Callable[[list[Any], int], Sequence[float]],
    seats: int = 2,
    *,
    has_scores: bool = False,
    is_zero_sum: bool = False,
    time_limit: float = 600.0,
    version: int = 1,
) -> None:
    """Lets `arena.play` rate the players of any game, given a function that plays it once.

    It plays for each run whose param `game` is this name. A snapshot's player is whatever the
    factory of the run's `register_agent` returns, and is made afresh for each seat of each game.
    Games run in worker processes, where the global generators of Python, NumPy and torch are
    seeded for each. One that raises, crashes, overruns or gives bad returns is nobody's win.
    docs/simulators.md has more.

    Args:
        name: The value of the param `game`. It replaces any game registered under that name.
        function: Called as `function(players, seed)`, with a list of a player for each seat and a
            seed below 2**31, it returns a number for each seat. More is better.
        seats: The number of players in a game.
        has_scores: Whether to rate by mean return. If not, only the order of the returns counts.
        is_zero_sum: Whether those scores add up to 0, so that each counts as it is. If not, each
            counts less the mean of the other seats'.
        time_limit: The seconds after which a game's process is killed. Making the players is
            timed apart, and may take ten minutes, or this long if that is more.
        version: Part of the game's name in the ledger. Raise it to play every game afresh.

    Raises:
        ArenaError: If the name is `hex`, the function does not take those arguments, there are
            fewer than two seats, or the time limit is not a positive number.

    Example:
        ```python
        import random

        import arena
        from arena import common

        def roll(players, seed):
            return [random.choice(faces) for faces in players]

        common.register_simulator("dice", roll, seats=3)
        dice = {f"d{sides}": range(sides) for sides in (6, 8, 20)}
        print(arena.play(game="dice", players=dice, budget=60, progress=False))
        ```
    """
    _refuse(name, DEFAULT_GAME)
    if not callable(function):
        raise ArenaError(f"The simulator {name!r} needs a function, not {function!r:.60}.")
    networks.check_positions(function, ("players", "seed"))
    if not (isinstance(time_limit, int | float) and 0 < time_limit <= 1e6):
        raise ArenaError(f"time_limit is in seconds, up to a million, not {time_limit!r:.60}.")
    seats, version = check_int("seats", seats, minimum=2), check_int("version", version, minimum=0)
    simulator = Simulator(name, function, seats, bool(has_scores), bool(is_zero_sum), time_limit)
    tables.add(tables.GAME, name, simulator, version)


def register_network(
    name: str,
    factory: Callable[..., nn.Module],
    *,
    version: int = 1,
    params: Sequence[str] | None = None,
    outputs: str | None = None,
) -> None:
    """Lets `arena.train`, `arena.play` and `agent` use a network of your own by name.

    Call it wherever the run is loaded, as for `register_game`. The weights must have just the
    network's keys, or all of those after one prefix, such as Lightning's `model.`. The values of
    `params` are part of a snapshot's identity, and one that the run lacks takes its default.

    Args:
        name: What to give as `network=`. It replaces any network registered under that name.
        factory: A class or a function that returns a module. The module takes (n, *obs_shape)
            observations, and returns a policy and a value, as `arena.agents.SearchAgent` takes
            them.
        version: Part of each snapshot's identity in the ledger. A change in the network's
            outputs is noticed without it, so raise it only for one that few positions show.
        params: The names of the run's params that the factory takes. With `("channels", "blocks")`
            the call is `factory(obs_shape, n_actions, channels=…, blocks=…)`, and a factory may
            leave out the first two. A param is also found inside another, as `model.channels`. With
            None the call is `factory(obs_shape, n_actions, width, depth)`.
        outputs: `policy` or `q` to play it as an `arena.agents.PolicyAgent`, with no search, and
            with the run's params `greedy` and `epsilon`. Q-values always play greedily. With None
            it is a policy if it returns one tensor, is recurrent, or its game cannot be searched.

    Raises:
        ArenaError: If the name is `fc` or `lm`, which are built in, `outputs` is unknown, or the
            factory does not take those arguments.

    Example:
        ```python
        import math

        import arena
        import torch
        from arena import common

        class Linear(torch.nn.Module):
            def __init__(self, obs_shape, n_actions, bias=True):
                super().__init__()
                self.layer = torch.nn.Linear(math.prod(obs_shape), n_actions + 1, bias)

            def forward(self, obs):
                out = self.layer(obs.flatten(1))
                return out[:, :-1], out[:, -1].tanh()

        common.register_network("linear", Linear, params=("bias",))
        run = arena.train(
            3, nodes=8, network="linear", params={"bias": False}, samples=1024, progress=False
        )
        print(common.agent(run))
        ```
    """
    _refuse(name, DEFAULT_NETWORK, LANGUAGE)
    if outputs not in (None, "policy", "q"):
        raise ArenaError(f'outputs is "policy", "q" or None, not {outputs!r:.60}.')
    if params is not None:
        params = (params,) if isinstance(params, str) else tuple(params)
        if not all(isinstance(param, str) for param in params):
            raise ArenaError(f'params holds names, such as ("channels", "blocks"), not {params}.')
    if isinstance(factory, nn.Module):
        raise ArenaError(f"Register the class {type(factory).__name__}, and not one network of it.")
    if callable(factory):
        networks.check_constructor(factory, params)
    tables.add(tables.NETWORK, name, factory, version, params, outputs)


def register_agent(
    name: str, factory: Callable[[Any, dict[str, Any], torch.device], Any], *, version: int = 1
) -> None:
    """Lets snapshots be played by an agent of your own, such as your own search.

    It plays for each run whose param `agent` is this name. `arena.play` also takes the name among
    its `players`, for an agent that needs no checkpoint.

    Args:
        name: The value of the param `agent`. It replaces any agent registered under that name.
        factory: Called as `factory(state, params, device)`, it returns an `arena.agents.Agent`,
            or for a simulator whatever that takes as a player.
            `state` is the checkpoint, with a network's weights under "agent". `params` are the
            run's, with `nodes` set to the count that is being rated. For one of `players`, `state`
            is None, and `params` holds `game` and `boardsize`.
        version: Part of the agent's identity in the ledger, as the run's params are. A change in
            its moves is noticed without it, so raise it only for one that few positions show.

    Raises:
        ArenaError: If the factory does not take those arguments.

    Example:
        ```python
        import arena
        from arena import common
        from arena.agents import FCModel, SearchAgent
        from tracking import runs

        def greedy(state, params, device):
            network = FCModel((3, 3, 2), 9, params["width"], params["depth"])
            network.load_state_dict(state["agent"])
            return SearchAgent(network.to(device), params["nodes"], greedy=True)

        common.register_agent("greedy", greedy)
        run = arena.train(boardsize=3, nodes=8, samples=1024, progress=False)
        with runs.update(run) as info:
            info["params"]["agent"] = "greedy"
        print(common.agent(run).greedy)
        ```
    """
    if callable(factory):
        networks.check_positions(factory, ("state", "params", "device"))
    tables.add(tables.AGENT, name, factory, version)
