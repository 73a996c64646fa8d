"""The test that every world must pass. It finds chance and secrets by how a world behaves."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import torch

from .._errors import refuse_exits
from .moves.limits import DefaultLimit
from .protocol import Transition, World, draw_actions
from .traits import get_traits, why_unplayable

View = tuple[torch.Tensor, ...]
RANDOM_START = "every game must start alike, since eelo cannot rate a random start or a deal"
_CHANCE = (
    "the same moves must give the same game, since eelo cannot rate chance, such as a "
    "coin or a hidden deal"
)
_HIDDEN = (
    "equal observations and actions must give equal results, since our search would see what obs "
    "hides; if obs leaves out only what both players know from the moves so far, such as a count "
    "of repetitions, give the game omits_history=True"
)
_MEMBERS = ("n_envs", "n_actions", "obs_shape", "seats", "valid", "obs", "step")
_LONGEST = DefaultLimit(2000)
# Short games are played again in a larger batch, to find rare chance: so many moves, or envs.
_MORE_MOVES, _MORE_ENVS = 2048, 256
_LONE_TWINS = 16
_TRACED_MOVES = 48  # a trace ends with the game that reaches this


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"The world breaks its contract: {rule}.")


def _copy_view(world: World) -> View:
    """Returns a copy of all that an agent can see of a world."""
    return world.seats.clone(), world.valid.clone(), world.obs.clone()


def _view_step(world: World, transition: Transition) -> View:
    """Returns the view after a step, with the step's `terminal` and `rewards`."""
    return *_copy_view(world), transition.terminal, transition.rewards


def _require_same(a: View, b: View, rule: str, rows: torch.Tensor | slice = slice(None)) -> None:
    """Requires that view `a` equals these rows of view `b`."""
    _require(all(torch.equal(x, y[rows]) for x, y in zip(a, b, strict=True)), rule)


def _are_rows_equal(view: View, row: View) -> bool:
    """Tells whether each game of a view equals the first game of `row`."""
    return all(bool((x == y[:1]).all()) for x, y in zip(view, row, strict=True))


def _hash_rows(view: View) -> list[bytes]:
    rows = torch.cat([x.reshape(len(x), -1).float() for x in view], 1) + 0.0  # -0.0 becomes 0.0
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in rows.cpu().numpy()]


def trace_games(world: World) -> list[list[bytes]]:
    """Plays a few games from a world of one, always by the same draws, and hashes all they show."""
    rng, trace = torch.Generator().manual_seed(0), [_hash_rows(_copy_view(world))]
    while True:
        world, transition = world.step(draw_actions(world, rng))
        trace.append(_hash_rows(_view_step(world, transition)))
        if transition.terminal.all() and len(trace) > _TRACED_MOVES:
            return trace


class _Twins:
    """Shadows a world's games with others that were started apart and are given the same moves.

    A twin that differs shows chance, which no declaration excuses. Games that look alike after
    different moves, and then go on differently, show that `obs` leaves something out.
    """

    def __init__(self, worldfunc: Callable[[int], World], rng: torch.Generator) -> None:
        self._worldfunc, self._rng = worldfunc, rng
        self._outcomes: dict[bytes, bytes] = {}
        self.found_hidden = False

    def _start_games(self, n: int) -> World:
        """Returns new games from any rows of a new world, since a deal may go by the row."""
        world = self._worldfunc(n + 1)
        return world[torch.randperm(n + 1, generator=self._rng)[:n].to(world.seats.device)]

    def start(self, world: World) -> None:
        """Gives a twin to each of a world's new games."""
        self._start, self._omits_history = _copy_view(world), get_traits(world).omits_history
        _require(_are_rows_equal(self._start, self._start), RANDOM_START)
        self._twins = self._start_games(world.n_envs)
        for row in range(min(world.n_envs, _LONE_TWINS)):  # a deal may be one for a whole world
            self._twins[torch.tensor([row], device=world.seats.device)] = self._start_games(1)

    def follow(
        self, before: View, actions: torch.Tensor, after: View, cut: torch.Tensor | None
    ) -> None:
        """Gives the twins a step that took the games from `before` to `after`.

        `cut` marks the games that a limit on moves ended, which `obs` need not foretell.
        """
        _require_same(_copy_view(self._twins), before, RANDOM_START)
        self._twins, transition = self._twins.step(actions)
        _require_same(_view_step(self._twins, transition), after, _CHANCE)
        # Deals may also come in turn. A world that restarts from another position keeps its own.
        ended = transition.terminal.nonzero()[:, 0]
        if len(ended) and _are_rows_equal(tuple(x[ended] for x in after[:3]), self._start):
            self._twins[ended] = self._start_games(len(ended))
        if not self._omits_history:
            cuts = [False] * len(actions) if cut is None else cut.tolist()
            steps = zip(_hash_rows((*before, actions)), _hash_rows(after), cuts, strict=True)
            for cause, effect, is_cut in steps:
                if not is_cut and self._outcomes.setdefault(cause, effect) != effect:
                    self.found_hidden = True


