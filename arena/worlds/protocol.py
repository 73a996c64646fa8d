"""What the arena needs of a game."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import torch

from .._errors import IllegalMoveError


@dataclass(frozen=True)
class Transition:
    """What a step did to each game."""

    terminal: torch.Tensor
    """(n_envs,) bool: the game ended, and its env now holds a new one."""
    rewards: torch.Tensor
    """(n_envs, 2) float32, by seat: zero until the end, then (1, -1), (-1, 1) or (0, 0)."""


@runtime_checkable
class World(Protocol):
    """A batch of two-player, zero-sum games of perfect information, with no chance.

    `obs`, `valid` and actions share the mover's frame. Seat 0 moves first, and after that the
    turns need not alternate. `check_world` tests all of this.
    """

    @property
    def n_envs(self) -> int:
        """The number of games."""

    @property
    def n_actions(self) -> int:
        """The number of actions, legal or not."""

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation."""

    @property
    def seats(self) -> torch.Tensor:
        """(n_envs,) int64: who is to move, 0 or 1."""

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the legal actions, of which there is always one."""

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, *obs_shape) float32: what the mover sees."""

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Plays (n_envs,) actions, and returns a new world. Games that end start again."""

    def __getitem__(self, index: torch.Tensor) -> Self:
        """Returns a copy of the games that a mask or a tensor of indices picks."""

    def __setitem__(self, index: torch.Tensor, other: Self) -> None:
        """Overwrites the games that a mask or a tensor of indices picks."""


def checked_actions(actions: Any, n_envs: int, device: torch.device) -> torch.Tensor:
    actions = torch.as_tensor(actions, device=device)
    whole_numbers = not (actions.is_floating_point() or actions.dtype == torch.bool)
    if actions.shape != (n_envs,) or not (whole_numbers or n_envs == 0):
        raise IllegalMoveError(
            f"Expected {n_envs} integer actions, one per game, "
            f"but got {actions.dtype} of shape {tuple(actions.shape)}."
        )
    return actions.long().contiguous()


class TensorWorld:
    """Gives the indexing and the sizes of `World` to a dataclass that keeps its state in tensors.

    Every tensor field must have a row per game. The dataclass adds `seats`, `valid`, `obs` and
    `step`.
    """

    def _tensors(self) -> dict[str, torch.Tensor]:
        fields = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}  # type: ignore[arg-type]
        return {name: value for name, value in fields.items() if isinstance(value, torch.Tensor)}

    def _rows(self, index: Any) -> torch.Tensor:
        if isinstance(index, torch.Tensor) and index.dtype == torch.int64 and index.ndim == 1:
            return index.to(self.device)
        return torch.arange(self.n_envs, device=self.device)[index].reshape(-1)

    @property
    def n_envs(self) -> int:
        return next(iter(self._tensors().values())).shape[0]

    @property
    def device(self) -> torch.device:
        return next(iter(self._tensors().values())).device

    @property
    def n_actions(self) -> int:
        return self.valid.shape[1]  # type: ignore[attr-defined]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        return tuple(self.obs.shape[1:])  # type: ignore[attr-defined]

    def __getitem__(self, index: Any) -> Self:
        rows = self._rows(index)
        picked = {name: value[rows] for name, value in self._tensors().items()}
        return dataclasses.replace(self, **picked)  # type: ignore[type-var]

    def __setitem__(self, index: Any, other: Self) -> None:
        rows = self._rows(index)
        for name, value in self._tensors().items():
            value[rows] = getattr(other, name)
