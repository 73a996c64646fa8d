"""Holds as many agents as fit in memory, with one copy of each network's weights."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from .._errors import AgentError, ArenaError
from .._kernels import hardware, host_memory
from ..agents import Agent
from ..agents.searching import NetworkAgent, PackedAgent, prepare_for_stack
from ..networks.models import Model
from ..networks.onnx_network import OnnxNetwork
from ..search.cpu.evaluations import CachedNetwork
from ..worlds import World
from .lineup import blame_agent

# Agents get this share of free memory. The rest is for loading one, for searches and for results.
_SHARE = 0.5
GPU_COPIES = 3  # a GPU has the modules, their stack, and that again in half precision
# An agent that is no network with eelo's search may hold anything, such as a process of its own.
_MOST_OPAQUE = 128
_CPU = torch.device("cpu")


def _weigh_agent(agent: Any) -> Counter[torch.device]:
    """Returns the bytes on each device of an agent's modules, tensors and arrays."""
    sizes = Counter[torch.device]()
    parts = [agent] if isinstance(agent, nn.Module) else getattr(agent, "__dict__", {}).values()
    for part in parts:
        if isinstance(part, OnnxNetwork | CachedNetwork | np.ndarray):
            sizes[_CPU] += part.nbytes
        tensors = [*part.parameters(), *part.buffers()] if isinstance(part, nn.Module) else [part]
        for tensor in tensors:
            if isinstance(tensor, torch.Tensor) and not nn.parameter.is_lazy(tensor):
                sizes[tensor.device if tensor.is_cuda else _CPU] += tensor.numel() * tensor.itemsize
    return sizes


def pack_agent(agent: Agent, sample: World) -> tuple[Agent, Counter[torch.device]]:
    """Returns an agent as a roster would hold it, and the bytes on each device that it knows of."""
    sizes = _weigh_agent(agent)
    if (searcher := prepare_for_stack(agent, sample)) and not isinstance(searcher.network, Model):
        packed = PackedAgent(searcher)
        return packed, Counter({_CPU: max(sizes.total(), _weigh_agent(packed).total())})
    return agent, sizes


def measure_room(device: torch.device, held: int = 0) -> int:
    """Returns how many bytes of agents a device has room for, with those that it now holds."""
    copies = GPU_COPIES if device.type == "cuda" else 1
    return int(_SHARE * (hardware.free_bytes(device) + held) / copies)


class _Entry(NamedTuple):
    agent: Agent
    sizes: Counter[torch.device]
    is_opaque: bool


class LoadedAgents:
    """The agents that are loaded for one game on one device. Each stays until its room is needed.

    It may serve one evaluation after another, if a name means the same agent in all of them.
    """

    def __init__(self) -> None:
        self._entries: dict[Hashable, _Entry] = {}
        self._held, self._last = Counter[torch.device](), Counter[torch.device]()
        self._n_opaque = 0

    def __contains__(self, name: Hashable) -> bool:
        return name in self._entries

    def drop(self, name: Hashable) -> None:
        if entry := self._entries.pop(name, None):
            self._held -= entry.sizes
            self._n_opaque -= entry.is_opaque

    def _is_full(self) -> bool:
        """Tells whether there is no room for another agent like the last."""
        return self._n_opaque >= _MOST_OPAQUE or any(
            size > measure_room(device, self._held[device])
            for device, size in (self._held + self._last).items()
        )

    def _add(self, name: Hashable, agentfunc: Callable[[Any], Agent], sample: World) -> bool:
        """Loads an agent, and returns whether there was the memory to."""
        before = host_memory.resident_bytes()
        try:
            with blame_agent(lambda _: name):
                agent, sizes = pack_agent(agentfunc(name), sample)
        except (AgentError, MemoryError, torch.OutOfMemoryError) as error:
            if hardware.is_out_of_memory(error):
                return False
            raise
        is_opaque = not (sizes.total() and isinstance(agent, NetworkAgent))
        sizes[_CPU] = max(sizes[_CPU], host_memory.resident_bytes() - before)
        self._entries[name], self._last = _Entry(agent, sizes, is_opaque), sizes
        self._held += sizes
        self._n_opaque += is_opaque
        return True

    def load(
        self,
        names: Sequence[Hashable],
        agentfunc: Callable[[Any], Agent],
        sample: World,
        *,
        exactly: bool,
    ) -> dict[Hashable, Agent]:
        """Returns the agents of the first of these names: as many as fit, and at least two.

        With `exactly`, it drops all others, and stops only if memory does run out.
        """
        place = {name: i for i, name in enumerate(names)}
        spare = sorted(self._entries, key=lambda name: place.get(name, len(names)))
        while exactly and spare and spare[-1] not in place:
            self.drop(spare.pop())
        count = 0
        while count < len(names):
            if (name := names[count]) in self._entries:
                count += 1
                continue
            has_spare = bool(spare) and place.get(spare[-1], len(names)) > count
            may_load = exactly or not self._is_full() or (count < 2 and not has_spare)
            if may_load and self._add(name, agentfunc, sample):
                count += 1
            elif has_spare:
                self.drop(spare.pop())
            elif count == 0:
                raise AgentError(name, "it does not fit in the memory that is free.")
            elif count == 1:
                raise ArenaError(
                    "Out of memory with only two players to load; free some, or raise its limit."
                )
            else:
                break
        return {name: self._entries[name].agent for name in names[:count]}
