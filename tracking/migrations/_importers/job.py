"""One import: its lock, the runs that earlier imports made, and adding a run atomically."""

from __future__ import annotations

import functools
import itertools
import json
import os
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._store import layout
from ..._store.runs import catalog, run_ids
from ..._store.snapshots import snapshot_files
from ..._support import disk
from .._reports import Report, raise_if_out_of_room


def set_status(run: Path, status: str, dry_run: bool = False) -> bool:
    """Gives an imported run the status that it has at its source. Tells whether that is new."""
    states = (state for state in ("finished", "failed", "killed") if state != status)
    others = [
        path for state in states if (path := run / f"{layout.IMPORT_WRITER}.{state}").exists()
    ]
    for path in others if not dry_run else ():
        os.replace(path, run / f"{layout.IMPORT_WRITER}.{status}")
    return bool(others)


def resolve_folder(given: str | os.PathLike[str]) -> Path:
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

    @property
    def is_of_jsonl(self) -> bool:
        """Whether it is stored as the import of one metrics.jsonl, and not of a folder."""
        return self.origin.get("from") == "jsonl"

    @property
    def home(self) -> Path:
        """The folder that it came from."""
        path = Path(str(self.origin.get("path")))
        return path.parent if self.is_of_jsonl else path

    @functools.cached_property
    def labels(self) -> set[str]:
        """The files that its snapshots came from, as their metadata names them."""
        found = set()
        for idx in snapshot_files.list_numbers(self.folder, "json", "removed"):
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
        self._infos = dict[Path, dict[str, Any] | None]()  # None for a run that cannot be read
        for shelf in (self.root / "runs", self.root / layout.TRASH):
            infos = catalog.scan(shelf, warn=False)
            self._infos |= {shelf / name: infos.get(name) for name in disk.listdir(shelf)}
        ids = map(run_ids.read_id, filter(None, self._infos.values()))
        self._taken = {*ids, *(folder.name for folder in self._infos)}
        runs = (Earlier(folder, info) for folder, info in self._infos.items() if info)
        self.earlier = [run for run in runs if run.origin]  # deleted ones last
        self._by_origin = defaultdict[tuple[str, str], list[Earlier]](list)
        for run in self.earlier:
            self._by_origin[str(run.origin.get("from")), str(run.origin.get("path"))].append(run)
            if "jsonl" in run.origin and not run.is_of_jsonl:
                self._by_origin["jsonl", str(run.origin["jsonl"])].append(run)
            for key in run.origin.get("tracked", ()):
                self._by_origin["tracked", key].append(run)

    def list_earlier(self, importer: str, path: Path | str) -> list[Earlier]:
        """Returns the runs made from a path, or from a tracker's id, deleted ones last."""
        return self._by_origin.get((importer, str(path)), [])

    def name_run(self, label: str, *facts: object) -> tuple[str, str]:
        """Returns a new run's name and id. `facts` tell it from other runs of the same path."""
        for folder, info in self._infos.items():
            if not info and folder.name.startswith(f"{label}-") and catalog.looks_like_run(folder):
                catalog.read(folder)  # which raises, since this may be the same run
        ids = (run_ids.derive_id(*facts, again) for again in itertools.count())
        choices = ((f"{label}-{run_id[:10]}", run_id) for run_id in ids)
        self._taken.update(chosen := next(filter(self._taken.isdisjoint, choices)))
        return chosen

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Reports an error in the block as this run's failure, so that the other runs go on."""
        try:
            yield
        except Exception as error:
            raise_if_out_of_room(error)
            known = isinstance(error, TrackingError | OSError)
            self.report.failed[name] = str(error) if known else repr(error)

    def add(self, name: str, fill: Callable[[Path], dict[str, Any]]) -> None:
        """Makes a finished run. `fill` writes its files into a folder, and returns its info."""
        with disk.scratch(self._drafts) as draft:
            (draft / "writers").mkdir(parents=True)
            (draft / f"{layout.IMPORT_WRITER}.finished").write_text("{}")
            info = fill(draft)
            info = {run_ids.KEY: run_ids.read_id(info), **info}
            disk.write(draft / layout.INFO, catalog.encode(info, {}))
            if not self.report.dry_run:
                os.rename(draft, self.root / "runs" / name)
        self.report.changed.append(name)


@contextmanager
def start_import(dry_run: bool) -> Iterator[Importer]:
    """Yields an Importer with a folder for its drafts. A real import holds a lock meanwhile."""
    with ExitStack() as stack:
        if dry_run:
            drafts = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        else:
            root = layout.root(create=True)
            stack.enter_context(disk.hold_lock(root, "import"))
            drafts = root / "runs" / ".importing"
            shutil.rmtree(drafts, ignore_errors=True)  # what a killed import left
            drafts.mkdir(parents=True)
            stack.callback(shutil.rmtree, drafts)
        yield Importer(drafts, Report(dry_run))
