"""The test that every world must pass. It finds chance and secrets by how a world behaves."""

from __future__ import annotations

from collections.abc import Callable

import torch

from .._errors import refuse_exits
from .declarations import (
    HIDDEN,
    View,
    check_returns,
    copy_view,
    draw_seeds,
    hash_rows,
    require,
    survey_games,
    view_step,
)
from .moves.limits import DefaultLimit
from .moves.replaying import deal_games
from .protocol import Transition, World, draw_actions
from .traits import Traits, get_traits, why_unplayable

_DECLARE_CHANCE = "declare has_chance=True, and draw all chance from each game's seed"
RANDOM_START = f"every game must start alike; for a random start or a deal, {_DECLARE_CHANCE}"
_CHANCE = f"the same moves must give the same game; for a die or a hidden deal, {_DECLARE_CHANCE}"
_UNSEEDED = (
    "the same seed and moves must give the same game, in any batch; keep each game's seed in its "
    "state, and draw its chance from that alone, and not from a generator that games share"
)
_MEMBERS = ("n_envs", "n_actions", "obs_shape", "seats", "valid", "obs", "step")
_LONGEST = DefaultLimit(2000)
# Short games are played again in a larger batch, to find rare chance: so many moves, or envs.
_MORE_MOVES, _MORE_ENVS = 2048, 256
_LONE_TWINS = 16
_SURVEYED_MOVES, _SURVEYED_GAMES = (
    4096,
    1024,
)  # at most, if chance or simultaneous moves are declared
_TRACED_MOVES = 48  # a trace ends with the game that reaches this


def _require_same(a: View, b: View, rule: str, rows: torch.Tensor | slice = slice(None)) -> None:
    """Requires that view `a` equals these rows of view `b`."""
    require(all(torch.equal(x, y[rows]) for x, y in zip(a, b, strict=True)), rule)


def _are_rows_equal(view: View, row: View) -> bool:
    """Tells whether each game of a view equals the first game of `row`."""
    return all(bool((x == y[:1]).all()) for x, y in zip(view, row, strict=True))


def _name_faults(world: World) -> tuple[str, str]:
    """Returns the rules that a world breaks if its games start otherwise, or go on otherwise."""
    return (_UNSEEDED, _UNSEEDED) if get_traits(world).has_chance else (RANDOM_START, _CHANCE)


def trace_games(world: World) -> list[list[bytes]]:
    """Plays a few games from a world of one, always by the same draws, and hashes all they show."""
    rng, trace = torch.Generator().manual_seed(0), [hash_rows(copy_view(world))]
    while True:
        world, transition = world.step(draw_actions(world, rng))
        trace.append(hash_rows(view_step(world, transition)))
        if transition.terminal.all() and len(trace) > _TRACED_MOVES:
            return trace


