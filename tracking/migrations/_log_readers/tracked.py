"""A run that another tracker recorded: W&B, MLflow or Sacred."""

from __future__ import annotations

import datetime
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from . import keys
from .keys import Keys
from .metrics import ELAPSED, Metrics


def parse_date(given: Any) -> int | None:
    """Returns Unix time or ISO text in microseconds. Sacred's text is in UTC, and does not say."""
    at = keys.parse_time(given, datetime.UTC)
    return at if at and at >= ELAPSED else None


@dataclass
class History:
    """All that a tracker has of one run. Its points have `at` 0 where it has no time for them."""

    found: Metrics = field(default_factory=lambda: Metrics(Keys((), (), ())))
    about: dict[str, Any] = field(default_factory=dict)  # keys of its info, such as `tags`
    status: str | None = None  # finished, failed or killed; None if it has not ended
    ended: int = 0  # when it was last heard of, in microseconds since 1970
    remarks: list[str] = field(default_factory=list)
    undated: dict[str, Any] = field(default_factory=dict)  # a time that is no date, by its place

    def read_date(self, given: Any, place: str) -> int:
        """Returns a time in microseconds, or 0 if there is none. It notes one that is no date."""
        if not (at := parse_date(given)) and given not in (None, 0, "", "null", "0"):
            self.undated.setdefault(place, given)
        return at or 0

    def list_problems(self) -> list[str]:
        more = f" (as in {len(self.undated) - 1:,} more places)" * (len(self.undated) > 1)
        return self.found.problems + [
            f"the time {given!r:.40} in {place!r:.60} is not a date, and was left out{more}"
            for place, given in list(self.undated.items())[:1]
        ]

    def note_left_out(self, names: set[str]) -> None:
        if names:
            more = f" and {len(names) - 1:,} more" if len(names) > 1 else ""
            self.remarks.append(f"left out, as not numbers: {min(names)!r:.60}{more}")


@dataclass(eq=False)
class TrackedRun:
    """What can be told of a run without reading its history."""

    home: Path  # its folder, or for a run in a database, its id under that file's path
    ids: list[str]  # one for each start of it, which no other run anywhere has
    parts: list[Path]  # the files that hold it
    place: Path  # the folder in which the tracker made its own
    started: int | None  # in microseconds since 1970
    # It is given what was added to each start's steps at earlier imports, by id, and adds to that.
    read: Callable[[dict[str, int]], History]
    folders: list[Path] = field(default_factory=list)  # whose other files are this run's
    names: list[str] = field(default_factory=list)  # that a script may have given to a folder
    models: dict[str, str] = field(default_factory=dict)  # a checkpoint's name, by its folder's
    skipped: str | None = None  # why it is not to be imported

    def stamp(self) -> list[int]:
        """Returns its files' size, and the time of their last change in microseconds."""
        found = [path.stat() for path in self.parts]
        return [sum(s.st_size for s in found), max(s.st_mtime_ns for s in found) // 1000]


# Each folder's files, parents first. A tracker's `find_runs` takes its own files out.
Listing = dict[Path, list[Path]]


def flatten(values: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yields nested values under names such as `eval/reward`. W&B's media stay whole."""
    for key, value in values.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from flatten(value, f"{prefix}{key}/")
        elif value is not None:
            yield f"{prefix}{key}", value
