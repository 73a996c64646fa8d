"""Makes agents and worlds that draw from torch's own generator repeatable."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .._kernels.gpu_guard import generators_lock


@contextmanager
def seed_generators(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generators for a block, then restores them. Threads take turns in it."""
    generators = [torch.default_generator]
    if device.type == "cuda":
        generators.append(torch.cuda.default_generators[device.index])
    with generators_lock:
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed % 2**63)
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)
