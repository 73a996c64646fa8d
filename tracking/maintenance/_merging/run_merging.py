"""Gives this store's copy of one run whatever another copy has that it lacks.

Throughout, `ours` belongs to this store, and `theirs` to the other.
"""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.changes import is_same
from ..._store.edits import journal
from ..._store.edits.secret_records import CONFLICTS
from ..._store.runs import catalog, stamps
from ..._store.secrets import fill_hidden
from ..._store.snapshots import snapshot_files
from ..._support import disk
from ...stats import _channel
from .. import _run_files
from .._run_files import is_appended, is_growing, keep_cleaned, list_files, read_cleaned


def _copy(source: Path, target: Path) -> None:
    """Copies a link as a link, or a file atomically and with its modification time."""
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(os.readlink(source))
        return
    with disk.replace_atomically(target) as draft:
        stamp = source.stat().st_mtime_ns
        shutil.copyfile(source, draft)
        os.utime(draft, ns=(stamp, stamp))


def _is_prefix(path: Path, longer: Path) -> bool:
    """Tells whether the file `longer` starts with all the bytes of `path`."""
    with open(path, "rb") as short, open(longer, "rb") as long:
        while block := short.read(1 << 20):
            if long.read(len(block)) != block:
                return False
    return True


def list_snapshots(
    run: Path, problems: list[str]
) -> dict[tuple[str, str], tuple[int, dict[str, Any]]]:
    """Returns each snapshot's number and metadata, thinned ones too, by its checksum and time.

    The number cannot be the key, since two copies of a run may use one for different snapshots.
    """
    found = {}
    for idx in snapshot_files.list_numbers(run, "json", "removed"):
        try:
            metadata = snapshot_files.read_metadata(run, idx, removed_too=True)
            found[metadata["_sha256"], metadata["_created"]] = idx, metadata
        except TrackingError as error:
            problems.append(str(error))
    return found


def read_translated(
    theirs: Path, home: Path, names: Mapping[str, str]
) -> tuple[dict[str, Any], stamps.Stamps]:
    """Returns their run's info and stamps, with its parent as our runs folder, `home`, has it.

    `names` gives our name for each of their runs.
    """
    info, stamped = catalog.read_with_stamps(theirs)
    parent = names.get(info["parent"], info["parent"])
    if info.get("parent_snapshot") is not None and layout.is_name(parent):
        here = list_snapshots(home / parent, [])
        there = list_snapshots(theirs.parent / info["parent"], [])
        numbers = {idx: here[key][0] for key, (idx, _) in there.items() if key in here}
        if type(idx := info["parent_snapshot"]) is int:
            info["parent_snapshot"] = numbers.get(idx, idx)
    return info | {"parent": parent}, stamped


def have_diverged(theirs: Path, ours: Path) -> bool:
    """Tells whether each copy of a run has had a main writer that the other has not."""
    there, here = (
        {Path(name).stem for name in disk.listdir(run / "writers") if "-main-" in name}
        for run in (theirs, ours)
    )
    return bool(there - here and here - there)


def _read_declaration(channel: Path) -> bytes | None:
    """Returns what a channel's header says, other than its name. None if it has no header."""
    path = channel / "channel.json"
    return disk.read(path).rpartition(b'"kind"')[2] if path.is_file() else None


