"""Tests what a world declares against the record of its random games."""

from __future__ import annotations

import hashlib
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from .moves.replaying import deal_games
from .protocol import Transition, World, draw_actions
from .traits import Traits, get_traits

View = tuple[torch.Tensor, ...]
HIDDEN = (
    "what a move leads to depends on something that obs leaves out; if the mover may not know it, "
    "as with a hidden card, declare hides_information=True, and if both players know it from the "
    "moves so far, as with a count of repetitions, declare omits_history=True"
)
_ROUNDING = 1e-4
_SHUFFLES, _CLEAR = 30, 7.0  # the second in standard deviations


def require(condition: object, rule: str) -> None:
    if not condition:
        raise AssertionError(f"The world breaks its contract: {rule}.")


def copy_view(world: World) -> View:
    """Returns a copy of all that an agent can see of a world."""
    return world.seats.clone(), world.valid.clone(), world.obs.clone()


def view_step(world: World, transition: Transition) -> View:
    """Returns the view after a step, with the step's `terminal` and `rewards`."""
    return *copy_view(world), transition.terminal, transition.rewards


def _join_rows(view: View) -> torch.Tensor:
    return torch.cat([x.reshape(len(x), -1).float() for x in view], 1) + 0.0  # -0.0 becomes 0.0


def hash_rows(view: View) -> list[bytes]:
    rows = _join_rows(view).cpu().numpy()
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in rows]


def draw_seeds(count: int, rng: torch.Generator) -> torch.Tensor:
    return torch.randint(2**63 - 1, (count,), generator=rng)


def check_returns(returns: torch.Tensor, traits: Traits) -> None:
    """Requires that some games' (games, seats) summed rewards are of the kind that is declared."""
    least, most = returns.aminmax(dim=1)
    slack = _ROUNDING * (1 + returns.abs().amax(1))
    require(
        (most - least > slack).any() or ((most - most[0]).abs() <= slack).all(),
        "the seats always get the same return, so it is cooperative, and none can be rated "
        "against another; pay each seat for its own result",
    )
    if traits.has_tables and not traits.has_scores:  # only their order counts
        return
    for *some, last in returns[(returns.sum(1).abs() > slack) & traits.is_zero_sum][:1].tolist():
        listed = ", ".join(f"{amount:g}" for amount in some)
        require(
            False,
            f"the seats' returns must add up to 0, and {listed} and {last:g} do not cancel; "
            "to rate the difference, declare is_zero_sum=False",
        )
    is_plain = (returns == 0) | (returns.abs() == 1)
    for score in returns[~is_plain & (not traits.has_scores)][:1].tolist():
        require(False, f"a reward must be 1, 0 or -1, not {score:g}; or declare has_scores=True")


def _is_foretold(steps: Sequence[tuple[bytes, bytes, bytes]]) -> bool:
    """Tells whether the move before says more of a move's effect than the mover's own view does.

    Each step is the earlier view and action, this view and action, and the effect. Dice are
    independent of the first, given the second, and a card that the other seat saw is not. So
    shuffling effects among equal causes then gives many more distinct steps than there were.
    """
    pasts, causes, effects = (
        np.unique(column, return_inverse=True)[1] for column in zip(*steps, strict=True)
    )
    n, rng = len(steps), np.random.default_rng(0)
    orders = [np.argsort(causes + rng.random(n)) for _ in range(_SHUFFLES + 1)]
    known = (causes * n + pasts)[orders[0]] * n
    real, *shuffled = (len(np.unique(known + effects[order])) for order in orders)
    return bool(np.mean(shuffled) - real > _CLEAR * np.sqrt(np.var(shuffled) + 1))


def _copy_generators() -> list[Any]:
    _, key, *rest = np.random.get_state()  # noqa: NPY002
    return [random.getstate(), np.asarray(key).tolist(), rest, torch.get_rng_state().tolist()]


def _check_blindness(
    world: World, stepped: World, rows: torch.Tensor, rng: torch.Generator
) -> None:
    """Requires that other moves than led to `stepped` would have shown the later seats the same."""
    other, theirs = world.step(draw_actions(world, rng))
    while (rows := rows & ~theirs.terminal).any():
        require(
            torch.equal(*(_join_rows(copy_view(each))[rows] for each in (stepped, other))),
            "a second seat can tell what the first has chosen in a simultaneous move; keep that "
            "out of obs and valid, or if only some moves are simultaneous, declare just "
            "hides_information",
        )
        if not (rows := rows & (stepped.seats < get_traits(world).n_seats - 1)).any():
            return
        seats, actions = stepped.seats[rows], draw_actions(stepped[rows], rng)
        (stepped, ours), (other, theirs) = (each[rows].step(actions) for each in (stepped, other))
        rows = (stepped.seats > seats) & ~ours.terminal


def survey_games(world: World, longest: int, rng: torch.Generator) -> None:
    """Plays new games to their ends, and tests their chance and their simultaneous moves."""
    traits, generators = get_traits(world), _copy_generators()
    # The same moves under other seeds, until they show something else.
    redealt = deal_games(world, draw_seeds(world.n_envs, rng)) if traits.has_chance else None
    pasts, steps = np.full(world.n_envs, b"", object), list[tuple[bytes, bytes, bytes]]()
    before, is_reply = copy_view(world), torch.zeros_like(world.seats, dtype=torch.bool)
    for _ in range(longest):
        actions = draw_actions(world, rng)
        stepped, transition = world.step(actions)
        after, going = view_step(stepped, transition), ~transition.terminal
        effects = _join_rows(after[:3]) * going[:, None], *after[3:]  # a new deal is no effect
        if redealt is not None and all(map(torch.equal, copy_view(redealt), before)):
            redealt, theirs = redealt.step(actions)
            is_alike = all(map(torch.equal, (theirs.terminal, theirs.rewards), after[3:]))
            redealt = redealt[going] if is_alike else None
        else:
            redealt = None
        is_reply = ~is_reply & (after[0] != before[0])
        if traits.is_simultaneous:
            is_joint = (is_reply | traits.has_tables) & (after[0] > before[0]) & going
            _check_blindness(world, stepped, is_joint, rng)
        causes = hash_rows((*before, actions))
        cut = (going & False if transition.truncated is None else transition.truncated).tolist()
        taken = zip(pasts, causes, hash_rows(effects), strict=True)
        steps += [step for step, is_cut in zip(taken, cut, strict=True) if not is_cut]
        if not going.any():
            break
        world, before, is_reply = (
            stepped[going],
            tuple(x[going] for x in after[:3]),
            is_reply[going],
        )
        pasts = np.array(causes, object)[going.cpu().numpy()]
    if traits.has_chance:
        require(
            redealt is None,
            "every seed gives the same game, so deal ignores its seeds; draw the cards or dice "
            "from them, or leave has_chance out",
        )
        require(
            _copy_generators() == generators,
            "it uses or seeds a global generator; draw each game's chance from its own seed",
        )
        is_excused = traits.hides_information or traits.omits_history
        require(is_excused or not steps or not _is_foretold(steps), HIDDEN)