class _Twins:
    """Shadows a world's games with others that were started apart and are given the same moves.

    A twin that differs shows chance that no seed decides. Games that look alike after different
    moves, and then go on differently with no chance, show that `obs` leaves something out.
    """

    def __init__(self, worldfunc: Callable[[int], World], rng: torch.Generator) -> None:
        self._worldfunc, self._rng, self._sample = worldfunc, rng, worldfunc(1)
        self._traits, self._faults = get_traits(self._sample), _name_faults(self._sample)
        self._outcomes: dict[bytes, bytes] = {}
        self.found_hidden = False

    def _deal_games(self, seeds: torch.Tensor) -> World:
        world, n = deal_games(self._sample, seeds), len(seeds)
        rule = (
            f"deal must return a game for each seed, whatever the old world's size; for {n} seeds"
        )
        require((got := getattr(world, "n_envs", None)) == n, f"{rule}, n_envs is {got}")
        for name in ("seats", "valid", "obs"):
            shape = tuple(getattr(getattr(world, name), "shape", (n,)))
            require(shape[:1] == (n,), f"{rule}, {name} has the shape {shape}")
        return world

    def _start_games(self, rows: torch.Tensor) -> World:
        """Returns twins for these games from any rows of a new world, as a deal may go by row."""
        order = torch.randperm(len(rows) + 1, generator=self._rng)
        if self._traits.has_chance:
            seeds = order.clone().index_copy_(0, order[:-1], self._seeds[rows.cpu()])
            world = self._deal_games(seeds)
        else:
            world = self._worldfunc(len(order))
        return world[order[:-1].to(rows.device)]

    def start(self, n: int) -> World:
        """Returns `n` new games, each of which now has a twin."""
        sample = self._sample
        if self._traits.has_chance:
            self._seeds, before = draw_seeds(n, self._rng), copy_view(sample)
            world = self._deal_games(self._seeds.clone())
            _require_same(copy_view(sample), before, "deal must leave the old world as it was")
        else:
            world = self._worldfunc(n)
        _check_position(world, n, sample.n_actions, tuple(sample.obs_shape))
        self._start, rows = copy_view(world), torch.arange(n, device=world.seats.device)
        require(self.are_new(self._start), RANDOM_START)
        self._twins = self._start_games(rows)
        for row in rows[:_LONE_TWINS, None]:  # a deal may be one for a whole world
            self._twins[row] = self._start_games(row)
        return world

    def are_new(self, view: View) -> bool:
        """Tells whether games may be at their start."""
        return self._traits.has_chance or _are_rows_equal(view, self._start)

    def follow(
        self, before: View, actions: torch.Tensor, after: View, cut: torch.Tensor | None
    ) -> None:
        """Gives the twins a step that took the games from `before` to `after`.

        `cut` marks the games that a limit on moves ended, which `obs` need not foretell.
        """
        _require_same(copy_view(self._twins), before, self._faults[0])
        self._twins, transition = self._twins.step(actions)
        _require_same(view_step(self._twins, transition), after, self._faults[1])
        if self._traits.has_chance:
            return
        # Deals may also come in turn. A world that restarts from another position keeps its own.
        ended = transition.terminal.nonzero()[:, 0]
        if len(ended) and self.are_new(tuple(x[ended] for x in after[:3])):
            self._twins[ended] = self._start_games(ended)
        if not (self._traits.omits_history or self._traits.hides_information):
            cuts = [False] * len(actions) if cut is None else cut.tolist()
            steps = zip(hash_rows((*before, actions)), hash_rows(after), cuts, strict=True)
            for cause, effect, is_cut in steps:
                if not is_cut and self._outcomes.setdefault(cause, effect) != effect:
                    self.found_hidden = True


def _check_tensor(name: str, value: object, shape: tuple[int, ...], dtype: torch.dtype) -> None:
    is_tensor = isinstance(value, torch.Tensor)
    got = (tuple(value.shape), value.dtype) if is_tensor else type(value).__name__  # type: ignore[attr-defined]
    require(got == (shape, dtype), f"{name} must be a {dtype} tensor of shape {shape}, not {got}")


def _check_position(world: World, n: int, n_actions: int, obs_shape: tuple[int, ...]) -> None:
    require(world.n_envs == n, f"n_envs must be {n}, not {world.n_envs}")
    sizes = (world.n_actions, tuple(world.obs_shape))
    require(sizes == (n_actions, obs_shape), "n_actions and obs_shape must never change")
    _check_tensor("seats", world.seats, (n,), torch.int64)
    _check_tensor("valid", world.valid, (n, n_actions), torch.bool)
    _check_tensor("obs", world.obs, (n, *obs_shape), torch.float32)
    last = get_traits(world).n_seats - 1
    rule = f"seats must be 0 {'or' if last == 1 else 'to'} {last}; for more, declare n_seats"
    require(((world.seats >= 0) & (world.seats <= last)).all(), rule)
    require(world.valid.any(1).all(), "every game must have a legal action; add a pass")
    require(world.obs.isfinite().all(), "obs must be finite")


def _check_transition(transition: Transition, n: int, traits: Traits) -> None:
    _check_tensor("terminal", transition.terminal, (n,), torch.bool)
    _check_tensor("rewards", transition.rewards, (n, traits.n_seats), torch.float32)
    has_amounts = traits.has_scores or traits.has_tables
    rewards, over = transition.rewards, transition.terminal
    require(rewards.isfinite().all(), "a reward is NaN or infinite; give 0 where nothing is paid")
    rule = "rewards must be 0 until a game ends; to have them summed, declare has_scores=True"
    require(has_amounts or (rewards[~over] == 0).all(), rule)
    if (cut := transition.truncated) is not None:
        _check_tensor("truncated", cut, (n,), torch.bool)
        require(over[cut].all(), "a truncated game must be terminal")
        require(has_amounts or (rewards[cut] == 0).all(), "a truncated game must be drawn")


