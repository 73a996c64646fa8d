"""Runs several networks of one architecture, each on its own games, in one pass."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..worlds import World
from .models import Model, use_eval_mode
from .positions import sample_positions

# Takes an observation for each game, and returns its network's logits and values.
Call = Callable[[torch.Tensor], tuple[torch.Tensor, ...]]
# With this many games, a network fills the GPU alone, and its own kernels are the quicker.
_ENOUGH_GAMES = 1024


class Networks:
    """The networks of one search. Call `assign_games` with the networks in eval mode."""

    def __init__(self, models: Sequence[Model], world: World) -> None:
        self._models, self._n_actions = models, world.n_actions
        self._tensors: dict[str, torch.Tensor] | None = None
        if len(models) > 1:
            with use_eval_mode(models):
                self._stack(sample_positions(world).obs)

    def _stack(self, obs: torch.Tensor) -> None:
        """Stacks the weights, unless `vmap` cannot run the networks or gives other outputs."""
        models, each = self._models, [model.list_tensors() for model in self._models]
        expected = zip(*(model(obs, self._n_actions) for model in models), strict=True)
        try:
            self._skeleton = copy.deepcopy(models[0].network)  # since calls swap its tensors
            self._tensors = {name: torch.stack([t[name] for t in each]) for name in each[0]}
            outputs = self._run_together(obs.expand(len(models), *obs.shape))
            # Loose, since a GPU's convolutions round their inputs to ten bits.
            pairs = zip(outputs, expected, strict=True)
            if all(torch.allclose(a, torch.stack(b), rtol=0.02, atol=0.02) for a, b in pairs):
                return
        except torch.OutOfMemoryError:
            raise
        except Exception:  # they then run in turn, which any network allows
            pass
        self._tensors = None

    def _run_together(self, obs: torch.Tensor, owners: Any = ...) -> tuple[torch.Tensor, ...]:
        """Takes (owners, games, *obs_shape), and returns their logits and values."""
        assert self._tensors is not None
        model = self._models[0]

        def one(tensors: dict[str, torch.Tensor], obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            result = torch.func.functional_call(self._skeleton, tensors, obs)  # type: ignore[arg-type]
            return model.reading.apply(*model.split(result, len(obs), self._n_actions))

        weight = next(iter(self._tensors.values()))
        obs = obs.to(weight) if weight.is_floating_point() else obs
        with model.use_precision(obs.device):
            return torch.vmap(one)({name: t[owners] for name, t in self._tensors.items()}, obs)

    def run_once(self, which: torch.Tensor, obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """As `assign_games(which)(obs)`, but stacked networks need no wait for their games' counts.

        The games are cut into blocks of one network each, of which two a network are enough.
        """
        n, n_models = len(which), len(self._models)
        if self._tensors is None or not n:
            return self.assign_games(which)(obs)
        size, numbers = -(-n // n_models), torch.arange(2 * n_models, device=which.device)
        counts = which.new_zeros(n_models).index_add_(0, which, torch.ones_like(which))
        blocks = (counts + size - 1) // size
        ranks = which.argsort(stable=True).argsort() - (counts.cumsum(0) - counts)[which]
        places = (blocks.cumsum(0) - blocks)[which] * size + ranks
        games = which.new_zeros(len(numbers) * size)
        games.scatter_(0, places, torch.arange(n, device=which.device))
        owners = torch.searchsorted(blocks.cumsum(0), numbers, right=True).clamp(max=n_models - 1)
        outputs = self._run_together(obs[games].unflatten(0, (-1, size)), owners)
        return tuple(output.flatten(0, 1).to(which.device)[places] for output in outputs)

    def assign_games(self, which: torch.Tensor) -> Call:
        """Returns a function that runs network `which[game]` on each game's observation."""
        models, n, device = self._models, len(which), which.device
        if len(models) == 1:
            return lambda obs: models[0](obs, self._n_actions)
        counts, order = torch.bincount(which, minlength=len(models)), which.argsort(stable=True)
        sizes, back = counts.tolist(), order.argsort()

        def in_turn(obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            shares = zip(models, obs[order].split(sizes), strict=True)
            answers = [model(share, self._n_actions) for model, share in shares if len(share)]
            return tuple(torch.cat(parts).to(device)[back] for parts in zip(*answers, strict=True))

        most = max(sizes)
        is_uneven = most * len(models) > 4 * n + _ENOUGH_GAMES
        if self._tensors is None or most >= _ENOUGH_GAMES or is_uneven:
            return in_turn
        # Every network gets as many rows as the busiest, and the spare rows repeat game 0.
        places = which * most + back - (counts.cumsum(0) - counts)[which]
        games = which.new_zeros(len(models) * most)
        games.scatter_(0, places, torch.arange(n, device=device))

        def together(obs: torch.Tensor) -> tuple[torch.Tensor, ...]:
            outputs = self._run_together(obs[games].unflatten(0, (len(models), most)))
            return tuple(output.flatten(0, 1).to(device)[places] for output in outputs)

        return together