def _check_tensor(name: str, value: object, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    is_tensor = isinstance(value, torch.Tensor)
    got = (tuple(value.shape), value.dtype) if is_tensor else type(value).__name__  # type: ignore[attr-defined]
    _require(got == (shape, dtype), f"{name} must be a {dtype} tensor of shape {shape}, not {got}")


def _check_position(world: World, n: int, n_actions: int, obs_shape: tuple[int, ...]) -> None:
    _require(world.n_envs == n, f"n_envs must be {n}, not {world.n_envs}")
    sizes = (world.n_actions, tuple(world.obs_shape))
    _require(sizes == (n_actions, obs_shape), "n_actions and obs_shape must never change")
    _check_tensor("seats", world.seats, (n,), torch.int64)
    _check_tensor("valid", world.valid, (n, n_actions), torch.bool)
    _check_tensor("obs", world.obs, (n, *obs_shape), torch.float32)
    _require(((world.seats == 0) | (world.seats == 1)).all(), "seats must be 0 or 1")
    _require(world.valid.any(1).all(), "every game must have a legal action; add a pass")
    _require(world.obs.isfinite().all(), "obs must be finite")


def _check_transition(transition: Transition, n: int) -> None:
    _check_tensor("terminal", transition.terminal, (n,), torch.bool)
    _check_tensor("rewards", transition.rewards, (n, 2), torch.float32)
    rewards = transition.rewards
    _require((rewards[~transition.terminal] == 0).all(), "rewards must be 0 until a game ends")
    _require((rewards.sum(1) == 0).all(), "the two seats' rewards must add up to 0")
    _require(((rewards == 0) | (rewards.abs() == 1)).all(), "a reward must be 1, 0 or -1")
    if (cut := transition.truncated) is not None:
        _check_tensor("truncated", cut, (n,), torch.bool)
        drawn = transition.terminal & (rewards[:, 0] == 0)
        _require(drawn[cut].all(), "a truncated game must be terminal, and drawn")


def _check_repeats(world: World, actions: torch.Tensor, after: View, rng: torch.Generator) -> None:
    """Requires that a step which gave `after` gives it again, however the games are indexed."""
    n, device = world.n_envs, world.seats.device
    before, again, going = _copy_view(world), _view_step(*world.step(actions)), ~after[3]
    _require_same(after[3:], again[3:], _CHANCE)
    _require_same(tuple(x[going] for x in after), again, _CHANCE, going)
    _require_same(after, again, RANDOM_START)
    rows = torch.randint(n, (n + 1,), generator=rng).to(device)
    mask = (torch.rand(n, generator=rng) < 0.5).index_fill(0, torch.tensor(0), True).to(device)
    for index in (rows, mask):
        _require_same(_copy_view(world[index]), before, "world[index] must pick those games", index)
        rule = "a step must depend on that game and its action alone, and not on chance"
        _require_same(_view_step(*world[index].step(actions[index])), after, rule, index)
    everyone, shuffled = torch.arange(n, device=device), torch.randperm(n, generator=rng).to(device)
    copy = world[everyone]
    copy[everyone] = world[shuffled]
    _require_same(_copy_view(world), before, "world[index] must be a copy")
    rule = "world[index] = other must overwrite the whole state of those games"
    _require_same(_copy_view(copy), before, rule, shuffled)
    _require_same(_view_step(*copy.step(actions[shuffled])), after, rule, shuffled)


def _play_games(
    world: World, twins: _Twins, max_moves: int, rng: torch.Generator, *, thorough: bool
) -> int:
    """Plays until each env has finished two games, and returns how many steps that took."""
    n, sizes, steps = world.n_envs, (world.n_actions, tuple(world.obs_shape)), 0
    ended, length = torch.zeros(n, dtype=torch.int64), torch.zeros(n, dtype=torch.int64)
    twins.start(world)
    while not (ended >= 2).all():
        before, actions = _copy_view(world), draw_actions(world, rng)
        stepped, transition = world.step(actions)
        _require_same(_copy_view(world), before, "step must leave the old world as it was")
        _check_transition(transition, n)
        _check_position(stepped, n, *sizes)
        after = _view_step(stepped, transition)
        if thorough:
            _check_repeats(world, actions, after, rng)
        twins.follow(before, actions, after, transition.truncated)
        terminal = transition.terminal.cpu()
        _require(not (terminal & (length == 0) & (ended > 0)).all(), "ended games must restart")
        ended += terminal
        length = torch.where(terminal, 0, length + 1)
        _require((length < max_moves).all(), f"random games must end within {max_moves} moves")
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
    _require(not missing, f"it has no {', '.join(missing)}")
    traits, sizes = get_traits(world), (world.n_actions, tuple(world.obs_shape))
    _require(not (fault := why_unplayable(traits)), f"it {fault}")
    _check_position(worldfunc(1), 1, *sizes)
    _check_position(world, n_envs, *sizes)
    if max_moves is _LONGEST:
        max_moves = traits.max_moves or max_moves
    twins = _Twins(worldfunc, rng)
    steps = _play_games(world, twins, max_moves, rng, thorough=True)
    if (more := min(_MORE_MOVES // steps, _MORE_ENVS)) > n_envs:
        _play_games(worldfunc(more), twins, max_moves, rng, thorough=False)
    _require(not twins.found_hidden, _HIDDEN)  # last, since chance would also fail it
