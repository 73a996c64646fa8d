"""What a new run records about the process that made it. docs/format.md lists it all."""

from __future__ import annotations

import functools
import itertools
import os
import platform
import re
import subprocess
import sys
import warnings
from contextlib import suppress
from typing import Any

from ..secrets import hide_in_command, redaction

_PACKAGES = ("eelo", "torch", "numpy", "pandas", "scipy", "numba", "triton")
_MAX_COMMAND = 100_000


@functools.cache
def _read_versions() -> dict[str, str]:
    from importlib import metadata

    found = {"python": platform.python_version()}
    for name in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


def explain_distrust(complaint: str) -> str | None:
    """Returns the cause and the fix, if git's complaint is of a repository's dubious ownership."""
    # The command that git advises is the one part of its message that is never translated.
    advice = re.search(r"git config --global --add safe\.directory .*", complaint)
    return advice and f"git distrusts the repository's owner; if you trust it, run `{advice[0]}`."


def _run_git(*args: str) -> str | None:
    """Returns a git command's output, or None if it fails. Dubious ownership gets a warning."""
    # Not through GitPython, whose import alone costs more than all the rest of a new run.
    command = ["git", "--no-optional-locks", *args]
    try:
        done = subprocess.run(command, capture_output=True, stdin=subprocess.DEVNULL, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return None
    if done.returncode and (cause := explain_distrust(done.stderr.decode(errors="replace"))):
        warnings.warn(f"The run's git commit is not recorded, since {cause}", stacklevel=6)
    return done.stdout.decode(errors="replace").strip() if done.returncode == 0 else None


def _describe_checkout() -> dict[str, Any] | None:
    status = _run_git("status", "--porcelain=v2", "--branch", "--untracked-files=no")
    if status is None:
        return None
    lines = status.splitlines()
    headers = dict(line[2:].split(" ", 1) for line in lines if line.startswith("# "))
    return {
        "commit": None if headers["branch.oid"] == "(initial)" else headers["branch.oid"],
        "branch": None if headers["branch.head"] == "(detached)" else headers["branch.head"],
        "dirty": len(lines) > len(headers),
        "remote": _run_git("config", "--get", "remote.origin.url"),
    }


def collect() -> dict[str, Any]:
    """Returns the keys that a new run's info gains."""
    words = hide_in_command(sys.orig_argv)
    fitting = sum(n <= _MAX_COMMAND for n in itertools.accumulate(len(word) + 4 for word in words))
    return {
        "_host": platform.node(),
        "_command": words if fitting == len(words) else [*words[:fitting], "..."],
        "_git": _describe_checkout(),
        "_versions": _read_versions(),
        "_env": redaction.filter_environment(os.environ),
    }
