"""What the arena needs of a game."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch

from .._errors import ArenaError, IllegalMoveError


@dataclass(frozen=True)
class Transition:
    """What a step did to each game.

    Attributes:
        terminal: (n_envs,) bool: the game ended, and its env now holds a new one.
        rewards: (n_envs, n_seats) float32, by seat: zero until the end, then (1, -1), (-1, 1) or
            (0, 0). In a game that `has_scores` or has more than two seats they are any amounts,
            at any move, and are summed.
        truncated: (n_envs,) bool: a limit on moves cut the game off, so it is terminal. It is
            drawn, or keeps its rewards so far. None if the world has no such limit.
    """

    terminal: torch.Tensor
    rewards: torch.Tensor
    truncated: torch.Tensor | None = None


@runtime_checkable
class World(Protocol):
    """A batch of games, for two players or more.

    `obs`, `valid` and actions share the mover's frame. Seat 0 moves first, and after that the
    turns need not alternate. `check_world` tests all of this.

    Unless it says otherwise, `obs` and `valid` decide what a move leads to, and a game has two
    seats and is won, lost or drawn. It says otherwise with these attributes:

    - `n_seats = 4`: there are so many players. Without `has_scores` they finish in the order of
      their returns, which may be any amounts, and equal returns tie.
    - `has_chance = True`: there are cards or dice. It then has `deal`, as `Dealing` describes.
    - `hides_information = True`: `obs` leaves out something that the mover may not know.
    - `is_simultaneous = True`: the seats choose at once. They take a turn each, in the order of
      their seats, and none sees an earlier one's choice.
    - `has_scores = True`: rewards are amounts, and players are rated by their mean return.
    - `is_zero_sum = False`: the seats' returns need not cancel, and what is rated is a seat's
      return less the mean of the others'.
    - `omits_history = True`: `obs` leaves out something that all know from the moves so far.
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
        """(n_envs,) int64: who is to move, from 0 to one less than the number of seats."""

    @property
    def valid(self) -> torch.Tensor:
        """(n_envs, n_actions) bool: the legal actions, of which there is always one."""

    @property
    def obs(self) -> torch.Tensor:
        """(n_envs, *obs_shape) float32: what the mover sees."""

    def step(self, actions: torch.Tensor) -> tuple[Self, Transition]:
        """Plays a move in each game, and leaves this world as it was.

        Args:
            actions: (n_envs,) int64: a legal action for each game.

        Returns:
            The new world, in which games that ended have started again, and the `Transition`.

        Raises:
            IllegalMoveError: In eelo's worlds, if there is not one legal action for each game.
        """

    def __getitem__(self, index: torch.Tensor) -> Self:
        """Copies some of the games.

        Args:
            index: An (n_envs,) bool mask, or a tensor of indices, which may repeat. eelo's worlds,
                and any `TensorWorld`, also take a slice or one index.

        Returns:
            A world of those games, which can be changed without changing this one.
        """

    def __setitem__(self, index: torch.Tensor, other: Self) -> None:
        """Overwrites the whole state of some of the games.

        Args:
            index: As for `__getitem__`, with no repeats.
            other: A world with a game for each one picked.
        """


class Dealing(Protocol):
    """What a world that `has_chance` adds.

    A game holds its seed, and all of its chance follows from that and the moves. So a copy of it
    steps as it does. A game that ends starts again with a seed that follows from its own.
    """

    def deal(self, seeds: torch.Tensor) -> Self:
        """Starts new games of this kind, on this device, and leaves this world as it was.

        Args:
            seeds: (games,) int64, none negative. There may be any number of them.

        Returns:
            A world with a game for each seed. Equal seeds deal each seat the same cards.
        """


