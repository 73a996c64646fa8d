"""What the migrations share: their report, their progress bar, and reading a date."""

from __future__ import annotations

import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from .._errors import TrackingError
from .._support import disk
from .._support.progress import Meter
from ..stats import _values

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    """A file that was torn, missing or left out, in whole or in part.

    Attributes:
        path: The file or folder. From `tags`, it is a path within the git tag's tree.
        reason: What was wrong with it.
    """

    path: Path
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass
class Report:
    """What a migration did, or in a dry run would do. Printing it gives a line of counts.

    Attributes:
        dry_run: Whether the store was left as it was.
        changed: The names of the runs that were imported, updated or moved to the trash.
        unchanged: The names of the runs that an earlier call had done already.
        skipped: The runs that were left alone on purpose, with the reason for each.
        failed: The runs that could not be done, with the reason for each.
        problems: The files that were torn, missing or left out. These do not make a run fail.
        notes: How each run's file was read, where there was a choice, such as the key of its steps.
        diffs: From `apply` and `undo`, what changed in each run, as lines that start with - and +.
    """

    dry_run: bool = False
    changed: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    diffs: dict[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self._describe_counts()

    def _describe_counts(self) -> str:
        return (
            f"Runs: {len(self.changed)} {'to do' if self.dry_run else 'done'}, "
            f"{len(self.unchanged)} done before, {len(self.skipped)} skipped, "
            f"{len(self.failed)} failed. Problems with files: {len(self.problems)}"
        )


def raise_if_out_of_room(error: BaseException) -> None:
    """Raises the error of a full disk or memory, which must stop an import and not just one run."""
    if isinstance(error, MemoryError) or isinstance(error, OSError) and error.errno in disk.NO_ROOM:
        raise error


def show_progress(items: Sequence[T], verb: str, progress: bool) -> Iterator[T]:
    """Yields the items, and if `progress` is true shows a line such as "Imported 3/10 runs"."""
    meter = Meter()
    for i, item in enumerate([*items, None]):
        if progress and items:
            meter.show(i / len(items), f"{verb} {i:,}/{len(items):,} runs", last=item is None)
        if item is not None:
            yield item


def parse_moment(name: str, value: Any) -> datetime.datetime | None:
    """Reads the argument called `name` as a datetime: UTC if it has no zone, and None for None."""
    if value is None:
        return None
    try:
        micros = _values.to_microseconds(str(value) if type(value) is datetime.date else value)
    except TrackingError:
        raise TrackingError(f"{name} is a date such as 2021-03-01, not {value!r}.") from None
    return parse_micros(micros)


def parse_micros(micros: int) -> datetime.datetime:
    return _values.EPOCH + datetime.timedelta(microseconds=micros)
