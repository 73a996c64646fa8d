"""Collects what a migration's function asks for, so that nothing is written until it returns.

That is what makes a dry run true, a failed function harmless, and every migration possible to undo.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .._errors import TrackingError


@dataclass
class Plan:
    """The changes to one run's channels and snapshots that have been asked for so far."""

    folder: Path
    moves: dict[str, str | None] = field(default_factory=dict)  # new names by old; None deletes
    annotations: dict[int, dict[str, Any]] = field(default_factory=dict)

    def find_stored_name(self, name: str) -> str | None:
        """Returns the stored name of the channel that will be called `name`, or None if none is."""
        renamed = (old for old, new in self.moves.items() if new == name)
        return next(renamed, None if name in self.moves else name)


_current: ContextVar[Plan | None] = ContextVar("plan", default=None)


@contextmanager
def collect_plan(folder: Path) -> Iterator[Plan]:
    """Yields a plan for a run. Within the block, every write joins that plan or is refused."""
    token = _current.set(plan := Plan(folder))
    try:
        yield plan
    finally:
        _current.reset(token)


def get_plan(folder: Path) -> Plan | None:
    plan = _current.get()
    return plan if plan and plan.folder == folder else None


def refuse_writing() -> None:
    """Raises inside a migration's function, for a write that could not be shown or undone."""
    if _current.get():
        raise TrackingError(
            "A migration may change only its own run: the info that it is given, and through "
            "stats.rename, stats.delete and storage.annotate. Make other changes outside it."
        )