def _check_repeats(world: World, actions: torch.Tensor, after: View, rng: torch.Generator) -> None:
    """Requires that a step which gave `after` gives it again, however the games are indexed."""
    n, device = world.n_envs, world.seats.device
    before, again, going = copy_view(world), view_step(*world.step(actions)), ~after[3]
    random_start, chance = _name_faults(world)
    _require_same(after[3:], again[3:], chance)
    _require_same(tuple(x[going] for x in after), again, chance, going)
    _require_same(after, again, random_start)
    rows = torch.randint(n, (n + 1,), generator=rng).to(device)
    mask = (torch.rand(n, generator=rng) < 0.5).index_fill(0, torch.tensor(0), True).to(device)
    for index in (rows, mask):
        _require_same(copy_view(world[index]), before, "world[index] must pick those games", index)
        rule = "a step must depend on that game and its action alone, and not on shared chance"
        _require_same(view_step(*world[index].step(actions[index])), after, rule, index)
    everyone, shuffled = torch.arange(n, device=device), torch.randperm(n, generator=rng).to(device)
    copy = world[everyone]
    copy[everyone] = world[shuffled]
    _require_same(copy_view(world), before, "world[index] must be a copy")
    rule = "world[index] = other must overwrite the whole state of those games"
    _require_same(copy_view(copy), before, rule, shuffled)
    _require_same(view_step(*copy.step(actions[shuffled])), after, rule, shuffled)


def _play_games(
    twins: _Twins, n: int, max_moves: int, rng: torch.Generator, *, thorough: bool
) -> tuple[int, list[torch.Tensor]]:
    """Plays until each env has finished two games. Returns the steps, and each game's returns."""
    world, steps, returns = twins.start(n), 0, list[torch.Tensor]()
    traits, sizes = get_traits(world), (world.n_actions, tuple(world.obs_shape))
    ended, length = torch.zeros(n, dtype=torch.int64), torch.zeros(n, dtype=torch.int64)
    earned = torch.zeros((n, traits.n_seats), dtype=torch.float64)
    endless = (
        f"random games must end within {max_moves} moves; end them at a length of your choice, "
        "and mark those as truncated in the Transition"
    )
    while not (ended >= 2).all():
        before, actions = copy_view(world), draw_actions(world, rng)
        stepped, transition = world.step(actions)
        _require_same(copy_view(world), before, "step must leave the old world as it was")
        _check_transition(transition, n, traits)
        _check_position(stepped, n, *sizes)
        after = view_step(stepped, transition)
        if thorough:
            _check_repeats(world, actions, after, rng)
        twins.follow(before, actions, after, transition.truncated)
        terminal = transition.terminal.cpu()
        if (at_once := (terminal & (length == 0) & (ended > 0)).to(actions.device)).any():
            require(twins.are_new(tuple(x[at_once] for x in before)), "ended games must restart")
        returns += earned.add_(transition.rewards.cpu())[terminal]
        earned[terminal] = 0
        ended += terminal
        length = torch.where(terminal, 0, length + 1)
        require((length < max_moves).all(), endless)
        world, steps = stepped, steps + 1
    return steps, returns


@refuse_exits()
def check_world(
    worldfunc: Callable[[int], World], *, n_envs: int = 16, max_moves: int = _LONGEST, seed: int = 0
) -> None:
    """Plays random games, and checks that a world keeps the rules of `World`.

    It checks the members' shapes and dtypes, the rewards, the restarting of games and indexing,
    and that a step depends on that game alone and leaves the old world as it was.

    It refuses what the world has and does not declare: more seats, chance, something that `obs`
    leaves out, scores in a game for two, and scores that do not cancel. Declared chance must follow
    from the seeds that `deal` is given, a simultaneous choice must stay hidden, and the game must
    not be cooperative. What no random game meets is not found, nor is a hidden card where positions
    seldom recur.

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
    rule = "it has chance, so it needs deal(seeds), which starts a game from each seed"
    require(not traits.has_chance or callable(getattr(world, "deal", None)), rule)
    twins = _Twins(worldfunc, rng)
    steps, returns = _play_games(twins, n_envs, max_moves, rng, thorough=True)
    surveyed = min(_SURVEYED_MOVES * len(returns) // (steps * n_envs), _SURVEYED_GAMES)
    if (more := min(_MORE_MOVES // steps, _MORE_ENVS)) > n_envs:
        returns += _play_games(twins, more, max_moves, rng, thorough=False)[1]
    check_returns(torch.stack(returns), traits)
    if traits.has_chance or traits.is_simultaneous:
        survey_games(twins.start(max(surveyed, n_envs)), max_moves, rng)
    require(not twins.found_hidden, HIDDEN)  # last, since chance would also fail it
