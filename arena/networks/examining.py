"""Finds how a network's outputs are to be read, and refuses one that a search cannot use."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import torch

from .._errors import ArenaError
from .models import Model
from .outputs import OUTCOMES, Reading, agree
from .positions import Positions

# By how much a position's outputs may depend on its batch: in fp32 on a CPU, and otherwise.
_FINE, _COARSE = 1e-3, 0.05
_SLACK = 0.01  # by which half precision may miss a total of 1, or overshoot a value of 1
_FEW_ANSWERS, _EXACT, _RULED_OUT = 16, 1e-4, -1e3
_REPEATS = 32
_BEYOND_CHANCE = 25  # a squared gap between two means, in its own variances: five standard errors


def _are_probabilities(head: torch.Tensor, valid: torch.Tensor) -> bool:
    """Tells whether each row adds up to 1, or to less after its illegal entries were masked.

    Logits may come near that by luck in a game with few observations, so then it must be exact.
    """
    is_few = len(head.nan_to_num(0).unique(dim=0)) < _FEW_ANSWERS
    is_rounded = any(torch.equal(head, head.to(t).float()) for t in (torch.half, torch.bfloat16))
    blank = (head == 0) | (head <= (_RULED_OUT if is_few else 0))
    totals, masked = head.clamp(min=0).sum(1), (~valid).any(1) & (blank | valid).all(1)
    whole = (totals - 1).abs() <= (_EXACT if is_few and not is_rounded else _SLACK)
    return bool((head[valid] >= 0).all() and (whole | masked & (totals < 1)).all() and totals.any())


def find_reading(policy: torch.Tensor, value: torch.Tensor, valid: torch.Tensor) -> Reading:
    """Returns how to read a network's heads, from what they gave for some positions."""
    return Reading(
        _are_probabilities(policy.nan_to_num(0), valid),
        value.shape[1] == OUTCOMES and _are_probabilities(value, torch.ones_like(value).bool()),
    )


def check_rows(model: Model, positions: Positions, rows: Iterable[int]) -> None:
    """Raises if any of these positions gets another answer alone than among the others."""
    obs, n_actions = positions.obs, positions.valid.shape[1]
    is_coarse = getattr(model.network, "is_coarse", False) or any(
        not t.is_cpu or (t.is_floating_point() and t.element_size() < 4)
        for t in model.list_tensors().values()
    )
    rounding = _FINE if obs.is_cpu and not is_coarse else _COARSE

    def answer(some: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        logits, values = model(obs[some.to(obs.device)], n_actions)
        return logits.cpu().where(positions.valid.cpu()[some], 0).clamp(min=-1e4), values.cpu()

    everyone, picked = torch.arange(len(obs)), torch.tensor(list(rows))

    def among_others() -> list[torch.Tensor]:
        return [output[picked] for output in answer(everyone)]

    def alone() -> list[torch.Tensor]:
        # Twice over, since batch statistics fail outright on one row.
        answers = zip(*(answer(row.repeat(2)) for row in picked), strict=True)
        return [torch.stack(output)[:, 0] for output in answers]

    if agree(alone(), first := among_others(), rounding):
        return
    if not agree(among_others(), first, rounding):  # it draws at random, so compare its means
        (spread, mean), (lone_spread, lone_mean) = (
            torch.var_mean(torch.stack([torch.column_stack(ask()) for _ in range(_REPEATS)]), 0)
            for ask in (among_others, alone)
        )
        variance = (spread + lone_spread).sum() / _REPEATS
        if (mean - lone_mean).square().sum() < _BEYOND_CHANCE * variance:
            return
    raise ArenaError(
        "The network's answer for a position depends on the other rows of its batch, so games "
        "would affect each other; export it in eval mode, and let no statistic, softmax or `if` "
        "span the batch."
    )


def examine(model: Model, positions: Positions, *, searches: bool = True) -> Reading | None:
    """Returns how to read a network in eval mode, or None if it gives NaN, which a search reports.

    Raises:
        ArenaError: If its rows affect each other, or it `searches` and its values go beyond ±1.
    """
    valid, n = positions.valid.cpu(), len(positions.obs)
    policy, value = (head.cpu() for head in model.run_heads(positions.obs.clone(), valid.shape[1]))
    if policy[valid].isnan().any() or value.isnan().any():
        return None
    reading = find_reading(policy, value, valid)
    if not (values := reading.apply(policy, value)[1]).isfinite().all():
        return None
    check_rows(replace(model, reading=reading), positions, {0, min(1, n - 1), n // 2, n - 1})
    if searches and (extreme := values[values.abs().argmax()]).abs() > 1 + _SLACK:
        raise ArenaError(
            f"The network gives values such as {extreme:.3g}, which are beyond -1 to 1; scale them "
            "to that range, or end its value head with the tanh or clamp that your search applies. "
            'If it is a critic and there is no search, register it with outputs="policy".'
        )
    return reading
