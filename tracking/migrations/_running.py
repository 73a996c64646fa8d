"""What every migration shares: its report, its progress, and runs that appear whole."""

from __future__ import annotations

import datetime
import errno
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from .._errors import TrackingError
from .._store import catalog, layout
from .._support import disk
from .._support.progress import Meter
from ..stats import _values

T = TypeVar("T")


@dataclass(frozen=True)
class Problem:
    """A file that was torn, missing or left out, in whole or in part."""

    path: Path
    reason: str

    def __str__(self) -> str:
        return f"{self.path}: {self.reason}"


@dataclass
class Report:
    """What a migration did, or in a dry run would do."""

    dry_run: bool = False
    changed: list[str] = field(default_factory=list)
    """The runs that were imported, updated or moved."""
    unchanged: list[str] = field(default_factory=list)
    """The runs that were done before."""
    skipped: dict[str, str] = field(default_factory=dict)
    """The runs that were left alone on purpose, and why."""
    failed: dict[str, str] = field(default_factory=dict)
    """The runs that could not be done, and why."""
    problems: list[Problem] = field(default_factory=list)

    def __str__(self) -> str:
        return (
            f"Runs: {len(self.changed)} {'to do' if self.dry_run else 'done'}, "
            f"{len(self.unchanged)} done before, {len(self.skipped)} skipped, "
            f"{len(self.failed)} failed. Problems with files: {len(self.problems)}"
        )


def out_of_room(error: BaseException) -> bool:
    """Tells the errors that must stop an import from those that belong to one file or run."""
    full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    return full or isinstance(error, MemoryError)


def each(items: Sequence[T], verb: str, progress: bool) -> Iterator[T]:
    meter = Meter()
    for i, item in enumerate([*items, None]):
        if progress and items:
            meter.show(i / len(items), f"{verb} {i:,}/{len(items):,} runs", last=item is None)
        if item is not None:
            yield item


def moment(name: str, value: Any) -> datetime.datetime | None:
    """Reads a date or a time, which is UTC if it has no zone."""
    if value is None:
        return None
    try:
        micros = _values.microseconds(str(value) if type(value) is datetime.date else value)
    except TrackingError:
        raise TrackingError(f"{name} is a date such as 2021-03-01, not {value!r}.") from None
    return _values._EPOCH + datetime.timedelta(microseconds=micros)


def source_folder(given: str | os.PathLike[str]) -> Path:
    folder = Path(given).expanduser().resolve()
    if not folder.is_dir():
        raise TrackingError(f"{given} is not a folder; give the one to import.")
    return folder


class Importer:
    """Puts runs into the store. A dry run does all the same work, in a folder that it deletes."""

    def __init__(self, drafts: Path, report: Report) -> None:
        self.root, self.report, self._drafts = layout.root(), report, drafts

    def place(self, name: str) -> Path:
        return self.root / "runs" / name

    def was_deleted(self, name: str) -> bool:
        deleted = (self.root / "trash" / name).exists() and not self.place(name).exists()
        if deleted:
            self.report.skipped[name] = "it is in the trash"
        return deleted

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Lets one run fail while the others go on."""
        try:
            yield
        except Exception as error:
            if out_of_room(error):
                raise
            known = isinstance(error, TrackingError | OSError)
            self.report.failed[name] = str(error) if known else repr(error)

    @contextmanager
    def changing(self, name: str) -> Iterator[Path]:
        """Yields the folder of a run to add to, or in a dry run an empty stand-in."""
        with disk.scratch(self._drafts) as stand_in:
            stand_in.mkdir()
            yield stand_in if self.report.dry_run else self.place(name)

    def add(self, name: str, fill: Callable[[Path], dict[str, Any]]) -> None:
        """Makes a finished run. `fill` writes its files into a folder, and returns its info."""
        with disk.scratch(self._drafts) as draft:
            (draft / "writers").mkdir(parents=True)
            (draft / "writers" / "0001-main-import.finished").write_text("{}")
            disk.write(draft / layout.INFO, catalog.encode(fill(draft), {}))
            if not self.report.dry_run:
                os.rename(draft, self.place(name))
        self.report.changed.append(name)


@contextmanager
def importing(dry_run: bool) -> Iterator[Importer]:
    with ExitStack() as stack:
        if dry_run:
            drafts = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            root = layout.root(create=True)
            stack.enter_context(disk.locked(root, "import"))
            drafts = root / "runs" / ".importing"
            shutil.rmtree(drafts, ignore_errors=True)  # what a killed import left
            drafts.mkdir(parents=True)
            stack.callback(shutil.rmtree, drafts)
        yield Importer(drafts, Report(dry_run))
