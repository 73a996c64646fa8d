"""What the migrations share: their report, their progress bar, and adding a run atomically."""

from __future__ import annotations

import datetime
import functools
import itertools
import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from .._errors import TrackingError
from .._store import layout
from .._store.runs import catalog, run_ids
from .._store.snapshots import snapshot_files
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
        return self._counts()

    def _counts(self) -> str:
        return (
            f"Runs: {len(self.changed)} {'to do' if self.dry_run else 'done'}, "
            f"{len(self.unchanged)} done before, {len(self.skipped)} skipped, "
            f"{len(self.failed)} failed. Problems with files: {len(self.problems)}"
        )


def out_of_room(error: BaseException) -> bool:
    """Tells whether the disk or memory is full, which must stop an import and not just one run."""
    full = isinstance(error, OSError) and error.errno in disk.NO_ROOM
    return full or isinstance(error, MemoryError)


def each(items: Sequence[T], verb: str, progress: bool) -> Iterator[T]:
    """Yields the items, and if `progress` is true shows a line such as "Imported 3/10 runs"."""
    meter = Meter()
    for i, item in enumerate([*items, None]):
        if progress and items:
            meter.show(i / len(items), f"{verb} {i:,}/{len(items):,} runs", last=item is None)
        if item is not None:
            yield item


def moment(name: str, value: Any) -> datetime.datetime | None:
    """Reads the argument called `name` as a datetime: UTC if it has no zone, and None for None."""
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


def read_known_files(run: Path) -> dict[str, Any]:
    """Returns the files that were read. Without this each is read again, to the same result."""
    with suppress(OSError, ValueError, RecursionError):
        known = json.loads(disk.read(run / layout.IMPORTED))
        parts = ("checkpoints", "logs")
        if isinstance(known, dict) and all(isinstance(known.get(part), dict) for part in parts):
            return known
    return {"checkpoints": {}, "logs": {}}


@dataclass(eq=False)
class Earlier:
    """A run that an import made, here or in a store that was merged into this one."""

    folder: Path
    info: dict[str, Any]

    @property
    def is_deleted(self) -> bool:
        return self.folder.parent.name == layout.TRASH

    @property
    def origin(self) -> dict[str, Any]:
        return self.info.get("_imported", {})

    @functools.cached_property
    def labels(self) -> set[str]:
        """The files that its snapshots came from, as their metadata names them."""
        found = set()
        for idx in snapshot_files.numbers(self.folder, "json", "removed"):
            with suppress(TrackingError, OSError):  # importing into the run will report it
                about = snapshot_files.read_metadata(self.folder, idx, removed_too=True)
                found.add(str(about.get("file")))
        return found

    def has_read(self, log: Path) -> bool:
        return str(log) in read_known_files(self.folder)["logs"]


class Importer:
    """Puts runs into the store. A dry run does all the same work, in a folder that it deletes."""

    def __init__(self, drafts: Path, report: Report) -> None:
        self.root, self.report, self._drafts = layout.root(), report, drafts

    def place(self, name: str) -> Path:
        """Returns the folder that a run has, or will have, in the store."""
        return self.root / "runs" / name

    @functools.cached_property
    def _shelves(self) -> dict[Path, dict[str, Any] | None]:
        """Each run's info, deleted ones last. It is None for a run that cannot be read."""
        found: dict[Path, dict[str, Any] | None] = {}
        for shelf in (self.root / "runs", self.root / layout.TRASH):
            infos = catalog.scan(shelf, warn=False)
            found |= {shelf / name: infos.get(name) for name in disk.listdir(shelf)}
        return found

    @functools.cached_property
    def _by_origin(self) -> dict[tuple[str, str], list[Earlier]]:
        found = defaultdict(list)
        for run in (Earlier(folder, info) for folder, info in self._shelves.items() if info):
            found[str(run.origin.get("from")), str(run.origin.get("path"))].append(run)
        return found

    def list_earlier(self, importer: str, path: Path) -> list[Earlier]:
        """Returns the runs that an importer has made from a path, deleted ones last."""
        return self._by_origin.get((importer, str(path)), [])

    @functools.cached_property
    def _taken(self) -> set[str]:
        """The names and ids of the runs, with those that this import has given out."""
        ids = map(run_ids.read_id, filter(None, self._shelves.values()))
        return {*ids, *(folder.name for folder in self._shelves)}

    def name_run(self, label: str, *facts: object) -> tuple[str, str]:
        """Returns a new run's name and id. `facts` tell it from other runs of the same path."""
        for folder, info in self._shelves.items():
            if not info and folder.name.startswith(f"{label}-") and catalog.looks_like_run(folder):
                catalog.read(folder)  # which raises, since this may be the same run
        ids = (run_ids.derive_id(*facts, again) for again in itertools.count())
        choices = ((f"{label}-{run_id[:10]}", run_id) for run_id in ids)
        self._taken.update(chosen := next(filter(self._taken.isdisjoint, choices)))
        return chosen

    def skip_deleted(self, name: str, way: str = "--afresh imports it again") -> None:
        self.report.skipped[name] = f"it is in the trash; {way}"

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports an error in the block as this run's failure, so that the other runs go on."""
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
            info = fill(draft)
            info = {run_ids.KEY: run_ids.read_id(info), **info}
            disk.write(draft / layout.INFO, catalog.encode(info, {}))
            if not self.report.dry_run:
                os.rename(draft, self.place(name))
        self.report.changed.append(name)


@contextmanager
def importing(dry_run: bool) -> Iterator[Importer]:
    """Yields an Importer with a folder for its drafts. A real import holds a lock meanwhile."""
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
