"""The table of backends, which decides how a network is searched with in a world.

To add a backend, write its search in `cpu/` or `gpu/`, and give it a row in `BACKENDS`.

Worlds go by their exact class, since a subclass may have other rules. The GPU's modules need
Triton, so they are imported only when they are used.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from .._errors import ArenaError
from .._kernels import gpu_guard
from ..networks.batching import Networks
from ..networks.models import Model, use_eval_mode
from ..networks.outputs import Evaluate
from ..networks.stack import Rack, Stack
from ..worlds import Hex, OpenSpiel, World
from ..worlds.kit import CompiledWorld
from ..worlds.traits import get_traits, why_unsearchable
from .calls import Outcome, Request, Search
from .cpu import compiled, exported, general, mlps, network, policies
from .policies import choose_actions
from .settings import Settings

STACKED_POLICIES = "policy-cpu-stacked"
_MOST_GPU_ACTIONS = 4096  # a node's priors must fit in one program's registers
_WEIGHTS_WORTH_THREADS = 100_000  # a smaller network runs in less time than it takes to hand over


@dataclass(frozen=True)
class Backend:
    """One way to search."""

    name: str
    takes_world: Callable[[World], bool]
    """Tells whether it can play this kind of world, on that world's device."""
    prepare: Callable[[Model, World], Any]
    """Returns all that it needs of a network, or None if it cannot run that network."""
    batch_key: Callable[[Any, World], Hashable | None]
    """Returns a key that is equal for prepared networks that can share a search, or None."""
    build: Callable[[Sequence[Any], World], Search]
    """Returns a search with one prepared network, or with several that share a key."""
    searches: bool = True
    """False for a backend of policies."""


def _check_on_gpu(device: torch.device, boardsize: int | None = None) -> None:
    from .gpu import selfcheck

    if boardsize:
        selfcheck.check_hex(device, boardsize)
    else:
        selfcheck.check_general(device)


def _is_hex_on_gpu(world: World) -> bool:
    return type(world) is Hex and gpu_guard.can_use_kernels(
        world.device, _check_on_gpu, "Hex", world.boardsize
    )


def _convert_to_tensors(world: World) -> World | None:
    """Returns the same games as a world that steps on its device, or None if there is none."""
    return world._board.as_tensors(world) if type(world) is CompiledWorld else world


def _steps_on_gpu(world: World) -> bool:
    return (
        gpu_guard.has_kernels(device := world.seats.device)
        and world.n_actions <= _MOST_GPU_ACTIONS
        and type(world) not in (Hex, OpenSpiel)
        and _convert_to_tensors(world) is not None
        and gpu_guard.can_use_kernels(device, _check_on_gpu, "general")
    )


def _stack_on_cpu(model: Model, world: World) -> Stack | None:
    weights = model.weights or mlps.find_mlp(model, world.obs_shape, world.n_actions)
    return Stack.from_weights([weights], torch.device("cpu")) if weights else None


def _describe_module(model: Model, world: World) -> Hashable | None:
    if model.module is None:
        return None
    with use_eval_mode([model]):
        model(world.obs, world.n_actions)  # so that a network that does not fit fails alone
    return model.describe_architecture(), model.reading


def _build_gpu_hex_fused(models: Sequence[Model], world: World) -> Search:
    from .gpu import hex

    return hex.FusedSearch([m.weights for m in models if m.weights], world.seats.device)


def _build_gpu(models: Sequence[Model], world: World) -> Search:
    from .gpu import general, hex

    search = general.Search(models, world, hex.Leaves if type(world) is Hex else general.Leaves)
    return lambda request: search(replace(request, world=_convert_to_tensors(request.world)))


def _search_with_callbacks(
    networks: Sequence[Evaluate], request: Request, *, threaded: bool
) -> Outcome:
    """Searches on the CPU with networks that the kernels cannot run themselves."""
    is_compiled = compiled.has_compiled_rules(request.world)
    search = compiled.search_stepwise if is_compiled else general.search_with_networks
    return search(networks, request, threaded=threaded)


def _build_stacked(stacks: Sequence[Stack], world: World) -> Search:
    rack = Rack(stacks)
    networks = [network.make_evaluator(rack, i, world.n_actions) for i in range(len(stacks))]
    size = sum(tensor[0].numel() for tensor in (rack.intake, rack.blocks, rack.heads))
    threaded = size > _WEIGHTS_WORTH_THREADS
    return functools.partial(_search_with_callbacks, networks, threaded=threaded)


