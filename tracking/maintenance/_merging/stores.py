"""Brings the runs and match results of a pack or another store into this one.

Throughout, `ours` belongs to this store, and `theirs` to the other.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ..._errors import TrackingError
from ..._extension import extensions, stored_ratings
from ..._store import layout
from ..._store.runs import catalog
from ..._support import disk
from ..._support.arguments import check_int
from .._packs import container, unpacking
from .run_matching import match_runs
from .run_merging import RunMerge, read_translated

# Unlike a full disk, these say nothing of the next run.
_ONE_RUNS_FAULTS = (
    TrackingError,
    FileNotFoundError,
    FileExistsError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)


@dataclass
class Merged:
    """What a merge did.

    Attributes:
        added: The names of the runs that were new to this store.
        updated: The names of the runs that both stores had, and that gained something.
        results: How many rows of match results the ledger gained.
        conflicts: A message for each thing that had changed in both stores, which says where each
            version now is.
        problems: A message for each thing that could not be merged, which says why.
    """

    added: list[str] = field(default_factory=list)
    updated: list[str] = field(default_factory=list)
    results: int = 0
    conflicts: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def _merge_run(
    theirs: Path, home: Path, names: Mapping[str, str], report: Merged, *, unpacked: bool
) -> None:
    """Merges one of their runs. A run that is new to this store appears atomically."""
    info, ours = read_translated(theirs, home, names), home / names.get(theirs.name, theirs.name)
    if ours.exists():
        both = RunMerge(theirs, info, ours, unpacked=unpacked)
        both.merge()
        report.updated += [ours.name] * both.changed
    else:
        with disk.scratch(home) as draft:
            draft.mkdir(parents=True)
            catalog.write(draft, *info)
            both = RunMerge(theirs, info, draft, unpacked=unpacked)
            both.merge(new=True)
            os.rename(draft, ours)
        report.added.append(ours.name)
        if ours.name != theirs.name:
            told = f"This store has another run {theirs.name}; the other's is now {ours.name}"
            report.conflicts.append(told)
    report.conflicts += both.conflicts
    report.problems += both.problems


def _list_parents_first(folder: Path) -> list[str]:
    """Returns the runs in a folder in order of creation, which puts parents before children."""

    def read_creation(name: str) -> float:
        try:
            return catalog.parse_created(catalog.read(folder / name)).timestamp()
        except (TrackingError, OSError):
            return 0.0

    return sorted(
        (n for n in disk.listdir(folder) if catalog.looks_like_run(folder / n)), key=read_creation
    )


def _merge_folder(source: Path, root: Path, pack: Path | None = None) -> Merged:
    """Merges the runs and then the ledger of a store, or of the folder that a `pack` is now in."""
    report, unpacked = Merged(), pack is not None
    with disk.hold_lock(root, "import"):  # an import plans its snapshots before it stores them
        names = match_runs(source / "runs", root / "runs")
        for name in _list_parents_first(source / "runs"):
            try:
                _merge_run(source / "runs" / name, root / "runs", names, report, unpacked=unpacked)
            except _ONE_RUNS_FAULTS as error:
                report.problems.append(f"Run {name} was not merged: {error}")
    if extension := extensions.require_for(source):
        theirs, ours = source / extensions.LEDGER, root / extensions.LEDGER
        try:
            report.results, left_out = extension.merge(theirs, ours, packed=unpacked)
            report.problems += left_out
        except (TrackingError, PermissionError) as error:
            games = f"The games in {pack} were" if pack else f"{theirs} was"
            report.problems.append(f"{games} not merged: {error}")
    return report


def _merge_store(source: Path) -> Merged:
    if not (source / layout.MARKER).exists() and not (source / "runs").is_dir():
        raise TrackingError(
            f"{source} is not a store or a pack; give the folder that holds {layout.MARKER}, "
            "or a file that `tracking pack` wrote."
        )
    layout.open_store(source)
    extensions.require_for(source)
    if source.samefile(root := layout.root(create=True)):
        raise TrackingError(f"{source} is this store; set TRACKING_ROOT to the one to merge into.")
    return _merge_folder(source, root)


def _merge_pack(file: Path, max_bytes: int | None) -> Merged:
    root = layout.root()
    with container.open_pack(file) as pack:
        unpacking.require_room(pack, root / "runs", max_bytes)
        unpacking.inspect(pack)
        (layout.root(create=True) / "runs").mkdir(exist_ok=True)
        with disk.scratch(root / "runs") as source:
            unpacking.unpack(pack, source)
            return _merge_folder(source, root, file)


def merge(other: str | os.PathLike[str], *, max_bytes: int | None = None) -> Merged:
    """Adds the runs and match results of a pack or another store. Doing it again changes nothing.

    Runs are matched by id, whatever their names. One that both hold gets the union of their stats,
    logs and snapshots, and the later edit of each key, param and tag. If both used one number for
    different snapshots, the other's gets a new number. Nothing is lost: of a file that both have
    changed, one version goes to the run's `conflicts/` folder.

    The runs' ratings are then fitted again from the merged ledger. Damaged rows of another store's
    ledger are left out, and named among the problems. The job queue is not merged. A pack is read
    to its end and checked before anything is written to the store.

    A different run of the same name comes in under a longer one, and a run that is only in this
    store's trash comes back. Two channels that have had one name are never mixed. A merge that is
    killed can be run again.

    Args:
        other: A file that `pack` wrote, or another store's folder. It is only read.
        max_bytes: The most that a pack's files may add up to. With None, the only limit is the free
            space on the store's disk. It does not apply to a folder.

    Returns:
        What was added, what conflicted, and what could not be merged.

    Raises:
        DamagedError: The pack is cut short or altered.
        TrackingError: `other` is neither a pack nor a store, is this store, has a newer format than
            this eelo reads, or would unpack to too much.
    """
    source = Path(other).expanduser()
    limit = None if max_bytes is None else check_int("max_bytes", max_bytes, minimum=0)
    extensions.require_for(layout.root())
    report = _merge_pack(source, limit) if source.is_file() else _merge_store(source)
    stored_ratings.refresh(layout.root())
    return report
