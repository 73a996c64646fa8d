"""Turns what users say of a device into one that exists, and tells how much memory it has."""

from __future__ import annotations

import os

import torch

from .._errors import ArenaError
from . import host_memory

# What torch's CPU allocator and ONNX Runtime say, in errors of no class of their own.
_NO_MEMORY = ("can't allocate memory", "bad_alloc", "Failed to allocate memory")


def resolve(device: str | torch.device) -> torch.device:
    """Returns the device for `cpu`, `cuda`, `cuda:N`, or `auto`: the GPU if there is one."""
    if device == "auto":
        device = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        chosen = torch.device(device)
    except (RuntimeError, TypeError):
        chosen = None
    if chosen is None or chosen.type not in ("cpu", "cuda"):
        raise ArenaError(f"No device {str(device)!r}; use cpu, cuda, cuda:N or auto.")
    if chosen.type == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        why = "no GPU is visible" if torch.backends.cuda.is_built() else "torch is a CPU-only build"
        raise ArenaError(f"Cannot use {chosen}: {why}; use the device cpu or auto.")
    index = torch.cuda.current_device() if chosen.index is None else chosen.index
    if index >= (count := torch.cuda.device_count()):
        raise ArenaError(f"Cannot use {chosen}: the GPUs here are cuda:0 to cuda:{count - 1}.")
    return torch.device("cuda", index)


def list_devices(device: str | torch.device) -> list[torch.device]:
    """As `resolve`, but `cuda` and `auto` stand for all the visible GPUs."""
    chosen = resolve(device)
    if chosen.type == "cpu" or ":" in str(device):
        return [chosen]
    return [torch.device("cuda", i) for i in range(torch.cuda.device_count())]


def free_bytes(device: torch.device) -> int:
    """Returns a device's free memory. A GPU's includes what torch holds but is not using."""
    if device.type != "cuda":
        return host_memory.free_bytes()
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return torch.cuda.mem_get_info(device)[0] + cached


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tells whether an error, or one that led to it, came of a lack of memory."""
    return error is not None and (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or any(words in str(error) for words in _NO_MEMORY)
        or is_out_of_memory(error.__context__)
    )


def check_fits(what: str, n_bytes: int, device: torch.device, fix: str) -> None:
    """Raises if `what` needs more memory than the device has in all. `fix` is the advice."""
    if device.type == "cuda":
        total = torch.cuda.mem_get_info(device)[1]
    else:
        total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if n_bytes > total:
        raise ArenaError(
            f"{what} would take at least {n_bytes / 1e9:,.0f} GB, and {device} has "
            f"{total / 1e9:,.0f} GB; {fix}."
        )
