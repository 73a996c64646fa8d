"""Finds chance and hidden information in a world by how it behaves, whatever its source of luck."""

from __future__ import annotations

import hashlib
from collections.abc import Callable

import torch

from ..protocol import Transition, World, draw_actions
from ..traits import get_traits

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
_LONE_TWINS = 16
_TRACED_MOVES = 48  # a trace ends with the game that reaches this


def require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"The world breaks its contract: {rule}.")


def copy_view(world: World) -> View:
    """Returns a copy of all that an agent can see of a world."""
    return world.seats.clone(), world.valid.clone(), world.obs.clone()


def view_step(world: World, transition: Transition) -> View:
    """Returns the view after a step, with the step's `terminal` and `rewards`."""
    return *copy_view(world), transition.terminal, transition.rewards


def is_same_view(a: View, b: View, rows: torch.Tensor | slice = slice(None)) -> bool:
    """Tells whether view `a` equals these rows of view `b`."""
    return all(torch.equal(x, y[rows]) for x, y in zip(a, b, strict=True))


def _are_rows_equal(view: View, row: View) -> bool:
    """Tells whether each game of a view equals the first game of `row`."""
    return all(bool((x == y[:1]).all()) for x, y in zip(view, row, strict=True))


def _hash_rows(view: View) -> list[bytes]:
    rows = torch.cat([x.reshape(len(x), -1).float() for x in view], 1) + 0.0  # -0.0 becomes 0.0
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in rows.cpu().numpy()]


def trace_games(world: World) -> list[list[bytes]]:
    """Plays a few games from a world of one, always by the same draws, and hashes all they show."""
    rng, trace = torch.Generator().manual_seed(0), [_hash_rows(copy_view(world))]
    while True:
        world, transition = world.step(draw_actions(world, rng))
        trace.append(_hash_rows(view_step(world, transition)))
        if transition.terminal.all() and len(trace) > _TRACED_MOVES:
            return trace


def check_repeat(world: World, actions: torch.Tensor, after: View) -> None:
    """Requires that a step which gave `after` gives it again."""
    again, going = view_step(*world.step(actions)), ~after[3]
    ends_alike = is_same_view(after[3:], again[3:])
    require(ends_alike and is_same_view(tuple(x[going] for x in after), again, going), _CHANCE)
    require(is_same_view(after, again), RANDOM_START)


class Twins:
    """Shadows a world's games with others that were started apart and are given the same moves.

    A twin that differs shows chance, which no declaration excuses. Games that look alike after
    different moves, and then go on differently, show that `obs` leaves something out.
    """

    def __init__(self, worldfunc: Callable[[int], World], rng: torch.Generator) -> None:
        self._worldfunc, self._rng = worldfunc, rng
        self._outcomes: dict[bytes, bytes] = {}
        self._hides = False

    def _start_games(self, n: int) -> World:
        """Returns new games from any rows of a new world, since a deal may go by the row."""
        world = self._worldfunc(n + 1)
        return world[torch.randperm(n + 1, generator=self._rng)[:n].to(world.seats.device)]

    def start(self, world: World) -> None:
        """Gives a twin to each of a world's new games."""
        self._start, self._omits_history = copy_view(world), get_traits(world).omits_history
        require(_are_rows_equal(self._start, self._start), RANDOM_START)
        self._twins = self._start_games(world.n_envs)
        for row in range(min(world.n_envs, _LONE_TWINS)):  # a deal may be one for a whole world
            self._twins[torch.tensor([row], device=world.seats.device)] = self._start_games(1)

    def follow(
        self, before: View, actions: torch.Tensor, after: View, cut: torch.Tensor | None
    ) -> None:
        """Gives the twins a step that took the games from `before` to `after`.

        `cut` marks the games that a limit on moves ended, which `obs` need not foretell.
        """
        require(is_same_view(copy_view(self._twins), before), RANDOM_START)
        self._twins, transition = self._twins.step(actions)
        require(is_same_view(view_step(self._twins, transition), after), _CHANCE)
        # Deals may also come in turn. A world that restarts from another position keeps its own.
        ended = transition.terminal.nonzero()[:, 0]
        if len(ended) and _are_rows_equal(tuple(x[ended] for x in after[:3]), self._start):
            self._twins[ended] = self._start_games(len(ended))
        if not self._omits_history:
            cuts = [False] * len(actions) if cut is None else cut.tolist()
            steps = zip(_hash_rows((*before, actions)), _hash_rows(after), cuts, strict=True)
            for cause, effect, is_cut in steps:
                self._hides |= not is_cut and self._outcomes.setdefault(cause, effect) != effect

    def check_observations(self) -> None:
        """Requires that `obs` has told all. It comes last, since chance would also fail it."""
        require(not self._hides, _HIDDEN)
