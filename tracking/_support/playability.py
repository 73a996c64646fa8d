"""Asks the arena whether a change to a run's info would stop its snapshots from playing."""

from __future__ import annotations

import importlib
from collections.abc import Mapping
from typing import Any


def harm_of(run: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """Returns what the arena would lose if a run's info changed in this way, or None."""
    # The tracker knows nothing of games, and so calls the owner of this fact by its name.
    return importlib.import_module("arena._needs").harm_of(run, before, after)
