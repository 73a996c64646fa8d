"""The search on a GPU for any network, and any world that steps there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ...worlds import TensorWorld, World
from .. import extras
from ..calls import Outcome
from ..models import Model, evaluating
from ..settings import Settings
from . import forest, general_tree, graphs
from .batching import Call, Networks

# For each network, whether a graph can hold a simulation, by the class of the world.
_verdicts: weakref.WeakKeyDictionary[Any, dict[type, bool]] = weakref.WeakKeyDictionary()


def grow(
    world: World,
    call: Call,
    settings: Settings,
    seeds: torch.Tensor,
    noise: torch.Tensor | None,
    repeat: forest.Repeat,
) -> Outcome:
    """Searches each game. Torch steps the world, between a descent and a backup."""
    n, device = world.n_envs, seeds.device
    trees = forest.Forest(general_tree, forest.in_order(n, device), world.n_actions, settings)
    trees.known |= {
        "marks": trees.empty(torch.int32, trees.stride),
        "steps": trees.empty(torch.int64, 2),
    }
    games, any_legal = torch.arange(n, device=device), world.valid.byte().argmax(1)
    positions = world[games.repeat(settings.nodes)]  # by node, then game

    def judge(at_root: bool) -> dict[str, torch.Tensor]:
        leaf, kinds = world, 1.0 - 2 * world.seats
        if not at_root:
            # A game that needs no leaf steps from its root, so that every batch has one shape.
            parents, actions = trees.known["steps"][:n].unbind(1)
            actions = torch.where(actions < 0, any_legal, actions)
            leaf, transition = positions[parents * n + games].step(actions)
            positions[trees.known["clock"] * n + games] = leaf
            kinds = torch.where(
                transition.terminal, 2 * transition.rewards[:, 0], 1 - 2 * leaf.seats
            )
        logits, values = call(leaf.obs)
        answers = {
            "kinds": kinds.float(),
            "valid": leaf.valid.byte(),
            "logits": logits,
            "values": values,
        }
        return {name: tensor.to(device).contiguous() for name, tensor in answers.items()}

    outcome = trees.grow(judge, seeds, noise, repeat)
    trees.check()
    return outcome


def _steps_in_place(world: World) -> bool:
    """Tells whether overwriting games keeps their tensors where they are, as a graph needs."""
    return getattr(type(world), "__setitem__", None) is TensorWorld.__setitem__


class Search:
    """Searches with one network, or with several of one architecture."""

    def __init__(self, models: Sequence[Model], world: World) -> None:
        self._models, self._networks = models, Networks(models, world)
        # With hooks or a plain function, Python must see every call.
        self._verdicts = (
            _verdicts.setdefault(models[0].module, {})
            if all(m.module is not None for m in models)
            else None
        )

    def _can_capture(self, world: World, call: Call, *, stepped: bool) -> bool:
        """Tries a simulation's torch operations. They include the world's if it is `stepped`."""
        obs, actions = world.obs, world.valid.byte().argmax(1)

        def trial() -> None:
            if stepped:
                leaf: Any = world[torch.zeros_like(actions)].step(actions[:1].expand_as(actions))[0]
                leaf.valid, leaf.seats, leaf.obs  # noqa: B018
            call(obs)

        return (not stepped or _steps_in_place(world)) and graphs.can_capture(trial, obs.device)

    def __call__(self, world: World, which: torch.Tensor, *rest: Any) -> Outcome:
        own = extras.of(world).gpu_grow
        tensors = world if own else extras.of(world).as_tensors(world)
        assert tensors is not None
        settings, seeds, noise = rest
        with torch.cuda.device_of(which), evaluating(self._models):
            call = self._networks.on(which)
            search = functools.partial(own or grow, tensors, call, settings, seeds, noise)
            verdicts, kind = self._verdicts, type(tensors)
            if verdicts is not None and kind not in verdicts:
                verdicts[kind] = self._can_capture(tensors, call, stepped=not own)
            if verdicts is not None and verdicts[kind]:
                return search(functools.partial(graphs.repeat, allocates=True))
            return search(forest.one_by_one)
