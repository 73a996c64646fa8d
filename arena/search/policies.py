"""Turns a policy's logits into moves, in tensor operations that never wait for the host."""

from __future__ import annotations

import torch

from .._kernels.tensor_bits import draw_uniform
from .calls import Outcome, Request


def choose_actions(logits: torch.Tensor, request: Request) -> Outcome:
    """Draws a legal action for each game, which is -1 where its logits are NaN or infinite."""
    valid, settings = request.world.valid, request.settings
    logits = logits.to(valid.device).masked_fill(~valid, -torch.inf)
    chances = logits.softmax(1)
    failed = chances.isnan().any(1)
    if settings.greedy:
        chances = torch.zeros_like(chances).scatter_(1, logits.argmax(1, keepdim=True), 1.0)
    chances = (1 - settings.epsilon) * chances + settings.epsilon * valid / valid.sum(1)[:, None]
    passed = chances.double().cumsum(1) - chances
    # The last action that starts at or under the draw, since rounding may leave the total short.
    reached = (passed <= draw_uniform(request.seeds, 1)) & (chances > 0)
    actions = (reached * torch.arange(valid.shape[1], device=valid.device)).amax(1)
    return Outcome(actions.masked_fill(failed, -1), chances, None)
