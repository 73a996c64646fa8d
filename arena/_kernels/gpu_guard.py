"""Decides whether the Triton kernels may be used on a device."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable, Hashable

import torch

Check = Callable[..., None]

_passed: set[Hashable] = set()
_failed: set[tuple[torch.device, str]] = set()
_lock = threading.RLock()

# All threads share torch's random generators, so they must take turns with them. Seeding uses the
# generators, and so does capturing, replaying or freeing a CUDA graph, even one that draws nothing.
generators_lock = threading.RLock()


def has_kernels(device: torch.device) -> bool:
    return device.type == "cuda"


def can_use_kernels(device: torch.device, check: Check, family: str, *args: Hashable) -> bool:
    """Tells whether the kernels may be used on `device`, and runs `check(device, *args)` once.

    If the check raises, this warns once and rules out that `family` of kernels on the device.
    """
    if not has_kernels(device):
        return False
    with _lock:
        if (device, family) not in _failed and (device, check, args) not in _passed:
            try:
                check(device, *args)
                _passed.add((device, check, args))
            except torch.OutOfMemoryError:  # says nothing about the kernels
                raise
            except Exception as error:
                _failed.add((device, family))
                reason = " ".join(f"{type(error).__name__}: {error}".split())
                warnings.warn(
                    f"The GPU kernels cannot be used on {device} ({reason:.300}); "
                    "searching on the CPU instead, which is slower.",
                    stacklevel=2,
                )
        return (device, family) not in _failed
