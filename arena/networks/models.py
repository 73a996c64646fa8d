"""A user's network, as a search takes it."""

from __future__ import annotations

import contextlib
import functools
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import nn

from .._params import FULL_PRECISION
from .outputs import Network, Reading, split_heads, split_policy
from .stack import Weights

_OWN_ATTRIBUTES = frozenset(vars(nn.Module()))
_PLAIN = int, float, str, bytes, set, frozenset, slice, range, np.generic, torch.dtype, type
_DEEPEST = 4  # levels of a module's attributes that tell architectures apart

# For each module that was in training mode, the number of searches that are using it. Threads may
# share a module, so only the last search to end puts it back in that mode.
_searches: dict[nn.Module, int] = {}
_switching = threading.Lock()


def _add_checksum(start: int, value: torch.Tensor | np.ndarray) -> int:
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy()
    return zlib.crc32(np.ascontiguousarray(value).data, start)


def _describe_value(value: Any, depth: int = 0) -> Any:
    """Returns something that is equal for two attributes if they would have the same effect."""
    if isinstance(value, torch.Tensor | np.ndarray):
        return tuple(value.shape), _add_checksum(0, value)
    if value is None or isinstance(value, _PLAIN):
        return repr(value)
    if isinstance(value, nn.Module) or depth == _DEEPEST:
        return type(value)
    if isinstance(value, Mapping):
        return _describe_value(list(value.items()), depth)
    if isinstance(value, list | tuple):
        return tuple(_describe_value(item, depth + 1) for item in value)
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return value.__code__, _describe_value([cells, value.__defaults__], depth)
    name = getattr(value, "__name__", None)
    return type(value), str(name), _describe_value(getattr(value, "__dict__", None), depth + 1)


@dataclass(frozen=True)
class Model:
    """A network as a search takes it."""

    network: Network
    weights: Weights | None
    """Its weights, if the kernels for `Weights` would compute just what it does."""
    precision: str = FULL_PRECISION
    reading: Reading = Reading()  # noqa: RUF009
    policy_only: bool = False
    """Whether all but its first output are ignored."""

    @property
    def module(self) -> nn.Module | None:
        """The network, if it is a module with no hooks, which must see every call."""
        if not isinstance(self.network, nn.Module):
            return None
        hooked = any(m._forward_hooks or m._forward_pre_hooks for m in self.network.modules())
        return None if hooked else self.network

    def list_tensors(self) -> dict[str, torch.Tensor]:
        """Returns the parameters and buffers by name."""
        if not isinstance(network := self.network, nn.Module):
            return {}
        return dict(network.named_parameters()) | dict(network.named_buffers())

    def is_on_cpu(self) -> bool:
        return all(tensor.is_cpu for tensor in self.list_tensors().values())

    def describe_architecture(self) -> Any:
        """Returns a key that is equal for modules that differ only in parameters and buffers."""
        assert isinstance(self.network, nn.Module)
        layers = []
        for name, module in self.network.named_modules():
            attributes = {k: v for k, v in vars(module).items() if k not in _OWN_ATTRIBUTES}
            layers.append((name, type(module), _describe_value(attributes)))
        tensors = [(name, t.shape, t.dtype, t.device) for name, t in self.list_tensors().items()]
        return tuple(layers), tuple(tensors)

    def compute_checksum(self) -> int:
        """Returns a number that changes when the parameters or buffers do."""
        return functools.reduce(_add_checksum, self.list_tensors().values(), 0)

    def __call__(self, obs: torch.Tensor, n_actions: int) -> tuple[torch.Tensor, ...]:
        """Returns (n, n_actions) logits and (n,) values, as the search sees them."""
        return self.reading.apply(*self.run_heads(obs, n_actions))

    def run_heads(self, obs: torch.Tensor, n_actions: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Runs it in torch, on its own device and in its own dtype. Returns its heads, unread."""
        obs = self.convert_inputs(obs)
        with self.use_precision(obs.device):
            return self.split(self.network(obs), obs.shape[0], n_actions)

    def convert_inputs(self, obs: torch.Tensor) -> torch.Tensor:
        is_module = isinstance(self.network, nn.Module)
        weight = next(self.network.parameters(), None) if is_module else None  # type: ignore[attr-defined]
        return obs.to(weight) if weight is not None and weight.is_floating_point() else obs

    def split(self, result: Any, n: int, n_actions: int) -> tuple[torch.Tensor, torch.Tensor]:
        return (split_policy if self.policy_only else split_heads)(result, n, n_actions)

    def use_precision(self, device: torch.device) -> contextlib.AbstractContextManager[Any]:
        """Returns the context in which torch computes in this model's precision."""
        if self.precision == FULL_PRECISION:
            return contextlib.nullcontext()
        return torch.autocast(device.type, torch.bfloat16, cache_enabled=False)


@contextlib.contextmanager
def use_eval_mode(models: Sequence[Model]) -> Iterator[None]:
    """Turns off gradients, dropout and batch statistics, by which one game would affect another."""
    networks = (model.network for model in models if isinstance(model.network, nn.Module))
    modules = dict.fromkeys(module for network in networks for module in network.modules())
    with _switching:
        switched = [module for module in modules if module.training or module in _searches]
        for module in switched:
            module.training = False
            _searches[module] = _searches.get(module, 0) + 1
    try:
        with torch.no_grad():
            yield
    finally:
        with _switching:
            for module in switched:
                _searches[module] -= 1
                if not _searches[module]:
                    del _searches[module]
                    module.training = True
