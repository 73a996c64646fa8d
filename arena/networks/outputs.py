"""Turns what a network returns into logits and a value."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from .._errors import ArenaError

Network = Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]
# A network on the CPU: observations in, and (n, n_actions) logits and (n,) values out, all float32.
Evaluate = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

OUTCOMES = 3  # a win, a draw and a loss for the mover, in that order
_TINY = float(np.finfo(np.float32).tiny)
_MASKED = 1e3  # a logit this large only rules a move out, and says nothing of the others' rounding


@dataclass(frozen=True)
class Reading:
    """Which of a network's heads give probabilities. The others give logits, or a plain value."""

    policy_probabilities: bool = False
    outcome_probabilities: bool = False

    def apply(self, policy: Any, value: Any) -> tuple[Any, Any]:
        """Returns (n, n_actions) logits and (n,) values, as tensors or arrays as they came.

        `value` is (n, 1) or (n, OUTCOMES).
        """
        xp: Any = torch if isinstance(policy, torch.Tensor) else np
        logits = xp.log(policy.clip(min=_TINY)) if self.policy_probabilities else policy
        if value.shape[1] == 1:
            return logits, value.reshape(-1)
        odds = value if self.outcome_probabilities else xp.exp(value - xp.amax(value, 1)[:, None])
        return logits, (odds[:, 0] - odds[:, 2]) / odds.sum(1)


def convert_to_tensor(array: Any) -> torch.Tensor:
    return array if isinstance(array, torch.Tensor) else torch.from_numpy(np.array(array))


def split_policy(result: Any, n: int, n_actions: int) -> tuple[torch.Tensor, torch.Tensor]:
    """As `split_heads` for a policy, which is a network's first or only output. Values are 0."""
    first = result[0] if isinstance(result, tuple | list) and result else result
    if not hasattr(first, "__array__"):
        got, fix = f"a {type(first).__name__}", "return its logits"
    elif (policy := convert_to_tensor(first)).shape == (n, n_actions):
        return policy.float(), policy.new_zeros((n, 1), dtype=torch.float32)
    else:
        got, fix = f"the shape {tuple(policy.shape)}", "check its game, and its outputs' order"
    raise ArenaError(
        f"A policy must return logits or Q-values of shape {(n, n_actions)}, alone or first, but "
        f"this one returned {got}; {fix}."
    )


def split_heads(result: Any, n: int, n_actions: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Returns what a network gave for n positions as `Reading.apply` takes it, in fp32."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        kind = type(result).__name__
        got = f"{len(result)} outputs" if isinstance(result, tuple) else f"a {kind}"
        fix = "give it a subclass whose forward returns just those two, or use PolicyAgent"
    elif strays := [head for head in result if not hasattr(head, "__array__")]:
        got, fix = f"a {type(strays[0]).__name__} as one", "return tensors"
    else:
        policy, value = map(convert_to_tensor, result)
        alone = [(), (OUTCOMES,)] if n == 1 else []  # as after `squeeze()`
        if policy.shape == (n, n_actions) and value.shape in [(n,), (n, 1), (n, OUTCOMES), *alone]:
            return policy.float(), value.float().reshape(n, -1 if n else 1)
        got = f"shapes {tuple(policy.shape)} and {tuple(value.shape)}"
        fix = "swap them" if value.shape == (n, n_actions) else "check its game and board size"
    raise ArenaError(
        f"A network must return a policy of shape {(n, n_actions)} and values of shape {(n,)}, or "
        f"{(n, OUTCOMES)} for win, draw and loss, but this one returned {got}; {fix}."
    )


def agree(ours: Any, theirs: Any, rounding: float = 1e-4) -> bool:
    """Tells whether two pairs of logits and values are the same, but for rounding."""
    for a, b in zip(ours, theirs, strict=True):
        a, b = torch.as_tensor(a).cpu(), torch.as_tensor(b).cpu()
        scale = max(float(b.where(b.abs() < _MASKED, 0).abs().max()), 1)
        if a.shape != b.shape or not torch.allclose(a, b, rounding, rounding * scale, True):
            return False
    return True