@dataclass
class RunMerge:
    """Gives our copy of a run whatever theirs has that it lacks."""

    theirs: Path
    their_info: tuple[dict[str, Any], stamps.Stamps]
    ours: Path
    unpacked: bool  # whether theirs was unpacked for this merge, so that its weights can be moved
    changed: bool = False
    conflicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    # Their files of published ratings. These never conflict with ours, which are written afresh
    # from the merged ledger.
    _rating_files: set[Path] = field(default_factory=set)

    def _take(self, name: Path, target: Path | None = None) -> None:
        """Copies one of their files into our run."""
        source, place = self.theirs / name, self.ours / (target or name)
        if self.unpacked and name.suffix == ".safetensors":
            place.parent.mkdir(parents=True, exist_ok=True)
            disk.sync(source)
            os.replace(source, place)
        else:
            _copy(source, place)
        self.changed = True

    def _set_aside(self, path: Path, name: Path) -> None:
        """Keeps a copy of the version at `path` of the file `name`, in our run's `conflicts/`."""
        kept = self.ours / CONFLICTS / disk.sha256(path)[:12] / name
        if not kept.exists():
            _copy(path, kept)
            self.changed = True
            self.conflicts.append(f"{self.ours / name} differed; the other version is {kept}")

    def _merge_info(self) -> None:
        """Takes their edits, and the keys that only they have. An overruled copy is set aside."""
        with disk.hold_lock(self.ours, "info"):
            ours = catalog.read_with_stamps(self.ours)
            theirs = self.their_info  # what a pack has hidden in one copy is no edit
            both = stamps.InfoMerge(
                (fill_hidden(ours[0], theirs[0]), ours[1]),
                (fill_hidden(theirs[0], ours[0]), theirs[1]),
            )
            for side in sorted(both.overruled):
                run = self.ours if side == "ours" else self.theirs
                self._set_aside(run / layout.INFO, Path(layout.INFO))
            if (differs := not is_same(both.info, ours[0])) or both.stamps != ours[1]:
                catalog.write(self.ours, both.info, both.stamps)
                self.changed |= differs

    def _annotate(self, idx: int, ours: dict[str, Any], theirs: dict[str, Any]) -> None:
        """Adds their metadata and ratings to a snapshot that both copies have."""
        # A snapshot that either copy spares from thinning stays spared.
        gained = {k: theirs[k] for k in snapshot_files.SPARING if theirs.get(k) and not ours.get(k)}
        here, there = stored_ratings.read_stored(ours), stored_ratings.read_stored(theirs)
        if there and there != here:
            extension = extensions.require(f"Run {self.ours.name} has ratings")
            if (rated := extension.join_ratings(here, there)) != here:
                gained[stored_ratings.KEY] = rated
        whole = fill_hidden(ours, theirs)
        gained = {k: v for k, v in whole.items() if repr(v) != repr(ours.get(k))} | gained
        place, both = snapshot_files.get_paths(self.ours, idx)[0], theirs | ours | gained
        if place.exists() and (gained or len(both) > len(ours)):
            disk.write(place, snapshot_files.encode(both, both))
            self.changed = True

    def _verify(self, idx: int) -> None:
        if not self.unpacked:  # a pack's were checked before it was unpacked
            snapshot_files.verify(self.theirs, idx)

    def _fill_in_state(self, number: int, idx: int) -> None:
        """Gives our snapshot `number` the state of their `idx`, if a pack left ours without it."""
        json_path, data = snapshot_files.get_paths(self.ours, number)
        source = snapshot_files.get_paths(self.theirs, idx)
        lacking = json_path.exists() and snapshot_files.is_absent(self.ours, number)
        if lacking and all(path.exists() for path in source):
            self._verify(idx)
            self._take(source[1].relative_to(self.theirs), data.relative_to(self.ours))
        if (mark := snapshot_files.get_absence_mark(self.ours, number)).exists() and data.exists():
            mark.unlink()

    def _add_snapshot(self, idx: int) -> None:
        """Copies a snapshot that only they have, under a new number if ours has used `idx`."""
        source = snapshot_files.get_paths(self.theirs, idx)
        used = snapshot_files.list_numbers(self.ours, "json", "removed")
        if not source[0].exists():  # thinned there, and its number must stay taken
            if idx not in used:
                self._take(source[0].with_suffix(".removed").relative_to(self.theirs))
            return
        if not (absent := snapshot_files.is_absent(self.theirs, idx)):
            self._verify(idx)
        number = idx
        if idx in used:
            number = max(*used, *snapshot_files.list_numbers(self.theirs, "json", "removed")) + 1
            clash = f"Both copies of {self.ours.name} have a snapshot {idx}"
            self.conflicts.append(f"{clash}; the other's is now {number}")
        json_path, data = snapshot_files.get_paths(self.ours, number)
        _copy(source[0], json_path.with_suffix(".pending"))
        if absent:
            data.unlink(missing_ok=True)  # a killed save may have left another state there
            snapshot_files.get_absence_mark(self.ours, number).touch()
        else:
            self._take(source[1].relative_to(self.theirs), data.relative_to(self.ours))
        os.replace(json_path.with_suffix(".pending"), json_path)
        self.changed = True

    def _merge_snapshots(self) -> None:
        with disk.hold_lock(self.ours, "snapshots"):
            known = list_snapshots(self.ours, self.problems)
            for key, (idx, meta) in list_snapshots(self.theirs, self.problems).items():
                self._rating_files |= {
                    _channel.get_published_file(self.theirs, channel, stored_ratings.SOURCE)
                    for channel in stored_ratings.read_stored(meta)
                }
                try:
                    if key in known:
                        self._annotate(*known[key], meta)
                        self._fill_in_state(known[key][0], idx)
                    else:
                        self._add_snapshot(idx)
                except TrackingError as error:
                    self.problems.append(str(error))

    def _merge_writer(self, name: Path) -> None:
        """Copies a writer's file that we lack, or renames ours if only theirs shows its end."""
        running = self.ours / name.with_suffix(".running")
        ours = [n for n in disk.listdir(running.parent) if Path(n).stem == name.stem]
        if not ours:
            self._take(name)
        elif ours == [running.name] and name.suffix != ".running":
            os.replace(running, self.ours / name)
            self.changed = True

    def _merge_file(self, name: Path, target: Path) -> None:
        """Merges their file `name` into our file `target`.

        If both copies have a file that grows, and one is the start of the other, the longer wins.
        Otherwise ours wins if it is appended to, and else the newer. A loser that has anything of
        its own is set aside.
        """
        theirs, ours = self.theirs / name, self.ours / target
        if name.parts[0] == "stats" and not ours.parent.exists():
            with disk.scratch(self.ours) as draft:  # a channel appears whole, with its kind
                _copy(theirs, draft / name.name)
                ours.parent.parent.mkdir(exist_ok=True)
                os.rename(draft, ours.parent)
            self.changed = True
        elif not os.path.lexists(ours):
            self._take(name, target)
        elif (
            theirs in self._rating_files
            or theirs.is_symlink()
            or ours.is_symlink()
            or (_is_prefix(theirs, ours) if is_growing(name) else filecmp.cmp(theirs, ours, False))
        ):
            return
        elif is_growing(name) and _is_prefix(ours, theirs):
            self._take(name, target)
        elif not is_appended(name) and theirs.stat().st_mtime_ns > ours.stat().st_mtime_ns:
            self._set_aside(ours, target)
            self._take(name, target)
        else:
            self._set_aside(theirs, name)

    def _prefer_whole(self, name: Path, cleaned: Path) -> bool:
        """Merges a file that a pack cleaned only in the run `cleaned`, and tells whether it did."""
        whole = self.ours if cleaned == self.theirs else self.theirs
        if not ((cleaned / name).is_file() and (whole / name).is_file()):
            return False
        gap = (cleaned / name).stat().st_mtime_ns - (whole / name).stat().st_mtime_ns
        if gap and name.parts[0] == journal.FOLDER:  # that number may be another edit's there
            return False
        if gap > 0:  # the cleaned copy is of a later version, and so may hold more
            self._set_aside(cleaned / name, name)
        if whole == self.theirs:
            self._take(name)
        return True

    def _merge_channel_file(self, name: Path, home: Path | None) -> None:
        """Merges a file of a channel into `home`, which is where our copy keeps that channel."""
        headers = [_read_declaration(place) for place in (self.theirs / name.parent, home) if place]
        if not home or (None not in headers and headers[0] != headers[1]):
            self._set_aside(self.theirs / name, name)
        elif name.name != "channel.json" or headers[1] is None:
            self._merge_file(name, home.relative_to(self.ours) / name.name)

    def _refuse_other_migrations(self) -> None:
        """Raises if a migration has changed only one copy, since the union would be half done."""
        theirs, ours = (
            {edit.migration for edit in journal.read_edits(run) if edit.migration and edit.lines()}
            for run in (self.theirs, self.ours)
        )
        had = {*journal.list_migrations(self.theirs)} & {*journal.list_migrations(self.ours)}
        if name := min(ours - had, default=None):
            raise TrackingError(
                f"only this store's copy has had the migration {name!r}; undo it on that run, "
                "merge again, and then apply it again."
            )
        if name := min(theirs - had, default=None):
            raise TrackingError(
                f"only the other copy has had the migration {name!r}; apply it here too, or "
                "`tracking rm` this store's copy, and merge again."
            )

    def _refuse_links(self) -> None:
        """Raises if one of their files would be written through a link that leaves our run."""
        home = os.path.realpath(self.ours)
        for folder in sorted({Path(CONFLICTS), *(name.parent for name in list_files(self.theirs))}):
            if not Path(os.path.realpath(self.ours / folder)).is_relative_to(home):
                raise TrackingError(
                    f"{self.ours / folder} leads out of the run; put a folder in the link's place."
                )

    def merge(self, *, new: bool = False) -> None:
        """Merges the copies. If ours is `new`, and so empty, it gets their edits' records too."""
        if self.unpacked:
            self._refuse_links()
        if not new:
            journal.finish_interrupted(self.ours)
            self._refuse_other_migrations()
        if have_diverged(self.theirs, self.ours):
            self.conflicts.append(
                f"Both copies of {self.ours.name} were written to, so its channels now hold the "
                "records of both; to keep two trainings apart, fork a run instead of copying it"
            )
        self._merge_info()
        self._merge_snapshots()
        folders = [] if new else disk.listdir(self.theirs / "stats")
        homes = {name: journal.find_counterpart(self.ours, self.theirs, name) for name in folders}
        there, here = read_cleaned(self.theirs), read_cleaned(self.ours)
        cleaned = {n: self.theirs if n in there else self.ours for n in there.keys() ^ here.keys()}
        skipped = [layout.INFO, layout.IMPORTED, "snapshots", *([] if new else [journal.FOLDER])]
        for name in list_files(self.theirs):
            top, run = name.parts[0], cleaned.get(str(name))
            if top == _run_files.CLEANED or (run and self._prefer_whole(name, run)):
                continue
            if top == "writers" and name.suffix != ".resume":
                self._merge_writer(name)
            elif top == "stats" and len(name.parts) == 3 and not new:
                self._merge_channel_file(name, homes.get(name.parts[1]))
            elif top not in skipped:
                self._merge_file(name, name)
        checksums = keep_cleaned(self.ours, here) | keep_cleaned(self.ours, there)
        if checksums and checksums != here:
            disk.write(self.ours / _run_files.CLEANED, _run_files.encode_cleaned(checksums))
        elif not checksums and (there or here):
            (self.ours / _run_files.CLEANED).unlink(missing_ok=True)
