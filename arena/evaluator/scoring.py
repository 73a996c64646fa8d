"""Turns what the seats earned in a game into the one number that it is rated by."""

from __future__ import annotations

import torch

from .._errors import ArenaError
from ..worlds.traits import Traits

_ROUNDING = 1e-4


def measure_returns(earned: torch.Tensor, traits: Traits) -> torch.Tensor:
    """Returns the first seat's return in games whose rewards, by seat, add up to `earned`.

    That is 1, 0 or -1 if the game has no scores, and the seat's lead if it is not zero-sum.
    """
    first, second = earned.T
    if not traits.has_scores:
        return (lead := first - second).sign().where(lead.isfinite(), lead)
    if not traits.is_zero_sum:
        return first - second
    gaps = (first + second).abs()
    for returns in earned[gaps > _ROUNDING * (1 + first.abs())][:1].tolist():
        raise ArenaError(
            f"A game's returns were {returns}, which do not cancel; "
            "to rate the difference, declare is_zero_sum = False."
        )
    return first.where(gaps.isfinite(), gaps)
