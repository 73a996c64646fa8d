"""Turns what the seats earned in a game into the one number that it is rated by."""

from __future__ import annotations

import torch

from .._errors import ArenaError
from ..worlds.traits import Traits

_ROUNDING = 1e-4


def refuse_nan(returns: torch.Tensor) -> None:
    if not returns.isfinite().all():
        raise ArenaError("The world gave a reward of NaN or infinity; test it with check_world.")


def refuse_gaps(earned: torch.Tensor) -> None:
    """Raises if the (games, seats) returns of a zero-sum game do not cancel."""
    slack = _ROUNDING * (1 + earned[:, :-1].abs().sum(1))
    for returns in earned[earned.sum(1).abs() > slack][:1].tolist():
        raise ArenaError(
            f"A game's returns were {returns}, which do not cancel; "
            "to rate the difference, declare is_zero_sum = False."
        )


def measure_returns(earned: torch.Tensor, traits: Traits) -> torch.Tensor:
    """Returns the first seat's return in games whose rewards, by seat, add up to `earned`.

    That is 1, 0 or -1 if the game has no scores, and the seat's lead if it is not zero-sum.
    """
    first, second = earned.T
    if not traits.has_scores:
        return (lead := first - second).sign().where(lead.isfinite(), lead)
    if not traits.is_zero_sum:
        return first - second
    refuse_gaps(earned)
    gaps = (first + second).abs()
    return first.where(gaps.isfinite(), gaps)
