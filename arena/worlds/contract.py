"""The one test that every world must pass."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .._errors import refuse_exits
from .protocol import Transition, World

_MEMBERS = ("n_envs", "n_actions", "obs_shape", "seats", "valid", "obs", "step")
_View = tuple[torch.Tensor, ...]


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"The world breaks its contract: {rule}.")


def _tensor(name: str, value: object, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    """Requires the member called `name` to be a tensor of this shape and dtype."""
    is_tensor = isinstance(value, torch.Tensor)
    got = (tuple(value.shape), value.dtype) if is_tensor else type(value).__name__  # type: ignore[attr-defined]
    _require(got == (shape, dtype), f"{name} must be a {dtype} tensor of shape {shape}, not {got}")


def _view(world: World) -> _View:
    """Returns a copy of all that an agent can see of a world."""
    return world.seats.clone(), world.valid.clone(), world.obs.clone()


def _after(world: World, actions: torch.Tensor) -> _View:
    """Returns the `_view` after a step, with the step's `terminal` and `rewards`."""
    stepped, transition = world.step(actions)
    return *_view(stepped), transition.terminal, transition.rewards


def _same(a: _View, b: _View, rows: torch.Tensor | slice = slice(None)) -> bool:
    """Tells whether view `a` equals these rows of view `b`."""
    return all(torch.equal(x, y[rows]) for x, y in zip(a, b, strict=True))


def _check_position(world: World, n: int, n_actions: int, obs_shape: tuple[int, ...]) -> None:
    _require(world.n_envs == n, f"n_envs must be {n}, not {world.n_envs}")
    sizes = (world.n_actions, tuple(world.obs_shape))
    _require(sizes == (n_actions, obs_shape), "n_actions and obs_shape must never change")
    _tensor("seats", world.seats, (n,), torch.int64)
    _tensor("valid", world.valid, (n, n_actions), torch.bool)
    _tensor("obs", world.obs, (n, *obs_shape), torch.float32)
    _require(((world.seats == 0) | (world.seats == 1)).all(), "seats must be 0 or 1")
    _require(world.valid.any(1).all(), "every game must have a legal action; add a pass")
    _require(world.obs.isfinite().all(), "obs must be finite")


def _check_transition(transition: Transition, n: int) -> None:
    _tensor("terminal", transition.terminal, (n,), torch.bool)
    _tensor("rewards", transition.rewards, (n, 2), torch.float32)
    rewards = transition.rewards
    _require((rewards[~transition.terminal] == 0).all(), "rewards must be 0 until a game ends")
    _require((rewards.sum(1) == 0).all(), "the two seats' rewards must add up to 0")
    _require(((rewards == 0) | (rewards.abs() == 1)).all(), "a reward must be 1, 0 or -1")


def _check_indexing(world: World, actions: torch.Tensor, rng: torch.Generator) -> None:
    n, device = world.n_envs, world.seats.device
    before, after = _view(world), _after(world, actions)
    rows = torch.randint(n, (n + 1,), generator=rng).to(device)
    mask = (torch.rand(n, generator=rng) < 0.5).index_fill(0, torch.tensor(0), True).to(device)
    for index in (rows, mask):
        _require(_same(_view(world[index]), before, index), "world[index] must pick those games")
        _require(
            _same(_after(world[index], actions[index]), after, index),
            "a step must depend on that game and its action alone",
        )
    everyone, shuffled = torch.arange(n, device=device), torch.randperm(n, generator=rng).to(device)
    copy = world[everyone]
    copy[everyone] = world[shuffled]
    _require(_same(_view(world), before), "world[index] must be a copy")
    _require(
        _same(_view(copy), before, shuffled)
        and _same(_after(copy, actions[shuffled]), after, shuffled),
        "world[index] = other must overwrite the whole state of those games",
    )


@refuse_exits()
def check_world(
    worldfunc: Callable[[int], World], *, n_envs: int = 16, max_moves: int = 2000, seed: int = 0
) -> None:
    """Plays random games, and checks that a world keeps the rules of `World`.

    It checks the members' shapes and dtypes, the rewards, the restarting of games and indexing,
    and that a step depends on that game alone and leaves the old world as it was.

    Args:
        worldfunc: `worldfunc(n)` returns a world of `n` new games.
        n_envs: The games to play at once. It goes on until each env has finished two.
        max_moves: The length within which every random game must end.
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
    _require(not missing, f"it has no {', '.join(missing)}")
    sizes = (world.n_actions, tuple(world.obs_shape))
    _check_position(worldfunc(1), 1, *sizes)
    _check_position(world, n_envs, *sizes)
    ended = torch.zeros(n_envs, dtype=torch.int64)
    length = torch.zeros(n_envs, dtype=torch.int64)
    while not (ended >= 2).all():
        before = _view(world)
        actions = torch.multinomial(world.valid.float().cpu(), 1, generator=rng)[:, 0]
        actions = actions.to(world.seats.device)
        stepped, transition = world.step(actions)
        _require(_same(_view(world), before), "step must leave the old world as it was")
        _check_transition(transition, n_envs)
        _check_position(stepped, n_envs, *sizes)
        _check_indexing(world, actions, rng)
        terminal = transition.terminal.cpu()
        _require(not (terminal & (length == 0) & (ended > 0)).all(), "ended games must restart")
        ended += terminal
        length = torch.where(terminal, 0, length + 1)
        _require((length < max_moves).all(), f"random games must end within {max_moves} moves")
        world = stepped
