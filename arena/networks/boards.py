"""Guesses where the board lies in an observation."""

from __future__ import annotations

import math

import torch


def has_planes_last(shape: tuple[int, ...]) -> bool:
    """Tells whether three sides are (rows, columns, planes), and not (planes, rows, columns)."""
    return shape[1] != shape[2] and (shape[0] == shape[1] or shape[2] < shape[0])


def locate_cells(shape: tuple[int, ...], n_actions: int) -> torch.Tensor | None:
    """Returns each cell's index in a flattened observation, as (planes, rows, columns), or None.

    A flat observation is taken for planes of a square board if there is an action for each cell.
    """
    places, side = torch.arange(math.prod(shape)), math.isqrt(n_actions)
    if len(shape) == 3:
        return places.view(shape).permute(2, 0, 1) if has_planes_last(shape) else places.view(shape)
    if len(shape) == 2:
        return places.view(1, *shape)
    if len(shape) == 1 and 1 < side**2 <= len(places) and n_actions - side**2 <= 1:  # 1 for a pass
        return places[: len(places) // side**2 * side**2].view(-1, side, side)
    return None
