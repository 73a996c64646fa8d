"""Brings another store's runs and match results into this one. The other is only read."""

from __future__ import annotations

import filecmp
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from . import _catalog, _disk, _store, storage
from ._errors import TrackingError

LEDGER = "ledger.sqlite"
CONFLICTS = "conflicts"
_WAIT_SECONDS = 600


@dataclass
class Merged:
    """What a merge did."""

    added: list[str] = field(default_factory=list)
    """The runs that were new."""
    updated: list[str] = field(default_factory=list)
    """The runs that both stores had, and that gained something."""
    results: int = 0
    """The new rows of match results."""
    conflicts: list[str] = field(default_factory=list)
    """What had changed in both stores, and where each version now is."""
    problems: list[str] = field(default_factory=list)
    """What could not be merged, and why."""


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
        return
    with _disk.replacing(target) as draft:
        stamp = source.stat().st_mtime_ns
        shutil.copyfile(source, draft)
        os.utime(draft, ns=(stamp, stamp))


def _files(folder: Path, within: Path = Path()) -> Iterator[Path]:
    """Yields the files under a folder, less locks and unfinished writes. Links are not followed."""
    for name in sorted(os.listdir(folder / within), key=lambda name: name != "channel.json"):
        if name.startswith(_disk.TEMPORARY) or (name.startswith(".") and name.endswith(".lock")):
            continue
        path = folder / within / name
        if path.is_dir() and not path.is_symlink():
            yield from _files(folder, within / name)
        elif path.is_symlink() or path.is_file():
            yield within / name


def _starts(path: Path, longer: Path) -> bool:
    with open(path, "rb") as short, open(longer, "rb") as long:
        while block := short.read(1 << 20):
            if long.read(len(block)) != block:
                return False
    return True


class _RunMerge:
    """Gives our copy of a run whatever theirs has that it lacks."""

    def __init__(self, theirs: Path, ours: Path) -> None:
        self.theirs, self.ours = theirs, ours
        self.changed = False
        self.conflicts: list[str] = []

    def _take(self, name: Path, target: Path | None = None) -> None:
        _copy(self.theirs / name, self.ours / (target or name))
        self.changed = True

    def _set_aside(self, path: Path, name: Path) -> None:
        kept = self.ours / CONFLICTS / _disk.sha256(path)[:12] / name
        if not kept.exists():
            _copy(path, kept)
            self.changed = True
            self.conflicts.append(f"{self.ours / name} differed; the other version is {kept}")

    def _info(self) -> None:
        with _disk.locked(self.ours, "info"):
            theirs, ours = _catalog.read(self.theirs), _catalog.read(self.ours)
            if any(repr(ours.get(key, value)) != repr(value) for key, value in theirs.items()):
                self._set_aside(self.theirs / _store.INFO, Path(_store.INFO))
            if new := {key: value for key, value in theirs.items() if key not in ours}:
                _disk.write(self.ours / _store.INFO, _catalog.encode(ours | new))
                self.changed = True

    def _snapshots(self) -> None:
        """Matches snapshots by content and time, since both copies may have used a number."""
        with _disk.locked(self.ours, "snapshots"):
            known = {}
            for idx in storage._numbers(self.ours, "json", "removed"):
                about = storage._metadata(self.ours, idx, removed_too=True)
                known[about["_sha256"], about["_created"]] = idx, about
            for idx in storage._numbers(self.theirs, "json", "removed"):
                about = storage._metadata(self.theirs, idx, removed_too=True)
                source = storage._paths(self.theirs, idx)
                number, mine = known.get((about["_sha256"], about["_created"]), (idx, None))
                if mine is not None:
                    place = storage._paths(self.ours, number)[0]
                    if place.exists() and about.keys() - mine.keys():
                        _disk.write(place, storage._encode(about | mine))
                        self.changed = True
                    continue
                used = storage._numbers(self.ours, "json", "removed")
                if not source[0].exists():  # thinned there, and its number must stay taken
                    if idx not in used:
                        self._take(source[0].with_suffix(".removed").relative_to(self.theirs))
                    continue
                if idx in used:
                    number = max(*used, *storage._numbers(self.theirs, "json", "removed")) + 1
                    self.conflicts.append(
                        f"Both copies of {self.ours.name} have a snapshot {idx}; "
                        f"the other's is now {number}"
                    )
                target = storage._paths(self.ours, number)
                for part in (1, 0):  # the metadata last, since that makes the snapshot exist
                    _copy(source[part], target[part])
                self.changed = True

    def _writer(self, name: Path) -> None:
        """Takes a writer's file, under the name that tells how it ended."""
        running = self.ours / name.with_suffix(".running")
        held = [n for n in _disk.listdir(running.parent) if Path(n).stem == name.stem]
        if not held:
            self._take(name)
        elif held == [running.name] and name.suffix != ".running":
            os.replace(running, self.ours / name)
            self.changed = True

    def _file(self, name: Path) -> None:
        theirs, ours = self.theirs / name, self.ours / name
        if name.parts[0] == "stats" and not ours.parent.exists():
            with _disk.scratch(self.ours) as draft:  # a channel appears whole, with its kind
                _copy(theirs, draft / name.name)
                ours.parent.parent.mkdir(exist_ok=True)
                os.rename(draft, ours.parent)
            self.changed = True
        elif not os.path.lexists(ours):
            self._take(name)
        elif theirs.is_symlink() or ours.is_symlink() or filecmp.cmp(theirs, ours, shallow=False):
            return
        elif name.suffix in (".bin", ".log") and not name.name.startswith("published-"):
            if _starts(ours, theirs):
                self._take(name)
            elif not _starts(theirs, ours):
                self._set_aside(theirs, name)
        elif theirs.stat().st_mtime_ns > ours.stat().st_mtime_ns:
            self._set_aside(ours, name)
            self._take(name)
        else:
            self._set_aside(theirs, name)

    def _other_kind(self, name: Path) -> bool:
        about = [run / name.parent / "channel.json" for run in (self.theirs, self.ours)]
        return all(map(Path.exists, about)) and not filecmp.cmp(about[0], about[1], shallow=False)

    def run(self) -> None:
        self._info()
        self._snapshots()
        for name in _files(self.theirs):
            top = name.parts[0]
            if top == "writers" and name.suffix != ".resume":
                self._writer(name)
            elif top == "stats" and self._other_kind(name):
                self._set_aside(self.theirs / name, name)
            elif top not in (_store.INFO, "snapshots"):
                self._file(name)


