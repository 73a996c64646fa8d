"""The search on a GPU for any network, and any world that steps there."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import Any

import torch

from ...networks.batching import Call, Networks
from ...networks.models import Model, use_eval_mode
from ...worlds import TensorWorld, World
from ..calls import Outcome, Request
from . import forest, graphs

# For each network, whether a graph can hold a simulation, by the class of the world.
_verdicts: weakref.WeakKeyDictionary[Any, dict[type, bool]] = weakref.WeakKeyDictionary()


class Leaves:
    """Makes a forest's new leaves, by stepping its world in torch. `hex.Leaves` is the same."""

    def __init__(self, trees: forest.Forest) -> None:
        self._known, world = trees.known, trees.request.world
        self._games = torch.arange(world.n_envs, device=trees.envs.device)
        self._leaf, self._any_legal = world, world.valid.byte().argmax(1)
        self._positions = world[self._games.repeat(trees.request.settings.nodes)]  # node, then game

    def expand(self, at_root: bool) -> dict[str, torch.Tensor]:
        """Returns the new leaves' `kinds` and `valid`."""
        leaf, games, n = self._leaf, self._games, len(self._games)
        if at_root:
            return {"kinds": (1 - 2 * leaf.seats).float(), "valid": leaf.valid.byte()}
        # A game that needs no leaf steps from its root, so that every batch has one shape.
        parents, actions = self._known["steps"][:n].unbind(1)
        actions = torch.where(actions < 0, self._any_legal, actions)
        leaf, transition = self._positions[parents * n + games].step(actions)
        self._positions[self._known["clock"] * n + games] = self._leaf = leaf
        kinds = torch.where(transition.terminal, 2 * transition.rewards[:, 0], 1 - 2 * leaf.seats)
        return {"kinds": kinds.float(), "valid": leaf.valid.byte()}

    def observe(self) -> torch.Tensor:
        """Returns the new leaves' observations, and lets go of them."""
        leaf, self._leaf = self._leaf, None
        return leaf.obs


def search(request: Request, kind: Any, call: Call, repeat: forest.Repeat) -> Outcome:
    """Searches each game, with leaves of this kind, which `call` judges."""
    leaves = kind(trees := forest.Forest(request))

    def judge(at_root: bool) -> dict[str, torch.Tensor]:
        answers = leaves.expand(at_root)
        answers["logits"], answers["values"] = call(leaves.observe())
        return {name: x.to(trees.envs.device).contiguous() for name, x in answers.items()}

    outcome = trees.grow(judge, repeat)
    trees.check()
    return outcome


class Search:
    """Searches with one network, or with several of one architecture, and this kind of leaves."""

    def __init__(self, models: Sequence[Model], world: World, kind: type) -> None:
        self._models, self._networks, self._kind = models, Networks(models, world), kind
        # With hooks or a plain function, Python must see every call.
        is_plain = all(model.module is not None for model in models)
        self._verdicts = _verdicts.setdefault(models[0].module, {}) if is_plain else None

    def _can_capture(self, world: World, call: Call) -> bool:
        """Tries a simulation's torch operations, with the world's own if torch steps it."""
        obs, actions, stepped = world.obs, world.valid.byte().argmax(1), self._kind is Leaves
        # Overwriting games must keep their tensors where they are.
        if stepped and getattr(type(world), "__setitem__", None) is not TensorWorld.__setitem__:
            return False

        def trial() -> None:
            if stepped:
                leaf: Any = world[torch.zeros_like(actions)].step(actions[:1].expand_as(actions))[0]
                leaf.valid, leaf.seats, leaf.obs  # noqa: B018
            call(obs)

        return graphs.can_capture(trial, obs.device)

    def __call__(self, request: Request) -> Outcome:
        verdicts, world = self._verdicts, request.world
        with torch.cuda.device_of(request.which), use_eval_mode(self._models):
            call = self._networks.assign_games(request.which)
            if verdicts is not None and type(world) not in verdicts:
                verdicts[type(world)] = self._can_capture(world, call)
            repeat: forest.Repeat = forest.repeat_plainly
            if verdicts is not None and verdicts[type(world)]:
                repeat = functools.partial(graphs.repeat, allocates=True)
            return search(request, self._kind, call, repeat)
