"""Plays random games, and checks each rule of the `World` protocol."""

from __future__ import annotations

from collections.abc import Callable

import torch

from ..._errors import refuse_exits
from ..moves.limits import DefaultLimit
from ..protocol import Transition, World, draw_actions
from ..traits import get_traits, why_unplayable
from .chance import Twins, View, check_repeat, copy_view, is_same_view, require, view_step

_MEMBERS = ("n_envs", "n_actions", "obs_shape", "seats", "valid", "obs", "step")
_LONGEST = DefaultLimit(2000)
# Short games are played again in a larger batch, to find rare chance: so many moves, or envs.
_MORE_MOVES, _MORE_ENVS = 2048, 256


def _check_tensor(name: str, value: object, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Requires the member called `name` to be a tensor of this shape and dtype."""
    is_tensor = isinstance(value, torch.Tensor)
    got = (tuple(value.shape), value.dtype) if is_tensor else type(value).__name__  # type: ignore[attr-defined]
    require(got == (shape, dtype), f"{name} must be a {dtype} tensor of shape {shape}, not {got}")


def _view_after(world: World, actions: torch.Tensor) -> View:
    return view_step(*world.step(actions))


def _check_position(world: World, n: int, n_actions: int, obs_shape: tuple[int, ...]) -> None:
    require(world.n_envs == n, f"n_envs must be {n}, not {world.n_envs}")
    sizes = (world.n_actions, tuple(world.obs_shape))
    require(sizes == (n_actions, obs_shape), "n_actions and obs_shape must never change")
    _check_tensor("seats", world.seats, (n,), torch.int64)
    _check_tensor("valid", world.valid, (n, n_actions), torch.bool)
    _check_tensor("obs", world.obs, (n, *obs_shape), torch.float32)
    require(((world.seats == 0) | (world.seats == 1)).all(), "seats must be 0 or 1")
    require(world.valid.any(1).all(), "every game must have a legal action; add a pass")
    require(world.obs.isfinite().all(), "obs must be finite")


def _check_transition(transition: Transition, n: int) -> None:
    _check_tensor("terminal", transition.terminal, (n,), torch.bool)
    _check_tensor("rewards", transition.rewards, (n, 2), torch.float32)
    rewards = transition.rewards
    require((rewards[~transition.terminal] == 0).all(), "rewards must be 0 until a game ends")
    require((rewards.sum(1) == 0).all(), "the two seats' rewards must add up to 0")
    require(((rewards == 0) | (rewards.abs() == 1)).all(), "a reward must be 1, 0 or -1")
    if (cut := transition.truncated) is not None:
        _check_tensor("truncated", cut, (n,), torch.bool)
        drawn = transition.terminal & (rewards[:, 0] == 0)
        require(drawn[cut].all(), "a truncated game must be terminal, and drawn")


def _check_indexing(world: World, actions: torch.Tensor, after: View, rng: torch.Generator) -> None:
    n, device = world.n_envs, world.seats.device
    before = copy_view(world)
    rows = torch.randint(n, (n + 1,), generator=rng).to(device)
    mask = (torch.rand(n, generator=rng) < 0.5).index_fill(0, torch.tensor(0), True).to(device)
    for index in (rows, mask):
        require(
            is_same_view(copy_view(world[index]), before, index),
            "world[index] must pick those games",
        )
        require(
            is_same_view(_view_after(world[index], actions[index]), after, index),
            "a step must depend on that game and its action alone, and not on chance",
        )
    everyone, shuffled = torch.arange(n, device=device), torch.randperm(n, generator=rng).to(device)
    copy = world[everyone]
    copy[everyone] = world[shuffled]
    require(is_same_view(copy_view(world), before), "world[index] must be a copy")
    require(
        is_same_view(copy_view(copy), before, shuffled)
        and is_same_view(_view_after(copy, actions[shuffled]), after, shuffled),
        "world[index] = other must overwrite the whole state of those games",
    )


def _play_games(
    world: World, twins: Twins, max_moves: int, rng: torch.Generator, *, thorough: bool
) -> int:
    """Plays until each env has finished two games, and returns how many steps that took."""
    n, sizes, steps = world.n_envs, (world.n_actions, tuple(world.obs_shape)), 0
    ended, length = torch.zeros(n, dtype=torch.int64), torch.zeros(n, dtype=torch.int64)
    twins.start(world)
    while not (ended >= 2).all():
        before, actions = copy_view(world), draw_actions(world, rng)
        stepped, transition = world.step(actions)
        require(is_same_view(copy_view(world), before), "step must leave the old world as it was")
        _check_transition(transition, n)
        _check_position(stepped, n, *sizes)
        after = view_step(stepped, transition)
        if thorough:
            check_repeat(world, actions, after)
            _check_indexing(world, actions, after, rng)
        twins.follow(before, actions, after, transition.truncated)
        terminal = transition.terminal.cpu()
        require(not (terminal & (length == 0) & (ended > 0)).all(), "ended games must restart")
        ended += terminal
        length = torch.where(terminal, 0, length + 1)
        require((length < max_moves).all(), f"random games must end within {max_moves} moves")
        world, steps = stepped, steps + 1
    return steps


@refuse_exits()
def check_world(
    worldfunc: Callable[[int], World], *, n_envs: int = 16, max_moves: int = _LONGEST, seed: int = 0
) -> None:
    """Plays random games, and checks that a world keeps the rules of `World`.

    It checks the members' shapes and dtypes, the rewards, the restarting of games and indexing,
    and that a step depends on that game alone and leaves the old world as it was.

    It refuses chance: all games must start alike, and the same moves must give the same game. It
    also refuses equal observations and actions that give different results, unless the world has
    `omits_history = True`. Chance that no random game meets is not found.

    A world may also have `rules`, a name for the game and its version. Change it for an edit that
    random games may not show.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        n_envs: The games to play at once. It goes on until each env has finished two. Short
            games are then played again, more at once.
        max_moves: The length within which every random game must end. By default, a world with a
            limit on moves has until that.
        seed: The seed of the random moves.

    Raises:
        AssertionError: At the first broken rule, which the message names.

    Example:
        ```python
        from arena.worlds import Hex, check_world

        check_world(lambda n: Hex.initial(n, 3))
        ```
    """
    rng = torch.Generator().manual_seed(seed)
    world = worldfunc(n_envs)
    missing = [m for m in (*_MEMBERS, "__getitem__", "__setitem__") if not hasattr(world, m)]
    require(not missing, f"it has no {', '.join(missing)}")
    traits, sizes = get_traits(world), (world.n_actions, tuple(world.obs_shape))
    require(not (fault := why_unplayable(traits)), f"it {fault}")
    _check_position(worldfunc(1), 1, *sizes)
    _check_position(world, n_envs, *sizes)
    if max_moves is _LONGEST:
        max_moves = traits.max_moves or max_moves
    twins = Twins(worldfunc, rng)
    steps = _play_games(world, twins, max_moves, rng, thorough=True)
    if (more := min(_MORE_MOVES // steps, _MORE_ENVS)) > n_envs:
        _play_games(worldfunc(more), twins, max_moves, rng, thorough=False)
    twins.check_observations()
