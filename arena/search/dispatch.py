"""Picks the kernels for a world, its networks and a device."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from .._kernels import gpu_guard
from ..ladder import uct
from ..worlds import Hex, OpenSpiel, World
from ..worlds.kit import CompiledWorld
from . import extras, hex, seeding
from .calls import Evaluate, Outcome, StackedSearch
from .cpu import compiled, exported, general, network
from .models import Model, evaluating
from .stack import Rack, Stack

_MOST_GPU_ACTIONS = 4096  # a node's priors must fit in one program's registers
_WEIGHTS_WORTH_THREADS = 100_000  # a smaller network runs in less time than it takes to hand over

Packed = Stack | Evaluate

extras.register(Hex, hex.EXTRAS)
extras.register(OpenSpiel, extras.Extras(step=OpenSpiel._step, as_tensors=lambda world: None))
extras.register(
    CompiledWorld,
    extras.Extras(
        compiled=lambda world: world,
        fused=compiled.fused,
        reference=lambda world, playouts, seeds: uct.search(world, playouts, seeding.mix(seeds)),
        as_tensors=lambda world: world._board.as_tensors(world),
    ),
)


def _general_check(device: torch.device) -> None:
    from .gpu import selfcheck

    selfcheck.run(device)


def gpu_bytes(world: World, nodes: int, width: int) -> int:
    """Returns a little more than the device memory that one game's search takes."""
    per_node = 6 * max(32, 2 * world.n_actions) + 32
    if not extras.of(world).gpu_grow:  # each node then holds a position
        per_node += world.obs[0].nbytes
    return 2 * max(nodes, 16) * per_node + 16 * (width + world.n_actions)


def _on_gpu(world: World) -> bool:
    """Tells whether this world's trees can stay on its device."""
    device, offered = world.seats.device, extras.of(world)
    if not gpu_guard.has_kernels(device) or world.n_actions > _MOST_GPU_ACTIONS:
        return False
    if offered.gpu_check:
        return gpu_guard.usable(device, offered.gpu_check(world), type(world).__name__)
    return offered.as_tensors(world) is not None and gpu_guard.usable(
        device, _general_check, "general"
    )


def _in_kernels(model: Model, world: World) -> bool:
    """Tells whether this is a residual network that our own kernels will run."""
    offered = extras.of(world)
    has_kernel = offered.gpu_fused if _on_gpu(world) else offered.fused or model.on_cpu()
    return bool(model.weights and has_kernel)


def team_key(model: Model, world: World) -> Hashable | None:
    """Returns a key that is equal for models that `stacked` can take together, or None."""
    if model.weights and _in_kernels(model, world):
        return model.weights.shape
    if not _on_gpu(world):
        return exported.of(model, world) and "exported"
    if model.module is None:
        return None
    with evaluating([model]):
        model(world.obs, world.n_actions)  # so that a network that does not fit fails alone
    return model.architecture(), model.precision, model.reading


def _in_torch(model: Model, world: World) -> Evaluate:
    device, n_actions = world.seats.device, world.n_actions

    def evaluate(obs: np.ndarray) -> Any:
        answers = model(torch.from_numpy(obs).to(device, copy=True), n_actions)
        return tuple(answer.detach().cpu().contiguous().numpy() for answer in answers)

    return evaluate


def _with_any(networks: Sequence[Evaluate], world: World, *rest: Any, threaded: bool) -> Outcome:
    """Searches on the CPU with networks that the kernels cannot run themselves."""
    if as_compiled := extras.of(world).compiled:
        return compiled.stepwise(as_compiled(world), networks, *rest, threaded=threaded)
    return general.with_networks(world, networks, *rest, threaded=threaded)


def pack(model: Model, world: World) -> Packed | None:
    """Returns all that a search on the CPU needs of a model, or None if it needs the model."""
    if _on_gpu(world):
        return None
    if model.weights and _in_kernels(model, world):
        return Stack.of([model.weights], torch.device("cpu"))
    return exported.of(model, world)


def join_packed(networks: Sequence[Any], world: World) -> StackedSearch:
    """Returns a search with what `pack` made of models that share a `team_key`."""
    if not isinstance(networks[0], Stack):
        return functools.partial(_with_any, networks, threaded=True)
    rack = Rack(networks)
    if fused := extras.of(world).fused:
        return lambda world, *rest: fused(world, rack, *rest)
    evaluators = [network.evaluator(rack, i, world.n_actions) for i in range(len(networks))]
    size = sum(tensor[0].numel() for tensor in (rack.intake, rack.blocks, rack.heads))
    return functools.partial(_with_any, evaluators, threaded=size > _WEIGHTS_WORTH_THREADS)


def stacked(models: Sequence[Model], world: World) -> StackedSearch:
    """Returns a search with one model, or with several that share a `team_key`."""
    if _on_gpu(world):
        if (gpu_fused := extras.of(world).gpu_fused) and models[0].weights:
            return gpu_fused(world, [model.weights for model in models if model.weights])
        from .gpu.general import Search

        return Search(models, world)
    if all(packed := [pack(model, world) for model in models]):
        return join_packed(packed, world)

    def search(world: World, *rest: Any) -> Outcome:
        with evaluating(models):
            networks = [_in_torch(model, world) for model in models]
            return _with_any(networks, world, *rest, threaded=False)

    return search