def _run(theirs: Path, ours: Path, report: Merged) -> None:
    _catalog.read(theirs)
    if ours.exists():
        both = _RunMerge(theirs, ours)
        both.run()
        report.conflicts += both.conflicts
        report.updated += [ours.name] * both.changed
        return
    with _disk.scratch(ours.parent) as draft:
        _copy(theirs / _store.INFO, draft / _store.INFO)
        _RunMerge(theirs, draft).run()
        os.rename(draft, ours)
    report.added.append(ours.name)


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", _WAIT_SECONDS, uri=True)


def _ledger(theirs: Path, ours: Path) -> int:
    """Adds the rows that ours lacks. Every table of a ledger has a key that says what a row is."""
    added = 0
    with (
        closing(read_only(theirs)) as source,
        closing(sqlite3.connect(ours, _WAIT_SECONDS, isolation_level=None)) as target,
    ):
        source.execute("BEGIN")
        target.execute("BEGIN IMMEDIATE")
        version, held = (db.execute("PRAGMA user_version").fetchone()[0] for db in (source, target))
        if version > _store.FORMAT or (held and version and held != version):
            raise TrackingError(
                f"it has format {version}, and this store's has {held}; upgrade eelo"
            )
        tables = source.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'")
        for name, definition in tables.fetchall():
            if not held:
                target.execute(definition)
            table = '"{}"'.format(name.replace('"', '""'))
            rows = source.execute(f"SELECT * FROM {table}")
            marks = ", ".join("?" * len(rows.description))
            done = target.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", rows)
            added += max(done.rowcount, 0) if name == "results" else 0
        target.execute(f"PRAGMA user_version = {int(held or version)}")
        target.execute("COMMIT")
    return added


def merge(other: str | os.PathLike[str]) -> Merged:
    """Adds another store's runs and match results to this one. Doing it again changes nothing.

    A run that both hold gets the union of their stats, logs and snapshots. Nothing is lost: of a
    file that both have changed, one version goes to the run's `conflicts/` folder.
    """
    source = Path(other).expanduser()
    if not (source / _store.MARKER).exists() and not (source / "runs").is_dir():
        raise TrackingError(f"{source} is not a store; give the folder that holds {_store.MARKER}.")
    _store.opened(source)
    root, report = _store.root(create=True), Merged()
    if source.samefile(root):
        raise TrackingError(f"{source} is this store; set TRACKING_ROOT to the one to merge into.")
    for name in _disk.listdir(source / "runs"):
        if _catalog.looks_like_run(source / "runs" / name):
            try:
                _run(source / "runs" / name, root / "runs" / name, report)
            except (TrackingError, FileNotFoundError, PermissionError) as error:
                report.problems.append(f"Run {name} was not merged: {error}")
    if (source / LEDGER).exists():
        try:
            report.results = _ledger(source / LEDGER, root / LEDGER)
        except (sqlite3.DatabaseError, TrackingError) as error:
            report.problems.append(f"{source / LEDGER} was not merged: {error}")
    return report