class NamedMoves(Protocol):
    """What a world adds if its moves have names. Callers tell that by its having these methods."""

    def move_names(self, actions: Any) -> list[str]:
        """Names each game's action. docs/games.md gives the names in each kind of game.

        Args:
            actions: (n_envs,) integers, as for `step`.

        Returns:
            A name for each game, the same for every seat.

        Raises:
            ArenaError: If there is not one action for each game, or one is out of range. In
                OpenSpiel's games they must also be legal.
        """

    def parse_moves(self, names: Iterable[str]) -> torch.Tensor:
        """Turns a named move for each game into its action.

        Args:
            names: One name for each game, as `move_names` gives them.

        Returns:
            (n_envs,) int64 actions, as for `step`.

        Raises:
            IllegalMoveError: If there is not one name for each game, or a name is no legal move's.
                `Hex` takes any cell's name, whether or not it is empty.
        """

    def history(self, *, coordinates: bool = False) -> list[list[str]]:
        """Returns each game's moves so far.

        Args:
            coordinates: Whether chess moves are written like `e2e4`, and not in SAN. Other games
                ignore it.

        Returns:
            A list of names for each game, in the order that they were played. A game of chess
            that an opening started from a position has that position's FEN first. What chance
            did is among them, as in `[chance: K]`.
        """


def convert_actions(actions: Any, n_envs: int, device: torch.device) -> torch.Tensor:
    """Returns actions as (n_envs,) int64 on `device`. It checks their form, not their legality."""
    actions = torch.as_tensor(actions, device=device)
    whole_numbers = not (actions.is_floating_point() or actions.dtype == torch.bool)
    if actions.shape != (n_envs,) or not (whole_numbers or n_envs == 0):
        raise IllegalMoveError(
            f"Expected {n_envs} integer actions, one per game, "
            f"but got {actions.dtype} of shape {tuple(actions.shape)}."
        )
    return actions.long().contiguous()


def convert_seeds(seeds: Any) -> np.ndarray:
    """Returns what `deal` was given as an int64 array, if those are seeds."""
    array = torch.as_tensor(seeds).cpu().numpy()
    if array.ndim != 1 or (array.size and (array.dtype.kind != "i" or array.min() < 0)):
        raise ArenaError(f"deal takes a row of whole numbers from 0 up, not {seeds!r:.60}.")
    return array.astype(np.int64)


def draw_actions(world: World, rng: torch.Generator) -> torch.Tensor:
    """Returns a random legal action for each game."""
    actions = torch.multinomial(world.valid.float().cpu(), 1, generator=rng)[:, 0]
    return actions.to(world.seats.device)


class TensorWorld:
    """Gives the indexing and the sizes of `World` to a dataclass that keeps its state in tensors.

    Every tensor field must have a row per game. The dataclass adds `seats`, `valid`, `obs` and
    `step`.
    """

    def _get_tensors(self) -> dict[str, torch.Tensor]:
        fields = {f.name: getattr(self, f.name) for f in dataclasses.fields(self)}  # type: ignore[arg-type]
        return {name: value for name, value in fields.items() if isinstance(value, torch.Tensor)}

    def _find_rows(self, index: Any) -> torch.Tensor:
        """Turns any index into a one-dimensional tensor of games' indices."""
        if isinstance(index, torch.Tensor) and index.dtype == torch.int64 and index.ndim == 1:
            return index.to(self.device)
        return torch.arange(self.n_envs, device=self.device)[index].reshape(-1)

    @property
    def n_envs(self) -> int:
        """The number of games, which is the length of the first tensor field."""
        return next(iter(self._get_tensors().values())).shape[0]

    @property
    def device(self) -> torch.device:
        """The device of the first tensor field."""
        return next(iter(self._get_tensors().values())).device

    @property
    def n_actions(self) -> int:
        """The number of actions, legal or not, which is the width of `valid`."""
        return self.valid.shape[1]  # type: ignore[attr-defined]

    @property
    def obs_shape(self) -> tuple[int, ...]:
        """The shape of one game's observation in `obs`."""
        return tuple(self.obs.shape[1:])  # type: ignore[attr-defined]

    def __getitem__(self, index: Any) -> Self:
        """Copies some of the games.

        Args:
            index: A mask, indices, a slice or one index.

        Returns:
            A world with those rows of every tensor field, and the other fields as they are.
        """
        rows = self._find_rows(index)
        picked = {name: value[rows] for name, value in self._get_tensors().items()}
        return dataclasses.replace(self, **picked)  # type: ignore[type-var]

    def __setitem__(self, index: Any, other: Self) -> None:
        """Overwrites some of the games, in every tensor field.

        Args:
            index: A mask, indices, a slice or one index.
            other: A world with a game for each one picked.
        """
        rows = self._find_rows(index)
        for name, value in self._get_tensors().items():
            value[rows] = getattr(other, name)
