"""Tells how much of the host's memory this process has, and how much more it may take."""

from __future__ import annotations

import contextlib
import os
import re
import resource
from collections.abc import Iterator
from pathlib import Path

_PROC, _CGROUPS = Path("/proc"), Path("/sys/fs/cgroup")
# By the controllers that /proc/self/cgroup names, which are none in version 2: the folder, the
# files of the limits and of the usage, and the prefix of the statistics that include descendants.
_VERSIONS = {
    "": ("", ("memory.max", "memory.high"), "memory.current", ""),
    "memory": ("memory", ("memory.limit_in_bytes",), "memory.usage_in_bytes", "total_"),
}
_RLIMITS = {resource.RLIMIT_AS: "VmSize", resource.RLIMIT_DATA: "VmData"}


def _read_number(path: Path, name: str) -> int:
    """Returns the number that a file of statistics has after a name, or raises OSError."""
    if not (found := re.search(rf"^{name}:?\s+(\d+)( kB)?", path.read_text(), re.MULTILINE)):
        raise OSError(f"{path} lacks {name}")
    return int(found[1]) * (1024 if found[2] else 1)


def _measure_cgroups(total: int) -> Iterator[int]:
    """Yields the bytes left under each limit of this process's cgroup, and of those above it."""
    for line in (_PROC / "self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if controllers not in _VERSIONS:
            continue
        mount, limits, usage, prefix = _VERSIONS[controllers]
        own = Path(name.lstrip("/"))
        # In a container, the mount's root may be the cgroup that is named by its path on the host.
        for folder in (_CGROUPS / mount / level for level in (own, *own.parents)):
            for file in limits:
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    if (limit := int((folder / file).read_text())) < total:
                        # The kernel drops cached files, such as snapshots, before it refuses.
                        cached = sum(
                            _read_number(folder / "memory.stat", f"{prefix}{state}_file")
                            for state in ("active", "inactive")
                        )
                        yield limit - int((folder / usage).read_text()) + cached


def free_bytes() -> int:
    """Returns the least that the machine, its cgroups and `ulimit` leave for this process.

    Where there is no /proc to ask, it is half of the machine's memory.
    """
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        left = [_read_number(_PROC / "meminfo", "MemAvailable")]
    except OSError:
        left = [total // 2]
    with contextlib.suppress(OSError):
        left += _measure_cgroups(total)
    for kind, used in _RLIMITS.items():
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            with contextlib.suppress(OSError):
                limit -= _read_number(_PROC / "self/status", used)
            left.append(limit)
    return max(min(left), 0)


def resident_bytes() -> int:
    """Returns the memory that this process has now, or 0 where there is no /proc to ask."""
    try:
        return int((_PROC / "self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