def _search_in_torch(model: Model, request: Request) -> Outcome:
    device, n_actions = request.world.seats.device, request.world.n_actions

    def evaluate(obs: np.ndarray) -> Any:
        answers = model(torch.from_numpy(obs).to(device, copy=True), n_actions)
        return tuple(answer.detach().cpu().contiguous().numpy() for answer in answers)

    with use_eval_mode([model]):
        return _search_with_callbacks([evaluate], request, threaded=False)


def _build_torch_policies(models: Sequence[Model], world: World) -> Search:
    networks = Networks(models, world)

    def choose(request: Request) -> Outcome:
        with use_eval_mode(models):
            return choose_actions(networks.run_once(request.which, request.world.obs)[0], request)

    return choose


# The first that takes both the world and the network is used.
BACKENDS = (
    Backend(
        "gpu-hex-fused",  # Hex on a GPU, with FCModel in a kernel of its own
        takes_world=_is_hex_on_gpu,
        prepare=lambda model, _: model if model.weights else None,
        batch_key=lambda model, _: model.weights.shape,
        build=_build_gpu_hex_fused,
    ),
    Backend(
        "gpu",  # any world that steps on a GPU, with any network in torch
        takes_world=lambda world: _is_hex_on_gpu(world) or _steps_on_gpu(world),
        prepare=lambda model, _: model,
        batch_key=_describe_module,
        build=_build_gpu,
    ),
    Backend(
        "cpu-fused",  # compiled rules and FCModel or a plain MLP in one kernel
        takes_world=compiled.has_compiled_rules,
        prepare=_stack_on_cpu,
        batch_key=lambda stack, _: stack.shape,
        build=lambda stacks, _: functools.partial(compiled.search_fused, Rack(stacks)),
    ),
    Backend(
        "cpu-stacked",  # any world, with FCModel or a plain MLP in a kernel of its own
        takes_world=lambda _: True,
        prepare=lambda model, world: _stack_on_cpu(model, world) if model.is_on_cpu() else None,
        batch_key=lambda stack, _: stack.shape,
        build=_build_stacked,
    ),
    Backend(
        "cpu-exported",  # any world, with a network in our convolutions' kernel or ONNX Runtime
        takes_world=lambda _: True,
        prepare=exported.make_evaluator,
        batch_key=lambda *_: "any",
        build=lambda each, _: functools.partial(_search_with_callbacks, each, threaded=True),
    ),
    Backend(
        "cpu-torch",  # any world, with any network in torch, on whichever device it is
        takes_world=lambda _: True,
        prepare=lambda model, _: model,
        batch_key=lambda *_: None,
        build=lambda models, _: functools.partial(_search_in_torch, models[0]),
    ),
    Backend(
        STACKED_POLICIES,  # FCModel or a plain MLP. On compiled rules it can play whole games
        takes_world=lambda _: True,
        prepare=lambda model, world: _stack_on_cpu(model, world) if model.is_on_cpu() else None,
        batch_key=lambda stack, _: stack.shape,
        build=lambda stacks, _: functools.partial(policies.choose_moves, Rack(stacks)),
        searches=False,
    ),
    Backend(
        "policy-torch",  # any network. On a GPU, those of one architecture run in one pass
        takes_world=lambda _: True,
        prepare=lambda model, _: model,
        batch_key=lambda model, world: (
            None if model.is_on_cpu() else _describe_module(model, world)
        ),
        build=_build_torch_policies,
        searches=False,
    ),
)


@dataclass(frozen=True)
class Searcher:
    """A network as its backend has prepared it, and the settings that it plays with."""

    backend: Backend
    network: Any
    settings: Settings

    def batch_key(self, world: World) -> Hashable | None:
        """Returns a key that is equal for those that can be searched with as one batch, or None."""
        key = self.backend.batch_key(self.network, world)
        return key and (self.backend.name, key, self.settings)


def choose_backend(model: Model, world: World, settings: Settings) -> Searcher:
    """Prepares a network for the first backend that takes both it and the world."""
    if settings.searches and (reason := why_unsearchable(get_traits(world))):
        raise ArenaError(f"{reason}; play the network with arena.agents.PolicyAgent.")
    for backend in (each for each in BACKENDS if each.searches == settings.searches):
        if backend.takes_world(world) and (prepared := backend.prepare(model, world)) is not None:
            return Searcher(backend, prepared, settings)
    raise AssertionError("the last backend takes everything")
